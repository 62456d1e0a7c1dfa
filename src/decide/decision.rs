//! What a decision answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    facts::{LimitState, PodInspection, SourceState},
    trial::Participation,
};
use crate::{
    index::Pod,
    ledger::{Entry, Phase, Reload},
    model::{ObjectKey, Reason, SourceKey, SourceRef, Status},
};

#[derive(Debug)]
pub struct Decision {
    /// In the order of the members.
    pub entries: Vec<Entry>,
    pub status: Status,
    pub claim: SlotClaim,
    pub participation: Participation,
    /// For `--halt-after-failures`.
    pub limit_states: Vec<(SourceState, LimitState)>,
    pub inspection: Option<PodInspection>,
    pub stale_pods: Vec<StalePod>,
    pub actions: Actions,
}

#[derive(Debug, Default)]
pub struct Actions {
    pub restart: Option<Restart>,
    /// Decide again then, if nothing happens earlier.
    pub wake: Option<Timestamp>,
    /// Members, by position, whose pods are wanted as of this time or later.
    pub listings: BTreeMap<usize, Timestamp>,
    /// Members whose pods are to be kept up to date by a watch.
    pub followed: BTreeSet<usize>,
    /// Members with a new write. No list that was asked for before it may be used again.
    pub outdated: BTreeSet<usize>,
    /// Members whose pods use sources that their plan lacks, or the other way round.
    pub to_resolve: BTreeSet<usize>,
    /// The sources whose Helm release's history is wanted.
    pub helm: BTreeSet<SourceKey>,
    pub milestones: Vec<Milestone>,
}

/// Where a change or a reload stands: what people are told, and what it means for the cap.
#[derive(Clone)]
pub(super) struct StatusAndSlot {
    pub status: Status,
    pub claim: SlotClaim,
}

/// What one phase of a reload leads to.
pub(super) enum Next {
    Stay(Phase, StatusAndSlot),
    /// The reload enters this phase at once, in the same decision.
    Enter(Phase),
    /// Write a new stamp.
    Repeat,
    End(Ending),
}

pub(super) enum Ending {
    /// The reload is done, as this message tells.
    Done(String),
    /// A webhook has been told, and what comes of that is not ours to see.
    HandedOver,
    /// Someone else replaced the pods before any stamp was sent.
    Unneeded,
}

/// A target's claim on one of the slots of `--max-concurrent-rollouts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotClaim {
    #[default]
    Unneeded,
    Wanted,
    Taken,
}

/// The one write that a decision may ask for.
#[derive(Clone, Debug, PartialEq)]
pub enum Restart {
    Stamp {
        stamp: Value,
        causes: Vec<SourceRef>,
    },
    Evict {
        workload: ObjectKey,
        pod: Box<Pod>,
    },
    /// Evicts a pod that blocks its StatefulSet. A stamp may be on its way meanwhile, so the answers are kept apart.
    Unblock {
        workload: ObjectKey,
        pod: Box<Pod>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct StalePod {
    pub name: Box<str>,
    /// The first few whose present data it may lack.
    pub sources: Vec<SourceRef>,
    pub doubt: Staleness,
}

/// Why a pod may lack a source's present data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Staleness {
    /// The pod was there when the source changed.
    Changed,
    /// The pod is new, but its node may have served it an immutable source's old data.
    NodeCache,
    /// Only the dates say that the source was written after the pod started.
    Unverified,
}

/// A step in a reload's life. Each is kept in the ledger, so that a new leader does not report it again.
#[derive(Clone, Debug, PartialEq)]
pub struct Milestone {
    pub step: MilestoneKind,
    pub causes: Vec<SourceRef>,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MilestoneKind {
    Started,
    Done(Duration),
    Stalled,
    Reverted,
}

impl StatusAndSlot {
    /// No pod is being replaced on our account.
    pub fn idle(reason: Reason, message: impl Into<String>) -> Self {
        Self { status: Status::new(reason, message), claim: SlotClaim::Unneeded }
    }

    /// Pods are being replaced on our account, or are about to be.
    pub fn rolling(reason: Reason, message: impl Into<String>) -> Self {
        Self { status: Status::new(reason, message), claim: SlotClaim::Taken }
    }

    pub fn claiming(self, claim: SlotClaim) -> Self {
        Self { claim, ..self }
    }
}

impl From<Status> for StatusAndSlot {
    fn from(status: Status) -> Self {
        Self { status, claim: SlotClaim::Unneeded }
    }
}

impl Actions {
    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |earlier| earlier.min(time)));
    }

    pub(super) fn list_pods(&mut self, member: usize, since: Timestamp) {
        self.listings.entry(member).and_modify(|earliest| *earliest = since.min(*earliest)).or_insert(since);
    }

    pub(super) fn report(&mut self, step: MilestoneKind, reload: &Reload, status: Status) {
        self.milestones.push(Milestone { step, causes: reload.causes.keys().cloned().collect(), status });
    }
}

impl fmt::Display for StalePod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
