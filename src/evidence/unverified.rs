//! Pods that may have started on data that no controller saw.
//!
//! No digest tells what they started with, and a date also moves when its writer edits a label. So the dates can say
//! only that a pod is in doubt. They never restart it.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{baseline::Before, pod_set::PodSet};
use crate::{
    index::{Pod, Start},
    model::SourceRef,
};

/// A pattern can match thousands of sources, and a set of pods for each would fill the ledger.
const MOST_FOR_EVERY_POD: usize = 16;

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
    /// The write's resource version, if nothing was written in a later second. Zero otherwise.
    pub version: u64,
    /// The write created a required source, so a pod that is older may simply have waited for it.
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
    /// Of the writes that put every older pod in doubt, only the latest are kept. They cover the pods of the others.
    pub fn of(writes: Vec<(SourceRef, LastWrite)>) -> impl Iterator<Item = (SourceRef, Self)> {
        let (mut for_every_pod, others): (Vec<_>, Vec<_>) = writes
            .into_iter()
            .partition(|(_, write)| write.is_for_every_pod && !write.is_creation && write.seen == Before::default());
        for_every_pod.sort_by_key(|(_, write)| Reverse((write.date, write.version)));
        for_every_pod.truncate(MOST_FOR_EVERY_POD);
        for_every_pod.into_iter().chain(others).map(|(source, write)| (source, Self::Unlisted(write)))
    }

    /// Takes in a list of the workload's pods, and says whether any is still in doubt.
    pub fn narrow(&mut self, pods: &[Pod], source: &SourceRef) -> bool {
        if let Self::Unlisted(write) = *self {
            *self = Self::Listed(PodSet::of(pods, |pod| write.came_after(pod, source)));
        }
        pods.iter().any(|pod| self.contains(pod))
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        matches!(self, Self::Listed(set) if set.contains(pod))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_doubts_about_many_sources_stay_few_and_miss_no_pod() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let write = |second: i64| {
            let (date, seen, is_creation) = (at(second), Before::default(), second == 1);
            let write = LastWrite { date, seen, version: 0, is_creation, is_for_every_pod: second != 0 };
            (format!("Secret/s{second}").parse().unwrap(), write)
        };
        let mut doubts: Vec<_> = Unverified::of((0..2000).map(write).collect()).collect();
        let has = |name: &str| doubts.iter().any(|(source, _)| *source.name == *name);
        assert!(doubts.len() == MOST_FOR_EVERY_POD + 2 && has("s0") && has("s1"));

        let pods = [Pod { created: at(1998), start: Start::Running, ..Pod::default() }];
        assert!(doubts.iter_mut().any(|(source, doubt)| doubt.narrow(&pods, source)));
    }
}
