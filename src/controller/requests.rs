//! Runs the engine's effects as requests, a bounded number of each class at a time, with namespaces taking turns.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::{JoinError, JoinSet};

use super::{
    alerts::Announcer,
    pod_watches::PodStreams,
    queue::{FairQueue, Ticket},
};
use crate::{
    api::{Api, OwnObjects},
    config::settings::Settings,
    engine::{Answer, HelmQuery, Notice, Operation, Refusal, ServerQuery, WriteRequest},
    index::PodQuery,
    ledger::Store,
    model::{Key, ObjectKey, SourceKey, back_off},
};

/// The slots of each class. Several namespaces together may use twice as many.
const READS: usize = 8;
const WRITES: usize = 16;
const POD_LISTS: usize = 4;
const SERVER_LOOKUPS: usize = 2;
const HELM_READS: usize = 1;
const HELM_TRIES: u32 = 4;
const EVENTS: usize = 4;
/// How long the pod lists and Events of the namespaces in a burst give way to its reads, stores and writes.
const STAMPS_FIRST: Duration = Duration::from_secs(2);
/// A namespace's Events beyond this many are dropped; the log has them all.
const WAITING_EVENTS: usize = 5_000;
const EVENT_TRIES: u32 = 3;

/// The requests of one class: those that wait, and the tasks of those under way.
struct RequestClass<T, Output = Answer, Lane = ()> {
    queue: FairQueue<T, Lane>,
    tasks: JoinSet<(Ticket<Lane>, Output)>,
}

impl<T, Output: Send + 'static, Lane: Ord + Clone + Send + 'static> RequestClass<T, Output, Lane> {
    fn new(slots: usize) -> Self {
        Self { queue: FairQueue::new(slots), tasks: JoinSet::new() }
    }

    fn start<F: Future<Output = Output> + Send + 'static>(
        &mut self,
        ready: impl Fn(&str) -> bool,
        run: impl Fn(T) -> F,
    ) {
        while let Some((ticket, item)) = self.queue.start(Instant::now(), &ready) {
            // A task is over-aligned, and glibc before 2.38 cannot reuse the hole that one leaves, so it is kept small.
            let request = Box::pin(run(item));
            self.tasks.spawn(async move { (ticket, request.await) });
        }
    }

    async fn next(&mut self) -> Option<Output> {
        let (ticket, output) = joined(self.tasks.join_next().await?);
        self.queue.finish(&ticket);
        Some(output)
    }
}

/// The engine would wait for a panicked task's answer for ever; a restart picks the work up from the ledger.
fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

pub struct Requests {
    own_objects: Arc<OwnObjects>,
    settings: Arc<Settings>,
    identity: Arc<str>,
    announcer: Arc<Announcer>,
    reads: RequestClass<(SourceKey, Key)>,
    /// Each change has a lane.
    writes: RequestClass<Box<WriteRequest>, Answer, Option<SourceKey>>,
    pods: RequestClass<PodQuery>,
    pub pod_watches: PodStreams,
    servers: RequestClass<ServerQuery>,
    helm: RequestClass<(Arc<HelmQuery>, Key)>,
    events: RequestClass<Box<Notice>, Result<(), String>>,
    store: JoinSet<Answer>,
    jobs: JoinSet<()>,
    /// The last Event was not stored. Only the first failure in a row is logged.
    events_fail: bool,
    /// Since when some read, store or write has always been waiting or under way.
    burst: Option<Instant>,
    /// The namespaces that have added to that burst.
    in_burst: BTreeSet<Arc<str>>,
}

impl Requests {
    pub fn new(own_objects: Arc<OwnObjects>, settings: Arc<Settings>, identity: Arc<str>) -> Self {
        Self {
            announcer: Arc::new(Announcer::new(&settings)),
            pod_watches: PodStreams::new(own_objects.api.clone(), settings.clone()),
            own_objects,
            settings,
            identity,
            reads: RequestClass::new(READS),
            writes: RequestClass::new(WRITES),
            pods: RequestClass::new(POD_LISTS),
            servers: RequestClass::new(SERVER_LOOKUPS),
            helm: RequestClass::new(HELM_READS),
            events: RequestClass::new(EVENTS),
            store: JoinSet::new(),
            jobs: JoinSet::new(),
            events_fail: false,
            burst: None,
            in_burst: BTreeSet::new(),
        }
    }

    /// Drops everything that is waiting or under way.
    pub fn cancel(&mut self) {
        *self = Self::new(self.own_objects.clone(), self.settings.clone(), self.identity.clone());
    }

    pub fn read(&mut self, source: SourceKey, key: Key) {
        self.in_burst.insert(source.namespace.clone());
        self.reads.queue.push(source.namespace.clone(), (), (source, key));
    }

    pub fn write(&mut self, request: Box<WriteRequest>) {
        self.own_objects.api.metrics.reloader.queue_adds.inc();
        let namespace = request.target.object.namespace.clone();
        self.in_burst.insert(namespace.clone());
        self.writes.queue.push(namespace, request.cause.clone(), request);
    }

    pub fn list_pods(&mut self, query: PodQuery) {
        self.pods.queue.push(query.namespace.clone(), (), query);
    }

    pub fn find_servers(&mut self, query: ServerQuery) {
        self.servers.queue.push(query.namespace.clone(), (), query);
    }

    pub fn read_helm(&mut self, query: Arc<HelmQuery>, key: Key) {
        self.helm.queue.push(query.namespace.clone(), (), (query, key));
    }

    pub fn record(&mut self, notice: Box<Notice>) {
        let namespace = notice.object.namespace.clone();
        if self.events.queue.waiting_in(&namespace) < WAITING_EVENTS {
            self.events.queue.push(namespace, (), notice);
        }
    }

    pub fn store(&mut self, store: Store) {
        let (own_objects, part) = (self.own_objects.clone(), store.part);
        self.store.spawn(async move { Answer::Stored(part, own_objects.store(store).await.map_err(Into::into)) });
    }

    pub fn finish_job(&mut self, copy: ObjectKey) {
        while self.jobs.try_join_next().is_some() {}
        let api = self.own_objects.api.clone();
        self.jobs.spawn(async move {
            if let Err(error) = api.finish_job(&copy.namespace, &copy.name).await {
                tracing::warn!("cannot recreate a Job from its copy {copy}, and will keep trying: {error}");
            }
        });
    }

    pub fn waiting_writes(&self) -> usize {
        self.writes.queue.waiting()
    }

    /// No write, store or Event is waiting or under way.
    pub fn has_written_all(&self) -> bool {
        self.writes.queue.is_idle() && self.store.is_empty() && self.events.queue.is_idle()
    }

    /// No read, store or write is waiting or under way.
    pub fn is_calm(&self) -> bool {
        self.reads.queue.is_idle() && self.store.is_empty() && self.writes.queue.is_idle()
    }

    pub fn has_stored_all(&self) -> bool {
        self.store.is_empty()
    }

    /// Starts what there is room for. Pods and Events wait for the stamps: restarting comes before reporting.
    pub fn dispatch(&mut self) {
        let (api, settings) = (&self.own_objects.api, &self.settings);
        self.reads.start(|_| true, |(source, key)| read(api.clone(), settings.clone(), source, key));
        self.writes.start(|_| true, |request| write(api.clone(), self.announcer.clone(), request));
        self.burst = (!self.is_calm()).then(|| self.burst.unwrap_or_else(Instant::now));
        if self.burst.is_none_or(|since| since.elapsed() >= STAMPS_FIRST) {
            self.in_burst.clear();
        }
        let ready = |namespace: &str| !self.in_burst.contains(namespace);
        self.pods.start(ready, |query| list_pods(api.clone(), settings.clone(), query));
        self.servers.start(ready, |query| find_servers(api.clone(), query));
        self.helm.start(ready, |(query, key)| read_helm(api.clone(), query, key));
        self.events.start(ready, |notice| record(api.clone(), self.identity.clone(), notice));
    }

    /// Waits for a request to end. Not all have an answer for the engine.
    pub async fn next(&mut self) -> Option<Answer> {
        tokio::select! {
            Some(stored) = self.store.join_next() => Some(joined(stored)),
            Some(answer) = self.reads.next() => Some(answer),
            Some(answer) = self.writes.next() => Some(answer),
            Some(answer) = self.pods.next() => Some(answer),
            Some(answer) = self.pod_watches.next() => Some(answer),
            Some(answer) = self.servers.next() => Some(answer),
            Some(answer) = self.helm.next() => Some(answer),
            Some(recorded) = self.events.next() => {
                if let Err(why) = &recorded && !self.events_fail {
                    tracing::warn!("cannot record an Event for {why}");
                }
                self.events_fail = recorded.is_err();
                None
            }
            else => std::future::pending().await,
        }
    }
}

async fn read(api: Arc<Api>, settings: Arc<Settings>, source: SourceKey, key: Key) -> Answer {
    let result = api.content(&source, &key, &settings).await;
    Answer::Read(source, result.map_err(Into::into))
}

async fn list_pods(api: Arc<Api>, settings: Arc<Settings>, query: PodQuery) -> Answer {
    let result = api.pods(&query, &settings).await;
    Answer::Pods(query, result.map_err(Into::into))
}

async fn find_servers(api: Arc<Api>, query: ServerQuery) -> Answer {
    let result = api.servers(&query).await;
    if let Err(error) = &result {
        tracing::warn!("cannot tell which Services the pod {}/{} addresses: {error}", query.namespace, query.pod);
    }
    Answer::Servers(query, result.map_err(Into::into))
}

/// A history that cannot be read leaves its doubts as they are.
async fn read_helm(api: Arc<Api>, query: Arc<HelmQuery>, key: Key) -> Answer {
    for tries in 1..=HELM_TRIES {
        match api.helm_history(&query, &key).await {
            Ok(history) => return Answer::Helm(query, history),
            Err(error) => tracing::warn!("cannot read a Helm release's history in {}: {error}", query.namespace),
        }
        tokio::time::sleep(back_off(tries, Duration::from_secs(2))).await;
    }
    Answer::Helm(query, Default::default())
}

async fn write(api: Arc<Api>, announcer: Arc<Announcer>, request: Box<WriteRequest>) -> Answer {
    let result = match &request.operation {
        Operation::Announce { changes } => announcer.announce(changes).await.map(|()| 0),
        _ => api.carry_out(&request).await.map_err(Refusal::from),
    };
    if let Err(refusal) = &result {
        api.metrics.reloader.retries.inc();
        tracing::debug!("a write to {} failed: {}", request.target.object, refusal.message);
    }
    Answer::Written(request.target, result)
}

/// A failure gives the Event's object, and the cause.
async fn record(api: Arc<Api>, identity: Arc<str>, notice: Box<Notice>) -> Result<(), String> {
    let suffix = fastrand::u64(..);
    let mut failures = 0;
    while let Err(error) = api.record(&notice, &identity, suffix).await {
        failures += 1;
        let may_pass = error.code().is_none_or(|code| code == 429 || code >= 500);
        if failures == EVENT_TRIES || !may_pass {
            return Err(format!("{}: {error}", notice.object));
        }
        tokio::time::sleep(back_off(failures, Duration::MAX).max(error.retry_after())).await;
    }
    Ok(())
}
