//! Which watches are needed. An owner's kind is watched only once a workload names it.

use std::{collections::BTreeMap, sync::Arc};

use super::{Effect, Engine};
use crate::{
    index::{Role, WatchId, namespace_kind, report_kind},
    mapping::{Catalog, Mapping},
    model::{GroupKind, SourceKind},
    settings::{List, Selector, Settings},
};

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

impl Engine {
    pub fn set_catalog(&mut self, mut catalog: Catalog) {
        catalog.retain(|mapping| enabled(&self.settings, mapping));
        self.catalog = catalog;
        let mut wanted = self.standing_watches();
        let owners = self
            .index
            .watches()
            .filter(|(_, role, _)| matches!(role, Role::Mapped(_) | Role::Unmapped) && !role.is_workload());
        wanted.extend(owners.map(|(id, ..)| (id.clone(), self.role_of(&id.kind))));
        let unwanted: Vec<WatchId> =
            self.index.watches().map(|(id, ..)| id.clone()).filter(|id| !wanted.contains_key(id)).collect();
        for id in unwanted {
            let topics = self.index.remove_watch(&id);
            self.changed(topics);
            self.effects.push(Effect::Unwatch(id));
        }
        for (id, role) in wanted {
            self.watch(id, role);
        }
        self.unresolved.extend(self.nodes.keys().cloned());
    }

    fn standing_watches(&self) -> BTreeMap<WatchId, Role> {
        let scope = &self.settings.scope;
        let sources = SourceKind::ALL
            .into_iter()
            .filter(|kind| scope.watches(*kind))
            .map(|kind| (kind.group_kind(), Role::Source(kind)));
        let reports = scope.enable_csi_integration.then(|| (report_kind(), Role::Reports));
        let workloads = self.catalog.iter().filter(|mapping| mapping.workload().is_some());
        let workloads = workloads.map(|mapping| (mapping.kind().clone(), Role::Mapped(mapping.clone())));
        let mut namespaces: Vec<Option<Arc<str>>> = scope.watched().into_iter().map(|name| Some(name.into())).collect();
        namespaces.extend(namespaces.is_empty().then_some(None));
        let mut watches = BTreeMap::from([(WatchId { kind: namespace_kind(), namespace: None }, Role::Namespaces)]);
        for (kind, role) in sources.chain(reports).chain(workloads) {
            watches.extend(
                namespaces
                    .iter()
                    .map(|namespace| (WatchId { kind: kind.clone(), namespace: namespace.clone() }, role.clone())),
            );
        }
        watches
    }

    pub(super) fn watch_owners(&mut self, kind: GroupKind, namespace: &Arc<str>) {
        if self.index.health(&kind, namespace).is_none() {
            let role = self.role_of(&kind);
            let namespace = (!self.settings.scope.watched().is_empty()).then(|| namespace.clone());
            self.watch(WatchId { kind, namespace }, role);
        }
    }

    /// Whether an installation may well lack the right to this watch.
    pub fn is_optional(&self, id: &WatchId) -> bool {
        match self.index.watch(id) {
            Some((Role::Unmapped, _)) => !self.catalog.passes_through(&id.kind),
            Some((Role::Namespaces, _)) => {
                let scope = &self.settings.scope;
                !scope.is_cluster_wide() || scope.focus.is_some() && !Selector::any_filters(&scope.namespace_selector)
            }
            _ => false,
        }
    }

    fn role_of(&self, kind: &GroupKind) -> Role {
        self.catalog.get(kind).map_or(Role::Unmapped, |mapping| Role::Mapped(mapping.clone()))
    }

    /// A changed mapping needs a fresh list, because objects are cut down to what their mapping reads.
    fn watch(&mut self, id: WatchId, role: Role) {
        if self.index.watch(&id).is_none_or(|(current, _)| *current != role) {
            self.index.add_watch(id.clone(), role.clone());
            self.effects.push(Effect::Watch(id, role));
        }
    }
}
