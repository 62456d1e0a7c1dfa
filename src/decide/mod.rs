//! The one decision: facts and the time go in, new ledger entries and at most one write come out. Pure.
//!
//! A *target* is the place that gets the stamp, and its *members* are the workloads that this restarts. Each member
//! has an *entry* in the ledger. [`decide`] takes these steps, and a decision can be repeated at any time:
//!
//! 1. Compare each member's sources with its entry. A difference becomes the entry's *change*. A list of the member's
//!    pods, if one is at hand, says which of them are stale (`workload`, `observe`, `compare`).
//! 2. See whether the change has waited long enough, and nothing holds it (`waiting`). If so it becomes the target's
//!    *reload*, and takes over whatever an earlier reload had left to do (`start`).
//! 3. Otherwise move the reload under way through its phases, in [`run_phases`]. A change that came during that reload
//!    goes on waiting beside it.
//! 4. Say what the target's state is, and what it means for other targets (`rest`, `trial`).
//!
//! Nothing here can fetch anything. A step that needs a list of pods asks for it in [`Actions`], and the engine
//! decides again when the list has come.

mod brake;
mod certificates;
mod compare;
mod context;
mod decision;
mod evicting;
mod facts;
mod first_record;
mod hold;
mod holds;
mod observe;
mod polling;
mod releases;
mod rest;
mod rolling;
mod stamping;
mod start;
#[cfg(test)]
mod story;
mod survey;
mod target_pods;
mod trial;
mod verify;
mod waiting;
mod workload;

pub use decision::{Actions, Decision, Milestone, Restart, SlotClaim, StalePod, Staleness, Step};
pub use facts::{
    Admission, Arrival, Attempt, DeployWrites, Deploying, EarlierStage, Facts, Member, Reading, Releases, Snapshot,
    Survey,
};
use jiff::Timestamp;
pub use trial::{ChangeId, Gate, Participation, Standing};

use self::{
    context::TargetContext,
    decision::{Ending, Next, Outlook},
    trial::Approach,
    waiting::Waiting,
    workload::WorkloadState,
};
use crate::{
    ledger::{Phase, Reload},
    model::{Reason, State, Status},
    resolve::RestartMethod,
};

/// What steps 2 and 3 come to.
#[derive(Default)]
struct Progression {
    /// Of the change that waits, if there is one.
    change: Option<Outlook>,
    /// Of the reload under way, if there is one.
    reload: Option<Outlook>,
    participation: Participation,
}

/// How a reload comes out of [`run_phases`].
enum Phases {
    GoOn(Reload, Outlook),
    Ended(Reload, Ending),
}

pub fn decide(facts: &Facts<'_>) -> Decision {
    let mut actions = Actions::default();
    let mut states: Vec<WorkloadState<'_>> =
        (0..facts.members.len()).map(|position| WorkloadState::observe(facts, position, &mut actions)).collect();
    let survey = survey::survey(facts, &mut states, &mut actions);

    let Progression { change, reload, participation } = match facts.method {
        Ok(method) => progress(facts, method, &mut states, &mut actions),
        Err(status) => Progression { change: Some(status.clone().into()), ..Progression::default() },
    };

    for state in &mut states {
        state.finish(facts, &mut actions);
    }
    let claim = change.iter().chain(&reload).map(|outlook| outlook.claim).max().unwrap_or_default();
    let status = match (change, reload) {
        (Some(change), Some(reload)) => more_urgent(change.status, reload.status),
        (Some(only), None) | (None, Some(only)) => only.status,
        (None, None) => rest::status(facts, &states, survey.is_some(), &actions),
    };
    let mut stale_pods: Vec<StalePod> = states.iter().flat_map(WorkloadState::stale_pods).collect();
    stale_pods.sort_by(|a, b| a.name.cmp(&b.name));
    let entries = states.into_iter().map(|state| state.entry).collect();
    Decision { entries, status, claim, participation, survey, stale_pods, actions }
}

/// Starts a reload for the waiting change, or lets the change wait and moves the reload under way along.
fn progress<'a>(
    facts: &'a Facts<'a>,
    planned: &'a RestartMethod,
    states: &mut [WorkloadState<'a>],
    actions: &mut Actions,
) -> Progression {
    let under_way = start::shared_reload(facts, states);
    let method = if start::is_known_to_revert(facts, states) { &RestartMethod::Evict } else { planned };
    let context = TargetContext { facts, method, states };

    let (change, approach, phases) = match waiting::waiting(context, actions) {
        Waiting::Over => {
            let stamp = context.new_stamp();
            let reload = start::begin(facts, states, under_way, stamp);
            let outlook = stamping::unsent(&reload);
            (None, Approach::Arrived(None), Some(Phases::GoOn(reload, outlook)))
        }
        Waiting::For(outlook, approach) => {
            (Some(outlook), approach, under_way.map(|it| run_phases(context, it, actions)))
        }
        Waiting::Nothing => {
            (None, Approach::DueAt(Timestamp::MAX), under_way.map(|it| run_phases(context, it, actions)))
        }
    };

    // The entries are the only memory, so the reload goes back into them, or into their history.
    let (mut reload, mut done) = (None, Vec::new());
    match phases {
        Some(Phases::GoOn(going_on, outlook)) => {
            reload = Some(verify::unless_unlistable(facts, outlook, Some(&going_on), actions));
            start::keep(facts, states, going_on);
        }
        Some(Phases::Ended(ended, ending)) => done = start::end(facts, method, states, ended, ending, actions),
        None => {}
    }
    let change = change.map(|outlook| verify::unless_unlistable(facts, outlook, None, actions));
    let participation = Participation::of(TargetContext { facts, method, states }, approach, done, actions);
    Progression { change, reload, participation }
}

/// The state diagram of a reload. It goes from phase to phase until one has to wait, or ends it.
fn run_phases(context: TargetContext<'_, '_>, mut reload: Reload, actions: &mut Actions) -> Phases {
    loop {
        let next = match reload.phase.clone() {
            Phase::Stamping { error } => stamping::stamping(context, &reload, error, actions),
            Phase::Rolling { version, progress } => rolling::rolling(context, &reload, version, progress, actions),
            Phase::Evicting { pods, progress } => evicting::evicting(context, &reload, pods, progress, actions),
            Phase::Reverted => rolling::reverted(context, &reload, actions),
        };
        match next {
            Next::Enter(phase) => (reload.phase, reload.trouble) = (phase, None),
            Next::Stay(phase, outlook) => {
                verify::note_trouble(&mut reload, &outlook.status, actions);
                return Phases::GoOn(Reload { phase, ..reload }, outlook);
            }
            Next::Repeat => {
                let (stamp, started, phase) = (context.new_stamp(), context.facts.now, Phase::Stamping { error: None });
                let reload = Reload { stamp, started, phase, repeated: true, trouble: None, ..reload };
                let outlook = stamping::unsent(&reload);
                return Phases::GoOn(reload, outlook);
            }
            Next::End(ending) => return Phases::Ended(reload, ending),
        }
    }
}

/// A target shows one status. The waiting change comes first, as it is about to take the reload over. But where it
/// only follows a rollout, or is held while the reload is in trouble, the reload is what people need to see.
fn more_urgent(change: Status, reload: Status) -> Status {
    let is_in_trouble = matches!(reload.reason.state(), State::Stalled | State::Reverted | State::Failed);
    if change.reason == Reason::TemplateChanged || change.reason.state() == State::Held && is_in_trouble {
        reload
    } else {
        change
    }
}
