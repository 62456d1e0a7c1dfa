//! The real engine and ledger behind an unreliable network: late events, lost answers, failed writes and crashes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use operator_reloader::{
    config::{
        mapping::Catalog,
        policy::{self, Policies, PolicyRule},
        settings::Settings,
    },
    engine::{Answer, Effect, Engine, Notice, Refusal},
    index::{WatchEvent, WatchFailure, WatchId, WatchRole},
    ledger::Ledger,
    model::Key,
};
use serde_json::Value;

use crate::{
    cluster::Event,
    pod_watches::PodWatches,
    server::{Server, StoredLedger},
};

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog = Catalog::builtin();
    catalog.retain(|mapping| ["apps", "monitoring.coreos.com"].contains(&&*mapping.kind().group));
    catalog
});
const TIME_OUT: Duration = Duration::from_secs(35);

/// By workload: when the pods were as the engine had last seen them.
pub type Listed = BTreeMap<Arc<str>, Timestamp>;

/// A model of a cluster, as the process meets it.
pub trait Backend {
    /// The true time.
    fn now(&self) -> Timestamp;
    /// The API server's.
    fn date(&self) -> Timestamp;
    fn ledger(&self) -> &StoredLedger;
    fn take_events(&mut self) -> Vec<Event>;
    fn list(&self, kind: &str) -> Result<Vec<Value>, Refusal>;
    fn serve(&mut self, effect: Effect, handling: Handling, listed: &Listed, settings: &Settings) -> Option<Answer>;

    fn is_forbidden(&self, _: &str) -> bool {
        false
    }

    fn hangs_on(&self, _: &Effect) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    Served,
    Refused,
    AnswerLost,
}

impl Handling {
    pub fn of<T>(self, serve: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
        match self {
            Self::Served => serve(),
            Self::Refused => Err(Refusal::new("the request was refused".into())),
            Self::AnswerLost => serve().and(Err(Refusal::new("the connection was reset".into()))),
        }
    }
}

struct Watch {
    role: WatchRole,
    queue: VecDeque<(Timestamp, Delivery)>,
    /// etcd has been restored since its last list.
    has_rewound: bool,
}

enum Delivery {
    List,
    Applied(Value),
    Deleted(Value),
}

struct Request {
    due: Timestamp,
    effect: Effect,
    listed: Listed,
}

/// Every time here is the true one. Only the engine is told another.
pub struct Process {
    pub engine: Engine,
    pub settings: Arc<Settings>,
    /// How far ahead its own clock is.
    pub clock: SignedDuration,
    /// Whether the network misbehaves.
    pub faulty: bool,
    pub is_down: bool,
    /// It was started on a policy that cannot be read.
    pub has_broken_policy: bool,
    pub notices: Vec<Notice>,
    /// The API server's date of the last renewal of the Lease.
    last_led: Option<Timestamp>,
    rules: Vec<PolicyRule>,
    watches: BTreeMap<WatchId, Watch>,
    pod_watches: PodWatches,
    requests: Vec<Request>,
    /// Each with when it arrives, and when it was given.
    answers: Vec<(Timestamp, Timestamp, Answer)>,
    listed: Listed,
    random: fastrand::Rng,
}

impl Process {
    /// It is down until it is started.
    pub fn new(flags: &[String], seed: u64, clock: SignedDuration) -> Self {
        let settings = Arc::new(Settings::from_flags(flags.iter().map(String::as_str)).unwrap());
        let engine = Engine::new(settings.clone(), Catalog::default(), seed, Timestamp::UNIX_EPOCH);
        let (faulty, notices, last_led, rules, watches, requests, answers, listed) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            engine,
            settings,
            clock,
            faulty,
            is_down: true,
            has_broken_policy: false,
            notices,
            last_led,
            rules,
            watches,
            pod_watches: PodWatches::default(),
            requests,
            answers,
            listed,
            random,
        }
    }

    /// For each start from now on.
    pub fn set_policy(&mut self, document: &Value) {
        self.rules =
            policy::parse(document.to_string().as_bytes(), "policy.json".as_ref(), &self.settings.keys).unwrap();
    }

    pub fn start(&mut self, server: &impl Backend) {
        if std::mem::take(&mut self.is_down) {
            let now = server.now() + self.clock;
            self.engine = Engine::new(self.settings.clone(), CATALOG.clone(), self.random.u64(..), now);
            self.read_policies();
            self.engine.lead(Ledger::open(Key::new(b"key"), server.ledger()).unwrap(), self.last_led, now);
        }
    }

    pub fn read_policies(&mut self) {
        let gap = self.has_broken_policy.then(|| "the policy is mistyped".into());
        let rules = if self.has_broken_policy { Vec::new() } else { self.rules.clone() };
        self.engine.set_policies(Policies { rules, gap });
    }

    /// A request that is on its way may still land.
    pub fn crash(&mut self, server: &mut impl Backend) {
        for Request { effect, listed, .. } in std::mem::take(&mut self.requests) {
            server.serve(
                effect,
                if self.random.bool() { Handling::Served } else { Handling::Refused },
                &listed,
                &self.settings,
            );
        }
        let renewed = Duration::from_secs(self.random.u64(..3));
        self.last_led = if self.is_down { self.last_led } else { Some(server.date() - renewed) };
        self.is_down = true;
        self.watches.clear();
        self.pod_watches.stop_all();
        self.answers.clear();
    }

    /// The watches of this kind, or all if it is empty, lose what they had not delivered, and list again.
    pub fn break_watches(&mut self, kind: &str, now: Timestamp) {
        if kind.is_empty() || kind == "Pod" {
            self.pod_watches.cut(now);
        }
        for id in Vec::from_iter(self.watches.keys().filter(|id| kind.is_empty() || *id.kind.kind == *kind).cloned()) {
            let due = self.after(now);
            self.watches.get_mut(&id).unwrap().queue = [(due, Delivery::List)].into();
        }
    }

    pub fn notice_restore(&mut self, now: Timestamp) {
        self.break_watches("", now);
        self.pod_watches.forget_events();
        self.watches.values_mut().for_each(|watch| watch.has_rewound = true);
    }

    fn after(&mut self, now: Timestamp) -> Timestamp {
        let most = if self.faulty && self.random.u8(..8) == 0 { 3000 } else { 20 };
        now + Duration::from_millis(self.random.u64(1..most))
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let events = self.watches.values().filter_map(|watch| Some(watch.queue.front()?.0));
        let (requests, answers) = (self.requests.iter().map(|it| it.due), self.answers.iter().map(|(due, ..)| *due));
        let timer = self.engine.next_step().filter(|_| !self.is_down).map(|due| due - self.clock);
        events.chain(requests).chain(answers).chain(self.pod_watches.next_due()).chain(timer).min()
    }

    /// It has seen everything, and the ledger says so durably.
    pub fn is_calm(&self, server: &Server) -> bool {
        let is_quiet = self.requests.is_empty()
            && self.answers.is_empty()
            && self.pod_watches.next_due().is_none()
            && server.cluster.events.is_empty()
            && self.watches.values().all(|watch| watch.queue.is_empty());
        !self.is_down
            && !self.has_broken_policy
            && is_quiet
            && server.forbidden.is_none()
            && self.engine.is_ready()
            && self.engine.is_up_to_date()
            && self.engine.ledger().unwrap().unstored(u64::MAX).next().is_none()
    }

    /// Does whatever is due.
    pub fn run(&mut self, server: &mut impl Backend) {
        let now = server.now();
        for Request { effect, listed, .. } in Vec::from_iter(self.requests.extract_if(.., |request| request.due <= now))
        {
            let handling = match self.random.u8(..12) {
                0 if self.faulty => Handling::Refused,
                1 if self.faulty => Handling::AnswerLost,
                _ => Handling::Served,
            };
            let due = if server.hangs_on(&effect) { now + TIME_OUT } else { self.after(now) };
            self.answers
                .extend(server.serve(effect, handling, &listed, &self.settings).map(|answer| (due, now, answer)));
        }
        for Event { kind, is_deletion, object } in server.take_events() {
            let due = self.after(now);
            if kind == "Pod" {
                self.pod_watches.note(object, is_deletion, now, due);
                continue;
            }
            let open = self.watches.iter_mut().find(|(id, _)| *id.kind.kind == *kind);
            let delivery = if is_deletion { Delivery::Deleted(object) } else { Delivery::Applied(object) };
            if let Some((_, watch)) = open {
                watch.queue.push_back((due, delivery));
            }
        }
        if self.is_down {
            return;
        }
        self.deliver_events(server);
        for (_, given, answer) in self.answers.extract_if(.., |(due, ..)| *due <= now) {
            if let Answer::Pods(query, Ok(_)) = &answer {
                self.listed.extend(query.subjects.iter().map(|subject| (subject.workload.name.clone(), given)));
            }
            self.engine.answered(answer, now + self.clock);
        }
        for answer in self.pod_watches.take_due(now, &self.settings) {
            self.engine.answered(answer, now + self.clock);
        }
        for effect in self.engine.step(now + self.clock) {
            let due = self.after(now);
            match effect {
                Effect::Watch(id, role) => drop(
                    self.watches.insert(id, Watch { role, queue: [(due, Delivery::List)].into(), has_rewound: false }),
                ),
                Effect::Unwatch(id) => drop(self.watches.remove(&id)),
                Effect::WatchPods(watch) => {
                    let is_refused = self.faulty && self.random.u8(..6) == 0 || server.is_forbidden("Pod");
                    self.pod_watches.start(watch, is_refused, due);
                }
                Effect::UnwatchPods(watch) => self.pod_watches.stop(&watch),
                Effect::Tell(notice) => self.notices.push(*notice),
                Effect::Record(_) => {}
                effect => self.requests.push(Request { due, effect, listed: self.listed.clone() }),
            }
        }
    }

    fn deliver_events(&mut self, server: &impl Backend) {
        let (now, its_time) = (server.now(), server.now() + self.clock);
        for (id, Watch { role, queue, has_rewound }) in &mut self.watches {
            let read = |object: &Value| {
                role.read(&id.kind, object.to_string().as_bytes(), &self.settings.keys, its_time).unwrap()
            };
            while let Some((_, delivery)) = queue.pop_front_if(|(due, _)| *due <= now) {
                let events = match delivery {
                    Delivery::Applied(object) => vec![WatchEvent::Applied(read(&object))],
                    Delivery::Deleted(object) => vec![WatchEvent::Deleted(read(&object))],
                    Delivery::List => {
                        queue.clear();
                        match server.list(&id.kind.kind) {
                            Ok(items) => {
                                let items = items.iter().map(|object| WatchEvent::Applied(read(object)));
                                let list = [WatchEvent::Listing].into_iter().chain(items).chain([WatchEvent::Listed]);
                                list.chain(std::mem::take(has_rewound).then_some(WatchEvent::Rewound)).collect()
                            }
                            Err(refusal) => {
                                vec![WatchEvent::Failed(WatchFailure { forbidden: true, message: refusal.message })]
                            }
                        }
                    }
                };
                events.into_iter().for_each(|event| self.engine.watched(id, event, its_time));
            }
        }
    }
}
