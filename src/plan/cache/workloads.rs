//! Each workload's resolution, and the reverse indexes that say what depends on what.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    index::Topic,
    model::{GroupKind, ObjectKey, SourceKey, SourceRef},
    plan::{CandidateSource, Invalid, Outcome, Resolution, StageSetting, TargetKey},
};

#[derive(Default)]
pub struct Workloads {
    resolved: BTreeMap<ObjectKey, Box<ResolvedWorkload>>,
    users: WorkloadsBy<Topic>,
    members: WorkloadsBy<TargetKey>,
}

/// Each list is sorted, and none is empty.
type WorkloadsBy<K> = BTreeMap<K, Vec<ObjectKey>>;

pub struct ResolvedWorkload {
    pub outcome: Outcome,
    pub invalid: Box<[Invalid]>,
    pub owner_kinds: Box<[GroupKind]>,
    pub stage: Option<StageSetting>,
    topics: Box<[Topic]>,
}

impl ResolvedWorkload {
    pub fn candidates(&self) -> &[CandidateSource] {
        if let Outcome::Planned(plan) = &self.outcome { &plan.candidates } else { &[] }
    }

    /// The sources whose data is needed.
    pub fn read(&self) -> impl Iterator<Item = &SourceRef> {
        self.candidates().iter().filter(|candidate| candidate.tracking.is_read()).map(|candidate| &candidate.source)
    }

    pub fn reads(&self, source: &SourceRef) -> bool {
        let at = self.candidates().binary_search_by(|candidate| candidate.source.cmp(source));
        at.is_ok_and(|at| self.candidates()[at].tracking.is_read())
    }

    pub fn target(&self) -> Option<&TargetKey> {
        match &self.outcome {
            Outcome::Planned(plan) => Some(&plan.target),
            Outcome::Blocked { target, .. } => Some(target),
            _ => None,
        }
    }
}

/// What a workload's new resolution leaves behind.
#[derive(Default)]
pub struct Replaced {
    pub target: Option<TargetKey>,
    /// The sources that it no longer reads.
    pub dropped: Vec<SourceKey>,
}

impl Workloads {
    pub fn get(&self, key: &ObjectKey) -> Option<&ResolvedWorkload> {
        self.resolved.get(key).map(|resolved| &**resolved)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &ResolvedWorkload)> {
        self.resolved.iter().map(|(key, resolved)| (key, &**resolved))
    }

    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.resolved.keys()
    }

    pub fn members(&self, target: &TargetKey) -> &[ObjectKey] {
        self.members.get(target).map_or(&[], Vec::as_slice)
    }

    pub fn users(&self, topic: &Topic) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        self.users.get(topic).into_iter().flatten()
    }

    pub fn readers<'a>(&'a self, source: &'a SourceKey) -> impl Iterator<Item = &'a ResolvedWorkload> {
        self.users(&Topic::Source(source.clone()))
            .filter_map(|user| self.get(user).filter(|resolved| resolved.reads(&source.seen_from(&user.namespace))))
    }

    /// `None` is a workload that has gone.
    pub(super) fn set(&mut self, key: &ObjectKey, resolution: Option<Resolution>) -> Replaced {
        let old = self.resolved.remove(key);
        let new = resolution.map(|resolution| ResolvedWorkload {
            outcome: resolution.outcome,
            invalid: resolution.invalid.into(),
            owner_kinds: resolution.owner_kinds.into(),
            stage: resolution.stage,
            topics: resolution.topics.into(),
        });
        self.relink(key, old.as_ref().map_or(&[], |old| &old.topics), new.as_ref().map_or(&[], |new| &new.topics));
        let from = old.as_deref().and_then(ResolvedWorkload::target);
        let to = new.as_ref().and_then(ResolvedWorkload::target);
        if from != to {
            if let Some(from) = from {
                unlink(&mut self.members, from, key);
            }
            if let Some(to) = to {
                link(&mut self.members, to, key);
            }
        }
        let dropped = old.iter().flat_map(|old| old.read()).filter(|it| new.as_ref().is_none_or(|new| !new.reads(it)));
        let replaced =
            Replaced { target: from.cloned(), dropped: dropped.map(|it| it.within(&key.namespace)).collect() };
        if let Some(new) = new {
            self.resolved.insert(key.clone(), new.into());
        }
        replaced
    }

    fn relink(&mut self, key: &ObjectKey, before: &[Topic], after: &[Topic]) {
        if before == after {
            return;
        }
        let (before, after): (BTreeSet<&Topic>, BTreeSet<&Topic>) = (before.iter().collect(), after.iter().collect());
        for topic in before.difference(&after) {
            unlink(&mut self.users, topic, key);
        }
        for topic in after.difference(&before) {
            link(&mut self.users, topic, key);
        }
    }
}

fn link<K: Ord + Clone>(lists: &mut WorkloadsBy<K>, key: &K, workload: &ObjectKey) {
    let list = lists.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
    list.insert(list.partition_point(|other| other < workload), workload.clone());
}

fn unlink<K: Ord>(lists: &mut WorkloadsBy<K>, key: &K, workload: &ObjectKey) {
    let Some(list) = lists.get_mut(key) else { return };
    list.retain(|other| other != workload);
    if list.is_empty() {
        lists.remove(key);
    }
}
