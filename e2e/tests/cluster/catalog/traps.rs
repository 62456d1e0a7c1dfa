//! What particular operators generate, copy and overwrite. Each stand-in does what the operator's source does.

use e2e::admission::{self, Denial};
use e2e::api::Verb;
use e2e::operator::OwnerKind;
use e2e::owners::alertmanager;
use e2e::prelude::*;

use super::sources::assert_no_restart;
use super::stamps::{gateway, istio};
use super::stand_in::{Operator, installed, loosely_owned, operate, pod_annotations, scene, set};

#[test]
fn a_source_of_one_broker_alone_rolls_its_strimzi_pod_set() {
    let ns = scene("templated", &["node-0", "node-1"]);
    let pod = |node: usize| {
        let template = &deployment("brokers", 1).uses_secret(&format!("node-{node}"))["spec"]["template"];
        object("v1", "Pod", &format!("brokers-{node}")).with(template.clone())
    };
    let spec = json!({"selector": {"matchLabels": {"app": "brokers"}}, "pods": [pod(0), pod(1)]});
    let pod_set = installed(&ns, "core.strimzi.io", "StrimziPodSet").named("brokers").auto();
    let pod_set = ns.apply(pod_set.with(json!({"spec": spec})));
    let status = json!({"observedGeneration": 1, "pods": 2, "readyPods": 2, "currentPods": 2});
    ns.patch("StrimziPodSet", "brokers/status", json!({"status": status}));
    for node in 0..2 {
        ns.apply(pod(node).owned_by(&pod_set));
    }
    ns.running("brokers", 2);
    let controller = ns.controller().start();
    controller.recorded("brokers");

    set(&ns, "node-1", "2");

    until("the request to roll", || controller.writes() == ["strimzipodsets/brokers"]);
}

const OVERRIDE: &str = "rook-config-override";
const SCRAPE: &str = "prometheus.io/scrape";

/// Every daemon mounts the override, and takes the monitors' addresses from the environment.
fn ceph_daemon(name: &str) -> Value {
    deployment(name, 1).labelled("app", name).uses_config_map(OVERRIDE).uses_secret_key("rook-ceph-config", "key")
}

/// The manager gets the annotation for Prometheus only while it has no others.
fn rook(operator: &mut Operator, cluster: &Value) {
    let annotations = &cluster["spec"]["annotations"];
    let for_manager = if annotations["mgr"].is_object() { annotations["mgr"].clone() } else { json!({SCRAPE: "true"}) };
    for (name, annotations) in [("rook-ceph-mon", &annotations["mon"]), ("rook-ceph-mgr", &for_manager)] {
        operator.apply(ceph_daemon(name).with(pod_annotations(annotations)).owned_by(cluster));
    }
}

/// Writes the two sources that the CephCluster owns.
fn ceph_sources(ns: &Namespace, settings: &str, monitors: &str) {
    let cluster = ns.get("CephCluster", "ceph");
    ns.apply(config_map(OVERRIDE, &[("config", settings)]).owned_by(&cluster));
    ns.apply(secret("rook-ceph-config", &[("key", monitors)]).owned_by(&cluster));
}

#[test]
fn rooks_override_reaches_the_daemons_after_a_pause_and_the_manager_is_still_scraped() {
    const PAUSE: &str = "ceph.rook.io/do-not-reconcile";
    let ns = scene("rook", &[]);
    let cluster = installed(&ns, "ceph.rook.io", "CephCluster").named("ceph").auto().labelled(PAUSE, "");
    let _operator = operate(&ns, cluster.with(json!({"spec": {}})), rook);
    ceph_sources(&ns, "1", "a");
    let [monitor, manager] = ["rook-ceph-mon", "rook-ceph-mgr"].map(|name| ns.running(name, 1));
    let controller = ns.controller().start();

    ceph_sources(&ns, "2", "a");
    controller.state("ceph", "Held/Paused");
    assert_eq!(controller.writes(), [""; 0]);
    ns.patch("CephCluster", "ceph", json!({"metadata": {"labels": {PAUSE: null}}}));

    monitor.replaced().assert_data("rook-config-override/config", "2");
    let manager = manager.replaced_once(&controller);
    assert_eq!(manager.assert_data("rook-config-override/config", "2").pods[0].annotations[SCRAPE], "true");
}

#[test]
fn a_monitors_failover_restarts_no_gateway() {
    let ns = scene("failover", &[]);
    ns.apply(installed(&ns, "ceph.rook.io", "CephCluster").named("ceph"));
    ceph_sources(&ns, "1", "a");
    let store = installed(&ns, "ceph.rook.io", "CephObjectStore").named("s3").auto();
    let _operator = operate(&ns, store.with(json!({"spec": {"gateway": {}}})), |operator, store| {
        let annotations = pod_annotations(&store["spec"]["gateway"]["annotations"]);
        operator.apply(ceph_daemon("rook-ceph-rgw").with(annotations).owned_by(store));
    });
    let pods = ns.running("rook-ceph-rgw", 1);
    let controller = ns.controller().start();

    assert_no_restart(&controller, &pods, || ceph_sources(&ns, "1", "b"));

    ceph_sources(&ns, "2", "b");
    pods.replaced().assert_data("rook-config-override/config", "2");
}

/// Both of MariaDB's kinds make a StatefulSet that uses the Secret of the resource's name.
fn mariadb(operator: &mut Operator, owner: &Value) {
    let name = text(&owner["metadata"]["name"]);
    let annotations = pod_annotations(&owner["spec"]["podMetadata"]["annotations"]);
    operator.apply(stateful_set(name, 1).uses_secret(name).with(annotations).owned_by(owner));
}

#[test]
fn a_secret_of_the_max_scale_that_a_mariadb_owns_restarts_only_max_scale() {
    let ns = scene("maxscale", &["database", "proxy"]);
    let resource = |kind, name| installed(&ns, "k8s.mariadb.com", kind).named(name).with(json!({"spec": {}}));
    let _database = operate(&ns, resource("MariaDB", "database").auto(), mariadb);
    let _proxy = operate(&ns, resource("MaxScale", "proxy").owned_by(&ns.get("MariaDB", "database")), mariadb);
    let [database, proxy] = ["database", "proxy"].map(|name| ns.running(name, 1));
    let controller = ns.controller().start();

    set(&ns, "proxy", "2");

    proxy.replaced_once(&controller).assert_data("proxy/key", "2");
    database.assert_kept();
    assert_eq!(controller.writes(), ["maxscales/proxy"]);
}

#[test]
fn an_edited_apm_token_restarts_the_server() {
    let ns = scene("apm", &[]);
    let token = |value| {
        let token = secret("main-apm-token", &[("key", value)]).labelled("eck.k8s.elastic.co/owner-kind", "ApmServer");
        ns.apply(token.labelled("eck.k8s.elastic.co/owner-name", "main"))
    };
    token("1");
    let server = installed(&ns, "apm.k8s.elastic.co", "ApmServer").named("main").auto();
    let _operator = operate(&ns, server.with(json!({"spec": {}})), |operator, server| {
        let annotations = pod_annotations(&server["spec"]["podTemplate"]["metadata"]["annotations"]);
        operator
            .apply(deployment("apm", 1).uses_secret_key("main-apm-token", "key").with(annotations).owned_by(server));
    });
    let pods = ns.running("apm", 1);
    let controller = ns.controller().start();

    token("2");

    pods.replaced_once(&controller).assert_data("main-apm-token/key", "2");
}

#[test]
fn hot_reload_does_not_spare_an_authority_that_alertmanager_also_reads_once() {
    let ns = scene("cluster-tls", &["ca", "web"]);
    let named = |name| json!({"secret": {"name": name, "key": "key"}});
    let spec = json!({"secrets": ["ca", "web"], "web": {"tlsConfig": {"client_ca": named("ca"), "cert": named("web")}},
                      "clusterTLS": {"client": {"ca": named("ca")}}});
    let resource = alertmanager("main", 1).auto().annotated("operator-reloader.io/hot-reload", "true");
    ns.apply(resource.with(json!({"spec": spec})));
    let pods = ns.running("alertmanager-main", 1);
    let controller = ns.controller().start();

    assert_no_restart(&controller, &pods, || set(&ns, "web", "2"));

    set(&ns, "ca", "2");
    pods.replaced().assert_data("ca/key", "2");
}

#[test]
fn a_vm_alert_restarts_when_a_copied_certificate_changes_but_not_when_one_comes_or_goes() {
    let ns = scene("tls-assets", &["client"]);
    let kind = OwnerKind { version: "v1beta1".into(), ..OwnerKind::new("operator.victoriametrics.com", "VMAlert") };
    ns.cluster.install_crd(&kind.crd());
    let _operator = operate(&ns, kind.named("main").auto().with(json!({"spec": {}})), |operator, alert| {
        let data = json!({"data": operator.ns.get("Secret", "client")["data"]});
        operator.apply(object("v1", "Secret", "tls-assets-vmalert-main").with(data).owned_by(alert));
        let workload =
            deployment("vmalert", 1).mounts("tls", json!({"secret": {"secretName": "tls-assets-vmalert-main"}}));
        operator.apply(workload.with(pod_annotations(&alert["spec"]["podMetadata"]["annotations"])).owned_by(alert));
    });
    let pods = ns.running("vmalert", 1);
    let controller = ns.controller().start();

    let copies = |data: Value| ns.patch("Secret", "tls-assets-vmalert-main", json!({"data": data}));
    for data in [json!({"other_ca": "Y2E="}), json!({"other_ca": null, "third_ca": "Y2E="})] {
        copies(data);
        controller.settle();
        pods.assert_kept();
    }

    set(&ns, "client", "2");

    pods.replaced_once(&controller).assert_data("tls-assets-vmalert-main/key", "2");
}

#[test]
fn a_hibernated_cluster_is_current_also_for_a_controller_that_never_saw_its_pods() {
    let ns = scene("hibernation", &["db"]);
    let cluster = installed(&ns, "postgresql.cnpg.io", "Cluster").named("pg").auto();
    let cluster = ns.apply(cluster.with(json!({"spec": {"instances": 1}})));
    let spec = deployment("pg", 1).uses_secret("db")["spec"]["template"]["spec"].clone();
    let pod = object("v1", "Pod", "pg-1").labelled("cnpg.io/cluster", "pg").labelled("cnpg.io/podRole", "instance");
    let pod = pod.owned_by(&cluster).with(json!({"spec": spec}));
    ns.apply(pod.clone());
    ns.running("pg", 1);
    let controller = ns.controller().start();
    controller.recorded("pg");

    set(&ns, "db", "2");
    controller.state("pg", "Rolling");
    ns.annotate("Cluster", "pg", "cnpg.io/hibernation", "on");
    ns.delete("Pod", "pg-1");
    controller.state("pg", "Current");
    let controller = controller.stop().start();
    controller.state("pg", "Current");

    ns.annotate("Cluster", "pg", "cnpg.io/hibernation", "off");
    ns.apply(pod);
    ns.running("pg", 1);
    ns.patch("Cluster", "pg/status", json!({"status": {"readyInstances": 1}}));
    until("the pod's source to be known again", || controller.cli(&["explain", "cluster/pg"]).stdout.contains("db"));
    controller.settle();
    set(&ns, "db", "3");
    controller.state("pg", "Rolling");
}

#[test]
fn applying_a_percona_mongodb_again_does_not_restart_it_again() {
    let ns = scene("percona-apply", &["db"]);
    let owner = installed(&ns, "psmdb.percona.com", "PerconaServerMongoDB").named("db").auto();
    let owner = owner.with(json!({"spec": {"crVersion": "1.22.0", "replsets": [{"name": "rs0"}]}}));
    let _operator = operate(&ns, owner.clone(), |operator, owner| {
        let labels = json!({"app.kubernetes.io/component": "mongod", "app.kubernetes.io/replset": "rs0"});
        let mut workload = stateful_set("db-rs0", 1).uses_secret("db").with(json!({"metadata": {"labels": labels}}));
        workload = workload.with(pod_annotations(&owner["spec"]["replsets"][0]["annotations"]));
        if let Some(value) = owner["metadata"]["annotations"]["percona.com/preserved-restarted-at.db-rs0"].as_str() {
            workload = workload.pod_annotated("kubectl.kubernetes.io/restartedAt", value);
        }
        operator.apply(workload.owned_by(owner));
    });
    let pods = ns.running("db-rs0", 1);
    let controller = ns.controller().start();
    set(&ns, "db", "2");
    let pods = pods.replaced_once(&controller);
    let stamped = ns.get("PerconaServerMongoDB", "db");

    let applied = ns.apply(owner);

    assert_eq!(applied["spec"], stamped["spec"]);
    assert_eq!(applied["metadata"]["annotations"], stamped["metadata"]["annotations"]);
    controller.settle();
    pods.assert_kept();
}

#[test]
fn a_policy_opts_in_an_istio_gateway_without_the_restart_that_an_annotation_causes() {
    let ns = scene("istio-policy", &["db"]);
    let plain = gateway(&ns, "edge").with(json!({"metadata": {"annotations": null}}));
    let _operator = operate(&ns, plain, istio);
    let pods = ns.running("edge-istio", 1);
    let folder = e2e::process::scratch();
    let rule = json!({"match": {"kind": "Gateway"}, "annotations": {AUTO: "true"}});
    let policy = json!({"apiVersion": "operator-reloader.io/v1", "kind": "Policy", "rules": [rule]});
    std::fs::write(folder.path().join("gateways.json"), policy.to_string()).unwrap();
    let controller = ns.controller().arg(format!("--policy-dir={}", folder.path().display())).start();

    assert_no_restart(&controller, &pods, || controller.recorded("edge-istio"));

    set(&ns, "db", "2");
    pods.replaced_once(&controller).assert_data("db/key", "2");
}

#[test]
fn a_gateway_whose_annotations_are_full_says_so_and_keeps_them() {
    let ns = Cluster::start().namespace("full-gateway");
    set(&ns, "db", "1");
    let kind = OwnerKind::new("gateway.networking.k8s.io", "Gateway");
    let open =
        |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": 8});
    let mut crd = kind.crd().annotated("api-approved.kubernetes.io", "unapproved, for tests");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        open(json!({"spec": open(json!({"infrastructure": open(json!({"annotations": map}))}))}));
    ns.cluster.install_crd(&crd);
    let full: Value = (0..8).map(|number| (format!("key-{number}"), "value")).collect();
    let spec = json!({"infrastructure": {"annotations": full}});
    let _operator = operate(&ns, kind.named("edge").auto().with(json!({"spec": spec})), istio);
    ns.running("edge-istio", 1);
    let controller = ns.controller().start();

    set(&ns, "db", "2");

    let failed = controller.state("edge", "Failed");
    assert!(text(&failed["message"]).contains("at most 8"), "{failed}");
    assert_eq!(ns.get("Gateway", "edge")["spec"], spec);
}

#[test]
fn an_operators_own_refusal_is_shown_and_the_reload_follows_when_it_ends() {
    let ns = scene("refusal", &["db"]);
    let collector = installed(&ns, "opentelemetry.io", "OpenTelemetryCollector").named("main").auto();
    let _operator = operate(&ns, collector.with(json!({"spec": {}})), |operator, collector| {
        let annotations = pod_annotations(&collector["spec"]["podAnnotations"]);
        operator.apply(deployment("collector", 1).uses_secret("db").with(annotations).owned_by(collector));
    });
    let pods = ns.running("collector", 1);
    let controller = ns.controller().start();
    let denial = Denial::new(&controller, &ns, "OpenTelemetryCollector", "main");

    set(&ns, "db", "2");

    assert!(text(&controller.state("main", "Failed")["message"]).contains(admission::MESSAGE));
    pods.assert_kept();
    denial.lift();
    pods.replaced().assert_data("db/key", "2");
}

#[test]
fn a_datacenter_that_k8ssandra_overwrites_is_not_stamped_again() {
    // Another test gives this kind a stricter schema.
    let ns = Cluster::start().namespace("k8ssandra");
    set(&ns, "db", "1");
    let datacenter = installed(&ns, "cassandra.datastax.com", "CassandraDatacenter").named("dc").auto();
    let _operator = operate(&ns, datacenter.with(json!({"spec": {"size": 1}})), |operator, datacenter| {
        let annotations = pod_annotations(&datacenter["spec"]["podTemplateSpec"]["metadata"]["annotations"]);
        operator.apply(stateful_set("rack", 1).uses_secret("db").with(annotations).with(loosely_owned(datacenter)));
    });
    let pods = ns.running("rack", 1);
    let controller = ns.controller().start();
    set(&ns, "db", "2");
    let pods = pods.replaced_once(&controller);
    controller.state("dc", "Current");
    let writes = controller.writes();

    let mut overwritten = ns.get("CassandraDatacenter", "dc");
    overwritten["spec"] = json!({"size": 1, "serverVersion": "5.0.0"});
    ns.api().request(Verb::Replace, &ns.path("CassandraDatacenter", "dc"), &overwritten);

    pods.replaced_once(&controller);
    controller.state("dc", "Current");
    assert_eq!(controller.writes(), writes);
}
