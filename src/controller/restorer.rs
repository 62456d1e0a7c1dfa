//! Writes the key, the ledger and the settings again if someone deletes or edits them under a running leader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;

use crate::{
    api::OwnObjects,
    index::Index,
    model::{SourceKind, SourceRef, listed},
};

const EVERY: Duration = Duration::from_secs(15);

pub struct Restorer {
    own_objects: Arc<OwnObjects>,
    checked: Instant,
    task: JoinSet<Vec<String>>,
}

impl Restorer {
    pub fn new(own_objects: Arc<OwnObjects>) -> Self {
        Self { own_objects, checked: Instant::now(), task: JoinSet::new() }
    }

    /// Gives the names of the ConfigMaps that a finished check found lost. Where the watches cover the controller's
    /// own namespace, a check costs no request.
    pub fn tick(&mut self, index: &Index) -> Vec<String> {
        if self.checked.elapsed() >= EVERY && self.task.is_empty() {
            self.checked = Instant::now();
            if !self.is_seen_intact(index) {
                self.task.spawn(check(self.own_objects.clone()));
            }
        }
        self.task.try_join_next().and_then(Result::ok).unwrap_or_default()
    }

    fn is_seen_intact(&self, index: &Index) -> bool {
        let namespace: Arc<str> = self.own_objects.namespace.as_str().into();
        let seen = |kind: SourceKind, name: &str| {
            index.health(&kind.group_kind(), &namespace).filter(|health| health.is_up())?;
            Some(index.source(&SourceRef::new(kind, name).within(&namespace))?.version.to_string())
        };
        seen(SourceKind::Secret, &self.own_objects.key_name()).is_some()
            && self
                .own_objects
                .written()
                .into_iter()
                .all(|(name, version)| seen(SourceKind::ConfigMap, &name) == Some(version))
    }
}

async fn check(own_objects: Arc<OwnObjects>) -> Vec<String> {
    match own_objects.restore_key().await {
        Ok(false) => {}
        Ok(true) => tracing::warn!("Secret {} was deleted, and has been written again", own_objects.key_name()),
        Err(error) => tracing::debug!("cannot check the key: {error}"),
    }
    let lost = own_objects
        .lost()
        .await
        .inspect_err(|error| tracing::debug!("cannot check the ConfigMaps that keep our state: {error}"))
        .unwrap_or_default();
    if !lost.is_empty() {
        tracing::warn!("ConfigMap {} was deleted or edited, and is being written again", listed(&lost));
    }
    lost
}
