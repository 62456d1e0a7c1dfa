//! What the ledger knows of one workload.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    history::{ChangedSource, PastReload, ReloadResult},
    rotation::RotatedSource,
    transition::Transition,
};
use crate::{
    config::annotation::{Annotations, KeySet},
    evidence::{Baseline, KeptTurn, NodeCache, Nodes, Progress, SelfWriteLoop, Suspects, TrialRecord, Unverified},
    index::{DataVersion, Use},
    model::{Digest, Digests, ObjectKey, Reason, SourceRef, State},
};

/// The records are the latest seen. What the pods lack of them is in `change`, then in `suspects`, until it is done.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub uid: Option<Digest>,
    /// The workload may run pods of an earlier workload of its name.
    pub adopts: bool,
    /// In the order of their sources.
    pub records: Vec<Record>,
    /// The open patterns that were tracked, to tell a new source from a new pattern.
    pub patterns: Vec<SourceRef>,
    /// An earlier release left sources of its template without a record, so a missing record proves nothing.
    pub has_gaps: bool,
    /// What its pods use beyond their template, in the order of the sources.
    pub injected: Box<[Use]>,
    /// The pods that may have started on data of a source that no controller saw.
    pub unverified: Box<[(SourceRef, Unverified)]>,
    /// The annotations of its Namespace and unmapped owners, kept for when those may no longer be read.
    pub annotations: Vec<(ObjectKey, Annotations)>,
    pub change: Option<Box<Change>>,
    /// The workloads of one target hold equal copies.
    pub reload: Option<Box<Reload>>,
    /// The pods that the reload is to replace: those in any of these.
    pub suspects: Vec<Suspects>,
    /// The changes of this workload's own sources that the reload brings.
    pub reloading: BTreeMap<SourceRef, Transition>,
    pub kept_turn: Option<Box<KeptTurn>>,
    /// In the order in which they were replaced.
    pub certificates: Vec<OldCertificate>,
    /// The target's stage, which later stages must know even while the workload cannot be resolved.
    pub stage: Option<i32>,
    /// A policy gave that stage, so it also orders the targets of other namespaces.
    pub is_stage_by_policy: bool,
    /// Where its stamp was reverted and its pods were evicted instead. No further stamp is tried there.
    pub reverted_at: Option<Box<str>>,
    /// The last reloads that have ended, newest first.
    pub history: Box<[PastReload]>,
    /// The sources that were seen to change.
    pub rotations: Box<[RotatedSource]>,
    /// The sources of other namespaces that it tracked, and that have since been deleted or are no longer shared.
    pub lost: Box<[SourceRef]>,
    /// When recent reloads started, and for which sources. For the brake.
    pub recent_starts: Vec<(Timestamp, Vec<SourceRef>)>,
    pub self_writes: BTreeMap<SourceRef, SelfWriteLoop>,
    /// Only in the entry that stands for a namespace's trial, which has nothing else.
    pub trial: Option<Box<TrialRecord>>,
}

/// A replaced certificate that stale pods may still hold.
#[derive(Clone, Debug, PartialEq)]
pub struct OldCertificate {
    pub source: SourceRef,
    pub expires: Timestamp,
    /// Those that the write which replaced it touched.
    pub pods: Suspects,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub source: SourceRef,
    /// What pods see of it; `None` if no pod template refers to it.
    pub consumed: Option<KeySet>,
    /// The keys that count.
    pub keys: KeySet,
    /// Under `search` it lacked `match`, which cannot be seen any more once it is deleted.
    pub is_unmatched: bool,
    pub data: Data,
    pub cache: Option<Box<NodeCache>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    /// The source is known only by name, so that it is not taken for a new source when it comes to be tracked.
    Unread,
    /// The pods run without it.
    Absent,
    Present(Arc<DataVersion>),
    Deleted(Box<Deletion>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deletion {
    /// What it held last.
    pub data_version: Arc<DataVersion>,
    pub at: Timestamp,
    pub baseline: Baseline,
}

/// Writes for which no reload has started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    /// When the first and the last were seen: the delay runs from these.
    pub first: Timestamp,
    pub last: Timestamp,
    /// None of the writes has a higher resource version.
    pub version: u64,
    /// Boxed, because a map keeps room for eleven, and most changes have one.
    pub causes: BTreeMap<SourceRef, Box<Cause>>,
    pub delivery: Option<DeliveringRollout>,
    /// The progress of whatever else replaces its suspects.
    pub progress: Progress,
}

/// The writes of one source.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub certainty: Certainty,
    pub keys: KeySet,
    /// The API server's date of the last.
    pub written: Option<Timestamp>,
    /// What the source held before the first, to notice when it returns to that.
    pub before: Option<Digest>,
    pub baseline: Baseline,
    pub suspects: Suspects,
    /// Something else has replaced every suspect, and the new pods are not ready yet.
    pub is_delivered: bool,
    pub summary: ChangedSource,
    /// `None` until a ledger that was stored without it has been completed.
    pub transition: Option<Transition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// Without a stale pod there is nothing to do.
    Doubtful,
    /// A workload without pods is stamped too.
    Certain,
    /// The write was also seen as it happened, so the stamp need not wait for a list of pods.
    Live,
}

/// A change of the pod template after the last write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeliveringRollout {
    pub at: Timestamp,
    /// The template's hash, if no pod had it before.
    pub new_template: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reload {
    pub stamp: Value,
    /// Where and how it is carried out, to notice when a mapping or strategy moves it.
    pub place: String,
    /// Each with the fingerprint of the change, for counting failures.
    pub causes: BTreeMap<SourceRef, Option<Digest>>,
    /// The fingerprints with which it, or one that it took over from, stalled. They count until it is done.
    pub failed_on: Vec<Digest>,
    pub changed: Timestamp,
    pub started: Timestamp,
    /// This is the second stamp, after a revert.
    pub repeated: bool,
    pub phase: Phase,
    /// Why it is held, stalled or reverted, or cannot evict. A new leader does not report that again.
    pub trouble: Option<Reason>,
    pub health: PriorHealth,
    /// A new pod has run without getting ready, and none has got ready since.
    pub has_unready_try: bool,
    /// What the history will keep of it.
    pub summary: PastReload,
}

/// Whether a crash of a reload's new pods can be laid to the change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriorHealth {
    /// The target was failing already, or its restart starts no pod.
    WasUnwell,
    WasHealthy,
    /// The target was healthy, and its new pods have failed.
    HasCrashed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// With why the last write failed.
    Stamping {
        error: Option<String>,
    },
    /// With the target's resource version once it held the stamp.
    Rolling {
        version: u64,
        progress: Progress,
    },
    /// With how many pods ran at the start, once they have been listed.
    Evicting {
        pods: Option<usize>,
        progress: Progress,
    },
    Reverted,
}

impl Entry {
    pub fn record(&self, source: &SourceRef) -> Option<&Record> {
        self.records.binary_search_by(|record| record.source.cmp(source)).ok().map(|at| &self.records[at])
    }

    /// The last reloads, newest first, the one under way included.
    pub fn reloads(&self) -> Vec<PastReload> {
        let under_way =
            self.reload.iter().map(|reload| PastReload { result: reload.result(), ..reload.summary.clone() });
        under_way.chain(self.history.iter().cloned()).take(super::MOST_RELOADS).collect()
    }

    /// Since when its pods may be stale.
    pub fn stale_since(&self) -> Option<Timestamp> {
        self.change.iter().map(|change| change.first).chain(self.reload.iter().map(|reload| reload.changed)).min()
    }

    /// The earliest last write of the sources that some pod may have missed before any controller saw them.
    pub fn unverified_since(&self) -> Option<Timestamp> {
        self.unverified.iter().filter_map(|(source, _)| self.record(source)?.data_version()?.written).min()
    }

    pub fn causes(&self) -> impl Iterator<Item = &SourceRef> {
        let change = self.change.iter().flat_map(|change| change.causes.keys());
        change.chain(self.reload.iter().flat_map(|reload| reload.causes.keys()))
    }

    /// Whether its change or its reload is for this source.
    pub fn has_cause(&self, source: &SourceRef) -> bool {
        self.causes().any(|cause| cause == source)
    }

    /// The sources of which some node may hold an old copy.
    pub fn cached(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.cache.is_some())
    }

    /// Whether anything in it still depends on the workload's pods.
    pub fn needs_pods(&self) -> bool {
        let is_open = |record: &Record| record.awaits_list() || record.cache.is_some();
        self.change.is_some()
            || self.reload.is_some()
            || !self.unverified.is_empty()
            || self.records.iter().any(is_open)
    }

    pub fn data_versions(&self) -> impl Iterator<Item = &Arc<DataVersion>> {
        self.records.iter().filter_map(Record::data_version)
    }
}

impl Record {
    /// What the source holds, or held last.
    pub fn data_version(&self) -> Option<&Arc<DataVersion>> {
        match &self.data {
            Data::Unread | Data::Absent => None,
            Data::Present(version) => Some(version),
            Data::Deleted(deletion) => Some(&deletion.data_version),
        }
    }

    /// Whether the keys that count are as in this version. A class without digests has shown no rotation.
    pub fn holds(&self, version: &DataVersion) -> bool {
        self.source.kind.is_rotated() && version.digests.is_empty()
            || self
                .data_version()
                .is_some_and(|own| !own.digests.differing(&version.digests).any(|key| self.keys.covers(key)))
    }

    /// Names the data of the keys that count.
    pub fn data_id(&self) -> Digest {
        match self.data_version() {
            Some(version) if self.keys.is_all() => version.digests.id,
            Some(version) => version.digests.only(|key| self.keys.covers(key)).id,
            None => Digests::default().id,
        }
    }

    /// Whether the source has gone, and the pods have not been listed since.
    pub fn awaits_list(&self) -> bool {
        matches!(&self.data, Data::Deleted(deletion) if !deletion.baseline.is_listed())
            || self.cache.as_ref().is_some_and(|cache| cache.nodes == Nodes::Unlisted)
    }

    /// Whether some node may serve other data than the source holds.
    pub fn has_outdated_cache(&self) -> bool {
        matches!(self.data, Data::Present(_)) && self.cache.as_ref().is_some_and(|it| it.data != Some(self.data_id()))
    }
}

impl Reload {
    /// Stops the clock of a reload that was read from the ledger as held, unless a disruption budget holds it.
    pub(super) fn stop_clock_if_held(mut self) -> Self {
        let is_held = self.trouble.is_some_and(|it| it.state() == State::Held && it != Reason::DisruptionBudget);
        if is_held && let Phase::Rolling { progress, .. } | Phase::Evicting { progress, .. } = &mut self.phase {
            *progress = progress.stopped();
        }
        self
    }

    /// How it has gone so far.
    pub fn result(&self) -> ReloadResult {
        match (self.trouble.map(Reason::state), &self.phase) {
            (Some(State::Stalled), _) => ReloadResult::Stalled,
            (Some(State::Reverted), _) => ReloadResult::Reverted,
            (Some(State::Failed), _) | (None, Phase::Stamping { error: Some(_) }) => ReloadResult::Failed,
            _ => ReloadResult::UnderWay,
        }
    }

    /// When it last got anywhere.
    pub fn progressed(&self) -> Timestamp {
        match self.phase {
            Phase::Rolling { progress, .. } | Phase::Evicting { progress, .. } => progress.at,
            Phase::Stamping { .. } | Phase::Reverted => self.started,
        }
    }
}

impl Change {
    pub fn new(now: Timestamp) -> Self {
        Self { first: now, last: now, ..Self::default() }
    }
}
