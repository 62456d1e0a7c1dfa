//! Getting a stamp written: only once the ledger holds it, and for as long as it takes (rule 11).

use super::{Admission, Attempt, Draft, Step, Write, holds, start::changed};
use crate::{
    ledger::Reload,
    model::{Moment, Reason, Status},
    resolve::Means,
};

impl Draft<'_> {
    /// When the stamp was written, or the status while it is not.
    pub(super) fn send(&mut self, means: &Means, reload: &Reload) -> Result<Moment, Status> {
        let facts = self.facts;
        let here = Moment { at: facts.now, version: facts.target.seen.version };
        let is_there = self.holds_stamp(means, reload);
        // Such a write has a second half, which the stamp's presence does not prove.
        let two_steps = matches!(means, Means::Patch(slot) if slot.must_disown());
        let written = match facts.attempt {
            _ if *means == Means::Evict => here,
            Attempt::Succeeded(written) => *written,
            Attempt::InFlight => return Err(failure(reload).unwrap_or_else(|| stamping(reload))),
            _ if is_there && !two_steps => here,
            _ => self.attempt(means, reload, is_there).map(|()| here)?,
        };
        self.update_reload(|reload| (reload.written, reload.error, reload.trouble) = (Some(written), None, None));
        if !facts.settings.dry_run {
            let (reason, how) = match means {
                Means::Evict => (Reason::Evicting, "evicting the stale pods one at a time".into()),
                Means::Patch(slot) => (Reason::Stamped, format!("stamped {}", slot.id())),
                _ => (Reason::Stamped, format!("reloading by {means}")),
            };
            self.milestone(Step::Started, Status::new(reason, format!("{}; {how}", changed(&reload.causes))));
        }
        Ok(written)
    }

    /// Sends the stamp if it may be sent. `Ok` means that it is no longer needed.
    fn attempt(&mut self, means: &Means, reload: &Reload, is_there: bool) -> Result<(), Status> {
        let facts = self.facts;
        let mut since = reload.started;
        if reload.error.is_some() || reload.trouble.is_some() {
            // It may stay so for long, and people will want to know which pods are stale.
            self.tally(|draft, position| draft.pods_since(position, since));
        }
        if let Attempt::Failed { at, retry, error } = facts.attempt {
            self.update_reload(|reload| reload.error = Some(error.clone()));
            since = *at;
            if *retry > facts.now {
                self.wake_at(*retry);
                return Err(write_failed(error));
            }
        }
        let waiting = self.reload().and_then(failure).unwrap_or_else(|| stamping(reload));
        let hold = holds::on_starting(facts)
            .or_else(|| holds::not_admitted(facts).filter(|_| facts.admission != Admission::Watching));
        let reason = hold.as_ref().map(|hold| hold.status.reason);
        self.update_reload(|reload| reload.trouble = reason);
        match (hold, facts.stored) {
            (Some(hold), _) => return Err(self.wait_for(hold)),
            (None, Err(error)) => {
                return Err(Status::new(Reason::LedgerFailed, format!("cannot store the ledger: {error}")));
            }
            (None, Ok(stored)) if !stored || facts.admission == Admission::Watching => return Err(waiting),
            _ => {}
        }
        // An earlier attempt may have landed, rolled the pods and been removed again.
        if *facts.attempt != Attempt::Untried && !is_there && matches!(means, Means::Patch(_) | Means::Variable(_)) {
            let Some(tally) = self.tally(|draft, position| draft.recent_pods(position, since)) else {
                return Err(waiting);
            };
            if !tally.has_stuck_stale_pod() && !tally.fresh.is_empty() {
                return Ok(());
            }
        }
        self.out.write =
            Some(Write::Stamp { stamp: reload.stamp.clone(), causes: reload.causes.keys().cloned().collect() });
        Err(waiting)
    }
}

pub(super) fn stamping(reload: &Reload) -> Status {
    Status::new(Reason::Stamping, changed(&reload.causes))
}

fn failure(reload: &Reload) -> Option<Status> {
    reload.error.as_deref().map(write_failed)
}

pub(super) fn write_failed(error: &str) -> Status {
    Status::new(Reason::WriteFailed, format!("{error}; it is retried until it succeeds"))
}
