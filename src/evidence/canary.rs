//! What a new pod shows of the value that it started on. Each span is timed on our own clock, between two sightings.

use std::time::Duration;

use crate::{
    config::settings::Reloads,
    index::{FailureKind, Pod, Probes, Workload},
};

/// The kubelet tries to make a container again after at most 15 seconds, and its status shows no attempt.
pub const KUBELET_RETRY: Duration = Duration::from_secs(20);
/// A pod that has had no node, or no volumes, for this long may never get them.
pub const PLACING: Duration = Duration::from_secs(60);
/// Without a probe, being ready says nothing. A program that rejects its settings usually exits within this time.
const UNPROBED_RUN: Duration = Duration::from_secs(5);

/// How long a pod of this workload must stay ready to prove a value.
pub fn soak(settings: &Reloads, workload: &Workload) -> Duration {
    if settings.canary { settings.canary_soak.max(workload.rollout.min_ready) } else { Duration::ZERO }
}

/// Whether the pod has stayed ready for this long, with no restart.
pub fn has_soaked(pod: &Pod, soak: Duration) -> bool {
    pod.ready && !pod.terminating && pod.lasted >= soak
}

/// How long a new pod must stay ready before its reload may end, even where another pod has proven the value.
pub fn settling(pod: &Pod, soak: Duration) -> Duration {
    if pod.starts(None).restarts > 0 {
        soak
    } else if pod.probes != Probes::OnEveryContainer {
        soak.min(UNPROBED_RUN)
    } else {
        Duration::ZERO
    }
}

/// A crashing container without a probe is ready at each start, so only a soak undoes a failure. The exits of a
/// terminating pod say nothing.
pub fn has_failed(pod: &Pod, soak: Duration) -> bool {
    match pod.failure.as_ref().map(|failure| failure.kind) {
        _ if pod.terminating => false,
        None | Some(FailureKind::ExitedOnce) => false,
        Some(FailureKind::Unmakeable(_)) => pod.lasted >= KUBELET_RETRY,
        Some(FailureKind::CrashLoop { .. }) => !has_soaked(pod, soak),
    }
}

pub fn is_serving(pod: &Pod, soak: Duration) -> bool {
    pod.ready && !pod.terminating && !has_failed(pod, soak)
}

/// Whether the workload has fewer of its old pods than it wants, or none that serves.
pub fn has_lost_pods<'a>(workload: &Workload, old: impl Iterator<Item = &'a Pod>, soak: Duration) -> bool {
    let wanted = workload.replicas.unwrap_or(1) as usize;
    let running: Vec<&Pod> = old.filter(|pod| !pod.terminating).collect();
    wanted > 0 && (running.len() < wanted || !running.iter().any(|pod| is_serving(pod, soak)))
}
