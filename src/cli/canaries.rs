//! A workload's place among the canaries, as `explain` foresees it and `restart` goes by.

use crate::{
    evidence::canary::Rank,
    index::Object,
    resolve::{Plan, RestartMethod},
};

/// `None` for one that neither waits for a canary nor is one. Without a ready pod it has nothing to lose.
pub fn rank(object: &Object, plan: &Plan) -> Option<Rank> {
    let workload = object.workload.as_ref().filter(|workload| plan.policy.canary && workload.rollout.has_ready_pod)?;
    let is_evicted = match plan.method {
        Ok(RestartMethod::Patch(_) | RestartMethod::Variable(_)) => false,
        Ok(RestartMethod::Evict) => true,
        _ => return None,
    };
    Some(Rank::of(workload, is_evicted, plan.target.object != object.key))
}
