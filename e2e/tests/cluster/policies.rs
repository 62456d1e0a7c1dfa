//! Opting in and steering what cannot be annotated: by its Namespace, and by policy files.

use e2e::batch::job;
use e2e::owners::prometheus;
use e2e::prelude::*;

const HOLD: &str = "operator-reloader.io/hold";

fn rotate(ns: &Namespace, token: &str) {
    ns.apply(secret("db", &[("token", token)]));
}

fn user(name: &str) -> Value {
    deployment(name, 1).uses_secret("db")
}

#[test]
fn a_namespace_opts_in_its_workloads_but_for_jobs_and_those_that_opt_out() {
    let ns = Namespace::new("namespace-auto");
    rotate(&ns, "old");
    ns.annotate("Namespace", &ns.name, AUTO, "true");
    let [web, out] = [user("web"), user("out").annotated(AUTO, "false")].map(|workload| ns.run(workload));
    ns.apply(job("once").uses_secret("db"));
    let controller = ns.controller().start();
    rotate(&ns, "unseen");
    controller.settle();

    ns.annotate("Namespace", &ns.name, "operator-reloader.io/auto", "true");
    controller.recorded("web");
    controller.settle();
    web.assert_kept();

    rotate(&ns, "new");
    web.replaced_once(&controller).assert_data("db/token", "new");
    out.assert_kept();
    assert_eq!(controller.writes(), ["deployments/web"]);
}

/// A folder for `--policy-dir`, with one file.
pub struct PolicyDir(tempfile::TempDir);

impl PolicyDir {
    pub fn new(rules: Value) -> Self {
        let folder = Self(e2e::process::scratch());
        folder.set(rules);
        folder
    }

    pub fn set(&self, rules: Value) {
        let policy = json!({"apiVersion": "operator-reloader.io/v1", "kind": "Policy", "rules": rules});
        let draft = self.0.path().join(".draft");
        std::fs::write(&draft, policy.to_string()).unwrap();
        std::fs::rename(draft, self.0.path().join("team.yaml")).unwrap();
    }

    pub fn flag(&self) -> String {
        format!("--policy-dir={}", self.0.path().display())
    }
}

#[test]
fn a_policy_opts_in_what_it_matches_unless_that_opts_out() {
    let (ns, elsewhere) = (Namespace::new("a-policy"), Namespace::new("b-policy"));
    [&ns, &elsewhere].into_iter().for_each(|ns| rotate(ns, "old"));
    let workloads = [user("web"), user("other"), user("webout").annotated(AUTO, "false")];
    let [web, other, out] = workloads.map(|workload| ns.run(workload));
    let far = elsewhere.run(user("web"));
    ns.apply(job("web-job").uses_secret("db"));
    let folder = PolicyDir::new(json!([]));
    let launch = ns.controller().arg(format!("--namespaces={},{}", ns.name, elsewhere.name));
    let controller = launch.arg(folder.flag()).start();

    folder.set(json!([
        {"match": {"name": "web"}, "annotations": {DELAY: "100ms"}},
        {"match": {"namespace": "a*", "name": "web*"}, "annotations": {AUTO: "true", DELAY: "1h"}},
    ]));
    controller.recorded("web");
    controller.settle();
    web.assert_kept();

    [&ns, &elsewhere].into_iter().for_each(|ns| rotate(ns, "new"));
    let web = web.replaced_once(&controller);
    web.assert_data("db/token", "new");
    let explained = controller.cli(&["explain", "deployment/web"]).ok();
    for given in [r#"delay: "100ms", from Policy/team.yaml#1"#, r#"auto: "true", from Policy/team.yaml#2"#] {
        assert!(explained.contains(given), "{explained}");
    }

    folder.set(json!([]));
    until("the opt-in to end", || !controller.cli(&["status"]).ok().contains("web"));
    controller.settle();
    [web, other, out, far].iter().for_each(Pods::assert_kept);
    assert_eq!(controller.writes(), ["deployments/web"]);
}

#[test]
fn a_rule_for_an_owner_or_a_job_names_its_kind_and_a_lifted_hold_releases_the_change() {
    let ns = Namespace::new("policy-kinds");
    rotate(&ns, "old");
    ns.apply(prometheus("main", 1).labelled("tier", "prod").with(json!({"spec": {"secrets": ["db"]}})));
    ns.apply(job("migrate").uses_secret("db"));
    let (owned, migration) = (ns.running("prometheus-main", 1), ns.running("migrate", 1));
    let rules = |hold: bool| {
        json!([
            {"match": {"kind": "Prometheus", "labels": {"tier": "prod"}}, "annotations": {AUTO: true, HOLD: false}},
            {"match": {"kind": "StatefulSet"}, "annotations": {HOLD: hold}},
            {"match": {"kind": "Job"}, "annotations": {RELOAD_SECRET: "db"}},
        ])
    };
    let folder = PolicyDir::new(rules(true));
    let controller = ns.controller().arg(folder.flag()).start();
    controller.recorded("prometheus-main");

    rotate(&ns, "new");
    migration.replaced().assert_data("db/token", "new");
    ns.event("main", "ReloadHeld", "Policy/team.yaml#2");
    owned.assert_kept();

    folder.set(rules(false));
    owned.replaced_once(&controller).assert_data("db/token", "new");
}

#[test]
fn a_broken_policy_keeps_its_last_good_version_and_without_one_holds_every_reload() {
    let ns = Namespace::new("broken-policy");
    rotate(&ns, "old");
    let all = [user("by-policy"), user("by-itself").auto()].map(|workload| ns.run(workload));
    let good = json!([{"match": {"name": "by-policy"}, "annotations": {AUTO: "true"}}]);
    let folder = PolicyDir::new(good.clone());
    let controller = ns.controller().arg(folder.flag()).start();

    folder.set(json!([{"annotations": {"operator-reloader.io/window": "nights"}}]));
    controller.logged(&["ERROR", "team.yaml", "nights"]);
    assert_eq!(controller.metric("operator_reloader_mapping_errors", &[]), 1.0);
    rotate(&ns, "second");
    let all = all.map(|pods| pods.replaced());

    let launch = controller.stop();
    rotate(&ns, "third");
    let controller = launch.start();
    for pods in &all {
        ns.event(&pods.workload, "ReloadHeld", "team.yaml");
        controller.state(&pods.workload, "Held/InvalidAnnotation");
    }
    all.iter().for_each(Pods::assert_kept);

    folder.set(good);
    for pods in &all {
        pods.replaced_once(&controller).assert_data("db/token", "third");
    }
}

#[test]
fn scan_previews_what_a_policy_would_opt_in() {
    let ns = Namespace::new("policy-preview");
    rotate(&ns, "old");
    let all = [user("web"), user("other")].map(|workload| ns.run(workload));
    let controller = ns.controller().start();
    let folder = PolicyDir::new(json!([{"match": {"name": "web*"}, "annotations": {AUTO: "true"}}]));
    let opted_in = |flags: &[&str]| {
        let rows: Value = controller.cli(&[&["scan", "-o", "json"], flags].concat()).ok().parse().unwrap();
        assert_eq!(items(&rows).len(), 2, "{rows}");
        items(&rows).iter().filter(|row| row["optedIn"] == true).map(|row| row["name"].clone()).collect::<Vec<_>>()
    };

    assert_eq!(opted_in(&[]), [""; 0]);
    assert_eq!(opted_in(&[&folder.flag()]), ["web"]);

    folder.set(json!([{"annotations": {AUTO: "yes"}}]));
    assert!(controller.cli(&["scan", &folder.flag()]).failed().contains("team.yaml:1:"));
    all.iter().for_each(Pods::assert_kept);
}
