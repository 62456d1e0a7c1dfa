//! Lists a workload's pods, and the ReplicaSets that tie them to it.

use kube::api::ListParams;

use crate::{
    api::{Api, Detail, Error, decode, discovery::collection, list::Listing},
    config::settings::Settings,
    index::{Headed, PodList, PodQuery},
};

impl Api {
    pub async fn pods(&self, query: &PodQuery, settings: &Settings) -> Result<PodList, Error> {
        let params = ListParams::default().labels(&query.selector());
        let mut listing = Listing::new(self, collection("v1", &query.namespace, "pods"), params.clone(), Detail::Whole);
        let mut pods = PodList::new(query);
        while let Some(json) = listing.next().await? {
            pods.add_pod(&decode(json)?, settings).map_err(|_| Error::Undecodable)?;
        }
        pods.version = listing.resource_version.and_then(|version| version.parse().ok()).ok_or(Error::Undecodable)?;
        for kind in pods.replica_set_kinds() {
            let (api_version, plural) =
                if kind.group.is_empty() { ("v1", "replicationcontrollers") } else { ("apps/v1", "replicasets") };
            let sets = collection(api_version, &query.namespace, plural);
            let add = |json: &[u8]| serde_json::from_slice(json).map(|set: Headed| pods.add_replica_set(&set.metadata));
            Listing::new(self, sets, params.clone(), Detail::Metadata).each(add).await?;
        }
        Ok(pods)
    }
}
