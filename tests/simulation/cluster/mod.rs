//! A small cluster. Its controllers, scheduler and kubelets each take one step at a time, in any order.

mod object;
mod pod;
mod source;
mod template;
mod workload;

use std::fmt;

use jiff::{SignedDuration, Timestamp};
pub use object::{Meta, NAMESPACE};
use pod::Container;
pub use pod::Pod;
use serde_json::{Value, json};
use source::Source;
pub use source::{CRASHING, Data, POISON, Reference, SOURCES};
pub use template::{BROKEN_IMAGE, STAMP, Template};
use workload::{Move, Target, Workload};
pub use workload::{OWNER, REPLICAS};

pub const NODES: usize = 4;

/// How far ahead of the true time each clock is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    pub server: SignedDuration,
    pub nodes: [SignedDuration; NODES],
}

pub struct Event {
    pub kind: &'static str,
    pub is_deletion: bool,
    pub object: Value,
}

/// What etcd holds, and so what a backup does.
#[derive(Clone, Default)]
pub struct Objects {
    version: u64,
    pub sources: [Source; 3],
    pub targets: Vec<Target>,
    pub workloads: Vec<Workload>,
    pub pods: Vec<Pod>,
}

#[derive(Default)]
pub struct Cluster {
    /// The true time, which nobody in the cluster knows.
    pub now: Timestamp,
    pub clocks: Clocks,
    pub objects: Objects,
    /// What the watches have yet to be told.
    pub events: Vec<Event>,
    /// When a target lost a pod's service, other than by an eviction.
    pub losses: Vec<(usize, Timestamp)>,
    pub last_uid: u32,
    /// By workload: what a webhook adds to each new pod.
    pub injected: [Option<Reference>; 4],
    /// How long admission takes for the next write of a source. Its date is taken before that.
    pub admission: SignedDuration,
    /// By node and source: an immutable one is kept while a pod on the node refers to it.
    caches: [[Option<Data>; 3]; NODES],
}

#[derive(Clone, Debug)]
pub enum Step {
    /// The operator passes the stamp on.
    Render(usize),
    Control(usize, Move),
    Pod(u32, PodStep),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodStep {
    Bind,
    Start,
    Report,
    End,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Render(index) => write!(f, "workload {index}: Render"),
            Self::Control(index, Move::Scale(template, to)) => {
                write!(f, "workload {index}: Scale {} to {to}", template.name())
            }
            Self::Control(index, Move::Create(template, _)) => {
                write!(f, "workload {index}: Create {}", template.name())
            }
            Self::Control(index, other) => write!(f, "workload {index}: {other:?}"),
            Self::Pod(uid, stage) => write!(f, "pod {uid}: {stage:?}"),
        }
    }
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap()
}

impl Cluster {
    /// It has no workload until one is installed.
    pub fn new(now: Timestamp, clocks: Clocks, references: [Vec<Reference>; 4]) -> Self {
        let mut cluster = Self { now, clocks, ..Self::default() };
        for source in 0..SOURCES.len() {
            cluster.set_source(source, Some(Data::from([("a", 1), ("b", 1)])));
        }
        for name in ["web", "api", "main"] {
            let (meta, annotations) =
                (cluster.new_meta(), [("reloader.stakater.com/auto".into(), "true".into())].into());
            cluster.objects.targets.push(Target { meta, name, annotations, stamp: None, paused: false });
        }
        let places = [("web", 0), ("api", 1), ("main-a", OWNER), ("main-b", OWNER)];
        for ((name, target), references) in places.into_iter().zip(references) {
            let (meta, exists, generation, replica_sets, status) = Default::default();
            let (replicas, template) = (REPLICAS, Template { image: 1, references, stamp: None });
            let workload =
                Workload { meta, name, target, exists, replicas, template, generation, replica_sets, status };
            cluster.objects.workloads.push(workload);
        }
        cluster
    }

    pub fn date(&self) -> Timestamp {
        whole_second(self.now + self.clocks.server)
    }

    pub fn version(&self) -> u64 {
        self.objects.version
    }

    pub fn next_version(&mut self) -> u64 {
        self.objects.version += 1;
        self.objects.version
    }

    fn new_meta(&mut self) -> Meta {
        self.last_uid += 1;
        Meta { uid: self.last_uid, version: self.next_version(), created: self.date() }
    }

    pub fn read(&self, reference: Reference) -> Option<Data> {
        reference.take(self.objects.sources[reference.source].data.as_ref())
    }

    /// `None` deletes it. So does other data for an immutable one, which is then created again.
    pub fn set_source(&mut self, index: usize, data: Option<Data>) {
        let Source { data: old, immutable, .. } = &self.objects.sources[index];
        if *immutable && old.is_some() && data.is_some() && *old != data {
            self.set_source(index, None);
        }
        if self.objects.sources[index].data.is_none() {
            self.objects.sources[index].meta = self.new_meta();
        }
        let (version, date, (kind, name)) =
            (self.next_version(), self.date() - std::mem::take(&mut self.admission), SOURCES[index]);
        let source = &mut self.objects.sources[index];
        source.meta.version = version;
        match data {
            Some(data) => source.write(data, date),
            None => source.data = None,
        }
        self.events.push(Event { kind, is_deletion: source.data.is_none(), object: source.json(name) });
    }

    /// Returns its new resource version. A Deployment is its own workload; the operator renders later.
    pub fn edit_target(&mut self, index: usize, edit: impl FnOnce(&mut Target)) -> u64 {
        let was_paused = self.objects.targets[index].paused;
        edit(&mut self.objects.targets[index]);
        if index == OWNER {
            self.objects.targets[index].meta.version = self.next_version();
            let object = self.objects.targets[index].owner_json();
            self.events.push(Event { kind: "Prometheus", is_deletion: false, object });
        } else {
            let Target { stamp, paused, .. } = self.objects.targets[index].clone();
            self.edit_workload(index, |workload| {
                workload.template.stamp = stamp;
                workload.generation += u64::from(paused != was_paused);
            });
        }
        self.objects.version
    }

    pub fn edit_workload(&mut self, index: usize, edit: impl FnOnce(&mut Workload)) {
        let (version, before) = (self.next_version(), self.objects.workloads[index].clone());
        let workload = &mut self.objects.workloads[index];
        edit(workload);
        workload.meta.version = version;
        workload.generation +=
            u64::from((&workload.template, workload.replicas) != (&before.template, before.replicas));
        if workload.exists || before.exists {
            let object = workload.json(&self.objects.targets[workload.target]);
            self.events.push(Event { kind: workload.kind(), is_deletion: !workload.exists, object });
        }
    }

    pub fn install(&mut self, index: usize) {
        let meta = self.new_meta();
        self.edit_workload(index, |workload| {
            (workload.meta, workload.exists, workload.generation) = (meta, true, 1);
            (workload.replica_sets, workload.status) = Default::default();
        });
        self.losses.extend([(self.objects.workloads[index].target, self.now); REPLICAS]);
    }

    pub fn scale(&mut self, index: usize, replicas: usize) {
        self.edit_workload(index, |workload| workload.replicas = replicas);
        self.losses.extend(vec![(self.objects.workloads[index].target, self.now); replicas]);
    }

    /// The nodes restart too, and run the pods of the backup as they ran then.
    pub fn restore(&mut self, backup: Objects) {
        self.objects = backup;
        (self.events, self.caches) = Default::default();
    }

    /// `None` for a Deployment that is not installed.
    pub fn target_meta(&self, index: usize) -> Option<Meta> {
        let Workload { meta, exists, .. } = self.objects.workloads[index];
        if index == OWNER { Some(self.objects.targets[index].meta) } else { exists.then_some(meta) }
    }

    /// Its pods end in the background.
    pub fn uninstall(&mut self, index: usize) {
        let pods: Vec<u32> = self.pods_of(index).map(|pod| pod.meta.uid).collect();
        self.edit_workload(index, |workload| workload.exists = false);
        pods.into_iter().for_each(|pod| self.kill(pod));
    }

    pub fn pods_of(&self, index: usize) -> impl Iterator<Item = &Pod> {
        let workload = &self.objects.workloads[index];
        self.objects.pods.iter().filter(move |pod| workload.exists && pod.workload == (index, workload.meta.uid))
    }

    pub fn workloads_of(&self, target: usize) -> impl Iterator<Item = usize> {
        let workloads = self.objects.workloads.iter().enumerate();
        workloads.filter(move |(_, workload)| workload.target == target && workload.exists).map(|(index, _)| index)
    }

    pub fn pods_under(&self, target: usize) -> impl Iterator<Item = &Pod> {
        self.workloads_of(target).flat_map(|workload| self.pods_of(workload))
    }

    pub fn pod(&self, uid: u32) -> Option<&Pod> {
        self.objects.pods.iter().find(|pod| pod.meta.uid == uid)
    }

    /// For what the API server is told of.
    fn edit_pod(&mut self, uid: u32, edit: impl FnOnce(&mut Pod)) {
        let version = self.next_version();
        let pod = self.objects.pods.iter_mut().find(|pod| pod.meta.uid == uid).unwrap();
        pod.meta.version = version;
        edit(pod);
        self.publish_pod(uid, false);
    }

    fn publish_pod(&mut self, uid: u32, is_deletion: bool) {
        let pod = self.pod(uid).unwrap();
        let object = pod.json(self.objects.workloads[pod.workload.0].name);
        self.events.push(Event { kind: "Pod", is_deletion, object });
    }

    pub fn evict(&mut self, uid: u32) {
        let date = self.date();
        self.edit_pod(uid, |pod| pod.deleted = pod.deleted.or(Some(date)));
    }

    /// Someone else deletes a pod.
    pub fn kill(&mut self, uid: u32) {
        self.note_loss(uid);
        self.evict(uid);
    }

    fn note_loss(&mut self, uid: u32) {
        self.losses.push((self.objects.workloads[self.pod(uid).unwrap().workload.0].target, self.now));
    }

    /// Its container crashes and starts again, if it can.
    pub fn restart_container(&mut self, uid: u32) {
        if self.pod(uid).is_some_and(|pod| pod.reported.is_some() && self.container_for(pod).is_some()) {
            self.take(Step::Pod(uid, PodStep::Start), 0);
            self.take(Step::Pod(uid, PodStep::Report), 0);
            self.note_loss(uid);
        }
    }

    fn container_for(&self, pod: &Pod) -> Option<Container> {
        let node = pod.node.filter(|_| pod.template.image != BROKEN_IMAGE && pod.deleted.is_none())?;
        let read = |reference: &Reference| {
            let cached = self.caches[node][reference.source].as_ref();
            let data = reference.take(cached.or(self.objects.sources[reference.source].data.as_ref()));
            (data.is_some() || reference.optional).then_some(data)
        };
        Some(Container {
            data: pod.references().map(read).collect::<Option<_>>()?,
            started: whole_second(self.now + self.clocks.nodes[node]),
            restarts: pod
                .container
                .as_ref()
                .map_or(0, |earlier| earlier.restarts + 1 + u32::from(earlier.has(CRASHING))),
        })
    }

    /// All that could happen next.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (index, workload) in self.objects.workloads.iter().enumerate().filter(|(_, workload)| workload.exists) {
            let target = &self.objects.targets[workload.target];
            steps.extend((!target.paused && target.stamp != workload.template.stamp).then_some(Step::Render(index)));
            let moves = workload.moves(&Vec::from_iter(self.pods_of(index)), target.paused);
            steps.extend(moves.into_iter().map(|next| Step::Control(index, next)));
        }
        steps.extend(self.objects.pods.iter().filter_map(|pod| {
            let stage = match pod {
                Pod { deleted: Some(_), .. } => PodStep::End,
                Pod { node: None, .. } => PodStep::Bind,
                Pod { container: None, .. } => self.container_for(pod).and(Some(PodStep::Start))?,
                _ if pod.container != pod.reported => PodStep::Report,
                // The kubelet starts a crashed container again, which matters once its data has changed.
                Pod { container: Some(container), .. } => {
                    let next = self.container_for(pod).filter(|_| container.has(CRASHING))?;
                    (next.data != container.data).then_some(PodStep::Start)?
                }
            };
            Some(Step::Pod(pod.meta.uid, stage))
        }));
        steps
    }

    /// `node` is where the scheduler would put a pod.
    pub fn take(&mut self, step: Step, node: usize) {
        match step {
            Step::Render(index) => {
                let stamp = self.objects.targets[OWNER].stamp.clone();
                self.edit_workload(index, |workload| workload.template.stamp = stamp);
            }
            Step::Control(index, next) => self.control(index, next),
            Step::Pod(uid, PodStep::Bind) => self.edit_pod(uid, |pod| pod.node = Some(node)),
            Step::Pod(uid, PodStep::Start) => {
                let container = self.container_for(self.pod(uid).unwrap());
                let pod = self.objects.pods.iter_mut().find(|pod| pod.meta.uid == uid).unwrap();
                pod.container = container;
                for (index, source) in self.objects.sources.iter().enumerate() {
                    let cached = &mut self.caches[pod.node.unwrap()][index];
                    if source.immutable && pod.refers_to(index) && cached.is_none() {
                        cached.clone_from(&source.data);
                    }
                }
            }
            Step::Pod(uid, PodStep::Report) => self.edit_pod(uid, |pod| pod.reported = pod.container.clone()),
            Step::Pod(uid, PodStep::End) => {
                let version = self.next_version();
                self.objects.pods.iter_mut().find(|pod| pod.meta.uid == uid).unwrap().meta.version = version;
                self.publish_pod(uid, true);
                self.objects.pods.retain(|pod| pod.meta.uid != uid);
                for (node, caches) in self.caches.iter_mut().enumerate() {
                    for (source, cached) in caches.iter_mut().enumerate() {
                        cached.take_if(|_| {
                            !self.objects.pods.iter().any(|pod| pod.node == Some(node) && pod.refers_to(source))
                        });
                    }
                }
            }
        }
    }

    fn control(&mut self, index: usize, next: Move) {
        match next {
            Move::Scale(template, wanted) => {
                let replica_sets = &mut self.objects.workloads[index].replica_sets;
                replica_sets.retain(|(other, _)| *other != template);
                replica_sets.push((template, wanted));
            }
            Move::Create(template, name) => {
                let (meta, workload) = (self.new_meta(), &self.objects.workloads[index]);
                let name = name.unwrap_or_else(|| format!("{}-{}", workload.name, meta.uid));
                let (owner, workload) = (workload.pod_owner(&template), (index, workload.meta.uid));
                let (node, container, reported, deleted) = Default::default();
                self.objects.pods.push(Pod {
                    meta,
                    name,
                    workload,
                    owner,
                    template,
                    injected: self.injected[index],
                    node,
                    container,
                    reported,
                    deleted,
                });
                self.publish_pod(meta.uid, false);
            }
            Move::Delete(uid) => self.kill(uid),
            Move::Publish(status) => self.edit_workload(index, |workload| workload.status = status),
        }
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        let Objects { sources, targets, workloads, pods, .. } = &self.objects;
        let existing = workloads.iter().filter(|workload| workload.exists);
        match kind {
            "Namespace" => vec![json!({"metadata": {"name": NAMESPACE}})],
            "Prometheus" => vec![targets[OWNER].owner_json()],
            "Pod" => pods.iter().map(|pod| pod.json(workloads[pod.workload.0].name)).collect(),
            "ReplicaSet" => existing
                .flat_map(|workload| {
                    workload.replica_sets.iter().map(|(template, _)| workload.replica_set_json(template))
                })
                .collect(),
            "Secret" | "ConfigMap" => {
                let present =
                    sources.iter().zip(SOURCES).filter(|(source, (its, _))| *its == kind && source.data.is_some());
                present.map(|(source, (_, name))| source.json(name)).collect()
            }
            _ => existing.filter(|workload| workload.kind() == kind).map(|it| it.json(&targets[it.target])).collect(),
        }
    }
}
