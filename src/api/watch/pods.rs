//! The watch of pods during a reload. It never lists, so the engine has to once it ends.

use std::time::Instant;

use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::stream::{StreamEvent, WatchStream, is_cut_short};
use crate::{
    api::{Api, Detail, Error, discovery::collection},
    config::settings::Settings,
    engine::{Answer, PodWatch},
    index::PodEvent,
};

impl Api {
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
                let StreamEvent { r#type, object } = StreamEvent::<Value>::parse(&line)?;
                from = object["metadata"]["resourceVersion"].as_str().map_or(from, Into::into);
                if r#type != "BOOKMARK" {
                    let pod = PodEvent::read(&object, r#type == "DELETED", settings);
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
}
