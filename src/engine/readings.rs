//! Reads the data of the sources that are tracked, and of no others.

use std::time::Duration;

use super::{Effect, Engine, Node, Refusal, Timer};
use crate::{
    decide,
    index::{Content, Index, Rotations, Topic, report_kind},
    model::{SourceKey, SourceKind, back_off, later},
};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Reading {
    /// The inner `None` is a source that does not exist.
    answer: Option<Option<Content>>,
    /// Of the object that was read last; its data may be older.
    version: u64,
    outdated: bool,
    in_flight: bool,
    failures: u32,
    error: Option<String>,
}

impl Reading {
    pub fn is_settled(&self) -> bool {
        self.error.is_some() || !self.in_flight && !self.outdated
    }

    pub fn is_first_under_way(&self) -> bool {
        self.answer.is_none() && self.error.is_none()
    }

    /// Where the watch and the read disagree on whether it exists, one of them is about to catch up.
    pub fn view<'a>(reading: Option<&'a Self>, key: &SourceKey, index: &Index) -> decide::Reading<'a> {
        let is_listed = index.source(key).is_some();
        match reading {
            Some(Self { error: Some(error), .. }) if is_listed => decide::Reading::Unreadable(error),
            Some(Self { answer: Some(Some(content)), .. }) if is_listed => decide::Reading::Present(content),
            Some(Self { answer: Some(Some(_)), outdated: false, in_flight: false, .. }) => decide::Reading::Unknown,
            Some(Self { answer: Some(None), .. }) => decide::Reading::Absent,
            _ if is_listed => decide::Reading::Unknown,
            _ => decide::Reading::Absent,
        }
    }
}

impl Engine {
    pub(super) fn want(&mut self, key: &SourceKey) {
        let is_listed = |kind| self.index.health(&kind, &key.namespace).is_some_and(|health| health.listed);
        let has_reports = key.source.kind != SourceKind::SecretProviderClass || is_listed(report_kind());
        let Some(term) = self.term.as_mut().filter(|_| is_listed(key.source.kind.group_kind()) && has_reports) else {
            return;
        };
        if !term.readings.contains_key(key) {
            term.readings.insert(key.clone(), Reading { outdated: true, ..Reading::default() });
        }
        if term.readings.get(key).is_some_and(|reading| reading.error.is_none()) {
            self.read_if_outdated(key);
        }
    }

    /// The read waits for the users to be resolved again: they may no longer track it.
    pub(super) fn source_changed(&mut self, key: &SourceKey) {
        let version = self.index.source(key).map(|source| source.seen.version);
        if let Some(reading) = self.term.as_mut().and_then(|term| term.readings.get_mut(key)) {
            let is_read = version == Some(reading.version)
                && reading.version != 0
                && key.source.kind != SourceKind::SecretProviderClass;
            reading.outdated |= !is_read;
        }
    }

    pub(super) fn read_if_outdated(&mut self, key: &SourceKey) {
        let Some(term) = &mut self.term else { return };
        let Some(reading) = term.readings.get_mut(key).filter(|reading| reading.outdated && !reading.in_flight) else {
            return;
        };
        reading.outdated = false;
        if key.source.kind == SourceKind::SecretProviderClass {
            reading.answer =
                Some(self.index.source(key).map(|_| Rotations::content(self.index.rotations(key), term.ledger.key())));
        } else {
            reading.in_flight = true;
            term.reads_in_flight += 1;
            self.effects.push(Effect::Read(key.clone(), term.ledger.key().clone()));
        }
    }

    pub(super) fn read_answered(&mut self, key: &SourceKey, result: Result<Option<Content>, Refusal>) {
        let Some(term) = &mut self.term else { return };
        let Some(reading) = term.readings.get_mut(key) else { return };
        term.reads_in_flight -= usize::from(std::mem::take(&mut reading.in_flight));
        match result {
            Ok(mut content) => {
                reading.version = content.as_ref().map_or(0, |content| content.changed.version);
                let listed = self
                    .index
                    .source(key)
                    .filter(|source| source.seen.version == reading.version && reading.version != 0);
                reading.outdated &= listed.is_none();
                match (&mut content, reading.answer.take().flatten(), listed) {
                    (Some(content), Some(old), _)
                        if old.digests == content.digests && old.created == content.created =>
                    {
                        (content.digests, content.changed, content.missed) = (old.digests, old.changed, old.missed);
                    }
                    (Some(content), _, Some(source)) => {
                        (content.changed, content.missed) = (source.seen, source.missed)
                    }
                    _ => {}
                }
                (reading.answer, reading.failures, reading.error) = (Some(content), 0, None);
            }
            Err(refusal) => {
                reading.failures += 1;
                let wait = back_off(reading.failures, LONGEST_WAIT).max(refusal.retry_after);
                (reading.outdated, reading.error) = (true, Some(refusal.message));
                self.timers.set(Timer::Read(key.clone()), Some(later(self.now, wait)));
            }
        }
        let topic = Topic::Source(key.clone());
        let targets: Vec<_> = self.users(&topic).filter_map(|user| self.nodes.get(user)?.target()).cloned().collect();
        self.undecided.extend(targets);
        if self.is_tracked(key) {
            self.want(key);
        } else {
            self.maybe_untracked.insert(key.clone());
        }
    }

    fn is_tracked(&self, key: &SourceKey) -> bool {
        let topic = Topic::Source(key.clone());
        self.users(&topic)
            .filter_map(|user| self.nodes.get(user))
            .flat_map(Node::tracked)
            .any(|source| *source == key.source)
    }

    /// Digests that nobody keeps up to date would pass for a change when the source is tracked again.
    pub(super) fn forget_untracked(&mut self) {
        while let Some(key) = self.maybe_untracked.pop_first() {
            if !self.is_tracked(&key)
                && let Some(term) = &mut self.term
                && term.readings.get(&key).is_some_and(|reading| !reading.in_flight)
            {
                term.readings.remove(&key);
            }
        }
    }
}
