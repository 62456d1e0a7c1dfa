//! The pods as they were when a source began to differ. If it goes A, B, A, these are the ones that hold A.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::pod_set::PodSet;
use crate::{
    index::{Pod, Start},
    model::{Digest, SourceRef},
};

/// What is known to come before a write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Before {
    /// Every write up to this resource version.
    pub version: u64,
    /// Everything that the API server dates in an earlier second.
    pub date: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Baseline {
    Unlisted(Before),
    Listed {
        date: Option<Timestamp>,
        /// Any other pod was created after the write.
        existing: PodSet,
        /// The pods that had started before the write.
        running: PodSet,
        /// The restart counts of the running pods, unless zero.
        restarts: BTreeMap<Digest, u32>,
    },
}

impl Before {
    fn has_started(self, pod: &Pod, source: Option<&SourceRef>) -> bool {
        if pod.start != Start::Running {
            return false;
        }
        // A slow node's clock can hide a start, so it counts only where no controller saw a resource version.
        if self.version == 0 {
            return self.date.is_some_and(|date| pod.created < date && pod.starts(source).latest < Some(date));
        }
        (1..=self.version).contains(&pod.version) && self.date.is_none_or(|date| pod.created <= date)
    }
}

impl Baseline {
    /// Records which pods existed at the write. Only the first list after it counts.
    pub fn fix(&mut self, pods: &[Pod], source: &SourceRef) {
        let Self::Unlisted(before) = *self else { return };
        let has_started = |pod: &Pod| before.has_started(pod, Some(source));
        let restarts =
            pods.iter().filter(|pod| has_started(pod)).map(|pod| (pod.id(), pod.starts(Some(source)).restarts));
        *self = Self::Listed {
            date: before.date,
            existing: PodSet::of(pods, |pod| pod.start != Start::Unscheduled),
            running: PodSet::of(pods, has_started),
            restarts: restarts.filter(|(_, count)| *count > 0).collect(),
        };
    }

    pub fn is_listed(&self) -> bool {
        matches!(self, Self::Listed { .. })
    }

    /// The pods that can have read the source before the write.
    pub fn existing(&self) -> PodSet {
        match self {
            Self::Unlisted(_) => PodSet::all(),
            Self::Listed { existing, .. } => existing.clone(),
        }
    }

    /// Whether the pod started before the write, and no container that reads the source has started since.
    pub fn vouches_for(&self, pod: &Pod, source: Option<&SourceRef>) -> bool {
        match self {
            Self::Unlisted(before) => before.has_started(pod, source),
            Self::Listed { date, running, restarts, .. } => {
                let starts = pod.starts(source);
                pod.start == Start::Running
                    && running.contains(pod)
                    && starts.restarts <= restarts.get(&pod.id()).copied().unwrap_or(0)
                    && date.is_none_or(|date| starts.latest <= Some(date))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pod(created: i64, started: i64, version: u64, restarts: u32) -> Pod {
        let containers = [crate::index::Container::new(Some(at(started)), restarts)].into();
        Pod { created: at(created), start: Start::Running, version, containers, ..Pod::default() }
    }

    #[test]
    fn vouches_only_for_a_pod_that_ran_untouched_through_the_other_value() {
        let (old, pending) = (pod(10, 11, 40, 1), Pod { start: Start::Pending, ..pod(10, 0, 40, 0) });
        let (dated, undated) = (Before { version: 50, date: Some(at(100)) }, Before { version: 50, date: None });
        for (name, before, after_b, after_a, expected) in [
            ("it ran all along", dated, Some(&old), &old, true),
            ("only its status was written", dated, Some(&old), &pod(10, 11, 70, 1), true),
            (
                "a slow clock hides a restart before the first list",
                dated,
                Some(&pod(10, 70, 60, 2)),
                &pod(10, 70, 60, 2),
                false,
            ),
            ("no controller saw the write", Before { version: 0, ..dated }, Some(&old), &old, true),
            (
                "it started just before, in the same second",
                dated,
                Some(&pod(100, 100, 49, 0)),
                &pod(100, 100, 49, 0),
                true,
            ),
            (
                "it started just after, in the same second",
                dated,
                Some(&pod(100, 100, 52, 0)),
                &pod(100, 100, 52, 0),
                false,
            ),
            ("it was created in between", dated, None, &pod(10, 11, 60, 0), false),
            (
                "it was still pending, and its kubelet's clock is slow",
                dated,
                Some(&pending),
                &pod(10, 50, 60, 0),
                false,
            ),
            ("a container restarted, and its kubelet's clock is slow", dated, Some(&old), &pod(10, 50, 60, 2), false),
            (
                "a container restarted before the first list",
                dated,
                Some(&pod(10, 100, 60, 2)),
                &pod(10, 100, 60, 2),
                false,
            ),
            ("only its start suggests a restart", dated, Some(&old), &pod(10, 103, 60, 1), false),
            ("it ran all along through a deletion", undated, Some(&old), &old, true),
            ("it may have started after a deletion", undated, Some(&pod(10, 11, 60, 0)), &pod(10, 11, 60, 0), false),
        ] {
            let mut baseline = Baseline::Unlisted(before);
            baseline.fix(&Vec::from_iter(after_b.cloned()), &"Secret/db".parse().unwrap());
            assert_eq!(baseline.vouches_for(after_a, None), expected, "{name}");
        }
    }
}
