//! A change that waits: for quiet, for a rollout that delivers it, for a hold to end, for its turn, or for its pods to
//! be listed.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    decide::{
        context::{TargetContext, what_changed},
        decision::{Actions, StatusAndSlot},
        polling::{ANY_TIME, RECENT},
        target_pods::TargetPods,
        trial::Due,
        wait::{self, Occasion, canary::ChangeTiming, stateful_sets},
        workload::WorkloadState,
    },
    ledger::{Certainty, Change},
    model::{Reason, later, show_duration},
    plan::RestartMethod,
};

/// A change waits for quiet, but no longer than this many delays.
const MOST_DELAYS: u32 = 5;
/// How long an operator is given to delete the next pod of a workload that replaces none by itself.
const OPERATORS_TURN: Duration = Duration::from_secs(30);

pub enum Waiting {
    Nothing,
    For(StatusAndSlot, ChangeTiming),
    Due,
}

/// The members that have a change.
type Changed<'s, 'a> = [(&'s WorkloadState<'a>, &'s Change)];

pub fn waiting(context: TargetContext<'_, '_>, actions: &mut Actions) -> Waiting {
    let facts = context.facts;
    let changed: Vec<(&WorkloadState<'_>, &Change)> =
        context.states.iter().filter_map(|state| Some((state, state.entry.change.as_deref()?))).collect();
    if changed.is_empty() {
        return Waiting::Nothing;
    }
    // Someone else's rollout does not wait for our delay, so it counts as a try from its start.
    let delivery = being_delivered(context, &changed, actions).map(|shown| {
        let starts = changed.iter().map(|(_, change)| change.delivery.map_or(change.last, |delivery| delivery.at));
        (shown, ChangeTiming::Delivered(starts.min().unwrap_or(facts.now)))
    });
    if let Some((due, reason)) = delay(context, &changed) {
        // The sooner the suspects are fixed, the fewer they are.
        for (state, _) in &changed {
            state.pods_since(ANY_TIME, actions);
        }
        actions.wake_at(due);
        let shown = StatusAndSlot::idle(reason, format!("gathering further changes until {due:.0}"));
        return Waiting::For(shown, delivery.map_or(ChangeTiming::Due(Due::At(due)), |(_, timing)| timing));
    }
    if let Some((shown, timing)) = delivery {
        return Waiting::For(shown, timing);
    }
    let (wait, due) = match wait::obstacle(context, Occasion::Start) {
        Some(wait) => {
            // A deploy soon ends, and its target may well be the best canary.
            let first = changed.iter().map(|(_, change)| change.first).min().unwrap_or(facts.now);
            let end = later(first, facts.settings.deploy_wait);
            let is_brief = wait.reason() == Reason::Deploying && end > facts.now;
            if is_brief {
                actions.wake_at(end);
            }
            (Some(wait), if is_brief { Due::At(end) } else { Due::Held })
        }
        None => (
            wait::turn(context, Occasion::Start, actions),
            if stateful_sets::has_waited_long(context) { Due::Held } else { Due::Now },
        ),
    };
    if let Some(wait) = wait {
        // The trial answers within this step, and a list would only get in the way of the stamp.
        if wait.reason() != Reason::Due {
            context.follow_events(actions);
        }
        return Waiting::For(wait.into_status(actions), ChangeTiming::Due(due));
    }
    if !facts.attempt.is_in_flight() && is_confirmed(context, &changed, actions) {
        return Waiting::Due;
    }
    // The target keeps the slot that it was given while it asks the pods once more.
    Waiting::For(StatusAndSlot::rolling(Reason::Due, "about to reload"), ChangeTiming::Due(due))
}

/// Until when further changes are gathered, unless that time has passed.
fn delay(context: TargetContext<'_, '_>, changed: &Changed<'_, '_>) -> Option<(Timestamp, Reason)> {
    let steerings = || context.facts.members.iter().map(|member| &member.plan.steering);
    let (delay, pause) = (steerings().map(|it| it.delay).max()?, steerings().map(|it| it.pause_period).max()?);
    let first = changed.iter().map(|(_, change)| change.first).min()?;
    let last = changed.iter().map(|(_, change)| change.last).max()?;
    let quiet = later(last, delay).min(later(first, delay.saturating_mul(MOST_DELAYS)));
    Some((quiet, Reason::Delay).max((later(first, pause), Reason::PausePeriod)))
        .filter(|(due, _)| *due > context.facts.now)
}

/// A restart would add nothing while every stale pod has gone, or is on its way out anyway.
fn being_delivered(
    context: TargetContext<'_, '_>,
    changed: &Changed<'_, '_>,
    actions: &mut Actions,
) -> Option<StatusAndSlot> {
    let (now, timeout) = (context.facts.now, context.facts.settings.rollout_timeout);
    let mut deadlines = Vec::new();
    for (state, change) in changed {
        let last_progress = change.delivery.map_or(change.last, |delivery| delivery.at).max(change.progress.at);
        if !is_delivered_by_another(context, state, change, last_progress, actions) {
            return None;
        }
        deadlines.push(context.deadline(last_progress));
    }
    let deadline = deadlines.into_iter().min()?;
    for (state, _) in changed {
        state.follow_rollout(actions);
        if state.awaits_proof(context.facts) {
            state.await_soak(&state.delivered_pods(), actions);
        }
    }
    let pods = TargetPods::of(context.states, WorkloadState::is_suspect_of_change);
    if let Some(pods) = &pods {
        pods.look_again(context.states, actions);
    }
    if context.method.rolls_pods()
        && let Some(status) = stateful_sets::unblock(context, WorkloadState::is_suspect_of_change, actions)
    {
        return Some(status.into());
    }
    let causes = &changed.first()?.1.causes;
    let what_changed = what_changed(causes.keys(), causes.values().map(|cause| &cause.summary));
    if let Some(status) = pods.as_ref().and_then(|pods| pods.failing(&what_changed)) {
        return Some(status.into());
    }
    if deadline <= now {
        for state in context.states {
            state.pods_since(deadline, actions);
        }
        if let Some(pods) = &pods {
            let hint = "They have an earlier template. Finish or undo its rollout";
            return Some(pods.stalled(&show_duration(timeout), hint).into());
        }
    }
    actions.wake_at(deadline.max(later(now, RECENT)));
    let outstanding = pods.map_or_else(|| "asking the pods".into(), |pods| pods.outstanding());
    Some(StatusAndSlot::idle(
        Reason::TemplateChanged,
        format!("another rollout is already replacing the stale pods; {outstanding}"),
    ))
}

fn is_delivered_by_another(
    context: TargetContext<'_, '_>,
    state: &WorkloadState<'_>,
    change: &Change,
    last_progress: Timestamp,
    actions: &mut Actions,
) -> bool {
    let (member, now) = (state.member, context.facts.now);
    let mut suspects = state.listed_pods().iter().filter(|pod| state.is_suspect_of_change(pod)).peekable();
    let are_terminating = suspects.peek().is_some() && suspects.all(|pod| pod.terminating);
    if are_terminating || state.causes().all(|(_, cause)| cause.is_delivered) {
        return true;
    }
    let rollout = &member.workload.rollout;
    // Under OnDelete or a partition a new template replaces no pod, unless an operator deletes them. Evictions do.
    if !rollout.strategy.replaces_every_pod() && *context.method == RestartMethod::Evict {
        let turn_ends = later(last_progress, OPERATORS_TURN);
        if member.object.owners.is_empty() || turn_ends <= now {
            return false;
        }
        actions.wake_at(turn_ends);
    }
    let is_for_earlier_pods = state.causes().all(|(source, cause)| {
        cause.is_delivered || member.source(source).is_some_and(|(it, _)| it.is_only_earlier(&cause.keys))
    });
    let is_rolling_out = change.delivery.is_some() && rollout.is_under_way() && !rollout.is_aborted;
    is_for_earlier_pods || is_rolling_out && context.deadline(last_progress) > now && member.plan.paused.is_none()
}

/// A write that has just happened surely left stale pods, and where new pods carry the stamp they can be told from
/// those afterwards. For any other, the pods are listed first.
fn is_confirmed(context: TargetContext<'_, '_>, changed: &Changed<'_, '_>, actions: &mut Actions) -> bool {
    let now = context.facts.now;
    let can_list_later = match context.method {
        RestartMethod::Patch(site) => site.is_stamp_annotation(),
        RestartMethod::Evict => false,
        RestartMethod::Variable(_)
        | RestartMethod::Notify
        | RestartMethod::RunJob
        | RestartMethod::RecreateJob
        | RestartMethod::Webhook => true,
    };
    let mut is_confirmed = true;
    for state in context.states.iter().filter(|state| stateful_sets::needs_a_list(state)) {
        is_confirmed &= state.current_pods(ANY_TIME, now, actions).is_some();
    }
    for (state, change) in changed {
        let are_all = |certainty| change.causes.values().all(|cause| cause.certainty == certainty);
        let is_live = are_all(Certainty::Live) && change.delivery.is_none() && later(change.last, RECENT) > now;
        if can_list_later && is_live && state.pods.is_none() {
            continue;
        }
        // After a rollout, only a list that follows its end shows what it has left.
        let follows_a_rollout = change.delivery.is_some() || are_all(Certainty::Doubtful);
        let since = if follows_a_rollout { state.member.workload.rollout.changed } else { ANY_TIME };
        is_confirmed &= state.current_pods(since, now, actions).is_some();
    }
    is_confirmed
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn a_change_waits_for_quiet() {
        #[rustfmt::skip]
        check(&[
            ("within the delay", "--delay=9s; set db a=2; wait 8", "Delay"),
            ("after it", "--delay=9s; set db a=2; wait 9", "Stamped stamp"),
            ("a second change starts it again", "--delay=9s; set db a=2; wait 8; set db a=3; wait 8", "Delay"),
            ("a pause period does not",
                "annotate deployment.reloader.stakater.com/pause-period=9s; set db a=2; wait 8; set db a=3; wait 1",
                "Stamped stamp"),
            ("the pods were replaced meanwhile", "--delay=9s; set db a=2; roll; wait 9", "UpToDate"),
            ("they had no node", "--delay=9s; gone p1; gone p2; unscheduled w1; set db a=2; wait 9; ready w1; start w2", "UpToDate"),
            ("a date clears none that the first list shows", "is unlistable; --delay=9s; set db a=2; wait 4; roll; not unlistable; wait 5", "Stamped stamp"),
            ("they are all terminating", "ending p1; ending p2; --delay=1s; set db a=2; wait 1", "TemplateChanged"),
            ("there are none", r#"spec {"replicas":0}; gone p1; gone p2; set db a=2"#, "UpToDate stamp"),
            ("a live change needs no list", "is unlistable; set db a=2", "PodsUnreadable stamp"),
            ("any other does", "is unlistable; delete db; set db a=2", "PodsUnreadable"),
        ]);
    }

    #[test]
    fn a_rollout_delivers_an_earlier_change() {
        #[rustfmt::skip]
        check(&[
            ("while it runs", "--delay=2s; set db a=2; template 2 db; wait 2", "TemplateChanged"),
            ("its pods were in the first list",
                "is unlistable; --delay=2s; set db a=2; template 2 db; roll; not unlistable", "UpToDate"),
            ("it leaves an old pod", "--delay=2s; set db a=2; template 2 db; complete; wait 2", "Stamped stamp"),
            ("it never ends", "--delay=2s; set db a=2; template 2 db; wait 901", "Stamped stamp"),
            ("it is slow",
                "--delay=2s; set db a=2; template 2 db; wait 800; gone p1; start n1; wait 101", "TemplateChanged"),
            ("and then stops",
                "--delay=2s; set db a=2; template 2 db; wait 800; gone p1; wait 101; wait 901", "Stamped stamp"),
            ("its pods are not ready", "--delay=2s; set db a=2; template 2 db; gone p1; gone p2; pending n1; pending n2; complete; wait 10",
                "TemplateChanged: not ready: n1"),
            ("they never are", "--delay=2s; set db a=2; template 2 db; gone p1; gone p2; pending n1; wait 10; wait 901", "PodsNotReady"),
            ("a correction goes ahead",
                "--delay=2s; set db a=2; template 2 db; gone p1; gone p2; pending n1; wait 901; set db a=3; wait 2", "Stamped stamp"),
            ("a person has deleted the pods", "--delay=9s; set db a=2; gone p1; gone p2; wait 9", "TemplateChanged: not created"),
            ("no rollout comes, so it evicts",
                r#"--delay=2s; spec {"updateStrategy":{"type":"OnDelete"}}; annotate ~/strategy=evict; set db a=2; template 2 db; wait 2"#,
                "Evicting p1"),
            ("it began before", "template 2 db; set db a=2", "Stamped stamp"),
        ]);
    }
}
