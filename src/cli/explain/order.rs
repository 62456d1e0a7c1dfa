//! The order in which a change of one source would restart its targets. Pure.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cli::canaries,
    evidence::canary::{self, Rank},
    model::{ObjectKey, SourceRef, listed},
    resolve::{Candidate, Outcome, Plan, TargetKey},
    resolver::Resolver,
};

/// A target that tracks the source.
#[derive(Default)]
struct User {
    stage: Option<i32>,
    is_stage_by_policy: bool,
    /// `None` for one that neither waits for a canary nor is one.
    rank: Option<Rank>,
}

/// One line for each step. A single target has no order, unless it has a stage.
pub fn steps(resolver: &Resolver, namespace: &str, source: &SourceRef) -> Vec<String> {
    let users = users(resolver, namespace, source);
    if users.len() < 2 && users.values().all(|user| user.stage.is_none()) {
        return Vec::new();
    }
    let mut lines = Vec::new();
    let stages: BTreeSet<i32> = users.values().filter_map(|user| user.stage).collect();
    // A later stage cannot go first, since it waits for the earlier ones.
    let is_first = |user: &User| user.stage.is_none() || user.stage == stages.first().copied();
    let ranked =
        users.iter().filter(|(_, user)| is_first(user)).filter_map(|(target, user)| Some((user.rank?, target)));
    let waiting = users.values().filter(|user| user.rank.is_some()).count();
    if let Some((_, first)) = ranked.min().filter(|_| canary::is_needed(waiting)) {
        lines.push(format!(
            "{} is the likely canary; the others follow once a new pod of it works",
            first.object.short()
        ));
    }
    let names =
        |stage| listed(users.iter().filter(|(_, user)| user.stage == stage).map(|(target, _)| target.object.short()));
    for (position, stage) in stages.iter().enumerate() {
        let when = match position {
            _ if stages.len() == 1 && users.values().any(|user| user.is_stage_by_policy) => {
                "in order with the stages that policies give in other namespaces"
            }
            _ if stages.len() == 1 => "which has no effect here, since no target of another stage tracks this source",
            0 => "first",
            _ => "when the stage before is done",
        };
        lines.push(format!("stage {stage}, {when}: {}", names(Some(*stage))));
    }
    if users.values().any(|user| user.stage.is_none()) {
        lines.push(format!("{}: {}", if stages.is_empty() { "together" } else { "beside the stages" }, names(None)));
    }
    lines
}

/// Says so where the workload has a stage that orders nothing.
pub fn idle_stage(resolver: &Resolver, workload: &ObjectKey, plan: &Plan) -> Option<String> {
    // A policy's stage also orders the targets of other namespaces, which are out of sight.
    let stage = plan.policy.stage.filter(|_| !plan.policy.is_stage_by_policy)?;
    let mut tracked = plan.candidates.iter().filter(|candidate| candidate.verdict.is_tracked());
    let is_ordered = tracked.any(|candidate| {
        let users = users(resolver, &workload.namespace, &candidate.source);
        users.values().any(|user| user.stage.is_some_and(|its| its != stage))
    });
    (!is_ordered).then(|| {
        format!("{stage}, which has no effect: no target of another stage in this namespace shares a source with it")
    })
}

fn users<'a>(resolver: &'a Resolver, namespace: &str, source: &SourceRef) -> BTreeMap<&'a TargetKey, User> {
    let mut users: BTreeMap<&TargetKey, User> = BTreeMap::new();
    for object in resolver.cluster().index.objects_in(namespace) {
        let Some(Outcome::Planned(plan)) = resolver.outcome(&object.key) else { continue };
        let is_tracked = |its: &Candidate| its.source == *source && (its.verdict.is_tracked() || source.is_foreign());
        let Some(candidate) = plan.candidates.iter().find(|its| is_tracked(its)) else { continue };
        // The target that consumes the most keys tries the most of a change.
        let untried = if candidate.keys.is_all() { 0 } else { u32::MAX - candidate.keys.iter().count() as u32 };
        let user = users.entry(&plan.target).or_default();
        user.stage = user.stage.max(plan.policy.stage);
        user.is_stage_by_policy |= plan.policy.is_stage_by_policy;
        user.rank = user.rank.max(canaries::rank(object, plan).map(|rank| rank.with_untried_keys(untried)));
    }
    users
}
