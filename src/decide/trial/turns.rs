//! Gives each waiting target its gate. The cheapest that is able to try a change takes the turn, and the rest wait.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Canary, Cost, Fitness, Gate, KeyChange, PATIENCE, Participation, Rank, Reads, Showing, Surroundings, Trial,
    TryPurpose, Waiter,
};
use crate::{
    evidence::{ChangeId, Consequence},
    model::{SourceRef, later},
    plan::TargetKey,
};

/// Among targets of one cost, those that are due within this time are as good as due.
const SOON: Duration = Duration::from_secs(5);

/// One target's hold on a change.
struct Turn<'a> {
    holder: &'a TargetKey,
    stage: Option<i32>,
    /// The most that a target may cost which goes beside the holder. `None` lets none go.
    allows: Option<Cost>,
    /// What the others are told.
    gate: Gate,
}

/// A waiter with its place in the trial.
struct Contender<'a> {
    key: &'a TargetKey,
    waiter: &'a Waiter,
    stage: Option<i32>,
    /// A later stage waits for it, so it waits for nobody outside its own stage.
    is_earlier_stage: bool,
    /// `None` unless it is able to try.
    rank: Option<Rank>,
}

struct Turns<'a> {
    trial: &'a Trial,
    by_change: BTreeMap<ChangeId, Vec<Turn<'a>>>,
    awaiting_server: &'a BTreeSet<ChangeId>,
    now: Timestamp,
}

/// Also gives the next time at which time alone may change a gate.
pub(super) fn gates(
    trial: &Trial,
    awaiting_server: &BTreeSet<ChangeId>,
    surroundings: &mut dyn Surroundings,
    now: Timestamp,
) -> (BTreeMap<TargetKey, Gate>, Option<Timestamp>) {
    let contenders = contenders(trial, now);
    if contenders.is_empty() {
        return (BTreeMap::new(), None);
    }
    let mut turns = Turns { trial, by_change: BTreeMap::new(), awaiting_server, now };
    turns.seat_triers();
    let mut gates = BTreeMap::new();
    for contender in &contenders {
        let gate = turns.admit(contender, surroundings);
        gates.insert(contender.key.clone(), turns.longest_wait(contender, gate));
    }

    let triers = trial.participants.values().filter_map(|participation| participation.trier.as_ref());
    let starts = triers.flat_map(|trier| [Some(trier.since), trier.unready_since]).flatten();
    let starts = starts.chain(trial.record.servers.iter().map(|server| server.since));
    (gates, starts.map(|since| later(since, PATIENCE)).filter(|end| *end > now).min())
}

/// In the order in which they get a turn. Those that are not able to try come last.
fn contenders(trial: &Trial, now: Timestamp) -> Vec<Contender<'_>> {
    let mut last_stage: BTreeMap<ChangeId, Option<i32>> = BTreeMap::new();
    for participation in trial.participants.values().filter(|participation| participation.stage.is_some()) {
        for change in participation.changes() {
            let stage = last_stage.entry(change.id).or_default();
            *stage = participation.stage.max(*stage);
        }
    }
    let mut contenders = Vec::new();
    for (key, Participation { stage, waiter, .. }) in &trial.participants {
        let Some(waiter) = waiter else { continue };
        let is_earlier = |change: &KeyChange| last_stage.get(&change.id).is_some_and(|last| last > stage);
        let is_earlier_stage = stage.is_some() && waiter.changes.iter().any(is_earlier);
        let rank = if waiter.due.is_by(later(now, PATIENCE)) { waiter.rank } else { None };
        contenders.push(Contender { key, waiter, stage: *stage, is_earlier_stage, rank });
    }
    contenders.sort_by_cached_key(|Contender { waiter, is_earlier_stage, rank, .. }| {
        let is_later = !waiter.due.is_by(later(now, SOON));
        // The target that reads the most keys settles the most with one try.
        let keys = waiter.changes.iter().filter(|change| change.reads == Reads::BySpec).count();
        let is_untouched = rank.is_none_or(|rank| rank.fitness != Fitness::Trying);
        (rank.is_none(), !is_earlier_stage, rank.map(|rank| rank.cost), is_untouched, is_later, Reverse(keys), *rank)
    });
    contenders
}

impl<'a> Turns<'a> {
    /// Gives the turn to the targets that are trying a change, or have failed on it and await a second opinion.
    fn seat_triers(&mut self) {
        for (key, participation) in &self.trial.participants {
            let Some(trier) = &participation.trier else { continue };
            let is_overdue = trier.showing == Showing::Refused || later(trier.since, PATIENCE) <= self.now;
            // Once a pod has been lost to the value, not even a target that seems to cost nothing may risk another.
            let allows = (is_overdue && !trier.has_lost_pods).then_some(Cost::Nothing);
            if matches!(trier.showing, Showing::Stuck | Showing::Failed) {
                continue;
            }
            for change in trier.changes.iter().filter(|change| !self.trial.is_proven(change)) {
                let gate = waits(&change.source, key, trier.pod.clone(), Some(trier.since));
                self.seat(change, Turn { holder: key, stage: participation.stage, allows, gate });
            }
        }
    }

    fn seat(&mut self, change: &KeyChange, turn: Turn<'a>) {
        self.by_change.entry(change.id).or_default().push(turn);
    }

    fn admit(&mut self, contender: &Contender<'a>, surroundings: &mut dyn Surroundings) -> Gate {
        let Contender { key, waiter, stage, .. } = *contender;
        let trial = self.trial;
        // A target has nothing more to lose to a change that it has failed on, and a server has had its turn.
        let at_stake = waiter.changes.iter().filter(|it| !trial.has_failed(key, it.id) && !trial.is_server(key, it.id));
        let at_stake: Vec<&KeyChange> = at_stake.collect();
        if let Some(halt) = at_stake.iter().find_map(|change| self.halt(contender, change)) {
            return halt;
        }
        let is_unproven = |change: &&KeyChange| !trial.is_proven(change) && !trial.waived.contains(&change.id);
        let unproven: Vec<&KeyChange> = at_stake.into_iter().filter(is_unproven).collect();
        let blocked = unproven.iter().find_map(|change| self.blocker(contender, change));
        let Some(rank) = contender.rank else {
            return match (blocked, unproven.first()) {
                (Some(gate), _) => gate,
                // The target is only held, and has to ask for a turn once that ends.
                (None, Some(_)) if !waiter.due.is_by(later(self.now, PATIENCE)) => Gate::Unreviewed,
                (None, _) => Gate::Open,
            };
        };
        if let Some(gate) = blocked {
            // For a while, no costlier target tries the other changes that this one will.
            let is_overdue =
                matches!(gate, Gate::Waits { since: Some(since), .. } if later(since, PATIENCE) <= self.now);
            for change in unproven
                .iter()
                .filter(|change| !is_overdue && !self.by_change.contains_key(&change.id))
                .collect::<Vec<_>>()
            {
                self.seat(change, Turn { holder: key, stage, allows: Some(rank.cost), gate: gate.clone() });
            }
            return gate;
        }
        let gate = surroundings.claim_copies(&unproven, TryPurpose::Canary, rank, waiter.due);
        for change in unproven {
            let told = if gate == Gate::Open { waits(&change.source, key, None, None) } else { gate.clone() };
            self.seat(change, Turn { holder: key, stage, allows: None, gate: told });
        }
        gate
    }

    /// A wait dates from the first canary, so that `Unproven` does not end each time another joins it.
    fn longest_wait(&self, contender: &Contender<'_>, mut gate: Gate) -> Gate {
        let turns = contender.waiter.changes.iter().filter_map(|change| self.by_change.get(&change.id)).flatten();
        for turn in turns.filter(|turn| turn.holder != contender.key && contender.heeds(turn.stage)) {
            if let (Gate::Waits { since, .. }, Gate::Waits { since: Some(other), .. }) = (&gate, &turn.gate)
                && since.is_none_or(|since| *other < since)
            {
                gate = turn.gate.clone();
            }
        }
        gate
    }

    fn halt(&self, contender: &Contender<'_>, change: &KeyChange) -> Option<Gate> {
        let mut failures = self.trial.record.failures.iter().filter(|failure| contender.heeds(failure.stage));
        let halt = failures.find(|failure| failure.outcome == Consequence::Halt && failure.tried.has(change.id))?;
        let (source, target) = (change.source.clone(), halt.tried.target.clone());
        if self.awaiting_server.contains(&change.id) {
            return Some(Gate::Waits {
                source,
                canary: Canary::Here { target, pod: None },
                since: Some(halt.tried.since),
            });
        }
        Some(Gate::Halted { source, by: target })
    }

    /// The gate that another's turn, or a first failure, gives this contender.
    fn blocker(&self, contender: &Contender<'_>, change: &KeyChange) -> Option<Gate> {
        let cost = contender.rank.map(|rank| rank.cost);
        let is_allowed = |turn: &Turn<'_>| cost.is_some() && cost <= turn.allows;
        let mut turns = self.by_change.get(&change.id).into_iter().flatten();
        if let Some(turn) = turns.find(|it| it.holder != contender.key && contender.heeds(it.stage) && !is_allowed(it))
        {
            return Some(turn.gate.clone());
        }
        let mut failures = self.trial.record.failures.iter().filter(|failure| contender.heeds(failure.stage));
        let first =
            failures.find(|failure| failure.outcome == Consequence::SecondTry && failure.tried.has(change.id))?;
        let canary = Canary::Here { target: first.tried.target.clone(), pod: None };
        let gate = Gate::Waits { source: change.source.clone(), canary, since: Some(first.tried.since) };
        (cost != Some(Cost::Nothing)).then_some(gate)
    }
}

impl Contender<'_> {
    fn heeds(&self, stage: Option<i32>) -> bool {
        !self.is_earlier_stage || stage == self.stage
    }
}

fn waits(source: &SourceRef, canary: &TargetKey, pod: Option<Box<str>>, since: Option<Timestamp>) -> Gate {
    Gate::Waits { source: source.clone(), canary: Canary::Here { target: canary.object.clone(), pod }, since }
}
