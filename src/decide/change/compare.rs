//! Compares one source with its record, and says whether that is a write that pods may lack.

use std::{cell::OnceCell, sync::Arc};

use jiff::Timestamp;

use super::first_record::{self, FirstRecord};
use crate::{
    config::{
        annotation::{KeySet, SourcePattern},
        settings::Reloads,
    },
    decide::facts::{Arrival, Member, Reading},
    evidence::{Baseline, Before, LastWrite, NodeCache, PodSet},
    index::{Content, DataVersion, RolloutPhase},
    ledger::{Certainty, Data, Deletion, KeyNames, Record},
    model::{Digest, SourceKind, SourceRef},
    plan::{CandidateSource, Consumed, Tracking},
};

/// A source with more digests than this is recorded without the keys that do not count.
const MOST_UNUSED_BYTES: usize = 512 * 1024;
/// A write of more keys than this is taken for one of all.
pub const MOST_KEYS: usize = 16;

pub struct SourceWrite {
    pub certainty: Certainty,
    pub keys: KeySet,
    /// For people: the keys that differ, and the field manager that wrote them.
    pub key_names: KeyNames,
    pub writer: Option<Box<str>>,
    /// The API server's date, and a resource version that is no lower than the write's.
    pub date: Option<Timestamp>,
    pub version: u64,
    /// Whether a pod that is dated later is thereby known to have the new data.
    pub date_clears: bool,
    /// What the source held before, if that is known.
    pub before: Option<Digest>,
    pub baseline: Baseline,
    /// The pods that can have read the earlier data.
    pub among: PodSet,
    /// The write created a required source or key. Pods waited for it, unless they ran without it or on a predecessor.
    pub is_creation: bool,
}

/// What comparing one source gives.
pub struct Compared {
    pub record: Record,
    pub write: Option<SourceWrite>,
    pub doubt: Option<LastWrite>,
}

impl From<Record> for Compared {
    fn from(record: Record) -> Self {
        Self { record, write: None, doubt: None }
    }
}

pub struct Comparison<'a> {
    pub member: &'a Member<'a>,
    pub settings: &'a Reloads,
    pub now: Timestamp,
    /// The items of `reload` annotations that match no source of the template. They are found once, when needed.
    pub unused_patterns: OnceCell<Vec<(SourceKind, &'a SourcePattern)>>,
}

impl SourceWrite {
    fn of(content: &Content, keys: &[&str], arrival: Arrival, before: Option<Digest>) -> Self {
        let (date, version) = (content.date_of(keys), content.data_version.resource_version);
        // The date is that of the event's own write only if the read found no later one.
        let is_only_write = arrival.is_only_write(version);
        let earliest =
            if is_only_write { date } else { arrival.before.date.map(|seen| seen.min(date.unwrap_or(seen))) };
        let mut sorted = keys.to_vec();
        sorted.sort_unstable();
        Self {
            key_names: keys.iter().copied().collect(),
            writer: content.writer_of(&sorted).map(Into::into),
            // For a write that was seen as it happened, the first list of pods comes at once and decides alone.
            date_clears: !arrival.is_live(),
            certainty: Certainty::Doubtful,
            keys: if (1..=MOST_KEYS).contains(&keys.len()) { keys.iter().copied().collect() } else { KeySet::all() },
            baseline: Baseline::Unlisted(Before { date: earliest, ..arrival.before }),
            among: PodSet::all(),
            is_creation: false,
            date,
            version,
            before,
        }
    }
}

impl Comparison<'_> {
    /// `None` for a source that gets no record yet, because the lack of one is evidence for when it can be judged.
    pub fn run(&self, candidate: &CandidateSource, reading: Reading<'_>) -> Option<Compared> {
        let old = self.member.entry.and_then(|entry| entry.record(&candidate.source));
        let has_data = old.is_some_and(|old| old.data != Data::Unread);
        let first = FirstRecord::of(self.member, candidate);
        let is_unread = matches!(reading, Reading::Unknown | Reading::Unreadable(..));
        // Whatever stands still now is compared when it can be: a source that cannot be read, a shared one that is
        // being recreated, and every source while a policy cannot be read.
        let stands_still = self.member.plan.steering.is_provisional
            || is_unread && candidate.tracking.is_read()
            || candidate.tracking == Tracking::OutOfScope
            || candidate.tracking == Tracking::NotShared && matches!(reading, Reading::Absent(_));
        if stands_still && (has_data || first != FirstRecord::Unseen) {
            return old.cloned().map(Compared::from);
        }
        let record = |keys: &KeySet, data| Record {
            source: candidate.source.clone(),
            consumed: candidate.consumed.keys().cloned(),
            keys: keys.clone(),
            is_unmatched: candidate.tracking == Tracking::Unmatched,
            data,
            cache: None,
        };
        let neighbour = self.member.neighbours.iter().copied().find(|it| it.source == candidate.source);
        let cache = |new: Option<&DataVersion>| match neighbour.or(old) {
            Some(earlier) if earlier.cache.is_some() || earlier.data_version().is_some() => cache(earlier, new),
            _ => new.is_some_and(|new| new.immutable).then(|| NodeCache::of_unseen().into()),
        };
        let mut compared: Compared = match (reading, old) {
            (Reading::Absent(_), _) if candidate.tracking == Tracking::NotShared => {
                record(&KeySet::all(), Data::Absent).into()
            }
            (Reading::Present(content, arrival), _) if candidate.tracking.is_read() => {
                let mut record = record(&candidate.keys, Data::Present(recorded(candidate, content, old)));
                record.cache = cache(Some(&content.data_version));
                self.present(candidate, content, arrival, record, first)
            }
            (Reading::Absent(arrival), Some(old)) if candidate.tracking.is_read() && old.data_version().is_some() => {
                let mut compared = self.deleted(old, arrival);
                compared.record.consumed = candidate.consumed.keys().cloned();
                if candidate.is_only_earlier(&KeySet::all()) {
                    compared.write = None;
                }
                compared
            }
            (Reading::Absent(_), _) if candidate.tracking.is_read() => {
                Record { cache: cache(None), ..record(&candidate.keys, Data::Absent) }.into()
            }
            _ => record(&KeySet::default(), Data::Unread).into(),
        };
        if !candidate.tracking.is_tracked() {
            (compared.write, compared.doubt) = (None, None);
        }
        Some(compared)
    }

    /// Compares a source that exists with whatever was known of it. `record` is its new record.
    fn present(
        &self,
        candidate: &CandidateSource,
        content: &Content,
        arrival: Arrival,
        record: Record,
        first: FirstRecord,
    ) -> Compared {
        let mut compared = Compared::from(record);
        let old = self.member.entry.and_then(|entry| entry.record(&candidate.source));
        let Some(old) = old.filter(|old| old.data != Data::Unread) else {
            match first {
                FirstRecord::Created => compared.write = self.appeared(candidate, content, arrival),
                FirstRecord::NewReference => compared.write = self.missed(candidate, content, arrival),
                FirstRecord::Unseen => compared.doubt = self.last_write(candidate, content),
            }
            return compared;
        };
        if let Some(before) = old.data_version() {
            compared.write = self.rewritten(candidate, content, arrival, old, before);
            if compared.write.is_none() {
                compared.doubt = self.undone_unseen(candidate, content, before);
            }
        } else {
            compared.write = self.appeared(candidate, content, arrival);
        }
        compared
    }

    /// A deletion is no change, but the pods as they are now tell later which of them have the data.
    pub fn deleted(&self, old: &Record, arrival: Arrival) -> Compared {
        let Data::Present(version) = &old.data else { return old.clone().into() };
        let (baseline, cache) = (Baseline::Unlisted(arrival.before), cache(old, None));
        if !self.settings.reload_on_delete || old.is_unmatched || self.is_bystander(&old.source) {
            let deletion = Deletion { data_version: version.clone(), at: self.now, baseline };
            return Record { data: Data::Deleted(deletion.into()), cache, ..old.clone() }.into();
        }
        let write = SourceWrite {
            certainty: Certainty::Certain,
            keys: KeySet::all(),
            key_names: KeyNames::default(),
            writer: None,
            date: None,
            version: if arrival.is_live() { arrival.before.version + 1 } else { u64::MAX },
            date_clears: false,
            before: Some(old.data_id()),
            among: PodSet::all(),
            is_creation: false,
            baseline,
        };
        Compared { record: Record { data: Data::Absent, cache, ..old.clone() }, write: Some(write), doubt: None }
    }

    fn rewritten(
        &self,
        candidate: &CandidateSource,
        content: &Content,
        arrival: Arrival,
        old: &Record,
        before: &DataVersion,
    ) -> Option<SourceWrite> {
        let new = &content.data_version;
        if is_no_rotation(candidate, content, arrival) {
            return None;
        }
        // Pods that require a key were waiting for it.
        let is_awaited = |key: &str| {
            !self.is_waiting(candidate) && before.digests.get(key).is_none() && candidate.required_keys.covers(key)
        };
        let is_newly_used = |key: &str| {
            let consumes = |keys: Option<&KeySet>| keys.map(|keys| keys.covers(key));
            (consumes(old.consumed.as_ref()), consumes(candidate.consumed.keys())) == (Some(false), Some(true))
                && !self.has_template_followed(new)
        };
        let is_in_both = |key: &str| before.digests.get(key).is_some() && new.digests.get(key).is_some();
        let counts = |key: &&str| {
            candidate.keys.covers(key)
                && (old.keys.covers(key) || is_newly_used(key))
                && (!candidate.existing_keys_only || is_in_both(key))
        };
        let (awaited, keys): (Vec<&str>, Vec<&str>) =
            before.digests.differing(&new.digests).filter(counts).partition(|key| is_awaited(key));
        let deletion = if let Data::Deleted(deletion) = &old.data { Some(deletion) } else { None };
        let was_absent = deletion.is_some() || new.replaces(before);
        if keys.is_empty() && (candidate.required || !was_absent) {
            let write = || SourceWrite { is_creation: true, ..SourceWrite::of(content, &awaited, arrival, None) };
            return (!awaited.is_empty() && self.member.workload.rollout.has_ready_pod).then(write);
        }
        let is_seen = keys.iter().all(|key| old.keys.covers(key));
        let mut write = SourceWrite::of(content, &keys, arrival, is_seen.then(|| old.data_id()));
        // A date does not move for what a mutating webhook writes, so it counts only if it moved with the digests.
        write.date_clears &= was_absent || write.date > before.written;
        if was_absent {
            // Pods that started while it was absent lack every key.
            write.keys = KeySet::all();
            if keys.is_empty() {
                write.date = write.date.or(new.written);
            }
            write.baseline = deletion.map_or(Baseline::Unlisted(arrival.before), |it| it.baseline.clone());
        }
        if let Some(deletion) = deletion
            && candidate.required
            && is_as_created(new)
        {
            write.among = deletion.baseline.existing();
        }
        if self.is_successor() && new.written.is_some_and(|written| written <= self.member.object.created) {
            write.among = PodSet::created_before(self.member.object.created);
        } else if keys.iter().any(|key| old.keys.covers(key)) {
            // During a rollout, it may be that no pod uses it yet.
            let is_rolling = self.member.workload.rollout.phase == RolloutPhase::UnderWay;
            let is_live = arrival.is_live() && !was_absent && !is_rolling && write.date.is_some();
            write.certainty = if is_live { Certainty::Live } else { Certainty::Certain };
        }
        Some(write)
    }

    /// The data is as recorded, but it may have been written more than once since the last read, and have differed in
    /// between.
    fn undone_unseen(&self, candidate: &CandidateSource, content: &Content, before: &DataVersion) -> Option<LastWrite> {
        // The date of a change of other keys says nothing of those that count.
        if before.digests != content.data_version.digests || content.data_version.written <= before.written {
            return None;
        }
        let (version, date) = content.skipped_since?;
        let seen = Before { version, date };
        let write = self.last_write(candidate, content)?;
        (Some(write.date) > seen.date).then_some(LastWrite { seen, ..write })
    }

    fn last_write(&self, candidate: &CandidateSource, content: &Content) -> Option<LastWrite> {
        if candidate.consumed == Consumed::Unused && self.is_bystander(&candidate.source) {
            return None;
        }
        first_record::last_write(self.member, candidate, content, &counted_keys(candidate, content))
    }

    /// The source has been created, and pods may have started without it.
    fn appeared(&self, candidate: &CandidateSource, content: &Content, arrival: Arrival) -> Option<SourceWrite> {
        let keys = counted_keys(candidate, content);
        let was_awaited = candidate.required && is_as_created(&content.data_version);
        let have_all_waited = was_awaited && arrival.is_live() && !self.member.workload.rollout.has_ready_pod;
        let is_news = !(keys.is_empty() || have_all_waited || self.is_bystander(&candidate.source));
        let write = || SourceWrite {
            is_creation: was_awaited && !self.is_waiting(candidate),
            ..SourceWrite::of(content, &keys, arrival, Some(crate::model::Digests::default().id))
        };
        (is_news || self.is_waiting(candidate)).then(write)
    }

    /// The template has come to refer to the source, and may have done so before its last write.
    fn missed(&self, candidate: &CandidateSource, content: &Content, arrival: Arrival) -> Option<SourceWrite> {
        let write = SourceWrite::of(content, &counted_keys(candidate, content), arrival, None);
        let is_creation = candidate.required && is_as_created(&content.data_version);
        let is_news = write.date.is_some()
            && !self.has_template_followed(&content.data_version)
            && !(is_creation && arrival.is_live());
        // Where a list hid the order of the two, only the date can clear the pods of a later rollout.
        let date_clears = write.date_clears || self.member.template_change.is_none();
        is_news.then_some(SourceWrite { is_creation, date_clears, ..write })
    }

    /// Whether the workload was deleted and created again while nobody watched, so that its own pods have
    /// what the sources held by then.
    fn is_successor(&self) -> bool {
        let has_other_uid = |uid| uid != Digest::of(&self.member.object.uid);
        self.member.entry.is_some_and(|entry| !entry.adopts && entry.uid.is_some_and(has_other_uid))
    }

    /// New pods use another match of each pattern that names it, as with cert-manager's temporary Secrets, or with a
    /// ConfigMap whose name holds a hash of its data.
    pub fn is_bystander(&self, source: &SourceRef) -> bool {
        let unused_patterns = self.unused_patterns.get_or_init(|| unused_patterns(self.member));
        !source.is_foreign()
            && self.member.source(source).is_none_or(|(candidate, _)| !candidate.consumed.is_current())
            && !unused_patterns.iter().any(|(kind, pattern)| *kind == source.kind && pattern.matches(&source.name))
    }

    fn is_waiting(&self, candidate: &CandidateSource) -> bool {
        let change = self.member.entry.and_then(|entry| entry.change.as_ref());
        change.and_then(|change| change.causes.get(&candidate.source)).is_some_and(|cause| !cause.is_delivered)
    }

    fn has_template_followed(&self, version: &DataVersion) -> bool {
        self.member.template_change.is_some_and(|template| template.seen.version > version.resource_version)
    }
}

fn unused_patterns<'a>(member: &Member<'a>) -> Vec<(SourceKind, &'a SourcePattern)> {
    let used = member.sources.iter().filter(|(candidate, _)| candidate.consumed.is_current());
    let used: Vec<&SourceRef> = used.map(|(candidate, _)| &candidate.source).collect();
    let mut unused = Vec::new();
    for opt_in in &member.plan.opt_ins {
        for pattern in &opt_in.names {
            if !used.iter().any(|source| source.kind == opt_in.kind && pattern.matches(&source.name)) {
                unused.push((opt_in.kind, pattern));
            }
        }
    }
    unused
}

fn counted_keys<'a>(candidate: &CandidateSource, content: &'a Content) -> Vec<&'a str> {
    content.data_version.digests.iter().map(|(key, _)| key).filter(|key| candidate.keys.covers(key)).collect()
}

fn is_as_created(version: &DataVersion) -> bool {
    version.written.is_none_or(|written| written <= version.created)
}

/// The CSI driver has shown no rotation yet, or a list shows a report that the last leader saw and judged.
fn is_no_rotation(candidate: &CandidateSource, content: &Content, arrival: Arrival) -> bool {
    let was_seen = content.data_version.written.zip(arrival.before.date).is_some_and(|(written, seen)| written < seen);
    candidate.source.kind.is_rotated() && (content.data_version.digests.is_empty() || was_seen)
}

fn recorded(candidate: &CandidateSource, content: &Content, old: Option<&Record>) -> Arc<DataVersion> {
    let version = &content.data_version;
    match old.and_then(Record::data_version) {
        Some(old) if candidate.source.kind.is_rotated() && version.digests.is_empty() => old.clone(),
        _ if !candidate.keys.is_all() && crate::ledger::stored_bytes(&version.digests) > MOST_UNUSED_BYTES => {
            let digests = version.digests.only(|key| candidate.keys.covers(key));
            Arc::new(DataVersion { digests, resource_version: 0, ..(**version).clone() })
        }
        _ => version.clone(),
    }
}

/// What the nodes may go on serving, now that the source is `new`, or gone.
fn cache(old: &Record, new: Option<&DataVersion>) -> Option<Box<NodeCache>> {
    let cache: Option<Box<NodeCache>> = match &old.data {
        Data::Present(before) if before.immutable && new.is_none_or(|new| new.replaces(before)) => {
            Some(NodeCache::of_deleted(old.data_id(), old.cache.as_deref()).into())
        }
        _ => old.cache.clone(),
    };
    // The nodes' copies are as good as an immutable successor with the same data, for as long as that exists.
    let is_same =
        |new: &DataVersion| new.immutable && old.data_version().is_some_and(|before| before.digests == new.digests);
    cache.filter(|cache| !(new.is_some_and(is_same) && cache.data == Some(old.data_id())))
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn only_data_that_pods_see_is_a_change() {
        #[rustfmt::skip]
        check(&[
            ("a new value", "set db a=2", "Stamped stamp"),
            ("a removed key", "set db b", "Stamped stamp"),
            ("the same value", "set db a=1", "UpToDate"),
            ("metadata", "mark db note=x", "UpToDate"),
            ("a key that no pod sees", "template 1 db/a; roll; set db b=2", "UpToDate"),
            ("the same, when whole objects count",
                "--track=object; template 1 db/a; roll; set db b=2", "Stamped stamp"),
            ("a change and a narrower filter at once",
                "is down; set db b=2; annotate ~/keys=db/a; not down", "UpToDate"),
            ("a change that nobody saw", "is down; set db a=2; wait 9; not down", "Stamped stamp"),
            ("the same, and the pods were replaced later", "is down; set db a=2; wait 2; roll; not down", "UpToDate"),
            ("a source that cannot be read", "is unreadable; set db a=2", "SourceUnreadable: Secret/db"),
            ("and then can", "is unreadable; set db a=2; not unreadable", "Stamped stamp"),
        ]);
    }

    #[test]
    fn a_source_goes_and_comes() {
        #[rustfmt::skip]
        check(&[
            ("deleted", "delete db", "UpToDate"),
            ("back with other data", "delete db; set db a=2", "Stamped stamp"),
            ("back with the same", "template 1 db/a; roll; delete db; set db a=1", "UpToDate"),
            ("the pods waited for it",
                "delete db; gone p1; gone p2; pending w1; pending w2; wait 1; set db a=2; ready w1; ready w2", "UpToDate"),
            ("one was pending before it went", "gone p1; gone p2; pending w1; delete db; set db a=2", "Stamped stamp"),
            ("an optional one appears", "template 1 db new?; roll; set new a=1", "Stamped stamp"),
            ("a required one appears", "template 1 db new; gone p1; pending w1; set new a=1", "UpToDate"),
            ("an optional one returns", "set x a=1; template 1 x?; roll; delete x; set x a=1", "UpToDate"),
            ("and a pod started without it",
                "set x a=1; template 1 x?; roll; delete x; start p3; set x a=1", "Stamped stamp"),
            ("recreated as immutable, under another workload's pods",
                "freeze db; share; template 2; roll; delete db; set db a=2; wait 5; template 3 db; roll", "NodeCache"),
            ("deletions count", "--reload-on-delete=true; template 1 db?; roll; delete db", "Stamped stamp"),
            ("a pruned one that the template has left",
                "--reload-on-delete=true; annotate secret.reloader.stakater.com/reload=db.*; set db-2 a=1; template 2 db-2; delete db; roll",
                "UpToDate"),
            ("the same, seen the other way round",
                "--reload-on-delete=true; annotate secret.reloader.stakater.com/reload=db.*; set db-2 a=1; delete db; template 2 db-2",
                "UpToDate"),
            ("but not without match",
                "--reload-on-delete=true; template 1 db?; roll; annotate reloader.stakater.com/search=true; \
                 annotate reloader.stakater.com/auto; delete db", "UpToDate"),
        ]);
    }

    #[test]
    fn what_a_deploy_waits_for_arrives() {
        let (key, source) = ("template 2 db db/c; pending w1; wait 1; set db c=1", "template 2 x; wait 1; set x a=1");
        #[rustfmt::skip]
        check(&[
            ("a key", key, "TemplateChanged"),
            ("the deploy ends", &format!("{key}; roll"), "UpToDate"),
            ("it is undone", &format!("{key}; gone w1; template 1 db; complete"), "Stamped stamp"),
            ("the old pods do not see the key",
                "template 1 db/a; roll; template 2 db/a db/c; pending w1; wait 1; set db c=1", "UpToDate"),
            ("a source that the old pods may do without",
                &format!("template 1 x?; roll; {source}; template 1 x?; complete"), "Stamped stamp"),
            ("that deploy ends", &format!("template 1 x?; roll; {source}; roll"), "UpToDate"),
            ("a key that went before the first record",
                "template 1 db/a; roll; is down; set db a; forget; not down; wait 1; set db a=2", "Stamped stamp"),
        ]);
    }

    #[test]
    fn a_source_comes_to_be_tracked() {
        #[rustfmt::skip]
        check(&[
            ("by an annotation",
                "set x a=1; wait 5; set x a=2; wait 1; roll; annotate secret.reloader.stakater.com/reload=x", "UpToDate"),
            ("by the template, as we watch", "set x a=1; wait 5; set x a=2; template 1 x; roll", "UpToDate"),
            ("by the template, unseen",
                "set x a=1; is down; template 1 x; roll; wait 5; set x a=2; not down", "Stamped stamp"),
            ("the same, and recreated",
                "set x a=1; is down; template 1 x; roll; wait 5; delete x; set x a=2; not down", "Stamped stamp"),
            ("the same, but the pods waited for it",
                "is down; template 1 x; gone p1; gone p2; pending w1; wait 5; set x a=1; not down", "UpToDate"),
            ("the same for a key",
                "template 1 db/a; roll; is down; template 1 db/b; roll; set db b=2; not down", "Stamped stamp"),
            ("unseen, and never changed", "is down; set x a=1; template 1 x; roll; not down", "UpToDate"),
            ("by a new match", "annotate secret.reloader.stakater.com/reload=x.*; set x1 a=1", "Stamped stamp"),
            ("but the pods use another match",
                "annotate secret.reloader.stakater.com/reload=db.*; set db-x7k2p a=1", "UpToDate"),
        ]);
    }
}
