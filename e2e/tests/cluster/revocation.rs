//! `scan SOURCE --wait` exits with 0 only when it has seen that every copy was rotated, and every holder replaced.

use e2e::kubelet::CRASHING;
use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

/// Runs a command that may span namespaces. It finds no controller but that of `home`.
pub fn as_admin(home: &Namespace, args: &[&str]) -> Output {
    let mut command = e2e::controller::command();
    command.env("KUBECONFIG", home.cluster.kubeconfig()).args(args).args(["--instance", &home.name]).run()
}

/// What a failed command said, on one line.
#[track_caller]
pub fn refusal(output: Output) -> String {
    output.failed().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn set(ns: &Namespace, name: &str, value: &str) {
    ns.apply(secret(name, &[("password", value)]));
}

fn gate(user: &User, flags: &[&str]) -> Output {
    user.run(&[&["scan", "secret/db", "--wait", "--timeout=0s"], flags].concat())
}

/// Replaces the pods in a later second than the last write.
fn replace(pods: &Pods) -> Pods {
    e2e::wait::next_second();
    pods.delete();
    pods.gone()
}

#[test]
fn a_secret_that_was_never_rotated_does_not_pass_whatever_else_was_written() {
    let ns = Namespace::new("never-rotated");
    set(&ns, "db", "old");
    let pods = ns.run(deployment("web", 1).uses_secret_key("db", "password"));
    let user = User::tenant(&ns);
    assert_says(&refusal(gate(&user, &[])), &["not written since it was created", "held by Deployment/web"]);
    gate(&user, &["--fail-on=likely"]).ok();

    let_dates_differ();
    let same = ns.get("Secret", "db")["data"].clone();
    let apply_as = |manager: &str, secret: Value| {
        let file = crate::old_value::old_value_file(&secret.to_string());
        let path = file.path().to_str().unwrap();
        ns.kubectl(&["apply", "--server-side", "--force-conflicts", "--field-manager", manager, "-f", path]).ok();
    };
    // A label, a key that no pod reads, and the same value from two other writers.
    ns.apply(secret("db", &[("password", "old")]).labelled("chart", "2"));
    ns.kubectl(&["patch", "secret/db", "--patch", r#"{"stringData": {"unused": "1"}}"#]).ok();
    e2e::wait::next_second();
    apply_as("one", object("v1", "Secret", "db").with(json!({"data": same})));
    apply_as("two", object("v1", "Secret", "db").with(json!({"stringData": {"password": "old"}})));
    let pods = replace(&pods);
    pods.assert_data("db/password", "old");
    assert_says(&refusal(gate(&user, &[])), &["may have changed only a label", "--old-value-file"]);

    ns.kubectl(&["patch", "secret/db", "--patch", r#"{"stringData": {"password": "new"}}"#]).ok();
    gate(&user, &[]).failed();
    replace(&pods).assert_data("db/password", "new");
    let said = gate(&user, &[]).ok().replace('\n', " ");
    assert_says(&said, &["was rotated (its data", "pasted under another name"]);
    assert_says(&refusal(gate(&user, &["--since=1s"])), &["not written in the last 1s"]);
}

#[test]
fn one_copy_that_has_not_been_synced_keeps_the_gate_shut() {
    let all = ["copies"; 4].map(Namespace::new);
    let name = format!("db-{}", all[0].name);
    // The label makes every date ambiguous, so the controller's word is needed.
    let sync = |ns: &Namespace, value| ns.apply(secret(&name, &[("password", value)]).labelled("synced", value));
    let pods = all.each_ref().map(|ns| {
        sync(ns, "old");
        ns.run(deployment("web", 1).auto().uses_secret(&name))
    });
    let watched = all.each_ref().map(|ns| ns.name.as_str()).join(",");
    let controller = all[0].controller().arg(format!("--namespaces={watched}")).start();
    let gate = |timeout| as_admin(&all[0], &["scan", &format!("secret/{name}"), "-A", "--wait", "--timeout", timeout]);

    for ns in &all[..3] {
        sync(ns, "new");
    }
    until("the others to be done", || refusal(gate("0s")).contains("1 unknown, 3 fresh"));
    assert_says(&refusal(gate("0s")), &[&format!("unknown Secret {}/{name}: not written since", all[3].name)]);
    pods[3].assert_kept();

    sync(&all[3], "new");
    gate("90s").ok();
    for pods in pods {
        assert_eq!(pods.left(), 0);
    }
    let _controller = controller.kill().start();
    assert_says(&gate("90s").ok(), &["was rotated (the controller"]);
}

#[test]
fn a_secret_that_only_an_owner_names_does_not_pass_with_or_without_another_holder() {
    let ns = Namespace::new("rendered");
    set(&ns, "db", "old");
    let reference = json!({"name": "db", "key": "password"});
    let remote_write = json!([{"url": "http://127.0.0.1:9", "basicAuth": {"password": reference}}]);
    let_dates_differ();
    set(&ns, "db", "new");
    let user = User::tenant(&ns);
    assert_says(&refusal(gate(&user, &[])), &["no running pod uses Secret/db", "--old-value-file"]);
    ns.apply(deployment("idle", 0).uses_secret("db"));
    assert_says(&refusal(gate(&user, &[])), &["no running pod uses Secret/db"]);

    e2e::wait::next_second();
    ns.run(deployment("web", 1).uses_secret("db"));
    gate(&user, &[]).ok();
    ns.apply(prometheus("main", 1).with(json!({"spec": {"remoteWrite": remote_write}})));
    ns.running("prometheus-main", 1);
    assert_says(&refusal(gate(&user, &[])), &["/main names Secret/db", "--old-value-file"]);
}

#[test]
fn a_holder_whose_new_pod_crashes_or_never_comes_keeps_the_gate_shut() {
    let ns = Namespace::new("crashing-holder");
    set(&ns, "db", "old");
    let recreated = json!({"spec": {"strategy": {"type": "Recreate"}}});
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db").with(recreated));
    let (controller, user) = (ns.controller().start(), User::tenant(&ns));

    // The new pod is then as a rule created in the second of the write, and no date can tell that it is fresh.
    e2e::wait::next_second();
    set(&ns, "db", CRASHING);
    controller.state("web", "Stalled");
    assert_eq!(pods.left(), 0);
    let said = refusal(gate(&user, &[]));
    assert_says(&said, &["/web", "not ready", "Do not revoke the old value yet"]);
    assert!(!said.contains("To replace these pods"), "{said}");

    set(&ns, "db", "new");
    user.run(&["scan", "secret/db", "--wait", "--timeout=90s"]).ok();
    ns.running("web", 1).assert_data("db/password", "new");

    // Admission refuses a pod whose priority class does not exist.
    let refused = json!({"spec": {"template": {"spec": {"priorityClassName": "missing"}}}});
    ns.apply(deployment("refused", 1).uses_secret("db").with(refused));
    assert_says(&refusal(gate(&user, &[])), &["/refused: its new pods are still to come"]);
}

#[test]
fn a_value_that_was_put_back_after_a_failure_is_no_rotation() {
    let ns = Namespace::new("put-back");
    set(&ns, "db", "old");
    ns.run(deployment("web", 1).auto().uses_secret("db"));
    let (controller, user) = (ns.controller().start(), User::tenant(&ns));
    let_dates_differ();
    set(&ns, "db", CRASHING);
    controller.state("web", "Stalled");
    set(&ns, "db", "old");
    user.run(&["status", "--wait"]).ok();
    let _controller = controller.kill().start();
    let said = refusal(gate(&user, &[]));
    assert_says(&said, &["an earlier value was put back, so there is nothing to revoke", "Write a new value"]);
    assert!(!said.contains("To replace these pods") && !said.contains("--since"), "{said}");

    set(&ns, "db", "new");
    user.run(&["scan", "secret/db", "--wait", "--timeout=90s"]).ok();
    ns.running("web", 1).assert_data("db/password", "new");
}

#[test]
fn a_rotation_that_a_deploy_delivers_counts_though_it_needs_no_reload() {
    let ns = Namespace::new("delivered");
    let release = |password| {
        let web = deployment("web", 1).auto().uses_secret("db").pod_annotated("checksum", password);
        crate::deploy_tools::helm_upgrade(&ns, &[secret("db", &[("password", password)]), web]);
    };
    release("old");
    let pods = ns.running("web", 1);
    let controller = ns.controller().without("--delay").start();
    release("new");
    User::tenant(&ns).run(&["scan", "secret/db", "--wait", "--timeout=90s"]).ok();
    assert_eq!((pods.left(), controller.writes()), (0, Vec::new()));
}

#[test]
fn holders_that_no_pod_spec_shows_are_covered_without_a_controller() {
    let [ns, mesh] = ["consumer", "mesh"].map(Namespace::new);
    let name = format!("anchor-{}", ns.name);
    set(&mesh, &name, "old");
    mesh.annotate("Secret", &name, "operator-reloader.io/shared-with", ns.name.as_str());
    let near = mesh.run(deployment("near", 1).annotated(RELOAD_SECRET, &name));
    let far = ns.run(deployment("far", 1).annotated(RELOAD_SECRET, &format!("{}/{name}", mesh.name)));
    let_dates_differ();
    set(&mesh, &name, "new");
    let gate = |place: &str| as_admin(&ns, &["scan", &format!("secret/{name}"), place, "--wait", "--timeout=0s"]);

    assert_says(&refusal(gate("-A")), &["/near: 1 of 1 pod", "/far: 1 of 1 pod"]);
    replace(&near);
    assert_says(&refusal(gate(&format!("-n={}", mesh.name))), &["shared with other namespaces"]);
    mesh.annotate("Secret", &name, "operator-reloader.io/shared-with", None);
    assert_says(&refusal(gate("-A")), &["/far: 1 of 1 pod"]);
    ns.delete("Deployment", "far");
    until("its pod to go", || far.left() == 0);
    replace(&mesh.running("near", 1));
    gate("-A").ok();
}
