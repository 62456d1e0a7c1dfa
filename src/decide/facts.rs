//! Everything that a decision may look at, and what it answers.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    index::{Content, Object, Pod, Revisions, Workload},
    ledger::Entry,
    model::{Moment, ObjectKey, Reason, SourceKind, SourceRef, Status},
    resolve::{Candidate, Means, Plan, TargetKey},
    settings::Reloads,
};

pub struct Facts<'a> {
    pub now: Timestamp,
    pub settings: &'a Reloads,
    pub key: &'a TargetKey,
    pub target: &'a Object,
    pub means: Result<&'a Means, &'a Status>,
    pub members: Vec<Member<'a>>,
    pub attempt: &'a Attempt,
    /// Whether the ledger holds the current stamp durably; the error says why it cannot be written.
    pub stored: Result<bool, &'a str>,
    pub admission: Admission,
    /// For a new stamp, should one be needed.
    pub random: u128,
}

/// One workload of the target.
pub struct Member<'a> {
    pub object: &'a Object,
    pub workload: &'a Workload,
    pub plan: &'a Plan,
    pub entry: Option<&'a Entry>,
    pub sources: Vec<(&'a Candidate, Reading<'a>)>,
    /// The kinds of source whose watch has not listed, with the cause. Nothing is known of their names.
    pub blind: Vec<(SourceKind, &'a str)>,
    /// It was created when no controller was there to record it.
    pub newcomer: bool,
    pub revisions: Revisions,
    pub pods: Option<&'a Snapshot>,
    pub pods_error: Option<&'a str>,
}

impl Member<'_> {
    /// Whether its pods may still lack this state of a source.
    pub fn awaits(&self, source: &SourceRef, content: &Content) -> bool {
        let Some(entry) = self.entry else { return false };
        let is_recorded = entry.sources.get(source).is_some_and(|record| {
            let tracked = content.digests.iter().filter(|(key, _)| record.keys.covers(key));
            record.digests.as_ref().is_some_and(|digests| digests.iter().eq(tracked))
        });
        !is_recorded || entry.causes().any(|cause| cause == source)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Reading<'a> {
    /// It exists, or may, but its data is not known.
    Unknown,
    Unreadable(&'a str),
    Absent,
    Present(&'a Content),
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// It shows everything that happened before this.
    pub asked: Timestamp,
    pub answered: Timestamp,
    pub pods: Vec<Pod>,
}

/// The latest write for the current stamp.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Attempt {
    /// The stamp came from the ledger, and may have been sent by an earlier leader.
    #[default]
    Unknown,
    Untried,
    InFlight,
    Succeeded(Moment),
    Failed {
        at: Timestamp,
        retry: Timestamp,
        error: String,
    },
}

/// Whether the other targets leave room for a reload of this one.
#[derive(Clone, Debug, PartialEq)]
pub enum Admission {
    Granted,
    Queued,
    Halted {
        source: SourceRef,
        failures: usize,
    },
    /// Whoever asks is not the controller, and starts nothing.
    Watching,
}

#[derive(Debug)]
pub struct Decision {
    /// In the order of the members.
    pub entries: Vec<Entry>,
    pub status: Status,
    /// What the next step waits for. The status may show more pressing news.
    pub waiting_for: Reason,
    pub write: Option<Write>,
    /// Decide again then, if nothing happens earlier.
    pub wake: Option<Timestamp>,
    /// Members, by position, whose pods are wanted as of this time or later.
    pub looks: BTreeMap<usize, Timestamp>,
    pub milestones: Vec<Milestone>,
    pub stale_pods: Vec<Box<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Stamp { stamp: Value, causes: Vec<SourceRef> },
    Evict { workload: ObjectKey, pod: Pod },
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
