//! Compares a workload's sources with its entry in the ledger (rules 1 to 5, 7, 9 and 10).

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Member, Reading};
use crate::{
    annotation::KeySet,
    index::Content,
    ledger::{Cause, Change, Digests, Effect, Entry, Record},
    model::{Moment, SourceKind, SourceRef, later},
    resolve::Candidate,
    settings::Reloads,
};

/// How long a deleted source that only a pattern named is remembered. Generated names would otherwise pile up.
const REMEMBER_DELETED: Duration = Duration::from_secs(24 * 3600);
/// The most that a live event may lag its write, for the write's own date to be believed.
const WATCH_LAG: Duration = Duration::from_secs(10);

/// One change of one source.
struct Seen {
    effect: Effect,
    moment: Moment,
    from: Timestamp,
    until: Timestamp,
    dated: Timestamp,
}

struct Observer<'a> {
    member: &'a Member<'a>,
    settings: &'a Reloads,
    now: Timestamp,
}

pub fn observe(member: &Member<'_>, settings: &Reloads, now: Timestamp) -> Entry {
    let observer = Observer { member, settings, now };
    let mut entry = member.entry.cloned().unwrap_or_default();
    let mut old = std::mem::take(&mut entry.sources);
    for (candidate, reading) in &member.sources {
        let before = old.remove(&candidate.source);
        let (record, seen) = observer.compare(candidate, *reading, before.as_ref());
        if let (Some(seen), Some(record)) = (seen, &record) {
            note(&mut entry.change, &candidate.source, before, record, seen);
        }
        entry.sources.extend(record.map(|record| (candidate.source.clone(), record)));
    }
    observer.keep_unlisted(old, &mut entry);
    entry.patterns = observer.patterns();
    let is_unread = member.sources.iter().any(|(candidate, _)| !entry.sources.contains_key(&candidate.source));
    entry.unrecorded = observer.unrecorded().filter(|_| is_unread);
    entry.history.retain(|started| later(*started, settings.brake_window) > now);
    if let (Some(change), Some(template)) = (&mut entry.change, member.revisions.changed)
        && change.carried.is_none()
        && template.follows(change.last)
    {
        change.carried = Some(template.at);
        change.until = change.until.min(change.dated).min(template.at);
    }
    entry
}

impl Observer<'_> {
    fn compare(
        &self,
        candidate: &Candidate,
        reading: Reading<'_>,
        old: Option<&Record>,
    ) -> (Option<Record>, Option<Seen>) {
        // Tracks no key, so that a source which comes to be tracked is not taken for a new one.
        let untracked = || Record { keys: KeySet::default(), digests: Some(Arc::default()), gone: None };
        match (reading, old) {
            _ if !candidate.verdict.is_tracked() => (Some(untracked()), None),
            (Reading::Unknown | Reading::Unreadable(_), None) => {
                ((!self.is_new(&candidate.source) && self.unrecorded().is_none()).then(untracked), None)
            }
            (Reading::Unknown | Reading::Unreadable(_), Some(old)) => (Some(old.clone()), None),
            (Reading::Absent, None) => (Some(Record { keys: candidate.keys.clone(), digests: None, gone: None }), None),
            (Reading::Absent, Some(old)) => {
                let (record, seen) = self.deleted(old);
                (Some(record), seen)
            }
            // The driver has shown no rotation since the watch began.
            (Reading::Present(content), Some(old))
                if candidate.source.kind == SourceKind::SecretProviderClass
                    && content.digests.is_empty()
                    && old.digests.is_some() =>
            {
                (Some(Record { gone: None, ..old.clone() }), None)
            }
            (Reading::Present(content), _) => {
                let record = Record {
                    keys: candidate.keys.clone(),
                    digests: Some(within(content, &candidate.keys)),
                    gone: None,
                };
                let seen = self.present(candidate, content, old, &record);
                (Some(record), seen)
            }
        }
    }

    fn deleted(&self, old: &Record) -> (Record, Option<Seen>) {
        if old.digests.is_none() || old.gone.is_some() {
            return (old.clone(), None);
        }
        if !self.settings.reload_on_delete || old.keys.is_empty() {
            return (Record { gone: Some(self.now), ..old.clone() }, None);
        }
        let (now, moment) = (self.now, Moment { at: self.now, version: 0 });
        (
            Record { digests: None, ..old.clone() },
            Some(Seen { effect: Effect::Certain, moment, from: now, until: now, dated: now }),
        )
    }

    fn present(&self, candidate: &Candidate, content: &Content, old: Option<&Record>, new: &Record) -> Option<Seen> {
        let change = self.member.entry.and_then(|entry| entry.change.as_ref());
        let pending = change.is_some_and(|change| change.causes.contains_key(&candidate.source));
        let appeared = || {
            let has_data = new.digests.as_ref().is_some_and(|digests| !digests.is_empty());
            // Pods that require it were waiting for it, and start with what it holds.
            (pending || has_data && !candidate.required).then(|| self.seen(Effect::Doubtful, content, false))
        };
        let Some(old) = old else {
            return if self.is_new(&candidate.source) {
                appeared()
            } else {
                self.before_first_record(candidate, content)
            };
        };
        let (Some(before), Some(after)) = (&old.digests, &new.digests) else { return appeared() };
        let awaited = |key: &str| !pending && !before.contains_key(key) && candidate.required_keys.covers(key);
        let counts = |key: &str| old.keys.covers(key) && new.keys.covers(key) && !awaited(key);
        let differing: Vec<&str> = if Arc::ptr_eq(before, after) {
            Vec::new()
        } else {
            let keys = before.keys().chain(after.keys()).map(|key| &**key);
            keys.filter(|key| before.get(*key) != after.get(*key) && counts(key)).collect()
        };
        if !differing.is_empty() {
            return Some(self.seen(Effect::Certain, content, differing.iter().any(|key| !after.contains_key(*key))));
        }
        let gone = old.gone.filter(|_| !candidate.required && !old.keys.is_empty())?;
        Some(Seen { from: gone, ..self.seen(Effect::Undone, content, false) })
    }

    /// Sources that were applied together with the workload are no change, however late their events come.
    fn end_of_first_second(&self) -> Timestamp {
        later(self.member.object.created, Duration::from_millis(999))
    }

    /// Since when the workload should have had a record that it lacks.
    fn unrecorded(&self) -> Option<Timestamp> {
        self.member
            .entry
            .map_or_else(|| self.member.newcomer.then(|| self.end_of_first_second()), |entry| entry.unrecorded)
    }

    /// Rule 10: nothing says what the pods of a workload that could not be recorded started with, except the dates.
    fn before_first_record(&self, candidate: &Candidate, content: &Content) -> Option<Seen> {
        let (written, since) = (content.written?, self.unrecorded()?);
        let was_seen_later = !content.missed && content.changed.at > since && since != self.end_of_first_second();
        let is_later = written > since || written.as_second() == since.as_second() && was_seen_later;
        let awaited = candidate.required && written == content.created && content.created > self.member.object.created;
        (is_later && !awaited).then(|| Seen {
            until: written,
            dated: written,
            ..self.seen(Effect::Doubtful, content, false)
        })
    }

    fn seen(&self, effect: Effect, content: &Content, key_removed: bool) -> Seen {
        let believable = |written: &Timestamp| content.missed || later(*written, WATCH_LAG) > content.changed.at;
        let written = content.written.filter(|written| !key_removed && believable(written));
        let dated = written.map_or(content.changed.at, |written| written.min(content.changed.at));
        Seen {
            effect,
            moment: content.changed,
            from: dated,
            until: if content.missed { dated } else { content.changed.at },
            dated,
        }
    }

    fn open_patterns(&self) -> impl Iterator<Item = (SourceRef, &crate::annotation::Pattern)> {
        self.member.plan.opt_ins.iter().flat_map(|opt_in| {
            let open = opt_in.names.iter().filter(|pattern| pattern.is_open());
            open.map(|pattern| (SourceRef::new(opt_in.kind, pattern.text()), pattern))
        })
    }

    fn was_tracked(&self, pattern: &SourceRef) -> bool {
        self.member.entry.is_some_and(|entry| entry.patterns.contains(pattern))
    }

    fn is_blind(&self, kind: SourceKind) -> bool {
        self.member.blind.iter().any(|(blind, _)| *blind == kind)
    }

    /// For a source without a record: a pattern that was already tracked would have found it, had it existed.
    fn is_new(&self, source: &SourceRef) -> bool {
        self.open_patterns()
            .any(|(id, pattern)| id.kind == source.kind && pattern.matches(&source.name) && self.was_tracked(&id))
    }

    fn patterns(&self) -> Vec<SourceRef> {
        self.open_patterns().map(|(id, _)| id).filter(|id| !self.is_blind(id.kind) || self.was_tracked(id)).collect()
    }

    /// A source that only a pattern names drops out of the candidates when it is deleted, or cannot be listed.
    fn keep_unlisted(&self, old: BTreeMap<SourceRef, Record>, entry: &mut Entry) {
        for (source, record) in old {
            let named = self.member.plan.opt_ins.iter().any(|opt_in| opt_in.names_source(&source));
            if !named || record.gone.is_some_and(|gone| later(gone, REMEMBER_DELETED) < self.now) {
                continue;
            }
            let (kept, seen) = if self.is_blind(source.kind) { (record.clone(), None) } else { self.deleted(&record) };
            if let Some(seen) = seen {
                note(&mut entry.change, &source, Some(record), &kept, seen);
            }
            entry.sources.extend(kept.digests.is_some().then_some((source, kept)));
        }
    }
}

fn within(content: &Content, keys: &KeySet) -> Arc<Digests> {
    if keys.is_all() {
        return content.digests.clone();
    }
    Arc::new(
        content
            .digests
            .iter()
            .filter(|(key, _)| keys.covers(key))
            .map(|(key, digest)| (key.clone(), *digest))
            .collect(),
    )
}

fn note(change: &mut Option<Box<Change>>, source: &SourceRef, before: Option<Record>, after: &Record, seen: Seen) {
    let Seen { effect, moment, from, until, dated } = seen;
    let change = change.get_or_insert_with(|| {
        Box::new(Change { first: moment.at, last: moment, from, until, dated, causes: BTreeMap::new(), carried: None })
    });
    change.last = change.last.max(moment);
    change.from = change.from.min(from);
    change.until = change.until.max(until);
    change.dated = change.dated.max(dated);
    change.carried = None;
    let cause = change.causes.entry(source.clone()).or_insert(Cause { effect, before });
    let undone =
        cause.before.as_ref().is_some_and(|before| before.keys == after.keys && before.digests == after.digests);
    cause.effect = if undone { Effect::Undone } else { cause.effect.max(effect) };
}
