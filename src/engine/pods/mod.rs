//! Lists pods when decisions ask for them: once for all the workloads of a namespace that wait. While a decision
//! follows a workload, a watch keeps that list up to date. Where no watch can, it is listed again and again.

mod namespace;
mod watches;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use self::{
    namespace::{Coverage, InFlight, NamespaceListings, PodListing},
    watches::{PodWatchScope, PodWatches},
};
use super::{
    messages::{Effect, PodWatch, Refusal},
    timers::Timers,
};
use crate::{
    config::settings::Settings,
    index::{Index, PodEvent, PodList, PodQuery},
    model::{ObjectKey, later},
};

/// The least time between two lists, since a rollout's events come in bursts.
const SPACING: Duration = Duration::from_millis(250);
/// A workload whose turn is this near goes along, so that the lists of a namespace fall together.
const NEARLY_DUE: Duration = Duration::from_secs(1);
const A_MOMENT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// The API server keeps events for at least 75 seconds, so a watch can go on from a list that is this old.
const RESUMABLE: Duration = Duration::from_secs(30);
/// The pause between lists that stand in for a watch. It grows with the namespaces, which bounds the requests.
const POLL: Duration = Duration::from_secs(2);
const POLL_A_NAMESPACE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct PodListings {
    namespaces: BTreeMap<Arc<str>, NamespaceListings>,
    timers: Timers<Arc<str>>,
    /// The namespaces in which some workload is followed.
    followed: BTreeSet<Arc<str>>,
    watches: PodWatches,
    /// A watch may have to start or stop.
    is_review_due: bool,
}

impl PodListings {
    pub fn get(&self, key: &ObjectKey, uid: &str) -> Option<&PodListing> {
        self.namespaces.get(&key.namespace)?.listings.get(key).filter(|listing| *listing.uid == *uid)
    }

    /// Replaces what was wanted before: a list as of `since` or later, or with `None` no new one.
    pub fn want(&mut self, key: &ObjectKey, uid: &str, since: Option<Timestamp>) {
        // With no list at hand and none wanted, there is nothing to keep.
        if self.get(key, uid).is_none_or(|listing| listing.snapshot.is_none() && since.is_none()) {
            self.forget(key);
            if since.is_none() {
                return;
            }
        }
        let namespace = self.namespaces.entry(key.namespace.clone()).or_default();
        let listing = namespace.listings.entry(key.clone()).or_insert_with(|| PodListing::new(uid));
        listing.due = since.filter(|since| listing.snapshot.as_ref().is_none_or(|snapshot| snapshot.asked < *since));
        if let Some(due) = listing.due
            && namespace.in_flight.is_none()
        {
            self.timers.by(key.namespace.clone(), due.max(namespace.not_before));
        }
    }

    /// Keeps the list that is at hand, or wanted, up to date.
    pub fn follow(&mut self, key: &ObjectKey) {
        let coverage = self.coverage(&key.namespace);
        let Some(namespace) = self.namespaces.get_mut(&key.namespace) else { return };
        let Some(listing) = namespace.listings.get(key) else { return };
        namespace.followed.insert(key.clone());
        if let Some(due) = namespace.due(key, listing, coverage) {
            self.timers.by(key.namespace.clone(), due.max(namespace.not_before));
        }
        self.is_review_due |= self.followed.insert(key.namespace.clone());
    }

    pub fn unfollow(&mut self, key: &ObjectKey) {
        let Some(namespace) = self.namespaces.get_mut(&key.namespace) else { return };
        namespace.followed.remove(key);
        if namespace.followed.is_empty() {
            self.is_review_due |= self.followed.remove(&key.namespace);
        }
    }

    fn coverage(&self, namespace: &Arc<str>) -> Coverage {
        match self.watches.covering(namespace) {
            Some(watch) => Coverage::Watched(watch.from),
            None if self.watches.is_put_off(namespace) => {
                Coverage::Polled(POLL + POLL_A_NAMESPACE * u32::try_from(self.followed.len()).unwrap_or(u32::MAX))
            }
            // A watch starts as soon as there is a list to go on from.
            None => Coverage::Polled(Duration::ZERO),
        }
    }

    /// Starts and stops watches. A new one goes on from the oldest recent list in its scope.
    pub fn review_watches(&mut self, settings: &Settings, now: Timestamp, effects: &mut Vec<Effect>) {
        if !std::mem::take(&mut self.is_review_due) && self.watches.next_due().is_none_or(|due| due > now) {
            return;
        }
        let (unneeded, lacking) = self.watches.review(&self.followed, settings, now);
        for watch in unneeded {
            self.in_scope(&watch.namespace, NamespaceListings::lose_track);
            effects.push(Effect::UnwatchPods(watch));
        }
        for scope in lacking {
            let mut oldest = None;
            self.in_scope(&scope, |namespace| {
                namespace.expire(now.saturating_sub(RESUMABLE).unwrap_or(now));
                oldest = namespace.oldest_version().into_iter().chain(oldest).min();
            });
            if let Some(from) = oldest {
                effects.push(Effect::WatchPods(self.watches.start(scope.clone(), from)));
                self.in_scope(&scope, |_| {});
            }
        }
    }

    /// Changes the namespaces in a scope, and sees anew when each is due.
    fn in_scope(&mut self, scope: &PodWatchScope, mut change: impl FnMut(&mut NamespaceListings)) {
        let names: Vec<Arc<str>> = match scope {
            Some(name) => vec![name.clone()],
            None => self.namespaces.keys().cloned().collect(),
        };
        for name in names {
            let coverage = self.coverage(&name);
            if let Some(namespace) = self.namespaces.get_mut(&name) {
                change(namespace);
                self.timers.set(name, namespace.next_due(coverage));
            }
        }
    }

    /// Gives the followed workloads that have news, each with its number of pods.
    pub fn watched(&mut self, serial: u64, event: PodEvent, now: Timestamp) -> Vec<(ObjectKey, usize)> {
        let watch = self.watches.covering(&event.namespace).filter(|watch| watch.serial == serial);
        let Some((watch, namespace)) = watch.zip(self.namespaces.get_mut(&event.namespace)) else { return Vec::new() };
        let (changed, has_missed) = namespace.take_event(&event, watch.from, now);
        if has_missed {
            self.timers.by(event.namespace.clone(), now.max(namespace.not_before));
        }
        if let Some(flight) = &mut namespace.in_flight {
            flight.events.push(event);
        }
        let count = |key: ObjectKey| Some((namespace.listings.get(&key)?.snapshot.as_ref()?.pods.len(), key));
        let followed = changed.into_iter().filter(|key| namespace.followed.contains(key));
        followed.filter_map(count).map(|(pods, key)| (key, pods)).collect()
    }

    pub fn watch_ended(&mut self, watch: &PodWatch, refusal: &Refusal, now: Timestamp) {
        if self.watches.ended(watch, refusal, now) {
            self.in_scope(&watch.namespace, NamespaceListings::lose_track);
        }
    }

    /// No list that was asked for so far will be shown for it.
    pub fn outdate(&mut self, key: &ObjectKey) {
        let Some(namespace) = self.namespaces.get_mut(&key.namespace) else { return };
        if let Some(listing) = namespace.listings.get_mut(key)
            && let Some(snapshot) = listing.snapshot.take()
        {
            listing.outdated = snapshot.pods;
        }
        if let Some(flight) = &mut namespace.in_flight {
            flight.workloads.remove(key);
        }
    }

    pub fn drop_snapshot(&mut self, key: &ObjectKey) {
        if let Some(listing) = self.namespaces.get_mut(&key.namespace).and_then(|it| it.listings.get_mut(key)) {
            (listing.snapshot, listing.outdated) = Default::default();
        }
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.outdate(key);
        self.unfollow(key);
        let Some(namespace) = self.namespaces.get_mut(&key.namespace) else { return };
        namespace.remove(key);
        if namespace.listings.is_empty() && namespace.in_flight.is_none() {
            self.namespaces.remove(&key.namespace);
        }
    }

    /// The workloads of one namespace whose pods are to be listed now. [`Self::answered`] must follow. A namespace
    /// for which `is_early` holds is put off for a moment, since more of its workloads are about to ask.
    pub fn next(
        &mut self,
        is_early: impl Fn(&Arc<str>) -> bool,
        now: Timestamp,
    ) -> Option<(Arc<str>, BTreeSet<ObjectKey>)> {
        while let Some(name) = self.timers.pop_due(now) {
            let coverage = self.coverage(&name);
            let Some(namespace) = self.namespaces.get_mut(&name).filter(|it| it.in_flight.is_none()) else { continue };
            if is_early(&name) {
                self.timers.set(name, Some(later(now, A_MOMENT)));
                continue;
            }
            let next_due = namespace.next_due(coverage);
            if next_due.is_some_and(|due| due <= now) {
                let due = namespace.listings.iter().filter(|(key, listing)| {
                    namespace.due(key, listing, coverage).is_some_and(|due| due <= later(now, NEARLY_DUE))
                });
                let workloads: BTreeSet<ObjectKey> = due.map(|(key, _)| key.clone()).collect();
                namespace.in_flight = Some(InFlight { asked: now, workloads: workloads.clone(), events: Vec::new() });
                return Some((name, workloads));
            }
            self.timers.set(name, next_due);
        }
        None
    }

    /// Gives the workloads that have news. One that the query leaves out has no pods.
    pub fn answered(
        &mut self,
        query: &PodQuery,
        result: Result<PodList, Refusal>,
        index: &Index,
        now: Timestamp,
    ) -> BTreeSet<ObjectKey> {
        let coverage = self.coverage(&query.namespace);
        let Some(namespace) = self.namespaces.get_mut(&query.namespace) else { return BTreeSet::new() };
        let Some(flight) = namespace.in_flight.take() else { return BTreeSet::new() };
        let asked = flight.asked;
        namespace.failures = if result.is_ok() { 0 } else { namespace.failures + 1 };
        namespace.not_before = match &result {
            Ok(_) if query.is_empty() => now,
            // A slow list is followed by as long a rest.
            Ok(_) => later(asked, SPACING.max(now.duration_since(asked).unsigned_abs() * 2)),
            Err(refusal) => refusal.retry_at(namespace.failures, LONGEST_WAIT, now),
        };
        match result {
            Ok(list) => {
                namespace.take_list(query, &list, &list.holders(index.objects_in(&query.namespace)), &flight, now);
                match coverage {
                    Coverage::Watched(from) => {
                        for event in &flight.events {
                            namespace.take_event(event, from, now);
                        }
                    }
                    Coverage::Polled(_) => self.is_review_due |= !namespace.followed.is_empty(),
                }
            }
            Err(refusal) => {
                let error: Arc<str> = refusal.message.into();
                for (_, listing) in namespace.listings.iter_mut().filter(|(key, _)| flight.workloads.contains(key)) {
                    (listing.due, listing.version, listing.error) = (None, None, Some(error.clone()));
                }
            }
        }
        self.timers.set(query.namespace.clone(), namespace.next_due(coverage));
        flight.workloads
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.timers.next().into_iter().chain(self.watches.next_due()).min()
    }

    /// The workloads that have no list at hand, and wait for one that is due.
    pub fn waiting(&self, now: Timestamp) -> impl Iterator<Item = &ObjectKey> {
        let is_awaited = move |listing: &PodListing| {
            listing.snapshot.is_none() && listing.error.is_none() && listing.due.is_some_and(|due| due <= now)
        };
        let listings = self.namespaces.values().flat_map(|namespace| &namespace.listings);
        listings.filter(move |(_, listing)| is_awaited(listing)).map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GroupKind;

    const NOW: Timestamp = Timestamp::constant(1000, 0);

    fn key(namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(&GroupKind::new("apps", "Deployment"), namespace, name)
    }

    fn answer(listings: &mut PodListings) -> BTreeSet<ObjectKey> {
        let query = PodQuery { namespace: "shop".into(), subjects: Vec::new(), cached: BTreeSet::new() };
        listings.answered(&query, Ok(PodList::default()), &Index::default(), NOW)
    }

    #[test]
    fn one_list_serves_the_workloads_of_a_namespace_that_wait() {
        let mut listings = PodListings::default();
        for (namespace, name, wait) in [("shop", "a", 0), ("shop", "b", 1), ("shop", "late", 60), ("zoo", "a", 0)] {
            listings.want(&key(namespace, name), "uid", Some(later(NOW, Duration::from_secs(wait))));
        }
        let lists: Vec<usize> =
            std::iter::from_fn(|| listings.next(|_| false, NOW)).map(|(_, workloads)| workloads.len()).collect();
        assert_eq!(lists, [2, 1]);
    }

    #[test]
    fn a_list_from_before_a_write_or_for_another_uid_is_not_shown() {
        let (mut listings, web) = (PodListings::default(), key("shop", "web"));
        listings.want(&web, "uid", Some(NOW));
        listings.next(|_| false, NOW).unwrap();
        listings.outdate(&web);
        assert!(answer(&mut listings).is_empty() && listings.get(&web, "uid").unwrap().snapshot.is_none());
        listings.next(|_| false, NOW).unwrap();
        assert_eq!(answer(&mut listings), [web.clone()].into());
        assert!(listings.get(&web, "uid").unwrap().snapshot.is_some() && listings.get(&web, "successor").is_none());
    }
}
