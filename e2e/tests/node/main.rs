//! The whole path with real containers: the Dockerfile's image, `helm install`, and pods that print a Secret.
//!
//! As root, with Debian's buildah, busybox-static, containerd, containernetworking-plugins, iproute2 and runc:
//! `cargo test --workspace --test node -- --ignored`

mod bad_value;
mod kubelets;
mod node;

use std::collections::BTreeSet;
use std::process::Command;

use bad_value::Readiness;
use e2e::kubelet::BUSYBOX;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::receiver::Receiver;
use e2e::{chart, owners, tools};
use node::NODE_ADDRESS;

const RELEASE: &str = "operator-reloader";
const REPLICAS: usize = 2;

#[test]
#[ignore = "needs root, containerd and buildah"]
fn the_chart_reloads_real_containers() {
    let bytes = node::images().join("controller.tar").metadata().unwrap().len();
    println!("the image has {bytes} bytes, uncompressed");
    assert!(bytes < 20_000_000, "the image has {bytes} bytes");
    node::run(install_reload_upgrade_uninstall);
}

fn install_reload_upgrade_uninstall(cluster: &Cluster) {
    let (home, shop) = (cluster.namespace_named(RELEASE), cluster.namespace_named("shop"));
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    home.patch("Namespace", RELEASE, restricted);
    let widget = OwnerKind::new("example.com", "Widget");
    cluster.operate(widget.clone());
    cluster.operate(OwnerKind { render: render_prometheus, ..owners::prometheus_kind() });
    let change = |name: &str, value: &str| shop.apply(secret(name, &[("PASSWORD", value)]));
    change("main", "first");
    change("gadget", "first");
    shop.apply(owners::prometheus("main", REPLICAS).auto());
    shop.apply(widget.owning("gadget", printer(deployment("gadget", REPLICAS), "gadget")).auto());
    let before = [printing(&shop, "main", "first"), printing(&shop, "gadget", "first")];

    // The URL has a name, to show that the static binary resolves one with no libraries beside it.
    let receiver = Receiver::start_on(NODE_ADDRESS, &[]);
    home.apply(secret("chat", &[("url", &format!("http://chat.example.com:{}/", receiver.port))]));
    let image = json!({"repository": "localhost/controller", "tag": "test", "pullPolicy": "Never"});
    let mut values = json!({"image": image, "alerts": {"urlSecret": "chat"}});
    helm(&home, "install", &values);
    let controller = uids(&home.list("Pod"));
    assert_eq!([pods(&shop, "main"), pods(&shop, "gadget")].map(|pods| uids(&pods)), before);
    change("main", "second");
    let main = printing(&shop, "main", "second");
    assert!(shop.get("Prometheus", "main")["spec"]["podMetadata"]["annotations"][STAMP].is_string());
    receiver.received(1, "main");

    // These spend most of their time waiting for the kubelet.
    std::thread::scope(|scope| {
        scope.spawn(|| bad_value::stop_and_correct(&home, &cluster.namespace_named("probed"), Readiness::Probed));
        scope.spawn(|| bad_value::stop_and_correct(&home, &cluster.namespace_named("unprobed"), Readiness::Unprobed));
        recreate_immutable_secrets(&home, &cluster.namespace_named("sealed"));
    });

    values["mappings"] = json!({"widget": widget.mapping()});
    helm(&home, "upgrade", &values);
    // The kubelet refreshes a mounted ConfigMap once a minute, or when its pod is written.
    home.annotate("Pod", text(&home.list("Pod")[0]["metadata"]["name"]), "e2e.test/refresh", "now");
    until("the mapping to be in use", || status(&home).iter().any(|target| target["kind"] == "Widget"));
    until("the ledger to record the Widget's workload", || {
        home.get("ConfigMap", &format!("{RELEASE}-ledger"))["data"].to_string().contains("gadget")
    });
    assert_eq!(uids(&home.list("Pod")), controller, "a mapping must not restart the controller");
    change("gadget", "second");
    printing(&shop, "gadget", "second");

    values = values.with(json!({"replicaCount": 2, "settings": {"delay": "1s"}}));
    helm(&home, "upgrade", &values);
    until("the old controller to end", || uids(&home.list("Pod")).is_disjoint(&controller));
    change("gadget", "third");
    let gadget = printing(&shop, "gadget", "third");
    assert_eq!(uids(&pods(&shop, "main")), main, "an upgrade must restart no workload");

    home.helm(&["uninstall", RELEASE, "--wait"]).ok();
    until("the controller to end", || home.list("Pod").is_empty());
    assert_eq!([printing(&shop, "main", "second"), printing(&shop, "gadget", "third")], [main, gadget]);
    assert_eq!(shop.get("StatefulSet", "main")["metadata"]["generation"], 2, "one reload, and nothing since");
    assert_eq!(shop.get("Deployment", "gadget")["metadata"]["generation"], 3, "two reloads, and nothing since");
}

/// The kubelet keeps an immutable Secret for as long as any of its pods refers to it.
fn recreate_immutable_secrets(home: &Namespace, ns: &Namespace) {
    let create = |name, value| ns.apply(secret(name, &[("PASSWORD", value)]).with(json!({"immutable": true})));
    let before =
        [("alone", stateful_set("alone", 1)), ("pair", deployment("pair", REPLICAS))].map(|(name, workload)| {
            create(name, "first");
            ns.apply(printer(workload, name).auto());
            printing(ns, name, "first")
        });
    let reason = |name: &str| Some(status(home).into_iter().find(|target| target["name"] == name)?["reason"].take());
    until("the ledger to record both", || {
        let ledger = home.get("ConfigMap", &format!("{RELEASE}-ledger"))["data"].to_string();
        ledger.contains("alone") && ledger.contains("pair")
    });

    for name in ["alone", "pair"] {
        ns.delete("Secret", name);
        create(name, "second");
    }
    printing(ns, "alone", "second");
    until("the StatefulSet to be current", || reason("alone") == Some(json!("UpToDate")));
    until("the Deployment to stall", || reason("pair") == Some(json!("NodeCache")));
    until("its old pods to end", || uids(&pods(ns, "pair")).is_disjoint(&before[1]));
    printing(ns, "pair", "first");
    assert_eq!(ns.get("Deployment", "pair")["metadata"]["generation"], 2, "one reload is tried");

    ns.patch("Deployment", "pair", json!({"spec": {"replicas": 0}}));
    // A pod that has ended keeps the Secret on its node until the kubelet has deleted it.
    until("the node to be empty", || pods(ns, "pair").is_empty());
    until("the Deployment to be current", || reason("pair") == Some(json!("UpToDate")));
    ns.patch("Deployment", "pair", json!({"spec": {"replicas": REPLICAS}}));
    printing(ns, "pair", "second");

    ns.delete("StatefulSet", "alone");
    ns.delete("Deployment", "pair");
    until("their pods to end", || ns.list("Pod").is_empty());
}

fn helm(home: &Namespace, verb: &str, values: &Value) {
    let file = home.cluster.logs().join("values.json");
    std::fs::write(&file, values.to_string()).unwrap();
    let mut command = home.cluster.command(tools::HELM);
    command.args([verb, RELEASE]).arg(chart::folder()).args(["--namespace", &home.name, "--wait", "--timeout=3m"]);
    let output = command.arg("--values").arg(file).run();
    if !output.status.success() {
        println!("{}", home.kubectl(&["describe", "pods"]).stdout);
    }
    output.ok();
}

/// What `status` says with no hint of where the controller is. The binary is the one in the image.
fn status(home: &Namespace) -> Vec<Value> {
    let target = format!("target/static/{}-unknown-linux-gnu/release/{RELEASE}", std::env::consts::ARCH);
    let mut command = Command::new(e2e::path_from_env("E2E_BINARY").unwrap_or(e2e::repository().join(target)));
    command.args(["status", "-A", "-o", "json", "--kubeconfig"]).arg(home.cluster.kubeconfig());
    serde_json::from_str(&command.run().ok()).expect("a list of targets")
}

fn render_prometheus(owner: &Value) -> Vec<Value> {
    let name = text(&owner["metadata"]["name"]);
    let pod = json!({"metadata": {"annotations": owner["spec"]["podMetadata"]["annotations"]}});
    vec![printer(stateful_set(name, REPLICAS), name).with(json!({"spec": {"template": pod}}))]
}

/// Makes a workload's containers print the password in a Secret.
fn printer(workload: Value, secret: &str) -> Value {
    let container = json!({"name": "app", "image": BUSYBOX, "command": ["sh", "-c", "echo $PASSWORD; sleep 3600"]});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    workload.with(json!({"spec": {"template": {"spec": pod}}})).uses_secret(secret)
}

fn pods(namespace: &Namespace, workload: &str) -> Vec<Value> {
    namespace.list("Pod").into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == workload).collect()
}

fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn uids(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| text(&pod["metadata"]["uid"]).into()).collect()
}

/// What each pod's container has printed, or null if it has not started.
fn logs(namespace: &Namespace, pods: &[Value]) -> Vec<Value> {
    let log = |pod: &Value| namespace.find("Pod", &format!("{}/log", text(&pod["metadata"]["name"])));
    pods.iter().map(|pod| log(pod).unwrap_or_default()).collect()
}

/// Waits until the workload has just its replicas and each has printed `value`, and returns their UIDs.
#[track_caller]
fn printing(namespace: &Namespace, workload: &str, value: &str) -> BTreeSet<String> {
    eventually(&format!("every replica of {workload} to print {value}"), || {
        let stored = ["Deployment", "StatefulSet"].into_iter().find_map(|kind| namespace.find(kind, workload));
        let replicas = stored.and_then(|stored| stored["spec"]["replicas"].as_u64()).ok_or("it does not exist")?;
        let pods = pods(namespace, workload);
        let printed = logs(namespace, &pods);
        if printed == vec![json!(format!("{value}\n")); replicas as usize] {
            Ok(uids(&pods))
        } else {
            Err(format!("{printed:?}"))
        }
    })
}
