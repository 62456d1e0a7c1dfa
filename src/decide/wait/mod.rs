//! Everything that can make a reload wait, in one ordered list. The first that applies is the target's reason.
//!
//! To add a reason, write a check beside those of its kind, and give it a row in [`OBSTACLES`] or [`TURNS`].

pub mod brake;
pub mod canary;
mod certificates;
pub mod checks;
mod deploys;
pub mod failure_limit;
pub mod stateful_sets;

use jiff::Timestamp;

use super::{
    context::TargetContext,
    decision::{Actions, SlotClaim, StatusAndSlot},
};
use crate::{
    ledger::Reload,
    model::{Reason, State},
};

/// What is about to happen.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// A change becomes a reload.
    Start,
    Stamp(&'a Reload),
    /// With its reload, unless it only clears the way for a StatefulSet.
    Eviction(Option<&'a Reload>),
}

/// The last occasion that an obstacle still stops.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stops {
    Start,
    Stamp,
    Eviction,
}

type ObstacleCheck = fn(TargetContext<'_, '_>) -> Option<Wait>;
type TurnCheck = fn(TargetContext<'_, '_>, Occasion<'_>, &mut Actions) -> Option<Wait>;

/// What a person, a source or another tool has put in the way. A target that one of these stops cannot be a canary.
const OBSTACLES: [(Stops, ObstacleCheck); 12] = [
    (Stops::Eviction, |context| context.facts.members.iter().find_map(checks::invalid_annotation)),
    (Stops::Eviction, |context| context.facts.members.iter().find_map(checks::on_hold)),
    (Stops::Eviction, |context| context.facts.members.iter().find_map(checks::paused)),
    (Stops::Eviction, |context| context.facts.members.iter().find_map(checks::missing_source)),
    (Stops::Eviction, |context| checks::revisions_differ(context.facts)),
    (Stops::Eviction, certificates::guard),
    (Stops::Eviction, checks::emptied_secret),
    (Stops::Eviction, |context| checks::earlier_stage(context.facts)),
    (Stops::Stamp, |context| checks::outside_window(context.facts)),
    (Stops::Stamp, checks::notify),
    (Stops::Start, deploys::wait),
    (Stops::Start, brake::wait),
];

/// What a target with no obstacle waits for. The cap comes last, so that one which waits for a canary takes no slot.
const TURNS: [TurnCheck; 5] = [
    |context, occasion, _| failure_limit::halt(context, occasion),
    |context, occasion, _| canary::wait(context, occasion),
    |context, occasion, _| failure_limit::others_first(context, occasion),
    stateful_sets::last_ready_pod,
    |context, occasion, _| checks::slot(context.facts, occasion),
];

pub fn first(context: TargetContext<'_, '_>, occasion: Occasion<'_>, actions: &mut Actions) -> Option<Wait> {
    obstacle(context, occasion).or_else(|| turn(context, occasion, actions))
}

pub fn obstacle(context: TargetContext<'_, '_>, occasion: Occasion<'_>) -> Option<Wait> {
    let needed = match occasion {
        Occasion::Start => Stops::Start,
        Occasion::Stamp(_) => Stops::Stamp,
        Occasion::Eviction(_) => Stops::Eviction,
    };
    OBSTACLES.iter().filter(|(stops, _)| *stops >= needed).find_map(|(_, check)| check(context))
}

pub fn turn(context: TargetContext<'_, '_>, occasion: Occasion<'_>, actions: &mut Actions) -> Option<Wait> {
    TURNS.iter().find_map(|check| check(context, occasion, actions))
}

/// One reason not to restart anything right now.
pub struct Wait {
    shown: StatusAndSlot,
    /// When it ends, if time alone ends it.
    until: Option<Timestamp>,
}

impl Wait {
    pub fn new(reason: Reason, message: String) -> Self {
        Self { shown: StatusAndSlot::idle(reason, message), until: None }
    }

    pub fn until(end: Timestamp, reason: Reason, message: String) -> Self {
        Self { shown: StatusAndSlot::idle(reason, message), until: Some(end) }
    }

    pub fn at_most_until(self, end: Timestamp) -> Self {
        Self { until: Some(self.until.map_or(end, |own| own.min(end))), ..self }
    }

    /// Adds a remedy, unless the wait is still routine.
    pub fn or_if_held(mut self, remedy: &str) -> Self {
        if self.reason().state() == State::Held {
            self.shown.status.message += &format!(". {remedy}");
        }
        self
    }

    pub fn reason(&self) -> Reason {
        self.shown.status.reason
    }

    pub fn wanting_a_slot(self) -> Self {
        Self { shown: self.shown.claiming(SlotClaim::Wanted), ..self }
    }

    pub fn into_status(self, actions: &mut Actions) -> StatusAndSlot {
        if let Some(end) = self.until {
            actions.wake_at(end);
        }
        self.shown
    }
}
