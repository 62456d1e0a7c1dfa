//! Finds the cluster, and the way to it, as kubectl does. No error quotes the file or a proxy's URL: both hold passwords.

use std::{env, net::IpAddr, path::PathBuf};

use anyhow::{Result, bail};
use http::{HeaderValue, Uri, header};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::config::settings::Common;

const USER_AGENT: &str = concat!("operator-reloader/", env!("CARGO_PKG_VERSION"));

pub(super) async fn config(common: &Common) -> Result<Config> {
    let paths = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<PathBuf> = env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()).collect();
    let mut config = match (load(common, &listed).await, &common.kubeconfig) {
        (Ok(config), _) => config,
        (Err(KubeconfigError::ParseNoProxy(error)), _) => {
            bail!("cannot use NO_PROXY: {error}; list hosts, addresses or ranges, one comma apart");
        }
        (Err(error), Some(path)) => {
            let (path, error) = (path.display(), described(&error));
            bail!("cannot use the kubeconfig {path}: {error}; check --kubeconfig and --context");
        }
        (Err(error), None) => {
            if means_own_cluster(common.context.as_deref(), &listed, &error)
                && let Ok(config) = Config::incluster()
            {
                config
            } else {
                bail!("no usable kubeconfig: {}; pass --kubeconfig and --context, or set KUBECONFIG", described(&error))
            }
        }
    };
    if let Some(user) = &common.as_user {
        config.auth_info.impersonate = Some(user.clone());
        config.auth_info.impersonate_groups = Some(common.as_group.clone());
    } else if !common.as_group.is_empty() {
        bail!("--as-group needs a user too; add --as");
    }
    config.default_retry = false;
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
    Ok(config)
}

async fn load(common: &Common, listed: &[PathBuf]) -> Result<Config, KubeconfigError> {
    let file = common.kubeconfig.as_ref().map_or_else(|| read_merged(listed), Kubeconfig::read_from)?;
    let context = common.context.clone().or_else(|| file.current_context.clone());
    let own_proxy = context.as_ref().and_then(|context| own_proxy(&file, context));
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    // kube lets NO_PROXY override the file's proxy too.
    config.proxy_url = own_proxy.or_else(|| from_environment(config.proxy_url.as_ref()?, &config.cluster_url));
    Ok(config)
}

/// `KUBECONFIG` may list files that do not exist, as long as one does.
fn read_merged(listed: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let present: Vec<&PathBuf> = listed.iter().filter(|path| path.try_exists().unwrap_or(true)).collect();
    if present.is_empty() {
        return Kubeconfig::read();
    }
    present.into_iter().try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

/// With a file or context named, or a broken default file, the pod's own cluster could be the wrong one to restart.
fn means_own_cluster(context: Option<&str>, listed: &[PathBuf], error: &KubeconfigError) -> bool {
    use KubeconfigError::{CurrentContextNotSet, FindPath, ReadConfig};
    context.is_none() && listed.is_empty() && matches!(error, FindPath | ReadConfig(..) | CurrentContextNotSet)
}

fn own_proxy(file: &Kubeconfig, context: &str) -> Option<Uri> {
    let context = file.contexts.iter().find(|named| named.name == context)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_ref()?.parse().ok()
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
    fn a_pod_uses_its_own_cluster_only_if_no_other_was_meant() {
        let absent = Kubeconfig::read_from("/nonexistent/config").unwrap_err();
        let broken = Kubeconfig::from_yaml("clusters: [").unwrap_err();
        let dangling = KubeconfigError::LoadContext("gone".into());
        assert!(means_own_cluster(None, &[], &absent));
        assert!(!means_own_cluster(Some("staging"), &[], &absent));
        assert!(!means_own_cluster(None, &["/nonexistent/config".into()], &absent));
        assert!(!means_own_cluster(None, &[], &broken));
        assert!(!means_own_cluster(None, &[], &dangling));
    }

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
