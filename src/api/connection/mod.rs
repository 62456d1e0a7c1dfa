//! Finds the cluster, logs in, and makes sure that it answers.

mod credentials;
mod kubeconfig;
mod plugin;
mod tls;

use std::sync::Arc;

use anyhow::{Result, bail};

use self::kubeconfig::config;
pub use self::tls::TlsFailure;
use super::{Actor, Api, Error, discovery::get_path, metrics::Metrics};
use crate::{config::settings::Common, model::back_off};

/// A network that is still coming up, as in a new pod, gets a moment.
const TRIES: u32 = 4;

impl Api {
    pub async fn for_controller(common: &Common, metrics: Arc<Metrics>) -> Result<Arc<Self>> {
        Self::connect(common, metrics, Actor::Controller).await
    }

    pub async fn for_command(common: &Common) -> Result<Arc<Self>> {
        Self::connect(common, Metrics::new(false).into(), Actor::Person).await
    }

    async fn connect(common: &Common, metrics: Arc<Metrics>, actor: Actor) -> Result<Arc<Self>> {
        let config = config(common).await?;
        let url = config.cluster_url.clone();
        let proxy = config.proxy_url.as_ref().and_then(|proxy| proxy.host());
        let way = proxy.map(|host| format!(", through the proxy {host}")).unwrap_or_default();
        let likely_refusal = credentials::likely_refusal(&config.auth_info);
        let (client, service_account) = credentials::client(config)?;
        let api = Self {
            client,
            service_account,
            host: url.host().map(|host| format!("{host}:{}", url.port_u16().unwrap_or(443))).unwrap_or_default(),
            timeout: common.request_timeout,
            actor,
            metrics,
            resources: Default::default(),
            job_lists: Default::default(),
            leading_until: Default::default(),
            rewinds: Default::default(),
        };
        for failures in 1.. {
            match api.read(get_path("/version")).await {
                Err(error @ Error::Status { code: 401, .. }) => {
                    bail!("{url} refuses us: {}", likely_refusal.unwrap_or(&error.to_string()));
                }
                Err(error @ Error::Tls(_)) => bail!("{url}{way}: {error}"),
                // Any other answer shows that the server is there.
                Ok(_) | Err(Error::Status { .. }) => break,
                Err(error) if failures == TRIES => {
                    bail!("{error} ({url}{way}); check that it runs, and that --kubeconfig and --context name it");
                }
                Err(_) => tokio::time::sleep(back_off(failures, api.timeout)).await,
            }
        }
        Ok(Arc::new(api))
    }
}
