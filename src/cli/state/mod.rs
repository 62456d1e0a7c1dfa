//! The one answer that every command goes by: the controller's reports, checked against a survey of live metadata.

pub mod controller;
pub mod installed;
pub mod live_objects;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use self::{
    installed::{Installed, Wanted},
    live_objects::{LiveObjects, Purpose},
};
use super::{kube_context::KubeContext, near_misses, subject::TypedName};
use crate::{
    api::Leader,
    config::settings::{List, Settings},
    model::{ObjectKey, SourceKey, listed},
    plan::{Cluster, Outcome, Plan, cache::Resolver},
    report::{CheckedTarget, Confirmation, ReportChecker, ReportRow},
};

/// How often the reports are asked for while a command waits.
pub const POLL: Duration = Duration::from_millis(500);
/// How long a command that answers once gives the controller to report on a change that was only just made.
const PATIENCE: Duration = Duration::from_secs(5);
/// A change shows in the report, unless the controller has stopped. For that case the survey is repeated anyway.
const SURVEY_EVERY: Duration = Duration::from_secs(10);

pub struct ClusterState {
    pub installed: Installed,
    pub live_objects: LiveObjects,
    /// Sorted by the target's object.
    pub targets: Vec<CheckedTarget>,
    /// The position of each workload's target.
    positions: BTreeMap<ObjectKey, usize>,
    purpose: Purpose,
    /// The user's own settings.
    local: Settings,
    /// The workloads that are all that matters, if they can be surveyed by themselves.
    only: Vec<TypedName>,
    surveyed: Instant,
}

impl ClusterState {
    /// With each target's state. If `only` names workloads, it may hold nothing else.
    pub async fn of_states(context: &KubeContext, local: Settings, only: &[TypedName]) -> Result<Self> {
        Self::as_reported(context, Purpose::States, local, only).await
    }

    pub async fn for_explanations(context: &KubeContext, local: Settings) -> Result<Self> {
        Self::as_reported(context, Purpose::Explanations, local, &[]).await
    }

    async fn as_reported(context: &KubeContext, purpose: Purpose, local: Settings, only: &[TypedName]) -> Result<Self> {
        let names: Vec<String> = only.iter().map(|name| name.name.clone()).collect();
        let wanted = if only.is_empty() { Wanted::All } else { Wanted::Targets(&names) };
        let installed = Installed::find(context.clone(), local.clone(), wanted).await?;
        if let Some((controller, namespace)) = installed.controller.as_ref().zip(context.namespace.as_ref())
            && !controller::covers(&installed.settings, namespace)
        {
            bail!(
                "the controller {} does not watch namespace {namespace}; add it to its --namespaces, which are {}",
                controller.id,
                listed(List::items(&installed.settings.scope.namespaces))
            );
        }
        Self::new(installed, purpose, local, only).await
    }

    /// What `scan` and `restart` need, which does not depend on a controller.
    pub async fn of_pods(context: &KubeContext, local: Settings) -> Result<Self> {
        Self::new(Installed::find_or_local(context.clone(), local.clone()).await?, Purpose::Pods, local, &[]).await
    }

    async fn new(installed: Installed, purpose: Purpose, local: Settings, only: &[TypedName]) -> Result<Self> {
        let surveyed = Instant::now();
        let live_objects = take_survey(&installed, purpose, only).await?;
        let only = if live_objects.is_whole() { Vec::new() } else { only.to_vec() };
        let mut cluster_state = Self {
            installed,
            live_objects,
            targets: Vec::new(),
            positions: BTreeMap::new(),
            purpose,
            local,
            only,
            surveyed,
        };
        cluster_state.check().await?;
        Ok(cluster_state)
    }

    pub fn cluster(&self) -> Cluster<'_> {
        self.live_objects.cluster()
    }

    pub fn context(&self) -> &KubeContext {
        &self.installed.context
    }

    pub fn resolver(&self) -> &Resolver {
        &self.live_objects.resolver
    }

    pub fn plan_of(&self, workload: &ObjectKey) -> Option<&Plan> {
        if let Outcome::Planned(plan) = self.resolver().outcome(workload)? { Some(plan) } else { None }
    }

    pub fn target_of(&self, workload: &ObjectKey) -> Option<&CheckedTarget> {
        self.positions.get(workload).map(|position| &self.targets[*position])
    }

    /// Reads the reports again, and surveys again only if they no longer fit the last survey.
    pub async fn refresh(&mut self) -> Result<()> {
        // The controller's first report on a namespace is also how a tenant finds it, and its settings.
        if self.installed.controller.is_none() && self.purpose != Purpose::Pods {
            let installed = Installed::find(self.installed.context.clone(), self.local.clone(), Wanted::All).await?;
            if installed.controller.is_some() {
                self.installed = installed;
                return self.survey_again().await;
            }
        }
        let has_changed = self.installed.refresh(Wanted::Targets(&[])).await?;
        let has_changed = self.check().await? || has_changed;
        // A row that matches no workload of the survey is left out, and may be that of a new one.
        let rows = self.installed.rows().count();
        let lags = self.targets.iter().any(is_awaited) || self.live_objects.is_whole() && rows > self.targets.len();
        if has_changed && lags || self.surveyed.elapsed() >= SURVEY_EVERY {
            self.survey_again().await?;
        }
        Ok(())
    }

    /// Reads the reports and surveys the cluster, whatever has changed.
    pub async fn take_again(&mut self) -> Result<()> {
        let (context, local) = (self.installed.context.clone(), self.local.clone());
        // A tenant can find the controller only once it has reported on the namespace.
        if self.installed.controller.is_none()
            && Installed::find(context.clone(), local.clone(), Wanted::All)
                .await
                .is_ok_and(|it| it.controller.is_some())
        {
            self.installed = Installed::find_or_local(context, local).await?;
        } else {
            self.installed.refresh(Wanted::Targets(&[])).await?;
        }
        self.survey_again().await
    }

    pub fn is_surveyed_since(&self, since: Instant) -> bool {
        self.surveyed >= since
    }

    pub async fn survey_again(&mut self) -> Result<()> {
        let started = Instant::now();
        self.live_objects = take_survey(&self.installed, self.purpose, &self.only).await?;
        self.surveyed = started;
        self.check().await.map(drop)
    }

    /// Gives a controller that may be running a moment to report on the targets that `matter`.
    pub async fn catch_up(&mut self, matter: impl Fn(&CheckedTarget) -> bool) -> Result<()> {
        let started = Instant::now();
        let may_report = |installed: &Installed| match installed.leader() {
            Leader::Running => true,
            Leader::Hidden => {
                installed.obstacle.is_none() && (installed.controller.is_some() || self.purpose != Purpose::Pods)
            }
            Leader::Stopped => false,
        };
        if !may_report(&self.installed) {
            return Ok(());
        }
        while started.elapsed() < PATIENCE && self.targets.iter().any(|target| is_awaited(target) && matter(target)) {
            tokio::time::sleep(POLL / 2).await;
            self.refresh().await?;
        }
        Ok(())
    }

    /// Reads the pages that the survey calls for, and checks them against it. Says whether it read any.
    async fn check(&mut self) -> Result<bool> {
        let mut has_read = false;
        if !self.live_objects.is_whole() {
            let outcomes = self.resolver().outcomes();
            let names: Vec<String> = outcomes.map(|(workload, outcome)| target_name(workload, outcome)).collect();
            has_read = self.installed.read_pages(Wanted::Targets(&names)).await?;
            // The controller may see an owner that this user does not, and so have the row on another page.
            if self.rows_of_surveyed().len() < names.len() {
                has_read |= self.installed.read_pages(Wanted::All).await?;
            }
            if !self.include_what_rows_rest_on().await? {
                self.only.clear();
                self.live_objects = LiveObjects::whole(&self.installed, self.purpose).await?;
            }
        }
        let shared = if self.live_objects.is_whole() {
            has_read |= self.installed.read_pages(Wanted::All).await?;
            self.installed.rows().flat_map(ReportRow::shared_sources).collect()
        } else {
            self.rows_of_surveyed().into_iter().flat_map(ReportRow::shared_sources).collect()
        };
        let shared = self.live_objects.versions(shared).await?;
        self.targets = self.checked(&shared);
        self.positions.clear();
        for (position, target) in self.targets.iter().enumerate() {
            self.positions.extend(target.workloads.iter().map(|workload| (workload.clone(), position)));
        }
        Ok(has_read)
    }

    /// For each surveyed workload that has one, its row.
    fn rows_of_surveyed(&self) -> Vec<&ReportRow> {
        let reports = self.installed.reports();
        let row_of = |workload: &ObjectKey| {
            let name = workload.short();
            reports.values().flatten().flat_map(|page| &page.targets).find(|row| row.view.workloads.contains(&name))
        };
        self.resolver().outcomes().filter_map(|(workload, _)| row_of(workload)).collect()
    }

    async fn include_what_rows_rest_on(&mut self) -> Result<bool> {
        let mut wanted = Vec::new();
        for row in self.rows_of_surveyed() {
            wanted.extend(
                row.sources
                    .iter()
                    .filter(|source| !source.is_foreign())
                    .map(|source| (source.kind.group_kind(), source.name.clone())),
            );
            for (kind, name) in row.view.workloads.iter().filter_map(|workload| workload.split_once('/')) {
                let kinds = self.live_objects.workload_kinds().filter(|known| *known.kind == *kind);
                wanted.extend(kinds.map(|kind| (kind.clone(), name.into())));
            }
        }
        self.live_objects.include(wanted).await
    }

    fn checked(&self, shared: &BTreeMap<SourceKey, Option<u64>>) -> Vec<CheckedTarget> {
        let (reports, resolver) = (self.installed.reports(), &self.live_objects.resolver);
        let mut namespaces: BTreeSet<&Arc<str>> = reports.keys().copied().collect();
        namespaces.extend(resolver.outcomes().map(|(workload, _)| &workload.namespace));
        let mut targets = Vec::new();
        for namespace in namespaces {
            let pages = reports.get(namespace).map_or(&[][..], Vec::as_slice);
            let mut refused = self.installed.refused_in(namespace);
            refused.extend(pages.iter().take(1).flat_map(|page| page.refused.iter().cloned()));
            targets.extend(
                ReportChecker { resolver, scope: &self.installed.settings.scope, refused, shared }
                    .check(namespace, pages),
            );
        }
        for target in &mut targets {
            if is_awaited(target) && self.installed.leader() == Leader::Stopped {
                target.view.message = format!(
                    "The controller is down, and has not seen the latest change. \
                     `operator-reloader scan -n {}` shows which pods are stale, and how to replace them",
                    target.namespace
                );
            }
            // The word of a controller that may have stopped long ago is worth nothing unchecked.
            if let Confirmation::Unchecked(kind) = target.confirmation.clone()
                && self.installed.leader() == Leader::Stopped
            {
                target.doubt(&format!("the controller has stopped, and you may not list the {kind}s to check that"));
            }
        }
        targets
    }

    /// The kinds of workload that could not be listed, so that a target may be missing.
    pub fn gaps(&self) -> Vec<String> {
        let lists = self.cluster().index.watches().filter(|(_, role, _)| role.is_workload());
        lists
            .filter_map(|(id, _, health)| Some(format!("cannot list {id}: {}", health.failure.as_ref()?.message)))
            .collect()
    }

    /// What whoever is shown these targets should know.
    pub fn warnings<'a>(&self, shown: impl IntoIterator<Item = &'a CheckedTarget>) -> Vec<String> {
        let (mut unchecked, mut misspelt) = (BTreeSet::new(), Vec::new());
        for target in shown {
            for workload in &target.workloads {
                if let Some(plan) = self.plan_of(workload) {
                    misspelt.extend(near_misses::misspelt_names(&self.cluster(), workload, plan));
                }
            }
            if let Confirmation::Unchecked(kind) = &target.confirmation {
                unchecked.insert(format!(
                    "you may not list {kind}s, so the states are as last reported. They may miss a newer change"
                ));
            }
            for source in &target.out_of_sight {
                unchecked
                    .insert(format!("you may not list {source}, so a change of it shows only once it is reported"));
            }
        }
        self.installed.warnings().into_iter().chain(self.gaps()).chain(unchecked).chain(misspelt).collect()
    }
}

fn is_awaited(target: &CheckedTarget) -> bool {
    target.confirmation == Confirmation::Awaited
}

fn target_name(workload: &ObjectKey, outcome: &Outcome) -> String {
    match outcome {
        Outcome::Planned(plan) => plan.target.object.name.to_string(),
        Outcome::Blocked { target, .. } => target.object.name.to_string(),
        _ => workload.name.to_string(),
    }
}

async fn take_survey(installed: &Installed, purpose: Purpose, only: &[TypedName]) -> Result<LiveObjects> {
    if !only.is_empty()
        && let Some(live_objects) = LiveObjects::of_workloads(installed, only).await?
    {
        return Ok(live_objects);
    }
    LiveObjects::whole(installed, purpose).await
}
