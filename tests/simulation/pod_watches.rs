//! The API server's side of the watches of pods. It keeps events for a while, and delivers them late but in order.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use jiff::Timestamp;
use operator_reloader::{
    config::settings::Settings,
    engine::{Answer, PodWatch, Refusal},
    index::PodEvent,
};
use serde_json::Value;

const KEPT: Duration = Duration::from_secs(75);

#[derive(Default)]
pub struct PodWatches {
    events: VecDeque<Rc<Event>>,
    /// The version of the newest event that is no longer kept.
    compacted: u64,
    running: Vec<(PodWatch, VecDeque<(Timestamp, Delivery)>)>,
}

struct Event {
    at: Timestamp,
    version: u64,
    is_deletion: bool,
    pod: Value,
}

enum Delivery {
    Event(Rc<Event>),
    End,
}

fn is_shown(event: &Event, watch: &PodWatch) -> bool {
    event.version > watch.from && watch.namespace.as_ref().is_none_or(|its| event.pod["metadata"]["namespace"] == **its)
}

impl PodWatches {
    pub fn note(&mut self, pod: Value, is_deletion: bool, now: Timestamp, due: Timestamp) {
        let version = pod["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
        let event = Rc::new(Event { at: now, version, is_deletion, pod });
        for (_, queue) in self.running.iter_mut().filter(|(watch, _)| is_shown(&event, watch)) {
            queue.push_back((due, Delivery::Event(event.clone())));
        }
        self.events.push_back(event);
        while let Some(old) = self.events.pop_front_if(|old| old.at + KEPT < now) {
            self.compacted = old.version;
        }
    }

    pub fn start(&mut self, watch: PodWatch, is_refused: bool, due: Timestamp) {
        let queue = if is_refused || watch.from < self.compacted {
            [(due, Delivery::End)].into()
        } else {
            let missed = self.events.iter().filter(|event| is_shown(event, &watch));
            missed.map(|event| (due, Delivery::Event(event.clone()))).collect()
        };
        self.running.push((watch, queue));
    }

    pub fn stop(&mut self, watch: &PodWatch) {
        self.running.retain(|(running, _)| running != watch);
    }

    pub fn stop_all(&mut self) {
        self.running.clear();
    }

    /// Every watch ends, and loses what it had not delivered.
    pub fn cut(&mut self, now: Timestamp) {
        for (_, queue) in &mut self.running {
            *queue = [(now, Delivery::End)].into();
        }
    }

    pub fn forget_events(&mut self) {
        (self.events, self.compacted) = Default::default();
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.running.iter().filter_map(|(_, queue)| Some(queue.front()?.0)).min()
    }

    pub fn take_due(&mut self, now: Timestamp, settings: &Settings) -> Vec<Answer> {
        let mut answers = Vec::new();
        self.running.retain_mut(|(watch, queue)| {
            while let Some((_, delivery)) = queue.pop_front_if(|(due, _)| *due <= now) {
                let Delivery::Event(event) = delivery else {
                    answers.push(Answer::PodWatchEnded(watch.clone(), Refusal::new("the watch has ended".into())));
                    return false;
                };
                let event = PodEvent::read(&event.pod, event.is_deletion, settings).unwrap();
                answers.push(Answer::Pod(watch.serial, event.into()));
            }
            true
        });
        answers
    }
}
