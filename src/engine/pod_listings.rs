//! Lists pods when decisions ask for them: once for all the workloads of a namespace that wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{messages::Refusal, timers::Timers};
use crate::{
    decide::Snapshot,
    index::{Index, Pod, PodList, PodQuery},
    model::{ObjectKey, back_off, later},
};

/// The least time between two lists, since a rollout's events come in bursts.
const SPACING: Duration = Duration::from_millis(250);
/// A workload whose turn is this near goes along, so that the polls of a namespace fall together.
const NEARLY_DUE: Duration = Duration::from_secs(1);
const A_MOMENT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct PodListings {
    namespaces: BTreeMap<Arc<str>, Namespace>,
    timers: Timers<Arc<str>>,
}

#[derive(Default)]
struct Namespace {
    listings: BTreeMap<ObjectKey, PodListing>,
    /// When the list under way was asked for, and the workloads that it is still good for.
    in_flight: Option<(Timestamp, BTreeSet<ObjectKey>)>,
    not_before: Timestamp,
    failures: u32,
}

#[derive(Default)]
pub(super) struct PodListing {
    pub snapshot: Option<Snapshot>,
    pub error: Option<Arc<str>>,
    due: Option<Timestamp>,
    /// The pods of an outdated snapshot, whose conditions go on being timed.
    outdated: Vec<Pod>,
    /// The workload's UID, by which the pods were picked.
    uid: Box<str>,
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
        let listing = namespace
            .listings
            .entry(key.clone())
            .or_insert_with(|| PodListing { uid: uid.into(), ..PodListing::default() });
        listing.due = since.filter(|since| listing.snapshot.as_ref().is_none_or(|snapshot| snapshot.asked < *since));
        if let Some(due) = listing.due.filter(|_| namespace.in_flight.is_none()) {
            self.timers.by(key.namespace.clone(), due.max(namespace.not_before));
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
        if let Some((_, workloads)) = &mut namespace.in_flight {
            workloads.remove(key);
        }
    }

    pub fn drop_snapshot(&mut self, key: &ObjectKey) {
        if let Some(listing) = self.namespaces.get_mut(&key.namespace).and_then(|it| it.listings.get_mut(key)) {
            (listing.snapshot, listing.outdated) = Default::default();
        }
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.outdate(key);
        let Some(namespace) = self.namespaces.get_mut(&key.namespace) else { return };
        namespace.listings.remove(key);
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
            let Some(namespace) = self.namespaces.get_mut(&name) else { continue };
            if is_early(&name) {
                self.timers.set(name, Some(later(now, A_MOMENT)));
                continue;
            }
            if namespace.next_due().is_some_and(|due| due <= now) {
                let is_due = |listing: &PodListing| listing.due.is_some_and(|due| due <= later(now, NEARLY_DUE));
                let due = namespace.listings.iter().filter(|(_, listing)| is_due(listing));
                let workloads: BTreeSet<ObjectKey> = due.map(|(key, _)| key.clone()).collect();
                namespace.in_flight = Some((now, workloads.clone()));
                return Some((name, workloads));
            }
            self.timers.set(name, namespace.next_due());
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
        let Some(namespace) = self.namespaces.get_mut(&query.namespace) else { return BTreeSet::new() };
        let Some((asked, workloads)) = namespace.in_flight.take() else { return BTreeSet::new() };
        namespace.failures = if result.is_ok() { 0 } else { namespace.failures + 1 };
        namespace.not_before = match &result {
            Ok(_) if query.is_empty() => now,
            // A slow list is followed by as long a rest.
            Ok(_) => later(asked, SPACING.max(now.duration_since(asked).unsigned_abs() * 2)),
            Err(refusal) => later(now, back_off(namespace.failures, LONGEST_WAIT).max(refusal.retry_after)),
        };
        let result = result.map_err(|refusal| Arc::<str>::from(refusal.message));
        let holders = result.as_ref().map(|list| list.holders(index.objects_in(&query.namespace))).unwrap_or_default();
        for key in &workloads {
            let Some(listing) = namespace.listings.get_mut(key) else { continue };
            let subject = query.subjects.binary_search_by(|it| it.workload.cmp(key)).ok().map(|at| &query.subjects[at]);
            let found = match (subject, &result) {
                (None, _) => Ok(Vec::new()),
                (Some(subject), Ok(list)) => Ok(list.pods_of(subject)),
                (Some(_), Err(error)) => Err(error.clone()),
            };
            (listing.due, listing.error) = (None, found.as_ref().err().cloned());
            if let Ok(mut pods) = found {
                let earlier = listing.snapshot.take().map_or(std::mem::take(&mut listing.outdated), |it| it.pods);
                Pod::time_conditions(&mut pods, &earlier, asked, now);
                listing.snapshot = Some(Snapshot { asked, answered: now, pods, holders: holders.clone() });
            }
        }
        self.timers.set(query.namespace.clone(), namespace.next_due());
        workloads
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.timers.next()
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

impl Namespace {
    fn next_due(&self) -> Option<Timestamp> {
        self.listings.values().filter_map(|listing| listing.due).min().map(|due| due.max(self.not_before))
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
