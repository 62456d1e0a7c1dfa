//! The controller is installed, stopped, killed or replaced.

use std::time::Duration;

use e2e::owners::prometheus;
use e2e::prelude::*;
use e2e::proxy::{Fault, Proxy};

#[test]
fn installing_and_restarting_write_nothing_and_a_missed_change_reloads_only_its_users() {
    let ns = Namespace::new("downtime");
    for name in ["changed", "unchanged"] {
        ns.apply(secret(name, &[("token", "old")]));
        ns.apply(deployment(name, 1).auto().uses_secret(name));
        ns.apply(prometheus(name, 1).auto().with(json!({"spec": {"secrets": [name]}})));
    }
    let [users, others] =
        ["changed", "unchanged"].map(|name| [ns.running(name, 1), ns.running(&format!("prometheus-{name}"), 1)]);

    let controller = ns.controller().start().kill().start().stop().start();
    controller.settle();
    users.iter().chain(&others).for_each(Pods::assert_kept);
    assert_eq!(controller.writes(), [""; 0]);

    let launch = controller.stop();
    ns.apply(secret("changed", &[("token", "new")]));
    ns.annotate("Secret", "unchanged", "note", "only metadata");
    let controller = launch.start();

    let users = users.map(|pods| pods.replaced());
    controller.settle();
    users.iter().chain(&others).for_each(Pods::assert_kept);
}

#[test]
fn a_delay_and_a_hold_go_on_after_a_kill() {
    const HOLD: &str = "operator-reloader.io/hold";
    let ns = Namespace::new("pending");
    ns.apply(secret("db", &[("token", "old")]));
    let delayed = ns.run(deployment("delayed", 1).auto().annotated(DELAY, "6s").uses_secret("db"));
    let held = ns.run(deployment("held", 1).auto().annotated(HOLD, "true").uses_secret("db"));
    let controller = ns.controller().start();
    ns.apply(secret("db", &[("token", "new")]));
    ns.event("held", "ReloadHeld", "Hold");

    let controller = controller.kill().start();

    delayed.replaced_once(&controller);
    held.assert_kept();
    ns.annotate("Deployment", "held", HOLD, None);
    held.replaced_once(&controller);
}

#[test]
fn a_workload_created_during_downtime_is_in_doubt_only_if_its_pod_is_older_than_the_change() {
    // Timestamps have whole seconds, and they are all that tells the order here.
    let next_second = || std::thread::sleep(Duration::from_millis(2100));
    let ns = Namespace::new("meanwhile");
    ns.apply(secret("db", &[("token", "old")]));
    let launch = ns.controller().start().stop();

    let older = ns.run(deployment("older", 1).auto().uses_secret("db"));
    next_second();
    ns.apply(secret("db", &[("token", "new")]));
    next_second();
    let newer = ns.run(deployment("newer", 1).auto().uses_secret("db"));
    // The catch-up must outlast a first read that fails.
    let (proxy, mut is_first) = (Proxy::start(&ns.cluster), true);
    proxy.inject(move |call| {
        (call.path.contains("/secrets/db") && std::mem::take(&mut is_first)).then_some(Fault::Reset)
    });
    let controller = launch.server(&proxy.url).start();
    assert_eq!(proxy.injected().len(), 1);

    controller.state("older", "Unknown/Unverified");
    newer.stay_current(&controller);
    older.assert_kept();
}

#[test]
fn a_change_between_two_lives_of_a_workload_is_delivered_to_its_adopted_pods() {
    let ns = Namespace::new("recreated-set");
    ns.apply(secret("db", &[("token", "old")]));
    let workload = stateful_set("db", 2).auto().uses_secret("db");
    let pods = ns.run(workload.clone());
    let controller = ns.controller().start();

    ns.kubectl(&["delete", "statefulset", "db", "--cascade=orphan"]).ok();
    ns.apply(secret("db", &[("token", "new")]));
    ns.apply(workload);

    pods.replaced_once(&controller).assert_data("db/token", "new");
}

#[test]
fn only_the_leader_writes_and_sigterm_hands_over_at_once() {
    let ns = Namespace::new("handover");
    ns.apply(secret("db", &[("token", "1")]));
    let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
    // Only a released Lease can be taken before this test gives up.
    let leader = ns.controller().arg("--lease-duration=120s").start();
    let standby = leader.replica().start();

    ns.apply(secret("db", &[("token", "2")]));
    let pods = pods.replaced_once(&leader);
    assert_eq!(leader.writes(), ["deployments/web"]);
    assert_eq!([&leader, &standby].map(|replica| replica.metric("operator_reloader_leader", &[])), [1.0, 0.0]);
    assert_eq!(standby.metric("operator_reloader_stamps_total", &[]), 0.0);

    leader.stop();
    ns.apply(secret("db", &[("token", "3")]));
    pods.replaced_once(&standby);
}

#[test]
fn instances_with_disjoint_selectors_each_serve_their_own_namespaces() {
    let [east, west] = ["east", "west"].map(Namespace::new);
    let start = |ns: &Namespace| {
        ns.patch("Namespace", &ns.name, json!({}).labelled("shard", &ns.name));
        ns.apply(secret("db", &[("token", "old")]));
        let pods = ns.run(deployment("web", 1).auto().uses_secret("db"));
        let mut launch = ns.controller().cluster_wide().arg(format!("--namespace-selector=shard={}", ns.name));
        launch.state = east.controller().state;
        (pods, launch.start())
    };
    let shards = [start(&east), start(&west)];

    for ns in [&east, &west] {
        ns.apply(secret("db", &[("token", "new")]));
    }

    for (pods, controller) in &shards {
        pods.replaced_once(controller);
        assert_eq!(controller.metric("operator_reloader_leader", &[]), 1.0);
    }
    for ((_, controller), other) in shards.iter().zip([&west, &east]) {
        assert_eq!(controller.writes(), ["deployments/web"]);
        assert!(controller.ledger().iter().all(|shard| !shard["data"].to_string().contains(&other.name)));
    }
}

#[test]
fn a_held_change_outlives_the_recreation_of_its_workload() {
    let ns = Namespace::new("recreated-held");
    ns.apply(secret("db", &[("token", "old")]));
    let workload = stateful_set("db", 2).auto().uses_secret("db");
    let pods = ns.run(workload.clone().annotated("operator-reloader.io/hold", "true"));
    let controller = ns.controller().start();
    ns.apply(secret("db", &[("token", "new")]));
    ns.event("db", "ReloadHeld", "");

    ns.kubectl(&["delete", "statefulset", "db", "--cascade=orphan"]).ok();
    ns.apply(workload);
    pods.replaced_once(&controller).assert_data("db/token", "new");
}

#[test]
fn the_last_three_reloads_outlast_the_controller_and_name_keys_and_writers() {
    let ns = Namespace::new("history");
    let rotate = |token: &str| ns.apply(secret("db", &[("token", token), ("user", "shop")]));
    rotate("0");
    let mut pods = ns.run(deployment("web", 2).auto().uses_secret("db"));
    let controller = ns.controller().arg("--brake-reloads=0").start();
    let mut versions = Vec::new();
    for token in ["1", "2", "3", "4"] {
        let written = rotate(token)["metadata"].take();
        versions.insert(0, text(&written["resourceVersion"]).parse::<u64>().unwrap());
        pods = pods.replaced();
        controller.state("web", "Current");
        ns.event("web", "Reloading", &format!("(key token, written by {})", written["managedFields"][0]["manager"]));
    }

    let history = controller.stop().start().state("web", "Current")["history"].take();
    assert_eq!(items(&history).len(), 3, "{history}");
    for (reload, version) in items(&history).iter().zip(versions) {
        let source = &reload["sources"][0];
        let found =
            json!([source["source"], source["keys"], source["resourceVersion"], reload["pods"], reload["result"]]);
        assert_eq!(found, json!(["Secret/db", ["token"], version, 2, "Done"]));
    }
}
