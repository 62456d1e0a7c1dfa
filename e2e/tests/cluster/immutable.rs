//! An immutable source is deleted and recreated. A node keeps serving the old one while any pod on it refers to it.

use e2e::batch::{cron_job, job};
use e2e::prelude::*;

fn immutable(password: &str) -> Value {
    secret("db", &[("password", password)]).with(json!({"immutable": true}))
}

fn running(hint: &str, workload: Value) -> (Namespace, Pods, Controller) {
    let ns = Namespace::new(hint);
    ns.apply(immutable("old"));
    let pods = ns.run(workload.auto().uses_secret("db"));
    let controller = ns.controller().arg("--rollout-timeout=10s").start();
    (ns, pods, controller)
}

fn recreate(ns: &Namespace) {
    ns.delete("Secret", "db");
    ns.apply(immutable("new"));
}

/// Asserts that one reload was tried, in vain, and that the target says so.
#[track_caller]
fn stalls_on_the_cache(pods: &Pods, controller: &Controller) -> Pods {
    let pods = pods.replaced();
    controller.settle();
    let events = controller.launch.namespace.events(&pods.workload);
    assert!(events.iter().all(|event| event["reason"] != "Reloaded"), "the new pods hold the old value");
    let row = controller.state(&pods.workload, "Stalled/NodeCache");
    assert!(["node-0", "Secret/db"].iter().all(|word| text(&row["message"]).contains(word)), "{row}");
    pods.assert_data("db/password", "old").assert_kept();
    pods
}

#[test]
fn new_pods_on_the_same_node_stall_the_reload_until_they_move() {
    let (ns, pods, controller) = running("node-cache", deployment("web", 2));
    recreate(&ns);
    let pods = stalls_on_the_cache(&pods, &controller);

    let controller = controller.kill().start();
    controller.settle();
    controller.state("web", "Stalled/NodeCache");
    pods.assert_kept();

    ns.cluster.kubelet().schedule_on(&ns.name, "node-1");
    pods.delete();
    pods.replaced().assert_data("db/password", "new").stay_current(&controller);
    assert_eq!(controller.writes(), ["deployments/web"]);
}

#[test]
fn an_unproven_pod_is_not_evicted_and_an_emptied_node_is_cleared() {
    let evicting = deployment("web", 2).annotated("operator-reloader.io/strategy", "evict");
    let (ns, pods, controller) = running("node-cache-evict", evicting);
    recreate(&ns);
    stalls_on_the_cache(&pods, &controller);

    ns.patch("Deployment", "web", json!({"spec": {"replicas": 0}}));
    controller.state("web", "Current");
    ns.patch("Deployment", "web", json!({"spec": {"replicas": 2}}));
    ns.running("web", 2).assert_data("db/password", "new").stay_current(&controller);
}

#[test]
fn a_stateful_set_that_is_alone_on_its_node_ends_current() {
    let (ns, pods, controller) = running("node-alone", stateful_set("db", 1));
    recreate(&ns);
    pods.replaced().assert_data("db/password", "new").stay_current(&controller);
}

#[test]
fn a_pod_of_another_workload_keeps_the_cache_too() {
    let (ns, pods, controller) = running("node-shared", stateful_set("db", 1));
    // It is not opted in, and does not even mount the volume.
    let volume = json!({"name": "unused", "secret": {"secretName": "db"}});
    let neighbour = ns.run(deployment("neighbour", 1).push("/spec/template/spec", "volumes", volume));
    recreate(&ns);
    stalls_on_the_cache(&pods, &controller);
    neighbour.assert_kept();
}

#[test]
fn workloads_that_end_each_pod_before_its_successor_starts_end_current() {
    let recreating = deployment("web", 2).with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    for workload in [daemon_set("web"), recreating] {
        let (ns, pods, controller) = running("node-gap", workload);
        recreate(&ns);
        pods.replaced().assert_data("db/password", "new").stay_current(&controller);
    }
}

#[test]
fn recreating_it_with_the_same_data_restarts_nothing_and_keeps_no_note_of_the_nodes() {
    let (ns, pods, controller) = running("node-same", deployment("web", 2));
    ns.delete("Secret", "db");
    controller.settle();
    ns.apply(immutable("old"));
    pods.stay_current(&controller);
    until("the ledger to drop the nodes", || !json!(controller.ledger()).to_string().contains("nodes"));

    recreate(&ns);
    stalls_on_the_cache(&pods, &controller);
}

#[test]
fn a_recreation_before_the_install_stays_unverified_through_a_restart_on_the_same_node() {
    let ns = Namespace::new("recreated-unseen");
    ns.apply(immutable("old"));
    let pods = ns.run(deployment("web", 2).auto().uses_secret("db"));
    let_dates_differ();
    recreate(&ns);
    let controller = ns.controller().start();
    controller.state("web", "Unknown/Unverified");

    ns.kubectl(&["rollout", "restart", "deployment/web"]).ok();
    let pods = pods.replaced();
    pods.assert_data("db/password", "old");
    let names: Vec<&str> = pods.pods.iter().map(|pod| pod.name.as_str()).collect();
    until("the new pods to be in doubt", || {
        let row = controller.state("web", "Unknown/Unverified");
        items(&row["stalePods"]).iter().all(|name| names.contains(&text(name)))
    });

    ns.cluster.kubelet().schedule_on(&ns.name, "node-1");
    pods.delete();
    pods.replaced().assert_data("db/password", "new").stay_current(&controller);
    assert!(controller.writes().is_empty());
}

#[test]
fn a_pod_that_is_not_opted_in_and_predates_an_unseen_recreation_puts_its_node_in_doubt() {
    let ns = Namespace::new("held-unseen");
    ns.apply(immutable("old"));
    let neighbour = ns.run(deployment("neighbour", 1).uses_secret("db"));
    let_dates_differ();
    recreate(&ns);
    let_dates_differ();
    let before_install = ns.run(deployment("web", 1).auto().uses_secret("db"));
    ns.cluster.kubelet().schedule_on(&ns.name, "node-1");
    let elsewhere = ns.run(deployment("elsewhere", 1).auto().uses_secret("db"));
    let controller = ns.controller().start();
    ns.cluster.kubelet().schedule_on(&ns.name, "node-0");
    let after_install = ns.run(deployment("late", 1).auto().uses_secret("db"));

    for pods in [&before_install, &after_install] {
        pods.assert_data("db/password", "old");
        let row = controller.state(&pods.workload, "Unknown/Unverified");
        assert!(text(&row["message"]).contains("node-0"), "{row}");
    }
    elsewhere.assert_data("db/password", "new").stay_current(&controller);
    neighbour.assert_kept();
    assert!(controller.writes().is_empty());
}

#[test]
fn a_source_that_is_absent_at_the_install_may_still_be_cached() {
    let ns = Namespace::new("absent-unseen");
    ns.apply(immutable("old"));
    let pods = ns.run(deployment("web", 2).auto().uses_secret("db"));
    let_dates_differ();
    ns.delete("Secret", "db");
    let controller = ns.controller().start();
    controller.settle();
    ns.apply(immutable("new"));
    let pods = pods.replaced();
    pods.assert_data("db/password", "old");
    controller.state("web", "Unknown/Unverified");
}

#[test]
fn a_cron_job_passes_on_no_doubt_about_a_node_that_has_been_cleared() {
    let ns = Namespace::new("node-cron");
    ns.apply(immutable("old"));
    ns.apply(cron_job(job("backup").auto().uses_secret("db")));
    let controller = ns.controller().start();
    controller.settle();
    recreate(&ns);
    controller.settle();
    controller.state("backup", "Current");
    ns.run(deployment("web", 1).auto().uses_secret("db")).assert_data("db/password", "new").stay_current(&controller);
}
