//! A reload under way: once its stamp is written, only the pods can end it.

use std::time::Duration;

use super::{Draft, Milestone, Step, holds, send::stamping, start::changed, tally::Tally};
use crate::{
    index::TemplateAt,
    ledger::Reload,
    model::{Moment, Reason, State, Status, later, show_duration},
    resolve::Means,
};

/// Pods are asked after each event of their workload. A terminating one leaves without any, hence a poll.
const POLL: std::ops::Range<Duration> = Duration::from_millis(500)..Duration::from_secs(60);

impl Draft<'_> {
    /// `None` when no reload is under way, or it has just ended.
    pub(super) fn progress(&mut self, means: &Means) -> Option<Status> {
        let reload = self.reload()?.clone();
        let is_new = !self.facts.members.iter().any(|member| {
            member
                .entry
                .and_then(|entry| entry.reload.as_ref())
                .is_some_and(|stored| (&stored.stamp, stored.started) == (&reload.stamp, reload.started))
        });
        let written = match reload.written {
            _ if is_new => return Some(stamping(&reload)),
            Some(written) => written,
            None => match self.send(means, &reload) {
                Ok(written) => written,
                Err(status) => return Some(status),
            },
        };
        match means {
            _ if self.facts.settings.dry_run && *means != Means::Evict => self.end(None),
            Means::Webhook | Means::Notify => self.end(None),
            Means::RunJob | Means::RecreateJob => {
                self.end(Some(format!("{}, and a new Job has started", changed(&reload.causes))))
            }
            Means::Patch(_) | Means::Variable(_) | Means::Evict => self.verify(means, written),
        }
    }

    pub(super) fn holds_stamp(&self, means: &Means, reload: &Reload) -> bool {
        match (means, self.facts.target.workload.as_ref().map(|workload| &workload.template)) {
            (Means::Patch(slot), _) => slot.current() == Some(&reload.stamp),
            (Means::Variable(_), Some(TemplateAt::Own(template))) => {
                template.variables.iter().any(|value| reload.stamp == **value)
            }
            _ => false,
        }
    }

    fn verify(&mut self, means: &Means, written: Moment) -> Option<Status> {
        let (facts, reload) = (self.facts, self.reload()?.clone());
        let poll = (facts.now.duration_since(written.at).unsigned_abs() / 4).clamp(POLL.start, POLL.end);
        let tally = self.tally(|draft, position| {
            let member = &facts.members[position];
            let snapshot = draft.pods_since(position, written.at)?;
            draft.look(
                position,
                if member.object.seen.at > snapshot.asked {
                    member.object.seen.at
                } else {
                    later(snapshot.asked, poll)
                },
            );
            Some(snapshot)
        });
        let Some(tally) = tally else {
            let reason =
                reload.trouble.unwrap_or(if *means == Means::Evict { Reason::Evicting } else { Reason::Stamped });
            return Some(Status::new(reason, format!("{}; asking the pods", changed(&reload.causes))));
        };
        if tally.stale.is_empty() && tally.is_ready() {
            return self.end(Some(format!("{}, and no stale pod is left", changed(&reload.causes))));
        }
        let is_evicting = *means == Means::Evict || reload.evicting.is_some();
        let hold = if is_evicting { holds::on_any_write(facts) } else { facts.members.iter().find_map(holds::paused) };
        if let Some(hold) = hold.filter(|_| tally.has_stuck_stale_pod()) {
            self.update_reload(|reload| reload.trouble = Some(hold.status.reason));
            return Some(self.wait_for(hold));
        }
        let mut deadline = later(written.at, facts.settings.rollout_timeout);
        if reload.trouble.is_some_and(|reason| reason.state() == State::Held) {
            // Time spent held does not count towards a stall.
            self.update_reload(|reload| {
                (reload.written, reload.trouble) = (Some(Moment { at: facts.now, ..written }), None)
            });
            deadline = later(facts.now, facts.settings.rollout_timeout);
        }
        let is_reverted = facts.target.seen.version >= written.version && !self.holds_stamp(means, &reload);
        let status = if is_evicting {
            self.evict(&reload, &tally)
        } else if is_reverted && tally.has_stuck_stale_pod() {
            return Some(self.reverted(means, &reload, &tally, deadline));
        } else {
            Status::new(Reason::Stamped, format!("{}; {}", changed(&reload.causes), tally.outstanding()))
        };
        if facts.now < deadline {
            self.wake_at(deadline);
            return self.reload().map(|_| status);
        }
        Some(self.stalled(&tally, status))
    }

    fn stalled(&mut self, tally: &Tally<'_>, so_far: Status) -> Status {
        let timeout = show_duration(self.facts.settings.rollout_timeout);
        let status = if tally.is_ready() {
            let hint = match so_far.reason {
                Reason::Stamped => {
                    "nothing replaces them, as under an OnDelete strategy or a partition: delete them".into()
                }
                _ => so_far.message,
            };
            Status::new(Reason::StalePods, format!("after {timeout}, {}; {hint}", tally.outstanding()))
        } else {
            let hint = "look at their events and logs; correcting the source starts a new reload";
            Status::new(Reason::PodsNotReady, format!("after {timeout}, {}; {hint}", tally.outstanding()))
        };
        self.trouble(Step::Stalled, &status);
        self.update_reload(|reload| reload.failed_on = reload.causes.values().flatten().copied().collect());
        status
    }

    pub(super) fn trouble(&mut self, step: Step, status: &Status) {
        if self.reload().and_then(|reload| reload.trouble).map(Reason::state) != Some(status.reason.state()) {
            self.milestone(step, status.clone());
        }
        self.update_reload(|reload| reload.trouble = Some(status.reason));
    }

    /// Ends the reload; with a message, as a success.
    pub(super) fn end(&mut self, success: Option<String>) -> Option<Status> {
        if let Some(message) = success {
            let took = self.facts.now.duration_since(self.reload()?.changed).unsigned_abs();
            self.milestone(Step::Done(took), Status::new(Reason::UpToDate, message));
        }
        self.out.entries.iter_mut().for_each(|entry| entry.reload = None);
        None
    }

    pub(super) fn milestone(&mut self, step: Step, status: Status) {
        let causes = self.reload().into_iter().flat_map(|reload| reload.causes.keys().cloned()).collect();
        self.out.milestones.push(Milestone { step, causes, status });
    }
}
