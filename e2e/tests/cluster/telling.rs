//! What the commands tell of past reloads, of the order of the next one, and of sources that no template names.

use e2e::batch::{cron_job, finish, job};
use e2e::kubelet::CRASHING;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

const STAGE: &str = "operator-reloader.io/stage";

fn set(ns: &Namespace, name: &str, value: &str) {
    ns.apply(secret(name, &[("password", value), ("user", "app")]));
}

/// With its runs of spaces and line ends made single spaces.
fn flat(text: String) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_last_three_reloads_outlive_the_controller_and_name_keys_and_writers_but_no_value() {
    let ns = Namespace::new("history");
    set(&ns, "db", "0");
    let mut pods = ns.run(deployment("web", 2).auto().uses_secret("db"));
    let (controller, tenant) = (ns.controller().arg("--brake-reloads=0").start(), User::tenant(&ns));
    let mut versions = Vec::new();
    for round in 1..=4 {
        let patch = json!({"stringData": {"password": format!("hunter{round}")}}).to_string();
        ns.kubectl(&["patch", "secret/db", "--field-manager=rotator", "--patch", &patch]).ok();
        versions.push(text(&ns.get("Secret", "db")["metadata"]["resourceVersion"]).parse::<u64>().unwrap());
        pods = pods.replaced();
        tenant.run(&["status", "--wait"]).ok();
    }
    let launch = controller.stop();
    ns.kubectl(&["delete", "reloadreports", "--all"]).ok();
    let controller = launch.start();

    let row = controller.state("web", "Current");
    let history = items(&row["history"]);
    assert_eq!(history.len(), 3, "{row}");
    for (reload, version) in history.iter().zip(versions.iter().rev()) {
        let source =
            json!({"source": "Secret/db", "keys": ["password"], "writer": "rotator", "resourceVersion": version});
        assert_eq!(
            [&reload["sources"], &reload["pods"], &reload["result"]],
            [&json!([source]), &json!(2), &json!("Done")]
        );
    }
    let page = flat(tenant.run(&["explain", &pods.pods[0].name]).ok());
    assert_says(&page, &["Reloads:", "Done, 2 pods, for Secret/db (key password, written by \"rotator\", version"]);
    assert!(!page.contains("hunter") && !json!(ns.list("ReloadReport")).to_string().contains("hunter"), "{page}");
}

#[test]
fn explain_foresees_the_canary_and_the_stages_and_points_out_a_stage_that_orders_nothing() {
    let ns = Namespace::new("order");
    for name in ["db", "staged", "lonely"] {
        set(&ns, name, "1");
    }
    let recreated = json!({"spec": {"strategy": {"type": "Recreate"}}});
    ns.run(deployment("a-recreated", 1).auto().uses_secret("db").with(recreated));
    ns.run(stateful_set("b-single", 1).auto().uses_secret("db"));
    ns.run(deployment("c-surging", 1).auto().uses_secret("db"));
    for (name, source, stage) in [("pooler", "staged", "1"), ("client", "staged", "2"), ("alone", "lonely", "3")] {
        ns.apply(deployment(name, 0).auto().uses_secret(source).annotated(STAGE, stage));
    }
    let controller = ns.controller().start();
    let explain = |name| flat(controller.cli(&["explain", name]).ok());
    assert_says(&explain("secret/db"), &["as the likely canary: Deployment/c-surging"]);
    assert_says(
        &explain("secret/staged"),
        &["stage 1, first: Deployment/pooler stage 2, when the stage before is done: Deployment/client"],
    );
    assert_says(&explain("secret/lonely"), &["stage 3, which has no effect"]);
    assert_says(&explain("deploy/alone"), &["Stage: 3, which has no effect"]);
    assert!(!explain("deploy/pooler").contains("no effect"));

    set(&ns, "db", "2");
    controller.cli(&["status", "secret/db", "--wait"]).ok();
    assert_eq!(controller.writes()[0], "deployments/c-surging");
}

#[test]
fn a_wait_fails_at_once_when_new_pods_crash() {
    let ns = Namespace::new("wait-crash");
    set(&ns, "db", "1");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    ns.run(deployment("plain", 1).uses_secret("db"));
    let controller = ns.controller().start();
    set(&ns, "db", CRASHING);
    assert_says(
        &controller.cli(&["status", "--wait", "--timeout=1h"]).failed(),
        &["Stalled (PodsFailing)", "exit code 1"],
    );
    assert_says(
        &controller.cli(&["restart", "deploy/plain", "--wait", "--timeout=1h"]).failed(),
        &["is failing", "exit code 1"],
    );
}

#[test]
fn a_restart_of_a_sources_holders_stops_after_two_failures_and_reaches_all_with_a_good_value() {
    let ns = Namespace::new("restart-paced");
    set(&ns, "db", "1");
    let all = ["a", "b", "c", "d"].map(|name| ns.run(deployment(name, 1).uses_secret("db")));
    let_dates_differ();
    set(&ns, "db", CRASHING);
    let user = User::tenant(&ns);
    assert_says(
        &user.run(&["restart", "secret/db"]).failed(),
        &["exit code 1", "halted before Deployment/c, Deployment/d"],
    );
    assert_eq!(user.writes(), ["deployments/a", "deployments/b"]);
    assert!(all.iter().all(|pods| pods.left() == 1));

    set(&ns, "db", "2");
    user.run(&["restart", "secret/db", "--wait"]).ok();
    for pods in all {
        ns.running(&pods.workload, 1).assert_data("db/password", "2");
    }
    user.run(&["scan", "secret/db", "--wait"]).ok();
}

#[test]
fn a_shared_source_is_covered_and_an_unshared_one_looks_absent() {
    let [ns, mesh] = ["app", "mesh"].map(Namespace::new);
    let anchor =
        |value| mesh.apply(secret("anchor", &[("ca", value)]).annotated("operator-reloader.io/shared-with", "app-*"));
    anchor("1");
    set(&mesh, "private", "1");
    let names = |source: &str| format!("{}/{source}", mesh.name);
    let web = ns.run(deployment("web", 1).annotated(RELOAD_SECRET, &names("anchor")));
    ns.run(deployment("pry", 1).annotated(RELOAD_SECRET, &format!("{},{}", names("private"), names("missing"))));
    let controller = ns.controller().arg(format!("--namespaces={},{}", ns.name, mesh.name)).start();
    let tenant = User::tenant(&ns);
    let as_admin = |args: &[&str]| {
        let mut command = e2e::controller::command();
        command.env("KUBECONFIG", ns.cluster.kubeconfig()).args(args).args(["--instance", &ns.name]).run()
    };
    controller.state("web", "Current");
    let own = flat(tenant.run(&["explain", "deploy/web"]).ok());
    assert_says(&own, &["tracked another namespace shares it", "shows only once it is reported"]);
    assert!(!own.contains("Near misses"), "{own}");
    assert_says(
        &flat(as_admin(&["explain", "secret/anchor", "-n", &mesh.name]).ok()),
        &[&format!("Elsewhere: {} Deployment/web", ns.name)],
    );

    let [private, missing] = ["private", "missing"]
        .map(|name| flat(tenant.run(&["explain", &format!("secret/{}", names(name))]).ok()).replace(name, "NAME"));
    assert_eq!(private, missing);
    assert_says(&flat(tenant.run(&["scan"]).ok()), &[&format!("Secret/{}, which does not count", names("private"))]);
    let report = || ns.list("ReloadReport").remove(0)["status"].clone();
    let before = report();
    set(&mesh, "private", "2");
    set(&mesh, "missing", "1");

    anchor("2");
    controller.cli(&["status", "deploy/web", "--wait"]).ok();
    assert!(ns.list("Pod").iter().all(|pod| pod["metadata"]["uid"] != web.pods[0].uid));
    let row_of_pry = |report: Value| items(&report["targets"]).iter().find(|row| row["name"] == "pry").cloned();
    assert_eq!(row_of_pry(report()), row_of_pry(before));

    ns.annotate("Deployment", "web", "operator-reloader.io/hold", "true");
    anchor("3");
    let scanned = as_admin(&["scan", "secret/anchor", "-A", "--wait", "--timeout=0s"]).failed();
    assert_says(&scanned, &[&format!("Deployment {}/web", ns.name)]);
}

#[test]
fn a_job_that_has_ended_is_listed_as_doing_nothing_until_it_asks_to_be_rerun() {
    let ns = Namespace::new("told-rerun");
    set(&ns, "db", "1");
    ns.apply(job("done").auto().uses_secret("db"));
    finish(&ns, "done");
    let suspended = cron_job(job("set-password").auto().uses_secret("db")).with(json!({"spec": {"suspend": true}}));
    ns.apply(suspended.annotated("operator-reloader.io/rerun", "true"));
    let controller = ns.controller().start();
    let page = flat(controller.cli(&["scan"]).ok());
    assert_says(&page, &["Opt-ins that do nothing", "Job/done: it has finished", "rerun"]);
    assert!(!page.contains("set-password"), "{page}");
    assert_says(&flat(controller.cli(&["explain", "job/done"]).ok()), &["not reloaded", "rerun"]);
    assert_says(
        &flat(controller.cli(&["explain", "secret/db"]).ok()),
        &["Restarts: CronJob/set-password", "Leaves: Job/done"],
    );
    controller.state("set-password", "Current");
}

#[test]
fn what_pods_use_beyond_their_template_is_explained_and_scanned() {
    let ns = Namespace::new("told-injected");
    for name in ["db", "token", "sidecar"] {
        set(&ns, name, "1");
    }
    // A StatefulSet under OnDelete keeps pods whose spec has more than its template, as a webhook's pods do.
    let bare = || {
        stateful_set("db", 1).auto().uses_secret("db").with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))
    };
    ns.run(bare().uses_secret("token").mounts("sidecar", json!({"secret": {"secretName": "sidecar"}})));
    ns.apply(bare());
    let_dates_differ();
    set(&ns, "sidecar", "2");
    let user = User::tenant(&ns);
    let page = flat(user.run(&["explain", "sts/db"]).ok());
    assert_says(
        &page,
        &["Secret/token tracked", "its template does not", "Secret/sidecar skipped a webhook injects it"],
    );
    assert_says(&user.run(&["scan", "secret/sidecar", "--wait", "--timeout=0s"]).failed(), &["db-0"]);
}

#[test]
fn pods_that_were_stale_before_the_install_fail_a_wait_and_are_no_fresher_to_scan() {
    let ns = Namespace::new("told-unverified");
    set(&ns, "db", "1");
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let_dates_differ();
    set(&ns, "db", "2");
    let controller = ns.controller().start();
    assert_says(&controller.cli(&["status", "--wait", "--timeout=1h"]).failed(), &["Unknown (Unverified)"]);
    assert_says(&controller.cli(&["scan", "--fail-on=likely"]).failed(), &["likely", "restart deployment/web"]);
    controller.cli(&["restart", "secret/db"]).ok();
    pods.replaced().assert_data("db/password", "2");
    controller.state("web", "Current");
}
