//! The ledger in memory, and what must be stored to make it durable. It does no I/O itself.

mod digest;
mod entry;
mod shard;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use digest::{Digest, Digests, Key};
pub use entry::{Cause, Change, Effect, Entry, Record, Reload, Span};
use shard::Unusable;
pub use shard::{FORMAT, Prefix, newer_format};

use crate::model::ObjectKey;

/// Far below the 1 MiB limit of a ConfigMap, since every stamp waits for its shard to be written.
const SHARD_BYTES: usize = 96 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("is in ledger format {format}, and this version reads only up to {FORMAT}")]
pub struct NewerFormat {
    pub prefix: Prefix,
    pub format: u64,
}

#[derive(Debug)]
pub struct Ledger {
    key: Key,
    rows: BTreeMap<ObjectKey, Row>,
    /// The workloads with a reload under way.
    open: BTreeSet<ObjectKey>,
    shards: BTreeMap<Prefix, Shard>,
    /// Shards that were split. While one is stored it hides its halves, which makes a split atomic.
    split: BTreeSet<Prefix>,
    lost: Vec<(Prefix, Loss)>,
    /// Counts edits; `stored` is the last one that is durable.
    edits: u64,
    stored: u64,
}

#[derive(Debug)]
struct Row {
    hash: u64,
    entry: Entry,
    /// The edit that gave it its stamp.
    stamped: u64,
}

#[derive(Debug, Default)]
struct Shard {
    edited: u64,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Missing,
    Corrupt,
    OtherKey,
}

/// Every write must succeed before the deletes, which go in order.
#[derive(Debug)]
pub struct Flush {
    pub writes: Vec<(Prefix, String)>,
    pub deletes: Vec<Prefix>,
    pub edits: u64,
}

impl Ledger {
    pub fn empty(key: Key) -> Self {
        Self::open(key, &BTreeMap::new()).expect("no shard, so no newer one")
    }

    pub fn open(key: Key, stored: &BTreeMap<Prefix, String>) -> Result<Self, NewerFormat> {
        let (rows, open, shards, split) = Default::default();
        let mut ledger = Self { key, rows, open, shards, split, lost: Vec::new(), edits: 0, stored: 0 };
        let mut pending = vec![Prefix::default()];
        while let Some(prefix) = pending.pop() {
            match (stored.get(&prefix), prefix.halves()) {
                (Some(text), _) => ledger.load(prefix, text)?,
                (None, Some(halves)) if stored.keys().any(|other| prefix.contains(other)) => pending.extend(halves),
                (None, _) => ledger.lose(prefix, Loss::Missing),
            }
        }
        Ok(ledger)
    }

    fn load(&mut self, prefix: Prefix, text: &str) -> Result<(), NewerFormat> {
        match shard::decode(self.key.id(), text) {
            Ok(entries) => {
                for (key, entry) in entries {
                    self.open.extend(entry.reload.is_some().then(|| key.clone()));
                    self.rows.insert(key.clone(), Row { hash: shard::hash(&key), entry, stamped: 0 });
                }
                self.shards.insert(prefix, Shard { edited: 0, bytes: text.len() });
            }
            Err(Unusable::Newer(format)) => return Err(NewerFormat { prefix, format }),
            Err(Unusable::OtherKey) => self.lose(prefix, Loss::OtherKey),
            Err(Unusable::Corrupt) => self.lose(prefix, Loss::Corrupt),
        }
        Ok(())
    }

    fn lose(&mut self, prefix: Prefix, loss: Loss) {
        self.edits += 1;
        self.shards.insert(prefix.clone(), Shard { edited: self.edits, bytes: 0 });
        self.lost.push((prefix, loss));
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The shards that could not be used when it was opened.
    pub fn losses(&self) -> &[(Prefix, Loss)] {
        &self.lost
    }

    /// Whether this workload's entry, if it had one, was lost.
    pub fn has_lost(&self, key: &ObjectKey) -> bool {
        self.lost.iter().any(|(prefix, _)| prefix.covers(shard::hash(key)))
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Entry> {
        self.rows.get(key).map(|row| &row.entry)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &ObjectKey> {
        self.rows.keys()
    }

    pub fn reloads(&self) -> impl Iterator<Item = (&ObjectKey, &Reload)> {
        self.open.iter().filter_map(|key| Some((key, self.get(key)?.reload.as_deref()?)))
    }

    /// Says whether the entry has a new stamp, which is waiting to be stored.
    pub fn put(&mut self, key: &ObjectKey, entry: Entry) -> bool {
        let old = self.rows.get(key);
        if old.is_some_and(|old| old.entry == entry) {
            return false;
        }
        let stamp = |entry: &Entry| entry.reload.as_ref().map(|reload| (reload.stamp.clone(), reload.started));
        let new_stamp = entry.reload.is_some() && old.and_then(|old| stamp(&old.entry)) != stamp(&entry);
        let (hash, stamped) = old.map_or_else(|| (shard::hash(key), 0), |old| (old.hash, old.stamped));
        self.touch(hash);
        if entry.reload.is_some() {
            self.open.insert(key.clone());
        } else {
            self.open.remove(key);
        }
        self.rows.insert(key.clone(), Row { hash, entry, stamped: if new_stamp { self.edits } else { stamped } });
        new_stamp
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        if let Some(row) = self.rows.remove(key) {
            self.open.remove(key);
            self.touch(row.hash);
        }
    }

    fn touch(&mut self, hash: u64) {
        self.edits += 1;
        if let Some((_, shard)) = self.shards.iter_mut().find(|(prefix, _)| prefix.covers(hash)) {
            shard.edited = self.edits;
        }
    }

    /// A stamp may be sent only once this holds, so that a crash repeats the same value.
    pub fn has_stored_stamp(&self, key: &ObjectKey) -> bool {
        self.rows.get(key).is_some_and(|row| row.stamped <= self.stored)
    }

    pub fn edits(&self) -> u64 {
        self.edits
    }

    pub fn has_stored(&self, edits: u64) -> bool {
        edits <= self.stored
    }

    pub fn unstored_shards(&self) -> usize {
        self.shards.values().filter(|shard| shard.edited > self.stored).count()
    }

    /// The number of shards, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.shards.len(), self.shards.values().map(|shard| shard.bytes).sum())
    }

    /// What to store now. Only one flush may be under way at a time.
    pub fn flush(&mut self) -> Flush {
        let unstored = self.shards.iter().filter(|(_, shard)| shard.edited > self.stored);
        let mut pending: Vec<Prefix> = unstored.map(|(prefix, _)| prefix.clone()).collect();
        let mut writes = Vec::new();
        while let Some(prefix) = pending.pop() {
            let rows = self.rows.iter().filter(|(_, row)| prefix.covers(row.hash));
            let text = shard::encode(self.key.id(), rows.clone().map(|(key, row)| (key, &row.entry)));
            match prefix.halves().filter(|_| text.len() > SHARD_BYTES && rows.count() > 1) {
                Some(halves) => {
                    self.shards.remove(&prefix);
                    self.split.insert(prefix);
                    pending.extend(halves);
                }
                None => {
                    self.shards.insert(prefix.clone(), Shard { edited: self.edits, bytes: text.len() });
                    writes.push((prefix, text));
                }
            }
        }
        // Deepest first: until the topmost goes, it hides whatever an earlier attempt left below it.
        Flush { writes, deletes: self.split.iter().rev().cloned().collect(), edits: self.edits }
    }

    pub fn flushed(&mut self, edits: u64) {
        self.stored = edits;
        self.split.clear();
    }
}
