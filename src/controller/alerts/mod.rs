//! Posts to chat services and webhooks, in Reloader's formats.

mod endpoint;
mod format;

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde_json::json;
use tokio::sync::{Mutex, mpsc};

use self::{
    endpoint::{Endpoint, Post},
    format::{Alert, Sink},
};
use crate::{
    api::metrics::{Metrics, labels},
    config::settings::Settings,
    engine::{Notice, Refusal},
    model::{SourceKey, back_off, listed},
};

const TRIES: u32 = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const WAITING: usize = 2000;
/// Slack and Google Chat take one post a second. What comes in the meantime shares the next.
const BETWEEN_CHAT_POSTS: Duration = Duration::from_secs(2);

/// `--webhook-url`: one post for each change, however many targets use the source.
pub struct Announcer(Option<Mutex<Webhook>>);

struct Webhook {
    endpoint: Endpoint,
    /// The last change of each source that has been posted.
    announced: HashMap<SourceKey, u64>,
}

impl Announcer {
    pub fn new(settings: &Settings) -> Self {
        let endpoint = Endpoint::new(&settings.alerts.webhook_url, &None, settings.common.request_timeout);
        Self(endpoint.map(|endpoint| Mutex::new(Webhook { endpoint, announced: HashMap::new() })))
    }

    pub async fn announce(&self, changes: &[(SourceKey, u64)]) -> Result<(), Refusal> {
        let Some(shared) = &self.0 else { return Ok(()) };
        let Webhook { endpoint, announced } = &mut *shared.lock().await;
        if changes.iter().any(|(source, change)| announced.get(source) != Some(change)) {
            endpoint.post(Post::json(&json!({"webhook": "update successful"}))).await?;
            announced.extend(changes.iter().cloned());
        }
        Ok(())
    }
}

pub struct Alerter {
    sink: Sink,
    prefix: String,
    queue: mpsc::Sender<Alert>,
    metrics: Arc<Metrics>,
}

impl Alerter {
    pub fn new(settings: &Settings, metrics: Arc<Metrics>) -> Option<Self> {
        let alerts = &settings.alerts;
        if !alerts.alert_on_reload || settings.reloads.dry_run {
            return None;
        }
        let endpoint = Endpoint::new(&alerts.alert_webhook_url, &alerts.alert_proxy, settings.common.request_timeout)?;
        let sink = Sink::named(alerts.alert_sink.as_deref().unwrap_or_default());
        let info = alerts.alert_additional_info.as_deref().map(str::trim).filter(|info| !info.is_empty());
        let (queue, waiting) = mpsc::channel(WAITING);
        tokio::spawn(deliver(waiting, endpoint, sink, metrics.clone()));
        Some(Self { sink, prefix: info.map(|info| format!("{info} : ")).unwrap_or_default(), queue, metrics })
    }

    /// Returns at once; the alert is sent, and retried, in the background.
    pub fn alert(&self, notice: &Notice) {
        if self.sink.alert(notice, &self.prefix).is_some_and(|alert| self.queue.try_send(alert).is_err()) {
            count(&self.metrics, "failed", 1);
            tracing::error!("giving up the alert for {}: {WAITING} alerts are waiting", notice.object);
        }
    }
}

/// Sends one post at a time, each with as many of the waiting alerts as fit.
async fn deliver(mut queue: mpsc::Receiver<Alert>, mut endpoint: Endpoint, sink: Sink, metrics: Arc<Metrics>) {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || queue.recv_many(&mut waiting, 1).await > 0 {
        while sink.fitting(&waiting) == waiting.len()
            && let Ok(alert) = queue.try_recv()
        {
            waiting.push(alert);
        }
        let alerts: Vec<Alert> = waiting.drain(..sink.fitting(&waiting)).collect();
        let objects = listed(alerts.iter().map(|alert| &alert.object));
        let result = send(&mut endpoint, sink.post(&alerts), &objects).await;
        count(&metrics, if result.is_ok() { "sent" } else { "failed" }, alerts.len());
        if let Err(refusal) = result {
            tracing::error!("giving up the alert for {objects}: {}", refusal.message);
        }
        if sink.is_chat() {
            tokio::time::sleep(BETWEEN_CHAT_POSTS).await;
        }
    }
}

async fn send(endpoint: &mut Endpoint, post: Post, objects: &str) -> Result<(), Refusal> {
    for failures in 1..TRIES {
        tokio::time::sleep(endpoint.busy_for()).await;
        let Err(refusal) = endpoint.post(post.clone()).await else { return Ok(()) };
        if failures == 1 {
            tracing::warn!("cannot send the alert for {objects}, and will retry: {}", refusal.message);
        }
        tokio::time::sleep(back_off(failures + 1, LONGEST_WAIT).max(refusal.retry_after)).await;
    }
    endpoint.post(post).await
}

fn count(metrics: &Metrics, result: &str, alerts: usize) {
    metrics.alerts.get_or_create(&labels([("result", result)])).inc_by(alerts as u64);
}
