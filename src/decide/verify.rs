//! What the phases after the stamp share: only the pods can end a reload, and only a lack of progress stalls it.

use super::{
    decision::{Actions, Next},
    scene::{Scene, changed},
    tally::{Tally, unproven},
};
use crate::{
    evidence::Progress,
    ledger::Reload,
    model::{Reason, State, Status, show_duration},
};

/// The pods, while the reload has some left to replace or wait for. Otherwise what comes next.
pub(super) fn open_tally<'a>(
    scene: Scene<'_, 'a>,
    reload: &Reload,
    reason: Reason,
    actions: &mut Actions,
) -> Result<Tally<'a>, Next> {
    let stay = |status| Next::Stay(reload.phase.clone(), status);
    let Some(tally) = scene.followed(reload, actions) else {
        return Err(stay(Status::new(
            reload.trouble.unwrap_or(reason),
            format!("{}; asking the pods", changed(reload)),
        )));
    };
    if !tally.is_done() {
        return Ok(tally);
    }
    Err(unproven(scene.cases)
        .map_or_else(|| Next::End(Some(format!("{}, and no stale pod is left", changed(reload)))), stay))
}

/// Time spent held does not count towards a stall, unless a disruption budget holds it: that may never end.
pub(super) fn advance(scene: Scene<'_, '_>, reload: &Reload, tally: &Tally<'_>, progress: Progress) -> Progress {
    let progress = tally.advance(progress);
    let was_held =
        reload.trouble.is_some_and(|reason| reason.state() == State::Held && reason != Reason::DisruptionBudget);
    if was_held { Progress { at: scene.facts.now, ..progress } } else { progress }
}

/// `status`, unless a list from after the deadline shows no progress (E8). `hint` is for pods that nothing holds up.
pub(super) fn unless_stalled(
    scene: Scene<'_, '_>,
    tally: &Tally<'_>,
    progress: Progress,
    status: Status,
    hint: &str,
    actions: &mut Actions,
) -> Status {
    let deadline = scene.deadline(progress.at);
    if scene.facts.now < deadline {
        actions.wake_at(deadline);
        return status;
    }
    let unlisted = scene.cases.iter().filter(|case| case.pods_since(deadline, actions).is_none()).count();
    if unlisted > 0 { status } else { tally.stalled(&show_duration(scene.facts.settings.rollout_timeout), hint) }
}
