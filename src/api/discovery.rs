//! Where a kind is served, and through which API version it is read and written.
//!
//! Only the kind's own group is asked, so a broken APIService elsewhere does no harm.

use std::{collections::BTreeSet, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResource, APIResourceList};
use kube::core::Request;
use sha2::{Digest, Sha256};

use super::{Api, Built, Error, decode, error::Tolerate, lock};
use crate::model::{GroupKind, ObjectKey};

#[derive(Debug)]
pub struct ServedKind {
    /// The version that the mapping names, else the storage version, else the one that the server prefers.
    pub api_version: String,
    pub plural: String,
    pub short_names: Vec<String>,
    pub namespaced: bool,
    /// The version that the mapping names, whether or not it is served.
    pinned: Option<String>,
    pub(super) storage: StorageVersion,
}

/// How a kind's storage version relates to the version in use.
#[derive(Debug, PartialEq)]
pub(super) enum StorageVersion {
    /// The two versions are the same, or the API server converts the kind itself, which loses nothing.
    InUse,
    /// The mapping names another version. This is the API version that is stored.
    Served(String),
    /// Discovery names no served version. It gives no hash at all for a CRD whose storage version is not served.
    NotServed,
}

pub(super) fn get_path(path: &str) -> Built {
    http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest)
}

/// The requests for a collection. An empty namespace means all, or none.
pub(super) fn collection(api_version: &str, namespace: &str, plural: &str) -> Request {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    Request::new(format!("/{root}/{api_version}/{scope}{plural}"))
}

/// Names come from annotations and references too, so one may be anything.
pub(super) fn is_path_safe(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 253
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// The group of a CRD must have a dot in it.
pub(super) fn may_be_custom(kind: &GroupKind) -> bool {
    kind.group.contains('.')
}

/// What discovery gives as `storageVersionHash` for a kind that is stored in this API version.
fn storage_version_hash(api_version: &str, kind: &GroupKind) -> String {
    BASE64_STANDARD.encode(&Sha256::digest(format!("{api_version}/{}", kind.kind))[..8])
}

fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or(api_version)
}

impl ServedKind {
    pub(super) fn within(&self, namespace: &str) -> Request {
        self.through(&self.api_version, namespace)
    }

    /// The same collection in another API version.
    pub(super) fn through(&self, api_version: &str, namespace: &str) -> Request {
        collection(api_version, if self.namespaced { namespace } else { "" }, &self.plural)
    }

    pub(super) fn version(&self) -> &str {
        version_of(&self.api_version)
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned.as_deref() == Some(self.version())
    }
}

impl Api {
    /// What an earlier watch has discovered.
    pub fn known(&self, kind: &GroupKind) -> Option<Arc<ServedKind>> {
        lock(&self.resources).get(kind).cloned()
    }

    pub(super) fn collection_of(&self, key: &ObjectKey) -> Result<Request, Error> {
        Ok(self.known(&key.kind).ok_or_else(|| not_served(&key.kind))?.within(&key.namespace))
    }

    /// `None` when the cluster does not have the kind.
    pub(super) async fn discover(
        &self,
        kind: &GroupKind,
        pinned: Option<&str>,
    ) -> Result<Option<Arc<ServedKind>>, Error> {
        let mut versions = self.api_versions(&kind.group).await?;
        versions.sort_by_key(|api_version| Some(version_of(api_version)) != pinned);
        for first in &versions {
            let Some(found) = self.served(first, kind).await? else { continue };
            let storage = self.storage(kind, &found, first, &versions).await?;
            let (api_version, storage) = match storage {
                StorageVersion::Served(stored) if Some(version_of(first)) != pinned => (stored, StorageVersion::InUse),
                other => (first.clone(), other),
            };
            let resource = Arc::new(ServedKind {
                api_version,
                plural: found.name,
                short_names: found.short_names.unwrap_or_default(),
                namespaced: found.namespaced,
                pinned: pinned.map(str::to_owned),
                storage,
            });
            lock(&self.resources).insert(kind.clone(), resource.clone());
            return Ok(Some(resource));
        }
        Ok(None)
    }

    /// The kind as it is served now. An upgrade of its operator can change the storage version at any time.
    pub(super) async fn rediscover(&self, kind: &GroupKind) -> Result<Arc<ServedKind>, Error> {
        let known = self.known(kind).ok_or_else(|| not_served(kind))?;
        if !may_be_custom(kind) {
            return Ok(known);
        }
        // One request is enough to show that nothing has changed.
        if known.storage == StorageVersion::InUse
            && (known.pinned.is_none() || known.is_pinned())
            && let Some(found) = self.served(&known.api_version, kind).await?
            && found.storage_version_hash == Some(storage_version_hash(&known.api_version, kind))
        {
            return Ok(known);
        }
        self.discover(kind, known.pinned.as_deref()).await?.ok_or_else(|| not_served(kind))
    }

    /// The API groups that the cluster serves, besides the core one.
    pub async fn groups(&self) -> Result<BTreeSet<String>, Error> {
        let list: APIGroupList = decode(&self.read(get_path("/apis")).await?)?;
        Ok(list.groups.into_iter().map(|group| group.name).collect())
    }

    /// The versions of a group, the preferred one first.
    async fn api_versions(&self, group: &str) -> Result<Vec<String>, Error> {
        if group.is_empty() {
            return Ok(vec!["v1".to_owned()]);
        }
        if !is_path_safe(group) {
            return Ok(Vec::new());
        }
        let Some(body) = self.read(get_path(&format!("/apis/{group}"))).await.unless(&[404])? else {
            return Ok(Vec::new());
        };
        Ok(decode::<APIGroup>(&body)?.versions.into_iter().map(|version| version.group_version).collect())
    }

    async fn served(&self, api_version: &str, kind: &GroupKind) -> Result<Option<APIResource>, Error> {
        let root = if kind.group.is_empty() { "api" } else { "apis" };
        let Some(body) = self.read(get_path(&format!("/{root}/{api_version}"))).await.unless(&[404])? else {
            return Ok(None);
        };
        let mut resources = decode::<APIResourceList>(&body)?.resources.into_iter();
        Ok(resources.find(|resource| resource.kind == *kind.kind && !resource.name.contains('/')))
    }

    /// Finds the storage version among the group's `versions`. The kind was `found` in the version `in_use`.
    async fn storage(
        &self,
        kind: &GroupKind,
        found: &APIResource,
        in_use: &str,
        versions: &[String],
    ) -> Result<StorageVersion, Error> {
        let hash = found.storage_version_hash.as_deref().unwrap_or_default();
        if !may_be_custom(kind) || hash == storage_version_hash(in_use, kind) {
            return Ok(StorageVersion::InUse);
        }
        // The group may have that version only for its other kinds.
        match versions.iter().find(|api_version| storage_version_hash(api_version, kind) == hash) {
            Some(stored) if self.served(stored, kind).await?.is_some() => Ok(StorageVersion::Served(stored.clone())),
            _ => Ok(StorageVersion::NotServed),
        }
    }
}

fn not_served(kind: &GroupKind) -> Error {
    Error::status(404, &format!("{kind} is not served"), None)
}
