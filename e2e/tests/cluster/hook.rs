//! The documented post-upgrade hook, under the real Helm.

use e2e::chart;
use e2e::identity::Identity;
use e2e::kubelet::BROKEN;
use e2e::prelude::*;
use e2e::process::scratch;

/// The hook's objects, from the install guide.
fn documented_hook() -> Vec<Value> {
    let guide = std::fs::read_to_string(e2e::repository().join("docs/install.md")).unwrap();
    let example = guide.split("```").find_map(|block| block.strip_prefix("yaml\n# templates/reloaded.yaml")).unwrap();
    chart::documents(example)
}

/// The simulated kubelet runs no container. This runs the hook's command under its account, and ends its pod as that did.
fn run_hook(ns: &Namespace) {
    let is_hook =
        |pod: &Value| pod["metadata"]["labels"]["job-name"] == "reloaded" && pod["status"]["phase"] == "Running";
    let pod = eventually("the hook's pod", || ns.list("Pod").into_iter().find(is_hook).ok_or_else(String::new));
    let (folder, account) = (scratch(), Identity::new(ns, text(&pod["spec"]["serviceAccountName"])));
    let kubeconfig = folder.path().join("config");
    std::fs::write(&kubeconfig, account.kubeconfig(&ns.cluster.url()).to_string()).unwrap();
    let args = items(&pod["spec"]["containers"][0]["args"]).iter().map(text);
    let output = e2e::controller::command().env("KUBECONFIG", kubeconfig).args(args).run();
    assert!(!output.stderr.contains("warning"), "{output:?}");
    let phase = if output.status.success() { "Succeeded" } else { "Failed" };
    let name = text(&pod["metadata"]["name"]);
    ns.patch("Pod", &format!("{name}/status"), json!({"status": {"phase": phase, "conditions": null}}));
}

#[test]
fn an_upgrade_ends_when_the_pods_hold_the_new_value_and_fails_if_they_cannot() {
    let ns = Namespace::new("hook");
    let deploy = |value: &str| {
        let chart = scratch();
        std::fs::create_dir(chart.path().join("templates")).unwrap();
        std::fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n").unwrap();
        let app = [config_map("app", &[("k", value)]), deployment("web", 2).auto().uses_config_map("app")];
        for (index, object) in app.into_iter().chain(documented_hook()).enumerate() {
            std::fs::write(chart.path().join(format!("templates/{index}.yaml")), format!("{object:#}")).unwrap();
        }
        ns.helm(&["upgrade", "--install", "app", chart.path().to_str().unwrap(), "--timeout=80s"])
    };
    let upgrade = |value| {
        std::thread::scope(|scope| {
            scope.spawn(|| run_hook(&ns));
            deploy(value)
        })
    };
    deploy("1").ok();
    let old = ns.running("web", 2);
    let _controller = ns.controller().arg("--rollout-timeout=15s").start();

    upgrade("2").ok();
    let now = ns.list("Pod");
    assert!(now.iter().all(|pod| old.pods.iter().all(|old| pod["metadata"]["uid"] != old.uid)), "{now:?}");
    old.replaced().assert_data("app/k", "2");

    assert!(upgrade(BROKEN).failed().contains("post-upgrade hooks failed"));
}
