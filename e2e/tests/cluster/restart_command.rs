//! `restart`, with and without a controller.

use e2e::operator::OwnerKind;
use e2e::owners::{prometheus, vmagent};
use e2e::prelude::*;
use e2e::user::{User, assert_says};

fn set(ns: &Namespace, value: &str) {
    ns.apply(secret("db", &[("password", value)]));
}

/// From the API server, since the kubelet's watch may be a moment behind the command.
#[track_caller]
fn assert_gone(ns: &Namespace, old: &Pods) {
    let now = ns.list("Pod");
    assert!(now.iter().all(|pod| old.pods.iter().all(|old| pod["metadata"]["uid"] != old.uid)), "{now:?}");
}

#[test]
fn an_operators_deployment_is_restarted_once_through_its_owner() {
    let ns = Namespace::new("restart");
    set(&ns, "1");
    ns.apply(vmagent("main", 2).with(json!({"spec": {"secrets": ["db"]}})));
    let (pods, user) = (ns.running("vmagent-main", 2), User::tenant(&ns));
    set(&ns, "2");
    let dry_run = user.run(&["restart", "deploy/vmagent-main", "--dry-run"]);
    assert_says(&dry_run.stderr, &["a restart loses the samples in its queue"]);
    assert_says(&dry_run.ok(), &["vmagent/main: would be patched"]);
    assert_eq!(user.writes(), [""; 0]);

    user.run(&["restart", "deployment/vmagent-main", "--wait"]).ok();
    assert_gone(&ns, &pods);
    pods.replaced().assert_data("db/password", "2");
    assert_eq!(user.writes(), ["vmagents/main"]);
    ns.event("main", "Restarted", "operator-reloader restart");
    let managers = ns.get("VMAgent", "main")["metadata"]["managedFields"].clone();
    assert!(items(&managers).iter().any(|entry| entry["manager"] == "operator-reloader-restart"), "{managers}");
}

#[test]
fn each_command_that_advises_a_restart_says_what_it_would_lose() {
    let ns = Namespace::new("restart-loss");
    set(&ns, "1");
    ns.apply(prometheus("main", 1).auto().with(json!({"spec": {"secrets": ["db"]}})));
    ns.running("prometheus-main", 1);
    e2e::wait::let_dates_differ();
    set(&ns, "2");
    let controller = ns.controller().start();
    controller.state("main", "Unknown/Unverified");

    for command in
        [&["status"][..], &["explain", "prometheus/main"], &["scan"], &["restart", "prometheus/main", "--dry-run"]]
    {
        let output = controller.cli(command);
        assert_says(&(output.stdout + &output.stderr), &["a restart loses all its samples"]);
    }
}

#[test]
fn an_owners_shards_share_one_stamp() {
    let ns = Namespace::new("restart-shards");
    ns.apply(prometheus("main", 1).with(json!({"spec": {"shards": 2}})));
    let shards = ["prometheus-main", "prometheus-main-shard-1"].map(|name| ns.running(name, 1));
    let user = User::tenant(&ns);
    user.run(&["restart", "prometheus/main", "sts/prometheus-main", "--wait"]).ok();
    for pods in shards {
        assert_gone(&ns, &pods);
        pods.replaced();
    }
    assert_eq!(user.writes(), ["prometheuses/main"]);
}

#[test]
fn a_reverted_stamp_fails_the_wait_and_eviction_works_instead() {
    let ns = Namespace::new("restart-reverted");
    let kind = OwnerKind::new("restart.example.com", "Widget");
    ns.cluster.operate(kind.clone());
    // Its pods stay until they are deleted, however the revert is timed.
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    ns.apply(kind.owning("db", stateful_set("db", 2).with(on_delete)));
    let (pods, user) = (ns.running("db", 2), User::tenant(&ns));
    assert_says(&user.run(&["restart", "sts/db", "--wait"]).failed(), &["was reverted", "--strategy evict"]);
    pods.assert_kept();

    let budget = json!({"spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "db"}}}});
    ns.apply(object("policy/v1", "PodDisruptionBudget", "db").with(budget));
    assert_says(
        &user.run(&["restart", "widget/db", "--strategy=evict", "--timeout=1s"]).failed(),
        &["disruption budget"],
    );
    ns.delete("PodDisruptionBudget", "db");
    user.run(&["restart", "widget/db", "--strategy=evict"]).ok();
    assert_gone(&ns, &pods);
    pods.replaced();
}

#[test]
fn one_bad_name_or_paused_target_stops_every_write() {
    let ns = Namespace::new("restart-refused");
    let pods = ns.run(deployment("web", 1));
    ns.apply(deployment("frozen", 0).with(json!({"spec": {"paused": true}})));
    let user = User::tenant(&ns);
    for (name, words) in [
        ("deploy/frozen", "Deployment/frozen is paused"),
        ("deploy/wbe", "did you mean Deployment/web?"),
        ("secret/db", "found no Secret/db"),
        ("web", "is not KIND/NAME"),
    ] {
        assert_says(&user.run(&["restart", "deploy/web", name]).failed(), &[words]);
    }
    assert_eq!(user.writes(), [""; 0]);
    let reader =
        User::with_role(&ns, "reader", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]));
    let refusal = reader.run(&["restart", "deploy/web"]).failed();
    assert_says(&refusal, &["cannot restart Deployment/web", "cannot patch"]);
    assert_eq!(refusal.trim().lines().count(), 1, "{refusal}");
    pods.assert_kept();
}

#[test]
fn a_controller_takes_the_restart_for_the_reload_that_it_held() {
    let ns = Namespace::new("restart-held");
    set(&ns, "1");
    let hold = "operator-reloader.io/hold";
    ns.apply(vmagent("main", 2).auto().annotated(hold, "true").with(json!({"spec": {"secrets": ["db"]}})));
    let pods = ns.running("vmagent-main", 2);
    let controller = ns.controller().start();
    set(&ns, "2");
    controller.state("main", "Held");
    controller.cli(&["restart", "vmagent/main", "--wait"]).ok();
    ns.annotate("VMAgent", "main", hold, None);
    pods.replaced_once(&controller).assert_data("db/password", "2");
    controller.state("main", "Current");
    assert_eq!(controller.writes(), [""; 0]);
}

#[test]
fn a_controller_does_not_take_the_restart_for_a_revert() {
    let ns = Namespace::new("restart-rolling");
    set(&ns, "1");
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    ns.run(stateful_set("db", 1).auto().uses_secret("db").with(on_delete));
    let controller = ns.controller().arg("--rollout-timeout=2s").start();
    set(&ns, "2");
    controller.state("db", "Stalled");
    controller.cli(&["restart", "sts/db"]).ok();
    controller.settle();
    assert_eq!(controller.writes(), ["statefulsets/db"]);
}

#[test]
fn a_controller_that_another_tenant_has_faked_does_not_say_where_to_write() {
    let [ns, other] = ["victim", "faker"].map(Namespace::new);
    ns.apply(deployment("web", 1));
    let mapping = json!({
        "apiVersion": "operator-reloader.io/v1", "kind": "Mapping", "owner": {"group": "apps", "kind": "Deployment"},
        "workload": {"template": "$.spec.template", "selector": ["$.spec.selector"]},
        "rules": [{"field": "$.spec.template.spec.serviceAccountName"}],
    });
    let labels = [("name", "operator-reloader"), ("instance", "fake"), ("component", "settings")];
    let fake = config_map("fake-settings", &[("settings.json", &json!({"mappings": [mapping]}).to_string())]);
    other.apply(
        labels.iter().fold(fake, |fake, (key, value)| fake.labelled(&format!("app.kubernetes.io/{key}"), value)),
    );
    let restart = |flags: &[&str]| {
        let mut command = e2e::controller::command();
        command.env("KUBECONFIG", ns.cluster.kubeconfig()).args([
            "restart",
            "deploy/web",
            "-n",
            &ns.name,
            "--instance=fake",
            "--dry-run",
        ]);
        command.args(flags).run().ok()
    };
    assert_says(&restart(&[]), &["spec.template.metadata.annotations"]);
    assert_says(&restart(&["--state-namespace", &other.name]), &["serviceAccountName"]);
}
