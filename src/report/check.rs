//! Checks a report against live metadata. The controller may not have seen the latest change yet, or not be running.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    basis,
    page::{RefusedKind, ReloadReport},
    row::ReportRow,
    view::TargetView,
};
use crate::{
    config::{annotation::REPLACES, settings::WatchScope},
    ledger::Rotation,
    model::{GroupKind, ObjectKey, Reason, SourceKey, SourceRef, State, Status},
    plan::{Outcome, RestartMethod, TargetKey, accepted, cache::Resolver, climb},
};

/// A target as the commands show it.
#[derive(Clone, Debug)]
pub struct CheckedTarget {
    pub view: TargetView,
    pub confirmation: Confirmation,
    /// The namespace of its workloads, which a cluster-scoped owner's view lacks.
    pub namespace: Arc<str>,
    /// The target's workloads that the user could list.
    pub workloads: Vec<ObjectKey>,
    /// The sources that the controller knows it to use or name.
    pub sources: BTreeSet<SourceRef>,
    skipped: BTreeSet<SourceRef>,
    /// When the controller last saw the data of each change.
    pub rotations: BTreeMap<SourceRef, Rotation>,
    /// The target's sources in other namespaces, if the user may not check them for a newer change.
    pub out_of_sight: Vec<SourceKey>,
}

/// How far the view can be relied on.
#[derive(Clone, Debug, PartialEq)]
pub enum Confirmation {
    /// The controller decided the view on the cluster as it is now.
    Confirmed,
    /// The view is the controller's last word. The user may not list this kind, which it would be checked against.
    Unchecked(Arc<str>),
    /// The controller has yet to report on the target as it is now.
    Awaited,
    /// The controller will not report on the target, for want of a right or of room in the report.
    Unseen,
}

pub struct ReportChecker<'a> {
    /// The namespace, as listed with the user's own rights.
    pub resolver: &'a Resolver,
    /// The controller's scope, which may be narrower than the resolver's.
    pub scope: &'a WatchScope,
    pub refused: Vec<RefusedKind>,
    /// The resource version of each source in another namespace that the user may see. `None` for an absent one.
    pub shared: &'a BTreeMap<SourceKey, Option<u64>>,
}

impl CheckedTarget {
    /// A target of one workload, whose sources are not known.
    pub fn new(view: TargetView, confirmation: Confirmation, workload: &ObjectKey) -> Self {
        Self {
            view,
            confirmation,
            namespace: workload.namespace.clone(),
            workloads: vec![workload.clone()],
            sources: BTreeSet::new(),
            skipped: BTreeSet::new(),
            rotations: BTreeMap::new(),
            out_of_sight: Vec::new(),
        }
    }

    pub fn covers(&self, workload: &ObjectKey) -> bool {
        self.workloads.contains(workload)
    }

    /// Whether the controller reloads every workload of the target for this source.
    pub fn tracks(&self, source: &SourceRef) -> bool {
        self.sources.contains(source) && !self.skipped.contains(source)
    }

    /// Whether the controller knows of this source, and does not reload every workload of the target for it.
    pub fn skips(&self, source: &SourceRef) -> bool {
        self.skipped.contains(source)
    }

    /// Withdraws the view, and keeps what was last reported in the message.
    pub fn doubt(&mut self, why: &str) {
        let message = format!("it was last reported as {} ({}), but {why}", self.view.state, self.view.reason);
        self.view.set_status(Status::new(Reason::Unconfirmed, message));
        self.view.stale_pods.clear();
        self.view.stale_because.clear();
    }
}

impl ReportChecker<'_> {
    /// The namespace's targets as they stand now. `pages` is empty if it has no report.
    pub fn check(&self, namespace: &Arc<str>, pages: &[&ReloadReport]) -> Vec<CheckedTarget> {
        let workloads = self.resolver.cluster().index.objects_in(namespace).filter(|object| object.workload.is_some());
        let mut unreported: BTreeMap<String, Vec<&ObjectKey>> = BTreeMap::new();
        for workload in workloads {
            // Kinds of two groups can share a name, and a row gives no group.
            unreported.entry(workload.key.short()).or_default().push(&workload.key);
        }
        let mut targets = Vec::new();
        for row in pages.iter().flat_map(|page| &page.targets) {
            let mut workloads = Vec::new();
            for name in &row.view.workloads {
                let Some(namesakes) = unreported.get_mut(name).filter(|namesakes| !namesakes.is_empty()) else {
                    continue;
                };
                let own = namesakes
                    .iter()
                    .position(|key| self.target_of(key).is_some_and(|it| it.object == row.view.object()));
                workloads.push(namesakes.remove(own.unwrap_or(0)));
            }
            targets.extend(self.reported(namespace, row, &workloads));
        }
        targets.extend(unreported.into_values().flatten().filter_map(|workload| self.unreported(workload, pages)));
        targets.sort_by_cached_key(|target| (target.view.object(), target.view.path.clone()));
        targets
    }

    /// `None` for a row whose workloads have all gone.
    fn reported(&self, namespace: &Arc<str>, row: &ReportRow, workloads: &[&ObjectKey]) -> Option<CheckedTarget> {
        let mut target = CheckedTarget {
            view: row.view.clone(),
            confirmation: Confirmation::Confirmed,
            namespace: namespace.clone(),
            workloads: workloads.iter().map(|key| (*key).clone()).collect(),
            sources: row.sources.clone(),
            skipped: row.skipped.clone(),
            rotations: row.rotations.clone(),
            out_of_sight: row.shared_sources().filter(|key| !self.shared.contains_key(key)).collect(),
        };
        let mut workload_kinds = row.view.workloads.iter().filter_map(|name| Some(name.split_once('/')?.0));
        if let Some(kind) = workload_kinds.find(|kind| !self.has_listed(kind)) {
            return Some(CheckedTarget { confirmation: Confirmation::Unchecked(kind.into()), ..target });
        }
        if workloads.is_empty() {
            return None;
        }
        let mut used_now = workloads.iter().flat_map(|workload| basis::candidates(self.resolver.outcome(workload)));
        let lacks_a_source = row.view.state == State::Current
            && used_now.any(|it| self.scope.watches(it.source.kind) && !row.sources.contains(&it.source));
        let unlisted = row
            .sources
            .iter()
            .filter(|source| !source.is_foreign())
            .map(|source| source.kind.as_str())
            .find(|kind| !self.has_listed(kind));
        if lacks_a_source && let Some(refusal) = workloads.iter().find_map(|workload| self.refusal(workload)) {
            target.confirmation = Confirmation::Unseen;
            target.doubt(&refusal);
        } else if !lacks_a_source && let Some(kind) = unlisted {
            target.confirmation = Confirmation::Unchecked(kind.into());
        } else if lacks_a_source || self.has_changed(row, workloads) || self.is_accepted(namespace, &row.view) {
            target.confirmation = Confirmation::Awaited;
            target.doubt("its sources or workloads have changed since");
        }
        Some(target)
    }

    /// Whether anything that the row was decided on differs now, as far as the user can see.
    fn has_changed(&self, row: &ReportRow, workloads: &[&ObjectKey]) -> bool {
        let index = self.resolver.cluster().index;
        if basis::hash(index, workloads, &row.sources) != row.basis {
            return true;
        }
        let annotations = basis::annotation_hashes(index, workloads.iter().copied().chain([&row.view.object()]));
        if row.view.state == State::Current && !annotations.is_subset(&row.annotation_basis) {
            return true;
        }
        // The one hash covers all the shared sources, so it cannot be checked while any is out of sight.
        let versions: Option<Vec<_>> =
            row.shared_sources().map(|key| Some((key.clone(), *self.shared.get(&key)?))).collect();
        match (&row.shared_basis, versions) {
            (Some(reported), Some(versions)) => *reported != basis::shared_hash(versions.into_iter()),
            _ => false,
        }
    }

    /// Whether someone has accepted a doubt that the row still shows.
    fn is_accepted(&self, namespace: &Arc<str>, view: &TargetView) -> bool {
        let is_doubted = |source: &SourceRef| view.stale_because.values().any(|it| it.sources.contains(source));
        view.reason == Reason::Unverified
            && accepted(&self.resolver.cluster(), namespace, &view.object()).iter().any(|it| is_doubted(&it.source))
    }

    /// `None` for a workload that nothing opts in.
    fn unreported(&self, workload: &ObjectKey, pages: &[&ReloadReport]) -> Option<CheckedTarget> {
        if let Some(target) = self.job_being_recreated(workload) {
            return Some(target);
        }
        let target = match self.resolver.outcome(workload)? {
            Outcome::Planned(_) | Outcome::Blocked { is_opted_in: true, .. } => self.target_of(workload)?.clone(),
            Outcome::NeedsPods => TargetKey::without_path(workload.clone()),
            _ => return None,
        };
        let (confirmation, why) = match self.refusal(workload) {
            Some(refusal) => (Confirmation::Unseen, refusal),
            None if pages.iter().any(|page| page.omitted > 0) => {
                (Confirmation::Unseen, "its row is too large for the ReloadReport".into())
            }
            None => {
                (Confirmation::Awaited, "the controller has not reported it yet. If that lasts, read its log".into())
            }
        };
        Some(CheckedTarget::new(
            TargetView::new(&target, &[workload], Status::new(Reason::Unconfirmed, why)),
            confirmation,
            workload,
        ))
    }

    /// While its old pods end, a Job that is run again has no row. The suspended copy that keeps its spec stands for it.
    fn job_being_recreated(&self, copy: &ObjectKey) -> Option<CheckedTarget> {
        let index = self.resolver.cluster().index;
        let (name, _uid) = index.object(copy)?.annotations.get(REPLACES)?.split_once('/')?;
        let job = ObjectKey::new(&copy.kind, &copy.namespace, name);
        if &*job.kind.kind != "Job" || index.object(&job).is_some_and(|job| !job.deleting) {
            return None;
        }
        let status = Status::new(Reason::Stamping, "the Job starts again once its old pods have ended");
        let view = TargetView::new(
            &TargetKey { object: job.clone(), path: RestartMethod::RecreateJob.path() },
            &[&job],
            status,
        );
        let mut target = CheckedTarget::new(view, Confirmation::Confirmed, copy);
        target.workloads.push(job);
        Some(target)
    }

    fn target_of(&self, workload: &ObjectKey) -> Option<&TargetKey> {
        match self.resolver.outcome(workload)? {
            Outcome::Planned(plan) => Some(&plan.target),
            Outcome::Blocked { target, .. } => Some(target),
            _ => None,
        }
    }

    fn has_listed(&self, kind: &str) -> bool {
        let mut lists = self.resolver.cluster().index.watches().filter(|(id, ..)| *id.kind.kind == *kind).peekable();
        lists.peek().is_some() && lists.all(|(_, _, health)| health.is_up())
    }

    /// Names the right that keeps the controller from seeing this workload, or what opts it in.
    fn refusal(&self, workload: &ObjectKey) -> Option<String> {
        let cluster = self.resolver.cluster();
        let refused = |kind: &GroupKind| self.refused.iter().find(|refused| refused.kind == *kind);
        let chain = climb(&cluster, cluster.index.object(workload)?);
        let mut annotated: Vec<&ObjectKey> = match self.resolver.outcome(workload)? {
            Outcome::Planned(plan) => plan.opt_ins.iter().filter_map(|opt_in| opt_in.object.as_ref()).collect(),
            _ => Vec::new(),
        };
        // The controller cannot climb past an owner that it may not read.
        let owners: Vec<&ObjectKey> = chain.owners.iter().map(|(owner, _)| &owner.key).collect();
        if let Some(highest) = owners.iter().rposition(|owner| annotated.contains(owner)) {
            annotated.splice(..0, owners[..highest].iter().copied());
        }
        let RefusedKind { kind, message } =
            [workload].into_iter().chain(annotated).find_map(|key| refused(&key.kind))?;
        Some(format!("the controller may not list {kind}, so it does not see the opt-in: {message}"))
    }
}
