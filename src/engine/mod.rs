//! The controller without its I/O: events and answers go in, effects come out.
//!
//! It compares states and does not react to events. An event marks workloads to resolve again, a resolution marks its
//! target to decide again, and [`Engine::step`] works both off. The controller, `--dry-run`, the commands and the
//! simulation all drive this one machine.

mod agenda;
mod events;
mod gather;
mod leadership;
mod messages;
mod mode;
mod pod_listings;
mod queries;
mod readings;
mod releases;
mod requests;
mod resolving;
mod slots;
mod stages;
mod storage;
mod targets;
mod timers;
mod watches;
mod workloads;

pub use messages::{Answer, Effect, News, Operation, Order, Refusal, Report, Summary};
pub use mode::Mode;
pub use watches::enabled;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use self::{
    agenda::{Agenda, Job},
    gather::LeadershipStart,
    leadership::{EngineRefs, Leadership},
    mode::Disposition,
    watches::Watches,
    workloads::{ResolvedWorkload, Workloads},
};
use crate::{
    decide::Arrival,
    index::{Index, PodList, Role, Template, WatchId},
    ledger::{Entry, Ledger, Part},
    mapping::Catalog,
    model::{ObjectKey, later},
    policy::Policies,
    resolve::{Budgets, Cluster, Outcome},
    settings::Settings,
};

/// About how many sources one step works through, before events and answers get their turn.
const STEP: usize = 4000;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// What every decision reads, apart from the engine's other fields so that those can change meanwhile.
struct Inputs {
    settings: Arc<Settings>,
    catalog: Catalog,
    policies: Policies,
    index: Index,
    now: Timestamp,
}

impl Inputs {
    fn cluster(&self) -> Cluster<'_> {
        let Self { settings, catalog, policies, index, now } = self;
        Cluster { index, catalog, policies, settings, now: *now }
    }
}

pub struct Engine {
    inputs: Inputs,
    random: fastrand::Rng,
    watches: Watches,
    budgets: Budgets,
    workloads: Workloads,
    agenda: Agenda,
    /// `None` until the first watches have settled. Before that, an object that is not in the index may well exist.
    next_sweep: Option<Timestamp>,
    /// `None` on a standby, which only watches.
    leadership: Option<Leadership>,
    effects: Vec<Effect>,
}

impl Engine {
    /// `seed` must differ between processes, since stamps come from it.
    pub fn new(settings: Arc<Settings>, catalog: Catalog, seed: u64, now: Timestamp) -> Self {
        let (index, watches, budgets, workloads, agenda, effects) = Default::default();
        let (random, next_sweep, leadership) = (fastrand::Rng::with_seed(seed), None, None);
        let inputs = Inputs { settings, catalog: Catalog::default(), policies: Policies::default(), index, now };
        let mut engine = Self { inputs, random, watches, budgets, workloads, agenda, next_sweep, leadership, effects };
        engine.set_catalog(catalog);
        engine
    }

    /// Starts to act, from this ledger. `last_led` is the API server's date of when a leader last ran.
    pub fn lead(&mut self, ledger: Ledger, last_led: Option<Timestamp>, now: Timestamp) {
        self.begin(if self.inputs.settings.reloads.dry_run { Mode::DryRun } else { Mode::Lead }, ledger, last_led, now);
    }

    /// Decides from the controller's ledger, and acts on nothing. A later call brings a newer ledger.
    pub fn look_on(&mut self, ledger: Ledger, last_led: Option<Timestamp>, now: Timestamp) {
        let earlier =
            self.leadership.take().filter(|leadership| leadership.storage.ledger.key().id() == ledger.key().id());
        self.begin(Mode::LookOn, ledger, last_led, now);
        if let Some((leadership, earlier)) = self.leadership.as_mut().zip(earlier) {
            leadership.readings = earlier.readings;
        }
    }

    fn begin(&mut self, mode: Mode, ledger: Ledger, last_led: Option<Timestamp>, now: Timestamp) {
        self.stand_by();
        let start = LeadershipStart { began: now, last_led };
        self.leadership = Some(Leadership::new(mode, ledger, start, &self.inputs.settings.reloads, self.random.fork()));
        self.agenda.resolve(self.workloads.keys());
    }

    /// Answers to the effects of the term that ends must not be passed in afterwards.
    pub fn stand_by(&mut self) {
        self.leadership = None;
        self.workloads.judge_all(|_| false);
    }

    /// `None` on a standby.
    pub fn mode(&self) -> Option<Mode> {
        self.leadership.as_ref().map(|leadership| leadership.mode)
    }

    pub fn set_catalog(&mut self, mut catalog: Catalog) {
        catalog.retain(|mapping| enabled(&self.inputs.settings, mapping));
        self.inputs.catalog = catalog;
        self.update_watches();
        self.agenda.resolve(self.workloads.keys());
    }

    pub fn set_policies(&mut self, policies: Policies) {
        self.inputs.policies = policies;
        self.agenda.resolve(self.workloads.keys());
    }

    fn update_watches(&mut self) {
        let wanted = self.watches.wanted(&self.cluster());
        let unwanted = self.inputs.index.watches().map(|(id, ..)| id).filter(|id| !wanted.contains_key(id));
        for id in unwanted.cloned().collect::<Vec<_>>() {
            let topics = self.inputs.index.remove_watch(&id);
            self.changed(topics, Arrival::default());
            self.effects.push(Effect::Unwatch(id));
        }
        wanted.into_iter().for_each(|(id, role)| self.watch(id, role));
    }

    /// A changed mapping needs a fresh list, because objects are cut down to what their mapping reads.
    fn watch(&mut self, id: WatchId, role: Role) {
        if self.inputs.index.watch(&id).is_none_or(|(current, _)| *current != role) {
            self.inputs.index.add_watch(id.clone(), role.clone());
            self.effects.push(Effect::Watch(id, role));
        }
    }

    pub fn answered(&mut self, answer: Answer, now: Timestamp) {
        self.inputs.now = now;
        for key in self.as_leader(|leadership, engine| leadership.answered(engine, answer)).unwrap_or_default() {
            let Some(object) = self.inputs.index.object(&key) else { continue };
            if object.workload.as_ref().is_some_and(|workload| workload.has_bare_pods()) {
                let listing =
                    self.leadership.as_ref().and_then(|leadership| leadership.listings.get(&key, &object.uid));
                let template = listing.and_then(|listing| Template::of_newest(&listing.snapshot.as_ref()?.pods));
                template.into_iter().for_each(|template| self.inputs.index.learn_template(&key, template));
                self.agenda.resolve([&key]);
            }
            self.agenda.decide(self.workloads.get(&key).and_then(ResolvedWorkload::target));
        }
    }

    fn as_leader<T>(&mut self, run: impl FnOnce(&mut Leadership, &mut EngineRefs<'_>) -> T) -> Option<T> {
        let cluster = self.inputs.cluster();
        let mut engine = EngineRefs {
            cluster,
            workloads: &mut self.workloads,
            agenda: &mut self.agenda,
            effects: &mut self.effects,
        };
        Some(run(self.leadership.as_mut()?, &mut engine))
    }

    /// Does what is due, or a fair share of it. [`Self::next_step`] says when there is more.
    pub fn step(&mut self, now: Timestamp) -> Vec<Effect> {
        self.inputs.now = now;
        if self.next_sweep.is_some_and(|due| due <= now) {
            self.sweep();
        }
        self.next_sweep = self.next_sweep.or_else(|| self.is_settled().then(|| later(now, SWEEP_EVERY)));
        if self.next_sweep.is_some() {
            let mut spent = 0;
            while spent < STEP
                && let Some(job) = self
                    .leadership
                    .as_mut()
                    .and_then(Leadership::next_in_turn)
                    .map(Job::Decide)
                    .or_else(|| self.agenda.next(now))
            {
                spent += 1 + self.run(&job);
            }
            self.as_leader(|leadership, engine| {
                let index = engine.cluster.index;
                leadership.finish_step(engine, || is_settled(index));
            });
        }
        std::mem::take(&mut self.effects).into_iter().filter_map(|effect| self.admit(effect)).collect()
    }

    /// Gives its cost.
    fn run(&mut self, job: &Job) -> usize {
        match job {
            Job::Resolve(key) => self.resolve(key).work(),
            Job::Decide(target) => {
                // Its turn can come before theirs: with a free slot, or as a cluster-scoped owner.
                for member in self.workloads.members(target).to_vec() {
                    if self.agenda.take(&Job::Resolve(member.clone())) {
                        self.resolve(&member);
                    }
                }
                self.as_leader(|leadership, engine| leadership.decide(engine, target));
                self.workloads.members(target).iter().map(|member| self.cost(member)).sum()
            }
        }
    }

    /// Roughly what deciding it takes, counted in sources.
    fn cost(&self, workload: &ObjectKey) -> usize {
        let versions = self.ledger().and_then(|ledger| ledger.get(workload)).into_iter().flat_map(Entry::versions);
        let keys: usize = versions.map(|version| version.digests.len()).sum();
        self.workloads.get(workload).map_or(0, |resolved| resolved.candidates().len()) + keys / 4
    }

    /// What the mode makes of an effect.
    fn admit(&mut self, effect: Effect) -> Option<Effect> {
        match (self.mode().map_or(Disposition::CarriedOut, |mode| mode.disposition(&effect)), effect) {
            // A CronJob has no pods of its own.
            (_, Effect::ListPods(query)) if query.subjects.is_empty() => {
                self.answered(Answer::Pods(query, Ok(PodList::default())), self.inputs.now);
            }
            (Disposition::CarriedOut, effect) => return Some(effect),
            (Disposition::Pretended, Effect::Store(store)) => {
                self.answered(Answer::Stored(store.part, Ok(())), self.inputs.now)
            }
            (Disposition::Pretended, Effect::Write(request)) => {
                self.as_leader(|leadership, engine| leadership.pretend_written(engine, &request.target));
                return Some(Effect::Describe(request));
            }
            (Disposition::Pretended | Disposition::Dropped, _) => {}
        }
        None
    }

    fn sweep(&mut self) {
        self.next_sweep = Some(later(self.inputs.now, SWEEP_EVERY));
        let named = self
            .workloads
            .iter()
            .flat_map(|(key, resolved)| resolved.owner_kinds.iter().map(|kind| (&key.namespace, kind)));
        let freed = self.watches.sweep(named);
        self.agenda.resolve(self.workloads.keys().filter(|key| freed.contains(&key.namespace)));
        self.update_watches();
        self.as_leader(Leadership::sweep);
        if self
            .leadership
            .as_ref()
            .is_some_and(|leadership| later(leadership.start.began, SWEEP_EVERY / 2) < self.inputs.now)
        {
            // An opt-in that stays out of sight this long is a new one when it shows (rule 1).
            self.workloads.judge_all(|resolved| resolved.judged || matches!(resolved.outcome, Outcome::Blocked(..)));
        }
    }

    /// When [`Self::step`] has something to do even if nothing happens.
    pub fn next_step(&self) -> Option<Timestamp> {
        let leadership = self.leadership.as_ref().and_then(Leadership::next_due);
        [Some(self.next_sweep?), self.agenda.next_due(self.inputs.now), leadership].into_iter().flatten().min()
    }

    /// For a part of the ledger that someone else has deleted or edited.
    pub fn rewrite(&mut self, part: Part) {
        self.leadership.iter_mut().for_each(|leadership| leadership.storage.ledger.rewrite(part));
    }

    /// Before a clean stop: the next request for what the ledger has not stored.
    pub fn last_stores(&mut self, now: Timestamp) -> Vec<Effect> {
        let Some(storage) = self.leadership.as_mut().map(|leadership| &mut leadership.storage) else {
            return Vec::new();
        };
        storage.ledger.catch_up();
        storage.hurry(now);
        let stores: Vec<Effect> = std::iter::from_fn(|| storage.next(now)).map(Effect::Store).collect();
        stores.into_iter().filter_map(|store| self.admit(store)).collect()
    }

    pub fn cluster(&self) -> Cluster<'_> {
        self.inputs.cluster()
    }
}

fn is_settled(index: &Index) -> bool {
    index.watches().all(|(_, _, health)| health.is_settled())
}
