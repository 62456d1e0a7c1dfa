//! The whole life of a release: `helm install`, reloads under operators, upgrades, and `helm uninstall`.

use e2e::kubelet::Shape;
use e2e::operator::OwnerKind;
use e2e::owners;
use e2e::prelude::*;
use e2e::receiver::Receiver;

use crate::node::{self, NODE_ADDRESS};
use crate::release::{self, Release};
use crate::{pods, printing, uids};

const REPLICAS: usize = 2;

#[test]
#[ignore = "needs root, containerd and buildah"]
fn the_image_is_small() {
    let bytes = node::images().join("controller.tar").metadata().unwrap().len();
    println!("the image has {bytes} bytes, uncompressed");
    assert!(bytes < 20_000_000, "the image has {bytes} bytes");
}

#[test]
#[ignore = "needs root, containerd and buildah"]
fn the_chart_reloads_real_containers() {
    node::run(install_reload_upgrade_uninstall);
}

fn install_reload_upgrade_uninstall(cluster: &Cluster) {
    let (home, shop) = (cluster.namespace_named(release::NAME), node::namespace(cluster, "shop"));
    let widget = OwnerKind::new("example.com", "Widget");
    cluster.operate(widget.clone());
    cluster.operate(OwnerKind { render: render_prometheus, ..owners::prometheus_kind() });
    let change = |name: &str, value: &str| shop.apply(secret(name, &[("PASSWORD", value)]));
    change("main", "first");
    change("gadget", "first");
    shop.apply(owners::prometheus("main", REPLICAS).auto());
    shop.apply(widget.owning("gadget", Shape::Probed.of(deployment("gadget", REPLICAS), "gadget")).auto());
    let before = [printing(&shop, "main", "first"), printing(&shop, "gadget", "first")];

    // The URL has a name, to show that the static binary resolves one with no libraries beside it.
    let receiver = Receiver::start_on(NODE_ADDRESS, &[]);
    home.apply(secret("chat", &[("url", &format!("http://chat.example.com:{}/", receiver.port))]));
    let mut values = json!({"alerts": {"urlSecret": "chat"}});
    let release = Release::install(cluster, values.clone());
    let controller = uids(&home.list("Pod"));
    assert_eq!([pods(&shop, "main"), pods(&shop, "gadget")].map(|pods| uids(&pods)), before);
    change("main", "second");
    let main = printing(&shop, "main", "second");
    assert!(shop.get("Prometheus", "main")["spec"]["podMetadata"]["annotations"][STAMP].is_string());
    receiver.received(1, "main");

    recreate_immutable_secrets(&release, &node::namespace(cluster, "sealed"));

    values["mappings"] = json!({"widget": widget.mapping()});
    release.helm("upgrade", values.clone());
    // The kubelet refreshes a mounted ConfigMap once a minute, or when its pod is written.
    home.annotate("Pod", text(&home.list("Pod")[0]["metadata"]["name"]), "e2e.test/refresh", "now");
    until("the mapping to be in use", || release.targets(&shop).iter().any(|target| target["kind"] == "Widget"));
    until("the ledger to record the Widget's workload", || release.ledger().contains("gadget"));
    assert_eq!(uids(&home.list("Pod")), controller, "a mapping must not restart the controller");
    change("gadget", "second");
    printing(&shop, "gadget", "second");

    values = values.with(json!({"replicaCount": 2, "settings": {"delay": "1s"}}));
    release.helm("upgrade", values.clone());
    until("the old controller to end", || uids(&home.list("Pod")).is_disjoint(&controller));
    change("gadget", "third");
    let gadget = printing(&shop, "gadget", "third");
    assert_eq!(uids(&pods(&shop, "main")), main, "an upgrade must restart no workload");

    home.helm(&["uninstall", release::NAME, "--wait"]).ok();
    until("the controller to end", || home.list("Pod").is_empty());
    assert_eq!([printing(&shop, "main", "second"), printing(&shop, "gadget", "third")], [main, gadget]);
    assert_eq!(shop.get("StatefulSet", "main")["metadata"]["generation"], 2, "one reload, and nothing since");
    assert_eq!(shop.get("Deployment", "gadget")["metadata"]["generation"], 3, "two reloads, and nothing since");
}

/// The kubelet keeps an immutable Secret for as long as any of its pods refers to it.
fn recreate_immutable_secrets(release: &Release, ns: &Namespace) {
    let create = |name, value| ns.apply(secret(name, &[("PASSWORD", value)]).with(json!({"immutable": true})));
    let before =
        [("alone", stateful_set("alone", 1)), ("pair", deployment("pair", REPLICAS))].map(|(name, workload)| {
            create(name, "first");
            ns.apply(Shape::Probed.of(workload, name).auto());
            printing(ns, name, "first")
        });
    let reason =
        |name: &str| Some(release.targets(ns).into_iter().find(|target| target["name"] == name)?["reason"].take());
    until("the ledger to record both", || {
        let ledger = release.ledger();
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
}

fn render_prometheus(owner: &Value) -> Vec<Value> {
    let name = text(&owner["metadata"]["name"]);
    let pod = json!({"metadata": {"annotations": owner["spec"]["podMetadata"]["annotations"]}});
    vec![Shape::Probed.of(stateful_set(name, REPLICAS), name).with(json!({"spec": {"template": pod}}))]
}
