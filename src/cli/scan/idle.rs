//! Opt-ins on pods and ReplicaSets that no workload accounts for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    index::{Metadata, OwnerRef},
    model::{GroupKind, ObjectKey, SourceKind},
    plan::Cluster,
};

/// The kinds below a workload, from the top down.
pub fn kinds() -> [GroupKind; 3] {
    [GroupKind::new("apps", "ReplicaSet"), GroupKind::new("", "ReplicationController"), GroupKind::new("", "Pod")]
}

pub struct Strays<'a> {
    cluster: Cluster<'a>,
    /// The ReplicaSets that no workload runs, by UID.
    bare_sets: BTreeMap<Box<str>, ObjectKey>,
    /// Each with its annotation and, if it is a pod's, that pod's UID.
    opted_in: BTreeMap<ObjectKey, (String, Option<Box<str>>)>,
    /// Those that have pods.
    namespaces: BTreeSet<Arc<str>>,
}

impl<'a> Strays<'a> {
    pub fn new(cluster: Cluster<'a>) -> Self {
        Self { cluster, bare_sets: BTreeMap::new(), opted_in: BTreeMap::new(), namespaces: BTreeSet::new() }
    }

    /// Call it in the order of [`kinds`]. What a workload runs has copies of its annotations, which mean nothing.
    pub fn add(&mut self, kind: &GroupKind, metadata: &Metadata) {
        let (key, is_pod) = (ObjectKey::new(kind, &metadata.namespace, &metadata.name), &*kind.kind == "Pod");
        if is_pod {
            self.namespaces.insert(key.namespace.clone());
        }
        let controller = metadata.owners().into_iter().find(|owner| owner.controller);
        let bare_set = controller.as_ref().and_then(|owner| self.bare_sets.get(&owner.uid)).cloned();
        if bare_set.is_none() && controller.as_ref().is_some_and(|owner| self.runs_pods(owner)) {
            return;
        }
        let keys = &self.cluster.settings.keys;
        let typed = SourceKind::ALL.into_iter().map(|kind| keys.typed(kind)).flat_map(|it| [it.auto, it.reload]);
        let mut opt_ins = [&*keys.auto_annotation, &keys.auto_search_annotation].into_iter().chain(typed);
        if let Some(annotation) = opt_ins.find(|key| metadata.annotation(key).is_some_and(|value| value != "false")) {
            let pod = (is_pod && bare_set.is_none()).then(|| metadata.uid.as_str().into());
            self.opted_in.insert(bare_set.unwrap_or(key.clone()), (annotation.into(), pod));
        }
        if !is_pod {
            self.bare_sets.insert(metadata.uid.as_str().into(), key);
        }
    }

    /// A Node runs the static pods, which can use no source.
    fn runs_pods(&self, owner: &OwnerRef) -> bool {
        kinds()[..2].contains(&owner.kind)
            || owner.kind == GroupKind::new("", "Node")
            || self.cluster.catalog.get(&owner.kind).is_some_and(|mapping| mapping.workload().is_some())
    }

    pub fn namespaces(&self) -> impl Iterator<Item = Arc<str>> {
        self.namespaces.iter().cloned()
    }

    /// `unclaimed` has the UIDs of the pods that no workload turned out to run.
    pub fn idle(&self, unclaimed: &BTreeSet<Box<str>>) -> impl Iterator<Item = String> {
        let idle = self.opted_in.iter().filter(|(_, (_, pod))| pod.as_ref().is_none_or(|uid| unclaimed.contains(uid)));
        idle.map(|(object, (annotation, _))| {
            format!("{object} carries {annotation}, but only a workload can be reloaded; run it as a Deployment")
        })
    }
}
