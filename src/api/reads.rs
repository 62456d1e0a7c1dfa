//! What is read on demand: a source's data, and a workload's pods.

use kube::api::{GetParams, ListParams};

use super::{
    Api, Error, decode,
    discovery::{collection, is_path_safe},
    error::Tolerate,
    list::Listing,
};
use crate::{
    index::{Content, Headed, PodList, PodQuery},
    model::{GroupKind, Key, SourceKey},
    settings::Settings,
};

impl Api {
    pub async fn content(&self, source: &SourceKey, key: &Key, settings: &Settings) -> Result<Option<Content>, Error> {
        let Some(plural) = source.source.kind.data_resource() else { return Ok(None) };
        if !is_path_safe(&source.source.name) {
            return Ok(None);
        }
        let request = collection("v1", &source.namespace, plural).get(&source.source.name, &GetParams::default());
        let body = self.read(request).await.unless(&[404])?;
        let content =
            |body: &[u8]| Some(Content::read(body, key)?.with_certificate(body, settings.reloads.certificates));
        body.map(|body| content(&body).ok_or(Error::Undecodable)).transpose()
    }

    pub async fn pods(&self, query: &PodQuery, settings: &Settings) -> Result<PodList, Error> {
        let params = ListParams::default().labels(&query.selector());
        let mut listing = Listing::new(self, collection("v1", &query.namespace, "pods"), params.clone(), false);
        let mut pods = PodList::new(query);
        while let Some(json) = listing.next().await? {
            pods.add_pod(&decode(json)?, settings).map_err(|_| Error::Undecodable)?;
        }
        for kind in pods.replica_set_kinds() {
            self.add_replica_sets(&kind, &query.namespace, params.clone(), &mut pods).await?;
        }
        Ok(pods)
    }

    async fn add_replica_sets(
        &self,
        kind: &GroupKind,
        namespace: &str,
        params: ListParams,
        pods: &mut PodList,
    ) -> Result<(), Error> {
        let (api_version, plural) =
            if kind.group.is_empty() { ("v1", "replicationcontrollers") } else { ("apps/v1", "replicasets") };
        let mut listing = Listing::new(self, collection(api_version, namespace, plural), params, true);
        while let Some(json) = listing.next().await? {
            pods.add_replica_set(&decode::<Headed>(json)?.metadata);
        }
        Ok(())
    }
}
