//! A target's side of `--halt-after-failures`, which counts stalled reloads across the cluster.

use super::{Occasion, Wait};
use crate::{
    decide::{
        context::TargetContext,
        decision::Actions,
        facts::{LimitState, LimitVerdict, SourceState},
        trial::PATIENCE,
    },
    ledger::Reload,
    model::{Reason, later},
};

/// The halt of a change that has stalled too many reloads.
pub fn halt(context: TargetContext<'_, '_>, occasion: Occasion<'_>) -> Option<Wait> {
    let LimitVerdict::Halted { source, failures } = limit(context, occasion)? else { return None };
    let what = format!("{failures} of the reloads for this change of {source} stalled");
    Some(Wait::new(
        Reason::Halted,
        format!("{what}. Correct {source}, or put the old value back. {}", context.how_to_resume(&source)),
    ))
}

/// A stamp that has been decided on has its place under the limit already. A target without pods tries nothing out.
pub fn others_first(context: TargetContext<'_, '_>, occasion: Occasion<'_>) -> Option<Wait> {
    let may_have_pods = context.facts.members.iter().any(|member| member.workload.may_have_pods());
    let waits =
        matches!(occasion, Occasion::Start) && may_have_pods && limit(context, occasion)? == LimitVerdict::Reached;
    waits.then(|| Wait::new(Reason::Canary, "Others try this change first, under --halt-after-failures".into()))
}

/// A target that has broken already has nothing to lose, and its next change may be the cure.
fn limit(context: TargetContext<'_, '_>, occasion: Occasion<'_>) -> Option<LimitVerdict> {
    match occasion {
        Occasion::Start if !context.facts.members.iter().any(|member| member.has_failed()) => {
            (context.facts.limit)(&waiting(context))
        }
        Occasion::Stamp(reload) if reload.failed_on.is_empty() => {
            (context.facts.limit)(&Vec::from_iter(of_reload(reload)))
        }
        _ => None,
    }
}

fn waiting(context: TargetContext<'_, '_>) -> Vec<SourceState> {
    let mut states = Vec::new();
    for state in context.states {
        let causes = state.causes().filter(|(_, cause)| !cause.is_delivered);
        states.extend(causes.map(|(source, _)| (source.clone(), state.fingerprint(source))));
    }
    states.sort();
    states.dedup();
    states
}

pub fn of_reload(reload: &Reload) -> impl Iterator<Item = SourceState> {
    reload.causes.iter().filter_map(|(source, fingerprint)| Some((source.clone(), (*fingerprint)?)))
}

/// While a target cannot be decided, only the ledger tells how its reload has gone.
pub fn stored_limit_states(reload: &Reload) -> Vec<(SourceState, LimitState)> {
    let failed = of_reload(reload).filter(|(_, fingerprint)| reload.failed_on.contains(fingerprint));
    failed.map(|state| (state, LimitState::Stalled)).collect()
}

/// `done` are those of a reload that this decision has ended well. `has_proof` says that a new pod has proven a change.
pub fn limit_states(
    context: TargetContext<'_, '_>,
    done: Vec<SourceState>,
    has_proof: bool,
    actions: &mut Actions,
) -> Vec<(SourceState, LimitState)> {
    if context.facts.settings.halt_after_failures == 0 {
        return Vec::new();
    }
    let mut tried: Vec<(SourceState, LimitState)> = done.into_iter().map(|state| (state, LimitState::Done)).collect();
    if let Some(reload) = context.reload() {
        let slow_from = later(reload.started, PATIENCE);
        let shown = if has_proof {
            LimitState::Works
        } else if context.facts.now < slow_from {
            actions.wake_at(slow_from);
            LimitState::Trying
        } else {
            LimitState::Slow
        };
        for state in of_reload(reload) {
            if reload.failed_on.contains(&state.1) {
                let has_recovered = has_proof && reload.trouble.is_none();
                tried.push((state, if has_recovered { shown } else { LimitState::Stalled }));
            } else if reload.failed_on.is_empty() || has_proof {
                // While it still carries a change that it has failed on, its failure says nothing of another.
                tried.push((state, shown));
            }
        }
    }
    let waiting = waiting(context);
    tried.retain(|(state, _)| !waiting.contains(state));
    tried.extend(waiting.into_iter().map(|state| (state, LimitState::Waiting)));
    tried
}
