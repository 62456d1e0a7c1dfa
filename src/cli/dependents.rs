//! The targets that depend on a source.

use super::{state::ClusterState, subject::Namesakes};
use crate::{
    index::{Object, TemplateAt},
    model::{SourceRef, State},
    plan::{Outcome, climb},
    report::CheckedTarget,
};

/// Whether a change of one of these sources reloads the target, or would if the target had not failed.
pub fn depends_on(cluster_state: &ClusterState, target: &CheckedTarget, namesakes: &Namesakes) -> bool {
    let is_meant = |source: &SourceRef| namesakes.contains(&source.within(&target.namespace));
    if target.sources.iter().any(|source| is_meant(source) && target.tracks(source)) {
        return true;
    }
    let index = cluster_state.cluster().index;
    let mut workloads = target.workloads.iter().filter_map(|key| index.object(key));
    workloads.any(|workload| match cluster_state.live_objects.resolver.outcome(&workload.key) {
        Some(Outcome::Planned(plan)) => {
            plan.candidates.iter().any(|candidate| is_meant(&candidate.source) && candidate.tracking.is_tracked())
        }
        // It has no plan, so its sources are not known. Leaving it out could pass a wait over old data.
        _ => {
            target.sources.is_empty()
                && target.view.state != State::Current
                && may_use(cluster_state, workload, &namesakes.source)
        }
    })
}

fn may_use(cluster_state: &ClusterState, workload: &Object, source: &SourceRef) -> bool {
    let cluster = cluster_state.cluster();
    let Some(TemplateAt::Own(template)) = workload.workload.as_ref().map(|workload| &workload.template) else {
        return true;
    };
    let [_, reload_key, _] = cluster.settings.keys.typed(source.kind);
    let owners = climb(&cluster, workload).owners;
    let mut annotations =
        owners.iter().map(|(owner, _)| &owner.annotations).chain([&workload.annotations, &template.annotations]);
    template.uses.iter().any(|used| used.source == *source) || annotations.any(|all| all.get(reload_key).is_some())
}
