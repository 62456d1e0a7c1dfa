//! A pod, cut down to what can be proved from it. Pods are listed on demand and never watched.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    template::{self, Template, Use, each},
    wire::Metadata,
};
use crate::{
    annotation::quoted,
    model::{Digest, SourceRef},
    settings::Settings,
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
    /// A container of it has no readiness or startup probe, and so is ready as soon as it runs.
    pub lacks_probe: bool,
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
    /// It may have read its sources already, since its status lags the kubelet.
    #[default]
    Pending,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Container {
    /// Its latest start, on the kubelet's clock.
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

/// A container that is not ready for a cause that its data could be. An image that cannot be pulled is not one.
#[derive(Clone, Debug, PartialEq)]
pub struct ContainerFailure {
    pub container: Box<str>,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// It has exited with an error once, which may be chance.
    Exited,
    CrashLoop {
        exit_code: i64,
    },
    Unconfigurable,
}

impl Pod {
    pub(super) fn read(pod: &Value, metadata: &Metadata, settings: &Settings) -> Self {
        let status = &pod["status"];
        let statuses = || each(&status["containerStatuses"]).chain(each(&status["initContainerStatuses"]));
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
        let Template { uses, variables, .. } = Template::read(pod, &settings.keys);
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
            lacks_probe: each(&pod["spec"]["containers"])
                .any(|container| container["readinessProbe"].is_null() && container["startupProbe"].is_null()),
            obstacle: obstacle.map(Into::into),
            failure: statuses()
                .filter_map(ContainerFailure::read)
                .max_by_key(ContainerFailure::is_lasting)
                .map(Box::new),
            controlled: metadata.owners().iter().any(|owner| owner.controller),
            stamps: stamp.into_iter().chain(variables).collect(),
            uses: uses.into(),
        }
    }

    /// Its UID in the short form that is stored.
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
        let mut specs = each(&spec["containers"]).chain(each(&spec["initContainers"]));
        if let Some(own) = specs.find(|own| own["name"] == status["name"]) {
            container.reads = 0;
            for reference in template::mounted(spec, own).chain(template::in_environment(own)) {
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

impl ContainerFailure {
    fn read(status: &Value) -> Option<Self> {
        let exit_code_in = |state: &str| status[state]["terminated"]["exitCode"].as_i64();
        let (now, before) = (exit_code_in("state"), exit_code_in("lastState"));
        let exits = status["restartCount"].as_u64().unwrap_or(0).saturating_add(now.is_some().into());
        let exit_code = now.or(before).unwrap_or(0);
        let kind = match status["state"]["waiting"]["reason"].as_str() {
            Some("CreateContainerConfigError") => FailureKind::Unconfigurable,
            Some("CrashLoopBackOff") => FailureKind::CrashLoop { exit_code },
            _ if exit_code == 0 || status["ready"] == true => return None,
            _ if exits > 1 => FailureKind::CrashLoop { exit_code },
            _ => FailureKind::Exited,
        };
        Some(Self { container: status["name"].as_str()?.into(), kind })
    }

    pub fn is_lasting(&self) -> bool {
        self.kind != FailureKind::Exited
    }
}

impl fmt::Display for ContainerFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its container {} ", quoted(&self.container))?;
        match self.kind {
            FailureKind::Exited => f.write_str("has exited with an error"),
            FailureKind::CrashLoop { exit_code } => write!(f, "keeps crashing with exit code {exit_code}"),
            FailureKind::Unconfigurable => f.write_str("cannot be configured (CreateContainerConfigError)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::{FailureKind::*, *};

    #[test]
    fn only_what_the_data_could_cause_is_a_failure() {
        let (waiting, ended) =
            (|reason| json!({"waiting": {"reason": reason}}), |code| json!({"terminated": {"exitCode": code}}));
        let running = || json!({"running": {}});
        for (name, state, last, restarts, ready, expected) in [
            ("it starts", running(), Value::Null, 0, false, None),
            ("no image", waiting("ImagePullBackOff"), Value::Null, 0, false, None),
            ("an init container has finished", ended(0), ended(1), 3, false, None),
            ("its first exit", ended(1), Value::Null, 0, false, Some(Exited)),
            ("its second try", running(), ended(1), 1, false, Some(Exited)),
            ("its second exit", ended(2), ended(1), 1, false, Some(CrashLoop { exit_code: 2 })),
            ("it backs off", waiting("CrashLoopBackOff"), ended(3), 1, false, Some(CrashLoop { exit_code: 3 })),
            ("its third try", running(), ended(137), 2, false, Some(CrashLoop { exit_code: 137 })),
            ("it has recovered", running(), ended(1), 2, true, None),
            ("a key is missing", waiting("CreateContainerConfigError"), Value::Null, 0, false, Some(Unconfigurable)),
        ] {
            let status =
                json!({"name": "app", "state": state, "lastState": last, "restartCount": restarts, "ready": ready});
            assert_eq!(ContainerFailure::read(&status).map(|failure| failure.kind), expected, "{name}");
        }
    }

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
