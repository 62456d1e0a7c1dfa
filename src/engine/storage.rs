//! When the ledger is stored, and when entries leave it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Effect, Engine, Refusal, Timer};
use crate::{
    index::Role,
    ledger::Flush,
    model::{ObjectKey, back_off, later},
    resolve::Outcome,
};

/// Edits that no stamp waits for gather this long for each shard that they touch.
const GATHER: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// Operators delete and recreate StatefulSets, and the pods live on.
const KEEP_ABSENT: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Storage {
    due: bool,
    in_flight: bool,
    failures: u32,
    pub error: Option<String>,
    /// The edit with which every workload had first been recorded.
    first_record: Option<u64>,
    absent_since: BTreeMap<ObjectKey, Timestamp>,
}

impl Storage {
    /// A stamp is waiting. After a failure it waits out the back-off with everything else.
    pub fn hurry(&mut self) {
        self.due |= self.failures == 0;
    }
}

impl Engine {
    pub(super) fn store_soon(&mut self) {
        if let Some(term) = &mut self.term {
            term.storage.due = true;
        }
    }

    pub(super) fn store_if_due(&mut self) {
        let is_settled = self.is_settled();
        let Some(term) = self.term.as_mut().filter(|term| !term.watching) else { return };
        let storage = &mut term.storage;
        if storage.first_record.is_none() && is_settled && term.reads_in_flight == 0 {
            storage.first_record = Some(term.ledger.edits());
            storage.hurry();
        }
        let unstored = u32::try_from(term.ledger.unstored_shards()).unwrap_or(u32::MAX);
        if unstored == 0 {
            storage.due = false;
        } else if storage.due && !storage.in_flight {
            (storage.due, storage.in_flight) = (false, true);
            self.timers.set(Timer::Flush, None);
            self.effects.push(Effect::Store(term.ledger.flush()));
        } else if !storage.in_flight && storage.failures == 0 {
            // While the first reads come in, each would make another shard out of date.
            let wait = if storage.first_record.is_some() { GATHER * unstored } else { LONGEST_WAIT };
            self.timers.by(Timer::Flush, later(self.now, wait.min(LONGEST_WAIT)));
        }
    }

    pub(super) fn store_answered(&mut self, edits: u64, result: Result<(), Refusal>) {
        let Some(term) = &mut self.term else { return };
        let storage = &mut term.storage;
        storage.in_flight = false;
        match result {
            Ok(()) => {
                term.ledger.flushed(edits);
                (storage.failures, storage.error) = (0, None);
            }
            Err(refusal) => {
                storage.failures += 1;
                let wait = back_off(storage.failures, LONGEST_WAIT).max(refusal.retry_after);
                (storage.due, storage.error) = (false, Some(refusal.message));
                self.timers.set(Timer::Flush, Some(later(self.now, wait)));
            }
        }
        let unsent = term.ledger.reloads().filter(|(_, reload)| reload.written.is_none());
        self.undecided.extend(unsent.filter_map(|(key, _)| self.nodes.get(key)?.target()).cloned());
    }

    /// What is left to store before a clean stop.
    pub fn last_flush(&mut self) -> Option<Flush> {
        self.term.as_mut().filter(|term| term.ledger.unstored_shards() > 0).map(|term| term.ledger.flush())
    }

    pub fn is_ledger_writable(&self) -> bool {
        self.term.as_ref().is_none_or(|term| term.storage.error.is_none())
    }

    /// A refused watch has been reported and stops nothing else, as long as there is something to work with.
    pub fn is_ready(&self) -> bool {
        let watches = || self.index.watches();
        let has = |wanted: fn(&Role) -> bool| {
            watches().any(|(id, role, health)| wanted(role) && health.listed && !id.kind.group.contains('.'))
        };
        let has_recorded = self
            .term
            .as_ref()
            .is_none_or(|term| term.storage.first_record.is_some_and(|edits| term.ledger.has_stored(edits)));
        let is_core_listed = watches()
            .filter(|(id, ..)| !id.kind.group.contains('.'))
            .all(|(_, _, health)| health.listed || health.failure.as_ref().is_some_and(|failure| failure.forbidden));
        self.started
            && has_recorded
            && is_core_listed
            && has(Role::is_workload)
            && has(|role| matches!(role, Role::Source(_)))
    }

    pub(super) fn sweep(&mut self) {
        let Some(term) = &mut self.term else { return };
        self.timers.set(Timer::Sweep, Some(later(self.now, SWEEP_EVERY)));
        let is_absent = |key: &&ObjectKey| {
            self.index.object(key).is_none()
                && self.index.health(&key.kind, &key.namespace).is_none_or(|health| health.is_up())
        };
        let since = |key: &ObjectKey| term.storage.absent_since.get(key).copied().unwrap_or(self.now);
        let mut absent: BTreeMap<ObjectKey, Timestamp> =
            term.ledger.workloads().filter(is_absent).map(|key| (key.clone(), since(key))).collect();
        for (key, _) in absent.extract_if(.., |_, since| later(*since, KEEP_ABSENT) <= self.now) {
            term.ledger.remove(&key);
        }
        term.storage.absent_since = absent;
        term.reported = self
            .nodes
            .values()
            .flat_map(|node| &node.invalid)
            .filter(|invalid| term.reported.contains(invalid))
            .cloned()
            .collect();
        // An opt-in that stays out of sight this long is a new one when it shows (rule 1).
        for node in self.nodes.values_mut().filter(|_| later(term.began, SWEEP_EVERY / 2) < self.now) {
            node.judged |= matches!(node.outcome, Outcome::Blocked(..));
        }
        term.looks.retain(|key, _| self.nodes.contains_key(key));
    }
}
