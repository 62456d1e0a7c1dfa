//! Which target tries a change first, and what its new pods say of that change.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    index::{Pod, UpdateStrategy, Workload},
    model::later,
};

/// A canary that shows no sign of failure holds the others this long at most.
pub const CANARY_WAIT: Duration = Duration::from_secs(30);
/// Without a probe, being ready says nothing. A program that rejects its settings usually exits within this time.
const UNPROBED_RUN: Duration = Duration::from_secs(5);
/// So many failed targets halt a change in their namespace.
pub const MOST_FAILURES: usize = 2;

/// Whether a change that restarts so many targets of a namespace is tried on one first. With fewer, all of them
/// would be tried anyway.
pub fn is_needed(targets: usize) -> bool {
    targets > MOST_FAILURES
}

/// How suitable a target is as a canary. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    gives_no_verdict: bool,
    loss: Loss,
    /// How many of the changed keys it does not use, and so would not try.
    untried_keys: u32,
    /// An operator takes its time to pass a stamp on.
    has_operator: bool,
}

/// What a target loses if its new pods fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    Nothing,
    SomePods,
    EveryPod,
}

impl Rank {
    /// A target with several workloads has the highest of their ranks.
    pub fn of(workload: &Workload, is_evicted: bool, has_operator: bool) -> Self {
        let rollout = &workload.rollout;
        let lost = match rollout.strategy {
            _ if is_evicted => 1,
            UpdateStrategy::Surge => 0,
            UpdateStrategy::Rolling { unavailable } => unavailable,
            UpdateStrategy::Partitioned | UpdateStrategy::OnDelete => 1,
            UpdateStrategy::Recreate => u32::MAX,
        };
        let loss = match lost {
            0 => Loss::Nothing,
            _ if lost < rollout.pods => Loss::SomePods,
            _ => Loss::EveryPod,
        };
        // The failure of a target that was unwell before does not count, and a stamp alone may start no pod.
        let starts_a_pod = is_evicted || has_operator || rollout.strategy.replaces_every_pod();
        Self { gives_no_verdict: !is_healthy(workload) || !starts_a_pod, loss, untried_keys: 0, has_operator }
    }

    pub fn with_untried_keys(self, untried_keys: u32) -> Self {
        Self { untried_keys, ..self }
    }
}

/// From when this new pod shows that the change works, if it is still the same then.
pub fn works_from(pod: &Pod) -> Option<Timestamp> {
    let starts = pod.starts(None);
    if !pod.ready || pod.terminating || starts.restarts > 0 {
        None
    } else if pod.lacks_probe {
        Some(later(starts.latest.unwrap_or(pod.created), UNPROBED_RUN))
    } else {
        Some(Timestamp::MIN)
    }
}

/// Whether a failure of its next pods could be laid to the change.
pub fn is_healthy(workload: &Workload) -> bool {
    workload.rollout.has_ready_pod && !workload.rollout.has_unavailable_pod
}
