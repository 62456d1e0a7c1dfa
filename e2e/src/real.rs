//! Real operators and their real CRDs, from paths in the environment.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::operator::OwnerKind;
use crate::paths::path_from_env;
use crate::process::Process;

/// The VictoriaMetrics operator waits for these at its start. No scenario uses one, so a minimal CRD will do.
pub const VM_COMPANIONS: &[(&str, &str)] = &[
    ("operator.victoriametrics.com/v1", "VMAnomalyConfig"),
    ("operator.victoriametrics.com/v1beta1", "VMAlertmanagerConfig VMProbe VMRule VMUser"),
    ("operator.victoriametrics.com/v1beta1", "VMNodeScrape VMPodScrape VMScrapeConfig VMServiceScrape VMStaticScrape"),
];

/// The CRDs of one API group, from the JSON and YAML files anywhere below `E2E_CRDS`.
pub fn crds(group: &str) -> Vec<Value> {
    crds_in(&path_from_env("E2E_CRDS").expect("E2E_CRDS names a folder of real CRDs"), group)
}

pub fn crds_in(folder: &Path, group: &str) -> Vec<Value> {
    let wanted =
        |document: &Value| document["kind"] == "CustomResourceDefinition" && document["spec"]["group"] == group;
    let found: Vec<_> = files_below(folder).iter().flat_map(|file| documents(file, group)).filter(wanted).collect();
    assert!(!found.is_empty(), "{} holds no CRD of {group}", folder.display());
    found
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_below(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn documents(file: &Path, mentioning: &str) -> Vec<Value> {
    let content = std::fs::read_to_string(file).ok().filter(|content| content.contains(mentioning));
    let parsed = match (file.extension().and_then(|extension| extension.to_str()), content) {
        (Some("json"), Some(json)) => {
            serde_json::from_str(&json).map(|one| vec![one]).map_err(|error| error.to_string())
        }
        (Some("yaml" | "yml"), Some(yaml)) => serde_saphyr::from_multiple(&yaml).map_err(|error| error.to_string()),
        _ => Ok(Vec::new()),
    };
    parsed.unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()))
}

/// Installs the real CRDs of `groups`, and a minimal one for each kind of `companions` that is not among them.
/// A companion is a `GROUP/VERSION` and its kinds, separated by spaces.
pub fn install(cluster: &Cluster, groups: &[&str], companions: &[(&str, &str)]) {
    let mut all: Vec<Value> = groups.iter().flat_map(|group| crds(group)).collect();
    for (api_version, kinds) in companions {
        let (group, version) = api_version.split_once('/').expect("GROUP/VERSION");
        for kind in kinds.split_whitespace() {
            if !all.iter().any(|crd| crd["spec"]["group"] == group && crd["spec"]["names"]["kind"] == kind) {
                let plural = kind.to_lowercase() + if kind.ends_with("ss") { "es" } else { "s" };
                let (version, namespaced) = (version.into(), !kind.starts_with("Cluster"));
                all.push(OwnerKind { version, plural, namespaced, ..OwnerKind::new(group, kind) }.crd());
            }
        }
    }
    all.iter().for_each(|crd| cluster.install_crd(crd));
}

/// The binary in `variable`, as the cluster's administrator.
pub fn command(cluster: &Cluster, variable: &str) -> Command {
    let mut command = Command::new(path_from_env(variable).unwrap_or_else(|| panic!("{variable} names a binary")));
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig());
    command
}

/// `args` must keep its ports on loopback.
pub fn spawn(cluster: &Cluster, variable: &str, args: &[&str]) -> Process {
    let log = cluster.logs().join(format!("{}.log", variable.to_lowercase()));
    Process::spawn(command(cluster, variable).args(args), &log)
}

/// Real CRDs would collide with the stand-ins', so they share a second control plane.
fn cluster() -> Cluster {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);
    CLUSTER.clone()
}

/// A control plane with the prometheus-operator in `E2E_PROMETHEUS_OPERATOR`.
pub fn prometheus_operator() -> Cluster {
    static OPERATOR: LazyLock<Process> = LazyLock::new(|| start_prometheus_operator(&cluster()));
    LazyLock::force(&OPERATOR);
    cluster()
}

pub fn start_prometheus_operator(cluster: &Cluster) -> Process {
    install(cluster, &["monitoring.coreos.com"], &[]);
    spawn(cluster, "E2E_PROMETHEUS_OPERATOR", &["--web.listen-address=127.0.0.1:0"])
}

/// A control plane with the VictoriaMetrics operator in `E2E_VM_OPERATOR`.
pub fn vm_operator() -> Cluster {
    static OPERATOR: LazyLock<Process> = LazyLock::new(|| {
        let cluster = cluster();
        install(&cluster, &["operator.victoriametrics.com"], VM_COMPANIONS);
        let args = ["-metrics-bind-address=127.0.0.1:0", "-health-probe-bind-address=127.0.0.1:0", "-pprof-addr="];
        spawn(&cluster, "E2E_VM_OPERATOR", &args)
    });
    LazyLock::force(&OPERATOR);
    cluster()
}
