//! What the commands ask once, with the user's own rights.

use hyper::body::Bytes;
use kube::{
    api::{GetParams, ListParams},
    core::Request,
};

use crate::{
    api::{
        Api, Detail, Error,
        discovery::{collection, is_path_safe},
        error::Tolerate,
        list::Listing,
        metadata_only,
    },
    index::WatchId,
    model::{GroupKind, ObjectKey},
};

impl Api {
    /// Says whether the cluster has the kind, and makes [`Self::known`] know it. `version` is a mapping's choice.
    pub async fn serves(&self, kind: &GroupKind, version: Option<&str>) -> Result<bool, Error> {
        Ok(self.known(kind).is_some() || self.discover(kind, version).await?.is_some())
    }

    /// A consistent list of a kind that is served, an item at a time. With a `name` it has one item at most.
    pub async fn list_once(
        &self,
        id: &WatchId,
        name: Option<&str>,
        detail: Detail,
        each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Result<(), Error> {
        self.list_with(ListParams::default(), id, name, detail, each).await
    }

    /// The same from the server's cache, which may lag. That spares it reading every object from etcd.
    pub async fn list_cached(
        &self,
        id: &WatchId,
        name: Option<&str>,
        detail: Detail,
        each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Result<(), Error> {
        self.list_with(ListParams::default().match_any(), id, name, detail, each).await
    }

    async fn list_with(
        &self,
        params: ListParams,
        id: &WatchId,
        name: Option<&str>,
        detail: Detail,
        each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Result<(), Error> {
        let Some(resource) = self.known(&id.kind) else { return Ok(()) };
        let params = match name {
            // No workload or source has such a name, and it could say more in a selector.
            Some(name) if !is_path_safe(name) => return Ok(()),
            Some(name) => params.fields(&format!("metadata.name={name}")),
            None => params,
        };
        let request = resource.within(id.namespace.as_deref().unwrap_or_default());
        Listing::new(self, request, params, detail).each(each).await
    }

    /// The same for the collection at a path, whose kind need not have been discovered.
    pub async fn list_path(&self, path: &str, each: impl FnMut(&[u8]) -> serde_json::Result<()>) -> Result<(), Error> {
        Listing::new(self, Request::new(path), ListParams::default(), Detail::Whole).each(each).await
    }

    /// A whole workload or owner, of a kind that is served.
    pub async fn object(&self, key: &ObjectKey) -> Result<Option<Bytes>, Error> {
        self.get_json(&self.collection_of(key)?, &key.name).await
    }

    /// The metadata of a Namespace.
    pub async fn namespace(&self, name: &str) -> Result<Option<Bytes>, Error> {
        let request = metadata_only(collection("v1", "", "namespaces").get(name, &GetParams::default()));
        self.read(request).await.unless(&[404])
    }
}
