//! A target's pods, sorted into stale and fresh. The controller's reloads and the `restart` command both go by this.

use jiff::Timestamp;

use super::canary;
use crate::{
    annotation::quoted,
    index::{ContainerFailure, Pod, Workload},
    model::{ObjectKey, listed},
};

#[derive(Default)]
pub struct PodCounts<'a> {
    pub stale: Vec<(&'a ObjectKey, &'a Pod)>,
    pub fresh: Vec<&'a Pod>,
    /// Pods that a workload should have and lacks.
    pub lacking: usize,
    /// Fresh and ready, up to the wanted replicas.
    pub ready: usize,
    /// The earliest of [`canary::works_from`] among the fresh pods that are available.
    pub works_from: Option<Timestamp>,
    /// Some workload does not say how many pods it wants.
    lacks_replicas: bool,
}

/// The next step of replacing pods one at a time.
#[derive(Debug, PartialEq)]
pub enum Eviction<'a> {
    /// A pod is still ending, starting or to be created, or no stale pod is left.
    Wait,
    /// It cannot go on, for this reason.
    Blocked(String),
    Evict(&'a ObjectKey, &'a Pod),
}

impl<'a> PodCounts<'a> {
    /// Adds the pods of one of the target's workloads.
    pub fn add(&mut self, key: &'a ObjectKey, workload: &Workload, pods: &'a [Pod], is_stale: impl Fn(&Pod) -> bool) {
        let (stale, fresh): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| is_stale(pod));
        let wanted = workload.replicas.map(|replicas| replicas as usize);
        self.lacks_replicas |= wanted.is_none();
        self.lacking += wanted.unwrap_or(0).saturating_sub(pods.iter().filter(|pod| !pod.terminating).count());
        self.ready +=
            fresh.iter().filter(|pod| pod.ready && !pod.terminating).take(wanted.unwrap_or(usize::MAX)).count();
        // Only the workload's status knows whether a pod has been ready for `minReadySeconds`.
        let serving_stale = stale.iter().filter(|pod| pod.ready && !pod.terminating).count();
        let rollout = &workload.rollout;
        let is_counted =
            !rollout.has_min_ready || rollout.available.is_some_and(|count| count as usize > serving_stale);
        if is_counted {
            self.works_from = fresh.iter().filter_map(|pod| canary::works_from(pod)).chain(self.works_from).min();
        }
        self.stale.extend(stale.into_iter().map(|pod| (key, pod)));
        self.fresh.extend(fresh);
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.stale.iter().map(|(_, pod)| *pod).chain(self.fresh.iter().copied())
    }

    /// `listed` is when the pods were listed.
    pub fn has_working_pod(&self, listed: Timestamp) -> bool {
        self.works_from.is_some_and(|from| from <= listed)
    }

    /// Whether a canary's new pods have yet to show that the change works, though they may all be ready.
    pub fn is_on_trial(&self, listed: Timestamp) -> bool {
        !self.fresh.is_empty() && !self.has_working_pod(listed)
    }

    /// Whether no pod is lacking, and every fresh one is ready.
    pub fn is_ready(&self) -> bool {
        self.lacking == 0 && self.unready().next().is_none()
    }

    /// Whether a reload has nothing left to replace or to wait for.
    pub fn is_done(&self) -> bool {
        self.stale.is_empty() && self.is_ready()
    }

    fn unready(&self) -> impl Iterator<Item = &'a Pod> {
        self.fresh.iter().copied().filter(|pod| !pod.ready && !pod.terminating)
    }

    /// A fresh pod that is failing, and how. One whose failure has lasted comes first.
    pub fn failure(&self) -> Option<(&'a Pod, &'a ContainerFailure)> {
        let failures = self.unready().filter_map(|pod| Some((pod, pod.failure.as_deref()?)));
        failures.min_by_key(|(_, failure)| !failure.is_lasting())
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
        parts.join("; ")
    }

    /// Chooses a pod whose eviction costs no more availability than one pod.
    ///
    /// `pods_at_start` stands in where a workload does not say how many pods it wants. `are_available` says whether
    /// the workloads call all their pods available, which honours `minReadySeconds`.
    pub fn next_eviction(&self, pods_at_start: usize, are_available: bool) -> Eviction<'a> {
        let is_short = self.lacks_replicas && self.pods().count() < pods_at_start;
        if is_short || !self.is_ready() || self.pods().any(|pod| pod.terminating) {
            return Eviction::Wait;
        }
        // An unready pod goes first, since that costs no availability.
        let next = self.stale.iter().min_by_key(|(_, pod)| (pod.ready, !pod.controlled, pod.created));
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
pub fn is_available(workload: &Workload, evicted: Timestamp) -> bool {
    let rollout = &workload.rollout;
    rollout.available.is_none_or(|available| Some(available) >= workload.replicas)
        && (!rollout.has_min_ready || rollout.changed > evicted)
}

/// What keeps the pod from getting ready or from ending, in brackets, to follow its name.
pub fn obstacle_of(pod: &Pod) -> String {
    pod.obstacle.as_deref().map(|obstacle| format!(" ({})", quoted(obstacle))).unwrap_or_default()
}
