//! What the engine is to the cluster, and the one place where that decides what it may do.

use super::messages::{Effect, EventKind};
use crate::decide::MilestoneKind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Lead,
    DryRun,
}

pub(super) enum Disposition {
    CarriedOut,
    Dropped,
    /// The engine goes on as if it had succeeded.
    Pretended,
}

impl Mode {
    pub(super) fn disposition(self, effect: &Effect) -> Disposition {
        match (self, effect) {
            (Self::Lead, _)
            | (
                _,
                Effect::Watch(..)
                | Effect::Unwatch(_)
                | Effect::Read(..)
                | Effect::ReadHelm(..)
                | Effect::ListPods(_)
                | Effect::WatchPods(_)
                | Effect::UnwatchPods(_)
                | Effect::FindServers(_),
            ) => Disposition::CarriedOut,
            (Self::DryRun, Effect::Store(_) | Effect::Write(_)) => Disposition::Pretended,
            (Self::DryRun, Effect::Tell(notice)) if notice.kind != EventKind::Milestone(MilestoneKind::Started) => {
                Disposition::CarriedOut
            }
            _ => Disposition::Dropped,
        }
    }
}
