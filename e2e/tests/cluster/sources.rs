//! A source is rewritten, deleted, missing or new.

use e2e::prelude::*;

/// The StatefulSet `db` of two pods, which reads `password` from the Secret `login`.
fn database(hint: &str) -> (Namespace, Pods, Controller) {
    let ns = Namespace::new(hint);
    ns.apply(login("old"));
    ns.apply(config_map("tuning", &[("pool", "1")]));
    let pods = ns.run(stateful_set("db", 2).auto().uses_secret_key("login", "password").uses_config_map("tuning"));
    let controller = ns.controller().start();
    (ns, pods, controller)
}

fn login(password: &str) -> Value {
    secret("login", &[("password", password)])
}

#[test]
fn a_secret_that_returns_with_new_values_reloads_once() {
    let (ns, pods, controller) = database("recreated");
    ns.delete("Secret", "login");
    controller.settle();
    pods.assert_kept();

    ns.apply(login("new"));
    let pods = pods.replaced_once(&controller);

    ns.delete("Secret", "login");
    ns.apply(login("at once"));
    pods.replaced_once(&controller).assert_data("login/password", "at once");
}

#[test]
fn a_secret_that_returns_with_the_same_values_restarts_nothing() {
    let (ns, pods, controller) = database("returned");
    ns.delete("Secret", "login");
    controller.settle();
    ns.apply(login("old"));
    controller.settle();
    pods.assert_kept();
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn metadata_equal_data_and_unused_keys_restart_nothing() {
    let (ns, pods, controller) = database("no-change");
    ns.apply(login("old").labelled("team", "storage").annotated("note", "audited"));
    ns.patch("Secret", "login", json!({"stringData": {"password": "old", "unused": "new"}}));
    controller.settle();
    pods.assert_kept();
}

#[test]
fn binary_data_and_a_removed_key_are_changes() {
    let (ns, pods, controller) = database("binary");
    ns.patch("ConfigMap", "tuning", json!({"binaryData": {"blob": "AP8="}}));
    let pods = pods.replaced_once(&controller);
    ns.patch("ConfigMap", "tuning", json!({"data": {"pool": null}}));
    pods.replaced_once(&controller);
}

#[test]
fn a_reload_is_held_while_a_required_source_is_missing() {
    let (ns, pods, controller) = database("missing-source");
    ns.delete("Secret", "login");
    ns.apply(config_map("tuning", &[("pool", "2")]));
    assert!(ns.event("db", "ReloadHeld", "MissingSource").contains("login"));
    controller.settle();
    pods.assert_kept();

    ns.apply(login("old"));
    pods.replaced_once(&controller).assert_data("tuning/pool", "2");
}

#[test]
fn a_reload_is_held_while_a_required_key_is_missing() {
    let (ns, pods, controller) = database("missing-key");
    ns.apply(secret("login", &[("passwrod", "new")]));
    assert!(ns.event("db", "ReloadHeld", "MissingSource").contains("password"));
    controller.settle();
    pods.assert_kept();

    ns.apply(login("new"));
    pods.replaced_once(&controller).assert_data("login/password", "new");
}

#[test]
fn a_new_source_reloads_the_pods_that_started_without_it_and_not_those_that_waited() {
    let ns = Namespace::new("appears");
    ns.apply(deployment("waiting", 1).auto().uses_secret("late"));
    let optional =
        ns.run(deployment("optional", 1).auto().env_from(json!({"secretRef": {"name": "late", "optional": true}})));
    let named = ns.run(deployment("named", 1).annotated(RELOAD_SECRET, "late"));
    let pattern = ns.run(deployment("pattern", 1).annotated(RELOAD_SECRET, "la.*"));
    until("the waiting pod", || !ns.pods("waiting").is_empty());
    let controller = ns.controller().start();

    ns.apply(secret("late", &[("token", "here")]));

    let reloaded = [optional.replaced(), named.replaced(), pattern.replaced()];
    ns.running("waiting", 1);
    controller.settle();
    reloaded.iter().for_each(Pods::assert_kept);
    assert_eq!(ns.history("waiting").len(), 1);
}

#[test]
fn a_paused_deployment_is_held_until_it_resumes() {
    let ns = Namespace::new("paused");
    ns.apply(login("old"));
    let pods = ns.run(deployment("web", 1).auto().uses_secret("login"));
    ns.patch("Deployment", "web", json!({"spec": {"paused": true}}));
    let controller = ns.controller().start();

    ns.apply(login("new"));
    ns.event("web", "ReloadHeld", "Paused");
    assert_eq!(controller.writes(), [""; 0]);

    ns.patch("Deployment", "web", json!({"spec": {"paused": false}}));
    pods.replaced_once(&controller);
}

#[test]
fn no_reload_starts_until_the_revisions_agree() {
    const REVISION: &str = "operator-reloader.io/revision";
    let ns = Namespace::new("revision");
    ns.apply(login("old").annotated(REVISION, "1"));
    ns.apply(config_map("app", &[("host", "old")]).annotated(REVISION, "1"));
    let pods = ns.run(deployment("web", 1).auto().uses_secret("login").uses_config_map("app"));
    let controller = ns.controller().start();

    ns.apply(config_map("app", &[("host", "new")]).annotated(REVISION, "2"));
    ns.event("web", "ReloadHeld", "RevisionMismatch");
    controller.settle();
    pods.assert_kept();

    ns.apply(login("new").annotated(REVISION, "2"));
    pods.replaced_once(&controller).assert_data("app/host", "new").assert_data("login/password", "new");
}
