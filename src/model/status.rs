//! The one vocabulary that `status`, `explain`, Events, logs and metrics share.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize)]
pub enum State {
    Current,
    Pending,
    Held,
    Rolling,
    Stalled,
    Reverted,
    Failed,
    Unknown,
}

macro_rules! reasons {
    ($($state:ident: $($reason:ident),+;)+) => {
        /// Why a target is in its state.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize)]
        pub enum Reason { $($($reason),+),+ }

        impl Reason {
            pub const ALL: &[Self] = &[$($(Self::$reason),+),+];

            pub fn state(self) -> State {
                match self { $($(Self::$reason)|+ => State::$state),+ }
            }
        }
    };
}

reasons! {
    Current: UpToDate;
    Pending: Delay, PausePeriod, Deploying, Canary, Readiness, Due;
    Held: Hold, Window, Paused, MissingSource, RevisionMismatch, InvalidAnnotation, Notify, Flapping, Queued,
        Halted, DisruptionBudget, InvalidCertificate, Stage, Aborted, JobRunning, Unproven, LastReadyPod;
    Rolling: Stamping, Stamped, AwaitingOperator, TemplateChanged, Evicting;
    Stalled: StalePods, PodsNotReady, PodsFailing, NodeCache;
    Reverted: StampRemoved;
    Failed: WriteFailed, LedgerFailed, OwnerUnreadable, NoRule, UntrustedOwner, SourceUnreadable, PodsUnreadable,
        LimitExceeded;
    Unknown: Unconfirmed, Unverified;
}

impl Reason {
    /// Whether it may well last until someone acts.
    pub fn is_trouble(self) -> bool {
        !matches!(self.state(), State::Current | State::Pending | State::Rolling) && self != Self::Queued
    }

    /// Whether its message is worth showing unasked, for the remedy in it.
    pub fn needs_a_look(self) -> bool {
        self.is_trouble() || self == Self::AwaitingOperator
    }
}

/// A reason, and a sentence that gives the particulars and the next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub reason: Reason,
    pub message: String,
}

impl Status {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn current() -> Self {
        Self::new(Reason::UpToDate, "")
    }
}

/// The first few items, so that a message stays within an Event's size.
pub fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
