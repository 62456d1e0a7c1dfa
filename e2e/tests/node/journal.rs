//! Every state that a namespace's pods go through, so that no brief one is missed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use e2e::api::{Seen, Task};
use e2e::prelude::*;

pub struct Journal {
    entries: Arc<Mutex<Vec<Entry>>>,
    _watch: Task,
}

struct Entry {
    uid: String,
    workload: String,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Serving,
    Unready,
    /// Terminating, or deleted.
    Gone,
}

impl Journal {
    /// Returns once it has seen the pods that exist now.
    pub fn start(ns: &Namespace) -> Self {
        let (entries, (listed, has_listed)) = (Arc::<Mutex<Vec<Entry>>>::default(), std::sync::mpsc::channel());
        let (recorded, namespace) = (entries.clone(), ns.name.clone());
        let watch = ns.api().watch(&ns.api().resource("Pod"), move |seen| {
            let (pod, state) = match seen {
                Seen::Applied(pod) if crate::is_serving(&pod) => (pod, State::Serving),
                Seen::Applied(pod) if pod["metadata"]["deletionTimestamp"].is_null() => (pod, State::Unready),
                Seen::Applied(pod) | Seen::Deleted(pod) => (pod, State::Gone),
                Seen::Listed(_) => return listed.send(()).unwrap_or(()),
            };
            if pod["metadata"]["namespace"] == namespace {
                let (uid, workload) = (text(&pod["metadata"]["uid"]).into(), crate::workload_of(&pod).into());
                recorded.lock().unwrap().push(Entry { uid, workload, state });
            }
        });
        has_listed.recv().expect("a list of pods");
        Self { entries, _watch: watch }
    }

    /// The UIDs of all the pods that the workload has had.
    pub fn pods(&self, workload: &str) -> BTreeSet<String> {
        let entries = self.entries.lock().unwrap();
        entries.iter().filter(|entry| entry.workload == workload).map(|entry| entry.uid.clone()).collect()
    }

    pub fn has_served(&self, uid: &str) -> bool {
        self.entries.lock().unwrap().iter().any(|entry| entry.uid == uid && entry.state == State::Serving)
    }

    /// The fewest pods that served at one time, since `replicas` of them first did.
    pub fn fewest_serving(&self, workload: &str, replicas: usize) -> usize {
        self.fewest(workload, replicas, |state| state == State::Serving)
    }

    /// The same for the pods that exist and are not terminating.
    pub fn fewest_present(&self, workload: &str, replicas: usize) -> usize {
        self.fewest(workload, replicas, |state| state != State::Gone)
    }

    fn fewest(&self, workload: &str, replicas: usize, counts: fn(State) -> bool) -> usize {
        let (entries, mut states) = (self.entries.lock().unwrap(), BTreeMap::new());
        let numbers = entries.iter().filter(|entry| entry.workload == workload).map(|entry| {
            states.insert(&entry.uid, entry.state);
            states.values().filter(|state| counts(**state)).count()
        });
        numbers.skip_while(|number| *number < replicas).min().expect("a time with every replica")
    }
}
