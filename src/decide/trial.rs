//! A target's part in trying out a change: whether it waits for others, and what its own new pods have shown.
//!
//! The targets that one change concerns form a trial, which the engine keeps. Each decision says anew where its target
//! stands, so nothing is held for a target that no longer claims it.

use jiff::Timestamp;

use super::{
    context::TargetContext,
    decision::Actions,
    hold::{Hold, held},
    workload::WorkloadState,
};
use crate::{
    annotation::RELEASE,
    evidence::canary::{CANARY_WAIT, Rank},
    ledger::{Phase, PriorHealth, Reload},
    model::{Digest, ObjectKey, Reason, SourceRef, later},
    resolve::RestartMethod,
};

/// A source, and the fingerprint of its new state. Copies in several namespaces have one fingerprint.
pub type ChangeId = (SourceRef, Digest);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Participation {
    pub standings: Vec<(ChangeId, Standing)>,
    /// It takes part in its namespace's trials. Otherwise only `--halt-after-failures` concerns it.
    pub has_canaries: bool,
    pub stage: Option<i32>,
    /// What it has been told to wait for.
    pub gate: Option<Gate>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Its pods lack the change. `due` is when nothing but the trial will keep it from starting.
    Waiting { rank: Rank, due: Timestamp },
    /// It has been chosen to go first, or has started, and its new pods have shown nothing yet.
    Trying,
    /// They have shown nothing for too long, so nobody waits for it any more.
    Slow,
    /// One of them works.
    Works,
    /// Its reload has just ended well, and it leaves the trial.
    Done,
    /// It was healthy, and its new pods fail.
    Crashed,
    /// Its reload has stalled in some other way.
    Stalled,
}

/// Why a target may not take up a change yet.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    /// With the target that goes first, once one has been chosen.
    Canary(Option<ObjectKey>),
    /// Under `--halt-after-failures`, as many are trying it as may fail.
    Limit,
    Halted {
        source: SourceRef,
        failures: usize,
    },
}

/// Where the waiting change stands with regard to the trials.
#[derive(Clone, Debug)]
pub(super) enum Approach {
    /// It will reach them at this time, or never by itself.
    DueAt(Timestamp),
    /// Nothing else holds it.
    Arrived(Option<Gate>),
}

impl Gate {
    pub(super) fn hold(&self) -> Hold {
        match self {
            Self::Canary(None) => held(Reason::Canary, "one target tries this change first".into()),
            Self::Canary(Some(first)) => {
                let message =
                    format!("{} tries this change first; the rest follow once a new pod works", first.short());
                held(Reason::Canary, message)
            }
            Self::Limit => held(Reason::Canary, "others try this change first, under --halt-after-failures".into()),
            Self::Halted { source, failures } => held(
                Reason::Halted,
                format!(
                    "{failures} of the reloads for this change of {source} stalled; correct the source, or annotate it \
                     with a new value of {RELEASE} to go ahead"
                ),
            ),
        }
    }
}

/// What keeps the members' waiting changes from starting, if anything does.
pub(super) fn gate_of_change(context: TargetContext<'_, '_>) -> Option<Gate> {
    // A target that has broken already has nothing to lose, and its next change may be the cure.
    if context.facts.members.iter().any(|member| member.has_failed()) {
        return None;
    }
    gate(context, &waiting_changes(context.states))
}

/// A stamp that has been decided on waits for no canary, but it is not sent into a halt.
pub(super) fn gate_of_stamp(context: TargetContext<'_, '_>, reload: &Reload) -> Option<Gate> {
    let changes: Vec<ChangeId> = reload_changes(reload).collect();
    gate(context, &changes).filter(|gate| matches!(gate, Gate::Halted { .. }) && reload.failed_on.is_empty())
}

fn gate(context: TargetContext<'_, '_>, changes: &[ChangeId]) -> Option<Gate> {
    // A target without pods tries nothing out, so under a limit they would all go one by one.
    let may_have_pods = context.facts.members.iter().any(|member| member.workload.may_have_pods());
    (context.facts.gate)(changes, has_canaries(context)).filter(|gate| *gate != Gate::Limit || may_have_pods)
}

/// A target with no ready pod has nothing to lose, and a Job's pods are not replaced but run.
fn has_canaries(context: TargetContext<'_, '_>) -> bool {
    let has_ready_pod = |state: &WorkloadState<'_>| match state.pods {
        Some(snapshot) => snapshot.pods.iter().any(|pod| pod.ready),
        None => state.member.workload.rollout.has_ready_pod,
    };
    let was_healthy =
        |state: &WorkloadState<'_>| state.entry.reload.as_ref().is_some_and(|it| it.health != PriorHealth::WasUnwell);
    matches!(context.method, RestartMethod::Patch(_) | RestartMethod::Variable(_) | RestartMethod::Evict)
        && context.facts.members.iter().all(|member| member.plan.policy.canary)
        && context.states.iter().any(|state| has_ready_pod(state) || was_healthy(state))
}

fn waiting_changes(states: &[WorkloadState<'_>]) -> Vec<ChangeId> {
    let mut changes = Vec::new();
    for state in states {
        for (source, _) in state.causes().filter(|(_, cause)| !cause.is_delivered) {
            // The absence of a source is a state of it too, under `--reload-on-delete`.
            changes.push((source.clone(), state.fingerprint(source)));
        }
    }
    changes.sort();
    changes.dedup();
    changes
}

fn reload_changes(reload: &Reload) -> impl Iterator<Item = ChangeId> {
    reload.causes.iter().filter_map(|(source, fingerprint)| Some((source.clone(), (*fingerprint)?)))
}

impl Participation {
    /// How a target takes part while it cannot be decided. Only the ledger then tells how its reload has gone.
    pub fn of_stored(reload: &Reload) -> Self {
        let failed = reload_changes(reload).filter(|(_, fingerprint)| reload.failed_on.contains(fingerprint));
        let standings = failed.map(|change| (change, failure(reload))).collect();
        Self { standings, has_canaries: reload.health == PriorHealth::HasCrashed, ..Self::default() }
    }

    /// `done` are the changes of a reload that this decision has ended well.
    pub(super) fn of(
        context: TargetContext<'_, '_>,
        approach: Approach,
        done: Vec<ChangeId>,
        actions: &mut Actions,
    ) -> Self {
        let (due, gate) = match approach {
            Approach::DueAt(time) => (time, None),
            Approach::Arrived(gate) => (Timestamp::MIN, gate),
        };
        let mut standings: Vec<(ChangeId, Standing)> = Vec::new();
        for change in waiting_changes(context.states) {
            let rank = rank(context, &change.0);
            standings.push((change, Standing::Waiting { rank, due }));
        }
        let mut tried: Vec<(ChangeId, Standing)> = done.into_iter().map(|change| (change, Standing::Done)).collect();
        if let Some(reload) = context.states.iter().find_map(|state| state.entry.reload.as_deref()) {
            let shown = shown_by_pods(context, reload, actions);
            for change in reload_changes(reload) {
                if reload.failed_on.contains(&change.1) {
                    let has_recovered = shown == Standing::Works && reload.trouble.is_none();
                    tried.push((change, if has_recovered { shown } else { failure(reload) }));
                } else if reload.failed_on.is_empty() || shown == Standing::Works {
                    // While it still carries a change that it has failed on, its failure says nothing of another.
                    tried.push((change, shown));
                }
            }
        }
        tried.retain(|(change, _)| standings.iter().all(|(waiting, _)| waiting != change));
        standings.extend(tried);
        let stage = context.facts.members.iter().filter_map(|member| member.plan.policy.stage).max();
        Self { standings, has_canaries: has_canaries(context), stage, gate }
    }
}

fn failure(reload: &Reload) -> Standing {
    if reload.health == PriorHealth::HasCrashed { Standing::Crashed } else { Standing::Stalled }
}

fn rank(context: TargetContext<'_, '_>, source: &SourceRef) -> Rank {
    let of_member = |state: &WorkloadState<'_>| {
        let has_operator = context.facts.key.object != state.member.object.key;
        let keys = state.causes().find(|(its, _)| *its == source).map(|(_, cause)| &cause.keys);
        let tried = keys.map_or(0, |keys| if keys.is_all() { u32::MAX } else { keys.iter().count() as u32 });
        Rank::of(state.member.workload, *context.method == RestartMethod::Evict, has_operator)
            .with_untried_keys(u32::MAX - tried)
    };
    context.states.iter().map(of_member).max().expect("a target has a member")
}

/// What the new pods say so far. A canary's pods are listed whenever they may have changed.
fn shown_by_pods(context: TargetContext<'_, '_>, reload: &Reload, actions: &mut Actions) -> Standing {
    let is_stamped = !matches!(reload.phase, Phase::Stamping { .. });
    let pods = context.listed().filter(|_| is_stamped);
    if pods.as_ref().is_some_and(|pods| pods.has_working_pod(pods.asked)) {
        return Standing::Works;
    }
    // One exit is a sign of failure, so the second is waited for.
    let has_exited = pods.as_ref().is_some_and(|pods| pods.failure().is_some());
    let deadline = later(reload.started, if has_exited { CANARY_WAIT * 2 } else { CANARY_WAIT });
    // A new leader has yet to ask the pods, which may have been failing all this time.
    let is_unasked = is_stamped && pods.is_none() && context.facts.members.iter().all(|it| it.pods_error.is_none());
    if context.facts.now >= deadline && !is_unasked {
        return Standing::Slow;
    }
    if context.facts.is_canary && context.facts.now < deadline {
        actions.wake_at(deadline);
        for state in context.states.iter().filter(|_| is_stamped) {
            state.follow_closely(actions);
            if let Some(due) = pods.as_ref().and_then(|pods| pods.works_from) {
                actions.list_pods(state.position, due);
            }
        }
    }
    Standing::Trying
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn only_a_target_with_something_to_lose_waits() {
        #[rustfmt::skip]
        check(&[
            ("behind a canary", "is behind-a-canary; set db a=2", "Canary: Waiting"),
            ("it has worked", "is behind-a-canary; set db a=2; not behind-a-canary", "Stamped stamp"),
            ("no pod is ready", "is halted; unready p1; unready p2; set db a=2", "Stamped stamp"),
            ("it has opted out", "is halted; annotate ~/canary=false; set db a=2", "Stamped stamp"),
            ("canaries are off", "--canary=false; is halted; set db a=2", "Stamped stamp"),
            ("a halt", "is halted; set db a=2", "Halted: operator-reloader.io/release"),
            ("the old value is put back", "is halted; set db a=2; wait 60; set db a=1", "UpToDate"),
            ("it has crashed, and may get the cure",
                "set db a=2; start n1; crashing n1; wait 10; is behind-a-canary; set db a=3", "Stamped stamp stamp"),
        ]);
    }

    #[test]
    fn the_new_pods_say_how_a_change_does() {
        #[rustfmt::skip]
        check(&[
            ("nothing yet", "set db a=2; pending n1; wait 29", "Stamped stamp: Trying"),
            ("nothing for too long", "set db a=2; pending n1; wait 30", "Stamped stamp: Slow"),
            ("one works", "set db a=2; start n1; wait 10", "Stamped stamp: Works"),
            ("it is not available yet", r#"spec {"minReadySeconds":60}; set db a=2; gone p1; pending n1; wait 10"#, "Stamped stamp: Trying"),
            ("it has had to restart", "set db a=2; pending n1; restart n1; ready n1; wait 10", "Stamped stamp: Trying"),
            ("it crashes", "set db a=2; pending n1; crashing n1; wait 10",
                r#"PodsFailing stamp: (key a, written by "someone"), and the new pod n1 fails: its container "app" keeps crashing with exit code 3"#),
            ("which counts", "set db a=2; pending n1; crashing n1; wait 10; crash", "PodsFailing stamp: Crashed"),
            ("unless it was unwell before", "unready p1; set db a=2; pending n1; crashing n1; wait 10", "PodsFailing stamp: Stalled"),
            ("an old pod's crash says nothing", "set db a=2; crashing p1; wait 10", "Stamped stamp: Trying"),
            ("a deploy brought it", "--delay=2s; set db a=2; template 2 db; pending n1; crashing n1; wait 10", "PodsFailing: n1"),
        ]);
    }
}
