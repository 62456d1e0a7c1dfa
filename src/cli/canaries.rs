//! The trial that `explain` foresees and `restart` holds. A command knows no digests, so every key counts as changed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    config::annotation::KeySet,
    decide::trial::{Alone, Due, Entrant, Gate, KeyChange, Participation, Rank, Reads, Review, Trial, Waiter},
    index::Object,
    model::{Digest, SourceKind, SourceRef},
    plan::{Cluster, Plan, TargetKey, template},
};

/// What one target brings to a trial.
#[derive(Clone)]
pub struct TrialEntry {
    pub stage: Option<i32>,
    rank: Option<Rank>,
    reads: Vec<(SourceRef, KeySet, Reads)>,
}

impl TrialEntry {
    /// `None` for a target that starts at once. With no `sources`, all the targets are taken to share one change.
    pub fn of(cluster: &Cluster<'_>, members: &[(&Object, &Plan)], sources: &[SourceRef]) -> Option<Self> {
        let method = members.first()?.1.method.as_ref().ok()?;
        let serves = members.iter().any(|(it, _)| it.workload.as_ref().is_some_and(|it| it.rollout.has_ready_pod));
        if members.iter().any(|(_, plan)| !plan.steering.canary || plan.steering.reruns)
            || method.replaces_pods() && !serves
        {
            return None;
        }
        let mut reads = Vec::new();
        for candidate in members.iter().flat_map(|(_, plan)| &plan.candidates).filter(|it| sources.contains(&it.source))
        {
            reads.push(match candidate.consumed.keys() {
                Some(keys) => (candidate.source.clone(), keys.clone(), Reads::BySpec),
                None => (candidate.source.clone(), KeySet::all(), Reads::ByName),
            });
        }
        if reads.is_empty() {
            let any = [SourceRef::new(SourceKind::Secret, "")];
            let named = if sources.is_empty() { &any } else { sources };
            reads.extend(named.iter().map(|source| (source.clone(), KeySet::all(), Reads::ByName)));
        }
        let entrants = members.iter().filter_map(|(object, plan)| {
            Some(Entrant { object, plan, probes: &template(cluster, object.workload.as_ref()?).ok()?.probes })
        });
        let rank = Rank::of(entrants, method, &Vec::from_iter(reads.iter().map(|(source, ..)| source)));
        Some(Self { stage: members.iter().filter_map(|(_, plan)| plan.steering.stage).max(), rank, reads })
    }
}

/// Each target as it waits, all of them due.
pub fn waiters(entries: &BTreeMap<TargetKey, TrialEntry>) -> BTreeMap<TargetKey, Participation> {
    let reads = entries.values().flat_map(|entry| &entry.reads);
    let keys: BTreeSet<(&SourceRef, &str)> =
        reads.flat_map(|(source, keys, _)| keys.iter().map(move |key| (source, key))).collect();
    let waiter = |entry: &TrialEntry| {
        let mut changes = Vec::new();
        for (source, read, reads) in &entry.reads {
            for (_, key) in keys.iter().filter(|(its, key)| *its == source && read.covers(key)) {
                let id = Digest::of(&format!("{source}/{key}"));
                changes.push(KeyChange { id, key_id: id, source: source.clone(), copy: None, reads: *reads });
            }
        }
        let waiter = Some(Waiter { changes, due: Due::Now, rank: entry.rank });
        Participation { stage: entry.stage, waiter, ..Participation::default() }
    };
    entries.iter().map(|(key, entry)| (key.clone(), waiter(entry))).collect()
}

pub fn review(trial: &mut Trial, now: Timestamp) -> Review {
    trial.review(&mut Alone, now)
}

/// The targets that would go first.
pub fn first(entries: &BTreeMap<TargetKey, TrialEntry>, now: Timestamp) -> Vec<TargetKey> {
    let (mut trial, mut waiters) = (Trial::default(), waiters(entries));
    // A later stage cannot go first, since it waits for the earlier ones.
    let first_stage = entries.values().filter_map(|entry| entry.stage).min();
    for (key, participation) in &mut waiters {
        if let Some(waiter) = participation.waiter.as_mut()
            && participation.stage > first_stage
        {
            waiter.due = Due::Held;
        }
        trial.set(key, participation.clone());
    }
    review(&mut trial, now);
    let goes = |(key, it): &(TargetKey, Participation)| {
        it.waiter.as_ref().is_some_and(|it| *trial.gate(key, &it.changes) == Gate::Open)
    };
    waiters.into_iter().filter(goes).map(|(key, _)| key).collect()
}
