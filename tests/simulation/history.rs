//! One random history of changes, deploys and mishaps, and the checks at its end.

use std::{ops::Range, panic, time::Duration};

use jiff::{SignedDuration, Timestamp};
use operator_reloader::model::Reason;

use crate::{
    cluster::{
        BROKEN_IMAGE, CRASHING, Clocks, Data, OWNER, Objects, POISON, PodStep, REPLICAS, Reference, SOURCES, Template,
    },
    promises::Account,
    server::{Server, StoredLedger},
    world::{Setup, TARGETS, World},
};

pub struct History {
    pub world: World,
    pub random: fastrand::Rng,
    /// What each source held before its latest change, and each workload's template before its latest deploy.
    previous_data: [Option<Data>; 3],
    previous_templates: [Option<Template>; 4],
    /// By target: someone else has written its stamp.
    was_reverted: [bool; 3],
    /// By target: it may have run pods before their sources were recorded.
    was_unrecorded: [bool; 3],
    last_write: Timestamp,
    /// Gives values and images that are new.
    counter: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Change(&'static str),
    Poison,
    /// A value that makes containers crash.
    Break,
    /// A write that is dated ten seconds before it is stored, with a pod replaced in between.
    ChangeSlowly,
    ToggleLedger,
    BreakPolicy,
    Relabel,
    Delete,
    RemoveKey,
    UndoChange,
    Deploy,
    /// A source and the template together, as in a Helm upgrade.
    Upgrade,
    UndoDeploy,
    Reinstall,
    KillPod,
    RestartContainer,
    Stall,
    Hold,
    SetStrategy,
    RemoveStamp,
    KeepRemovingStamps,
    Crash,
    Start,
    BreakWatch,
    ToggleFaults,
}

/// With how often each comes.
const ACTIONS: [(Action, usize); 26] = [
    (Action::Change("a"), 8),
    (Action::Change("b"), 1),
    (Action::Poison, 1),
    (Action::Break, 1),
    (Action::ChangeSlowly, 1),
    (Action::ToggleLedger, 1),
    (Action::BreakPolicy, 1),
    (Action::Relabel, 1),
    (Action::Delete, 1),
    (Action::RemoveKey, 1),
    (Action::UndoChange, 4),
    (Action::Deploy, 2),
    (Action::Upgrade, 1),
    (Action::UndoDeploy, 2),
    (Action::Reinstall, 1),
    (Action::KillPod, 2),
    (Action::RestartContainer, 2),
    (Action::Stall, 2),
    (Action::Hold, 2),
    (Action::SetStrategy, 1),
    (Action::RemoveStamp, 1),
    (Action::KeepRemovingStamps, 1),
    (Action::Crash, 2),
    (Action::Start, 3),
    (Action::BreakWatch, 1),
    (Action::ToggleFaults, 1),
];

/// For a template, which leaves an injected source to the webhook.
fn references(random: &mut fastrand::Rng, injected: Option<Reference>) -> Vec<Reference> {
    let mut used: Vec<usize> = (0..SOURCES.len()).filter(|_| random.u8(..3) > 0).collect();
    used.retain(|source| injected.is_none_or(|injected| injected.source != *source));
    let refer = |source| Reference { source, key: random.bool().then_some("a"), optional: random.u8(..3) == 0 };
    used.into_iter().map(refer).collect()
}

pub fn for_each_seed(seeds: Range<u64>, share: (u64, u64), run: fn(History)) {
    for_each(seeds, share, |seed| run(History::new(seed)));
}

/// Runs each seed, or each of those in `SIMULATION_SEEDS`, that leaves this remainder by `step`.
pub fn for_each(seeds: Range<u64>, (remainder, step): (u64, u64), run: impl Fn(u64) + panic::RefUnwindSafe) {
    let chosen = std::env::var("SIMULATION_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("a range, like 0..5000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let seeds = chosen.unwrap_or(seeds).filter(|seed| seed % step == remainder);
    let failure = |seed| {
        let panic = panic::catch_unwind(|| run(seed)).err()?;
        Some(format!("seed {seed}: {}", panic.downcast_ref::<String>().map_or("see above", String::as_str)))
    };
    let failed: Vec<String> = seeds.filter_map(failure).take(20).collect();
    assert!(failed.is_empty(), "these histories break a promise:\n{}", failed.join("\n"));
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = |flag: &str, values: &[&str]| format!("--{flag}={}", random.choice(values).unwrap());
        let flags = vec![
            pick("delay", &["0s", "500ms", "2s", "6s"]),
            pick("max-concurrent-rollouts", &["0", "0", "1", "2"]),
            pick("halt-after-failures", &["0", "0", "1"]),
            pick("brake-reloads", &["0", "2", "5"]),
            pick("on-revert", &["report", "report", "auto"]),
            pick("canary", &["true", "true", "false"]),
            "--brake-window=20s".into(),
            "--rollout-timeout=40s".into(),
        ];
        let mut skew =
            || SignedDuration::from_millis(random.i64(-90_000..90_000) / random.choice([1, 30, 900]).unwrap());
        let (clocks, controller_clock) = (Clocks { server: skew(), nodes: std::array::from_fn(|_| skew()) }, skew());
        let injected = std::array::from_fn(|_| {
            (random.u8(..6) == 0).then_some(Reference { source: 2, key: None, optional: true })
        });
        let (references, immutable) = (injected.map(|injected| references(&mut random, injected)), random.u8(..8) == 0);
        let (has_stages, by_policy) = (random.u8(..4) == 0, random.u8(..4) == 0);
        let stages = TARGETS.map(|_| Some(random.u32(..4)).filter(|stage| has_stages && *stage > 0));
        let setup = Setup { seed, flags, references, clocks, controller_clock, stages, by_policy, immutable, injected };
        println!("{setup:?}");
        let mut world = World::new(setup);
        for target in TARGETS.into_iter().filter(|_| random.u8(..4) == 0) {
            println!("target {target} evicts");
            world.annotate(target, "strategy", Some("evict"));
        }
        world.wait(2.0);
        world.process.faulty = random.bool();
        let (previous_data, previous_templates, was_reverted, was_unrecorded, last_write) = Default::default();
        Self { world, random, previous_data, previous_templates, was_reverted, was_unrecorded, last_write, counter: 1 }
    }

    /// Takes some random actions, with a pause after each.
    pub fn unfold(&mut self, count: Range<u8>) {
        for _ in 0..self.random.u8(count) {
            let weighted = ACTIONS.iter().flat_map(|(action, weight)| vec![*action; *weight]).collect::<Vec<_>>();
            let (action, source) = (self.random.choice(weighted).unwrap(), self.random.usize(..SOURCES.len()));
            // Histories that dwell on one source meet more of its states.
            let source = if self.random.bool() { 0 } else { source };
            let workload = self.random.usize(..4);
            self.act(action, source, workload);
            let longest = self.random.choice([0.005, 0.1, 1.0, 4.0]).unwrap();
            self.world.wait(self.random.f64() * longest);
        }
    }

    pub fn act(&mut self, action: Action, source: usize, workload: usize) {
        let (is_calm, cluster) = (self.world.is_calm(), &self.world.server.cluster);
        let (now, target) = (cluster.now, cluster.objects.workloads[workload].target);
        let data = cluster.objects.sources[source].data.clone();
        let pod = self.random.choice(Vec::from_iter(cluster.pods_of(workload).map(|pod| pod.meta.uid)));
        println!("{now} {action:?}, source {source}, workload {workload}, pod {pod:?}, calm {is_calm}");
        // Whatever needs calm could bring a source back to an earlier state between two reads: a stated limit.
        match action {
            Action::Change(key) => self.change(source, key, None),
            Action::Poison if is_calm => self.change(source, "a", Some(POISON)),
            Action::Break if is_calm => self.change(source, "a", Some(CRASHING)),
            Action::ChangeSlowly if is_calm && data.is_some() => self.change_slowly(source, pod),
            Action::ToggleLedger => self.world.server.refuses_ledger ^= true,
            Action::BreakPolicy => {
                self.world.crash();
                self.world.process.has_broken_policy = true;
                self.world.server.promises.targets.iter_mut().for_each(Account::interrupt);
                self.world.start();
            }
            Action::Relabel if data.is_some() => self.relabel(source),
            Action::Delete if is_calm && data.is_some() => self.set(source, None),
            Action::RemoveKey if is_calm && data.as_ref().is_some_and(|data| data.len() == 2) => {
                self.set(source, data.map(|data| data.into_iter().skip(1).collect()));
            }
            Action::UndoChange if is_calm && self.previous_data[source].is_some() => {
                self.set(source, self.previous_data[source].clone());
            }
            Action::Deploy => self.deploy(workload),
            Action::Upgrade => {
                self.change(source, "a", None);
                self.deploy(workload);
            }
            Action::UndoDeploy => self.undo_deploy(),
            Action::Reinstall if target != OWNER => self.reinstall(workload),
            Action::KillPod => pod.into_iter().for_each(|pod| self.world.cluster().kill(pod)),
            Action::RestartContainer => pod.into_iter().for_each(|pod| self.world.cluster().restart_container(pod)),
            Action::Stall => {
                let stage = self.random.choice([PodStep::Bind, PodStep::Start, PodStep::Report, PodStep::End]).unwrap();
                println!("  at {stage:?}");
                self.world.stall = Some((stage, now + Duration::from_secs(self.random.u64(1..15))));
            }
            Action::Hold => self.hold(target),
            Action::SetStrategy => {
                self.world.interfere(target);
                self.world.annotate(target, "strategy", self.random.choice(["evict", "stamp", "notify"]));
            }
            Action::RemoveStamp | Action::KeepRemovingStamps => {
                self.world.reverting[target] |= matches!(action, Action::KeepRemovingStamps);
                self.was_reverted[target] = true;
                self.world.set_stamp(target, None);
            }
            Action::Crash => self.world.crash(),
            Action::Start => self.world.start(),
            Action::BreakWatch => {
                let kinds = ["Secret", "ConfigMap", "Deployment", "StatefulSet", "Prometheus"];
                self.world.process.break_watches(self.random.choice(kinds).unwrap(), now);
            }
            Action::ToggleFaults => self.world.process.faulty ^= true,
            _ => println!("  not now"),
        }
    }

    /// To a value that it has never held, unless told otherwise.
    fn change(&mut self, source: usize, key: &'static str, value: Option<u32>) {
        self.counter += 1;
        let old = self.world.cluster().objects.sources[source].data.clone();
        let mut data = old.unwrap_or(Data::from([("a", self.counter), ("b", self.counter)]));
        data.insert(key, value.unwrap_or(self.counter));
        self.set(source, Some(data));
    }

    fn change_slowly(&mut self, source: usize, pod: Option<u32>) {
        self.world.wait(4.0);
        if let Some(pod) = pod.filter(|pod| self.world.cluster().pod(*pod).is_some()) {
            self.world.cluster().kill(pod);
        }
        self.world.wait(6.0);
        if self.world.is_calm() && !self.world.server.refuses_ledger {
            self.world.cluster().admission = SignedDuration::from_secs(10);
            self.change(source, "a", None);
            // A write that no controller has both seen and stored is judged by its date: a stated limit.
            for _ in 0..200 {
                if self.world.is_calm() {
                    break;
                }
                self.world.wait(0.25);
            }
        }
    }

    fn set(&mut self, source: usize, data: Option<Data>) {
        self.previous_data[source] = self.world.cluster().objects.sources[source].data.clone();
        self.last_write = self.world.cluster().now;
        // Unless the first list is stored, nothing shows that no pod started while a recreated source was absent.
        if source == 0 && self.is_immutable() && (self.world.server.refuses_ledger || !self.world.is_calm()) {
            self.world.server.promises.targets.iter_mut().for_each(Account::allow_one_more);
        }
        self.world.set_source(source, data);
    }

    /// It advances the dates, which are all that a controller has for a reference that it has yet to record.
    fn relabel(&mut self, source: usize) {
        if !self.world.is_calm() {
            self.world.server.promises.targets.iter_mut().for_each(Account::allow_one_more);
            self.was_unrecorded = [true; 3];
        }
        let cluster = self.world.cluster();
        cluster.set_source(source, cluster.objects.sources[source].data.clone());
        self.last_write = cluster.now;
    }

    /// A new image, which may be broken, and perhaps other sources.
    fn deploy(&mut self, workload: usize) {
        self.counter += 1;
        let mut template = self.world.cluster().objects.workloads[workload].template.clone();
        self.previous_templates[workload] = Some(template.clone());
        template.image = if self.random.u8(..3) == 0 { BROKEN_IMAGE } else { self.counter };
        if self.random.bool() {
            template.references = references(&mut self.random, self.world.server.cluster.injected[workload]);
        }
        println!("  {template:?}");
        self.set_template(workload, template);
    }

    fn set_template(&mut self, index: usize, template: Template) {
        let Server { cluster, promises, .. } = &mut self.world.server;
        let workload = &cluster.objects.workloads[index];
        // Dates in whole seconds cannot tell whether the pods of a new reference come after such a write.
        if template.references != workload.template.references && cluster.now < self.last_write + Duration::from_secs(3)
        {
            promises.targets[workload.target].allow_one_more();
        }
        cluster.edit_workload(index, |workload| workload.template = template);
    }

    fn is_immutable(&self) -> bool {
        self.world.server.cluster.objects.sources[0].immutable
    }

    /// As `kubectl rollout undo`, which brings back a Deployment's earlier stamp too.
    fn undo_deploy(&mut self) {
        let deployed = (0..4).filter(|workload| self.previous_templates[*workload].is_some());
        let Some(index) = self.random.choice(Vec::from_iter(deployed)) else { return };
        let (cluster, mut template) = (self.world.cluster(), self.previous_templates[index].take().unwrap());
        let (target, stamp) =
            (cluster.objects.workloads[index].target, cluster.objects.workloads[index].template.stamp.clone());
        println!("  of workload {index}");
        if target == OWNER {
            template.stamp = stamp;
        } else if template.stamp != stamp {
            self.was_reverted[target] = true;
            self.world.interfere(target);
            self.world.cluster().objects.targets[target].stamp.clone_from(&template.stamp);
        }
        self.set_template(index, template);
    }

    /// Deletes a Deployment, or creates it anew.
    fn reinstall(&mut self, index: usize) {
        self.world.interfere(index);
        if self.world.cluster().objects.workloads[index].exists {
            return self.world.cluster().uninstall(index);
        }
        let references = references(&mut self.random, self.world.server.cluster.injected[index]);
        let objects = &mut self.world.server.cluster.objects;
        self.was_unrecorded[index] = true;
        println!("  with {references:?}");
        objects.workloads[index].template = Template { image: 1, references, stamp: None };
        (objects.targets[index].stamp, objects.targets[index].paused, self.previous_templates[index]) =
            (None, false, None);
        self.world.server.promises.targets[index].is_barred = false;
        self.world.cluster().install(index);
        // A change within the second of a workload's creation counts as part of it: a stated limit.
        self.world.wait(1.0);
    }

    fn hold(&mut self, target: usize) {
        let how = self.random.u8(..3);
        println!("  by means {how}");
        self.world.server.promises.targets[target].interrupt();
        match how {
            0 => self.world.annotate(target, "hold", Some("true")),
            1 => self.world.annotate(target, "window", Some("Sun 03:00-04:00")),
            _ => drop(self.world.cluster().edit_target(target, |target| target.paused = true)),
        }
        self.world.wait(0.3);
        // A window lets a reload that has started go on.
        let has_started =
            self.world.process.engine.ledger().unwrap().entries().any(|(_, entry)| entry.reload.is_some());
        self.world.server.promises.targets[target].is_barred |= self.world.is_calm() && (how != 1 || !has_started);
    }

    /// Brings back the cluster and the ledger as they were, resource versions included. Every watch lists again.
    pub fn restore(&mut self, (objects, ledger): (Objects, StoredLedger)) {
        println!("{} restoring", self.world.cluster().now);
        self.world.cluster().restore(objects);
        self.world.server.ledger = ledger;
        self.world.process.notice_restore(self.world.server.cluster.now);
        (self.previous_data, self.previous_templates) = Default::default();
        // No watch shows the writes that come before its next list.
        self.was_unrecorded = [true; 3];
        for account in &mut self.world.server.promises.targets {
            // To a controller that lived through it, both the data and the stamp have changed.
            (0..2).for_each(|_| account.allow_one_more());
            account.interrupt();
            account.is_barred = false;
        }
    }

    /// With every mishap over but nothing mended, no target may hide a stale pod.
    pub fn assert_honest(&mut self) {
        (self.world.process.faulty, self.world.stall, self.world.server.refuses_ledger) = (false, None, false);
        self.world.start();
        self.world.wait(25.0);
        for target in TARGETS.into_iter().filter(|target| self.world.has_stale_pod(*target)) {
            let reason = self.world.reason(target);
            // Of a kind that it may not list, a new process knows no workload. Nor is a new one known to be opted in
            // while the policy cannot be read.
            let is_unseen = reason.is_none()
                && (self.world.server.forbidden == Some("StatefulSet")
                    || self.world.process.has_broken_policy && self.was_unrecorded[target]);
            assert!(
                is_unseen || reason.is_some_and(|it| it != Reason::UpToDate),
                "target {target} hides a stale pod as {reason:?}"
            );
        }
    }

    /// Removes every good reason for a stale pod.
    pub fn mend(&mut self) {
        println!("{} mending", self.world.cluster().now);
        self.world.process.has_broken_policy = false;
        self.world.process.read_policies();
        for source in 0..SOURCES.len() {
            let data = &self.world.cluster().objects.sources[source].data;
            if data.as_ref().is_none_or(|data| data.get("a").is_none_or(|value| [POISON, CRASHING].contains(value))) {
                self.change(source, "a", None);
            }
        }
        for index in 0..4 {
            let workload = &self.world.cluster().objects.workloads[index];
            if !workload.exists {
                self.reinstall(index);
            } else if workload.template.image == BROKEN_IMAGE {
                self.world.cluster().edit_workload(index, |workload| workload.template.image = u32::MAX);
            }
        }
        for target in TARGETS {
            self.world.server.promises.targets[target].is_barred = false;
            self.world.cluster().edit_target(target, |target| {
                target.annotations.retain(|key, _| !key.ends_with("/hold") && !key.ends_with("/window"));
                target.paused = false;
            });
        }
    }

    /// Where nothing can replace its pods, a target must say so. Every other must end with none stale.
    pub fn assert_converges(&mut self, targets: &[usize]) {
        if self.is_immutable() {
            self.world.wait(60.0);
            self.empty_the_nodes();
        }
        let unfinished = |history: &Self| targets.iter().find_map(|target| history.unfinished(*target));
        for _ in 0..40 {
            self.world.wait(15.0);
            if unfinished(self).is_none() {
                return;
            }
        }
        panic!("{}", unfinished(self).unwrap());
    }

    fn unfinished(&self, target: usize) -> Option<String> {
        let annotations = &self.world.server.cluster.objects.targets[target].annotations;
        let stage = |target: usize| self.world.server.promises.targets[target].stage;
        let is_in_its_way = |other: &usize| {
            stage(*other).is_some_and(|lower| Some(lower) < stage(target))
                && self.world.reason(*other) != Some(Reason::UpToDate)
        };
        match self.world.reason(target) {
            Some(Reason::Notify) if annotations.values().any(|value| value == "notify") => None,
            Some(Reason::StampRemoved) if self.was_reverted[target] => None,
            Some(Reason::Unverified) if self.was_unrecorded[target] => None,
            Some(Reason::Stage) if TARGETS.iter().any(is_in_its_way) => None,
            Some(Reason::UpToDate) if !self.world.has_stale_pod(target) => None,
            Some(Reason::UpToDate) => Some(format!("target {target} ends with a stale pod")),
            other => Some(format!("target {target} ends as {other:?}")),
        }
    }

    /// The remedy for what the nodes have cached.
    fn empty_the_nodes(&mut self) {
        println!("{} emptying the nodes", self.world.cluster().now);
        (0..4).for_each(|index| self.world.cluster().scale(index, 0));
        while !self.world.cluster().objects.pods.is_empty() {
            self.world.wait(0.05);
        }
        (0..4).for_each(|index| self.world.cluster().scale(index, REPLICAS));
    }
}
