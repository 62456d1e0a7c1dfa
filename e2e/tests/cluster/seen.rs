//! `Current` means that the pods were seen to hold the present data.

use std::net::TcpListener;

use e2e::kubelet::BROKEN;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::proxy::{Fault, Proxy};

const ADMISSION: &str = "admissionregistration.k8s.io";
const STAGE: &str = "operator-reloader.io/stage";
const HOLD: &str = "operator-reloader.io/hold";

fn rotate(ns: &Namespace, password: &str) {
    ns.apply(secret("db", &[("password", password)]));
}

fn user(name: &str) -> Value {
    deployment(name, 1).auto().uses_secret("db")
}

#[test]
fn a_pod_that_started_while_a_write_was_in_admission_is_replaced() {
    let ns = Namespace::new("early-date");
    rotate(&ns, "old");
    // The pods are then listed before the stamp is due, which is when a date could clear one.
    let first = ns.run(user("web").annotated("operator-reloader.io/delay", "4s"));
    let controller = ns.controller().start();
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = json!({
        "name": "dead.example.com",
        "clientConfig": {"url": format!("https://{}", dead.local_addr().unwrap())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["UPDATE"]}],
        "matchConditions": [{"name": "db", "expression": "object.metadata.name == 'db'"}],
        "failurePolicy": "Ignore", "timeoutSeconds": 15, "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let configuration = object(&format!("{ADMISSION}/v1"), "ValidatingWebhookConfiguration", &ns.name);
    ns.apply(configuration.with(json!({"webhooks": [webhook]})));
    let_dates_differ();

    let second = std::thread::scope(|scope| {
        scope.spawn(|| rotate(&ns, "new"));
        let _call = dead.accept().unwrap();
        let_dates_differ();
        let_dates_differ();
        first.delete();
        let second = first.replaced();
        second.assert_data("db/password", "old");
        second
    });
    second.replaced_once(&controller).assert_data("db/password", "new");
}

#[test]
fn pods_that_were_stale_at_the_install_are_unverified_until_they_are_restarted() {
    let ns = Namespace::new("unverified");
    rotate(&ns, "old");
    let stale = ns.run(user("stale"));
    let_dates_differ();
    rotate(&ns, "new");
    let fresh = ns.run(user("fresh"));
    let controller = ns.controller().start();

    let row = controller.state("stale", "Unknown/Unverified");
    assert!(text(&row["message"]).contains(&format!("restart -n {} deployment/stale", ns.name)), "{row}");
    assert_eq!(row["stalePods"], json!([stale.pods[0].name]));
    let lists = controller.requests().into_iter().filter(|sent| sent.resource == "pods").count();
    assert_eq!(lists, 1, "a first start lists a namespace's pods once");
    fresh.stay_current(&controller);
    controller.cli(&["status", "deployment/stale", "--wait", "--timeout=3s"]).failed();
    let controller = controller.kill().start();
    controller.state("stale", "Unknown/Unverified");
    assert!(controller.writes().is_empty() && ns.events("stale").is_empty());
    stale.assert_kept();

    controller.cli(&["restart", "deployment/stale"]).ok();
    stale.replaced().assert_data("db/password", "new").stay_current(&controller);
}

#[test]
fn a_label_on_the_secret_of_a_workload_that_no_controller_saw_restarts_nothing() {
    let ns = Namespace::new("late-date");
    let launch = ns.controller().start().stop();
    rotate(&ns, "old");
    let pods = ns.run(user("web"));
    let_dates_differ();
    ns.apply(secret("db", &[("password", "old")]).labelled("chart", "2"));

    let controller = launch.start();
    controller.state("web", "Unknown/Unverified");
    controller.settle();
    pods.assert_kept();
}

/// A control plane whose admission adds the Secret `env` to each pod's environment, and mounts the Secret `file`.
pub fn injecting(hint: &str) -> Namespace {
    let additions = [
        ("/spec/containers/0/envFrom", json!([{"secretRef": {"name": "env"}}])),
        ("/spec/containers/0/volumeMounts", json!([{"name": "file", "mountPath": "/file"}])),
        ("/spec/volumes", json!([{"name": "file", "secret": {"secretName": "file"}}])),
    ];
    let ns = e2e::admission::injecting(hint, None, &additions);
    for name in ["env", "file"] {
        ns.apply(secret(name, &[("k", "1")]));
    }
    ns
}

#[test]
fn an_injected_environment_reloads_and_an_injected_file_only_if_it_is_named() {
    let ns = injecting("injected");
    let early = ns.run(deployment("early", 2).auto());
    let controller = ns.controller().start();
    let late = ns.run(deployment("late", 1).auto().annotated(RELOAD_SECRET, "file"));
    controller.settle();
    [&early, &late].into_iter().for_each(|pods| pods.stay_current(&controller));

    ns.apply(secret("file", &[("k", "2")]));
    let late = late.replaced_once(&controller);
    late.assert_data("file/k", "2");
    early.assert_kept();

    let launch = controller.stop();
    ns.apply(secret("env", &[("k", "2")]));
    let controller = launch.start();
    for pods in [early, late] {
        pods.replaced().assert_data("env/k", "2").stay_current(&controller);
    }
}

#[test]
fn a_key_that_only_the_second_pod_of_a_strimzi_pod_set_mounts_asks_for_a_roll() {
    let kind = OwnerKind::new("core.strimzi.io", "StrimziPodSet");
    // Other tests install the real CRD.
    let ns = Cluster::start().namespace("pod-set");
    ns.cluster.install_crd(&kind.crd());
    let keys = |second: &str| ns.apply(secret("keys", &[("broker-0", "1"), ("broker-1", second)]));
    keys("1");
    let pod = |name: &str| {
        let volume = json!({"secret": {"secretName": "keys", "items": [{"key": name, "path": "key"}]}});
        let spec = deployment("set", 1).mounts("keys", volume)["spec"]["template"]["spec"].take();
        object("v1", "Pod", name).labelled("app", "set").with(json!({"spec": spec}))
    };
    let spec = json!({"selector": {"matchLabels": {"app": "set"}}, "pods": [pod("broker-0"), pod("broker-1")]});
    let set = ns.apply(kind.named("set").auto().with(json!({"spec": spec})));
    let create = || items(&spec["pods"]).iter().for_each(|pod| drop(ns.apply(pod.clone().owned_by(&set))));
    create();
    let pods = ns.running("set", 2);
    let controller = ns.controller().start();

    keys("2");
    // Strimzi replaces each pod of a set that carries this annotation.
    let is_asked =
        || ns.get("StrimziPodSet", "set")["metadata"]["annotations"]["strimzi.io/manual-rolling-update"] == "true";
    until("the request for a roll", is_asked);
    pods.delete();
    until("the pods to go", || ns.pods("set").is_empty());
    create();
    let pods = ns.running("set", 2);
    assert!(pods.pods.iter().any(|pod| pod.data.get("keys/broker-1").is_some_and(|value| value == "2")));
    pods.stay_current(&controller);
}

#[test]
fn a_deploy_whose_new_pod_never_starts_keeps_the_next_stage_waiting() {
    let ns = Namespace::new("deployed-stage");
    rotate(&ns, "old");
    let first = |image: &str| {
        let mut first = stateful_set("first", 1).auto().uses_secret("db").annotated(STAGE, "1").annotated(DELAY, "1h");
        first["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        first
    };
    let (old, second) = (ns.run(first("app:1")), ns.run(user("second").annotated(STAGE, "2")));
    let controller = ns.controller().start();

    rotate(&ns, "new");
    ns.apply(first(BROKEN));
    until("the old pod to go", || old.left() == 0 && old.created_since() > 0);
    ns.annotate("StatefulSet", "first", DELAY, "1s");
    controller.state("first", "Rolling/TemplateChanged");
    controller.settle();
    controller.state("second", "Held/Stage");
    second.assert_kept();

    // A StatefulSet does not replace a pod that never got ready.
    ns.patch("StatefulSet", "first", json!({"spec": {"template": first("app:2")["spec"]["template"]}}));
    until("the StatefulSet's controller to see that", || {
        let set = ns.get("StatefulSet", "first");
        set["status"]["observedGeneration"] == set["metadata"]["generation"]
    });
    ns.delete("Pod", "first-0");
    second.replaced().assert_data("db/password", "new");
    assert_eq!(controller.writes(), ["deployments/second"]);
}

#[test]
fn a_held_change_survives_an_overwritten_key() {
    let ns = Namespace::new("overwritten-key");
    rotate(&ns, "old");
    ns.apply(secret("other", &[("k", "1")]));
    let (pods, other) =
        (ns.run(user("web").annotated(HOLD, "true")), ns.run(deployment("other", 1).auto().uses_secret("other")));
    let controller = ns.controller().start();
    rotate(&ns, "new");
    controller.state("web", "Held/Hold");
    controller.settle();

    let (state, name) = (&controller.launch.state, format!("{}-key", controller.launch.instance));
    let mut key = state.get("Secret", &name);
    key["data"] = secret("", &[("key", "a key that a sync has put there")])["data"].take();
    if state.api().attempt(e2e::api::Verb::Replace, &state.path("Secret", &name), &key).is_err() {
        state.delete("Secret", &name);
        state.apply(secret(&name, &[]).with(json!({"data": key["data"]})));
    }
    let controller = controller.kill().start();
    controller.state("web", "Held/Hold");
    ns.annotate("Deployment", "web", HOLD, None);
    pods.replaced().assert_data("db/password", "new");
    other.stay_current(&controller);
}

#[test]
fn a_pod_that_started_on_a_value_that_came_and_went_while_no_controller_ran_is_unverified() {
    let ns = Namespace::new("undone-unseen");
    rotate(&ns, "good");
    let [kept, first] = ["kept", "unlucky"].map(|name| ns.run(user(name)));
    let launch = ns.controller().start().stop();
    let_dates_differ();
    rotate(&ns, "bad");
    first.delete();
    let unlucky = first.replaced();
    unlucky.assert_data("db/password", "bad");
    let_dates_differ();
    rotate(&ns, "good");

    let controller = launch.start();
    assert_eq!(controller.state("unlucky", "Unknown/Unverified")["stalePods"], json!([unlucky.pods[0].name]));
    kept.stay_current(&controller);
    assert!(controller.writes().is_empty());
}

#[test]
fn a_pod_that_started_on_a_value_that_came_and_went_between_two_reads_is_unverified() {
    let ns = Namespace::new("undone-unread");
    rotate(&ns, "good");
    let [kept, first] = ["kept", "unlucky"].map(|name| ns.run(user(name)));
    let proxy = Proxy::start(&ns.cluster);
    let controller = ns.controller().server(&proxy.url).start();
    proxy.inject(|call| call.path.ends_with("/secrets/db").then_some(Fault::ServerError));
    rotate(&ns, "bad");
    first.delete();
    let unlucky = first.replaced();
    unlucky.assert_data("db/password", "bad");
    let_dates_differ();
    rotate(&ns, "good");

    proxy.heal();
    assert_eq!(controller.state("unlucky", "Unknown/Unverified")["stalePods"], json!([unlucky.pods[0].name]));
    kept.stay_current(&controller);
    assert!(controller.writes().is_empty());
}
