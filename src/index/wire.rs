//! The metadata of any object as it comes off the wire, read leniently.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use crate::model::{GroupKind, Labels};

/// Our field manager.
pub const MANAGER: &str = "operator-reloader";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Headed {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Option<Vec<String>>,
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    pub owner_references: Option<Vec<OwnerReference>>,
    pub managed_fields: Option<Vec<Manager>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manager {
    pub manager: String,
    pub time: Option<Timestamp>,
    subresource: String,
    fields_v1: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerRef {
    pub kind: GroupKind,
    pub name: Arc<str>,
    pub uid: Box<str>,
    pub controller: bool,
}

impl OwnerRef {
    /// Whether it stands between a pod and its workload.
    pub fn is_replica_set(&self) -> bool {
        matches!((&*self.kind.group, &*self.kind.kind), ("apps", "ReplicaSet") | ("", "ReplicationController"))
    }
}

impl Metadata {
    /// The API promises that the versions of one kind compare as numbers. Zero stands for one that does not.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub fn created(&self) -> Timestamp {
        self.creation_timestamp.unwrap_or(Timestamp::UNIX_EPOCH)
    }

    pub fn labels(&self) -> Labels {
        self.labels.iter().flatten().collect()
    }

    pub fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.annotations.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.annotations.as_ref()?.get(key)?)
    }

    pub fn controller(&self) -> Option<OwnerRef> {
        self.owners().into_iter().find(|owner| owner.controller)
    }

    pub fn owners(&self) -> Box<[OwnerRef]> {
        let owner = |reference: &OwnerReference| OwnerRef {
            kind: GroupKind::of(&reference.api_version, &reference.kind),
            name: reference.name.as_str().into(),
            uid: reference.uid.as_str().into(),
            controller: reference.controller == Some(true),
        };
        self.owner_references.iter().flatten().map(owner).collect()
    }

    /// The API server's date of the last write, in whole seconds.
    pub fn written(&self) -> Option<Timestamp> {
        self.managed_fields.iter().flatten().filter_map(|manager| manager.time).max()
    }

    /// The API server's date of the last write by someone else, other than to its status or its scale.
    pub fn edited(&self) -> Option<Timestamp> {
        let others = self.managed_fields.iter().flatten().filter(|manager| !manager.manager.starts_with(MANAGER));
        others.filter(|manager| manager.subresource.is_empty()).filter_map(|manager| manager.time).max()
    }

    /// Who else last wrote one of these top-level fields.
    pub fn last_writer(&self, fields: &[&str]) -> Option<&Manager> {
        let wrote = |manager: &&Manager| fields.iter().any(|field| manager.fields_v1.contains_key(*field));
        let others = self.managed_fields.iter().flatten().filter(|manager| manager.manager != MANAGER);
        others.filter(wrote).max_by_key(|manager| manager.time)
    }
}
