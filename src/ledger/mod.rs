//! The ledger in memory, and what must be stored to make it durable. It does no I/O itself.

mod entry;
mod format1;
mod format2;
mod history;
mod layout;
mod open;
mod part;
mod rotation;
#[cfg(test)]
mod tests;
mod transition;

use std::{collections::BTreeMap, sync::Arc};

pub use entry::{
    Cause, Certainty, Change, Data, Deletion, DeliveringRollout, Entry, OldCertificate, Phase, PriorHealth, Record,
    Reload,
};
pub use format2::{FORMAT, stored_bytes};
pub use history::{ChangedSource, KeyNames, MOST_RELOADS, PastReload, ReloadResult};
use layout::Layout;
pub use open::{Damage, NewerFormat, newer_format};
pub use part::{Part, Prefix};
pub use rotation::{RotatedSource, Rotation};
pub use transition::{ChangedKey, Transition};

use crate::{
    evidence::TrialRecord,
    index::DataVersion,
    model::{Digests, GroupKind, Key, ObjectKey, Reason, Status},
};

/// Far below the 1 MiB limit of a ConfigMap, since every stamp waits for its shard to be written.
const SHARD_BYTES: usize = 96 * 1024;
/// The size limit of a shard with one workload, and of one source's digests.
const MOST_BYTES: usize = 900 * 1024;
const MOST_NAMESPACE_BYTES: usize = 32 << 20;

#[derive(Debug)]
pub struct Ledger {
    key: Key,
    rows: BTreeMap<ObjectKey, Box<Row>>,
    layout: Layout,
    damage: Vec<(Part, Damage)>,
    bytes_by_namespace: BTreeMap<Arc<str>, usize>,
}

#[derive(Debug)]
struct Row {
    hash: u64,
    entry: Entry,
    /// The edit that gave it its stamp.
    stamped: u64,
    /// The size of a shard that holds nothing but this entry.
    bytes: usize,
}

/// One request. Those under way at one time do not depend on each other.
#[derive(Debug)]
pub struct Store {
    pub part: Part,
    /// `None` deletes it.
    pub text: Option<String>,
}

fn apart(entry: &Entry) -> impl Iterator<Item = &Digests> {
    let in_transit = entry.transitions().flat_map(|transition| [&transition.from, &transition.to]);
    let all = entry.data_versions().map(|version| &version.digests).chain(in_transit);
    all.filter(|digests| format2::is_stored_apart(digests))
}

/// The name under which a namespace's trial is stored among its workloads.
fn trial_key(namespace: &str) -> ObjectKey {
    ObjectKey::new(&GroupKind::new("operator-reloader.io", "Trial"), namespace, "trial")
}

impl Ledger {
    pub fn empty(key: Key) -> Self {
        Self::open(key, &BTreeMap::new()).expect("no shard, so no newer one")
    }

    pub fn open(key: Key, stored: &BTreeMap<Part, String>) -> Result<Self, NewerFormat> {
        let opened = open::open(key.id(), stored)?;
        let (rows, bytes_by_namespace) = Default::default();
        let mut ledger = Self { key, rows, layout: opened.layout, damage: opened.damage, bytes_by_namespace };
        for (key, entry) in opened.entries {
            let bytes = ledger.measure(&key, &entry);
            ledger.replace(&key, Some(Row { hash: part::hash(&key), entry, stamped: 0, bytes }));
        }
        Ok(ledger)
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The parts that could not be used when it was opened.
    pub fn damage(&self) -> &[(Part, Damage)] {
        &self.damage
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Entry> {
        self.rows.get(key).map(|row| &row.entry)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&ObjectKey, &Entry)> {
        self.rows.iter().map(|(key, row)| (key, &row.entry)).filter(|(_, entry)| entry.trial.is_none())
    }

    pub fn trial_records(&self) -> impl Iterator<Item = (&Arc<str>, &TrialRecord)> {
        self.rows.iter().filter_map(|(key, row)| Some((&key.namespace, row.entry.trial.as_deref()?)))
    }

    /// A record that is past a limit stays in memory only.
    pub fn put_trial_record(&mut self, namespace: &str, record: &TrialRecord) {
        if record.is_empty() {
            return self.remove(&trial_key(namespace));
        }
        let _ =
            self.put(vec![(&trial_key(namespace), Entry { trial: Some(record.clone().into()), ..Entry::default() })]);
    }

    pub fn entries_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a ObjectKey, &'a Entry)> {
        let rows = self.rows.range(ObjectKey::new(&GroupKind::new("", ""), namespace, "")..);
        rows.take_while(move |(key, _)| *key.namespace == *namespace).map(|(key, row)| (key, &row.entry))
    }

    /// Takes all of the entries or, past a limit, none. Says whether any has a new stamp, which waits to be stored.
    pub fn put(&mut self, entries: Vec<(&ObjectKey, Entry)>) -> Result<bool, Status> {
        let size = |(key, entry): &(&ObjectKey, Entry)| {
            (self.get(key) != Some(entry)).then(|| self.check(key, entry)).transpose()
        };
        let sizes: Vec<Option<usize>> = entries.iter().map(size).collect::<Result<_, _>>()?;
        let mut has_new_stamp = false;
        for ((key, entry), bytes) in entries.into_iter().zip(sizes) {
            match bytes {
                Some(bytes) => has_new_stamp |= self.edit(key, entry, bytes),
                None => self.refresh(key, entry),
            }
        }
        Ok(has_new_stamp)
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        if let Some(hash) = self.rows.get(key).map(|row| row.hash) {
            self.replace(key, None);
            self.layout.edit(hash);
        }
    }

    fn measure(&self, key: &ObjectKey, entry: &Entry) -> usize {
        format2::encode(self.key.id(), [(key, entry)].into_iter()).len()
    }

    fn check(&self, key: &ObjectKey, entry: &Entry) -> Result<usize, Status> {
        let (bytes, old) = (self.measure(key, entry), self.rows.get(key).map_or(0, |row| row.bytes));
        let unnamed = || apart(entry).filter(|digests| !self.layout.is_named(digests.id)).map(stored_bytes);
        let replaced: usize = self.get(key).into_iter().flat_map(apart).map(stored_bytes).sum();
        let growth = (bytes + unnamed().sum::<usize>().saturating_sub(replaced)).saturating_sub(old);
        let in_namespace = self.bytes_by_namespace.get(&key.namespace).copied().unwrap_or(0);
        let limit = if unnamed().chain([bytes]).any(|bytes| bytes > MOST_BYTES) {
            format!("{} KiB of stored state, the limit for one workload or source", MOST_BYTES >> 10)
        } else if growth > 0 && in_namespace + growth > MOST_NAMESPACE_BYTES {
            format!("is left of the {} MiB of stored state that one namespace may use", MOST_NAMESPACE_BYTES >> 20)
        } else {
            return Ok(bytes);
        };
        let remedy = "track fewer sources, or narrow their keys with the keys annotation";
        Err(Status::new(Reason::LimitExceeded, format!("{} needs more than {limit}; {remedy}", key.short())))
    }

    fn edit(&mut self, key: &ObjectKey, entry: Entry, bytes: usize) -> bool {
        let old = self.rows.get(key);
        let stamp = |entry: &Entry| entry.reload.as_ref().map(|reload| (reload.stamp.clone(), reload.started));
        let is_stamp = entry.reload.is_some() && old.and_then(|old| stamp(&old.entry)) != stamp(&entry);
        let (hash, stamped) = old.map_or_else(|| (part::hash(key), 0), |old| (old.hash, old.stamped));
        let stamped = if is_stamp { self.layout.edits + 1 } else { stamped };
        self.replace(key, Some(Row { hash, entry, stamped, bytes }));
        self.layout.edit(hash);
        if is_stamp {
            self.layout.note_stamp(hash);
        }
        is_stamp
    }

    /// An equal entry may still know its sources at newer resource versions.
    fn refresh(&mut self, key: &ObjectKey, entry: Entry) {
        let Some(mut row) = self.rows.remove(key) else { return };
        let metadata = |version: &Arc<DataVersion>| (version.resource_version, version.expires);
        if !row.entry.data_versions().map(metadata).eq(entry.data_versions().map(metadata)) {
            self.layout.edit_lazily(row.hash);
        }
        row.entry = entry;
        // This is the index's key, so the copy that was read with the ledger is freed.
        self.rows.insert(key.clone(), row);
    }

    fn replace(&mut self, key: &ObjectKey, row: Option<Row>) {
        let mut bytes = self.bytes_by_namespace.remove(&key.namespace).unwrap_or(0);
        if let Some(row) = &row {
            let first = apart(&row.entry).filter(|digests| self.layout.name(digests, row.hash));
            bytes += row.bytes + first.map(stored_bytes).sum::<usize>();
        }
        let old = match row {
            Some(row) => self.rows.insert(key.clone(), row.into()),
            None => self.rows.remove(key),
        };
        if let Some(old) = old {
            let last = apart(&old.entry).filter(|digests| self.layout.release(digests.id, old.hash));
            bytes = bytes.saturating_sub(old.bytes + last.map(stored_bytes).sum::<usize>());
        }
        if bytes > 0 {
            self.bytes_by_namespace.insert(key.namespace.clone(), bytes);
        }
    }

    /// A stamp may be sent only once nothing is left here, so that a crash repeats the same value.
    pub fn awaited_by_stamp(&self, key: &ObjectKey) -> Vec<Part> {
        self.rows.get(key).map(|row| self.layout.awaited(row.hash, row.stamped)).unwrap_or_default()
    }

    pub fn edits(&self) -> u64 {
        self.layout.edits
    }

    /// The parts that do not hold every edit up to this one.
    pub fn unstored(&self, edit: u64) -> impl Iterator<Item = Part> {
        self.layout.unstored(edit)
    }

    /// The objects that should exist, and their bytes.
    pub fn stored(&self) -> impl Iterator<Item = (Part, usize)> {
        self.layout.stored()
    }

    /// The parts that can be stored now, and whether a stamp may be waiting for each.
    pub fn writable(&self) -> impl Iterator<Item = (Part, bool)> {
        self.layout.writable()
    }

    pub fn last_bytes(&self, part: Part) -> usize {
        self.layout.last_bytes(part)
    }

    pub fn stores_in_flight(&self) -> usize {
        self.layout.in_flight()
    }

    /// Marks a part to be stored again, after someone else has deleted or edited it.
    pub fn rewrite(&mut self, part: Part) {
        self.layout.rewrite(part);
    }

    /// Makes even the edits of sources' metadata due, which spares the next leader those reads.
    pub fn catch_up(&mut self) {
        self.layout.catch_up();
    }

    /// Encodes a part that is [`Self::writable`]. `None` if it was split instead, which makes its halves writable.
    pub fn begin_store(&mut self, part: Part) -> Option<Store> {
        let text = match part {
            Part::Digests(id) => self.layout.digests(id).map(format2::encode_digests),
            Part::Shard(prefix) if self.layout.is_split(prefix) => None,
            Part::Shard(prefix) => Some(self.encode_or_split(prefix)?),
        };
        self.layout.begin(part, text.as_ref().map_or(0, String::len));
        Some(Store { part, text })
    }

    /// The text of a shard, unless it is too large and can be split.
    fn encode_or_split(&mut self, prefix: Prefix) -> Option<String> {
        let rows = || self.rows.iter().filter(|(_, row)| prefix.covers(row.hash));
        let encode = || format2::encode(self.key.id(), rows().map(|(key, row)| (key, &row.entry)));
        let halves = match prefix.halves() {
            Some(halves) if rows().count() > 1 => halves,
            _ => return Some(encode()),
        };
        // Sharing versions saves only so much, and a text that is sure to be split need not be made.
        let sizes = || rows().map(|(_, row)| row.bytes);
        if sizes().sum::<usize>() <= 3 * SHARD_BYTES && sizes().all(|bytes| bytes <= SHARD_BYTES) {
            let text = encode();
            if text.len() <= SHARD_BYTES {
                return Some(text);
            }
        }
        self.layout.split(prefix, halves);
        None
    }

    pub fn end_store<E>(&mut self, part: Part, result: &Result<(), E>) {
        self.layout.end(part, result);
    }
}
