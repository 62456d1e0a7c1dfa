//! Pods that change their own source as they start make each reload cause the next.

use std::time::Duration;

use jiff::Timestamp;

use crate::{index::Rollout, model::later};

/// A change this soon after a new pod's creation or readiness looks self-made.
const SOON: Duration = Duration::from_secs(30);
/// A later change looks self-made only if it comes as long after its reload as the one before did. A writer with a
/// rhythm of its own falls out of step as soon as one reload is held.
const SAME_LAG: Duration = Duration::from_secs(15);
const LONGEST_LAG: Duration = Duration::from_secs(600);
const TOLERATED: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Tracks whether one workload's pods keep writing one of their own sources.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SelfWriteLoop {
    /// How many reloads in a row were followed by a change that looks self-made.
    pub count: u32,
    /// How long after the new pods the last such change came, where that was not soon.
    pub lag: Option<Duration>,
    pub listening: Listening,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listening {
    DuringReload,
    /// The reload has ended, and a change up to this time comes soon after it.
    Until(Timestamp),
    /// The change that followed is counted, and waits for its reload.
    Heard,
}

/// How long a change is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeldUntil {
    Time(Timestamp),
    /// Time alone does not end the hold.
    FurtherNotice,
}

impl SelfWriteLoop {
    pub fn of_reload(earlier: Option<Self>) -> Self {
        let (count, lag) = earlier.map_or((0, None), |earlier| (earlier.count, earlier.lag));
        Self { count, lag, listening: Listening::DuringReload }
    }

    pub fn reload_ended(&mut self, now: Timestamp) {
        if self.listening == Listening::DuringReload {
            self.listening = Listening::Until(later(now, SOON));
        }
    }

    /// After a change of the source. `started` and `is_troubled` are of the reload under way. `None` ends the series.
    pub fn changed(
        self,
        rollout: &Rollout,
        started: Option<Timestamp>,
        is_troubled: bool,
        now: Timestamp,
    ) -> Option<Self> {
        let since = |start: Timestamp| Duration::try_from(now.duration_since(start)).unwrap_or_default();
        let lag = match self.listening {
            Listening::Heard => return Some(self),
            // A pod that stays unavailable after the reload has stalled is no longer starting.
            Listening::DuringReload if rollout.has_unavailable_pod && !is_troubled => Duration::ZERO,
            Listening::DuringReload => since(rollout.changed.max(started.unwrap_or_default())),
            Listening::Until(end) if now <= end => SOON,
            Listening::Until(end) => SOON + since(end),
        };
        if lag > LONGEST_LAG {
            return None;
        }
        let is_in_step = self.lag.unwrap_or(SOON).abs_diff(lag.max(SOON)) <= SAME_LAG;
        let count = if is_in_step { self.count.saturating_add(1) } else { 1 };
        Some(Self {
            count,
            lag: (lag > SOON).then_some(Duration::from_secs(lag.as_secs())),
            listening: Listening::Heard,
        })
    }

    /// Whether the series has ended by itself.
    pub fn is_over(self, has_change: bool, now: Timestamp) -> bool {
        match self.listening {
            Listening::DuringReload => false,
            Listening::Until(end) => later(end, LONGEST_LAG) < now,
            Listening::Heard => !has_change,
        }
    }

    /// How long the source's change is held.
    pub fn wait(self, first: Duration) -> Option<Duration> {
        let doublings = self.count.checked_sub(TOLERATED)?;
        Some(first.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_WAIT))
    }

    /// Until when the writes between `first` and `last` are held, for a source that the workload's operator owns. Once
    /// may be chance. Twice shows a loop, which only a write long after any rollout ends.
    pub fn operators_until(
        self,
        first: Timestamp,
        last: Timestamp,
        rollout: &Rollout,
        wait: Duration,
    ) -> Option<HeldUntil> {
        match self.count {
            0 => None,
            1 => Some(HeldUntil::Time(later(first, wait))),
            _ => (last <= later(first.max(rollout.changed), SOON)).then_some(HeldUntil::FurtherNotice),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_begins_after_three_and_doubles_up_to_a_day() {
        let wait =
            |count| SelfWriteLoop { count, lag: None, listening: Listening::Heard }.wait(Duration::from_secs(30));
        let seconds = [2, 3, 4, 5, 20, u32::MAX].map(|count| wait(count).map(|wait| wait.as_secs()));
        assert_eq!(seconds, [None, Some(30), Some(60), Some(120), Some(86_400), Some(86_400)]);
    }
}
