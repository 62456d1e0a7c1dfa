//! For the tables of cases beside each rule. A story is steps, in words, that happen to the Deployment `web`.
//!
//! It has the pods `p1` and `p2`, is opted in with `auto`, and requires all of the Secret `db`, which has the keys `a`
//! and `b`. Lists that are due and writes are answered at once. The outcome is the last reason, then every write.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    trial::{Alone, Showing, Trial, Trier},
    *,
};
use crate::{
    config::{mapping::Catalog, policy::Policies, settings::Settings},
    evidence::Before,
    index::{
        Container, ContainerFailure, Content, Deploy, FailureKind, Index, Pod, RolloutPhase, Start, Template,
        WatchEvent, WatchId, WatchRole, holders::Holder, namespace_kind,
    },
    ledger::{Entry, Record},
    model::{GroupKind, Key, Moment, ObjectKey, SourceKind},
    plan::{Cluster, Outcome, Past, TargetKey, resolve},
};

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::builtin);
const STAMP: &str = "operator-reloader.io/stamp";

/// What may follow `is` and `not`.
const CONDITIONS: [&str; 17] = [
    "down",
    "deploying",
    "helm",
    "hook",
    "migrating",
    "borrowed",
    "unreadable",
    "unlistable",
    "refused",
    "unstorable",
    "unstored",
    "queued",
    "overstaying",
    "gap",
    "behind-a-canary",
    "halted",
    "injecting",
];

struct Story {
    settings: Settings,
    index: Index,
    now: Timestamp,
    version: u64,
    web: Value,
    /// Each with how it arrived. `Null` is one that was deleted.
    secrets: BTreeMap<String, (Value, Arrival)>,
    pods: Vec<Pod>,
    entry: Option<Entry>,
    /// What another workload has recorded of `db`.
    neighbour: Option<Record>,
    snapshot: Option<Snapshot>,
    /// The pods as they were last listed, also once that list is outdated.
    seen: Vec<Pod>,
    /// The pods have changed since a watch last showed them.
    has_pod_event: bool,
    attempt: Attempt,
    unblocking: Attempt,
    trial: Trial,
    inspection: Option<PodInspection>,
    participation: Participation,
    /// What the steps `is …` have said.
    troubles: Vec<String>,
    deploy_writes: DeployWrites,
    status: Status,
    writes: Vec<String>,
}

/// Each case is a name, its steps and its outcome. A step that starts with `--` is a flag. An outcome may end in
/// `: text`, which the last message, or the target's standing in a trial, must contain.
#[track_caller]
pub fn check(states: &[(&str, &str, &str)]) {
    let wrong = states.iter().filter_map(|(name, steps, expected)| {
        let (flags, steps): (Vec<&str>, Vec<&str>) = steps.split("; ").partition(|step| step.starts_with("--"));
        let mut story = Story::new(&flags);
        for step in ["set db a=1", "set db b=1", "roll", "wait 60", "not down"].iter().chain(&steps) {
            story.step(&step.split(' ').collect::<Vec<_>>());
            story.settle(name);
        }
        let Status { reason, message } = story.status;
        let message = format!("{message} {:?}", story.participation);
        let found = [reason.to_string()].into_iter().chain(story.writes).collect::<Vec<_>>().join(" ");
        let (expected, text) = expected.split_once(": ").unwrap_or((expected, ""));
        (found != expected || !message.contains(text)).then(|| format!("{name}: {found}: {message}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

fn key() -> ObjectKey {
    ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web")
}

impl Story {
    fn new(flags: &[&str]) -> Self {
        let container = json!({"image": "1", "envFrom": [{"secretRef": {"name": "db"}}]});
        let mut story = Self {
            settings: Settings::from_flags(["--delay=0s", "--canary-soak=0s"].iter().chain(flags).copied()).unwrap(),
            index: Index::default(),
            now: Timestamp::constant(1_000_000, 0),
            version: 1,
            web: json!({
                "metadata": {"name": "web", "namespace": "shop", "annotations": {"reloader.stakater.com/auto": "true"}},
                "spec": {"replicas": 2, "selector": {"app": "web"}, "template": {"spec": {"containers": [container]}}},
            }),
            secrets: BTreeMap::new(),
            pods: Vec::new(),
            entry: None,
            neighbour: None,
            snapshot: None,
            seen: Vec::new(),
            has_pod_event: false,
            attempt: Attempt::Unknown,
            unblocking: Attempt::Untried,
            trial: Trial::default(),
            inspection: None,
            participation: Participation::default(),
            troubles: vec!["down".into()],
            deploy_writes: DeployWrites::default(),
            status: Status::current(),
            writes: Vec::new(),
        };
        let workloads = (key().kind.clone(), WatchRole::Mapped(CATALOG.get(&key().kind).unwrap().clone()));
        let secrets = (SourceKind::Secret.group_kind(), WatchRole::Source(SourceKind::Secret));
        for (kind, purpose) in [workloads, secrets, (namespace_kind(), WatchRole::Namespaces)] {
            let id = WatchId { kind, namespace: None };
            story.index.add_watch(id.clone(), purpose);
            story.index.apply(&id, WatchEvent::Absent);
        }
        story.publish(namespace_kind(), json!({"metadata": {"name": "shop"}}), false);
        story
    }

    fn is(&self, trouble: &str) -> bool {
        assert!(CONDITIONS.contains(&trouble), "no condition is {trouble:?}");
        self.troubles.iter().any(|its| its == trouble)
    }

    fn second(&self) -> Timestamp {
        Timestamp::from_second(self.now.as_second()).unwrap()
    }

    fn publish(&mut self, kind: GroupKind, mut object: Value, is_deleted: bool) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let id = WatchId { kind, namespace: None };
        let purpose = &self.index.watch(&id).unwrap().0;
        let item = purpose.read(&id.kind, object.to_string().as_bytes(), &self.settings.keys, self.now).unwrap();
        let event = if is_deleted { WatchEvent::Deleted(item) } else { WatchEvent::Applied(item) };
        // What a list finds hides the order of the writes.
        let is_listed = self.is("down") && id.kind == key().kind;
        let around = |event| is_listed.then_some(event);
        for event in around(WatchEvent::Listing).into_iter().chain([event]).chain(around(WatchEvent::Listed)) {
            self.index.apply(&id, event);
        }
        object
    }

    fn edit_secret(&mut self, name: &str, patch: Value) {
        let (now, arrival) = (
            self.second(),
            Arrival {
                before: Before { version: self.version, date: None },
                seen: (!self.is("down")).then_some(self.now),
            },
        );
        let metadata =
            json!({"name": name, "namespace": "shop", "uid": self.version.to_string(), "creationTimestamp": now});
        let old = self.secrets.remove(name).map(|(secret, _)| secret).filter(|secret| !secret.is_null());
        let mut secret = old.unwrap_or(json!({"metadata": metadata}));
        if patch["data"].is_object() {
            let fields = json!({"f:data": {"f:a": {}, "f:b": {}, "f:c": {}}});
            let manager = json!({"manager": "someone", "time": now, "fieldsV1": fields});
            secret["metadata"]["managedFields"] = json!([manager]);
        }
        json_patch::merge(&mut secret, patch.as_object().map_or(&json!({}), |_| &patch));
        let secret = self.publish(SourceKind::Secret.group_kind(), secret, patch.is_null());
        self.secrets.insert(name.into(), (if patch.is_null() { patch } else { secret }, arrival));
    }

    fn edit_web(&mut self, patch: Value) {
        let template = self.web["spec"]["template"].clone();
        json_patch::merge(&mut self.web, &patch);
        if self.web["spec"]["template"] != template {
            self.web["status"]["updatedReplicas"] = 0.into();
        }
        self.publish(key().kind.clone(), self.web.clone(), false);
    }

    fn report(&mut self, updated: Option<usize>) {
        self.has_pod_event = true;
        let available = self.pods.iter().filter(|pod| pod.ready && !pod.terminating).count();
        let updated = updated.map_or(self.web["status"]["updatedReplicas"].clone(), Into::into);
        let status = json!({"observedGeneration": 1, "updatedReplicas": updated, "availableReplicas": available, "at": self.version});
        self.edit_web(json!({"status": status}));
    }

    fn add_pod(&mut self, name: &str, start: Start) {
        let mut template = self.web["spec"]["template"].clone();
        if self.is("injecting") {
            let sidecar = json!({"envFrom": [{"secretRef": {"name": "env"}}], "volumeMounts": [{"name": "v"}]});
            template["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
            template["spec"]["volumes"] = json!([{"name": "v", "secret": {"secretName": "file"}}]);
        }
        self.version += 1;
        self.pods.push(Pod {
            name: name.into(),
            uid: self.version.to_string().into(),
            version: self.version,
            created: self.second(),
            node: Some("node".into()),
            ready: start == Start::Running,
            is_unplaced: start == Start::Unscheduled,
            containers: [Container::new((start == Start::Running).then(|| self.second()), 0)].into(),
            controlled: true,
            stamps: template["metadata"]["annotations"][STAMP].as_str().map(Into::into).into_iter().collect(),
            uses: Template::read(&template, &self.settings.keys).uses.into(),
            start,
            ..Pod::default()
        });
    }

    fn step(&mut self, words: &[&str]) {
        self.now += Duration::from_millis(1);
        let (running, pair) = (Start::Running, |text: &'_ str| {
            text.split_once('=').map_or(
                json!({text.replace("~/", "operator-reloader.io/"): null}),
                |(key, value)| json!({key.replace("~/", "operator-reloader.io/"): value}),
            )
        });
        match *words {
            ["wait", seconds] => self.now += Duration::from_secs(seconds.parse().unwrap()),
            ["is", trouble] if !self.is(trouble) => self.troubles.push(trouble.into()),
            ["not", trouble] if self.is(trouble) => self.troubles.retain(|its| its != trouble),
            ["share"] => self.neighbour = self.entry.as_ref().map(|entry| entry.records[0].clone()),
            ["crash"] => {
                (self.attempt, self.snapshot, self.seen, self.inspection) = Default::default();
                self.trial = Trial::new(self.trial.record.clone());
            }
            ["forget"] => (self.entry, self.snapshot, self.inspection) = Default::default(),
            ["set", name, data] => self.edit_secret(name, json!({"data": pair(data)})),
            ["mark", name, annotation] => {
                self.edit_secret(name, json!({"metadata": {"annotations": pair(annotation)}}))
            }
            ["freeze", name] => self.edit_secret(name, json!({"immutable": true})),
            ["delete", name] => self.edit_secret(name, Value::Null),
            ["annotate", annotation] => self.edit_web(json!({"metadata": {"annotations": pair(annotation)}})),
            ["spec", patch] => self.edit_web(json!({"spec": serde_json::from_str::<Value>(patch).unwrap()})),
            ["revert"] => self.edit_web(json!({"spec": {"template": {"metadata": null}}})),
            // An image, then sources as `name`, `name?` where optional, or `name/key`.
            ["template", image, ref sources @ ..] => {
                let reference = |source: &&str| match source.split_once('/') {
                    Some((name, key)) => json!({"env": [{"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}]}),
                    None => {
                        json!({"envFrom": [{"secretRef": {"name": source.trim_end_matches('?'), "optional": source.ends_with('?')}}]})
                    }
                };
                let containers: Vec<Value> = sources.iter().map(reference).chain([json!({"image": image})]).collect();
                self.edit_web(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
            }
            ["roll"] => {
                let names = if self.pods.iter().any(|pod| &*pod.name == "p1") { ["n1", "n2"] } else { ["p1", "p2"] };
                self.pods.clear();
                for name in names {
                    self.add_pod(name, running);
                }
                self.report(Some(2));
            }
            ["deploy", what] => {
                self.version += 1;
                let writes = &mut self.deploy_writes;
                let write = match what {
                    "target" => &mut writes.target,
                    "other" => &mut writes.any,
                    "before" => &mut writes.hook_before,
                    "after" => &mut writes.hook_after,
                    _ => panic!("no step is {words:?}"),
                };
                *write = Some(Moment { at: self.now, version: self.version });
            }
            ["abort"] => self.edit_web(json!({"status": {"abort": true}})),
            ["complete"] => self.report(Some(2)),
            [verb, name] => {
                self.version += 1;
                match (verb, self.pods.iter_mut().find(|pod| *pod.name == *name)) {
                    ("start", _) => self.add_pod(name, running),
                    ("pending", _) => self.add_pod(name, Start::Pending),
                    ("unscheduled", _) => self.add_pod(name, Start::Unscheduled),
                    ("starting", _) => {
                        self.add_pod(name, running);
                        self.pods.last_mut().unwrap().ready = false;
                    }
                    ("gone", Some(_)) => self.pods.retain(|pod| *pod.name != *name),
                    ("unready", Some(pod)) => pod.ready = false,
                    ("ending", Some(pod)) => pod.terminating = true,
                    ("restart", Some(pod)) => {
                        (pod.containers[0].restarts, pod.version) = (pod.containers[0].restarts + 1, self.version)
                    }
                    ("crashing" | "unmakeable", Some(pod)) => {
                        let crash_loop = FailureKind::CrashLoop { exit_code: 3 };
                        let kind = if verb == "crashing" {
                            crash_loop
                        } else {
                            FailureKind::Unmakeable("CreateContainerError")
                        };
                        (pod.ready, pod.failure) =
                            (false, Some(ContainerFailure { container: "app".into(), kind }.into()));
                        pod.containers[0].restarts += if verb == "crashing" { 2 } else { 0 };
                    }
                    ("ready", Some(pod)) => (pod.ready, pod.failure, pod.start) = (true, None, running),
                    _ => panic!("no step is {words:?}"),
                }
                self.report(None);
            }
            _ => panic!("no step is {words:?}"),
        }
    }

    fn settle(&mut self, case: &str) {
        for _ in (0..20).take_while(|_| !self.troubles.contains(&"down".into())).collect::<Vec<_>>() {
            self.now += Duration::from_micros(1);
            let (target, Decision { mut entries, status, actions, inspection, participation, .. }) = self.decide();
            (self.inspection, self.participation) = (inspection, participation);
            let has_new_gate = self.review(target);
            let stamp = |entry: &Option<Entry>| Some(entry.as_ref()?.reload.as_ref()?.stamp.clone());
            let before = std::mem::replace(&mut self.entry, entries.pop());
            let has_new_stamp = stamp(&self.entry).is_some_and(|new| Some(new) != stamp(&before));
            self.status = status;
            self.snapshot.take_if(|_| !actions.outdated.is_empty());
            let is_listing_due = actions.listings.values().any(|since| *since <= self.now);
            let has_event = !actions.followed.is_empty() && std::mem::take(&mut self.has_pod_event);
            if has_new_stamp {
                self.has_pod_event = true;
                self.attempt = Attempt::Untried;
            } else if let Some(write) = actions.restart {
                self.has_pod_event = true;
                self.write(write);
            } else if (is_listing_due || has_event) && !self.is("unlistable") {
                let db = "Secret/db".parse().unwrap();
                let holding = self.pods.iter().filter_map(|pod| Holder::of(pod, &db)).collect();
                let holders = BTreeMap::from([(db, holding)]).into();
                let mut pods = self.pods.clone();
                pods.sort_by(|a, b| a.name.cmp(&b.name));
                Pod::time_conditions(&mut pods, &self.seen, self.now, self.now);
                self.seen.clone_from(&pods);
                self.snapshot =
                    Some(Snapshot { asked: self.now, answered: self.now, updated: self.now, pods, holders });
            } else if !has_new_gate && actions.to_resolve.is_empty() && actions.wake.is_none_or(|wake| wake > self.now)
            {
                return;
            }
        }
        assert!(self.is("down"), "{case}: it never comes to rest, as {:?}", self.status);
    }

    /// Under `is behind-a-canary` and `is halted`, another target tries whatever this one waits for.
    fn review(&mut self, own: TargetKey) -> bool {
        let first = TargetKey { object: ObjectKey::new(&key().kind, "shop", "first"), ..own.clone() };
        let mut other = Participation::default();
        if let Some(waiter) =
            self.participation.waiter.as_ref().filter(|_| self.is("behind-a-canary") || self.is("halted"))
        {
            let earlier =
                self.trial.participants().find(|(key, _)| **key == first).and_then(|(_, it)| it.trier.as_ref());
            let trier = Trier::unseen(waiter.changes.clone(), earlier.map_or(self.now, |it| it.since));
            other.trier =
                Some(Trier { showing: if self.is("halted") { Showing::Failed } else { Showing::Nothing }, ..trier });
        }
        self.trial.set(&first, other);
        self.trial.set(&own, self.participation.clone());
        !self.trial.review(&mut Alone, self.now).changed.is_empty()
    }

    fn write(&mut self, write: Restart) {
        if self.is("refused") {
            let retry = self.now + Duration::from_secs(1);
            return self.attempt =
                Attempt::Failed { at: self.now, retry, error: "denied".into(), failures: 1, is_by_budget: false };
        }
        let is_unblocking = matches!(write, Restart::Unblock { .. });
        match write {
            Restart::Stamp { stamp, .. } => {
                self.writes.push("stamp".into());
                self.edit_web(json!({"spec": {"template": {"metadata": {"annotations": {STAMP: stamp}}}}}));
            }
            Restart::Evict { pod, .. } | Restart::Unblock { pod, .. } => {
                self.writes.push(pod.name.to_string());
                self.pods.retain(|its| its.uid != pod.uid);
            }
        }
        self.now += Duration::from_micros(1);
        let attempt = if is_unblocking { &mut self.unblocking } else { &mut self.attempt };
        *attempt = Attempt::Succeeded { sent: self.now, answered: Moment { at: self.now, version: self.version } };
    }

    fn decide(&self) -> (TargetKey, Decision) {
        let policies = &Policies { rules: Vec::new(), gap: self.is("gap").then(|| "a policy is mistyped".into()) };
        let (settings, entry) = (&self.settings, self.entry.as_ref());
        let injected = entry.map_or(&[][..], |entry| &entry.injected);
        let cluster = Cluster { index: &self.index, catalog: &CATALOG, policies, settings, now: self.now };
        let object = self.index.object(&key()).unwrap();
        let workload = object.workload.as_deref().unwrap();
        let earlier =
            entry.filter(|_| workload.rollout.phase == RolloutPhase::UnderWay).into_iter().flat_map(|it| &it.records);
        let uses = earlier.filter_map(|record| Some((record.source.clone(), record.consumed.clone()?))).collect();
        let Outcome::Planned(plan) = resolve(&cluster, object, &Past { uses, injected, annotations: &[] }).outcome
        else {
            panic!("no plan")
        };
        let read = |name: &str| Content::read(self.secrets.get(name)?.0.to_string().as_bytes(), &Key::new(b"key"));
        let contents: Vec<Option<Content>> = plan.candidates.iter().map(|it| read(&it.source.name)).collect();
        let sources = plan.candidates.iter().zip(&contents).map(|(candidate, content)| {
            let arrival = self.secrets.get(&*candidate.source.name).map(|(_, arrival)| *arrival).unwrap_or_default();
            let reading =
                content.as_ref().map_or(Reading::Absent(arrival), |content| Reading::Present(content, arrival));
            (candidate, if self.is("unreadable") { Reading::Unreadable("forbidden", arrival.seen) } else { reading })
        });
        let helm = || Deploy::Helm { release: "shop".into(), namespaces: [].into(), flux: None };
        let deploy = if self.is("helm") { helm() } else { Deploy::argo_cd("shop") };
        let db = "Secret/db".parse().unwrap();
        let (sources_owned, hooks) = if self.is("hook") { (vec![], vec![&db]) } else { (vec![&db], vec![]) };
        let (is_hook_running, writes) = (self.is("migrating"), self.deploy_writes);
        let deploying = Deploying { deploy: &deploy, sources: sources_owned, hooks, is_hook_running, writes };
        let template = crate::plan::template(&cluster, workload).unwrap();
        let member = Member {
            synced: Vec::new(),
            other_rollouts: OtherRollouts {
                deploying: (self.is("deploying") || self.is("helm")).then_some(deploying),
                aborted_borrower: self.is("borrowed").then_some(&object.key),
                ..OtherRollouts::default()
            },
            object,
            workload,
            plan: &plan,
            template: &template.uses,
            probes: &template.probes,
            entry,
            sources: sources.collect(),
            blind: Vec::new(),
            vanished: Vec::new(),
            neighbours: self
                .neighbour
                .iter()
                .filter(|it| entry.is_some_and(|own| own.record(&it.source).is_none()))
                .collect(),

            template_change: workload.rollout.template_change,
            pods: self.snapshot.as_ref(),
            pods_error: self.is("unlistable").then_some("forbidden"),
        };
        let decision = decide(&Facts {
            trial: &self.trial,
            limit: &|_| None,
            awaited_home: None,
            helm: &|_| super::HelmAnswer::NoRelease,
            unblocking: &self.unblocking,
            inspection: self.inspection,
            now: self.now,
            settings: &settings.reloads,
            key: &plan.target,
            target: object,
            method: plan.method.as_ref(),
            members: vec![member],
            attempt: &self.attempt,
            stored: if self.is("unstorable") { Err("full") } else { Ok(!self.is("unstored")) },
            admission: if self.is("queued") { Admission::Queued } else { Admission::Granted },
            has_had_its_turn: self.is("overstaying"),
            earlier_stage: None,
            random: self.now.as_nanosecond().unsigned_abs(),
        });
        (plan.target.clone(), decision)
    }
}
