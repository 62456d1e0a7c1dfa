//! A pod: what its container really holds, and what the API server has been told.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    object::Meta,
    source::{CRASHING, Data, POISON, Reference},
    template::Template,
};

#[derive(Clone, Debug)]
pub struct Pod {
    pub meta: Meta,
    pub name: String,
    /// The workload's place in the cluster, and its UID.
    pub workload: (usize, u32),
    pub owner: Value,
    pub template: Template,
    /// What a webhook has added to its spec.
    pub injected: Option<Reference>,
    pub node: Option<usize>,
    /// `None` until it starts.
    pub container: Option<Container>,
    /// It lags the container.
    pub reported: Option<Container>,
    pub deleted: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    /// What it read through each of the pod's references.
    pub data: Vec<Option<Data>>,
    /// On its kubelet's clock.
    pub started: Timestamp,
    pub restarts: u32,
}

impl Container {
    pub fn has(&self, value: u32) -> bool {
        self.data.iter().flatten().flatten().any(|(_, its)| *its == value)
    }
}

impl Pod {
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.template.references.iter().chain(&self.injected)
    }

    pub fn is_ready(&self) -> bool {
        self.reported.as_ref().is_some_and(|container| !container.has(POISON) && !container.has(CRASHING))
    }

    pub fn is_available(&self) -> bool {
        self.is_ready() && self.deleted.is_none()
    }

    pub fn refers_to(&self, source: usize) -> bool {
        self.references().any(|reference| reference.source == source)
    }

    pub fn json(&self, workload: &str) -> Value {
        let spec = Template { references: self.references().copied().collect(), ..self.template.clone() };
        let (template, mut metadata) = (spec.json(workload), self.meta.json(&self.name));
        for field in ["labels", "annotations"] {
            metadata[field] = template["metadata"][field].clone();
        }
        (metadata["ownerReferences"], metadata["deletionTimestamp"]) = (self.owner.clone(), json!(self.deleted));
        let mut spec = template["spec"].clone();
        spec["nodeName"] = json!(self.node.map(|node| format!("node-{node}")));
        let status = self.reported.as_ref().map_or(json!({"phase": "Pending"}), |container| {
            let ready = json!({"type": "Ready", "status": if self.is_ready() { "True" } else { "False" }});
            let state = json!({"running": {"startedAt": container.started}});
            // A crashing container is first reported after its second exit.
            let restarts = container.restarts + u32::from(container.has(CRASHING));
            let mut status = json!({"name": "app", "ready": self.is_ready(), "restartCount": restarts, "state": state});
            if container.has(CRASHING) {
                status["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
                status["lastState"] = json!({"terminated": {"exitCode": 1}});
            }
            json!({"phase": "Running", "conditions": [ready], "containerStatuses": [status]})
        });
        json!({"metadata": metadata, "spec": spec, "status": status})
    }
}
