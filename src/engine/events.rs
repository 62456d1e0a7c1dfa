//! Puts a watch event in the index, and marks the workloads that it concerns.

use jiff::Timestamp;

use super::{Engine, watches};
use crate::{
    decide::Arrival,
    evidence::Before,
    index::{Item, Object, Topic, WatchEvent, WatchId},
};

impl Engine {
    pub fn watched(&mut self, id: &WatchId, event: WatchEvent, now: Timestamp) {
        self.inputs.now = now;
        let Some((_, health)) = self.inputs.index.watch(id) else { return };
        let arrival = match &event {
            WatchEvent::Applied(item) | WatchEvent::Deleted(item) if !health.is_listing() => {
                Arrival { before: Before { version: item.version().saturating_sub(1), date: None }, is_live: true }
            }
            _ => Arrival { before: Before { version: health.version, date: None }, is_live: false },
        };
        let is_new_kind = matches!(event, WatchEvent::Listed) && !health.listed && self.next_sweep.is_some();
        if let (WatchEvent::Deleted(Item::Object(object)), Some(leadership)) = (&event, &mut self.leadership) {
            let orphans = object.orphans || self.inputs.index.object(&object.key).is_some_and(|known| known.orphans);
            leadership.deleted(&object.key, orphans, self.workloads.get(&object.key));
            // Its successor is a new workload, even if both events come before the next step.
            self.workloads.forget_judgement(&object.key);
        }
        let topics = self.inputs.index.apply(id, event);
        self.changed(topics, arrival);
        if is_new_kind && self.leadership.is_some() {
            // The workloads of a kind that is watched from now on are new to us, not to the cluster.
            let objects =
                self.inputs.index.objects().filter(|object| object.workload.is_some() && id.covers(&object.key));
            objects.for_each(|object| self.workloads.set_judged(&object.key));
        }
    }

    pub(super) fn changed(&mut self, topics: Vec<Topic>, arrival: Arrival) {
        for topic in topics {
            let is_workload = |object: &&Object| object.workload.is_some();
            match &topic {
                Topic::Watch(id) => {
                    let is_for_owners =
                        self.inputs.index.watch(id).is_some_and(|(role, _)| watches::is_for_owners(role));
                    let concerned = self.workloads.iter().filter(|(key, resolved)| {
                        id.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace)
                            && (!is_for_owners || resolved.owner_kinds.contains(&id.kind))
                    });
                    self.agenda.resolve(concerned.map(|(key, _)| key));
                }
                Topic::Namespace(name) => {
                    self.agenda.resolve(self.inputs.index.objects_in(name).filter(is_workload).map(|it| &it.key))
                }
                Topic::Object(key)
                    if self.workloads.get(key).is_some()
                        || self.inputs.index.object(key).filter(is_workload).is_some() =>
                {
                    self.agenda.resolve([key]);
                }
                Topic::Source(key) => {
                    self.leadership
                        .iter_mut()
                        .for_each(|leadership| leadership.readings.changed(key, arrival, &self.inputs.index));
                    // A workload that matched too many sources tracks none of them, and may now fit.
                    if self.inputs.index.source(key).is_none() {
                        self.agenda.resolve(self.workloads.users(&Topic::SourceNames(key.namespace.clone())));
                    }
                }
                Topic::Object(_) | Topic::SourceNames(_) => {}
            }
            self.agenda.resolve(self.workloads.users(&topic));
        }
    }
}
