//! `hold`, `resume` and `accept`, as a tenant with the `edit` role runs them.

use e2e::kubelet::CRASHING;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

const HOLD: &str = "operator-reloader.io/hold";

fn rotate(ns: &Namespace, password: &str) {
    ns.apply(secret("db", &[("password", password)]));
}

fn user(name: &str) -> Value {
    deployment(name, 1).auto().uses_secret("db")
}

/// Its operator copies the resource's own annotations to the pods, as Istio's does.
fn copying_kind() -> OwnerKind {
    let render = |owner: &Value| {
        let annotations = json!({}).with(owner["metadata"]["annotations"].clone());
        let annotations =
            annotations.with(json!(owner["spec"]["podAnnotations"].as_object().cloned().unwrap_or_default()));
        vec![
            owner["spec"]["workload"]
                .clone()
                .with(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})),
        ]
    };
    OwnerKind { render, ..OwnerKind::new("overrides.example.com", "Copier") }
}

#[test]
fn each_kind_of_hold_keeps_a_change_and_restarts_nothing_itself() {
    let (ns, kind) = (Namespace::new("hold"), copying_kind());
    ns.cluster.operate(kind.clone());
    rotate(&ns, "0");
    // Its pattern would track the object that holds are kept in.
    let greedy = ns.run(deployment("greedy", 1).annotated(RELOAD_CONFIG_MAP, "operator-.*"));
    ns.apply(kind.owning("main", deployment("main", 1).uses_secret("db")).auto());
    let mut pods = ns.running("main", 1);
    let controller = ns.controller().mapping("copier.yaml", kind.mapping()).arg("--brake-reloads=0").start();
    let tenant = User::editor(&ns);
    controller.state("main", "Current");

    for held in ["copier/main", "deploy/main", "secret/db", &format!("namespace/{}", ns.name)] {
        assert_says(&tenant.run(&["hold", held]).ok(), &["on hold", "operator-reloader resume"]);
        // A source that is replaced loses its annotations, and must not lose its hold.
        ns.delete("Secret", "db");
        rotate(&ns, held);
        let row = controller.state("main", "Held/Hold");
        pods.assert_kept();
        let advice: Vec<&str> = text(&row["message"]).split('`').nth(1).expect("a command").split(' ').collect();
        assert_says(&tenant.run(&advice[1..]).ok(), &["hold lifted"]);
        pods = pods.replaced();
        pods.assert_data("db/password", held);
        controller.state("main", "Current");
    }
    assert!(tenant.writes().iter().all(|write| write.starts_with("configmaps/")), "{:?}", tenant.writes());
    pods.stay_current(&controller);
    greedy.assert_kept();
}

#[test]
fn resume_lifts_an_annotation_unless_that_would_restart_the_pods() {
    let (ns, kind) = (Namespace::new("hold-annotation"), copying_kind());
    ns.cluster.operate(kind.clone());
    rotate(&ns, "1");
    ns.apply(kind.owning("main", deployment("main", 1)).auto().annotated(HOLD, "true"));
    let (web, copied) = (ns.run(user("web").annotated(HOLD, "true")), ns.running("main", 1));
    let controller = ns.controller().mapping("copier.yaml", kind.mapping()).start();
    let tenant = User::tenant(&ns);
    ns.annotate("Secret", "db", HOLD, "true");
    rotate(&ns, "2");
    controller.state("web", "Held/Hold");

    let first = tenant.run(&["resume", "deploy/web"]);
    assert_says(&first.stderr, &["Secret/db is on hold", "resume -n"]);
    controller.settle();
    web.assert_kept();
    tenant.run(&["resume", "secret/db"]).ok();
    web.replaced_once(&controller).assert_data("db/password", "2");

    assert_says(&tenant.run(&["resume", "copier/main"]).failed(), &["restarts them", "kubectl annotate"]);
    copied.assert_kept();
    assert_says(&tenant.run(&["hold", "secret/bd"]).failed(), &["has no Secret/bd"]);
}

#[test]
fn a_hold_works_where_the_controller_reads_no_config_map_and_outlives_its_object() {
    let ns = Namespace::new("hold-secrets-only");
    rotate(&ns, "1");
    let (web, _) = (ns.run(user("web")), ns.apply(deployment("gone", 0).auto()));
    let controller = ns.controller().arg("--resources-to-ignore=configmaps").start();
    controller.state("web", "Current");
    let tenant = User::editor(&ns);
    tenant.run(&["hold", "deploy/web", "deploy/gone"]).ok();
    ns.delete("Deployment", "gone");
    rotate(&ns, "2");
    controller.state("web", "Held/Hold");
    tenant.run(&["resume", "deployment/gone", "deploy/web"]).ok();
    web.replaced();
    assert!(ns.get("Secret", "operator-reloader-overrides")["metadata"]["annotations"].is_null());
}

#[test]
fn a_shared_sources_hold_keeps_only_its_own_change_from_other_namespaces() {
    let (ns, mesh) = (Namespace::new("hold-shared"), Namespace::new("mesh"));
    let share =
        |value| mesh.apply(secret("anchor", &[("k", value)]).annotated("operator-reloader.io/shared-with", "*"));
    share("1");
    rotate(&ns, "1");
    mesh.apply(deployment("own", 0).auto());
    let web = ns.run(user("web").annotated(RELOAD_SECRET, &format!("{}/anchor", mesh.name)));
    let controller = ns.controller().arg(format!("--namespaces={},{}", ns.name, mesh.name)).start();
    let owner = User::editor(&mesh);
    owner.run(&["hold", "secret/anchor"]).ok();

    rotate(&ns, "2");
    let web = web.replaced_once(&controller);
    share("2");
    assert_says(text(&controller.state("web", "Held/Hold")["message"]), &["anchor", "its own namespace"]);
    web.assert_kept();
    owner.run(&["resume", "secret/anchor"]).ok();
    web.replaced();
}

#[test]
fn accept_ends_the_doubt_about_what_was_named_and_no_later_one() {
    let ns = Namespace::new("accept");
    rotate(&ns, "old");
    let [first, second] = ["first", "second"].map(|name| ns.run(user(name)));
    let late = ns.run(deployment("late", 1).uses_secret("db"));
    let_dates_differ();
    rotate(&ns, "new");
    let controller = ns.controller().start();
    let tenant = User::editor(&ns);
    assert_says(text(&controller.state("first", "Unknown/Unverified")["message"]), &["operator-reloader accept"]);

    assert_says(&tenant.run(&["accept", "deploy/first"]).ok(), &["deployment/first: accepted"]);
    tenant.run(&["status", "deploy/first", "--wait"]).ok();
    controller.state("second", "Unknown/Unverified");
    tenant.run(&["accept"]).ok();
    second.stay_current(&controller);
    ns.annotate("Deployment", "late", AUTO, "true");
    controller.state("late", "Unknown/Unverified");

    // What was accepted is stored, and is no excuse for a write that nobody saw.
    let launch = controller.stop();
    let controller = launch.start();
    first.stay_current(&controller);
    let ledger = controller.ledger();
    let launch = controller.stop();
    for shard in ledger {
        launch.state.delete("ConfigMap", text(&shard["metadata"]["name"]));
    }
    rotate(&ns, "newer");
    let controller = launch.start();
    controller.state("first", "Unknown/Unverified");
    for pods in [first, second, late] {
        pods.assert_kept();
    }
}

#[test]
fn resume_lets_one_target_or_all_past_a_halt_but_lifting_a_hold_lets_none() {
    let ns = Namespace::new("resume-halt");
    rotate(&ns, "good");
    ns.run(user("canary"));
    let [one, other] = ["one", "other"].map(|name| ns.run(stateful_set(name, 1).auto().uses_secret("db")));
    let controller = ns.controller().start();
    let tenant = User::editor(&ns);
    controller.state("one", "Current");
    assert_says(&tenant.run(&["resume", "sts/one"]).ok(), &["nothing to resume", "no more to do", "scan -n"]);
    tenant.run(&["hold", "secret/db"]).ok();
    rotate(&ns, CRASHING);
    controller.state("one", "Held/Hold");
    tenant.run(&["resume", "secret/db"]).ok();
    controller.state("other", "Held/Halted");
    controller.state("one", "Held/Halted");
    one.assert_kept();

    assert_says(&tenant.run(&["resume", "sts/one"]).ok(), &["Going ahead: statefulset/one"]);
    until("the resumed target to restart", || one.created_since() > 0);
    controller.settle();
    other.assert_kept();
    tenant.run(&["resume", "secret/db"]).ok();
    until("the other target to restart", || other.created_since() > 0);
}
