//! Which watches of pods run. There is none while no workload's pods are followed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    config::settings::Settings,
    engine::messages::{PodWatch, Refusal},
    model::later,
};

/// Beyond this many namespaces, one watch of the cluster costs less than one for each. It stays until half are left.
const MOST_NAMESPACES: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// A namespace, or `None` for all.
pub(super) type PodWatchScope = Option<Arc<str>>;

#[derive(Default)]
pub(super) struct PodWatches {
    running: BTreeMap<PodWatchScope, PodWatch>,
    failures: BTreeMap<PodWatchScope, FailedWatch>,
    serial: u64,
}

struct FailedWatch {
    count: u32,
    at: Timestamp,
    /// When to try again; `None` once that time has come.
    retry: Option<Timestamp>,
}

impl PodWatches {
    pub fn covering(&self, namespace: &Arc<str>) -> Option<&PodWatch> {
        self.running.get(&None).or_else(|| self.running.get(&Some(namespace.clone())))
    }

    /// Whether the watch that would cover it has failed, and is not to be tried again yet.
    pub fn is_put_off(&self, namespace: &Arc<str>) -> bool {
        self.awaits_retry(&None) || self.awaits_retry(&Some(namespace.clone()))
    }

    fn awaits_retry(&self, scope: &PodWatchScope) -> bool {
        self.failures.get(scope).is_some_and(|failure| failure.retry.is_some())
    }

    /// Gives the watches that are no longer needed for these namespaces, and the scopes that lack one.
    pub fn review(
        &mut self,
        followed: &BTreeSet<Arc<str>>,
        settings: &Settings,
        now: Timestamp,
    ) -> (Vec<PodWatch>, Vec<PodWatchScope>) {
        let most = if self.running.contains_key(&None) { MOST_NAMESPACES / 2 } else { MOST_NAMESPACES };
        let mut wanted: BTreeSet<PodWatchScope> = if settings.scope.is_cluster_wide() && followed.len() > most {
            [None].into()
        } else {
            followed.iter().cloned().map(Some).collect()
        };
        let unneeded = self.running.extract_if(.., |scope, _| !wanted.contains(scope)).map(|(_, it)| it).collect();
        self.failures.retain(|scope, failure| {
            failure.retry.take_if(|retry| *retry <= now);
            failure.retry.is_some() || wanted.contains(scope)
        });
        wanted.retain(|scope| !self.running.contains_key(scope) && !self.awaits_retry(scope));
        (unneeded, wanted.into_iter().collect())
    }

    pub fn start(&mut self, namespace: PodWatchScope, from: u64) -> PodWatch {
        self.serial += 1;
        let watch = PodWatch { serial: self.serial, namespace: namespace.clone(), from };
        self.running.insert(namespace, watch.clone());
        watch
    }

    /// Says whether that watch was still wanted.
    pub fn ended(&mut self, watch: &PodWatch, refusal: &Refusal, now: Timestamp) -> bool {
        if self.running.get(&watch.namespace) != Some(watch) {
            return false;
        }
        self.running.remove(&watch.namespace);
        let recent = self.failures.get(&watch.namespace).filter(|last| now < later(last.at, LONGEST_WAIT * 2));
        let count = recent.map_or(1, |last| last.count + 1);
        let retry = Some(refusal.retry_at(count, LONGEST_WAIT, now));
        self.failures.insert(watch.namespace.clone(), FailedWatch { count, at: now, retry });
        true
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.failures.values().filter_map(|failure| failure.retry).min()
    }
}
