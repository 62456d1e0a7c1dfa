//! When a workload's pods are listed, and when a watch keeps that list up to date. A watch may lag, so only a list
//! shows that something has not happened.

use std::time::Duration;

use jiff::Timestamp;

use super::{decision::Actions, facts::Snapshot, workload::WorkloadState};
use crate::{evidence::canary::has_failed, model::later};

/// How old a list of pods may be when a write depends on it.
pub(super) const RECENT: Duration = Duration::from_secs(5);
/// Asks for a list however old, so that one is fetched only if none is at hand.
pub(super) const ANY_TIME: Timestamp = Timestamp::MIN;
/// While nothing is under way, a large workload is listed less often.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const IDLE_PAUSE_A_POD: Duration = Duration::from_millis(100);

impl<'a> WorkloadState<'a> {
    /// The workload's pods as of `since` or later. Asks for them if they are not at hand.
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

    /// A container crashes, and a terminating pod leaves, without any event of its workload.
    pub fn watch_pods(&self, actions: &mut Actions) {
        actions.followed.insert(self.position);
        self.pods_since(ANY_TIME, actions);
    }

    /// Only a list that follows the end of someone else's rollout shows what that has left.
    pub fn follow_rollout(&self, actions: &mut Actions) {
        self.watch_pods(actions);
        let rollout = &self.member.workload.rollout;
        if rollout.may_be_done() && !self.listed_pods().iter().any(|pod| has_failed(pod, self.soak)) {
            self.pods_since(rollout.changed, actions);
        }
    }

    /// While nothing is expected, someone else may still replace the pods.
    pub fn follow_events(&self, actions: &mut Actions) {
        let Some(snapshot) = self.pods_since(ANY_TIME, actions) else { return };
        let rollout = &self.member.workload.rollout;
        if rollout.changed > snapshot.asked {
            let has_new_template = self.member.template_change.is_some_and(|it| it.seen.at > snapshot.asked);
            let has_rolled = has_new_template && rollout.may_be_done();
            let count = u32::try_from(snapshot.pods.len()).unwrap_or(u32::MAX);
            let pause = if has_rolled { Duration::ZERO } else { IDLE_PAUSE_A_POD * count + IDLE_PAUSE };
            actions.list_pods(self.position, later(snapshot.asked, pause).max(rollout.changed));
        }
    }
}
