//! A simulated scheduler and kubelet. They run nothing: they bind a pod, read its sources, remember them, and mark the
//! pod as ready.

mod history;
mod sources;
mod status;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use history::History;
pub(crate) use history::describe;
pub use history::{Pod, WORKLOAD};
use serde_json::{Value, json};
use sources::{Caches, Sources};
pub use status::running_status;

use crate::api::{Api, Seen, Task, Verb, runtime};
use crate::objects::{items, text};

/// Nodes, and so pods of each DaemonSet. They are named `node-0` and so on.
pub const NODES: usize = 2;
/// A pod annotation: with any value, the pod runs but never gets ready.
pub const UNREADY: &str = "e2e.test/unready";
/// A pod annotation: how many milliseconds the pod takes to start.
pub const START_MILLIS: &str = "e2e.test/start-millis";
/// A pod that starts with this value under any key never gets ready, and one with this image never starts.
pub const BROKEN: &str = "broken";

/// With this value under any key a container exits with code 1, and is started again until it reads another.
pub const CRASHING: &str = "crashing";

pub struct Kubelet {
    nodes: Arc<Mutex<Nodes>>,
    _watch: Task,
}

impl Kubelet {
    pub(crate) fn start(api: Api) -> Self {
        for node in 0..NODES {
            api.apply("", &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node-{node}")}}));
        }
        let (history, caches, placement, pods) = Default::default();
        let nodes = Arc::new(Mutex::new(Nodes { api: api.clone(), history, caches, placement, pods }));
        let observer = nodes.clone();
        Self { nodes, _watch: api.watch(&api.resource("Pod"), move |seen| observer.lock().unwrap().observe(seen)) }
    }

    /// Every pod that the workload has ever had, oldest first.
    pub fn history(&self, namespace: &str, workload: &str) -> Vec<Pod> {
        self.nodes.lock().unwrap().history.of(namespace, workload)
    }

    /// Sends the namespace's new pods to `node` in place of `node-0`, unless they ask for one.
    pub fn schedule_on(&self, namespace: &str, node: &str) {
        self.nodes.lock().unwrap().placement.insert(namespace.into(), node.into());
    }

    /// Restarts a running pod's containers in place, as after a crash. They read their sources again.
    pub fn restart_containers(&self, pod: &Value) {
        let worker = self.nodes.lock().unwrap().pods[text(&pod["metadata"]["uid"])].0.clone();
        runtime().block_on(async {
            let ready = worker.start_containers().await.expect("the sources that the pod requires") == Outcome::Ready;
            worker.report(status::restarted_status(pod, ready)).await;
        });
    }
}

struct Nodes {
    api: Api,
    history: History,
    caches: Caches,
    /// By namespace.
    placement: HashMap<String, String>,
    /// By UID, each with its start or termination. Dropping one abandons it.
    pods: HashMap<String, (Worker, Option<Task>)>,
}

impl Nodes {
    fn observe(&mut self, seen: Seen) {
        match seen {
            Seen::Applied(pod) => self.sync(&pod),
            Seen::Deleted(pod) => {
                self.pods.remove(text(&pod["metadata"]["uid"]));
                self.history.note(&pod, |record| record.gone = true);
            }
            Seen::Listed(uids) => {
                self.pods.retain(|uid, _| uids.contains(uid));
                self.history.listed(&uids);
            }
        }
    }

    fn sync(&mut self, pod: &Value) {
        let is_terminating = !pod["metadata"]["deletionTimestamp"].is_null();
        let is_ready =
            items(&pod["status"]["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True");
        self.history.note(pod, |record| {
            (record.running, record.ready) = (pod["status"]["phase"] == "Running", is_ready && !is_terminating);
        });
        let node = self.node_of(pod);
        let (worker, work) = self.pods.entry(text(&pod["metadata"]["uid"]).into()).or_insert_with(|| {
            let sources = self.caches.register(&node, pod);
            (Worker { api: self.api.clone(), history: self.history.clone(), sources, pod: pod.clone() }, None)
        });
        if is_terminating {
            *work = Some(Task::spawn(terminate(self.api.clone(), pod.clone())));
        } else if pod["status"]["phase"] == "Pending" {
            work.get_or_insert_with(|| Task::spawn(worker.clone().start(node)));
        }
    }

    fn node_of(&self, pod: &Value) -> String {
        let affinity = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let of_daemon_set = affinity["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str();
        let placed = self.placement.get(text(&pod["metadata"]["namespace"])).map_or("node-0", String::as_str);
        pod["spec"]["nodeName"].as_str().or(of_daemon_set).unwrap_or(placed).into()
    }
}

/// What comes of starting a pod's containers.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Ready,
    Unready,
    Exited,
}

/// Runs one pod.
#[derive(Clone)]
struct Worker {
    api: Api,
    history: History,
    sources: Sources,
    pod: Value,
}

impl Worker {
    async fn start(self, node: String) {
        let (metadata, spec) = (&self.pod["metadata"], &self.pod["spec"]);
        let binding = json!({"metadata": {"name": metadata["name"], "uid": metadata["uid"]}, "target": {"name": node}});
        let path = format!("{}/binding", path_of(&self.pod));
        // A conflict says that it has a node already.
        while self.api.send(Verb::Create, &path, &binding).await.is_err_and(|refusal| refusal.code != 409) {
            pause(300).await;
        }
        if items(&spec["containers"]).iter().any(|container| container["image"] == BROKEN) {
            return self.report(status::waiting_status(spec, "ImagePullBackOff")).await;
        }
        pause(text(&metadata["annotations"][START_MILLIS]).parse().unwrap_or(0)).await;
        let mut waiting = Some(status::waiting_status(spec, "CreateContainerConfigError"));
        let mut restarts = 0;
        loop {
            match self.start_containers().await {
                Some(Outcome::Exited) => {
                    // Without a probe, a container is ready for as long as it runs.
                    if restarts < 2 && spec["containers"][0]["readinessProbe"].is_null() {
                        self.report(status::after_restarts(running_status(spec, true), restarts)).await;
                        pause(1000).await;
                    }
                    self.report(status::exited_status(spec, restarts)).await;
                    // The real back-off begins at ten seconds, after one restart that comes at once.
                    pause(1000 << restarts.min(2)).await;
                    restarts += 1;
                }
                Some(outcome) => {
                    return self
                        .report(status::after_restarts(running_status(spec, outcome == Outcome::Ready), restarts))
                        .await;
                }
                None => {
                    if let Some(status) = waiting.take() {
                        self.report(status).await;
                    }
                    pause(300).await;
                }
            }
        }
    }

    /// `None` while a required source or key is missing.
    async fn start_containers(&self) -> Option<Outcome> {
        let data = self.sources.read(&self.api, &self.pod).await?;
        let has = |wanted: &str| data.values().any(|value| value == wanted);
        let outcome = if has(CRASHING) {
            Outcome::Exited
        } else if has(BROKEN) || !self.pod["metadata"]["annotations"][UNREADY].is_null() {
            Outcome::Unready
        } else {
            Outcome::Ready
        };
        self.history.note(&self.pod, |record| record.data = data);
        Some(outcome)
    }

    async fn report(&self, status: Value) {
        let patch = json!({"metadata": {"uid": self.pod["metadata"]["uid"]}, "status": status});
        while self.api.send(Verb::MergePatch, &format!("{}/status", path_of(&self.pod)), &patch).await.is_err() {
            pause(300).await;
        }
    }
}

/// Only a StatefulSet's pods take time to end. Its controller needs that time to store its status, or it may recreate a
/// pod from the old template.
async fn terminate(api: Api, pod: Value) {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
    if pod["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet" {
        pause(700).await;
    }
    while api.send(Verb::Delete, &path_of(&pod), &options).await.is_err() {
        pause(300).await;
    }
}

async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

fn path_of(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}
