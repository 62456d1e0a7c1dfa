//! A bad value takes nothing down, and a good one is not kept waiting.

use e2e::kubelet::CRASHING;
use e2e::prelude::*;

fn rotate(ns: &Namespace, password: &str) {
    ns.apply(secret("db", &[("password", password), ("user", "shop")]));
}

/// Six workloads on one Secret. The first two by name would go fully down on a bad value.
fn six(hint: &str) -> (Namespace, Vec<Pods>) {
    let ns = Namespace::new(hint);
    rotate(&ns, "old");
    let recreating = deployment("a-recreating", 2).with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let workloads = [
        recreating,
        stateful_set("b-single", 1),
        deployment("c", 2),
        daemon_set("d"),
        deployment("e", 1),
        deployment("f", 2),
    ];
    let pods = workloads.into_iter().map(|workload| ns.run(workload.auto().uses_secret("db"))).collect();
    (ns, pods)
}

/// Gives the workloads that were spared, once the change has halted.
#[track_caller]
fn stopped<'a>(controller: &Controller, all: &'a [Pods]) -> Vec<&'a Pods> {
    controller.state("b-single", "Held/Halted");
    controller.settle();
    let (spared, tried): (Vec<&Pods>, Vec<&Pods>) = all.iter().partition(|pods| pods.created_since() == 0);
    assert_eq!(tried.iter().map(|pods| &*pods.workload).collect::<Vec<_>>(), ["c", "e"]);
    assert!(all.iter().all(|pods| pods.left() == pods.pods.len()), "a serving pod was lost");
    spared
}

#[test]
fn a_bad_value_reaches_two_workloads_and_its_correction_all_six() {
    let (ns, all) = six("bad-value");
    let controller = ns.controller().without("--delay").start();

    rotate(&ns, CRASHING);
    stopped(&controller, &all);
    let message = controller.state("c", "Stalled/PodsFailing")["message"].take();
    let crashing = ns.pods("c").pop().unwrap().name;
    e2e::user::assert_says(text(&message), &[&crashing, "\"app\"", "exit code 1", "Secret/db", "key password"]);
    assert!(!text(&message).contains("user") && !controller.log().contains(&format!("\"{CRASHING}\"")));
    controller.cli(&["status", "deployment/c", "--wait", "--timeout=1h"]).failed();

    let controller = controller.kill().start();
    let spared = stopped(&controller, &all);

    rotate(&ns, "corrected");
    for pods in spared {
        pods.replaced();
    }
    for pods in &all {
        ns.running_with(&pods.workload, pods.pods.len(), "db/password", "corrected");
        controller.state(&pods.workload, "Current");
    }
}

#[test]
fn putting_the_old_value_back_spares_the_pods_that_never_left_it() {
    let (ns, all) = six("put-back");
    let controller = ns.controller().start();
    let_dates_differ();
    rotate(&ns, CRASHING);
    let spared = stopped(&controller, &all);

    rotate(&ns, "old");
    for pods in &all {
        controller.state(&pods.workload, "Current");
        ns.running_with(&pods.workload, pods.pods.len(), "db/password", "old");
    }
    controller.settle();
    spared.into_iter().for_each(Pods::assert_kept);
}

#[test]
fn crashing_pods_free_their_slots_and_hold_no_other_namespace() {
    let ((ns, all), neighbour) = (six("crashing-team"), Namespace::new("good-team"));
    rotate(&neighbour, "old");
    let good = neighbour.run(deployment("web", 1).auto().uses_secret("db"));
    let launch = ns.controller().arg(format!("--namespaces={},{}", ns.name, neighbour.name));
    let controller = launch.arg("--max-concurrent-rollouts=2").start();

    rotate(&ns, CRASHING);
    stopped(&controller, &all);
    rotate(&neighbour, "new");
    good.replaced().assert_data("db/password", "new");
}

#[test]
fn a_canary_that_cannot_create_its_pod_holds_the_rest_only_for_a_while() {
    let ns = Namespace::new("slow-canary");
    rotate(&ns, "old");
    let user = |name| deployment(name, 1).auto().uses_secret("db");
    let canary = ns.run(user("a").with(json!({"spec": {"template": {"spec": {"priorityClassName": priority(&ns)}}}})));
    let rest = ["b", "c"].map(|name| ns.run(user(name)));
    let free = ns.run(user("a-opted-out").annotated("operator-reloader.io/canary", "false"));
    let controller = ns.controller().start();
    // Admission refuses each new pod of a class that does not exist.
    ns.delete("PriorityClass", &ns.name);

    rotate(&ns, "new");
    free.replaced().assert_data("db/password", "new");
    controller.state("b", "Pending/Canary");
    for pods in rest {
        pods.replaced().assert_data("db/password", "new");
    }
    canary.assert_kept();
    controller.state("a", "Rolling");
}

fn priority(ns: &Namespace) -> &str {
    ns.apply(object("scheduling.k8s.io/v1", "PriorityClass", &ns.name).with(json!({"value": 1})));
    &ns.name
}

#[test]
fn the_rest_wait_until_a_pod_of_the_canary_is_available() {
    let ns = Namespace::new("min-ready");
    rotate(&ns, "old");
    let user = |name| deployment(name, 1).auto().uses_secret("db");
    let canary = ns.run(user("a").with(json!({"spec": {"minReadySeconds": 8}})));
    let rest = ["b", "c"].map(|name| ns.run(user(name)));
    until("the canary to be healthy", || ns.get("Deployment", "a")["status"]["availableReplicas"] == 1);
    let controller = ns.controller().start();

    rotate(&ns, "new");
    let row = controller.state("b", "Pending/Canary");
    assert!(text(&row["message"]).contains("Deployment/a"), "{row}");
    for pods in &rest {
        pods.replaced().assert_data("db/password", "new");
    }
    let stamped =
        |name: &str| controller.requests().into_iter().find(|sent| sent.is_write() && sent.name == name).unwrap();
    assert!(stamped("b").answered.duration_since(stamped("a").answered).as_secs() >= 7);
    canary.replaced();
}

#[test]
fn the_cluster_wide_halt_works_without_a_cap() {
    let all = ["halt", "halt", "halt", "halt"].map(Namespace::new);
    let pods = all.each_ref().map(|ns| {
        rotate(ns, "old");
        ns.run(deployment("web", 1).auto().uses_secret("db"))
    });
    let names = all.each_ref().map(|ns| ns.name.as_str()).join(",");
    let controller = all[0].controller().arg(format!("--namespaces={names}")).arg("--halt-after-failures=2").start();

    all.iter().for_each(|ns| rotate(ns, CRASHING));
    let count = |reason: &str| controller.metric("operator_reloader_targets", &[&format!("reason=\"{reason}\"")]);
    until("two failures and two halts", || (count("PodsFailing"), count("Halted")) == (2.0, 2.0));
    assert_eq!(pods.iter().filter(|pods| pods.created_since() > 0).count(), 2);
}

fn without_a_probe(name: &str) -> Value {
    let containers = json!({"containers": [{"name": "app", "image": "app:1"}]});
    deployment(name, 1).with(json!({"spec": {"template": {"spec": containers}}})).uses_secret("db")
}

#[test]
fn a_pod_without_a_probe_has_to_stay_up_before_the_rest_follow() {
    let ns = Namespace::new("no-probe");
    rotate(&ns, "old");
    let all = ["a", "b", "c", "d"].map(|name| ns.run(without_a_probe(name).auto()));
    let controller = ns.controller().start();

    rotate(&ns, CRASHING);
    for (name, state) in [("a", "Stalled/PodsFailing"), ("b", "Stalled/PodsFailing"), ("d", "Held/Halted")] {
        controller.state(name, state);
    }
    all[2].assert_kept();
    all[3].assert_kept();

    rotate(&ns, "corrected");
    for pods in &all {
        ns.running_with(&pods.workload, 1, "db/password", "corrected");
        controller.state(&pods.workload, "Current");
    }
}

#[test]
fn a_restart_by_hand_also_waits_for_a_pod_without_a_probe() {
    let ns = Namespace::new("no-probe-restart");
    rotate(&ns, "old");
    let all = ["a", "b", "c"].map(|name| ns.run(without_a_probe(name)));
    let_dates_differ();
    rotate(&ns, CRASHING);
    let said = e2e::user::User::tenant(&ns).run(&["restart", "secret/db"]).failed();
    e2e::user::assert_says(&said, &["halted before Deployment/c"]);
    all[2].assert_kept();
}
