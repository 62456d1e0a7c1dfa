//! The one decision: facts and the time go in, new ledger entries and at most one write come out. Pure.
//!
//! Each member's sources are compared with its entry, and `evidence` judges its pods. A change then waits until it
//! can become a reload, and a reload goes through the phases in [`advance`]. A change that comes during a reload waits
//! beside it.

mod brake;
mod certificates;
mod compare;
mod context;
mod decision;
mod evicting;
mod facts;
mod hold;
mod holds;
mod observe;
mod releases;
mod rolling;
mod stamping;
mod start;
#[cfg(test)]
mod story;
mod target_pods;
mod verify;
mod waiting;
mod workload;

pub use decision::{Actions, Decision, Milestone, Restart, SlotClaim, StalePod, Step};
pub use facts::{
    Admission, Arrival, Attempt, DeployWrites, Deploying, EarlierStage, Facts, Member, Reading, Releases, Snapshot,
};

use self::{context::TargetContext, decision::Next, waiting::Waiting, workload::WorkloadState};
use crate::{
    evidence::Listening,
    ledger::{Phase, Record, Reload},
    model::{Reason, State, Status},
    resolve::Means,
};

/// A failed write may have landed all the same, so it keeps its slot through about eight seconds of back-off.
const FAILURES_IN_DOUBT: u32 = 5;

pub fn decide(facts: &Facts<'_>) -> Decision {
    let mut actions = Actions::default();
    let mut states: Vec<WorkloadState<'_>> =
        (0..facts.members.len()).map(|at| WorkloadState::open(facts, at, &mut actions)).collect();
    let (status, slot) = match facts.means {
        Ok(means) => run(facts, means, &mut states, &mut actions),
        Err(status) => (status.clone(), SlotClaim::Unneeded),
    };
    // Where no phase asks for the pods, a deleted source or a node's cache may still need them.
    let is_idle = |state: &&WorkloadState<'_>| {
        facts.means.is_err() || state.entry.change.is_none() && state.entry.reload.is_none()
    };
    for state in states.iter().filter(is_idle).filter(|state| state.entry.needs_pods()) {
        // The last pod on a node may be another workload's, and leave without any event of this one.
        match state.entry.cached().any(Record::has_outdated_cache) {
            true => state.follow_rollout(jiff::Timestamp::MIN, facts.settings.rollout_timeout, &mut actions),
            false => state.follow_events(&mut actions),
        }
    }
    let stage = facts.members.iter().filter_map(|member| member.plan.policy.stage).max();
    for state in &mut states {
        certificates::judge(state);
        state.entry.stage = stage;
    }
    let mut stale_pods: Vec<StalePod> = states.iter().flat_map(WorkloadState::stale_pods).collect();
    stale_pods.sort_by(|a, b| a.name.cmp(&b.name));
    Decision { entries: states.into_iter().map(|state| state.entry).collect(), status, slot, stale_pods, actions }
}

fn run<'a>(
    facts: &'a Facts<'a>,
    means: &'a Means,
    states: &mut [WorkloadState<'a>],
    actions: &mut Actions,
) -> (Status, SlotClaim) {
    let reload = start::shared_reload(facts, states);
    let context = TargetContext { facts, means, states };
    let (waiting, under_way) = match waiting::waiting(context, actions) {
        Waiting::Over => {
            let stamp = context.new_stamp();
            let reload = start::begin(facts, states, reload, stamp);
            (None, Some((stamping::unsent(&reload), reload)))
        }
        Waiting::For(status) => (Some(status), reload.and_then(|reload| advance(context, reload, actions))),
        Waiting::Nothing => (None, reload.and_then(|reload| advance(context, reload, actions))),
    };
    let (under_way, reload) = under_way.unzip();
    for state in states.iter_mut() {
        keep(state, reload.as_ref(), means, facts);
    }
    let [waiting, under_way] =
        [waiting, under_way].map(|status| status.map(|it| unless_unlistable(facts, actions, it)));
    let slot = slot(
        TargetContext { facts, means, states },
        waiting.as_ref(),
        under_way.as_ref().zip(reload.as_ref()),
        actions,
    );
    let status = match (waiting, under_way) {
        // Trouble with the reload under way is the news, unless the next is about to supersede it.
        (Some(next), Some(current))
            if next.reason == Reason::TemplateChanged
                || next.reason.state() == State::Held && current.reason.state() > State::Rolling =>
        {
            current
        }
        (waiting, under_way) => waiting.or(under_way).unwrap_or_else(|| at_rest(facts, states)),
    };
    (status, slot)
}

/// The state diagram of a reload. `None` once it has ended.
fn advance(context: TargetContext<'_, '_>, mut reload: Reload, actions: &mut Actions) -> Option<(Status, Reload)> {
    loop {
        let next = match reload.phase.clone() {
            Phase::Stamping { error } => Ok(stamping::stamping(context, &reload, error, actions)),
            Phase::Rolling { version, progress } => rolling::rolling(context, &reload, version, progress, actions),
            Phase::Evicting { pods, progress } => evicting::evicting(context, &reload, pods, progress, actions),
            Phase::Reverted => rolling::reverted(context, &reload, actions),
        };
        match next.unwrap_or_else(|early| early) {
            Next::Enter(phase) => (reload.phase, reload.trouble) = (phase, None),
            Next::Stay(phase, status) => {
                note_trouble(&mut reload, &status, actions);
                return Some((status, Reload { phase, ..reload }));
            }
            Next::Repeat => {
                let (stamp, started, phase) = (context.new_stamp(), context.facts.now, Phase::Stamping { error: None });
                let reload = Reload { stamp, started, phase, repeated: true, trouble: None, ..reload };
                return Some((stamping::unsent(&reload), reload));
            }
            Next::End(success) => {
                let done = Step::Done(context.facts.now.duration_since(reload.changed).unsigned_abs());
                success
                    .into_iter()
                    .for_each(|message| actions.report(done, &reload, Status::new(Reason::UpToDate, message)));
                return None;
            }
        }
    }
}

fn note_trouble(reload: &mut Reload, status: &Status, actions: &mut Actions) {
    let state = status.reason.state();
    let step = match state {
        State::Stalled => Some(Step::Stalled),
        State::Reverted => Some(Step::Reverted),
        _ => None,
    };
    if let Some(step) = step.filter(|_| reload.trouble.map(Reason::state) != Some(state)) {
        actions.report(step, reload, status.clone());
    }
    // A node's cache says nothing against the new data.
    if state == State::Stalled && status.reason != Reason::NodeCache {
        reload.failed_on = reload.causes.values().flatten().copied().collect();
    }
    // A refused stamp is kept in its phase.
    let is_eviction_refused = status.reason == Reason::WriteFailed && matches!(reload.phase, Phase::Evicting { .. });
    reload.trouble = (step.is_some() || state == State::Held || is_eviction_refused).then_some(status.reason);
}

/// Gives a member its copy of the reload, or clears what an ended one leaves.
fn keep(state: &mut WorkloadState<'_>, reload: Option<&Reload>, means: &Means, facts: &Facts<'_>) {
    let entry = &mut state.entry;
    entry.reload = reload.cloned().map(Box::new);
    if reload.is_none() {
        let has_new_pods = state.member.workload.replicas != Some(0) && *means != Means::Webhook;
        entry.suspects = Vec::new();
        entry.self_writes.retain(|_, self_write| has_new_pods || self_write.listening != Listening::DuringReload);
        entry.self_writes.values_mut().for_each(|self_write| self_write.reload_ended(facts.now));
    }
}

fn unless_unlistable(facts: &Facts<'_>, actions: &Actions, status: Status) -> Status {
    let error = actions.listings.keys().find_map(|position| facts.members[*position].pods_error);
    match error.filter(|_| status.reason == Reason::Due || status.reason.state() == State::Rolling) {
        Some(error) => Status::new(Reason::PodsUnreadable, format!("cannot list its pods: {error}")),
        None => status,
    }
}

/// What cannot be read cannot be vouched for.
fn at_rest(facts: &Facts<'_>, states: &[WorkloadState<'_>]) -> Status {
    let mut sources = facts.members.iter().flat_map(|member| &member.sources);
    let unreadable = sources.find_map(|(candidate, reading)| match reading {
        Reading::Unreadable(error) if candidate.verdict.is_tracked() => {
            Some(Status::new(Reason::SourceUnreadable, format!("cannot read {}: {error}", candidate.source)))
        }
        _ => None,
    });
    let is_unlisted =
        states.iter().any(|state| state.pods.is_none() && state.entry.cached().any(|it| it.has_outdated_cache()));
    let unlisted = || is_unlisted.then(|| Status::new(Reason::Due, "asking the pods"));
    unreadable.or_else(|| target_pods::unproven(states)).or_else(unlisted).unwrap_or_else(Status::current)
}

fn slot(
    context: TargetContext<'_, '_>,
    waiting: Option<&Status>,
    under_way: Option<(&Status, &Reload)>,
    actions: &mut Actions,
) -> SlotClaim {
    let facts = context.facts;
    let is_unadmitted =
        |reload: &Reload| matches!(reload.phase, Phase::Stamping { .. }) && facts.admission == Admission::Undecided;
    let is_rolling = under_way.is_some_and(|(status, reload)| match (status.reason, facts.attempt) {
        (Reason::WriteFailed, Attempt::Failed { failures, retry, .. }) => {
            *failures <= FAILURES_IN_DOUBT || *retry <= facts.now
        }
        // An unsent stamp claims no slot that it was not given, and keeps none that it cannot use.
        (Reason::LedgerFailed, _) if !context.may_be_rolling() => false,
        _ if is_unadmitted(reload) && !context.may_be_rolling() => false,
        // It cannot be seen to stall.
        (Reason::PodsUnreadable | Reason::LedgerFailed, _) => {
            let deadline = context.deadline(reload.progressed());
            (deadline > facts.now).then(|| actions.wake_at(deadline)).is_some()
        }
        (reason, _) => {
            reason.state() == State::Rolling || [Reason::WriteFailed, Reason::DisruptionBudget].contains(&reason)
        }
    });
    let waits_for =
        |reason| waiting.into_iter().chain(under_way.map(|(status, _)| status)).any(|it| it.reason == reason);
    // It keeps a slot that it was given while it asks the pods once more.
    if is_rolling || waits_for(Reason::Due) && facts.admission == Admission::Granted {
        SlotClaim::Taken
    } else if waits_for(Reason::Queued) {
        SlotClaim::Wanted
    } else if waits_for(Reason::Halted) {
        SlotClaim::Barred
    } else {
        SlotClaim::Unneeded
    }
}
