//! When a workload's pods are listed again. Pods are not watched, so the workload's own events are the only hints.

use std::time::Duration;

use jiff::Timestamp;

use super::{decision::Actions, facts::Snapshot, workload::WorkloadState};
use crate::model::later;

/// How old a list of pods may be when a write depends on it.
pub(super) const RECENT: Duration = Duration::from_secs(5);
/// A terminating pod leaves without any event of its workload. It is looked for ever less often, between these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A container crashes without any event of its workload, too.
const ROLLOUT_PAUSE: Duration = Duration::from_secs(10);
const CANARY_PAUSE: Duration = Duration::from_secs(2);
/// A large workload is listed less often: during a rollout, and while nothing is under way.
const ROLLOUT_PAUSE_A_POD: Duration = Duration::from_millis(20);
const IDLE_PAUSE_A_POD: Duration = Duration::from_millis(100);

impl<'a> WorkloadState<'a> {
    /// Its pods as of `since` or later. Asks for them if they are not at hand.
    pub fn pods_since(&self, since: Timestamp, actions: &mut Actions) -> Option<&'a Snapshot> {
        let snapshot = self.pods.filter(|snapshot| snapshot.asked >= since);
        if snapshot.is_none() {
            actions.list_pods(self.position, since);
        }
        snapshot
    }

    /// The same, but good enough to act on: it is recent, and the workload has not changed since it came.
    pub fn current_pods(&self, since: Timestamp, now: Timestamp, actions: &mut Actions) -> Option<&'a Snapshot> {
        let changed = self.member.workload.rollout.changed;
        let is_current = self.pods.is_some_and(|it| it.answered >= changed && later(it.answered, RECENT) > now);
        self.pods_since(if is_current { since } else { since.max(now) }, actions)
    }

    /// While pods are expected to go: lists them as soon as the workload says that it is done, and now and then before.
    pub fn follow_rollout(&self, started: Timestamp, timeout: Duration, actions: &mut Actions) {
        let Some(snapshot) = self.pods_since(Timestamp::MIN, actions) else { return };
        let rollout = &self.member.workload.rollout;
        let age = |since: Timestamp| Duration::try_from(snapshot.asked.duration_since(since)).unwrap_or_default();
        let quiet_for = age(rollout.changed.max(started));
        let due = if !rollout.may_be_done() {
            let for_its_size = (age(started) * 2).min(ROLLOUT_PAUSE_A_POD * count(snapshot));
            let pause = if quiet_for < timeout { ROLLOUT_PAUSE.max(for_its_size) } else { timeout };
            later(snapshot.asked, pause.min(timeout / 4))
        } else if rollout.changed > snapshot.asked {
            rollout.changed
        } else {
            later(snapshot.asked.max(started), (quiet_for / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
        };
        actions.list_pods(self.position, due);
    }

    /// Asks for the next list sooner, because the new pods have yet to prove a change.
    pub fn follow_closely(&self, actions: &mut Actions) {
        let Some(snapshot) = self.pods_since(Timestamp::MIN, actions) else { return };
        let changed = self.member.workload.rollout.changed;
        let due = if changed > snapshot.asked { changed } else { later(snapshot.asked, CANARY_PAUSE) };
        actions.list_pods(self.position, due);
    }

    /// While nothing is expected, someone else may still replace the pods.
    pub fn follow_events(&self, actions: &mut Actions) {
        let Some(snapshot) = self.pods_since(Timestamp::MIN, actions) else { return };
        let rollout = &self.member.workload.rollout;
        if rollout.changed > snapshot.asked {
            let has_new_template = self.member.template_change.is_some_and(|it| it.seen.at > snapshot.asked);
            let has_rolled = has_new_template && rollout.may_be_done();
            let pause = if has_rolled { Duration::ZERO } else { IDLE_PAUSE_A_POD * count(snapshot) + SHORTEST_PAUSE };
            actions.list_pods(self.position, later(snapshot.asked, pause).max(rollout.changed));
        }
    }
}

fn count(snapshot: &Snapshot) -> u32 {
    snapshot.pods.len().try_into().unwrap_or(u32::MAX)
}
