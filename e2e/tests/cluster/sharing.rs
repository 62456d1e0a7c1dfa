//! A source in another namespace is a trigger, with its consent or an administrator's, and nothing more.

use e2e::controller::Launch;
use e2e::kubelet::START_MILLIS;
use e2e::prelude::*;
use e2e::user::User;

use crate::policies::PolicyDir;

const SHARED_WITH: &str = "operator-reloader.io/shared-with";
const STAGE: &str = "operator-reloader.io/stage";

fn anchor(value: &str) -> Value {
    secret("anchor", &[("private-key-name", value)])
}

fn naming(name: &str, home: &Namespace, source: &str) -> Value {
    deployment(name, 1).annotated(RELOAD_SECRET, &format!("{}/{source}", home.name))
}

fn watching(ns: &Namespace, others: &[&Namespace]) -> Launch {
    let others: Vec<&str> = others.iter().map(|other| other.name.as_str()).collect();
    ns.controller().arg(format!("--namespaces={},{}", ns.name, others.join(",")))
}

#[test]
fn a_shared_source_restarts_its_users_and_tells_them_nothing_else() {
    let (ns, mesh) = (Namespace::new("team-shared"), Namespace::new("mesh"));
    let share = |value: &str| mesh.apply(anchor(value).annotated(SHARED_WITH, "other, team-*"));
    share("1");
    let pods = ns.run(naming("web", &mesh, "anchor"));
    let controller = watching(&ns, &[&mesh]).start();

    share("2");
    let pods = pods.replaced_once(&controller);
    mesh.delete("Secret", "anchor");
    let when_deleted = controller.state("web", "Failed/SourceUnreadable");
    share("3");
    let pods = pods.replaced_once(&controller);
    ns.event("web", "Reloaded", &format!("Secret/{}/anchor changed", mesh.name));
    controller.state("web", "Current");
    let seen = json!([ns.events("web"), ns.list("ReloadReport")]).to_string();
    assert!(!seen.contains("private-key-name"), "{seen}");

    // Consent is withdrawn with the next value, and given again without one.
    let file = crate::old_value::old_value_file(&anchor("4").to_string());
    mesh.kubectl(&["replace", "--filename", file.path().to_str().unwrap()]).ok();
    controller.cli(&["status", "deploy/web", "--wait", "--timeout=2s"]).failed();
    let controller = controller.kill().start();
    assert_eq!(controller.state("web", "Failed/SourceUnreadable")["message"], when_deleted["message"]);
    let gate = crate::revocation::as_admin(&ns, &["scan", "secret/anchor", "-A", "--wait", "--timeout=0s"]);
    assert!(gate.failed().contains(&format!("Deployment {}/web", ns.name)));
    pods.assert_kept();
    mesh.annotate("Secret", "anchor", SHARED_WITH, "other, team-*");
    controller.state("web", "Unknown/Unverified");
    assert_eq!(pods.created_since(), 0);
    share("5");
    pods.replaced_once(&controller);
}

#[test]
fn consent_for_a_source_that_is_older_than_the_pods_raises_no_doubt() {
    let (ns, mesh) = (Namespace::new("late-consent"), Namespace::new("mesh"));
    mesh.apply(anchor("1"));
    e2e::wait::next_second();
    let pods = ns.run(naming("web", &mesh, "anchor"));
    let controller = watching(&ns, &[&mesh]).start();
    ns.event("web", "InvalidAnnotation", "shared-with");

    mesh.annotate("Secret", "anchor", SHARED_WITH, ns.name.as_str());

    pods.stay_current(&controller);
}

#[test]
fn an_unshared_source_and_an_absent_one_look_alike() {
    let (ns, vault) = (Namespace::new("prying"), Namespace::new("vault"));
    let write = |value: &str| vault.apply(secret("present", &[("k", value)]).annotated(SHARED_WITH, "others-*"));
    write("1");
    let all = ["present", "missing"].map(|name| ns.run(naming(name, &vault, name)));
    let controller = watching(&ns, &[&vault]).start();
    let tenant = User::tenant(&ns);
    let view = |name: &str| {
        let note = ns.event(name, "InvalidAnnotation", "shared-with");
        let explained = tenant.run(&["explain", &format!("deployment/{name}")]).ok();
        let explained: Vec<&str> =
            explained.split_whitespace().filter(|word| !word.contains(&format!("{name}-"))).collect();
        format!("{note} {} {}", controller.state(name, "Current"), explained.join(" ")).replace(name, "NAME")
    };
    assert_eq!(view("present"), view("missing"));
    controller.settle();
    let row =
        || items(&ns.list("ReloadReport")[0]["status"]["targets"]).iter().find(|row| row["name"] == "present").cloned();
    let before = row().expect("a row");

    write("2");
    all.iter().for_each(|pods| pods.stay_current(&controller));
    assert_eq!((row(), ns.events("present").len()), (Some(before), 1));
    assert!(controller.requests().iter().all(|sent| sent.name != "present" || sent.resource != "secrets"));
}

#[test]
fn a_source_outside_the_scope_is_reported() {
    let (ns, outside) = (Namespace::new("scoped"), Namespace::new("outside"));
    outside.apply(anchor("1").annotated(SHARED_WITH, "*"));
    ns.run(naming("web", &outside, "anchor"));
    let controller = ns.controller().start();
    let row = controller.state("web", "Failed/SourceUnreadable");
    assert!(text(&row["message"]).contains("does not watch its namespace"), "{row}");
}

#[test]
fn a_policy_needs_no_consent_and_only_its_stages_order_namespaces() {
    let [late, early, tenant, mesh] = ["late", "early", "tenant", "mesh"].map(Namespace::new);
    mesh.apply(anchor("1"));
    let first = early.run(deployment("first", 1).pod_annotated(START_MILLIS, "3000"));
    let second = late.run(deployment("second", 1));
    // A tenant's own stage, on a target that never moves, holds nobody elsewhere.
    tenant.run(deployment("stuck", 1).annotated(STAGE, "0").annotated("operator-reloader.io/hold", "true"));
    let folder = PolicyDir::new(json!([
        {"match": {"name": "first"}, "annotations": {STAGE: "1"}},
        {"match": {"name": "second"}, "annotations": {STAGE: "2"}},
        {"match": {"name": "s*d"}, "annotations": {RELOAD_SECRET: format!("{}/anchor", mesh.name)}},
        {"match": {"name": "*st*"}, "annotations": {RELOAD_SECRET: format!("{}/anchor", mesh.name)}},
    ]));
    let _controller = watching(&late, &[&early, &tenant, &mesh]).arg(folder.flag()).start();

    mesh.apply(anchor("2"));
    until("the later stage's rollout", || {
        let has_begun = second.created_since() > 0;
        assert!(!has_begun || first.left() == 0, "it restarts beside a stale pod of the earlier stage");
        has_begun
    });
    second.replaced();
    assert!(!late.event("second", "ReloadHeld", "another namespace").contains("Deployment/first"));
}

#[test]
fn explain_knows_that_a_policys_stage_orders_other_namespaces() {
    let (mesh, shop) = (Namespace::new("staged-home"), Namespace::new("staged-user"));
    mesh.apply(anchor("1"));
    mesh.run(deployment("first", 1).auto().uses_secret("anchor"));
    shop.run(deployment("second", 1));
    let folder = PolicyDir::new(json!([
        {"match": {"name": "first"}, "annotations": {STAGE: "1"}},
        {"match": {"name": "second"}, "annotations": {STAGE: "2", RELOAD_SECRET: format!("{}/anchor", mesh.name)}},
    ]));
    let controller = watching(&mesh, &[&shop]).arg(folder.flag()).start();
    for subject in ["deploy/first", "secret/anchor"] {
        let explained = controller.cli(&["explain", subject]).ok();
        assert!(explained.to_lowercase().contains("stage") && !explained.contains("no effect"), "{explained}");
    }
}

#[test]
fn no_pod_spec_reaches_into_another_namespace() {
    let (ns, vault) = (Namespace::new("prying-volume"), Namespace::new("vault"));
    vault.apply(secret("hidden", &[("k", "1")]));
    let name = format!("{}/hidden", vault.name);
    let volumes = json!([
        {"name": "direct", "secret": {"secretName": name, "optional": true}},
        {"name": "projected", "projected": {"sources": [{"secret": {"name": name, "optional": true}}]}},
    ]);
    let mounts = ["direct", "projected"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    let spec = json!({"volumes": volumes, "containers": [{"name": "app", "image": "app:1", "volumeMounts": mounts}]});
    let pods = ns.run(deployment("web", 1).auto().with(json!({"spec": {"template": {"spec": spec}}})));
    let controller = watching(&ns, &[&vault]).start();

    vault.apply(secret("hidden", &[("k", "2")]));

    pods.stay_current(&controller);
    assert!(controller.requests().iter().all(|sent| sent.name != "hidden"));
    assert!(!json!(ns.list("ReloadReport")).to_string().contains("hidden"));
}

#[test]
fn the_users_of_a_shared_source_wait_for_the_targets_of_its_own_namespace() {
    let (ns, mesh) = (Namespace::new("team-meshed"), Namespace::new("mesh"));
    let share = |value: &str| mesh.apply(anchor(value).annotated(SHARED_WITH, "team-*"));
    share("1");
    let injector = deployment("injector", 1).auto().uses_secret("anchor").pod_annotated(START_MILLIS, "3000");
    let (injector, meshed) = (mesh.run(injector), ns.run(naming("web", &mesh, "anchor")));
    let _controller = watching(&ns, &[&mesh]).start();

    share("2");
    until("a new meshed pod", || meshed.created_since() > 0);
    assert_eq!(injector.left(), 0, "the old injector could have handed out the old roots");
    meshed.replaced();
}
