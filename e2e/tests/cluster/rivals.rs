//! Beside a second controller or stakater/Reloader, and moving over from Reloader as the docs say.

use e2e::chart;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

use crate::install::{install, with_flags_of};

const LAST_RELOADED: &str = "reloader.stakater.com/last-reloaded-from";

fn set(ns: &Namespace, value: &str) {
    ns.apply(secret("db", &[("password", value)]));
}

#[test]
fn a_second_controller_is_named_while_it_runs_and_its_leftovers_break_nothing() {
    let ns = Namespace::new("stray");
    set(&ns, "1");
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let (controller, tenant) = (ns.controller().start(), User::tenant(&ns));
    let as_admin = |args: &[&str]| {
        e2e::controller::command().env("KUBECONFIG", ns.cluster.kubeconfig()).args(args).args(["-n", &ns.name]).run()
    };
    let stray = ns.controller().instance("laptop").start();
    controller.logged(&["WARN", "another controller", "/laptop", "Deployment/web"]);
    stray.logged(&["WARN", "another controller", &controller.launch.instance]);
    until("status to name it", || tenant.run(&["status"]).stderr.contains("another controller"));

    stray.stop();
    set(&ns, "2");
    for output in [as_admin(&["status", "--wait"]), tenant.run(&["status", "--wait"])] {
        assert!(!output.stderr.contains("several"), "{output:?}");
        output.ok();
    }
    pods.replaced_once(&controller).assert_data("db/password", "2");
    until("the warning to end", || as_admin(&["status"]).stderr.is_empty());
}

#[test]
fn reloaders_patch_of_a_target_is_named_in_the_log_and_in_status() {
    let ns = Namespace::new("beside-reloader");
    set(&ns, "1");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    let controller = ns.controller().start();
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {LAST_RELOADED: "{}"}}}}});
    ns.kubectl(&["patch", "deployment/web", "--field-manager=Reloader", "--patch", &patch.to_string()]).ok();
    controller.logged(&["WARN", "stakater/Reloader patched", "/web"]);
    until("status to name it", || controller.cli(&["status"]).stderr.contains("stakater/Reloader patched"));
}

/// The example values of the migration guide.
fn documented_values() -> Value {
    let guide = std::fs::read_to_string(e2e::repository().join("docs/migrating.md")).unwrap();
    chart::documents(guide.split("```").find_map(|block| block.strip_prefix("yaml\n# values.yaml")).unwrap()).remove(0)
}

#[test]
fn it_installs_beside_a_reloader_that_has_overridden_its_name() {
    let ns = Namespace::new("migrate-name");
    // Another test could otherwise create it between the chart's lookup and Helm's check.
    ns.cluster.install_crd(&chart::documents(&chart::file("files/reloadreports.yaml"))[0]);
    crate::deploy_tools::helm_upgrade(&ns, &[object("v1", "ServiceAccount", "reloader"), deployment("reloader", 0)]);
    let values = documented_values().with(json!({"replicaCount": 0}));
    let refusal = install(&ns, &values.clone().with(json!({"fullnameOverride": "reloader"})), &[]).failed();
    assert_says(&refusal, &["leave out fullnameOverride"]);
    install(&ns, &values, &[]).ok();
    ns.helm(&["uninstall", "app"]).ok();
    assert_eq!(ns.list("Deployment").len(), 1);
}

#[test]
fn an_operator_that_keeps_only_reloaders_annotation_keeps_the_documented_stamp() {
    let ns = Namespace::new("migrate-stamp");
    let kind = OwnerKind { kept_annotation: Some(LAST_RELOADED), ..OwnerKind::new("keeper.example.com", "Widget") };
    ns.cluster.operate(kind.clone());
    set(&ns, "1");
    ns.apply(kind.owning("db", stateful_set("db", 2).auto().uses_secret("db")));
    let pods = ns.running("db", 2);
    let settings = json!({"settings": {"stampKey": documented_values()["settings"]["stampKey"], "delay": "500ms"}, "fullnameOverride": ns.name});
    let launch = ns.controller();
    let objects = chart::render("test", &launch.state.name, &settings);
    let controller = with_flags_of(launch, chart::only(&objects, "Deployment")).start();
    set(&ns, "2");
    pods.replaced_once(&controller).assert_data("db/password", "2");
    controller.state("db", "Current");
    assert_eq!(controller.writes(), ["statefulsets/db"]);
}
