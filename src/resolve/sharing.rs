//! A source in another namespace, which counts only with its own consent or an administrator's.

use super::{cluster::Cluster, scope::is_out_of_scope, track::Verdict};
use crate::{
    annotation::{self, MAX_NAMES, SHARED_WITH},
    model::{SourceKey, glob_matches},
};

/// An item `NAMESPACE/NAME` of a `reload` list.
#[derive(Clone, Debug)]
pub struct Foreign {
    pub source: SourceKey,
    /// A policy gave the list, so the source need not consent.
    pub is_by_policy: bool,
}

impl Foreign {
    /// `None` where it counts like a source of the workload's own namespace. A source that withholds its consent gets
    /// the same answer as one that does not exist.
    pub(super) fn refusal(&self, cluster: &Cluster<'_>, namespace: &str) -> Option<Verdict> {
        let health = cluster.index.health(&self.source.source.kind.group_kind(), &self.source.namespace);
        if is_out_of_scope(cluster, &self.source.namespace) || health.is_some_and(|health| health.is_forbidden()) {
            return Some(Verdict::OutOfScope);
        }
        let consent = cluster.index.source(&self.source).and_then(|source| source.annotations.get(SHARED_WITH));
        let mut patterns = annotation::items(consent.unwrap_or_default()).take(MAX_NAMES);
        let is_shared = self.is_by_policy || patterns.any(|pattern| glob_matches(&pattern.to_lowercase(), namespace));
        (!is_shared).then_some(Verdict::NotShared)
    }
}
