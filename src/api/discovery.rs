//! Where a kind is served. Only its own group is asked, so a broken APIService elsewhere is no matter.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::core::Request;

use super::{Api, Built, Error, decode, error::Tolerate, lock};
use crate::model::{GroupKind, ObjectKey};

#[derive(Debug)]
pub struct Resource {
    pub api_version: String,
    pub plural: String,
    pub short_names: Vec<String>,
    namespaced: bool,
}

pub(super) fn get(path: &str) -> Built {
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

impl Resource {
    pub(super) fn within(&self, namespace: &str) -> Request {
        collection(&self.api_version, if self.namespaced { namespace } else { "" }, &self.plural)
    }
}

impl Api {
    /// What an earlier watch has discovered.
    pub fn known(&self, kind: &GroupKind) -> Option<Arc<Resource>> {
        lock(&self.resources).get(kind).cloned()
    }

    pub(super) fn collection_of(&self, key: &ObjectKey) -> Result<Request, Error> {
        let resource =
            self.known(&key.kind).ok_or_else(|| Error::status(404, &format!("{} is not served", key.kind), None))?;
        Ok(resource.within(&key.namespace))
    }

    /// `None` when the cluster does not have the kind. The wanted version comes first, then the server's order.
    pub(super) async fn discover(
        &self,
        kind: &GroupKind,
        wanted: Option<&str>,
    ) -> Result<Option<Arc<Resource>>, Error> {
        let group = &*kind.group;
        let mut versions = match group {
            "" => vec!["v1".to_owned()],
            _ if !is_path_safe(group) => Vec::new(),
            _ => match self.read(get(&format!("/apis/{group}"))).await.unless(&[404])? {
                Some(body) => {
                    decode::<APIGroup>(&body)?.versions.into_iter().map(|version| version.group_version).collect()
                }
                None => Vec::new(),
            },
        };
        versions.sort_by_key(|version| version.rsplit('/').next() != wanted);
        for api_version in versions {
            let root = if group.is_empty() { "api" } else { "apis" };
            let Some(body) = self.read(get(&format!("/{root}/{api_version}"))).await.unless(&[404])? else { continue };
            let mut served = decode::<APIResourceList>(&body)?.resources.into_iter();
            if let Some(found) = served.find(|resource| resource.kind == *kind.kind && !resource.name.contains('/')) {
                let short_names = found.short_names.unwrap_or_default();
                let resource =
                    Arc::new(Resource { api_version, plural: found.name, short_names, namespaced: found.namespaced });
                lock(&self.resources).insert(kind.clone(), resource.clone());
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }
}
