//! A queue whose lanes take turns, so that a large fan-out does not keep an unrelated write waiting.

use std::collections::{BTreeMap, VecDeque};

pub struct FairQueue<K, T> {
    lanes: BTreeMap<K, VecDeque<T>>,
    turns: VecDeque<K>,
}

impl<K: Ord + Clone, T> FairQueue<K, T> {
    pub fn new() -> Self {
        Self { lanes: BTreeMap::new(), turns: VecDeque::new() }
    }

    pub fn push(&mut self, lane: K, item: T) {
        if !self.lanes.contains_key(&lane) {
            self.turns.push_back(lane.clone());
        }
        self.lanes.entry(lane).or_default().push_back(item);
    }

    pub fn pop(&mut self) -> Option<T> {
        let (key, mut lane) = self.lanes.remove_entry(&self.turns.pop_front()?)?;
        let item = lane.pop_front();
        if !lane.is_empty() {
            self.turns.push_back(key.clone());
            self.lanes.insert(key, lane);
        }
        item
    }

    pub fn len(&self) -> usize {
        self.lanes.values().map(VecDeque::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_lane_overtakes_a_long_one() {
        let mut queue = FairQueue::new();
        (1..=3).for_each(|item| queue.push("many", item));
        queue.push("one", 9);
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), [1, 9, 2, 3]);
    }
}
