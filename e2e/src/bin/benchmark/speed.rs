//! The time from a Secret's write to the last patch that it causes.

use std::time::Duration;

use e2e::api::{Api, Verb};
use e2e::bulk::{create_all, send_all};
use e2e::identity::Identity;
use e2e::prelude::*;
use jiff::Timestamp;

use crate::contender::{Contender, NO_DELAY, only_ours};
use crate::load::{self, Patches, create_namespaces, random_secret, rotate, user_of};
use crate::results::{Column, Measure, Results, Summary};

const WORKLOADS: usize = 200;
const SINGLE_CHANGES: usize = 15;

fn app(index: usize) -> String {
    format!("app-{index}")
}

/// The same stamps with no controller: 16 at a time, under a service account. Gives the start, and the seconds taken.
fn floor(cluster: &Cluster, deployments: impl Iterator<Item = (String, String)>) -> (Timestamp, f64) {
    let identity = Identity::new(&cluster.namespace("floor"), "floor");
    identity.grant_everything();
    let api = Api::new(&identity.kubeconfig(&cluster.url()), "floor");
    let stamp = json!({}).pod_annotated(STAMP, &fastrand::u64(..).to_string());
    let request =
        |(namespace, name)| (format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}"), stamp.clone());
    let requests: Vec<_> = deployments.map(request).collect();
    // Opens the connections first.
    send_all(&api, Verb::Get, requests.iter().take(32).map(|(path, _)| (path.clone(), Value::Null)));
    load::rest();
    let count = requests.len();
    let (mut patches, started) = (Patches::by(cluster, &identity.user), Timestamp::now());
    send_all(&api, Verb::MergePatch, requests);
    (started, patches.seconds_until(started, "app-", count))
}

pub fn fan_out(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster(), Results::default());
    let [busy, calm] = ["busy", "calm"].map(|name| cluster.namespace_named(name));
    busy.apply(random_secret("shared", 16));
    create_all(&cluster, "Deployment", (0..WORKLOADS).map(|index| (busy.name.clone(), user_of(&app(index), "shared"))));
    calm.apply(random_secret("unrelated", 16));
    calm.apply(user_of("unrelated", "unrelated"));

    for &contender in turns {
        if contender == Contender::Ours {
            let (_, patches) = floor(&cluster, (0..WORKLOADS).map(|index| (busy.name.clone(), app(index))));
            results.record(Measure::FanOut, Column::Floor, patches);
        }
        let running = contender.start(&cluster);
        let mut patches = Patches::by(&cluster, &running.identity.user);
        let started = rotate(&cluster, [("busy", "shared")]);
        patches.seconds_until(started, "app-", 1);
        let meanwhile = rotate(&cluster, [("calm", "unrelated")]);
        results.record(Measure::FanOut, contender, patches.seconds_until(started, "app-", WORKLOADS));
        results.record(Measure::Unrelated, contender, patches.seconds_until(meanwhile, "unrelated", 1));
    }
    results
}

/// Kubernetes' own controllers roll the pods, so the floor is the same rollouts started by bare patches.
pub fn rollouts(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster_with_pods(), Results::default());
    let busy = cluster.namespace_named("busy");
    busy.apply(random_secret("shared", 16));
    // Old ReplicaSets would make each turn slower than the last.
    let spec = json!({"spec": {"replicas": 2, "revisionHistoryLimit": 1}});
    let with_pods = |index| (busy.name.clone(), user_of(&app(index), "shared").with(spec.clone()));
    create_all(&cluster, "Deployment", (0..WORKLOADS).map(with_pods));
    let rotation = || seconds_to_new_pods(&busy, || rotate(&cluster, [("busy", "shared")]));

    for &contender in turns {
        if contender != Contender::Ours {
            let _running = contender.start(&cluster);
            let seconds = rotation();
            results.record(Measure::Rollouts, contender, seconds);
            results.record(Measure::RolloutsAtOnce, contender, seconds);
            continue;
        }
        let patches = || floor(&cluster, (0..WORKLOADS).map(|index| (busy.name.clone(), app(index)))).0;
        let seconds = seconds_to_new_pods(&busy, patches);
        for (measure, flags) in [(Measure::Rollouts, &[][..]), (Measure::RolloutsAtOnce, &[NO_DELAY, "--canary=false"])]
        {
            results.record(measure, Column::Floor, seconds);
            let _running = contender.start_with(&cluster, &cluster.url(), flags);
            results.record(measure, contender, rotation());
        }
    }
    results
}

/// From the time that `start` gives, until each Deployment has two new pods that are ready, and no other.
fn seconds_to_new_pods(ns: &Namespace, start: impl FnOnce() -> Timestamp) -> f64 {
    load::await_rollouts(ns);
    load::rest();
    let pods_so_far: Vec<usize> = (0..WORKLOADS).map(|index| ns.history(&app(index)).len()).collect();
    let started = start();
    for (index, old) in pods_so_far.into_iter().enumerate() {
        load::look_every(Duration::from_millis(50), "new pods", || {
            let history = ns.history(&app(index));
            let (old, new) = history.split_at(old);
            old.iter().all(|pod| pod.gone) && new.iter().filter(|pod| pod.ready && !pod.gone).count() == 2
        });
    }
    load::seconds_since(started)
}

pub fn many_namespaces(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster(), Results::default());
    let namespaces = create_namespaces(&cluster, WORKLOADS);
    create_all(&cluster, "Secret", namespaces.iter().map(|namespace| (namespace.clone(), random_secret("own", 16))));
    create_all(&cluster, "Deployment", namespaces.iter().map(|namespace| (namespace.clone(), user_of(&app(0), "own"))));
    let secrets = || namespaces.iter().map(|namespace| (namespace.as_str(), "own"));

    for &contender in turns {
        if contender == Contender::Ours {
            load::rest();
            // The time counts from the first Secret's write, so the floor includes those writes too.
            let started = rotate(&cluster, secrets());
            let writes = load::seconds_since(started);
            let (_, patches) = floor(&cluster, namespaces.iter().map(|namespace| (namespace.clone(), app(0))));
            results.record(Measure::Namespaces, Column::Floor, writes + patches);
        }
        let running = contender.start(&cluster);
        let mut patches = Patches::by(&cluster, &running.identity.user);
        let started = rotate(&cluster, secrets());
        results.record(Measure::Namespaces, contender, patches.seconds_until(started, "app-", WORKLOADS));
    }
    results
}

/// A run's figure is the median of 15 changes, each to another workload's Secret.
pub fn single_change(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster(), Results::default());
    let namespace = cluster.namespace_named("crowded").name;
    create_all(&cluster, "Secret", (0..WORKLOADS).map(|index| (namespace.clone(), random_secret(&app(index), 16))));
    create_all(
        &cluster,
        "Deployment",
        (0..WORKLOADS).map(|index| (namespace.clone(), user_of(&app(index), &app(index)))),
    );

    for &contender in turns {
        let running = contender.start(&cluster);
        let mut samples = Vec::new();
        for name in (0..SINGLE_CHANGES).map(app) {
            std::thread::sleep(Duration::from_millis(300));
            let mut patches = Patches::by(&cluster, &running.identity.user);
            let started = rotate(&cluster, [(namespace.as_str(), name.as_str())]);
            samples.push(patches.seconds_until(started, &name, 1));
        }
        results.record(Measure::Single, contender, Summary::of(&samples).expect("some changes").median);
    }
    results
}

/// A source in another namespace. Reloader has no such thing, so no peer runs.
pub fn shared_source(turns: &[Contender]) -> Results {
    let (cluster, mut results) = (load::cluster(), Results::default());
    let mesh = cluster.namespace_named("mesh");
    mesh.apply(random_secret("anchor", 16).annotated("operator-reloader.io/shared-with", "team-*"));
    let mut users = Vec::new();
    for namespace in create_namespaces(&cluster, WORKLOADS) {
        users.extend((0..5).map(|index| (namespace.clone(), app(index))));
    }
    let naming_it = |name: &str| deployment(name, 0).annotated(RELOAD_SECRET, "mesh/anchor");
    create_all(&cluster, "Deployment", users.iter().map(|(namespace, name)| (namespace.clone(), naming_it(name))));

    for ours in only_ours(turns) {
        results.record(Measure::Shared, Column::Floor, floor(&cluster, users.iter().cloned()).1);
        let running = ours.start(&cluster);
        let (mut patches, mut log) = (Patches::by(&cluster, &running.identity.user), running.requests());
        let started = rotate(&cluster, [("mesh", "anchor")]);
        results.record(Measure::Shared, ours, patches.seconds_until(started, "app-", users.len()));
        let reads = log.read().iter().filter(|request| request.name == "anchor").count();
        results.record(Measure::SharedReads, ours, reads as f64);
    }
    results
}
