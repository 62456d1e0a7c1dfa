//! A reload under way: send the stamp, then ask the pods (rules 11 to 13).

use std::time::Duration;

use jiff::Timestamp;

use super::{Admission, Attempt, Draft, Milestone, Snapshot, Step, Write, holds, pods, start::changed};
use crate::{
    annotation::{self, quoted},
    index::{Pod, TemplateAt},
    ledger::Reload,
    model::{Moment, Reason, Status, later, listed, show_duration},
    resolve::Means,
    settings::OnRevert,
};

/// Pods are asked after each event of their workload. A terminating one leaves without any, hence a poll.
const POLL: std::ops::Range<Duration> = Duration::from_millis(500)..Duration::from_secs(60);

/// The pods of the members that the reload concerns.
#[derive(Default)]
pub(super) struct Tally<'a> {
    /// With their member's position.
    pub stale: Vec<(usize, &'a Pod)>,
    pub fresh: Vec<&'a Pod>,
    /// Pods that a member should have and lacks.
    pub lacking: usize,
}

impl Tally<'_> {
    pub fn is_ready(&self) -> bool {
        self.lacking == 0 && self.fresh.iter().all(|pod| pod.ready || pod.terminating)
    }

    fn has_stuck_stale_pod(&self) -> bool {
        self.stale.iter().any(|(_, pod)| !pod.terminating)
    }

    pub fn stale_names(&self) -> String {
        listed(self.stale.iter().map(|(_, pod)| &pod.name))
    }
}

impl<'a> Draft<'a> {
    /// `None` when no reload is under way, or it has just ended.
    pub(super) fn progress(&mut self, means: &Means) -> Option<Status> {
        let reload = self.reload()?.clone();
        let is_new = !self.facts.members.iter().any(|member| {
            member.entry.and_then(|entry| entry.reload.as_ref()).is_some_and(|stored| stored.stamp == reload.stamp)
        });
        let written = match reload.written {
            _ if is_new => return Some(self.stamping(&reload)),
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

    fn stamping(&mut self, reload: &Reload) -> Status {
        Status::new(Reason::Stamping, changed(&reload.causes))
    }

    fn holds_stamp(&self, means: &Means, reload: &Reload) -> bool {
        match (means, self.facts.target.workload.as_ref().map(|workload| &workload.template)) {
            (Means::Patch(slot), _) => slot.current() == Some(&reload.stamp),
            (Means::Variable(_), Some(TemplateAt::Own(template))) => {
                template.variables.iter().any(|value| reload.stamp == **value)
            }
            _ => false,
        }
    }

    /// When the stamp was written, or the status while it is not.
    fn send(&mut self, means: &Means, reload: &Reload) -> Result<Moment, Status> {
        let facts = self.facts;
        let here = Moment { at: facts.now, version: facts.target.seen.version };
        let is_there = self.holds_stamp(means, reload);
        // Such a write has a second half, which the stamp's presence does not prove.
        let two_steps = matches!(means, Means::Patch(slot) if slot.must_disown());
        let written = match facts.attempt {
            _ if *means == Means::Evict => here,
            Attempt::Succeeded(written) => *written,
            Attempt::InFlight => return Err(self.failure(reload).unwrap_or_else(|| self.stamping(reload))),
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
        if let Attempt::Failed { at, retry, error } = facts.attempt {
            self.update_reload(|reload| reload.error = Some(error.clone()));
            since = *at;
            if *retry > facts.now {
                self.wake_at(*retry);
                return Err(write_failed(error));
            }
        }
        let waiting = self.reload().and_then(|reload| self.failure(reload));
        let waiting = waiting.unwrap_or_else(|| self.stamping(reload));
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
            Some(Write::Stamp { stamp: reload.stamp.clone(), cause: reload.causes.keys().next().cloned() });
        Err(waiting)
    }

    fn failure(&self, reload: &Reload) -> Option<Status> {
        reload.error.as_deref().map(write_failed)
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
        self.out.stale_pods.extend(tally.stale.iter().map(|(_, pod)| pod.name.clone()));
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
        if reload.trouble.is_some_and(|reason| reason.state() == crate::model::State::Held) {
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
            Status::new(Reason::Stamped, format!("{}; {}", changed(&reload.causes), outstanding(&tally)))
        };
        if facts.now < deadline {
            self.wake_at(deadline);
            return self.reload().map(|_| status);
        }
        Some(self.stalled(&tally, status))
    }

    /// Needs every concerned member's pods, and asks for all that are lacking at once.
    pub(super) fn tally(&mut self, pods_of: impl Fn(&mut Self, usize) -> Option<&'a Snapshot>) -> Option<Tally<'a>> {
        let (mut tally, mut whole) = (Tally::default(), true);
        for (position, member) in self.facts.members.iter().enumerate() {
            let Some(reload) = self.out.entries[position].reload.clone() else { continue };
            let Some(snapshot) = pods_of(self, position) else {
                whole = false;
                continue;
            };
            let (stale, fresh): (Vec<&Pod>, Vec<&Pod>) =
                snapshot.pods.iter().partition(|pod| pods::is_stale_by_reload(&reload, pod));
            let running = snapshot.pods.iter().filter(|pod| !pod.terminating).count();
            tally.lacking += (member.workload.replicas.unwrap_or(0) as usize).saturating_sub(running);
            tally.stale.extend(stale.into_iter().map(|pod| (position, pod)));
            tally.fresh.extend(fresh);
        }
        whole.then_some(tally)
    }

    /// Rule 13. Whoever removed the stamp also changed the template, so that rollout gets its chance first.
    fn reverted(&mut self, means: &Means, reload: &Reload, tally: &Tally<'_>, deadline: Timestamp) -> Status {
        let facts = self.facts;
        let is_rolling = facts.members.iter().any(|member| member.workload.rolling) && facts.now < deadline;
        let since = |position: usize| facts.members[position].object.seen.at.max(facts.target.seen.at);
        let is_current = self.tally(|draft, position| draft.pods_since(position, since(position))).is_some();
        let was_reported = reload.trouble == Some(Reason::StampRemoved);
        if !was_reported && (is_rolling || !is_current || facts.admission == Admission::Watching) {
            if facts.now < deadline {
                self.wake_at(deadline);
            }
            return Status::new(
                reload.trouble.unwrap_or(Reason::Stamped),
                format!("the stamp was removed; {}", outstanding(tally)),
            );
        }
        if !reload.repeated {
            let stamp = self.new_stamp(means);
            self.update_reload(|reload| {
                (reload.stamp, reload.started, reload.repeated) = (stamp.clone(), facts.now, true);
                (reload.written, reload.trouble) = (None, None);
            });
            return self.stamping(reload);
        }
        let evicts = facts.settings.on_revert == OnRevert::Evict;
        let status =
            Status::new(Reason::StampRemoved, format!("{}; stale pods: {}", self.blame(evicts), tally.stale_names()));
        self.trouble(Step::Reverted, &status);
        if evicts {
            let (count, now) = (tally.stale.len() + tally.fresh.len(), Moment { at: facts.now, version: 0 });
            self.update_reload(|reload| {
                (reload.evicting, reload.written, reload.trouble) = (Some(count), Some(now), None)
            });
            self.wake_at(facts.now);
        }
        status
    }

    fn blame(&self, evicts: bool) -> String {
        let by = self
            .facts
            .target
            .writer
            .as_deref()
            .map(|writer| format!(", last by {}", quoted(writer)))
            .unwrap_or_default();
        let evict = format!("set {}: evict", annotation::STRATEGY);
        let remedy = match self.facts.members.iter().find_map(|member| member.plan.unmapped_owner.as_ref()) {
            _ if evicts => "evicting instead".into(),
            Some(owner) => format!(
                "its owner {} has no mapping: add the one from `operator-reloader mappings suggest {}` to --mappings-dir, or {evict}",
                owner.short(),
                owner.kind
            ),
            None => format!("have that tool ignore {}, or {evict}", self.facts.settings.stamp_key),
        };
        format!("the stamp was removed twice{by}; {remedy}")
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
            Status::new(Reason::StalePods, format!("after {timeout}, {}; {hint}", outstanding(tally)))
        } else {
            let hint = "look at their events and logs; correcting the source starts a new reload";
            Status::new(Reason::PodsNotReady, format!("after {timeout}, {}; {hint}", outstanding(tally)))
        };
        self.trouble(Step::Stalled, &status);
        status
    }

    fn trouble(&mut self, step: Step, status: &Status) {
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

    fn milestone(&mut self, step: Step, status: Status) {
        let causes = self.reload().into_iter().flat_map(|reload| reload.causes.keys().cloned()).collect();
        self.out.milestones.push(Milestone { step, causes, status });
    }
}

pub(super) fn write_failed(error: &str) -> Status {
    Status::new(Reason::WriteFailed, format!("{error}; it is retried until it succeeds"))
}

pub(super) fn outstanding(tally: &Tally<'_>) -> String {
    let unready: Vec<&str> =
        tally.fresh.iter().filter(|pod| !pod.ready && !pod.terminating).map(|pod| &*pod.name).collect();
    let parts = [
        (!tally.stale.is_empty()).then(|| format!("stale pods: {}", tally.stale_names())),
        (!unready.is_empty()).then(|| format!("not ready: {}", listed(unready))),
        (tally.lacking > 0).then(|| format!("not created yet: {}", tally.lacking)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
