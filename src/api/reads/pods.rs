//! Lists a workload's pods, and the ReplicaSets that tie them to it.

use kube::api::ListParams;

use crate::{
    api::{Api, Detail, Error, decode, discovery::collection, list::Listing},
    config::settings::Settings,
    index::{Headed, PodList, PodQuery},
    model::GroupKind,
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
        let mut listing = Listing::new(self, collection(api_version, namespace, plural), params, Detail::Metadata);
        while let Some(json) = listing.next().await? {
            pods.add_replica_set(&decode::<Headed>(json)?.metadata);
        }
        Ok(())
    }
}
