//! `scan` and `restart` on a source: who still holds its old data, and when a restart would do harm.

use e2e::batch::{finish, job};
use e2e::prelude::*;
use e2e::user::{User, assert_says};

use crate::certificates::tls;
use crate::deploy_tools::helm_upgrade;

fn set(ns: &Namespace, name: &str, value: &str) {
    ns.apply(secret(name, &[("password", value)]));
}

/// Each row as `NAME VERDICT`, by name.
fn verdicts(output: &Output) -> Vec<String> {
    let rows: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{output:?}"));
    let mut verdicts: Vec<_> =
        items(&rows).iter().map(|row| format!("{} {}", text(&row["name"]), text(&row["verdict"]))).collect();
    verdicts.sort();
    verdicts
}

#[test]
fn a_wait_for_a_source_covers_every_pod_in_every_namespace_without_a_controller() {
    let [ns, other] = ["revoke", "revoke"].map(Namespace::new);
    let name = format!("db-{}", ns.name);
    for ns in [&ns, &other] {
        set(ns, &name, "1");
    }
    set(&ns, "unrelated", "1");
    let web = ns.run(deployment("web", 1).uses_secret(&name));
    let unrelated = ns.run(deployment("unrelated", 1).uses_secret("unrelated"));
    ns.apply(job("migrate").uses_secret(&name));
    // This namespace has no workload at all.
    other.apply(
        object("v1", "Pod", "debug").with(deployment("debug", 1).uses_secret(&name)["spec"]["template"].clone()),
    );
    ns.running("migrate", 1);
    until("the bare pod to run", || other.get("Pod", "debug")["status"]["phase"] == "Running");
    let_dates_differ();
    for (ns, name) in [(&ns, &*name), (&other, &*name), (&ns, "unrelated")] {
        set(ns, name, "2");
    }
    let scan = |name: &str, flags: &[&str]| {
        let mut command = e2e::controller::command();
        let source = format!("secret/{name}");
        command
            .env("KUBECONFIG", ns.cluster.kubeconfig())
            .args(["scan", &source, "-A", "--wait", "--instance=none"])
            .args(flags)
            .run()
    };
    assert_eq!(
        verdicts(&scan(&name, &["--timeout=0s", "-o", "json"])),
        ["debug likely", "migrate likely", "web likely"]
    );
    let page = scan(&name, &["--timeout=0s"]).failed().replace("\n    ", " ");
    assert_says(
        &page,
        &["restart deployment/web", "it ends by itself", "nothing would recreate it", "may still hold old data"],
    );
    assert_says(&scan("misspelt", &[]).failed(), &["found no Secret/misspelt"]);

    let restarted = User::tenant(&ns).run(&["restart", &format!("secret/{name}")]);
    assert_says(&restarted.stderr, &["Job/migrate may hold old data too"]);
    restarted.ok();
    other.delete("Pod", "debug");
    finish(&ns, "migrate");
    scan(&name, &[]).ok();
    web.replaced().assert_data(&format!("{name}/password"), "2");
    unrelated.assert_kept();
}

#[test]
fn a_selector_restarts_only_the_stale_and_never_everything() {
    let ns = Namespace::new("selected");
    set(&ns, "db", "1");
    set(&ns, "same", "1");
    let [stale, fresh, other] = [("stale", "db", "a"), ("fresh", "same", "a"), ("other", "db", "b")]
        .map(|(name, source, team)| ns.run(deployment(name, 1).uses_secret(source).labelled("team", team)));
    let_dates_differ();
    set(&ns, "db", "2");
    let user = User::tenant(&ns);
    for (args, words) in [
        (&["restart"][..], "required"),
        (&["restart", "-l", ""], "it is empty"),
        (&["restart", "-l", "team=c"], "no workload"),
        (&["scan", "-l", "team=c", "--wait"], "no workload"),
        (&["explain", "-l", "team=c"], "no workload"),
    ] {
        assert_says(&user.run(args).failed(), &[words]);
    }
    assert_eq!(verdicts(&user.run(&["scan", "-l", "team=a", "-o", "json"])), ["fresh fresh", "stale likely"]);
    user.run(&["restart", "-l", "team=a", "--wait"]).ok();
    stale.replaced().assert_data("db/password", "2");
    assert_eq!(user.writes(), ["deployments/stale"]);
    fresh.assert_kept();
    other.assert_kept();
}

#[test]
fn no_restart_is_advised_or_made_that_new_pods_would_not_survive() {
    let ns = Namespace::new("missing");
    set(&ns, "gone", "1");
    ns.apply(secret("keyless", &[("password", "1"), ("user", "1")]));
    let without_source = ns.run(stateful_set("a", 1).uses_secret("gone"));
    let without_key =
        ns.run(stateful_set("b", 1).uses_secret_key("keyless", "password").uses_secret_key("keyless", "user"));
    let_dates_differ();
    ns.delete("Secret", "gone");
    ns.apply(secret("keyless", &[("user", "2")]));

    let user = User::tenant(&ns);
    let page = user.run(&["scan"]).ok().replace("\n    ", " ");
    assert_says(&page, &["could not start without Secret/gone", "without the key \"password\" of Secret/keyless"]);
    assert!(!page.contains("operator-reloader restart"), "{page}");
    for (name, words) in [("sts/a", "Secret/gone"), ("sts/b", "\"password\""), ("secret/keyless", "\"password\"")] {
        assert_says(&user.run(&["restart", name]).failed(), &[words, "--force"]);
    }
    assert_eq!(user.writes(), [""; 0]);
    without_key.assert_kept();
    user.run(&["restart", "sts/a", "--force"]).ok();
    until("the forced restart to replace the pod", || without_source.left() == 0);
}

#[test]
fn a_halted_change_and_a_guarded_certificate_stop_a_restart_of_any_user() {
    let ns = Namespace::new("guarded");
    ns.apply(tls("tls", "rsa.crt", "rsa.key"));
    set(&ns, "db", "1");
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    ns.run(stateful_set("a", 1).auto().uses_secret("db").annotated("operator-reloader.io/stage", "1").with(on_delete));
    let halted =
        ns.run(deployment("halted", 1).auto().uses_secret("db").annotated("operator-reloader.io/hold", "true"));
    let guarded = ns.run(deployment("guarded", 1).auto().uses_secret("tls"));
    let plain = ns.run(deployment("plain", 1).uses_secret("tls"));
    let launch = ns.controller().arg("--certificates=guard").arg("--halt-after-failures=1");
    let controller = launch.arg("--rollout-timeout=2s").start();
    let_dates_differ();
    ns.apply(tls("tls", "rsa.crt", "ecdsa.key"));
    set(&ns, "db", "2");
    controller.state("a", "Stalled");
    ns.annotate("Deployment", "halted", "operator-reloader.io/hold", None);
    controller.state("halted", "Held/Halted");
    controller.state("guarded", "Held/InvalidCertificate");

    let user = User::tenant(&ns);
    for (name, words) in
        [("deploy/halted", "Halted"), ("deploy/guarded", "does not fit"), ("deploy/plain", "does not fit")]
    {
        assert_says(&user.run(&["restart", name]).failed(), &[words, "--force"]);
    }
    let page = user.run(&["scan"]).ok();
    assert!(!page.contains("restart deployment/"), "{page}");
    halted.assert_kept();
    plain.assert_kept();
    user.run(&["restart", "deploy/guarded", "--force"]).ok();
    guarded.replaced();
}

#[test]
fn helm_releases_are_judged_by_what_each_deploy_wrote() {
    let ns = Namespace::new("scan-helm");
    let release = |chart: &str, summed: &str, plain: &str| {
        let objects = [
            config_map("summed", &[("k", summed)]),
            config_map("plain", &[("k", plain)]),
            deployment("summed", 1).uses_config_map("summed").pod_annotated("checksum/config", summed),
            deployment("plain", 1).uses_config_map("plain"),
        ];
        helm_upgrade(&ns, &objects.map(|object| object.labelled("chart", chart)));
    };
    let user = User::tenant(&ns);
    let scan = || verdicts(&user.run(&["scan", "-o", "json"]));
    release("1", "1", "1");
    let (summed, _) = (ns.running("summed", 1), ns.running("plain", 1));
    let_dates_differ();
    release("1", "2", "1");
    summed.replaced();
    assert_eq!(scan(), ["plain fresh", "summed fresh"]);
    let_dates_differ();
    release("1", "2", "2");
    assert_eq!(scan(), ["plain likely", "summed fresh"]);
    let_dates_differ();
    release("2", "2", "2");
    assert_eq!(scan(), ["plain unknown", "summed unknown"]);
    assert_says(&user.run(&["scan"]).ok().replace("\n    ", " "), &["may stand for a label alone"]);
}

#[test]
fn a_pod_that_is_not_ready_is_named_though_its_data_is_fresh() {
    let ns = Namespace::new("scan-unready");
    set(&ns, "db", "1");
    let pods = ns.run(deployment("web", 1).uses_secret("db"));
    ns.set_ready(&pods.pods[0].name, false);
    assert_says(&User::tenant(&ns).run(&["scan"]).ok(), &["Not ready", &pods.pods[0].name]);
}

#[test]
fn a_new_pod_beside_an_old_one_on_a_recreated_immutable_source_is_not_called_fresh() {
    let ns = Namespace::new("scan-immutable");
    let create = |value| ns.apply(secret("db", &[("password", value)]).with(json!({"immutable": true})));
    create("1");
    ns.run(deployment("old", 1).uses_secret("db"));
    let_dates_differ();
    ns.delete("Secret", "db");
    create("2");
    let_dates_differ();
    ns.run(deployment("new", 1).uses_secret("db")).assert_data("db/password", "1");
    assert_eq!(verdicts(&User::tenant(&ns).run(&["scan", "secret/db", "-o", "json"])), ["new unknown", "old likely"]);
}
