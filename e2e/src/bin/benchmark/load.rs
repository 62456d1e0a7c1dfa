//! Fills a cluster, and times patches by the API server's audit log, which costs the contenders nothing to observe.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use e2e::api::Verb;
use e2e::audit::Tail;
use e2e::bulk::{create_all, send_all};
use e2e::cluster::{Nodes, Options};
use e2e::prelude::*;
use jiff::Timestamp;

/// A control plane where workloads make no pods.
pub fn cluster() -> Cluster {
    Cluster::start_with(&Options { nodes: Nodes::Absent, ..Options::default() }).with_reports()
}

/// A control plane where the simulated kubelet runs the pods.
pub fn cluster_with_pods() -> Cluster {
    Cluster::start().with_reports()
}

/// Comes before everything that is timed, so that earlier work has ended.
pub fn rest() {
    std::thread::sleep(Duration::from_secs(2));
}

/// Looks seldom, so as to leave the cores to what is timed.
pub fn wait(what: &str, is_done: impl Fn() -> bool) {
    look_every(Duration::from_millis(500), what, is_done);
}

pub fn look_every(pause: Duration, what: &str, is_done: impl Fn() -> bool) {
    let waiting = Instant::now();
    while !is_done() {
        assert!(waiting.elapsed() < Duration::from_secs(600), "waited in vain for {what}");
        std::thread::sleep(pause);
    }
}

pub fn reports(cluster: &Cluster) -> Vec<Value> {
    let list = cluster.api().request(Verb::Get, "/apis/operator-reloader.io/v1/reloadreports", &Value::Null);
    items(&list["items"]).to_vec()
}

pub fn create_namespaces(cluster: &Cluster, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|index| format!("team-{index}")).collect();
    create_all(cluster, "Namespace", names.iter().map(|name| (String::new(), object("v1", "Namespace", name))));
    names
}

/// Opts a workload in with every contender.
pub fn opted_in(workload: Value) -> Value {
    workload.auto().annotated("wave.pusher.com/update-on-config-change", "true")
}

/// An opted-in Deployment of no replicas.
pub fn user_of(name: &str, source: &str) -> Value {
    opted_in(deployment(name, 0)).uses_secret(source)
}

/// Waits until no Deployment or StatefulSet of this namespace has a rollout under way or due.
pub fn await_rollouts(ns: &Namespace) {
    let is_done = |it: &Value| {
        let counts = ["replicas", "updatedReplicas", "availableReplicas"];
        counts.iter().all(|count| it["status"][count] == it["spec"]["replicas"])
            && it["status"]["observedGeneration"] == it["metadata"]["generation"]
    };
    wait("every rollout to end", || {
        ["Deployment", "StatefulSet"].iter().flat_map(|kind| ns.list(kind)).all(|it| is_done(&it))
    });
}

pub fn seconds_since(start: Timestamp) -> f64 {
    Timestamp::now().duration_since(start).as_secs_f64()
}

/// A Secret with this many random bytes, which no layer can compress or share.
pub fn random_secret(name: &str, bytes: usize) -> Value {
    secret(name, &[("token", &std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect::<String>())])
}

/// Gives each Secret, by namespace and name, a new value. Returns the time before the first write.
pub fn rotate<'a>(cluster: &Cluster, secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Timestamp {
    let patch = json!({"stringData": {"token": fastrand::u64(..).to_string()}});
    let request = |(namespace, name)| (format!("/api/v1/namespaces/{namespace}/secrets/{name}"), patch.clone());
    let started = Timestamp::now();
    send_all(cluster.api(), Verb::MergePatch, secrets.into_iter().map(request));
    started
}

/// When one user first changed each Deployment, from now on.
pub struct Patches {
    log: Tail,
    first: HashMap<(String, String), Timestamp>,
}

impl Patches {
    pub fn by(cluster: &Cluster, user: &str) -> Self {
        let mut log = cluster.audit(user);
        log.skip();
        Self { log, first: HashMap::new() }
    }

    /// The times so far, for Deployments whose names start with `prefix`.
    pub fn times(&mut self, prefix: &str) -> Vec<Timestamp> {
        for request in self.log.read() {
            if request.is_write() && request.succeeded() && request.resource == "deployments" {
                self.first.entry((request.namespace, request.name)).or_insert(request.answered);
            }
        }
        self.first.iter().filter(|((_, name), _)| name.starts_with(prefix)).map(|(_, time)| *time).collect()
    }

    /// Waits for `count` such Deployments, and returns the seconds from `start` to the last.
    pub fn seconds_until(&mut self, start: Timestamp, prefix: &str, count: usize) -> f64 {
        let waiting = Instant::now();
        loop {
            let times = self.times(prefix);
            if let Some(last) = times.iter().max().filter(|_| times.len() >= count) {
                return last.duration_since(start).as_secs_f64();
            }
            assert!(
                waiting.elapsed() < Duration::from_secs(300),
                "only {} of {count} Deployments were patched",
                times.len()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
