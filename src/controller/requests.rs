//! Runs the engine's effects as requests, a bounded number of each class at a time.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;

use super::{alerts::Announcer, queue::FairQueue};
use crate::{
    api::{OpenError, State},
    engine::{Answer, Operation, Order, Refusal, Report},
    index::PodQuery,
    ledger::{Flush, Key},
    mapping::SlotPatch,
    model::{ObjectKey, SourceKey, back_off},
    settings::Settings,
};

const READS: usize = 16;
const WRITES: usize = 16;
/// How long pod lists and Events give way to waiting writes.
const WRITES_FIRST: Duration = Duration::from_secs(2);
const POD_LISTS: usize = 8;
const EVENTS: usize = 4;
/// Events beyond this many are dropped; the log has them all.
const WAITING_EVENTS: usize = 20_000;
const EVENT_TRIES: u32 = 3;

type Lane = Option<SourceKey>;
type Written = (Lane, Answer);

pub struct Requests {
    state: Arc<State>,
    settings: Arc<Settings>,
    identity: Arc<str>,
    announcer: Arc<Announcer>,
    reads: (VecDeque<(SourceKey, Key)>, JoinSet<Answer>),
    writes: (FairQueue<Lane, Box<Order>>, JoinSet<Written>),
    pods: (VecDeque<PodQuery>, JoinSet<Answer>),
    events: (VecDeque<Box<Report>>, JoinSet<bool>),
    store: JoinSet<Answer>,
    jobs: JoinSet<()>,
    events_fail: bool,
    /// Since when writes have been waiting.
    backlog: Option<Instant>,
}

impl Requests {
    pub fn new(state: Arc<State>, settings: Arc<Settings>, identity: Arc<str>) -> Self {
        Self {
            announcer: Arc::new(Announcer::new(&settings)),
            state,
            settings,
            identity,
            reads: Default::default(),
            writes: (FairQueue::new(WRITES), JoinSet::new()),
            pods: Default::default(),
            events: Default::default(),
            store: JoinSet::new(),
            jobs: JoinSet::new(),
            events_fail: false,
            backlog: None,
        }
    }

    /// Drops everything that is waiting or under way.
    pub fn cancel(&mut self) {
        *self = Self::new(self.state.clone(), self.settings.clone(), self.identity.clone());
    }

    pub fn read(&mut self, source: SourceKey, key: Key) {
        self.reads.0.push_back((source, key));
    }

    pub fn write(&mut self, order: Box<Order>) {
        self.state.api.metrics.reloader.queue_adds.inc();
        self.writes.0.push(order.cause.clone(), order);
    }

    pub fn list_pods(&mut self, query: PodQuery) {
        self.pods.0.push_back(query);
    }

    pub fn record(&mut self, report: Box<Report>) {
        if !self.settings.reloads.dry_run && self.events.0.len() < WAITING_EVENTS {
            self.events.0.push_back(report);
        }
    }

    pub fn store(&mut self, flush: Flush) {
        let (state, dry_run) = (self.state.clone(), self.settings.reloads.dry_run);
        self.store.spawn(async move {
            let edits = flush.edits;
            let result = if dry_run { Ok(()) } else { state.store(flush).await };
            Answer::Stored(
                edits,
                result.map_err(|error| match error {
                    OpenError::Api(error) => error.into(),
                    other => Refusal::new(other.to_string()),
                }),
            )
        });
    }

    pub fn finish_job(&mut self, copy: ObjectKey) {
        while self.jobs.try_join_next().is_some() {}
        let api = self.state.api.clone();
        if !self.settings.reloads.dry_run {
            self.jobs.spawn(async move {
                if let Err(error) = api.finish_job(&copy.namespace, &copy.name).await {
                    tracing::warn!("cannot recreate a Job from its copy {copy}, and will keep trying: {error}");
                }
            });
        }
    }

    pub fn waiting_writes(&self) -> usize {
        self.writes.0.len()
    }

    /// No write, store or Event is waiting or under way.
    pub fn has_written_all(&self) -> bool {
        self.writes.0.is_empty()
            && self.writes.1.is_empty()
            && self.store.is_empty()
            && self.events.0.is_empty()
            && self.events.1.is_empty()
    }

    pub fn is_reading(&self) -> bool {
        !self.reads.1.is_empty() || !self.pods.1.is_empty()
    }

    /// Starts what there is room for. Pods and Events wait for the writes: restarting comes before reporting.
    pub fn dispatch(&mut self) {
        while let Some((source, key)) = (self.reads.1.len() < READS).then(|| self.reads.0.pop_front()).flatten() {
            let api = self.state.api.clone();
            self.reads.1.spawn(async move {
                let result = api.content(&source, &key).await;
                Answer::Read(source, result.map_err(Into::into))
            });
        }
        while let Some(order) = self.writes.0.start() {
            self.writes.1.spawn(write(
                self.state.clone(),
                self.announcer.clone(),
                self.settings.reloads.dry_run,
                order,
            ));
        }
        self.backlog = (!self.writes.0.is_empty()).then(|| self.backlog.unwrap_or_else(Instant::now));
        if self.backlog.is_some_and(|since| since.elapsed() < WRITES_FIRST) {
            return;
        }
        while let Some(query) = (self.pods.1.len() < POD_LISTS).then(|| self.pods.0.pop_front()).flatten() {
            let (api, settings) = (self.state.api.clone(), self.settings.clone());
            self.pods.1.spawn(async move {
                let result = api.pods(&query, &settings).await;
                Answer::Pods(query.workload, result.map_err(Into::into))
            });
        }
        while let Some(report) = (self.events.1.len() < EVENTS).then(|| self.events.0.pop_front()).flatten() {
            self.events.1.spawn(record(self.state.clone(), self.identity.clone(), report, !self.events_fail));
        }
    }

    /// Waits for a request to end. Not all have an answer for the engine.
    pub async fn next(&mut self) -> Option<Answer> {
        let joined = tokio::select! {
            Some(joined) = self.store.join_next() => joined,
            Some(joined) = self.reads.1.join_next() => joined,
            Some(joined) = self.writes.1.join_next() => joined.map(|(lane, answer)| {
                self.writes.0.finish(&lane);
                answer
            }),
            Some(joined) = self.pods.1.join_next() => joined,
            Some(recorded) = self.events.1.join_next() => {
                self.events_fail = !recorded.unwrap_or(false);
                return None;
            }
            else => std::future::pending().await,
        };
        // The engine would wait for this answer for ever; a restart picks the work up from the ledger.
        Some(joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
    }
}

async fn write(state: Arc<State>, announcer: Arc<Announcer>, dry_run: bool, order: Box<Order>) -> Written {
    let result = match &order.operation {
        operation if dry_run => {
            tracing::info!("dry run: {} would get {}", order.target.object, describe(operation));
            Ok(0)
        }
        Operation::Announce { changes } => announcer.announce(changes).await.map(|()| 0).map_err(Refusal::new),
        _ => state.api.carry_out(&order).await.map_err(Refusal::from),
    };
    if let Err(refusal) = &result {
        state.api.metrics.reloader.retries.inc();
        tracing::debug!("a write to {} failed: {}", order.target.object, refusal.message);
    }
    (order.cause, Answer::Written(order.target, result))
}

fn describe(operation: &Operation) -> String {
    match operation {
        Operation::Patch { patch: SlotPatch::Merge(patch), .. } => format!("the merge patch {patch}"),
        Operation::Patch { patch: SlotPatch::Json(patch), .. } => format!("the JSON patch {patch}"),
        Operation::SetVariable { stamp, .. } => format!("a patch that sets a STAKATER_ variable to {stamp}"),
        Operation::Evict { pod, .. } => format!("its stale pods evicted, starting with {}", pod.name),
        Operation::RunJob { .. } => "a new Job".into(),
        Operation::RecreateJob { .. } => "recreated".into(),
        Operation::Announce { .. } => "a post to the webhook".into(),
    }
}

/// Says whether the Event was stored. Only the first failure in a row is logged.
async fn record(state: Arc<State>, identity: Arc<str>, report: Box<Report>, log_failure: bool) -> bool {
    let name = fastrand::u64(..);
    for failures in 1.. {
        match state.api.record(&report, &identity, name).await {
            Ok(()) => return true,
            Err(error) if failures < EVENT_TRIES && error.code().is_none_or(|code| code == 429 || code >= 500) => {
                tokio::time::sleep(back_off(failures, Duration::MAX).max(error.retry_after())).await;
            }
            Err(error) => {
                if log_failure {
                    tracing::warn!("cannot record an Event for {}: {error}", report.object);
                }
                break;
            }
        }
    }
    false
}
