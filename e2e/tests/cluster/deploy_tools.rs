//! Living beside real `helm` and `kubectl`.

use std::fs;

use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::process::scratch;

/// Installs or upgrades a chart that holds just these objects.
fn helm_upgrade(ns: &Namespace, objects: &[Value]) {
    let chart = scratch();
    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n").unwrap();
    for (index, object) in objects.iter().enumerate() {
        fs::write(chart.path().join(format!("templates/{index}.yaml")), format!("{object:#}")).unwrap();
    }
    ns.helm(&["upgrade", "--install", "app", chart.path().to_str().unwrap()]).ok();
}

fn kubectl_apply(ns: &Namespace, objects: &[Value], flags: &[&str]) {
    let folder = scratch();
    let file = folder.path().join("objects.json");
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
    ns.kubectl(&[&["apply", "--filename", file.to_str().unwrap()], flags].concat()).ok();
}

#[test]
fn a_helm_upgrade_of_a_config_map_and_the_image_gives_one_rollout() {
    let ns = Namespace::new("helm");
    let release = |mode: &str, image: &str| {
        let mut web = deployment("web", 2).auto().uses_config_map("app");
        web["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        helm_upgrade(&ns, &[config_map("app", &[("mode", mode)]), web]);
    };
    release("1", "app:1");
    let pods = ns.running("web", 2);
    let controller = ns.controller().without("--delay").start();

    release("2", "app:2");
    let pods = pods.replaced_once(&controller);
    assert_eq!(controller.writes(), [""; 0]);

    release("3", "app:2");
    pods.replaced_once(&controller).assert_data("app/mode", "3");
}

/// Deploys a Deployment and a Prometheus, has both stamped, and deploys them again with a new label.
fn deploying_again_restarts_nothing(hint: &str, deploy: impl Fn(&Namespace, &[Value])) {
    let ns = Namespace::new(hint);
    ns.apply(secret("db", &[("token", "old")]));
    let owner =
        prometheus("main", 1).with(json!({"spec": {"secrets": ["db"], "podMetadata": {"annotations": {"team": "a"}}}}));
    let objects = [deployment("web", 1).uses_secret("db").auto(), owner.auto()];
    deploy(&ns, &objects);
    let old = [ns.running("web", 1), ns.running("prometheus-main", 1)];
    let controller = ns.controller().start();
    ns.apply(secret("db", &[("token", "new")]));
    let stamped = old.map(|pods| pods.replaced());

    deploy(&ns, &objects.map(|object| object.labelled("release", "2")));

    assert_eq!(ns.get("Prometheus", "main")["metadata"]["labels"]["release"], "2");
    controller.settle();
    stamped.iter().for_each(Pods::assert_kept);
}

#[test]
fn a_helm_upgrade_of_stamped_resources_restarts_nothing() {
    deploying_again_restarts_nothing("helm-again", helm_upgrade);
}

#[test]
fn a_server_side_apply_of_stamped_resources_restarts_nothing() {
    deploying_again_restarts_nothing("server-side", |ns, objects| kubectl_apply(ns, objects, &["--server-side"]));
}

#[test]
fn a_client_side_apply_of_stamped_resources_restarts_nothing() {
    deploying_again_restarts_nothing("client-side", |ns, objects| kubectl_apply(ns, objects, &[]));
}
