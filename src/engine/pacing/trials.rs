//! Keeps each namespace's trial, reviews it when something has changed, and stores what it has learnt.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    copies::{Claim, CopyTrials},
    servers::{LookupContext, Lookups},
};
use crate::{
    config::settings::Reloads,
    decide::trial::{Due, Gate, KeyChange, Participation, Rank, Surroundings, Trial, TryPurpose},
    engine::{
        messages::{Refusal, ServerQuery},
        timers::Timers,
    },
    evidence::ChangeId,
    ledger::Ledger,
    model::later,
    plan::TargetKey,
};

/// A new leader gives copies no turn before it knows who has one, but a slow namespace must not prolong that.
const LONGEST_HEARING: Duration = Duration::from_secs(30);

static NO_TRIAL: LazyLock<Trial> = LazyLock::new(Trial::default);

#[derive(Default)]
pub struct Trials {
    namespaces: BTreeMap<Arc<str>, (Trial, Lookups)>,
    /// The namespace of each participant, since a target may be cluster-scoped.
    homes: BTreeMap<TargetKey, Arc<str>>,
    unreviewed: BTreeSet<Arc<str>>,
    timers: Timers<Arc<str>>,
    copies: CopyTrials,
    /// The namespaces that the ledger shows at work, until each has been reviewed once, and how long they are waited for.
    unheard: BTreeSet<Arc<str>>,
    hearing_ends: Timestamp,
}

/// One namespace's view of the engine, during a review.
struct EngineSurroundings<'a, 'n> {
    namespace: &'a Arc<str>,
    lookups: &'a mut Lookups,
    context: &'a mut LookupContext<'n>,
    copies: &'a CopyTrials,
    claims: Vec<Claim>,
}

impl Surroundings for EngineSurroundings<'_, '_> {
    fn servers(&mut self, canary: &TargetKey, pod: &str) -> Option<Vec<TargetKey>> {
        self.lookups.servers(self.namespace, canary, pod, self.context)
    }

    fn claim_copies(&mut self, changes: &[&KeyChange], purpose: TryPurpose, rank: Rank, due: Due) -> Gate {
        self.copies.claim(self.namespace, changes, (purpose, rank, due), &mut self.claims)
    }
}

impl Trials {
    pub fn new(settings: &Reloads, ledger: &Ledger, now: Timestamp) -> Self {
        let mut trials = Self { copies: CopyTrials::new(settings.rollout_timeout), ..Self::default() };
        for (key, _) in ledger.entries().filter(|(_, entry)| entry.reload.is_some() || entry.kept_turn.is_some()) {
            trials.namespaces.entry(key.namespace.clone()).or_default();
        }
        for (namespace, record) in ledger.trial_records() {
            trials.namespaces.insert(namespace.clone(), (Trial::new(record.clone()), Lookups::default()));
        }
        let unheard: BTreeSet<Arc<str>> = trials.namespaces.keys().cloned().collect();
        Self { unreviewed: unheard.clone(), unheard, hearing_ends: later(now, LONGEST_HEARING), ..trials }
    }

    pub fn of(&self, namespace: &str) -> &Trial {
        self.namespaces.get(namespace).map_or(&NO_TRIAL, |(trial, _)| trial)
    }

    /// Notes where a target stands.
    pub fn set(&mut self, key: &TargetKey, namespace: &Arc<str>, participation: Participation) {
        if let Some(home) = self.homes.remove(key)
            && home != *namespace
        {
            self.set_in(key, &home, Participation::default());
        }
        if participation.changes().next().is_some() {
            self.homes.insert(key.clone(), namespace.clone());
        } else if participation.proven.is_empty() && !self.namespaces.contains_key(namespace) {
            return;
        }
        self.set_in(key, namespace, participation);
    }

    fn set_in(&mut self, key: &TargetKey, namespace: &Arc<str>, participation: Participation) {
        let (trial, _) = self.namespaces.entry(namespace.clone()).or_default();
        if let Some(proven) = trial.set(key, participation) {
            self.copies.note_proofs(&proven);
            self.unreviewed.insert(namespace.clone());
        }
    }

    pub fn answered(&mut self, query: ServerQuery, result: Result<Vec<String>, Refusal>, now: Timestamp) {
        if let Some((_, lookups)) = self.namespaces.get_mut(&query.namespace) {
            lookups.answered(query.pod, result, now);
            self.unreviewed.insert(query.namespace);
        }
    }

    /// Reviews the trial of each namespace in which every target has had its say. Gives the targets whose gate has changed.
    pub fn review(
        &mut self,
        is_decided: impl Fn(&Arc<str>, &Ledger) -> bool,
        ledger: &mut Ledger,
        context: &mut LookupContext<'_>,
    ) -> BTreeSet<TargetKey> {
        while let Some(namespace) = self.timers.pop_due(context.now) {
            self.unreviewed.insert(namespace);
        }
        if self.hearing_ends <= context.now {
            self.unheard.clear();
        }
        let mut changed = BTreeSet::new();
        // A review may claim copies, and the answer to that claim calls for another review.
        loop {
            if self.unheard.is_empty() {
                self.unreviewed.extend(self.copies.settle(context.now));
            }
            let due: Vec<Arc<str>> =
                self.unreviewed.extract_if(.., |namespace| is_decided(namespace, ledger)).collect();
            if due.is_empty() {
                return changed;
            }
            for namespace in due {
                self.unheard.remove(&namespace);
                changed.extend(self.review_one(&namespace, ledger, context));
            }
        }
    }

    fn review_one(
        &mut self,
        namespace: &Arc<str>,
        ledger: &mut Ledger,
        context: &mut LookupContext<'_>,
    ) -> Vec<TargetKey> {
        let Some((trial, lookups)) = self.namespaces.get_mut(namespace) else { return Vec::new() };
        if !trial.record.is_empty() {
            let outstanding = outstanding_changes(ledger, namespace);
            trial.record.retain(|id| outstanding.contains(id));
        }
        let now = context.now;
        let mut surroundings =
            EngineSurroundings { namespace, lookups, context, copies: &self.copies, claims: Vec::new() };
        let review = trial.review(&mut surroundings, now);
        let claims = surroundings.claims;
        self.copies.publish(namespace, trial, claims);
        lookups.retain(|pod| {
            trial.participants().any(|(_, it)| it.trier.as_ref().and_then(|it| it.pod.as_deref()) == Some(pod))
        });
        self.timers.set(namespace.clone(), review.wake.into_iter().chain(lookups.next_retry(now)).min());
        ledger.put_trial_record(namespace, &trial.record);
        if trial.is_over() {
            self.namespaces.remove(namespace);
        }
        review.changed
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let copies = if self.unheard.is_empty() { self.copies.next_due() } else { Some(self.hearing_ends) };
        self.timers.next().into_iter().chain(copies).min()
    }
}

/// The values that some workload of the namespace has yet to get, or is getting. The ledger knows them even while a
/// target cannot be decided.
fn outstanding_changes(ledger: &Ledger, namespace: &str) -> BTreeSet<ChangeId> {
    let mut changes = BTreeSet::new();
    for (_, entry) in ledger.entries_in(namespace) {
        let reloading = entry.current_reloading_keys();
        changes.extend(entry.waiting_keys().chain(reloading).map(|changed| changed.id()));
    }
    changes
}
