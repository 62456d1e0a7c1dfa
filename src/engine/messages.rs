//! What goes into the engine, and what comes out.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    config::mapping::StampPatch,
    decide::{MilestoneKind, StalePod},
    evidence::HelmHistory,
    index::{Content, Pod, PodEvent, PodList, PodQuery, WatchId, WatchRole},
    ledger::{OldCertificate, Part, PastReload, RotatedSource, Store},
    model::{Key, ObjectKey, SourceKey, SourceRef, Status, back_off, later},
    plan::TargetKey,
};

/// Why a request failed, in words that are safe to log and to store.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub message: String,
    pub retry_after: Duration,
    pub kind: RefusalKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalKind {
    /// The object had changed, which is no news to anyone: read again and retry.
    Outdated,
    /// A Job has to end first.
    Deferred,
    /// A disruption budget allows no eviction now.
    DisruptionBudget,
    Other,
}

impl Refusal {
    pub fn new(message: String) -> Self {
        Self { message, retry_after: Duration::ZERO, kind: RefusalKind::Other }
    }

    /// When to try again, after this many failures in a row. The server's own wish may exceed `longest`.
    pub(super) fn retry_at(&self, failures: u32, longest: Duration, now: Timestamp) -> Timestamp {
        later(now, back_off(failures, longest).max(self.retry_after))
    }
}

/// The answer to an [`Effect`].
#[derive(Debug)]
pub enum Answer {
    Read(SourceKey, Result<Option<Content>, Refusal>),
    Pods(PodQuery, Result<PodList, Refusal>),
    /// From the watch with this serial number.
    Pod(u64, Box<PodEvent>),
    PodWatchEnded(PodWatch, Refusal),
    /// The label selectors of the Services that the pod addresses.
    Servers(ServerQuery, Result<Vec<String>, Refusal>),
    /// The history is empty if it could not be read.
    Helm(Arc<HelmQuery>, HelmHistory),
    Stored(Part, Result<(), Refusal>),
    /// The answer holds the target's new resource version.
    Written(TargetKey, Result<u64, Refusal>),
}

#[derive(Debug)]
pub enum Effect {
    /// Starts a watch, replacing any with the same id.
    Watch(WatchId, WatchRole),
    Unwatch(WatchId),
    Read(SourceKey, Key),
    ListPods(PodQuery),
    /// Gives an answer for each event, until it ends or is stopped.
    WatchPods(PodWatch),
    UnwatchPods(PodWatch),
    FindServers(ServerQuery),
    ReadHelm(Arc<HelmQuery>, Key),
    Store(Store),
    Write(Box<WriteRequest>),
    /// What a dry run would have written.
    Describe(Box<WriteRequest>),
    /// Completes a Job's recreation that a crash cut short, from its suspended copy.
    FinishJob(ObjectKey),
    /// Sends a notice to the log, the metrics and the alerts.
    Tell(Box<Notice>),
    /// Records a notice as an Event.
    Record(Box<Notice>),
}

/// Asks what a Helm release's revisions have put into one namespace.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HelmQuery {
    pub namespace: Arc<str>,
    /// Newest first.
    pub revisions: Vec<SourceKey>,
    /// The highest of their resource versions.
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodWatch {
    pub serial: u64,
    /// `None` for all.
    pub namespace: Option<Arc<str>>,
    /// The watch is to show every event after this resource version.
    pub from: u64,
}

/// Asks which Services a pod names in its spec, or in these sources.
#[derive(Clone, Debug)]
pub struct ServerQuery {
    pub namespace: Arc<str>,
    pub pod: Box<str>,
    pub sources: Vec<SourceRef>,
}

#[derive(Debug)]
pub struct WriteRequest {
    pub target: TargetKey,
    pub uid: Box<str>,
    /// Requests with different causes take turns.
    pub cause: Option<SourceKey>,
    pub operation: Operation,
}

#[derive(Debug)]
pub enum Operation {
    Patch {
        patch: StampPatch,
        disown: bool,
    },
    SetVariable {
        template: String,
        stamp: Value,
    },
    Evict {
        namespace: Arc<str>,
        pod: Box<Pod>,
    },
    RunJob {
        stamp: Value,
    },
    RecreateJob {
        stamp: Value,
    },
    /// Each changed source, with a number that is the same for every user of that change.
    Announce {
        changes: Vec<(SourceKey, u64)>,
    },
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Patch { patch: StampPatch::Merge(patch), .. } => write!(f, "the merge patch {patch}"),
            Self::Patch { patch: StampPatch::Json(patch), .. } => write!(f, "the JSON patch {patch}"),
            Self::SetVariable { stamp, .. } => write!(f, "a patch that sets a STAKATER_ variable to {stamp}"),
            Self::Evict { pod, .. } => write!(f, "its stale pods evicted, starting with {}", pod.name),
            Self::RunJob { .. } => f.write_str("a new Job"),
            Self::RecreateJob { .. } => f.write_str("recreated"),
            Self::Announce { .. } => f.write_str("a post to the webhook"),
        }
    }
}

/// Something to tell people, by Event, log, metric and alert.
#[derive(Clone, Debug)]
pub struct Notice {
    pub object: ObjectKey,
    pub uid: Box<str>,
    pub kind: EventKind,
    pub status: Status,
    pub causes: Vec<SourceKey>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    Milestone(MilestoneKind),
    Held,
    Failed,
    Invalid,
}

impl EventKind {
    /// The Event's reason.
    pub fn name(self) -> &'static str {
        match self {
            Self::Milestone(MilestoneKind::Started) => "Reloading",
            Self::Milestone(MilestoneKind::Done(_)) => "Reloaded",
            Self::Milestone(MilestoneKind::Stalled) => "ReloadStalled",
            Self::Milestone(MilestoneKind::Reverted) => "ReloadReverted",
            Self::Held => "ReloadHeld",
            Self::Failed => "ReloadFail",
            Self::Invalid => "InvalidAnnotation",
        }
    }
}

impl Notice {
    pub fn is_warning(&self) -> bool {
        use crate::model::Reason::{Hold, Notify, Paused, Queued, Stage, Window};
        match self.kind {
            EventKind::Milestone(MilestoneKind::Started | MilestoneKind::Done(_)) => false,
            EventKind::Held => ![Hold, Window, Paused, Notify, Queued, Stage].contains(&self.status.reason),
            _ => true,
        }
    }
}

/// A target as people see it.
#[derive(Debug)]
pub struct Summary<'a> {
    pub target: &'a TargetKey,
    pub workloads: Vec<&'a ObjectKey>,
    pub status: &'a Status,
    pub causes: Vec<&'a SourceRef>,
    pub stale_pods: &'a [StalePod],
    /// The first to expire of the certificates that stale pods hold.
    pub certificate: Option<&'a OldCertificate>,
    /// The target's last reloads, newest first.
    pub history: Vec<PastReload>,
    pub rotations: Vec<&'a RotatedSource>,
    pub stale_since: Option<Timestamp>,
}
