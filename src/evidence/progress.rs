//! A reload stalls when it has gone too long without progress, not when it has taken long.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// When there last was progress, on our own clock.
    pub at: Timestamp,
    /// The fewest suspects and the most ready fresh pods that any list has shown.
    pub best: Option<(usize, usize)>,
    /// The reload is held, and that time does not count.
    pub is_stopped: bool,
}

impl Progress {
    pub fn new(at: Timestamp) -> Self {
        Self { at, best: None, is_stopped: false }
    }

    pub fn stopped(self) -> Self {
        Self { is_stopped: true, ..self }
    }

    /// After a hold the reload has its whole timeout again.
    pub fn resumed(self, now: Timestamp) -> Self {
        if self.is_stopped { Self { at: now, is_stopped: false, ..self } } else { self }
    }

    /// `ready` stops at the wanted replicas. Only new records count, so pods that flap or crash keep nothing alive.
    pub fn after(self, suspects: usize, ready: usize, at: Timestamp) -> Self {
        let best = self.best.map_or((suspects, ready), |(fewest, most)| (fewest.min(suspects), most.max(ready)));
        let has_advanced = self.best.map_or(ready > 0, |before| before != best);
        Self { at: if has_advanced { self.at.max(at) } else { self.at }, best: Some(best), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_low_or_high_is_progress() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (name, lists, expected) in [
            ("nothing happens", &[(3, 0), (3, 0)][..], 0),
            ("a suspect goes", &[(3, 0), (2, 0), (2, 0)], 2),
            ("a fresh pod gets ready", &[(3, 0), (3, 0), (3, 1)], 3),
            ("one was ready by the first list", &[(3, 1), (3, 1)], 1),
            ("a fresh pod flaps", &[(3, 0), (3, 1), (3, 0), (3, 1)], 2),
        ] {
            let lists = lists.iter().zip(1..);
            let progress = lists.fold(Progress::new(at(0)), |progress, ((stale, ready), second)| {
                progress.after(*stale, *ready, at(second))
            });
            assert_eq!(progress.at, at(expected), "{name}");
        }
    }
}
