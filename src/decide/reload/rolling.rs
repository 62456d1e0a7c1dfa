//! The stamp is written, and the workload's controller replaces the pods. Or someone removes the stamp.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;

use super::verify::{as_before, unfinished, unless_stalled};
use crate::{
    config::annotation::quoted,
    decide::{
        context::{TargetContext, changed},
        decision::{Actions, Next, StatusAndSlot},
        facts::Member,
        polling::ANY_TIME,
        target_pods::TargetPods,
        wait::{checks, stateful_sets},
        workload::WorkloadState,
    },
    evidence::Progress,
    index::TemplateAt,
    ledger::{Phase, PriorHealth, Reload},
    model::{Reason, later},
    plan::{RestartMethod, USE_EVICTIONS, map_or_evict},
};

const UNSERVED: &str = "Nothing replaces them, as under an OnDelete strategy or a partition. Delete them";
/// How long an operator may take to change its workload's template before people are told.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(30);

/// `version` is the target's resource version once it held the stamp.
pub fn rolling(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    version: u64,
    progress: Progress,
    actions: &mut Actions,
) -> Next {
    let facts = context.facts;
    let pods = match unfinished(context, reload, Reason::Stamped, actions) {
        ControlFlow::Continue(pods) => pods,
        ControlFlow::Break(next) => return next,
    };
    if pods.has_running_stale_pod()
        && let Some(wait) = facts.members.iter().find_map(checks::paused)
    {
        return Next::Stay(Phase::Rolling { version, progress: progress.stopped() }, wait.into_status(actions));
    }
    let progress = pods.progress(progress).resumed(facts.now);
    let stay = |shown| Next::Stay(Phase::Rolling { version, progress }, shown);
    let is_removed = facts.target.seen.version >= version && !context.keeps_stamp(reload);
    if !(is_removed && pods.has_running_stale_pod()) {
        return stay(while_stamped(context, reload, &pods, version, progress, actions));
    }
    // Whoever removed the stamp also changed the template, so that rollout gets its chance first.
    let deadline = context.deadline(progress.at);
    let is_rolling = facts.now < deadline && facts.members.iter().any(|member| member.workload.rollout.is_under_way());
    if is_rolling {
        actions.wake_at(deadline);
    }
    // An operator removes its flag when it has replaced the pods, which no status need show.
    let is_flag = matches!(context.method, RestartMethod::Patch(site) if site.is_flag());
    let since = if is_flag { facts.target.seen.at } else { ANY_TIME };
    if is_rolling || context.current(since, actions).is_none() {
        let removed =
            || as_before(reload, Reason::Stamped, format!("Our pod annotation was removed; {}", pods.outstanding()));
        return stay(pods.failing(&changed(reload)).map_or_else(removed, StatusAndSlot::from));
    }
    if reload.repeated { Next::Enter(Phase::Reverted) } else { Next::Repeat }
}

/// The status of a reload whose stamp is in place, or has done its work.
fn while_stamped(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    pods: &TargetPods<'_>,
    version: u64,
    progress: Progress,
    actions: &mut Actions,
) -> StatusAndSlot {
    if let Some(status) = stateful_sets::unblock(context, WorkloadState::is_suspect_of_reload, actions) {
        return status.into();
    }
    if let Some(why) = not_passed_on(context, pods, version, progress.at, actions) {
        let shown = StatusAndSlot::rolling(Reason::AwaitingOperator, format!("{}. {why}", changed(reload)));
        return unless_stalled(context, reload, pods, progress, shown, &why, actions);
    }
    let mut message = format!("{}; {}", changed(reload), pods.outstanding());
    let mut hint = UNSERVED.to_owned();
    if pods.has_running_stale_pod()
        && let Some(why) = context.facts.members.iter().find_map(|member| member.plan.futility(member.object))
    {
        hint = format!("{why}. Delete them, or {USE_EVICTIONS}");
        message += &format!("; {hint}");
    }
    unless_stalled(context, reload, pods, progress, StatusAndSlot::rolling(Reason::Stamped, message), &hint, actions)
}

/// Says so if the owner has held the stamp `since` a while, and no template below it has changed. An operator that
/// runs bare pods, or is asked with a flag, changes none.
fn not_passed_on(
    context: TargetContext<'_, '_>,
    pods: &TargetPods<'_>,
    version: u64,
    since: Timestamp,
    actions: &mut Actions,
) -> Option<String> {
    let (facts, RestartMethod::Patch(site)) = (context.facts, context.method) else { return None };
    let is_untouched = |member: &Member<'_>| {
        member.object.key != facts.key.object
            && matches!(member.workload.template, TemplateAt::Own(_))
            && !member.workload.rollout.is_under_way()
            && member.template_change.is_none_or(|change| change.seen.version < version)
    };
    if site.is_flag()
        || !pods.fresh.is_empty()
        || !pods.has_running_stale_pod()
        || !facts.members.iter().all(is_untouched)
    {
        return None;
    }
    let due = later(since, OPERATOR_PATIENCE);
    if facts.now < due {
        actions.wake_at(due);
        return None;
    }
    let (owner, workload) = (&facts.key.object, facts.members[0].object.key.short());
    Some(format!(
        "{} was patched at {}, but its operator has not passed that on to {workload}. Check that the operator runs. \
         If it does, the mapping's path may be wrong: run `operator-reloader mappings suggest {}`, or {USE_EVICTIONS}",
        owner.short(),
        site.id(),
        owner.kind
    ))
}

/// The second stamp was removed too.
pub fn reverted(context: TargetContext<'_, '_>, reload: &Reload, actions: &mut Actions) -> Next {
    let facts = context.facts;
    let pods = match unfinished(context, reload, Reason::StampRemoved, actions) {
        ControlFlow::Continue(pods) => pods,
        ControlFlow::Break(next) => return next,
    };
    let progress = Progress::new(facts.now);
    if context.keeps_stamp(reload) || !pods.has_running_stale_pod() {
        return Next::Enter(Phase::Rolling { version: facts.target.seen.version, progress });
    }
    let may_evict = facts.members.iter().all(|member| member.plan.evicts_on_revert);
    let evicts = may_evict && !is_suspect_value(context, reload);
    let by = facts.target.writer.as_deref().map(|writer| format!(", last by {}", quoted(writer))).unwrap_or_default();
    let remedy = match facts.members.iter().find_map(|member| member.plan.unmapped_owner.as_ref()) {
        _ if evicts => "The stale pods are evicted instead".into(),
        _ if may_evict => format!(
            "A new pod did not get ready on this value, so no pod is evicted. Correct the source, or run {}",
            context.resume_target()
        ),
        _ if matches!(context.method, RestartMethod::Patch(site) if site.is_flag()) => {
            "The operator took the request but did not replace the pods. Read its log".into()
        }
        Some(owner) => format!("Its owner {} has no mapping. To get past that, {}", owner.short(), map_or_evict(owner)),
        None => format!("Have that tool ignore {}, or {USE_EVICTIONS}", facts.settings.stamp_key),
    };
    let message = format!(
        "The pod annotation that restarts it was removed twice{by}. {remedy}. Still stale: {}",
        pods.stale_names()
    );
    let shown = StatusAndSlot::idle(Reason::StampRemoved, message);
    if !evicts {
        return Next::Stay(Phase::Reverted, shown);
    }
    // The revert is reported first, and the next decision evicts.
    actions.wake_at(facts.now);
    Next::Stay(Phase::Evicting { pods: None, progress }, shown)
}

/// `kubectl rollout undo` looks like a revert, and people run it when the new pods do not work.
fn is_suspect_value(context: TargetContext<'_, '_>, reload: &Reload) -> bool {
    let changes = || context.states.iter().flat_map(WorkloadState::reloading_changes);
    let is_unproven = changes().any(|change| !context.facts.trial.is_proven(&change));
    let is_resumed = changes().any(|change| context.resumption(&change.source).is_some());
    !is_resumed && (reload.health == PriorHealth::HasCrashed || reload.has_unready_try && is_unproven)
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn only_the_pods_end_a_reload() {
        #[rustfmt::skip]
        check(&[
            ("all are replaced", "set db a=2; roll", "UpToDate stamp"),
            ("one is left", "set db a=2; gone p1; start n1; complete", "Stamped stamp: stale pods: p2"),
            ("one is still terminating",
                "set db a=2; gone p1; ending p2; start n1; start n2; complete", "Stamped stamp"),
            ("a new one is not ready",
                "set db a=2; gone p1; gone p2; start n1; pending n2; wait 16", "Stamped stamp: not ready: n2"),
            ("a second change takes over",
                "set db a=2; gone p1; start n1; set db a=3; gone p2; start n2; complete", "Stamped stamp stamp: n1"),
            ("a cached immutable source", "freeze db; delete db; set db a=2; roll", "NodeCache stamp: on node"),
            ("until the node is empty",
                "freeze db; delete db; set db a=2; gone p1; gone p2; complete; wait 16; roll", "UpToDate stamp"),
        ]);
    }

    #[test]
    fn a_reload_stalls_without_progress() {
        #[rustfmt::skip]
        check(&[
            ("nothing happens", "set db a=2; wait 901", "StalePods stamp: OnDelete"),
            ("it is told before then", r#"spec {"updateStrategy":{"type":"OnDelete"}}; set db a=2"#, "Stamped stamp: OnDelete"),
            ("slow progress", "set db a=2; wait 800; gone p1; start n1; wait 800", "Stamped stamp"),
            ("and then none", "set db a=2; wait 800; gone p1; start n1; wait 901", "StalePods stamp"),
            ("a new pod never gets ready", "set db a=2; pending n1; wait 901", "PodsNotReady stamp: n1"),
            ("a pod never ends",
                "set db a=2; ending p1; start n1; wait 901", "StalePods stamp: p1 is stuck terminating"),
            ("time spent paused",
                r#"set db a=2; spec {"paused":true}; wait 901; spec {"paused":false}; wait 800"#, "Stamped stamp"),
        ]);
    }

    #[test]
    fn a_removed_stamp_is_written_once_more() {
        #[rustfmt::skip]
        check(&[
            ("after the end", "set db a=2; roll; revert", "UpToDate stamp"),
            ("while its removal rolls", "set db a=2; revert", "Stamped stamp: was removed"),
            ("once", "set db a=2; revert; complete", "Stamped stamp stamp"),
            ("twice", "--on-revert=report; set db a=2; revert; complete; revert; complete", "StampRemoved stamp stamp: p1, p2"),
            ("then evictions",
                "set db a=2; revert; complete; revert; complete", "Evicting stamp stamp p1"),
            ("a deploy tool gets a stamp again the next time",
                "set db a=2; revert; complete; revert; complete; start n1; start n2; set db a=3", "Stamped stamp stamp p1 p2 stamp"),
            ("not for a value that has failed",
                "set db a=2; pending n1; crashing n1; revert; gone n1; complete; revert; complete", "StampRemoved stamp stamp: no pod is evicted"),
            ("nor one that a pod did not get ready on",
                "set db a=2; starting n1; revert; gone n1; complete; revert; complete", "StampRemoved stamp stamp: no pod is evicted"),
            ("unless it is resumed",
                "set db a=2; starting n1; revert; gone n1; complete; revert; complete; mark db ~/release=1", "Evicting stamp stamp p1"),
            ("but not under a blanket opt-in",
                "--auto-reload-all; annotate reloader.stakater.com/auto; set db a=2; revert; complete; revert; complete",
                "StampRemoved stamp stamp"),
            ("unless that is asked for",
                "--auto-reload-all; --on-revert=evict; annotate reloader.stakater.com/auto; set db a=2; revert; complete; revert; complete",
                "Evicting stamp stamp p1"),
        ]);
    }
}
