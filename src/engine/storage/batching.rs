//! Every stamp waits for its whole shard to be stored. When many come at once, they are made to share requests.
//!
//! The ledger is busy once [`BUSY_BYTES`] have been stored within [`SPAN`]. A part that was stored in that time then
//! rests, unless a quiet namespace waits for it. So a few noisy tenants delay only themselves.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    ledger::Part,
    model::{ObjectKey, later},
};

const BUSY_BYTES: usize = 5 << 20;
const SPAN: Duration = Duration::from_secs(5);
/// A namespace is quiet while it has had no more stamps than this within the span.
const FEW_STAMPS: usize = 16;
/// When more namespaces than this have had a stamp, the load is everyone's, and none counts as quiet.
const FEW_NAMESPACES: usize = 16;

/// What has happened within the span, oldest first.
#[derive(Default)]
pub(super) struct Batching {
    stores: VecDeque<RecentStore>,
    /// The workloads that got a stamp, each with the end of its span.
    stamps: VecDeque<(Timestamp, ObjectKey)>,
}

struct RecentStore {
    part: Part,
    bytes: usize,
    span_ends: Timestamp,
}

impl Batching {
    pub fn note_store(&mut self, part: Part, bytes: usize, now: Timestamp) {
        self.stores.push_back(RecentStore { part, bytes, span_ends: later(now, SPAN) });
    }

    pub fn note_stamp(&mut self, workload: &ObjectKey, now: Timestamp) {
        self.stamps.push_back((later(now, SPAN), workload.clone()));
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        while self.stores.pop_front_if(|store| store.span_ends <= now).is_some() {}
        while self.stamps.pop_front_if(|(span_ends, _)| *span_ends <= now).is_some() {}
    }

    /// `awaited_by` gives the parts that a workload's stamp waits for.
    pub fn resting(&self, awaited_by: impl Fn(&ObjectKey) -> Vec<Part>) -> BTreeSet<Part> {
        if !self.is_busy() {
            return BTreeSet::new();
        }
        let mut resting: BTreeSet<Part> = self.stores.iter().map(|store| store.part).collect();
        for part in self.stamped_in_quiet_namespaces().into_iter().flat_map(awaited_by) {
            resting.remove(&part);
        }
        resting
    }

    pub fn next_rest_ends(&self) -> Option<Timestamp> {
        if self.is_busy() { self.stores.front().map(|store| store.span_ends) } else { None }
    }

    fn is_busy(&self) -> bool {
        self.stores.iter().map(|store| store.bytes).sum::<usize>() > BUSY_BYTES
    }

    fn stamped_in_quiet_namespaces(&self) -> Vec<&ObjectKey> {
        let mut by_namespace: BTreeMap<&str, Vec<&ObjectKey>> = BTreeMap::new();
        for (_, workload) in &self.stamps {
            by_namespace.entry(&workload.namespace).or_default().push(workload);
            if by_namespace.len() > FEW_NAMESPACES {
                return Vec::new();
            }
        }
        by_namespace.into_values().filter(|workloads| workloads.len() <= FEW_STAMPS).flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ledger::Prefix, model::GroupKind};

    /// Whether the one shard rests, after this many MiB and a stamp in each of these namespaces. Only `calm` waits.
    fn rests(mib: usize, namespaces: impl IntoIterator<Item = String>, seconds_later: u64) -> bool {
        let (mut batching, now, shard) = (Batching::default(), Timestamp::UNIX_EPOCH, Part::Shard(Prefix::default()));
        batching.note_store(shard, mib << 20, now);
        for namespace in namespaces {
            batching.note_stamp(&ObjectKey::new(&GroupKind::new("apps", "Deployment"), &namespace, "web"), now);
        }
        batching.forget_old(later(now, Duration::from_secs(seconds_later)));
        !batching.resting(|workload| if &*workload.namespace == "calm" { vec![shard] } else { vec![] }).is_empty()
    }

    #[test]
    fn only_the_namespaces_that_make_the_ledger_busy_wait_for_it() {
        let stamps = |namespace: &str, count| vec![namespace.to_owned(); count];
        assert!(!rests(4, stamps("noisy", 500), 0));
        assert!(rests(6, stamps("noisy", 500), 4));
        assert!(!rests(6, stamps("noisy", 500), 5));
        assert!(!rests(6, [stamps("noisy", 500), stamps("calm", 10)].concat(), 0));
        assert!(rests(6, stamps("calm", 500), 0));
        assert!(rests(6, (0..500).map(|team| format!("team-{team}")).chain(stamps("calm", 1)), 0));
    }
}
