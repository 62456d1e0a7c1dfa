//! The controller without its I/O. The process and `tests/simulation` both drive this one machine.
//!
//! It keeps an *index* of what the watches show. It *resolves* each workload to a plan: which sources count, and which
//! target gets the stamp. It *decides* each target with [`crate::decide`], which explains those words.
//!
//! # How to drive it
//!
//! 1. **Tell it what happened.** [`Engine::watched`] takes a watch event, and [`Engine::answered`] the answer to a
//!    request. The `set_` methods take new mappings and policies. These calls only note what has to be looked at again.
//! 2. **Let it work.** [`Engine::step`] resolves and decides what is due, and returns [`Effect`]s: watches to start,
//!    requests to send and things to report. Call it after every batch of events and answers.
//! 3. **Sleep** until something arrives, or until [`Engine::next_step`].
//! 4. **Ask it**, at any time, through the methods in `queries.rs`. They change nothing.
//!
//! It starts as a standby, which watches and resolves but decides nothing. [`Engine::lead`] gives it a ledger to act
//! from, and [`Engine::stand_by`] takes that away. Each read of a source, list of pods, store of the ledger and write
//! to a target must get exactly one answer while the leadership that asked for it lasts, and none afterwards.
//!
//! Under `--dry-run` it leads too, but answers its own stores and writes, records no Events, and ends each reload at
//! its write.
//!
//! # Time
//!
//! The engine reads no clock. Every call that may need the time is given it.
//!
//! # How it works
//!
//! It compares states and does not react to events. An event marks workloads to resolve again, a resolution marks its
//! target to decide again, and a step works both off. So a lost, late or repeated event changes nothing. Of an
//! event itself it keeps only what no state shows: when it came, and that an object was deleted.

mod agenda;
mod deploy_writes;
mod gather;
mod helm_histories;
mod leadership;
mod messages;
mod other_rollouts;
mod pacing;
mod pods;
mod queries;
mod readings;
mod requests;
mod storage;
mod targets;
mod timers;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
pub use messages::{
    Answer, Effect, EventKind, HelmQuery, Notice, Operation, PodWatch, Refusal, RefusalKind, ServerQuery, Summary,
    WriteRequest,
};

use self::{
    agenda::{Agenda, Job},
    deploy_writes::RecentDeploys,
    leadership::{EngineRefs, Leadership},
};

use crate::{
    config::{mapping::Catalog, policy::Policies, settings::Settings},
    decide::{Arrival, MilestoneKind},
    index::{PodList, Topic, WatchEvent, WatchId, WatchItem},
    ledger::{Entry, Ledger, Part},
    model::{ObjectKey, Reason, Status, later},
    plan::{
        Cluster, Outcome, TargetKey,
        cache::{ResolvedWorkload, Resolver, WatchChange},
    },
};

/// About how many sources one step works through, before events and answers get their turn.
const SOURCES_A_STEP: usize = 2000;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub struct Engine {
    resolver: Resolver,
    /// What Helm and Argo CD have just written.
    deploys: RecentDeploys,
    agenda: Agenda,
    startup: Startup,
    /// `None` on a standby.
    leadership: Option<Leadership>,
    effects: Vec<Effect>,
    random: fastrand::Rng,
}

/// What a leading engine may do to the cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Lead,
    DryRun,
}

#[derive(Clone, Copy, PartialEq)]
enum Startup {
    /// The first lists are still coming in, so an object that the index lacks may well exist. Nothing is resolved.
    Listing,
    /// Each sweep drops the watches that nothing needs, and the entries of workloads that have long gone.
    Running { next_sweep: Timestamp },
}

impl Engine {
    /// `seed` must differ between processes, since stamps come from it.
    pub fn new(settings: Arc<Settings>, catalog: Catalog, seed: u64, now: Timestamp) -> Self {
        Self {
            resolver: Resolver::new(settings, catalog, now),
            deploys: RecentDeploys::default(),
            agenda: Agenda::default(),
            startup: Startup::Listing,
            leadership: None,
            effects: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Starts to act, from this ledger. `last_led` is the API server's date of when a leader last ran, which is the
    /// earliest that a write can have gone unseen.
    pub fn lead(&mut self, ledger: Ledger, last_led: Option<Timestamp>, now: Timestamp) {
        let mode = if self.cluster().settings.reloads.dry_run { Mode::DryRun } else { Mode::Lead };
        self.resolver.set_time(now);

        self.leadership = Some(Leadership::new(mode, ledger, last_led, &self.resolver.cluster(), self.random.fork()));
        self.resolver.outdate_all();
        self.plan_resolutions();
    }

    /// Stops acting. Answers to the requests that are still under way must not be passed in afterwards.
    pub fn stand_by(&mut self) {
        self.leadership = None;
    }

    pub fn set_catalog(&mut self, catalog: Catalog) {
        self.resolver.set_catalog(catalog);
        self.plan_resolutions();
    }

    pub fn set_policies(&mut self, policies: Policies) {
        self.resolver.set_policies(policies);
        self.plan_resolutions();
    }

    pub fn watched(&mut self, id: &WatchId, event: WatchEvent, now: Timestamp) {
        let index = self.resolver.cluster().index;
        let Some((_, health)) = index.watch(id) else { return };
        let arrival = Arrival::of(&event, health, now);
        if let WatchEvent::Applied(item) = &event
            && !health.is_listing()
        {
            self.deploys.note(item, index, now);
        }
        if let (WatchEvent::Deleted(WatchItem::Object(object)), Some(leadership)) = (&event, &mut self.leadership) {
            leadership.deleted(object, index, self.resolver.outcome(&object.key));
        }
        if let (WatchEvent::Rewound, Some(leadership)) = (&event, &mut self.leadership) {
            self.effects.extend(leadership.readings.read_again(id, index));
        }
        for topic in self.resolver.watched(id, event, now) {
            if let (Topic::Source(source), Some(leadership)) = (topic, &mut self.leadership) {
                // The watch shows only metadata, so the source's data has to be read again.
                leadership.readings.changed(&source, arrival, self.resolver.cluster().index);
            }
        }
        self.plan_resolutions();
    }

    pub fn answered(&mut self, answer: Answer, now: Timestamp) {
        self.resolver.set_time(now);
        let listed = self.as_leader(|leadership, engine| leadership.answered(engine, answer));
        for workload in listed.unwrap_or_default() {
            self.pods_listed(&workload);
        }
        self.plan_resolutions();
    }

    /// Stores a part of the ledger again, after someone else has deleted or edited it.
    pub fn rewrite(&mut self, part: Part) {
        if let Some(leadership) = &mut self.leadership {
            leadership.storage.ledger.rewrite(part);
        }
    }

    /// Does what is due, or a fair share of it. [`Self::next_step`] says when there is more.
    pub fn step(&mut self, now: Timestamp) -> Vec<Effect> {
        self.resolver.set_time(now);
        let is_sweep_due = match self.startup {
            Startup::Listing => self.resolver.is_settled(),
            Startup::Running { next_sweep } => next_sweep <= now,
        };
        if is_sweep_due {
            self.startup = Startup::Running { next_sweep: later(now, SWEEP_EVERY) };
            self.deploys.sweep(now);
            self.resolver.sweep();
            self.plan_resolutions();
            self.as_leader(Leadership::sweep);
        }
        if self.startup != Startup::Listing {
            self.run_jobs(now);
            self.as_leader(Leadership::finish_step);
        }
        self.take_effects()
    }

    /// When [`Self::step`] has something to do even if nothing happens.
    pub fn next_step(&self) -> Option<Timestamp> {
        let Startup::Running { next_sweep } = self.startup else { return None };
        let as_leader = self.leadership.as_ref().and_then(Leadership::next_due);
        [Some(next_sweep), self.agenda.next_due(self.cluster().now), as_leader].into_iter().flatten().min()
    }

    /// Before a clean stop: the next requests for what the ledger has not stored. Answer them, and call it
    /// again until it gives none.
    pub fn last_stores(&mut self, now: Timestamp) -> Vec<Effect> {
        let Some(storage) = self.leadership.as_mut().map(|leadership| &mut leadership.storage) else {
            return Vec::new();
        };
        storage.ledger.catch_up();
        storage.hurry(now);
        let stores: Vec<Effect> = std::iter::from_fn(|| storage.next(now)).map(Effect::Store).collect();
        stores.into_iter().filter_map(|store| self.for_driver(store)).collect()
    }

    pub fn cluster(&self) -> Cluster<'_> {
        self.resolver.cluster()
    }

    /// Puts the workloads that the resolver found outdated on the agenda.
    fn plan_resolutions(&mut self) {
        self.agenda.resolve(&self.resolver.take_outdated());
    }

    fn run_jobs(&mut self, now: Timestamp) {
        let mut sources = 0;
        while sources < SOURCES_A_STEP {
            // A target that has just been given a slot under `--max-concurrent-rollouts` goes before the agenda.
            let given_a_slot = self.leadership.as_mut().and_then(Leadership::next_in_turn);
            sources += 1 + match given_a_slot.map(Job::Decide).or_else(|| self.agenda.next(now)) {
                Some(Job::Resolve(workload)) => self.resolve(&workload),
                Some(Job::Decide(target)) => self.decide(&target),
                None => return,
            };
        }
    }

    /// Resolves a workload again, and starts what follows from that. Returns the work done, counted in sources.
    fn resolve(&mut self, key: &ObjectKey) -> usize {
        let object = self.cluster().index.object(key);
        let entry = self.ledger().and_then(|ledger| ledger.get(key));
        // The entry remembers what the index cannot show, such as the sources of an earlier template.
        let mut resolution = self.resolver.plan(key, &gather::past(object, entry));
        let work = resolution.as_ref().map_or(0, |resolution| resolution.usage.work());
        if let Some(resolution) = &mut resolution {
            let listing =
                self.leadership.as_ref().zip(object).and_then(|(it, object)| it.listings.get(key, &object.uid));
            if let (Outcome::NeedsPods, Some(error)) = (&resolution.outcome, listing.and_then(|it| it.error.as_ref())) {
                let status = Status::new(Reason::PodsUnreadable, format!("cannot list its pods: {error}"));
                let target = TargetKey::without_path(key.clone());
                resolution.outcome = Outcome::Blocked { target, status, is_opted_in: true };
            }
            let retry = if let Outcome::Waiting(until) = resolution.outcome { until } else { None };
            self.agenda.schedule(Job::Resolve(key.clone()), retry);
        }
        let replaced = self.resolver.adopt(key, resolution);
        self.plan_resolutions();
        self.agenda.decide(&replaced.target);
        self.agenda.decide(self.resolver.workloads().get(key).and_then(ResolvedWorkload::target));
        self.as_leader(|leadership, engine| leadership.resolved(engine, key, replaced.dropped));
        work
    }

    /// Decides a target again. Returns the work done, counted in sources.
    fn decide(&mut self, target: &TargetKey) -> usize {
        // A target's turn can come while its workloads still wait to be resolved, so those go first.
        for member in self.resolver.workloads().members(target).to_vec() {
            if self.agenda.take(&Job::Resolve(member.clone())) {
                self.resolve(&member);
            }
        }
        self.as_leader(|leadership, engine| leadership.decide(engine, target));
        let mut work = 0;
        for member in self.resolver.workloads().members(target) {
            let versions =
                self.ledger().and_then(|ledger| ledger.get(member)).into_iter().flat_map(Entry::data_versions);
            let keys: usize = versions.map(|version| version.digests.len()).sum();
            // Comparing a source costs about as much as comparing four keys.
            work += self.resolver.workloads().get(member).map_or(0, |it| it.candidates().len()) + keys / 4;
        }
        work
    }

    /// A workload's pods have been listed, or the list has failed.
    fn pods_listed(&mut self, key: &ObjectKey) {
        let Some((object, leadership)) = self.cluster().index.object(key).zip(self.leadership.as_ref()) else { return };
        // A workload without a pod template, such as a StrimziPodSet, learns its sources from its pods.
        if object.workload.as_ref().is_some_and(|workload| workload.has_bare_pods()) {
            if let Some(snapshot) = leadership.listings.get(key, &object.uid).and_then(|it| it.snapshot.as_ref()) {
                self.resolver.learn_pods(key, &snapshot.pods);
            }
            self.agenda.resolve([key]);
        }
        self.agenda.decide(self.resolver.workloads().get(key).and_then(ResolvedWorkload::target));
    }

    /// Runs a method of the leadership, and lends it the rest of the engine. A standby does nothing.
    fn as_leader<T>(&mut self, run: impl FnOnce(&mut Leadership, &mut EngineRefs<'_>) -> T) -> Option<T> {
        let mut engine = EngineRefs {
            cluster: self.resolver.cluster(),
            workloads: self.resolver.workloads(),
            deploys: &self.deploys,
            agenda: &mut self.agenda,
            effects: &mut self.effects,
        };
        Some(run(self.leadership.as_mut()?, &mut engine))
    }

    fn take_effects(&mut self) -> Vec<Effect> {
        let mut effects = Vec::new();
        for change in self.resolver.take_watch_changes() {
            effects.push(match change {
                WatchChange::Start(id, role) => Effect::Watch(id, role),
                WatchChange::Stop(id) => Effect::Unwatch(id),
            });
        }
        for effect in std::mem::take(&mut self.effects) {
            effects.extend(self.for_driver(effect));
        }
        effects
    }

    /// Gives the effect that the driver is to carry out, if any. The engine answers or drops the others.
    fn for_driver(&mut self, effect: Effect) -> Option<Effect> {
        let now = self.cluster().now;
        match effect {
            Effect::ListPods(query) if query.is_empty() => {
                self.answered(Answer::Pods(query, Ok(PodList::default())), now)
            }
            effect if self.mode() != Some(Mode::DryRun) => return Some(effect),
            // A dry run reads as a leader does, and goes on as if its writes had succeeded.
            Effect::Watch(..)
            | Effect::Unwatch(_)
            | Effect::Read(..)
            | Effect::ReadHelm(..)
            | Effect::ListPods(_)
            | Effect::WatchPods(_)
            | Effect::UnwatchPods(_)
            | Effect::FindServers(_) => return Some(effect),
            Effect::Store(store) => self.answered(Answer::Stored(store.part, Ok(())), now),
            Effect::Write(request) => {
                self.as_leader(|leadership, engine| leadership.pretend_written(engine, &request.target));
                return Some(Effect::Describe(request));
            }
            Effect::Tell(notice) if notice.kind == EventKind::Milestone(MilestoneKind::Started) => {}
            Effect::Tell(_) => return Some(effect),
            Effect::Record(_) | Effect::FinishJob(_) | Effect::Describe(_) => {}
        }
        None
    }
}
