//! `status`, `explain` and `--dry-run`, as a user runs them.

use e2e::admission::Denial;
use e2e::kubelet::{BROKEN, START_MILLIS};
use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

fn set(ns: &Namespace, value: &str) {
    ns.apply(secret("db", &[("password", value)]));
}

#[test]
fn status_waits_for_a_change_that_was_only_just_made() {
    let ns = Namespace::new("wait");
    set(&ns, "1");
    let slow = json!({"spec": {"template": {"metadata": {"annotations": {START_MILLIS: "1000"}}}}});
    let pods = ns.run(deployment("web", 2).auto().uses_secret("db").with(slow));
    let controller = ns.controller().arg("--delay=2s").start();
    set(&ns, "2");
    let progress = controller.cli(&["status", "-n", &ns.name, "--wait"]).ok();
    // From the API server, since the kubelet's watch may be a moment behind the command.
    let now = ns.list("Pod");
    assert!(
        now.len() == 2 && now.iter().all(|pod| pods.pods.iter().all(|old| pod["metadata"]["uid"] != old.uid)),
        "{now:?}"
    );
    assert_says(&progress, &["TARGET", "deployment/web", "Secret/db", "Current"]);
}

#[test]
fn status_fails_its_wait_for_a_stalled_reload_or_a_stopped_controller() {
    let ns = Namespace::new("wait-fails");
    set(&ns, "1");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    let controller = ns.controller().arg("--rollout-timeout=2s").start();
    set(&ns, BROKEN);
    assert_says(&controller.cli(&["status", "-n", &ns.name, "--wait"]).failed(), &["Deployment/web is Stalled"]);

    set(&ns, "2");
    controller.state("web", "Current");
    let mut controller = controller;
    controller.terminate();
    let idle = controller.cli(&["status", "-n", &ns.name, "--wait", "--timeout=1s"]).failed();
    assert_says(&idle, &["holds its Lease", "cannot tell"]);
    set(&ns, "3");
    let complaint = controller.cli(&["status", "-n", &ns.name, "--wait", "--timeout=1s"]).failed();
    assert_says(&complaint, &["holds its Lease", "Deployment/web is Unknown"]);
}

#[test]
fn status_waits_for_the_named_target_alone_and_refuses_a_wrong_name() {
    let ns = Namespace::new("wait-named");
    set(&ns, "1");
    let web = ns.run(deployment("web", 1).auto().uses_secret("db"));
    ns.run(deployment("held", 1).auto().uses_secret("db").annotated("operator-reloader.io/hold", "true"));
    ns.apply(deployment("plain", 0));
    let controller = ns.controller().start();
    set(&ns, "2");
    let progress = controller.cli(&["status", "deployment/web", "--wait"]).ok();
    assert!(!progress.contains("held"), "{progress}");
    web.replaced().assert_data("db/password", "2");
    for (object, words) in [
        ("deploy/held", "Deployment/held is Held"),
        ("secret/db", "Deployment/held is Held"),
        ("deploy/wbe", "did you mean Deployment/web?"),
        ("secret/bd", "has no Secret/bd"),
        ("deploy/plain", "no annotation opts it in"),
    ] {
        assert_says(&controller.cli(&["status", object, "--wait", "--timeout=0s"]).failed(), &[words]);
    }
}

#[test]
fn a_misspelt_namespace_gets_one_message_from_every_command() {
    let ns = Namespace::new("typo");
    let tenant = User::tenant(&ns);
    for args in [&["status", "--wait"][..], &["explain", "deploy/web"], &["restart", "deploy/web"], &["scan"]] {
        let args = [args, &["-n", "typo"]].concat();
        let as_admin = e2e::controller::command().env("KUBECONFIG", ns.cluster.kubeconfig()).args(&args).run();
        assert_eq!(as_admin.failed().trim(), "error: there is no namespace typo; choose one with -n");
        let refusal = tenant.run(&args).failed();
        assert!(refusal.trim().lines().count() == 1 && refusal.contains("forbidden"), "{refusal}");
    }
}

#[test]
fn explain_takes_short_names_and_the_controllers_settings() {
    let ns = Namespace::new("explain");
    set(&ns, "1");
    ns.apply(prometheus("main", 1).annotated("example.com/secrets", "db"));
    ns.running("prometheus-main", 1);
    ns.run(deployment("web", 1).uses_secret("db").annotated("reloader.stakater.com/atuo", "true"));
    let controller = ns.controller().arg("--secret-annotation=example.com/secrets").start();
    let explain = |object| controller.cli(&["explain", "-n", &ns.name, object]).ok();
    let owner = ["Prometheus", "(target)", "└─ StatefulSet/prometheus-main", "spec.podMetadata.annotations", "Current"];
    assert_says(&explain("sts/prometheus-main"), &owner);
    assert_says(&explain("deploy/web"), &["did you mean reloader.stakater.com/auto?"]);
    assert_says(&explain("secrets/db"), &["StatefulSet/prometheus-main through Prometheus/main", "Deployment/web"]);
}

#[test]
fn explain_shows_why_the_controllers_patch_is_refused() {
    let ns = Namespace::new("explain-denied");
    set(&ns, "1");
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let controller = ns.controller().start();
    let _denial = Denial::new(&controller, &ns, "Deployment", "web");
    set(&ns, "2");
    controller.state("web", "Failed");
    let explained = controller.cli(&["explain", "-n", &ns.name, "deploy", "web"]).ok();
    assert_says(&explained, &["Failed (WriteFailed)", e2e::admission::MESSAGE, &ns.pods("web")[0].name]);
    pods.assert_kept();
}

#[test]
fn a_dry_run_logs_its_patches_and_writes_nothing() {
    let ns = Namespace::new("dry-run");
    set(&ns, "1");
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let evicted =
        ns.run(deployment("other", 1).auto().uses_secret("db").annotated("operator-reloader.io/strategy", "evict"));
    let mut controller = ns.controller().arg("--dry-run").start();
    set(&ns, "2");
    controller.logged(&["dry run", "/web", "merge patch", STAMP]);
    controller.logged(&["dry run", "/other", "evicted"]);
    assert!(controller.terminate().success());
    let requests = controller.requests();
    assert!(!requests.is_empty());
    assert!(requests.iter().all(|request| ["get", "list", "watch"].contains(&request.verb.as_str())), "{requests:?}");
    pods.assert_kept();
    evicted.assert_kept();
}
