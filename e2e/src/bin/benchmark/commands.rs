//! How long each command of someone on call takes in one namespace of a large cluster.

use std::time::Instant;

use e2e::prelude::*;
use e2e::user::User;

use crate::contender::{Contender, Running};
use crate::load::{self, random_secret, rotate};
use crate::results::{Measure, Results};

/// Times the commands for a tenant of `ns`, whose workloads use these `sources`.
pub fn measure(ns: &Namespace, sources: &[String], running: &Running, results: &mut Results) {
    let (user, home) = (User::tenant(ns), format!("--state-namespace={}", running.home.name));
    // The chart lets every user read the Lease.
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "lease");
    let rule = json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]});
    running.home.apply(rbac("Role").with(json!({"rules": [rule]})));
    running.home.apply(rbac("RoleBinding").with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "lease"},
        "subjects": [{"kind": "User", "name": user.username()}],
    })));
    let run = |args: &[&str]| user.run(&[args, &[&home]].concat());
    let mut time = |measure, args: &[&str], expected: &str| {
        load::rest();
        let started = Instant::now();
        let said = run(args).ok();
        results.record(measure, Contender::Ours, started.elapsed().as_secs_f64());
        assert!(said.contains(expected), "{args:?} said: {said}");
    };
    let (done, source) = (running.reloads_done() + sources.len(), format!("secret/{}", sources[0]));
    time(Measure::HoldTime, &["hold", &source], "on hold");
    rotate(&ns.cluster, sources.iter().map(|name| (ns.name.as_str(), name.as_str())));
    load::wait("the other reloads to be done", || running.reloads_done() + 1 >= done);
    time(Measure::ResumeTime, &["resume", &source], "hold lifted");
    load::wait("the held reload to be done", || running.reloads_done() >= done);
    time(Measure::HistoryTime, &["history"], &format!("Secret/{}", sources[0]));
    time(Measure::CheckTime, &["check"], "is running");

    add_unverified(ns);
    load::wait("a target to be unverified", || run(&["status"]).stdout.contains("Unverified"));
    time(Measure::AcceptTime, &["accept"], "accepted");
    for (kind, name) in [("StatefulSet", "doubted"), ("Pod", "doubted-0"), ("Secret", "doubted")] {
        ns.delete(kind, name);
    }
}

/// A workload that opts in only after its Secret has changed under its pod.
fn add_unverified(ns: &Namespace) {
    ns.apply(random_secret("doubted", 32));
    let set = ns.apply(stateful_set("doubted", 1).uses_secret("doubted"));
    ns.patch("StatefulSet", "doubted/status", json!({"status": {"replicas": 1}}));
    let pod = object("v1", "Pod", "doubted-0").with(set["spec"]["template"].clone()).owned_by(&set);
    // Without a grace period, it can be deleted though no kubelet runs it.
    ns.apply(pod.with(json!({"spec": {"nodeName": "node", "terminationGracePeriodSeconds": 0}})));
    let state = json!({"running": {"startedAt": jiff::Timestamp::now().strftime("%FT%TZ").to_string()}});
    let container =
        json!({"name": "app", "image": "app:1", "imageID": "", "ready": true, "restartCount": 0, "state": state});
    ns.patch("Pod", "doubted-0/status", json!({"status": {"phase": "Running", "containerStatuses": [container]}}));
    load::rest();
    rotate(&ns.cluster, [(ns.name.as_str(), "doubted")]);
    ns.annotate("StatefulSet", "doubted", AUTO, "true");
}
