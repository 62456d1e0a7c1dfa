//! Runs the watches of pods that the engine asks for. They end with its leadership.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
};

use crate::{
    api::Api,
    config::settings::Settings,
    engine::{Answer, PodWatch, Refusal},
};

/// The most events that may queue, so that a watch waits for the engine rather than pile up in memory.
const WAITING_EVENTS: usize = 128;

pub struct PodWatches {
    api: Arc<Api>,
    settings: Arc<Settings>,
    /// By serial number.
    running: BTreeMap<u64, AbortHandle>,
    tasks: JoinSet<()>,
    sender: mpsc::Sender<Answer>,
    answers: mpsc::Receiver<Answer>,
    /// Why the last watch ended, which is logged only once in a row.
    last_refusal: Option<String>,
}

impl PodWatches {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        let (sender, answers) = mpsc::channel(WAITING_EVENTS);
        Self { api, settings, running: BTreeMap::new(), tasks: JoinSet::new(), sender, answers, last_refusal: None }
    }

    pub fn start(&mut self, watch: PodWatch) {
        while self.tasks.try_join_next().is_some() {}
        let (api, settings, sender, serial) =
            (self.api.clone(), self.settings.clone(), self.sender.clone(), watch.serial);
        let task = self.tasks.spawn(Box::pin(async move {
            let result = api.watch_pods(&watch, &settings, &sender).await;
            let refusal = result.map_or_else(Refusal::from, |()| Refusal::new("the API server ended the watch".into()));
            let _ = sender.send(Answer::PodWatchEnded(watch, refusal)).await;
        }));
        self.running.insert(serial, task);
    }

    pub fn stop(&mut self, watch: &PodWatch) {
        if let Some(task) = self.running.remove(&watch.serial) {
            task.abort();
        }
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
