//! A target's pods, sorted by what a reload has left to do.

use std::ops::Deref;

use jiff::Timestamp;

use super::{decision::Actions, workload::WorkloadState};
use crate::{
    evidence::{PodCounts, Progress, obstacle_of},
    index::Pod,
    model::{ObjectKey, Reason, Status},
};

#[derive(Default)]
pub(super) struct TargetPods<'a> {
    counts: PodCounts<'a>,
    /// When the pods last changed, as far as can be told.
    changed: Timestamp,
    updated: Timestamp,
    pub asked: Timestamp,
}

impl<'a> Deref for TargetPods<'a> {
    type Target = PodCounts<'a>;

    fn deref(&self) -> &PodCounts<'a> {
        &self.counts
    }
}

impl<'a> TargetPods<'a> {
    /// `None` while the pods of some member are not known.
    pub fn of(states: &[WorkloadState<'a>], is_stale: impl Fn(&WorkloadState<'a>, &Pod) -> bool) -> Option<Self> {
        let mut pods = Self::default();
        for state in states {
            let (snapshot, workload) = (state.pods?, state.member.workload);
            pods.counts.add(&state.member.object.key, workload, &snapshot.pods, state.soak, |pod| is_stale(state, pod));
            pods.changed = pods.changed.max(workload.rollout.changed.min(snapshot.updated));
            pods.updated = pods.updated.max(snapshot.updated);
            pods.asked = pods.asked.max(snapshot.asked);
        }
        Some(pods)
    }

    /// Asks for a list as soon as time alone may change what a fresh pod shows.
    pub fn look_again(&self, states: &[WorkloadState<'a>], actions: &mut Actions) {
        if let Some(time) = self.next_look {
            for state in states {
                actions.list_pods(state.position, time);
            }
        }
    }

    /// Takes in what this list shows.
    pub fn progress(&self, progress: Progress) -> Progress {
        progress.after(
            self.stale.len(),
            self.ready,
            if self.changed > progress.at { self.changed } else { self.updated },
        )
    }

    /// The status if a new pod crashes again and again, or cannot be created. `what_changed` opens the message.
    pub fn failing(&self, what_changed: &str) -> Option<Status> {
        let (pod, failure) = self.failure()?;
        let remedy =
            format!("Run `kubectl logs --previous {}`. Then correct the value, or put the old one back", pod.name);
        Some(Status::new(
            Reason::PodsFailing,
            format!("{what_changed}, and the new pod {} fails: {failure}. {remedy}", pod.name),
        ))
    }

    /// Names the pod that blocks, and the remedy. `otherwise` is for stale pods that nothing holds up.
    pub fn stalled(&self, timeout: &str, otherwise: &str) -> Status {
        let is_in_stateful_set = |workload: &ObjectKey| &*workload.kind.kind == "StatefulSet";
        let unready_stale = self.stale.iter().find(|(workload, pod)| !pod.ready && is_in_stateful_set(workload));
        let (reason, hint) = if let Some(pod) = self.pods().find(|pod| pod.terminating) {
            let remedy = "Check its node and its finalizers, or delete it with --force";
            (Reason::StalePods, format!("{} is stuck terminating{}. {remedy}", pod.name, obstacle_of(pod)))
        } else if !self.is_ready() {
            (Reason::PodsNotReady, "Read their events and logs. If the data is at fault, correct the source".into())
        } else if let Some((_, pod)) = unready_stale {
            (
                Reason::StalePods,
                format!(
                    "{} is not ready{}, which blocks a StatefulSet's rollout. Delete it",
                    pod.name,
                    obstacle_of(pod)
                ),
            )
        } else {
            (Reason::StalePods, otherwise.into())
        };
        Status::new(reason, format!("After {timeout} without progress, {}. {hint}", self.outstanding()))
    }
}
