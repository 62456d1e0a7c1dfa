//! Which watches are needed. An owner's kind is watched only once a workload names it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    config::{
        mapping::{Catalog, Mapping},
        settings::{List, Settings},
    },
    index::{WatchId, WatchRole, mount_report_kind, namespace_kind},
    model::{GroupKind, Reason, SourceKind, Status},
    plan::Cluster,
};

/// Kinds without a mapping that the workloads of one namespace may name as owners. Each costs a watch.
const MOST_OWNER_KINDS: usize = 32;

#[derive(Default)]
pub(super) struct Watches {
    /// The unmapped owner kinds that each namespace has named since the last sweep.
    named: BTreeMap<Arc<str>, BTreeSet<GroupKind>>,
}

/// Whether the settings leave this mapping switched on.
pub fn enabled(settings: &Settings, mapping: &Mapping) -> bool {
    let scope = &settings.scope;
    let is_ignored = |plural| &*mapping.kind().group == "batch" && List::has(&scope.ignored_workload_types, plural);
    match mapping.operator() {
        _ if mapping.plural().is_some_and(is_ignored) => false,
        Some(operator) if List::has(&settings.common.disabled_operators, operator) => false,
        Some("argo-rollouts") => scope.is_argo_rollouts,
        Some("openshift") => scope.is_openshift,
        _ => true,
    }
}

pub(super) fn is_for_owners(role: &WatchRole) -> bool {
    matches!(role, WatchRole::Mapped(_) | WatchRole::Unmapped) && !role.is_workload()
}

impl Watches {
    /// Every watch that should run.
    pub fn wanted(&self, cluster: &Cluster<'_>) -> BTreeMap<WatchId, WatchRole> {
        let is_named = |id: &WatchId| match &id.namespace {
            Some(namespace) => self.named.get(namespace).is_some_and(|kinds| kinds.contains(&id.kind)),
            None => self.named.values().any(|kinds| kinds.contains(&id.kind)),
        };
        let owners = cluster.index.watches().filter(|(id, role, _)| {
            is_for_owners(role)
                && (**role != WatchRole::Unmapped || is_named(id) || cluster.catalog.get(&id.kind).is_some())
        });
        let owners = owners.map(|(id, ..)| (id.clone(), role_of(cluster.catalog, &id.kind)));
        // Once a target has named an Application, they stay watched.
        let applications = cluster.index.watches().filter(|(_, role, _)| matches!(role, WatchRole::Applications(_)));
        let applications = applications.map(|(id, role, _)| (id.clone(), role.clone()));
        applications
            .chain(standing(cluster.settings, cluster.catalog))
            .chain(own_namespaces(cluster))
            .chain(owners)
            .collect()
    }

    /// Notes that a workload names this kind as an owner, unless its namespace has named too many.
    pub fn name(&mut self, role: &WatchRole, kind: &GroupKind, namespace: &Arc<str>) -> Result<(), Status> {
        if *role != WatchRole::Unmapped {
            return Ok(());
        }
        let kinds = self.named.entry(namespace.clone()).or_default();
        if kinds.len() >= MOST_OWNER_KINDS && !kinds.contains(kind) {
            let message = format!(
                "the workloads of {namespace} name more than {MOST_OWNER_KINDS} kinds without a mapping as owners, \
                 the limit for one namespace. Remove the ownerReferences that mean nothing"
            );
            return Err(Status::new(Reason::LimitExceeded, message));
        }
        kinds.insert(kind.clone());
        Ok(())
    }

    /// Forgets the kinds that are no longer named, and gives the namespaces that were at their limit and are not now.
    pub fn sweep<'a>(&mut self, named: impl Iterator<Item = (&'a Arc<str>, &'a GroupKind)>) -> Vec<Arc<str>> {
        let (named, mut freed) = (BTreeSet::from_iter(named), Vec::new());
        self.named.retain(|namespace, kinds| {
            let was_full = kinds.len() >= MOST_OWNER_KINDS;
            kinds.retain(|kind| named.contains(&(namespace, kind)));
            if was_full && kinds.len() < MOST_OWNER_KINDS {
                freed.push(namespace.clone());
            }
            !kinds.is_empty()
        });
        freed
    }
}

/// A Role can grant a read of its own Namespace, though not a list of them. So where the list is refused, each
/// watched Namespace is followed by its name, since it may carry a hold.
fn own_namespaces(cluster: &Cluster<'_>) -> Vec<(WatchId, WatchRole)> {
    let all = cluster.index.watch(&WatchId { kind: namespace_kind(), namespace: None });
    if !all.is_some_and(|(_, health)| health.is_forbidden()) {
        return Vec::new();
    }
    let watch = |name: &str| (WatchId { kind: namespace_kind(), namespace: Some(name.into()) }, WatchRole::Namespaces);
    cluster.settings.scope.watched().into_iter().map(watch).collect()
}

fn standing(settings: &Settings, catalog: &Catalog) -> BTreeMap<WatchId, WatchRole> {
    let scope = &settings.scope;
    let sources = SourceKind::ALL
        .into_iter()
        .filter(|kind| scope.watches(*kind))
        .map(|kind| (kind.group_kind(), WatchRole::Source(kind)));
    let reports = scope.enable_csi_integration.then(|| (mount_report_kind(), WatchRole::Mounts));
    let workloads = catalog.iter().filter(|mapping| mapping.workload().is_some());
    let workloads = workloads.map(|mapping| (mapping.kind().clone(), WatchRole::Mapped(mapping.clone())));
    let mut namespaces: Vec<Option<Arc<str>>> = scope.watched().into_iter().map(|name| Some(name.into())).collect();
    if namespaces.is_empty() {
        namespaces.push(None);
    }
    let mut watches = BTreeMap::from([(WatchId { kind: namespace_kind(), namespace: None }, WatchRole::Namespaces)]);
    for (kind, role) in sources.chain(reports).chain(workloads) {
        watches.extend(
            namespaces
                .iter()
                .map(|namespace| (WatchId { kind: kind.clone(), namespace: namespace.clone() }, role.clone())),
        );
    }
    watches
}

pub(super) fn role_of(catalog: &Catalog, kind: &GroupKind) -> WatchRole {
    catalog.get(kind).map_or(WatchRole::Unmapped, |mapping| WatchRole::Mapped(mapping.clone()))
}
