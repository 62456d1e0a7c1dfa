//! Getting a stamp written: only once the ledger holds it, and for as long as it takes.

use std::time::Duration;

use jiff::Timestamp;

use super::verify::until_it_would_stall;
use crate::{
    decide::{
        context::{TargetContext, changed},
        decision::{Actions, Ending, MilestoneKind, Next, Restart, SlotClaim, StatusAndSlot},
        facts::{Admission, Attempt, FAILURES_IN_DOUBT, Facts},
        polling::{ANY_TIME, RECENT},
        wait::{self, Occasion},
    },
    evidence::Progress,
    index::Novelty,
    ledger::{Phase, Reload},
    model::{Reason, Status, later},
    plan::RestartMethod,
};

/// The ledger is normally stored well within this time.
const PROMPTLY: Duration = Duration::from_secs(1);
/// How soon a stamp that waits for the ledger is decided again, to see whether it is still needed.
const AGAIN_SOON: Duration = Duration::from_secs(1);

/// `error` says why the last write failed.
pub fn stamping(context: TargetContext<'_, '_>, reload: &Reload, error: Option<String>, actions: &mut Actions) -> Next {
    let facts = context.facts;
    // Such a write has a second half, which the stamp's presence does not prove.
    let has_two_steps = matches!(context.method, RestartMethod::Patch(site) if site.must_disown());
    let (error, since) = match facts.attempt {
        Attempt::Succeeded { answered, .. } => return written(context, reload, answered.version, actions),
        Attempt::InFlight { .. } => return still_unsent(context, reload, error),
        _ if context.holds_stamp(reload) && !has_two_steps => {
            return written(context, reload, facts.target.seen.version, actions);
        }
        Attempt::Deferred { retry, why } if *retry > facts.now => {
            actions.wake_at(*retry);
            return Next::Stay(
                Phase::Stamping { error: Some(why.clone()) },
                StatusAndSlot::idle(Reason::JobRunning, why),
            );
        }
        Attempt::Failed { retry, error, .. } if *retry > facts.now => {
            context.follow_events(actions);
            actions.wake_at(*retry);
            return still_unsent(context, reload, Some(error.clone()));
        }
        Attempt::Failed { at, error, .. } => (Some(error.clone()), *at),
        Attempt::Unknown | Attempt::Untried | Attempt::Deferred { .. } => (error, ANY_TIME),
    };
    match kept_back(context, reload, &error, actions) {
        Some(next) => next,
        None => send(context, reload, error, since, actions),
    }
}

fn is_late(facts: &Facts<'_>, reload: &Reload) -> bool {
    facts.stored.is_err() || later(reload.started, PROMPTLY) <= facts.now
}

/// What comes next if the stamp is no longer needed, has to wait, or is not stored yet.
fn kept_back(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    error: &Option<String>,
    actions: &mut Actions,
) -> Option<Next> {
    let facts = context.facts;
    if error.is_some() || reload.trouble.is_some() || is_late(facts, reload) && facts.stored != Ok(true) {
        context.follow_events(actions);
        if context.method.replaces_pods() && *facts.attempt == Attempt::Untried && has_been_done_for_us(context) {
            return Some(Next::End(Ending::Unneeded));
        }
    }
    let stay = |shown| Some(Next::Stay(Phase::Stamping { error: error.clone() }, shown));
    if let Some(wait) = wait::first(context, Occasion::Stamp(reload), actions) {
        // The cluster-wide limit tells only waiting changes of the end of its halt, so a stamp has to ask again.
        context.follow_events(actions);
        actions.wake_at(later(facts.now, RECENT));
        return stay(wait.into_status(actions));
    }
    match facts.stored {
        Ok(true) if facts.admission != Admission::Undecided => None,
        Ok(_) => {
            actions.wake_at(later(facts.now, AGAIN_SOON));
            Some(still_unsent(context, reload, error.clone()))
        }
        Err(cause) => {
            let claim = if context.may_be_rolling() {
                until_it_would_stall(facts, reload, actions)
            } else {
                SlotClaim::Unneeded
            };
            let message = format!("The controller cannot store its state, so no reload starts: {cause}");
            stay(StatusAndSlot::idle(Reason::LedgerFailed, message).claiming(claim))
        }
    }
}

/// `since` is when the last attempt failed, if one has.
fn send(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    error: Option<String>,
    since: Timestamp,
    actions: &mut Actions,
) -> Next {
    let facts = context.facts;
    if *context.method == RestartMethod::Evict {
        return written(context, reload, 0, actions);
    }
    // Just before a stamp that has waited, the suspects are looked at again. Someone may have restarted them,
    // or an earlier attempt may have landed, rolled the pods and been removed.
    let has_waited = *facts.attempt != Attempt::Untried
        || later(reload.started, RECENT) <= facts.now
        || is_listed(context) && is_late(facts, reload);
    if context.method.replaces_pods() && has_waited && !context.holds_stamp(reload) {
        let Some(pods) = context.current(since, actions) else { return still_unsent(context, reload, error) };
        let are_replaced = !pods.has_running_stale_pod() && !pods.fresh.is_empty();
        if are_replaced && *facts.attempt != Attempt::Untried {
            return written(context, reload, facts.target.seen.version, actions);
        }
        if are_replaced || is_being_done_for_us(facts, reload) {
            let progress = Progress::new(facts.now);
            return Next::Enter(Phase::Rolling { version: facts.target.seen.version, progress });
        }
    }
    let causes = reload.causes.keys().cloned().collect();
    actions.restart = Some(Restart::Stamp { stamp: reload.stamp.clone(), causes });
    still_unsent(context, reload, error)
}

fn is_listed(context: TargetContext<'_, '_>) -> bool {
    context.states.iter().all(|state| state.pods.is_some())
}

/// Whether the last list shows ready pods in the place of every suspect.
fn has_been_done_for_us(context: TargetContext<'_, '_>) -> bool {
    context.listed().is_some_and(|pods| pods.is_done() && !pods.fresh.is_empty())
}

/// Whether each member is rolling out a template that it got after this reload began.
fn is_being_done_for_us(facts: &Facts<'_>, reload: &Reload) -> bool {
    facts.members.iter().all(|member| {
        let rollout = &member.workload.rollout;
        let is_new =
            member.template_change.is_some_and(|it| it.seen.at > reload.started && it.novelty == Novelty::NoPodHadIt);
        is_new && rollout.is_under_way() && rollout.strategy.replaces_every_pod() && !rollout.is_aborted
    })
}

/// Between two answers, and for a new leader, the last answer stands.
fn still_unsent(context: TargetContext<'_, '_>, reload: &Reload, error: Option<String>) -> Next {
    let facts = context.facts;
    let mut shown = match (&error, facts.attempt) {
        (Some(error), Attempt::Failed { .. }) => write_failed(facts, error),
        (Some(error), _) if reload.trouble == Some(Reason::JobRunning) => {
            StatusAndSlot::idle(Reason::JobRunning, error)
        }
        (Some(error), _) => write_failed(facts, error),
        (None, _) => unsent(reload),
    };
    // A stamp from the ledger claims no slot that this leader has not given it.
    if facts.admission == Admission::Undecided && !context.may_be_rolling() {
        shown.claim = SlotClaim::Unneeded;
    }
    Next::Stay(Phase::Stamping { error }, shown)
}

fn written(context: TargetContext<'_, '_>, reload: &Reload, version: u64, actions: &mut Actions) -> Next {
    let (reason, how) = match context.method {
        RestartMethod::Evict => (Reason::Evicting, "evicting the stale pods one at a time".into()),
        RestartMethod::Patch(site) => (Reason::Stamped, format!("patched {}", site.id())),
        other => (Reason::Stamped, format!("reloading by {}", other.path())),
    };
    actions.report(MilestoneKind::Started, reload, Status::new(reason, format!("{}; {how}", changed(reload))));
    let progress = Progress::new(context.facts.now);
    match context.method {
        RestartMethod::Patch(_) | RestartMethod::Variable(_) => Next::Enter(Phase::Rolling { version, progress }),
        RestartMethod::Evict => Next::Enter(Phase::Evicting { pods: None, progress }),
        RestartMethod::RunJob | RestartMethod::RecreateJob => {
            Next::End(Ending::Done(format!("{}, and a new Job has started", changed(reload))))
        }
        RestartMethod::Webhook | RestartMethod::Notify => Next::End(Ending::HandedOver),
    }
}

pub fn unsent(reload: &Reload) -> StatusAndSlot {
    StatusAndSlot::rolling(Reason::Stamping, changed(reload))
}

pub fn write_failed(facts: &Facts<'_>, error: &str) -> StatusAndSlot {
    let shown = StatusAndSlot::rolling(Reason::WriteFailed, format!("{error}. It is retried until it succeeds"));
    match facts.attempt {
        Attempt::Failed { failures, retry, .. } if *failures > FAILURES_IN_DOUBT && *retry > facts.now => {
            shown.claiming(SlotClaim::Unneeded)
        }
        _ => shown,
    }
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn a_stamp_is_sent_once_it_is_stored_and_until_it_lands() {
        #[rustfmt::skip]
        check(&[
            ("not stored yet", "is unstored; set db a=2", "Stamping"),
            ("the ledger is refused", "is unstorable; set db a=2", "LedgerFailed: full"),
            ("the write is refused", "is refused; set db a=2", "WriteFailed: denied"),
            ("and then goes through", "is refused; set db a=2; not refused; wait 1", "Stamped stamp"),
            ("a hold comes first", "is refused; set db a=2; not refused; annotate ~/hold=true; wait 1", "Hold"),
            ("a new leader finds it unsent", "is unstored; set db a=2; crash; not unstored", "Stamped stamp"),
            ("people restart them meanwhile", "is unstorable; set db a=2; wait 9; template 2 db; roll; wait 2; not unstorable", "UpToDate"),
            ("and are still at it", "is unstorable; set db a=2; wait 9; template 2 db; start n1; not unstorable", "Stamped"),
            ("and the pods replaced", "is unstored; set db a=2; wait 2; roll; wait 2; crash; not unstored", "UpToDate"),
        ]);
    }
}
