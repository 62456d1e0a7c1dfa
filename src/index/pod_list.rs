//! One list of a namespace's pods, which serves every workload that waits for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    object::Object,
    pod::Pod,
    rollout::RolloutPhase,
    template::{self, Template},
    wire::{Metadata, OwnerRef},
};
use crate::{
    model::{Digest, GroupKind, Labels, ObjectKey, SourceKind, SourceRef},
    settings::{Selector, Settings},
};

/// Beyond this, a selector for several workloads gets too long for a URL.
const MOST_VALUES: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub struct PodQuery {
    pub namespace: Arc<str>,
    pub subjects: Vec<Subject>,
    /// The sources whose every pod is wanted, whoever runs it.
    pub cached: BTreeSet<SourceRef>,
}

/// A workload whose pods are wanted.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub workload: ObjectKey,
    pub uid: Box<str>,
    pub selector: Box<str>,
    /// Pods without a controller count as its own: it runs bare pods, or is about to adopt them.
    pub adopts: bool,
}

/// A pod that keeps a source in its kubelet's cache.
#[derive(Clone, Debug)]
pub struct Holder {
    pub node: Box<str>,
    pub name: Digest,
    pub id: Digest,
}

pub type Holders = BTreeMap<SourceRef, Vec<Holder>>;

#[derive(Debug, Default)]
pub struct PodList {
    pods: Vec<(Pod, Labels, Option<OwnerRef>)>,
    /// The UID of the controller of each ReplicaSet or ReplicationController, by its own.
    replica_sets: BTreeMap<Box<str>, Option<Box<str>>>,
    pub holders: Holders,
}

impl Subject {
    /// `None` for a CronJob, which has no pods of its own.
    pub fn of(object: &Object) -> Option<Self> {
        let workload = object.workload.as_ref()?;
        let adopts = workload.has_bare_pods() || workload.rollout.phase == RolloutPhase::Starting;
        Some(Self {
            workload: object.key.clone(),
            uid: object.uid.clone(),
            selector: workload.selector.clone()?,
            adopts,
        })
    }
}

impl PodQuery {
    /// For the API server. It may let more pods through than are wanted.
    pub fn selector(&self) -> String {
        fn equalities(subject: &Subject) -> impl Iterator<Item = (&str, &str)> {
            let terms = subject.selector.split(',').filter_map(|term| term.split_once('='));
            terms.filter(|(key, value)| !key.ends_with('!') && !value.is_empty() && !value.starts_with('='))
        }
        let shared = |(key, _): (&str, &str)| {
            let value = |subject| equalities(subject).find(|(its, _)| *its == key).map(|(_, value)| value);
            let values: BTreeSet<&str> = self.subjects.iter().map(value).collect::<Option<_>>()?;
            Some((values.len(), format!("{key} in ({})", Vec::from_iter(values).join(","))))
        };
        match &self.subjects[..] {
            _ if !self.cached.is_empty() => String::new(),
            [only] => only.selector.to_string(),
            all => {
                let narrowest = all.iter().take(1).flat_map(equalities).filter_map(shared).max();
                narrowest.filter(|(values, _)| *values <= MOST_VALUES).map(|(_, text)| text).unwrap_or_default()
            }
        }
    }
}

impl PodList {
    pub fn new(query: &PodQuery) -> Self {
        Self { holders: query.cached.iter().map(|source| (source.clone(), Vec::new())).collect(), ..Self::default() }
    }

    pub fn add_pod(&mut self, json: &Value, settings: &Settings) -> serde_json::Result<()> {
        let metadata = Metadata::deserialize(&json["metadata"])?;
        let has_ended = matches!(json["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        // The kubelet reports the end, then lets go of the sources, and only then deletes the pod with no grace period.
        let awaits_kubelet = json["metadata"]["deletionGracePeriodSeconds"].as_u64().is_some_and(|grace| grace > 0);
        if has_ended && !awaits_kubelet {
            return Ok(());
        }
        let mut pod = Pod::read(json, &metadata, settings);
        for (source, holders) in &mut self.holders {
            let node = pod.node.clone().filter(|_| pod.use_of(source).is_some() || names(&json["spec"], source));
            holders.extend(node.map(|node| Holder { node, name: Digest::of(&pod.name), id: pod.id() }));
        }
        if has_ended {
            return Ok(());
        }
        // The pods of one workload come in a row.
        if let Some((previous, ..)) = self.pods.last().filter(|(previous, ..)| previous.uses == pod.uses) {
            pod.uses = previous.uses.clone();
        }
        self.pods.push((pod, metadata.labels(), controller(&metadata)));
        Ok(())
    }

    /// The kinds that stand between the listed pods and their workloads.
    pub fn replica_set_kinds(&self) -> BTreeSet<GroupKind> {
        let controllers = self.pods.iter().filter_map(|(_, _, controller)| controller.as_ref());
        controllers.filter(|owner| is_replica_set(owner)).map(|owner| owner.kind.clone()).collect()
    }

    pub fn add_replica_set(&mut self, metadata: &Metadata) {
        self.replica_sets.insert(metadata.uid.as_str().into(), controller(metadata).map(|owner| owner.uid));
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().map(|(pod, ..)| pod)
    }

    pub fn pods_of(&self, subject: &Subject) -> Vec<Pod> {
        let selector: Vec<Selector> = subject.selector.parse().into_iter().collect();
        let is_its_own = |controller: &Option<OwnerRef>| match controller {
            None => subject.adopts && !selector.is_empty(),
            Some(owner) if owner.uid == subject.uid => true,
            Some(owner) => match self.replica_sets.get(&owner.uid) {
                Some(above) => above.as_ref().map_or(subject.adopts, |above| *above == subject.uid),
                None => is_replica_set(owner) && is_named_after(&owner.name, &subject.workload.name),
            },
        };
        let own = self.pods.iter().filter(|(_, _, controller)| is_its_own(controller));
        own.filter(|(_, labels, _)| Selector::all_match(&selector, labels)).map(|(pod, ..)| pod.clone()).collect()
    }
}

impl Template {
    /// For a workload that has none: what its newest pod uses.
    pub fn of_newest(pods: &[Pod]) -> Option<Self> {
        pods.iter().max_by_key(|pod| pod.created).map(|pod| Self { uses: (*pod.uses).into(), ..Self::default() })
    }
}

fn controller(metadata: &Metadata) -> Option<OwnerRef> {
    metadata.owners().into_iter().find(|owner| owner.controller)
}

fn is_replica_set(owner: &OwnerRef) -> bool {
    matches!((&*owner.kind.group, &*owner.kind.kind), ("apps", "ReplicaSet") | ("", "ReplicationController"))
}

/// All that is left where a ReplicaSet may not be listed, or has just gone. A very long name is cut short in it.
fn is_named_after(replica_set: &str, workload: &str) -> bool {
    replica_set
        .rsplit_once('-')
        .is_some_and(|(stem, _)| stem == workload || stem.len() > 200 && workload.starts_with(stem))
}

/// The kubelet also caches what no container consumes: unmounted volumes, and pull Secrets.
fn names(spec: &Value, source: &SourceRef) -> bool {
    let mounts_all = json!({"volumeMounts": spec["volumes"]});
    let is_pulled = template::each(&spec["imagePullSecrets"]).any(|secret| secret["name"] == *source.name);
    source.kind == SourceKind::Secret && is_pulled
        || template::mounted(spec, &mounts_all).any(|its| its.kind == source.kind && *its.name == *source.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(name: &str, selector: &str) -> Subject {
        let workload = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", name);
        Subject { workload, uid: name.into(), selector: selector.into(), adopts: false }
    }

    #[test]
    fn several_workloads_share_the_narrowest_selector() {
        for (selectors, expected) in [
            (&["app=a,tier in (x,y)"][..], "app=a,tier in (x,y)"),
            (&["team=t,app=a", "app=b,team=t"], "app in (a,b)"),
            (&["app=a", "name=b"], ""),
            (&["app!=a", "app!=b"], ""),
        ] {
            let subjects = selectors.iter().map(|selector| subject("web", selector)).collect();
            assert_eq!(PodQuery { namespace: "shop".into(), subjects, cached: BTreeSet::new() }.selector(), expected);
        }
    }

    #[test]
    fn an_ended_pod_holds_its_sources_until_the_kubelet_has_deleted_it() {
        let (source, settings) = (SourceRef::new(SourceKind::Secret, "db"), Settings::from_flags([]).unwrap());
        let query = PodQuery { namespace: "shop".into(), subjects: Vec::new(), cached: [source.clone()].into() };
        for (name, phase, grace, holders, pods) in [
            ("it runs", "Running", None, 1, 1),
            ("its containers were stopped", "Failed", Some(30), 1, 0),
            ("only a finalizer keeps it", "Failed", Some(0), 0, 0),
            ("a Job has finished", "Succeeded", None, 0, 0),
        ] {
            let spec = json!({"nodeName": "a", "containers": [{"envFrom": [{"secretRef": {"name": "db"}}]}]});
            let metadata = json!({"name": "web", "deletionGracePeriodSeconds": grace});
            let mut list = PodList::new(&query);
            list.add_pod(&json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}}), &settings).unwrap();
            assert_eq!((list.holders[&source].len(), list.pods().count()), (holders, pods), "{name}");
        }
    }

    #[test]
    fn owner_references_say_whose_a_pod_is() {
        let owned = |name: &str, kind: &str, owner: &str| {
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true});
            json!({"name": name, "uid": name, "labels": {"app": "web"}, "ownerReferences": [owner]})
        };
        let (mut list, settings) = (PodList::default(), Settings::from_flags([]).unwrap());
        let stray = json!({"name": "stray", "labels": {"app": "web"}});
        let pods = [("adopted", "old-1"), ("namesake", "web-1"), ("unlisted", "web-2"), ("foreign", "other-1")];
        for metadata in pods.map(|(pod, owner)| owned(pod, "ReplicaSet", owner)).into_iter().chain([stray]) {
            list.add_pod(&json!({"metadata": metadata}), &settings).unwrap();
        }
        for (replica_set, owner) in [("old-1", "web"), ("web-1", "a-rollout")] {
            list.add_replica_set(&Metadata::deserialize(owned(replica_set, "Deployment", owner)).unwrap());
        }
        let names = |subject| list.pods_of(&subject).into_iter().map(|pod| pod.name.to_string()).collect::<Vec<_>>();
        assert_eq!(names(subject("web", "app=web")), ["adopted", "unlisted"]);
        assert_eq!(names(Subject { adopts: true, ..subject("web", "app=web") }), ["adopted", "unlisted", "stray"]);
    }
}
