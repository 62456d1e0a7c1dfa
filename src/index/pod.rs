//! A pod, cut down to what can be proved from it. Pods are listed on demand, and watched only during a reload.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    pod_health::{ContainerFailure, FailureKind, Probes},
    template::{self, Template, Use, each},
    wire::Metadata,
};
use crate::{
    config::settings::Settings,
    model::{Digest, Labels, SourceRef},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: Box<str>,
    pub uid: Box<str>,
    pub version: u64,
    /// The API server's date, in whole seconds.
    pub created: Timestamp,
    pub node: Option<Box<str>>,
    pub start: Start,
    pub containers: Box<[Container]>,
    pub terminating: bool,
    pub ready: bool,
    /// The kubelet's date of the last change of `ready`. It only shows that there was one.
    pub readiness_date: Option<Timestamp>,
    /// The pod has no node, or that node has yet to give it its volumes and network.
    pub is_unplaced: bool,
    /// When we first saw it in its present condition, on our own clock.
    pub since: Timestamp,
    /// How long after that a list has shown it in the same condition.
    pub lasted: Duration,
    pub probes: Probes,
    pub labels: Labels,
    /// What keeps it from getting ready or from ending, in Kubernetes' words.
    pub obstacle: Option<Box<str>>,
    pub failure: Option<Box<ContainerFailure>>,
    /// Something would recreate it.
    pub controlled: bool,
    /// The stamp annotation, and the variables that take its place.
    pub stamps: Box<[Box<str>]>,
    /// What its own spec refers to, in the order of the sources.
    pub uses: Arc<[Use]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    Unscheduled,
    /// The pod may have read its sources already, since its status lags the kubelet.
    #[default]
    Pending,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Container {
    /// The container's latest start, on the kubelet's clock.
    pub started: Option<Timestamp>,
    pub restarts: u32,
    /// One bit for each of the pod's `uses` that it reads. The last bit stands for all that have none of their own.
    reads: u64,
}

/// When the containers that read a source last started, on the kubelet's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Starts {
    pub earliest: Option<Timestamp>,
    pub latest: Option<Timestamp>,
    pub restarts: u32,
}

/// What [`Pod::since`] times.
#[derive(PartialEq)]
enum TimedCondition {
    Unplaced,
    Unmakeable,
    Unready { date: Option<Timestamp> },
    Ready { date: Option<Timestamp>, restarts: u32 },
}

impl Pod {
    pub(super) fn read(pod: &Value, metadata: &Metadata, settings: &Settings) -> Self {
        let status = &pod["status"];
        let statuses = || template::container_statuses(pod);
        let node = pod["spec"]["nodeName"].as_str().filter(|node| !node.is_empty());
        let start = match status["phase"].as_str() {
            Some("Running") => Start::Running,
            _ if node.is_none() => Start::Unscheduled,
            _ => Start::Pending,
        };
        let condition = |name: &str| each(&status["conditions"]).find(|condition| condition["type"] == name);
        let terminating = metadata.deletion_timestamp.is_some();
        let obstacle = if terminating {
            metadata.finalizers.iter().flatten().next().map(String::as_str)
        } else {
            let waiting = statuses().find_map(|container| container["state"]["waiting"]["reason"].as_str());
            waiting.or_else(|| condition("PodScheduled")?["reason"].as_str())
        };
        let is_being_created = |container: &Value| {
            matches!(container["state"]["waiting"]["reason"].as_str(), Some("ContainerCreating" | "PodInitializing"))
        };
        // A pod whose image is being pulled has its sandbox.
        let has_sandbox = condition("PodReadyToStartContainers").is_some_and(|it| it["status"] == "True");
        let Template { uses, variables, probes, .. } = Template::read(pod, &settings.keys);
        let stamp = metadata.annotation(&settings.reloads.stamp_key).map(Into::into);
        Self {
            name: metadata.name.as_str().into(),
            uid: metadata.uid.as_str().into(),
            version: metadata.version(),
            created: metadata.created(),
            node: node.map(Into::into),
            start,
            containers: statuses().map(|status| Container::read(status, &pod["spec"], &uses)).collect(),
            terminating,
            ready: condition("Ready").is_some_and(|ready| ready["status"] == "True"),
            readiness_date: condition("Ready").and_then(|ready| ready["lastTransitionTime"].as_str()?.parse().ok()),
            is_unplaced: start != Start::Running && !has_sandbox && statuses().all(is_being_created),
            since: Timestamp::default(),
            lasted: Duration::ZERO,
            probes,
            labels: metadata.labels(),
            obstacle: obstacle.map(Into::into),
            failure: ContainerFailure::of(pod).map(Box::new),
            controlled: metadata.owners().iter().any(|owner| owner.controller),
            stamps: stamp.into_iter().chain(variables).collect(),
            uses: uses.into(),
        }
    }

    /// Times the conditions of a list's pods, going on from the list before. Both are in the order of the names.
    pub fn time_conditions(pods: &mut [Self], earlier: &[Self], asked: Timestamp, answered: Timestamp) {
        for pod in pods {
            let before = earlier.binary_search_by(|before| before.name.cmp(&pod.name)).ok().map(|at| &earlier[at]);
            pod.succeed(before, answered);
            pod.lasted = Duration::try_from(asked.duration_since(pod.since)).unwrap_or_default();
        }
    }

    /// Takes over what only an earlier sighting could tell.
    pub fn succeed(&mut self, earlier: Option<&Self>, now: Timestamp) {
        self.since = now;
        let Some(earlier) = earlier.filter(|earlier| earlier.uid == self.uid) else { return };
        if earlier.condition() == self.condition() {
            (self.since, self.lasted) = (earlier.since, earlier.lasted);
        }
        // A crash loop does not show while its container is ready.
        if self.ready && earlier.failure.as_ref().is_some_and(|it| matches!(it.kind, FailureKind::CrashLoop { .. })) {
            self.failure.clone_from(&earlier.failure);
        }
    }

    fn condition(&self) -> TimedCondition {
        if self.ready {
            TimedCondition::Ready { date: self.readiness_date, restarts: self.starts(None).restarts }
        } else if self.is_unplaced {
            TimedCondition::Unplaced
        } else if self.is_unmakeable() {
            TimedCondition::Unmakeable
        } else {
            TimedCondition::Unready { date: self.readiness_date }
        }
    }

    pub fn is_unmakeable(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| matches!(failure.kind, FailureKind::Unmakeable(_)))
    }

    pub fn lacks_image(&self) -> bool {
        matches!(
            self.obstacle.as_deref(),
            Some("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull")
        )
    }

    /// The number that ends its name, which orders a StatefulSet's pods.
    pub fn ordinal(&self) -> Option<u64> {
        self.name[self.name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse().ok()
    }

    /// The pod's UID in the short form that is stored.
    pub fn id(&self) -> Digest {
        Digest::of(&self.uid)
    }

    pub fn use_of(&self, source: &SourceRef) -> Option<&Use> {
        self.uses.iter().find(|used| used.source == *source)
    }

    /// Of the containers that read this source. Where its spec does not show which do, all of them count.
    pub fn starts(&self, source: Option<&SourceRef>) -> Starts {
        let wanted = self.uses.iter().position(|used| Some(&used.source) == source).map(bit);
        let readers = || self.containers.iter().filter(|container| wanted.is_none_or(|bit| container.reads & bit != 0));
        Starts {
            earliest: readers().filter_map(|container| container.started).min(),
            latest: readers().filter_map(|container| container.started).max(),
            restarts: readers().map(|container| container.restarts).fold(0, u32::saturating_add),
        }
    }

    /// Whether a container that reads this source was running by then, if its kubelet's clock is right.
    pub fn ran_before(&self, source: Option<&SourceRef>, date: Timestamp) -> bool {
        self.start == Start::Running && self.starts(source).earliest.is_some_and(|started| started < date)
    }
}

fn bit(position: usize) -> u64 {
    1 << position.min(63)
}

impl Container {
    /// One that reads every source of its pod.
    pub fn new(started: Option<Timestamp>, restarts: u32) -> Self {
        Self { started, restarts, reads: u64::MAX }
    }

    fn read(status: &Value, spec: &Value, uses: &[Use]) -> Self {
        let state = &status["state"];
        let started = state["running"]["startedAt"].as_str().or(state["terminated"]["startedAt"].as_str());
        let restarts = status["restartCount"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
        let mut container = Self::new(started.and_then(|date| date.parse().ok()), restarts);
        if let Some(own) = template::containers(spec).find(|own| own["name"] == status["name"]) {
            container.reads = 0;
            for reference in template::read_by(spec, own) {
                let wanted = (reference.kind, reference.name);
                if let Ok(position) = uses.binary_search_by(|used| (used.source.kind, &*used.source.name).cmp(&wanted))
                {
                    container.reads |= bit(position);
                }
            }
        }
        container
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_source_is_judged_by_the_containers_that_read_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let reading = |name: &str, secret: &str| json!({"name": name, "envFrom": [{"secretRef": {"name": secret}}]});
        let ran = |name: &str, second, restarts: u32| json!({"name": name, "restartCount": restarts, "state": {"running": {"startedAt": at(second)}}});
        let json = json!({
            "spec": {"containers": [reading("app", "db"), reading("sidecar", "token"), reading("backup", "db")]},
            "status": {"phase": "Running", "containerStatuses": [ran("app", 10, 0), ran("backup", 20, 1), ran("sidecar", 90, 5)]},
        });
        let pod = Pod::read(&json, &Metadata::deserialize(json!({})).unwrap(), &Settings::from_flags([]).unwrap());
        for (source, earliest, latest, restarts) in [("db", 10, 20, 1), ("token", 90, 90, 5), ("only-named", 10, 90, 6)]
        {
            let expected = Starts { earliest: Some(at(earliest)), latest: Some(at(latest)), restarts };
            assert_eq!(pod.starts(Some(&format!("Secret/{source}").parse().unwrap())), expected, "{source}");
        }
    }
}
