//! Replacing stale pods one at a time. Each step follows from the pods alone, so a new leader simply goes on.

use jiff::Timestamp;

use super::{
    context::TargetContext,
    decision::{Actions, Next, Restart},
    facts::{Admission, Attempt},
    holds,
    stamping::write_failed,
    target_pods::TargetPods,
    verify::{advance, unfinished, unless_stalled},
};
use crate::{
    evidence::{Eviction, Progress, is_available},
    ledger::{Phase, Reload},
    model::{Reason, Status},
};

/// A budget's status lags the pods, so its first refusals are no news.
const LASTING_REFUSALS: u32 = 3;

pub(super) fn evicting(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    at_start: Option<usize>,
    progress: Progress,
    actions: &mut Actions,
) -> Result<Next, Next> {
    let (facts, pods) = (context.facts, unfinished(context, reload, Reason::Evicting, actions)?);
    if let Some(hold) = holds::on_any_write(facts).filter(|_| pods.has_running_stale_pod()) {
        return Ok(Next::Stay(reload.phase.clone(), hold.wait(actions)));
    }
    let at_start = at_start.unwrap_or_else(|| pods.pods().filter(|pod| !pod.terminating).count());
    let progress = advance(context, reload, &pods, progress);
    let status = evict(context, &pods, at_start, reload.trouble, actions);
    let status = match status.reason {
        Reason::Queued => return Ok(Next::Stay(reload.phase.clone(), status)),
        _ => unless_stalled(context, &pods, progress, status.clone(), &status.message, actions),
    };
    Ok(Next::Stay(Phase::Evicting { pods: Some(at_start), progress }, status))
}

/// Evicts the next pod, if that costs no more availability than one pod.
fn evict(
    context: TargetContext<'_, '_>,
    seen: &TargetPods<'_>,
    at_start: usize,
    trouble: Option<Reason>,
    actions: &mut Actions,
) -> Status {
    let facts = context.facts;
    let evicting = |note: &str| Status::new(Reason::Evicting, format!("{note}; {}", seen.outstanding()));
    let refused = || {
        let note = "a disruption budget keeps refusing the eviction; add a replica, or loosen the budget";
        Status { reason: Reason::DisruptionBudget, ..evicting(note) }
    };
    let status = match facts.attempt {
        // A disruption budget that says "not now" is doing its job.
        Attempt::Failed { error, failures, .. } if error.contains("disruption budget") => {
            if *failures < LASTING_REFUSALS { evicting(error) } else { refused() }
        }
        Attempt::Unknown | Attempt::InFlight { .. } if trouble == Some(Reason::DisruptionBudget) => refused(),
        // Between two answers, and for whoever reads the ledger, the last one stands.
        Attempt::Unknown | Attempt::InFlight { .. } if trouble == Some(Reason::WriteFailed) => {
            write_failed("the last eviction was refused, as the ReloadFail Event tells")
        }
        Attempt::Failed { error, .. } => write_failed(error),
        _ => evicting("evicting one pod at a time"),
    };
    let (sent, answered) = match facts.attempt {
        Attempt::InFlight { .. } => return status,
        Attempt::Failed { retry, .. } if *retry > facts.now => {
            actions.wake_at(*retry);
            return status;
        }
        Attempt::Failed { at, .. } => (Timestamp::MIN, *at),
        Attempt::Succeeded { sent, answered } => (*sent, answered.at),
        Attempt::Unknown | Attempt::Untried | Attempt::Deferred { .. } => (Timestamp::MIN, Timestamp::MIN),
    };
    let Some(pods) = context.current(answered, actions) else { return status };
    let are_available = facts.members.iter().all(|member| is_available(member.workload, sent));
    let (workload, pod) = match pods.next_eviction(at_start, are_available) {
        Eviction::Wait => return status,
        Eviction::Blocked(why) => return evicting(&why),
        Eviction::Evict(workload, pod) => (workload, pod),
    };
    match facts.admission {
        Admission::Undecided => {}
        // It gave up its slot while it was held or stalled.
        Admission::Queued => return holds::not_admitted(facts).map_or(status, |hold| hold.wait(actions)),
        Admission::Granted | Admission::Halted { .. } => {
            actions.write = Some(Restart::Evict { workload: workload.clone(), pod: pod.clone().into() });
        }
    }
    status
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
            ("another is terminating", "annotate ~/strategy=evict; start p3; ending p3; set db a=2", "Evicting"),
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
