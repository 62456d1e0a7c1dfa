//! Keeps every workload's plan up to date with the watches. It needs no ledger and no leadership, and does no I/O.
//!
//! Feed it events through [`Resolver::watched`], and start the watches that [`Resolver::take_watch_changes`] names.
//! Each event marks the workloads that it concerns as outdated. A command resolves them all with
//! [`Resolver::resolve_outdated`]. The engine takes them into its own agenda, where namespaces take turns.

mod events;
mod watches;
mod workloads;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use watches::Watches;
pub use watches::enabled;
pub use workloads::{Replaced, ResolvedWorkload, Workloads};

use crate::{
    config::{
        mapping::Catalog,
        policy::Policies,
        settings::{Selector, Settings},
    },
    index::{Deploy, Index, Pod, Template, WatchId, WatchRole},
    model::{ObjectKey, Status},
    plan::{Budgets, Cluster, Outcome, Past, Resolution, TargetKey, Usage, resolve},
};

pub struct Resolver {
    settings: Arc<Settings>,
    catalog: Catalog,
    policies: Policies,
    index: Index,
    now: Timestamp,
    watches: Watches,
    budgets: Budgets,
    workloads: Workloads,
    outdated: BTreeSet<ObjectKey>,
    watch_changes: Vec<WatchChange>,
}

#[derive(Debug)]
pub enum WatchChange {
    /// Replaces any watch with the same id.
    Start(WatchId, WatchRole),
    Stop(WatchId),
}

impl Resolver {
    pub fn new(settings: Arc<Settings>, catalog: Catalog, now: Timestamp) -> Self {
        let mut resolver = Self {
            settings,
            catalog: Catalog::default(),
            policies: Policies::default(),
            index: Index::default(),
            now,
            watches: Watches::default(),
            budgets: Budgets::default(),
            workloads: Workloads::default(),
            outdated: BTreeSet::new(),
            watch_changes: Vec::new(),
        };
        resolver.set_catalog(catalog);
        resolver
    }

    pub fn set_catalog(&mut self, mut catalog: Catalog) {
        catalog.retain(|mapping| enabled(&self.settings, mapping));
        self.catalog = catalog;
        self.update_watches();
        self.outdate_all();
    }

    pub fn set_policies(&mut self, policies: Policies) {
        self.policies = policies;
        self.outdate_all();
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub fn outdate_all(&mut self) {
        self.outdated.extend(self.workloads.keys().cloned());
    }

    /// The workloads that must be resolved again. The caller now owes them that.
    pub fn take_outdated(&mut self) -> BTreeSet<ObjectKey> {
        std::mem::take(&mut self.outdated)
    }

    pub fn take_watch_changes(&mut self) -> Vec<WatchChange> {
        std::mem::take(&mut self.watch_changes)
    }

    /// Resolves whatever is outdated, for a caller that has no ledger. That can ask for more watches. Before the
    /// watches have settled it does nothing, since an object that the index lacks may well exist.
    pub fn resolve_outdated(&mut self, now: Timestamp) {
        self.now = now;
        for (key, resolved) in self.workloads.iter() {
            if matches!(resolved.outcome, Outcome::Waiting(Some(until)) if until <= now) {
                self.outdated.insert(key.clone());
            }
        }
        while self.is_settled()
            && let Some(key) = self.outdated.pop_first()
        {
            let resolution = self.plan(&key, &Past::default());
            self.adopt(&key, resolution);
        }
    }

    /// Works out one workload's resolution. `None` is a workload that has gone.
    pub fn plan(&self, key: &ObjectKey, past: &Past<'_>) -> Option<Resolution> {
        let object = self.index.object(key).filter(|object| object.workload.is_some())?;
        Some(resolve(&self.cluster(), object, past))
    }

    /// Puts a resolution in force, within its namespace's budgets, and asks for the watches that it needs.
    pub fn adopt(&mut self, key: &ObjectKey, mut resolution: Option<Resolution>) -> Replaced {
        let usage = resolution.as_ref().map_or_else(Usage::default, |resolution| resolution.usage);
        self.outdated.extend(self.budgets.set(key, usage));
        if let Some(resolution) = &mut resolution {
            if let Err(status) = self.budgets.check(key) {
                resolution.refuse(status);
            }
            if let Err(status) = self.watch_owners(key, resolution) {
                let is_annotated = self.index.object(key).is_some_and(|it| it.annotations.iter().next().is_some());
                let target = TargetKey::without_path(key.clone());
                resolution.outcome = Outcome::Blocked {
                    target,
                    status,
                    is_opted_in: is_annotated || self.settings.reloads.auto_reload_all,
                };
            }
            self.watch_applications(key, resolution);
        }
        self.workloads.set(key, resolution)
    }

    fn watch_owners(&mut self, key: &ObjectKey, resolution: &Resolution) -> Result<(), Status> {
        for kind in &resolution.owner_kinds {
            let role = watches::role_of(&self.catalog, kind);
            self.watches.name(&role, kind, &key.namespace)?;
            if self.index.health(kind, &key.namespace).is_none() {
                let is_scoped = !self.settings.scope.watched().is_empty();
                self.watch(WatchId { kind: kind.clone(), namespace: is_scoped.then(|| key.namespace.clone()) }, role);
            }
        }
        Ok(())
    }

    /// Argo CD's Applications, or Flux's HelmReleases, are watched once a target belongs to one.
    fn watch_applications(&mut self, key: &ObjectKey, resolution: &Resolution) {
        if let (Outcome::Planned(plan), Some(object)) = (&resolution.outcome, self.index.object(key))
            && let Some(tool) = plan.deploy(&self.index, object).and_then(Deploy::application).map(|it| it.tool)
            && !self.settings.reloads.deploy_wait.is_zero()
            && self.catalog.get(&tool.kind()).is_none()
        {
            self.watch(WatchId::applications(tool), WatchRole::Applications(tool));
        }
    }

    /// Gives a workload with bare pods the template of its newest one. Without any pod, as in hibernation, it keeps
    /// the template that it has, or gets an empty one.
    pub fn learn_pods(&mut self, key: &ObjectKey, pods: &[Pod]) {
        self.index.learn_template(key, Template::of_newest(pods));
        self.outdated.insert(key.clone());
    }

    /// Stops the watches of owner kinds that no workload names any more.
    pub fn sweep(&mut self) {
        let named = self
            .workloads
            .iter()
            .flat_map(|(key, resolved)| resolved.owner_kinds.iter().map(|kind| (&key.namespace, kind)));
        let freed = self.watches.sweep(named);
        self.outdated.extend(self.workloads.keys().filter(|key| freed.contains(&key.namespace)).cloned());
        self.update_watches();
    }

    fn update_watches(&mut self) {
        let wanted = self.watches.wanted(&self.cluster());
        let unwanted = self.index.watches().map(|(id, ..)| id).filter(|id| !wanted.contains_key(id));
        for id in unwanted.cloned().collect::<Vec<_>>() {
            for topic in self.index.remove_watch(&id) {
                self.outdate(&topic);
            }
            self.watch_changes.push(WatchChange::Stop(id));
        }
        for (id, role) in wanted {
            self.watch(id, role);
        }
    }

    /// A changed mapping needs a fresh list, because objects are cut down to what their mapping reads.
    fn watch(&mut self, id: WatchId, role: WatchRole) {
        if self.index.watch(&id).is_none_or(|(current, _)| *current != role) {
            self.index.add_watch(id.clone(), role.clone());
            self.watch_changes.push(WatchChange::Start(id, role));
        }
    }

    pub fn cluster(&self) -> Cluster<'_> {
        let Self { settings, catalog, policies, index, now, .. } = self;
        Cluster { index, catalog, policies, settings, now: *now }
    }

    pub fn workloads(&self) -> &Workloads {
        &self.workloads
    }

    pub fn outcome(&self, workload: &ObjectKey) -> Option<&Outcome> {
        self.workloads.get(workload).map(|resolved| &resolved.outcome)
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (&ObjectKey, &Outcome)> {
        self.workloads.iter().map(|(key, resolved)| (key, &resolved.outcome))
    }

    /// Whether an installation may well lack the right to this watch.
    pub fn is_optional(&self, id: &WatchId) -> bool {
        let scope = &self.settings.scope;
        match self.index.watch(id) {
            Some((role, _)) if watches::is_for_owners(role) => !self.catalog.requires(&id.kind),
            Some((WatchRole::Applications(_), _)) => true,
            Some((WatchRole::Namespaces, _)) => {
                !scope.is_cluster_wide() || scope.focus.is_some() && !Selector::any_filters(&scope.namespace_selector)
            }
            _ => false,
        }
    }

    /// Whether every watch has listed, or has failed at least once.
    pub fn is_settled(&self) -> bool {
        self.index.is_settled()
    }

    /// Whether the watches that work are enough to run on.
    pub fn has_enough_watches(&self) -> bool {
        // A refused watch has been reported and stops nothing else, as long as there is something to work with.
        let built_in = || self.index.watches().filter(|(id, ..)| !id.kind.group.contains('.'));
        let has = |wanted: fn(&WatchRole) -> bool| built_in().any(|(_, role, health)| wanted(role) && health.listed);
        built_in().all(|(_, _, health)| health.listed || health.is_forbidden())
            && has(WatchRole::is_workload)
            && has(|role| matches!(role, WatchRole::Source(_)))
    }
}
