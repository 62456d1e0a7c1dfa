//! What follows from a canary's failure: a second try, a server's try, or a halt.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Due, Gate, KeyChange, PATIENCE, Showing, Surroundings, Trial, TryPurpose, Waiter, is_by, new_try};
use crate::{
    evidence::{ChangeId, Consequence, FailedTry, Try},
    model::later,
    plan::TargetKey,
};

impl Trial {
    pub(super) fn weigh_failures(&mut self, now: Timestamp) {
        self.record_failures();
        for position in 0..self.record.failures.len() {
            let failure = &self.record.failures[position];
            if failure.outcome != Consequence::SecondTry {
                continue;
            }
            let mut unproven = failure.tried.clone();
            unproven.changes.retain(|id| !self.proven.contains_key(id));
            if unproven.changes.is_empty() {
                self.record.failures[position].outcome = Consequence::Excused;
            } else if !self.has_second_opinion(&unproven, now) {
                self.record.failures[position] = FailedTry { tried: unproven, outcome: Consequence::Halt, ..*failure };
            }
        }
    }

    fn record_failures(&mut self) {
        for (key, participation) in &self.participants {
            let Some(trier) = participation.trier.as_ref().filter(|trier| trier.showing == Showing::Failed) else {
                continue;
            };
            // While a target carries a change that it has failed on, its failure says nothing of another.
            if trier.changes.is_empty() || trier.changes.iter().any(|change| self.has_failed(key, change.id)) {
                continue;
            }
            // The changes that no other target has proven are the likely cause.
            let is_after_proof = trier.changes.iter().all(|change| self.is_proven(change));
            let blamed = trier.changes.iter().filter(|change| is_after_proof || !self.is_proven(change));
            let tried = new_try(key, blamed.map(|change| change.id), trier.since);
            let is_second =
                self.record.failures.iter().any(|first| tried.changes.iter().any(|id| first.tried.has(*id)));
            let halts = is_after_proof || is_second || trier.has_lost_pods;
            let outcome = if halts { Consequence::Halt } else { Consequence::SecondTry };
            self.record.failures.push(FailedTry { tried, stage: participation.stage, outcome });
        }
    }

    /// Whether another target is trying one of these changes, or soon can for nothing.
    fn has_second_opinion(&self, failed: &Try, now: Timestamp) -> bool {
        let has_any = |changes: &[KeyChange]| changes.iter().any(|change| failed.has(change.id));
        self.participants.iter().filter(|(key, _)| !is_by(failed, key)).any(|(_, participation)| {
            let is_trying = participation.trier.as_ref().is_some_and(|trier| {
                !matches!(trier.showing, Showing::Failed | Showing::Stuck) && has_any(&trier.changes)
            });
            let can_try = participation.waiter.as_ref().is_some_and(|waiter| {
                let is_free = waiter.rank.is_some_and(|rank| rank.is_free());
                is_free && waiter.due.is_by(later(now, PATIENCE)) && has_any(&waiter.changes)
            });
            is_trying || can_try
        })
    }

    /// Clients fail on a good password until their server has it, so one target that a failing canary addresses gets a
    /// try. Gives the changes whose halt has to wait for that.
    pub(super) fn choose_servers(&mut self, surroundings: &mut dyn Surroundings, now: Timestamp) -> BTreeSet<ChangeId> {
        let mut awaited = BTreeSet::new();
        for (canary, pod, mut changes) in self.troubled_canaries(now) {
            changes.retain(|id| !self.record.servers.iter().any(|tried| tried.has(*id)));
            let waiters: Vec<(&TargetKey, &Waiter)> =
                self.waiters_for(&changes).filter(|(key, _)| **key != canary).collect();
            if waiters.is_empty() {
                continue;
            }
            let Some(servers) = surroundings.servers(&canary, &pod) else {
                awaited.extend(changes);
                continue;
            };
            // Of several, a StatefulSet is the likeliest to check a password, and a Deployment to be another client.
            let addressed = waiters.into_iter().filter(|(key, _)| servers.contains(key));
            let ranked = addressed
                .filter_map(|(key, waiter)| Some((&*key.object.kind.kind == "Deployment", waiter.rank?, key, waiter)));
            let Some((_, rank, key, waiter)) = ranked.min_by_key(|(is_deployment, rank, ..)| (*is_deployment, *rank))
            else {
                continue;
            };
            let tried: Vec<&KeyChange> = waiter.changes.iter().filter(|change| changes.contains(&change.id)).collect();
            if surroundings.claim_copies(&tried, TryPurpose::Server, rank, Due::Now) == Gate::Open {
                let tried = new_try(key, tried.iter().map(|change| change.id), now);
                self.record.servers.push(tried);
            }
        }
        for server in self.record.servers.iter().filter(|server| now < later(server.since, PATIENCE)) {
            let key = TargetKey { object: server.target.clone(), path: server.path.clone() };
            awaited.extend(server.changes.iter().filter(|id| !self.has_failed(&key, **id)));
        }
        awaited
    }

    /// The canaries that have halted a change, or run unready for too long. Each with its pod, and those changes.
    fn troubled_canaries(&self, now: Timestamp) -> Vec<(TargetKey, Box<str>, BTreeSet<ChangeId>)> {
        let mut canaries = Vec::new();
        for (key, participation) in &self.participants {
            let Some((trier, pod)) = participation.trier.as_ref().and_then(|trier| Some((trier, trier.pod.as_ref()?)))
            else {
                continue;
            };
            let is_overdue = trier.unready_since.is_some_and(|since| later(since, PATIENCE) <= now);
            let is_halted =
                |id| self.record.failures.iter().any(|it| it.outcome == Consequence::Halt && it.tried.has(id));
            let troubling = trier.changes.iter().filter(|change| {
                is_overdue && !self.is_proven(change) || self.has_failed(key, change.id) && is_halted(change.id)
            });
            let changes: BTreeSet<ChangeId> = troubling.map(|change| change.id).collect();
            if !changes.is_empty() {
                canaries.push((key.clone(), pod.clone(), changes));
            }
        }
        canaries
    }

    fn waiters_for<'a>(&'a self, changes: &'a BTreeSet<ChangeId>) -> impl Iterator<Item = (&'a TargetKey, &'a Waiter)> {
        let waiters = self.participants.iter().filter_map(|(key, it)| Some((key, it.waiter.as_ref()?)));
        waiters.filter(|(_, it)| it.due == Due::Now && it.changes.iter().any(|change| changes.contains(&change.id)))
    }
}
