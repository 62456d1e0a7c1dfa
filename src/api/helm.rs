//! Reads a Helm release's revisions, one at a time.

use kube::api::GetParams;

use super::{Api, Error, discovery::collection, error::Tolerate};
use crate::{engine::HelmQuery, evidence::HelmHistory, index::HelmRevision, model::Key};

impl Api {
    /// Goes back from the newest revision, as far as they can be read and none is missing.
    pub async fn helm_history(&self, query: &HelmQuery, key: &Key) -> Result<HelmHistory, Error> {
        let mut revisions: Vec<HelmRevision> = Vec::new();
        for record in &query.revisions {
            let Some(plural) = record.source.kind.data_resource() else { break };
            let request = collection("v1", &record.namespace, plural).get(&record.source.name, &GetParams::default());
            let Some(json) = self.read(request).await.unless(&[404])? else { break };
            let (kind, namespace, key) = (record.source.kind, query.namespace.clone(), key.clone());
            // Megabytes of YAML would hold up the one thread that does everything else.
            let read = tokio::task::spawn_blocking(move || HelmRevision::read(&json, kind, &namespace, &key));
            match read.await.ok().flatten() {
                Some(revision)
                    if revisions.last().is_none_or(|next| next.number.checked_sub(1) == Some(revision.number)) =>
                {
                    revisions.push(revision);
                }
                _ => break,
            }
        }
        revisions.reverse();
        Ok(HelmHistory(revisions))
    }
}
