//! From the text of a shard to entries.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::stored;
use crate::{
    config::annotation::{Annotations, KeySet},
    evidence::Progress,
    index::{DataVersion, Use},
    ledger::{
        entry::{
            Cause, Certainty, Change, Data, Deletion, DeliveringRollout, Entry, OldCertificate, Phase, PriorHealth,
            Record, Reload,
        },
        history::{ChangedSource, PastReload},
        transition::Transition,
    },
    model::{Digest, Digests, GroupKind, ObjectKey, Reason, SourceRef},
};

/// A shard's table of versions, with `None` for each whose digests are gone.
type Versions = [Option<Arc<DataVersion>>];

/// Gives the entries, and how many others could not be read. `apart` gives the digests that are an object of their
/// own. A workload that cannot be read costs only its own entry, and digests that are gone only their own record.
pub fn decode(
    text: &str,
    mut apart: impl FnMut(Digest) -> Option<Digests>,
) -> serde_json::Result<(Vec<(ObjectKey, Entry)>, usize)> {
    let shard: stored::Shard<&RawValue> = serde_json::from_str(text)?;
    let versions: Vec<Option<Arc<DataVersion>>> =
        shard.versions.into_iter().map(|its| version(its, &mut apart)).collect();
    let workloads = shard.workloads.iter().filter_map(|text| serde_json::from_str(text.get()).ok());
    let entries: Vec<_> = workloads.map(|stored| workload(stored, &versions)).collect();
    let unreadable = shard.workloads.len() - entries.len();
    Ok((entries, unreadable))
}

pub fn decode_digests(text: &str) -> Option<Digests> {
    serde_json::from_str::<stored::Digests>(text).ok().map(|stored| stored.digests.into_iter().collect())
}

fn version(stored: stored::Version, apart: impl FnOnce(Digest) -> Option<Digests>) -> Option<Arc<DataVersion>> {
    let date = |second| Timestamp::from_second(second).ok();
    Some(Arc::new(DataVersion {
        uid: stored.uid,
        immutable: stored.immutable,
        synced: stored.synced,
        digests: stored.apart.map_or_else(|| Some(stored.digests.into_iter().collect()), apart)?,
        resource_version: stored.resource_version,
        created: date(stored.created)?,
        written: stored.written.and_then(date),
        expires: stored.expires,
    }))
}

fn keys(place: stored::Keys, sets: &[KeySet]) -> KeySet {
    place.checked_sub(1).and_then(|at| sets.get(at)).cloned().unwrap_or_else(KeySet::all)
}

/// `None` for a kind of source that only a later version knows.
fn record(source: &str, stored: stored::Record, sets: &[KeySet], versions: &Versions) -> Option<Record> {
    let data = match (stored.version.and_then(|at| versions.get(at)?.clone()), stored.deleted) {
        (Some(version), None) => Data::Present(version),
        (Some(data_version), Some((at, baseline))) => {
            Data::Deleted(Deletion { data_version, at, baseline: baseline.into() }.into())
        }
        (None, _) if stored.absent => Data::Absent,
        (None, _) => Data::Unread,
    };
    Some(Record {
        source: source.parse().ok()?,
        consumed: stored.consumed.map(|consumed| keys(consumed, sets)),
        keys: keys(stored.keys, sets),
        is_unmatched: stored.unmatched,
        data,
        cache: stored.cache.map(|cache| Box::new(cache.into())),
    })
}

fn workload(stored: stored::Workload, versions: &Versions) -> (ObjectKey, Entry) {
    let sets = &stored.keys;
    let mut records: Vec<Record> =
        stored.sources.into_iter().filter_map(|(source, its)| record(&source, its, sets, versions)).collect();
    records.sort_by(|a, b| a.source.cmp(&b.source));
    records.shrink_to_fit();
    let certificate =
        |(source, expires, pods): (_, _, stored::Suspects)| OldCertificate { source, expires, pods: pods.into() };
    let injected = |(source, used): (_, stored::Injected)| Use {
        source,
        keys: keys(used.keys, sets),
        required: used.required,
        required_keys: used.required_keys.map(|place| keys(place, sets)).unwrap_or_default(),
        is_read_once: used.read_once,
    };
    let entry = Entry {
        uid: stored.uid,
        adopts: stored.adopts,
        records,
        patterns: stored.patterns,
        has_gaps: stored.unrecorded_date.is_some() || stored.unrecorded_version.is_some(),
        injected: stored.injected.into_iter().map(injected).collect(),
        unverified: stored.unverified.into_iter().map(|(source, pods)| (source, pods.into())).collect(),
        annotations: stored.annotations.into_iter().map(|(object, pairs)| (object, Annotations::of(pairs))).collect(),
        change: stored.change.map(|its| change(its, sets, versions).into()),
        reload: stored.reload.map(|its| reload(its).into()),
        suspects: stored.suspects.into_iter().map(Into::into).collect(),
        certificates: stored.certificates.into_iter().map(certificate).collect(),
        stage: stored.stage,
        is_stage_by_policy: stored.stage_by_policy,
        reverted_at: stored.reverted_at,
        history: stored.reloads,
        rotations: stored.rotations,
        lost: stored.lost,
        recent_starts: stored.history,
        self_writes: stored.echoes.into_iter().map(|(source, self_write)| (source, self_write.into())).collect(),
        reloading: stored
            .reloading
            .into_iter()
            .filter_map(|(source, its)| Some((source, transition(its, sets, versions)?)))
            .collect(),
        kept_turn: stored.kept_turn,
        trial: stored.trial,
    };
    (ObjectKey::new(&GroupKind::new(&stored.group, &stored.kind), &stored.namespace, &stored.name), entry)
}

fn transition(stored: stored::Transition, sets: &[KeySet], versions: &Versions) -> Option<Transition> {
    let digests = |place: usize| Some(versions.get(place)?.as_ref()?.digests.clone());
    Some(Transition {
        from: digests(stored.from)?,
        to: digests(stored.to)?,
        keys: keys(stored.keys, sets),
        release: stored.release,
    })
}

fn change(stored: stored::Change, sets: &[KeySet], versions: &Versions) -> Change {
    let cause = |source: &SourceRef, cause: stored::Cause| Cause {
        // To whoever reads it here, it did not happen live.
        certainty: if cause.certain { Certainty::Certain } else { Certainty::Doubtful },
        keys: keys(cause.keys, sets),
        written: cause.written,
        before: cause.before,
        baseline: cause.baseline.into(),
        suspects: cause.suspects.into(),
        is_delivered: cause.delivered,
        summary: cause.summary.unwrap_or_else(|| ChangedSource::named(source)),
        transition: cause.transition.and_then(|its| transition(its, sets, versions)),
    };
    let stored::Change { first, last, version, causes, carried, new_template, progressed, best } = stored;
    let causes: BTreeMap<_, _> =
        causes.into_iter().map(|(source, its)| (source.clone(), cause(&source, its).into())).collect();
    let delivery = carried.map(|at| DeliveringRollout { at, new_template });
    Change { first, last, version, causes, delivery, progress: Progress { best, ..Progress::new(progressed) } }
}

fn reload(stored: stored::Reload) -> Reload {
    let progress = Progress { best: stored.best, ..Progress::new(stored.progressed.unwrap_or(stored.started)) };
    let phase = match &*stored.phase {
        "Stamping" => Phase::Stamping { error: stored.error },
        "Evicting" => Phase::Evicting { pods: stored.pods, progress },
        "Reverted" => Phase::Reverted,
        // Also for a later version's phase: it restarts nothing, and asks the pods.
        _ => Phase::Rolling { version: stored.version, progress },
    };
    let trouble = Reason::ALL.iter().copied().find(|reason| Some(reason.to_string()) == stored.trouble);
    let health = if stored.crashed {
        PriorHealth::HasCrashed
    } else if stored.healthy {
        PriorHealth::WasHealthy
    } else {
        PriorHealth::WasUnwell
    };
    let stored::Reload { stamp, place, causes, failed_on, changed, started, repeated, summary, .. } = stored;
    let summary = summary.unwrap_or_else(|| PastReload::new(started, causes.keys().map(ChangedSource::named)));
    let has_unready_try = stored.unready_try;
    Reload {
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
        has_unready_try,
        summary,
    }
    .stop_clock_if_held()
}
