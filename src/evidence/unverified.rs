//! Pods that may have started on data that no controller saw (E11).
//!
//! No digest tells what they started with, and a date also moves when its writer edits a label. So the dates can say
//! only that a pod is in doubt. They never restart it.

use jiff::Timestamp;

use super::{baseline::Before, pod_set::PodSet};
use crate::{
    index::{Pod, Start},
    model::SourceRef,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Unverified {
    /// The pods have not been listed since the source was first read.
    Unlisted(LastWrite),
    Listed(PodSet),
}

/// The last write of the keys that count, as the first read showed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastWrite {
    pub date: Timestamp,
    /// What came before the first write that no read followed. Nothing does, where the source was never read.
    pub seen: Before,
    /// Its resource version, if nothing was written in a later second. Zero otherwise.
    pub version: u64,
    /// It created a required source, so a pod that is older may simply have waited for it.
    pub is_creation: bool,
    /// Only an annotation names the source, which vouches that every pod depends on it.
    pub is_for_every_pod: bool,
}

impl LastWrite {
    fn came_after(self, pod: &Pod, source: &SourceRef) -> bool {
        if pod.start != Start::Running || !self.is_for_every_pod && pod.use_of(source).is_none() {
            return false;
        }
        if Some(pod.created) <= self.seen.date || (1..=self.seen.version).contains(&pod.version) {
            return false;
        }
        // Within one second, the resource versions show a write that came after the pod was reported as running.
        let ran_in_that_second = pod.created <= self.date && (1..self.version).contains(&pod.version);
        if self.is_creation {
            return pod.created < self.date && pod.ran_before(Some(source), self.date);
        }
        pod.created < self.date || ran_in_that_second
    }
}

impl Unverified {
    /// Takes in a list of the workload's pods, and says whether any is still in doubt.
    pub fn narrow(&mut self, pods: &[Pod], source: &SourceRef) -> bool {
        if let Self::Unlisted(write) = *self {
            *self = Self::Listed(PodSet::of(pods, |pod| write.came_after(pod, source)));
        }
        pods.iter().any(|pod| self.contains(pod))
    }

    /// Whether the pods in doubt ran before the source was created, so that it must have had a predecessor.
    pub fn is_for_a_creation(&self) -> bool {
        matches!(self, Self::Unlisted(write) if write.is_creation)
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        matches!(self, Self::Listed(set) if set.contains(pod))
    }
}
