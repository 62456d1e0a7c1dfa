//! Secrets Store CSI rotation. The test plays the driver, which keeps one status for each pod.

use e2e::operator::OwnerKind;
use e2e::prelude::*;

const DRIVER: &str = "secrets-store.csi.x-k8s.io";

fn kind(kind: &str) -> OwnerKind {
    OwnerKind { plural: format!("{}es", kind.to_lowercase()), ..OwnerKind::new(DRIVER, kind) }
}

fn namespace() -> Namespace {
    let ns = Namespace::new("csi");
    for name in ["SecretProviderClass", "SecretProviderClassPodStatus"] {
        // The driver writes `status` with the object itself.
        let mut crd = kind(name).crd();
        crd["spec"]["versions"][0]["subresources"].take();
        ns.cluster.install_crd(&crd);
    }
    ns
}

fn class(name: &str) -> Value {
    kind("SecretProviderClass").named(name).with(json!({"spec": {"provider": "vault"}}))
}

fn mounting(name: &str, replicas: usize, class: &str) -> Value {
    let volume = json!({"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": class}});
    deployment(name, replicas).mounts("store", json!({"csi": volume}))
}

/// Each status is owned by its pod, and so goes with it.
fn report(ns: &Namespace, pods: &Pods, class: &str, version: &str) {
    for pod in &pods.pods {
        let objects = json!([{"id": "secret/db", "version": version}, {"id": "secret/api", "version": "1"}]);
        ns
            .apply(kind("SecretProviderClassPodStatus").named(&format!("{}-{}-{class}", pod.name, ns.name)).with(json!({
            "metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}]},
            "status": {"podName": pod.name, "secretProviderClassName": class, "mounted": true, "objects": objects},
        })));
    }
}

#[test]
fn a_rotation_reported_by_many_pods_reloads_once() {
    let ns = namespace();
    ns.apply(class("vault"));
    let mut web = ns.run(mounting("web", 3, "vault").auto());
    report(&ns, &web, "vault", "1");
    let controller = ns.controller().arg("--enable-csi-integration").start();

    for version in ["2", "3"] {
        report(&ns, &web, "vault", version);
        web = web.replaced();
        report(&ns, &web, "vault", version);
        controller.settle();
        web.assert_kept();
    }
}

#[test]
fn a_pod_that_has_yet_to_report_a_rotation_does_not_undo_it() {
    let ns = namespace();
    ns.apply(class("vault"));
    ns.apply(mounting("early", 1, "vault").auto());
    ns.apply(mounting("late", 1, "vault"));
    let (early, late) = (ns.running("early", 1), ns.running("late", 1));
    report(&ns, &early, "vault", "1");
    report(&ns, &late, "vault", "1");
    let controller = ns.controller().arg("--enable-csi-integration").start();

    report(&ns, &early, "vault", "2");
    let early = early.replaced();
    controller.settle();
    report(&ns, &early, "vault", "2");
    report(&ns, &late, "vault", "2");
    controller.settle();
    early.assert_kept();
    late.assert_kept();
}

#[test]
fn annotations_choose_which_classes_count() {
    let ns = namespace();
    let (auto, search) = ((AUTO, "true"), ("reloader.stakater.com/search", "true"));
    let cases = [
        ("named", ("secretproviderclass.reloader.stakater.com/reload", "nam.*"), "example.com/none", true),
        ("typed", ("secretproviderclass.reloader.stakater.com/auto", "true"), "example.com/none", true),
        ("matched", search, "reloader.stakater.com/match", true),
        ("unmatched", search, "example.com/none", false),
        ("ignored", auto, "reloader.stakater.com/ignore", false),
        ("secrets", ("secret.reloader.stakater.com/auto", "true"), "example.com/none", false),
    ];
    let workloads = cases.map(|(name, (key, value), on_class, reloads)| {
        ns.apply(class(name).annotated(on_class, "true"));
        ns.apply(mounting(name, 1, name).annotated(key, value));
        let pods = ns.running(name, 1);
        report(&ns, &pods, name, "1");
        (pods, reloads)
    });
    let controller = ns.controller().arg("--enable-csi-integration").start();

    workloads.iter().rev().for_each(|(pods, _)| report(&ns, pods, &pods.workload, "2"));
    workloads.iter().filter(|(_, reloads)| *reloads).for_each(|(pods, _)| _ = pods.replaced());
    controller.settle();
    workloads.iter().filter(|(_, reloads)| !reloads).for_each(|(pods, _)| pods.assert_kept());
}

#[test]
fn a_rotation_counts_after_the_class_was_recreated() {
    let ns = namespace();
    ns.apply(class("vault"));
    let web = ns.run(mounting("web", 1, "vault").auto());
    report(&ns, &web, "vault", "1");
    let controller = ns.controller().arg("--enable-csi-integration").start();
    ns.delete("SecretProviderClass", "vault");
    ns.apply(class("vault"));
    controller.settle();
    web.assert_kept();

    report(&ns, &web, "vault", "2");
    web.replaced_once(&controller);
}
