//! A bad value takes nothing down, and a good one is not kept waiting.

use e2e::controller::Launch;
use e2e::kubelet::{BROKEN, CONFIG_ERRORS, CRASHING, Shape};
use e2e::operator::OwnerKind;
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
fn a_bad_value_costs_no_pod_where_workloads_surge_and_its_correction_reaches_all() {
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
fn a_canary_whose_pod_is_refused_passes_the_turn_to_no_target_that_would_lose_a_pod() {
    let ns = Namespace::new("refused-canary");
    rotate(&ns, "old");
    let user = |name| deployment(name, 1).auto().uses_secret("db");
    let classed = json!({"spec": {"template": {"spec": {"priorityClassName": priority(&ns)}}}});
    let canary = ns.run(user("a").with(classed.clone()));
    let single = ns.run(stateful_set("single", 1).auto().uses_secret("db").with(classed));
    let free = ns.run(user("opted-out").annotated("operator-reloader.io/canary", "false"));
    let controller = ns.controller().start();
    // Admission refuses each new pod of a class that does not exist.
    ns.delete("PriorityClass", &ns.name);

    rotate(&ns, "new");
    free.replaced().assert_data("db/password", "new");
    until("a refusal", || ns.get("Deployment", "a")["status"].to_string().contains("FailedCreate"));
    controller.settle();
    controller.state("single", "Pending/Canary");
    single.assert_kept();

    priority(&ns);
    for pods in [canary, single] {
        pods.replaced().assert_data("db/password", "new");
    }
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

/// It exits well within the soak that [`soaking`] sets.
const CRASHING_AT_ONCE: &str = "crashing-0.3";

fn soaking(ns: &Namespace) -> Launch {
    ns.controller().arg("--canary-soak=3s")
}

fn without_a_probe(name: &str) -> Value {
    let containers = json!({"containers": [{"name": "app", "image": "app:1"}]});
    deployment(name, 1).with(json!({"spec": {"template": {"spec": containers}}})).uses_secret("db")
}

fn reader(name: &str, key: &str) -> Value {
    deployment(name, 1).auto().uses_secret_key("db", key)
}

fn single(name: &str) -> Value {
    stateful_set(name, 1).auto().uses_secret("db")
}

#[test]
fn without_a_probe_a_bad_value_costs_one_workload() {
    let ns = Namespace::new("no-probe");
    rotate(&ns, "old");
    let [first, rest @ ..] = ["a", "b", "c"].map(|name| ns.run(without_a_probe(name).auto()));
    let controller = soaking(&ns).start();

    rotate(&ns, CRASHING_AT_ONCE);
    controller.state("a", "Stalled/PodsFailing");
    controller.state("c", "Held/Halted");
    await_a_third_start(&ns, "a");
    controller.settle();
    rest.iter().for_each(Pods::assert_kept);

    rotate(&ns, "corrected");
    ns.running_with(&first.workload, 1, "db/password", "corrected");
    for pods in &rest {
        pods.replaced().assert_data("db/password", "corrected");
    }
}

/// A container without a probe is ready at each start.
fn await_a_third_start(ns: &Namespace, workload: &str) {
    until("a third start", || {
        let restarts = |pod: &e2e::kubelet::Pod| {
            ns.find("Pod", &pod.name)?["status"]["containerStatuses"][0]["restartCount"].as_u64()
        };
        ns.pods(workload).iter().any(|pod| restarts(pod) >= Some(2))
    });
}

#[test]
fn a_lone_workload_that_keeps_crashing_is_never_current() {
    let ns = Namespace::new("lone-crash");
    rotate(&ns, "old");
    ns.run(without_a_probe("web").auto());
    let controller = soaking(&ns).start();

    rotate(&ns, CRASHING_AT_ONCE);
    controller.cli(&["status", "deployment/web", "--wait", "--timeout=1m"]).failed();
    await_a_third_start(&ns, "web");
    controller.state("web", "Stalled/PodsFailing");
    assert!(ns.events("web").iter().all(|event| event["reason"] != "Reloaded"));
}

#[test]
fn a_canary_proves_only_the_keys_that_it_reads() {
    let ns = Namespace::new("two-keys");
    ns.apply(secret("db", &[("good", "1"), ("bad", "1")]));
    let good = ns.run(reader("a", "good"));
    let bad = ["b", "c", "d", "e", "f"].map(|name| ns.run(reader(name, "bad")));
    let controller = ns.controller().start();

    ns.apply(secret("db", &[("good", "2"), ("bad", CRASHING)]));
    good.replaced().assert_data("db/good", "2");
    controller.state("f", "Held/Halted");
    controller.settle();
    bad[2..].iter().for_each(Pods::assert_kept);
    assert!(bad.iter().all(|pods| pods.left() == 1), "a serving pod was lost");
}

#[test]
fn a_halt_outlasts_other_keys_its_canaries_and_its_leader() {
    let ns = Namespace::new("lasting-halt");
    let write = |password, unused| ns.apply(secret("db", &[("password", password), ("unused", unused)]));
    write("old", "1");
    ns.apply(secret("other", &[("password", "fine")]));
    let [_, _, spared] = ["a", "b", "c"].map(|name| ns.run(reader(name, "password")));
    let mut controller = ns.controller().start();
    let standby = controller.replica().spawn();
    write(CRASHING, "1");
    controller.state("c", "Held/Halted");

    write(CRASHING, "2");
    ns.apply(deployment("a", 1).auto().uses_secret_key("other", "password"));
    ns.patch("Deployment", "b", json!({"spec": {"replicas": 0}}));
    ns.running_with("a", 1, "other/password", "fine");
    controller.settle();
    ns.delete("Deployment", "b");
    assert!(controller.terminate().success());
    standby.settle();
    let controller = standby.kill().start();
    controller.settle();
    let message = controller.state("c", "Held/Halted")["message"].take();
    e2e::user::assert_says(text(&message), &["restarts for any other reason", "resume"]);
    spared.assert_kept();

    write("corrected", "2");
    spared.replaced().assert_data("db/password", "corrected");
}

#[test]
fn a_container_that_cannot_be_created_halts_the_change() {
    let ns = Namespace::new("not-utf-8");
    rotate(&ns, "old");
    let [first, rest @ ..] = ["a", "b", "c"].map(|name| ns.run(single(name)));
    let controller = ns.controller().start();

    ns.apply(secret("db", &[]).with(json!({"data": {"password": "//79"}})));
    let message = controller.state("a", "Stalled/PodsFailing")["message"].take();
    e2e::user::assert_says(text(&message), &["CreateContainerError"]);
    controller.state("c", "Held/Halted");
    assert_eq!(first.left(), 0);
    rest.iter().for_each(Pods::assert_kept);
}

#[test]
fn an_error_that_the_kubelets_retry_cures_is_no_failure() {
    let ns = Namespace::new("slow-cache");
    rotate(&ns, "old");
    let all = ["a", "b"].map(|name| ns.run(reader(name, "password").pod_annotated(CONFIG_ERRORS, "1")));
    let controller = ns.controller().start();

    rotate(&ns, "new");
    controller.cli(&["status", "secret/db", "--wait", "--timeout=1m"]).ok();
    for pods in all {
        pods.replaced().assert_data("db/password", "new");
        assert!(ns.events(&pods.workload).iter().all(|event| event["type"] == "Normal"));
    }
}

#[test]
fn copies_of_a_secret_share_one_trial_and_no_message_names_another_namespace() {
    let all = ["copy"; 4].map(Namespace::new);
    let pods = all.each_ref().map(|ns| {
        rotate(ns, "old");
        ns.run(single("db"))
    });
    let names = all.each_ref().map(|ns| ns.name.as_str()).join(",");
    let controller = all[0].controller().instance("copies").arg(format!("--namespaces={names}")).start();

    all.iter().for_each(|ns| rotate(ns, CRASHING));
    let count = |reason: &str| controller.metric("operator_reloader_targets", &[&format!("reason=\"{reason}\"")]);
    until("one failure and three halts", || (count("PodsFailing"), count("Halted")) == (1.0, 3.0));
    assert_eq!(pods.iter().filter(|pods| pods.left() == 0).count(), 1);
    for ns in &all {
        let told = json!([ns.events("db"), ns.list("ReloadReport")]).to_string();
        let others = all.iter().filter(|other| other.name != ns.name);
        assert!(others.clone().all(|other| !told.contains(&format!("{}\"", other.name))), "{told}");
        assert!(others.clone().all(|other| !told.contains(&format!("{}/", other.name))), "{told}");
    }

    for ns in &all {
        rotate(ns, "corrected");
    }
    for ns in &all {
        ns.running_with("db", 1, "db/password", "corrected");
    }
}

#[test]
fn the_server_that_failing_clients_address_gets_a_try() {
    let ns = Namespace::new("server");
    // The clients read `link`, which stands for the cache's answer to their password.
    let answer = |value| ns.apply(config_map("link", &[("answer", value)]).annotated(IGNORE, "true"));
    answer("accepted");
    rotate(&ns, "old");
    let address = json!({"name": "CACHE_URL", "value": format!("redis://cache-svc.{}.svc:6379", ns.name)});
    let client = |name| reader(name, "password").uses_config_map("link");
    let clients = ["api", "web"].map(|name| ns.run(client(name).push(CONTAINER, "env", address.clone())));
    let (bystander, cache) = (ns.run(single("backup")), ns.run(single("cache")));
    let spec = json!({"selector": {"app": "cache"}, "clusterIP": "None"});
    ns.apply(object("v1", "Service", "cache-svc").with(json!({"spec": spec})));
    let controller = ns.controller().start();

    answer(CRASHING);
    rotate(&ns, "new");
    cache.replaced().assert_data("db/password", "new");
    bystander.assert_kept();
    answer("accepted");
    for pods in clients.iter().chain([&bystander]) {
        pods.replaced().assert_data("db/password", "new");
        controller.state(&pods.workload, "Current");
    }
}

const IGNORE: &str = "reloader.stakater.com/ignore";
const CONTAINER: &str = "/spec/template/spec/containers/0";

#[test]
fn no_job_runs_on_a_halted_value() {
    let ns = Namespace::new("halted-job");
    rotate(&ns, "old");
    ns.run(single("db"));
    ns.apply(e2e::batch::cron_job(e2e::batch::job("report").auto().uses_secret("db")));
    let controller = ns.controller().start();

    rotate(&ns, CRASHING);
    controller.state("report", "Held/Halted");
    controller.settle();
    assert_eq!(ns.list("Job").len(), 0);
    rotate(&ns, "corrected");
    until("a Job", || ns.list("Job").len() == 1);
}

#[test]
fn a_secret_whose_values_have_all_become_empty_reaches_no_pod() {
    let ns = Namespace::new("emptied");
    ns.apply(crate::certificates::tls("tls", "rsa.crt", "rsa.key"));
    rotate(&ns, "old");
    let all = [ns.run(stateful_set("server", 1).auto().uses_secret("tls")), ns.run(single("db"))];
    let controller = ns.controller().start();

    ns.apply(secret("tls", &[("tls.crt", ""), ("tls.key", "")]).with(json!({"type": "kubernetes.io/tls"})));
    ns.apply(secret("db", &[("password", ""), ("user", "")]));
    controller.state("server", "Held");
    controller.state("db", "Held/Halted");
    controller.settle();
    all.iter().for_each(Pods::assert_kept);

    controller.cli(&["resume", "secret/db"]).ok();
    all[1].replaced().assert_data("db/password", "");
}

#[test]
fn the_old_pods_of_a_workload_that_shares_the_canarys_path_prove_nothing() {
    let (ns, mut kind) = (Namespace::new("shared-path"), OwnerKind::new("canaries.e2e.test", "Pair"));
    kind.render = |owner| {
        let stamped = json!({"spec": {"template": {"metadata": {"annotations": owner["spec"]["podAnnotations"]}}}});
        let reading = deployment("reading", 1).uses_secret("db");
        [reading, deployment("other", 1)].map(|workload| workload.with(stamped.clone())).into()
    };
    ns.cluster.operate(kind.clone());
    rotate(&ns, "old");
    ns.apply(kind.named("a").auto().with(json!({"spec": {"podAnnotations": {}}})));
    let (_, other, waiting) = (ns.running("reading", 1), ns.running("other", 1), ns.run(single("db")));
    let controller = ns.controller().mapping("pair.yaml", kind.mapping()).start();

    rotate(&ns, BROKEN);
    other.replaced();
    controller.settle();
    controller.state("db", "Pending/Canary");
    waiting.assert_kept();
}

#[test]
fn a_sidecar_is_judged_like_any_other_container() {
    let ns = Namespace::new("sidecar");
    ns.apply(secret("db", &[("PASSWORD", "old")]));
    let [_, spared] = ["a", "b"].map(|name| ns.run(Shape::UnprobedSidecar.of(deployment(name, 1), "db").auto()));
    let controller = soaking(&ns).start();

    ns.apply(secret("db", &[("PASSWORD", "exiting-0.3")]));
    controller.state("b", "Held/Halted");
    spared.assert_kept();
}

#[test]
fn a_restart_by_hand_also_waits_for_a_pod_without_a_probe() {
    let ns = Namespace::new("no-probe-restart");
    rotate(&ns, "old");
    let all = ["a", "b", "c"].map(|name| ns.run(without_a_probe(name)));
    let_dates_differ();
    rotate(&ns, CRASHING);
    let said = e2e::user::User::tenant(&ns).run(&["restart", "secret/db"]).failed();
    e2e::user::assert_says(&said, &["halted before"]);
    all[1..].iter().for_each(Pods::assert_kept);
}
