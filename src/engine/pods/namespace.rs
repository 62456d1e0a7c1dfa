//! The pods of one namespace's workloads: as they were listed, and as a watch has shown them since.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    config::settings::Selector,
    decide::Snapshot,
    index::{Holders, Occupancy, Pod, PodEvent, PodList, PodQuery, QueriedWorkload},
    model::{Digest, ObjectKey, SourceRef, later},
};

/// The version of a workload that has no pods of its own, such as a CronJob. It misses no event.
const NO_PODS: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct NamespaceListings {
    pub listings: BTreeMap<ObjectKey, PodListing>,
    /// The workloads whose pods are to be kept up to date.
    pub followed: BTreeSet<ObjectKey>,
    pub in_flight: Option<InFlight>,
    pub not_before: Timestamp,
    pub failures: u32,
    /// The workloads that have been listed, by their UID.
    by_uid: BTreeMap<Box<str>, ObjectKey>,
    /// The UID of each ReplicaSet's controller, by its own.
    replica_sets: BTreeMap<Box<str>, Box<str>>,
    /// For each source that a node may have cached, as of a resource version.
    occupancies: BTreeMap<SourceRef, (u64, Occupancy)>,
}

/// A list that is under way.
pub(super) struct InFlight {
    pub asked: Timestamp,
    /// The workloads that it is still good for.
    pub workloads: BTreeSet<ObjectKey>,
    /// What has happened since it was asked for, which it may or may not show.
    pub events: Vec<PodEvent>,
}

#[derive(Default)]
pub struct PodListing {
    pub snapshot: Option<Snapshot>,
    pub error: Option<Arc<str>>,
    pub(super) due: Option<Timestamp>,
    /// The pods of an outdated snapshot, whose conditions go on being timed.
    pub(super) outdated: Vec<Pod>,
    /// The workload's UID, by which the pods were picked.
    pub(super) uid: Box<str>,
    /// The snapshot shows every event up to this resource version. `None` once it has missed one.
    pub(super) version: Option<u64>,
    selector: Vec<Selector>,
    adopts: bool,
}

/// What brings a namespace's followed workloads up to date.
#[derive(Clone, Copy)]
pub(super) enum Coverage {
    /// A watch that began after this resource version.
    Watched(u64),
    /// Only lists, this far apart.
    Polled(Duration),
}

impl PodListing {
    pub(super) fn new(uid: &str) -> Self {
        Self { uid: uid.into(), ..Self::default() }
    }

    /// Whether the event is the next thing that its snapshot has to learn.
    fn awaits(&self, event: &PodEvent, from: u64) -> bool {
        self.snapshot.is_some() && self.version.is_some_and(|version| (from..event.pod.version).contains(&version))
    }
}

impl NamespaceListings {
    pub fn remove(&mut self, key: &ObjectKey) {
        if let Some(listing) = self.listings.remove(key) {
            self.by_uid.remove(&listing.uid);
        }
        self.followed.remove(key);
    }

    /// When a workload's pods are to be listed: for a decision, or because no watch keeps them up to date.
    pub fn due(&self, key: &ObjectKey, listing: &PodListing, coverage: Coverage) -> Option<Timestamp> {
        let is_followed = self.followed.contains(key) && listing.version != Some(NO_PODS);
        let catching_up = match (&listing.snapshot, coverage) {
            _ if !is_followed => None,
            (None, _) => None,
            (Some(snapshot), Coverage::Watched(from)) => (listing.version < Some(from)).then_some(snapshot.asked),
            (Some(snapshot), Coverage::Polled(pause)) => Some(later(snapshot.asked, pause)),
        };
        listing.due.into_iter().chain(catching_up).min()
    }

    pub fn next_due(&self, coverage: Coverage) -> Option<Timestamp> {
        let dues = self.listings.iter().filter_map(|(key, listing)| self.due(key, listing, coverage));
        dues.min().map(|due| due.max(self.not_before))
    }

    /// No watch can go on from the lists that were asked for before this time.
    pub fn expire(&mut self, before: Timestamp) {
        for listing in self.listings.values_mut() {
            if listing.snapshot.as_ref().is_none_or(|snapshot| snapshot.asked < before) {
                listing.version = None;
            }
        }
    }

    /// The resource version from which a watch would show all that the lists at hand lack.
    pub fn oldest_version(&self) -> Option<u64> {
        self.listings.values().filter_map(|listing| listing.version).filter(|version| *version != NO_PODS).min()
    }

    pub fn take_list(
        &mut self,
        query: &PodQuery,
        list: &PodList,
        holders: &Holders,
        flight: &InFlight,
        now: Timestamp,
    ) {
        self.replica_sets.extend(list.replica_sets().map(|(set, owner)| (set.into(), owner.into())));
        self.occupancies.extend(list.occupancies().map(|(source, it)| (source.clone(), (list.version, it))));
        for key in &flight.workloads {
            let Some(listing) = self.listings.get_mut(key) else { continue };
            let subject: Option<&QueriedWorkload> = query.subject(key);
            let mut pods = subject.map(|subject| list.pods_of(subject)).unwrap_or_default();
            let earlier = listing.snapshot.take().map_or(std::mem::take(&mut listing.outdated), |it| it.pods);
            let asked = flight.asked;
            Pod::time_conditions(&mut pods, &earlier, asked, now);
            listing.snapshot = Some(Snapshot { asked, answered: now, updated: asked, pods, holders: holders.clone() });
            listing.version = Some(subject.map_or(NO_PODS, |_| list.version));
            listing.selector = subject.iter().flat_map(|subject| subject.selector.parse()).collect();
            (listing.due, listing.error, listing.adopts) = (None, None, subject.is_some_and(|it| it.adopts));
            self.by_uid.insert(listing.uid.clone(), key.clone());
        }
    }

    /// Takes in an event of a watch that began after `from`. Gives the workloads that have news, and says whether one
    /// has to be listed again.
    pub fn take_event(&mut self, event: &PodEvent, from: u64, now: Timestamp) -> (Vec<ObjectKey>, bool) {
        let mut changed = self.clear_nodes(event, from);
        if let Some(set) = &event.controller
            && !self.replica_sets.contains_key(&set.uid)
            && let Some(deployment) = event.deployment().and_then(|key| self.listings.get(&key))
        {
            self.replica_sets.insert(set.uid.clone(), deployment.uid.clone());
        }
        let owner = match &event.controller {
            Some(set) if set.is_replica_set() => self.replica_sets.get(&set.uid).map(|owner| &**owner),
            Some(controller) => Some(&*controller.uid),
            None => Some(""),
        };
        if let Some(key) = owner.and_then(|owner| self.by_uid.get(owner)) {
            let listing = self.listings.get_mut(key).filter(|listing| listing.awaits(event, from));
            if let Some(PodListing { snapshot: Some(snapshot), version, selector, .. }) = listing {
                *version = Some(event.pod.version);
                if event.update(&mut snapshot.pods, selector, now) {
                    snapshot.updated = now;
                    changed.push(key.clone());
                }
            }
            return (changed, false);
        }
        if owner.is_some_and(|owner| !owner.is_empty()) {
            return (changed, false);
        }
        // Only a list tells whose any other new ReplicaSet is, and who adopts a pod that nobody controls.
        let mut has_missed = false;
        for listing in self.listings.values_mut() {
            let may_own = owner.is_none() || listing.adopts;
            if may_own && listing.awaits(event, from) && Selector::all_match(&listing.selector, &event.pod.labels) {
                (listing.version, has_missed) = (None, true);
            }
        }
        (changed, has_missed)
    }

    /// A node drops a cached source with the last pod that refers to it, however soon the next one comes.
    fn clear_nodes(&mut self, event: &PodEvent, from: u64) -> Vec<ObjectKey> {
        let Some(node) = event.pod.node.as_deref().map(Digest::of) else { return Vec::new() };
        let mut changed = Vec::new();
        for (source, (version, occupancy)) in &mut self.occupancies {
            if !(from..event.pod.version).contains(version) {
                continue;
            }
            *version = event.pod.version;
            if event.held.contains(source) {
                occupancy.hold(node, event.pod.id());
                continue;
            }
            if !occupancy.release(node, event.pod.id()) {
                continue;
            }
            for (key, listing) in self.listings.iter_mut().filter(|(_, listing)| listing.awaits(event, from)) {
                let holders = listing.snapshot.as_mut().map(|snapshot| &mut snapshot.holders);
                if let Some(holders) = holders.filter(|holders| holders.contains_key(source)) {
                    Arc::make_mut(holders).entry(source.clone()).and_modify(|holding| holding.clear(node));
                    changed.push(key.clone());
                }
            }
        }
        changed
    }

    /// The namespace's watch has ended, so events will be missed.
    pub fn lose_track(&mut self) {
        for listing in self.listings.values_mut() {
            listing.version = None;
        }
        self.occupancies.clear();
        if let Some(flight) = &mut self.in_flight {
            flight.events.clear();
        }
    }
}
