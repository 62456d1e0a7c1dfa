//! What a target tells its namespace's trial, and what it is told.

use std::time::Duration;

use jiff::Timestamp;

use super::rank::Rank;
use crate::{
    evidence::{
        ChangeId,
        canary::{PLACING, has_failed},
    },
    index::{Pod, Start},
    model::{Digest, ObjectKey, SourceRef},
};

/// One key of a source with its newest value, as one target would read it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyChange {
    pub id: ChangeId,
    /// The same for every value of that key.
    pub key_id: Digest,
    pub source: SourceRef,
    /// The same in each namespace whose Secret of this name went from the same old value to the same new one.
    pub copy: Option<ChangeId>,
    pub reads: Reads,
}

/// A proof holds for the targets that read the key in the same way, or in an earlier one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reads {
    /// Only an annotation or a setting says that its pods depend on the key.
    ByName,
    BySpec,
}

/// Each decision says this anew, so nothing is held for a target that no longer claims it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Participation {
    pub stage: Option<i32>,
    pub waiter: Option<Waiter>,
    pub trier: Option<Trier>,
    pub proven: Vec<KeyChange>,
}

/// No pod of the target has been given these changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiter {
    /// Sorted.
    pub changes: Vec<KeyChange>,
    pub due: Due,
    /// `None` for a target whose new pods would say nothing of the changes.
    pub rank: Option<Rank>,
}

/// When nothing but the trial will keep a target from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    Now,
    At(Timestamp),
    Held,
}

/// The target's pods are being given these changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Trier {
    /// Sorted.
    pub changes: Vec<KeyChange>,
    pub since: Timestamp,
    pub showing: Showing,
    /// Some of the target's old pods have gone, or that is not known.
    pub has_lost_pods: bool,
    /// The target's pods are surely being replaced, as opposed to a write that may yet be refused.
    pub has_begun: bool,
    /// The new pod that the verdict depends on.
    pub pod: Option<Box<str>>,
    /// Since when that pod has run without being ready.
    pub unready_since: Option<Timestamp>,
}

/// What a trier's new pods show so far, short of a proof.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Showing {
    Nothing,
    /// Admission refuses its new pods, and might refuse another target's too.
    Refused,
    /// No pod of it will try the changes soon, so it gives up its turn.
    Stuck,
    Ready,
    /// A container has exited or cannot be made, which may yet be chance.
    Faltering,
    Failed,
}

/// Whether a waiter may start.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Open,
    /// The trial has yet to consider these changes.
    Unreviewed,
    Waits {
        source: SourceRef,
        canary: Canary,
        /// When the try began, once it has.
        since: Option<Timestamp>,
    },
    Halted {
        source: SourceRef,
        by: ObjectKey,
    },
    /// A copy of the source has failed in another namespace.
    CopyFailed {
        source: SourceRef,
        until: Timestamp,
    },
}

/// Who tries a change first.
#[derive(Clone, Debug, PartialEq)]
pub enum Canary {
    Here {
        target: ObjectKey,
        pod: Option<Box<str>>,
    },
    /// The canary's name is not this tenant's to know.
    Elsewhere,
}

impl Due {
    pub fn is_by(self, time: Timestamp) -> bool {
        self <= Self::At(time)
    }
}

impl Trier {
    /// One target's earlier and later try as one. A failure is blamed only on what the failing pods had.
    pub fn merged(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        let (earlier, later) = match (earlier, later) {
            (Some(earlier), Some(later)) if earlier.showing != Showing::Failed => (earlier, later),
            (earlier, later) => return earlier.or(later),
        };
        let mut changes = [&earlier.changes[..], &later.changes].concat();
        changes.sort();
        changes.dedup_by_key(|change| change.id);
        let (since, has_lost_pods) = (earlier.since.min(later.since), earlier.has_lost_pods || later.has_lost_pods);
        let has_begun = earlier.has_begun || later.has_begun;
        Some(Self { changes, since, has_lost_pods, has_begun, ..if later.pod.is_some() { later } else { earlier } })
    }

    /// A try of whose pods nothing is known.
    pub fn unseen(changes: Vec<KeyChange>, since: Timestamp) -> Self {
        Self::of(changes, since, &[], false)
    }

    /// From its new pods, each with its soak. Nothing is known yet of the old ones.
    pub fn of(changes: Vec<KeyChange>, since: Timestamp, pods: &[(&Pod, Duration)], is_refused: bool) -> Self {
        let find = |test: fn(&Pod, Duration) -> bool| pods.iter().find(|(pod, soak)| test(pod, *soak));
        let (showing, pod) = if let Some(failed) = find(has_failed) {
            (Showing::Failed, Some(failed))
        } else if let Some(faltering) = find(|pod, _| pod.failure.is_some() || pod.starts(None).restarts > 0) {
            (Showing::Faltering, Some(faltering))
        } else if let Some(ready) = find(|pod, _| pod.ready) {
            (Showing::Ready, Some(ready))
        } else if let Some(placed) = find(|pod, _| !pod.is_unplaced || pod.lasted < PLACING) {
            (Showing::Nothing, Some(placed))
        } else if !pods.is_empty() {
            (Showing::Stuck, pods.first())
        } else {
            (if is_refused { Showing::Refused } else { Showing::Nothing }, None)
        };
        let pod = pod.map(|(pod, _)| *pod);
        // An init container may be what waits for a server.
        let running = pod.filter(|pod| pod.start == Start::Running || pod.starts(None).earliest.is_some());
        let unready_since = running.filter(|pod| !pod.ready).map(|pod| pod.since);
        Self {
            changes,
            since,
            showing,
            has_lost_pods: true,
            has_begun: pod.is_some(),
            pod: pod.map(|pod| pod.name.clone()),
            unready_since,
        }
    }
}

impl Participation {
    pub fn changes(&self) -> impl Iterator<Item = &KeyChange> {
        let waiting = self.waiter.iter().flat_map(|waiter| &waiter.changes);
        waiting.chain(self.trier.iter().flat_map(|trier| &trier.changes))
    }
}
