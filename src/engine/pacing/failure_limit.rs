//! `--halt-after-failures`: the reloads for one state of a source, counted across the cluster.
//!
//! Nothing here is stored. Each decision says where its target stands, so a new leader arrives at the same counts.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    config::settings::Reloads,
    decide::{LimitState, LimitVerdict, SourceState},
    plan::TargetKey,
};

#[derive(Default)]
pub struct FailureLimit {
    most: usize,
    has_cap: bool,
    counts: BTreeMap<SourceState, Counts>,
    limit_states: BTreeMap<TargetKey, Vec<(SourceState, LimitState)>>,
}

#[derive(Default)]
struct Counts {
    waiting: BTreeSet<TargetKey>,
    under_way: usize,
    slow: usize,
    stalled: usize,
    has_worked: bool,
}

impl Counts {
    fn count(&mut self, key: &TargetKey, limit_state: LimitState, by: isize) {
        let add = |count: &mut usize| *count = count.saturating_add_signed(by);
        match limit_state {
            LimitState::Waiting if by > 0 => _ = self.waiting.insert(key.clone()),
            LimitState::Waiting => _ = self.waiting.remove(key),
            LimitState::Trying | LimitState::Works => add(&mut self.under_way),
            LimitState::Slow => [&mut self.under_way, &mut self.slow].into_iter().for_each(add),
            LimitState::Stalled => add(&mut self.stalled),
            LimitState::Done => {}
        }
        self.has_worked |= matches!(limit_state, LimitState::Works | LimitState::Done);
    }
}

impl FailureLimit {
    pub fn new(settings: &Reloads) -> Self {
        Self { most: settings.halt_after_failures, has_cap: settings.max_concurrent_rollouts > 0, ..Self::default() }
    }

    /// What keeps a target from taking up these states. A halt comes before a wait.
    pub fn limit(&self, key: &TargetKey, states: &[SourceState]) -> Option<LimitVerdict> {
        let is_own = |state: &SourceState| {
            let mut own = self.limit_states.get(key).into_iter().flatten();
            own.any(|(its, limit_state)| {
                its == state && matches!(limit_state, LimitState::Trying | LimitState::Slow | LimitState::Works)
            })
        };
        states
            .iter()
            .filter_map(|state| self.limit_of(state, is_own(state).into()))
            .max_by_key(|limit| *limit != LimitVerdict::Reached)
    }

    /// Once one reload has stalled, those still under way count too, so that no more than the limit can break.
    /// The asker's own reloads are left out.
    fn limit_of(&self, state: &SourceState, own_reloads: usize) -> Option<LimitVerdict> {
        let counts = self.counts.get(state)?;
        let under_way = counts.under_way.saturating_sub(own_reloads);
        if counts.stalled > 0 && counts.stalled + under_way >= self.most {
            return Some(LimitVerdict::Halted { source: state.0.clone(), failures: counts.stalled });
        }
        // Without a cap, every reload would have started before the first could stall.
        let is_untried = !self.has_cap && !counts.has_worked && counts.slow == 0;
        (is_untried && under_way >= self.most).then_some(LimitVerdict::Reached)
    }

    /// Notes where a target stands. Gives the waiting targets whose limit has changed.
    pub fn set(&mut self, key: &TargetKey, mut new: Vec<(SourceState, LimitState)>) -> BTreeSet<TargetKey> {
        let mut changed = BTreeSet::new();
        if self.most == 0 || self.limit_states.get(key).map_or(new.is_empty(), |old| *old == new) {
            return changed;
        }
        let old = self.limit_states.remove(key).unwrap_or_default();
        let before: BTreeMap<SourceState, Option<LimitVerdict>> =
            old.iter().chain(&new).map(|(state, _)| (state.clone(), self.limit_of(state, 0))).collect();
        for (limit_states, by) in [(&old, -1), (&new, 1)] {
            for (state, limit_state) in limit_states {
                self.counts.entry(state.clone()).or_default().count(key, *limit_state, by);
            }
        }
        for (state, limit) in before {
            let counts = &self.counts[&state];
            if counts.waiting.is_empty() && counts.under_way + counts.stalled == 0 {
                self.counts.remove(&state);
            } else if self.limit_of(&state, 0) != limit {
                changed.extend(counts.waiting.iter().cloned());
            }
        }
        new.retain(|(_, limit_state)| *limit_state != LimitState::Done);
        if !new.is_empty() {
            self.limit_states.insert(key.clone(), new);
        }
        changed
    }
}
