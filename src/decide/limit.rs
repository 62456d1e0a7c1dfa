//! A target's side of `--halt-after-failures`, which counts stalled reloads across the cluster.

use super::{
    context::TargetContext,
    decision::Actions,
    hold::{Hold, held},
    trial::PATIENCE,
};
use crate::{
    ledger::Reload,
    model::{Digest, Reason, SourceRef, later},
};

/// A source, and the fingerprint of all its data. Copies in several namespaces have one fingerprint.
pub type SourceState = (SourceRef, Digest);

/// Where a target stands with one state of a source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Waiting,
    Trying,
    /// Its new pods have shown nothing for so long that they keep no other reload from starting.
    Slow,
    /// They have proven the change.
    Works,
    /// Its reload has just ended well.
    Done,
    Stalled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Limit {
    /// As many are trying the change as may fail.
    Reached,
    Halted {
        source: SourceRef,
        failures: usize,
    },
}

/// What keeps the members' waiting changes from starting.
pub(super) fn on_change(context: TargetContext<'_, '_>) -> Option<Hold> {
    // A target that has broken already has nothing to lose, and its next change may be the cure.
    if context.facts.members.iter().any(|member| member.has_failed()) {
        return None;
    }
    // A target without pods tries nothing out, so under a limit they would all go one by one.
    let may_have_pods = context.facts.members.iter().any(|member| member.workload.may_have_pods());
    let limit = (context.facts.limit)(&waiting(context))?;
    (limit != Limit::Reached || may_have_pods).then(|| hold(context, &limit))
}

/// A stamp that has been decided on has its place under the limit, but is not sent into a halt.
pub(super) fn on_stamp(context: TargetContext<'_, '_>, reload: &Reload) -> Option<Hold> {
    let limit = (context.facts.limit)(&Vec::from_iter(of_reload(reload)))?;
    (limit != Limit::Reached && reload.failed_on.is_empty()).then(|| hold(context, &limit))
}

fn hold(context: TargetContext<'_, '_>, limit: &Limit) -> Hold {
    let Limit::Halted { source, failures } = limit else {
        return held(Reason::Canary, "Others try this change first, under --halt-after-failures".into());
    };
    let what = format!("{failures} of the reloads for this change of {source} stalled");
    held(Reason::Halted, format!("{what}. Correct the source. {}", context.how_to_resume(source)))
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

pub(super) fn of_reload(reload: &Reload) -> impl Iterator<Item = SourceState> {
    reload.causes.iter().filter_map(|(source, fingerprint)| Some((source.clone(), (*fingerprint)?)))
}

/// While a target cannot be decided, only the ledger tells how its reload has gone.
pub fn stored_standings(reload: &Reload) -> Vec<(SourceState, Standing)> {
    let failed = of_reload(reload).filter(|(_, fingerprint)| reload.failed_on.contains(fingerprint));
    failed.map(|state| (state, Standing::Stalled)).collect()
}

/// `done` are those of a reload that this decision has ended well. `has_proof` says that a new pod has proven a change.
pub(super) fn standings(
    context: TargetContext<'_, '_>,
    done: Vec<SourceState>,
    has_proof: bool,
    actions: &mut Actions,
) -> Vec<(SourceState, Standing)> {
    if context.facts.settings.halt_after_failures == 0 {
        return Vec::new();
    }
    let mut tried: Vec<(SourceState, Standing)> = done.into_iter().map(|state| (state, Standing::Done)).collect();
    if let Some(reload) = context.reload() {
        let slow_from = later(reload.started, PATIENCE);
        let shown = if has_proof {
            Standing::Works
        } else if context.facts.now < slow_from {
            actions.wake_at(slow_from);
            Standing::Trying
        } else {
            Standing::Slow
        };
        for state in of_reload(reload) {
            if reload.failed_on.contains(&state.1) {
                let has_recovered = has_proof && reload.trouble.is_none();
                tried.push((state, if has_recovered { shown } else { Standing::Stalled }));
            } else if reload.failed_on.is_empty() || has_proof {
                // While it still carries a change that it has failed on, its failure says nothing of another.
                tried.push((state, shown));
            }
        }
    }
    let waiting = waiting(context);
    tried.retain(|(state, _)| !waiting.contains(state));
    tried.extend(waiting.into_iter().map(|state| (state, Standing::Waiting)));
    tried
}
