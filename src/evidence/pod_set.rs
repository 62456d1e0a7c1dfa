//! A set of pods that is small to store, however many they are.

use std::{collections::BTreeSet, ops::Range};

use jiff::Timestamp;

use crate::{index::Pod, model::Digest};

/// A set of up to this many pods simply names them.
const FEW: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSet {
    /// The pods that the API server dates within this span, but for `except`.
    pub created: Range<Timestamp>,
    pub except: BTreeSet<Digest>,
    pub named: BTreeSet<Digest>,
}

impl PodSet {
    pub fn all() -> Self {
        Self::created_before(Timestamp::MAX)
    }

    pub fn created_before(end: Timestamp) -> Self {
        Self { created: Timestamp::MIN..end, ..Self::default() }
    }

    /// Those of a list that pass the test. No later pod is in it, since those of the newest second are named.
    pub fn of(pods: &[Pod], is_in: impl Fn(&Pod) -> bool) -> Self {
        let (members, others): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| is_in(pod));
        if members.len() <= FEW {
            return Self { named: members.iter().map(|pod| pod.id()).collect(), ..Self::default() };
        }
        let dates = || members.iter().map(|pod| pod.created);
        let created = dates().min().unwrap_or_default()..dates().max().unwrap_or_default();
        Self {
            except: others.iter().filter(|pod| created.contains(&pod.created)).map(|pod| pod.id()).collect(),
            named: members.iter().filter(|pod| !created.contains(&pod.created)).map(|pod| pod.id()).collect(),
            created,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.created.is_empty()
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        let id = pod.id();
        self.named.contains(&id) || self.created.contains(&pod.created) && !self.except.contains(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_exactly_its_pods_and_no_later_one() {
        let pod = |number: u32, second| Pod {
            uid: number.to_string().into(),
            created: Timestamp::from_second(second).unwrap(),
            ..Pod::default()
        };
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 16, 17, 40, 2000] {
            let pods: Vec<Pod> = (0..count).map(|number| pod(number, random.i64(0..100))).collect();
            let is_in = |pod: &Pod| !pod.uid.ends_with("07");
            let set = PodSet::of(&pods, is_in);
            assert!(pods.iter().all(|pod| set.contains(pod) == is_in(pod)), "{count}");
            let newest = pods.iter().map(|pod| pod.created.as_second()).max().unwrap_or(0);
            assert!(!set.contains(&pod(count, newest)), "{count}");
            assert!(set.named.len() + set.except.len() < 60, "{count}");
        }
    }
}
