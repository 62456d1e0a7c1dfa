//! Many workloads in several namespaces, each namespace with a copy of the Secret `db`. Their containers take real time.

mod pod;
mod workload;

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use operator_reloader::{
    config::{mapping::StampPatch, settings::Settings},
    engine::{Answer, Effect, Operation, Refusal, WriteRequest},
    index::{Content, PodList},
    model::Reason,
};
pub use pod::Behaviour;
use pod::{Data, Pod, Setting, State};
use serde_json::{Value, json};
use workload::{Move, Workload};
pub use workload::{Obstacle, Shape, Spec};

use crate::{
    cluster::{Event, STAMP},
    process::{Backend, Handling, Listed, Process},
    server::StoredLedger,
};

const TICK: Duration = Duration::from_millis(500);

pub struct Fleet {
    pub cluster: Cluster,
    pub process: Process,
}

#[derive(Default)]
pub struct Cluster {
    pub now: Timestamp,
    version: u64,
    secrets: Vec<Secret>,
    pub workloads: Vec<Workload>,
    events: Vec<Event>,
    ledger: StoredLedger,
    /// What a client does while its server has another value.
    pub without_server: Option<Behaviour>,
    /// The workloads that have been without a pod that holds only good values, while their Secret had a bad one.
    pub lost: BTreeSet<usize>,
    random: fastrand::Rng,
}

#[derive(Clone)]
struct Secret {
    version: u64,
    data: Data,
    written: Timestamp,
    release: Option<String>,
}

impl Fleet {
    /// Every workload runs, and is recorded.
    pub fn new(seed: u64, flags: &[&str], specs: Vec<Spec>) -> Self {
        let now: Timestamp = "2026-03-02T12:00:00Z".parse().unwrap();
        let mut cluster = Cluster { now, random: fastrand::Rng::with_seed(seed), ..Cluster::default() };
        let data = Data::from([
            ("a", (1, Behaviour::Serves)),
            ("b", (1, Behaviour::Serves)),
            ("unused", (1, Behaviour::Serves)),
        ]);
        let secret = Secret { version: cluster.next_version(), data, written: now, release: None };
        cluster.secrets = vec![secret; specs.iter().map(|spec| spec.namespace + 1).max().unwrap()];
        for (index, spec) in specs.into_iter().enumerate() {
            let (name, version, status) = (format!("w{index}"), cluster.next_version(), json!({}));
            let (stamp, stamps, pods) = Default::default();
            cluster.workloads.push(Workload {
                spec,
                name,
                version,
                generation: 1,
                created: now,
                stamp,
                stamps,
                strategy: None,
                status,
                pods,
            });
        }
        let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
        let clock = SignedDuration::from_secs(cluster.random.i64(-90..90));
        let mut fleet = Self { cluster, process: Process::new(&flags, seed, clock) };
        fleet.wait(200.0);
        fleet.process.start(&fleet.cluster);
        fleet.wait(2.0);
        fleet
    }

    pub fn wait(&mut self, seconds: f64) {
        let end = self.cluster.now + Duration::from_secs_f64(seconds);
        while self.cluster.now < end {
            let tick = end.min(self.cluster.now + TICK);
            self.cluster.advance();
            for round in 0.. {
                assert!(round < 100_000, "the controller never comes to rest");
                self.process.run(&mut self.cluster);
                let events = (!self.cluster.events.is_empty()).then_some(self.cluster.now);
                let Some(due) = events.or(self.process.next_due()).filter(|due| *due <= tick) else { break };
                self.cluster.now = self.cluster.now.max(due);
            }
            self.cluster.now = tick;
        }
    }

    pub fn fail_over(&mut self, seconds: f64) {
        self.process.crash(&mut self.cluster);
        self.wait(seconds);
        self.process.start(&self.cluster);
    }

    pub fn reason(&self, index: usize) -> Reason {
        let mut statuses = self.process.engine.statuses();
        statuses.find(|(key, _)| *key.object.name == self.cluster.workloads[index].name).unwrap().1.reason
    }

    pub fn reasons(&self) -> Vec<Reason> {
        (0..self.cluster.workloads.len()).map(|index| self.reason(index)).collect()
    }

    pub fn stamps(&self) -> Vec<usize> {
        self.cluster.workloads.iter().map(|workload| workload.stamps).collect()
    }
}

impl Cluster {
    fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    pub fn namespaces(&self) -> usize {
        self.secrets.len()
    }

    /// `value` is a number that tells it from the key's other values.
    pub fn write(&mut self, namespace: usize, values: &[(&'static str, u32, Behaviour)]) {
        println!("{} team-{namespace} gets {values:?}", self.now);
        self.secrets[namespace].data.extend(values.iter().map(|(key, value, behaviour)| (*key, (*value, *behaviour))));
        self.secrets[namespace].written = self.date();
        self.publish_secret(namespace);
    }

    pub fn resume(&mut self, namespace: usize) {
        self.secrets[namespace].release = Some(self.version.to_string());
        self.publish_secret(namespace);
    }

    /// Someone else gives it a new template.
    pub fn deploy(&mut self, index: usize) {
        let workload = &mut self.workloads[index];
        (workload.stamp, workload.generation) = (Some(format!("deploy-{}", self.version)), workload.generation + 1);
        self.publish_workload(index);
    }

    pub fn set_strategy(&mut self, index: usize, strategy: &'static str) {
        self.workloads[index].strategy = Some(strategy);
        self.publish_workload(index);
    }

    pub fn scale(&mut self, index: usize, replicas: usize) {
        self.workloads[index].spec.replicas = replicas;
        self.workloads[index].generation += 1;
        (replicas..self.workloads[index].pods.len()).for_each(|position| self.delete_pod(index, position));
    }

    /// Whether it has all its pods, ready and on the present data.
    pub fn is_fresh(&self, index: usize) -> bool {
        let (workload, data) = (&self.workloads[index], self.data_of(index));
        workload.pods.len() == workload.spec.replicas
            && workload.pods.iter().all(|pod| pod.is_available() && pod.data == data)
    }

    fn data_of(&self, index: usize) -> Data {
        let spec = &self.workloads[index].spec;
        spec.keys.iter().map(|key| (*key, self.secrets[spec.namespace].data[key])).collect()
    }

    /// Whether a pod of this workload with this data gets through to its namespace's server.
    fn reaches_server(&self, index: usize, data: &Data) -> bool {
        let spec = &self.workloads[index].spec;
        let server = self.workloads.iter().find(|other| other.spec.is_server && other.spec.namespace == spec.namespace);
        let accepts = |pod: &Pod| pod.is_available() && pod.data.get("a") == data.get("a");
        spec.is_server || !data.contains_key("a") || server.is_none_or(|server| server.pods.iter().any(accepts))
    }

    fn advance(&mut self) {
        for index in 0..self.workloads.len() {
            match self.workloads[index].next_move() {
                Some(Move::Create(ordinal)) => self.create_pod(index, ordinal),
                Some(Move::Delete(position)) => self.delete_pod(index, position),
                None => {}
            }
            for position in (0..self.workloads[index].pods.len()).rev() {
                self.advance_pod(index, position);
            }
            let workload = &self.workloads[index];
            let has_good_pod =
                workload.pods.iter().any(|pod| pod.deleted.is_none() && !pod.data.is_empty() && !pod.has_bad_value());
            let is_bad = self.data_of(index).values().any(|(_, behaviour)| *behaviour != Behaviour::Serves);
            if is_bad && !has_good_pod && workload.spec.replicas > 0 {
                self.lost.insert(index);
            }
            let status = workload.present_status();
            if status != workload.status {
                self.workloads[index].status = status;
                self.publish_workload(index);
            }
        }
    }

    fn advance_pod(&mut self, index: usize, position: usize) {
        let (workload, data) = (&self.workloads[index], self.data_of(index));
        let (spec, pod) = (&workload.spec, &workload.pods[position]);
        if pod.deleted.is_some_and(|deleted| deleted + spec.ending <= self.now) {
            self.publish_pod(index, position, true);
            self.workloads[index].pods.remove(position);
            return;
        }
        let by_value = data.values().map(|(_, behaviour)| *behaviour).find(|it| *it != Behaviour::Serves);
        let by_server =
            self.without_server.filter(|it| *it != Behaviour::NeverReady && !self.reaches_server(index, &data));
        let setting = Setting {
            has_probe: spec.has_probe,
            start: spec.start,
            is_schedulable: workload.stamps == 0 || spec.obstacle != Some(Obstacle::Unschedulable),
            behaviour: by_value.or(by_server).unwrap_or(Behaviour::Serves),
            has_server: self.without_server.is_none() || self.reaches_server(index, &pod.data),
            data,
        };
        if self.workloads[index].pods[position].advance(&setting, self.now) {
            self.publish_pod(index, position, false);
        }
    }

    fn create_pod(&mut self, index: usize, ordinal: Option<usize>) {
        let (uid, created, since) = (self.next_version(), self.date(), self.now);
        let skew = SignedDuration::from_secs(self.random.i64(-90..90));
        let workload = &mut self.workloads[index];
        let (name, stamp) = (format!("{}-{}", workload.name, ordinal.unwrap_or(uid as usize)), workload.stamp.clone());
        let (data, state, position) = (Data::new(), State::Unscheduled, workload.pods.len());
        let (version, ready_changed, restarts, deleted) = (uid, since, 0, None);
        workload.pods.push(Pod {
            uid,
            name,
            version,
            created,
            stamp,
            data,
            state,
            since,
            ready_changed,
            restarts,
            deleted,
            skew,
        });
        self.publish_pod(index, position, false);
    }

    fn delete_pod(&mut self, index: usize, position: usize) {
        self.workloads[index].pods[position].deleted.get_or_insert(self.now);
        self.publish_pod(index, position, false);
    }

    fn publish_pod(&mut self, index: usize, position: usize, is_deletion: bool) {
        self.workloads[index].pods[position].version = self.next_version();
        let workload = &self.workloads[index];
        self.events.push(Event { kind: "Pod", is_deletion, object: workload.pod_json(&workload.pods[position]) });
    }

    fn publish_workload(&mut self, index: usize) {
        self.workloads[index].version = self.next_version();
        let workload = &self.workloads[index];
        self.events.push(Event { kind: workload.kind(), is_deletion: false, object: workload.json() });
    }

    fn publish_secret(&mut self, namespace: usize) {
        self.secrets[namespace].version = self.next_version();
        self.events.push(Event { kind: "Secret", is_deletion: false, object: self.secret_json(namespace) });
    }

    fn secret_json(&self, namespace: usize) -> Value {
        let secret = &self.secrets[namespace];
        let data: Value = secret.data.iter().map(|(key, (value, _))| (*key, format!("{value:04}"))).collect();
        let fields: Value = secret.data.keys().map(|key| (format!("f:{key}"), json!({}))).collect();
        let manager = json!({"manager": "user", "time": secret.written, "fieldsV1": {"f:data": fields}});
        let annotations: Value =
            secret.release.iter().map(|text| ("operator-reloader.io/release", text.as_str())).collect();
        let metadata = json!({"name": "db", "namespace": format!("team-{namespace}"), "uid": namespace.to_string(),
            "resourceVersion": secret.version.to_string(), "creationTimestamp": "2026-03-02T12:00:00Z",
            "annotations": annotations, "managedFields": [manager]});
        json!({"metadata": metadata, "data": data})
    }

    fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Workload> {
        self.workloads.iter().filter(move |workload| workload.namespace() == namespace)
    }

    fn carry_out(&mut self, request: &WriteRequest) -> u64 {
        let index = self.workloads.iter().position(|workload| *workload.name == *request.target.object.name).unwrap();
        let workload = &mut self.workloads[index];
        match &request.operation {
            Operation::Patch { patch: StampPatch::Merge(patch), .. } => {
                let stamp = patch["spec"]["template"]["metadata"]["annotations"][STAMP].as_str().map(String::from);
                if workload.stamp != stamp {
                    println!("{}   {} is stamped", self.now, workload.name);
                    (workload.stamp, workload.stamps, workload.generation) =
                        (stamp, workload.stamps + 1, workload.generation + 1);
                    self.publish_workload(index);
                }
            }
            Operation::Evict { pod, .. } => {
                if let Some(position) = workload.pods.iter().position(|its| *its.uid.to_string() == *pod.uid) {
                    println!("{}   {} is evicted", self.now, pod.name);
                    assert!(
                        workload.pods.iter().all(|its| its.deleted.is_none() || its.name == *pod.name),
                        "a second pod is down"
                    );
                    self.delete_pod(index, position);
                }
            }
            other => panic!("no workload here is restarted by {other:?}"),
        }
        self.workloads[index].version
    }
}

impl Backend for Cluster {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn date(&self) -> Timestamp {
        Timestamp::from_second(self.now.as_second()).unwrap()
    }

    fn ledger(&self) -> &StoredLedger {
        &self.ledger
    }

    fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn list(&self, kind: &str) -> Result<Vec<Value>, Refusal> {
        let namespaces = 0..self.secrets.len();
        Ok(match kind {
            "Namespace" => namespaces.map(|index| json!({"metadata": {"name": format!("team-{index}")}})).collect(),
            "Secret" => namespaces.map(|index| self.secret_json(index)).collect(),
            _ => self.workloads.iter().filter(|workload| workload.kind() == kind).map(Workload::json).collect(),
        })
    }

    fn serve(&mut self, effect: Effect, handling: Handling, _: &Listed, settings: &Settings) -> Option<Answer> {
        Some(match effect {
            Effect::Read(source, key) => {
                let json = self.secret_json(source.namespace["team-".len()..].parse().unwrap()).to_string();
                Answer::Read(source, handling.of(|| Ok(Content::read(json.as_bytes(), &key))))
            }
            Effect::ListPods(query) => {
                let mut list = PodList::new(&query);
                list.version = self.version;
                for workload in self.in_namespace(&query.namespace) {
                    workload.pods.iter().for_each(|pod| list.add_pod(&workload.pod_json(pod), settings).unwrap());
                }
                Answer::Pods(query, handling.of(|| Ok(list)))
            }
            Effect::FindServers(query) => {
                let servers = self.in_namespace(&query.namespace).filter(|workload| workload.spec.is_server);
                let selectors = servers.map(|workload| format!("app={}", workload.name)).collect();
                Answer::Servers(query, handling.of(|| Ok(selectors)))
            }
            Effect::Store(store) => Answer::Stored(
                store.part,
                handling.of(|| {
                    match store.text {
                        Some(text) => self.ledger.insert(store.part, text),
                        None => self.ledger.remove(&store.part),
                    };
                    Ok(())
                }),
            ),
            Effect::Write(request) => {
                Answer::Written(request.target.clone(), handling.of(|| Ok(self.carry_out(&request))))
            }
            _ => return None,
        })
    }
}
