//! What a namespace's trial has learnt of its changes, and must not forget when a canary or a leader goes.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Digest, ObjectKey};

/// Names one key of a source, with one value.
pub type ChangeId = Digest;

/// The ledger stores this, so a field may be added but never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialRecord {
    pub failures: Vec<FailedTry>,
    /// The targets that were let through because a canary addresses them. Each change gets one such try.
    pub servers: Vec<Try>,
}

/// One target's try of some changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Try {
    pub target: ObjectKey,
    pub path: Arc<str>,
    /// Sorted.
    pub changes: Vec<ChangeId>,
    pub since: Timestamp,
}

/// The unproven changes to which a target has lost pods. The target keeps the turn for them, even if it has to wait
/// again, as when another key changes or it gets another strategy. Each of its workloads' entries stores this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptTurn {
    pub changes: BTreeSet<ChangeId>,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedTry {
    #[serde(flatten)]
    pub tried: Try,
    pub stage: Option<i32>,
    pub outcome: Consequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Consequence {
    /// A target that costs nothing may give a second opinion.
    SecondTry,
    /// The second target proved the changes, so the failure was this target's own.
    Excused,
    Halt,
}

impl TrialRecord {
    pub fn is_empty(&self) -> bool {
        self.failures.is_empty() && self.servers.is_empty()
    }

    /// Forgets every other change.
    pub fn retain(&mut self, is_kept: impl Fn(&ChangeId) -> bool) {
        for tried in self.failures.iter_mut().map(|failure| &mut failure.tried).chain(&mut self.servers) {
            tried.changes.retain(&is_kept);
        }
        self.failures.retain(|failure| !failure.tried.changes.is_empty());
        self.servers.retain(|tried| !tried.changes.is_empty());
    }
}

impl Try {
    pub fn has(&self, change: ChangeId) -> bool {
        self.changes.binary_search(&change).is_ok()
    }
}
