//! The explanation of a source: what a change of it would restart. Pure.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    order,
    page::Explainer,
    section::{Field, Section},
};
use crate::{
    cli::near_misses,
    config::annotation::{Placement, SHARED_WITH, quoted},
    index::TemplateAt,
    model::{SourceKey, State},
    plan::{Outcome, Tracking},
    report::{CheckedTarget, ReportRow},
};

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
            let template = cluster.index.object(key).and_then(|object| Some(&object.workload.as_ref()?.template));
            let is_used = matches!(template, Some(TemplateAt::Own(template)) if template.uses.iter().any(|used| used.source == named));
            let target = self.target(key);
            let state = target.map(|target| self.state(&target.view));
            let candidates = if let Outcome::Planned(plan) = outcome { &plan.candidates[..] } else { &[] };
            let candidate = candidates.iter().find(|candidate| candidate.source == named);
            let why = candidate.map(|candidate| self.candidate(key, candidate).1);
            // The controller may see more than this user does, so its word comes first.
            let is_tracked = match target.filter(|target| target.sources.contains(&named)) {
                Some(target) if target.workloads.len() == 1 || candidate.is_none() => target.tracks(&named),
                _ => candidate.is_some_and(|candidate| candidate.tracking.is_tracked()),
            };
            let why = why
                .filter(|_| candidate.is_some_and(|it| named.is_foreign() || it.tracking.is_tracked() == is_tracked));
            let why = why.unwrap_or_else(|| "by the controller's report".into());
            match outcome {
                _ if is_tracked => {
                    let object = match outcome {
                        Outcome::Planned(plan) => Some(plan.target.object.clone()),
                        _ => target.map(|target| target.view.object()),
                    };
                    let through =
                        object.filter(|object| object != key).map(|object| format!(" through {}", object.short()));
                    restarts
                        .insert([key.short() + &through.unwrap_or_default(), why].into_iter().chain(state).collect());
                }
                Outcome::Planned(_) if candidate.is_some() => _ = spared.insert(vec![key.short(), why]),
                Outcome::Ignored(why) if is_used => _ = spared.insert(vec![key.short(), why.to_string()]),
                Outcome::Blocked { status, .. } if is_used => {
                    let state = state.unwrap_or_else(|| self.reason(status.reason.state(), status.reason));
                    spared.insert(vec![key.short(), state]);
                }
                _ => {}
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
        let restarts = if restarts.is_empty() {
            Field::NoRows("nothing")
        } else {
            Field::Table(&["workload", "why", "state"], restarts.into_iter().collect())
        };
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
