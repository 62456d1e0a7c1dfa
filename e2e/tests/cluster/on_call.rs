//! What someone on call asks: `history`, `check`, a source under `-A`, `explain` of what was ignored, and completion.

use std::process::Command;

use e2e::controller::{binary, command};
use e2e::operator::OwnerKind;
use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::user::{User, assert_says};

use crate::install::release;

fn rotate(ns: &Namespace, password: &str) {
    ns.apply(secret("db", &[("password", password)]));
}

fn user(name: &str) -> Value {
    deployment(name, 1).auto().uses_secret("db")
}

fn json_of(output: Output) -> Value {
    output.ok().parse().expect("JSON")
}

#[test]
fn history_has_every_reload_and_names_whoever_restarted_by_hand() {
    let ns = Namespace::new("history");
    rotate(&ns, "0");
    let (mut web, other) = (ns.run(user("web")), ns.run(deployment("other", 1)));
    let controller = ns.controller().arg("--brake-reloads=0").start();
    let tenant = User::editor(&ns);
    tenant.run(&["restart", "deploy/other"]).ok();
    other.replaced();
    // One more than a report keeps.
    for password in ["1", "2", "3", "4"] {
        rotate(&ns, password);
        web = web.replaced();
        tenant.run(&["status", "deploy/web", "--wait"]).ok();
    }
    drop(controller);

    let history = json_of(tenant.run(&["history", "-o", "json"]));
    let told: Vec<String> =
        items(&history).iter().map(|it| format!("{} {}", text(&it["name"]), text(&it["result"]))).collect();
    assert_eq!(told, ["other ByHand", "web Started", "web Done", "web Done", "web Done"]);
    assert_says(&tenant.run(&["history"]).ok(), &[tenant.username(), "Secret/db (key password"]);
    assert_eq!(json_of(tenant.run(&["history", "--since=0s", "-o", "json"])), json!([]));
}

#[test]
fn check_passes_on_a_sound_installation_and_names_each_fault() {
    let ns = Namespace::new("check");
    rotate(&ns, "1");
    ns.run(user("web"));
    ns.apply(prometheus("main", 1).auto().with(json!({"spec": {"secrets": ["db"]}})));
    ns.running("prometheus-main", 1);
    let launch = release(&ns, json!({"scope": {"namespaces": [ns.name]}})).mapping("empty.yaml", "");
    let mut controller = launch.start();
    let tenant = User::editor(&ns);
    let sound = eventually("check to pass", || {
        let output = controller.cli(&["check"]);
        if output.status.success() { Ok(output.stdout) } else { Err(output.stdout) }
    });
    assert!(sound.lines().all(|line| line.starts_with("ok ")) && sound.contains("has the rights for"), "{sound}");
    assert_says(&tenant.run(&["check"]).ok(), &["is running", "both", "skipped"]);

    let role = ns.list("Role").remove(0);
    let mut rules = role["rules"].clone();
    for rule in rules.as_array_mut().unwrap().iter_mut().filter(|rule| rule["apiGroups"][0] == "monitoring.coreos.com")
    {
        rule["verbs"] = json!(["get", "list", "watch"]);
    }
    ns.patch("Role", text(&role["metadata"]["name"]), json!({"rules": rules}));
    std::fs::write(controller.launch.mappings_dir().join("broken.yaml"), "rules: [").unwrap();
    let rival = json!([{"name": "app", "image": "ghcr.io/stakater/reloader:v1.4.21"}]);
    ns.apply(deployment("reloader-reloader", 1).with(json!({"spec": {"template": {"spec": {"containers": rival}}}})));
    ns.apply(deployment("typo", 0).annotated("reloader.stakater.com/atuo", "true"));
    eventually("check to name each fault", || {
        let said = controller.cli(&["check"]).failed();
        let has = |words: &[&str; 2]| {
            said.lines().any(|line| line.starts_with("FAILED") && words.iter().all(|it| line.contains(it)))
        };
        let faults = [
            ["may not patch prometheuses", "rbac.extraRules"],
            ["Files", "broken.yaml:1"],
            ["reloader-reloader runs stakater/Reloader", "uninstall"],
            ["atuo", "did you mean"],
        ];
        if faults.iter().all(has) { Ok(()) } else { Err(said) }
    });

    controller.terminate();
    assert_says(&tenant.run(&["check"]).failed(), &["FAILED   Controller", "is down", "restart"]);
}

#[test]
fn check_fails_without_a_controller_or_its_crd() {
    let ns = Cluster::start().namespace("bare");
    let said = command().arg("check").env("KUBECONFIG", ns.cluster.kubeconfig()).run().failed();
    assert_says(&said, &["found no controller", "CRD is not installed"]);
}

#[test]
fn a_source_under_all_namespaces_stands_for_every_copy() {
    let [first, second] = ["copy", "copy"].map(Namespace::new);
    let name = format!("db-{}", first.name);
    let set = |ns: &Namespace, value| ns.apply(secret(&name, &[("password", value)]));
    let [(web, plain), (held, other_plain)] = [&first, &second].map(|ns| {
        set(ns, "1");
        (ns.run(deployment("web", 1).auto().uses_secret(&name)), ns.run(deployment("plain", 1).uses_secret(&name)))
    });
    let controller = first.controller().arg(format!("--namespaces={},{}", first.name, second.name)).start();
    let source = format!("secret/{name}");
    let everywhere = |args: &[&str]| {
        let mut command = command();
        command.env("KUBECONFIG", first.cluster.kubeconfig()).args(args).args(["-A", &source]);
        command.args(["--state-namespace", &controller.launch.state.name]).run()
    };
    everywhere(&["hold"]).ok();
    let_dates_differ();
    set(&first, "2");
    set(&second, "2");
    controller.state("web", "Held/Hold");
    controller.cli(&["resume", &source]).ok();
    web.replaced();
    controller.state("web", "Current");

    let waited = everywhere(&["status", "--wait", "--timeout=2s"]).failed();
    assert_says(&waited, &[&format!("Deployment {}/web is Held", second.name), "2 targets: 1 Current, 1 Held"]);
    let problems = everywhere(&["status", "--problems"]).ok();
    assert!(problems.lines().all(|line| !line.starts_with(&format!("{} ", first.name))), "{problems}");
    let explained = json_of(everywhere(&["explain", "-o", "json"]));
    let states: Vec<&str> = items(&explained).iter().filter_map(|copy| copy["restarts"][0]["state"].as_str()).collect();
    assert!(
        states.len() == 2 && states.contains(&"Held (Hold)") && states.contains(&"Current (UpToDate)"),
        "{explained}"
    );

    assert_says(&everywhere(&["restart"]).ok(), &[&format!("{} deployment/plain", second.name)]);
    for pods in [plain, other_plain, held] {
        pods.replaced().assert_data(&format!("{name}/password"), "2");
    }
    assert_says(&everywhere(&["status", "deploy/web"]).failed(), &["only a source can be named with -A"]);
}

#[test]
fn explain_says_when_a_write_was_ignored_and_why() {
    let ns = Namespace::new("ignored");
    let set = |unused| ns.apply(secret("db", &[("password", "1"), ("unused", unused)]));
    set("1");
    let web = ns.run(deployment("web", 1).auto().uses_secret_key("db", "password"));
    ns.run(deployment("plain", 1).uses_secret("db"));
    let controller = ns.controller().start();
    let explained = |name| json_of(controller.cli(&["explain", name, "-o", "json"]))[0].clone();
    assert_eq!(explained("deploy/web")["ignored"], Value::Null);

    let_dates_differ();
    let written = set("2")["metadata"]["managedFields"][0]["time"].clone();
    web.stay_current(&controller);

    assert_says(text(&explained("deploy/web")["ignored"][0]), &[text(&written), "the keys that count: password"]);
    assert_says(text(&explained("deploy/plain")["ignored"][0]), &[text(&written), "no annotation opts it in"]);
    assert_eq!(items(&explained("secret/db")["ignored"]).len(), 2);
    assert_eq!(explained("deploy/web")["status"]["state"], "Current");
}

#[test]
fn a_restart_that_the_operator_does_not_pass_on_is_told_within_a_minute() {
    let (ns, kind) = (Namespace::new("wrong-path"), OwnerKind::new("on-call.example.com", "Deaf"));
    ns.cluster.operate(kind.clone());
    rotate(&ns, "1");
    ns.apply(kind.owning("main", deployment("main", 1).uses_secret("db")).auto());
    let pods = ns.running("main", 1);
    let mapping = kind.mapping().with(json!({"rules": [{"path": "$.spec.annotations"}]}));
    let controller = ns.controller().mapping("deaf.yaml", mapping).start();
    rotate(&ns, "2");
    controller.state("main", "Rolling/AwaitingOperator");
    for command in ["status", "explain"] {
        assert_says(
            &controller.cli(&[command, "deaf/main"]).ok(),
            &["has not passed", "spec.annotations", "mappings suggest"],
        );
    }
    pods.assert_kept();
}

#[test]
fn names_are_completed_for_bash_and_for_kubectl() {
    let ns = Namespace::new("complete");
    rotate(&ns, "1");
    ns.apply(user("web"));
    let folder = e2e::process::scratch();
    for name in ["operator-reloader", "kubectl-reloader", "kubectl_complete-reloader"] {
        std::os::unix::fs::symlink(binary(), folder.path().join(name)).unwrap();
    }
    let offered = |command: &mut Command, words: &str| {
        command
            .env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()))
            .env("KUBECONFIG", ns.cluster.kubeconfig());
        let printed = command.args(words.split(' ')).run().ok();
        printed.lines().filter(|line| !line.starts_with(':')).collect::<Vec<_>>().join(" ")
    };
    let script = r#"eval "$(operator-reloader completions bash)"
        COMP_WORDS=(operator-reloader "$@") COMP_CWORD=$#
        function=$(complete -p operator-reloader) && function=${function##*-F }
        ${function%% *} operator-reloader "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[*]}""#;
    for (words, expected) in [
        ("hold -n NS deploy/", "deploy/web"),
        ("explain -n NS sec", "secret/db"),
        ("status -n NS", "NS"),
        ("resu", "resume"),
        ("status --prob", "--problems"),
        ("status -o js", "json"),
    ] {
        let (words, expected) = (words.replace("NS", &ns.name), expected.replace("NS", &ns.name));
        assert_eq!(offered(Command::new("bash").args(["-c", script, "bash"]), &words), expected, "bash: {words}");
        let mut kubectl = ns.cluster.command(e2e::tools::KUBECTL);
        assert_eq!(offered(kubectl.args(["__complete", "reloader"]), &words), expected, "kubectl: {words}");
    }
}

#[test]
fn metrics_name_a_target_only_to_whoever_has_the_token() {
    let ns = Namespace::new("metrics-token");
    rotate(&ns, "1");
    ns.run(user("payroll").annotated("operator-reloader.io/hold", "true"));
    let folder = e2e::process::scratch();
    let file = folder.path().join("token");
    let controller = ns.controller().arg(format!("--metrics-token-file={}", file.display())).start();
    rotate(&ns, "2");
    controller.state("payroll", "Held");
    let scrape = |token: &str| {
        let header = format!("Authorization: Bearer {token}\r\n");
        let metrics = e2e::controller::http_get_with(controller.port, "/metrics", &header).unwrap().1;
        assert!(metrics.lines().any(|line| line.starts_with("operator_reloader_target_stale_seconds{")), "{metrics}");
        metrics.contains("payroll") || metrics.contains(&ns.name)
    };
    assert!(!scrape("") && !scrape("s3cret"), "there is no token yet");
    std::fs::write(&file, "s3cret\n").unwrap();
    assert!(scrape("s3cret") && !scrape("s3cre") && !controller.metrics().contains("payroll"));
}
