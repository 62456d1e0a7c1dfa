//! What the other targets mean for one: the cap on concurrent reloads, and the halt after failures.
//!
//! Both are counted from the ledger, so a new leader arrives at the same numbers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Engine, Target, Term};
use crate::{
    decide::{Admission, Attempt, Member, Reading},
    ledger::Reload,
    model::{Reason, State, later},
    resolve::TargetKey,
};

/// About eight seconds of back-off.
const FAILURES_IN_DOUBT: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// With the turn at which each began to wait.
    waiting: BTreeMap<TargetKey, u64>,
    /// Given a slot, and about to use it.
    granted: BTreeSet<TargetKey>,
    halted: BTreeSet<TargetKey>,
    /// The turn at which each namespace was last served.
    served: BTreeMap<Arc<str>, u64>,
    turn: u64,
}

impl Queue {
    /// Notes what a decision made of its admission. `None` is a target that has gone.
    pub fn note(&mut self, key: &TargetKey, reason: Option<Reason>, needs_slot: bool) {
        self.turn += 1;
        if reason == Some(Reason::Queued) {
            self.waiting.entry(key.clone()).or_insert(self.turn);
        } else {
            self.waiting.remove(key);
        }
        for (set, is_in) in [(&mut self.granted, needs_slot), (&mut self.halted, reason == Some(Reason::Halted))] {
            if is_in {
                set.insert(key.clone())
            } else {
                set.remove(key)
            };
        }
    }

    pub fn take_halted(&mut self) -> BTreeSet<TargetKey> {
        std::mem::take(&mut self.halted)
    }

    pub fn serve(&mut self, key: &TargetKey) {
        self.turn += 1;
        self.served.insert(key.object.namespace.clone(), self.turn);
    }
}

impl Engine {
    /// The reloads of workloads that exist, one for each target.
    fn reloads<'a>(&'a self, term: &'a Term) -> BTreeMap<&'a TargetKey, &'a Reload> {
        term.ledger.reloads().filter_map(|(key, reload)| Some((self.nodes.get(key)?.target()?, reload))).collect()
    }

    /// A failed write may have landed all the same, so it keeps its slot for a while. One that goes on failing gives
    /// it up between attempts, and delays no other.
    fn is_rolling(&self, key: &TargetKey, reload: &Reload) -> bool {
        let may_land = |target: &Target| match target.attempt {
            Attempt::Failed { .. } => target.failures <= FAILURES_IN_DOUBT,
            _ => target.attempt == Attempt::InFlight,
        };
        let target = self.targets.get(key);
        // A target that has failed cannot be seen to stall.
        let has_failed = target
            .and_then(|target| target.status.as_ref())
            .is_some_and(|status| status.reason.state() == State::Failed);
        let is_overdue = has_failed
            && reload
                .written
                .is_some_and(|written| later(written.at, self.settings.reloads.rollout_timeout) < self.now);
        reload.trouble.is_none() && !is_overdue && (reload.error.is_none() || target.is_some_and(may_land))
    }

    fn has_free_slot(&self, term: &Term) -> bool {
        let rolling =
            self.reloads(term).into_iter().filter(|(key, reload)| self.is_rolling(key, reload)).map(|(key, _)| key);
        // Until its owner's kind has been listed, a reload from the ledger has no target yet.
        let unplaced = term.ledger.reloads().filter(|(key, reload)| {
            reload.trouble.is_none()
                && !self.is_settled()
                && self.nodes.get(key).is_some_and(|node| node.target().is_none())
        });
        let taken = rolling.chain(&term.queue.granted).collect::<BTreeSet<_>>().len() + unplaced.count();
        taken < self.settings.reloads.max_concurrent_rollouts
    }

    pub(super) fn admission(&self, term: &Term, key: &TargetKey, members: &[Member<'_>]) -> Admission {
        let own = members.iter().find_map(|member| member.entry?.reload.as_deref());
        // One that has broken already has nothing to lose, and its next change may be the fix.
        if own.is_none_or(|own| own.failed_on.is_empty())
            && let Some(halted) = self.halt(term, key, members)
        {
            return halted;
        }
        let is_capped = self.settings.reloads.max_concurrent_rollouts > 0;
        let has_slot = || own.is_some_and(|own| self.is_rolling(key, own)) || term.queue.granted.contains(key);
        let is_turn = || has_slot() || (term.watching || term.queue.waiting.is_empty()) && self.has_free_slot(term);
        match is_capped && !is_turn() {
            true => Admission::Queued,
            false if term.watching => Admission::Watching,
            false => Admission::Granted,
        }
    }

    /// Once one reload has stalled, those still rolling count too, so that no more than the limit can break. Copies
    /// of a source in several namespaces have one fingerprint, and are one change.
    fn halt(&self, term: &Term, key: &TargetKey, members: &[Member<'_>]) -> Option<Admission> {
        let limit = Some(self.settings.reloads.halt_after_failures).filter(|limit| *limit > 0)?;
        let others = self.reloads(term);
        let mut sources = members.iter().flat_map(|member| member.sources.iter().map(move |source| (member, source)));
        sources.find_map(|(member, (candidate, reading))| {
            let Reading::Present(content) = reading else { return None };
            let source = &candidate.source;
            let same = others.iter().filter(|(other, reload)| {
                **other != key && reload.causes.get(source) == Some(&Some(content.fingerprint))
            });
            let (failed, rest): (Vec<_>, Vec<_>) =
                same.partition(|(_, reload)| reload.failed_on.contains(&content.fingerprint));
            let (failures, rolling) =
                (failed.len(), rest.iter().filter(|(other, reload)| self.is_rolling(other, reload)).count());
            (failures > 0 && failures + rolling >= limit && member.awaits(source, content))
                .then(|| Admission::Halted { source: source.clone(), failures })
        })
    }

    /// Gives a free slot to the namespace that has gone longest without one.
    pub(super) fn next_in_turn(&mut self) -> Option<TargetKey> {
        let term = self
            .term
            .as_ref()
            .filter(|term| !term.watching && !term.queue.waiting.is_empty() && self.has_free_slot(term))?;
        let queue = &term.queue;
        let next = queue
            .waiting
            .iter()
            .min_by_key(|(key, since)| (queue.served.get(&key.object.namespace), **since))?
            .0
            .clone();
        let queue = &mut self.term.as_mut()?.queue;
        queue.waiting.remove(&next);
        queue.granted.insert(next.clone());
        queue.serve(&next);
        Some(next)
    }
}
