//! The ledger of an earlier release is taken over in the middle of its work.
//!
//! Four workloads each owe one replacement: `held` has a change behind a hold, `rolling` and `evicting` are half way,
//! and the source of `between` changes while no controller runs. `bystander` owes none.

use e2e::controller::Launch;
use e2e::kubelet::CRASHING;
use e2e::prelude::*;
use e2e::proxy::{Call, Fault, Proxy};
use jiff::Timestamp;

/// What the release wrote in [`the_release_of_format_1_is_taken_over`], which leaves such a file among its logs.
const FIXTURE: &str = include_str!("../../../tests/fixtures/ledger-format-1-under-way.json");
const HOLD: &str = "operator-reloader.io/hold";

struct Scene {
    ns: Namespace,
    proxy: Proxy,
    launch: Launch,
    owing: [Pods; 4],
    bystander: Pods,
}

impl Scene {
    fn new(hint: &str) -> Self {
        let ns = Namespace::new(hint);
        let half_way = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}});
        let workloads = [
            (deployment("held", 2).annotated(HOLD, "true"), "shared"),
            (stateful_set("rolling", 2).with(half_way), "shared"),
            (deployment("evicting", 2).annotated("operator-reloader.io/strategy", "evict"), "shared"),
            (deployment("between", 2), "between"),
            (deployment("bystander", 2), "bystander"),
        ];
        let [owing @ .., bystander] = workloads.map(|(workload, source)| {
            ns.apply(secret(source, &[("value", "old")]));
            ns.run(workload.auto().uses_secret(source))
        });
        let proxy = Proxy::start(&ns.cluster);
        let launch = ns.controller().server(&proxy.url);
        launch.state.apply(secret(&format!("{}-key", launch.instance), &[("key", "fixture")]));
        let_dates_differ();
        Self { ns, proxy, launch, owing, bystander }
    }

    fn change(&self, source: &str) -> Value {
        self.ns.apply(secret(source, &[("value", "new")]))
    }

    fn await_half_way(&self) {
        for pods in &self.owing[1..3] {
            until("one of two pods to be replaced", || pods.left() == 1);
            self.ns.running(&pods.workload, 2);
        }
    }

    fn shards(&self) -> Vec<Value> {
        let stored = self.launch.state.list("ConfigMap");
        stored.iter().filter_map(|map| text(&map["data"]["ledger.json"]).parse().ok()).collect()
    }

    fn formats(&self) -> Vec<Value> {
        self.shards().into_iter().map(|mut shard| shard["format"].take()).collect()
    }

    /// Starts this version, and kills it when it has stored `writes` ConfigMaps and is not sure of the next.
    fn crash_after(&self, launch: &Launch, writes: usize, next: Fault) {
        let mut seen = 0;
        self.proxy.inject(move |call| {
            seen += usize::from(stores_a_shard(call));
            (stores_a_shard(call) && seen > writes).then_some(if seen == writes + 1 { next } else { Fault::Hang })
        });
        let controller = launch.clone().spawn();
        until("the migration to begin", || !self.proxy.injected().is_empty());
        if next == Fault::LostAnswer {
            until("a shard to be rewritten", || self.formats().contains(&json!(2)));
        }
        controller.kill();
    }

    fn assert_taken_over(self, launch: Launch) {
        self.proxy.heal();
        let controller = launch.start();
        controller.settle();
        assert!(self.formats().iter().all(|format| format == 2), "{:?}", self.formats());
        controller.state("held", "Held/Hold");
        self.owing[0].assert_kept();
        assert_eq!(controller.state("rolling", "Rolling")["stalePods"], json!(["rolling-0"]));

        self.ns.annotate("Deployment", "held", HOLD, None);
        self.ns.patch(
            "StatefulSet",
            "rolling",
            json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}}),
        );

        let replaced = self.owing.each_ref().map(Pods::replaced);
        for (pods, source) in replaced.iter().zip(["shared", "shared", "shared", "between"]) {
            pods.assert_data(&format!("{source}/value"), "new");
            controller.state(&pods.workload, "Current");
        }
        controller.settle();
        replaced.iter().chain([&self.bystander]).for_each(Pods::assert_kept);
    }
}

fn stores_a_shard(call: &Call) -> bool {
    call.method == "PUT" && call.path.contains("-ledger")
}

#[test]
#[cfg_attr(not(e2e_released), ignore = "needs E2E_RELEASED")]
fn the_release_of_format_1_is_taken_over() {
    let scene = Scene::new("upgrade");
    let (ns, mut evictions) = (&scene.ns, 0);
    scene.proxy.inject(move |call| {
        evictions += usize::from(call.path.ends_with("/eviction"));
        (call.path.ends_with("/eviction") && evictions > 1).then_some(Fault::Hang)
    });
    let released = scene.launch.clone().binary(&e2e::path_from_env("E2E_RELEASED").expect("a binary")).start();
    scene.change("shared");
    scene.await_half_way();
    until("the ledger to hold the eviction", || scene.shards()[0].to_string().contains(r#""evicting":2"#));
    std::fs::write(ns.cluster.logs().join("ledger-under-way.json"), format!("{:#}\n", scene.shards()[0])).unwrap();

    // With several shards, a crash can leave some in each format.
    let keys: Vec<_> = (0..150).map(|index| format!("{index:0>240}")).collect();
    ns.apply(config_map("wide", &keys.iter().map(|key| (key.as_str(), "")).collect::<Vec<_>>()));
    for name in (0..6).map(|index| format!("ballast-{index}")) {
        ns.apply(deployment(&name, 0).auto().uses_config_map("wide"));
        released.recorded(&name);
    }
    let launch = released.stop().binary(e2e::controller::binary());
    scene.change("between");

    scene.crash_after(&launch, 0, Fault::LostAnswer);
    assert!([1, 2].iter().all(|format| scene.formats().contains(&json!(format))), "{:?}", scene.formats());
    scene.crash_after(&launch, 1, Fault::Hang);
    scene.assert_taken_over(launch);
}

#[test]
#[cfg_attr(not(e2e_released_format_2), ignore = "needs E2E_RELEASED_FORMAT_2")]
fn the_release_of_format_2_is_taken_over() {
    work_under_way_is_taken_over("upgrade-2", &release_of_format_2());
}

#[test]
#[cfg_attr(not(e2e_released_last), ignore = "needs E2E_RELEASED_LAST")]
fn the_last_release_is_taken_over() {
    work_under_way_is_taken_over("upgrade-last", &last_release());
}

fn work_under_way_is_taken_over(hint: &str, release: &std::path::Path) {
    let scene = Scene::new(hint);
    let mut evictions = 0;
    scene.proxy.inject(move |call| {
        evictions += usize::from(call.path.ends_with("/eviction"));
        (call.path.ends_with("/eviction") && evictions > 1).then_some(Fault::Hang)
    });
    let released = scene.launch.clone().binary(release).start();
    scene.change("shared");
    scene.await_half_way();
    let launch = released.stop().binary(e2e::controller::binary());
    scene.change("between");
    scene.assert_taken_over(launch);
}

#[test]
#[cfg_attr(not(e2e_released_format_2), ignore = "needs E2E_RELEASED_FORMAT_2")]
fn an_upgrade_restarts_nothing_for_injected_sources_that_were_not_tracked_before() {
    let ns = crate::seen::injecting("upgrade-injected");
    let pods = ns.run(deployment("web", 2).auto());
    let released = ns.controller().binary(&release_of_format_2()).start();
    let_dates_differ();
    ns.apply(secret("env", &[("k", "2")]));

    let controller = released.stop().binary(e2e::controller::binary()).start();
    controller.state("web", "Unknown/Unverified");
    controller.settle();
    pods.assert_kept();
}

/// The release halts a change once two workloads have failed on it.
fn halt_is_taken_over(hint: &str, release: &std::path::Path, flags: &[&str]) {
    let ns = Namespace::new(hint);
    let rotate = |password| ns.apply(secret("db", &[("password", password)]));
    rotate("old");
    let all = ["a", "b", "c", "d"].map(|name| ns.run(deployment(name, 1).auto().uses_secret("db")));
    let released = flags.iter().fold(ns.controller().binary(release), |launch, flag| launch.arg(*flag)).start();
    rotate(CRASHING);
    until("a halt", || released.metric("operator_reloader_targets", &["reason=\"Halted\""]) == 2.0);
    let spared: Vec<&Pods> = all.iter().filter(|pods| pods.created_since() == 0).collect();
    assert_eq!(spared.len(), 2);

    let controller = released.stop().binary(e2e::controller::binary()).start();
    controller.settle();
    for pods in &spared {
        controller.state(&pods.workload, "Held/Halted");
        pods.assert_kept();
    }
    rotate("corrected");
    for pods in spared {
        pods.replaced().assert_data("db/password", "corrected");
    }
}

#[test]
#[cfg_attr(not(e2e_released_format_2), ignore = "needs E2E_RELEASED_FORMAT_2")]
fn a_halt_of_the_first_release_of_format_2_is_taken_over() {
    let flags = ["--halt-after-failures=2", "--max-concurrent-rollouts=2", "--rollout-timeout=3s"];
    halt_is_taken_over("upgrade-limit", &release_of_format_2(), &flags);
}

#[test]
#[cfg_attr(not(e2e_released_last), ignore = "needs E2E_RELEASED_LAST")]
fn a_halt_of_the_last_release_is_taken_over() {
    halt_is_taken_over("upgrade-halt", &last_release(), &[]);
}

fn last_release() -> std::path::PathBuf {
    e2e::path_from_env("E2E_RELEASED_LAST").expect("a binary")
}

fn release_of_format_2() -> std::path::PathBuf {
    e2e::path_from_env("E2E_RELEASED_FORMAT_2").expect("a binary")
}

#[test]
fn a_ledger_of_format_1_is_taken_over() {
    let scene = Scene::new("upgrade-fixture");
    let (ns, launch) = (&scene.ns, scene.launch.clone());
    let mut shard: Value = FIXTURE.parse().expect("the fixture is JSON");
    let entry = |name| items(&shard["workloads"]).iter().find(|entry| entry["name"] == name).expect("an entry");
    let (changed, stamp) = (entry("held")["change"]["first"].clone(), entry("rolling")["reload"]["stamp"].clone());

    // Does to the cluster what the release did, and moves the fixture to this time and place.
    let version = text(&scene.change("shared")["metadata"]["resourceVersion"]).parse().expect("a resource version");
    let since = Timestamp::now().duration_since(text(&changed).parse().expect("a time"));
    transplant(&mut shard, &ns.name, since, version);
    let_dates_differ();
    ns.patch("StatefulSet", "rolling", json!({}).pod_annotated(STAMP, text(&stamp)));
    ns.delete("Pod", &scene.owing[2].pods[0].name);
    scene.await_half_way();
    let labels = json!({"app.kubernetes.io/name": "operator-reloader", "app.kubernetes.io/instance": launch.instance,
                        "app.kubernetes.io/component": "ledger"});
    let ledger = config_map(&format!("{}-ledger", launch.instance), &[("ledger.json", &shard.to_string())]);
    launch.state.apply(ledger.with(json!({"metadata": {"labels": labels}})));
    scene.change("between");

    // The same container restarts, so it need not wait for the Lease.
    let launch = launch.env("POD_NAME", "controller");
    scene.crash_after(&launch, 0, Fault::Hang);
    scene.crash_after(&launch, 0, Fault::LostAnswer);
    scene.assert_taken_over(launch);
}

fn transplant(node: &mut Value, namespace: &str, since: jiff::SignedDuration, version: u64) {
    let children: Vec<(&str, &mut Value)> = match node {
        Value::Object(fields) => fields.iter_mut().map(|(name, value)| (name.as_str(), value)).collect(),
        Value::Array(list) => list.iter_mut().map(|item| ("", item)).collect(),
        _ => Vec::new(),
    };
    for (name, value) in children {
        match (name, text(value).parse::<Timestamp>()) {
            ("namespace", _) => *value = namespace.into(),
            ("version", _) if *value != 0 => *value = version.into(),
            (_, Ok(time)) => *value = (time + since).to_string().into(),
            _ => transplant(value, namespace, since, version),
        }
    }
}
