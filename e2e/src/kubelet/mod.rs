//! A simulated scheduler and kubelet. They run nothing: they bind a pod, read its sources, remember them, and report
//! what the real kubelet would of the program that those values choose. A node test compares the two.

mod container;
mod history;
mod program;
mod sources;
mod status;
mod worker;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use history::History;
pub(crate) use history::describe;
pub use history::{Pod, WORKLOAD};
pub use program::{BROKEN, BUSYBOX, CRASHING, Shape};
use serde_json::{Value, json};
use sources::Caches;
pub(crate) use status::conditions;
use worker::Worker;
pub use worker::{CONFIG_ERRORS, START_MILLIS, UNREADY};

use crate::api::{Api, Seen, Task, runtime};
use crate::objects::{items, text};

/// Nodes, and so pods of each DaemonSet. They are named `node-0` and so on.
pub const NODES: usize = 2;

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
        let uid = text(&pod["metadata"]["uid"]);
        let worker = self.nodes.lock().unwrap().pods[uid].0.clone();
        runtime().block_on(worker.restart_containers());
        if let Some((_, work @ Work::Running(_))) = self.nodes.lock().unwrap().pods.get_mut(uid) {
            *work = Work::Running(Task::spawn(worker.run()));
        }
    }
}

struct Nodes {
    api: Api,
    history: History,
    caches: Caches,
    /// By namespace.
    placement: HashMap<String, String>,
    /// By UID.
    pods: HashMap<String, (Worker, Work)>,
}

/// What is being done for a pod.
#[expect(dead_code, reason = "a task runs for as long as it is held")]
enum Work {
    Nothing,
    Running(Task),
    Terminating(Task),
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
            (Worker::new(self.api.clone(), self.history.clone(), sources, pod), Work::Nothing)
        });
        if is_terminating {
            let grace = Duration::from_secs(pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
            if !matches!(work, Work::Terminating(_)) {
                *work = Work::Terminating(Task::spawn(worker.clone().terminate(grace)));
            }
        } else if pod["status"]["phase"] == "Pending" && matches!(work, Work::Nothing) {
            *work = Work::Running(Task::spawn(worker.clone().start(node)));
        }
    }

    fn node_of(&self, pod: &Value) -> String {
        let affinity = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let of_daemon_set = affinity["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str();
        let placed = self.placement.get(text(&pod["metadata"]["namespace"])).map_or("node-0", String::as_str);
        pod["spec"]["nodeName"].as_str().or(of_daemon_set).unwrap_or(placed).into()
    }
}
