//! Connects the engine to a cluster: starts the watches and requests that it asks for, and feeds their results back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
};

use super::{notices::Notifier, requests::Requests, rivals::ReloaderPatches};
use crate::{
    api::{Api, CrdChanges, Detail, OwnObjects, Watch},
    config::{mapping::Catalog, settings::Settings},
    engine::{Answer, Effect, Engine},
    index::{WatchEvent, WatchId, WatchRole},
};

/// The most watch events that may queue, so that a list waits for the engine rather than pile up in memory.
const WAITING_EVENTS: usize = 128;

pub struct Driver {
    pub engine: Engine,
    pub requests: Requests,
    api: Arc<Api>,
    settings: Arc<Settings>,
    notifier: Notifier,
    pub crd_changes: CrdChanges,
    pub reloader_patches: ReloaderPatches,
    /// The running watches, by serial number.
    watches: BTreeMap<u64, (WatchId, AbortHandle)>,
    tasks: JoinSet<()>,
    serial: u64,
    sender: mpsc::Sender<(u64, WatchEvent)>,
    events: mpsc::Receiver<(u64, WatchEvent)>,
}

impl Driver {
    pub fn new(own_objects: Arc<OwnObjects>, settings: Arc<Settings>, catalog: Catalog, identity: Arc<str>) -> Self {
        let api = own_objects.api.clone();
        let (sender, events) = mpsc::channel(WAITING_EVENTS);
        let seed = getrandom::u64().expect("the operating system gives random numbers");
        Self {
            engine: Engine::new(settings.clone(), catalog, seed, Timestamp::now()),
            requests: Requests::new(own_objects, settings.clone(), identity),
            watches: BTreeMap::new(),
            tasks: JoinSet::new(),
            serial: 0,
            notifier: Notifier::new(&settings, api.metrics.clone()),
            crd_changes: CrdChanges::watch(&api),
            reloader_patches: ReloaderPatches::default(),
            api,
            settings,
            sender,
            events,
        }
    }

    /// Lets the engine work, and sets its effects going.
    pub fn step(&mut self) {
        let effects = self.engine.step(Timestamp::now());
        self.start(effects);
    }

    pub fn start(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Watch(id, role) => self.watch(id, role),
                Effect::Unwatch(id) => self.unwatch(&id),
                Effect::Read(source, key) => self.requests.read(source, key),
                Effect::ListPods(query) => self.requests.list_pods(query),
                Effect::WatchPods(watch) => self.requests.pod_watches.start(watch),
                Effect::UnwatchPods(watch) => self.requests.pod_watches.stop(&watch),
                Effect::FindServers(query) => self.requests.find_servers(query),
                Effect::ReadHelm(query, key) => self.requests.read_helm(query, key),
                Effect::Store(store) => self.requests.store(store),
                Effect::Describe(request) => {
                    tracing::info!("dry run: {} would get {}", request.target.object, request.operation)
                }
                Effect::Write(request) => self.requests.write(request),
                Effect::FinishJob(copy) => self.requests.finish_job(copy),
                Effect::Tell(notice) => self.notifier.tell(&notice),
                Effect::Record(notice) => self.requests.record(notice),
            }
        }
        self.requests.dispatch();
    }

    /// Waits until the engine has something new to work on. Safe to cancel.
    pub async fn wait(&mut self) {
        let until_due = |due: Timestamp| Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
        // The clock may be set, so a far deadline is looked at again.
        let sleep = self.engine.next_step().map_or(Duration::MAX, until_due).min(Duration::from_secs(60));
        tokio::select! {
            Some(event) = self.events.recv() => self.watched(event),
            answer = self.requests.next() => self.answered(answer),
            Some(Err(error)) = self.tasks.join_next() => {
                if error.is_panic() {
                    std::panic::resume_unwind(error.into_panic());
                }
            }
            () = tokio::time::sleep(sleep) => {}
        }
        // A step can take long, so the connections get their turn first, and no answer waits for a step of its own.
        tokio::task::yield_now().await;
        while let Some(answer) = self.requests.next().now_or_never() {
            self.answered(answer);
        }
        // A decision should see every event that has arrived.
        while let Ok(event) = self.events.try_recv() {
            self.watched(event);
        }
    }

    /// Takes in answers, and lets the engine start nothing new.
    pub async fn drain(&mut self, is_done: fn(&Requests) -> bool) {
        while !is_done(&self.requests) {
            let answer = self.requests.next().await;
            self.answered(answer);
            self.requests.dispatch();
        }
    }

    fn watched(&mut self, (serial, event): (u64, WatchEvent)) {
        if let Some((id, _)) = self.watches.get(&serial) {
            self.engine.watched(id, event, Timestamp::now());
        }
    }

    fn answered(&mut self, answer: Option<Answer>) {
        let Some(answer) = answer else { return };
        let was_writable = self.engine.is_ledger_writable();
        if was_writable && let Answer::Stored(_, Err(refusal)) = &answer {
            tracing::error!(
                "cannot write the ConfigMaps that keep our state, so no reload starts until that works again: {}",
                refusal.message
            );
        }
        self.engine.answered(answer, Timestamp::now());
        if !was_writable && self.engine.is_ledger_writable() {
            tracing::info!("our state is stored again");
        }
    }

    fn unwatch(&mut self, id: &WatchId) {
        for (_, (_, task)) in self.watches.extract_if(.., |_, (running, _)| running == id) {
            task.abort();
        }
    }

    fn watch(&mut self, id: WatchId, role: WatchRole) {
        self.unwatch(&id);
        self.serial += 1;
        let (kind, settings, patches) = (id.kind.clone(), self.settings.clone(), self.reloader_patches.clone());
        let watch = Watch {
            id: id.clone(),
            pinned_version: match &role {
                WatchRole::Mapped(mapping) => mapping.pinned_version().map(Into::into),
                _ => None,
            },
            detail: Detail::needed_for(&role),
            is_source: matches!(role, WatchRole::Source(_)),
            optional: self.engine.resolver().is_optional(&id),
            is_mapped: matches!(role, WatchRole::Mapped(_)),
            read: Box::new(move |json, now| {
                role.read(&kind, json, &settings.keys, now).inspect(|item| patches.notice(item, json, now))
            }),
            serial: self.serial,
            events: self.sender.clone(),
        };
        let task = self.tasks.spawn(watch.run(self.api.clone(), self.crd_changes.clone()));
        self.watches.insert(self.serial, (id, task));
    }
}
