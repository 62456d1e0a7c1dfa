//! Finds the cluster, and the way to it, as kubectl does. No error quotes the file or a proxy's URL: both hold passwords.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use http::{HeaderValue, Uri, header};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::settings::Common;

const USER_AGENT: &str = concat!("operator-reloader/", env!("CARGO_PKG_VERSION"));

/// For the commands that need only a few plain requests.
pub async fn client(common: &Common) -> Result<Client> {
    build(config(common).await?)
}

pub(super) async fn config(common: &Common) -> Result<Config> {
    let mut config = match (load(common).await, &common.kubeconfig) {
        (Ok(config), _) => config,
        (Err(error), Some(path)) => {
            let (path, error) = (path.display(), described(&error));
            return Err(anyhow!("cannot use the kubeconfig {path}: {error}; check --kubeconfig and --context"));
        }
        (Err(error), None) => {
            Config::incluster().ok().filter(|_| names_no_cluster(common, &error)).ok_or_else(|| {
                anyhow!(
                    "no usable kubeconfig: {}; pass --kubeconfig and --context, or set KUBECONFIG",
                    described(&error)
                )
            })?
        }
    };
    config.default_retry = false;
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
    Ok(config)
}

pub(super) fn build(config: Config) -> Result<Client> {
    Client::try_from(config).map_err(|error| match error {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            anyhow!("cannot use the proxy in proxy-url or HTTPS_PROXY; start it with http://, https:// or socks5://")
        }
        error => anyhow!("cannot use the kubeconfig's credentials: {error}; check its user entry"),
    })
}

async fn load(common: &Common) -> Result<Config, KubeconfigError> {
    let file = common.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
    let context = common.context.clone().or_else(|| file.current_context.clone());
    let names_proxy = context.as_ref().is_some_and(|context| names_proxy(&file, context));
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    if !names_proxy {
        config.proxy_url = config.proxy_url.and_then(|proxy| from_environment(&proxy, &config.cluster_url));
    }
    Ok(config)
}

/// Only then is the pod's own cluster meant. Otherwise a slip would restart pods in the wrong one.
fn names_no_cluster(common: &Common, error: &KubeconfigError) -> bool {
    use KubeconfigError::{CurrentContextNotSet, FindPath, ReadConfig};
    common.context.is_none()
        && std::env::var_os("KUBECONFIG").is_none_or(|paths| paths.is_empty())
        && matches!(error, FindPath | ReadConfig(..) | CurrentContextNotSet)
}

fn names_proxy(file: &Kubeconfig, context: &str) -> bool {
    let proxy = || {
        let context = file.contexts.iter().find(|named| named.name == context)?.context.as_ref()?;
        file.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?.proxy_url.as_ref()
    };
    proxy().is_some_and(|proxy| !proxy.is_empty())
}

/// `HTTPS_PROXY` may leave out the scheme, and does not apply to a cluster on this machine, such as kind's.
fn from_environment(proxy: &Uri, server: &Uri) -> Option<Uri> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        return None;
    }
    let with_scheme = proxy.scheme().is_none().then(|| format!("http://{proxy}").parse().ok());
    with_scheme.flatten().or_else(|| Some(proxy.clone()))
}

fn described(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => format!("its YAML is wrong at line {}, column {}", at.line(), at.column()),
            None => "its YAML is wrong".into(),
        },
        error => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_gets_a_scheme_and_spares_loopback() {
        for (proxy, server, expected) in [
            ("socks5://proxy:1080", "https://example.com", Some("socks5://proxy:1080/")),
            ("me:word@proxy:3128", "https://192.0.2.1:6443", Some("http://me:word@proxy:3128/")),
            ("http://proxy:3128", "https://127.0.0.1:6443", None),
            ("http://proxy:3128", "https://[::1]:6443", None),
            ("http://proxy:3128", "https://localhost:6443", None),
        ] {
            let found = from_environment(&proxy.parse().unwrap(), &server.parse().unwrap());
            assert_eq!(found.map(|found| found.to_string()).as_deref(), expected, "{proxy} to {server}");
        }
    }
}
