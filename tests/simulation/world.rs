//! The cluster and the controller on one fake clock, with the promises checked at every write.

use std::time::Duration;

use jiff::Timestamp;
use operator_reloader::model::{Reason, State};

use crate::{
    cluster::{Cluster, Data, Reference, STAMP},
    process::{Process, Write},
};

/// A Monday, at noon.
const START: &str = "2026-03-02T12:00:00Z";
const POD_STEP: Duration = Duration::from_millis(400);

pub struct World {
    pub cluster: Cluster,
    pub process: Process,
    /// By target: how many more stamps the changes and reverts since it was last current can justify.
    allowance: [usize; 3],
    pub stamps: [usize; 3],
    /// By target: the controller has seen a hold, a closed window or a pause, and nothing was on its way.
    pub barred: [bool; 3],
    /// By target: something removes every stamp at once.
    pub reverting: [bool; 3],
    /// Whether anything but our own reloads has replaced or removed a pod.
    pub disturbed: bool,
    next_pod_step: Option<Timestamp>,
}

impl World {
    pub fn new(flags: &[String], seed: u64, references: [Vec<Reference>; 4]) -> Self {
        let mut cluster = Cluster::new(START.parse().unwrap(), references);
        cluster.now += Duration::from_secs(5);
        let process = Process::new(flags, seed, cluster.now);
        let (allowance, stamps, barred, reverting) = Default::default();
        let mut world =
            Self { cluster, process, allowance, stamps, barred, reverting, disturbed: false, next_pod_step: None };
        world.pass(Duration::from_secs(1));
        assert!(world.process.is_calm());
        world
    }

    pub fn pass(&mut self, duration: Duration) {
        let end = self.cluster.now + duration;
        for _ in 0..100_000 {
            if !self.cluster.events.is_empty() {
                self.next_pod_step.get_or_insert(self.cluster.now + POD_STEP);
            }
            if self.next_pod_step.is_some_and(|due| due <= self.cluster.now) {
                self.next_pod_step = self.cluster.advance_all().then(|| self.cluster.now + POD_STEP);
            }
            let version = self.cluster.version;
            self.process.run(&mut self.cluster);
            self.check_writes();
            if self.cluster.version != version {
                self.next_pod_step.get_or_insert(self.cluster.now + POD_STEP);
                continue;
            }
            if self.process.is_calm() {
                (0..3)
                    .filter(|target| self.reason(*target) == Some(Reason::UpToDate))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|target| self.allowance[target] = 0);
            }
            match self.process.next_due().into_iter().chain(self.next_pod_step).min().filter(|due| *due <= end) {
                Some(due) => self.cluster.now = self.cluster.now.max(due),
                None => return self.cluster.now = end,
            }
        }
        panic!("the controller never comes to rest");
    }

    pub fn reason(&self, target: usize) -> Option<Reason> {
        let mut statuses = self.process.engine.statuses();
        statuses
            .find(|(key, _)| *key.object.name == *self.cluster.targets[target].name)
            .map(|(_, status)| status.reason)
    }

    fn check_writes(&mut self) {
        for write in std::mem::take(&mut self.process.writes) {
            let target = match write {
                Write::Stamp(target) => target,
                Write::Eviction { workload, .. } => self.cluster.workloads[workload].target,
            };
            assert!(self.allowance[target] > 0, "target {target} is restarted without a change, or twice for one");
            assert!(!self.barred[target], "target {target} is restarted while it is held");
            match write {
                Write::Stamp(_) => self.stamped(target),
                Write::Eviction { others_ready, was_ready, .. } => {
                    assert!(
                        others_ready || !was_ready || self.disturbed,
                        "an eviction leaves two pods of target {target} unavailable"
                    );
                }
            }
        }
    }

    fn stamped(&mut self, target: usize) {
        self.allowance[target] -= 1;
        self.stamps[target] += 1;
        let cap = self.process.settings.reloads.max_concurrent_rollouts;
        let rolling = (0..3).filter(|other| *other != target && self.reason(*other) == Some(Reason::Stamped)).count();
        assert!(
            cap == 0 || rolling < cap || self.disturbed || self.process.is_down,
            "target {target} starts beside {rolling} others"
        );
        if self.reverting[target] {
            self.revert(target);
        }
    }

    /// A reload that has not reached its pods may be tried again by other means.
    pub fn allow_one_more(&mut self, target: usize) {
        self.allowance[target] += usize::from(self.reason(target) != Some(Reason::UpToDate) || self.process.is_down);
        self.disturbed = true;
    }

    pub fn revert(&mut self, target: usize) {
        if self.cluster.targets[target].pod_annotations.as_object_mut().unwrap().remove(STAMP).is_some() {
            self.allowance[target] += 1;
            self.disturbed = true;
            self.cluster.touch_target(target);
        }
    }

    pub fn set_source(&mut self, source: usize, data: Option<Data>) {
        let consumed = |world: &Self, target: usize| {
            let workloads = world.cluster.workloads.iter().filter(|workload| workload.target == target);
            workloads
                .flat_map(|workload| &workload.references)
                .map(|reference| world.cluster.read(reference))
                .collect::<Vec<_>>()
        };
        let before = [0, 1, 2].map(|target| consumed(self, target));
        let is_deletion = data.is_none();
        self.cluster.set_source(source, data);
        for (target, before) in before.into_iter().enumerate() {
            self.allowance[target] += usize::from(!is_deletion && consumed(self, target) != before);
        }
    }

    pub fn annotate(&mut self, target: usize, key: &str, value: Option<&str>) {
        let (annotations, key) =
            (self.cluster.targets[target].annotations.as_object_mut().unwrap(), format!("operator-reloader.io/{key}"));
        match value {
            Some(value) => annotations.insert(key, value.into()),
            None => annotations.remove(&key),
        };
        self.cluster.touch_target(target);
    }

    /// A pod that runs with other data than a new one would. The data of a deleted source is nobody's to compare.
    pub fn has_stale_pod(&self, target: usize) -> bool {
        self.cluster.workloads.iter().filter(|workload| workload.target == target).any(|workload| {
            let started_with = workload.pods.iter().filter_map(|pod| pod.data.as_ref());
            let mut pairs = started_with.flat_map(|data| data.iter().zip(&workload.references));
            pairs.any(|(data, reference)| {
                self.cluster.sources[reference.source].data.is_some() && *data != self.cluster.read(reference)
            })
        })
    }

    pub fn state(&self, target: usize) -> State {
        self.reason(target).expect("every target has a state").state()
    }
}
