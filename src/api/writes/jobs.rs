//! Running a CronJob once, and recreating a Job. Names derive from the stamp, so a repeat runs nothing twice.
//!
//! A Job keeps its name, so it must go before its successor can come. A suspended copy holds its spec in between, and
//! whoever finds that copy can finish the swap.

use std::time::Duration;

use kube::{
    api::{DeleteParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};

use super::running_jobs::RunningJob;
use crate::{
    api::{
        Api, Error,
        discovery::{collection, is_path_safe},
        encode,
        error::Tolerate,
        post_params,
    },
    config::{annotation::REPLACES, mapping::StampPatch},
    index::template::each,
    model::{ObjectKey, back_off},
};

/// The annotation that marks the pod template of a recreated Job.
const RECREATED: &str = "operator-reloader.io/recreated";
/// The Job controller's own labels, which tie a Job to its UID and name.
const GENERATED_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
/// How often a deleted Job is looked for, over about three seconds, before a later attempt takes over.
const LOOKS: u32 = 5;

fn jobs(namespace: &str) -> Request {
    collection("batch/v1", namespace, "jobs")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A name of at most 63 characters, since it becomes a label. An Indexed Job needs room for an index in its host names.
fn derived_name(name: &str, spec: &Value, stamp: &Value) -> String {
    let reserved = match spec["completions"].as_u64() {
        Some(completions) if spec["completionMode"] == "Indexed" => format!("-{}", completions.saturating_sub(1)).len(),
        _ => 0,
    };
    let stem: String = name.chars().take(52 - reserved).collect();
    let suffix: String = text(stamp).chars().take(10).collect();
    format!("{}-{suffix}", stem.trim_end_matches(['-', '.']))
}

/// What a user would have submitted to get this Job, under another name.
fn manifest(job: &Value, name: &str) -> Value {
    let metadata = &job["metadata"];
    let mut job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"], "ownerReferences": metadata["ownerReferences"]},
        "spec": job["spec"],
    });
    if job["spec"]["manualSelector"] != true {
        job["spec"]["selector"] = Value::Null;
        for pointer in ["/metadata/labels", "/spec/template/metadata/labels"] {
            if let Some(labels) = job.pointer_mut(pointer).and_then(Value::as_object_mut) {
                labels.retain(|key, _| !GENERATED_LABELS.contains(&key.as_str()));
            }
        }
    }
    job
}

/// The entries of `managedFields` for the Job's metadata and spec.
fn field_managers(job: &Value) -> Vec<&Value> {
    each(&job["metadata"]["managedFields"]).filter(|entry| entry["subresource"].is_null()).collect()
}

/// The stamp for which this Job was recreated.
fn recreation(job: &Value) -> &Value {
    &job["spec"]["template"]["metadata"]["annotations"][RECREATED]
}

impl Api {
    async fn job(&self, namespace: &str, name: &str) -> Result<Option<Value>, Error> {
        self.get(&jobs(namespace), name).await
    }

    async fn delete_job(&self, namespace: &str, name: &str, uid: &str, how: DeleteParams) -> Result<(), Error> {
        let params = how.preconditions(Preconditions { uid: Some(uid.into()), resource_version: None });
        self.write(jobs(namespace).delete(name, &params)).await.unless(&[404, 409]).map(drop)
    }

    /// Succeeds once the Job's pods are gone: deleted in the foreground, a Job stays for as long as they do.
    async fn end_job(&self, namespace: &str, name: &str, uid: &str) -> Result<(), Error> {
        for looks in 0..LOOKS {
            match self.job(namespace, name).await?.filter(|job| job["metadata"]["uid"] == uid) {
                None => return Ok(()),
                Some(job) if job["metadata"]["deletionTimestamp"].is_null() => {
                    self.delete_job(namespace, name, uid, DeleteParams::foreground()).await?;
                }
                Some(_) if looks == 0 => break,
                Some(_) => {}
            }
            tokio::time::sleep(back_off(looks, Duration::from_secs(1))).await;
        }
        Err(Error::Busy(format!("Job {name} is being deleted, and its successor starts when its pods have ended")))
    }

    async fn create_job(&self, namespace: &str, mut job: Value) -> Result<(), Error> {
        let create = async |job: &Value| self.write(jobs(namespace).create(&post_params(), encode(job))).await;
        let mut result = create(&job).await;
        // OpenShift allows the field only to those who may edit the owner's finalizers.
        if matches!(&result, Err(Error::Status { code: 403, message, .. }) if message.contains("blockOwnerDeletion")) {
            for owner in job["metadata"]["ownerReferences"].as_array_mut().into_iter().flatten() {
                owner["blockOwnerDeletion"] = Value::Null;
            }
            result = create(&job).await;
        }
        result.unless(&[409]).map(drop)
    }

    /// Succeeds once the CronJob's `concurrencyPolicy` allows another Job.
    async fn make_room(&self, namespace: &str, cron_job: &Value) -> Result<(), Error> {
        let policy @ ("Forbid" | "Replace") = text(&cron_job["spec"]["concurrencyPolicy"]) else { return Ok(()) };
        for RunningJob { name, uid } in self.running_jobs(namespace, cron_job).await? {
            if policy == "Forbid" {
                return Err(Error::Busy(format!("concurrencyPolicy is Forbid, and Job {name} still runs")));
            }
            self.end_job(namespace, &name, &uid).await?;
        }
        Ok(())
    }

    pub(super) async fn run_job(&self, key: &ObjectKey, stamp: &Value) -> Result<(), Error> {
        let Some(cron_job) = self.get::<Value>(&self.collection_of(key)?, &key.name).await? else { return Ok(()) };
        let template = &cron_job["spec"]["jobTemplate"];
        let name = derived_name(&key.name, &template["spec"], stamp);
        if self.job(&key.namespace, &name).await?.is_some() {
            return Ok(());
        }
        self.make_room(&key.namespace, &cron_job).await?;
        let mut job = manifest(template, &name);
        job["metadata"]["annotations"]["cronjob.kubernetes.io/instantiate"] = "manual".into();
        job["metadata"]["ownerReferences"] = json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": key.name, "uid": cron_job["metadata"]["uid"], "controller": true}]);
        let created = self.create_job(&key.namespace, job).await;
        self.job_lists.outdate(&key.namespace, text(&cron_job["metadata"]["uid"]));
        created
    }

    pub(super) async fn recreate_job(&self, key: &ObjectKey, uid: &str, stamp: &Value) -> Result<(), Error> {
        // A Job that is gone has left its copy, which is found by its annotation.
        let Some(job) = self.job(&key.namespace, &key.name).await? else { return Ok(()) };
        let copy_name = derived_name(&key.name, &job["spec"], stamp);
        if job["metadata"]["uid"] == uid && recreation(&job) != stamp {
            let mut copy = manifest(&job, &copy_name);
            copy["metadata"]["annotations"][REPLACES] = format!("{}/{uid}", key.name).into();
            copy["spec"]["template"]["metadata"]["annotations"][RECREATED] = stamp.clone();
            copy["spec"]["suspend"] = true.into();
            self.create_job(&key.namespace, copy).await?;
        }
        self.swap_job(&key.namespace, &copy_name).await
    }

    /// One try at a swap that was begun earlier. While the old pods end there is nothing to report.
    pub async fn finish_job(&self, namespace: &str, copy_name: &str) -> Result<(), Error> {
        match self.swap_job(namespace, copy_name).await {
            Err(Error::Busy(_)) => Ok(()),
            other => other,
        }
    }

    /// Whoever creates an object owns all its fields, so the next server-side apply by Helm or Flux would conflict with
    /// us. This gives the fields back to those who owned them in the original.
    async fn hand_back(&self, namespace: &str, job: &Value, managers: &[&Value]) -> Result<(), Error> {
        if managers.is_empty() {
            return Ok(());
        }
        let patch = json!({"metadata": {"uid": job["metadata"]["uid"], "managedFields": managers}});
        self.patch(&jobs(namespace), text(&job["metadata"]["name"]), &StampPatch::Merge(patch)).await.map(drop)
    }

    async fn swap_job(&self, namespace: &str, copy_name: &str) -> Result<(), Error> {
        let Some(copy) = self.job(namespace, copy_name).await? else { return Ok(()) };
        let replaces = text(&copy["metadata"]["annotations"][REPLACES]).split_once('/');
        let Some((name, uid)) = replaces.filter(|(name, _)| is_path_safe(name) && copy["spec"]["suspend"] == true)
        else {
            return Ok(());
        };
        let original = self.job(namespace, name).await?.filter(|job| job["metadata"]["uid"] == uid);
        let managers = field_managers(original.as_ref().unwrap_or(&copy));
        if original.is_some() {
            self.hand_back(namespace, &copy, &managers).await?;
            self.end_job(namespace, name, uid).await?;
        }
        let mut job = manifest(&copy, name);
        job["spec"]["suspend"] = false.into();
        if let Some(annotations) = job["metadata"]["annotations"].as_object_mut() {
            annotations.remove(REPLACES);
        }
        self.create_job(namespace, job).await?;
        let successor = self.job(namespace, name).await?;
        if let Some(successor) = successor.filter(|job| recreation(job) == recreation(&copy)) {
            self.hand_back(namespace, &successor, &managers).await?;
        }
        self.delete_job(namespace, copy_name, text(&copy["metadata"]["uid"]), DeleteParams::background()).await
    }
}
