//! Which sources and annotations count under an operator. Each stand-in does what the operator's source does.

use e2e::owners::alertmanager;
use e2e::prelude::*;

use super::stand_in::{Operator, installed, loosely_owned, operate, pod_annotations, scene, set};

const HOLD: &str = "operator-reloader.io/hold";

#[track_caller]
pub fn assert_no_restart(controller: &Controller, pods: &Pods, change: impl FnOnce()) {
    let writes = controller.writes();
    change();
    controller.settle();
    pods.assert_kept();
    assert_eq!(controller.writes(), writes);
}

#[test]
fn the_root_certificate_in_cloudnative_pgs_own_token_volume_restarts_nothing() {
    let ns = scene("root-ca", &["db"]);
    let root = |value| drop(ns.apply(config_map("kube-root-ca.crt", &[("ca.crt", value)])));
    root("1");
    let cluster = installed(&ns, "postgresql.cnpg.io", "Cluster").named("pg").auto();
    let cluster = ns.apply(cluster.with(json!({"spec": {"instances": 1}})));
    let sources = json!([{"serviceAccountToken": {"path": "token"}},
                         {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}]);
    let like =
        deployment("pg", 1).uses_secret("db").mounts("kube-api-access", json!({"projected": {"sources": sources}}));
    let spec = like["spec"]["template"]["spec"].clone().with(json!({"serviceAccountName": "pg"}));
    let pod = object("v1", "Pod", "pg-1").labelled("cnpg.io/cluster", "pg").labelled("cnpg.io/podRole", "instance");
    ns.apply(pod.owned_by(&cluster).with(json!({"spec": spec})));
    let pods = ns.running("pg", 1);
    let controller = ns.controller().start();
    controller.recorded("pg");

    assert_no_restart(&controller, &pods, || root("2"));

    set(&ns, "db", "2");
    until("the request to restart", || controller.writes() == ["clusters/pg"]);
}

/// It merges the resource's annotations into the StatefulSet's.
fn rabbitmq(operator: &mut Operator, owner: &Value) {
    let template = &owner["spec"]["override"]["statefulSet"]["spec"]["template"];
    let workload = stateful_set("app", 1).uses_secret("db").with(pod_annotations(&template["metadata"]["annotations"]));
    operator
        .merge(workload.with(json!({"metadata": {"annotations": owner["metadata"]["annotations"]}})).owned_by(owner));
}

/// It merges them into the Deployment's and, with `spec.podAnnotations`, into the pod template's.
fn open_telemetry(operator: &mut Operator, owner: &Value) {
    let (own, for_pods) = (&owner["metadata"]["annotations"], &owner["spec"]["podAnnotations"]);
    let mut workload = deployment("app", 1).uses_secret("db").with(json!({"metadata": {"annotations": own}}));
    for annotations in [own, for_pods].into_iter().filter(|annotations| annotations.is_object()) {
        workload = workload.with(pod_annotations(annotations));
    }
    operator.merge(workload.owned_by(owner));
}

fn only_what_is_still_set_counts(group: &str, kind: &str, workload: &str, reconcile: fn(&mut Operator, &Value)) {
    let ns = scene("leftover", &["db"]);
    let owner = installed(&ns, group, kind).named("main").auto().annotated(HOLD, "true");
    let _operator = operate(&ns, owner.with(json!({"spec": {}})), reconcile);
    let pods = ns.running("app", 1);
    let controller = ns.controller().start();
    set(&ns, "db", "2");
    controller.state("main", "Held/Hold");

    ns.annotate(kind, "main", HOLD, None);
    let pods = pods.replaced_once(&controller);
    assert_eq!(ns.get(workload, "app")["metadata"]["annotations"][HOLD], "true", "the operator keeps its copy");

    ns.annotate(kind, "main", AUTO, None);
    controller.settle();
    assert_no_restart(&controller, &pods, || set(&ns, "db", "3"));

    // What a person puts on the workload is no copy.
    ns.annotate(workload, "app", RELOAD_SECRET, "db");
    controller.recorded("app");
    set(&ns, "db", "4");
    pods.replaced().assert_data("db/key", "4");
}

#[test]
fn what_is_removed_from_a_rabbitmq_cluster_is_gone() {
    only_what_is_still_set_counts("rabbitmq.com", "RabbitmqCluster", "StatefulSet", rabbitmq);
}

#[test]
fn what_is_removed_from_a_collector_is_gone() {
    only_what_is_still_set_counts("opentelemetry.io", "OpenTelemetryCollector", "Deployment", open_telemetry);
}

#[test]
fn a_thanos_ruler_reloads_for_its_remote_write_settings_and_not_for_its_rules() {
    let ns = scene("thanos", &[]);
    let ruler = installed(&ns, "monitoring.coreos.com", "ThanosRuler").named("main").auto();
    let _operator = operate(&ns, ruler.with(json!({"spec": {"remoteWrite": "1", "rules": "1"}})), |operator, ruler| {
        let (spec, settings, rules) = (&ruler["spec"], "thanos-ruler-main-config", "thanos-ruler-main-rulefiles-0");
        operator.apply(secret(settings, &[("key", text(&spec["remoteWrite"]))]).with(loosely_owned(ruler)));
        operator.apply(config_map(rules, &[("key", text(&spec["rules"]))]).owned_by(ruler));
        let workload = stateful_set("thanos-ruler-main", 1)
            .mounts("remote-write", json!({"secret": {"secretName": settings}}))
            .mounts("rules", json!({"configMap": {"name": rules}}));
        operator.apply(workload.with(pod_annotations(&spec["podMetadata"]["annotations"])).owned_by(ruler));
    });
    let pods = ns.running("thanos-ruler-main", 1);
    let controller = ns.controller().start();

    assert_no_restart(&controller, &pods, || {
        ns.patch("ThanosRuler", "main", json!({"spec": {"rules": "2"}}));
        until("the new rules", || ns.get("ConfigMap", "thanos-ruler-main-rulefiles-0")["data"]["key"] == "2");
    });
    ns.patch("ThanosRuler", "main", json!({"spec": {"remoteWrite": "2"}}));

    pods.replaced_once(&controller).assert_data("thanos-ruler-main-config/key", "2");
}

/// Each generation gets a Revision and a Deployment. The earlier ones stay, scaled to zero.
fn knative(operator: &mut Operator, service: &Value) {
    let (ns, generation) = (operator.ns.clone(), service["metadata"]["generation"].as_u64().unwrap());
    let named = |kind, name: &str| object("serving.knative.dev/v1", kind, name);
    let (template, name) = (&service["spec"]["template"], format!("hello-{generation}"));
    let configuration = operator.apply(named("Configuration", "hello").owned_by(service));
    let revision = operator.apply(named("Revision", &name).owned_by(&configuration));
    let status = json!({"status": {"observedGeneration": generation, "latestCreatedRevisionName": name}});
    for kind in
        ["Configuration", "Service.serving.knative.dev"].into_iter().filter(|_| service["status"] != status["status"])
    {
        ns.patch(kind, "hello/status", status.clone());
    }
    let workload = deployment(&name, 1).labelled("serving.knative.dev/revision", &name);
    operator.apply(workload.with(json!({"spec": {"template": template}})).owned_by(&revision));
    let earlier = format!("hello-{}", generation - 1);
    if !ns.pods(&earlier).is_empty() && ns.pods(&name).iter().any(|pod| pod.ready) {
        ns.patch("Deployment", &earlier, json!({"spec": {"replicas": 0}}));
    }
}

#[test]
fn only_the_sources_of_the_current_knative_revision_make_a_new_one() {
    let ns = scene("knative", &["first", "second"]);
    let [service, ..] =
        ["Service", "Configuration", "Revision"].map(|kind| installed(&ns, "serving.knative.dev", kind));
    let using = |name| {
        let spec = &deployment("", 1).uses_secret(name)["spec"]["template"]["spec"];
        service.named("hello").auto().with(json!({"spec": {"template": {"spec": spec}}}))
    };
    let _operator = operate(&ns, using("first"), knative);
    ns.running("hello-1", 1);
    let controller = ns.controller().start();
    ns.apply(using("second"));
    let pods = ns.running("hello-2", 1);
    controller.recorded("hello-2");

    assert_no_restart(&controller, &pods, || set(&ns, "first", "2"));
    set(&ns, "second", "2");

    ns.running("hello-3", 1).assert_data("second/key", "2");
    ns.event("hello", "Reloaded", "");
    controller.settle();
    assert_eq!(ns.list("Revision").len(), 3);
}

#[test]
fn perconas_own_copy_of_the_users_restarts_nothing() {
    let ns = scene("percona", &["internal-db-users", "mine"]);
    let owner = installed(&ns, "psmdb.percona.com", "PerconaServerMongoDB").named("db").auto();
    let _operator = operate(&ns, owner.with(json!({"spec": {"replsets": [{"name": "rs0"}]}})), |operator, owner| {
        let labels = json!({"app.kubernetes.io/component": "mongod", "app.kubernetes.io/replset": "rs0"});
        let workload = stateful_set("db-rs0", 1).uses_secret("internal-db-users").uses_secret("mine");
        let workload = workload.with(pod_annotations(&owner["spec"]["replsets"][0]["annotations"]));
        operator.apply(workload.with(json!({"metadata": {"labels": labels}})).owned_by(owner));
    });
    let pods = ns.running("db-rs0", 1);
    let controller = ns.controller().start();

    assert_no_restart(&controller, &pods, || set(&ns, "internal-db-users", "2"));

    set(&ns, "mine", "2");
    pods.replaced().assert_data("mine/key", "2");
}

#[test]
fn an_unmapped_operator_that_rewrites_its_own_source_on_each_rollout_makes_no_loop() {
    let ns = scene("echo", &["db"]);
    let owner = installed(&ns, "echo.e2e.test", "Echo").named("main").auto();
    let _operator = operate(&ns, owner.with(json!({"spec": {"mode": "1"}})), |operator, owner| {
        let newest = operator.ns.history("app").into_iter().rfind(|pod| pod.running).map(|pod| pod.name);
        let data = [("mode", text(&owner["spec"]["mode"])), ("pod", newest.as_deref().unwrap_or_default())];
        operator.apply(config_map("state", &data).owned_by(owner));
        operator.merge(deployment("app", 1).uses_secret("db").uses_config_map("state").owned_by(owner));
    });
    let pods = ns.running("app", 1);
    until("the operator to note the pod", || ns.get("ConfigMap", "state")["data"]["pod"] == pods.pods[0].name);
    let controller = ns.controller().arg("--brake-window=100s").start();

    // A change that the operator makes for a reason is delivered. The one that answers the rollout is tried once.
    ns.patch("Echo", "main", json!({"spec": {"mode": "2"}}));
    eventually("the loop to be seen", || {
        let held = controller.state("app", "Held/Flapping");
        text(&held["message"]).contains("map the owner").then_some(()).ok_or(held.to_string())
    });
    let last = ns.running_with("app", 1, "state/mode", "2");
    assert_eq!(pods.created_since(), 2);

    set(&ns, "db", "2");
    let pods = last.replaced_once(&controller);
    assert_no_restart(&controller, pods.assert_data("db/key", "2"), || ());
}

#[test]
fn hot_reload_spares_an_alertmanager_what_its_sidecar_reloads() {
    let ns = scene("hot-reload", &["watched", "unwatched"]);
    ns.apply(alertmanager("main", 1).auto().with(json!({"spec": {
        "secrets": ["watched"],
        "volumes": [{"name": "extra", "secret": {"secretName": "unwatched"}}],
        "volumeMounts": [{"name": "extra", "mountPath": "/etc/extra"}],
    }})));
    let pods = ns.running("alertmanager-main", 1);
    let controller = ns.controller().start();
    assert!(controller.cli(&["explain", "alertmanager/main"]).stdout.contains("operator-reloader.io/hot-reload"));
    set(&ns, "watched", "2");
    let pods = pods.replaced_once(&controller);

    ns.annotate("Alertmanager", "main", "operator-reloader.io/hot-reload", "true");
    controller.settle();
    assert_no_restart(&controller, &pods, || set(&ns, "watched", "3"));

    set(&ns, "unwatched", "2");
    pods.replaced().assert_data("unwatched/key", "2");
}
