//! The cluster as the watches show it, cut down to what decisions need. It does no I/O.

mod application;
mod certificate;
mod copies;
mod deploy;
mod helm_release;
mod helm_revision;
pub mod holders;
mod hosts;
mod object;
mod pod;
mod pod_event;
mod pod_health;
mod pod_list;
mod rollout;
mod rotation;
mod source;
mod sources;
pub mod template;
mod update_strategy;
mod watch;
mod wire;
mod writers;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub use application::{Application, ApplicationKey, GitOps, SyncProgress};
pub use certificate::{CERTIFICATE_KEY, Certificate, KeyFit};
pub use deploy::{Deploy, Hook};

pub use helm_revision::{HelmRevision, HelmStatus};
pub use holders::{Holders, Occupancy};
pub use hosts::HostSearch;
use object::Sighting;
pub use object::{Object, Skip, TemplateAt, Workload};
pub use pod::{Container, Pod, Start, Starts};
pub use pod_event::PodEvent;
pub use pod_health::{ContainerFailure, FailureKind, Probes};
pub use pod_list::{PodList, PodQuery, QueriedWorkload};
pub use rollout::{Novelty, Rollout, RolloutPhase, TemplateChange};
pub use rotation::{MountReport, Rotations, mount_report_kind};
pub use source::{Content, DataVersion};
pub use sources::Source;
use sources::Sources;
pub use template::{Template, Use};
pub use update_strategy::{PodManagement, UpdateStrategy};
pub use watch::{Namespace, WatchEvent, WatchFailure, WatchHealth, WatchId, WatchItem, WatchRole};
pub use wire::{Headed, MANAGER, Metadata, OwnerRef};
pub use writers::{ManagedEntry, ManagedFields, Writers};

use crate::model::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef};

/// Something in the index that an event changed, and that a resolution can depend on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Source(SourceKey),
    /// Which sources a namespace has.
    SourceNames(Arc<str>),
    Object(ObjectKey),
    Namespace(Arc<str>),
    /// Whether a watch can be relied on.
    Watch(WatchId),
}

/// Each item carries the epoch in which it was last seen, so that a relist can tell what was deleted.
#[derive(Debug, Default)]
pub struct Index {
    sources: Sources,
    objects: BTreeMap<ObjectKey, (u32, Box<Object>)>,
    namespaces: BTreeMap<Arc<str>, (u32, Namespace)>,
    rotations: HashMap<SourceKey, Rotations>,
    /// The applications whose sync is due or under way.
    syncing: BTreeMap<ApplicationKey, (u32, SyncProgress)>,
    watches: BTreeMap<WatchId, (WatchRole, WatchHealth)>,
    epoch: u32,
}

pub fn namespace_kind() -> GroupKind {
    GroupKind::new("", "Namespace")
}

impl Index {
    pub fn source(&self, key: &SourceKey) -> Option<&Source> {
        self.sources.get(key)
    }

    /// The namespaces that have a source of this kind.
    pub fn source_namespaces(&self, kind: SourceKind) -> impl Iterator<Item = &Arc<str>> {
        self.sources.namespaces(kind)
    }

    pub fn source_names(&self, namespace: &str, kind: SourceKind) -> impl Iterator<Item = &str> + use<'_> {
        self.sources.starting(namespace, kind, "").map(|(name, _)| name)
    }

    /// Whether Helm has begun to install, upgrade or roll back this release, and has not ended.
    pub fn is_helm_running(&self, deploy: &Deploy) -> bool {
        let Deploy::Helm { release, namespaces, .. } = deploy else { return false };
        let prefix = deploy::revision_prefix(release);
        deploy::revision_stores(namespaces).any(|(namespace, kind)| {
            deploy::is_pending(release, self.sources.starting(namespace, kind, &prefix).map(|(_, it)| &it.labels))
        })
    }

    /// The Secrets or ConfigMaps in which Helm keeps this release's revisions, newest first.
    pub fn helm_revisions(&self, deploy: &Deploy) -> impl Iterator<Item = SourceKey> + use<> {
        let mut revisions: Vec<(u64, SourceKey)> = Vec::new();
        if let Deploy::Helm { release, namespaces, .. } = deploy {
            let prefix = deploy::revision_prefix(release);
            for (namespace, kind) in deploy::revision_stores(namespaces) {
                for (name, found) in self.sources.starting(namespace, kind, &prefix) {
                    if let (Ok(number), Some("helm")) = (name[prefix.len()..].parse(), found.labels.get("owner")) {
                        revisions.push((number, SourceRef::new(kind, name).within(namespace)));
                    }
                }
            }
        }
        revisions.sort();
        revisions.into_iter().rev().map(|(_, key)| key)
    }

    /// Whether this application's sync is due or under way, and has not said that it is past the target.
    pub fn may_sync(&self, application: &ApplicationKey, target: &ObjectKey) -> bool {
        // Until the applications have been asked for once, any of them may be syncing.
        self.watch(&WatchId::applications(application.tool)).is_some_and(|(_, health)| !health.is_settled())
            || self.syncs(application).any(|sync| sync.may_write(target))
    }

    /// A key without a namespace stands for that name in any.
    pub fn syncs<'a>(&'a self, key: &'a ApplicationKey) -> impl Iterator<Item = &'a SyncProgress> {
        let named = self.syncing.range(key..).take_while(|(found, _)| {
            (found.tool, &found.name) == (key.tool, &key.name)
                && (key.namespace.is_empty() || found.namespace == key.namespace)
        });
        named.map(|(_, (_, sync))| sync)
    }

    /// Whether a Job runs in this namespace that Helm waits for before it applies a release.
    pub fn runs_a_hook(&self, namespace: &str) -> bool {
        let kind = GroupKind::new("batch", "Job");
        let onwards = self.objects.range(ObjectKey::new(&kind, namespace, "")..);
        let mut jobs = onwards.take_while(|(key, _)| key.kind == kind && *key.namespace == *namespace);
        jobs.any(|(_, (_, job))| {
            job.deploy.as_deref() == Some(&Deploy::HelmHook(Hook::Before))
                && job.workload.as_ref().is_some_and(|workload| workload.skipped.is_none())
        })
    }

    pub fn rotations(&self, key: &SourceKey) -> Option<&Rotations> {
        self.rotations.get(key)
    }

    pub fn object(&self, key: &ObjectKey) -> Option<&Object> {
        self.objects.get(key).map(|(_, object)| &**object)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values().map(|(_, object)| &**object)
    }

    pub fn objects_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Object> {
        let objects = self.objects.range(ObjectKey::new(&GroupKind::new("", ""), namespace, "")..);
        objects.map(|(_, (_, object))| &**object).take_while(move |object| &*object.key.namespace == namespace)
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name).map(|(_, namespace)| namespace)
    }

    pub fn watches(&self) -> impl Iterator<Item = (&WatchId, &WatchRole, &WatchHealth)> {
        self.watches.iter().map(|(id, (role, health))| (id, role, health))
    }

    pub fn watch(&self, id: &WatchId) -> Option<&(WatchRole, WatchHealth)> {
        self.watches.get(id)
    }

    /// The health of the watch that covers this kind in this namespace.
    pub fn health(&self, kind: &GroupKind, namespace: &Arc<str>) -> Option<&WatchHealth> {
        let of = |namespace| self.watches.get(&WatchId { kind: kind.clone(), namespace }).map(|(_, health)| health);
        of(Some(namespace.clone())).or_else(|| of(None))
    }

    /// Whether every watch has listed, or has failed at least once.
    pub fn is_settled(&self) -> bool {
        self.watches.values().all(|(_, health)| health.is_settled())
    }

    /// Starts a watch, or starts it afresh in another role.
    pub fn add_watch(&mut self, id: WatchId, role: WatchRole) {
        self.watches.insert(id, (role, WatchHealth::default()));
    }

    pub fn remove_watch(&mut self, id: &WatchId) -> Vec<Topic> {
        // The watch of all Namespaces takes over what the watch of one has found.
        let changed = if id.kind == namespace_kind() { Vec::new() } else { self.forget_older(id, u32::MAX) };
        self.watches.remove(id);
        changed
    }

    /// Gives a workload with bare pods a template. Without a new one it keeps what it has, or gets an empty one.
    pub fn learn_template(&mut self, key: &ObjectKey, template: Option<Template>) {
        let workload = self.objects.get_mut(key).and_then(|(_, object)| object.workload.as_mut());
        if let Some(TemplateAt::Pods(known)) = workload.map(|workload| &mut workload.template) {
            *known = Some(template.or(known.take()).unwrap_or_default());
        }
    }

    pub fn apply(&mut self, id: &WatchId, event: WatchEvent) -> Vec<Topic> {
        let Some((_, health)) = self.watches.get_mut(id) else { return Vec::new() };
        let before = (health.listed, health.failure.as_ref().map(|failure| failure.forbidden));
        let mut deleted_before = None;
        health.follow(&event);
        match event {
            WatchEvent::Applied(item) => {
                let sighting = if health.is_listing() { Sighting::InList } else { Sighting::Live };
                return self.insert(item, sighting);
            }
            WatchEvent::Deleted(item) => return self.delete(item),
            WatchEvent::Listing => {
                self.epoch += 1;
                health.listing = Some(self.epoch);
            }
            WatchEvent::Listed | WatchEvent::Absent => {
                let began = health.listing.take();
                // A kind that is not served has no object left, whatever a list under way has shown.
                deleted_before = Some(match (&event, began) {
                    (WatchEvent::Listed, Some(epoch)) => epoch,
                    _ => u32::MAX,
                });
                (health.listed, health.failure) = (true, None);
            }
            WatchEvent::Failed(failure) => health.failure = Some(failure),
            WatchEvent::Resumed => health.failure = None,
            WatchEvent::Rewound => {}
        }
        let matters = before != (health.listed, health.failure.as_ref().map(|failure| failure.forbidden));
        let mut changed = deleted_before.map(|epoch| self.forget_older(id, epoch)).unwrap_or_default();
        if matters {
            changed.push(Topic::Watch(id.clone()));
        }
        changed
    }

    fn insert(&mut self, item: WatchItem, sighting: Sighting) -> Vec<Topic> {
        match item {
            WatchItem::Source(key, source) => {
                let version = source.version;
                match self.sources.insert(&key, source, self.epoch) {
                    None => vec![Topic::SourceNames(key.namespace.clone()), Topic::Source(key)],
                    Some(old) if old == version && version != 0 => Vec::new(),
                    Some(_) => vec![Topic::Source(key)],
                }
            }
            WatchItem::Object(mut object) => {
                let earlier = self.objects.remove(&object.key).map(|(_, earlier)| *earlier);
                // The other indexes already share this copy.
                let key = earlier.as_ref().map_or(&object.key, |earlier| &earlier.key).clone();
                object.key = key.clone();
                object.succeed(earlier, sighting);
                self.objects.insert(key.clone(), (self.epoch, Box::new(object)));
                vec![Topic::Object(key)]
            }
            WatchItem::Mount(report) => {
                let class = report.class.clone();
                let rotated = self.rotations.entry(class.clone()).or_default().take(report, sighting, self.epoch);
                rotated.then_some(Topic::Source(class)).into_iter().collect()
            }
            WatchItem::Application(Application { key, sync, .. }) => {
                match sync {
                    Some(sync) => self.syncing.insert(key, (self.epoch, sync)),
                    None => self.syncing.remove(&key),
                };
                Vec::new()
            }
            WatchItem::Namespace(name, namespace) => {
                let old = self.namespaces.insert(name.clone(), (self.epoch, namespace.clone()));
                old.is_none_or(|(_, old)| old != namespace).then_some(Topic::Namespace(name)).into_iter().collect()
            }
        }
    }

    fn delete(&mut self, item: WatchItem) -> Vec<Topic> {
        let topic = match item {
            WatchItem::Source(key, _) => {
                self.sources.remove(&key);
                self.forget_rotations(&key);
                Topic::Source(key)
            }
            WatchItem::Object(object) => {
                self.objects.remove(&object.key);
                Topic::Object(object.key)
            }
            WatchItem::Mount(report) => {
                if let Some(class) = self.rotations.get_mut(&report.class) {
                    class.reports.remove(&report.name);
                }
                self.forget_rotations(&report.class);
                return Vec::new();
            }
            WatchItem::Application(Application { key, .. }) => {
                self.syncing.remove(&key);
                return Vec::new();
            }
            WatchItem::Namespace(name, _) => {
                self.namespaces.remove(&name);
                Topic::Namespace(name)
            }
        };
        vec![topic]
    }

    /// A class may be deleted and applied again while its pods go on reporting.
    fn forget_rotations(&mut self, class: &SourceKey) {
        if self.source(class).is_none() && self.rotations(class).is_some_and(|rotations| rotations.reports.is_empty()) {
            self.rotations.remove(class);
        }
    }

    fn forget_older(&mut self, id: &WatchId, epoch: u32) -> Vec<Topic> {
        let is_gone = |namespace: &str, seen: u32| {
            seen < epoch && (namespace.is_empty() || id.namespace.as_deref().is_none_or(|ours| ours == namespace))
        };
        match self.watches.get(id).map(|(role, _)| role) {
            Some(WatchRole::Source(kind)) => {
                self.sources.forget(*kind, is_gone).into_iter().map(Topic::Source).collect()
            }
            Some(WatchRole::Mapped(_) | WatchRole::Unmapped) => {
                let gone =
                    self.objects.extract_if(.., |key, (seen, _)| key.kind == id.kind && is_gone(&key.namespace, *seen));
                gone.map(|(key, _)| Topic::Object(key)).collect()
            }
            Some(WatchRole::Namespaces) => self
                .namespaces
                .extract_if(.., |name, (seen, _)| is_gone(name, *seen))
                .map(|(name, _)| Topic::Namespace(name))
                .collect(),
            Some(WatchRole::Mounts) => {
                for (class, rotations) in &mut self.rotations {
                    rotations.reports.retain(|_, last| !is_gone(&class.namespace, last.epoch));
                }
                Vec::new()
            }
            Some(WatchRole::Applications(tool)) => {
                self.syncing.retain(|key, (seen, _)| key.tool != *tool || *seen >= epoch);
                Vec::new()
            }
            None => Vec::new(),
        }
    }
}
