//! Gathers what is known of one workload, for its resolution and for its target's decision.

use super::{deploy_writes::RecentDeploys, other_rollouts::other_rollouts, pods::PodListings, readings::Readings};
use crate::{
    decide::{Arrival, Member, Reading},
    index::{Index, Novelty, Object, RolloutPhase, TemplateAt, TemplateChange, Topic, Workload, mount_report_kind},
    ledger::{Data, Entry, Ledger, Record},
    model::{ObjectKey, SourceKey, SourceKind, SourceRef},
    plan::{CandidateSource, Cluster, Consumed, Outcome, Past, Plan, Tracking, cache::Workloads, template},
};

pub(super) struct Gatherer<'a> {
    pub cluster: &'a Cluster<'a>,
    pub workloads: &'a Workloads,
    pub deploys: &'a RecentDeploys,
    pub readings: &'a Readings,
    pub listings: &'a PodListings,
    pub ledger: &'a Ledger,
}

/// Why there is nothing to decide yet.
pub(super) enum NotReady {
    /// An event is on its way.
    Object,
    FirstRead(SourceKey),
}

pub(super) fn past<'a>(object: Option<&Object>, entry: Option<&'a Entry>) -> Past<'a> {
    let Some((object, entry)) = object.zip(entry) else { return Past::default() };
    let has_earlier_pods =
        object.workload.as_ref().is_some_and(|workload| workload.rollout.phase == RolloutPhase::UnderWay);
    let records = if has_earlier_pods { &entry.records[..] } else { &[] };
    let uses = records.iter().filter_map(|record| Some((record.source.clone(), record.consumed.clone()?))).collect();
    Past { uses, injected: &entry.injected, annotations: &entry.annotations }
}

impl<'a> Gatherer<'a> {
    pub fn member(&self, key: &'a ObjectKey) -> Result<Member<'a>, NotReady> {
        let index = self.cluster.index;
        let (resolved, object) = self.workloads.get(key).zip(index.object(key)).ok_or(NotReady::Object)?;
        let (Outcome::Planned(plan), Some(workload)) = (&resolved.outcome, object.workload.as_deref()) else {
            return Err(NotReady::Object);
        };
        let blind = blind_kinds(index, key);
        // Sources are read in order, so going from the last finds the unread one that will be answered last.
        let readings =
            plan.candidates.iter().rev().map(|candidate| Ok((candidate, self.reading(key, candidate, &blind)?)));
        let mut sources: Vec<(&CandidateSource, Reading<'_>)> = readings.collect::<Result<_, _>>()?;
        sources.reverse();
        let (entry, listing) = (self.ledger.get(key), self.listings.get(key, &object.uid));
        let present =
            entry.into_iter().flat_map(|entry| &entry.records).filter(|it| matches!(it.data, Data::Present(_)));
        let vanished =
            present.filter(|record| plan.candidates.binary_search_by(|it| it.source.cmp(&record.source)).is_err());

        let template = template(self.cluster, workload).map_err(|_| NotReady::Object)?;

        Ok(Member {
            object,
            workload,
            plan,
            template: &template.uses,
            probes: &template.probes,
            entry,
            synced: synced(index, key, entry, &sources),
            other_rollouts: other_rollouts(index, self.deploys, self.workloads, self.ledger, object, plan),
            sources,
            blind,
            vanished: vanished
                .map(|it| (it.source.clone(), self.readings.deletion(&it.source.within(&key.namespace))))
                .collect(),
            neighbours: self.neighbours(key, plan, entry),
            template_change: template_change(index, workload),
            pods: listing.and_then(|listing| listing.snapshot.as_ref()),
            pods_error: listing.and_then(|listing| listing.error.as_deref()),
        })
    }

    /// A node's cache serves every pod on it, also those of a workload that comes to use the source later.
    fn neighbours(&self, key: &ObjectKey, plan: &Plan, entry: Option<&Entry>) -> Vec<&'a Record> {
        let is_new = |candidate: &&CandidateSource| {
            candidate.consumed != Consumed::Unused && entry.is_none_or(|it| it.record(&candidate.source).is_none())
        };
        let is_cached =
            |record: &&Record| record.cache.is_some() || record.data_version().is_some_and(|it| it.immutable);
        let neighbour = |candidate: &CandidateSource| {
            let users = self.workloads.users(&Topic::Source(candidate.source.within(&key.namespace)));
            let mut records = users.filter_map(|user| self.ledger.get(user)?.record(&candidate.source));
            // Every record that has followed the source knows the same of the nodes, so the first one tells.
            records.find(|record| record.data != Data::Unread).filter(is_cached)
        };
        plan.candidates.iter().filter(is_new).filter_map(neighbour).collect()
    }

    fn reading(
        &self,
        key: &ObjectKey,
        candidate: &CandidateSource,
        blind: &[(SourceKind, &'a str)],
    ) -> Result<Reading<'a>, NotReady> {
        let (index, source) = (self.cluster.index, candidate.source.within(&key.namespace));
        let listed = index.source(&source).map(|source| source.version);
        if let Some((_, cause)) =
            blind.iter().find(|(kind, _)| *kind == source.source.kind && !candidate.source.is_foreign())
        {
            return Ok(Reading::Unreadable(cause, None));
        }
        if !candidate.tracking.is_read() {
            let is_absent = listed.is_none() && candidate.tracking != Tracking::Unwatched;
            return Ok(if is_absent { Reading::Absent(Arrival::default()) } else { Reading::Unknown });
        }
        let Some(reading) = self.readings.view(&source, index) else { return Err(NotReady::FirstRead(source)) };
        // `match` and `shared-with` come by the watch, and must be known for the very write that was read.
        let is_ahead = source.source.kind.holds_data()
            && reading.content().is_some_and(|content| Some(content.data_version.resource_version) > listed);
        let is_searched =
            matches!(candidate.tracking, Tracking::Search | Tracking::Unmatched) || candidate.source.is_foreign();
        Ok(match reading {
            _ if is_searched && is_ahead => Reading::Unknown,
            Reading::Present(content, arrival) => Reading::Present(content, arrival.aged(self.cluster.now)),
            other => other,
        })
    }
}

/// A workload's status says nothing of how far another object's template has got.
fn template_change(index: &Index, workload: &Workload) -> Option<TemplateChange> {
    let TemplateAt::Other(other) = &workload.template else { return workload.rollout.template_change };
    let change = index.object(other)?.workload.as_ref()?.rollout.template_change?;
    Some(TemplateChange { novelty: Novelty::SomePodMayHaveIt, ..change })
}

/// A class says which Secrets it syncs. Where it is not watched, the driver's label on the deleted Secret has to do.
fn synced<'a>(
    index: &Index,
    key: &ObjectKey,
    entry: Option<&Entry>,
    sources: &[(&'a CandidateSource, Reading<'_>)],
) -> Vec<&'a SourceRef> {
    let mounted = sources.iter().filter(|(it, _)| it.source.kind == SourceKind::SecretProviderClass && it.required);
    let classes: Vec<_> = mounted.map(|(class, _)| index.source(&class.source.within(&key.namespace))).collect();
    let is_synced = |secret: &&SourceRef| {
        let had_label = || entry.and_then(|entry| entry.record(secret)?.data_version()).is_some_and(|it| it.synced);
        classes
            .iter()
            .any(|class| class.map_or_else(had_label, |it| it.syncs.iter().any(|name| **name == *secret.name)))
    };
    let missing = sources
        .iter()
        .filter(|(it, reading)| it.source.kind == SourceKind::Secret && matches!(reading, Reading::Absent(_)));
    missing.map(|(candidate, _)| &candidate.source).filter(is_synced).collect()
}

fn blind_kinds<'a>(index: &'a Index, key: &ObjectKey) -> Vec<(SourceKind, &'a str)> {
    let watched = SourceKind::ALL.map(|kind| (kind, kind.group_kind())).into_iter();
    let blind =
        watched.chain([(SourceKind::SecretProviderClass, mount_report_kind())]).filter_map(|(kind, watched)| {
            Some((
                kind,
                index.health(&watched, &key.namespace).filter(|health| !health.listed || health.is_forbidden())?,
            ))
        });
    blind.map(|(kind, health)| (kind, health.failure.as_ref().map_or("not listed yet", |it| &*it.message))).collect()
}
