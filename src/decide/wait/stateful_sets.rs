//! What a StatefulSet's own controller gets wrong. `OrderedReady` never replaces an unready pod, and `Parallel` does not
//! wait for one.

use std::time::Duration;

use jiff::Timestamp;

use super::{Occasion, Wait, obstacle};
use crate::{
    decide::{
        context::{Resumption, TargetContext},
        decision::{Actions, Restart},
        facts::Attempt,
        polling::ANY_TIME,
        workload::WorkloadState,
    },
    evidence::canary::is_serving,
    index::{Pod, PodManagement, UpdateStrategy},
    model::{Reason, Status, later},
};

/// A pod that has been unready for less may be about to recover.
const STUCK_AFTER: Duration = Duration::from_secs(30);
/// How long a restart waits for a second ready pod before people are told.
const ROUTINE_WAIT: Duration = Duration::from_secs(60);

type IsStale<'a> = fn(&WorkloadState<'a>, &Pod) -> bool;

/// `None` where an operator or a person replaces the pods, and for any other kind of workload.
fn management(state: &WorkloadState<'_>) -> Option<PodManagement> {
    let rollout = &state.member.workload.rollout;
    if matches!(rollout.strategy, UpdateStrategy::Rolling { .. }) { rollout.pod_management } else { None }
}

/// Whether a restart could take its last ready pod, which only a list of its pods can rule out.
pub fn needs_a_list(state: &WorkloadState<'_>) -> bool {
    management(state) == Some(PodManagement::Parallel) && state.member.workload.replicas > Some(1)
}

/// The last ready pod of several that a stamp would take, and when the wait for another stops being routine.
fn endangered<'s, 'a>(context: TargetContext<'s, 'a>) -> Option<(&'s WorkloadState<'a>, &'a Pod, Timestamp)> {
    let mut causes = context.states.iter().flat_map(|state| state.entry.causes());
    if !context.method.rolls_pods() || causes.any(|source| context.resumption(source) == Some(Resumption::ByName)) {
        return None;
    }
    let (state, last) = context.states.iter().find_map(|state| Some((state, taken_first(state)?)))?;
    let changed = context.states.iter().filter_map(|state| state.entry.change.as_ref().map(|change| change.first));
    let since = changed.chain(context.reload().map(|reload| reload.started)).min()?;
    Some((state, last, later(since, ROUTINE_WAIT)))
}

/// Whether its last ready pod has kept it waiting for so long that it gives up its turn as a canary.
pub fn has_waited_long(context: TargetContext<'_, '_>) -> bool {
    endangered(context).is_some_and(|(_, _, told_from)| told_from <= context.facts.now)
}

/// Holds a stamp that would take the last ready pod of several, and evicts a stale pod that is in its way.
pub fn last_ready_pod(context: TargetContext<'_, '_>, occasion: Occasion<'_>, actions: &mut Actions) -> Option<Wait> {
    if matches!(occasion, Occasion::Eviction(_)) {
        return None;
    }
    let (state, last, told_from) = endangered(context)?;
    let is_stale: IsStale<'_> = |state, pod| state.is_suspect_of_change(pod) || state.is_suspect_of_reload(pod);
    let refusal = evict_stuck_pod(context, state, is_stale, actions);
    let what = format!("A restart now would stop {}, the last ready pod. It waits until another is ready", last.name);
    if context.facts.now < told_from {
        actions.wake_at(told_from);
    }
    if refusal.is_none() && context.facts.now < told_from {
        return Some(Wait::new(Reason::Readiness, what));
    }
    let refusal = refusal.map(|status| format!("{}. ", status.message)).unwrap_or_default();
    Some(Wait::new(
        Reason::LastReadyPod,
        format!("{what}. {refusal}To restart it anyway, run {}", context.resume_target()),
    ))
}

/// The pod that a new template would stop at once, if no other would be left ready.
fn taken_first<'a>(state: &WorkloadState<'a>) -> Option<&'a Pod> {
    if !needs_a_list(state) {
        return None;
    }
    let (workload, pods) = (state.member.workload, state.listed_pods());
    let serving: Vec<&Pod> = pods.iter().filter(|pod| is_serving(pod, state.soak)).collect();
    let highest = pods.iter().max_by_key(|pod| pod.ordinal())?;
    // A rollout under way takes its next pod as soon as all are ready.
    let about_to_go = usize::from(workload.rollout.is_under_way() && Some(serving.len() as u32) >= workload.replicas);
    (is_serving(highest, state.soak) && serving.len() <= 1 + about_to_go).then_some(highest)
}

/// Evicts a stale, unready pod that keeps a rolling update from going on. Gives a status if that cannot be done.
pub fn unblock<'a>(context: TargetContext<'_, 'a>, is_stale: IsStale<'a>, actions: &mut Actions) -> Option<Status> {
    let is_blocked = |state: &&WorkloadState<'a>| {
        // The pod's successor must get the new template, or it would be replaced once more.
        let is_rendered = state.member.template_change.is_none_or(|it| Some(it.seen.at) >= state.entry.stale_since());
        // Under `Parallel`, the update waits for its own new pod, and comes to the others later.
        let awaits_new_pod = management(state) == Some(PodManagement::Parallel)
            && state.listed_pods().iter().any(|pod| !pod.ready && !is_stale(state, pod));
        management(state).is_some() && state.member.workload.rollout.is_under_way() && is_rendered && !awaits_new_pod
    };
    context.states.iter().filter(is_blocked).find_map(|state| evict_stuck_pod(context, state, is_stale, actions))
}

/// An unready pod may still vote in a quorum, so only the lowest is taken, and never while another is missing.
fn evict_stuck_pod<'a>(
    context: TargetContext<'_, 'a>,
    state: &WorkloadState<'a>,
    is_stale: IsStale<'a>,
    actions: &mut Actions,
) -> Option<Status> {
    let (facts, pods, workload) = (context.facts, state.listed_pods(), &state.member.object.key);
    let pod = pods.iter().filter(|pod| !pod.ready).min_by_key(|pod| pod.ordinal())?;
    if !is_stale(state, pod) || pods.iter().any(|pod| pod.terminating) {
        return None;
    }
    if pod.lasted < STUCK_AFTER {
        actions.list_pods(state.position, later(pod.since, STUCK_AFTER));
        return None;
    }
    let by_hand = |reason, why: &str| {
        let command = format!("kubectl delete pod -n {} {}", workload.namespace, pod.name);
        let what = format!("{} is stale and not ready, so the StatefulSet cannot go on", pod.name);
        Some(Status::new(reason, format!("{what}. {why}. To replace it yourself, run `{command}`")))
    };
    if let Some(wait) = obstacle(context, Occasion::Eviction(None)) {
        let status = wait.into_status(actions).status;
        return if status.reason == Reason::Hold { by_hand(Reason::Hold, &status.message) } else { Some(status) };
    }
    if let Some(why) = state.member.plan.eviction_bar {
        return by_hand(Reason::StalePods, why);
    }
    if Some(pods.len() as u32) < state.member.workload.replicas {
        // The pod that we have just evicted is about to be made again.
        if let Attempt::Succeeded { answered, .. } = facts.unblocking
            && facts.now < later(answered.at, STUCK_AFTER)
        {
            actions.wake_at(later(answered.at, STUCK_AFTER));
            return None;
        }
        return by_hand(Reason::StalePods, "Another pod is missing, so evicting it could cost a quorum");
    }
    let (status, answered) = match facts.unblocking {
        Attempt::InFlight { .. } => return None,
        Attempt::Failed { at, retry, error, is_by_budget, .. } => {
            let status = if *is_by_budget {
                by_hand(Reason::DisruptionBudget, "A disruption budget refuses its eviction")
            } else {
                by_hand(Reason::WriteFailed, error)
            };
            if *retry > facts.now {
                actions.wake_at(*retry);
                return status;
            }
            (status, *at)
        }
        Attempt::Succeeded { answered, .. } => (None, answered.at),
        Attempt::Unknown | Attempt::Untried | Attempt::Deferred { .. } => (None, ANY_TIME),
    };
    if actions.restart.is_none() && state.current_pods(answered, facts.now, actions).is_some() {
        actions.restart = Some(Restart::Unblock { workload: workload.clone(), pod: pod.clone().into() });
    }
    status
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn a_stale_pod_that_blocks_an_ordered_update_is_evicted() {
        let ordered = |steps: &str| format!(r#"spec {{"podManagementPolicy":"OrderedReady"}}; {steps}"#);
        let down = |steps: &str| ordered(&format!("unready p1; unready p2; set db a=2; {steps}"));
        #[rustfmt::skip]
        check(&[
            ("not at once", &down("wait 29"), "Stamped stamp"),
            ("the lowest, and only that", &down("wait 30; wait 60"), "StalePods stamp p1: Another pod is missing"),
            ("its successor is not ready", &down("wait 30; pending p1; wait 60"), "Stamped stamp p1"),
            ("it is", &down("wait 30; start p1"), "Stamped stamp p1 p2"),
            ("a corrected value", &ordered("set db a=2; gone p2; pending p2; wait 30; set db a=3"), "Stamped stamp stamp p2"),
            ("a new pod is left alone", &ordered("set db a=2; gone p2; pending p2; wait 600"), "Stamped stamp"),
            ("a hold", &down("annotate ~/hold=true; wait 30"), "Hold stamp: `kubectl delete pod -n shop p1`"),
            ("reports only", &down("--on-revert=report; wait 30"), "StalePods stamp: `kubectl delete pod -n shop p1`"),
            ("an operator's business", &down(r#"spec {"updateStrategy":{"type":"OnDelete"}}; wait 30"#), "Stamped stamp"),
            ("a deploy is blocked too", &down("--delay=2s; template 2 db; wait 30"), "TemplateChanged p1"),
        ]);
    }

    #[test]
    fn no_stamp_takes_the_last_ready_pod_of_several() {
        let parallel = |steps: &str| format!(r#"spec {{"podManagementPolicy":"Parallel"}}; {steps}"#);
        let replaying = |steps: &str| parallel(&format!("unready p1; set db a=2; {steps}"));
        #[rustfmt::skip]
        check(&[
            ("both are ready", &parallel("set db a=2"), "Stamped stamp"),
            ("the unready one goes first", &parallel("unready p2; set db a=2"), "Stamped stamp"),
            ("none is ready", &parallel("unready p1; unready p2; set db a=2"), "Stamped stamp"),
            ("the ready one would", &replaying("wait 29"), "Readiness: p2, the last ready pod"),
            ("the other is missing", &parallel("gone p1; set db a=2"), "Readiness"),
            ("it recovers", &replaying("ready p1; wait 2"), "Stamped stamp"),
            ("it does not", &replaying("wait 30; pending p1; wait 30"), "LastReadyPod p1: resume -n shop deployment/web"),
            ("resumed", &replaying("mark db ~/release=1_for=deployment/web"), "Stamped stamp"),
            ("the end of a halt is not meant", &replaying("mark db ~/release=1"), "Readiness"),
        ]);
    }
}
