//! Each part of the mapping format, on a running controller.

use std::time::Instant;

use e2e::api::Verb;
use e2e::controller::command;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::process::scratch;
use e2e::proxy::{Fault, Interruption, Proxy};

const GROUP: &str = "mappings.e2e.test";

fn operated(hint: &str, kind: &OwnerKind) -> Namespace {
    let ns = Namespace::new(hint);
    ns.cluster.operate(kind.clone());
    change(&ns, "db", "1");
    ns
}

fn change(ns: &Namespace, name: &str, value: &str) {
    ns.apply(secret(name, &[("password", value)]));
}

fn web() -> Value {
    deployment("web", 2).uses_secret("db")
}

fn with_annotations(workload: Value, annotations: &Value) -> Value {
    workload.with(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

fn five_lines(kind: &str) -> String {
    format!(
        "apiVersion: operator-reloader.io/v1\nkind: Mapping\nowner: {{group: {GROUP}, kind: {kind}}}\nrules:\n  - path: $.spec.podAnnotations\n"
    )
}

#[test]
fn a_new_crd_and_a_dropped_in_file_take_effect_and_a_broken_edit_does_not() {
    let (ns, kind) = (Namespace::new("drop-in"), OwnerKind::new(GROUP, "Latecomer"));
    let controller = ns.controller().mapping("empty.yaml", "").start();
    ns.cluster.operate(kind.clone());
    change(&ns, "db", "1");
    ns.apply(kind.owning("late", web()).auto());
    let pods = ns.running("web", 2);

    let (file, dropped) = (controller.launch.mappings_dir().join("latecomer.yaml"), Instant::now());
    std::fs::write(&file, five_lines("Latecomer")).unwrap();
    controller.state("late", "Current");
    controller.recorded("web");
    change(&ns, "db", "2");
    let pods = pods.replaced();
    eprintln!("from the drop to the last new pod: {:?}", dropped.elapsed());

    std::fs::write(&file, five_lines("Latecomer").replace("path:", "pth:")).unwrap();
    controller.logged(&["latecomer.yaml:5:5", "did you mean `path`?"]);
    until("the error to be counted", || controller.metric("operator_reloader_mapping_errors", &[]) == 1.0);
    change(&ns, "db", "3");
    pods.replaced().assert_data("db/password", "3");
    assert_eq!(controller.writes(), ["latecomers/late"; 2]);
}

/// Each pool is a StatefulSet that uses the Secret of its own name.
fn open_search() -> OwnerKind {
    let render = |cluster: &Value| {
        let pool = |pool: &Value| {
            let name = text(&pool["component"]);
            let set = stateful_set(name, 2).labelled("opensearch.org/opensearch-nodepool", name).uses_secret(name);
            with_annotations(set, &pool["annotations"])
        };
        items(&cluster["spec"]["nodePools"]).iter().map(pool).collect()
    };
    OwnerKind { render, ..OwnerKind::new("opensearch.org", "OpenSearchCluster") }
}

fn pools(names: &[&str]) -> Value {
    let pools: Vec<Value> = names.iter().map(|name| json!({"component": name})).collect();
    open_search().named("search").auto().with(json!({"spec": {"nodePools": pools}}))
}

#[test]
fn one_node_pool_rolls_alone_while_the_list_is_being_reordered() {
    let (ns, names) = (operated("pools", &open_search()), ["hot", "warm", "cold"]);
    names.iter().for_each(|name| change(&ns, name, "1"));
    ns.apply(pools(&names));
    let [mut hot, warm, cold] = names.map(|name| ns.running(name, 2));
    let proxy = Proxy::start(&ns.cluster);
    let controller = ns.controller().server(&proxy.url).start();

    let rotate = json!([{"op": "move", "from": "/spec/nodePools/0", "path": "/spec/nodePools/-"}]);
    let refusals = || controller.requests().iter().filter(|request| request.code == 422).count();
    for value in ["2", "3", "4"] {
        // With its watch cut off, the controller is sure to aim at the place that the pool has just left.
        proxy.inject(|call| call.path.ends_with("opensearchclusters").then_some(Fault::ServerError));
        until("the watch to be cut off", || {
            proxy.interrupt("opensearchclusters", Interruption::Reset);
            !proxy.injected().is_empty()
        });
        let refused = refusals();
        ns.api().request(Verb::JsonPatch, &ns.path("OpenSearchCluster", "search"), &rotate);
        change(&ns, "hot", value);
        until("the patch to be refused", || refusals() > refused);
        hot.assert_kept();

        proxy.heal();
        hot = hot.replaced();
        hot.assert_data("hot/password", value);
        controller.state("search", "Current");
    }

    controller.settle();
    [hot, warm, cold].iter().for_each(Pods::assert_kept);
    let cluster = ns.get("OpenSearchCluster", "search");
    let stamped = items(&cluster["spec"]["nodePools"]).iter().filter(|pool| pool["annotations"].is_object());
    assert_eq!(stamped.map(|pool| text(&pool["component"])).collect::<Vec<_>>(), ["hot"]);
}

#[test]
fn helm_4_upgrades_a_list_that_was_stamped() {
    let (ns, chart) = (operated("helm-list", &open_search()), scratch());
    let release = |names: &[&str]| {
        std::fs::create_dir_all(chart.path().join("templates")).unwrap();
        std::fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: search\nversion: 1.0.0\n").unwrap();
        std::fs::write(chart.path().join("templates/cluster.yaml"), pools(names).to_string()).unwrap();
        ns.helm(&["upgrade", "--install", "--server-side=true", "search", chart.path().to_str().unwrap()]).ok();
    };
    change(&ns, "hot", "1");
    release(&["hot"]);
    let hot = ns.running("hot", 2);
    let controller = ns.controller().start();
    change(&ns, "hot", "2");
    hot.replaced();
    controller.state("search", "Current");
    release(&["hot", "db"]);
    ns.running("db", 2);
}

#[test]
fn a_stamp_does_not_keep_an_optional_component_alive() {
    let render = |owner: &Value| {
        let proxy = Some(&owner["spec"]["proxy"]).filter(|proxy| proxy.is_object());
        proxy.map(|proxy| with_annotations(web(), &proxy["annotations"])).into_iter().collect()
    };
    let kind = OwnerKind { render, ..OwnerKind::new(GROUP, "Composite") };
    let ns = operated("component", &kind);
    let owner = |spec: Value| kind.named("app").auto().with(json!({"spec": spec}));
    ns.apply(owner(json!({"size": 1, "proxy": {"port": 80}})));
    let pods = ns.running("web", 2);
    let rules = json!({"rules": [{"requires": "spec.proxy", "path": "spec.proxy.annotations"}]});
    let controller = ns.controller().mapping("composite.json", kind.mapping().with(rules)).start();
    change(&ns, "db", "2");
    pods.replaced();
    controller.state("app", "Current");
    assert_eq!(ns.apply(owner(json!({"size": 1})))["spec"], json!({"size": 1}));
}

/// Renders `spec.workload`, which here is another owner, with this owner's `spec.podAnnotations`.
fn parent(kind: &str) -> OwnerKind {
    let render = |owner: &Value| {
        vec![
            owner["spec"]["workload"]
                .clone()
                .with(json!({"spec": {"podAnnotations": owner["spec"]["podAnnotations"]}})),
        ]
    };
    OwnerKind { render, ..OwnerKind::new(GROUP, kind) }
}

#[test]
fn a_chain_of_three_owners_is_patched_at_the_top() {
    let kinds = [parent("Top"), parent("Middle"), OwnerKind::new(GROUP, "Bottom")];
    let ns = operated("chain", &kinds[2]);
    kinds.iter().for_each(|kind| ns.cluster.operate(kind.clone()));
    ns.apply(kinds.iter().rev().fold(web(), |inner, kind| kind.owning("app", inner)).auto());
    let pods = ns.running("web", 2);
    let documents = ["Top", "Middle", "Bottom"].map(five_lines).join("---\n");
    let controller = ns.controller().mapping("chain.yaml", documents).start();
    change(&ns, "db", "2");
    let pods = pods.replaced();
    controller.settle();
    pods.assert_kept();
    assert_eq!(controller.writes(), ["tops/app"]);
}

#[test]
fn the_walk_passes_through_an_unmapped_middle_owner() {
    let kinds = [parent("Outer"), OwnerKind::new(GROUP, "Inner")];
    let ns = operated("through", &kinds[1]);
    ns.cluster.operate(kinds[0].clone());
    ns.apply(kinds[0].owning("app", kinds[1].owning("app", web())).auto());
    let pods = ns.running("web", 2);
    let mapping = kinds[0].mapping().with(json!({"through": [{"group": GROUP, "kind": "Inner"}]}));
    let controller = ns.controller().mapping("outer.json", mapping).start();
    change(&ns, "db", "2");
    pods.replaced();
    assert_eq!(controller.writes(), ["outers/app"]);
}

#[test]
fn a_counter_is_raised_by_one_and_an_ignored_source_restarts_nothing() {
    let render = |owner: &Value| {
        vec![web().uses_secret("app-generated").pod_annotated("nonce", &owner["spec"]["nonce"].to_string())]
    };
    let kind = OwnerKind { render, ..OwnerKind::new(GROUP, "Counted") };
    let ns = operated("counter", &kind);
    change(&ns, "app-generated", "1");
    ns.apply(kind.named("app").auto().with(json!({"spec": {"nonce": 41}})));
    let pods = ns.running("web", 2);
    let body = json!({"rules": [{"field": "spec.nonce", "value": "counter"}], "ignore": [{"name": "${name}-*"}]});
    let controller = ns.controller().mapping("counted.json", kind.mapping().with(body)).start();
    change(&ns, "app-generated", "2");
    controller.settle();
    pods.assert_kept();
    change(&ns, "db", "2");
    let pods = pods.replaced();
    controller.settle();
    pods.assert_kept();
    assert_eq!(ns.get("Counted", "app")["spec"]["nonce"], 42);
}

#[test]
fn a_cluster_scoped_owner_is_patched_only_for_the_namespace_that_it_names() {
    let kind = OwnerKind { namespaced: false, ..OwnerKind::new(GROUP, "Global") };
    let (home, stranger) = (operated("global", &kind), operated("global-forged", &kind));
    let workload = web().with(json!({"metadata": {"namespace": home.name}}));
    let owner = home.apply(kind.owning("global", workload).auto().with(json!({"spec": {"home": home.name}})));
    stranger.apply(web().auto().owned_by(&owner));
    let (pods, forged) = (home.running("web", 2), stranger.running("web", 2));
    let selector = format!("--namespace-selector=kubernetes.io/metadata.name in ({},{})", home.name, stranger.name);
    let mapping = kind.mapping().with(json!({"namespace": "spec.home"}));
    let controller = home.controller().cluster_wide().arg(selector).mapping("global.json", mapping).start();

    change(&stranger, "db", "2");
    let untrusted = ["state=\"Failed\"", "reason=\"UntrustedOwner\""];
    until("the forged reference to be reported", || controller.metric("operator_reloader_targets", &untrusted) == 1.0);
    controller.settle();
    assert_eq!(controller.writes(), [""; 0]);
    change(&home, "db", "2");
    pods.replaced();
    forged.assert_kept();
    assert_eq!(controller.writes(), ["globals/global"]);
}

/// Does what an operator of bare pods does: replaces its pods by two that use the Secrets `db` and `pg-app`.
fn run_pods(ns: &Namespace, owner: &Value, labels: &Value, generation: &str) {
    ns.list("Pod")
        .iter()
        .filter(|pod| pod["metadata"]["labels"] == *labels)
        .for_each(|pod| ns.delete("Pod", text(&pod["metadata"]["name"])));
    let spec = &web().uses_secret("pg-app")["spec"]["template"]["spec"];
    for index in 0..2 {
        let pod = object("v1", "Pod", &format!("{generation}-{index}")).owned_by(owner);
        ns.apply(pod.with(json!({"metadata": {"labels": labels}, "spec": spec})));
    }
}

#[test]
fn cloudnative_pg_is_asked_to_restart_its_bare_pods() {
    let kind = OwnerKind::new("postgresql.cnpg.io", "Cluster");
    let ns = operated("bare", &kind);
    let cluster = ns.apply(kind.named("pg").auto().with(json!({"spec": {"instances": 2}})));
    let generated = |value| ns.apply(secret("pg-app", &[("app", value)]).owned_by(&cluster));
    let labels = json!({"cnpg.io/cluster": "pg", "cnpg.io/podRole": "instance"});
    generated("1");
    run_pods(&ns, &cluster, &labels, "old");
    ns.running("pg", 2);
    let controller = ns.controller().start();
    controller.recorded("pg");
    generated("2");
    controller.settle();
    assert_eq!(controller.writes(), [""; 0]);

    change(&ns, "db", "2");
    let annotations = || ns.get("Cluster.postgresql.cnpg.io", "pg")["metadata"]["annotations"].clone();
    until("the request to restart", || annotations()["kubectl.kubernetes.io/restartedAt"].is_string());
    assert_eq!(controller.state("pg", "Rolling")["stalePods"], json!(["old-0", "old-1"]));
    run_pods(&ns, &cluster, &labels, "new");
    controller.state("pg", "Current");
    assert_eq!(controller.writes(), ["clusters/pg"]);
}

#[test]
fn strimzis_pod_set_leads_to_an_owner_that_is_not_its_controller() {
    let (connect, set) =
        (OwnerKind::new("kafka.strimzi.io", "KafkaConnect"), OwnerKind::new("core.strimzi.io", "StrimziPodSet"));
    let ns = operated("strimzi", &connect);
    ns.cluster.install_crd(&set.crd());
    change(&ns, "pg-app", "1");
    let owner = ns.apply(connect.named("connect").auto().with(json!({"spec": {"replicas": 2}})));
    let (pod, labels) = (&web()["spec"]["template"], json!({"app": "web"}));
    let reference = owner_reference(&owner).with(json!({"controller": false}));
    let spec = json!({"selector": {"matchLabels": labels}, "pods": [pod, pod]});
    let set = ns.apply(set.named("workers").with(json!({"metadata": {"ownerReferences": [reference]}, "spec": spec})));
    run_pods(&ns, &set, &labels, "old");
    ns.running("workers", 2);
    let controller = ns.controller().start();
    controller.recorded("workers");

    change(&ns, "db", "2");
    let annotations =
        || ns.get("KafkaConnect", "connect")["spec"]["template"]["pod"]["metadata"]["annotations"].clone();
    until("the stamp", || annotations()[STAMP].is_string());
    controller.state("connect", "Rolling");
    run_pods(&ns, &set, &labels, "new");
    controller.state("connect", "Current");
    assert_eq!(controller.writes(), ["kafkaconnects/connect"]);
}

#[test]
fn what_suggest_learns_from_the_cluster_passes_check_and_rolls_the_pods() {
    let kind = OwnerKind::new(GROUP, "Mystery");
    let ns = operated("suggest", &kind);
    let cli =
        |args: &[&str]| command().arg("mappings").args(args).arg("--kubeconfig").arg(ns.cluster.kubeconfig()).run();
    assert!(cli(&["suggest", "mystery"]).failed().contains("nothing in the schema"));
    ns.apply(kind.owning("app", web()).auto().with(json!({"spec": {"podAnnotations": {"team": "a"}}})));
    let pods = ns.running("web", 2);

    let launch = ns.controller().mapping("mystery.yaml", cli(&["suggest", "mystery"]).ok());
    let checked = cli(&["check", launch.mappings_dir().to_str().unwrap()]).ok();
    assert!(checked.starts_with("unknown") && checked.contains("spec.podAnnotations"), "{checked}");
    let controller = launch.start();
    change(&ns, "db", "2");
    pods.replaced();
    assert_eq!(controller.writes(), ["mysterys/app"]);
}
