//! The ReloadReport, and the commands of someone who has rights in one namespace only.

use e2e::chart;
use e2e::cluster::{Nodes, Options};
use e2e::identity::Identity;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

const HOLD: &str = "operator-reloader.io/hold";

fn set(ns: &Namespace, value: &str) {
    ns.apply(secret("db", &[("password", value)]));
}

fn report_writes(controller: &Controller) -> usize {
    controller.requests().iter().filter(|sent| sent.is_write() && sent.resource == "reloadreports").count()
}

#[test]
fn a_tenant_sees_a_hold_and_can_wait_safely() {
    let ns = Namespace::new("tenant");
    set(&ns, "1");
    let pods = ns.run(deployment("web", 2).annotated("example.com/auto", "true").uses_secret("db"));
    let (controller, tenant) = (ns.controller().arg("--auto-annotation=example.com/auto").start(), User::tenant(&ns));
    until("a report", || !ns.list("ReloadReport").is_empty());
    tenant.run(&["status", "--wait"]).ok();

    set(&ns, "2");
    tenant.run(&["status", "--wait"]).ok();
    assert!(ns.list("Pod").iter().all(|pod| pods.pods.iter().all(|old| pod["metadata"]["uid"] != old.uid)));
    let pods = pods.replaced();

    ns.annotate("Deployment", "web", HOLD, "true");
    set(&ns, "3");
    let explain = || tenant.run(&["explain", "deploy/web"]).ok();
    until("explain to name a stale pod", || explain().contains(&pods.pods[0].name));
    until("status to show the hold", || tenant.run(&["status"]).ok().contains("Held"));
    assert_says(&explain(), &["Held (Hold)", "before Secret/db changed", "Opted in"]);
    assert_says(&tenant.kubectl(&["get", "reloadreports"]).ok(), &["STALE PODS", "Deployment/web Held (Hold)"]);

    ns.annotate("Deployment", "web", HOLD, None);
    tenant.run(&["status", "deploy/web", "--wait"]).ok();
    controller.kill();
    set(&ns, "4");
    assert_says(&tenant.run(&["status", "--wait", "--timeout=1s"]).failed(), &["Deployment/web is Unknown"]);
    ns.apply(deployment("new", 0).annotated("example.com/auto", "true"));
    assert_says(
        &tenant.run(&["status", "deploy/new", "--wait", "--timeout=0s"]).failed(),
        &["Deployment/new is Unknown"],
    );
}

#[test]
fn a_report_is_written_only_when_it_differs_and_goes_with_the_last_target() {
    let ns = Namespace::new("report");
    set(&ns, "1");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    let controller = ns.controller().start();
    let current = || ns.list("ReloadReport").pop().filter(|report| report["status"]["summary"]["current"] == 1);
    let report = eventually("a report", || current().ok_or_else(String::new));
    let name = text(&report["metadata"]["name"]);

    let controller = controller.stop().start();
    ns.apply(secret("unused", &[("k", "1")]));
    ns.patch("Deployment", "web", json!({"spec": {"replicas": 2}}));
    ns.running("web", 2);
    ns.patch("ReloadReport", name, json!({"status": {"summary": {"current": 7}}}));
    until("the edit to be undone", || current().is_some());
    ns.delete("ReloadReport", name);
    until("the report to return", || current().is_some());
    until("the audit log to have three writes", || report_writes(&controller) >= 3);
    assert_eq!(report_writes(&controller), 3);

    ns.delete("Deployment", "web");
    until("the report to go", || ns.list("ReloadReport").is_empty());
}

#[test]
fn without_the_right_to_reports_it_reloads_and_warns_once() {
    let ns = Namespace::new("report-refused");
    set(&ns, "1");
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let launch = ns.controller();
    let identity = Identity::new(&launch.state, "earlier-roles");
    let groups = ["", "apps", "batch", "coordination.k8s.io", "events.k8s.io", "apiextensions.k8s.io"];
    identity.grant(json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]));
    let controller = launch.identity(&identity).start();
    set(&ns, "2");
    pods.replaced().assert_data("db/password", "2");
    until("a second refusal", || {
        controller.requests().iter().filter(|sent| sent.resource == "reloadreports").count() > 1
    });
    controller.state("web", "Current");
    let log = controller.log();
    assert_eq!(log.lines().filter(|line| line.contains("WARN") && line.contains("ReloadReport")).count(), 1, "{log}");
}

#[test]
fn installations_share_the_crd_and_the_view_role_reads_reports() {
    let cluster = Cluster::start_with(&Options { nodes: Nodes::Absent, ..Options::default() });
    let [first, second, third] = ["first", "second", "third"].map(|name| cluster.namespace_named(name));
    let folder = chart::folder();
    let helm = |ns: &Namespace, args: &[&str]| ns.helm(&[args, &["release", folder.to_str().unwrap()]].concat()).ok();
    let crd = || first.find("CustomResourceDefinition", "reloadreports.operator-reloader.io");
    helm(&third, &["install", "--set=scope.namespaces={third}"]);
    assert!(crd().is_none());
    assert_says(&User::tenant(&third).run(&["status"]).failed(), &["ReloadReport CRD"]);

    // As an upgrade that reuses the values of a chart without reports.
    helm(&first, &["install", "--set=reports=null"]);
    helm(&second, &["install"]);
    helm(&first, &["upgrade"]);
    first.helm(&["uninstall", "release"]).ok();
    helm(&second, &["upgrade"]);
    assert!(crd().is_some());

    let viewer = Identity::new(&Namespace::new("viewer"), "viewer");
    let shared = Namespace::new("view-role");
    for role in chart::render("view-role", &shared.name, &json!({})) {
        if role["kind"] == "ClusterRole" && text(&role["metadata"]["name"]).ends_with(":view") {
            shared.apply(role);
        }
    }
    shared.kubectl(&["create", "rolebinding", "view", "--clusterrole=view", "--user", &viewer.user]).ok();
    until("view to include reports", || viewer.may("list", "operator-reloader.io", "reloadreports", &shared.name));
    assert!(!viewer.may("update", "operator-reloader.io", "reloadreports", &shared.name));
}
