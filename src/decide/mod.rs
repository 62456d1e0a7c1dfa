//! The one decision: facts and the time go in, new ledger entries and at most one write come out. Pure.
//!
//! A *source* is a ConfigMap, Secret or SecretProviderClass. A *stamp* is the value that we write so that pods are
//! replaced, and a *target* is the place that gets it. A target's *members* are the workloads that its stamp restarts,
//! such as the StatefulSets of a sharded Prometheus. Each member has an *entry* in the *ledger*, our stored memory.
//!
//! [`decide`] takes these steps, and a decision can be repeated at any time.
//!
//! 1. `change` compares each member's sources with its entry. A difference becomes the entry's *change*, and a list of
//!    the member's pods says which of them are stale.
//! 2. `wait` says whether anything keeps that change from starting. If nothing does, the change becomes the target's
//!    *reload*, and takes over whatever an earlier reload had left to do.
//! 3. Otherwise `reload` moves the reload under way through its phases, in [`run_phases`]. A change that came during
//!    that reload goes on waiting beside it.
//! 4. `idle_status` gives the state of a target with neither. What its new pods show goes to its namespace's [`trial`].
//!
//! Nothing here can fetch anything. A step that needs a list of pods asks for it in [`Actions`], and the engine
//! decides again when the list has come.

mod change;
mod context;
mod decision;
mod facts;
mod idle_status;
mod kept_turn;
mod polling;
mod proof;
mod reload;
#[cfg(test)]
mod story;
mod target_pods;
pub mod trial;
mod wait;
mod workload;

pub use decision::{Actions, Decision, Milestone, MilestoneKind, Restart, SlotClaim, StalePod, Staleness};
pub use facts::{
    Admission, Arrival, Attempt, DeployWrites, Deploying, EarlierStage, Facts, HelmAnswer, LimitState, LimitVerdict,
    Member, OtherRollouts, PodInspection, Reading, Snapshot, SourceState,
};
pub use wait::failure_limit::stored_limit_states;

use self::{
    change::{due, due::Waiting, inspection, old_certificates},
    context::TargetContext,
    decision::{Ending, Next, StatusAndSlot},
    reload::{evicting, rolling, stamping, start, verify},
    trial::{Due, KeyChange, Participation},
    wait::{canary, canary::ChangeTiming, failure_limit},
    workload::WorkloadState,
};
use crate::{
    ledger::{Phase, PriorHealth, Reload},
    model::{Reason, State, Status},
    plan::RestartMethod,
};

/// What steps 2 and 3 come to.
#[derive(Default)]
struct Progression {
    /// `None` if no change waits.
    change: Option<StatusAndSlot>,
    /// `None` if no reload is under way.
    reload: Option<StatusAndSlot>,
    /// Whether it waits for a canary, or is one.
    participation: Participation,
    limit_states: Vec<(SourceState, LimitState)>,
}

/// How a reload comes out of [`run_phases`].
enum PhaseOutcome {
    GoOn(Reload, StatusAndSlot),
    Ended(Reload, Ending),
}

/// Takes the steps that the module's header lists.
pub fn decide(facts: &Facts<'_>) -> Decision {
    let mut actions = Actions::default();
    let mut states: Vec<WorkloadState<'_>> =
        (0..facts.members.len()).map(|position| WorkloadState::observe(facts, position, &mut actions)).collect();
    let inspection = inspection::inspect(facts, &mut states, &mut actions);

    let Progression { change, reload, participation, limit_states } = match facts.method {
        Ok(method) => progress(facts, method, &mut states, &mut actions),
        // With no way to restart it, its change and reload stay as they are, and the status says why.
        Err(status) => {
            let trier = kept_turn::add_to(None, facts, &states, &mut actions);
            kept_turn::note(&mut states, trier.as_ref(), facts.trial);
            let participation = Participation { trier, ..Participation::default() };
            Progression { change: Some(status.clone().into()), participation, ..Progression::default() }
        }
    };

    for state in &mut states {
        state.finish(facts, &mut actions);
        old_certificates::judge(state);
    }
    let claim = change.iter().chain(&reload).map(|shown| shown.claim).max().unwrap_or_default();
    let status = match (change, reload) {
        (Some(change), Some(reload)) => more_urgent(change.status, reload.status),
        (Some(only), None) | (None, Some(only)) => only.status,
        (None, None) => idle_status::status(facts, &states, inspection, &actions),
    };
    let mut stale_pods: Vec<StalePod> = states.iter().flat_map(WorkloadState::stale_pods).collect();
    stale_pods.sort_by(|a, b| a.name.cmp(&b.name));
    let entries = states.into_iter().map(|state| state.entry).collect();
    Decision { entries, status, claim, participation, limit_states, inspection, stale_pods, actions }
}

/// Starts a reload for the waiting change, or lets the change wait and moves the reload under way along.
fn progress<'a>(
    facts: &'a Facts<'a>,
    planned: &'a RestartMethod,
    states: &mut [WorkloadState<'a>],
    actions: &mut Actions,
) -> Progression {
    let mut under_way = start::shared_reload(facts, states);
    // An owner that has undone our stamps before would do so again.
    let method = if start::is_known_to_revert(facts, states) { &RestartMethod::Evict } else { planned };
    let context = TargetContext { facts, method, states };

    let mut proven: Vec<KeyChange> = states.iter().flat_map(|state| state.proven.clone()).collect();
    let by_reload = under_way.as_ref().map(|reload| proof::proven(context, reload)).unwrap_or_default();
    let mut has_proof = !by_reload.is_empty();
    proven.extend(by_reload);
    if has_proof && let Some(reload) = under_way.as_mut().filter(|reload| reload.health == PriorHealth::HasCrashed) {
        reload.health = PriorHealth::WasHealthy;
    }

    let (change, timing, phases) = match due::waiting(context, actions) {
        Waiting::Due => {
            let (stamp, health) = (context.new_stamp(), prior_health(context));
            let reload = start::begin(facts, states, under_way, stamp, health);
            let shown = stamping::unsent(&reload);
            has_proof = false;
            (None, ChangeTiming::Due(Due::Now), Some(PhaseOutcome::GoOn(reload, shown)))
        }
        Waiting::For(shown, timing) => (Some(shown), timing, under_way.map(|it| run_phases(context, it, actions))),
        Waiting::Nothing => (None, ChangeTiming::Due(Due::Held), under_way.map(|it| run_phases(context, it, actions))),
    };

    // The entries are the only memory, so the reload goes back into them, or into their history.
    let (mut reload, mut done) = (None, Vec::new());
    match phases {
        Some(PhaseOutcome::GoOn(going_on, shown)) => {
            reload = Some(verify::or_list_failure(facts, shown, Some(&going_on), actions));
            start::keep(facts, states, going_on);
        }
        Some(PhaseOutcome::Ended(ended, ending)) => done = start::end(facts, method, states, ended, ending, actions),
        None => {}
    }
    let change = change.map(|shown| verify::or_list_failure(facts, shown, None, actions));
    let context = TargetContext { facts, method, states };
    let limit_states = failure_limit::limit_states(context, done, has_proof, actions);
    let participation = canary::participation(context, timing, proven, actions);
    kept_turn::note(states, participation.trier.as_ref(), facts.trial);
    Progression { change, reload, participation, limit_states }
}

/// Whether a failure of the pods that are about to start could be laid to the change.
fn prior_health(context: TargetContext<'_, '_>) -> PriorHealth {
    let has_the_turn = context.facts.trial.is_trying(context.facts.key) || kept_turn::of(context.states).is_some();
    if canary::carries_a_failure(context) {
        PriorHealth::HasCrashed
    } else if has_the_turn || canary::rank(context, &[]).is_some() {
        PriorHealth::WasHealthy
    } else {
        PriorHealth::WasUnwell
    }
}

/// Goes from phase to phase until one has to wait, or ends the reload. Each ends it once no stale pod is left.
///
/// - `Stamping` leads to `Rolling` once the stamp is written, or to `Evicting` for a target that takes no stamp.
/// - `Rolling` repeats `Stamping` if someone removes the stamp, and leads to `Reverted` the second time.
/// - `Reverted` leads to `Evicting` where that is allowed, and back to `Rolling` if the stamp returns.
fn run_phases(context: TargetContext<'_, '_>, mut reload: Reload, actions: &mut Actions) -> PhaseOutcome {
    loop {
        let next = match reload.phase.clone() {
            Phase::Stamping { error } => stamping::stamping(context, &reload, error, actions),
            Phase::Rolling { version, progress } => rolling::rolling(context, &reload, version, progress, actions),
            Phase::Evicting { pods, progress } => evicting::evicting(context, &reload, pods, progress, actions),
            Phase::Reverted => rolling::reverted(context, &reload, actions),
        };
        match next {
            Next::Enter(phase) => (reload.phase, reload.trouble) = (phase, None),
            Next::Stay(phase, shown) => {
                verify::note_trouble(&mut reload, &shown.status, actions);
                return PhaseOutcome::GoOn(Reload { phase, ..reload }, shown);
            }
            Next::Repeat => {
                let (stamp, started, phase) = (context.new_stamp(), context.facts.now, Phase::Stamping { error: None });
                let reload = Reload { stamp, started, phase, repeated: true, trouble: None, ..reload };
                let shown = stamping::unsent(&reload);
                return PhaseOutcome::GoOn(reload, shown);
            }
            Next::End(ending) => return PhaseOutcome::Ended(reload, ending),
        }
    }
}

/// A target shows one status. The waiting change comes first, as it is about to take the reload over. But where
/// someone else's rollout delivers it (`TemplateChanged`), or it is held while the reload is in trouble, people need
/// to see the reload.
fn more_urgent(change: Status, reload: Status) -> Status {
    let is_in_trouble = matches!(reload.reason.state(), State::Stalled | State::Reverted | State::Failed);
    if change.reason == Reason::TemplateChanged || (change.reason.state() == State::Held && is_in_trouble) {
        reload
    } else {
        change
    }
}
