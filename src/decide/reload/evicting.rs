//! Replacing stale pods one at a time. Each step follows from the pods alone, so a new leader simply goes on.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;

use super::{
    stamping::write_failed,
    verify::{unfinished, unless_stalled},
};
use crate::{
    decide::{
        context::TargetContext,
        decision::{Actions, Next, Restart, SlotClaim, StatusAndSlot},
        facts::{Admission, Attempt, Facts, Reading},
        polling::ANY_TIME,
        proof,
        target_pods::TargetPods,
        wait::{self, Occasion, checks},
    },
    evidence::{Eviction, Progress, is_available},
    ledger::{Phase, Reload},
    model::{Reason, later},
};

/// A budget's status lags the pods, so its first refusals are no news.
const LASTING_REFUSALS: u32 = 3;
/// After this long, a new pod's date shows that it followed a write.
const DATES_DIFFER: Duration = Duration::from_secs(4);

/// `at_start` is how many pods ran when the evictions began, once they have been listed.
pub fn evicting(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    at_start: Option<usize>,
    progress: Progress,
    actions: &mut Actions,
) -> Next {
    let pods = match unfinished(context, reload, Reason::Evicting, actions) {
        ControlFlow::Continue(pods) => pods,
        ControlFlow::Break(next) => return next,
    };
    let paused = |shown| Next::Stay(Phase::Evicting { pods: at_start, progress: progress.stopped() }, shown);
    if pods.has_running_stale_pod()
        && let Some(wait) = wait::first(context, Occasion::Eviction(Some(reload)), actions)
    {
        return paused(wait.into_status(actions));
    }
    let at_start = at_start.unwrap_or_else(|| pods.pods().filter(|pod| !pod.terminating).count());
    let shown = evict(context, reload, &pods, at_start, actions);
    if shown.claim == SlotClaim::Wanted {
        return paused(shown);
    }
    // The clock runs while a disruption budget refuses, since that may never end.
    let progress = pods.progress(progress).resumed(context.facts.now);
    let hint = shown.status.message.clone();
    let shown = unless_stalled(context, reload, &pods, progress, shown, &hint, actions);
    Next::Stay(Phase::Evicting { pods: Some(at_start), progress }, shown)
}

/// A pod that is created just after a write has to count as stale once that write has been read, and would be evicted too.
fn unread_write_settles(facts: &Facts<'_>) -> Option<Timestamp> {
    let sources = facts.members.iter().flat_map(|member| &member.sources);
    let seen = sources.filter_map(|(_, reading)| if let Reading::Unreadable(_, seen) = reading { *seen } else { None });
    seen.max().map(|seen| later(seen, DATES_DIFFER))
}

fn with_outstanding(reason: Reason, note: &str, pods: &TargetPods<'_>) -> StatusAndSlot {
    StatusAndSlot::rolling(reason, format!("{note}; {}", pods.outstanding()))
}

/// What the answer to the last eviction says of the reload.
fn status(facts: &Facts<'_>, reload: &Reload, pods: &TargetPods<'_>) -> StatusAndSlot {
    let trouble = reload.trouble;
    let noting = |reason, note: &str| with_outstanding(reason, note, pods);
    let refused = || {
        let note = "A disruption budget keeps refusing the eviction. Add a replica, or loosen the budget";
        noting(Reason::DisruptionBudget, note)
    };
    match facts.attempt {
        // A disruption budget that says "not now" is doing its job.
        Attempt::Failed { error, failures, is_by_budget: true, .. } => {
            if *failures < LASTING_REFUSALS {
                noting(Reason::Evicting, error)
            } else {
                refused()
            }
        }
        Attempt::Failed { error, .. } => write_failed(facts, error),
        // Between two answers, and for a new leader, the last answer stands.
        Attempt::Unknown | Attempt::InFlight { .. } if trouble == Some(Reason::DisruptionBudget) => refused(),
        Attempt::Unknown | Attempt::InFlight { .. } if trouble == Some(Reason::WriteFailed) => {
            write_failed(facts, "The last eviction was refused. The ReloadFail Event says why")
        }
        _ => noting(Reason::Evicting, "evicting one pod at a time"),
    }
}

/// Evicts the next pod, if that costs no more availability than one pod.
fn evict(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    seen: &TargetPods<'_>,
    at_start: usize,
    actions: &mut Actions,
) -> StatusAndSlot {
    let facts = context.facts;
    let shown = status(facts, reload, seen);
    let (sent, answered) = match facts.attempt {
        Attempt::InFlight { .. } => return shown,
        Attempt::Failed { retry, .. } if *retry > facts.now => {
            actions.wake_at(*retry);
            return shown;
        }
        Attempt::Failed { at, .. } => (None, *at),
        Attempt::Succeeded { sent, answered } => (Some(*sent), answered.at),
        Attempt::Unknown | Attempt::Untried | Attempt::Deferred { .. } => (None, ANY_TIME),
    };
    if let Some(end) = unread_write_settles(facts).filter(|end| *end > facts.now) {
        actions.wake_at(end);
        return shown;
    }
    let are_available = facts.members.iter().all(|member| is_available(member.workload, sent));
    // The watch says when the next pod may go, and a list then confirms it.
    if matches!(seen.next_eviction(at_start, are_available), Eviction::Wait) {
        return shown;
    }
    let Some(pods) = context.current(answered, actions) else { return shown };
    match (pods.next_eviction(at_start, are_available), facts.admission) {
        (Eviction::Wait, _) | (Eviction::Evict(..), Admission::Undecided) => shown,
        // One pod is enough to lose to a value that has yet to be proven.
        (Eviction::Evict(_, pod), _) if pod.ready && proof::is_awaited(context, reload, actions) => shown,
        (Eviction::Blocked(why), _) => with_outstanding(Reason::Evicting, &why, seen),
        // The reload gave up its slot while it was held or stalled.
        (Eviction::Evict(..), Admission::Queued) => checks::queued(facts).into_status(actions),
        (Eviction::Evict(workload, pod), Admission::Granted) => {
            actions.restart = Some(Restart::Evict { workload: workload.clone(), pod: pod.clone().into() });
            shown
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn pods_are_evicted_one_at_a_time() {
        #[rustfmt::skip]
        check(&[
            ("the first", "annotate ~/strategy=evict; set db a=2", "Evicting p1"),
            ("its successor is not ready", "annotate ~/strategy=evict; set db a=2; pending n1", "Evicting p1"),
            ("it is", "annotate ~/strategy=evict; set db a=2; start n1", "Evicting p1 p2"),
            ("successors of the same second stay",
                "annotate ~/strategy=evict; set db a=2; start n1; start n2", "UpToDate p1 p2"),
            ("an unready pod goes first", "annotate ~/strategy=evict; unready p2; set db a=2", "Evicting p2"),
            ("another is terminating", "annotate ~/strategy=evict; ending p2; set db a=2", "Evicting"),
            ("and has a ready successor", "annotate ~/strategy=evict; ending p2; start p3; set db a=2", "Evicting p1"),
            ("the lowest of the unready", "annotate ~/strategy=evict; gone p1; wait 5; starting p1; unready p2; set db a=2", "Evicting p1"),
            ("not before the suspects are stored", "annotate ~/strategy=evict; is unstored; set db a=2", "Stamping"),
            ("a hold stops the next",
                "annotate ~/strategy=evict; set db a=2; annotate ~/hold=true; start n1", "Hold p1"),
            ("a window does not",
                "annotate ~/strategy=evict; set db a=2; annotate ~/window=22:00-23:00; start n1", "Evicting p1 p2"),
            ("a new leader goes on",
                "annotate ~/strategy=evict; set db a=2; crash; start n1; crash; start n2", "UpToDate p1 p2"),
        ]);
    }
}
