//! Ledger format 1, which is only ever read. It kept digests for each workload, and stale pods as a span of dates.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    entry::{self, Certainty, Data, Deletion, DeliveringRollout, Entry, Phase, PriorHealth},
    history::{ChangedSource, PastReload},
};
use crate::{
    config::annotation::KeySet,
    evidence::{Baseline, Before, PendingJudgement, PodSet, Progress, Suspects},
    index::DataVersion,
    model::{Digest, Digests, ObjectKey, Reason, SourceRef, later},
};

#[derive(Deserialize)]
struct Shard {
    workloads: Vec<Workload>,
}

#[derive(Deserialize)]
struct Workload {
    #[serde(flatten)]
    key: ObjectKey,
    sources: BTreeMap<SourceRef, Record>,
    #[serde(default)]
    patterns: Vec<SourceRef>,
    change: Option<Change>,
    reload: Option<Reload>,
    unrecorded: Option<Timestamp>,
    #[serde(default)]
    history: Vec<Timestamp>,
}

#[derive(Deserialize)]
struct Record {
    keys: KeySet,
    digests: Option<BTreeMap<Box<str>, Digest>>,
    gone: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Moment {
    at: Timestamp,
    version: u64,
}

#[derive(Deserialize)]
struct Change {
    first: Timestamp,
    last: Moment,
    from: Timestamp,
    until: Timestamp,
    causes: BTreeMap<SourceRef, Cause>,
    carried: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Cause {
    effect: Effect,
    before: Option<Record>,
}

#[derive(Deserialize, PartialEq)]
enum Effect {
    Undone,
    Doubtful,
    Certain,
}

#[derive(Deserialize)]
struct Span {
    from: Option<Timestamp>,
    until: Timestamp,
}

#[derive(Deserialize)]
struct Reload {
    stamp: Value,
    place: String,
    causes: BTreeMap<SourceRef, Option<Digest>>,
    #[serde(default)]
    failed_on: Vec<Digest>,
    changed: Timestamp,
    started: Timestamp,
    stale: Option<Span>,
    written: Option<Moment>,
    #[serde(default)]
    repeated: bool,
    evicting: Option<usize>,
    trouble: Option<Reason>,
    error: Option<String>,
}

/// Equal digests are shared, also with the shards before this one.
pub(super) type Shared = BTreeMap<Digest, Arc<DataVersion>>;

pub(super) fn decode(text: &str, shared: &mut Shared) -> serde_json::Result<Vec<(ObjectKey, Entry)>> {
    let entry = |workload: Workload| {
        let entry = Entry {
            records: workload.sources.into_iter().map(|(source, record)| record.open(source, shared)).collect(),
            patterns: workload.patterns,
            has_gaps: workload.unrecorded.is_some(),
            change: workload.change.map(|change| change.open().into()),
            suspects: workload.reload.iter().filter_map(|reload| reload.stale.as_ref()).map(Span::suspects).collect(),
            reload: workload.reload.map(|reload| reload.open().into()),
            recent_starts: workload.history.into_iter().map(|started| (started, Vec::new())).collect(),
            ..Entry::default()
        };
        (workload.key, entry)
    };
    Ok(serde_json::from_str::<Shard>(text)?.workloads.into_iter().map(entry).collect())
}

fn second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn baseline(since: Timestamp) -> Baseline {
    Baseline::Unlisted(Before { version: 0, date: Some(second(since)) })
}

impl Record {
    fn open(self, source: SourceRef, shared: &mut Shared) -> entry::Record {
        let share =
            |digests: Digests| shared.entry(digests.id).or_insert_with(|| DataVersion::of(digests).into()).clone();
        let data = match (self.digests.map(Digests::from_iter).map(share), self.gone) {
            _ if self.keys.is_empty() => Data::Unread,
            (None, _) => Data::Absent,
            (Some(version), None) => Data::Present(version),
            (Some(version), Some(at)) => {
                Data::Deleted(Deletion { data_version: version, at, baseline: baseline(at) }.into())
            }
        };
        entry::Record { source, consumed: None, keys: self.keys, is_unmatched: false, data, cache: None }
    }
}

impl Span {
    /// The one place where dates from an estimated clock judge pods: nothing else is known of them.
    fn suspects(&self) -> Suspects {
        const SECOND: Duration = Duration::from_secs(1);
        let until = second(self.until);
        let among =
            PodSet { created: self.from.map_or(Timestamp::MIN, second)..later(until, SECOND), ..PodSet::default() };
        // The estimate may have run ahead, so the stamp also clears a pod of the second before.
        let date = until.checked_sub(SECOND).ok();
        Suspects::Unlisted(PendingJudgement { date, among, ..PendingJudgement::undated() }.into())
    }
}

impl Change {
    fn open(self) -> entry::Change {
        let cause = |(source, cause): (SourceRef, Cause)| {
            let span = Span { from: (cause.effect == Effect::Undone).then_some(self.from), until: self.until };
            let cause = entry::Cause {
                certainty: if cause.effect == Effect::Certain { Certainty::Certain } else { Certainty::Doubtful },
                keys: KeySet::all(),
                written: Some(second(self.until)),
                before: cause.before.map(|before| before.open(source.clone(), &mut Shared::new()).data_id()),
                baseline: baseline(self.from),
                suspects: span.suspects(),
                is_delivered: false,
                summary: ChangedSource::named(&source),
                transition: None,
            };
            (source, cause.into())
        };
        entry::Change {
            progress: Progress::default(),
            first: self.first,
            last: self.last.at,
            version: self.last.version,
            causes: self.causes.into_iter().map(cause).collect(),
            delivery: self.carried.map(|at| DeliveringRollout { at, new_template: None }),
        }
    }
}

impl Reload {
    fn open(self) -> entry::Reload {
        let phase = match self.written {
            None => Phase::Stamping { error: self.error },
            Some(written) if self.evicting.is_some() || self.place.ends_with(" eviction") => {
                Phase::Evicting { pods: self.evicting, progress: Progress::new(written.at) }
            }
            Some(_) if self.trouble == Some(Reason::StampRemoved) => Phase::Reverted,
            Some(written) => Phase::Rolling { version: written.version, progress: Progress::new(written.at) },
        };
        let Self { stamp, place, causes, failed_on, changed, started, repeated, trouble, .. } = self;
        let (health, summary) =
            (PriorHealth::WasUnwell, PastReload::new(started, causes.keys().map(ChangedSource::named)));
        entry::Reload {
            stamp,
            place,
            causes,
            failed_on,
            changed,
            started,
            repeated,
            phase,
            trouble,
            health,
            has_unready_try: false,
            summary,
        }
        .stop_clock_if_held()
    }
}
