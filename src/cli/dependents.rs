//! The targets that a name on the command line stands for.

use anyhow::Result;

use super::{
    state::ClusterState,
    subject::{Namesakes, Referent, own_template},
};
use crate::{
    index::Object,
    model::{SourceRef, State},
    plan::climb,
    report::CheckedTarget,
};

/// Fails for a source that does not exist and that no target waits for, since its name is probably misspelt.
pub fn targets_of<'a>(cluster_state: &'a ClusterState, referent: &Referent<'_>) -> Result<Vec<&'a CheckedTarget>> {
    let targets: Vec<_> = cluster_state.targets.iter().filter(|it| is_meant(cluster_state, it, referent)).collect();
    match referent {
        Referent::Sources(namesakes) if targets.is_empty() && namesakes.are_absent(&cluster_state.cluster()) => {
            Err(namesakes.absence())
        }
        _ => Ok(targets),
    }
}

pub fn is_meant(cluster_state: &ClusterState, target: &CheckedTarget, referent: &Referent<'_>) -> bool {
    match referent {
        Referent::Sources(namesakes) => depends_on(cluster_state, target, namesakes),
        Referent::Object { workloads, .. } => workloads.iter().any(|workload| target.covers(&workload.key)),
    }
}

/// Whether a change of one of these sources reloads the target, or would if the target had not failed.
pub fn depends_on(cluster_state: &ClusterState, target: &CheckedTarget, namesakes: &Namesakes) -> bool {
    let is_named = |source: &SourceRef| namesakes.contains(&source.within(&target.namespace));
    if target.sources.iter().any(|source| is_named(source) && target.tracks(source)) {
        return true;
    }
    let index = cluster_state.cluster().index;
    let mut workloads = target.workloads.iter().filter_map(|key| index.object(key));
    workloads.any(|workload| match cluster_state.plan_of(&workload.key) {
        Some(plan) => {
            plan.candidates.iter().any(|candidate| is_named(&candidate.source) && candidate.tracking.is_tracked())
        }
        // Without a plan the sources are not known. Leaving the workload out could pass a wait over old data.
        None => {
            target.sources.is_empty()
                && target.view.state != State::Current
                && may_use(cluster_state, workload, &namesakes.source)
        }
    })
}

fn may_use(cluster_state: &ClusterState, workload: &Object, source: &SourceRef) -> bool {
    let cluster = cluster_state.cluster();
    let Some(template) = own_template(workload) else { return true };
    let reload_key = cluster.settings.keys.typed(source.kind).reload;
    let owners = climb(&cluster, workload).owners;
    let mut annotations =
        owners.iter().map(|(owner, _)| &owner.annotations).chain([&workload.annotations, &template.annotations]);
    template.uses.iter().any(|used| used.source == *source) || annotations.any(|all| all.get(reload_key).is_some())
}
