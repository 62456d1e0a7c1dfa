//! The statuses that the kubelet reports.

use serde_json::{Value, json};

use crate::objects::{Edit, items};

/// The status of a pod that starts now.
pub fn running_status(spec: &Value, ready: bool) -> Value {
    let state = json!({"running": {"startedAt": now()}});
    status("Running", spec, ready, &json!({"started": true, "state": state}))
}

pub(super) fn waiting_status(spec: &Value, reason: &str) -> Value {
    status("Pending", spec, false, &json!({"started": false, "state": {"waiting": {"reason": reason}}}))
}

/// The status of a pod whose containers have exited with code 1. From their second exit on, the kubelet backs off.
pub(super) fn exited_status(spec: &Value, restarts: u32) -> Value {
    let ended = json!({"terminated": {"exitCode": 1, "reason": "Error", "startedAt": now(), "finishedAt": now()}});
    let container = match restarts {
        0 => json!({"started": false, "state": ended}),
        _ => json!({"started": false, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended}),
    };
    after_restarts(status("Running", spec, false, &container), restarts)
}

pub(super) fn after_restarts(mut status: Value, restarts: u32) -> Value {
    for container in status["containerStatuses"].as_array_mut().into_iter().flatten() {
        container["restartCount"] = restarts.into();
    }
    status
}

/// The status of a pod whose containers have just ended and started again.
pub(super) fn restarted_status(pod: &Value, ready: bool) -> Value {
    let mut status = running_status(&pod["spec"], ready).with(json!({"startTime": null}));
    for (index, before) in items(&pod["status"]["containerStatuses"]).iter().enumerate() {
        let ended = json!({"exitCode": 1, "startedAt": before["state"]["running"]["startedAt"], "finishedAt": now()});
        let container = &mut status["containerStatuses"][index];
        container["restartCount"] = json!(before["restartCount"].as_u64().unwrap_or(0) + 1);
        container["lastState"] = json!({"terminated": ended});
    }
    status
}

fn status(phase: &str, spec: &Value, ready: bool, each_container: &Value) -> Value {
    let container = |container: &Value| {
        json!({"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0, "ready": ready})
            .with(each_container.clone())
    };
    json!({
        "phase": phase,
        "startTime": now(),
        "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now()}],
        "containerStatuses": items(&spec["containers"]).iter().map(container).collect::<Vec<_>>(),
    })
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
