//! Pods are replaced through the resource that owns them. Each scenario runs against the stand-in operator and,
//! when its binary is given, the real one.

use e2e::owners::{alertmanager, prometheus, vmagent};
use e2e::prelude::*;

const TLS: &str = "prometheus-nodes-tls";

/// Rotates the Secret of an owner whose pods are `workloads`, and expects one patch, to `patched`.
fn secret_rotation(cluster: &Cluster, owner: Value, workloads: &[&str], patched: &str) {
    let ns = cluster.namespace("rotation");
    let replicas = owner["spec"]["replicas"].as_u64().unwrap() as usize;
    ns.apply(secret(TLS, &[("tls.crt", "old")]));
    ns.apply(owner.annotated(RELOAD_SECRET, TLS).with(json!({"spec": {"secrets": [TLS]}})));
    let old: Vec<_> = workloads.iter().map(|workload| ns.running(workload, replicas)).collect();
    let controller = ns.controller().start();

    ns.apply(secret(TLS, &[("tls.crt", "new")]));

    let new: Vec<_> = old.iter().map(Pods::replaced).collect();
    ns.event("main", "Reloaded", "");
    controller.settle();
    for pods in new {
        pods.assert_data("prometheus-nodes-tls/tls.crt", "new").assert_kept();
    }
    assert_eq!(controller.writes(), [patched]);
}

fn all_replicas_of_a_prometheus_are_replaced_once(cluster: &Cluster) {
    secret_rotation(cluster, prometheus("main", 3), &["prometheus-main"], "prometheuses/main");
}

fn all_replicas_of_an_alertmanager_are_replaced_once(cluster: &Cluster) {
    secret_rotation(cluster, alertmanager("main", 3), &["alertmanager-main"], "alertmanagers/main");
}

fn one_patch_serves_two_shards(cluster: &Cluster) {
    let sharded = prometheus("main", 2).with(json!({"spec": {"shards": 2}}));
    secret_rotation(cluster, sharded, &["prometheus-main", "prometheus-main-shard-1"], "prometheuses/main");
}

fn no_stamp_takes_the_last_ready_replica_of_a_prometheus(cluster: &Cluster) {
    let ns = cluster.namespace("last-replica");
    ns.apply(secret(TLS, &[("tls.crt", "old")]));
    ns.apply(prometheus("main", 2).auto().with(json!({"spec": {"secrets": [TLS]}})));
    let pods = ns.running("prometheus-main", 2);
    let controller = ns.controller().start();
    // It replays its log.
    ns.set_ready("prometheus-main-0", false);

    ns.apply(secret(TLS, &[("tls.crt", "new")]));
    controller.state("main", "Pending/Readiness");
    controller.settle();
    assert_eq!(controller.writes(), [""; 0]);
    pods.assert_kept();

    ns.set_ready("prometheus-main-0", true);
    pods.replaced().assert_data("prometheus-nodes-tls/tls.crt", "new");
}

fn a_paused_prometheus_is_held_until_it_resumes(cluster: &Cluster) {
    let ns = cluster.namespace("paused-owner");
    ns.apply(secret(TLS, &[("tls.crt", "old")]));
    ns.apply(prometheus("main", 1).auto().with(json!({"spec": {"secrets": [TLS]}})));
    let pods = ns.running("prometheus-main", 1);
    ns.patch("Prometheus", "main", json!({"spec": {"paused": true}}));
    let controller = ns.controller().start();

    ns.apply(secret(TLS, &[("tls.crt", "new")]));
    ns.event("main", "ReloadHeld", "Paused");
    assert_eq!(controller.writes(), [""; 0]);

    ns.patch("Prometheus", "main", json!({"spec": {"paused": false}}));
    pods.replaced_once(&controller);
}

fn removing_the_opt_in_from_a_prometheus_opts_it_out(cluster: &Cluster) {
    let ns = cluster.namespace("opt-out");
    ns.apply(secret(TLS, &[("tls.crt", "old")]));
    ns.apply(prometheus("main", 1).auto().with(json!({"spec": {"secrets": [TLS]}})));
    let pods = ns.running("prometheus-main", 1);
    let controller = ns.controller().start();

    ns.annotate("Prometheus", "main", AUTO, None);
    controller.settle();
    ns.apply(secret(TLS, &[("tls.crt", "new")]));

    controller.settle();
    pods.assert_kept();
    assert_eq!(controller.writes(), [""; 0]);
}

/// Makes the operator rewrite the Secret that it generates, which has the workload's name.
fn regenerating_restarts_nothing(controller: &Controller, kind: &str, pods: &Pods) {
    let ns = &controller.launch.namespace;
    let generated = || ns.get("Secret", &pods.workload)["data"].clone();
    let (data, writes) = (generated(), controller.writes());

    ns.patch(kind, "main", json!({"spec": {"externalLabels": {"region": "north"}}}));

    until("the operator to rewrite its Secret", || generated() != data);
    controller.settle();
    pods.assert_kept();
    assert_eq!(controller.writes(), writes);
}

fn generated_prometheus_configuration_restarts_nothing(cluster: &Cluster) {
    let ns = cluster.namespace("generated");
    ns.apply(prometheus("main", 1).auto().with(json!({"spec": {"serviceMonitorSelector": {}}})));
    let pods = ns.running("prometheus-main", 1);
    regenerating_restarts_nothing(&ns.controller().start(), "Prometheus", &pods);
}

fn a_vmagent_reloads_for_its_volume_and_not_for_its_generated_secret(cluster: &Cluster) {
    let ns = cluster.namespace("vmagent");
    ns.apply(config_map("relabel", &[("rules", "old")]));
    ns.apply(vmagent("main", 2).auto().with(json!({"spec": {
        "volumes": [{"name": "relabel", "configMap": {"name": "relabel"}}],
        "volumeMounts": [{"name": "relabel", "mountPath": "/etc/relabel"}],
    }})));
    let old = ns.running("vmagent-main", 2);
    assert!(ns.get("Deployment", "vmagent-main")["metadata"]["annotations"][AUTO].is_null());
    let controller = ns.controller().start();

    ns.apply(config_map("relabel", &[("rules", "new")]));

    let new = old.replaced_once(&controller);
    new.assert_data("relabel/rules", "new");
    assert_eq!(controller.writes(), ["vmagents/main"]);
    regenerating_restarts_nothing(&controller, "VMAgent", &new);
}

macro_rules! scenarios {
    ($($input:ident, $real:ident, $needs:literal: $($scenario:ident),+;)+) => {
        mod stand_in {
            $($(#[test]
            fn $scenario() {
                super::$scenario(&e2e::cluster::Cluster::shared());
            })+)+
        }
        mod real {
            $($(#[test]
            #[cfg_attr(not(all($input, e2e_crds)), ignore = $needs)]
            fn $scenario() {
                super::$scenario(&e2e::real::$real());
            })+)+
        }
    };
}

scenarios! {
    e2e_prometheus_operator, prometheus_operator, "needs E2E_PROMETHEUS_OPERATOR and E2E_CRDS":
        all_replicas_of_a_prometheus_are_replaced_once,
        all_replicas_of_an_alertmanager_are_replaced_once,
        one_patch_serves_two_shards,
        no_stamp_takes_the_last_ready_replica_of_a_prometheus,
        a_paused_prometheus_is_held_until_it_resumes,
        removing_the_opt_in_from_a_prometheus_opts_it_out,
        generated_prometheus_configuration_restarts_nothing;
    e2e_vm_operator, vm_operator, "needs E2E_VM_OPERATOR and E2E_CRDS":
        a_vmagent_reloads_for_its_volume_and_not_for_its_generated_secret;
}
