//! Asks for one target's decision, carries it out, and keeps its state for people.

use std::time::Duration;

use jiff::Timestamp;

use super::{Effect, Engine, News, Order, Report, Summary, Term, Timer, orders::order};
use crate::{
    decide::{Admission, Attempt, Decision, decide},
    ledger::Entry,
    model::{ObjectKey, Reason, SourceKey, State, Status, later},
    resolve::{Outcome, TargetKey},
};

/// A deleted owner's workloads outlive it by a moment, which is no failure.
const COLLECTION: Duration = Duration::from_secs(5);
/// An entry must fit into one ConfigMap, with room for a change to hold it twice.
const MAX_ENTRY_BYTES: usize = 384 * 1024;

#[derive(Debug, Default)]
pub(super) struct Target {
    pub members: Vec<ObjectKey>,
    pub attempt: Attempt,
    pub failures: u32,
    pub conflicts: u32,
    pub status: Option<Status>,
    /// Since when its owner cannot be read.
    blocked: Option<Timestamp>,
    stale_pods: Vec<Box<str>>,
    /// What has been reported since it was last current. Two states that alternate are no news.
    reported: Vec<Reason>,
}

impl Target {
    pub fn forget(&mut self) {
        *self = Self { members: std::mem::take(&mut self.members), ..Self::default() };
    }
}

impl Engine {
    pub(super) fn decide(&mut self, key: &TargetKey) {
        let Some(target) = self.targets.get(key) else { return };
        if target.members.is_empty() && target.attempt != Attempt::InFlight {
            self.targets.remove(key);
            self.timers.set(Timer::Decide(key.clone()), None);
            self.note_admission(key, None, false);
            return self.reconsider_halted();
        }
        let random = self.random.u128(..);
        let (Some(term), Some(target)) = (&self.term, self.targets.get(key)) else { return };
        if let Some(status) = self.blockage(term, target) {
            self.note_admission(key, None, false);
            return self.show(key, status);
        }
        let Some(facts) = self.gather(term, key, target, random) else { return };
        let (decision, admitted) = (decide(&facts), facts.admission == Admission::Granted);
        let order = decision.write.clone().and_then(|write| order(&facts, write));
        match decision.entries.iter().zip(&target.members).find(|(entry, _)| entry.size() > MAX_ENTRY_BYTES) {
            Some((_, member)) => {
                let message = format!(
                    "{} tracks too many keys for the ledger; narrow them with the keys annotation",
                    member.short()
                );
                self.note_admission(key, None, false);
                self.show(key, Some(Status::new(Reason::LimitExceeded, message)));
            }
            None => self.carry_out(key, decision, order, admitted),
        }
    }

    /// Some status, or none, for a target that no member has a plan for.
    fn blockage(&self, term: &Term, target: &Target) -> Option<Option<Status>> {
        let outcomes = || target.members.iter().filter_map(|member| Some((member, self.outcome(member)?)));
        let concerning = outcomes().find_map(|(member, outcome)| match outcome {
            Outcome::Blocked(_, status, opted_in) if *opted_in || term.ledger.get(member).is_some() => {
                Some(status.clone())
            }
            _ => None,
        });
        outcomes().any(|(_, outcome)| matches!(outcome, Outcome::Blocked(..))).then_some(concerning)
    }

    fn carry_out(&mut self, key: &TargetKey, decision: Decision, order: Option<Order>, admitted: bool) {
        let (Some(term), Some(target)) = (&mut self.term, self.targets.get_mut(key)) else { return };
        let members = target.members.clone();
        let standing = |term: &Term| {
            members.iter().find_map(|member| {
                term.ledger.get(member)?.reload.as_ref().map(|reload| (reload.trouble, reload.failed_on.len()))
            })
        };
        let before = standing(term);
        let is_busy = decision.entries.iter().any(|entry| entry.change.is_some() || entry.reload.is_some());
        let mut has_new_stamp = false;
        for (member, entry) in members.iter().zip(decision.entries) {
            has_new_stamp |= term.ledger.put(member, entry);
            self.nodes.entry(member.clone()).and_modify(|node| node.judged = true);
        }
        if has_new_stamp {
            term.storage.hurry();
            term.queue.serve(key);
            if target.attempt != Attempt::InFlight {
                (target.attempt, target.failures) = (Attempt::Untried, 0);
            }
        }
        let is_rolling = order.is_some();
        if let Some(order) = order {
            target.attempt = Attempt::InFlight;
            self.effects.push(Effect::Write(order.into()));
        }
        target.stale_pods = decision.stale_pods;
        if standing(term) != before {
            self.reconsider_halted();
        }
        // It keeps a slot that it was given while it asks the pods once more.
        let reason = decision.waiting_for;
        let is_imminent = reason == Reason::Due || reason == Reason::WriteFailed && !decision.looks.is_empty();
        self.note_admission(
            key,
            Some(reason),
            admitted && is_imminent && !is_rolling && decision.status.reason != Reason::PodsUnreadable,
        );
        self.timers.set(Timer::Decide(key.clone()), decision.wake);
        for (position, member) in members.iter().enumerate() {
            match decision.looks.get(&position) {
                Some(since) => self.want_pods(member, *since),
                None if !is_busy && !self.has_bare_pods(member) => self.forget_pods(member),
                None => {}
            }
        }
        for milestone in decision.milestones {
            let causes = milestone.causes.iter().map(|cause| cause.within(&members[0].namespace)).collect();
            self.report(key, News::Step(milestone.step), milestone.status, causes);
        }
        self.show(key, Some(decision.status));
    }

    fn has_bare_pods(&self, key: &ObjectKey) -> bool {
        self.index
            .object(key)
            .and_then(|object| object.workload.as_ref())
            .is_some_and(|workload| workload.has_bare_pods())
    }

    fn note_admission(&mut self, key: &TargetKey, reason: Option<Reason>, needs_slot: bool) {
        if let Some(term) = &mut self.term {
            term.queue.note(key, reason, needs_slot && self.settings.reloads.max_concurrent_rollouts > 0);
        }
    }

    fn reconsider_halted(&mut self) {
        self.undecided.extend(self.term.iter_mut().flat_map(|term| term.queue.take_halted()));
    }

    fn show(&mut self, key: &TargetKey, status: Option<Status>) {
        let Some(target) = self.targets.get_mut(key) else { return };
        target.status.clone_from(&status);
        let is_blocked = status.as_ref().is_some_and(|status| status.reason == Reason::OwnerUnreadable);
        target.blocked = is_blocked.then(|| target.blocked.unwrap_or(self.now));
        if let Some(due) = target.blocked.map(|since| later(since, COLLECTION)).filter(|due| *due > self.now) {
            return self.timers.by(Timer::Decide(key.clone()), due);
        }
        let Some(status) = status else { return };
        let news = match status.reason.state() {
            State::Current => return target.reported = Vec::new(),
            State::Failed if status.reason == Reason::WriteFailed && target.failures == 0 => return,
            State::Failed => News::Failed,
            State::Held => News::Held,
            _ => return,
        };
        if !target.reported.contains(&status.reason) {
            target.reported.push(status.reason);
            self.report(key, news, status, Vec::new());
        }
    }

    fn report(&mut self, key: &TargetKey, news: News, status: Status, causes: Vec<SourceKey>) {
        // An owner that cannot be read has no UID for an Event, so its workload stands in.
        let members = self.targets.get(key).into_iter().flat_map(|target| &target.members);
        if let Some(object) = [&key.object].into_iter().chain(members).find_map(|key| self.index.object(key)) {
            let report = Report { object: object.key.clone(), uid: object.uid.clone(), news, status, causes };
            self.effects.push(Effect::Report(report.into()));
        }
    }

    pub fn statuses(&self) -> impl Iterator<Item = (&TargetKey, &Status)> {
        self.targets.iter().filter_map(|(key, target)| Some((key, target.status.as_ref()?)))
    }

    /// Every target that has a state. A standby has none.
    pub fn summaries(&self) -> impl Iterator<Item = Summary<'_>> {
        self.targets.iter().filter_map(|(key, target)| {
            let entries = || target.members.iter().filter_map(|member| self.ledger()?.get(member));
            let mut causes: Vec<_> = entries().flat_map(Entry::causes).collect();
            causes.sort();
            causes.dedup();
            Some(Summary {
                target: key,
                workloads: target.members.iter().collect(),
                status: target.status.as_ref().filter(|_| !target.members.is_empty())?,
                causes,
                stale_pods: &target.stale_pods,
                stale_since: entries().filter_map(Entry::stale_since).min(),
            })
        })
    }
}
