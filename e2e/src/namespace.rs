//! One scenario's namespace: its objects, its pods and its Events.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::api::{Api, Verb};
use crate::cluster::Cluster;
use crate::kubelet::{Pod, describe};
use crate::objects::{items, text};
use crate::process::{Output, Run};
use crate::tools;
use crate::wait::eventually;

/// Its methods take cluster-scoped kinds too. A kind is `Kind`, or `Kind.group` where that is ambiguous.
#[derive(Clone)]
pub struct Namespace {
    pub cluster: Cluster,
    pub name: String,
}

/// Makes a cluster's namespaces.
pub trait Namespaces {
    /// The namespace of exactly this name, created if need be.
    fn namespace_named(&self, name: &str) -> Namespace;

    /// A new namespace, named `hint` and a number.
    fn namespace(&self, hint: &str) -> Namespace {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        self.namespace_named(&format!("{hint}-{}", COUNT.fetch_add(1, Ordering::Relaxed)))
    }
}

impl Namespaces for Cluster {
    fn namespace_named(&self, name: &str) -> Namespace {
        self.api().apply("", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        Namespace { cluster: self.clone(), name: name.into() }
    }
}

impl Namespace {
    /// A new namespace on the shared control plane.
    pub fn new(hint: &str) -> Self {
        Cluster::shared().namespace(hint)
    }

    pub fn api(&self) -> &Api {
        self.cluster.api()
    }

    #[track_caller]
    pub fn path(&self, kind: &str, name: &str) -> String {
        self.api().resource(kind).path(&self.name, name)
    }

    /// Creates or changes an object by server-side apply, and returns it as stored.
    #[track_caller]
    pub fn apply(&self, object: Value) -> Value {
        self.api().apply(&self.name, &object)
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.api().request(Verb::Get, &self.path(kind, name), &Value::Null)
    }

    /// The object, if it can be read.
    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        self.api().attempt(Verb::Get, &self.path(kind, name), &Value::Null).ok()
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let path = self.api().resource(kind).collection(&self.name);
        items(&self.api().request(Verb::Get, &path, &Value::Null)["items"]).to_vec()
    }

    /// A JSON merge patch. A `name` such as `web/status` reaches a subresource.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.api().request(Verb::MergePatch, &self.path(kind, name), &patch)
    }

    /// Sets an annotation, or removes it with `None`.
    #[track_caller]
    pub fn annotate<'a>(&self, kind: &str, name: &str, key: &str, value: impl Into<Option<&'a str>>) {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value.into()}}}));
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.api().request(Verb::Delete, &self.path(kind, name), &json!({"propagationPolicy": "Background"}));
    }

    /// Every pod that the workload has ever had, oldest first.
    pub fn history(&self, workload: &str) -> Vec<Pod> {
        self.cluster.kubelet().history(&self.name, workload)
    }

    /// The workload's pods now.
    pub fn pods(&self, workload: &str) -> Vec<Pod> {
        self.history(workload).into_iter().filter(|pod| !pod.gone).collect()
    }

    /// Waits until the workload has exactly `count` pods, all ready and none of `old`, and returns its history then.
    #[track_caller]
    pub(crate) fn await_ready(&self, workload: &str, count: usize, old: &[Pod]) -> Vec<Pod> {
        let age = if old.is_empty() { "" } else { "new, " };
        eventually(&format!("{}/{workload} to have {count} {age}ready pods", self.name), || {
            let history = self.history(workload);
            let mut pods = history.iter().filter(|pod| !pod.gone);
            if pods.clone().count() != count || pods.any(|pod| !pod.ready || old.iter().any(|old| old.uid == pod.uid)) {
                return Err(describe(&history));
            }
            Ok(history)
        })
    }

    /// Turns a running pod's Ready condition on or off.
    pub fn set_ready(&self, pod: &str, ready: bool) {
        let conditions = crate::kubelet::conditions(ready);
        self.patch("Pod", &format!("{pod}/status"), json!({"status": {"conditions": conditions}}));
    }

    /// Restarts a running pod's containers in place, which read their sources again.
    pub fn restart_containers(&self, pod: &str) {
        self.cluster.kubelet().restart_containers(&self.get("Pod", pod));
    }

    /// The controller's Events about the object of this name.
    pub fn events(&self, regarding: &str) -> Vec<Value> {
        let ours = |event: &Value| {
            event["reportingController"] == "operator-reloader" && event["regarding"]["name"] == regarding
        };
        self.list("Event.events.k8s.io").into_iter().filter(ours).collect()
    }

    /// Waits for such an Event whose note contains `words`, and returns the note.
    #[track_caller]
    pub fn event(&self, regarding: &str, reason: &str, words: &str) -> String {
        eventually(&format!("a {reason} Event about {regarding} that says {words:?}"), || {
            let events = self.events(regarding);
            let notes = events.iter().map(|event| (text(&event["reason"]), text(&event["note"])));
            let found = notes.clone().find(|(seen, note)| *seen == reason && note.contains(words));
            found.map(|(_, note)| note.to_owned()).ok_or_else(|| format!("saw {:?}", notes.collect::<Vec<_>>()))
        })
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.cluster.command(tools::KUBECTL).args(["--namespace", &self.name]).args(args).run()
    }

    pub fn helm(&self, args: &[&str]) -> Output {
        self.cluster.command(tools::HELM).args(["--namespace", &self.name]).args(args).run()
    }
}
