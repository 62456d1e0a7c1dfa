//! The one decision: facts and the time go in, new ledger entries and at most one write come out. Pure.
//!
//! [`observe`] turns source data into a change, [`start`] turns a change into a reload, and [`progress`] sees the
//! reload through until the pods prove it done.

mod evict;
mod facts;
mod holds;
mod observe;
mod pods;
mod progress;
mod revert;
mod send;
mod start;
mod tally;

use std::{collections::BTreeMap, time::Duration};

pub use facts::{Admission, Attempt, Decision, Facts, Member, Milestone, Reading, Snapshot, Step, Write};
use holds::Hold;
use jiff::Timestamp;

use crate::{
    ledger::Reload,
    model::{Reason, State, Status, later},
    resolve::Means,
};

/// How old a list of pods may be when a write depends on it.
const RECENT: Duration = Duration::from_secs(5);

/// A decision in the making.
struct Draft<'a> {
    facts: &'a Facts<'a>,
    out: Decision,
}

pub fn decide(facts: &Facts<'_>) -> Decision {
    let entries = facts.members.iter().map(|member| observe::observe(member, facts.settings, facts.now)).collect();
    let out = Decision {
        entries,
        status: Status::current(),
        waiting_for: Reason::UpToDate,
        write: None,
        wake: None,
        looks: BTreeMap::new(),
        milestones: Vec::new(),
        stale_pods: Vec::new(),
    };
    let mut draft = Draft { facts, out };
    draft.out.status = match facts.means {
        Ok(means) => draft.run(means),
        Err(status) => {
            draft.drop_delivered_changes();
            status.clone()
        }
    };
    draft.out.stale_pods = draft.stale_pods();
    draft.out
}

impl<'a> Draft<'a> {
    fn run(&mut self, means: &Means) -> Status {
        self.align_reloads();
        self.drop_delivered_changes();
        let waiting = self.start(means);
        let under_way = self.progress(means);
        let reasons = [&under_way, &waiting].into_iter().flatten().map(|status| status.reason);
        let is_for_others = |reason: &Reason| matches!(reason, Reason::Queued | Reason::Halted | Reason::Due);
        self.out.waiting_for = reasons.max_by_key(is_for_others).unwrap_or(Reason::UpToDate);
        let status = match (waiting, under_way) {
            // Trouble with the reload under way is the news, unless the next is about to supersede it.
            (Some(next), Some(current))
                if next.reason == Reason::TemplateChanged
                    || next.reason.state() == State::Held && current.reason.state() > State::Rolling =>
            {
                current
            }
            (waiting, under_way) => waiting.or(under_way).unwrap_or_else(Status::current),
        };
        self.blindness(status.reason).unwrap_or(status)
    }

    /// What cannot be read cannot be vouched for.
    fn blindness(&self, reason: Reason) -> Option<Status> {
        let members = &self.facts.members;
        let pods = self.out.looks.keys().find_map(|position| members[*position].pods_error);
        if let Some(error) = pods.filter(|_| reason == Reason::Due || reason.state() == State::Rolling) {
            return Some(Status::new(Reason::PodsUnreadable, format!("cannot list its pods: {error}")));
        }
        let unreadable =
            members.iter().flat_map(|member| &member.sources).find_map(|(candidate, reading)| match reading {
                Reading::Unreadable(error) if candidate.verdict.is_tracked() => {
                    Some(format!("cannot read {}: {error}", candidate.source))
                }
                _ => None,
            });
        unreadable.filter(|_| reason == Reason::UpToDate).map(|message| Status::new(Reason::SourceUnreadable, message))
    }

    /// The target's reload. Each member's copy differs only in which pods are stale.
    fn reload(&self) -> Option<&Reload> {
        self.out.entries.iter().filter_map(|entry| entry.reload.as_deref()).max_by_key(|reload| reload.started)
    }

    fn update_reload(&mut self, update: impl Fn(&mut Reload)) {
        self.out.entries.iter_mut().filter_map(|entry| entry.reload.as_deref_mut()).for_each(update);
    }

    /// A member's pods as of `since` or later. Asks for them if they are not at hand.
    fn pods_since(&mut self, position: usize, since: Timestamp) -> Option<&'a Snapshot> {
        let snapshot = self.facts.members[position].pods.filter(|snapshot| snapshot.asked >= since);
        if snapshot.is_none() {
            self.look(position, since);
        }
        snapshot
    }

    /// The same, but fresh enough to act on.
    fn recent_pods(&mut self, position: usize, since: Timestamp) -> Option<&'a Snapshot> {
        let old =
            self.facts.members[position].pods.is_some_and(|snapshot| later(snapshot.answered, RECENT) < self.facts.now);
        self.pods_since(position, if old { since.max(self.facts.now) } else { since })
    }

    fn look(&mut self, position: usize, since: Timestamp) {
        self.out.looks.entry(position).and_modify(|earliest| *earliest = since.min(*earliest)).or_insert(since);
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.out.wake = Some(self.out.wake.map_or(time, |earlier| earlier.min(time)));
    }

    fn wait_for(&mut self, hold: Hold) -> Status {
        if let Some(until) = hold.until {
            self.wake_at(until);
        }
        hold.status
    }
}
