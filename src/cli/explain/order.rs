//! The order in which a change of one source would restart its targets. Pure.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cli::canaries,
    index::Object,
    model::{ObjectKey, SourceRef, listed},
    plan::{CandidateSource, Outcome, Plan, TargetKey, cache::Resolver},
};

/// A target that tracks the source.
#[derive(Default)]
struct User<'a> {
    stage: Option<i32>,
    is_stage_by_policy: bool,
    members: Vec<(&'a Object, &'a Plan)>,
}

/// One line for each step. A single target has no order, unless it has a stage.
pub fn steps(resolver: &Resolver, namespace: &str, source: &SourceRef) -> Vec<String> {
    let users = users(resolver, namespace, source);
    if users.len() < 2 && users.values().all(|user| user.stage.is_none()) {
        return Vec::new();
    }
    let mut lines = Vec::new();
    let stages: BTreeSet<i32> = users.values().filter_map(|user| user.stage).collect();
    let cluster = resolver.cluster();
    let entry = |user: &User<'_>| canaries::TrialEntry::of(&cluster, &user.members, std::slice::from_ref(source));
    let entries: BTreeMap<_, _> = users.iter().filter_map(|(key, user)| Some(((*key).clone(), entry(user)?))).collect();
    let mut first = canaries::first(&entries, cluster.now);
    if first.len() < entries.len() && !first.is_empty() {
        let names = listed(first.iter().map(|target| target.object.short()));
        lines.push(format!("first, as the likely canary: {names}"));
    } else {
        first.clear();
    }
    let at_once = users.keys().filter(|target| !entries.contains_key(target) && users[*target].stage.is_none());
    let at_once: Vec<&TargetKey> = if first.is_empty() { Vec::new() } else { at_once.copied().collect() };
    if !at_once.is_empty() {
        lines.push(format!("at once, with no canary: {}", listed(at_once.iter().map(|target| target.object.short()))));
    }
    let names = |stage: Option<i32>| {
        let is_listed_above =
            |target: &TargetKey| stage.is_none() && (first.contains(target) || at_once.contains(&target));
        let of_stage = users.iter().filter(|(target, user)| user.stage == stage && !is_listed_above(target));
        listed(of_stage.map(|(target, _)| target.object.short()))
    };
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
    let when = match (first.is_empty(), stages.is_empty()) {
        (false, _) => "once a new pod of the canary has stayed ready",
        (true, true) => "together",
        (true, false) => "beside the stages",
    };
    if !names(None).is_empty() {
        lines.push(format!("{when}: {}", names(None)));
    }
    lines
}

/// Says so where the workload has a stage that orders nothing.
pub fn idle_stage(resolver: &Resolver, workload: &ObjectKey, plan: &Plan) -> Option<String> {
    // A policy's stage also orders the targets of other namespaces, which are out of sight.
    if plan.steering.is_stage_by_policy {
        return None;
    }
    let stage = plan.steering.stage?;
    let mut tracked = plan.candidates.iter().filter(|candidate| candidate.tracking.is_tracked());
    let is_ordered = tracked.any(|candidate| {
        let users = users(resolver, &workload.namespace, &candidate.source);
        users.values().any(|user| user.stage.is_some_and(|its| its != stage))
    });
    (!is_ordered).then(|| {
        format!("{stage}, which has no effect: no target of another stage in this namespace shares a source with it")
    })
}

fn users<'a>(resolver: &'a Resolver, namespace: &'a str, source: &SourceRef) -> BTreeMap<&'a TargetKey, User<'a>> {
    let mut users: BTreeMap<&TargetKey, User<'_>> = BTreeMap::new();
    for object in resolver.cluster().index.objects_in(namespace) {
        let Some(Outcome::Planned(plan)) = resolver.outcome(&object.key) else { continue };
        let is_tracked =
            |its: &CandidateSource| its.source == *source && (its.tracking.is_tracked() || source.is_foreign());
        if !plan.candidates.iter().any(is_tracked) {
            continue;
        }
        let user = users.entry(&plan.target).or_default();
        user.stage = user.stage.max(plan.steering.stage);
        user.is_stage_by_policy |= plan.steering.is_stage_by_policy;
        user.members.push((object, plan));
    }
    users
}
