//! A reload waits for a deploy that may bring a new image, and no longer, since the deploy may be waiting for it.

use std::net::TcpListener;

use e2e::kubelet::BROKEN;
use e2e::operator::OwnerKind;
use e2e::prelude::*;

use crate::deploy_tools::{helm_upgrade, helm_upgrade_with};

/// The Deployment of a release. Its pods are annotated with their image, so that the kubelet remembers it.
fn web(image: &str) -> Value {
    let mut web = deployment("web", 2).auto().uses_config_map("app").pod_annotated("image", image);
    web["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    web
}

/// Makes Helm's write of the image `app:2` take six seconds: an admission webhook that never answers, and fails open.
fn slow_down_the_image(ns: &Namespace) -> TcpListener {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let is_new_image =
        "object.spec.template.spec.containers[0].image != oldObject.spec.template.spec.containers[0].image";
    let webhook = json!({
        "name": "slow.example.com",
        "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["UPDATE"]}],
        "matchConditions": [{"name": "image", "expression": is_new_image}],
        "failurePolicy": "Ignore", "timeoutSeconds": 6, "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    ns.apply(
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &ns.name)
            .with(json!({"webhooks": [webhook]})),
    );
    silent
}

#[test]
fn a_slow_helm_upgrade_never_starts_the_old_image_on_the_new_data() {
    let ns = Namespace::new("slow-helm");
    let _webhook = slow_down_the_image(&ns);
    let release = |mode: &str, image: &str| helm_upgrade(&ns, &[config_map("app", &[("mode", mode)]), web(image)]);
    release("1", "app:1");
    let pods = ns.running("web", 2);
    let controller = ns.controller().start();

    std::thread::scope(|scope| {
        scope.spawn(|| release("2", "app:2"));
        controller.state("web", "Pending/Deploying");
    });
    let pods = pods.replaced_once(&controller);
    assert_eq!(controller.writes(), [""; 0]);
    assert!(ns.history("web").iter().all(|pod| pod.annotations["image"] == format!("app:{}", pod.data["app/mode"])));

    // Far sooner than --deploy-wait, or the test runs out of patience.
    release("3", "app:2");
    pods.replaced_once(&controller).assert_data("app/mode", "3");
}

#[test]
fn a_hung_helm_release_costs_only_a_quiet_spell_and_only_for_its_own_sources() {
    let ns = Namespace::new("hung-helm");
    ns.apply(secret("db", &[("k", "1")]));
    helm_upgrade(&ns, &[config_map("app", &[("mode", "1")]), web("app:1").uses_secret("db")]);
    let pods = ns.running("web", 2);
    let outsider = ns.run(deployment("outsider", 1).auto().uses_config_map("app"));
    // What a killed `helm upgrade` leaves.
    let hung = secret("sh.helm.release.v1.app.v2", &[]).labelled("owner", "helm").labelled("name", "app");
    ns.apply(hung.labelled("version", "2").labelled("status", "pending-upgrade"));
    let controller = ns.controller().arg("--deploy-wait=1h").start();

    ns.apply(secret("db", &[("k", "2")]));
    let pods = pods.replaced();
    ns.patch("ConfigMap", "app", json!({"data": {"mode": "2"}}));
    controller.state("web", "Pending/Deploying");
    outsider.replaced();
    pods.replaced_once(&controller).assert_data("app/mode", "2");
    assert!(controller.requests().iter().all(|sent| !sent.name.starts_with("sh.helm")));
}

#[test]
fn a_reload_waits_for_the_sync_of_its_argo_cd_application() {
    let (ns, argo_cd) = (Namespace::new("synced"), Namespace::new("argocd"));
    let kind = OwnerKind { version: "v1alpha1".into(), ..OwnerKind::new("argoproj.io", "Application") };
    ns.cluster.install_crd(&kind.crd());
    argo_cd.apply(kind.named(&ns.name));
    let phase = |phase: &str| {
        argo_cd.patch(
            "Application",
            &format!("{}/status", ns.name),
            json!({"status": {"operationState": {"phase": phase}}}),
        )
    };
    let sync = |object: Value, group: &str| {
        let id = format!("{0}:{group}/{1}:{0}/{2}", ns.name, text(&object["kind"]), text(&object["metadata"]["name"]));
        ns.apply(object.annotated("argocd.argoproj.io/tracking-id", &id));
    };
    sync(config_map("app", &[("mode", "1")]), "");
    sync(web("app:1"), "apps");
    let mut pods = ns.running("web", 2);
    let controller = ns.controller().arg("--deploy-wait=1h").start();

    for (mode, image, outcome) in [("2", "app:2", "Succeeded"), ("3", "app:2", "Failed")] {
        phase("Running");
        sync(config_map("app", &[("mode", mode)]), "");
        controller.state("web", "Pending/Deploying");
        controller.settle();
        pods.assert_kept();
        sync(web(image), "apps");
        phase(outcome);
        pods = pods.replaced_once(&controller);
        pods.assert_data("app/mode", mode);
    }
    assert_eq!(controller.writes(), ["deployments/web"]);
}

#[test]
fn a_reload_goes_ahead_once_argo_cd_has_applied_the_target() {
    let (ns, argo_cd) = (Namespace::new("waves"), Namespace::new("argocd"));
    let kind = OwnerKind { version: "v1alpha1".into(), ..OwnerKind::new("argoproj.io", "Application") };
    ns.cluster.install_crd(&kind.crd());
    argo_cd.apply(kind.named(&ns.name));
    let applied = |resources: Value| {
        let state = json!({"phase": "Running", "syncResult": {"resources": resources}});
        argo_cd.patch("Application", &format!("{}/status", ns.name), json!({"status": {"operationState": state}}))
    };
    let tracked = |object: Value| object.labelled("argocd.argoproj.io/instance", &ns.name);
    ns.apply(tracked(config_map("app", &[("mode", "1")])));
    let pods = ns.run(tracked(web("app:1")));
    applied(json!([{"kind": "ConfigMap", "namespace": ns.name, "name": "app", "status": "Synced"}]));
    let controller = ns.controller().arg("--deploy-wait=1h").start();

    ns.apply(tracked(config_map("app", &[("mode", "2")])));
    controller.state("web", "Pending/Deploying");
    pods.assert_kept();

    // The sync goes on, as it does while a later wave or a PostSync hook waits for the pods.
    applied(json!([{"group": "apps", "kind": "Deployment", "namespace": ns.name, "name": "web", "status": "Synced"}]));
    pods.replaced_once(&controller).assert_data("app/mode", "2");
}

/// A Job that Helm waits for. It runs until [`finish`].
fn hook(events: &str) -> Value {
    let spec = json!({"restartPolicy": "Never", "containers": [{"name": "hook", "image": "hook"}]});
    object("batch/v1", "Job", "hook")
        .annotated("helm.sh/hook", events)
        .with(json!({"spec": {"template": {"spec": spec}}}))
}

fn finish(ns: &Namespace) {
    let pod = ns.running("hook", 1).pods.remove(0);
    ns.patch("Pod", &format!("{}/status", pod.name), json!({"status": {"phase": "Succeeded"}}));
}

#[test]
fn an_upgrade_that_waits_for_unready_pods_gets_them_restarted() {
    let ns = Namespace::new("helm-wait");
    helm_upgrade(&ns, &[config_map("app", &[("mode", BROKEN)]), web("app:1")]);
    until("both pods to run", || ns.pods("web").iter().filter(|pod| pod.running).count() == 2);
    let _controller = ns.controller().without("--delay").start();

    let flags = ["--wait", "--rollback-on-failure", "--timeout=45s"];
    helm_upgrade_with(&ns, &[config_map("app", &[("mode", "2")]), web("app:1")], &flags);
    ns.running_with("web", 2, "app/mode", "2");
}

#[test]
fn a_post_upgrade_hook_finds_the_pods_on_the_new_data() {
    let ns = Namespace::new("post-hook");
    helm_upgrade(&ns, &[config_map("app", &[("mode", "1")]), web("app:1")]);
    let pods = ns.running("web", 2);
    let controller = ns.controller().without("--delay").start();

    std::thread::scope(|scope| {
        let release = [config_map("app", &[("mode", "2")]), web("app:1"), hook("post-upgrade")];
        let ns = &ns;
        scope.spawn(move || helm_upgrade_with(ns, &release, &["--timeout=30s"]));
        pods.replaced().assert_data("app/mode", "2");
        finish(ns);
    });
    assert_eq!(controller.writes(), ["deployments/web"]);
}

#[test]
fn a_migration_that_outlasts_the_deploy_wait_is_waited_for() {
    let ns = Namespace::new("long-hook");
    let config = |mode: &str| config_map("app", &[("mode", mode)]).annotated("helm.sh/hook", "pre-install,pre-upgrade");
    helm_upgrade(&ns, &[config("1"), web("app:1")]);
    let pods = ns.running("web", 2);
    let controller = ns.controller().arg("--deploy-wait=10s").start();

    std::thread::scope(|scope| {
        scope.spawn(|| helm_upgrade(&ns, &[config("2"), hook("pre-upgrade"), web("app:2")]));
        ns.running("hook", 1);
        // This is also longer than the quiet spell that ends an ordinary wait.
        controller.settle_after("15s");
        let created = pods.created_since();
        finish(&ns);
        assert_eq!(created, 0, "pods were started during the migration");
    });
    pods.replaced_once(&controller).assert_data("app/mode", "2");
    assert_eq!(controller.writes(), [""; 0]);
}

/// An Application that owns the ConfigMap and the Deployment, whose sync has got as far as `resources`.
fn syncing(ns: &Namespace, resources: Value) {
    let kind = OwnerKind { version: "v1alpha1".into(), ..OwnerKind::new("argoproj.io", "Application") };
    ns.cluster.install_crd(&kind.crd());
    ns.apply(kind.named(&ns.name));
    let state = json!({"phase": "Running", "syncResult": {"resources": resources}});
    ns.patch("Application", &format!("{}/status", ns.name), json!({"status": {"operationState": state}}));
}

/// The sync stays at `resources` for `how_long`, and then brings the image.
fn argo_cd_is_waited_for(ns: &Namespace, deploy_wait: &str, how_long: &str, resources: Value) {
    let tracked = |object: Value| object.labelled("argocd.argoproj.io/instance", &ns.name);
    ns.apply(tracked(config_map("app", &[("mode", "1")])));
    let pods = ns.run(tracked(web("app:1")));
    syncing(ns, resources);
    let controller = ns.controller().arg(format!("--deploy-wait={deploy_wait}")).start();

    ns.apply(tracked(config_map("app", &[("mode", "2")])));
    controller.settle_after(how_long);
    // The next wave comes a moment after the hook's end.
    syncing(ns, json!([]));
    controller.settle();
    pods.assert_kept();

    ns.apply(tracked(web("app:2")));
    pods.replaced_once(&controller).assert_data("app/mode", "2");
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn a_target_that_argo_cd_failed_to_apply_is_waited_for_through_the_retry() {
    let ns = Namespace::new("sync-failed");
    let web =
        json!({"group": "apps", "kind": "Deployment", "namespace": ns.name, "name": "web", "status": "SyncFailed"});
    argo_cd_is_waited_for(&ns, "1h", "2s", json!([web]));
}

#[test]
fn an_argo_cd_hook_that_outlasts_the_deploy_wait_is_waited_for() {
    let hook =
        json!({"group": "batch", "kind": "Job", "name": "migrate", "hookType": "PreSync", "hookPhase": "Running"});
    argo_cd_is_waited_for(&Namespace::new("long-wave"), "12s", "14s", json!([hook]));
}

#[test]
fn a_reload_waits_for_a_helm_release_that_flux_has_yet_to_reconcile() {
    let (ns, flux) = (Namespace::new("fluxed"), Namespace::new("flux-system"));
    let kind = OwnerKind { version: "v2".into(), ..OwnerKind::new("helm.toolkit.fluxcd.io", "HelmRelease") };
    ns.cluster.install_crd(&kind.crd());
    let commit = |mode: &str, image: &str| {
        ns.apply(config_map("app", &[("mode", mode)]).labelled("kustomize.toolkit.fluxcd.io/name", "apps"));
        flux.apply(kind.named("app").with(json!({"spec": {"values": {"image": image}}})));
    };
    let reconcile = |image: &str| {
        let web = web(image).labelled("helm.toolkit.fluxcd.io/name", "app");
        helm_upgrade(&ns, &[web.labelled("helm.toolkit.fluxcd.io/namespace", &flux.name)]);
        let generation = flux.get("HelmRelease", "app")["metadata"]["generation"].take();
        flux.patch("HelmRelease", "app/status", json!({"status": {"observedGeneration": generation}}));
    };
    commit("1", "app:1");
    reconcile("app:1");
    let pods = ns.running("web", 2);
    let controller = ns.controller().without("--delay").arg("--deploy-wait=1h").start();

    commit("2", "app:2");
    controller.settle_after("4s");
    pods.assert_kept();
    reconcile("app:2");
    let pods = pods.replaced_once(&controller);
    assert_eq!(controller.writes(), [""; 0]);

    commit("3", "app:2");
    pods.replaced_once(&controller).assert_data("app/mode", "3");
}
