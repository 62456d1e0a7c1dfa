//! What the phases after the stamp share: only the pods can end a reload, and only they can stall it.

use std::ops::ControlFlow;

use crate::{
    decide::{
        context::{TargetContext, changed},
        decision::{Actions, Ending, MilestoneKind, Next, SlotClaim, StatusAndSlot},
        facts::Facts,
        idle_status, proof,
        target_pods::TargetPods,
    },
    evidence::Progress,
    ledger::{Phase, PriorHealth, Reload},
    model::{Reason, State, Status, later, show_duration},
};

/// Continues with the pods while the reload has some left to replace or wait for. Otherwise gives what comes next.
/// `reason` is what the phase shows while all goes well.
pub fn unfinished<'a>(
    context: TargetContext<'_, 'a>,
    reload: &Reload,
    reason: Reason,
    actions: &mut Actions,
) -> ControlFlow<Next, TargetPods<'a>> {
    let stay = |shown| Next::Stay(reload.phase.clone(), shown);
    let Some(pods) = context.followed(actions) else {
        return ControlFlow::Break(stay(as_before(reload, reason, format!("{}; asking the pods", changed(reload)))));
    };
    let is_unproven = proof::is_awaited(context, reload, actions);
    if !pods.is_done() || is_unproven {
        return ControlFlow::Continue(pods);
    }
    ControlFlow::Break(match idle_status::outdated_cache(context.states) {
        Some(status) => stay(status.into()),
        None => Next::End(Ending::Done(format!("{}, and no stale pod is left", changed(reload)))),
    })
}

/// The status after a step that shows nothing new: the reload keeps its trouble, or else its slot.
pub fn as_before(reload: &Reload, reason: Reason, message: String) -> StatusAndSlot {
    match reload.trouble {
        // The next eviction may go through at any moment.
        Some(trouble @ (Reason::DisruptionBudget | Reason::WriteFailed)) => StatusAndSlot::rolling(trouble, message),
        Some(Reason::Queued) => StatusAndSlot::idle(Reason::Queued, message).claiming(SlotClaim::Wanted),
        Some(trouble) => StatusAndSlot::idle(trouble, message),
        None if reload.phase == Phase::Reverted => StatusAndSlot::idle(reason, message),
        None => StatusAndSlot::rolling(reason, message),
    }
}

/// Gives `shown`, unless a new pod keeps failing, or a list from after the deadline shows no progress. Either
/// frees the slot. `hint` is for stale pods that nothing seems to hold up.
pub fn unless_stalled(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    pods: &TargetPods<'_>,
    progress: Progress,
    shown: StatusAndSlot,
    hint: &str,
    actions: &mut Actions,
) -> StatusAndSlot {
    if let Some(status) = pods.failing(&changed(reload)) {
        return status.into();
    }
    let deadline = context.deadline(progress.at);
    if context.facts.now < deadline {
        actions.wake_at(deadline);
        return shown;
    }
    let unlisted = context.states.iter().filter(|state| state.pods_since(deadline, actions).is_none()).count();
    if unlisted > 0 { shown } else { pods.stalled(&show_duration(context.facts.settings.rollout_timeout), hint).into() }
}

/// Reports a stall or a revert once, and keeps in the reload what a new leader must know of it.
pub fn note_trouble(reload: &mut Reload, status: &Status, actions: &mut Actions) {
    let state = status.reason.state();
    let step = match state {
        State::Stalled => Some(MilestoneKind::Stalled),
        State::Reverted => Some(MilestoneKind::Reverted),
        _ => None,
    };
    if let Some(step) = step
        && reload.trouble.map(Reason::state) != Some(state)
    {
        actions.report(step, reload, status.clone());
    }
    // A node's cache says nothing against the new data. Nor does a failure that an earlier change explains.
    if state == State::Stalled && status.reason != Reason::NodeCache && reload.failed_on.is_empty() {
        reload.failed_on = reload.causes.values().flatten().copied().collect();
    }
    if status.reason == Reason::PodsFailing && reload.health == PriorHealth::WasHealthy {
        reload.health = PriorHealth::HasCrashed;
    }
    // A refused stamp is kept in its phase instead.
    let is_eviction_refused = status.reason == Reason::WriteFailed && matches!(reload.phase, Phase::Evicting { .. });
    reload.trouble = (step.is_some() || state == State::Held || is_eviction_refused).then_some(status.reason);
}

/// A status that claims that things are moving gives way to a failure to list the pods.
pub fn or_list_failure(
    facts: &Facts<'_>,
    shown: StatusAndSlot,
    reload: Option<&Reload>,
    actions: &mut Actions,
) -> StatusAndSlot {
    let is_moving = shown.status.reason == Reason::Due || shown.status.reason.state() == State::Rolling;
    if is_moving && let Some(status) = idle_status::pods_unreadable(facts, actions) {
        let claim = reload.map_or(SlotClaim::Unneeded, |reload| until_it_would_stall(facts, reload, actions));
        return StatusAndSlot { status, claim: claim.min(shown.claim) };
    }
    shown
}

/// A reload that cannot be seen to stall keeps its slot only until it would have.
pub fn until_it_would_stall(facts: &Facts<'_>, reload: &Reload, actions: &mut Actions) -> SlotClaim {
    let deadline = later(reload.progressed(), facts.settings.rollout_timeout);
    if deadline <= facts.now {
        return SlotClaim::Unneeded;
    }
    actions.wake_at(deadline);
    SlotClaim::Taken
}
