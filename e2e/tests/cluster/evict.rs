//! Replacing pods through the Eviction API, under an operator that has no mapping and reverts every edit.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use e2e::api::{Seen, Task};
use e2e::kubelet::{BROKEN, CRASHING, START_MILLIS};
use e2e::operator::OwnerKind;
use e2e::prelude::*;

const STRATEGY: &str = "operator-reloader.io/strategy";

/// Three pods of `workload`, named `web`, that use the Secret `db` and take a moment to start.
fn unmapped(hint: &str, workload: Value) -> (Namespace, Pods) {
    let (ns, kind) = (Namespace::new(hint), OwnerKind::new("evict.e2e.test", "Evictee"));
    ns.cluster.operate(kind.clone());
    change(&ns, "1");
    let workload = json!({}).pod_annotated(START_MILLIS, "400").with(workload);
    ns.apply(kind.owning("owner", workload.auto().uses_secret("db")));
    let pods = ns.running("web", 3);
    (ns, pods)
}

fn evicting(workload: Value) -> Value {
    workload.annotated(STRATEGY, "evict")
}

fn change(ns: &Namespace, value: &str) {
    ns.apply(secret("db", &[("password", value)]));
}

/// Follows every change of the pods of `web`, and keeps the fewest that were ever available.
struct Availability {
    fewest: Arc<AtomicUsize>,
    _watch: Task,
}

impl Availability {
    fn watch(ns: &Namespace) -> Self {
        let (fewest, ready) = (Arc::new(AtomicUsize::new(3)), Arc::new(Mutex::new(HashSet::new())));
        let (seen_fewest, seen_ready, namespace) = (fewest.clone(), ready.clone(), ns.name.clone());
        let watch = ns.api().watch(&ns.api().resource("Pod"), move |seen| {
            let exists = matches!(seen, Seen::Applied(_));
            let (Seen::Applied(pod) | Seen::Deleted(pod)) = seen else { return };
            let metadata = &pod["metadata"];
            if metadata["namespace"] != namespace || metadata["labels"]["app"] != "web" {
                return;
            }
            let is_ready =
                items(&pod["status"]["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True");
            let (mut ready, uid) = (seen_ready.lock().unwrap(), text(&metadata["uid"]).to_owned());
            if exists && is_ready && metadata["deletionTimestamp"].is_null() {
                ready.insert(uid);
            } else if ready.remove(&uid) {
                seen_fewest.fetch_min(ready.len(), Ordering::SeqCst);
            }
        });
        until("the watch to see three ready pods", || ready.lock().unwrap().len() == 3);
        Self { fewest, _watch: watch }
    }

    #[track_caller]
    fn assert_one_at_a_time(&self) {
        assert_eq!(self.fewest.load(Ordering::SeqCst), 2, "the fewest available pods of three");
    }
}

#[test]
fn all_three_pods_are_replaced_one_at_a_time_and_no_spec_is_written() {
    for workload in [deployment("web", 3), stateful_set("web", 3)] {
        let (ns, web) = unmapped("evict", evicting(workload));
        let (controller, availability) = (ns.controller().start(), Availability::watch(&ns));
        change(&ns, "2");
        let web = web.replaced();
        controller.state("web", "Current");
        controller.settle();
        web.assert_data("db/password", "2").assert_kept();
        availability.assert_one_at_a_time();
        let writes = controller.writes();
        assert!(writes.len() == 3 && writes.iter().all(|write| write.starts_with("pods")), "{writes:?}");
    }
}

#[test]
fn the_strategy_can_be_set_on_the_unmapped_owner() {
    let (ns, web) = unmapped("evict-owner", deployment("web", 3));
    ns.annotate("Evictee", "owner", STRATEGY, "evict");
    let controller = ns.controller().start();
    change(&ns, "2");
    web.replaced().assert_data("db/password", "2");
    assert!(controller.writes().iter().all(|write| write.starts_with("pods")), "{:?}", controller.writes());
}

#[test]
fn a_disruption_budget_holds_evictions_until_it_allows_them() {
    let (ns, web) = unmapped("evict-budget", evicting(deployment("web", 3)));
    let spec = json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "web"}}});
    ns.apply(object("policy/v1", "PodDisruptionBudget", "web").with(json!({"spec": spec})));
    let controller = ns.controller().start();
    change(&ns, "2");
    until("a refused eviction", || controller.requests().iter().any(|r| r.uri.contains("/eviction") && r.code == 429));
    controller.state("web", "Held/DisruptionBudget");
    controller.settle();
    web.assert_kept();
    ns.delete("PodDisruptionBudget", "web");
    web.replaced().assert_data("db/password", "2");
}

#[test]
fn a_replacement_that_is_not_ready_stops_it_until_the_source_is_mended() {
    let (ns, web) = unmapped("evict-broken", evicting(deployment("web", 3)));
    let (controller, availability) = (ns.controller().arg("--rollout-timeout=4s").start(), Availability::watch(&ns));
    change(&ns, BROKEN);
    until("a broken replacement", || ns.pods("web").iter().any(|pod| pod.running && !pod.ready));
    controller.state("web", "Stalled");
    assert_eq!((web.left(), web.created_since()), (2, 1));
    change(&ns, "mended");
    web.gone().assert_data("db/password", "mended");
    availability.assert_one_at_a_time();
}

#[test]
fn it_goes_on_after_a_crash_and_evicts_no_pod_twice() {
    let (ns, web) = unmapped("evict-crash", evicting(stateful_set("web", 3).pod_annotated(START_MILLIS, "2000")));
    let (controller, availability) = (ns.controller().start(), Availability::watch(&ns));
    change(&ns, "2");
    until("the first eviction", || web.left() < 3);
    let launch = controller.kill();
    assert!(web.left() > 0, "the controller was killed too late to show anything");
    let controller = launch.start();
    let web = web.replaced();
    controller.settle();
    web.assert_data("db/password", "2").assert_kept();
    availability.assert_one_at_a_time();
}

#[test]
fn a_pod_that_nothing_would_recreate_is_never_evicted() {
    let (ns, web) = unmapped("evict-stray", evicting(deployment("web", 3)));
    let spec = &ns.get("Deployment", "web")["spec"]["template"]["spec"];
    ns.apply(object("v1", "Pod", "stray").labelled("app", "web").with(json!({"spec": spec})));
    let stray = ns.running("stray", 1);
    let controller = ns.controller().start();
    change(&ns, "2");
    web.replaced();
    controller.state("web", "Current");
    stray.assert_kept();
}

/// The operator reverts a stamp well before one of these pods can take an old one's place.
fn slow_to_start() -> Value {
    deployment("web", 3).pod_annotated(START_MILLIS, "4000")
}

#[test]
fn a_reverted_stamp_is_only_reported_if_that_is_asked_for_or_the_opt_in_is_a_blanket_one() {
    for (flag, auto) in [("--on-revert=report", json!("true")), ("--auto-reload-all", Value::Null)] {
        let (ns, web) = unmapped("revert-report", slow_to_start());
        ns.patch("Evictee", "owner", json!({"spec": {"workload": {"metadata": {"annotations": {AUTO: auto}}}}}));
        until("the operator to pass that on", || ns.get("Deployment", "web")["metadata"]["annotations"][AUTO] == auto);
        let controller = ns.controller().arg(flag).start();
        change(&ns, "2");
        controller.state("web", "Reverted");
        controller.settle();
        assert!(web.left() > 0 && controller.requests().iter().all(|request| !request.uri.contains("/eviction")));
    }
}

#[test]
fn a_reverted_stamp_leads_to_evictions_within_the_budget_and_the_next_change_goes_straight_to_them() {
    let (ns, web) = unmapped("revert-evict", slow_to_start());
    let budget = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}});
    ns.apply(object("policy/v1", "PodDisruptionBudget", "web").with(json!({"spec": budget})));
    let (controller, availability) = (ns.controller().start(), Availability::watch(&ns));
    let count =
        |controller: &Controller, plural| controller.writes().iter().filter(|it| it.starts_with(plural)).count();
    change(&ns, "2");
    let web = web.gone();
    web.assert_data("db/password", "2").stay_current(&controller);
    assert_eq!((count(&controller, "deployments"), count(&controller, "pods")), (2, 3));

    let controller = controller.stop().start();
    change(&ns, "3");
    web.replaced().assert_data("db/password", "3");
    assert_eq!((count(&controller, "deployments"), count(&controller, "pods")), (2, 6));
    availability.assert_one_at_a_time();
}

#[test]
fn undoing_a_rollout_whose_pod_crashes_never_costs_the_last_good_pod() {
    let ns = Namespace::new("undo");
    change(&ns, "1");
    let web = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let controller = ns.controller().start();
    change(&ns, CRASHING);
    controller.state("web", "Stalled/PodsFailing");

    let is_stamped = || ns.get("Deployment", "web")["spec"]["template"].to_string().contains(STAMP);
    ns.kubectl(&["rollout", "undo", "deployment/web", "--to-revision=1"]).ok();
    until("the stamp to return, or a revert", || {
        is_stamped() || ns.list("ReloadReport")[0].to_string().contains("Reverted")
    });
    if is_stamped() {
        ns.kubectl(&["rollout", "undo", "deployment/web"]).ok();
    }
    controller.state("web", "Reverted");
    controller.settle();
    assert_eq!(web.left(), 1);
    assert!(controller.requests().iter().all(|request| !request.uri.contains("/eviction")));
}

#[test]
fn the_strategy_stamp_forgets_earlier_reverts() {
    let (ns, web) = unmapped("forget-reverts", slow_to_start());
    let controller = ns.controller().start();
    change(&ns, "2");
    let web = web.gone();
    web.stay_current(&controller);

    // A paused owner reverts nothing.
    ns.patch("Evictee", "owner", json!({"spec": {"paused": true}}));
    ns.annotate("Deployment", "web", STRATEGY, "stamp");
    let evictions = || controller.writes().iter().filter(|write| write.starts_with("pods")).count();
    let before = evictions();
    controller.settle();
    change(&ns, "3");
    web.replaced().assert_data("db/password", "3");
    assert_eq!(evictions(), before);
}

#[test]
fn a_pod_that_never_finishes_terminating_holds_no_other_eviction_once_it_has_a_successor() {
    let (ns, web) = unmapped("dead-node", evicting(deployment("web", 3)));
    let stuck = &web.pods[0].name;
    ns.patch("Pod", stuck, json!({"metadata": {"finalizers": ["e2e.test/dead-node"]}}));
    ns.delete("Pod", stuck);
    until("a successor", || ns.pods("web").iter().filter(|pod| pod.ready).count() == 3 && web.created_since() == 1);
    let _controller = ns.controller().start();

    change(&ns, "2");
    let is_renewed = |pod: &e2e::kubelet::Pod| pod.ready && pod.data["db/password"] == "2";
    until("three new pods", || ns.pods("web").iter().filter(|pod| is_renewed(pod)).count() == 3);
    ns.patch("Pod", stuck, json!({"metadata": {"finalizers": null}}));
}
