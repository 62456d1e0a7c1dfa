//! Living beside real `helm` and `kubectl`.

use std::fs;

use e2e::api::Verb;
use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::process::scratch;

/// Installs or upgrades a chart that holds just these objects.
pub fn helm_upgrade(ns: &Namespace, objects: &[Value]) {
    helm_upgrade_with(ns, objects, &[]);
}

pub fn helm_upgrade_with(ns: &Namespace, objects: &[Value], flags: &[&str]) {
    let chart = scratch();
    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n").unwrap();
    for (index, object) in objects.iter().enumerate() {
        fs::write(chart.path().join(format!("templates/{index}.yaml")), format!("{object:#}")).unwrap();
    }
    ns.helm(&[&["upgrade", "--install", "app", chart.path().to_str().unwrap()], flags].concat()).ok();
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

#[test]
fn a_forced_helm_upgrade_removes_the_stamp_and_no_second_follows() {
    let ns = Namespace::new("forced");
    ns.apply(secret("db", &[("k", "1")]));
    let web = [deployment("web", 1).auto().uses_secret("db")];
    helm_upgrade_with(&ns, &web, &["--server-side=false"]);
    let pods = ns.running("web", 1);
    let controller = ns.controller().start();
    ns.apply(secret("db", &[("k", "2")]));
    let stamped = pods.replaced();

    helm_upgrade_with(&ns, &web, &["--server-side=false", "--force-replace"]);
    stamped.replaced_once(&controller).assert_data("db/k", "2");
    assert_eq!(controller.writes(), ["deployments/web"]);
}

/// What Argo CD sends under `Replace=true` and `RespectIgnoreDifferences=true`: Git's object and the live value of each
/// ignored field. It then drops what Git lacks and is not itself ignored, such as the map around an ignored key.
fn as_argo_cd_replaces(mut git: Value, live: &Value, ignored: &Value) -> Value {
    for path in items(ignored).iter().map(text) {
        let (path, key) = path.split_once("[\"").map_or((path, None), |(path, key)| (path, key.strip_suffix("\"]")));
        let steps: Vec<&str> = path.split('.').skip(1).chain(key).collect();
        let (last, parents) = steps.split_last().unwrap();
        if let Some(parent) = parents.iter().try_fold(&mut git, |node, step| node.get_mut(step)) {
            parent[last] = steps.iter().fold(live, |node, step| &node[step]).clone();
        }
    }
    git.with(json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}}))
}

#[test]
fn the_documented_argo_cd_rules_keep_the_stamp_through_a_replace() {
    let guide = fs::read_to_string(e2e::repository().join("docs/install.md")).unwrap();
    let example = guide.split("```yaml").find(|block| block.contains("ignoreDifferences:")).unwrap();
    let application = e2e::chart::documents(example.split("```").next().unwrap()).remove(0);
    deploying_again_restarts_nothing("argo-replace", |ns, objects| {
        for object in objects {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            let rule =
                items(&application["spec"]["ignoreDifferences"]).iter().find(|rule| rule["kind"] == kind).unwrap();
            until("the sync", || {
                let Some(live) = ns.find(kind, name) else { return ns.apply(object.clone()).is_object() };
                let sent = as_argo_cd_replaces(object.clone(), &live, &rule["jqPathExpressions"]);
                ns.api().attempt(Verb::Replace, &ns.path(kind, name), &sent).is_ok()
            });
        }
    });
}
