//! Brings a workload's entry up to date with its sources, and gathers their writes into its change.

use std::{cell::OnceCell, time::Duration};

use jiff::Timestamp;

use super::compare::{Compared, Comparison, MOST_KEYS, SourceWrite};
use crate::{
    config::{
        annotation::{Acceptance, KeySet},
        settings::Reloads,
    },
    decide::facts::{Arrival, Member, Reading},
    evidence::{PendingJudgement, Progress, Suspects, Unverified},
    index::{CERTIFICATE_KEY, Novelty, RolloutPhase},
    ledger::{
        Cause, Certainty, Change, ChangedSource, Data, DeliveringRollout, Entry, OldCertificate, Record, Transition,
    },
    model::{Digest, Digests, SourceRef, later},
    plan::{Consumed, Tracking},
};

/// How long a deleted source that only a pattern named is remembered. Generated names would otherwise pile up.
const REMEMBER_DELETED: Duration = Duration::from_secs(24 * 3600);
/// Later ones are not remembered, which leaves the oldest to be reported.
const MOST_CERTIFICATES: usize = 16;

/// Gives the new entry, and whether anything happened that only a new list of pods can speak to.
pub fn observe(member: &Member<'_>, settings: &Reloads, now: Timestamp) -> (Entry, bool) {
    let comparison = Comparison { member, settings, now, unused_patterns: OnceCell::new() };
    let mut entry = member.entry.cloned().unwrap_or_default();
    entry.complete_transitions();
    let listed = member.sources.iter().filter_map(|(candidate, reading)| comparison.run(candidate, *reading));
    let mut compared: Vec<Compared> = listed.collect();
    compared.extend(entry.records.iter().filter_map(|old| unlisted(&comparison, old)));
    compared.sort_by(|a, b| a.record.source.cmp(&b.record.source));

    let (mut records, mut needs_new_list) = (Vec::with_capacity(compared.len()), false);
    let (mut unverified, mut doubts) = (std::mem::take(&mut entry.unverified).into_vec(), Vec::new());
    for Compared { record, write, doubt } in compared {
        needs_new_list |= write.is_some() || record.awaits_list() && entry.record(&record.source) != Some(&record);
        if let Some(write) = write {
            entry.note_rotation(&record, write.date.unwrap_or(now));
            note_self_write(&mut entry, member, &record.source, now);
            note_write(&mut entry, member, &record, write, now);
        }
        if let Some(doubt) = doubt
            && unverified.iter().all(|(source, _)| *source != record.source)
        {
            doubts.push((record.source.clone(), doubt));
        }
        if record.data != Data::Absent || member.source(&record.source).is_some() || member.plan.steering.is_provisional
        {
            records.push(record);
        }
    }
    unverified.extend(Unverified::of(doubts));
    if !member.plan.steering.is_provisional {
        entry.lost = lost(member, &entry);
    }
    let has_data = |source: &SourceRef| records.iter().any(|it| it.source == *source && it.data_version().is_some());
    entry.rotations = entry.rotations.into_iter().filter(|rotated| has_data(&rotated.source)).collect();
    let uid = Some(Digest::of(&member.object.uid));
    entry.adopts |= entry.uid.is_some() && entry.uid != uid;
    (entry.uid, entry.records, entry.has_gaps) = (uid, records, false);
    if !member.plan.steering.is_provisional {
        entry.patterns = patterns(member);
        unverified.retain(|(source, _)| member.source(source).is_some_and(|(it, _)| it.tracking.is_tracked()));
        drop_void_causes(&mut entry, &comparison);
    }
    forget_accepted(member, &mut unverified, &mut entry.records);
    unverified.sort_by(|a, b| a.0.cmp(&b.0));
    entry.unverified = unverified.into();
    entry.annotations.clone_from(&member.plan.remember);
    entry.recent_starts.retain(|(started, _)| later(*started, settings.brake_window) > now);
    note_delivery(&mut entry, member, now);
    note_releases(&mut entry, member);
    (entry, needs_new_list)
}

/// Drops the doubts that a person has accepted. A read may be ahead of the watch, and show a later write.
fn forget_accepted(member: &Member<'_>, unverified: &mut Vec<(SourceRef, Unverified)>, records: &mut [Record]) {
    for Acceptance { source, version } in &member.plan.accepted {
        if member.content(source).is_some_and(|content| content.data_version.resource_version > *version) {
            continue;
        }
        unverified.retain(|(its, _)| its != source);
        for record in records.iter_mut().filter(|record| record.source == *source) {
            record.cache.take_if(|cache| cache.is_unseen());
        }
    }
}

/// The shared sources that no longer count. `entry` must still have its earlier records.
fn lost(member: &Member<'_>, entry: &Entry) -> Box<[SourceRef]> {
    let was_shared = |source: &&SourceRef| {
        entry.lost.contains(source) || entry.record(source).is_some_and(|record| record.data_version().is_some())
    };
    let unshared = member.sources.iter().filter(|(candidate, _)| candidate.tracking == Tracking::NotShared);
    unshared.map(|(candidate, _)| &candidate.source).filter(was_shared).cloned().collect()
}

/// A waiting change outlasts most edits of what is tracked, but not these.
fn drop_void_causes(entry: &mut Entry, comparison: &Comparison<'_>) {
    let Some(change) = &mut entry.change else { return };
    let member = comparison.member;
    change.causes.retain(|source, _| {
        let is_void = match member.source(source) {
            // A stamp for it would roll the pods of the template's borrower a second time.
            _ if member.other_rollouts.lent.contains(source) => true,
            Some((candidate, Reading::Unknown)) => candidate.tracking == Tracking::NotShared,
            // A deploy has moved on from it and pruned it, and the deletion was seen first.
            Some((candidate, Reading::Absent(_))) => {
                comparison.settings.reload_on_delete
                    && candidate.tracking == Tracking::Named
                    && comparison.is_bystander(source)
            }
            _ => false,
        };
        !is_void
    });
    entry.change.take_if(|change| change.causes.is_empty());
}

/// A source that only a pattern names drops out of the candidates when it is deleted, or cannot be listed.
fn unlisted(comparison: &Comparison<'_>, old: &Record) -> Option<Compared> {
    let member = comparison.member;
    let is_named = || member.plan.opt_ins.iter().any(|opt_in| opt_in.names_source(&old.source));
    let is_forgotten = matches!(&old.data, Data::Deleted(it) if later(it.at, REMEMBER_DELETED) < comparison.now);
    if member.source(&old.source).is_some() {
        None
    } else if member.plan.steering.is_provisional {
        Some(old.clone().into())
    } else if is_forgotten || !is_named() {
        None
    } else if member.blind.iter().any(|(kind, _)| *kind == old.source.kind) {
        Some(old.clone().into())
    } else {
        let arrival = member.vanished.iter().find(|(source, _)| *source == old.source);
        old.data_version().map(|_| comparison.deleted(old, arrival.map_or(Arrival::default(), |(_, arrival)| *arrival)))
    }
}

fn patterns(member: &Member<'_>) -> Vec<SourceRef> {
    let open = member.plan.opt_ins.iter().flat_map(|opt_in| {
        let open = opt_in.names.iter().filter(|pattern| pattern.is_open());
        open.map(|pattern| SourceRef::new(opt_in.kind, pattern.text()))
    });
    let can_list = |id: &SourceRef| member.blind.iter().all(|(kind, _)| *kind != id.kind);
    open.filter(|id| can_list(id) || member.entry.is_some_and(|entry| entry.patterns.contains(id))).collect()
}

/// Counts the write towards a loop in which the pods write their own source.
fn note_self_write(entry: &mut Entry, member: &Member<'_>, source: &SourceRef, now: Timestamp) {
    let started = entry.reload.as_ref().map(|reload| reload.started);
    let is_troubled = entry.reload.as_ref().is_some_and(|reload| reload.trouble.is_some());
    if let Some(series) = entry.self_writes.remove(source)
        && let Some(series) = series.changed(&member.workload.rollout, started, is_troubled, now)
    {
        entry.self_writes.insert(source.clone(), series);
    }
}

/// Adds a write to the entry's change. Call it while the entry still has the record from before.
fn note_write(entry: &mut Entry, member: &Member<'_>, record: &Record, write: SourceWrite, now: Timestamp) {
    let recorded = entry.record(&record.source).and_then(Record::data_version).map(|version| version.digests.clone());
    let change = entry.change.get_or_insert_with(|| Change::new(now).into());
    // What has been delivered waits only for its pods, so this write begins a new wait.
    let is_alone = change.causes.values().all(|cause| cause.is_delivered);
    if is_alone {
        change.first = now;
    }
    // A rollout that was waiting for this write goes on, and replaces the pods that ran without it.
    if !write.is_creation || !member.workload.rollout.is_under_way() {
        change.delivery = None;
    } else if is_alone {
        change.delivery.get_or_insert(DeliveringRollout { at: now, new_template: None });
    }
    change.last = now;
    change.version = change.version.max(write.version);
    change.progress = Progress::default();

    let earlier = change.causes.remove(&record.source).map(|cause| *cause);
    let cause = cause(member, record, write, earlier, recorded);
    let suspects = cause.suspects.clone();
    change.causes.insert(record.source.clone(), cause.into());
    remember_certificate(entry, &record.source, suspects);
}

/// The pods that this write touches include those that the source's `earlier` writes did, so it takes their place.
/// `recorded` is what the source held before this write.
fn cause(
    member: &Member<'_>,
    record: &Record,
    write: SourceWrite,
    mut earlier: Option<Cause>,
    recorded: Option<Digests>,
) -> Cause {
    let source = &record.source;
    // The keys that someone else's rollout has delivered are still unproven.
    let delivered = earlier.take_if(|earlier| earlier.is_delivered).and_then(|delivered| delivered.transition);
    let mut summary = ChangedSource::named(source);
    if !source.is_foreign() {
        summary.keys = earlier.iter().flat_map(|it| it.summary.keys.iter()).chain(write.key_names.iter()).collect();
        summary.writer = write.writer;
        summary.resource_version = (1..u64::MAX).contains(&write.version).then_some(write.version);
    }
    let from = earlier.as_ref().and_then(|earlier| Some(earlier.transition.as_ref()?.from.clone())).or(recorded);
    let transition = Transition::to(record, from.unwrap_or_default());
    let transition = Some(delivered.iter().fold(transition, Transition::after));
    let (before, baseline, keys, certainty) = match earlier {
        None => (write.before, write.baseline, write.keys, write.certainty),
        Some(earlier) => {
            let keys: KeySet = earlier.keys.iter().chain(write.keys.iter()).collect();
            let keys = if keys.iter().count() > MOST_KEYS { KeySet::all() } else { keys };
            (earlier.before, earlier.baseline, keys, write.certainty.max(earlier.certainty.min(Certainty::Certain)))
        }
    };
    let is_undone = before == Some(record.data_id());
    let judgement = PendingJudgement {
        source: Some(source.clone()),
        date: write.date,
        date_clears: write.date_clears,
        only_users_of: used_keys(member, source, &keys)
            .or(write.is_creation.then(KeySet::all))
            .map(|keys| (source.clone(), keys)),
        among: write.among,
        is_creation: write.is_creation,
        undoes: is_undone.then(|| baseline.clone()),
    };
    let is_for_earlier_pods = member.source(source).is_some_and(|(it, _)| it.is_only_earlier(&keys));
    let certainty = if is_undone || is_for_earlier_pods { Certainty::Doubtful } else { certainty };
    let suspects = Suspects::Unlisted(judgement.into());
    Cause { certainty, keys, written: write.date, before, baseline, suspects, is_delivered: false, summary, transition }
}

/// Remembers each changed source's `release` annotation, so that only a later text lets the change go.
fn note_releases(entry: &mut Entry, member: &Member<'_>) {
    let causes = entry.change.iter_mut().flat_map(|change| &mut change.causes);
    let waiting = causes.filter_map(|(source, cause)| Some((source, cause.transition.as_mut()?)));
    for (source, transition) in waiting.chain(&mut entry.reloading) {
        if let Some(content) = member.content(source) {
            transition.release.get_or_insert_with(|| Digest::of(content.release.as_deref().unwrap_or_default()));
        }
    }
}

/// The written keys that a pod must use to be touched. `None` where every pod is: all have the one template, or an
/// annotation vouches for a use that no spec shows.
fn used_keys(member: &Member<'_>, source: &SourceRef, written: &KeySet) -> Option<KeySet> {
    let (candidate, _) = member.source(source)?;
    let may_differ = member.workload.rollout.phase != RolloutPhase::Complete || candidate.is_injected;
    let is_by_use = candidate.tracking != Tracking::Named && candidate.consumed != Consumed::Unused;
    let is_by_key = candidate.consumed.keys() == Some(&candidate.keys);
    (may_differ && is_by_use).then(|| if is_by_key { written.clone() } else { KeySet::all() })
}

/// A later change of the pod template delivers the change too. Resource versions give the order, since two watches can
/// deliver writes in any.
fn note_delivery(entry: &mut Entry, member: &Member<'_>, now: Timestamp) {
    let Some((change, template)) = entry.change.as_mut().zip(member.template_change) else { return };
    if (1..template.seen.version).contains(&change.version) {
        let is_new = template.novelty == Novelty::NoPodHadIt || template.novelty == Novelty::Created && !entry.adopts;
        let at = change.delivery.map_or(now, |delivery| delivery.at);
        change.delivery =
            Some(DeliveringRollout { at, new_template: is_new.then_some(member.workload.rollout.template) });
    }
}

/// Remembers the certificate that a write replaces, and the pods that hold it.
fn remember_certificate(entry: &mut Entry, source: &SourceRef, pods: Suspects) {
    if source.is_foreign() || entry.certificates.len() >= MOST_CERTIFICATES {
        return;
    }
    let seen = entry.record(source).filter(|record| record.keys.covers(CERTIFICATE_KEY));
    if let Some(expires) = seen.and_then(|record| record.data_version()?.expires) {
        entry.certificates.push(OldCertificate { source: source.clone(), expires, pods });
    }
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn a_change_that_is_undone() {
        #[rustfmt::skip]
        check(&[
            ("nothing started", "--delay=9s; set db a=2; set db a=1; wait 9", "UpToDate"),
            ("a pod started", "--delay=9s; set db a=2; start p3; set db a=1; wait 9", "Stamped stamp"),
            ("a container restarted", "--delay=9s; set db a=2; restart p1; set db a=1; wait 9", "Stamped stamp"),
            ("it restarted before", "--delay=9s; restart p1; set db a=2; set db a=1; wait 9", "UpToDate"),
            ("only one key is back", "--delay=9s; set db a=2; set db b=2; set db a=1; wait 9", "Stamped stamp"),
        ]);
    }

    #[test]
    fn a_pod_uses_what_its_own_template_named() {
        #[rustfmt::skip]
        check(&[
            ("the rollout goes on", "set x a=1; template 2 x; set db a=2", "TemplateChanged"),
            ("it ends", "set x a=1; template 2 x; set db a=2; roll", "UpToDate"),
            ("it is undone", "set x a=1; template 2 x; set db a=2; template 1 db; complete", "Stamped stamp"),
            ("it hangs", "set x a=1; template 2 x; set db a=2; wait 901", "StalePods: earlier template"),
            ("it is slow", "set x a=1; template 2 x; set db a=2; wait 800; gone p1; wait 101", "TemplateChanged"),
            ("the earlier source is deleted",
                "set x a=1; template 2 x; delete db; set x a=2; start p3; set x a=3", "Stamped stamp"),
            ("it changes after the end", "set x a=1; template 2 x; roll; set db a=2", "UpToDate"),
        ]);
    }
}
