//! A queue whose lanes take turns, so that a large fan-out does not keep an unrelated write waiting.

use std::collections::{BTreeMap, VecDeque};

pub struct FairQueue<K, T> {
    lanes: BTreeMap<K, VecDeque<T>>,
    turns: VecDeque<K>,
    /// The lane of each item that was handed out and is not finished.
    running: Vec<K>,
    share: usize,
}

impl<K: Ord + Clone, T> FairQueue<K, T> {
    /// `share` items run at once. A lane with none running may go beyond that, up to twice as many, so that items
    /// which hang hold up only their own lane.
    pub fn new(share: usize) -> Self {
        Self { lanes: BTreeMap::new(), turns: VecDeque::new(), running: Vec::new(), share }
    }

    pub fn push(&mut self, lane: K, item: T) {
        if !self.lanes.contains_key(&lane) {
            self.turns.push_back(lane.clone());
        }
        self.lanes.entry(lane).or_default().push_back(item);
    }

    pub fn start(&mut self) -> Option<T> {
        let running = Some(self.running.len()).filter(|running| *running < self.share * 2)?;
        let turn = self.turns.iter().position(|lane| running < self.share || !self.running.contains(lane))?;
        let (key, mut lane) = self.lanes.remove_entry(&self.turns.remove(turn)?)?;
        let item = lane.pop_front();
        self.running.push(key.clone());
        if !lane.is_empty() {
            self.turns.push_back(key.clone());
            self.lanes.insert(key, lane);
        }
        item
    }

    pub fn finish(&mut self, lane: &K) {
        if let Some(position) = self.running.iter().position(|running| running == lane) {
            self.running.swap_remove(position);
        }
    }

    /// Of the items that wait.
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
        let mut queue = FairQueue::new(2);
        (1..=4).for_each(|item| queue.push("many", item));
        assert_eq!([queue.start(), queue.start(), queue.start()], [Some(1), Some(2), None]);
        (8..=9).for_each(|item| queue.push("late", item));
        assert_eq!([queue.start(), queue.start()], [Some(8), None]);
        ["many", "many", "late"].iter().for_each(|lane| queue.finish(lane));
        assert_eq!([queue.start(), queue.start(), queue.start()], [Some(3), Some(9), None]);
    }
}
