//! The whole path with real containers: the Dockerfile's image, `helm install`, and pods that print a Secret.
//!
//! As root, with Debian's buildah, busybox-static, containerd, containernetworking-plugins, iproute2 and runc:
//! `cargo test --workspace --test node -- --ignored --skip operators`

mod canaries;
mod chart;
mod journal;
mod kubelets;
mod node;
mod operators;
mod release;
mod stateful_sets;

use std::collections::BTreeSet;
use std::thread::{Builder, Scope};
use std::time::Duration;

use e2e::prelude::*;
use e2e::wait::within;

/// Only a failing test waits this long. A good one may wait for back-offs and for the controller's default timers.
const SLOW: Duration = Duration::from_secs(300);

/// Runs a scenario beside others, since each mostly waits. A failure carries its name.
fn spawn<'scope>(scope: &'scope Scope<'scope, '_>, name: &str, scenario: impl FnOnce() + Send + 'scope) {
    Builder::new().name(name.into()).spawn_scoped(scope, scenario).expect("start a thread");
}

fn set_password(namespace: &Namespace, value: &str) {
    namespace.apply(secret("db", &[("PASSWORD", value)]));
}

fn pods(namespace: &Namespace, workload: &str) -> Vec<Value> {
    namespace.list("Pod").into_iter().filter(|pod| workload_of(pod) == workload).collect()
}

/// Operators use the longer label.
fn workload_of(pod: &Value) -> &str {
    let labels = &pod["metadata"]["labels"];
    labels["app"].as_str().unwrap_or(text(&labels["app.kubernetes.io/name"]))
}

fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// Whether a Service would send it requests.
fn is_serving(pod: &Value) -> bool {
    is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()
}

/// The status of the container or sidecar `app`, or null.
fn app_status(pod: &Value) -> &Value {
    let mut all =
        ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| items(&pod["status"][list]));
    all.find(|container| container["name"] == "app").unwrap_or(&Value::Null)
}

fn uids(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| text(&pod["metadata"]["uid"]).into()).collect()
}

/// Waits until the workload has just its replicas, which serve and have printed `value`, and returns their UIDs.
#[track_caller]
fn printing(namespace: &Namespace, workload: &str, value: &str) -> BTreeSet<String> {
    let log = |pod: &Value| namespace.find("Pod", &format!("{}/log?container=app", text(&pod["metadata"]["name"])));
    within(SLOW, &format!("every replica of {}/{workload} to serve {value}", namespace.name), || {
        let stored = ["Deployment", "StatefulSet"].into_iter().find_map(|kind| namespace.find(kind, workload));
        let replicas = stored.and_then(|stored| stored["spec"]["replicas"].as_u64()).ok_or("it does not exist")?;
        let pods = pods(namespace, workload);
        let printed = Vec::from_iter(pods.iter().map(log));
        if printed == vec![Some(json!(format!("{value}\n"))); replicas as usize] && pods.iter().all(is_serving) {
            Ok(uids(&pods))
        } else {
            Err(format!("{printed:?}"))
        }
    })
}
