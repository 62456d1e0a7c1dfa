//! Posts to chat services and webhooks, in Reloader's formats. No URL, nor any error that might quote one, is logged.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde_json::json;
use tokio::sync::{Mutex, Semaphore};
use ureq::{
    Agent, Proxy,
    tls::{RootCerts, TlsConfig},
};

use crate::{
    decide::Step,
    engine::{News, Report},
    metrics::{Metrics, labels},
    model::{SourceKey, back_off},
    settings::{Settings, Url},
};

const TRIES: u32 = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 4;
const WAITING: usize = 2000;

#[derive(Clone)]
struct Endpoint {
    agent: Agent,
    url: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
struct Post {
    content_type: &'static str,
    body: String,
}

impl Endpoint {
    fn new(url: &Option<Url>, proxy: &Option<Url>, timeout: Duration) -> Option<Self> {
        let url = Url::reveal(url)?.into();
        #[expect(deprecated, reason = "kube uses this provider, and the binary should hold only one")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider)
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .timeout_global(Some(timeout))
            .max_redirects(0)
            .http_status_as_error(false);
        let proxy = Url::reveal(proxy).map_or_else(Proxy::try_from_env, |proxy| Proxy::new(proxy).ok());
        Some(Self { agent: config.proxy(proxy).build().new_agent(), url })
    }

    async fn post(&self, post: &Post) -> Result<(), String> {
        let (Self { agent, url }, Post { content_type, body }) = (self.clone(), post.clone());
        let send = move || match agent.post(&*url).content_type(content_type).send(body) {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("the webhook answered {}", response.status())),
            Err(ureq::Error::Timeout(_)) => Err("the webhook did not answer in time".into()),
            Err(ureq::Error::Io(error)) => Err(format!("cannot reach the webhook: {}", error.kind())),
            Err(_) => Err("cannot reach the webhook; check its name, certificate and proxy".into()),
        };
        tokio::task::spawn_blocking(send).await.unwrap_or_else(|_| Err("the post was cancelled".into()))
    }
}

/// `--webhook-url`: one post for each change, however many targets use the source.
pub struct Announcer {
    endpoint: Option<Endpoint>,
    announced: Mutex<HashMap<SourceKey, u64>>,
}

impl Announcer {
    pub fn new(settings: &Settings) -> Self {
        Self {
            endpoint: Endpoint::new(&settings.alerts.webhook_url, &None, settings.common.request_timeout),
            announced: Mutex::default(),
        }
    }

    pub async fn announce(&self, changes: &[(SourceKey, u64)]) -> Result<(), String> {
        let mut announced = self.announced.lock().await;
        let is_known = changes.iter().all(|(source, change)| announced.get(source) == Some(change));
        if let Some(endpoint) = self.endpoint.as_ref().filter(|_| !is_known) {
            endpoint
                .post(&Post {
                    content_type: "application/json",
                    body: json!({"webhook": "update successful"}).to_string(),
                })
                .await?;
            announced.extend(changes.iter().cloned());
        }
        Ok(())
    }
}

pub struct Alerter {
    endpoint: Endpoint,
    settings: Arc<Settings>,
    metrics: Arc<Metrics>,
    waiting: Arc<Semaphore>,
    sending: Arc<Semaphore>,
}

impl Alerter {
    pub fn new(settings: Arc<Settings>, metrics: Arc<Metrics>) -> Option<Self> {
        let alerts = Some(&settings.alerts).filter(|alerts| alerts.alert_on_reload && !settings.reloads.dry_run)?;
        let endpoint = Endpoint::new(&alerts.alert_webhook_url, &alerts.alert_proxy, settings.common.request_timeout)?;
        Some(Self {
            endpoint,
            settings,
            metrics,
            waiting: Semaphore::new(WAITING).into(),
            sending: Semaphore::new(AT_ONCE).into(),
        })
    }

    /// Returns at once; the alert is sent, and retried, in the background.
    pub fn alert(&self, report: &Report) {
        let Some(post) = format(report, &self.settings) else { return };
        let (endpoint, sending, metrics) = (self.endpoint.clone(), self.sending.clone(), self.metrics.clone());
        let (place, object) = (self.waiting.clone().try_acquire_owned(), report.object.clone());
        tokio::spawn(async move {
            let mut result = Err("too many alerts are waiting".to_owned());
            for failures in (0..TRIES).filter(|_| place.is_ok()) {
                tokio::time::sleep(back_off(failures + 1, LONGEST_WAIT) * failures.min(1)).await;
                let _turn = sending.acquire().await;
                result = endpoint.post(&post).await;
                match &result {
                    Ok(()) => break,
                    Err(error) if failures == 0 => {
                        tracing::warn!("cannot send the alert for {object}, and will retry: {error}")
                    }
                    Err(_) => {}
                }
            }
            metrics.alerts.get_or_create(&labels([("result", if result.is_ok() { "sent" } else { "failed" })])).inc();
            if let Err(error) = result {
                tracing::error!("giving up the alert for {object}: {error}");
            }
        });
    }
}

fn format(report: &Report, settings: &Settings) -> Option<Post> {
    let sink = settings.alerts.alert_sink.as_deref().unwrap_or_default().trim().to_lowercase();
    let is_chat = ["slack", "teams", "gchat"].contains(&sink.as_str());
    // In a chat, `<…>` mentions people or links, and `*` would end the emphasis.
    let plain = |text: &str| {
        if is_chat {
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('*', "∗")
        } else {
            text.into()
        }
    };
    let bold = |text: &str| if is_chat { format!("*{}*", plain(text)) } else { text.into() };
    let thing = |name: &str, kind: &str, namespace: &str| {
        format!("{} of type {} in namespace {}", bold(name), bold(kind), bold(namespace))
    };
    let sources = report
        .causes
        .iter()
        .map(|cause| thing(&cause.source.name, &cause.source.kind.as_str().to_uppercase(), &cause.namespace));
    let (sources, target) =
        (crate::model::listed(sources), thing(&report.object.name, &report.object.kind.kind, &report.object.namespace));
    let (color, outcome) = match report.news {
        News::Step(Step::Done(_)) => ("good", format!("Hence reloaded {target}")),
        News::Step(Step::Stalled) => {
            ("danger", format!("The reload of {target} stalled: {}", plain(&report.status.message)))
        }
        News::Step(Step::Reverted) => {
            ("danger", format!("The reload of {target} was reverted: {}", plain(&report.status.message)))
        }
        _ => return None,
    };
    let info = settings.alerts.alert_additional_info.as_deref().map(str::trim).filter(|info| !info.is_empty());
    let text = format!(
        "{}Reloader detected changes in {sources}. {outcome}",
        info.map(|info| format!("{info} : ")).unwrap_or_default()
    );
    let body = match sink.as_str() {
        "slack" => json!({"attachments": [{"color": color, "author_name": "Reloader", "text": text}]}),
        _ if is_chat => json!({"text": text}),
        _ => return Some(Post { content_type: "text/plain", body: text }),
    };
    Some(Post { content_type: "application/json", body: body.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GroupKind, ObjectKey, Reason, Status};

    #[test]
    fn users_text_cannot_mention_or_format() {
        let report = Report {
            object: ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web"),
            uid: "u".into(),
            news: News::Step(Step::Reverted),
            status: Status::new(Reason::StampRemoved, "by \"<!channel> *x*\""),
            causes: vec!["Secret/db".parse::<crate::model::SourceRef>().unwrap().within(&"shop".into())],
        };
        let post = format(&report, &Settings::from_flags(["--alert-sink= Teams"]).unwrap()).unwrap();
        let text = "Reloader detected changes in *db* of type *SECRET* in namespace *shop*. The reload of *web* of type \
                    *Deployment* in namespace *shop* was reverted: by \"&lt;!channel&gt; ∗x∗\"";
        assert_eq!(post.body, json!({"text": text}).to_string());
    }
}
