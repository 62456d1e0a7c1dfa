//! One reason not to restart anything right now.

use jiff::Timestamp;

use super::decision::{Actions, Outlook, SlotClaim};
use crate::model::{Reason, State};

pub struct Hold {
    outlook: Outlook,
    /// When it ends, if time alone ends it.
    until: Option<Timestamp>,
}

impl Hold {
    pub fn until(end: Timestamp, reason: Reason, message: String) -> Self {
        Self { outlook: Outlook::idle(reason, message), until: Some(end) }
    }

    pub fn at_most_until(self, end: Timestamp) -> Self {
        Self { until: Some(self.until.map_or(end, |own| own.min(end))), ..self }
    }

    /// Adds a remedy, unless the wait is still routine.
    pub fn or_if_held(mut self, remedy: &str) -> Self {
        if self.reason().state() == State::Held {
            self.outlook.status.message += &format!(". {remedy}");
        }
        self
    }

    pub fn reason(&self) -> Reason {
        self.outlook.status.reason
    }

    pub fn wanting_a_slot(self) -> Self {
        Self { outlook: self.outlook.claiming(SlotClaim::Wanted), ..self }
    }

    pub fn wait(self, actions: &mut Actions) -> Outlook {
        if let Some(end) = self.until {
            actions.wake_at(end);
        }
        self.outlook
    }
}

pub fn held(reason: Reason, message: String) -> Hold {
    Hold { outlook: Outlook::idle(reason, message), until: None }
}
