//! Lists a workload's pods when a decision asks for them, and no more often than is useful.

use std::time::Duration;

use jiff::Timestamp;

use super::{Effect, Engine, Refusal, Timer};
use crate::{
    decide::Snapshot,
    index::{PodList, PodQuery},
    model::{ObjectKey, back_off, later},
};

/// A rollout's events come in bursts.
const SPACING: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Look {
    pub snapshot: Option<Snapshot>,
    pub error: Option<String>,
    /// When the list under way was asked for, and of which incarnation of the workload.
    in_flight: Option<(Timestamp, Box<str>)>,
    not_before: Timestamp,
    failures: u32,
}

impl Look {
    pub fn is_settled(&self) -> bool {
        self.snapshot.is_some() || self.error.is_some()
    }
}

impl Engine {
    pub(super) fn want_pods(&mut self, key: &ObjectKey, since: Timestamp) {
        let Some(term) = &mut self.term else { return };
        let look = term.looks.entry(key.clone()).or_default();
        // The answer to a list under way brings another decision, which asks again if it must.
        if look.in_flight.is_none() && look.snapshot.as_ref().is_none_or(|snapshot| snapshot.asked < since) {
            self.timers.by(Timer::Look(key.clone()), since.max(look.not_before));
        }
    }

    pub(super) fn forget_pods(&mut self, key: &ObjectKey) {
        self.timers.set(Timer::Look(key.clone()), None);
        if let Some(term) = &mut self.term
            && term.looks.get(key).is_some_and(|look| look.in_flight.is_none())
        {
            term.looks.remove(key);
        }
    }

    pub(super) fn list_pods(&mut self, key: &ObjectKey) {
        let Some((object, workload)) =
            self.index.object(key).and_then(|object| Some((object, object.workload.as_ref()?)))
        else {
            return;
        };
        let Some(look) =
            self.term.as_mut().and_then(|term| term.looks.get_mut(key)).filter(|look| look.in_flight.is_none())
        else {
            return;
        };
        look.in_flight = Some((self.now, object.uid.clone()));
        match workload.selector.clone() {
            Some(selector) => {
                let query = PodQuery {
                    workload: key.clone(),
                    uid: object.uid.clone(),
                    selector,
                    bare: workload.has_bare_pods(),
                };
                self.effects.push(Effect::ListPods(query));
            }
            // A CronJob has no pods of its own.
            None => self.pods_answered(key, Ok(PodList::default())),
        }
    }

    pub(super) fn pods_answered(&mut self, key: &ObjectKey, result: Result<PodList, Refusal>) {
        let Some(look) = self.term.as_mut().and_then(|term| term.looks.get_mut(key)) else { return };
        let Some((asked, uid)) = look.in_flight.take() else { return };
        match result {
            // They were picked by the UID of a workload that has been recreated since.
            Ok(_) if self.index.object(key).is_none_or(|object| object.uid != uid) => look.snapshot = None,
            Ok(PodList { pods, template }) => {
                let snapshot = Some(Snapshot { asked, answered: self.now, pods });
                *look = Look { snapshot, not_before: later(asked, SPACING), ..Look::default() };
                if let Some(template) = template {
                    self.index.learn_template(key, template);
                }
            }
            Err(refusal) => {
                look.failures += 1;
                let wait = back_off(look.failures, LONGEST_WAIT).max(refusal.retry_after);
                (look.not_before, look.error) = (later(self.now, wait), Some(refusal.message));
            }
        }
        self.unresolved.insert(key.clone());
    }
}
