//! When each part of the ledger is stored. A part that is refused holds back only the workloads in it.

mod batching;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use self::batching::Batching;
use super::messages::Refusal;
use crate::{
    ledger::{Ledger, Part, Store},
    model::{ObjectKey, later},
};

/// Edits that no stamp waits for gather for longer, the more bytes they would have rewritten.
const GATHER: Duration = Duration::from_millis(100);
const LEISURE_BYTES_A_SECOND: f64 = 64.0 * 1024.0;
const LONGEST_GATHER: Duration = Duration::from_secs(45);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Requests at once, and how many of them may be ones that no stamp waits for.
const AT_ONCE: usize = 16;
const AT_LEISURE: usize = 2;
/// The most that one step encodes, since encoding blocks the only thread.
const BYTES_A_STEP: usize = 128 * 1024;
/// Operators delete and recreate StatefulSets, and the pods live on.
const KEEP_ABSENT: Duration = Duration::from_secs(600);

pub(super) struct Storage {
    pub ledger: Ledger,
    gathering_since: Option<Timestamp>,
    gathering_until: Option<Timestamp>,
    /// The parts whose edits have gathered long enough.
    ripe: BTreeSet<Part>,
    failures: BTreeMap<Part, FailedStore>,
    batching: Batching,
    /// The edit with which every workload had first been recorded.
    first_record: Option<u64>,
    absent_since: BTreeMap<ObjectKey, Timestamp>,
}

struct FailedStore {
    count: u32,
    /// When to try again; `None` once that time has come.
    retry: Option<Timestamp>,
    message: String,
}

impl Storage {
    pub fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            gathering_since: None,
            gathering_until: None,
            ripe: BTreeSet::new(),
            failures: BTreeMap::new(),
            batching: Batching::default(),
            first_record: None,
            absent_since: BTreeMap::new(),
        }
    }

    /// Call it when the ledger has taken a new stamp for these workloads.
    pub fn note_stamp(&mut self, workloads: &[ObjectKey], now: Timestamp) {
        for workload in workloads {
            self.batching.note_stamp(workload, now);
        }
    }

    /// The requests that are due, or a fair share of them. An answer to one brings the next step, and with it the rest.
    pub fn begin(&mut self, now: Timestamp) -> Vec<Store> {
        let (mut stores, mut bytes) = (Vec::new(), 0);
        while bytes < BYTES_A_STEP
            && let Some(store) = self.next(now)
        {
            bytes += store.text.as_ref().map_or(0, String::len);
            stores.push(store);
        }
        stores
    }

    /// The next request that is due.
    pub fn next(&mut self, now: Timestamp) -> Option<Store> {
        for failure in self.failures.values_mut() {
            failure.retry.take_if(|retry| *retry <= now);
        }
        if self.gathering_until.take_if(|end| *end <= now).is_some() {
            self.gathering_since = None;
            self.ripe.extend(self.ledger.writable().map(|(part, _)| part));
        }
        self.batching.forget_old(now);
        while let Some(part) = self.due() {
            let was_ripe = self.ripe.remove(&part);
            match self.ledger.begin_store(part) {
                Some(store) => {
                    self.batching.note_store(part, store.text.as_ref().map_or(0, String::len), now);
                    return Some(store);
                }
                // The part was split, and its edits have waited as long in the halves.
                None if was_ripe => self.ripe.extend(part.halves()),
                None => {}
            }
        }
        let is_unripe = |(part, _): &(Part, bool)| !self.ripe.contains(part) && !self.failures.contains_key(part);
        let unripe = self.ledger.writable().filter(is_unripe).map(|(part, _)| self.ledger.last_bytes(part));
        if let Some(bytes) = unripe.reduce(usize::saturating_add) {
            let for_its_size = Duration::from_secs_f64(bytes as f64 / LEISURE_BYTES_A_SECOND);
            // While the first reads come in, each would make another shard out of date.
            let wait =
                if self.first_record.is_some() { for_its_size.clamp(GATHER, LONGEST_GATHER) } else { LONGEST_WAIT };
            self.gathering_until = Some(later(*self.gathering_since.get_or_insert(now), wait));
        }
        None
    }

    fn due(&self) -> Option<Part> {
        let in_flight = self.ledger.stores_in_flight();
        let resting = self.batching.resting(|workload| self.ledger.awaited_by_stamp(workload));
        let is_due = |(part, is_awaited): &(Part, bool)| match self.failures.get(part) {
            Some(failure) => failure.retry.is_none() && in_flight < AT_LEISURE,
            None if resting.contains(part) => false,
            None if *is_awaited => in_flight < AT_ONCE,
            None => self.ripe.contains(part) && in_flight < AT_LEISURE,
        };
        // The smallest first, so that one tenant's large entries keep no other's stamp waiting.
        let rank = |(part, is_awaited): &(Part, bool)| (*is_awaited, Reverse(self.ledger.last_bytes(*part)));
        self.ledger.writable().filter(is_due).max_by_key(rank).map(|(part, _)| part)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let rest_ends = self.batching.next_rest_ends();
        self.failures.values().filter_map(|failure| failure.retry).chain(self.gathering_until).chain(rest_ends).min()
    }

    pub fn answered(&mut self, part: Part, result: Result<(), Refusal>, now: Timestamp) {
        self.ledger.end_store(part, &result);
        let count = self.failures.remove(&part).map_or(1, |failure| failure.count + 1);
        if let Err(refusal) = result {
            let retry = Some(refusal.retry_at(count, LONGEST_WAIT, now));
            self.failures.insert(part, FailedStore { count, retry, message: refusal.message });
        }
    }

    /// Whether the stamps of these workloads are durable. The error says why they cannot be.
    pub fn has_stamps(&self, workloads: &[ObjectKey]) -> Result<bool, &str> {
        let awaited: Vec<Part> = workloads.iter().flat_map(|workload| self.ledger.awaited_by_stamp(workload)).collect();
        let failure = awaited.iter().find_map(|part| self.failures.get(part));
        failure.map_or(Ok(awaited.is_empty()), |failure| Err(&failure.message))
    }

    pub fn is_writable(&self) -> bool {
        self.failures.is_empty()
    }

    /// Stores everything without waiting.
    pub fn hurry(&mut self, now: Timestamp) {
        self.gathering_until = Some(now);
        self.batching = Batching::default();
    }

    /// Every workload has been recorded, so nothing is gained by gathering more edits.
    pub fn note_first_record(&mut self, now: Timestamp) {
        self.first_record = Some(self.ledger.edits());
        self.ripe.extend(self.ledger.unstored(u64::MAX));
        self.hurry(now);
    }

    pub fn has_noted_first_record(&self) -> bool {
        self.first_record.is_some()
    }

    /// One refused shard among others does not keep the controller from being ready.
    pub fn has_recorded(&self) -> bool {
        let is_partial =
            self.ledger.stored().any(|(part, _)| matches!(part, Part::Shard(_)) && !self.failures.contains_key(&part));
        let is_excused = |part: Part| is_partial && self.failures.contains_key(&part);
        self.first_record.is_some_and(|edit| self.ledger.unstored(edit).all(is_excused))
    }

    /// Drops the entries of workloads that have been absent for long.
    pub fn sweep(&mut self, is_absent: impl Fn(&ObjectKey) -> bool, now: Timestamp) {
        let since = |key: &ObjectKey| self.absent_since.get(key).copied().unwrap_or(now);
        let absent = self.ledger.entries().map(|(key, _)| key).filter(|key| is_absent(key));
        self.absent_since = absent.map(|key| (key.clone(), since(key))).collect();
        for (key, _) in self.absent_since.extract_if(.., |_, since| later(*since, KEEP_ABSENT) <= now) {
            self.ledger.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ledger::Entry,
        model::{GroupKind, Key},
    };

    #[test]
    fn a_first_record_that_needs_many_shards_is_stored_without_a_wait() {
        let (mut storage, now) = (Storage::new(Ledger::empty(Key::new(b"key"))), Timestamp::UNIX_EPOCH);
        for index in 0..4000 {
            let key = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", &format!("app-{index}"));
            storage.ledger.put(vec![(&key, Entry::default())]).unwrap();
        }
        storage.note_first_record(now);
        while let Some(store) = storage.next(now) {
            storage.answered(store.part, Ok(()), now);
        }
        assert!(storage.has_recorded() && storage.ledger.stored().count() > 2);
    }
}
