//! Gathers the facts about one target.

use std::time::Duration;

use super::{Engine, Reading, Target, Term};
use crate::{
    decide::{self, Facts, Member},
    index::{TemplateAt, report_kind},
    model::{ObjectKey, SourceKind, later},
    resolve::{Outcome, TargetKey},
};

impl Engine {
    /// `None` until every tracked source has been read once.
    pub(super) fn gather<'a>(
        &'a self,
        term: &'a Term,
        key: &'a TargetKey,
        target: &'a Target,
        random: u128,
    ) -> Option<Facts<'a>> {
        let members: Vec<Member<'a>> =
            target.members.iter().map(|member| self.member(term, member)).collect::<Option<_>>()?;
        let is_stored = target.members.iter().all(|member| term.ledger.has_stored_stamp(member));
        Some(Facts {
            now: self.now,
            settings: &self.settings.reloads,
            key,
            target: self.index.object(&key.object)?,
            means: members.first()?.plan.means.as_ref(),
            attempt: &target.attempt,
            stored: term.storage.error.as_deref().filter(|_| !is_stored).map_or(Ok(is_stored), Err),
            admission: self.admission(term, key, &members),
            members,
            random,
        })
    }

    fn member<'a>(&'a self, term: &'a Term, key: &'a ObjectKey) -> Option<Member<'a>> {
        let (node, object) = (self.nodes.get(key)?, self.index.object(key)?);
        let (Outcome::Planned(plan), Some(workload)) = (&node.outcome, object.workload.as_deref()) else { return None };
        let blind = self.blind_kinds(key);
        let mut sources = Vec::with_capacity(plan.candidates.len());
        for candidate in &plan.candidates {
            let source = candidate.source.within(&key.namespace);
            let reading = term.readings.get(&source).filter(|_| candidate.verdict.is_tracked());
            if reading.is_some_and(Reading::is_first_under_way) {
                return None;
            }
            let view = match blind.iter().find(|(kind, _)| *kind == source.source.kind) {
                Some((_, cause)) => decide::Reading::Unreadable(cause),
                None if !self.settings.scope.watches(source.source.kind) => decide::Reading::Unknown,
                None => Reading::view(reading, &source, &self.index),
            };
            sources.push((candidate, view));
        }
        let templated = match &workload.template {
            TemplateAt::Other(other) => self.index.object(other)?.workload.as_deref()?,
            _ => workload,
        };
        let since =
            if term.ledger.has_lost(key) { later(term.began, Duration::from_secs(1)) } else { term.unwatched_since };
        let look = term.looks.get(key);
        Some(Member {
            object,
            workload,
            plan,
            entry: term.ledger.get(key),
            sources,
            blind,
            newcomer: !node.judged && object.created.as_second() >= since.as_second(),
            revisions: templated.revisions,
            pods: look.and_then(|look| look.snapshot.as_ref()),
            pods_error: look.and_then(|look| look.error.as_deref()),
        })
    }

    fn blind_kinds(&self, key: &ObjectKey) -> Vec<(SourceKind, &str)> {
        let watched = SourceKind::ALL
            .map(|kind| (kind, kind.group_kind()))
            .into_iter()
            .chain([(SourceKind::SecretProviderClass, report_kind())]);
        let unlisted = watched.filter_map(|(kind, watched)| {
            Some((kind, self.index.health(&watched, &key.namespace).filter(|health| !health.listed)?))
        });
        unlisted
            .map(|(kind, health)| (kind, health.failure.as_ref().map_or("not listed yet", |failure| &*failure.message)))
            .collect()
    }
}
