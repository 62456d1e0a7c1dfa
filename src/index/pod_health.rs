//! What a pod's status and probes say of its containers' health.

use std::fmt;

use serde_json::Value;

use super::template::{self, each};
use crate::{config::annotation::quoted, model::SourceRef};

/// The reasons with which the kubelet reports that it cannot make a container.
const UNMAKEABLE: [&str; 3] = ["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];

/// A container that is not ready for a cause that its data could be. An image that cannot be pulled is not one.
#[derive(Clone, Debug, PartialEq)]
pub struct ContainerFailure {
    pub container: Box<str>,
    pub kind: FailureKind,
}

/// The later variants weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    /// One exit may be chance.
    ExitedOnce,
    /// With the kubelet's reason. A source that it has yet to see gives one too, until it tries again.
    Unmakeable(&'static str),
    CrashLoop {
        exit_code: i64,
    },
}

/// Which of a pod spec's sources a readiness or startup probe speaks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Probes {
    #[default]
    OnEveryContainer,
    /// Some container has none. Only containers that have one read these sources.
    OnReadersOf(Box<[SourceRef]>),
}

/// Whether the kubelet restarts this init container for as long as the pod runs.
fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

impl ContainerFailure {
    /// The weightiest in a pod.
    pub(super) fn of(pod: &Value) -> Option<Self> {
        let runs_once = |status: &Value| {
            each(&pod["spec"]["initContainers"]).any(|own| own["name"] == status["name"] && !is_sidecar(own))
        };
        let has_finished = |status: &Value| runs_once(status) && status["state"]["terminated"]["exitCode"] == 0;
        let statuses = template::container_statuses(pod).filter(|status| !has_finished(status));
        statuses.filter_map(Self::read).max_by_key(|failure| failure.kind)
    }

    fn read(status: &Value) -> Option<Self> {
        if status["ready"] == true {
            return None;
        }
        let exit_code_in = |state: &str| status[state]["terminated"]["exitCode"].as_i64();
        let waiting = status["state"]["waiting"]["reason"].as_str();
        // The count of restarts leaves out an exit until the container has started again.
        let is_between_runs =
            exit_code_in("state").is_some() || waiting.is_some() && exit_code_in("lastState").is_some();
        let exits = status["restartCount"].as_u64().unwrap_or(0).saturating_add(is_between_runs.into());
        let kind = if exits > 1 {
            FailureKind::CrashLoop { exit_code: exit_code_in("state").or(exit_code_in("lastState")).unwrap_or(0) }
        } else if let Some(reason) = UNMAKEABLE.into_iter().find(|reason| waiting == Some(*reason)) {
            FailureKind::Unmakeable(reason)
        } else if exits == 1 {
            FailureKind::ExitedOnce
        } else {
            return None;
        };
        Some(Self { container: status["name"].as_str()?.into(), kind })
    }
}

impl fmt::Display for ContainerFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its container {} ", quoted(&self.container))?;
        match self.kind {
            FailureKind::ExitedOnce => f.write_str("has exited once"),
            FailureKind::CrashLoop { exit_code } => write!(f, "keeps crashing with exit code {exit_code}"),
            FailureKind::Unmakeable(reason) => write!(f, "cannot be created ({reason})"),
        }
    }
}

impl Probes {
    pub(super) fn read(spec: &Value) -> Self {
        let has_probe =
            |container: &Value| container["readinessProbe"].is_object() || container["startupProbe"].is_object();
        let sidecars = each(&spec["initContainers"]).filter(|container| is_sidecar(container));
        if each(&spec["containers"]).chain(sidecars).all(has_probe) {
            return Self::OnEveryContainer;
        }
        // What an init container reads, it may pass on to any other.
        let (mut probed, mut unprobed) = (Vec::new(), Vec::new());
        for container in template::containers(spec) {
            let sources = template::read_by(spec, container).map(|it| SourceRef::new(it.kind, it.name));
            if has_probe(container) { probed.extend(sources) } else { unprobed.extend(sources) }
        }
        unprobed.sort();
        probed.retain(|source| unprobed.binary_search(source).is_err());
        Self::OnReadersOf(probed.into())
    }

    /// Whether a pod stays unready for as long as a container rejects this source.
    pub fn cover(&self, source: &SourceRef) -> bool {
        match self {
            Self::OnEveryContainer => true,
            Self::OnReadersOf(sources) => sources.contains(source),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{FailureKind::*, *};

    #[test]
    fn only_what_the_data_could_cause_is_a_failure() {
        let (waiting, ended) =
            (|reason| json!({"waiting": {"reason": reason}}), |code| json!({"terminated": {"exitCode": code}}));
        let (running, none) = (|| json!({"running": {}}), || Value::Null);
        let unmakeable = |reason| (reason, "app", waiting(reason), none(), 0, false, Some(Unmakeable(reason)));
        for (case, name, state, last, restarts, ready, expected) in [
            ("it starts", "app", running(), none(), 0, false, None),
            ("no image", "app", waiting("ImagePullBackOff"), none(), 0, false, None),
            ("an init container has finished", "init", ended(0), ended(1), 3, false, None),
            ("it keeps failing", "init", ended(1), ended(1), 1, false, Some(CrashLoop { exit_code: 1 })),
            ("a sidecar must not finish", "sidecar", ended(0), none(), 1, false, Some(CrashLoop { exit_code: 0 })),
            ("its first exit", "app", ended(1), none(), 0, false, Some(ExitedOnce)),
            ("its second try", "app", running(), ended(1), 1, false, Some(ExitedOnce)),
            ("its second exit", "app", ended(2), ended(1), 1, false, Some(CrashLoop { exit_code: 2 })),
            ("the code does not matter", "app", ended(0), ended(0), 1, false, Some(CrashLoop { exit_code: 0 })),
            ("it backs off", "app", waiting("CrashLoopBackOff"), ended(3), 1, false, Some(CrashLoop { exit_code: 3 })),
            ("its third try", "app", running(), ended(137), 2, false, Some(CrashLoop { exit_code: 137 })),
            ("it is ready again", "app", running(), ended(1), 2, true, None),
            unmakeable("CreateContainerConfigError"),
            unmakeable("CreateContainerError"),
        ] {
            let status =
                json!({"name": name, "state": state, "lastState": last, "restartCount": restarts, "ready": ready});
            let spec = json!({"initContainers": [{"name": "init"}, {"name": "sidecar", "restartPolicy": "Always"}]});
            let list = if name == "app" { "containerStatuses" } else { "initContainerStatuses" };
            let pod = json!({"spec": spec, "status": {list: [status]}});
            assert_eq!(ContainerFailure::of(&pod).map(|failure| failure.kind), expected, "{case}");
        }
    }

    #[test]
    fn a_probe_speaks_only_for_what_its_own_container_reads() {
        let reading = |secret: &str| json!({"envFrom": [{"secretRef": {"name": secret}}]});
        let probed = |secret: &str| json!({"envFrom": [{"secretRef": {"name": secret}}], "readinessProbe": {}});
        let sidecar = json!({"envFrom": [{"secretRef": {"name": "db"}}], "restartPolicy": "Always"});
        for (case, containers, init, expected) in [
            ("its reader has one", json!([probed("db"), reading("other")]), json!([]), true),
            ("another container has", json!([reading("db"), probed("other")]), json!([]), false),
            ("one of two readers has", json!([reading("db"), probed("db")]), json!([]), false),
            ("an init container passes it on", json!([probed("other")]), json!([reading("db")]), true),
            ("perhaps to one without", json!([probed("other"), reading("other")]), json!([reading("db")]), false),
            ("a sidecar has none", json!([probed("db")]), json!([sidecar]), false),
        ] {
            let probes = Probes::read(&json!({"containers": containers, "initContainers": init}));
            assert_eq!(probes.cover(&"Secret/db".parse().unwrap()), expected, "{case}");
        }
    }
}
