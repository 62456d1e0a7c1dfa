//! Keeps the settings ConfigMap up to date, so that `status` and `explain` see the cluster as the controller does.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use crate::{
    api::{OwnObjects, PublishedSettings},
    config::settings::SettingsText,
    engine::Engine,
    model::back_off,
};

/// One missing right can show in the watch of every namespace.
const MOST_REFUSALS: usize = 200;

pub struct Publisher {
    own_objects: Arc<OwnObjects>,
    settings: SettingsText,
    last: Option<PublishedSettings>,
    task: JoinSet<()>,
}

impl Publisher {
    pub fn new(own_objects: Arc<OwnObjects>, settings: &SettingsText) -> Self {
        Self { own_objects, settings: settings.public(), last: None, task: JoinSet::new() }
    }

    /// Makes the next update write the ConfigMap, whatever was written before.
    pub fn forget(&mut self) {
        (self.last, self.task) = (None, JoinSet::new());
    }

    /// Publishes the settings, the refusals and the `problems` of files, if they have changed since the last time.
    pub fn update(&mut self, engine: &Engine, problems: Vec<String>) {
        let cluster = engine.cluster();
        let refused = cluster.index.watches().filter_map(|(id, _, health)| {
            let failure = health.failure.as_ref().filter(|failure| failure.forbidden)?;
            Some((id.kind.clone(), id.namespace.clone(), failure.message.clone()))
        });
        let published = PublishedSettings {
            version: env!("CARGO_PKG_VERSION").into(),
            settings: self.settings.clone(),
            mappings: cluster.catalog.custom_documents(),
            policies: cluster.policies.clone(),
            service_account: self.own_objects.api.service_account.clone(),
            problems,
            refused: refused.take(MOST_REFUSALS).collect(),
        };
        if self.last.as_ref() != Some(&published) {
            self.forget();
            self.last = Some(published.clone());
            self.task.spawn(publish(self.own_objects.clone(), published));
        }
    }
}

async fn publish(own_objects: Arc<OwnObjects>, published: PublishedSettings) {
    for failures in 1.. {
        match own_objects.publish(&published).await {
            Ok(()) => return,
            Err(error) if failures == 1 => {
                tracing::warn!("cannot publish the settings for status and explain: {error}")
            }
            Err(_) => {}
        }
        tokio::time::sleep(back_off(failures, Duration::from_secs(60))).await;
    }
}
