//! Chooses an API version through which a patch changes nothing but the stamp.
//!
//! The API server drops each stored field that the version of a write lacks. It gives no error, not even in a dry run.

use kube::{
    api::{GetParams, ListParams},
    core::Request,
};
use serde_json::Value;

use crate::{
    api::{
        Api, Error, decode,
        discovery::{ServedKind, StorageVersion, collection},
        error::Tolerate,
    },
    config::mapping::crd::Crd,
    model::ObjectKey,
};

impl Api {
    /// The collection in which this object may be patched.
    pub(super) async fn lossless_collection(&self, key: &ObjectKey) -> Result<Request, Error> {
        let resource = self.rediscover(&key.kind).await?;
        let in_use = resource.within(&key.namespace);
        match &resource.storage {
            StorageVersion::InUse => Ok(in_use),
            StorageVersion::Served(api_version) => {
                let stored = resource.through(api_version, &key.namespace);
                let whole = self.unversioned(&stored, &key.name).await?;
                let pinned = self.unversioned(&in_use, &key.name).await?;
                if whole["metadata"]["resourceVersion"] != pinned["metadata"]["resourceVersion"] {
                    return Err(Error::status(409, "another writer changed the object before the patch", None));
                }
                // A version that shows only a part of the object has the same paths, so the patch fits both.
                let is_pruned = pinned != whole && is_part_of(&pinned, &whole);
                Ok(if is_pruned { stored } else { in_use })
            }
            StorageVersion::NotServed => {
                self.check_schemas(key, &resource).await?;
                Ok(in_use)
            }
        }
    }

    /// The object, less the one field that differs between all versions.
    async fn unversioned(&self, objects: &Request, name: &str) -> Result<Value, Error> {
        let mut object: Value = decode(&self.read(objects.get(name, &GetParams::default())).await?)?;
        if let Some(fields) = object.as_object_mut() {
            fields.remove("apiVersion");
        }
        Ok(object)
    }

    /// Where the stored form cannot be read, only the CRD can tell whether a write is safe.
    async fn check_schemas(&self, key: &ObjectKey, resource: &ServedKind) -> Result<(), Error> {
        let (kind, version) = (&key.kind, resource.version());
        // The controller's role may list CRDs, but not get one.
        let by_name = ListParams::default().fields(&format!("metadata.name={}.{}", resource.plural, kind.group));
        let request = collection("apiextensions.k8s.io/v1", "", "customresourcedefinitions").list(&by_name);
        let risk = match self.read(request).await.unless(&[403])? {
            Some(body) => {
                // A kind without a CRD has an API server of its own, which converts it without loss.
                let crd = Crd::from_value(decode::<Value>(&body)?["items"][0].clone());
                let Some(loss) = crd.and_then(|crd| crd.loss_through(version)) else { return Ok(()) };
                format!("{loss}. Serve that version again")
            }
            None if resource.is_pinned() => return Ok(()),
            None => format!(
                "a write through {version} may erase fields. Serve the storage version, or allow listing CRDs. Or set \
                 `owner.version` in a mapping once `operator-reloader mappings check` accepts it"
            ),
        };
        Err(Error::WouldLoseData(format!(
            "{} is not patched: the storage version of {kind} is not served, and {risk}. \
             To do without a patch, annotate it with operator-reloader.io/strategy: evict",
            key.short()
        )))
    }
}

/// Whether `part` is `whole` with some members of maps left out.
fn is_part_of(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(whole)) => {
            part.iter().all(|(name, member)| whole.get(name).is_some_and(|other| is_part_of(member, other)))
        }
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(entry, other)| is_part_of(entry, other))
        }
        _ => part == whole,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pruned_object_is_a_part_and_a_converted_one_is_not() {
        let whole = json!({"size": 1, "listeners": [{"port": 1, "oauth": {}}]});
        for (other, expected) in [
            (json!({"size": 1, "listeners": [{"port": 1}]}), true),
            (json!({"size": 1}), true),
            (json!({"replicas": 1, "listeners": [{"port": 1, "oauth": {}}]}), false),
            (json!({"size": "1"}), false),
            (json!({"listeners": []}), false),
        ] {
            assert_eq!(is_part_of(&other, &whole), expected, "{other}");
        }
    }
}
