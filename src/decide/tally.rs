//! A target's pods, sorted into stale and fresh.

use super::{Draft, Snapshot, pods};
use crate::{index::Pod, model::listed};

/// The pods of the members that the reload concerns.
#[derive(Default)]
pub(super) struct Tally<'a> {
    /// With their member's position.
    pub stale: Vec<(usize, &'a Pod)>,
    pub fresh: Vec<&'a Pod>,
    /// Pods that a member should have and lacks.
    pub lacking: usize,
}

impl Tally<'_> {
    pub fn is_ready(&self) -> bool {
        self.lacking == 0 && self.fresh.iter().all(|pod| pod.ready || pod.terminating)
    }

    pub fn has_stuck_stale_pod(&self) -> bool {
        self.stale.iter().any(|(_, pod)| !pod.terminating)
    }

    pub fn stale_names(&self) -> String {
        listed(self.stale.iter().map(|(_, pod)| &pod.name))
    }

    /// What keeps the reload from being done.
    pub fn outstanding(&self) -> String {
        let unready: Vec<&str> =
            self.fresh.iter().filter(|pod| !pod.ready && !pod.terminating).map(|pod| &*pod.name).collect();
        let parts = [
            (!self.stale.is_empty()).then(|| format!("stale pods: {}", self.stale_names())),
            (!unready.is_empty()).then(|| format!("not ready: {}", listed(unready))),
            (self.lacking > 0).then(|| format!("not created yet: {}", self.lacking)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl<'a> Draft<'a> {
    /// Needs every concerned member's pods, and asks for all that are lacking at once.
    pub(super) fn tally(&mut self, pods_of: impl Fn(&mut Self, usize) -> Option<&'a Snapshot>) -> Option<Tally<'a>> {
        let (mut tally, mut whole) = (Tally::default(), true);
        for (position, member) in self.facts.members.iter().enumerate() {
            let Some(reload) = self.out.entries[position].reload.clone() else { continue };
            let Some(snapshot) = pods_of(self, position) else {
                whole = false;
                continue;
            };
            let (stale, fresh): (Vec<&Pod>, Vec<&Pod>) =
                snapshot.pods.iter().partition(|pod| pods::is_stale_by_reload(&reload, pod));
            let running = snapshot.pods.iter().filter(|pod| !pod.terminating).count();
            tally.lacking += (member.workload.replicas.unwrap_or(0) as usize).saturating_sub(running);
            tally.stale.extend(stale.into_iter().map(|pod| (position, pod)));
            tally.fresh.extend(fresh);
        }
        whole.then_some(tally)
    }

    /// Names the stale pods that are known of, for people.
    pub(super) fn stale_pods(&self) -> Vec<Box<str>> {
        let mut names = Vec::new();
        for (member, entry) in self.facts.members.iter().zip(&self.out.entries) {
            let Some(snapshot) = member.pods else { continue };
            let by_change = entry.change.iter().flat_map(|change| pods::stale_by_change(change, member, snapshot));
            let by_reload = snapshot
                .pods
                .iter()
                .filter(|pod| entry.reload.as_ref().is_some_and(|reload| pods::is_stale_by_reload(reload, pod)));
            names.extend(by_change.chain(by_reload).map(|pod| pod.name.clone()));
        }
        names.sort();
        names.dedup();
        names
    }
}
