//! `scan`, by someone with a kubeconfig and nothing installed.

use e2e::owners::vmagent;
use e2e::prelude::*;
use e2e::user::{User, assert_says};
use e2e::wait::next_second;

fn set(ns: &Namespace, name: &str, value: &str) {
    ns.apply(secret(name, &[("password", value)]));
}

/// Each row as `NAME VERDICT`.
fn verdicts(json: &str) -> Vec<String> {
    let rows: Value = json.parse().expect("JSON");
    items(&rows).iter().map(|row| format!("{} {}", text(&row["name"]), text(&row["verdict"]))).collect()
}

#[test]
fn only_pods_that_predate_their_data_are_flagged_and_the_printed_command_cures_them() {
    let ns = Namespace::new("scan");
    let names = ["relabelled", "replaced", "rotated", "untouched", "unused-key"];
    for name in names {
        set(&ns, name, "1");
        ns.apply(deployment(name, 1).uses_secret_key(name, "password"));
    }
    ns.apply(deployment("awaited", 1).uses_secret("awaited"));
    let [_, replaced, rotated, ..] = names.map(|name| ns.running(name, 1));
    until("a pod that waits for its Secret", || !ns.pods("awaited").is_empty());
    next_second();
    ["rotated", "replaced", "awaited"].iter().for_each(|name| set(&ns, name, "2"));
    ns.kubectl(&["label", "secret/relabelled", "team=blue"]).ok();
    ns.kubectl(&["patch", "secret/unused-key", "--patch", r#"{"stringData": {"other": "2"}}"#]).ok();
    next_second();
    ns.delete("Pod", &replaced.pods[0].name);
    replaced.gone();
    ns.running("awaited", 1);

    let user = User::with_role(&ns, "lister", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]));
    let json = user.run(&["scan", "-o", "json"]).ok();
    let fresh = ["awaited", "relabelled", "replaced", "untouched", "unused-key"].map(|name| format!("{name} fresh"));
    assert_eq!(verdicts(&json), [&["rotated likely".to_owned()][..], &fresh].concat());
    let row = &json.parse::<Value>().unwrap()[0];
    assert_eq!([&row["sources"], &row["pods"]], [&json!(["Secret/rotated"]), &json!([rotated.pods[0].name])]);
    user.run(&["scan", "--fail-on=stale"]).ok();
    let page = user.run(&["scan", "--fail-on=likely", "-o", "wide"]).failed();
    assert_says(&page, &["never refreshed", "written", "pod created", "kubectl annotate", AUTO]);
    assert!(user.requests().iter().all(|sent| !sent.is_write() && (sent.verb == "list" || sent.resource != "secrets")));

    let command = page.lines().find_map(|line| line.strip_prefix("  operator-reloader ")).expect("a command");
    User::tenant(&ns).run(&command.split(' ').collect::<Vec<_>>()).ok();
    rotated.replaced().assert_data("rotated/password", "2");
    user.run(&["scan", "--fail-on=unknown"]).ok();
}

#[test]
fn an_owner_stands_for_its_workload_and_idle_opt_ins_and_gaps_are_named() {
    let ns = Namespace::new("scan-owner");
    set(&ns, "db", "1");
    let agent =
        |label: &str| vmagent("main", 1).with(json!({"spec": {"secrets": ["db"], "externalLabels": {"a": label}}}));
    ns.apply(agent("1"));
    ns.apply(object("v1", "Pod", "debug").auto().with(deployment("debug", 1)["spec"]["template"].clone()));
    ns.apply(workload("apps/v1", "ReplicaSet", "bare").auto());
    ns.run(deployment("web", 1).auto());
    ns.running("vmagent-main", 1);
    next_second();
    // The operator rewrites its own Secret, which the pods reload.
    let generated = ns.get("Secret", "vmagent-main")["data"].clone();
    ns.apply(agent("2"));
    until("the generated Secret to change", || ns.get("Secret", "vmagent-main")["data"] != generated);
    let user = User::tenant(&ns);
    user.run(&["scan", "--fail-on=unknown"]).ok();

    ns.delete("Secret", "db");
    set(&ns, "db", "2");
    let page = user.run(&["scan", "-o", "wide"]).ok().replace("\n    ", " ");
    let owner = format!("likely   VMAgent {}/main", ns.name);
    assert_says(&page, &[&owner, "Secret/db: recreated", "may reread", "/debug carries", "/bare carries"]);
    assert!(!user.run(&["scan"]).ok().contains("web"), "{page}");

    let rules = json!([{"apiGroups": ["", "apps"], "resources": ["pods", "deployments"], "verbs": ["list"]}]);
    let partial = User::with_role(&ns, "partial", rules).run(&["scan"]).ok();
    assert_says(&partial, &["unknown  VMAgent", "you may not list Secret", "you may not list StatefulSet"]);
}

#[test]
fn the_controllers_record_makes_it_stale() {
    let ns = Namespace::new("scan-record");
    set(&ns, "db", "1");
    ns.run(deployment("web", 1).auto().uses_secret("db").annotated("operator-reloader.io/hold", "true"));
    let controller = ns.controller().start();
    set(&ns, "db", "2");
    let tenant = User::tenant(&ns);
    until("the ledger to prove it", || verdicts(&controller.cli(&["scan", "-o", "json"]).ok()) == ["web stale"]);
    until("the report to prove it", || verdicts(&tenant.run(&["scan", "-o", "json"]).ok()) == ["web stale"]);
}

#[test]
fn what_is_said_to_be_reread_is_left_out_and_counted_unless_it_is_asked_about() {
    let ns = Namespace::new("scan-reread");
    let write = |value| {
        set(&ns, "tls", value);
        ns.apply(secret("marked", &[("password", value)]).annotated("reloader.stakater.com/ignore", "true"));
    };
    let mounting = |name, source| deployment(name, 1).mounts("files", json!({"secret": {"secretName": source}}));
    let (exclude, hot) = ("secrets.exclude.reloader.stakater.com/reload", "operator-reloader.io/hot-reload");
    write("1");
    for workload in [
        mounting("excluded", "tls").annotated(exclude, "tls"),
        mounting("hot", "tls").annotated(hot, "true"),
        mounting("ignored", "marked"),
        mounting("plain", "tls"),
        mounting("variable", "tls").uses_secret("tls").annotated(hot, "true").annotated(exclude, "tls"),
    ] {
        ns.run(workload);
    }
    next_second();
    write("2");

    let user = User::tenant(&ns);
    let page = user.run(&["scan"]).ok();
    assert_says(
        &page.replace('\n', " "),
        &["2 likely stale, 3 left out", "restart deployment/plain", "deployment/variable"],
    );
    assert!(["excluded", "hot", "ignored"].iter().all(|name| !page.contains(name)), "{page}");
    let mut asked = verdicts(&user.run(&["scan", "secret/tls", "secret/marked", "-o", "json"]).ok());
    asked.sort();
    assert_eq!(asked, ["excluded", "hot", "ignored", "plain", "variable"].map(|name| format!("{name} likely")));
}
