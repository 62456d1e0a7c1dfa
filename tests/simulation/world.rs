//! Lets time pass for the cluster and the controller, and keeps the promises' accounts.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use operator_reloader::model::Reason;
use serde_json::json;

use crate::{
    cluster::{CRASHING, Clocks, Cluster, Data, NAMESPACE, NODES, PodStep, Reference, Step},
    process::Process,
    promises::{self, consumed},
    server::Server,
};

/// A Monday, at noon.
const START: &str = "2026-03-02T12:00:00Z";
pub const TARGETS: [usize; 3] = [0, 1, 2];

pub struct World {
    pub server: Server,
    pub process: Process,
    /// By target: something removes every stamp at once.
    pub reverting: [bool; 3],
    /// No pod passes this stage until then.
    pub stall: Option<(PodStep, Timestamp)>,
    printed: [Option<Reason>; 3],
    next_step: Option<Timestamp>,
    random: fastrand::Rng,
}

#[derive(Debug, Default)]
pub struct Setup {
    pub seed: u64,
    pub flags: Vec<String>,
    pub references: [Vec<Reference>; 4],
    pub clocks: Clocks,
    pub controller_clock: SignedDuration,
    /// By target.
    pub stages: [Option<u32>; 3],
    /// A policy gives the opt-ins and stages, in place of annotations.
    pub by_policy: bool,
    /// Of the first source.
    pub immutable: bool,
    /// By workload: what a webhook adds to its pods.
    pub injected: [Option<Reference>; 4],
}

impl World {
    /// Every workload runs, and is recorded.
    pub fn new(setup: Setup) -> Self {
        let mut server = Server {
            cluster: Cluster::new(START.parse().unwrap(), setup.clocks, setup.references),
            ..Server::default()
        };
        let mut process = Process::new(&setup.flags, setup.seed, setup.controller_clock);
        server.promises.cap = process.settings.reloads.max_concurrent_rollouts;
        server.cluster.objects.sources[0].immutable = setup.immutable;
        server.cluster.injected = setup.injected;
        let mut rules = Vec::new();
        for (index, stage) in setup.stages.into_iter().enumerate() {
            let target = &mut server.cluster.objects.targets[index];
            target.annotations.extend(stage.map(|stage| ("operator-reloader.io/stage".into(), stage.to_string())));
            server.promises.targets[index].stage = stage;
            if setup.by_policy {
                let annotations = std::mem::take(&mut target.annotations);
                rules.push(json!({"match": {"name": target.name}, "annotations": annotations}));
            }
        }
        process.set_policy(&json!({"apiVersion": "operator-reloader.io/v1", "kind": "Policy", "rules": rules}));
        let mut random = fastrand::Rng::with_seed(setup.seed);
        (0..4).for_each(|workload| server.cluster.install(workload));
        while let Some(step) = server.cluster.steps().pop() {
            server.cluster.take(step, random.usize(..NODES));
        }
        let mut world =
            Self { server, process, reverting: [false; 3], stall: None, printed: [None; 3], next_step: None, random };
        world.wait(4.0);
        world.start();
        world.wait(2.0);
        assert!(world.is_calm());
        world
    }

    pub fn cluster(&mut self) -> &mut Cluster {
        &mut self.server.cluster
    }

    pub fn start(&mut self) {
        self.process.start(&self.server);
    }

    pub fn crash(&mut self) {
        self.process.crash(&mut self.server);
    }

    pub fn is_calm(&self) -> bool {
        self.process.is_calm(&self.server)
    }

    pub fn wait(&mut self, seconds: f64) {
        let end = self.server.cluster.now + Duration::from_secs_f64(seconds);
        for _ in 0..100_000 {
            self.advance_cluster();
            self.process.run(&mut self.server);
            for target in TARGETS {
                // A crash loop frees the target's slot. So does a pause, also one that crosses with the stamp.
                let cluster = &self.server.cluster;
                let is_crashing =
                    cluster.pods_under(target).any(|pod| pod.container.as_ref().is_some_and(|it| it.has(CRASHING)));
                if is_crashing || cluster.objects.targets[target].paused {
                    self.server.promises.targets[target].interrupt();
                }
                if self.reverting[target] {
                    self.set_stamp(target, None);
                }
            }
            self.print_states();
            if self.is_calm() {
                for target in TARGETS {
                    let is_current = self.reason(target) == Some(Reason::UpToDate);
                    self.server.promises.caught_up(&self.server.cluster, target, is_current);
                }
            }
            match self.next_due().filter(|due| *due <= end) {
                Some(due) => self.cluster().now = self.cluster().now.max(due),
                None => return self.cluster().now = end,
            }
        }
        panic!("the controller never comes to rest");
    }

    fn print_states(&mut self) {
        let reasons = TARGETS.map(|target| self.reason(target));
        if std::mem::replace(&mut self.printed, reasons) != reasons {
            let shown = reasons.map(|reason| reason.map_or("-".into(), |reason| reason.to_string()));
            println!("{}   {}", self.server.cluster.now, shown.join(" "));
        }
    }

    fn steps(&self) -> Vec<Step> {
        let stalled = self.stall.filter(|(_, until)| *until > self.server.cluster.now).map(|(stage, _)| stage);
        let mut steps = self.server.cluster.steps();
        steps.retain(|step| !matches!(step, Step::Pod(_, stage) if Some(*stage) == stalled));
        steps
    }

    fn advance_cluster(&mut self) {
        let Server { cluster, tenant, .. } = &mut self.server;
        tenant.iter_mut().for_each(|tenant| tenant.write_if_due(cluster));
        if self.next_step.take_if(|due| *due <= cluster.now).is_some() {
            let steps = self.steps();
            if let Some(step) = self.random.choice(steps) {
                println!("{}     {step}", self.server.cluster.now);
                self.server.cluster.take(step, self.random.usize(..NODES));
            }
        }
    }

    fn next_due(&mut self) -> Option<Timestamp> {
        let now = self.server.cluster.now;
        if self.next_step.is_none() && !self.steps().is_empty() {
            self.next_step = Some(now + Duration::from_millis(self.random.u64(1..100)));
        }
        let events = (!self.server.cluster.events.is_empty()).then_some(now);
        let stall = self.stall.map(|(_, until)| until).filter(|until| *until > now);
        let tenant = self.server.tenant.as_ref().map(|tenant| tenant.next_write);
        [self.next_step, events, stall, tenant, self.process.next_due()].into_iter().flatten().min()
    }

    pub fn reason(&self, target: usize) -> Option<Reason> {
        let name = self.server.cluster.objects.targets[target].name;
        let mut statuses = self.process.engine.statuses();
        statuses
            .find(|(key, _)| (&*key.object.namespace, &*key.object.name) == (NAMESPACE, name))
            .map(|(_, it)| it.reason)
    }

    pub fn stamps(&self) -> [usize; 3] {
        self.server.promises.targets.each_ref().map(|account| account.stamps)
    }

    pub fn has_stale_pod(&self, target: usize) -> bool {
        !promises::stale_pods(&self.server.cluster, target).is_empty()
    }

    /// Its reload may be tried again by other means, and may give up its slot.
    pub fn interfere(&mut self, target: usize) {
        let is_at_rest = self.is_calm() && self.reason(target) == Some(Reason::UpToDate);
        let account = &mut self.server.promises.targets[target];
        account.interrupt();
        if !is_at_rest {
            account.allow_one_more();
        }
    }

    /// Someone else removes the stamp, or brings back an earlier one.
    pub fn set_stamp(&mut self, target: usize, stamp: Option<String>) {
        if self.cluster().objects.targets[target].stamp != stamp {
            self.interfere(target);
            self.cluster().edit_target(target, |target| target.stamp = stamp);
        }
    }

    pub fn set_source(&mut self, source: usize, data: Option<Data>) {
        let before = TARGETS.map(|target| consumed(&self.server.cluster, target));
        let is_deletion = data.is_none();
        self.cluster().set_source(source, data);
        for (target, before) in before.into_iter().enumerate() {
            if !is_deletion && consumed(&self.server.cluster, target) != before {
                self.server.promises.change(&self.server.cluster, target, source);
            }
        }
    }

    pub fn annotate(&mut self, target: usize, key: &str, value: Option<&str>) {
        let key = format!("operator-reloader.io/{key}");
        self.cluster().edit_target(target, |target| match value {
            Some(value) => drop(target.annotations.insert(key, value.into())),
            None => drop(target.annotations.remove(&key)),
        });
    }
}
