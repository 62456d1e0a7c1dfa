//! What makes a restart do harm. `scan` then advises none, and `restart` refuses without `--force`.

use super::{near_misses::is_absent, state::ClusterState};
use crate::{
    config::annotation::quoted,
    index::Object,
    model::{ObjectKey, Reason, SourceKind, State},
    plan::{Cluster, Plan, climb},
    report::Confirmation,
};

/// The holds with which the controller protects pods, as opposed to those that only choose a time.
const PROTECTING: [Reason; 2] = [Reason::Halted, Reason::InvalidCertificate];

/// Why the workload's pods had better stay. `plan` is its plan for a restart by hand.
pub fn hazard(cluster_state: &ClusterState, workload: &ObjectKey, plan: &Plan) -> Option<String> {
    missing_source(cluster_state, workload, plan).or_else(|| held_by_controller(cluster_state, workload, plan))
}

/// What the workload's pods lose when they restart, where a mapping knows. It forbids nothing, but every command says
/// it before it advises or does a restart.
pub fn loss(cluster: &Cluster<'_>, workload: &Object) -> Option<String> {
    let own = (workload, cluster.catalog.get(&workload.key.kind).map(AsRef::as_ref));
    for (object, mapping) in [own].into_iter().chain(climb(cluster, workload).owners) {
        if let Some(what) = mapping.and_then(|mapping| mapping.loss(&object.excerpt())) {
            return Some(format!("a restart loses {what}"));
        }
    }
    None
}

/// The names of a source's keys show in its `managedFields`, so no data is read.
fn missing_source(cluster_state: &ClusterState, workload: &ObjectKey, plan: &Plan) -> Option<String> {
    let cluster = cluster_state.cluster();
    // The Secrets Store CSI driver creates such a Secret when a pod mounts its class.
    let may_be_synced =
        plan.candidates.iter().any(|it| it.required && it.source.kind == SourceKind::SecretProviderClass);
    for candidate in plan.candidates.iter().filter(|candidate| candidate.required) {
        let (source, key) = (&candidate.source, candidate.source.within(&workload.namespace));
        if is_absent(&cluster, &key) && !(may_be_synced && source.kind == SourceKind::Secret) {
            return Some(format!("new pods could not start without {source}; create it first"));
        }
        let Some(dates) = cluster_state.live_objects.dates.sources.get(&key) else { continue };
        // The controller has read the data, which can hold a key that a webhook added and that no manager owns.
        let is_vouched_for = cluster_state.target_of(workload).is_some_and(|target| {
            target.confirmation == Confirmation::Confirmed
                && target.view.reason == Reason::UpToDate
                && target.tracks(source)
        });
        if let Some(name) = candidate.required_keys.iter().find(|name| dates.lacks_key(name) && !is_vouched_for) {
            return Some(format!(
                "new pods could not start without the key {} of {source}; add it first",
                quoted(name)
            ));
        }
    }
    None
}

/// A value that is held back from one target would break any other that uses it.
fn held_by_controller(cluster_state: &ClusterState, workload: &ObjectKey, plan: &Plan) -> Option<String> {
    let uses = |cause: &String| plan.candidates.iter().any(|candidate| candidate.source.to_string() == *cause);
    let held = cluster_state
        .targets
        .iter()
        .filter(|target| target.view.state == State::Held && target.namespace == workload.namespace)
        .find(|target| {
            let is_protected = PROTECTING.contains(&target.view.reason);
            if target.covers(workload) {
                is_protected || target.view.reason == Reason::MissingSource
            } else {
                is_protected && target.view.cause.iter().any(|cause| uses(cause) && target.view.message.contains(cause))
            }
        })?;
    Some(format!("the controller holds {} as {}: {}", held.view.object().short(), held.view.reason, held.view.message))
}
