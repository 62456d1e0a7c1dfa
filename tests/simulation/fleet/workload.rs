//! A Deployment or StatefulSet that reads the Secret `db`, and what its controller does next.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::pod::{Pod, State};
use crate::cluster::STAMP;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Surge,
    Recreate,
    Ordered,
    Parallel,
}

/// What a workload's new pods run into, whatever their data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    Refused,
    Unschedulable,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub namespace: usize,
    pub shape: Shape,
    pub replicas: usize,
    pub has_probe: bool,
    pub keys: &'static [&'static str],
    pub start: Duration,
    pub ending: Duration,
    pub obstacle: Option<Obstacle>,
    /// The other workloads of its namespace address it, and work only while they have the value that it has.
    pub is_server: bool,
}

pub struct Workload {
    pub spec: Spec,
    pub name: String,
    pub version: u64,
    pub generation: u64,
    pub created: Timestamp,
    pub stamp: Option<String>,
    pub stamps: usize,
    /// Its `strategy` annotation.
    pub strategy: Option<&'static str>,
    pub status: Value,
    pub pods: Vec<Pod>,
}

pub enum Move {
    /// With the ordinal of a StatefulSet's pod.
    Create(Option<usize>),
    Delete(usize),
}

impl Spec {
    pub fn of(shape: Shape) -> Self {
        let (start, ending) = (Duration::from_secs(1), Duration::from_secs(1));
        Self {
            namespace: 0,
            shape,
            replicas: 1,
            has_probe: true,
            keys: &["a"],
            start,
            ending,
            obstacle: None,
            is_server: false,
        }
    }

    pub fn is_free(&self) -> bool {
        self.shape == Shape::Surge && self.has_probe
    }
}

impl Workload {
    pub fn kind(&self) -> &'static str {
        if matches!(self.spec.shape, Shape::Surge | Shape::Recreate) { "Deployment" } else { "StatefulSet" }
    }

    pub fn namespace(&self) -> String {
        format!("team-{}", self.spec.namespace)
    }

    pub fn uid(&self) -> String {
        format!("{}-{}", self.namespace(), self.name)
    }

    pub fn is_refused(&self) -> bool {
        self.stamps > 0 && self.spec.obstacle == Some(Obstacle::Refused)
    }

    pub fn next_move(&self) -> Option<Move> {
        let live = || self.pods.iter().enumerate().filter(|(_, pod)| pod.deleted.is_none());
        let (new, wanted) = (live().filter(|(_, pod)| pod.stamp == self.stamp).count(), self.spec.replicas);
        let old = live().filter(|(_, pod)| pod.stamp != self.stamp).min_by_key(|(_, pod)| pod.is_ready());
        let create = (new < wanted && !self.is_refused()).then_some(Move::Create(None));
        match self.spec.shape {
            Shape::Surge => {
                let available = live().filter(|(_, pod)| pod.is_ready()).count();
                let is_spare = |pod: &Pod| if pod.is_ready() { available > wanted } else { live().count() > wanted };
                let deletion = old.filter(|(_, pod)| is_spare(pod)).map(|(position, _)| Move::Delete(position));
                deletion.or(create.filter(|_| live().count() <= wanted))
            }
            Shape::Recreate if self.pods.iter().any(|pod| pod.stamp != self.stamp) => {
                old.map(|(at, _)| Move::Delete(at))
            }
            Shape::Recreate => create,
            Shape::Ordered | Shape::Parallel => self.stateful_move(),
        }
    }

    fn stateful_move(&self) -> Option<Move> {
        let position = |ordinal: usize| self.pods.iter().position(|pod| pod.name == format!("{}-{ordinal}", self.name));
        for ordinal in 0..self.spec.replicas {
            match position(ordinal) {
                None => return Some(Move::Create(Some(ordinal))),
                Some(at) if self.spec.shape == Shape::Ordered && !self.pods[at].is_available() => return None,
                Some(_) => {}
            }
        }
        for at in (0..self.spec.replicas).rev().filter_map(position) {
            if self.pods[at].stamp != self.stamp && self.pods[at].deleted.is_none() {
                return Some(Move::Delete(at));
            }
            if !self.pods[at].is_available() {
                return None;
            }
        }
        None
    }

    pub fn present_status(&self) -> Value {
        let live = || self.pods.iter().filter(|pod| pod.deleted.is_none());
        let (updated, ready) =
            (live().filter(|pod| pod.stamp == self.stamp).count(), live().filter(|pod| pod.is_ready()).count());
        let conditions =
            json!([{"type": "ReplicaFailure", "status": if self.is_refused() { "True" } else { "False" }}]);
        json!({"observedGeneration": self.generation, "replicas": live().count(), "updatedReplicas": updated,
               "readyReplicas": ready, "availableReplicas": ready, "conditions": conditions})
    }

    fn template(&self, stamp: &Option<String>) -> Value {
        let env = self.spec.keys.iter().map(|key| json!({"valueFrom": {"secretKeyRef": {"name": "db", "key": key}}}));
        let mut container = json!({"name": "app", "env": Vec::from_iter(env)});
        if self.spec.has_probe {
            container["readinessProbe"] = json!({"tcpSocket": {"port": 80}});
        }
        let annotations = stamp.as_ref().map_or(json!({}), |stamp| json!({STAMP: stamp}));
        json!({"metadata": {"labels": {"app": self.name}, "annotations": annotations}, "spec": {"containers": [container]}})
    }

    pub fn json(&self) -> Value {
        let mut metadata = json!({"name": self.name, "namespace": self.namespace(), "uid": self.uid(), "generation": self.generation,
            "resourceVersion": self.version.to_string(), "creationTimestamp": self.created,
            "annotations": {"reloader.stakater.com/auto": "true"}});
        if let Some(strategy) = self.strategy {
            metadata["annotations"]["operator-reloader.io/strategy"] = strategy.into();
        }
        let mut spec = json!({"replicas": self.spec.replicas, "selector": {"matchLabels": {"app": self.name}},
            "revisionHistoryLimit": 10, "template": self.template(&self.stamp)});
        match self.spec.shape {
            Shape::Surge => spec["strategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}),
            Shape::Recreate => spec["strategy"] = json!({"type": "Recreate"}),
            Shape::Ordered => spec["podManagementPolicy"] = "OrderedReady".into(),
            Shape::Parallel => spec["podManagementPolicy"] = "Parallel".into(),
        }
        json!({"metadata": metadata, "spec": spec, "status": self.status})
    }

    /// Its pods name it as their controller, with no ReplicaSet in between.
    pub fn pod_json(&self, pod: &Pod) -> Value {
        let mut json = self.template(&pod.stamp);
        let owner = json!({"apiVersion": "apps/v1", "kind": self.kind(), "name": self.name, "uid": self.uid(), "controller": true});
        let metadata = json!({"name": pod.name, "namespace": self.namespace(), "uid": pod.uid.to_string(), "ownerReferences": [owner],
            "resourceVersion": pod.version.to_string(), "creationTimestamp": pod.created, "deletionTimestamp": pod.deleted});
        json_patch::merge(&mut json["metadata"], &metadata);
        json["spec"]["nodeName"] = json!((pod.state != State::Unscheduled).then_some("node"));
        json["status"] = pod.status();
        json
    }
}
