//! What a contender costs by merely running: memory, time to ready and requests.

use std::ops::Range;
use std::time::{Duration, Instant};

use e2e::audit::Request;
use e2e::bulk::create_all;
use e2e::owners::{prometheus, prometheus_kind};
use e2e::prelude::*;
use e2e::user::User;

use crate::commands;
use crate::contender::{Contender, Running, only_ours};
use crate::load::{self, create_namespaces, random_secret, rotate, user_of};
use crate::results::{Measure, Results};

const KIB: usize = 1024;
const NAMESPACES: usize = 100;

/// A cluster whose objects are spread over 100 namespaces. Workload `n` uses Secret `n`, beside it.
struct Spread {
    cluster: Cluster,
    namespaces: Vec<String>,
}

fn source(index: usize) -> String {
    format!("secret-{index}")
}

impl Spread {
    fn new() -> Self {
        let cluster = load::cluster();
        Self { namespaces: create_namespaces(&cluster, NAMESPACES), cluster }
    }

    fn home(&self, index: usize) -> &str {
        &self.namespaces[index % NAMESPACES]
    }

    fn add(&self, kind: &str, indexes: Range<usize>, build: impl Fn(usize) -> Value) {
        eprintln!("Creating {} of {kind}", indexes.len());
        create_all(&self.cluster, kind, indexes.map(|index| (self.home(index).to_owned(), build(index))));
    }

    fn add_deployments(&self, indexes: Range<usize>) {
        self.add("Deployment", indexes, |index| user_of(&format!("app-{index}"), &source(index)));
    }

    fn add_small_secrets(&self, indexes: Range<usize>) {
        self.add("Secret", indexes, |index| random_secret(&source(index), 32));
    }

    fn reload(&self, running: &Running, workloads: Range<usize>) {
        let done = running.reloads_done() + workloads.len();
        let sources: Vec<_> = workloads.map(|index| (self.home(index), source(index))).collect();
        rotate(&self.cluster, sources.iter().map(|(namespace, name)| (*namespace, name.as_str())));
        load::wait("every reload to be done", || running.reloads_done() >= done);
    }

    /// One in ten is a StatefulSet under a Prometheus.
    fn add_workloads(&self, workloads: Range<usize>) {
        let owned = workloads.start..workloads.start + workloads.len() / 10;
        self.add_deployments(owned.end..workloads.end);
        let create_owner =
            |index| self.cluster.api().apply(self.home(index), &prometheus(&format!("app-{index}"), 0).auto());
        let owners: Vec<_> = owned.clone().map(create_owner).collect();
        self.add("StatefulSet", owned, |index| {
            let owner = &owners[index - workloads.start];
            stateful_set(&format!("prometheus-app-{index}"), 0).uses_secret(&source(index)).owned_by(owner)
        });
    }
}

pub fn memory(turns: &[Contender]) -> Results {
    let (spread, mut results) = (Spread::new(), Results::default());
    spread.add("Secret", 0..10_000, |index| random_secret(&source(index), 10 * KIB));
    spread.add_deployments(0..1000);
    for &contender in turns {
        results.record(Measure::Memory, contender, contender.start(&spread.cluster).process.memory_mib("VmHWM"));
    }

    spread.add("Secret", 0..500, |index| {
        random_secret(&format!("sh.helm.release.v1.app-{index}.v1"), 200 * KIB)
            .with(json!({"type": "helm.sh/release.v1"}))
    });
    for &contender in turns {
        let running = contender.start(&spread.cluster);
        results.record(Measure::MemoryWithHelm, contender, running.process.memory_mib("VmHWM"));
        results.record(Measure::Ready, contender, running.seconds_to_ready);
    }

    // The first reload also brings the stamp, so the next two are weighed. Restarts drop what a reload leaves behind.
    for ours in only_ours(turns) {
        let running = ours.start(&spread.cluster);
        spread.reload(&running, 0..1000);
        let running = running.restart();
        let before = running.process.memory_mib("RssAnon");
        spread.reload(&running, 0..1000);
        spread.reload(&running, 0..1000);
        results.record(Measure::History, ours, (running.restart().process.memory_mib("RssAnon") - before) * 1.5);
    }
    results
}

/// Ten idle seconds, then 100 changes of unused Secrets over ten more.
pub fn idle(turns: &[Contender]) -> Results {
    let (spread, mut results) = (Spread::new(), Results::default());
    spread.add_small_secrets(0..200);
    spread.add_deployments(0..100);
    for &contender in turns {
        let running = contender.start(&spread.cluster);
        // The first reports are part of the start, and the API server delays them while their CRD is new.
        load::wait("the first reports", || {
            contender != Contender::Ours || load::reports(&spread.cluster).len() > NAMESPACES
        });
        let mut log = running.requests();
        std::thread::sleep(Duration::from_secs(10));
        for index in 100..200 {
            rotate(&spread.cluster, [(spread.home(index), source(index).as_str())]);
            std::thread::sleep(Duration::from_millis(100));
        }
        let counts = |request: &&Request| request.verb != "watch" && request.resource != "leases";
        results.record(Measure::IdleRequests, contender, log.read().iter().filter(counts).count() as f64);
    }
    results
}

pub fn unused(turns: &[Contender]) -> Results {
    let (spread, mut results) = (Spread::new(), Results::default());
    let peaks = || -> Vec<f64> {
        only_ours(turns).map(|ours| ours.start(&spread.cluster).process.memory_mib("VmHWM")).collect()
    };
    spread.add_small_secrets(0..2000);
    let before = peaks();
    let added = 2000..20_000;
    spread.add_small_secrets(added.clone());
    for (before, after) in before.into_iter().zip(peaks()) {
        let bytes = (after - before) * (KIB * KIB) as f64;
        results.record(Measure::UnusedSecret, Contender::Ours, bytes / added.len() as f64);
    }
    results
}

/// The seconds and the requests that a tenant's wait for one workload takes, once the controller has reported it.
fn status(spread: &Spread, running: &Running) -> (f64, f64) {
    let user = User::tenant(&spread.cluster.namespace_named(spread.home(1)));
    let home = format!("--state-namespace={}", running.home.name);
    let wait = || user.run(&["status", "deployment/app-1", "--wait", &home]).ok();
    wait();
    load::rest();
    let (before, started) = (user.requests().len(), Instant::now());
    wait();
    (started.elapsed().as_secs_f64(), (user.requests().len() - before) as f64)
}

/// Compares the controller with itself, so no peer runs.
pub fn scale(turns: &[Contender]) -> Results {
    let (spread, mut results) = (Spread::new(), Results::default());
    spread.cluster.install_crd(&prometheus_kind().crd());

    spread.add_small_secrets(0..10);
    spread.add_workloads(0..10);

    for ours in only_ours(turns) {
        let running = ours.start(&spread.cluster);

        results.record(Measure::FewStatusRequests, ours, status(&spread, &running).1);
    }
    spread.add_small_secrets(10..10_000);
    spread.add_workloads(10..1000);
    for ours in only_ours(turns) {
        let running = ours.start(&spread.cluster);
        results.record(Measure::TenthReady, ours, running.seconds_to_ready);
        results.record(Measure::TenthMemory, ours, running.process.memory_mib("VmHWM"));
    }

    spread.add_small_secrets(10_000..100_000);
    spread.add_workloads(1000..10_000);
    for ours in only_ours(turns) {
        let running = ours.start(&spread.cluster);
        results.record(Measure::ScaleReady, ours, running.seconds_to_ready);
        results.record(Measure::ScaleMemory, ours, running.process.memory_mib("VmHWM"));
        let shards = running.home.list("ConfigMap");
        let largest = shards.iter().map(|shard| text(&shard["data"]["ledger.json"]).len()).max().expect("a ledger");
        results.record(Measure::LargestShard, ours, largest as f64 / KIB as f64);

        let (seconds, requests) = status(&spread, &running);
        results.record(Measure::StatusTime, ours, seconds);
        results.record(Measure::StatusRequests, ours, requests);

        let mut log = running.requests();
        let restarted = running.restart();
        results.record(Measure::RestartReady, ours, restarted.seconds_to_ready);
        results.record(Measure::RestartMemory, ours, restarted.process.memory_mib("VmHWM"));
        let is_read = |request: &&Request| request.verb == "get" && request.name.starts_with("secret-");
        results.record(Measure::RestartReads, ours, log.read().iter().filter(is_read).count() as f64);

        let sources: Vec<String> = (2..10_000).step_by(NAMESPACES).map(source).collect();
        commands::measure(&spread.cluster.namespace_named(spread.home(2)), &sources, &restarted, &mut results);
    }
    results
}
