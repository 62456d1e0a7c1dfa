//! What is to be resolved and decided. Namespaces take turns, so a busy one keeps no other waiting.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use jiff::Timestamp;

use super::timers::Timers;
use crate::{model::ObjectKey, plan::TargetKey};

/// In the order in which a namespace's jobs are done.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Resolve(ObjectKey),
    Decide(TargetKey),
}

#[derive(Debug, Default)]
pub(super) struct Agenda {
    due: BTreeMap<Arc<str>, BTreeSet<Job>>,
    later: Timers<Job>,
    /// The namespace that had the last turn.
    last: Arc<str>,
}

impl Job {
    fn namespace(&self) -> &Arc<str> {
        match self {
            Self::Resolve(workload) => &workload.namespace,
            Self::Decide(target) => &target.object.namespace,
        }
    }
}

impl Agenda {
    fn add(&mut self, job: Job) {
        self.due.entry(job.namespace().clone()).or_default().insert(job);
    }

    pub fn resolve<'a>(&mut self, workloads: impl IntoIterator<Item = &'a ObjectKey>) {
        for workload in workloads {
            self.add(Job::Resolve(workload.clone()));
        }
    }

    pub fn decide<'a>(&mut self, targets: impl IntoIterator<Item = &'a TargetKey>) {
        for target in targets {
            self.add(Job::Decide(target.clone()));
        }
    }

    /// Replaces the time at which it is next due by itself.
    pub fn schedule(&mut self, job: Job, time: Option<Timestamp>) {
        self.later.set(job, time);
    }

    pub fn schedule_by(&mut self, job: Job, time: Timestamp) {
        self.later.by(job, time);
    }

    pub fn next(&mut self, now: Timestamp) -> Option<Job> {
        while let Some(job) = self.later.pop_due(now) {
            self.add(job);
        }
        let after = self.due.range::<str, _>((Bound::Excluded(&*self.last), Bound::Unbounded));
        let job = after.chain(&self.due).next()?.1.first()?.clone();
        self.last = job.namespace().clone();
        self.take(&job);
        Some(job)
    }

    /// Takes a job out of turn, and says whether it was due.
    pub fn take(&mut self, job: &Job) -> bool {
        let Some(jobs) = self.due.get_mut(job.namespace()) else { return false };
        let was_due = jobs.remove(job);
        if jobs.is_empty() {
            self.due.remove(job.namespace());
        }
        was_due
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty()
    }

    pub fn is_idle_in(&self, namespace: &str) -> bool {
        !self.due.contains_key(namespace)
    }

    pub fn next_due(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_idle() { self.later.next() } else { Some(now) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GroupKind;

    #[test]
    fn namespaces_take_turns_and_resolve_before_they_decide() {
        let key = |namespace, name| ObjectKey::new(&GroupKind::new("apps", "Deployment"), namespace, name);
        let (mut agenda, target) = (Agenda::default(), TargetKey::without_path(key("busy", "a")));
        agenda.decide([&target]);
        agenda.resolve(&[key("busy", "a"), key("busy", "b"), key("quiet", "a")]);
        let request: Vec<Job> = std::iter::from_fn(|| agenda.next(Timestamp::MIN)).collect();
        let resolves = [key("busy", "a"), key("quiet", "a"), key("busy", "b")].map(Job::Resolve);
        assert_eq!(request, [&resolves[..], &[Job::Decide(target)]].concat());
    }
}
