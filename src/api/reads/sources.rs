//! The controller's reads of sources' data. Each takes what it needs in memory, and then drops the data.

use hyper::body::Bytes;
use kube::api::ListParams;

use crate::{
    api::{
        Api, Detail, Error, decode,
        discovery::{collection, is_path_safe},
        list::Listing,
    },
    config::settings::Settings,
    engine::{HelmQuery, ServerQuery},
    evidence::HelmHistory,
    index::{Content, HelmRevision, HostSearch},
    model::{Key, SourceKey, SourceRef},
};

impl Api {
    /// `None` for a source that does not exist, or whose kind has no data.
    async fn source_json(&self, namespace: &str, source: &SourceRef) -> Result<Option<Bytes>, Error> {
        match source.kind.data_resource() {
            Some(plural) if is_path_safe(&source.name) => {
                self.get_json(&collection("v1", namespace, plural), &source.name).await
            }
            _ => Ok(None),
        }
    }

    pub async fn content(&self, source: &SourceKey, key: &Key, settings: &Settings) -> Result<Option<Content>, Error> {
        let body = self.source_json(&source.namespace, &source.source).await?;
        let content =
            |body: &[u8]| Some(Content::read(body, key)?.with_certificate(body, settings.reloads.certificates));
        body.map(|body| content(&body).ok_or(Error::Undecodable)).transpose()
    }

    /// Reads a Helm release's revisions one at a time, from the newest back as far as they can be read and none is
    /// missing.
    pub async fn helm_history(&self, query: &HelmQuery, key: &Key) -> Result<HelmHistory, Error> {
        let mut revisions: Vec<HelmRevision> = Vec::new();
        for record in &query.revisions {
            let Some(json) = self.source_json(&record.namespace, &record.source).await? else { break };
            let (kind, namespace, key) = (record.source.kind, query.namespace.clone(), key.clone());
            // Megabytes of YAML would hold up the one thread that does everything else.
            let read = tokio::task::spawn_blocking(move || HelmRevision::read(&json, kind, &namespace, &key));
            let Ok(Some(revision)) = read.await else { break };
            if revisions.last().is_some_and(|next| next.number.checked_sub(1) != Some(revision.number)) {
                break;
            }
            revisions.push(revision);
        }
        revisions.reverse();
        Ok(HelmHistory(revisions))
    }

    /// Gives the label selectors of the Services that a pod addresses.
    pub async fn servers(&self, query: &ServerQuery) -> Result<Vec<String>, Error> {
        let within = |plural| collection("v1", &query.namespace, plural);
        let mut search = HostSearch::new(&query.namespace);
        let mut services = Listing::new(self, within("services"), ListParams::default(), Detail::Whole);
        while let Some(json) = services.next().await? {
            search.add_service(&decode(json)?);
        }
        if !search.has_services() {
            return Ok(Vec::new());
        }
        // The chart grants no `get` of pods.
        let by_name = ListParams::default().fields(&format!("metadata.name={}", query.pod));
        let mut pods = Listing::new(self, within("pods"), by_name, Detail::Whole);
        while let Some(json) = pods.next().await? {
            search.search_pod(&decode(json)?);
        }
        for source in &query.sources {
            if let Some(body) = self.source_json(&query.namespace, source).await? {
                search.search_source(source.kind, &decode(&body)?);
            }
        }
        Ok(search.selectors())
    }
}
