//! The writes of sources that restarted nothing, and why. Pure.
//!
//! Such a write shows in the dates: it is later than a pod that still runs, and that no reload is about to replace.

use jiff::Timestamp;

use super::page::Explainer;
use crate::{
    model::{ObjectKey, SourceRef, State, listed},
    plan::Outcome,
};

impl Explainer<'_> {
    /// A sentence for each source whose last write the workload's pods have outlived, the newest first.
    pub(super) fn ignored_writes(&self, workload: &ObjectKey) -> Vec<String> {
        let pods = self.pods.and_then(|pods| pods.of_workloads.get(workload)).into_iter().flatten();
        let mut sources: Vec<&SourceRef> = pods.flat_map(|pod| pod.uses.iter()).map(|used| &used.source).collect();
        if let Some(Outcome::Planned(plan)) = self.resolver.outcome(workload) {
            sources.extend(plan.candidates.iter().map(|candidate| &candidate.source));
        }
        sources.sort();
        sources.dedup();
        let mut writes: Vec<_> =
            sources.into_iter().filter_map(|source| Some((self.ignored_write(workload, source)?, source))).collect();
        writes.sort_by(|a, b| b.cmp(a));
        writes.iter().map(|((date, why), source)| format!("{source} was written at {date}, but {why}")).collect()
    }

    /// When the source was last written, and why the workload's pods stayed.
    pub(super) fn ignored_write(&self, workload: &ObjectKey, source: &SourceRef) -> Option<(Timestamp, String)> {
        let written = self.dates.get(&source.within(&workload.namespace))?.last_written();
        let pods = self.pods?.of_workloads.get(workload)?;
        let oldest = pods.iter().filter(|pod| !pod.terminating).min_by_key(|pod| pod.created)?;
        if oldest.created >= written || source.is_foreign() {
            return None;
        }
        let why = match self.resolver.outcome(workload)? {
            Outcome::Ignored(why) if oldest.use_of(source).is_some() => format!("the workload is not reloaded: {why}"),
            Outcome::Planned(plan) => {
                let candidate = plan.candidates.iter().find(|candidate| candidate.source == *source)?;
                let is_current = self.target(workload).is_some_and(|target| target.view.state == State::Current);
                if !candidate.tracking.is_tracked() {
                    format!("is not tracked: {}", candidate.tracking)
                } else if !is_current {
                    return None;
                } else if candidate.keys.is_all() {
                    "the controller saw no change in its data".into()
                } else {
                    format!("the controller saw no change in the keys that count: {}", listed(candidate.keys.iter()))
                }
            }
            _ => return None,
        };
        Some((written, why))
    }
}
