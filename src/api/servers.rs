//! Finds the Services that a pod addresses. Its sources' data is searched in memory, and then dropped.

use kube::api::{GetParams, ListParams};

use super::{
    Api, Detail, Error, decode,
    discovery::{collection, is_path_safe},
    error::Tolerate,
    list::Listing,
};
use crate::{engine::ServerQuery, index::HostSearch};

impl Api {
    /// Gives the label selectors of those Services.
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
        for source in query.sources.iter().filter(|source| is_path_safe(&source.name)) {
            let Some(plural) = source.kind.data_resource() else { continue };
            if let Some(body) =
                self.read(within(plural).get(&source.name, &GetParams::default())).await.unless(&[404])?
            {
                search.search_source(source.kind, &decode(&body)?);
            }
        }
        Ok(search.selectors())
    }
}
