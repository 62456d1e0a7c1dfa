//! One webhook. Its URL holds a token, so no error that might quote it is passed on.
//!
//! This is not kube's client, which for a bare URL reads no proxy variable, drops a password, and cannot be built
//! without system roots.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use ureq::{
    Agent, Proxy,
    tls::{RootCerts, TlsConfig},
};

use crate::{
    api::{TlsFailure, retry_after},
    config::settings::Url,
    engine::Refusal,
};

pub struct Endpoint {
    agent: Agent,
    url: Arc<str>,
    /// The end of its last `Retry-After`.
    busy_until: Instant,
}

#[derive(Clone)]
pub struct Post {
    pub content_type: &'static str,
    pub body: String,
}

impl Post {
    pub fn json(body: &Value) -> Self {
        Self { content_type: "application/json", body: body.to_string() }
    }
}

impl Endpoint {
    pub fn new(url: &Option<Url>, proxy: &Option<Url>, timeout: Duration) -> Option<Self> {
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
        Some(Self { agent: config.proxy(proxy).build().new_agent(), url, busy_until: Instant::now() })
    }

    pub fn busy_for(&self) -> Duration {
        self.busy_until.saturating_duration_since(Instant::now())
    }

    pub async fn post(&mut self, Post { content_type, body }: Post) -> Result<(), Refusal> {
        if !self.busy_for().is_zero() {
            return Err(self.refusal("the webhook has asked for a pause".into()));
        }
        let request = self.agent.post(&*self.url).content_type(content_type);
        let message = match tokio::task::spawn_blocking(move || request.send(body)).await {
            Ok(Ok(response)) if response.status().is_success() => return Ok(()),
            Ok(Ok(response)) => {
                self.busy_until = Instant::now() + retry_after(response.headers()).unwrap_or_default();
                format!("the webhook answered {}", response.status())
            }
            Ok(Err(error)) => format!("cannot reach the webhook: {}", cause(error)),
            Err(_) => "the post was cancelled".into(),
        };
        Err(self.refusal(message))
    }

    fn refusal(&self, message: String) -> Refusal {
        Refusal { retry_after: self.busy_for(), ..Refusal::new(message) }
    }
}

fn cause(error: ureq::Error) -> String {
    let tls = match &error {
        ureq::Error::Io(error) => TlsFailure::within(error),
        ureq::Error::Rustls(error) => TlsFailure::within(error),
        _ => None,
    };
    match (tls, error) {
        (Some(failure @ TlsFailure::Untrusted), _) => format!("{failure}; name its authority's file in SSL_CERT_FILE"),
        (Some(failure), _) => failure.to_string(),
        (_, ureq::Error::Timeout(_)) => "it did not answer in time".into(),
        // The system's own words, which quote no URL.
        (_, ureq::Error::Io(error)) => error.to_string(),
        _ => "check its name and the proxy".into(),
    }
}
