//! The controller without its I/O: events and answers go in, effects come out.
//!
//! It compares states and does not react to events. An event marks workloads to resolve again, a resolution marks its
//! target to decide again, and [`Engine::step`] works both off. The controller, `--dry-run`, `status`, `explain` and
//! the simulation all drive this one machine.

mod admission;
mod gather;
mod looks;
mod messages;
mod orders;
mod readings;
mod storage;
mod targets;
mod timers;
mod watches;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
pub use messages::{Answer, Effect, News, Operation, Order, Refusal, Report, Summary};
pub use watches::enabled;

use self::{
    admission::Queue, looks::Look, readings::Reading, storage::Storage, targets::Target, timers::Timers,
    workloads::Node,
};
use crate::{
    index::{Index, Topic, WatchEvent, WatchId},
    ledger::Ledger,
    mapping::Catalog,
    model::{ObjectKey, SourceKey},
    resolve::{Cluster, Invalid, Outcome, TargetKey},
    settings::Settings,
};

pub struct Engine {
    settings: Arc<Settings>,
    catalog: Catalog,
    index: Index,
    now: Timestamp,
    random: fastrand::Rng,
    nodes: BTreeMap<ObjectKey, Node>,
    /// The reverse index: which workloads depend on what.
    links: BTreeSet<(Topic, Option<ObjectKey>)>,
    targets: BTreeMap<TargetKey, Target>,
    unresolved: BTreeSet<ObjectKey>,
    undecided: BTreeSet<TargetKey>,
    maybe_untracked: BTreeSet<SourceKey>,
    timers: Timers<Timer>,
    /// The first watches have settled. Before that, an object that is not in the index may well exist.
    started: bool,
    /// `None` on a standby, which only watches.
    term: Option<Term>,
    effects: Vec<Effect>,
}

/// What lasts as long as one spell of leadership.
struct Term {
    ledger: Ledger,
    /// Whether this engine only looks on, for `status` and `explain`.
    watching: bool,
    began: Timestamp,
    /// When the previous leader last ran.
    unwatched_since: Timestamp,
    readings: BTreeMap<SourceKey, Reading>,
    reads_in_flight: usize,
    looks: BTreeMap<ObjectKey, Look>,
    storage: Storage,
    queue: Queue,
    reported: BTreeSet<Invalid>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Resolve(ObjectKey),
    Decide(TargetKey),
    Read(SourceKey),
    Look(ObjectKey),
    FinishJob(ObjectKey),
    Flush,
    Sweep,
}

impl Engine {
    /// `seed` must differ between processes, since stamps come from it.
    pub fn new(settings: Arc<Settings>, catalog: Catalog, seed: u64, now: Timestamp) -> Self {
        let mut engine = Self {
            settings,
            catalog: Catalog::default(),
            index: Index::default(),
            now,
            random: fastrand::Rng::with_seed(seed),
            nodes: BTreeMap::new(),
            links: BTreeSet::new(),
            targets: BTreeMap::new(),
            unresolved: BTreeSet::new(),
            undecided: BTreeSet::new(),
            maybe_untracked: BTreeSet::new(),
            timers: Timers::default(),
            started: false,
            term: None,
            effects: Vec::new(),
        };
        engine.set_catalog(catalog);
        engine
    }

    /// Starts to act, from this ledger. `last_led` is when a leader last ran, if that is known.
    pub fn lead(&mut self, ledger: Ledger, last_led: Option<Timestamp>, now: Timestamp) {
        self.stand_by();
        self.term = Some(Term {
            ledger,
            watching: false,
            began: now,
            unwatched_since: last_led.unwrap_or(now),
            readings: BTreeMap::new(),
            reads_in_flight: 0,
            looks: BTreeMap::new(),
            storage: Storage::default(),
            queue: Queue::default(),
            reported: BTreeSet::new(),
        });
        self.timers.by(Timer::Sweep, now);
        self.unresolved.extend(self.nodes.keys().cloned());
    }

    /// Decides from the controller's ledger, and acts on nothing. A later call brings a newer ledger.
    pub fn look_on(&mut self, ledger: Ledger, last_led: Option<Timestamp>, now: Timestamp) {
        let earlier = self.term.take().filter(|term| term.ledger.key().id() == ledger.key().id());
        self.lead(ledger, last_led, now);
        if let Some(term) = &mut self.term {
            term.watching = true;
            (term.readings, term.reads_in_flight) =
                earlier.map(|earlier| (earlier.readings, earlier.reads_in_flight)).unwrap_or_default();
        }
    }

    /// Answers to the effects of the term that ends must not be passed in afterwards.
    pub fn stand_by(&mut self) {
        self.term = None;
        self.targets.values_mut().for_each(Target::forget);
        self.nodes.values_mut().for_each(|node| node.judged = false);
    }

    pub fn watched(&mut self, id: &WatchId, event: WatchEvent, now: Timestamp) {
        self.now = now;
        let is_first_list =
            matches!(event, WatchEvent::Listed) && self.index.watch(id).is_some_and(|(_, health)| !health.listed);
        let topics = self.index.apply(id, event);
        self.changed(topics);
        if is_first_list && self.started && self.term.is_some() {
            self.welcome_kind(id);
        }
    }

    pub fn answered(&mut self, answer: Answer, now: Timestamp) {
        self.now = now;
        match answer {
            Answer::Read(key, result) => self.read_answered(&key, result),
            Answer::Pods(key, result) => self.pods_answered(&key, result),
            Answer::Stored(edits, result) => self.store_answered(edits, result),
            Answer::Written(key, result) => self.write_answered(&key, result),
        }
    }

    /// Does all that is due.
    pub fn step(&mut self, now: Timestamp) -> Vec<Effect> {
        self.now = now;
        self.started = self.started || self.is_settled();
        if self.started {
            while let Some(timer) = self.timers.pop_due(now) {
                self.ring(timer);
            }
            while let Some(key) = self.unresolved.pop_first() {
                self.resolve(&key);
            }
            self.forget_untracked();
            while let Some(key) = self.undecided.pop_first().or_else(|| self.next_in_turn()) {
                self.decide(&key);
            }
            self.store_if_due();
        }
        std::mem::take(&mut self.effects)
    }

    /// When [`Self::step`] has something to do even if nothing happens.
    pub fn next_step(&self) -> Option<Timestamp> {
        self.timers.next().filter(|_| self.started)
    }

    fn ring(&mut self, timer: Timer) {
        match timer {
            Timer::Resolve(key) => self.unresolved.extend([key]),
            Timer::Decide(key) => self.undecided.extend([key]),
            Timer::Read(key) => self.read_if_outdated(&key),
            Timer::Look(key) => self.list_pods(&key),
            Timer::FinishJob(key) => self.finish_job(key),
            Timer::Flush => self.store_soon(),
            Timer::Sweep => self.sweep(),
        }
    }

    pub fn cluster(&self) -> Cluster<'_> {
        Cluster { index: &self.index, catalog: &self.catalog, settings: &self.settings, now: self.now }
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.term.as_ref().map(|term| &term.ledger)
    }

    pub fn outcome(&self, workload: &ObjectKey) -> Option<&Outcome> {
        self.nodes.get(workload).map(|node| &node.outcome)
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (&ObjectKey, &Outcome)> {
        self.nodes.iter().map(|(key, node)| (key, &node.outcome))
    }

    /// Every watch has listed, or has failed at least once.
    pub fn is_settled(&self) -> bool {
        self.index.watches().all(|(_, _, health)| health.is_settled())
    }

    /// Nothing that the targets' states rest on is still being fetched.
    pub fn is_up_to_date(&self) -> bool {
        let is_idle =
            |term: &Term| term.readings.values().all(Reading::is_settled) && term.looks.values().all(Look::is_settled);
        self.started && self.is_settled() && self.term.as_ref().is_some_and(is_idle)
    }
}
