//! A target's side of its namespace's trial: what it waits for, and how suitable it is to go first.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Occasion, Wait, obstacle, stateful_sets};
use crate::{
    decide::{
        context::TargetContext,
        decision::Actions,
        facts::{Attempt, FAILURES_IN_DOUBT},
        kept_turn, proof,
        trial::{Canary, Cost, Due, Entrant, Fitness, Gate, KeyChange, PATIENCE, Participation, Rank, Trier, Waiter},
        workload::{WorkloadState, stale_since},
    },
    evidence::canary::{has_failed, is_serving},
    index::Pod,
    ledger::{Phase, PriorHealth, Reload},
    model::{Reason, SourceRef, State, later},
    plan::RestartMethod,
};

/// How the waiting change stands with regard to the trial.
#[derive(Clone, Copy)]
pub enum ChangeTiming {
    Due(Due),
    /// Someone else's rollout has been bringing it to the pods since then.
    Delivered(Timestamp),
}

/// What keeps the target from giving any pod the changes that it has yet to try.
pub fn wait(context: TargetContext<'_, '_>, occasion: Occasion<'_>) -> Option<Wait> {
    let reload = match occasion {
        Occasion::Start => context.reload(),
        Occasion::Stamp(reload) => Some(reload),
        Occasion::Eviction(reload) => reload,
    };
    let changes = awaited(context, reload.filter(|reload| is_unstarted(context, reload)));
    if changes.is_empty() || starts_at_once(context) {
        return None;
    }
    home_first(context).or_else(|| explain(context, context.facts.trial.gate(context.facts.key, &changes)))
}

/// A rerun Job is meant to run first, and what a webhook or a person does is not ours to order.
fn takes_part(context: TargetContext<'_, '_>) -> bool {
    let waits =
        context.method.replaces_pods() || matches!(context.method, RestartMethod::RunJob | RestartMethod::RecreateJob);
    waits && context.facts.members.iter().all(|member| member.plan.steering.canary && !member.plan.steering.reruns)
}

/// A target that serves nothing, or has failed already, has nothing to lose, and its next change may be the cure.
fn starts_at_once(context: TargetContext<'_, '_>) -> bool {
    !takes_part(context) || context.method.replaces_pods() && (!serves(context) || carries_a_failure(context))
}

fn serves(context: TargetContext<'_, '_>) -> bool {
    context.states.iter().any(|state| match state.pods {
        Some(snapshot) => snapshot.pods.iter().any(|pod| is_serving(pod, state.soak)),
        None => state.member.workload.rollout.has_ready_pod,
    })
}

/// Whether it has failed on a value that one of its keys still has.
pub fn carries_a_failure(context: TargetContext<'_, '_>) -> bool {
    let mut carried = context.states.iter().flat_map(WorkloadState::reloading_changes);
    carried.any(|change| context.facts.trial.has_failed(context.facts.key, change.id))
}

/// Whether the reload has yet to cost or start a pod.
pub fn is_unstarted(context: TargetContext<'_, '_>, reload: &Reload) -> bool {
    let is_untouched = || {
        let Some(pods) = context.listed() else { return false };
        let is_listed_since = match context.facts.attempt {
            Attempt::Succeeded { answered, .. } => pods.asked >= answered.at,
            _ => true,
        };
        let has_new_pod = context.states.iter().any(|state| proof::new_pods(state).next().is_some());
        is_listed_since && !has_new_pod && pods.lacking == 0 && pods.pods().all(|pod| !pod.terminating)
    };
    match reload.phase {
        _ if context.facts.attempt.is_in_flight() => false,
        Phase::Stamping { .. } => true,
        Phase::Evicting { .. } | Phase::Reverted => is_untouched(),
        Phase::Rolling { .. } => false,
    }
}

/// The changes that wait, and those of a reload that has not started. A person may have let some go.
fn awaited(context: TargetContext<'_, '_>, unstarted: Option<&Reload>) -> Vec<KeyChange> {
    let mut changes = Vec::new();
    for state in context.states {
        changes.extend(state.waiting_changes().filter(|change| !state.is_delivered(&change.source)));
        if unstarted.is_some() {
            changes.extend(state.reloading_changes());
        }
    }
    let sources: BTreeSet<SourceRef> = changes.iter().map(|change| change.source.clone()).collect();
    let resumed: Vec<SourceRef> = sources.into_iter().filter(|source| context.resumption(source).is_some()).collect();
    changes.retain(|change| !resumed.contains(&change.source));
    proof::sorted(changes)
}

/// The users of a shared source wait for the targets of its own namespace, which may serve what they need.
fn home_first(context: TargetContext<'_, '_>) -> Option<Wait> {
    let (source, end) = (context.facts.awaited_home.as_ref()?, wait_for_home_ends(context)?);
    let what = format!("The targets in the namespace of {source} reload first, until {end:.0} at the latest");
    Some(waiting(context, &what, stale_since(context.states)).at_most_until(end))
}

fn wait_for_home_ends(context: TargetContext<'_, '_>) -> Option<Timestamp> {
    let end = context.deadline(stale_since(context.states)?);
    (context.facts.awaited_home.is_some() && context.facts.now < end).then_some(end)
}

fn explain(context: TargetContext<'_, '_>, gate: &Gate) -> Option<Wait> {
    const ANYWAY: &str = "A pod that restarts for any other reason gets the new value anyway";
    Some(match gate {
        Gate::Open => return None,
        // The target has given up its turn, and asks again once its stamp is stored or a second pod is ready.
        Gate::Unreviewed if context.facts.stored.is_err() || stateful_sets::has_waited_long(context) => return None,
        Gate::Unreviewed => Wait::new(Reason::Due, "choosing the target that tries this change first".into()),
        Gate::Waits { source, canary, since } => {
            let who = match canary {
                Canary::Here { target, pod: Some(pod) } => format!("The pod {pod} of {}", target.short()),
                Canary::Here { target, pod: None } => target.short(),
                Canary::Elsewhere => "A target in another namespace".into(),
            };
            let wait = waiting(context, &format!("{who} has yet to stay ready on the new {source}"), *since);
            wait.or_if_held(&context.how_to_resume(source))
        }
        Gate::Halted { source, by } => {
            let (by, remedy) = (by.short(), context.how_to_resume(source));
            Wait::new(
                Reason::Halted,
                format!(
                    "The new pods of {by} failed on {source}. {ANYWAY}. Correct {source}, or put the old value back. {remedy}"
                ),
            )
        }
        Gate::CopyFailed { source, until } => {
            let what =
                format!("The same change of {source} failed in another namespace, so this waits until {until:.0}");
            Wait::new(
                Reason::Halted,
                format!(
                    "{what}. {ANYWAY}. Correct {source}, or put the old value back. {}",
                    context.how_to_resume(source)
                ),
            )
        }
    })
}

/// A wait is routine at first. Once it has lasted, people are told.
fn waiting(context: TargetContext<'_, '_>, what: &str, since: Option<Timestamp>) -> Wait {
    match since.map(|since| later(since, PATIENCE)) {
        Some(end) if end <= context.facts.now => Wait::new(Reason::Unproven, what.into()),
        Some(end) => Wait::until(end, Reason::Canary, what.into()),
        None => Wait::new(Reason::Canary, what.into()),
    }
}

/// `None` for a target whose new pods would say nothing of these changes.
pub fn rank(context: TargetContext<'_, '_>, changes: &[KeyChange]) -> Option<Rank> {
    let reload = context.reload();
    let sources = Vec::from_iter(BTreeSet::from_iter(changes.iter().map(|change| &change.source)));
    let evicts = reload.is_some_and(|reload| matches!(reload.phase, Phase::Evicting { .. } | Phase::Reverted));
    let entrants =
        context.facts.members.iter().map(|it| Entrant { object: it.object, plan: it.plan, probes: it.probes });
    let rank = Rank::of(entrants, if evicts { &RestartMethod::Evict } else { context.method }, &sources)?;
    match reload.map(|reload| reload.health) {
        _ if carries_a_failure(context) => None,
        Some(PriorHealth::HasCrashed) => Some(rank.of_trier(Cost::Nothing)),
        Some(PriorHealth::WasHealthy) if !serves(context) => Some(rank.of_trier(Cost::Nothing)),
        Some(PriorHealth::WasHealthy) if rank.fitness == Fitness::Degraded => Some(rank.of_trier(rank.cost)),
        Some(PriorHealth::WasUnwell) | None if is_failing(context) => None,
        _ => Some(rank),
    }
}

/// Whether its next pods may well fail whatever their data. One unready pod among several does not suggest that.
fn is_failing(context: TargetContext<'_, '_>) -> bool {
    let is_failing = |state: &WorkloadState<'_>| {
        let count = |test: &dyn Fn(&Pod) -> bool| state.listed_pods().iter().filter(|pod| test(pod)).count();
        let broken = count(&|pod| has_failed(pod, state.soak) || pod.lacks_image());
        let tolerated = if state.member.workload.rollout.is_under_way() { 0 } else { count(&|pod| pod.ready) };
        broken > tolerated
    };
    !serves(context) || context.states.iter().any(is_failing)
}

/// `proven` are the changes that its pods have proven.
pub fn participation(
    context: TargetContext<'_, '_>,
    timing: ChangeTiming,
    proven: Vec<KeyChange>,
    actions: &mut Actions,
) -> Participation {
    let stage = context.facts.members.iter().filter_map(|member| member.plan.steering.stage).max();
    let (mut waiter, mut trier) = (None, None);
    if takes_part(context) {
        let unstarted = context.reload().filter(|reload| actions.restart.is_none() && is_unstarted(context, reload));
        let own_try = if unstarted.is_some() { None } else { proof::reload(context) };
        let delivery = match timing {
            ChangeTiming::Delivered(since) => proof::delivery(context, since),
            ChangeTiming::Due(due) => {
                waiter = as_waiter(context, due, unstarted);
                proof::finished_delivery(context)
            }
        };
        trier = Trier::merged(own_try, delivery);
    } else if kept_turn::of(context.states).is_none() {
        return Participation::default();
    }
    Participation { stage, waiter, trier: kept_turn::add_to(trier, context.facts, context.states, actions), proven }
}

fn as_waiter(context: TargetContext<'_, '_>, mut due: Due, unstarted: Option<&Reload>) -> Option<Waiter> {
    let changes = awaited(context, unstarted);
    if changes.is_empty() {
        return None;
    }
    if unstarted.is_some_and(|reload| reload.phase != Phase::Reverted && !is_barred(context, reload)) {
        due = Due::Now;
    }
    if due == Due::Now
        && !starts_at_once(context)
        && let Some(end) = wait_for_home_ends(context)
    {
        due = Due::At(end);
    }
    let has_stalled = unstarted.is_some_and(|reload| reload.trouble.map(Reason::state) == Some(State::Stalled));
    let is_refused = matches!(context.facts.attempt, Attempt::Failed { failures, .. } if *failures > FAILURES_IN_DOUBT);
    let rank = if is_refused || has_stalled { None } else { rank(context, &changes) };
    Some(Waiter { changes, due, rank })
}

/// Whether something other than the trial keeps a reload from starting.
fn is_barred(context: TargetContext<'_, '_>, reload: &Reload) -> bool {
    if !matches!(reload.phase, Phase::Stamping { .. }) {
        return obstacle(context, Occasion::Eviction(Some(reload))).is_some();
    }
    obstacle(context, Occasion::Stamp(reload)).is_some()
        || context.facts.stored.is_err()
        || stateful_sets::has_waited_long(context)
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn only_a_target_with_something_to_lose_waits() {
        #[rustfmt::skip]
        check(&[
            ("behind a canary", "is behind-a-canary; set db a=2; wait 119", "Canary: Deployment/first has yet to stay ready"),
            ("for too long", "is behind-a-canary; set db a=2; wait 121", "Unproven: resume -n shop secret/db"),
            ("it has gone", "is behind-a-canary; set db a=2; not behind-a-canary", "Stamped stamp"),
            ("no pod is ready", "is halted; unready p1; unready p2; set db a=2", "Stamped stamp"),
            ("it has opted out", "is halted; annotate ~/canary=false; set db a=2", "Stamped stamp"),
            ("canaries are off", "--canary=false; is halted; set db a=2", "Stamped stamp"),
            ("a halt", "is halted; set db a=2", "Halted: gets the new value anyway"),
            ("the old value is put back", "is halted; set db a=2; wait 60; set db a=1", "UpToDate"),
            ("it has crashed, and may get the cure",
                "set db a=2; start n1; crashing n1; wait 10; is behind-a-canary; set db b=3", "Stamped stamp stamp"),
            ("an eviction waits too",
                "annotate ~/strategy=evict; set db a=2; pending n1; is behind-a-canary; set db a=3; ready n1", "Canary p1"),
        ]);
    }

    #[test]
    fn a_halt_ends_with_another_value_or_a_resume() {
        let halted = |steps: &str| format!("mark db ~/release=1; is halted; set db a=2; not halted; {steps}");
        #[rustfmt::skip]
        check(&[
            ("its canary has gone", &halted("wait 3600"), "Halted"),
            ("the leader has", &halted("crash"), "Halted"),
            ("another key is written", &halted("set db b=2"), "Halted"),
            ("the source is no longer tracked", &halted("mark db reloader.stakater.com/ignore=true"), "Halted"),
            ("its key is", &halted("set db a=3"), "Stamped stamp"),
            ("it is resumed", &halted("mark db ~/release=2"), "Stamped stamp"),
            ("by name", &halted("mark db ~/release=2_for=statefulset/db,deployment/web"), "Stamped stamp"),
            ("another target is", &halted("mark db ~/release=2_for=deployment/api"), "Halted"),
            ("the annotation is pruned", &halted("mark db ~/release"), "Halted"),
        ]);
    }
}
