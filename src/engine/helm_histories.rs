//! Reads a Helm release's history for the targets that have a doubt, and keeps its digests for as long as one has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::messages::{Effect, HelmQuery};
use crate::{
    decide::HelmAnswer,
    evidence::HelmHistory,
    index::Index,
    model::{Key, SourceKey},
    plan::TargetKey,
};

/// As many as Helm keeps by default.
const MOST_REVISIONS: usize = 10;

#[derive(Default)]
pub(super) struct HelmHistories {
    releases: BTreeMap<Arc<HelmQuery>, AskedHistory>,
    asked: BTreeMap<TargetKey, BTreeSet<Arc<HelmQuery>>>,
}

#[derive(Default)]
struct AskedHistory {
    /// `None` while it is being read.
    history: Option<Arc<HelmHistory>>,
    askers: BTreeSet<TargetKey>,
}

/// Any write of a revision gives another query, so an answer is never out of date.
fn query(index: &Index, source: &SourceKey) -> Option<HelmQuery> {
    let revisions: Vec<_> =
        index.helm_revisions(index.source(source)?.deploy.as_deref()?).take(MOST_REVISIONS).collect();
    let version = revisions.iter().filter_map(|key| index.source(key)).map(|found| found.version).max()?;
    Some(HelmQuery { namespace: source.namespace.clone(), revisions, version })
}

impl HelmHistories {
    pub fn answer(&self, index: &Index, source: &SourceKey) -> HelmAnswer {
        let Some(query) = query(index, source) else { return HelmAnswer::NoRelease };
        self.releases
            .get(&query)
            .and_then(|release| release.history.clone())
            .map_or(HelmAnswer::Awaited, HelmAnswer::Read)
    }

    /// Notes the sources that a target asks about now, in place of those that it asked about before.
    pub fn ask(&mut self, target: &TargetKey, sources: &BTreeSet<SourceKey>, index: &Index, key: &Key) -> Vec<Effect> {
        let queries: BTreeSet<_> = sources.iter().filter_map(|source| query(index, source)).map(Arc::new).collect();
        for dropped in self.asked.remove(target).unwrap_or_default().difference(&queries) {
            if let Some(release) = self.releases.get_mut(dropped) {
                release.askers.remove(target);
                if release.askers.is_empty() {
                    self.releases.remove(dropped);
                }
            }
        }
        let mut reads = Vec::new();
        for query in &queries {
            if !self.releases.contains_key(query) {
                reads.push(Effect::ReadHelm(query.clone(), key.clone()));
            }
            self.releases.entry(query.clone()).or_default().askers.insert(target.clone());
        }
        if !queries.is_empty() {
            self.asked.insert(target.clone(), queries);
        }
        reads
    }

    /// Gives the targets to decide again.
    pub fn answered(&mut self, query: &HelmQuery, history: HelmHistory) -> BTreeSet<TargetKey> {
        let Some(release) = self.releases.get_mut(query) else { return BTreeSet::new() };
        release.history = Some(history.into());
        release.askers.clone()
    }
}
