//! A target's pods, sorted into stale and fresh. The controller's reloads and the `restart` command both go by this.

use std::time::Duration;

use jiff::Timestamp;

use super::canary;
use crate::{
    config::annotation::quoted,
    index::{ContainerFailure, Pod, Workload},
    model::{ObjectKey, later, listed},
};

#[derive(Default)]
pub struct PodCounts<'a> {
    pub stale: Vec<(&'a ObjectKey, &'a Pod)>,
    pub fresh: Vec<&'a Pod>,
    /// Pods that a workload should have and lacks.
    pub lacking: usize,
    /// Fresh and ready, up to the wanted replicas.
    pub ready: usize,
    /// The first fresh pod that has failed.
    failed: Option<&'a Pod>,
    /// Fresh pods that are ready, but have not been for long enough to trust that.
    unsettled: Vec<&'a Pod>,
    /// When time alone may next change what a fresh pod shows.
    pub next_look: Option<Timestamp>,
    /// Some workload does not say how many pods it wants.
    lacks_replicas: bool,
}

/// The next step of replacing pods one at a time.
#[derive(Debug, PartialEq)]
pub enum Eviction<'a> {
    /// A pod is still starting or to be created, or no stale pod is left.
    Wait,
    /// The evictions cannot go on, for this reason.
    Blocked(String),
    Evict(&'a ObjectKey, &'a Pod),
}

impl<'a> PodCounts<'a> {
    /// Adds the pods of one of the target's workloads.
    pub fn add(
        &mut self,
        key: &'a ObjectKey,
        workload: &Workload,
        pods: &'a [Pod],
        soak: Duration,
        is_stale: impl Fn(&Pod) -> bool,
    ) {
        let (stale, fresh): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| is_stale(pod));
        let wanted = workload.replicas.map(|replicas| replicas as usize);
        self.lacks_replicas |= wanted.is_none();
        self.lacking += wanted.unwrap_or(0).saturating_sub(pods.iter().filter(|pod| !pod.terminating).count());
        self.ready +=
            fresh.iter().filter(|pod| pod.ready && !pod.terminating).take(wanted.unwrap_or(usize::MAX)).count();
        self.failed = self.failed.or_else(|| fresh.iter().copied().find(|pod| canary::has_failed(pod, soak)));
        for pod in fresh.iter().copied().filter(|pod| !pod.terminating) {
            let span = if pod.ready {
                canary::settling(pod, soak)
            } else if pod.is_unmakeable() {
                canary::KUBELET_RETRY
            } else if pod.is_unplaced {
                canary::PLACING
            } else {
                Duration::ZERO
            };
            if pod.lasted < span {
                self.unsettled.extend(pod.ready.then_some(pod));
                self.next_look = self.next_look.into_iter().chain([later(pod.since, span)]).min();
            }
        }
        self.stale.extend(stale.into_iter().map(|pod| (key, pod)));
        self.fresh.extend(fresh);
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.stale.iter().map(|(_, pod)| *pod).chain(self.fresh.iter().copied())
    }

    /// Whether no pod is lacking, and every fresh one is ready.
    pub fn is_ready(&self) -> bool {
        self.lacking == 0 && self.unready().next().is_none()
    }

    /// Whether a reload has nothing left to replace or to wait for.
    pub fn is_done(&self) -> bool {
        self.stale.is_empty() && self.is_settled()
    }

    /// Whether no pod is lacking, and every fresh one is ready and not restarting.
    pub fn is_settled(&self) -> bool {
        self.is_ready() && self.unsettled.is_empty()
    }

    fn unready(&self) -> impl Iterator<Item = &'a Pod> {
        self.fresh.iter().copied().filter(|pod| !pod.ready && !pod.terminating)
    }

    /// A fresh pod that has failed, and how.
    pub fn failure(&self) -> Option<(&'a Pod, &'a ContainerFailure)> {
        Some((self.failed?, self.failed?.failure.as_deref()?))
    }

    /// Whether there is a stale pod that is not already on its way out.
    pub fn has_running_stale_pod(&self) -> bool {
        self.stale.iter().any(|(_, pod)| !pod.terminating)
    }

    pub fn stale_names(&self) -> String {
        listed(self.stale.iter().map(|(_, pod)| &pod.name))
    }

    /// What keeps the reload from being done.
    pub fn outstanding(&self) -> String {
        let mut parts = Vec::new();
        if !self.stale.is_empty() {
            parts.push(format!("stale pods: {}", self.stale_names()));
        }
        if self.unready().next().is_some() {
            let unready = self.unready().map(|pod| format!("{}{}", pod.name, obstacle_of(pod)));
            parts.push(format!("not ready: {}", listed(unready)));
        }
        if self.lacking > 0 {
            parts.push(format!("not created yet: {}", self.lacking));
        }
        if parts.is_empty() {
            parts.push("waiting to see that its new pods stay ready".into());
        }
        parts.join("; ")
    }

    /// Chooses a pod whose eviction costs no more availability than one pod.
    ///
    /// `pods_at_start` stands in where a workload does not say how many pods it wants. `are_available` says whether
    /// the workloads call all their pods available, which honours `minReadySeconds`.
    pub fn next_eviction(&self, pods_at_start: usize, are_available: bool) -> Eviction<'a> {
        // A terminating pod that has a ready successor keeps nobody waiting, since on a dead node it may never end.
        let is_short = self.lacks_replicas && self.pods().filter(|pod| !pod.terminating).count() < pods_at_start;
        if is_short || !self.is_settled() {
            return Eviction::Wait;
        }
        // An unready pod goes first, since that costs no availability. A StatefulSet recreates only the lowest of those.
        let running = self.stale.iter().filter(|(_, pod)| !pod.terminating);
        let next = running.min_by_key(|(_, pod)| {
            let ordinal = if pod.ready { None } else { pod.ordinal() };
            (pod.ready, !pod.controlled, ordinal, pod.created)
        });
        let Some(&(workload, pod)) = next else { return Eviction::Wait };
        if !pod.controlled {
            let orphans = listed(self.stale.iter().filter(|(_, pod)| !pod.controlled).map(|(_, pod)| &pod.name));
            return Eviction::Blocked(format!("nothing would recreate {orphans}, so replace them yourself"));
        }
        if pod.ready && !are_available {
            return Eviction::Blocked("waiting for the workload to call its pods available".into());
        }
        Eviction::Evict(workload, pod)
    }
}

/// Whether the workload calls all its pods available. With `minReadySeconds` an eviction is sure to show in the
/// status, so a status from before `evicted` does not count.
pub fn is_available(workload: &Workload, evicted: Option<Timestamp>) -> bool {
    let rollout = &workload.rollout;
    rollout.available.is_none_or(|available| Some(available) >= workload.replicas)
        && (rollout.min_ready.is_zero() || Some(rollout.changed) > evicted)
}

/// What keeps the pod from getting ready or from ending, in brackets, to follow its name.
pub fn obstacle_of(pod: &Pod) -> String {
    pod.obstacle.as_deref().map(|obstacle| format!(" ({})", quoted(obstacle))).unwrap_or_default()
}
