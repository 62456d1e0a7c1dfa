//! Argo Rollouts and OpenShift DeploymentConfigs, with a stand-in for the controllers that make their pods.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Refusal, Verb};
use crate::namespace::Namespace;
use crate::objects::{Edit, items, object, text, workload};
use crate::operator::OwnerKind;

pub fn rollout(name: &str, replicas: usize) -> Value {
    let spec = json!({"replicas": replicas, "strategy": {"canary": {}}});
    workload("argoproj.io/v1alpha1", "Rollout", name).with(json!({"spec": spec}))
}

pub fn deployment_config(name: &str, replicas: usize) -> Value {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": null, "app": name}});
    workload("apps.openshift.io/v1", "DeploymentConfig", name).with(json!({"spec": spec}))
}

/// A CRD for Rollouts that accepts any fields.
pub fn open_rollout_crd() -> Value {
    OwnerKind { version: "v1alpha1".into(), ..OwnerKind::new("argoproj.io", "Rollout") }.crd()
}

/// Serves both kinds in one namespace until it is dropped.
pub struct StandIn {
    _running: mpsc::Sender<()>,
}

impl StandIn {
    pub fn start(namespace: &Namespace, rollout_crd: &Value) -> Self {
        namespace.cluster.install_crd(rollout_crd);
        namespace.cluster.install_crd(&OwnerKind::new("apps.openshift.io", "DeploymentConfig").crd());
        let (running, stopped) = mpsc::channel();
        let namespace = namespace.clone();
        std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                // A refusal is a lost race, and the next round sees the outcome.
                let _ = serve(&namespace, "Rollout", "apps/v1", "ReplicaSet");
                let _ = serve(&namespace, "DeploymentConfig", "v1", "ReplicationController");
            }
        });
        Self { _running: running }
    }
}

/// Keeps one set of pods for each workload of `kind`, named after its template.
fn serve(namespace: &Namespace, kind: &str, set_version: &str, set_kind: &str) -> Result<(), Refusal> {
    for workload in namespace.list(kind) {
        let (name, spec) = (text(&workload["metadata"]["name"]), &workload["spec"]);
        let template = match spec["workloadRef"]["name"].as_str() {
            Some(deployment) => namespace.get("Deployment", deployment)["spec"]["template"].take(),
            None => spec["template"].clone(),
        };
        let mut hasher = DefaultHasher::new();
        template.to_string().hash(&mut hasher);
        let hash = format!("{:08x}", hasher.finish() as u32);
        let set_name = format!("{name}-{hash}");
        if namespace.find(set_kind, &set_name).is_none() {
            let template = template.with(json!({"metadata": {"labels": {"rollouts-pod-template-hash": hash}}}));
            let labels = &template["metadata"]["labels"];
            let selector = if set_kind == "ReplicaSet" { json!({"matchLabels": labels}) } else { labels.clone() };
            let set = json!({"spec": {"replicas": spec["replicas"], "selector": selector, "template": template}});
            for old in namespace.list(set_kind) {
                if old["metadata"]["ownerReferences"][0]["uid"] == workload["metadata"]["uid"] {
                    namespace.delete(set_kind, text(&old["metadata"]["name"]));
                }
            }
            namespace.apply(object(set_version, set_kind, &set_name).with(set).owned_by(&workload));
        }
        if let Ok(restart_at) = text(&spec["restartAt"]).parse() {
            restart(namespace, &hash, restart_at)?;
        }
    }
    Ok(())
}

/// Once the time has come, deletes the pods that were created before it.
fn restart(namespace: &Namespace, hash: &str, at: Timestamp) -> Result<(), Refusal> {
    let pods = namespace.api().resource("Pod").collection(&namespace.name);
    let path = format!("{pods}?labelSelector=rollouts-pod-template-hash%3D{hash}");
    for pod in items(&namespace.api().attempt(Verb::Get, &path, &Value::Null)?["items"]) {
        let created: Timestamp = text(&pod["metadata"]["creationTimestamp"]).parse().expect("a time");
        if created < at && at <= Timestamp::now() {
            namespace.api().attempt(
                Verb::Delete,
                &format!("{pods}/{}", text(&pod["metadata"]["name"])),
                &Value::Null,
            )?;
        }
    }
    Ok(())
}
