//! The cap on concurrent reloads.
//!
//! Each decision says anew what its target claims, so nothing is held that a target no longer needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    config::settings::Reloads,
    decide::{Admission, SlotClaim},
    ledger::Reload,
    model::ObjectKey,
    plan::TargetKey,
};

/// The most reloads in one turn at a slot. Without a limit, a source that never rests would keep its slot for ever.
const RELOADS_A_TURN: u32 = 3;

#[derive(Default)]
pub struct Slots {
    /// Zero for none.
    cap: usize,
    /// The workloads whose reload came from the ledger, and has not been counted. Until they are, nothing starts.
    uncounted: BTreeSet<ObjectKey>,
    /// The targets that were decided meanwhile.
    deferred: BTreeSet<TargetKey>,
    taken: BTreeSet<TargetKey>,
    /// Of those that have a slot: when their last reload in it started, and how many it has had.
    started: BTreeMap<TargetKey, (Timestamp, u32)>,
    /// With the turn at which each began to wait.
    wanted: BTreeMap<TargetKey, u64>,
    /// The turn at which each namespace was last served.
    served: BTreeMap<Arc<str>, u64>,
    turn: u64,
}

impl Slots {
    pub fn new<'a>(settings: &Reloads, reloading: impl Iterator<Item = &'a ObjectKey>) -> Self {
        // Only these two settings make one namespace depend on the reloads of another.
        let is_cluster_wide = settings.max_concurrent_rollouts > 0 || settings.halt_after_failures > 0;
        let uncounted = if is_cluster_wide { reloading.cloned().collect() } else { BTreeSet::new() };
        Self { cap: settings.max_concurrent_rollouts, uncounted, ..Self::default() }
    }

    pub fn admission(&self, key: &TargetKey) -> Admission {
        if !self.uncounted.is_empty() {
            Admission::Undecided
        } else if self.cap == 0 || self.has_room_for(key) {
            Admission::Granted
        } else {
            Admission::Queued
        }
    }

    fn has_room_for(&self, key: &TargetKey) -> bool {
        if self.taken.contains(key) {
            // A stalled rollout that moves again takes its slot back unasked, which may be one too many.
            self.taken.len() <= self.cap
        } else {
            self.wanted.is_empty() && self.taken.len() < self.cap
        }
    }

    pub fn has_had_its_turn(&self, key: &TargetKey) -> bool {
        !self.wanted.is_empty() && self.started.get(key).is_some_and(|(_, reloads)| *reloads >= RELOADS_A_TURN)
    }

    /// Notes what a target claims.
    pub fn set(&mut self, key: &TargetKey, claim: SlotClaim, reload: Option<&Reload>) {
        if !self.uncounted.is_empty() {
            self.deferred.insert(key.clone());
        }
        if self.cap == 0 {
            return;
        }
        self.turn += 1;
        let since = self.wanted.remove(key).unwrap_or(self.turn);
        let had_slot = self.taken.remove(key);
        let (last, reloads) = self.started.remove(key).unwrap_or_default();
        if claim == SlotClaim::Taken
            && let Some(Reload { started, .. }) = reload
        {
            self.started.insert(key.clone(), (*started, reloads.saturating_add((*started != last).into())));
        }
        match claim {
            SlotClaim::Unneeded => {}
            SlotClaim::Wanted => _ = self.wanted.insert(key.clone(), since),
            SlotClaim::Taken if had_slot => _ = self.taken.insert(key.clone()),
            SlotClaim::Taken => self.grant(key),
        }
    }

    fn grant(&mut self, key: &TargetKey) {
        self.turn += 1;
        self.taken.insert(key.clone());
        self.served.insert(key.object.namespace.clone(), self.turn);
    }

    /// Gives a free slot to the namespace that has gone longest without one.
    pub fn next_in_turn(&mut self) -> Option<TargetKey> {
        if self.taken.len() >= self.cap {
            return None;
        }
        let waiting = self.wanted.iter();
        let next = waiting.min_by_key(|(key, since)| (self.served.get(&key.object.namespace), **since))?.0.clone();
        self.wanted.remove(&next);
        self.grant(&next);
        Some(next)
    }

    /// Stops waiting for the reloads that have been counted, or never will be. Gives the targets that waited for that.
    pub fn keep_uncounted(&mut self, is_to_come: impl Fn(&ObjectKey) -> bool) -> BTreeSet<TargetKey> {
        self.uncounted.retain(is_to_come);
        if self.uncounted.is_empty() { std::mem::take(&mut self.deferred) } else { BTreeSet::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GroupKind;

    fn target(namespace: &str, name: &str) -> TargetKey {
        TargetKey::without_path(ObjectKey::new(&GroupKind::new("apps", "Deployment"), namespace, name))
    }

    #[test]
    fn a_slot_that_was_taken_back_past_the_cap_starts_nothing() {
        let mut slots = Slots { cap: 1, ..Slots::default() };
        slots.set(&target("team", "rolling"), SlotClaim::Taken, None);
        slots.set(&target("team", "recovered"), SlotClaim::Taken, None);
        assert_eq!(slots.admission(&target("team", "recovered")), Admission::Queued);
        slots.set(&target("team", "rolling"), SlotClaim::Unneeded, None);
        assert_eq!(slots.admission(&target("team", "recovered")), Admission::Granted);
    }

    #[test]
    fn a_slot_goes_to_the_namespace_that_has_waited_and_returns_when_unclaimed() {
        let mut slots = Slots { cap: 1, ..Slots::default() };
        slots.set(&target("busy", "a"), SlotClaim::Taken, None);
        slots.set(&target("busy", "b"), SlotClaim::Wanted, None);
        slots.set(&target("quiet", "a"), SlotClaim::Wanted, None);
        assert_eq!((slots.next_in_turn(), slots.admission(&target("late", "a"))), (None, Admission::Queued));
        for (leaving, next) in
            [(target("busy", "a"), target("quiet", "a")), (target("quiet", "a"), target("busy", "b"))]
        {
            slots.set(&leaving, SlotClaim::Unneeded, None);
            assert_eq!((slots.next_in_turn(), slots.next_in_turn()), (Some(next), None));
        }
    }
}
