//! No restart is spare, and no target stays stuck for a cause that has gone.

use e2e::admission::Denial;
use e2e::prelude::*;

use crate::policies::PolicyDir;

const STAGE: &str = "operator-reloader.io/stage";

fn rotate(ns: &Namespace, password: &str) {
    ns.apply(secret("db", &[("password", password)]));
}

fn user(name: &str) -> Value {
    deployment(name, 1).auto().uses_secret("db")
}

#[test]
fn workloads_that_people_restart_while_the_ledger_is_refused_are_not_restarted_again() {
    let ns = Namespace::new("by-hand");
    rotate(&ns, "old");
    let stale = ["a", "b", "c", "d"].map(|name| ns.run(user(name)));
    let controller = ns.controller().arg("--canary=false").start();
    let denial = Denial::new(&controller, &controller.launch.state, "ConfigMap", &format!("{}-ledger", ns.name));
    rotate(&ns, "new");

    let fresh = stale.map(|pods| {
        ns.event(&pods.workload, "ReloadFail", "LedgerFailed");
        ns.kubectl(&["rollout", "restart", &format!("deployment/{}", pods.workload)]).ok();
        pods.replaced()
    });
    denial.lift();
    for pods in fresh {
        pods.assert_data("db/password", "new").stay_current(&controller);
    }
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn a_mistyped_policy_neither_restarts_for_what_it_excludes_nor_loses_what_it_names() {
    let ns = Namespace::new("policy-gap");
    rotate(&ns, "old");
    ns.apply(secret("named", &[("k", "1")]));
    let (excluding, naming) = (
        ns.run(user("excluding")),
        ns.run(deployment("naming", 1).annotated("configmap.reloader.stakater.com/auto", "true")),
    );
    let rules = |matching: &str| {
        json!([
            {matching: {"name": "excluding"}, "annotations": {"secrets.exclude.reloader.stakater.com/reload": "db"}},
            {"match": {"name": "naming"}, "annotations": {RELOAD_SECRET: "named"}},
        ])
    };
    let folder = PolicyDir::new(rules("match"));
    let launch = ns.controller().arg(folder.flag()).start().stop();
    folder.set(rules("mtach"));
    let controller = launch.start();

    rotate(&ns, "new");
    ns.apply(secret("named", &[("k", "2")]));
    for name in ["excluding", "naming"] {
        controller.state(name, "Held/InvalidAnnotation");
    }
    folder.set(rules("match"));
    naming.replaced();
    excluding.stay_current(&controller);
    assert_eq!(controller.writes(), ["deployments/naming"]);
}

#[test]
fn pruning_the_hashed_config_map_that_a_deploy_has_left_gives_no_second_rollout() {
    let ns = Namespace::new("pruned");
    let deploy = |hash: &str| {
        ns.apply(config_map(&format!("app-{hash}"), &[("mode", hash)]));
        let web = deployment("web", 2).annotated(RELOAD_CONFIG_MAP, "app-.*").uses_config_map(&format!("app-{hash}"));
        ns.apply(web.pod_annotated(e2e::kubelet::START_MILLIS, "1500"));
    };
    deploy("1");
    let pods = ns.running("web", 2);
    let controller = ns.controller().arg("--reload-on-delete=true").start();

    deploy("2");
    ns.delete("ConfigMap", "app-1");
    pods.replaced().assert_data("app-2/mode", "2").stay_current(&controller);
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn a_pod_that_writes_its_own_secret_35_seconds_after_it_starts_is_held() {
    let ns = Namespace::new("late-writer");
    rotate(&ns, "0");
    let mut pods = ns.run(user("web"));
    // Too many reloads in the window would hold it too, but never for longer than the window.
    let controller = ns.controller().arg("--brake-reloads=100").arg("--brake-window=10h").start();
    rotate(&ns, "1");
    for value in ["2", "3", "4"] {
        pods = pods.replaced();
        // This is the pod at work, and no wait of the test's.
        std::thread::sleep(std::time::Duration::from_secs(35));
        rotate(&ns, value);
    }
    controller.state("web", "Held/Flapping");
    pods.assert_data("db/password", "3").assert_kept();
}

#[test]
fn removing_the_stage_of_a_failed_target_frees_the_next() {
    let ns = Namespace::new("failed-stage");
    rotate(&ns, "old");
    ns.run(user("first").annotated(STAGE, "1"));
    let second = ns.run(user("second").annotated(STAGE, "2"));
    let controller = ns.controller().start();
    let costly: Vec<String> = (0..40).map(|index| format!("(a{{100}}){{70}}{index}")).collect();
    ns.annotate("Deployment", "first", RELOAD_SECRET, &*costly.join(","));
    controller.state("first", "Failed/LimitExceeded");
    rotate(&ns, "new");
    controller.state("second", "Held/Stage");

    ns.annotate("Deployment", "first", STAGE, None);
    second.replaced().assert_data("db/password", "new");
}

#[test]
fn evictions_do_not_wait_for_a_rollout_that_on_delete_never_starts() {
    let ns = Namespace::new("on-delete");
    rotate(&ns, "old");
    let set = stateful_set("db", 2).auto().uses_secret("db").annotated("operator-reloader.io/strategy", "evict");
    let pods = ns.run(set.annotated(DELAY, "1h").with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})));
    let controller = ns.controller().start();

    rotate(&ns, "new");
    let template = json!({"metadata": {"labels": {"chart": "2"}}});
    ns.patch("StatefulSet", "db", json!({"metadata": {"annotations": {DELAY: "1s"}}, "spec": {"template": template}}));
    pods.replaced().assert_data("db/password", "new").stay_current(&controller);
}

#[test]
fn a_label_that_is_seen_as_it_is_written_raises_no_doubt_about_a_pod_from_after_a_failover() {
    let ns = Namespace::new("label-seen");
    let db = secret("db", &[("password", "same")]);
    ns.apply(db.clone());
    let first = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let controller = ns.controller().start().stop().start();
    let_dates_differ();
    first.delete();
    let pods = first.replaced();
    let_dates_differ();

    ns.apply(db.with(json!({"metadata": {"labels": {"chart": "2"}}})));
    pods.stay_current(&controller);
}
