//! Prometheus, Alertmanager and VMAgent: resources that the real operators accept, and stand-ins that render them
//! under the same names.

use serde_json::{Value, json};

use crate::objects::{Edit, deployment, items, secret, stateful_set, text};
use crate::operator::OwnerKind;

pub fn prometheus_kind() -> OwnerKind {
    OwnerKind {
        plural: "prometheuses".into(),
        render: render_stateful_sets,
        ..OwnerKind::new("monitoring.coreos.com", "Prometheus")
    }
}

pub fn alertmanager_kind() -> OwnerKind {
    OwnerKind { render: render_stateful_sets, ..OwnerKind::new("monitoring.coreos.com", "Alertmanager") }
}

pub fn vmagent_kind() -> OwnerKind {
    OwnerKind {
        version: "v1beta1".into(),
        render: render_vmagent,
        ..OwnerKind::new("operator.victoriametrics.com", "VMAgent")
    }
}

/// Its StatefulSets are `prometheus-NAME`, then `prometheus-NAME-shard-1` and so on.
pub fn prometheus(name: &str, replicas: usize) -> Value {
    prometheus_kind().named(name).with(json!({"spec": {"replicas": replicas}}))
}

/// Its StatefulSet is `alertmanager-NAME`.
pub fn alertmanager(name: &str, replicas: usize) -> Value {
    alertmanager_kind().named(name).with(json!({"spec": {"replicas": replicas}}))
}

/// Its Deployment and its generated Secret are both `vmagent-NAME`.
pub fn vmagent(name: &str, replicas: usize) -> Value {
    let remote_write = json!([{"url": "http://127.0.0.1:8428/api/v1/write"}]);
    vmagent_kind()
        .named(name)
        .with(json!({"spec": {"replicaCount": replicas, "remoteWrite": remote_write, "selectAllByDefault": true}}))
}

fn child_name(owner: &Value) -> String {
    format!("{}-{}", text(&owner["kind"]).to_lowercase(), text(&owner["metadata"]["name"]))
}

fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(1) as usize
}

/// prometheus-operator copies the owner's annotations to the StatefulSet.
fn render_stateful_sets(owner: &Value) -> Vec<Value> {
    let name = child_name(owner);
    let shards = (0..count(&owner["spec"]["shards"])).map(|shard| {
        let name = if shard == 0 { name.clone() } else { format!("{name}-shard-{shard}") };
        let copied = json!({"metadata": {"annotations": owner["metadata"]["annotations"]}, "spec": {"podManagementPolicy": "Parallel"}});
        with_pods(stateful_set(&name, count(&owner["spec"]["replicas"])).with(copied), owner)
    });
    std::iter::once(generated_secret(owner)).chain(shards).collect()
}

/// This stand-in copies nothing down, so the opt-in can only be read from the owner.
fn render_vmagent(owner: &Value) -> Vec<Value> {
    vec![
        generated_secret(owner),
        with_pods(deployment(&child_name(owner), count(&owner["spec"]["replicaCount"])), owner),
    ]
}

/// Configuration that the pods reload by themselves. It follows `spec.externalLabels`.
fn generated_secret(owner: &Value) -> Value {
    secret(&child_name(owner), &[("config.yaml", &owner["spec"]["externalLabels"].to_string())])
}

fn with_pods(workload: Value, owner: &Value) -> Value {
    let spec = &owner["spec"];
    let template =
        json!({"metadata": {"annotations": spec["podMetadata"]["annotations"]}, "spec": {"volumes": spec["volumes"]}});
    let mut workload = workload.with(json!({"spec": {"template": template}}));
    for mount in items(&spec["volumeMounts"]) {
        workload = workload.push("/spec/template/spec/containers/0", "volumeMounts", mount.clone());
    }
    for from in items(&spec["containers"]).iter().flat_map(|container| items(&container["envFrom"])) {
        workload = workload.env_from(from.clone());
    }
    for name in items(&spec["secrets"]).iter().map(text) {
        workload = workload.mounts(&format!("secret-{name}"), json!({"secret": {"secretName": name}}));
    }
    for name in items(&spec["configMaps"]).iter().map(text) {
        workload = workload.mounts(&format!("configmap-{name}"), json!({"configMap": {"name": name}}));
    }
    workload.mounts("config", json!({"secret": {"secretName": child_name(owner)}}))
}
