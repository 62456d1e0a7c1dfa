//! What is read on demand: a source's data, and a workload's pods.

use std::time::Instant;

use kube::api::{GetParams, ListParams};
use tokio::sync::mpsc::Sender;

use super::{
    Api, Detail, Error, decode,
    discovery::{collection, is_path_safe},
    error::Tolerate,
    list::Listing,
    watch_stream::{Event, WatchStream, is_cut_short},
};
use crate::{
    config::settings::Settings,
    engine::{Answer, PodWatch},
    index::{Content, Headed, PodEvent, PodList, PodQuery},
    model::{GroupKind, Key, SourceKey},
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

    /// Sends every event until the API server cuts the watch short, or it fails. What follows may then be missed.
    pub async fn watch_pods(
        &self,
        watch: &PodWatch,
        settings: &Settings,
        events: &Sender<Answer>,
    ) -> Result<(), Error> {
        let request = collection("v1", watch.namespace.as_deref().unwrap_or_default(), "pods");
        let mut from = watch.from.to_string();
        loop {
            let started = Instant::now();
            let mut stream = WatchStream::open(self, &request, &from, Detail::Whole).await?;
            while let Some(line) = stream.next().await? {
                let event = Event::parse(&line)?;
                from = event.version().unwrap_or(from);
                if event.r#type != "BOOKMARK" {
                    let pod = PodEvent::read(&decode(event.json())?, event.r#type == "DELETED", settings);
                    let answer = Answer::Pod(watch.serial, pod.map_err(|_| Error::Undecodable)?.into());
                    // The receiver goes only when this task is about to be dropped too.
                    let _ = events.send(answer).await;
                }
            }
            if is_cut_short(started) {
                return Ok(());
            }
        }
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
