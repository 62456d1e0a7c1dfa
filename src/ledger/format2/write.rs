//! From entries to the text of a shard.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::value::{RawValue, to_raw_value};

use super::{FORMAT, SCHEME, is_stored_apart, stored};
use crate::{
    config::annotation::KeySet,
    index::{DataVersion, Use},
    ledger::{
        entry::{Cause, Certainty, Change, Data, Entry, Phase, PriorHealth, Record, Reload},
        transition::Transition,
    },
    model::{Digest, Digests, ObjectKey},
};

const TEXT_KEYS: &str = "every map in the ledger has text keys";

/// Gives each distinct value one place.
struct Table<K, V> {
    places: BTreeMap<K, usize>,
    values: Vec<V>,
}

impl<K: Ord, V> Table<K, V> {
    fn new() -> Self {
        Self { places: BTreeMap::new(), values: Vec::new() }
    }

    fn place(&mut self, id: K, value: impl FnOnce() -> V) -> usize {
        *self.places.entry(id).or_insert_with(|| {
            self.values.push(value());
            self.values.len() - 1
        })
    }
}

type Versions = Table<(Digest, Option<Digest>, bool), stored::Version>;
type KeySets = Table<KeySet, KeySet>;

pub fn encode<'a>(key: Digest, entries: impl Iterator<Item = (&'a ObjectKey, &'a Entry)>) -> String {
    let mut versions = Versions::new();
    let text = |(key, entry)| to_raw_value(&workload(key, entry, &mut versions)).expect(TEXT_KEYS);
    let workloads: Vec<Box<RawValue>> = entries.map(text).collect();
    let shard = stored::Shard { format: FORMAT, key, digest: SCHEME.into(), versions: versions.values, workloads };
    serde_json::to_string(&shard).expect(TEXT_KEYS)
}

pub fn encode_digests(digests: &Digests) -> String {
    serde_json::to_string(&stored::Digests { format: FORMAT, digests: by_key(digests) }).expect(TEXT_KEYS)
}

fn by_key(digests: &Digests) -> stored::ByKey {
    digests.iter().map(|(key, digest)| (key.into(), digest)).collect()
}

fn version(version: &DataVersion) -> stored::Version {
    let apart = is_stored_apart(&version.digests).then_some(version.digests.id);
    stored::Version {
        uid: version.uid,
        immutable: version.immutable,
        synced: version.synced,
        resource_version: version.resource_version,
        created: version.created.as_second(),
        written: version.written.map(Timestamp::as_second),
        expires: version.expires,
        digests: if apart.is_some() { stored::ByKey::new() } else { by_key(&version.digests) },
        apart,
    }
}

fn keys(keys: &KeySet, sets: &mut KeySets) -> stored::Keys {
    if keys.is_all() { 0 } else { sets.place(keys.clone(), || keys.clone()) + 1 }
}

fn workload(key: &ObjectKey, entry: &Entry, versions: &mut Versions) -> stored::Workload {
    let mut sets = KeySets::new();
    let sources = entry.records.iter().map(|its| (its.source.to_string(), record(its, &mut sets, versions))).collect();
    let annotations = entry.annotations.iter().map(|(object, annotations)| {
        (object.clone(), annotations.iter().map(|(key, value)| (key.into(), value.into())).collect())
    });
    stored::Workload {
        namespace: key.namespace.to_string(),
        group: key.kind.group.to_string(),
        kind: key.kind.kind.to_string(),
        name: key.name.to_string(),
        uid: entry.uid,
        adopts: entry.adopts,
        sources,
        patterns: entry.patterns.clone(),
        unrecorded_date: None,
        unrecorded_version: entry.has_gaps.then_some(0),
        injected: entry.injected.iter().map(|used| (used.source.clone(), injected(used, &mut sets))).collect(),
        unverified: entry.unverified.iter().map(|(source, pods)| (source.clone(), pods.clone().into())).collect(),
        annotations: annotations.collect(),
        change: entry.change.as_deref().map(|its| change(its.clone(), &mut sets, versions)),
        reload: entry.reload.as_deref().cloned().map(reload),
        suspects: entry.suspects.iter().cloned().map(Into::into).collect(),
        certificates: entry.certificates.iter().cloned().map(|it| (it.source, it.expires, it.pods.into())).collect(),
        stage: entry.stage,
        stage_by_policy: entry.is_stage_by_policy,
        reverted_at: entry.reverted_at.clone(),
        reloads: entry.history.clone(),
        rotations: entry.rotations.clone(),
        lost: entry.lost.clone(),
        history: entry.recent_starts.clone(),
        echoes: entry.self_writes.iter().map(|(source, self_write)| (source.clone(), (*self_write).into())).collect(),
        reloading: entry
            .reloading
            .iter()
            .map(|(source, its)| (source.clone(), transition(its, &mut sets, versions)))
            .collect(),
        kept_turn: entry.kept_turn.clone(),
        trial: entry.trial.clone(),
        keys: sets.values,
    }
}

fn injected(used: &Use, sets: &mut KeySets) -> stored::Injected {
    stored::Injected {
        keys: keys(&used.keys, sets),
        required: used.required,
        required_keys: (!used.required_keys.is_empty()).then(|| keys(&used.required_keys, sets)),
        read_once: used.is_read_once,
    }
}

fn record(record: &Record, sets: &mut KeySets, versions: &mut Versions) -> stored::Record {
    stored::Record {
        consumed: record.consumed.as_ref().map(|consumed| keys(consumed, sets)),
        keys: keys(&record.keys, sets),
        version: record.data_version().map(|its| versions.place(its.id(), || version(its))),
        absent: record.data == Data::Absent,
        unmatched: record.is_unmatched,
        deleted: if let Data::Deleted(it) = &record.data { Some((it.at, it.baseline.clone().into())) } else { None },
        cache: record.cache.as_deref().cloned().map(Into::into),
    }
}

fn transition(transition: &Transition, sets: &mut KeySets, versions: &mut Versions) -> stored::Transition {
    let [from, to] = [&transition.from, &transition.to].map(|digests| {
        let bare = DataVersion::of(digests.clone());
        versions.place(bare.id(), || version(&bare))
    });
    stored::Transition { from, to, keys: keys(&transition.keys, sets), release: transition.release }
}

fn change(change: Change, sets: &mut KeySets, versions: &mut Versions) -> stored::Change {
    let Change { first, last, version, causes, delivery, progress } = change;
    let mut cause = |cause: Cause| stored::Cause {
        certain: cause.certainty != Certainty::Doubtful,
        keys: keys(&cause.keys, sets),
        written: cause.written,
        before: cause.before,
        baseline: cause.baseline.into(),
        suspects: cause.suspects.into(),
        delivered: cause.is_delivered,
        summary: Some(cause.summary),
        transition: cause.transition.map(|its| transition(&its, sets, versions)),
    };
    let causes = causes.into_iter().map(|(source, its)| (source, cause(*its))).collect();
    let (carried, new_template) = (delivery.map(|it| it.at), delivery.and_then(|it| it.new_template));
    stored::Change { first, last, version, causes, carried, new_template, progressed: progress.at, best: progress.best }
}

fn reload(reload: Reload) -> stored::Reload {
    let (phase, error, version, pods, progress) = match reload.phase {
        Phase::Stamping { error } => ("Stamping", error, 0, None, None),
        Phase::Rolling { version, progress } => ("Rolling", None, version, None, Some(progress)),
        Phase::Evicting { pods, progress } => ("Evicting", None, 0, pods, Some(progress)),
        Phase::Reverted => ("Reverted", None, 0, None, None),
    };
    let Reload { stamp, place, causes, failed_on, changed, started, repeated, trouble, health, summary, .. } = reload;
    stored::Reload {
        stamp,
        place,
        causes,
        failed_on,
        changed,
        started,
        repeated,
        phase: phase.into(),
        error,
        version,
        pods,
        progressed: progress.map(|progress| progress.at),
        best: progress.and_then(|progress| progress.best),
        trouble: trouble.map(|reason| reason.to_string()),
        healthy: health != PriorHealth::WasUnwell,
        crashed: health == PriorHealth::HasCrashed,
        unready_try: reload.has_unready_try,
        summary: Some(summary),
    }
}
