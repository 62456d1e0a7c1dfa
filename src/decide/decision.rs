//! What a decision answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    index::Pod,
    ledger::{Entry, Phase},
    model::{ObjectKey, SourceRef, Status},
};

#[derive(Debug)]
pub struct Decision {
    /// In the order of the members.
    pub entries: Vec<Entry>,
    pub status: Status,
    pub slot: SlotClaim,
    pub stale_pods: Vec<StalePod>,
    pub actions: Actions,
}

#[derive(Debug, Default)]
pub struct Actions {
    pub write: Option<Restart>,
    /// Decide again then, if nothing happens earlier.
    pub wake: Option<Timestamp>,
    /// Members, by position, whose pods are wanted as of this time or later.
    pub listings: BTreeMap<usize, Timestamp>,
    /// Members with a new write. No list that was asked for before it may be used again.
    pub outdated: BTreeSet<usize>,
    pub milestones: Vec<Milestone>,
}

/// What one phase of a reload leads to.
pub(super) enum Next {
    Stay(Phase, Status),
    /// At once, in the same decision.
    Enter(Phase),
    /// Write a new stamp.
    Repeat,
    /// With a message, as a success.
    End(Option<String>),
}

/// Under `--max-concurrent-rollouts`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SlotClaim {
    #[default]
    Unneeded,
    Wanted,
    Taken,
    /// It waits for a halt to end.
    Barred,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Restart {
    Stamp { stamp: Value, causes: Vec<SourceRef> },
    Evict { workload: ObjectKey, pod: Box<Pod> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct StalePod {
    pub name: Box<str>,
    /// The first few whose present data it may lack.
    pub sources: Vec<SourceRef>,
    /// It is new, but its node may have served it an immutable source's old data.
    pub is_unproven: bool,
}

/// A step in a reload's life. Each is kept in the ledger, so that a new leader does not report it again.
#[derive(Clone, Debug, PartialEq)]
pub struct Milestone {
    pub step: Step,
    pub causes: Vec<SourceRef>,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Started,
    Done(Duration),
    Stalled,
    Reverted,
}

impl Actions {
    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |earlier| earlier.min(time)));
    }

    pub(super) fn list_pods(&mut self, member: usize, since: Timestamp) {
        self.listings.entry(member).and_modify(|earliest| *earliest = since.min(*earliest)).or_insert(since);
    }

    pub(super) fn report(&mut self, step: Step, reload: &crate::ledger::Reload, status: Status) {
        self.milestones.push(Milestone { step, causes: reload.causes.keys().cloned().collect(), status });
    }
}

impl fmt::Display for StalePod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
