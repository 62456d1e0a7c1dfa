//! What the phases after the stamp share: only the pods can end a reload, and only a lack of progress stalls it.

use super::{
    context::{TargetContext, changed},
    decision::{Actions, Next},
    target_pods::{TargetPods, unproven},
};
use crate::{
    evidence::Progress,
    ledger::Reload,
    model::{Reason, State, Status, show_duration},
};

/// The pods, while the reload has some left to replace or wait for. Otherwise what comes next.
pub(super) fn unfinished<'a>(
    context: TargetContext<'_, 'a>,
    reload: &Reload,
    reason: Reason,
    actions: &mut Actions,
) -> Result<TargetPods<'a>, Next> {
    let stay = |status| Next::Stay(reload.phase.clone(), status);
    let Some(pods) = context.followed(reload, actions) else {
        return Err(stay(Status::new(
            reload.trouble.unwrap_or(reason),
            format!("{}; asking the pods", changed(reload)),
        )));
    };
    if !pods.is_done() {
        return Ok(pods);
    }
    Err(unproven(context.states)
        .map_or_else(|| Next::End(Some(format!("{}, and no stale pod is left", changed(reload)))), stay))
}

/// Time spent held does not count towards a stall, unless a disruption budget holds it: that may never end.
pub(super) fn advance(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    pods: &TargetPods<'_>,
    progress: Progress,
) -> Progress {
    let progress = pods.advance(progress);
    let was_held =
        reload.trouble.is_some_and(|reason| reason.state() == State::Held && reason != Reason::DisruptionBudget);
    if was_held { Progress { at: context.facts.now, ..progress } } else { progress }
}

/// `status`, unless a list from after the deadline shows no progress (E8). `hint` is for pods that nothing holds up.
pub(super) fn unless_stalled(
    context: TargetContext<'_, '_>,
    pods: &TargetPods<'_>,
    progress: Progress,
    status: Status,
    hint: &str,
    actions: &mut Actions,
) -> Status {
    let deadline = context.deadline(progress.at);
    if context.facts.now < deadline {
        actions.wake_at(deadline);
        return status;
    }
    let unlisted = context.states.iter().filter(|state| state.pods_since(deadline, actions).is_none()).count();
    if unlisted > 0 { status } else { pods.stalled(&show_duration(context.facts.settings.rollout_timeout), hint) }
}
