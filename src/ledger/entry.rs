//! What the ledger knows of one workload. These types are ledger format 1: add only fields with a default.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Digest, Digests};
use crate::{
    annotation::KeySet,
    model::{Moment, Reason, SourceRef},
};

/// The digests are the latest seen. What the pods lack of them is in `change`, then in `reload`, until it is done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub sources: BTreeMap<SourceRef, Record>,
    /// The open patterns that were tracked, to tell a new source from a new pattern.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<SourceRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<Box<Reload>>,
    /// Since when it has been opted in while something that cannot be read kept a source from being recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unrecorded: Option<Timestamp>,
    /// When recent reloads started, for the brake.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub keys: KeySet,
    /// `None` while the pods run without this source.
    pub digests: Option<Arc<Digests>>,
    /// When it was deleted; its digests are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone: Option<Timestamp>,
}

/// Changes for which no reload has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// When the first and the last were seen: the delay runs from these.
    pub first: Timestamp,
    pub last: Moment,
    /// The earliest that the first can have been written, and the latest that the last can have been.
    pub from: Timestamp,
    pub until: Timestamp,
    /// The API server's own date for the last, where it has one.
    pub dated: Timestamp,
    pub causes: BTreeMap<SourceRef, Cause>,
    /// When the pod template changed after the last of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub effect: Effect,
    /// What the source held before, to notice when it returns to that.
    pub before: Option<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    /// The source is as it was: only pods created in between are stale.
    Undone,
    /// Older pods are stale, but with none there is nothing to stamp.
    Doubtful,
    Certain,
}

/// The creation times of stale pods.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    pub until: Timestamp,
}

/// A reload under way. The workloads of one target hold equal copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reload {
    pub stamp: Value,
    /// Where and how it is carried out, to notice when a mapping or strategy moves it.
    pub place: String,
    /// Each with the fingerprint of the change, for counting failures.
    pub causes: BTreeMap<SourceRef, Option<Digest>>,
    /// The fingerprints with which it, or one that it took over from, stalled. They count until it is done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_on: Vec<Digest>,
    pub changed: Timestamp,
    pub started: Timestamp,
    /// `None` for a shard that the change did not touch.
    pub stale: Option<Span>,
    /// The target's version once it held the stamp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Moment>,
    /// This is the second stamp, after a revert.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
    /// How many pods ran when eviction began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicting: Option<usize>,
    /// Why it is not progressing, once that has been reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Reason>,
    /// Why the last write failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Entry {
    /// Since when its pods may be stale.
    pub fn stale_since(&self) -> Option<Timestamp> {
        let change = self.change.as_ref().map(|change| change.first.min(change.until));
        change.into_iter().chain(self.reload.as_ref().map(|reload| reload.changed)).min()
    }

    /// Roughly the bytes that its records take when stored.
    pub fn size(&self) -> usize {
        let keys = |digests: &Digests| digests.keys().map(|key| key.len() + 22).sum::<usize>();
        self.sources
            .iter()
            .map(|(source, record)| source.name.len() + 48 + record.digests.as_deref().map_or(0, keys))
            .sum()
    }

    pub fn causes(&self) -> impl Iterator<Item = &SourceRef> {
        let change = self.change.iter().flat_map(|change| change.causes.keys());
        change.chain(self.reload.iter().flat_map(|reload| reload.causes.keys()))
    }
}

impl Change {
    pub fn effect(&self) -> Effect {
        self.causes.values().map(|cause| cause.effect).max().unwrap_or(Effect::Undone)
    }

    pub fn span(&self) -> Span {
        Span { from: (self.effect() == Effect::Undone).then_some(self.from), until: self.until }
    }
}

impl Span {
    pub fn join(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), until: self.until.max(other.until) }
    }
}
