//! The writes to users' objects. Each may be repeated, since an answer can be lost.

mod env_var_stamp;
mod jobs;
mod lossless;
mod overrides;
mod running_jobs;

use kube::{
    api::{GetParams, Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};

pub(super) use self::running_jobs::JobLists;
use super::{Api, Error, decode, discovery::collection, encode, error::Tolerate, metadata_only, post_params};
use crate::{
    config::mapping::{StampPatch, StampSite},
    engine::{Operation, WriteRequest},
    index::{Headed, Metadata, Pod},
    plan::TargetKey,
};

impl Api {
    /// Gives the target's new resource version, or zero where it is not patched.
    pub async fn carry_out(&self, request: &WriteRequest) -> Result<u64, Error> {
        let key = &request.target.object;
        match &request.operation {
            Operation::Patch { patch, disown } => {
                let objects = self.lossless_collection(key).await?;
                let metadata = self.patch(&objects, &key.name, patch).await?;
                if *disown {
                    self.disown(&objects, &metadata).await?;
                }
                Ok(metadata.version())
            }
            Operation::SetVariable { template, stamp } => {
                let objects = self.lossless_collection(key).await?;
                let object: Value = decode(&self.read(objects.get(&key.name, &GetParams::default())).await?)?;
                let cause = request.cause.as_ref().map(|cause| &cause.source);
                let patch =
                    env_var_stamp::patch(&object, &request.uid, template, cause, stamp).ok_or(Error::Undecodable)?;
                Ok(self.patch(&objects, &key.name, &StampPatch::Json(patch)).await?.version())
            }
            Operation::Evict { namespace, pod } => self.evict(namespace, pod).await.map(|()| 0),
            Operation::RunJob { stamp } => self.run_job(key, stamp).await.map(|()| 0),
            Operation::RecreateJob { stamp } => self.recreate_job(key, &request.uid, stamp).await.map(|()| 0),
            Operation::Announce { .. } => Ok(0),
        }
    }

    /// The patch of the `restart` command, which may not use the engine's types.
    pub async fn stamp_by_hand(
        &self,
        target: &TargetKey,
        uid: &str,
        site: &StampSite,
        patch: StampPatch,
    ) -> Result<(), Error> {
        let operation = Operation::Patch { patch, disown: site.must_disown() };
        let request = WriteRequest { target: target.clone(), uid: uid.into(), cause: None, operation };
        self.carry_out(&request).await.map(drop)
    }

    async fn patch(&self, objects: &Request, name: &str, patch: &StampPatch) -> Result<Metadata, Error> {
        let patch = match patch {
            StampPatch::Merge(value) => Patch::Merge(value),
            StampPatch::Json(operations) => Patch::Json(operations.clone()),
        };
        // Validation is strict, because a CRD would otherwise prune a wrong path and report success.
        let manager = Some(self.actor.field_manager().into());
        let params = PatchParams { field_manager: manager, ..PatchParams::default() }.validation_strict();
        let body = self.write(metadata_only(objects.patch(name, &params, &patch))).await?;
        Ok(decode::<Headed>(&body)?.metadata)
    }

    /// Drops our `managedFields` entries, each guarded by its manager's name.
    async fn disown(&self, objects: &Request, metadata: &Metadata) -> Result<(), Error> {
        let managers = metadata.managed_fields.as_deref().unwrap_or_default();
        let name = self.actor.field_manager();
        let ours = managers.iter().enumerate().rev().filter(|(_, manager)| manager.manager == name);
        let mut operations: Vec<Value> = ours
            .flat_map(|(at, _)| {
                let entry = format!("/metadata/managedFields/{at}");
                [
                    json!({"op": "test", "path": format!("{entry}/manager"), "value": name}),
                    json!({"op": "remove", "path": entry}),
                ]
            })
            .collect();
        if operations.is_empty() {
            return Ok(());
        }
        operations.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": metadata.uid}));
        self.patch(objects, &metadata.name, &StampPatch::Json(decode(&encode(&operations))?)).await.map(drop)
    }

    pub async fn evict(&self, namespace: &str, pod: &Pod) -> Result<(), Error> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let request = collection("v1", namespace, "pods").create_subresource(
            "eviction",
            &pod.name,
            &post_params(),
            encode(&eviction),
        );
        // Gone, or replaced under the same name: either way it is no longer stale.
        self.write(request).await.unless(&[404, 409]).map(drop)
    }
}
