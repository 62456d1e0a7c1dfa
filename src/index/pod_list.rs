//! One list of a namespace's pods, which serves every workload that waits for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    holders::{self, Holder, Holders, Occupancy, SoleHolder},
    object::Object,
    pod::Pod,
    pod_event::Life,
    rollout::RolloutPhase,
    template::Template,
    update_strategy::UpdateStrategy,
    wire::{Metadata, OwnerRef},
};
use crate::{
    config::settings::{Selector, Settings},
    model::{Digest, GroupKind, ObjectKey, SourceRef},
};

/// Beyond this many bytes, a selector could be too long for a URL once it is escaped.
const LONGEST_SELECTOR: usize = 2500;

#[derive(Clone, Debug, PartialEq)]
pub struct PodQuery {
    pub namespace: Arc<str>,
    pub subjects: Vec<QueriedWorkload>,
    /// The sources whose every pod is wanted, whoever runs it.
    pub cached: BTreeSet<SourceRef>,
}

/// A workload whose pods are wanted.
#[derive(Clone, Debug, PartialEq)]
pub struct QueriedWorkload {
    pub workload: ObjectKey,
    pub uid: Box<str>,
    pub selector: Box<str>,
    /// Pods without a controller count as its own: it runs bare pods, or is about to adopt them.
    pub adopts: bool,
}

#[derive(Debug, Default)]
pub struct PodList {
    /// The resource version of the list, from which a watch can go on.
    pub version: u64,
    /// By the UID of their controller, which is empty where they have none.
    pods: BTreeMap<Box<str>, Vec<Pod>>,
    /// The kind of each ReplicaSet or ReplicationController that a pod names and no list has shown, by its UID.
    unlisted_sets: BTreeMap<Box<str>, GroupKind>,
    /// The UIDs of the others, by that of their own controller.
    replica_sets: BTreeMap<Box<str>, Vec<Box<str>>>,
    /// Each with the UID of its controller.
    holders: BTreeMap<SourceRef, Vec<(Holder, Box<str>)>>,
}

impl QueriedWorkload {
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
    /// Whether it wants no pod at all, as for a CronJob, which has none of its own.
    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty() && self.cached.is_empty()
    }

    pub fn subject(&self, workload: &ObjectKey) -> Option<&QueriedWorkload> {
        self.subjects.binary_search_by(|subject| subject.workload.cmp(workload)).ok().map(|at| &self.subjects[at])
    }

    /// The label selector for the API server. It may let more pods through than are wanted.
    pub fn selector(&self) -> String {
        fn equalities(subject: &QueriedWorkload) -> impl Iterator<Item = (&str, &str)> {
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
                narrowest.map(|(_, text)| text).filter(|text| text.len() <= LONGEST_SELECTOR).unwrap_or_default()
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
        let life = Life::of(json);
        if life == Life::Over {
            return Ok(());
        }
        let mut pod = Pod::read(json, &metadata, settings);
        let controller = metadata.controller();
        let controller_uid = controller.as_ref().map(|owner| owner.uid.clone()).unwrap_or_default();
        if let Some(owner) = controller.filter(OwnerRef::is_replica_set) {
            self.unlisted_sets.insert(owner.uid, owner.kind);
        }
        if !self.holders.is_empty() {
            for source in holders::held_by(&pod, &json["spec"]) {
                if let Some(holders) = self.holders.get_mut(&source) {
                    holders.extend(Holder::of(&pod, &source).map(|holder| (holder, controller_uid.clone())));
                }
            }
        }
        if life != Life::Live {
            return Ok(());
        }
        let siblings = self.pods.entry(controller_uid).or_insert_with(|| Vec::with_capacity(1));
        if let Some(previous) = siblings.last().filter(|previous| previous.uses == pod.uses) {
            pod.uses = previous.uses.clone();
        }
        siblings.push(pod);
        Ok(())
    }

    /// The kinds that stand between the listed pods and their workloads.
    pub fn replica_set_kinds(&self) -> BTreeSet<GroupKind> {
        self.unlisted_sets.values().cloned().collect()
    }

    pub fn add_replica_set(&mut self, metadata: &Metadata) {
        if let Some((uid, _)) = self.unlisted_sets.remove_entry(metadata.uid.as_str()) {
            let controller = metadata.controller().map(|owner| owner.uid).unwrap_or_default();
            self.replica_sets.entry(controller).or_default().push(uid);
        }
    }

    /// The UID of each, with that of its controller.
    pub fn replica_sets(&self) -> impl Iterator<Item = (&str, &str)> {
        self.replica_sets.iter().flat_map(|(owner, sets)| sets.iter().map(|set| (&**set, &**owner)))
    }

    pub fn occupancies(&self) -> impl Iterator<Item = (&SourceRef, Occupancy)> {
        self.holders.iter().map(|(source, holders)| (source, holders.iter().map(|(holder, _)| holder).collect()))
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().flatten()
    }

    /// In the order of their names.
    pub fn pods_of(&self, subject: &QueriedWorkload) -> Vec<Pod> {
        let selector: Vec<Selector> = subject.selector.parse().into_iter().collect();
        let sets_of = |owner: &str| self.replica_sets.get(owner).into_iter().flatten().map(|uid| &**uid);
        let mut controllers: Vec<&str> = sets_of(&subject.uid).chain([&*subject.uid]).collect();
        if !selector.is_empty() {
            // The pods of a ReplicaSet that has just been deleted still run, and only their labels say whose they were.
            controllers.extend(self.unlisted_sets.keys().map(|uid| &**uid));
            if subject.adopts {
                controllers.extend(sets_of("").chain([""]));
            }
        }
        let controlled = controllers.into_iter().filter_map(|controller| self.pods.get(controller)).flatten();
        let mut pods: Vec<Pod> =
            controlled.filter(|pod| Selector::all_match(&selector, &pod.labels)).cloned().collect();
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        pods
    }

    /// The nodes that hold each source that the query asked about. `objects` are those of the namespace.
    pub fn holders<'a>(&self, objects: impl Iterator<Item = &'a Object>) -> Holders {
        if self.holders.is_empty() {
            return Holders::default();
        }
        // Any pod's name is a seat. So is a node for a DaemonSet that does not surge, and a whole workload that
        // recreates its pods, whose occupants are its ReplicaSets.
        let mut seats: BTreeMap<&str, (Digest, Option<Digest>)> = BTreeMap::new();
        for object in objects {
            let Some(strategy) = object.workload.as_ref().map(|workload| workload.rollout.strategy) else { continue };
            if strategy == UpdateStrategy::Recreate {
                for set in self.replica_sets.get(&object.uid).into_iter().flatten() {
                    seats.insert(set, (Digest::of(&object.uid), Some(Digest::of(set))));
                }
            } else if strategy != UpdateStrategy::Surge && object.key.kind == GroupKind::new("apps", "DaemonSet") {
                seats.insert(&object.uid, (Digest::of(&object.uid), None));
            }
        }
        let seated = |(holder, controller): &(Holder, Box<str>)| {
            let Some(&(seat, occupant)) = seats.get(&**controller) else { return *holder };
            Holder { place: SoleHolder { seat, occupant: occupant.unwrap_or(holder.place.occupant) }, ..*holder }
        };
        let holdings =
            self.holders.iter().map(|(source, holders)| (source.clone(), holders.iter().map(seated).collect()));
        Arc::new(holdings.collect())
    }
}

impl Template {
    /// A template for a workload that has none, made of what its newest pod uses.
    pub fn of_newest(pods: &[Pod]) -> Option<Self> {
        let newest = pods.iter().max_by_key(|pod| pod.created)?;
        Some(Self { uses: (*newest.uses).into(), probes: newest.probes.clone(), ..Self::default() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::SourceKind;

    fn subject(name: &str, selector: &str) -> QueriedWorkload {
        let workload = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", name);
        QueriedWorkload { workload, uid: name.into(), selector: selector.into(), adopts: false }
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
        let pods = [("adopted", "old-1"), ("namesake", "web-1"), ("ownerless", "gone-2"), ("foreign", "other-1")];
        for metadata in pods.map(|(pod, owner)| owned(pod, "ReplicaSet", owner)).into_iter().chain([stray]) {
            list.add_pod(&json!({"metadata": metadata}), &settings).unwrap();
        }
        for (replica_set, owner) in [("old-1", "web"), ("web-1", "a-rollout"), ("other-1", "other")] {
            list.add_replica_set(&Metadata::deserialize(owned(replica_set, "Deployment", owner)).unwrap());
        }
        let names = |subject| list.pods_of(&subject).into_iter().map(|pod| pod.name.to_string()).collect::<Vec<_>>();
        assert_eq!(names(subject("web", "app=web")), ["adopted", "ownerless"]);
        assert_eq!(
            names(QueriedWorkload { adopts: true, ..subject("web", "app=web") }),
            ["adopted", "ownerless", "stray"]
        );
    }
}
