//! The writes of `hold`, `resume` and `accept`, which a person makes with their own rights. They touch only metadata.

use kube::api::{ListParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use crate::{
    api::{Api, Detail, Error, decode, discovery::collection, encode, list::Listing, metadata_only},
    index::{Headed, MANAGER},
    model::{Labels, ObjectKey, SourceKey},
};

const FIELD_MANAGER: &str = "operator-reloader-override";
/// How often an edit is made anew because someone else wrote first.
const TRIES: u32 = 5;

impl Api {
    /// Sets an annotation, or removes it.
    pub async fn annotate(&self, object: &ObjectKey, key: &str, value: Option<&str>) -> Result<(), Error> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
        let request = self.lossless_collection(object).await?.patch(&object.name, &patch_params(), &patch);
        self.write(metadata_only(request)).await.map(drop)
    }

    /// Edits one annotation of a namespace's overrides, creating them if need be. `edit` gets its present value, and a
    /// resource version that is no older than any write so far.
    pub async fn edit_overrides(
        &self,
        home: &SourceKey,
        key: &str,
        edit: impl Fn(&str, u64) -> String,
    ) -> Result<(), Error> {
        let mut tries = 1;
        loop {
            match self.try_to_edit(home, key, &edit).await {
                Err(error) if error.code() == Some(409) && tries < TRIES => tries += 1,
                result => return result,
            }
        }
    }

    async fn try_to_edit(&self, home: &SourceKey, key: &str, edit: impl Fn(&str, u64) -> String) -> Result<(), Error> {
        let name = &*home.source.name;
        let objects = || collection("v1", &home.namespace, home.source.kind.data_resource().unwrap_or_default());
        let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
        let (mut listing, mut stored) = (Listing::new(self, objects(), by_name, Detail::Metadata), None);
        while let Some(json) = listing.next().await? {
            stored = Some(decode::<Headed>(json)?.metadata);
        }
        let now = listing.resource_version.and_then(|version| version.parse().ok()).unwrap_or_default();
        let before = stored.as_ref().and_then(|metadata| metadata.annotation(key)).unwrap_or_default();
        let after = edit(before, now);
        if after == before {
            return Ok(());
        }
        let value = if after.is_empty() { Value::Null } else { after.into() };
        let labels = json!({Labels::NAME: MANAGER, Labels::COMPONENT: "overrides"});
        let mut object = json!({"metadata": {"name": name, "labels": labels, "annotations": {key: value}}});
        let request = match stored {
            Some(stored) => {
                object["metadata"]["resourceVersion"] = stored.resource_version.into();
                objects().patch(name, &patch_params(), &Patch::Merge(object))
            }
            None => {
                let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
                objects().create(&params, encode(&object))
            }
        };
        self.write(metadata_only(request)).await.map(drop)
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}
