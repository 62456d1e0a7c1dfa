//! What is read on demand: a source's data, and a workload's pods.

use kube::api::{GetParams, ListParams};

use super::{
    Api, Error, decode,
    discovery::{collection, is_path_safe},
    error::Tolerate,
    list::Listing,
};
use crate::{
    index::{Content, PodList, PodQuery},
    ledger::Key,
    model::{SourceKey, SourceKind},
    settings::Settings,
};

impl Api {
    pub async fn content(&self, source: &SourceKey, key: &Key) -> Result<Option<Content>, Error> {
        if !is_path_safe(&source.source.name) {
            return Ok(None);
        }
        let plural = if source.source.kind == SourceKind::Secret { "secrets" } else { "configmaps" };
        let request = collection("v1", &source.namespace, plural).get(&source.source.name, &GetParams::default());
        let body = self.read(request).await.unless(&[404])?;
        body.map(|body| Content::read(&body, key, self.now()).ok_or(Error::Undecodable)).transpose()
    }

    pub async fn pods(&self, query: &PodQuery, settings: &Settings) -> Result<PodList, Error> {
        let request = collection("v1", &query.workload.namespace, "pods");
        let mut listing = Listing::new(self, request, ListParams::default().labels(&query.selector), false);
        let mut pods = PodList::default();
        while let Some(json) = listing.next().await? {
            pods.add(&decode(json)?, query, &settings.reloads.stamp_key, &settings.keys)
                .map_err(|_| Error::Undecodable)?;
        }
        Ok(pods)
    }
}
