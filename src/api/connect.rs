//! Finding the cluster, and making sure that it answers.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use http::{HeaderValue, header};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{Api, Error, clock::Clock};
use crate::{metrics::Metrics, model::back_off, settings::Common};

/// A network that is still coming up, as in a new pod, gets a moment.
const TRIES: u32 = 4;
const USER_AGENT: &str = concat!("operator-reloader/", env!("CARGO_PKG_VERSION"));

async fn config(common: &Common) -> Result<Config> {
    let options = KubeConfigOptions { context: common.context.clone(), ..KubeConfigOptions::default() };
    let mut config = match (&common.kubeconfig, &common.context) {
        (Some(path), _) => {
            let refuse = |error| anyhow!("cannot use the kubeconfig {}: {error}; check --kubeconfig and --context", path.display());
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path).map_err(refuse)?, &options).await.map_err(refuse)?
        }
        (None, context) => match Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            Err(error) => Config::incluster().ok().filter(|_| context.is_none()).ok_or_else(|| {
                anyhow!("no usable kubeconfig, and this is no pod: {error}; pass --kubeconfig and --context, or set KUBECONFIG")
            })?,
        },
    };
    config.default_retry = false;
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
    Ok(config)
}

fn build(config: Config) -> Result<Client> {
    Client::try_from(config)
        .map_err(|error| anyhow!("cannot use the kubeconfig's credentials: {error}; check its user entry"))
}

/// For the commands that need only a few plain requests.
pub async fn client(common: &Common) -> Result<Client> {
    build(config(common).await?)
}

impl Api {
    pub async fn connect(common: &Common, metrics: Arc<Metrics>) -> Result<Arc<Self>> {
        let config = config(common).await?;
        let url = config.cluster_url.clone();
        let api = Self {
            client: build(config)?,
            host: url.host().map(|host| format!("{host}:{}", url.port_u16().unwrap_or(443))).unwrap_or_default(),
            timeout: common.request_timeout,
            clock: Clock::default(),
            metrics,
            resources: Default::default(),
            leading_until: Default::default(),
        };
        for failures in 1.. {
            match api.read(super::discovery::get("/version")).await {
                Err(error @ Error::Status { code: 401, .. }) => return Err(anyhow!("{url} refuses us: {error}")),
                // Any other answer shows that it is there.
                Ok(_) | Err(Error::Status { .. }) => break,
                Err(error) if failures == TRIES => {
                    return Err(anyhow!(
                        "{error} ({url}); check that it runs, and that --kubeconfig and --context name it"
                    ));
                }
                Err(_) => tokio::time::sleep(back_off(failures, api.timeout)).await,
            }
        }
        Ok(Arc::new(api))
    }
}
