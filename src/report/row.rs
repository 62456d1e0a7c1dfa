//! One target in a report: its view, and what that was decided on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{basis, view::TargetView};
use crate::{
    engine::{Engine, Summary},
    ledger::{RotatedSource, Rotation},
    model::{ObjectKey, SourceKey, SourceRef, Status},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportRow {
    #[serde(flatten)]
    pub view: TargetView,
    /// Every source that the target's pods use or its annotations name.
    pub sources: BTreeSet<SourceRef>,
    /// Those of them that some workload of the target does not track.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub skipped: BTreeSet<SourceRef>,
    /// When the controller last saw the data of each source change.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rotations: BTreeMap<SourceRef, Rotation>,
    pub basis: String,
    #[serde(default, rename = "sharedBasis", skip_serializing_if = "Option::is_none")]
    pub shared_basis: Option<String>,
    #[serde(default, rename = "annotationBasis", skip_serializing_if = "BTreeSet::is_empty")]
    pub annotation_basis: BTreeSet<String>,
}

impl ReportRow {
    /// The row for the report of `namespace`.
    pub(super) fn new(engine: &Engine, namespace: &str, summary: &Summary<'_>) -> Self {
        let workloads: Vec<&ObjectKey> =
            summary.workloads.iter().copied().filter(|workload| *workload.namespace == *namespace).collect();
        let is_whole = workloads.len() == summary.workloads.len();
        let view = if is_whole {
            TargetView::of(summary)
        } else {
            // A cluster-scoped owner serves other tenants too, and their names stay out.
            TargetView::new(summary.target, &workloads, Status::new(summary.status.reason, ""))
        };
        let (mut sources, mut skipped) = (BTreeSet::new(), BTreeSet::new());
        for candidate in workloads.iter().flat_map(|workload| basis::candidates(engine.resolver().outcome(workload))) {
            sources.insert(candidate.source.clone());
            if !candidate.tracking.is_tracked() {
                skipped.insert(candidate.source.clone());
            }
        }
        let index = engine.cluster().index;
        let annotation_basis =
            basis::annotation_hashes(index, workloads.iter().copied().chain([&summary.target.object]));
        let basis = basis::hash(index, &workloads, &sources);
        let mut rotations = BTreeMap::new();
        if is_whole {
            for RotatedSource { source, last, .. } in &summary.rotations {
                let newest: &mut Rotation = rotations.entry(source.clone()).or_insert(*last);
                *newest = *last.max(newest);
            }
        }
        let mut row = Self { view, basis, sources, skipped, rotations, shared_basis: None, annotation_basis };
        if row.shared_sources().next().is_some() {
            let versions = row.shared_sources().map(|key| (key.clone(), index.source(&key).map(|found| found.version)));
            row.shared_basis = Some(basis::shared_hash(versions));
        }
        row
    }

    /// The sources in other namespaces that the target reloads for.
    pub fn shared_sources(&self) -> impl Iterator<Item = SourceKey> {
        // The name of such a source holds its namespace.
        self.sources
            .difference(&self.skipped)
            .filter(|source| source.is_foreign())
            .map(|source| source.within(&Arc::default()))
    }
}

/// The other namespaces whose sources these targets reload for. Their report must wait until those have been read.
pub fn sharing_namespaces(engine: &Engine, summaries: &[Summary<'_>]) -> BTreeSet<Arc<str>> {
    let mut namespaces = BTreeSet::new();
    for workload in summaries.iter().flat_map(|summary| &summary.workloads) {
        let shared = basis::candidates(engine.resolver().outcome(workload))
            .filter(|it| it.source.is_foreign() && it.tracking.is_tracked());
        namespaces.extend(shared.map(|candidate| candidate.source.within(&workload.namespace).namespace));
    }
    namespaces
}
