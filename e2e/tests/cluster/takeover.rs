//! Taking over from Reloader: its markers, its strategy, its pause, its flags and its metrics.

use e2e::prelude::*;

const LAST_RELOADED: &str = "reloader.stakater.com/last-reloaded-from";
const CONTAINER: &str = "/spec/template/spec/containers/0";
const OLD_HASH: &str = "f83e99e324ba68ccc373a58ef1eb42f8ab88646a";

fn with_variable(workload: Value, name: &str) -> Value {
    workload.push(CONTAINER, "env", json!({"name": name, "value": OLD_HASH}))
}

fn template(ns: &Namespace, name: &str) -> Value {
    ns.get("Deployment", name)["spec"]["template"].take()
}

#[test]
fn marked_workloads_are_taken_over_with_no_restart_and_keep_their_markers() {
    let ns = Namespace::new("takeover");
    ns.apply(secret("db", &[("k", "1")]));
    let v1 = json!({"type": "SECRET", "name": "db", "namespace": ns.name, "hash": OLD_HASH, "containerRefs": ["app"]});
    let v2 = json!({"kind": "secret", "name": "db", "namespace": ns.name, "hash": OLD_HASH, "containers": ["app"]});
    let names = ["variable", "v1", "v2"];
    let [variable, first, second] = names.map(|name| deployment(name, 1).auto().uses_secret("db"));
    ns.apply(with_variable(variable, "STAKATER_DB_SECRET"));
    ns.apply(first.pod_annotated(LAST_RELOADED, &v1.to_string()));
    ns.apply(second.pod_annotated(LAST_RELOADED, &v2.to_string()));
    let (pods, templates) = (names.map(|name| ns.running(name, 1)), names.map(|name| template(&ns, name)));

    // With these flags Reloader itself restarts workloads as it starts.
    let controller = ns.controller().arg("--sync-after-restart").arg("--reload-on-create=true").start();
    controller.settle();
    pods.iter().for_each(Pods::assert_kept);
    assert_eq!(controller.writes(), [""; 0]);

    ns.apply(secret("db", &[("k", "2")]));
    for (pods, before) in pods.iter().zip(templates) {
        pods.replaced().assert_data("db/k", "2");
        let after = template(&ns, &pods.workload);
        assert_eq!(after["spec"], before["spec"]);
        assert_eq!(after["metadata"]["annotations"][LAST_RELOADED], before["metadata"]["annotations"][LAST_RELOADED]);
    }
}

#[test]
fn env_vars_rewrites_reloaders_variable_and_owners_still_use_their_mapping() {
    let ns = Namespace::new("env-vars");
    ns.apply(secret("db-main.v1", &[("k", "1")]));
    let web = with_variable(deployment("web", 2).auto().uses_secret("db-main.v1"), "STAKATER_OTHER_CONFIGMAP");
    ns.apply(with_variable(web, "STAKATER_DB_MAIN_V1_SECRET"));
    ns.apply(e2e::owners::prometheus("main", 1).annotated(RELOAD_SECRET, "db-main.v1"));
    let (web, prometheus) = (ns.running("web", 2), ns.running("prometheus-main", 1));
    let _controller = ns.controller().arg("--reload-strategy=env-vars").start();

    ns.apply(secret("db-main.v1", &[("k", "2")]));
    web.replaced();
    let template = template(&ns, "web");
    let variables = items(&template["spec"]["containers"][0]["env"]).iter();
    let mut kept: Vec<_> = variables.map(|found| (text(&found["name"]), found["value"] == OLD_HASH)).collect();
    kept.sort();
    assert_eq!(kept, [("STAKATER_DB_MAIN_V1_SECRET", false), ("STAKATER_OTHER_CONFIGMAP", true)]);
    assert!(template["metadata"]["annotations"][STAMP].is_null());
    assert!(prometheus.replaced().pods[0].annotations[STAMP].is_string());
}

#[test]
fn the_stamp_can_take_reloaders_key() {
    let ns = Namespace::new("stamp-key");
    ns.apply(secret("db", &[("k", "1")]));
    let web = ns.run(deployment("web", 1).auto().uses_secret("db").pod_annotated(LAST_RELOADED, "{}"));
    let controller = ns.controller().arg(format!("--stamp-key={LAST_RELOADED}")).start();
    controller.settle();
    web.assert_kept();

    ns.apply(secret("db", &[("k", "2")]));
    let annotations = &web.replaced().pods[0].annotations;
    assert!(annotations[LAST_RELOADED] != "{}" && annotations[STAMP].is_null(), "{annotations}");
}

#[test]
fn a_pause_period_gathers_changes_into_one_rollout_and_survives_a_restart() {
    const PERIOD: &str = "deployment.reloader.stakater.com/pause-period";
    let ns = Namespace::new("pause");
    ns.apply(secret("db", &[("k", "1")]));
    ns.apply(deployment("web", 2).auto().uses_secret("db").annotated(PERIOD, "1h"));
    ns.apply(deployment("typo", 1).auto().uses_secret("db").annotated(PERIOD, "soon"));
    let (web, typo) = (ns.running("web", 2), ns.running("typo", 1));
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("k", "2")]));
    typo.replaced();
    ns.event("typo", "InvalidAnnotation", "soon");
    controller.state("web", "Pending/PausePeriod");
    let controller = controller.stop().start();
    ns.apply(secret("db", &[("k", "3")]));
    controller.settle();
    web.assert_kept();
    assert!(ns.get("Deployment", "web")["spec"]["paused"].is_null());

    // Shortening the period brings its end into the test's time.
    ns.annotate("Deployment", "web", PERIOD, "5s");
    web.replaced_once(&controller).assert_data("db/k", "3");
}

#[test]
fn needless_flags_are_explained_and_reloaders_counters_count() {
    let ns = Namespace::new("flags");
    ns.apply(secret("db", &[("k", "1")]));
    let web = ns.run(deployment("web", 1).auto().uses_secret("db"));
    let needless =
        ["--enable-ha", "--reload-on-create=true", "--sync-after-restart", "--enable-pprof", "--pprof-addr=:6060"];
    let launch = needless.iter().fold(ns.controller(), |launch, flag| launch.arg(*flag));
    let controller = launch.arg("--log-level=info").env("METRICS_COUNT_BY_NAMESPACE", "enabled").start();
    for flag in ["enable-ha", "reload-on-create", "sync-after-restart", "pprof"] {
        controller.logged(&[flag]);
    }
    assert_eq!(e2e::controller::http_get(controller.port, "/debug/pprof/").unwrap().0, 404);
    for success in [true, false] {
        let zero = format!("\nreloader_reload_executed_total{{success=\"{success}\"}} 0\n");
        assert!(controller.metrics().contains(&zero), "no {zero}");
    }

    ns.apply(secret("db", &[("k", "2")]));
    web.replaced();
    let (success, namespace) = (r#"success="true""#, format!("namespace={:?}", ns.name));
    for (name, labels) in [
        ("reloader_reload_executed_total", vec![success]),
        ("reloader_reload_executed_total_by_namespace", vec![success, &namespace]),
        ("reloader_action_total", vec![r#"workload_kind="Deployment""#, r#"result="success""#]),
        ("reloader_action_latency_seconds_count", vec![r#"workload_kind="Deployment""#]),
    ] {
        until(&format!("{name} to be 1"), || controller.metric(name, &labels) == 1.0);
    }
}
