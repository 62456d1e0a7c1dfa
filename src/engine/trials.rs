//! How many targets may try a change before it is known to work, and when its failures halt it.
//!
//! The targets that one change concerns form a trial. Each namespace has its own, with one canary at a time, so no
//! tenant can hold another. `--halt-after-failures` adds one for the whole cluster. Nothing here is stored: each
//! decision says where its target stands, from the ledger and the pods, so a new leader arrives at the same trials.
//!
//! A target waits only for one that is trying, which ends within a minute, or for a halt. So no wait can deadlock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    decide::{ChangeId, Gate, Participation, Standing},
    evidence::canary::{self, MOST_FAILURES, Rank},
    model::{ObjectKey, later},
    resolve::TargetKey,
    settings::Reloads,
};

/// The targets of one change come out of their delay a moment apart. The best of them is worth this wait.
const NEARLY_DUE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Cluster,
    Namespace(Arc<str>),
}

#[derive(Default)]
pub(super) struct Trials {
    halt_after: usize,
    has_cap: bool,
    trials: BTreeMap<Scope, BTreeMap<ChangeId, Trial>>,
    members: BTreeMap<TargetKey, Member>,
    /// The scopes in which something has changed since their last review.
    unreviewed: BTreeSet<Scope>,
}

struct Member {
    namespace: Arc<str>,
    participation: Participation,
    /// It has been chosen to go first in each trial of its namespace that it waits in.
    is_chosen: bool,
}

#[derive(Default)]
struct Trial {
    /// The members that are at or near the gate. A review looks at no others, so that a fan-out stays linear.
    waiting: BTreeSet<TargetKey>,
    by_stage: BTreeMap<Option<i32>, Counts>,
    has_worked: bool,
    /// Every target of the namespace has had its say, so the counts are whole.
    is_reviewed: bool,
    /// The last target that began to try it.
    canary: Option<ObjectKey>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    all: usize,
    trying: usize,
    slow: usize,
    working: usize,
    crashed: usize,
    stalled: usize,
}

impl Counts {
    fn change(&mut self, standing: Standing, by: isize) {
        let count = match standing {
            Standing::Trying => Some(&mut self.trying),
            Standing::Slow => Some(&mut self.slow),
            Standing::Works => Some(&mut self.working),
            Standing::Crashed => Some(&mut self.crashed),
            Standing::Stalled => Some(&mut self.stalled),
            Standing::Waiting { .. } | Standing::Done => None,
        };
        for count in count.into_iter().chain([&mut self.all]) {
            *count = count.saturating_add_signed(by);
        }
    }

    fn plus(self, other: &Self) -> Self {
        Self {
            all: self.all + other.all,
            trying: self.trying + other.trying,
            slow: self.slow + other.slow,
            working: self.working + other.working,
            crashed: self.crashed + other.crashed,
            stalled: self.stalled + other.stalled,
        }
    }
}

impl Trial {
    fn total(&self) -> Counts {
        self.by_stage.values().fold(Counts::default(), Counts::plus)
    }

    /// For a target of this stage in a namespace's trial. Where none is named, it could be the canary itself.
    fn gate_in_namespace(&self, change: &ChangeId, stage: Option<i32>, is_chosen: bool) -> Option<Gate> {
        let total = self.total();
        if self.has_worked {
            return None;
        }
        if total.crashed >= MOST_FAILURES {
            return Some(Gate::Halted { source: change.0.clone(), failures: total.crashed });
        }
        // An earlier stage waits for nobody outside it.
        let is_earlier = stage.is_some() && self.by_stage.keys().next_back() > Some(&stage);
        let peers = if is_earlier { self.by_stage.get(&stage).copied().unwrap_or_default() } else { total };
        if is_chosen || total.slow > 0 || self.is_reviewed && !canary::is_needed(peers.all) {
            return None;
        }
        Some(Gate::Canary(self.canary.clone().filter(|_| peers.trying > 0)))
    }

    /// Once one reload has stalled, those still under way count too, so that no more than `limit` can break.
    fn gate_in_cluster(&self, change: &ChangeId, is_member: bool, limit: usize, has_cap: bool) -> Option<Gate> {
        let total = self.total();
        let failures = total.crashed + total.stalled;
        let under_way = (total.trying + total.slow + total.working).saturating_sub(is_member.into());
        if failures > 0 && failures + under_way >= limit {
            return Some(Gate::Halted { source: change.0.clone(), failures });
        }
        // Without a cap, every reload would have started before the first could stall.
        let is_untried = !has_cap && !self.has_worked && total.slow == 0;
        (is_untried && under_way >= limit).then_some(Gate::Limit)
    }
}

impl Member {
    /// Its standing in each trial that it takes part in.
    fn standings(&self, has_cluster_trial: bool) -> impl Iterator<Item = (Scope, &ChangeId, Standing)> {
        self.participation.standings.iter().flat_map(move |(change, standing)| {
            let is_chosen = self.is_chosen && matches!(standing, Standing::Waiting { .. });
            let own = (
                Scope::Namespace(self.namespace.clone()),
                change,
                if is_chosen { Standing::Trying } else { *standing },
            );
            let own = self.participation.has_canaries.then_some(own);
            own.into_iter().chain(has_cluster_trial.then_some((Scope::Cluster, change, *standing)))
        })
    }

    /// Whether it waits for a change, and nothing holds it for an unknown time.
    fn is_at_or_near_the_gate(&self) -> bool {
        self.waiting().any(|(.., due)| due < Timestamp::MAX)
    }

    fn waiting(&self) -> impl Iterator<Item = (&ChangeId, Rank, Timestamp)> {
        self.participation.standings.iter().filter_map(|(change, standing)| match standing {
            Standing::Waiting { rank, due } => Some((change, *rank, *due)),
            _ => None,
        })
    }
}

impl Trials {
    pub fn new(settings: &Reloads) -> Self {
        Self {
            halt_after: settings.halt_after_failures,
            has_cap: settings.max_concurrent_rollouts > 0,
            ..Self::default()
        }
    }

    pub fn counts_every_change(&self) -> bool {
        self.halt_after > 0
    }

    fn trial(&self, scope: &Scope, change: &ChangeId) -> Option<&Trial> {
        self.trials.get(scope)?.get(change)
    }

    /// What keeps a target from taking up these changes. A halt comes before a wait.
    pub fn gate<'a>(
        &self,
        key: &TargetKey,
        namespace: &Arc<str>,
        changes: impl Iterator<Item = &'a ChangeId>,
        has_canaries: bool,
    ) -> Option<Gate> {
        let (member, scope) = (self.members.get(key), Scope::Namespace(namespace.clone()));
        let mut gates = Vec::new();
        for change in changes {
            let own = member.and_then(|it| it.participation.standings.iter().find(|(its, _)| its == change));
            if has_canaries {
                gates.extend(match self.trial(&scope, change).zip(member.filter(|_| own.is_some())) {
                    Some((trial, member)) => {
                        trial.gate_in_namespace(change, member.participation.stage, member.is_chosen)
                    }
                    None if self.trial(&scope, change).is_some_and(|trial| trial.has_worked) => None,
                    // It has to be counted first.
                    None => Some(Gate::Canary(None)),
                });
            }
            if let Some(trial) = self.trial(&Scope::Cluster, change) {
                let is_under_way = matches!(own, Some((_, Standing::Trying | Standing::Slow | Standing::Works)));
                gates.extend(trial.gate_in_cluster(change, is_under_way, self.halt_after, self.has_cap));
            }
        }
        gates.into_iter().max_by_key(|gate| match gate {
            Gate::Canary(None) => 0,
            Gate::Canary(Some(_)) | Gate::Limit => 1,
            Gate::Halted { .. } => 2,
        })
    }

    /// Whether others may be waiting to see how this target's reload goes.
    pub fn is_canary(&self, key: &TargetKey) -> bool {
        let mut standings = self.members.get(key).into_iter().flat_map(|it| it.standings(self.counts_every_change()));
        standings.any(|(scope, change, standing)| {
            let is_open = |trial: &Trial| !trial.has_worked && trial.total().all > 1 && trial.total().slow == 0;
            standing == Standing::Trying && self.trial(&scope, change).is_some_and(is_open)
        })
    }

    /// Notes where a target stands.
    pub fn set(&mut self, key: &TargetKey, namespace: &Arc<str>, participation: Participation) {
        let old = self.members.get(key);
        if old.map_or(participation.standings.is_empty(), |old| old.participation == participation) {
            return;
        }
        let mut new = Member { namespace: namespace.clone(), participation, is_chosen: false };
        // It stays chosen while it waits for the same changes, and nothing else has come to hold it.
        new.is_chosen = old.is_some_and(|old| {
            old.is_chosen
                && old.waiting().map(|(change, ..)| change).eq(new.waiting().map(|(change, ..)| change))
                && new.waiting().all(|(.., due)| due < Timestamp::MAX)
        });
        self.replace(key, new);
    }

    fn replace(&mut self, key: &TargetKey, mut new: Member) {
        let has_cluster_trial = self.counts_every_change();
        let old = self.members.remove(key);
        for (scope, change, standing) in old.iter().flat_map(|old| old.standings(has_cluster_trial)) {
            let stage = old.as_ref().and_then(|old| old.participation.stage);
            let trial = self.trials.entry(scope.clone()).or_default().entry(change.clone()).or_default();
            trial.waiting.remove(key);
            trial.by_stage.entry(stage).or_default().change(standing, -1);
            trial.by_stage.retain(|_, counts| counts.all > 0);
            self.unreviewed.insert(scope);
        }
        for (scope, change, standing) in new.standings(has_cluster_trial) {
            let trial = self.trials.entry(scope.clone()).or_default().entry(change.clone()).or_default();
            trial.has_worked |= matches!(standing, Standing::Works | Standing::Done);
            if standing != Standing::Done {
                trial.by_stage.entry(new.participation.stage).or_default().change(standing, 1);
                if new.is_at_or_near_the_gate() {
                    trial.waiting.insert(key.clone());
                }
            }
            if standing == Standing::Trying {
                trial.canary = Some(key.object.clone());
            }
            self.unreviewed.insert(scope);
        }
        new.participation.standings.retain(|(_, standing)| *standing != Standing::Done);
        if !new.participation.standings.is_empty() {
            self.members.insert(key.clone(), new);
        }
    }

    /// Chooses canaries in each namespace where every target has had its say. Gives the targets whose wait has changed.
    pub fn review(&mut self, is_decided: impl Fn(&Arc<str>) -> bool, now: Timestamp) -> BTreeSet<TargetKey> {
        let is_ready = |scope: &&Scope| match scope {
            Scope::Cluster => true,
            Scope::Namespace(namespace) => is_decided(namespace),
        };
        let mut to_decide = BTreeSet::new();
        for scope in Vec::from_iter(self.unreviewed.iter().filter(is_ready).cloned()) {
            let mut trials = self.trials.remove(&scope).unwrap_or_default();
            trials.retain(|_, trial| !trial.by_stage.is_empty());
            let mut members = BTreeSet::new();
            for trial in trials.values_mut() {
                trial.is_reviewed = true;
                members.extend(trial.waiting.iter().cloned());
            }
            if !trials.is_empty() {
                self.trials.insert(scope.clone(), trials);
            }
            self.choose(&members, now);
            self.unreviewed.remove(&scope);
            for key in members {
                let told = &self.members[&key].participation.gate;
                if told.is_some() && *told != self.gate_of(&key) {
                    to_decide.insert(key);
                }
            }
        }
        to_decide
    }

    fn gate_of(&self, key: &TargetKey) -> Option<Gate> {
        let member = &self.members[key];
        let changes = member.waiting().map(|(change, ..)| change);
        self.gate(key, &member.namespace, changes, member.participation.has_canaries)
    }

    /// Lets the best targets go first that have nobody to wait for. Each choice closes its trials to the others.
    fn choose(&mut self, members: &BTreeSet<TargetKey>, now: Timestamp) {
        let mut candidates: Vec<(Rank, &TargetKey)> = Vec::new();
        for key in members {
            let due_soon = self.members[key].waiting().filter(|(.., due)| *due <= later(now, NEARLY_DUE));
            if let Some(rank) = due_soon.map(|(_, rank, _)| rank).max() {
                candidates.push((rank, key));
            }
        }
        candidates.sort();
        for (_, key) in candidates {
            if self.gate_of(key) == Some(Gate::Canary(None)) {
                let Member { namespace, participation, .. } = &self.members[key];
                self.replace(
                    key,
                    Member { namespace: namespace.clone(), participation: participation.clone(), is_chosen: true },
                );
            }
        }
    }
}
