//! What a watch says of one pod.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    holders,
    pod::Pod,
    wire::{Metadata, OwnerRef},
};
use crate::{
    config::settings::{Selector, Settings},
    model::{GroupKind, ObjectKey, SourceRef},
};

#[derive(Debug)]
pub struct PodEvent {
    pub namespace: Arc<str>,
    pub pod: Pod,
    pub controller: Option<OwnerRef>,
    pub life: Life,
    /// The sources that it keeps in its node's cache.
    pub held: BTreeSet<SourceRef>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Live,
    /// The pod's containers have ended. The kubelet reports that, then lets go of the sources, and only then
    /// deletes the pod with no grace period.
    AwaitsKubelet,
    Over,
}

impl Life {
    pub(super) fn of(pod: &Value) -> Self {
        if !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) {
            Self::Live
        } else if pod["metadata"]["deletionGracePeriodSeconds"].as_u64().is_some_and(|grace| grace > 0) {
            Self::AwaitsKubelet
        } else {
            Self::Over
        }
    }
}

impl PodEvent {
    pub fn read(json: &Value, is_deleted: bool, settings: &Settings) -> serde_json::Result<Self> {
        let metadata = Metadata::deserialize(&json["metadata"])?;
        let (pod, life) = (Pod::read(json, &metadata, settings), if is_deleted { Life::Over } else { Life::of(json) });
        Ok(Self {
            namespace: metadata.namespace.as_str().into(),
            controller: metadata.controller(),
            held: if life == Life::Over { BTreeSet::new() } else { holders::held_by(&pod, &json["spec"]) },
            life,
            pod,
        })
    }

    /// A Deployment names each of its ReplicaSets after itself and the hash in the pods' label.
    pub fn deployment(&self) -> Option<ObjectKey> {
        let set = self.controller.as_ref().filter(|controller| &*controller.kind.kind == "ReplicaSet")?;
        let name = set.name.strip_suffix(self.pod.labels.get("pod-template-hash")?)?.strip_suffix('-')?;
        Some(ObjectKey::new(&GroupKind::new("apps", "Deployment"), &self.namespace, name))
    }

    /// Brings a workload's pods, in the order of their names, up to date. Says whether they have changed.
    pub fn update(&self, pods: &mut Vec<Pod>, selector: &[Selector], now: Timestamp) -> bool {
        let position = pods.binary_search_by(|pod| pod.name.cmp(&self.pod.name));
        let earlier = position.ok().map(|at| pods.remove(at));
        if self.life != Life::Live || !Selector::all_match(selector, &self.pod.labels) {
            return earlier.is_some();
        }
        let (Ok(at) | Err(at)) = position;
        let mut pod = self.pod.clone();
        pod.succeed(earlier.as_ref(), now);
        if let Some(sibling) = earlier.as_ref().or(pods.first()).filter(|sibling| sibling.uses == pod.uses) {
            pod.uses = sibling.uses.clone();
        }
        pods.insert(at, pod);
        true
    }
}
