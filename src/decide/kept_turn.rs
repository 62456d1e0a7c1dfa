//! A target that has lost pods to an unproven change keeps the turn for it, whatever becomes of the rollout that cost
//! them. Otherwise a second target would be the next to lose its pods.

use std::collections::BTreeSet;

use super::{
    decision::Actions,
    facts::Facts,
    proof,
    trial::{KeyChange, Showing, Trial, Trier},
    workload::WorkloadState,
};
use crate::{
    evidence::{ChangeId, KeptTurn, canary::has_soaked},
    index::{Pod, UpdateStrategy},
    model::later,
};

pub fn of<'s>(states: &'s [WorkloadState<'_>]) -> Option<&'s KeptTurn> {
    states.iter().find_map(|state| state.entry.kept_turn.as_deref())
}

/// The target's present try, together with the changes of its kept turn that it still carries. No rollout may be left
/// to give a verdict on those, so the turn also passes on once the workloads that carry them have recovered.
pub fn add_to(
    trier: Option<Trier>,
    facts: &Facts<'_>,
    states: &[WorkloadState<'_>],
    actions: &mut Actions,
) -> Option<Trier> {
    let Some(kept) = of(states) else { return trier };
    let tried: BTreeSet<ChangeId> = trier.iter().flat_map(|trier| &trier.changes).map(|change| change.id).collect();
    let mut changes = Vec::new();
    for state in states {
        let carried = state.waiting_changes().chain(state.reloading_changes());
        let carried: Vec<KeyChange> =
            carried.filter(|change| kept.changes.contains(&change.id) && !tried.contains(&change.id)).collect();
        if !carried.is_empty() && !has_recovered(facts, state, kept, actions) {
            changes.extend(carried);
        }
    }
    if changes.is_empty() {
        return trier;
    }
    Trier::merged(Some(Trier { has_begun: true, ..Trier::unseen(proof::sorted(changes), kept.since) }), trier)
}

/// Whether the workload has all its pods again, and each has stayed ready. Asks for them when that may have come true.
fn has_recovered(facts: &Facts<'_>, state: &WorkloadState<'_>, kept: &KeptTurn, actions: &mut Actions) -> bool {
    let (member, pods) = (state.member, state.listed_pods());
    let unsoaked: Vec<&Pod> = pods.iter().filter(|pod| !has_soaked(pod, state.soak)).collect();
    state.watch_pods(actions);
    state.await_soak(&unsoaked, actions);
    if state.pods.is_none() || !unsoaked.is_empty() || pods.len() < member.workload.replicas.unwrap_or(1) as usize {
        return false;
    }
    // The old pods look just as well while an operator has yet to pass the stamp on.
    let has_new_pod = pods.iter().any(|pod| !state.is_suspect_of_change(pod) && !state.is_suspect_of_reload(pod));
    let may_yet_roll = member.plan.has_operator(member.object) || member.workload.rollout.is_under_way();
    let deadline = later(kept.since, facts.settings.rollout_timeout);
    if may_yet_roll && !has_new_pod && facts.now < deadline {
        actions.wake_at(deadline);
        return false;
    }
    true
}

/// Brings the entries up to date with the try that [`add_to`] gave. A verdict ends the turn, and so does a stuck try.
pub fn note(states: &mut [WorkloadState<'_>], trier: Option<&Trier>, trial: &Trial) {
    let mut new = None;
    if let Some(trier) = trier.filter(|trier| !matches!(trier.showing, Showing::Failed | Showing::Stuck)) {
        // Unless its workload surges, a pod is on its way out before any list shows that.
        let loses_pods = |state: &WorkloadState<'_>| {
            state.member.workload.rollout.strategy != UpdateStrategy::Surge
                || trier.has_lost_pods && state.pods.is_some()
        };
        let is_costly = trier.has_begun && states.iter().any(loses_pods);
        let was_kept = |change: &KeyChange| of(states).is_some_and(|kept| kept.changes.contains(&change.id));
        let kept = trier.changes.iter().filter(|change| !trial.is_proven(change) && (is_costly || was_kept(change)));
        let changes: BTreeSet<ChangeId> = kept.map(|change| change.id).collect();
        if !changes.is_empty() {
            new = Some(Box::new(KeptTurn { changes, since: trier.since }));
        }
    }
    for state in states {
        state.entry.kept_turn.clone_from(&new);
    }
}
