//! The stored types.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    config::annotation::KeySet,
    evidence::{KeptTurn, TrialRecord},
    ledger::{
        history::{ChangedSource, PastReload},
        rotation::RotatedSource,
    },
    model::{Digest, ObjectKey, SourceRef},
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A struct whose every field is left out while it has its default.
macro_rules! sparse {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$field_doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)+ }
    )+};
}

/// A place in the workload's `keys`, counted from one. Zero is every key.
pub type Keys = usize;
pub type ByKey = BTreeMap<Box<str>, Digest>;

#[derive(Serialize, Deserialize)]
pub struct Shard<W> {
    pub format: u64,
    pub key: Digest,
    pub digest: String,
    pub versions: Vec<Version>,
    pub workloads: Vec<W>,
}

#[derive(Serialize, Deserialize)]
pub struct Digests {
    pub format: u64,
    pub digests: ByKey,
}

sparse! {
    Version {
        uid: Option<Digest>,
        immutable: bool,
        synced: bool,
        resource_version: u64,
        /// In seconds since 1970, as is `written`.
        created: i64,
        written: Option<i64>,
        expires: Option<Timestamp>,
        digests: ByKey,
        /// Names the object that has the digests.
        apart: Option<Digest>,
    }
    Workload {
        namespace: String,
        group: String,
        kind: String,
        name: String,
        uid: Option<Digest>,
        adopts: bool,
        keys: Vec<KeySet>,
        sources: BTreeMap<String, Record>,
        patterns: Vec<SourceRef>,
        unrecorded_date: Option<Timestamp>,
        unrecorded_version: Option<u64>,
        injected: BTreeMap<SourceRef, Injected>,
        unverified: BTreeMap<SourceRef, Unverified>,
        annotations: Vec<(ObjectKey, Vec<(Box<str>, Box<str>)>)>,
        change: Option<Change>,
        reload: Option<Reload>,
        suspects: Vec<Suspects>,
        certificates: Vec<(SourceRef, Timestamp, Suspects)>,
        stage: Option<i32>,
        stage_by_policy: bool,
        reverted_at: Option<Box<str>>,
        reloads: Box<[PastReload]>,
        rotations: Box<[RotatedSource]>,
        lost: Box<[SourceRef]>,
        history: Vec<(Timestamp, Vec<SourceRef>)>,
        echoes: BTreeMap<SourceRef, Echo>,
        reloading: BTreeMap<SourceRef, Transition>,
        kept_turn: Option<Box<KeptTurn>>,
        trial: Option<Box<TrialRecord>>,
    }
    /// `from` and `to` are places in the shard's `versions`.
    Transition {
        from: usize,
        to: usize,
        keys: Keys,
        release: Option<Digest>,
    }
    Injected {
        keys: Keys,
        required: bool,
        required_keys: Option<Keys>,
        read_once: bool,
    }
    /// Without `listed`, the other fields say how to judge the first list.
    Unverified {
        listed: Option<PodSet>,
        date: Timestamp,
        seen_date: Option<Timestamp>,
        seen_version: u64,
        version: u64,
        creation: bool,
        every_pod: bool,
    }
    /// Without `version` or `absent`, the source is not read.
    Record {
        consumed: Option<Keys>,
        keys: Keys,
        /// A place in the shard's `versions`, counted from zero.
        version: Option<usize>,
        absent: bool,
        unmatched: bool,
        deleted: Option<(Timestamp, Baseline)>,
        cache: Option<NodeCache>,
    }
    Change {
        first: Timestamp,
        last: Timestamp,
        version: u64,
        causes: BTreeMap<SourceRef, Cause>,
        carried: Option<Timestamp>,
        new_template: Option<u64>,
        progressed: Timestamp,
        best: Option<(usize, usize)>,
    }
    Cause {
        certain: bool,
        keys: Keys,
        written: Option<Timestamp>,
        before: Option<Digest>,
        baseline: Baseline,
        suspects: Suspects,
        delivered: bool,
        summary: Option<ChangedSource>,
        transition: Option<Transition>,
    }
    Reload {
        stamp: Value,
        place: String,
        causes: BTreeMap<SourceRef, Option<Digest>>,
        failed_on: Vec<Digest>,
        changed: Timestamp,
        started: Timestamp,
        repeated: bool,
        phase: String,
        error: Option<String>,
        version: u64,
        pods: Option<usize>,
        progressed: Option<Timestamp>,
        best: Option<(usize, usize)>,
        trouble: Option<String>,
        healthy: bool,
        crashed: bool,
        unready_try: bool,
        summary: Option<PastReload>,
    }
    /// Without `listed`, the other fields say how to judge the first list.
    Suspects {
        listed: Option<PodSet>,
        source: Option<SourceRef>,
        date: Option<Timestamp>,
        date_clears_none: bool,
        only_users_of: Option<(SourceRef, KeySet)>,
        among: Option<PodSet>,
        creation: bool,
        undoes: Option<Baseline>,
    }
    Baseline {
        version: u64,
        date: Option<Timestamp>,
        /// The pods that existed, and those that ran.
        listed: Option<(PodSet, PodSet)>,
        restarts: BTreeMap<Digest, u32>,
    }
    PodSet {
        from: Timestamp,
        before: Timestamp,
        except: BTreeSet<Digest>,
        named: BTreeSet<Digest>,
    }
    NodeCache {
        data: Option<Digest>,
        nodes: Option<BTreeMap<Digest, Option<(Digest, Digest)>>>,
    }
    Echo {
        count: u32,
        lag_seconds: Option<u64>,
        heard: bool,
        until: Option<Timestamp>,
    }
}
