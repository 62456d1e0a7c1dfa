//! A change that waits: for quiet, for a rollout that delivers it, for a hold to end, or for its pods to be listed
//! (rules 2, 6, 8, 12, 14 and 15).

use jiff::Timestamp;

use super::{
    brake,
    context::TargetContext,
    decision::Actions,
    holds, releases,
    target_pods::TargetPods,
    workload::{RECENT, WorkloadState},
};
use crate::{
    ledger::{Certainty, Change},
    model::{Reason, Status, later, show_duration},
    resolve::Means,
};

/// A change waits for quiet, but no longer than this many delays.
const MOST_DELAYS: u32 = 5;

pub(super) enum Waiting {
    Nothing,
    For(Status),
    Over,
}

type Changed<'s, 'a> = [(&'s WorkloadState<'a>, &'s Change)];

pub(super) fn waiting(context: TargetContext<'_, '_>, actions: &mut Actions) -> Waiting {
    let changed: Vec<(&WorkloadState<'_>, &Change)> =
        context.states.iter().filter_map(|state| Some((state, state.entry.change.as_deref()?))).collect();
    if changed.is_empty() {
        return Waiting::Nothing;
    }
    if let Some(status) = delay(context, &changed, actions) {
        // The sooner the suspects are fixed, the fewer they are.
        changed.iter().for_each(|(state, _)| _ = state.pods_since(Timestamp::MIN, actions));
        return Waiting::For(status);
    }
    if let Some(status) = being_delivered(context, &changed, actions) {
        return Waiting::For(status);
    }
    let hold = holds::on_starting(context.facts)
        .or_else(|| releases::hold(context))
        .or_else(|| brake::hold(context))
        .or_else(|| holds::not_admitted(context.facts))
        .or_else(|| context.facts.has_had_its_turn.then(|| holds::queued(context.facts)));
    if let Some(hold) = hold {
        changed.iter().for_each(|(state, _)| state.follow_events(actions));
        return Waiting::For(hold.wait(actions));
    }
    match !context.facts.attempt.is_in_flight() && is_confirmed(context, &changed, actions) {
        true => Waiting::Over,
        false => Waiting::For(Status::new(Reason::Due, "about to reload")),
    }
}

fn delay(context: TargetContext<'_, '_>, changed: &Changed<'_, '_>, actions: &mut Actions) -> Option<Status> {
    let policies = || context.facts.members.iter().map(|member| &member.plan.policy);
    let (delay, pause) = (policies().map(|it| it.delay).max()?, policies().map(|it| it.pause_period).max()?);
    let first = changed.iter().map(|(_, change)| change.first).min()?;
    let last = changed.iter().map(|(_, change)| change.last).max()?;
    let quiet = later(last, delay).min(later(first, delay.saturating_mul(MOST_DELAYS)));
    let (due, reason) = (quiet, Reason::Delay).max((later(first, pause), Reason::PausePeriod));
    (due > context.facts.now).then(|| {
        actions.wake_at(due);
        Status::new(reason, format!("gathering further changes until {due:.0}"))
    })
}

/// A stamp would add nothing while every stale pod is on its way out anyway.
fn being_delivered(context: TargetContext<'_, '_>, changed: &Changed<'_, '_>, actions: &mut Actions) -> Option<Status> {
    let (now, timeout) = (context.facts.now, context.facts.settings.rollout_timeout);
    let mut deadline = Timestamp::MAX;
    for (state, change) in changed {
        let mut suspects = state.listed_pods().iter().filter(|pod| state.is_suspect_of_change(pod)).peekable();
        let are_terminating = suspects.peek().is_some() && suspects.all(|pod| pod.terminating);
        let are_outdated = state.causes().all(|(source, cause)| {
            state.member.source(source).is_some_and(|(candidate, _)| candidate.is_only_earlier(&cause.keys))
        });
        let ends =
            context.deadline(change.delivery.map_or(change.last, |delivery| delivery.at).max(change.progress.at));
        let rollout = &state.member.workload.rollout;
        let is_carried = change.delivery.is_some() && rollout.is_under_way() && !rollout.is_aborted;
        if !(are_terminating || are_outdated || is_carried && ends > now && state.member.plan.paused.is_none()) {
            return None;
        }
        deadline = deadline.min(ends);
    }
    changed.iter().for_each(|(state, change)| state.follow_rollout(change.last, timeout, actions));
    let pods = TargetPods::of(context.states, WorkloadState::is_suspect_of_change);
    if deadline <= now {
        context.states.iter().for_each(|state| _ = state.pods_since(deadline, actions));
    }
    Some(match pods.filter(|_| deadline <= now) {
        Some(pods) => {
            pods.stalled(&show_duration(timeout), "they have an earlier template: finish or undo its rollout")
        }
        None => {
            actions.wake_at(deadline.max(later(now, RECENT)));
            Status::new(Reason::TemplateChanged, "a rollout that replaces the stale pods delivers it")
        }
    })
}

/// A write that has just happened surely left stale pods, and where new pods carry the stamp they can be told from
/// those afterwards. For any other, the pods are listed first.
fn is_confirmed(context: TargetContext<'_, '_>, changed: &Changed<'_, '_>, actions: &mut Actions) -> bool {
    let now = context.facts.now;
    let can_list_later = match context.means {
        Means::Patch(slot) => slot.is_stamp_annotation(),
        Means::Evict => false,
        Means::Variable(_) | Means::Notify | Means::RunJob | Means::RecreateJob | Means::Webhook => true,
    };
    let is_live = |change: &Change| {
        let are_live = change.causes.values().all(|cause| cause.certainty == Certainty::Live);
        are_live && change.delivery.is_none() && later(change.last, RECENT) > now
    };
    let unconfirmed = changed.iter().filter(|(state, change)| {
        // After a rollout, only a list that follows its end shows what it has left.
        let is_doubtful = change.causes.values().all(|cause| cause.certainty == Certainty::Doubtful);
        let since = if change.delivery.is_some() || is_doubtful {
            state.member.workload.rollout.changed
        } else {
            Timestamp::MIN
        };
        !(can_list_later && is_live(change) && state.pods.is_none())
            && state.current_pods(since, now, actions).is_none()
    });
    unconfirmed.count() == 0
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
            ("they had no node", "--delay=9s; gone p1; gone p2; unscheduled w1; set db a=2; wait 9", "UpToDate"),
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
            ("it began before", "template 2 db; set db a=2", "Stamped stamp"),
        ]);
    }
}
