//! One target in a report: its view, and what that was decided on.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{basis, target::View};
use crate::{
    engine::{Engine, Summary},
    model::{ObjectKey, SourceRef, Status},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub view: View,
    /// Every source that the target's pods use or its annotations name.
    pub sources: BTreeSet<SourceRef>,
    /// Those of them that some workload of the target does not track.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub skipped: BTreeSet<SourceRef>,
    pub basis: String,
}

impl Row {
    /// The row for the report of `namespace`.
    pub(super) fn new(engine: &Engine, namespace: &str, summary: &Summary<'_>) -> Self {
        let workloads: Vec<&ObjectKey> =
            summary.workloads.iter().copied().filter(|workload| *workload.namespace == *namespace).collect();
        let view = if workloads.len() == summary.workloads.len() {
            View::of(summary)
        } else {
            // A cluster-scoped owner serves other tenants too, and their names stay out.
            View::new(summary.target, &workloads, Status::new(summary.status.reason, ""))
        };
        let (mut sources, mut skipped) = (BTreeSet::new(), BTreeSet::new());
        for candidate in workloads.iter().flat_map(|workload| basis::candidates(engine.outcome(workload))) {
            sources.insert(candidate.source.clone());
            if !candidate.verdict.is_tracked() {
                skipped.insert(candidate.source.clone());
            }
        }
        Self { view, basis: basis::hash(engine.cluster().index, &workloads, &sources), sources, skipped }
    }
}
