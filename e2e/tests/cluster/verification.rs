//! A reload is done only when the pods say so.

use e2e::kubelet::{BROKEN, START_MILLIS};
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::user::assert_says;

fn set(ns: &Namespace, mode: &str) {
    ns.apply(config_map("app", &[("mode", mode)]));
}

/// Runs `workload`, opted in, on the ConfigMap `app`.
fn running(hint: &str, workload: Value) -> (Namespace, Pods) {
    let ns = Namespace::new(hint);
    set(&ns, "old");
    let pods = ns.run(workload.auto().uses_config_map("app"));
    (ns, pods)
}

#[track_caller]
fn assert_no_success(controller: &Controller, target: &str) {
    let events = controller.launch.namespace.events(target);
    assert!(events.iter().all(|event| event["reason"] != "Reloaded"), "{events:?}");
    assert_eq!(controller.metric("operator_reloader_reloads_total", &[r#"result="done""#]), 0.0);
}

fn on_delete() -> Value {
    stateful_set("db", 2).with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))
}

fn new_image(ns: &Namespace) {
    ns.kubectl(&["set", "image", "deployment/web", "app=app:2"]).ok();
}

#[test]
fn a_template_change_after_the_source_delivers_it() {
    let (ns, pods) = running("delivered", deployment("web", 2).annotated(DELAY, "10s"));
    let controller = ns.controller().start();
    set(&ns, "new");
    new_image(&ns);

    let pods = pods.replaced();
    controller.settle_after("10s");
    pods.assert_data("app/mode", "new").assert_kept();
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn a_template_change_just_before_the_source_does_not_deliver_it() {
    let (ns, pods) = running("too-early", deployment("web", 1));
    let _controller = ns.controller().start();
    new_image(&ns);
    pods.replaced().assert_data("app/mode", "old");
    set(&ns, "new");
    ns.running_with("web", 1, "app/mode", "new");
}

#[test]
fn pods_that_never_get_ready_stall_the_reload_and_the_fix_goes_ahead() {
    let (ns, _) = running("stalled", deployment("web", 2));
    let controller = ns.controller().arg("--rollout-timeout=3s").start();
    set(&ns, BROKEN);
    ns.event("web", "ReloadStalled", "");
    assert_no_success(&controller, "web");
    assert!(controller.metric("operator_reloader_oldest_stale_seconds", &[]) > 0.0);

    set(&ns, "fixed");
    ns.running_with("web", 2, "app/mode", "fixed");
    ns.event("web", "Reloaded", "");
}

#[test]
fn a_change_during_a_rollout_goes_ahead() {
    let (ns, pods) = running("overtaken", deployment("web", 2));
    let controller = ns.controller().start();
    set(&ns, BROKEN);
    until("a broken pod", || ns.pods("web").iter().any(|pod| pod.running && !pod.ready));
    assert_eq!(pods.left(), 2);

    set(&ns, "fixed");
    ns.running_with("web", 2, "app/mode", "fixed");
    assert_eq!(controller.writes(), ["deployments/web"; 2]);
}

#[test]
fn new_pods_that_are_not_ready_are_no_success() {
    let (ns, _) = running("not-ready", stateful_set("db", 1));
    let controller = ns.controller().arg("--rollout-timeout=3s").start();
    set(&ns, BROKEN);
    controller.state("db", "Stalled/PodsNotReady");
    assert_no_success(&controller, "db");

    until("the new pod to run", || ns.pods("db").iter().any(|pod| pod.running && !pod.ready));
    ns.set_ready("db-0", true);
    ns.event("db", "Reloaded", "");
}

#[test]
fn an_on_delete_workload_finishes_when_its_operator_replaces_the_pods() {
    let (ns, pods) = running("on-delete", on_delete());
    let controller = ns.controller().start();
    set(&ns, "new");
    until("the stamp", || {
        ns.get("StatefulSet", "db")["spec"]["template"]["metadata"]["annotations"][STAMP].is_string()
    });
    ns.delete("Pod", "db-1");
    until("one new pod", || pods.created_since() == 1);
    assert_no_success(&controller, "db");

    ns.delete("Pod", "db-0");
    ns.event("db", "Reloaded", "");
    pods.replaced_once(&controller);
}

#[test]
fn an_on_delete_workload_that_nobody_serves_is_stalled_with_its_stale_pods() {
    let (ns, pods) = running("unserved", on_delete());
    let controller = ns.controller().arg("--rollout-timeout=2s").start();
    set(&ns, "new");
    let note = ns.event("db", "ReloadStalled", "StalePods");
    assert!(note.contains("db-0") && note.contains("db-1"), "{note}");
    assert_eq!(controller.state("db", "Stalled")["stalePods"], json!(["db-0", "db-1"]));
    assert_no_success(&controller, "db");
    pods.assert_kept();
}

#[test]
fn every_command_says_at_once_that_on_delete_needs_evictions() {
    let (ns, pods) = running("on-delete-advice", on_delete());
    let controller = ns.controller().start();
    let said = |args: &[&str]| {
        let output = controller.cli(args);
        (output.stdout + &output.stderr).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_says(&said(&["explain", "sts/db"]), &["OnDelete", "strategy: evict"]);
    assert_says(&said(&["restart", "sts/db", "--dry-run"]), &["OnDelete", "--strategy evict"]);

    set(&ns, "new");
    assert_says(text(&controller.state("db", "Rolling/Stamped")["message"]), &["OnDelete", "strategy: evict"]);
    assert_says(&said(&["scan"]), &["restart statefulset/db", "--strategy evict"]);
    controller.cli(&["restart", "sts/db", "--strategy=evict"]).ok();
    pods.replaced().assert_data("app/mode", "new");
}

#[test]
fn a_workload_scaled_to_zero_is_stamped_and_done() {
    let (ns, _) = running("zero", deployment("web", 0));
    let controller = ns.controller().start();
    set(&ns, "new");
    ns.event("web", "Reloaded", "");
    assert_eq!(controller.writes(), ["deployments/web"]);
}

#[test]
fn a_stamp_that_is_removed_after_the_reload_is_not_put_back() {
    let (ns, pods) = running("gitops", deployment("web", 1));
    let controller = ns.controller().start();
    set(&ns, "new");
    let pods = pods.replaced();
    ns.event("web", "Reloaded", "");

    ns.patch("Deployment", "web", json!({"spec": {"template": {"metadata": {"annotations": {STAMP: null}}}}}));

    pods.replaced_once(&controller);
    assert_eq!(controller.writes(), ["deployments/web"]);
}

#[test]
fn an_unmapped_operator_is_named_after_two_stamps_and_a_mapping_cures_it() {
    let ns = Namespace::new("reverted");
    let kind = OwnerKind::new("reverting.e2e.test", "Gadget");
    ns.cluster.operate(kind.clone());
    set(&ns, "old");
    // The operator reverts a stamp well before a new pod can take an old one's place.
    ns.apply(
        kind.owning("main", deployment("web", 1).auto().uses_config_map("app").pod_annotated(START_MILLIS, "4000")),
    );
    let pods = ns.running("web", 1);
    let launch = ns.controller().arg("--on-revert=report");
    let controller = launch.mapping("other.yaml", OwnerKind::new(&kind.group, "Other").mapping()).start();

    set(&ns, "new");

    let note = ns.event("web", "ReloadReverted", "StampRemoved");
    assert!(["Gadget", "main", "mapping"].iter().all(|word| note.contains(word)), "{note}");
    assert_no_success(&controller, "web");
    controller.settle();
    assert_eq!(controller.writes(), ["deployments/web"; 2]);
    assert_eq!(pods.left(), 1);

    controller.launch.clone().mapping("gadget.yaml", kind.mapping());
    ns.running_with("web", 1, "app/mode", "new");
}
