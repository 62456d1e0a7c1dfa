//! Runs the watches of pods that the engine asks for. They end with its leadership.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    api::Api,
    config::settings::Settings,
    engine::{Answer, PodWatch, Refusal},
};

/// The most events that may queue, so that a watch waits for the engine rather than pile up in memory.
const WAITING_EVENTS: usize = 128;

pub struct PodStreams {
    api: Arc<Api>,
    settings: Arc<Settings>,
    /// By serial number. Dropping a set ends its one task.
    running: BTreeMap<u64, JoinSet<()>>,
    sender: mpsc::Sender<Answer>,
    answers: mpsc::Receiver<Answer>,
    /// Why the last watch ended, which is logged only once in a row.
    last_refusal: Option<String>,
}

impl PodStreams {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        let (sender, answers) = mpsc::channel(WAITING_EVENTS);
        Self { api, settings, running: BTreeMap::new(), sender, answers, last_refusal: None }
    }

    pub fn start(&mut self, watch: PodWatch) {
        let (api, settings, sender) = (self.api.clone(), self.settings.clone(), self.sender.clone());
        self.running.entry(watch.serial).or_default().spawn(Box::pin(async move {
            let result = api.watch_pods(&watch, &settings, &sender).await;
            let refusal = result.map_or_else(Refusal::from, |()| Refusal::new("the API server ended the watch".into()));
            let _ = sender.send(Answer::PodWatchEnded(watch, refusal)).await;
        }));
    }

    pub fn stop(&mut self, watch: &PodWatch) {
        self.running.remove(&watch.serial);
    }

    pub async fn next(&mut self) -> Option<Answer> {
        let answer = self.answers.recv().await?;
        if let Answer::PodWatchEnded(watch, Refusal { message, .. }) = &answer {
            self.stop(watch);
            if self.last_refusal.replace(message.clone()).as_ref() != Some(message) {
                tracing::warn!("cannot watch pods, so they are listed again and again until that works: {message}");
            }
        }
        Some(answer)
    }
}
