//! Operators that need more than a path for their stamp. Each stand-in does what the operator's source does.

use e2e::api::Verb;
use e2e::identity::Identity;
use e2e::operator::OwnerKind;
use e2e::prelude::*;

use super::stand_in::{Operator, installed, loosely_owned, operate, pod_annotations, scene, set};

/// It changes its finalizer by a full update of its Go type, in which a template always has `containers`.
fn cass_operator(operator: &mut Operator, datacenter: &Value) {
    let is_deleted = datacenter["metadata"]["deletionTimestamp"].is_string();
    let finalizers = if is_deleted { json!([]) } else { json!(["finalizer.cassandra.datastax.com"]) };
    let template = &datacenter["spec"]["podTemplateSpec"];
    if datacenter["metadata"]["finalizers"] != finalizers {
        let mut update = datacenter.clone().with(json!({"metadata": {"finalizers": finalizers}}));
        if template.is_object() {
            update["spec"]["podTemplateSpec"]["spec"]["containers"] = template["spec"]["containers"].clone();
        }
        let _ = operator.ns.api().attempt(Verb::Replace, &operator.ns.path("CassandraDatacenter", "dc"), &update);
    }
    if !is_deleted {
        let rack =
            stateful_set("rack", 1).uses_secret("db").with(pod_annotations(&template["metadata"]["annotations"]));
        operator.apply(rack.owned_by(datacenter));
    }
}

#[test]
fn a_stamped_cassandra_datacenter_can_still_be_deleted() {
    let (ns, kind) = (scene("cassandra", &["db"]), OwnerKind::new("cassandra.datastax.com", "CassandraDatacenter"));
    let open =
        |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let pod = open(json!({"containers": {"type": "array", "items": open(json!({}))}}));
    let template = open(json!({"spec": pod.with(json!({"required": ["containers"]}))}));
    let mut crd = kind.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        open(json!({"spec": open(json!({"podTemplateSpec": template}))}));
    ns.cluster.install_crd(&crd);
    let _operator = operate(&ns, kind.named("dc").auto().with(json!({"spec": {"size": 1}})), cass_operator);
    let pods = ns.running("rack", 1);
    let controller = ns.controller().start();

    set(&ns, "db", "2");
    pods.replaced_once(&controller).assert_data("db/key", "2");

    ns.delete("CassandraDatacenter", "dc");
    until("the operator to remove its finalizer", || ns.find("CassandraDatacenter", "dc").is_none());
}

const ROLL: &str = "strimzi.io/manual-rolling-update";
const PAUSE: &str = "strimzi.io/pause-reconciliation";

/// It rolls the pods of a StrimziPodSet that asks for it one by one, and then removes the request.
fn strimzi(operator: &mut Operator, pool: &Value) {
    let ns = operator.ns.clone();
    if ns.get("Kafka", "main")["metadata"]["annotations"][PAUSE] == "true" {
        return;
    }
    let template = &deployment("brokers", 2).uses_secret("db")["spec"]["template"];
    let spec = json!({"selector": {"matchLabels": {"app": "brokers"}}, "pods": [template, template]});
    let pod_set = object("core.strimzi.io/v1", "StrimziPodSet", "main-brokers").with(json!({"spec": spec}));
    let pod_set = operator.apply(pod_set.with(loosely_owned(pool)));
    if pod_set["status"].is_null() {
        let status = json!({"observedGeneration": 1, "pods": 2, "readyPods": 2, "currentPods": 2});
        ns.patch("StrimziPodSet", "main-brokers/status", json!({"status": status}));
    }
    let is_asked = pod_set["metadata"]["annotations"][ROLL] == "true";
    for name in ["main-brokers-0", "main-brokers-1"] {
        if is_asked {
            ns.delete("Pod", name);
            until("the broker to stop", || ns.find("Pod", name).is_none());
        }
        let pod = operator.apply(object("v1", "Pod", name).with(template.clone()).owned_by(&pod_set));
        until("the broker", || {
            ns.pods("main-brokers").iter().any(|its| pod["metadata"]["uid"] == its.uid && its.ready)
        });
    }
    if is_asked {
        ns.annotate("StrimziPodSet", "main-brokers", ROLL, None);
    }
}

#[test]
fn a_stock_kafka_node_pool_rolls_without_a_template_once_its_kafka_resumes() {
    let ns = scene("pool", &["db"]);
    installed(&ns, "core.strimzi.io", "StrimziPodSet");
    ns.apply(installed(&ns, "kafka.strimzi.io", "Kafka").named("main"));
    let pool = installed(&ns, "kafka.strimzi.io", "KafkaNodePool").named("brokers").auto();
    let _operator =
        operate(&ns, pool.labelled("strimzi.io/cluster", "main").with(json!({"spec": {"replicas": 2}})), strimzi);
    let pods = ns.running("main-brokers", 2);
    ns.annotate("Kafka", "main", PAUSE, "true");
    let controller = ns.controller().start();

    set(&ns, "db", "2");
    assert!(text(&controller.state("main-brokers", "Held/Paused")["message"]).contains("Kafka/main"));
    assert_eq!(controller.writes(), [""; 0]);
    ns.annotate("Kafka", "main", PAUSE, None);
    let pods = pods.replaced_once(&controller);
    controller.state("main-brokers", "Current");

    // The same value must work again.
    set(&ns, "db", "3");
    pods.replaced_once(&controller).assert_data("db/key", "3");
    assert_eq!(controller.writes(), ["strimzipodsets/main-brokers"; 2]);
    assert_eq!(ns.get("KafkaNodePool", "brokers")["spec"], json!({"replicas": 2}));
}

const BALANCER: &str = "example.com/load-balancer";

/// It copies `spec.infrastructure.annotations` to all that it makes or, without that map, the Gateway's own.
pub fn istio(operator: &mut Operator, gateway: &Value) {
    let annotations =
        gateway.pointer("/spec/infrastructure/annotations").unwrap_or(&gateway["metadata"]["annotations"]);
    let name = format!("{}-istio", text(&gateway["metadata"]["name"]));
    let service = object("v1", "Service", &name).with(json!({"spec": {"ports": [{"port": 80}]}}));
    for child in [service, deployment(&name, 1).uses_secret("db").with(pod_annotations(annotations))] {
        let child = child.with(json!({"metadata": {"annotations": annotations}})).with(loosely_owned(gateway));
        operator.apply(child.labelled("gateway.istio.io/managed", "istio.io-gateway-controller"));
    }
}

/// The API server admits a CRD of this group only with an annotation.
pub fn gateway(ns: &Namespace, name: &str) -> Value {
    let kind = OwnerKind::new("gateway.networking.k8s.io", "Gateway");
    ns.cluster.install_crd(&kind.crd().annotated("api-approved.kubernetes.io", "unapproved, for tests"));
    kind.named(name).auto().with(json!({"spec": {"gatewayClassName": "istio"}}))
}

#[test]
fn an_istio_gateway_rolls_and_its_load_balancer_keeps_its_annotations() {
    let ns = scene("istio", &["db"]);
    let infrastructure = json!({"spec": {"infrastructure": {"annotations": {BALANCER: "internal"}}}});
    let gateways = [gateway(&ns, "old").annotated(BALANCER, "internal"), gateway(&ns, "new").with(infrastructure)];
    let _operators = gateways.map(|gateway| operate(&ns, gateway, istio));
    let pods = ["old-istio", "new-istio"].map(|name| ns.running(name, 1));
    let controller = ns.controller().start();

    set(&ns, "db", "2");

    for pods in pods {
        pods.replaced_once(&controller).assert_data("db/key", "2");
        assert_eq!(ns.get("Service", &pods.workload)["metadata"]["annotations"][BALANCER], "internal");
    }
    assert!(controller.writes().iter().all(|write| write.starts_with("gateways/")), "{:?}", controller.writes());
}

#[test]
fn under_an_owner_that_may_not_be_read_a_workload_is_stamped_only_if_the_mapping_is_optional() {
    let ns = scene("no-gateways", &["db"]);
    let _operator = operate(&ns, gateway(&ns, "edge"), istio);
    let pods = ns.running("edge-istio", 1);
    let launch = ns.controller();
    let identity = Identity::new(&launch.state, "earlier-roles");
    let groups = [
        "",
        "apps",
        "batch",
        "coordination.k8s.io",
        "events.k8s.io",
        "core.strimzi.io",
        "postgresql.cnpg.io",
        "apps.kruise.io",
    ];
    identity.grant(json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]));
    let controller = launch.identity(&identity).start();
    let failures = || controller.metric("operator_reloader_targets", &["state=\"Failed\""]);
    until("the owner to be reported as unreadable", || failures() == 1.0);
    let mapping = json!({"apiVersion": "operator-reloader.io/v1", "kind": "Mapping", "optional": true,
                         "owner": {"group": "gateway.networking.k8s.io", "kind": "Gateway"},
                         "rules": [{"path": "metadata.annotations"}]});
    let controller = controller.stop().mapping("gateway.json", mapping).start();
    controller.recorded("edge-istio");

    set(&ns, "db", "2");

    pods.replaced_once(&controller).assert_data("db/key", "2");
    assert_eq!(controller.writes(), ["deployments/edge-istio"]);
    controller.logged(&["WARN", "Gateway.gateway.networking.k8s.io"]);
    controller.cli(&["status"]).ok();
}

#[test]
fn an_argo_cd_component_with_no_path_is_stamped_itself() {
    let ns = scene("argocd", &["server", "notifications"]);
    let kind = OwnerKind { version: "v1beta1".into(), ..OwnerKind::new("argoproj.io", "ArgoCD") };
    ns.cluster.install_crd(&kind.crd());
    let _operator = operate(&ns, kind.named("cd").auto().with(json!({"spec": {}})), |operator, argo| {
        let server = deployment("cd-server", 1).with(pod_annotations(&argo["spec"]["server"]["annotations"]));
        for (workload, secret, component) in
            [(server, "server", "server"), (deployment("cd-notifications", 1), "notifications", "controller")]
        {
            operator
                .merge(workload.uses_secret(secret).labelled("app.kubernetes.io/component", component).owned_by(argo));
        }
    });
    let (server, notifications) = (ns.running("cd-server", 1), ns.running("cd-notifications", 1));
    let controller = ns.controller().start();

    set(&ns, "notifications", "2");
    let notifications = notifications.replaced_once(&controller);
    server.assert_kept();
    set(&ns, "server", "2");
    server.replaced_once(&controller);

    notifications.assert_data("notifications/key", "2").assert_kept();
    assert_eq!(controller.writes(), ["deployments/cd-notifications", "argocds/cd"]);
}

/// The leaders are a StatefulSet, and each leader Pod owns the StatefulSet of its workers.
fn leader_worker_set(operator: &mut Operator, group: &Value) {
    let stamp = pod_annotations(&group["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"]["annotations"]);
    let labelled = |name| stateful_set(name, 1).labelled("leaderworkerset.sigs.k8s.io/name", "model");
    operator.apply(labelled("model").with(stamp).owned_by(group));
    let leader = operator.ns.find("Pod", "model-0").filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    if let (Some(leader), None) = (leader, operator.ns.find("StatefulSet", "model-0")) {
        let workers = labelled("model-0").uses_secret("db").with(pod_annotations(&leader["metadata"]["annotations"]));
        operator.apply(workers.owned_by(&leader));
    }
}

#[test]
fn a_source_of_the_workers_alone_rolls_a_leader_worker_set() {
    let ns = scene("lws", &["db"]);
    let group = installed(&ns, "leaderworkerset.x-k8s.io", "LeaderWorkerSet").named("model").auto();
    let spec = json!({"spec": {"leaderWorkerTemplate": {"workerTemplate": {}}}});
    let _operator = operate(&ns, group.with(spec), leader_worker_set);
    let (leaders, workers) = (ns.running("model", 1), ns.running("model-0", 1));
    let controller = ns.controller().start();

    set(&ns, "db", "2");

    workers.replaced_once(&controller).assert_data("db/key", "2");
    leaders.replaced();
    controller.state("model", "Current");
    assert_eq!(controller.writes(), ["leaderworkersets/model"]);
}

#[test]
fn the_primary_of_a_canary_is_left_to_flagger() {
    let ns = scene("flagger", &["db"]);
    let canary = ns.apply(installed(&ns, "flagger.app", "Canary").named("web"));
    let primary = ns.run(deployment("web-primary", 1).auto().uses_secret("db").owned_by(&canary));
    let controller = ns.controller().start();

    set(&ns, "db", "2");

    controller.settle();
    primary.assert_kept();
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn a_vm_cluster_is_reloaded_when_all_its_components_are() {
    let (ns, parts) = (scene("vmcluster", &["db"]), ["vminsert", "vmselect"]);
    let kind = OwnerKind { version: "v1beta1".into(), ..OwnerKind::new("operator.victoriametrics.com", "VMCluster") };
    ns.cluster.install_crd(&kind.crd());
    let cluster = kind.named("main").auto().with(json!({"spec": {"vminsert": {}, "vmselect": {}}}));
    // The operator updates one component after the other. Here the second waits for a label.
    let _operator = operate(&ns, cluster, |operator, cluster| {
        for part in ["vminsert", "vmselect"] {
            let annotations = &cluster["spec"][part]["podMetadata"]["annotations"];
            if part == "vminsert" || annotations.is_null() || cluster["metadata"]["labels"]["turn"] == part {
                let workload = deployment(part, 1).uses_secret("db").labelled("app.kubernetes.io/name", part);
                operator.apply(workload.with(pod_annotations(annotations)).owned_by(cluster));
            }
        }
    });
    let [insert, select] = parts.map(|part| ns.running(part, 1));
    let controller = ns.controller().start();
    let successes = || ns.events("main").iter().filter(|event| event["reason"] == "Reloaded").count();

    set(&ns, "db", "2");
    insert.replaced_once(&controller);
    controller.state("main", "Current");
    let table = controller.cli(&["status"]).stdout;
    let row = |part| table.lines().find(|line| line.contains(part)).unwrap_or_else(|| panic!("no {part} in\n{table}"));
    assert!(row("vminsert").contains("Current") && row("vmselect").contains("Rolling"), "{table}");
    assert_eq!(successes(), 0);

    ns.patch("VMCluster", "main", json!({"metadata": {"labels": {"turn": "vmselect"}}}));
    select.replaced().assert_data("db/key", "2");
    ns.event("main", "Reloaded", "");
    controller.settle();
    assert_eq!(successes(), 1);
}
