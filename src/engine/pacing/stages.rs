//! Among the targets that wait on one source, lower stages finish first. Across namespaces that holds only for the
//! stages that a policy gave, so that no tenant can hold another.
//!
//! The order comes from the ledger, so it survives a failover. A target only ever waits for a lower number, and holds
//! no slot meanwhile, so no arrangement can deadlock.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    decide::{EarlierStage, Member, Reading},
    index::{Index, Topic},
    ledger::{Data, Entry, Ledger},
    model::{ObjectKey, Reason, SourceRef},
    plan::{TargetKey, cache::Workloads},
};

/// The targets that wait, by the workload that each has named.
#[derive(Default)]
pub struct Stages(BTreeMap<ObjectKey, BTreeSet<TargetKey>>);

pub struct OtherWorkloads<'a> {
    pub index: &'a Index,
    pub workloads: &'a Workloads,
    pub ledger: &'a Ledger,
    pub reason: &'a dyn Fn(&TargetKey) -> Option<Reason>,
}

impl Stages {
    pub fn wait(&mut self, target: &TargetKey, workload: ObjectKey) {
        self.0.entry(workload).or_default().insert(target.clone());
    }

    /// Gives the targets that waited for a workload that has changed. Each that still has to wait says so again.
    pub fn release(&mut self, workload: &ObjectKey) -> BTreeSet<TargetKey> {
        self.0.remove(workload).unwrap_or_default()
    }
}

impl OtherWorkloads<'_> {
    /// The lowest stage that this target has to wait for.
    pub fn earlier_stage(&self, key: &TargetKey, members: &[Member<'_>]) -> Option<EarlierStage> {
        let steerings = members.iter().map(|member| &member.plan.steering);
        let (own, is_by_policy) =
            steerings.filter_map(|steering| Some((steering.stage?, steering.is_stage_by_policy))).max()?;
        // The target's own failure may be what halts the earlier stage, and its next reload the cure.
        let has_failed = members.iter().any(Member::has_failed);
        let mut earlier = Vec::new();
        for member in members {
            let namespace = &member.object.key.namespace;
            for (candidate, reading) in member.sources.iter().filter(|(candidate, _)| candidate.tracking.is_tracked()) {
                if !member.entry.is_some_and(|entry| lacks(entry, &candidate.source, *reading)) {
                    continue;
                }
                let source = candidate.source.within(namespace);
                let topic = Topic::Source(source.clone());
                let users = is_by_policy.then(|| self.workloads.users(&topic)).into_iter().flatten();
                let elsewhere = users
                    .filter(|user| user.namespace != *namespace)
                    .filter_map(|user| Some((user, self.ledger.get(user).filter(|entry| entry.is_stage_by_policy)?)));
                for (workload, entry) in self.ledger.entries_in(namespace).chain(elsewhere) {
                    let Some(stage) = entry.stage.filter(|stage| *stage < own) else { continue };
                    let (resolved, its_name) = (self.workloads.get(workload), source.seen_from(&workload.namespace));
                    let target = resolved.and_then(|resolved| resolved.target());
                    let is_reader = resolved.is_some_and(|resolved| resolved.reads(&its_name));
                    let reason = target.and_then(self.reason);
                    if target != Some(key)
                        && self.exists(workload)
                        && (is_reader || has_used(entry, &its_name))
                        && lacks(entry, &its_name, *reading)
                        && !(has_failed && reason == Some(Reason::Halted))
                    {
                        let target = target.map_or(workload, |target| &target.object);
                        let target = (workload.namespace == *namespace).then(|| target.clone());
                        let (workload, source) = (workload.clone(), candidate.source.clone());
                        earlier.push(EarlierStage { stage, workload, target, source, reason });
                    }
                }
            }
        }
        // Within a stage, one in trouble is the one to name. Otherwise the last, which is likely to finish last.
        earlier.into_iter().max_by_key(|it| (std::cmp::Reverse(it.stage), it.reason.is_some_and(Reason::is_trouble)))
    }

    /// A workload in a shared source's own namespace that has yet to reload for it, with that source.
    pub fn awaited_home(&self, members: &[Member<'_>]) -> Option<(ObjectKey, SourceRef)> {
        for member in members {
            let shared = member.sources.iter().filter(|(it, _)| it.source.is_foreign() && it.tracking.is_tracked());
            for (candidate, reading) in shared {
                if !member.entry.is_some_and(|entry| lacks(entry, &candidate.source, *reading)) {
                    continue;
                }
                let home = candidate.source.within(&member.object.key.namespace);
                // A later stage waits for this target in turn.
                let is_later = |entry: &Entry| member.plan.steering.stage.is_some_and(|own| entry.stage > Some(own));
                let awaited = self.ledger.entries_in(&home.namespace).find(|(workload, entry)| {
                    let is_reader = self.workloads.get(workload).is_some_and(|resolved| resolved.reads(&home.source));
                    is_reader && !is_later(entry) && lacks(entry, &home.source, *reading)
                });
                if let Some((workload, _)) = awaited {
                    return Some((workload.clone(), candidate.source.clone()));
                }
            }
        }
        None
    }

    /// A workload that cannot be seen may well exist.
    fn exists(&self, workload: &ObjectKey) -> bool {
        let is_unseen = || self.index.health(&workload.kind, &workload.namespace).is_some_and(|health| !health.is_up());
        self.index.object(workload).map_or_else(is_unseen, |object| !object.deleting)
    }
}

fn has_used(entry: &Entry, source: &SourceRef) -> bool {
    entry.record(source).is_some() || entry.has_cause(source)
}

/// Whether the workload's pods may lack this state of the source, even if it has not been decided since.
fn lacks(entry: &Entry, source: &SourceRef, reading: Reading<'_>) -> bool {
    let is_behind = match (entry.record(source), reading.content()) {
        (Some(record), Some(content)) => record.data != Data::Unread && !record.holds(&content.data_version),
        (Some(record), None) => matches!((&record.data, reading), (Data::Present(_), Reading::Absent(_))),
        (None, content) => content.is_some(),
    };
    is_behind || entry.has_cause(source)
}
