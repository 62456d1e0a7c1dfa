//! Which keys of a source have changed, and to what. Canaries go by keys, since two readers may share none.

use std::collections::BTreeSet;

use super::entry::{Entry, Record};
use crate::{
    config::annotation::KeySet,
    evidence::ChangeId,
    model::{Digest, Digests, SourceRef},
};

/// A source's way from the data that a workload's pods had to the data that they are to get.
#[derive(Clone, Debug, PartialEq)]
pub struct Transition {
    /// Empty where that is not known, so that every key counts as new.
    pub from: Digests,
    pub to: Digests,
    /// The keys that count.
    pub keys: KeySet,
    /// Names the source's `release` annotation as it was at the last write. `None` until that has been read.
    pub release: Option<Digest>,
}

pub struct ChangedKey<'a> {
    pub source: &'a SourceRef,
    pub key: &'a str,
    pub old: Option<Digest>,
    pub new: Option<Digest>,
}

impl ChangedKey<'_> {
    /// Names the key, whatever its value.
    pub fn key_id(&self) -> Digest {
        Digest::of(&format!("{}/{}", self.source, self.key))
    }

    pub fn id(&self) -> ChangeId {
        self.new.map_or(self.key_id(), |value| self.key_id().mixed(value))
    }
}

impl Transition {
    /// To what the record holds now.
    pub fn to(record: &Record, from: Digests) -> Self {
        let to = record.data_version().map(|version| version.digests.clone()).unwrap_or_default();
        Self { from, to, keys: record.keys.clone(), release: None }
    }

    pub fn changed_keys<'a>(&'a self, source: &'a SourceRef) -> impl Iterator<Item = ChangedKey<'a>> {
        let keys = self.from.differing(&self.to).filter(|key| self.keys.covers(key));
        keys.map(move |key| ChangedKey { source, key, old: self.from.get(key), new: self.to.get(key) })
    }

    /// Takes along the keys that an earlier transition changed, and that this one leaves as they are.
    pub fn after(self, earlier: &Self) -> Self {
        let changed: BTreeSet<&str> = self.from.differing(&self.to).collect();
        let own = self.from.iter().filter(|(key, _)| changed.contains(key));
        let from: Digests = own.chain(earlier.from.iter().filter(|(key, _)| !changed.contains(key))).collect();
        // Every workload of the source shares one copy of each of these.
        let from = [&self.from, &earlier.from].into_iter().find(|known| **known == from).cloned().unwrap_or(from);
        Self { from, ..self }
    }
}

impl Entry {
    /// The keys for which no reload has started.
    pub fn waiting_keys(&self) -> impl Iterator<Item = ChangedKey<'_>> {
        let causes = self.change.iter().flat_map(|change| &change.causes);
        causes.flat_map(|(source, cause)| cause.transition.iter().flat_map(move |it| it.changed_keys(source)))
    }

    /// The keys that the reload brings to the pods, some of which may have had another value since.
    pub fn reloading_keys(&self) -> impl Iterator<Item = ChangedKey<'_>> {
        self.reloading.iter().flat_map(|(source, transition)| transition.changed_keys(source))
    }

    /// Those of them that have had no other value since.
    pub fn current_reloading_keys(&self) -> impl Iterator<Item = ChangedKey<'_>> {
        self.reloading_keys().filter(|changed| !self.is_superseded(changed))
    }

    /// Whether some key that the reload brings has had another value since.
    pub fn has_superseded_key(&self) -> bool {
        self.reloading_keys().any(|changed| self.is_superseded(&changed))
    }

    fn is_superseded(&self, changed: &ChangedKey<'_>) -> bool {
        let latest = self.record(changed.source).and_then(Record::data_version);
        latest.is_some_and(|version| version.digests.get(changed.key) != changed.new)
    }

    pub fn transitions(&self) -> impl Iterator<Item = &Transition> {
        let causes = self.change.iter().flat_map(|change| change.causes.values());
        causes.filter_map(|cause| cause.transition.as_ref()).chain(self.reloading.values())
    }

    /// For digests that were made with another key. Those of the next read take their place.
    pub(super) fn forget_transitions(&mut self) {
        self.reloading.clear();
        for cause in self.change.iter_mut().flat_map(|change| change.causes.values_mut()) {
            cause.transition = None;
        }
    }

    /// Works out the transitions that the ledger was stored without, from the names of the keys.
    pub fn complete_transitions(&mut self) {
        let of_keys = |records: &[Record], source: &SourceRef, written: &KeySet| {
            let record = records.iter().find(|record| record.source == *source)?;
            let unchanged = record.data_version()?.digests.only(|key| !written.covers(key));
            Some(Transition::to(record, unchanged))
        };
        for (source, cause) in self.change.iter_mut().flat_map(|change| &mut change.causes) {
            if cause.transition.is_none() {
                cause.transition = of_keys(&self.records, source, &cause.keys);
            }
        }
        // A workload that only shares its target with those that read the change has no suspects.
        if let Some(reload) = &self.reload
            && self.reloading.is_empty()
            && !self.suspects.is_empty()
        {
            for source in reload.causes.keys() {
                let summary = reload.summary.sources.iter().find(|summary| summary.source == *source);
                let written = summary.map_or_else(KeySet::all, |summary| summary.keys.as_key_set());
                self.reloading.extend(of_keys(&self.records, source, &written).map(|it| (source.clone(), it)));
            }
        }
    }
}
