//! Deployments and StatefulSets, and what their controllers would do next.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    object::{Meta, controlled_by},
    pod::Pod,
    template::{Template, annotations},
};

pub const REPLICAS: usize = 2;
/// The target that is a Prometheus above two StatefulSets. Each of the others is the Deployment in the same place.
pub const OWNER: usize = 2;

#[derive(Clone)]
pub struct Target {
    pub meta: Meta,
    pub name: &'static str,
    pub annotations: BTreeMap<String, String>,
    pub stamp: Option<String>,
    pub paused: bool,
}

#[derive(Clone)]
pub struct Workload {
    pub meta: Meta,
    pub name: &'static str,
    pub target: usize,
    pub exists: bool,
    pub replicas: usize,
    pub template: Template,
    pub generation: u64,
    /// A Deployment's ReplicaSets, and how many pods each should have.
    pub replica_sets: Vec<(Template, usize)>,
    /// As last published.
    pub status: Status,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Status {
    generation: u64,
    pods: usize,
    updated: usize,
    available: usize,
}

#[derive(Clone, Debug)]
pub enum Move {
    Scale(Template, usize),
    /// A StatefulSet's pods have fixed names.
    Create(Template, Option<String>),
    Delete(u32),
    Publish(Status),
}

impl Target {
    pub fn owner_json(&self) -> Value {
        let mut metadata = self.meta.json(self.name);
        metadata["annotations"] = json!(self.annotations);
        let spec = json!({"paused": self.paused, "podMetadata": {"annotations": annotations(self.stamp.as_deref())}});
        json!({"metadata": metadata, "spec": spec})
    }
}

impl Workload {
    pub fn kind(&self) -> &'static str {
        if self.target == OWNER { "StatefulSet" } else { "Deployment" }
    }

    /// `pods` are its own, the terminating ones included.
    pub fn moves(&self, pods: &[&Pod], is_paused: bool) -> Vec<Move> {
        let live: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.deleted.is_none()).collect();
        // Only a StatefulSet counts its terminating pods.
        let status = Status {
            generation: self.generation,
            pods: if self.target == OWNER { pods.len() } else { live.len() },
            updated: live.iter().filter(|pod| pod.template == self.template).count(),
            available: live.iter().filter(|pod| pod.is_ready()).count(),
        };
        let mut moves = Vec::from_iter((status != self.status).then_some(Move::Publish(status)));
        if self.target == OWNER {
            moves.extend(self.stateful_set_moves(pods));
        } else {
            moves.extend(self.scaling(&live).filter(|_| !is_paused));
            moves.extend(self.replica_sets.iter().filter_map(|(template, wanted)| {
                let own = live.iter().filter(|pod| pod.template == *template);
                match own.clone().count().cmp(wanted) {
                    std::cmp::Ordering::Less => Some(Move::Create(template.clone(), None)),
                    std::cmp::Ordering::Equal => None,
                    std::cmp::Ordering::Greater => Some(Move::Delete(own.min_by_key(|pod| pod.is_ready())?.meta.uid)),
                }
            }));
        }
        moves
    }

    /// A rolling update with a surge of one, and none unavailable.
    fn scaling(&self, live: &[&Pod]) -> Option<Move> {
        let available =
            |template: &Template| live.iter().filter(|pod| pod.template == *template && pod.is_ready()).count();
        let total: usize = self.replica_sets.iter().map(|(_, wanted)| wanted).sum();
        let new = self.replica_sets.iter().find(|(template, _)| *template == self.template).map_or(0, |(_, new)| *new);
        if new > self.replicas || new < self.replicas && total <= self.replicas {
            return Some(Move::Scale(self.template.clone(), if new > self.replicas { new - 1 } else { new + 1 }));
        }
        let old = self.replica_sets.iter().filter(|(template, wanted)| *template != self.template && *wanted > 0);
        let (template, wanted) = old.min_by_key(|(template, wanted)| available(template) >= *wanted)?;
        let can_spare = total - new.saturating_sub(available(&self.template)) > self.replicas;
        can_spare.then(|| Move::Scale(template.clone(), wanted - 1))
    }

    /// With the policy `Parallel`: any missing pod is created, and the rest are replaced from the last one down.
    fn stateful_set_moves(&self, pods: &[&Pod]) -> Vec<Move> {
        let names: Vec<String> = (0..self.replicas).rev().map(|ordinal| format!("{}-{ordinal}", self.name)).collect();
        let named = |name: &String| pods.iter().copied().find(|pod| pod.name == *name);
        let is_done = |pod: &Option<&Pod>| pod.is_some_and(|pod| pod.template == self.template && pod.is_available());
        let outdated =
            names.iter().map(named).find(|pod| !is_done(pod)).flatten().filter(|pod| pod.template != self.template);
        let unwanted = pods.iter().copied().filter(|pod| !names.contains(&pod.name)).chain(outdated);
        let missing = names.iter().filter(|name| named(name).is_none());
        let creations = missing.map(|name| Move::Create(self.template.clone(), Some(name.clone())));
        creations.chain(unwanted.filter(|pod| pod.deleted.is_none()).map(|pod| Move::Delete(pod.meta.uid))).collect()
    }

    /// The `ownerReferences` of its pods of this template.
    pub fn pod_owner(&self, template: &Template) -> Value {
        match self.kind() {
            "StatefulSet" => self.reference(),
            _ => {
                let metadata = &self.replica_set_json(template)["metadata"];
                let [name, uid] = ["name", "uid"].map(|field| metadata[field].as_str().unwrap());
                controlled_by("apps/v1", "ReplicaSet", name, uid)
            }
        }
    }

    fn reference(&self) -> Value {
        controlled_by("apps/v1", self.kind(), self.name, &self.meta.uid.to_string())
    }

    pub fn replica_set_json(&self, template: &Template) -> Value {
        let mut metadata = self.meta.json(&format!("{}-{}", self.name, template.name()));
        metadata["uid"] = format!("{}-{}", self.meta.uid, template.name()).into();
        metadata["ownerReferences"] = self.reference();
        json!({"metadata": metadata})
    }

    pub fn json(&self, target: &Target) -> Value {
        let mut metadata = self.meta.json(self.name);
        metadata["generation"] = self.generation.into();
        let selector = json!({"matchLabels": {"app": self.name}});
        let mut spec =
            json!({"replicas": self.replicas, "selector": selector, "template": self.template.json(self.name)});
        spec["revisionHistoryLimit"] = 10.into();
        if self.target == OWNER {
            let uid = target.meta.uid.to_string();
            metadata["ownerReferences"] = controlled_by("monitoring.coreos.com/v1", "Prometheus", target.name, &uid);
        } else {
            spec["strategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
            (metadata["annotations"], spec["paused"]) = (json!(target.annotations), target.paused.into());
        }
        let Status { generation, pods, updated, available } = self.status;
        let status = match generation {
            0 => json!({}),
            _ => json!({"observedGeneration": generation, "replicas": pods, "updatedReplicas": updated,
                        "readyReplicas": available, "availableReplicas": available}),
        };
        json!({"metadata": metadata, "spec": spec, "status": status})
    }
}
