//! Everything that a decision may look at.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::trial::Trial;
use crate::{
    config::settings::Reloads,
    evidence::{Before, HelmHistory},
    index::{Content, Deploy, Holders, Object, Pod, Probes, TemplateChange, Use, WatchEvent, WatchHealth, Workload},
    ledger::{Entry, Record},
    model::{Digest, Moment, ObjectKey, Reason, SourceKey, SourceKind, SourceRef, Status, later},
    plan::{CandidateSource, Plan, RestartMethod, TargetKey},
};

/// A failed write may have landed all the same, so it keeps its slot through about eight seconds of back-off.
pub const FAILURES_IN_DOUBT: u32 = 5;
/// A write that has waited longer than this to be compared counts as one that nobody saw.
const STAYS_LIVE: Duration = Duration::from_secs(60);

pub struct Facts<'a> {
    pub now: Timestamp,
    pub settings: &'a Reloads,
    pub key: &'a TargetKey,
    pub target: &'a Object,
    pub method: Result<&'a RestartMethod, &'a Status>,
    pub members: Vec<Member<'a>>,
    pub attempt: &'a Attempt,
    /// The latest eviction of a pod that blocked its StatefulSet.
    pub unblocking: &'a Attempt,
    /// Whether the ledger holds the current stamp durably; the error says why it cannot be written.
    pub stored: Result<bool, &'a str>,
    pub admission: Admission,
    /// The target's reload may go on, but the next must wait for a slot of its own.
    pub has_had_its_turn: bool,
    /// The trial of the target's namespace.
    pub trial: &'a Trial,
    /// Asks `--halt-after-failures` whether it may take up these states of its sources.
    pub limit: &'a dyn Fn(&[SourceState]) -> Option<LimitVerdict>,
    /// A shared source that some target in the source's own namespace has yet to reload for.
    pub awaited_home: Option<SourceRef>,
    /// Gives the history of the Helm release that a source belongs to.
    pub helm: &'a dyn Fn(&SourceKey) -> HelmAnswer,
    /// `None` until its pods have been listed for what they use.
    pub inspection: Option<PodInspection>,
    pub earlier_stage: Option<EarlierStage>,
    /// The random value for a new stamp, should one be needed.
    pub random: u128,
}

pub enum HelmAnswer {
    NoRelease,
    Awaited,
    Read(Arc<HelmHistory>),
}

/// The last time that a target's pods were compared with their templates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodInspection {
    pub at: Timestamp,
    /// Names the templates, if every workload had pods and all were made from those.
    pub templates: Option<u64>,
}

/// One workload of the target.
pub struct Member<'a> {
    pub object: &'a Object,
    pub workload: &'a Workload,
    pub plan: &'a Plan,
    /// What its pod template uses.
    pub template: &'a [Use],
    pub probes: &'a Probes,
    pub entry: Option<&'a Entry>,
    /// In the order of their sources.
    pub sources: Vec<(&'a CandidateSource, Reading<'a>)>,
    /// The kinds of source whose watch has not listed, or is refused, with the cause. Nothing is known of their names.
    pub blind: Vec<(SourceKind, &'a str)>,
    /// The recorded sources that a pattern named, and that have been deleted.
    pub vanished: Vec<(SourceRef, Arrival)>,
    /// Other workloads' records of the sources that this one is new to, where a node may hold an old copy.
    pub neighbours: Vec<&'a Record>,
    /// Of the pod template, which may be another object's.
    pub template_change: Option<TemplateChange>,
    /// Asked for after every write that `entry` knows of.
    pub pods: Option<&'a Snapshot>,
    pub pods_error: Option<&'a str>,
    /// The missing Secrets that the CSI driver creates again when a new pod mounts its volume.
    pub synced: Vec<&'a SourceRef>,
    pub other_rollouts: OtherRollouts<'a>,
}

/// What other objects say of a workload's releases. An Argo Rollout with `workloadRef` borrows a lender's template.
#[derive(Default)]
pub struct OtherRollouts<'a> {
    pub deploying: Option<Deploying<'a>>,
    /// The workload's lender, if that runs pods of its own.
    pub lender: Option<(&'a ObjectKey, &'a Entry)>,
    pub aborted_borrower: Option<&'a ObjectKey>,
    /// While it runs no pods: the sources that a borrower is reloaded for by itself.
    pub lent: BTreeSet<&'a SourceRef>,
}

/// A deploy that owns the target, is under way, and has not said that it is past the target.
pub struct Deploying<'a> {
    pub deploy: &'a Deploy,
    /// The tracked sources that it applies along with the target.
    pub sources: Vec<&'a SourceRef>,
    /// The tracked sources that are hooks, which it creates before it applies anything.
    pub hooks: Vec<&'a SourceRef>,
    /// A Job runs that is such a hook too, such as a migration.
    pub is_hook_running: bool,
    pub writes: DeployWrites,
}

/// The last writes of a deploy that were seen as they happened.
#[derive(Clone, Copy, Default)]
pub struct DeployWrites {
    pub target: Option<Moment>,
    /// The last write of any of the deploy's objects that is no hook.
    pub any: Option<Moment>,
    pub hook_before: Option<Moment>,
    pub hook_after: Option<Moment>,
}

#[derive(Clone, Copy, Debug)]
pub enum Reading<'a> {
    /// The source exists, or may, but its data is not known.
    Unknown,
    /// With the cause, and when the write that could not be read was seen.
    Unreadable(&'a str, Option<Timestamp>),
    Absent(Arrival),
    Present(&'a Content, Arrival),
}

/// A source, and the fingerprint of all its data. Copies in several namespaces have one fingerprint.
pub type SourceState = (SourceRef, Digest);

/// Where a target stands with one state of a source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitState {
    Waiting,
    Trying,
    /// The new pods have shown nothing for so long that they keep no other reload from starting.
    Slow,
    /// The new pods have proven the change.
    Works,
    /// The reload has just ended well.
    Done,
    Stalled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LimitVerdict {
    /// As many are trying the change as may fail.
    Reached,
    Halted {
        source: SourceRef,
        failures: usize,
    },
}

/// How we learned of the write that gave a source its present state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arrival {
    pub before: Before,
    /// When its own event came, unless a list found it.
    pub seen: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The list shows everything that happened before this.
    pub asked: Timestamp,
    pub answered: Timestamp,
    /// When a watch last changed its pods; else as `asked`.
    pub updated: Timestamp,
    pub pods: Vec<Pod>,
    pub holders: Holders,
}

/// The latest write for the current stamp.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Attempt {
    /// The stamp came from the ledger, and may have been sent by an earlier leader.
    #[default]
    Unknown,
    Untried,
    InFlight {
        sent: Timestamp,
    },
    Succeeded {
        sent: Timestamp,
        /// The answer holds the target's new resource version.
        answered: Moment,
    },
    /// Another Job has to end first, which is no failure.
    Deferred {
        retry: Timestamp,
        why: String,
    },
    Failed {
        at: Timestamp,
        retry: Timestamp,
        error: String,
        /// How many writes have failed in a row.
        failures: u32,
        /// A disruption budget refused an eviction.
        is_by_budget: bool,
    },
}

/// Whether the cap on concurrent reloads leaves room for one of this target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Granted,
    Queued,
    /// A new leader has not counted the reloads under way yet.
    Undecided,
}

/// A target of a lower stage that has yet to deliver a source which this one waits on too.
#[derive(Clone, Debug)]
pub struct EarlierStage {
    pub stage: i32,
    /// `None` for one in another namespace, whose name is not this tenant's to know.
    pub target: Option<ObjectKey>,
    pub workload: ObjectKey,
    pub source: SourceRef,
    pub reason: Option<Reason>,
}

impl<'a> Member<'a> {
    /// Whether its reload has stalled on some change, and is not done.
    pub fn has_failed(&self) -> bool {
        self.entry.and_then(|entry| entry.reload.as_ref()).is_some_and(|reload| !reload.failed_on.is_empty())
    }

    pub fn source(&self, source: &SourceRef) -> Option<(&'a CandidateSource, Reading<'a>)> {
        self.sources.binary_search_by(|(candidate, _)| candidate.source.cmp(source)).ok().map(|at| self.sources[at])
    }

    pub fn content(&self, source: &SourceRef) -> Option<&'a Content> {
        self.source(source)?.1.content()
    }

    /// Whether its pods may still lack this state of a source.
    pub fn awaits(&self, source: &SourceRef, content: &Content) -> bool {
        let Some(entry) = self.entry else { return false };
        let is_recorded = entry.record(source).is_some_and(|record| record.holds(&content.data_version));
        !is_recorded || entry.has_cause(source)
    }
}

impl Arrival {
    /// How an event arrived. `health` is that of its watch from before the event.
    pub fn of(event: &WatchEvent, health: &WatchHealth, now: Timestamp) -> Self {
        match event {
            WatchEvent::Applied(item) | WatchEvent::Deleted(item) if !health.is_listing() => {
                Self { before: Before { version: item.version().saturating_sub(1), date: None }, seen: Some(now) }
            }
            _ => Self { before: Before { version: health.version, date: None }, seen: None },
        }
    }

    /// Whether a read that found this resource version found the very write that arrived, and so skipped none.
    pub fn is_only_write(self, version: u64) -> bool {
        self.is_live() && self.before.version + 1 == version
    }

    pub fn is_live(self) -> bool {
        self.seen.is_some()
    }

    /// The arrival as it counts by now. After a while pods may have come and gone, and only the dates tell which.
    pub fn aged(self, now: Timestamp) -> Self {
        Self { seen: self.seen.filter(|seen| later(*seen, STAYS_LIVE) > now), ..self }
    }
}

impl<'a> Reading<'a> {
    pub fn content(self) -> Option<&'a Content> {
        if let Self::Present(content, _) = self { Some(content) } else { None }
    }
}

impl Attempt {
    pub fn is_in_flight(&self) -> bool {
        matches!(self, Self::InFlight { .. })
    }
}
