//! The data of the sources that are tracked, and of no others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    messages::{Effect, Refusal},
    timers::Timers,
};
use crate::{
    decide::{self, Arrival},
    evidence::Before,
    index::{Content, DataVersion, Index, Rotations, WatchId, mount_report_kind},
    model::{Key, SourceKey, SourceKind, SourceRef},
};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Readings {
    key: Key,
    /// How whatever the first read of a source finds counts as having arrived.
    catch_up: Arrival,
    readings: BTreeMap<SourceKey, Box<TrackedSource>>,
    retries: Timers<SourceKey>,
}

#[derive(Debug)]
struct TrackedSource {
    last_read: LastRead,
    /// The first write that no read has been asked for since. Nearly always there is none, hence the boxes.
    unread: Option<Box<Arrival>>,
    in_flight: Option<Box<Arrival>>,
    /// How often in a row the read has failed, and why.
    failure: Option<(u32, Box<str>)>,
}

#[derive(Debug)]
enum LastRead {
    Never,
    Absent(Arrival),
    Present(Box<Content>, Arrival),
}

impl TrackedSource {
    fn is_settled(&self) -> bool {
        self.failure.is_some() || self.in_flight.is_none() && self.unread.is_none()
    }

    fn is_first_under_way(&self) -> bool {
        matches!(self.last_read, LastRead::Never) && self.failure.is_none()
    }

    fn has_read(&self, key: &SourceKey, index: &Index) -> bool {
        let LastRead::Present(content, _) = &self.last_read else { return false };
        let version = content.data_version.resource_version;
        key.source.kind.holds_data()
            && version != 0
            && index.source(key).is_some_and(|source| source.version == version)
    }

    fn take(&mut self, mut content: Option<Content>, arrival: Arrival) {
        self.failure = None;
        if let Some(content) = content.as_mut().filter(|it| !arrival.is_only_write(it.data_version.resource_version)) {
            content.skipped_since = Some((arrival.before.version, arrival.before.date));
        }
        self.last_read = match (content, &self.last_read) {
            (None, LastRead::Absent(earlier)) => LastRead::Absent(*earlier),
            (None, _) => LastRead::Absent(arrival),
            (Some(content), LastRead::Present(old, earlier)) if old.data_version == content.data_version => {
                let mut content = content;
                content.changed = old.changed;
                LastRead::Present(content.into(), *earlier)
            }
            (Some(content), _) => LastRead::Present(content.into(), arrival),
        };
    }
}

impl Readings {
    /// `last_led` is the API server's date of when a leader last ran.
    pub fn new(key: Key, last_led: Option<Timestamp>) -> Self {
        let catch_up = Arrival { before: Before { version: 0, date: last_led }, seen: None };
        Self { key, catch_up, readings: BTreeMap::new(), retries: Timers::default() }
    }

    /// Keeps it up to date from now on. `recorded` spares the first read if the source has not been written since.
    pub fn want(&mut self, key: &SourceKey, recorded: Option<&Arc<DataVersion>>, index: &Index) -> Option<Effect> {
        let is_listed = |kind| index.health(&kind, &key.namespace).is_some_and(|health| health.listed);
        if !self.readings.contains_key(key) {
            let has_reports = !key.source.kind.is_rotated() || is_listed(mount_report_kind());
            if !is_listed(key.source.kind.group_kind()) || !has_reports {
                return None;
            }
            let mut reading =
                TrackedSource { last_read: LastRead::Never, unread: None, in_flight: None, failure: None };
            if let Some(version) = recorded {
                reading.take(Some(Content::of(version.clone(), index.source(key), &self.key)), self.catch_up);
            }
            if !reading.has_read(key, index) {
                (reading.last_read, reading.unread) = (LastRead::Never, Some(self.catch_up.into()));
            }
            self.readings.insert(key.clone(), reading.into());
        }
        // After a failure, the retry has a timer of its own.
        if self.readings.get(key)?.failure.is_some() { None } else { self.read(key, index) }
    }

    /// The read waits for the users to be resolved again: they may no longer track it.
    pub fn changed(&mut self, key: &SourceKey, arrival: Arrival, index: &Index) {
        if let Some(reading) = self.readings.get_mut(key).filter(|reading| !reading.has_read(key, index)) {
            reading.unread.get_or_insert(arrival.into());
        }
    }

    /// Reads every source of this watch again, whatever its resource version.
    pub fn read_again(&mut self, watch: &WatchId, index: &Index) -> Vec<Effect> {
        let mut keys = Vec::new();
        for (key, reading) in &mut self.readings {
            let is_in_scope = watch.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace);
            if is_in_scope && key.source.kind.holds_data() && key.source.kind.group_kind() == watch.kind {
                reading.unread.get_or_insert(self.catch_up.into());
                keys.push(key.clone());
            }
        }
        keys.iter().filter_map(|key| self.read(key, index)).collect()
    }

    fn read(&mut self, key: &SourceKey, index: &Index) -> Option<Effect> {
        let reading = self.readings.get_mut(key).filter(|reading| reading.in_flight.is_none())?;
        let arrival = reading.unread.take()?;
        if key.source.kind.is_rotated() {
            reading.take(index.source(key).map(|_| Rotations::content(index.rotations(key), &self.key)), *arrival);
            return None;
        }
        reading.in_flight = Some(arrival);
        Some(Effect::Read(key.clone(), self.key.clone()))
    }

    pub fn answered(
        &mut self,
        key: &SourceKey,
        result: Result<Option<Content>, Refusal>,
        index: &Index,
        now: Timestamp,
    ) {
        let Some(reading) = self.readings.get_mut(key) else { return };
        let Some(arrival) = reading.in_flight.take() else { return };
        match result {
            Ok(content) => {
                reading.take(content, *arrival);
                if reading.has_read(key, index) {
                    reading.unread = None;
                }
            }
            Err(refusal) => {
                let failures = reading.failure.as_ref().map_or(1, |(failures, _)| failures + 1);
                self.retries.set(key.clone(), Some(refusal.retry_at(failures, LONGEST_WAIT, now)));
                reading.unread = Some(arrival);
                reading.failure = Some((failures, refusal.message.into()));
            }
        }
    }

    pub fn retry(&mut self, index: &Index, now: Timestamp, effects: &mut Vec<Effect>) {
        while let Some(key) = self.retries.pop_due(now) {
            effects.extend(self.read(&key, index));
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.retries.next()
    }

    /// Digests that nobody keeps up to date would pass for a change when the source is tracked again. One that is
    /// being read comes up again with its answer.
    pub fn forget(&mut self, key: &SourceKey) {
        if self.readings.get(key).is_some_and(|reading| reading.in_flight.is_none()) {
            self.readings.remove(key);
        }
    }

    /// `None` until it has been read once. Where the watch and the read disagree on whether it exists, one of them is
    /// about to catch up.
    pub fn view(&self, key: &SourceKey, index: &Index) -> Option<decide::Reading<'_>> {
        let is_listed = index.source(key).is_some();
        Some(match self.readings.get(key).map(Box::as_ref) {
            Some(reading) if reading.is_first_under_way() => return None,
            Some(TrackedSource { failure: Some((_, error)), unread, in_flight, .. }) if is_listed => {
                decide::Reading::Unreadable(error, unread.as_ref().or(in_flight.as_ref()).and_then(|it| it.seen))
            }
            Some(TrackedSource { last_read: LastRead::Present(content, arrival), .. }) if is_listed => {
                decide::Reading::Present(content, *arrival)
            }
            Some(TrackedSource { last_read: LastRead::Present(..), unread: None, in_flight: None, .. }) => {
                decide::Reading::Unknown
            }
            Some(TrackedSource { last_read: LastRead::Absent(arrival), .. }) => decide::Reading::Absent(*arrival),
            _ if is_listed => decide::Reading::Unknown,
            _ => decide::Reading::Absent(self.deletion(key)),
        })
    }

    /// How the deletion arrived, for a source that the watch no longer shows.
    pub fn deletion(&self, key: &SourceKey) -> Arrival {
        let pending = self.readings.get(key).and_then(|reading| reading.in_flight.as_ref().or(reading.unread.as_ref()));
        pending.map_or(self.catch_up, |arrival| **arrival)
    }

    pub fn is_first_under_way(&self, key: &SourceKey) -> bool {
        self.readings.get(key).is_some_and(|reading| reading.is_first_under_way())
    }

    pub fn have_all_been_read(&self) -> bool {
        !self.readings.values().any(|reading| reading.is_first_under_way())
    }

    pub fn are_settled(&self) -> bool {
        self.readings.values().all(|reading| reading.is_settled())
    }

    pub fn are_settled_in(&self, namespace: &Arc<str>) -> bool {
        self.within(namespace).all(TrackedSource::is_settled)
    }

    pub fn have_all_been_read_in(&self, namespace: &Arc<str>) -> bool {
        !self.within(namespace).any(TrackedSource::is_first_under_way)
    }

    fn within(&self, namespace: &Arc<str>) -> impl Iterator<Item = &TrackedSource> {
        let onwards = self.readings.range(SourceRef::new(SourceKind::ConfigMap, "").within(namespace)..);
        onwards.take_while(move |(key, _)| key.namespace == *namespace).map(|(_, reading)| &**reading)
    }
}
