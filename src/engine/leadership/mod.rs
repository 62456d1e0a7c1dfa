//! What the engine keeps only while it leads: the ledger, the sources' data, the pods, and what orders the targets.

mod deciding;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Mode,
    agenda::{Agenda, Job},
    deploy_writes::RecentDeploys,
    helm_histories::HelmHistories,
    messages::{Answer, Effect, EventKind, Notice},
    pacing::{failure_limit::FailureLimit, servers::LookupContext, slots::Slots, stages::Stages, trials::Trials},
    pods::PodListings,
    readings::Readings,
    storage::Storage,
    targets::TargetState,
    timers::Timers,
};
use crate::{
    config::annotation,
    index::{Index, Object, PodQuery, QueriedWorkload},
    ledger::{Data, Entry, Ledger, Reload},
    model::{ObjectKey, Reason, SourceKey, Status, later},
    plan::{
        Cluster, Invalid, Outcome, RestartMethod, TargetKey,
        cache::{ResolvedWorkload, Workloads},
        is_in_scope,
    },
};

/// A Job's suspended copy that outlives this has been abandoned.
const JOB_SWAP: Duration = Duration::from_secs(3);
/// How long the first lists of pods wait for the watches of owners, which more workloads may depend on.
const WAIT_FOR_OWNERS: Duration = Duration::from_secs(5);
/// How long reports give way to the first record.
const RECORDING_FIRST: Duration = Duration::from_secs(5);
/// A decision goes through every pod, so the events of a large workload gather for longer.
const PAUSE_A_POD: Duration = Duration::from_millis(1);
const JOB_SWAP_RETRY: Duration = Duration::from_secs(10);

pub(super) struct Leadership {
    pub mode: Mode,
    began: Timestamp,

    pub storage: Storage,
    pub readings: Readings,
    pub listings: PodListings,
    pub targets: BTreeMap<TargetKey, Box<TargetState>>,
    pub decided: BTreeSet<Arc<str>>,
    slots: Slots,
    trials: Trials,
    limit: FailureLimit,
    stages: Stages,
    helm: HelmHistories,
    /// The targets whose stamp waits for the ledger.
    unstored: BTreeSet<TargetKey>,
    /// Sources that some workload has stopped reading.
    dropped: BTreeSet<SourceKey>,
    job_copies: Timers<ObjectKey>,
    reported: BTreeSet<Invalid>,
    random: fastrand::Rng,
}

/// The parts of the engine that outlast a leadership.
pub(super) struct EngineRefs<'a> {
    pub cluster: Cluster<'a>,
    pub workloads: &'a Workloads,
    pub deploys: &'a RecentDeploys,
    pub agenda: &'a mut Agenda,
    pub effects: &'a mut Vec<Effect>,
}

impl Leadership {
    pub fn new(
        mode: Mode,
        ledger: Ledger,
        last_led: Option<Timestamp>,
        cluster: &Cluster<'_>,
        random: fastrand::Rng,
    ) -> Self {
        let settings = &cluster.settings.reloads;
        let reloading = ledger.entries().filter(|(_, entry)| entry.reload.is_some()).map(|(key, _)| key);
        Self {
            mode,
            began: cluster.now,
            slots: Slots::new(settings, reloading),
            readings: Readings::new(ledger.key().clone(), last_led),
            trials: Trials::new(settings, &ledger, cluster.now),
            storage: Storage::new(ledger),
            limit: FailureLimit::new(settings),
            stages: Stages::default(),
            helm: HelmHistories::default(),
            listings: PodListings::default(),
            targets: BTreeMap::new(),
            decided: BTreeSet::new(),
            unstored: BTreeSet::new(),
            dropped: BTreeSet::new(),
            job_copies: Timers::default(),
            reported: BTreeSet::new(),
            random,
        }
    }

    fn reload_of(&self, members: &[ObjectKey]) -> Option<&Reload> {
        members.iter().find_map(|member| self.storage.ledger.get(member)?.reload.as_deref())
    }

    /// Changes the workload's entry, if it has one. No caller adds enough to take the entry past its limit.
    fn amend(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.storage.ledger.get(key).cloned() {
            change(&mut entry);
            let _ = self.storage.ledger.put(vec![(key, entry)]);
        }
    }

    /// Pods that go with their workload leave nothing to remember: its successor is a new one.
    pub fn deleted(&mut self, object: &Object, index: &Index, outcome: Option<&Outcome>) {
        let key = &object.key;
        let is_ours = matches!(outcome, Some(Outcome::Planned(plan)) if plan.method == Ok(RestartMethod::RecreateJob));
        // Pods that are orphaned go on running, so their entry has to stay for the workload's successor.
        if object.orphans || index.object(key).is_some_and(|known| known.orphans) {
            self.amend(key, |entry| entry.adopts = true);
        } else if !is_ours && self.reload_of(std::slice::from_ref(key)).is_none() {
            self.storage.ledger.remove(key);
        }
    }

    /// Starts what a workload's new resolution needs.
    pub fn resolved(&mut self, engine: &mut EngineRefs<'_>, key: &ObjectKey, dropped: Vec<SourceKey>) {
        self.dropped.extend(dropped);
        self.decided.insert(key.namespace.clone());
        if engine.workloads.get(key).and_then(ResolvedWorkload::target).is_none() {
            engine.agenda.decide(&self.stages.release(key));
        }
        let index = engine.cluster.index;
        let Some((resolved, object)) = engine.workloads.get(key).zip(index.object(key)) else {
            return self.listings.forget(key);
        };
        if object.annotations.get(annotation::REPLACES).is_some() && &*key.kind.kind == "Job" {
            self.job_copies.by(key.clone(), later(engine.cluster.now, JOB_SWAP));
        }
        for invalid in resolved.invalid.iter().filter(|invalid| self.reported.insert((*invalid).clone())) {
            let namespace = index.namespace(&invalid.object.name).map(|namespace| &namespace.uid);
            let uid =
                index.object(&invalid.object).map(|object| &object.uid).or(namespace).cloned().unwrap_or_default();
            let status = Status::new(Reason::InvalidAnnotation, &invalid.message);
            emit(
                engine.effects,
                Notice { object: invalid.object.clone(), uid, kind: EventKind::Invalid, status, causes: Vec::new() },
            );
        }
        let ledger = &mut self.storage.ledger;
        match &resolved.outcome {
            Outcome::Planned(_) => {
                let entry = ledger.get(key);
                for source in resolved.read() {
                    let data = entry.and_then(|entry| entry.record(source)).map(|record| &record.data);
                    let recorded = if let Some(Data::Present(version)) = data { Some(version) } else { None };
                    let recorded =
                        recorded.filter(|version| version.suffices(engine.cluster.settings.reloads.certificates));
                    engine.effects.extend(self.readings.want(&source.within(&key.namespace), recorded, index));
                }
            }
            Outcome::NeedsPods | Outcome::Blocked { is_opted_in: true, .. } => {
                self.listings.want(key, &object.uid, template_listing(object));
            }
            Outcome::Ignored(_) => {
                ledger.remove(key);
                self.listings.forget(key);
            }
            Outcome::Waiting(_) | Outcome::Blocked { .. } => self.listings.want(key, &object.uid, None),
        }
        if !matches!(resolved.outcome, Outcome::Planned(_)) {
            self.listings.unfollow(key);
        }
    }

    /// Gives the workloads whose pods have been listed.
    pub fn answered(&mut self, engine: &mut EngineRefs<'_>, answer: Answer) -> BTreeSet<ObjectKey> {
        let (index, now) = (engine.cluster.index, engine.cluster.now);
        match answer {
            Answer::Pods(query, result) => return self.listings.answered(&query, result, index, now),
            Answer::Pod(serial, event) => {
                for (workload, pods) in self.listings.watched(serial, *event, now) {
                    if let Some(target) = engine.workloads.get(&workload).and_then(ResolvedWorkload::target) {
                        let pause = PAUSE_A_POD * u32::try_from(pods).unwrap_or(u32::MAX);
                        engine.agenda.schedule_by(Job::Decide(target.clone()), later(now, pause));
                    }
                }
            }
            Answer::PodWatchEnded(watch, refusal) => self.listings.watch_ended(&watch, &refusal, now),
            Answer::Read(source, result) => {
                self.readings.answered(&source, result, index, now);
                let is_ready = |target: &&TargetKey| {
                    let unread = self.targets.get(*target).and_then(|target| target.unread.as_deref());
                    unread.is_none_or(|unread| !self.readings.is_first_under_way(unread))
                };
                engine
                    .agenda
                    .decide(engine.workloads.readers(&source).filter_map(ResolvedWorkload::target).filter(is_ready));
                if engine.workloads.readers(&source).next().is_some() {
                    engine.effects.extend(self.readings.want(&source, None, index));
                } else {
                    self.dropped.insert(source);
                }
            }
            Answer::Servers(query, result) => self.trials.answered(query, result, now),
            Answer::Helm(query, history) => engine.agenda.decide(&self.helm.answered(&query, history)),
            Answer::Stored(part, result) => {
                self.storage.answered(part, result, now);
                let is_answered =
                    |target: &&TargetKey| self.storage.has_stamps(engine.workloads.members(target)) != Ok(false);
                engine.agenda.decide(self.unstored.iter().filter(is_answered));
            }
            Answer::Written(key, result) => {
                if let Some(writes) = self.targets.get_mut(&key).and_then(|target| target.in_flight()) {
                    writes.answered(result, self.random.f64(), now);
                }
                engine.agenda.decide([&key]);
            }
        }
        BTreeSet::new()
    }

    /// In a dry run nothing will come of a write, so its reload ends there.
    pub fn pretend_written(&mut self, engine: &mut EngineRefs<'_>, key: &TargetKey) {
        for member in engine.workloads.members(key) {
            self.amend(member, |entry| {
                (entry.reload, entry.suspects, entry.reloading, entry.self_writes) = Default::default()
            });
        }
        self.answered(engine, Answer::Written(key.clone(), Ok(0)));
    }

    /// While it records the workloads, each would be reported as pending. A slow namespace must not prolong that.
    pub fn is_starting(&self, now: Timestamp) -> bool {
        !self.storage.has_noted_first_record() && now < later(self.began, RECORDING_FIRST)
    }

    fn has_recorded_every_workload(&self, engine: &EngineRefs<'_>) -> bool {
        // A workload with a change has a record already, and it may ask for one list of pods after another.
        let has_change = |key| self.storage.ledger.get(key).is_some_and(|entry| entry.stale_since().is_some());
        engine.agenda.is_idle()
            && engine.cluster.index.is_settled()
            && self.readings.have_all_been_read()
            && self.listings.waiting(engine.cluster.now).all(has_change)
    }

    pub fn next_in_turn(&mut self) -> Option<TargetKey> {
        self.slots.next_in_turn()
    }

    /// Does what has waited for the decisions, and sends the requests that are due.
    pub fn finish_step(&mut self, engine: &mut EngineRefs<'_>) {
        let (index, now) = (engine.cluster.index, engine.cluster.now);
        for source in self.dropped.extract_if(.., |source| engine.agenda.is_idle_in(&source.namespace)) {
            if engine.workloads.readers(&source).next().is_none() {
                self.readings.forget(&source);
            }
        }
        let is_uncounted = |key: &ObjectKey| match engine.workloads.get(key).and_then(ResolvedWorkload::target) {
            Some(target) => !self.targets.contains_key(target),
            None => !engine.agenda.is_idle_in(&key.namespace) || !index.is_settled(),
        };
        let deferred = self.slots.keep_uncounted(is_uncounted);
        engine.agenda.decide(&deferred);
        self.review_trials(engine);
        if !self.storage.has_noted_first_record() && self.has_recorded_every_workload(engine) {
            self.storage.note_first_record(now);
        }

        engine.effects.extend(self.storage.begin(now).into_iter().map(Effect::Store));
        self.readings.retry(index, now, engine.effects);
        // At the start every workload asks for its pods, as its reads come in. One list is to serve the namespace.
        let is_starting = !self.storage.has_noted_first_record();
        let awaits_owners = !index.is_settled() && now < later(self.began, WAIT_FOR_OWNERS);
        let is_early = |namespace: &Arc<str>| {
            is_starting
                && (awaits_owners
                    || !engine.agenda.is_idle_in(namespace)
                    || !self.readings.have_all_been_read_in(namespace))
        };
        self.listings.review_watches(engine.cluster.settings, now, engine.effects);
        while let Some((namespace, workloads)) = self.listings.next(is_early, now) {
            let entries = workloads.iter().filter_map(|key| self.storage.ledger.get(key));
            let cached = entries.flat_map(Entry::cached).map(|record| record.source.clone()).collect();
            let subjects = workloads.iter().filter_map(|key| QueriedWorkload::of(index.object(key)?)).collect();
            engine.effects.push(Effect::ListPods(PodQuery { namespace, subjects, cached }));
        }
        while let Some(key) = self.job_copies.pop_due(now) {
            if index.object(&key).is_some() {
                self.job_copies.by(key.clone(), later(now, JOB_SWAP_RETRY));
                if is_in_scope(&engine.cluster, &key.namespace) {
                    engine.effects.push(Effect::FinishJob(key));
                }
            }
        }
    }

    /// A namespace's canary is chosen once each of its targets has been decided with the data at hand.
    fn review_trials(&mut self, engine: &mut EngineRefs<'_>) {
        let (index, workloads, agenda) = (engine.cluster.index, engine.workloads, &*engine.agenda);
        let is_decided = |namespace: &Arc<str>, ledger: &Ledger| {
            // A workload has no target until its owner's kind has been listed.
            let is_unresolved = |(key, entry): (&ObjectKey, &Entry)| {
                entry.stale_since().is_some()
                    && workloads.get(key).is_some_and(|it| matches!(it.outcome, Outcome::Waiting(_)))
            };
            agenda.is_idle_in(namespace)
                && agenda.is_idle_in("")
                && self.readings.have_all_been_read_in(namespace)
                && (index.is_settled() || !ledger.entries_in(namespace).any(is_unresolved))
        };
        let (listings, now) = (&self.listings, engine.cluster.now);
        let mut context = LookupContext { index, workloads, listings, effects: engine.effects, now };
        let changed = self.trials.review(is_decided, &mut self.storage.ledger, &mut context);
        engine.agenda.decide(&changed);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        [
            self.storage.next_due(),
            self.readings.next_due(),
            self.listings.next_due(),
            self.trials.next_due(),
            self.job_copies.next(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn sweep(&mut self, engine: &mut EngineRefs<'_>) {
        let index = engine.cluster.index;
        let is_absent = |key: &ObjectKey| {
            index.object(key).is_none() && index.health(&key.kind, &key.namespace).is_none_or(|health| health.is_up())
        };
        self.storage.sweep(is_absent, engine.cluster.now);
        let invalid = engine.workloads.iter().flat_map(|(_, resolved)| &resolved.invalid);
        self.reported = invalid.filter(|invalid| self.reported.contains(invalid)).cloned().collect();
    }
}

/// A workload without a template has its sources read from its pods, after each of its events.
fn template_listing(object: &Object) -> Option<Timestamp> {
    object.workload.as_ref().filter(|workload| workload.has_bare_pods()).map(|_| object.seen.at)
}

fn emit(effects: &mut Vec<Effect>, notice: Notice) {
    effects.extend([Effect::Tell(notice.clone().into()), Effect::Record(notice.into())]);
}
