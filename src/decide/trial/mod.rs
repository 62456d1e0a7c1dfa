//! One namespace's trial of its changes. No target gives up a serving pod for an unproven value while another could
//! try it more cheaply.
//!
//! Targets say where they stand with [`Trial::set`]. [`Trial::review`] then weighs the failures (`failures`), and gives
//! each waiting target its [`Gate`] (`turns`). The engine and the `restart` command both drive this.

mod failures;
mod participation;
mod rank;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
pub use participation::{Canary, Due, Gate, KeyChange, Participation, Reads, Showing, Trier, Waiter};
pub use rank::{Cost, Entrant, Fitness, Rank};

use crate::{
    evidence::{ChangeId, TrialRecord, Try},
    model::Digest,
    plan::TargetKey,
};

/// How long a canary may go without a verdict before people are told, and before another that costs nothing joins it.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// A key whose values were superseded this often, each while its canary was ready, changes faster than a trial ends.
const SUPERSEDED_VALUES: usize = 2;

#[derive(Debug, Default)]
pub struct Trial {
    participants: BTreeMap<TargetKey, Participation>,
    gates: BTreeMap<TargetKey, Gate>,
    /// A new leader has these proven again, which costs only time.
    proven: BTreeMap<ChangeId, Reads>,
    /// The changes that go without a proof, because their keys change too fast for one.
    waived: BTreeSet<ChangeId>,
    /// By key: the values in a row that were superseded while their canary was ready.
    superseded: BTreeMap<Digest, BTreeSet<ChangeId>>,
    pub record: TrialRecord,
}

/// What a trial has to ask of the world outside it.
pub trait Surroundings {
    /// The targets that this pod of a canary addresses through a Service. `None` until that is known.
    fn servers(&mut self, canary: &TargetKey, pod: &str) -> Option<Vec<TargetKey>>;
    /// Asks the namespaces that have copies of these changes for the turn to try them.
    fn claim_copies(&mut self, changes: &[&KeyChange], purpose: TryPurpose, rank: Rank, due: Due) -> Gate;
}

/// The surroundings of a trial that looks up no servers, and shares nothing with other namespaces.
pub struct Alone;

impl Surroundings for Alone {
    fn servers(&mut self, _: &TargetKey, _: &str) -> Option<Vec<TargetKey>> {
        Some(Vec::new())
    }

    fn claim_copies(&mut self, _: &[&KeyChange], _: TryPurpose, _: Rank, _: Due) -> Gate {
        Gate::Open
    }
}

/// Why a target tries a change. Among copies, each of these has a turn of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TryPurpose {
    Canary,
    Server,
}

#[derive(Debug, Default)]
pub struct Review {
    /// The waiters whose gate has changed.
    pub changed: Vec<TargetKey>,
    /// Review again then, if nothing happens earlier.
    pub wake: Option<Timestamp>,
}

impl Trial {
    pub fn new(record: TrialRecord) -> Self {
        Self { record, ..Self::default() }
    }

    pub fn is_over(&self) -> bool {
        self.participants.is_empty() && self.record.is_empty()
    }

    pub fn participants(&self) -> impl Iterator<Item = (&TargetKey, &Participation)> {
        self.participants.iter()
    }

    /// The last review's answer, if that was for these very changes.
    pub fn gate(&self, key: &TargetKey, changes: &[KeyChange]) -> &Gate {
        let waiter = self.participants.get(key).and_then(|participation| participation.waiter.as_ref());
        match self.gates.get(key) {
            Some(gate) if waiter.is_some_and(|waiter| waiter.changes == changes) => gate,
            _ => &Gate::Unreviewed,
        }
    }

    pub fn is_proven(&self, change: &KeyChange) -> bool {
        self.proven.get(&change.id).is_some_and(|reads| *reads >= change.reads)
    }

    pub fn has_failed(&self, key: &TargetKey, change: ChangeId) -> bool {
        self.record.failures.iter().any(|failure| is_by(&failure.tried, key) && failure.tried.has(change))
    }

    /// Whether the target has the turn for a change, so that its pods may be unready because of that change.
    pub fn is_trying(&self, key: &TargetKey) -> bool {
        let trier = self.participants.get(key).and_then(|participation| participation.trier.as_ref());
        trier.is_some_and(|trier| trier.showing != Showing::Stuck && !trier.changes.iter().all(|it| self.is_proven(it)))
    }

    fn is_server(&self, key: &TargetKey, change: ChangeId) -> bool {
        self.record.servers.iter().any(|tried| is_by(tried, key) && tried.has(change))
    }

    /// Notes where a target stands. Gives the changes that it has newly proven, or `None` if nothing is new.
    pub fn set(&mut self, key: &TargetKey, mut new: Participation) -> Option<Vec<KeyChange>> {
        let proven = self.note_proofs(key, std::mem::take(&mut new.proven));
        let new = (new.waiter.is_some() || new.trier.is_some()).then_some(new);
        if self.participants.get(key) == new.as_ref() {
            return (!proven.is_empty()).then_some(proven);
        }
        let old = self.participants.remove(key).unwrap_or_default();
        let waiter = new.as_ref().and_then(|new| new.waiter.as_ref());
        if old.waiter.as_ref().map(|old| &old.changes) != waiter.map(|new| &new.changes) {
            self.gates.remove(key);
        }
        if let Some(new) = new {
            self.count_superseded(&old, &new);
            self.participants.insert(key.clone(), new);
        }
        Some(proven)
    }

    fn note_proofs(&mut self, key: &TargetKey, mut proven: Vec<KeyChange>) -> Vec<KeyChange> {
        // A server accepts whatever password it is given, so only its clients can prove one.
        proven.retain(|change| !self.is_server(key, change.id));
        let vindicated: BTreeSet<ChangeId> =
            proven.iter().map(|change| change.id).filter(|id| self.has_failed(key, *id)).collect();
        self.record.retain(|id| !vindicated.contains(id));
        proven.retain(|change| !self.is_proven(change) || vindicated.contains(&change.id));
        for change in &proven {
            let reads = self.proven.entry(change.id).or_insert(change.reads);
            *reads = change.reads.max(*reads);
            self.superseded.remove(&change.key_id);
        }
        proven
    }

    fn count_superseded(&mut self, old: &Participation, new: &Participation) {
        let Some(trier) = &old.trier else { return };
        let newest: BTreeMap<Digest, ChangeId> = new.changes().map(|change| (change.key_id, change.id)).collect();
        for change in &trier.changes {
            if self.is_proven(change) || newest.get(&change.key_id).is_none_or(|id| *id == change.id) {
                continue;
            }
            if trier.showing == Showing::Ready {
                self.superseded.entry(change.key_id).or_default().insert(change.id);
            } else if matches!(trier.showing, Showing::Faltering | Showing::Failed) {
                self.superseded.remove(&change.key_id);
            }
        }
    }

    /// Call it once every target of the namespace has had its say.
    pub fn review(&mut self, surroundings: &mut dyn Surroundings, now: Timestamp) -> Review {
        self.forget_past_changes();
        self.weigh_failures(now);
        let awaiting_server = self.choose_servers(surroundings, now);
        let (gates, wake) = turns::gates(self, &awaiting_server, surroundings, now);
        let changed = gates.iter().filter(|(key, gate)| self.gates.get(key) != Some(gate));
        let changed = changed.map(|(key, _)| key.clone()).collect();
        self.gates = gates;
        Review { changed, wake }
    }

    /// Also waives the present value of each key that changes too fast.
    fn forget_past_changes(&mut self) {
        let present: BTreeMap<ChangeId, Digest> =
            self.participants.values().flat_map(Participation::changes).map(|it| (it.id, it.key_id)).collect();
        self.proven.retain(|id, _| present.contains_key(id));
        self.waived.retain(|id| present.contains_key(id));
        let is_too_fast =
            |key_id: &Digest| self.superseded.get(key_id).is_some_and(|values| values.len() >= SUPERSEDED_VALUES);
        self.waived.extend(present.iter().filter(|(_, key_id)| is_too_fast(key_id)).map(|(id, _)| *id));
        self.superseded.retain(|_, values| values.len() < SUPERSEDED_VALUES);
    }
}

fn is_by(tried: &Try, key: &TargetKey) -> bool {
    tried.target == key.object && tried.path == key.path
}

fn new_try(key: &TargetKey, changes: impl Iterator<Item = ChangeId>, since: Timestamp) -> Try {
    let changes: BTreeSet<ChangeId> = changes.collect();
    Try { target: key.object.clone(), path: key.path.clone(), changes: changes.into_iter().collect(), since }
}
