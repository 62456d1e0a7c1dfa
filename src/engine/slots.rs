//! What the other targets mean for one: the cap on concurrent reloads, and the halt after failures.
//!
//! Each decision says anew where its target stands, so nothing is held that a target no longer claims.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    decide::{Admission, Member, SlotClaim},
    ledger::Reload,
    model::{Digest, ObjectKey, SourceRef},
    resolve::TargetKey,
    settings::Reloads,
};

/// Each takes over the slot of the one before, so a source that never rests could keep the others waiting for ever.
const RELOADS_A_TURN: u32 = 3;

/// Copies of a source in several namespaces have one fingerprint, and are one change.
type Change = (SourceRef, Digest);

#[derive(Default)]
pub(super) struct Slots {
    cap: usize,
    halt_after: usize,
    /// The workloads whose reload came from the ledger, and has not been counted. Until they are, nothing starts.
    uncounted: BTreeSet<ObjectKey>,
    deferred: BTreeSet<TargetKey>,
    taken: BTreeSet<TargetKey>,
    /// Of those that have a slot: when their last reload in it started, and how many it has had.
    started: BTreeMap<TargetKey, (Timestamp, u32)>,
    /// With the turn at which each began to wait.
    wanted: BTreeMap<TargetKey, u64>,
    barred: BTreeSet<TargetKey>,
    /// The turn at which each namespace was last served.
    served: BTreeMap<Arc<str>, u64>,
    turn: u64,
    /// The changes that each target is rolling out, and whether it has failed on them.
    reloads: BTreeMap<TargetKey, Vec<(Change, bool)>>,
    counts: BTreeMap<Change, Count>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Count {
    failed: usize,
    rolling: usize,
}

impl Count {
    /// Once one reload has stalled, those still rolling count too, so that no more than the limit can break.
    fn halts(self, limit: usize) -> bool {
        self.failed > 0 && self.failed + self.rolling >= limit
    }

    fn of(&mut self, has_failed: bool) -> &mut usize {
        if has_failed { &mut self.failed } else { &mut self.rolling }
    }
}

impl Slots {
    pub fn new<'a>(settings: &Reloads, reloading: impl Iterator<Item = &'a ObjectKey>) -> Self {
        let mut slots =
            Self { cap: settings.max_concurrent_rollouts, halt_after: settings.halt_after_failures, ..Self::default() };
        slots.uncounted = reloading.filter(|_| !slots.is_off()).cloned().collect();
        slots
    }

    fn is_off(&self) -> bool {
        self.cap == 0 && self.halt_after == 0
    }

    pub fn admission(&self, key: &TargetKey, members: &[Member<'_>]) -> Admission {
        let has_slot =
            self.cap == 0 || self.taken.contains(key) || self.wanted.is_empty() && self.taken.len() < self.cap;
        match self.halt(key, members) {
            _ if !self.uncounted.is_empty() => Admission::Undecided,
            Some(halted) => halted,
            None if has_slot => Admission::Granted,
            None => Admission::Queued,
        }
    }

    pub fn has_had_its_turn(&self, key: &TargetKey) -> bool {
        !self.wanted.is_empty() && self.started.get(key).is_some_and(|(_, reloads)| *reloads >= RELOADS_A_TURN)
    }

    fn halt(&self, key: &TargetKey, members: &[Member<'_>]) -> Option<Admission> {
        // One that has broken already has nothing to lose, and its next change may be the fix.
        if self.counts.is_empty() || members.iter().any(Member::has_failed) {
            return None;
        }
        let own = self.reloads.get(key).map_or(&[][..], Vec::as_slice);
        let mut sources = members.iter().flat_map(|member| member.sources.iter().map(move |source| (member, source)));
        sources.find_map(|(member, (candidate, reading))| {
            let content = reading.content()?;
            let change = (candidate.source.clone(), content.fingerprint);
            let mut others = *self.counts.get(&change)?;
            others.rolling -= own.iter().filter(|(its, has_failed)| *its == change && !has_failed).count();
            (others.halts(self.halt_after) && member.awaits(&change.0, content))
                .then_some(Admission::Halted { source: change.0, failures: others.failed })
        })
    }

    /// Notes where a target stands. Gives the targets that this may let go ahead.
    pub fn set(&mut self, key: &TargetKey, slot: SlotClaim, reload: Option<&Reload>) -> BTreeSet<TargetKey> {
        if self.is_off() {
            return BTreeSet::new();
        }
        self.turn += 1;
        self.deferred.extend((!self.uncounted.is_empty()).then(|| key.clone()));
        let since = self.wanted.remove(key).unwrap_or(self.turn);
        let had_slot = self.taken.remove(key);
        self.barred.remove(key);
        let (last, reloads) = self.started.remove(key).unwrap_or_default();
        if let Some(Reload { started, .. }) = reload.filter(|_| slot == SlotClaim::Taken) {
            self.started.insert(key.clone(), (*started, reloads.saturating_add((*started != last).into())));
        }
        match slot {
            SlotClaim::Unneeded => {}
            SlotClaim::Wanted => _ = self.wanted.insert(key.clone(), since),
            SlotClaim::Barred => _ = self.barred.insert(key.clone()),
            SlotClaim::Taken if had_slot => _ = self.taken.insert(key.clone()),
            SlotClaim::Taken => self.grant(key),
        }
        let changes = reload.filter(|_| self.halt_after > 0).into_iter().flat_map(|reload| {
            let each = reload.causes.iter().filter_map(|(source, change)| Some((source.clone(), (*change)?)));
            each.map(|change| (reload.failed_on.contains(&change.1), change))
        });
        let changes = changes.filter(|(has_failed, _)| *has_failed || slot == SlotClaim::Taken);
        match self.count(key, changes.map(|(has_failed, change)| (change, has_failed)).collect()) {
            true => std::mem::take(&mut self.barred),
            false => BTreeSet::new(),
        }
    }

    /// Says whether a halt has ended.
    fn count(&mut self, key: &TargetKey, new: Vec<(Change, bool)>) -> bool {
        let old = self.reloads.remove(key).unwrap_or_default();
        let halts = |counts: &BTreeMap<Change, Count>, change| {
            counts.get(change).is_some_and(|it: &Count| it.halts(self.halt_after))
        };
        let halted: Vec<&Change> = old.iter().map(|(change, _)| change).filter(|it| halts(&self.counts, it)).collect();
        new.iter()
            .for_each(|(change, has_failed)| *self.counts.entry(change.clone()).or_default().of(*has_failed) += 1);
        for (change, has_failed) in &old {
            let mut count = self.counts.remove(change).unwrap_or_default();
            *count.of(*has_failed) -= 1;
            self.counts.extend((count != Count::default()).then(|| (change.clone(), count)));
        }
        self.reloads.extend((!new.is_empty()).then(|| (key.clone(), new)));
        halted.into_iter().any(|change| !halts(&self.counts, change))
    }

    fn grant(&mut self, key: &TargetKey) {
        self.turn += 1;
        self.taken.insert(key.clone());
        self.served.insert(key.object.namespace.clone(), self.turn);
    }

    /// Gives a free slot to the namespace that has gone longest without one.
    pub fn next_in_turn(&mut self) -> Option<TargetKey> {
        let waiting = self.wanted.iter().take_while(|_| self.taken.len() < self.cap);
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
    use crate::{ledger::Phase, model::GroupKind};

    fn target(namespace: &str, name: &str) -> TargetKey {
        TargetKey { object: ObjectKey::new(&GroupKind::new("apps", "Deployment"), namespace, name), path: "".into() }
    }

    #[test]
    fn a_slot_goes_to_the_namespace_that_has_waited_and_returns_when_unclaimed() {
        let mut slots = Slots { cap: 1, ..Slots::default() };
        slots.set(&target("busy", "a"), SlotClaim::Taken, None);
        slots.set(&target("busy", "b"), SlotClaim::Wanted, None);
        slots.set(&target("quiet", "a"), SlotClaim::Wanted, None);
        assert_eq!((slots.next_in_turn(), slots.admission(&target("late", "a"), &[])), (None, Admission::Queued));
        for (leaving, next) in
            [(target("busy", "a"), target("quiet", "a")), (target("quiet", "a"), target("busy", "b"))]
        {
            slots.set(&leaving, SlotClaim::Unneeded, None);
            assert_eq!((slots.next_in_turn(), slots.next_in_turn()), (Some(next), None));
        }
    }

    #[test]
    fn the_barred_are_asked_again_only_when_a_halt_ends() {
        let (change, now) = (Digest::of("change"), Timestamp::MIN);
        let reload = |has_failed: bool| Reload {
            stamp: "".into(),
            place: String::new(),
            causes: [("Secret/db".parse().unwrap(), Some(change))].into(),
            failed_on: has_failed.then_some(change).into_iter().collect(),
            changed: now,
            started: now,
            repeated: false,
            phase: Phase::Reverted,
            trouble: None,
        };
        let (mut slots, [a, b, barred]) =
            (Slots { halt_after: 2, ..Slots::default() }, ["a", "b", "c"].map(|it| target("", it)));
        slots.set(&a, SlotClaim::Unneeded, Some(&reload(true)));
        slots.set(&b, SlotClaim::Taken, Some(&reload(false)));
        slots.set(&barred, SlotClaim::Barred, None);
        assert!(slots.set(&b, SlotClaim::Unneeded, Some(&reload(true))).is_empty());
        assert_eq!(slots.set(&b, SlotClaim::Unneeded, None), [barred].into());
    }
}
