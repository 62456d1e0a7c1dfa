//! The trial that namespaces share when their copies of a Secret change alike.
//!
//! A namespace whose canary would cost something takes a turn here first. Each namespace holds the others once, for at
//! most `--rollout-timeout`, so no tenant can stop another for good.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    decide::trial::{Canary, Due, Gate, KeyChange, Rank, Showing, Trial, TryPurpose},
    evidence::{ChangeId, Consequence},
    model::{Digest, SourceRef, later},
};

/// A cheaper canary that is due within this time is waited for, since copies are written one after the other.
const NEARLY_DUE: Duration = Duration::from_secs(10);
/// Giving out the turns goes through every namespace, so with many of them their news gathers for longer.
const PAUSE_A_NAMESPACE: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct CopyTrials {
    timeout: Duration,
    changes: BTreeMap<ChangeId, SharedChange>,
    /// What each namespace has asked for and holds.
    by_namespace: BTreeMap<Arc<str>, NamespaceClaims>,
    is_settled: bool,
    not_before: Timestamp,
    /// When the next namespace stops holding the others.
    next_expiry: Option<Timestamp>,
}

#[derive(Default)]
struct SharedChange {
    is_proven: bool,
    /// The namespaces that have had the turn. One whose time is up stays here, so that it gets no second.
    turns: BTreeMap<Arc<str>, NamespaceTurn>,
    /// Those of them that hold the others now, failures first.
    holders: Vec<(Arc<str>, NamespaceTurn)>,
}

#[derive(Clone, Copy, PartialEq)]
struct NamespaceTurn {
    since: Timestamp,
    state: TurnState,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TurnState {
    Failed,
    Trying,
    /// The namespace failed before another namespace proved the change.
    Excused,
}

#[derive(Default, PartialEq)]
struct NamespaceClaims {
    claims: Vec<Claim>,
    tries: BTreeMap<ChangeId, NamespaceTurn>,
}

/// A namespace's wish to let one target try some changes.
#[derive(PartialEq)]
pub struct Claim {
    ids: Vec<(ChangeId, SourceRef)>,
    rank: Rank,
    due: Due,
    /// The answer that it was given.
    gate: Gate,
}

fn shared_id(change: &KeyChange, purpose: TryPurpose) -> Option<ChangeId> {
    let copy = change.copy?;
    Some(if purpose == TryPurpose::Server { copy.mixed(Digest::of("server")) } else { copy })
}

impl CopyTrials {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, ..Self::default() }
    }

    /// Answers a claim, and adds it to the claims that [`Self::publish`] is to be given.
    pub fn claim(
        &self,
        namespace: &str,
        changes: &[&KeyChange],
        (purpose, rank, due): (TryPurpose, Rank, Due),
        claims: &mut Vec<Claim>,
    ) -> Gate {
        let ids = changes.iter().filter_map(|change| Some((shared_id(change, purpose)?, change.source.clone())));
        let mut claim = Claim { ids: ids.collect(), rank, due, gate: Gate::Open };
        if claim.ids.is_empty() {
            return Gate::Open;
        }
        claim.gate = self.answer(namespace, &claim);
        claims.push(claim);
        claims[claims.len() - 1].gate.clone()
    }

    fn answer(&self, namespace: &str, claim: &Claim) -> Gate {
        if claim.rank.is_free() {
            return Gate::Open;
        }
        let mut gate = Gate::Open;
        for (id, source) in &claim.ids {
            let shared = self.changes.get(id);
            let source = source.clone();
            match shared.and_then(|shared| shared.holders.iter().find(|(holder, _)| **holder != *namespace)) {
                Some((_, NamespaceTurn { since, state: TurnState::Failed })) => {
                    return Gate::CopyFailed { source, until: later(*since, self.timeout) };
                }
                Some((_, NamespaceTurn { since, .. })) => {
                    return Gate::Waits { source, canary: Canary::Elsewhere, since: Some(*since) };
                }
                None if shared.is_some_and(|it| it.is_proven || it.turns.contains_key(namespace)) => {}
                None => gate = Gate::Unreviewed,
            }
        }
        gate
    }

    pub fn note_proofs(&mut self, proven: &[KeyChange]) {
        for id in proven
            .iter()
            .flat_map(|change| [TryPurpose::Canary, TryPurpose::Server].map(|purpose| shared_id(change, purpose)))
        {
            let Some(shared) = id.and_then(|id| self.changes.get_mut(&id)) else { continue };
            for turn in shared.turns.values_mut().filter(|turn| turn.state == TurnState::Failed) {
                turn.state = TurnState::Excused;
            }
            (shared.is_proven, self.is_settled) = (true, false);
        }
    }

    /// Takes in a namespace's trial after its review.
    pub fn publish(&mut self, namespace: &Arc<str>, trial: &Trial, claims: Vec<Claim>) {
        let new = NamespaceClaims { claims, tries: tries(trial) };
        let old = self.by_namespace.remove(namespace).unwrap_or_default();
        self.is_settled &= old == new;
        let kept: BTreeSet<&ChangeId> = new.ids().collect();
        for id in old.ids().filter(|id| !kept.contains(id)) {
            // A failure outlasts its canary.
            if let Some(shared) = self.changes.get_mut(id)
                && shared.turns.get(namespace).is_some_and(|turn| turn.state == TurnState::Trying)
            {
                shared.turns.remove(namespace);
            }
        }
        for (id, tried) in &new.tries {
            let turn = self.changes.entry(*id).or_default().turns.entry(namespace.clone()).or_insert(*tried);
            if turn.state == TurnState::Trying {
                turn.state = tried.state;
            }
        }
        if new != NamespaceClaims::default() {
            self.by_namespace.insert(namespace.clone(), new);
        }
    }

    /// Gives out the turns. Returns the namespaces whose claims have another answer now.
    pub fn settle(&mut self, now: Timestamp) -> Vec<Arc<str>> {
        if self.next_due().is_none_or(|due| due > now) {
            return Vec::new();
        }
        self.not_before = later(now, PAUSE_A_NAMESPACE * u32::try_from(self.by_namespace.len()).unwrap_or(u32::MAX));
        let wanted: BTreeSet<&ChangeId> = self.by_namespace.values().flat_map(NamespaceClaims::ids).collect();
        self.changes.retain(|id, shared| {
            shared.find_holders(self.timeout, now);
            wanted.contains(id) || !shared.holders.is_empty()
        });
        let mut claims: Vec<(&Arc<str>, &Claim)> = self
            .by_namespace
            .iter()
            .flat_map(|(namespace, own)| own.claims.iter().map(move |it| (namespace, it)))
            .collect();
        claims.sort_by_key(|(_, claim)| (claim.rank.cost, claim.due));
        let mut reserved = BTreeSet::new();
        for (namespace, claim) in &claims {
            let ids = || claim.ids.iter().map(|(id, _)| *id);
            if claim.due != Due::Now {
                if claim.due.is_by(later(now, NEARLY_DUE)) {
                    reserved.extend(ids());
                }
            } else if claim.rank.is_free()
                || self.answer(namespace, claim) == Gate::Unreviewed && ids().all(|id| !reserved.contains(&id))
            {
                for id in ids() {
                    self.changes.entry(id).or_default().grant(namespace, now);
                }
            }
        }
        let holders = self.changes.values().flat_map(|shared| &shared.holders);
        self.is_settled = true;
        self.next_expiry = holders.map(|(_, turn)| later(turn.since, self.timeout)).min();
        let changed = claims.into_iter().filter(|(namespace, claim)| self.answer(namespace, claim) != claim.gate);
        changed.map(|(namespace, _)| namespace.clone()).collect()
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        if self.is_settled { self.next_expiry } else { Some(self.not_before) }
    }
}

impl SharedChange {
    fn find_holders(&mut self, timeout: Duration, now: Timestamp) {
        let holds = |turn: &NamespaceTurn| {
            turn.state == TurnState::Failed || turn.state == TurnState::Trying && !self.is_proven
        };
        let holders = self.turns.iter().filter(|(_, turn)| holds(turn) && now < later(turn.since, timeout));
        self.holders = holders.map(|(namespace, turn)| (namespace.clone(), *turn)).collect();
        self.holders.sort_by_key(|(_, turn)| (turn.state, turn.since));
    }

    fn grant(&mut self, namespace: &Arc<str>, now: Timestamp) {
        if !self.is_proven && !self.turns.contains_key(namespace) {
            let turn = NamespaceTurn { since: now, state: TurnState::Trying };
            self.turns.insert(namespace.clone(), turn);
            self.holders.push((namespace.clone(), turn));
        }
    }
}

impl NamespaceClaims {
    fn ids(&self) -> impl Iterator<Item = &ChangeId> {
        self.claims.iter().flat_map(|claim| &claim.ids).map(|(id, _)| id).chain(self.tries.keys())
    }
}

/// The shared changes that a namespace is trying, or has failed on.
fn tries(trial: &Trial) -> BTreeMap<ChangeId, NamespaceTurn> {
    let (mut tries, mut changes) = (BTreeMap::new(), BTreeMap::new());
    for (_, participation) in trial.participants() {
        changes
            .extend(participation.changes().filter(|change| change.copy.is_some()).map(|change| (change.id, change)));
        let Some(trier) = &participation.trier else { continue };
        if !matches!(trier.showing, Showing::Stuck | Showing::Failed) {
            let turn = NamespaceTurn { since: trier.since, state: TurnState::Trying };
            tries.extend(trier.changes.iter().filter_map(|change| Some((change.copy?, turn))));
        }
    }
    let failures = trial.record.failures.iter().filter(|failure| failure.outcome != Consequence::Excused);
    let failures = failures.map(|failure| (&failure.tried, TryPurpose::Canary, TurnState::Failed));
    for (tried, purpose, state) in
        trial.record.servers.iter().map(|it| (it, TryPurpose::Server, TurnState::Trying)).chain(failures)
    {
        let ids = tried.changes.iter().filter_map(|id| shared_id(changes.get(id)?, purpose));
        tries.extend(ids.map(|id| (id, NamespaceTurn { since: tried.since, state })));
    }
    tries
}
