//! A source in another namespace, which counts only with its own consent or an administrator's.

use super::{annotations::Foreign, cluster::Cluster, scope::is_out_of_scope, source_use::Tracking};
use crate::{
    config::annotation::{self, MAX_NAMES, SHARED_WITH},
    model::glob_matches,
};

impl Foreign {
    /// `None` where it counts like a source of the workload's own namespace. A source that withholds its consent gets
    /// the same answer as one that does not exist.
    pub(super) fn refusal(&self, cluster: &Cluster<'_>, namespace: &str) -> Option<Tracking> {
        let health = cluster.index.health(&self.source.source.kind.group_kind(), &self.source.namespace);
        if is_out_of_scope(cluster, &self.source.namespace) || health.is_some_and(|health| health.is_forbidden()) {
            return Some(Tracking::OutOfScope);
        }
        let consent = cluster.index.source(&self.source).and_then(|source| source.annotations.get(SHARED_WITH));
        let mut patterns = annotation::items(consent.unwrap_or_default()).take(MAX_NAMES);
        let is_shared = self.is_by_policy || patterns.any(|pattern| glob_matches(&pattern.to_lowercase(), namespace));
        (!is_shared).then_some(Tracking::NotShared)
    }
}
