//! Which parts of the ledger are stored, and which may be written next so that a crash at any point leaves it whole.
//!
//! - Digests are stored before a shard that names them, and deleted only once no stored shard does.
//! - The halves of a shard are stored before the whole is deleted. While it exists it hides them.

use std::collections::{BTreeMap, BTreeSet};

use super::part::{Part, Prefix};
use crate::model::{Digest, Digests};

#[derive(Debug, Default)]
pub(super) struct Layout {
    shards: BTreeMap<Prefix, Shard>,
    /// Shards that were split, and are still to be deleted.
    split: BTreeSet<Prefix>,
    /// Shards that may be stored, hidden ones included.
    may_exist: BTreeSet<Prefix>,
    apart: BTreeMap<Digest, Apart>,
    /// Each with the last edit that its write contains.
    in_flight: BTreeMap<Part, u64>,
    /// Counts edits.
    pub edits: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Shard {
    edited: u64,
    /// The last edit that gave a workload a stamp.
    stamped: u64,
    /// The last edit that is durable; `None` while it has never been stored.
    stored: Option<u64>,
    /// Only the metadata of some source is out of date in it.
    is_behind: bool,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Apart {
    /// `None` for an object that nothing has named.
    digests: Option<Digests>,
    /// The hashes of the workloads that name it.
    users: Vec<u64>,
    is_stored: bool,
    /// The edit that took its last user.
    released: u64,
    bytes: usize,
}

impl Shard {
    fn has_stored(&self, edit: u64) -> bool {
        self.stored >= Some(edit.min(self.edited))
    }
}

impl Layout {
    pub fn found_shard(&mut self, prefix: Prefix, bytes: Option<usize>) {
        self.shards.insert(prefix, Shard { stored: bytes.and(Some(0)), bytes: bytes.unwrap_or(0), ..Shard::default() });
    }

    /// Call this for every stored shard, whether or not it is used.
    pub fn found_object(&mut self, prefix: Prefix) {
        self.may_exist.insert(prefix);
    }

    pub fn found_digests(&mut self, id: Digest, bytes: usize) {
        self.apart.insert(id, Apart { is_stored: true, bytes, ..Apart::default() });
    }

    fn shard_of(&self, hash: u64) -> Prefix {
        self.shards.range(..=Prefix::of(hash)).next_back().map(|(prefix, _)| *prefix).unwrap_or_default()
    }

    /// Notes an edit of the workload with this hash.
    pub fn edit(&mut self, hash: u64) {
        self.edits += 1;
        self.shards.entry(self.shard_of(hash)).or_default().edited = self.edits;
    }

    /// Notes that the last edit gave this workload a stamp.
    pub fn note_stamp(&mut self, hash: u64) {
        self.shards.entry(self.shard_of(hash)).or_default().stamped = self.edits;
    }

    /// Notes an edit that can wait for the shard's next write.
    pub fn edit_lazily(&mut self, hash: u64) {
        self.shards.entry(self.shard_of(hash)).or_default().is_behind = true;
    }

    pub fn catch_up(&mut self) {
        let behind: Vec<Prefix> =
            self.shards.iter().filter(|(_, it)| it.is_behind).map(|(prefix, _)| *prefix).collect();
        for prefix in behind {
            self.rewrite(Part::Shard(prefix));
        }
    }

    pub fn rewrite(&mut self, part: Part) {
        self.edits += 1;
        match part {
            Part::Shard(prefix) => {
                if let Some(shard) = self.shards.get_mut(&prefix) {
                    shard.edited = self.edits;
                }
            }
            Part::Digests(id) => self.mark_unstored(id),
        }
    }

    pub fn mark_unstored(&mut self, id: Digest) {
        if let Some(apart) = self.apart.get_mut(&id) {
            apart.is_stored = false;
        }
    }

    /// Notes that the workload with this hash names these digests. Says whether no other does.
    pub fn name(&mut self, digests: &Digests, hash: u64) -> bool {
        let apart = self.apart.entry(digests.id).or_default();
        apart.digests = Some(digests.clone());
        apart.users.push(hash);
        apart.users.len() == 1
    }

    /// Undoes [`Self::name`], before the edit that drops the name. Says whether no workload names the digests now.
    pub fn release(&mut self, id: Digest, hash: u64) -> bool {
        let Some(apart) = self.apart.get_mut(&id) else { return false };
        apart.users.iter().position(|user| *user == hash).map(|at| apart.users.swap_remove(at));
        apart.released = self.edits + 1;
        apart.users.is_empty()
    }

    pub fn is_named(&self, id: Digest) -> bool {
        self.apart.get(&id).is_some_and(|apart| !apart.users.is_empty())
    }

    fn unstored_digests(&self, prefix: Prefix) -> impl Iterator<Item = Part> {
        let is_needed = move |apart: &Apart| !apart.is_stored && apart.users.iter().any(|user| prefix.covers(*user));
        self.apart.iter().filter(move |(_, apart)| is_needed(apart)).map(|(id, _)| Part::Digests(*id))
    }

    fn unstored_below(&self, whole: Prefix) -> impl Iterator<Item = Prefix> {
        let below = self.shards.range(whole..).take_while(move |(prefix, _)| whole.contains(**prefix));
        below.filter(|(_, shard)| shard.stored.is_none()).map(|(prefix, _)| *prefix)
    }

    /// What has to be written before this edit of this workload is durable.
    pub fn awaited(&self, hash: u64, edit: u64) -> Vec<Part> {
        let own = self.shard_of(hash);
        let mut shards: Vec<Prefix> =
            self.shards.get(&own).filter(|it| !it.has_stored(edit)).map(|_| own).into_iter().collect();
        for whole in self.split.iter().filter(|whole| whole.covers(hash)) {
            shards.extend(self.unstored_below(*whole).chain([*whole]));
        }
        shards.into_iter().flat_map(|prefix| self.unstored_digests(prefix).chain([Part::Shard(prefix)])).collect()
    }

    /// The parts that do not hold every edit up to this one.
    pub fn unstored(&self, edit: u64) -> impl Iterator<Item = Part> {
        let shards = self.shards.iter().filter(move |(_, shard)| !shard.has_stored(edit)).map(|(prefix, _)| prefix);
        shards.chain(&self.split).map(|prefix| Part::Shard(*prefix))
    }

    /// The parts that can be written or deleted now, and whether a stamp may be waiting for each.
    pub fn writable(&self) -> impl Iterator<Item = (Part, bool)> {
        let is_half = |prefix: &Prefix| self.split.iter().any(|whole| whole.contains(*prefix));
        let shards = self
            .shards
            .iter()
            .filter(|(prefix, shard)| !shard.has_stored(u64::MAX) && self.unstored_digests(**prefix).next().is_none());
        // Until the whole is deleted a half is hidden, and splitting it again would put that off for all its neighbours.
        let shards = shards.filter(move |(prefix, shard)| shard.stored.is_none() || !is_half(prefix));
        let shards = shards.map(move |(prefix, shard)| {
            (
                Part::Shard(*prefix),
                shard.stamped > shard.stored.unwrap_or(0) || shard.stored.is_none() && is_half(prefix),
            )
        });
        // Deepest first: until the topmost goes, it hides whatever an earlier attempt left below it.
        let wholes = self.split.iter().filter(|whole| {
            self.unstored_below(**whole).next().is_none()
                && !self.split.iter().any(|other| other != *whole && whole.contains(*other))
        });
        let apart = self.apart.iter().filter_map(|(id, apart)| {
            let is_used = !apart.users.is_empty();
            // Unused digests are deleted only once no stored shard names them.
            let is_due = if is_used { !apart.is_stored } else { self.unstored(apart.released).next().is_none() };
            is_due.then_some((Part::Digests(*id), is_used))
        });
        let all = apart.chain(shards).chain(wholes.map(|whole| (Part::Shard(*whole), true)));
        all.filter(|(part, _)| !self.in_flight.contains_key(part))
    }

    /// Zero for a shard that has never been written.
    pub fn last_bytes(&self, part: Part) -> usize {
        match part {
            Part::Shard(prefix) => self.shards.get(&prefix).map_or(0, |shard| shard.bytes),
            Part::Digests(_) => 0,
        }
    }

    pub fn is_split(&self, prefix: Prefix) -> bool {
        self.split.contains(&prefix)
    }

    /// `None` where they are to be deleted.
    pub fn digests(&self, id: Digest) -> Option<&Digests> {
        self.apart.get(&id).filter(|apart| !apart.users.is_empty())?.digests.as_ref()
    }

    pub fn split(&mut self, whole: Prefix, halves: [Prefix; 2]) {
        let half = Shard { stored: None, bytes: 0, ..self.shards.remove(&whole).unwrap_or_default() };
        self.shards.extend(halves.map(|prefix| (prefix, half)));
        // One large entry splits a shard many levels deep, and its neighbours' stamps wait for each deletion in turn.
        self.split.extend(self.may_exist.get(&whole));
    }

    /// `bytes` is zero for a deletion.
    pub fn begin(&mut self, part: Part, bytes: usize) {
        self.in_flight.insert(part, self.edits);
        match part {
            Part::Shard(prefix) => {
                self.may_exist.insert(prefix);
                self.shards.entry(prefix).and_modify(|shard| (shard.bytes, shard.is_behind) = (bytes, false));
            }
            Part::Digests(id) => _ = self.apart.entry(id).and_modify(|it| (it.bytes, it.is_stored) = (bytes, false)),
        }
    }

    pub fn end<E>(&mut self, part: Part, result: &Result<(), E>) {
        let (Some(edit), Ok(())) = (self.in_flight.remove(&part), result) else { return };
        match part {
            Part::Shard(prefix) => {
                if self.split.remove(&prefix) {
                    self.may_exist.remove(&prefix);
                }
                self.shards.entry(prefix).and_modify(|shard| shard.stored = Some(edit));
            }
            Part::Digests(id) => {
                self.apart.entry(id).and_modify(|apart| apart.is_stored = apart.bytes > 0);
                self.apart.retain(|other, apart| *other != id || apart.is_stored || !apart.users.is_empty());
            }
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// The objects that should exist, and their bytes.
    pub fn stored(&self) -> impl Iterator<Item = (Part, usize)> {
        let shards = self.shards.iter().filter(|(_, shard)| shard.stored.is_some());
        let apart = self.apart.iter().filter(|(_, apart)| apart.is_stored);
        let shards = shards.map(|(prefix, shard)| (Part::Shard(*prefix), shard.bytes));
        shards.chain(apart.map(|(id, apart)| (Part::Digests(*id), apart.bytes)))
    }
}
