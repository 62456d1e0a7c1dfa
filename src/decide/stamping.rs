//! Getting a stamp written: only once the ledger holds it, and for as long as it takes (rule 11).

use jiff::Timestamp;

use super::{
    context::{TargetContext, changed},
    decision::{Actions, Next, Restart, Step},
    facts::{Admission, Attempt},
    holds,
};
use crate::{
    evidence::Progress,
    ledger::{Phase, Reload},
    model::{Reason, Status},
    resolve::Means,
};

pub(super) fn stamping(
    context: TargetContext<'_, '_>,
    reload: &Reload,
    error: Option<String>,
    actions: &mut Actions,
) -> Next {
    let facts = context.facts;
    // Such a write has a second half, which the stamp's presence does not prove.
    let has_two_steps = matches!(context.means, Means::Patch(slot) if slot.must_disown());
    let (error, since) = match facts.attempt {
        Attempt::Succeeded { answered, .. } => return written(context, reload, answered.version, actions),
        Attempt::InFlight { .. } => return stay(reload, error, None),
        _ if context.holds_stamp(reload) && !has_two_steps => {
            return written(context, reload, facts.target.seen.version, actions);
        }
        Attempt::Deferred { retry, why } if *retry > facts.now => {
            actions.wake_at(*retry);
            return stay(reload, Some(why.clone()), Some(Status::new(Reason::JobRunning, why)));
        }
        Attempt::Failed { retry, error, .. } if *retry > facts.now => {
            context.states.iter().for_each(|state| state.follow_events(actions));
            actions.wake_at(*retry);
            return stay(reload, Some(error.clone()), Some(write_failed(error)));
        }
        Attempt::Failed { at, error, .. } => (Some(error.clone()), *at),
        Attempt::Unknown | Attempt::Untried | Attempt::Deferred { .. } => (error, Timestamp::MIN),
    };
    if error.is_some() || reload.trouble.is_some() {
        // It may stay so for long, and people will want to know which pods are stale.
        context.states.iter().for_each(|state| state.follow_events(actions));
    }
    let is_undecided = facts.admission == Admission::Undecided;
    if let Some(hold) = holds::on_starting(facts).or_else(|| holds::not_admitted(facts).filter(|_| !is_undecided)) {
        return stay(reload, error, Some(hold.wait(actions)));
    }
    match facts.stored {
        Ok(true) if !is_undecided => {}
        Ok(_) => return stay(reload, error, None),
        Err(cause) => {
            return stay(
                reload,
                error,
                Some(Status::new(Reason::LedgerFailed, format!("cannot store the ledger: {cause}"))),
            );
        }
    }
    // An earlier attempt may have landed, rolled the pods and been removed again.
    let is_patch = matches!(context.means, Means::Patch(_) | Means::Variable(_));
    if is_patch && *facts.attempt != Attempt::Untried && !context.holds_stamp(reload) {
        let Some(pods) = context.current(since, actions) else { return stay(reload, error, None) };
        if !pods.has_running_stale_pod() && !pods.fresh.is_empty() {
            return written(context, reload, facts.target.seen.version, actions);
        }
    }
    if *context.means == Means::Evict {
        return written(context, reload, 0, actions);
    }
    actions.write =
        Some(Restart::Stamp { stamp: reload.stamp.clone(), causes: reload.causes.keys().cloned().collect() });
    stay(reload, error, None)
}

fn stay(reload: &Reload, error: Option<String>, obstacle: Option<Status>) -> Next {
    // Between two answers, and for whoever reads the ledger, the last one stands.
    let last = |error: &str| match reload.trouble {
        Some(Reason::JobRunning) => Status::new(Reason::JobRunning, error),
        _ => write_failed(error),
    };
    let status = obstacle.or(error.as_deref().map(last)).unwrap_or_else(|| unsent(reload));
    Next::Stay(Phase::Stamping { error }, status)
}

fn written(context: TargetContext<'_, '_>, reload: &Reload, version: u64, actions: &mut Actions) -> Next {
    let (reason, how) = match context.means {
        Means::Evict => (Reason::Evicting, "evicting the stale pods one at a time".into()),
        Means::Patch(slot) => (Reason::Stamped, format!("stamped {}", slot.id())),
        other => (Reason::Stamped, format!("reloading by {}", other.path())),
    };
    actions.report(Step::Started, reload, Status::new(reason, format!("{}; {how}", changed(reload))));
    let progress = Progress::new(context.facts.now);
    match context.means {
        Means::Patch(_) | Means::Variable(_) => Next::Enter(Phase::Rolling { version, progress }),
        Means::Evict => Next::Enter(Phase::Evicting { pods: None, progress }),
        Means::RunJob | Means::RecreateJob => {
            Next::End(Some(format!("{}, and a new Job has started", changed(reload))))
        }
        Means::Webhook | Means::Notify => Next::End(None),
    }
}

pub(super) fn unsent(reload: &Reload) -> Status {
    Status::new(Reason::Stamping, changed(reload))
}

pub(super) fn write_failed(error: &str) -> Status {
    Status::new(Reason::WriteFailed, format!("{error}; it is retried until it succeeds"))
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
            ("and the pods replaced", "is unstored; set db a=2; wait 2; roll; crash; not unstored", "UpToDate"),
        ]);
    }
}
