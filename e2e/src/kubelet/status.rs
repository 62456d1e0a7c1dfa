//! A pod's status, from its containers' states.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::container::{Container, Role, State};

/// The status that follows `before`, which is null at first.
pub(super) fn status(containers: &[Container], before: &Value) -> Value {
    let is_ready = containers.iter().all(Container::is_ready);
    let mut conditions = conditions(is_ready);
    if conditions[0]["status"] == before["conditions"][0]["status"] {
        conditions = before["conditions"].clone();
    }
    let (main, init): (Vec<_>, Vec<_>) = containers.iter().partition(|container| container.role == Role::Main);
    json!({
        "phase": phase(containers),
        "startTime": before["startTime"].as_str().map_or_else(|| date(Timestamp::now()), String::from),
        "conditions": conditions,
        "initContainerStatuses": Value::from_iter(init.into_iter().map(Container::status)),
        "containerStatuses": Value::from_iter(main.into_iter().map(Container::status)),
    })
}

/// The conditions of a pod that gets ready, or unready, now.
pub(crate) fn conditions(is_ready: bool) -> Value {
    let status = if is_ready { "True" } else { "False" };
    json!([{"type": "Ready", "status": status, "lastTransitionTime": date(Timestamp::now())}])
}

fn phase(containers: &[Container]) -> &'static str {
    let states = |role| containers.iter().filter(move |it| it.role == role).map(|container| container.state);
    let has_failed = |state| matches!(state, State::Finished(exit) if exit.code != 0);
    if states(Role::Init).any(has_failed) {
        "Failed"
    } else if states(Role::Main).any(|state| matches!(state, State::Waiting(_))) {
        "Pending"
    } else if !states(Role::Main).all(|state| matches!(state, State::Finished(_))) {
        "Running"
    } else if states(Role::Main).any(has_failed) {
        "Failed"
    } else {
        "Succeeded"
    }
}

pub(super) fn date(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
