//! Puts a watch event in the index, and marks the workloads that it concerns as outdated.

use jiff::Timestamp;

use super::{Resolver, watches};
use crate::{
    config::annotation::OVERRIDES,
    index::{Topic, WatchEvent, WatchId, namespace_kind},
};

impl Resolver {
    /// Takes in a watch event, and gives what it changed.
    pub fn watched(&mut self, id: &WatchId, event: WatchEvent, now: Timestamp) -> Vec<Topic> {
        self.now = now;
        let topics = self.index.apply(id, event);
        for topic in &topics {
            self.outdate(topic);
            // A namespace's overrides count like its own annotations.
            if let Topic::Source(key) = topic
                && *key.source.name == *OVERRIDES
            {
                self.outdate(&Topic::Namespace(key.namespace.clone()));
            }
        }
        if id.kind == namespace_kind() && topics.contains(&Topic::Watch(id.clone())) {
            self.update_watches();
        }
        topics
    }

    pub(super) fn outdate(&mut self, topic: &Topic) {
        let Self { index, workloads, outdated, .. } = self;
        outdated.extend(workloads.users(topic).cloned());
        match topic {
            Topic::Watch(id) => {
                let is_for_owners = index.watch(id).is_some_and(|(role, _)| watches::is_for_owners(role));
                for (key, resolved) in workloads.iter() {
                    let is_covered = id.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace);
                    if is_covered && (!is_for_owners || resolved.owner_kinds.contains(&id.kind)) {
                        outdated.insert(key.clone());
                    }
                }
            }
            Topic::Namespace(name) => {
                let its_workloads = index.objects_in(name).filter(|object| object.workload.is_some());
                outdated.extend(its_workloads.map(|object| object.key.clone()));
            }
            Topic::Object(key) => {
                if workloads.get(key).is_some() || index.object(key).is_some_and(|object| object.workload.is_some()) {
                    outdated.insert(key.clone());
                }
            }
            // A workload that matched too many sources tracks none of them, and may fit now that one has gone.
            Topic::Source(key) if index.source(key).is_none() => {
                outdated.extend(workloads.users(&Topic::SourceNames(key.namespace.clone())).cloned());
            }
            Topic::Source(_) | Topic::SourceNames(_) => {}
        }
    }
}
