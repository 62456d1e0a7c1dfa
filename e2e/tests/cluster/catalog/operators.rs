//! Real operators, each from the binary that a variable names. Pods are simulated.

use e2e::api::Task;
use e2e::kubelet::{NODES, Pod};
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::process::{Process, free_port};
use e2e::real;

/// Changes each Secret in turn. The workloads named with it must be replaced once, and all the others kept.
fn assert_rolls(ns: &Namespace, steps: &[(&str, &str, usize)], owners: &[&str]) {
    let mut pods: Vec<Pods> = steps.iter().map(|(_, workload, count)| ns.running(workload, *count)).collect();
    let controller = ns.controller().start();
    for (position, (source, ..)) in steps.iter().enumerate() {
        ns.apply(secret(source, &[("key", "2")]));
        pods[position] = pods[position].replaced();
        pods[position].assert_data(&format!("{source}/key"), "2");
        controller.settle();
        pods.iter().for_each(Pods::assert_kept);
    }
    until("every target to be current", || {
        let targets = |labels| controller.metric("operator_reloader_targets", labels);
        targets(&[]) == targets(&["state=\"Current\""])
    });
    let mut written = controller.writes();
    written.dedup();
    assert_eq!(written, owners);
}

fn with_secrets(cluster: &Cluster, hint: &str, names: &[&str]) -> Namespace {
    let ns = cluster.namespace(hint);
    names.iter().for_each(|name| drop(ns.apply(secret(name, &[("key", "1")]))));
    ns
}

fn resource(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    object(api_version, kind, name).auto().with(json!({"spec": spec}))
}

const VM: &str = "operator.victoriametrics.com/v1beta1";

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_vm_operator)), ignore = "needs E2E_CRDS and E2E_VM_OPERATOR")]
fn each_component_of_a_vm_cluster_rolls_alone() {
    let ns = with_secrets(&real::vm_operator(), "vmcluster", &["insert", "select", "storage", "balancer"]);
    let part = |secret: &str| json!({"replicaCount": 2, "secrets": [secret]});
    let spec = json!({"retentionPeriod": "1", "vminsert": part("insert"), "vmselect": part("select"), "vmstorage": part("storage"),
                      "requestsLoadBalancer": {"enabled": true, "spec": {"replicaCount": 2, "extraEnvs": from_secret("balancer")}}});
    ns.apply(resource(VM, "VMCluster", "main", spec));
    let steps = [
        ("insert", "vminsert-main", 2),
        ("select", "vmselect-main", 2),
        ("storage", "vmstorage-main", 2),
        ("balancer", "vmclusterlb-main", 2),
    ];
    assert_rolls(&ns, &steps, &["vmclusters/main"]);
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_vm_operator)), ignore = "needs E2E_CRDS and E2E_VM_OPERATOR")]
fn vm_alertmanager_vm_single_and_vm_auth_roll() {
    let ns = with_secrets(&real::vm_operator(), "vmothers", &["alerts", "single", "auth"]);
    ns.apply(resource(VM, "VMAlertmanager", "main", json!({"replicaCount": 3, "secrets": ["alerts"]})));
    ns.apply(resource(VM, "VMSingle", "main", json!({"retentionPeriod": "1", "secrets": ["single"]})));
    ns.apply(resource(VM, "VMAuth", "main", json!({"replicaCount": 2, "secrets": ["auth"]})));
    let steps = [("alerts", "vmalertmanager-main", 3), ("single", "vmsingle-main", 1), ("auth", "vmauth-main", 2)];
    assert_rolls(&ns, &steps, &["vmalertmanagers/main", "vmsingles/main", "vmauths/main"]);
}

fn start(variable: &str, crds: &[Value], args: &[&str]) -> (Cluster, Process) {
    let cluster = Cluster::start();
    crds.iter().for_each(|crd| cluster.install_crd(crd));
    let on_loopback = ["--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0"];
    let operator = real::spawn(&cluster, variable, &[args, &on_loopback].concat());
    (cluster, operator)
}

fn from_secret(name: &str) -> Value {
    json!([{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": name, "key": "key"}}}])
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_redis_operator)), ignore = "needs E2E_CRDS and E2E_REDIS_OPERATOR")]
fn redis_rolls_through_its_own_annotations() {
    let crds = real::crds("redis.redis.opstreelabs.in");
    let (cluster, _operator) = start("E2E_REDIS_OPERATOR", &crds, &["manager", "--enable-webhooks=false"]);
    let ns = with_secrets(&cluster, "redis", &["password"]);
    let spec = json!({"kubernetesConfig": {"image": "redis:7", "redisSecret": {"name": "password", "key": "key"}}});
    ns.apply(resource("redis.redis.opstreelabs.in/v1beta2", "Redis", "cache", spec));
    assert_rolls(&ns, &[("password", "cache", 1)], &["redis/cache"]);
}

/// The real CRDs of a group, and a minimal one for each further kind that its operator waits for.
fn with_companions(group: &str, version: &str, kinds: impl IntoIterator<Item = String>) -> Vec<Value> {
    let mut crds = real::crds(group);
    for kind in kinds {
        if !crds.iter().any(|crd| crd["spec"]["names"]["kind"] == kind) {
            let namespaced = !kind.starts_with("Cluster");
            crds.push(OwnerKind { version: version.into(), namespaced, ..OwnerKind::new(group, &kind) }.crd());
        }
    }
    crds
}

fn fluent_crds(group: &str, version: &str, kinds: &[&str]) -> Vec<Value> {
    with_companions(group, version, kinds.iter().flat_map(|kind| [kind.to_string(), format!("Cluster{kind}")]))
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_fluent_operator)), ignore = "needs E2E_CRDS and E2E_FLUENT_OPERATOR")]
fn fluent_bit_and_fluentd_roll() {
    let bit = ["FluentBitConfig", "Input", "Filter", "Output", "Parser", "MultilineParser"];
    let crds = [
        fluent_crds("fluentbit.fluent.io", "v1alpha2", &bit),
        fluent_crds("fluentd.fluent.io", "v1alpha1", &["FluentdConfig", "Input", "Filter", "Output"]),
    ];
    let (cluster, _operator) = start("E2E_FLUENT_OPERATOR", &crds.concat(), &[]);
    let ns = with_secrets(&cluster, "fluent", &["bit", "collector", "daemon", "daemon-config"]);
    let bit = "fluentbit.fluent.io/v1alpha2";
    ns.apply(object(bit, "ClusterFluentBitConfig", "fluent-bit-config").with(json!({"spec": {"namespace": ns.name}})));
    let spec = |more: Value| json!({"image": "fluent:1", "fluentBitConfigName": "fluent-bit-config"}).with(more);
    ns.apply(resource(bit, "FluentBit", "bit", spec(json!({"envVars": from_secret("bit")}))).labelled("app", "bit"));
    ns.apply(
        resource(bit, "Collector", "collector", spec(json!({"secrets": ["collector"]}))).labelled("app", "collector"),
    );
    let fluentd = json!({"image": "fluentd:1", "replicas": 2, "envVars": from_secret("daemon")});
    ns.apply(resource("fluentd.fluent.io/v1alpha1", "Fluentd", "daemon", fluentd));
    let steps = [("bit", "bit", NODES), ("collector", "collector", 1), ("daemon", "daemon", 2)];
    assert_rolls(&ns, &steps, &["fluentbits/bit", "collectors/collector", "fluentds/daemon"]);
}

/// Stands in for OpenSearch itself, which its operator asks before each restart: always green.
fn green_open_search() -> (u16, Task) {
    let port = free_port();
    let answer = |uri: http::Uri| async move {
        let green = json!({"status": "green", "acknowledged": true, "version": {"number": "2.19.0", "distribution": "opensearch"}});
        if uri.path().starts_with("/_cat") { "[]".to_owned() } else { green.to_string() }
    };
    let server = Task::spawn(async move {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        axum::serve(listener, axum::Router::new().fallback(answer)).await.unwrap();
    });
    (port, server)
}

#[test]
#[cfg_attr(not(all(e2e_crds, e2e_opensearch_operator)), ignore = "needs E2E_CRDS and E2E_OPENSEARCH_OPERATOR")]
fn an_open_search_node_pool_and_its_dashboards_roll_alone() {
    let names = [
        "ActionGroup",
        "ComponentTemplate",
        "IndexTemplate",
        "Role",
        "SnapshotPolicy",
        "Tenant",
        "User",
        "UserRoleBinding",
    ];
    let kinds = || names.iter().map(|name| format!("Opensearch{name}")).chain(["OpenSearchISMPolicy".into()]);
    let crds = ["opensearch.org", "opensearch.opster.io"].map(|group| with_companions(group, "v1", kinds()));
    let (cluster, _operator) = start("E2E_OPENSEARCH_OPERATOR", &crds.concat(), &["--enable-webhooks=false"]);
    let (ns, (port, _server)) = (with_secrets(&cluster, "opensearch", &["hot", "cold", "ui"]), green_open_search());
    let pool = |name: &str, replicas: usize, role: &str| json!({"component": name, "replicas": replicas, "roles": [role], "env": from_secret(name), "persistence": {"emptyDir": {}}});
    let spec = json!({
        "general": {"serviceName": "search", "version": "2.19.0", "operatorClusterURL": "127.0.0.1", "httpPort": port,
                    "setVMMaxMapCount": false},
        "dashboards": {"enable": true, "replicas": 1, "version": "2.19.0", "env": from_secret("ui")},
        "nodePools": [pool("cold", 3, "cluster_manager"), pool("hot", 2, "data")],
    });
    ns.apply(resource("opensearch.org/v1", "OpenSearchCluster", "search", spec));
    // Just after creating the Deployment, the operator rolls it once by itself, to drop a stray annotation.
    let is_newest = |pod: &Pod| pod.annotations["opensearch.org/last-applied"].is_null();
    until("Dashboards to settle", || matches!(&ns.pods("search-dashboards")[..], [pod] if is_newest(pod)));
    let steps = [("hot", "search-hot", 2), ("ui", "search-dashboards", 1), ("cold", "search-cold", 3)];
    assert_rolls(&ns, &steps, &["opensearchclusters/search"]);
}
