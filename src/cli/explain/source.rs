//! The explanation of a source: what a change of it would restart. Pure.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    order,
    page::Explainer,
    section::{Field, Section},
};
use crate::{
    cli::{near_misses, subject::own_template},
    config::annotation::{Placement, SHARED_WITH, quoted},
    model::{ObjectKey, SourceKey, SourceRef, State},
    plan::{Outcome, Tracking},
    report::{CheckedTarget, ReportRow},
};

/// What a change of the source does to one workload, as a row of a table.
enum Effect {
    Restarts(Vec<String>),
    Leaves(Vec<String>),
}

impl Explainer<'_> {
    pub(super) fn source(&self, source: &SourceKey) -> Section {
        let cluster = self.resolver.cluster();
        let (mut restarts, mut spared) = (BTreeSet::new(), BTreeSet::new());
        let named = source.seen_from(self.namespace);
        let workloads = cluster.index.objects_in(self.namespace).map(|object| &object.key);
        let mut ignored = Vec::new();
        for (key, outcome) in workloads.filter_map(|key| Some((key, self.resolver.outcome(key)?))) {
            if let Some((date, why)) = self.ignored_write(key, &named) {
                ignored.push(vec![key.short(), format!("it was written at {date}, but {why}")]);
            }
            match self.effect(key, outcome, &named) {
                Some(Effect::Restarts(row)) => _ = restarts.insert(row),
                Some(Effect::Leaves(row)) => _ = spared.insert(row),
                None => {}
            }
        }
        let (kind, found) = (source.source.kind, cluster.index.source(source));
        let is_listed = near_misses::is_listed(&cluster, source);
        let note = match found {
            _ if !cluster.settings.scope.watches(kind) => format!("  ({})", Tracking::Unwatched),
            _ if named.is_foreign() => format!("  (as namespace {} sees it)", self.namespace),
            None if !is_listed => format!("  (you may not list {kind}s, so it could not be checked)"),
            None => "  (it does not exist)".into(),
            Some(_) => String::new(),
        };
        let restarts = Field::table_or(&["workload", "why", "state"], restarts.into_iter().collect(), "nothing");
        let misses = found.map(|found| {
            near_misses::in_annotations(&cluster, &source.source.to_string(), &found.annotations, Placement::Source)
        });
        // The order is a forecast, and would contradict a rollout that has chosen its canary.
        let has_begun = |target: &CheckedTarget| {
            matches!(target.view.state, State::Rolling | State::Stalled)
                && target.view.cause.contains(&named.to_string())
        };
        let order = if self.targets.iter().any(has_begun) {
            Vec::new()
        } else {
            order::steps(self.resolver, self.namespace, &named)
        };
        let fields = vec![
            ("Restarts", restarts),
            ("Order", Field::Lines(order)),
            ("Elsewhere", self.users_elsewhere(source)),
            ("Leaves", Field::Table(&["workload", "why"], spared.into_iter().collect())),
            ("Ignored", Field::Table(&["workload", "why"], ignored)),
            ("Near misses", Field::Lines(misses.unwrap_or_default())),
        ];
        let heading = format!("{}{note}\n", self.palette.bold(&source.to_string()));
        Section { object: Some(source.source.as_object(&source.namespace)), heading, fields, ..Section::default() }
    }

    /// `None` for a workload that has nothing to do with the source.
    fn effect(&self, key: &ObjectKey, outcome: &Outcome, source: &SourceRef) -> Option<Effect> {
        let template = self.resolver.cluster().index.object(key).and_then(own_template);
        let is_used = template.is_some_and(|template| template.uses.iter().any(|used| used.source == *source));
        let target = self.target(key);
        let state = target.map(|target| self.state(&target.view));
        let plan = if let Outcome::Planned(plan) = outcome { Some(plan) } else { None };
        let candidate = plan.and_then(|plan| plan.candidates.iter().find(|candidate| candidate.source == *source));
        // The controller may see more than this user does, so its word comes first.
        let is_tracked = match target.filter(|target| target.sources.contains(source)) {
            Some(target) if target.workloads.len() == 1 || candidate.is_none() => target.tracks(source),
            _ => candidate.is_some_and(|candidate| candidate.tracking.is_tracked()),
        };
        let why = match candidate {
            Some(it) if source.is_foreign() || it.tracking.is_tracked() == is_tracked => self.candidate(key, it).1,
            _ => "by the controller's report".into(),
        };
        if is_tracked {
            let patched = plan.map(|plan| plan.target.object.clone()).or(target.map(|target| target.view.object()));
            let through = patched.filter(|object| object != key).map(|object| format!(" through {}", object.short()));
            let name = key.short() + &through.unwrap_or_default();
            return Some(Effect::Restarts([name, why].into_iter().chain(state).collect()));
        }
        let why = match outcome {
            Outcome::Planned(_) if candidate.is_some() => why,
            Outcome::Ignored(why) if is_used => why.to_string(),
            Outcome::Blocked { status, .. } if is_used => {
                state.unwrap_or_else(|| self.reason(status.reason.state(), status.reason))
            }
            _ => return None,
        };
        Some(Effect::Leaves(vec![key.short(), why]))
    }

    /// The targets of other namespaces that reload for this source.
    fn users_elsewhere(&self, source: &SourceKey) -> Field {
        let consent = self.resolver.cluster().index.source(source).and_then(|found| found.annotations.get(SHARED_WITH));
        match (self.elsewhere.get(source), consent) {
            (Some(users), _) if !users.is_empty() => {
                let row = |(namespace, row): &(Arc<str>, ReportRow)| {
                    vec![namespace.to_string(), row.view.object().short(), self.state(&row.view)]
                };
                Field::Table(&["namespace", "target", "state"], users.iter().map(row).collect())
            }
            (_, Some(consent)) => Field::Lines(vec![format!(
                "it is shared with {}, and no report that you may read names it",
                quoted(consent)
            )]),
            (_, None) => Field::Text(None),
        }
    }
}
