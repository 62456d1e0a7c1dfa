//! What is kept of a target between its decisions: its latest write, and what people have been told.

use std::time::Duration;

use jiff::Timestamp;

use super::messages::{EventKind, Refusal, RefusalKind};
use crate::{
    decide::{Attempt, MilestoneKind, PodInspection, StalePod},
    model::{Moment, Reason, SourceKey, State, Status, back_off, later},
};

const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// Conflicts are retried this often before they count as a failure.
const QUIET_CONFLICTS: u32 = 4;
/// A deleted owner's workloads outlive it by a moment, which is no failure.
const COLLECTION: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct TargetState {
    pub writes: Writes,
    /// The evictions of pods that blocked its StatefulSet. Few targets ever have one.
    pub unblocking: Option<Box<Writes>>,
    pub status: Option<Status>,
    pub stale_pods: Vec<StalePod>,
    pub inspection: Option<PodInspection>,
    /// The last of its sources that has not been read once. No decision is worth trying before it has.
    pub unread: Option<Box<SourceKey>>,
    /// Since when its owner cannot be read.
    blocked: Option<Timestamp>,
    /// What has been reported since it was last current. Two states that alternate are no news.
    reported: Vec<Reason>,
}

/// The latest of a series of writes, and how many have failed in a row.
#[derive(Debug, Default)]
pub(super) struct Writes {
    pub attempt: Attempt,
    failures: u32,
    conflicts: u32,
}

/// What to do about a target's status.
pub(super) enum Shown {
    Quietly,
    /// The status is news only if it lasts until then.
    Again(Timestamp),
    As(EventKind),
}

impl Writes {
    /// Forgets the writes of an earlier stamp.
    pub fn start_anew(&mut self) {
        if !self.attempt.is_in_flight() {
            (self.attempt, self.failures) = (Attempt::Untried, 0);
        }
    }

    /// `jitter` is between zero and one.
    pub fn answered(&mut self, result: Result<u64, Refusal>, jitter: f64, now: Timestamp) {
        let Attempt::InFlight { sent } = self.attempt else { return };
        self.attempt = match result {
            Ok(version) => {
                (self.failures, self.conflicts) = (0, 0);
                Attempt::Succeeded { sent, answered: Moment { at: now, version } }
            }
            Err(refusal) if refusal.kind == RefusalKind::Deferred => {
                self.failures += 1;
                Attempt::Deferred { retry: later(now, back_off(self.failures + 2, LONGEST_WAIT)), why: refusal.message }
            }
            Err(refusal) => {
                let is_quiet = refusal.kind == RefusalKind::Outdated && self.conflicts < QUIET_CONFLICTS;
                if is_quiet {
                    self.conflicts += 1;
                } else {
                    self.failures += 1;
                }
                let wait = back_off(self.failures, LONGEST_WAIT).max(refusal.retry_after).mul_f64(1.0 + jitter / 4.0);
                Attempt::Failed {
                    at: now,
                    retry: later(now, wait),
                    error: refusal.message,
                    failures: self.failures,
                    is_by_budget: refusal.kind == RefusalKind::DisruptionBudget,
                }
            }
        };
    }
}

impl TargetState {
    /// At most one write is under way.
    pub fn in_flight(&mut self) -> Option<&mut Writes> {
        [&mut self.writes].into_iter().chain(self.unblocking.as_deref_mut()).find(|it| it.attempt.is_in_flight())
    }

    /// Sets the status, and says whether to tell of it. A reload tells of its own stalls.
    pub fn show(&mut self, status: Option<Status>, has_reload: bool, now: Timestamp) -> Shown {
        let reason = status.as_ref().map(|status| status.reason);
        self.status = status;
        self.blocked = (reason == Some(Reason::OwnerUnreadable)).then(|| self.blocked.unwrap_or(now));
        if let Some(due) = self.blocked.map(|since| later(since, COLLECTION)).filter(|due| *due > now) {
            return Shown::Again(due);
        }
        let Some(reason) = reason.filter(|reason| !self.reported.contains(reason)) else { return Shown::Quietly };
        let kind = match reason.state() {
            State::Failed if reason != Reason::WriteFailed || self.writes.failures > 0 || self.unblocking.is_some() => {
                EventKind::Failed
            }
            State::Held => EventKind::Held,
            State::Stalled if !has_reload => EventKind::Milestone(MilestoneKind::Stalled),
            State::Current => {
                self.reported = Vec::new();
                return Shown::Quietly;
            }
            _ => return Shown::Quietly,
        };
        self.reported.push(reason);
        Shown::As(kind)
    }
}
