//! A queue in which namespaces take turns, so that neither many requests nor slow ones keep a neighbour waiting.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

/// A request that has run this long gives up its slot, and holds up only its own namespace.
const SLOW: Duration = Duration::from_secs(1);

/// Within a namespace, lanes take turns in the same way.
pub struct FairQueue<T, Lane = ()> {
    waiting: Turns<Arc<str>, Turns<Lane, VecDeque<T>>>,
    running: Vec<Ticket<Lane>>,
    slots: usize,
}

/// Stands for an item that has started, until it is handed back.
#[derive(Clone, PartialEq)]
pub struct Ticket<Lane = ()> {
    namespace: Arc<str>,
    lane: Lane,
    started: Instant,
}

impl<T, Lane: Ord + Clone> FairQueue<T, Lane> {
    /// `slots` items run at once. A lane with none running may go half as far again, and a namespace with none
    /// running twice as far, so no namespace can fill the last slots.
    pub fn new(slots: usize) -> Self {
        Self { waiting: Turns::default(), running: Vec::new(), slots }
    }

    pub fn push(&mut self, namespace: Arc<str>, lane: Lane, item: T) {
        self.waiting.join(namespace).join(lane).push_back(item);
    }

    /// The next item for which there is room, of a namespace that is `ready`.
    pub fn start(&mut self, now: Instant, ready: impl Fn(&str) -> bool) -> Option<(Ticket<Lane>, T)> {
        let (running, slots) = (&self.running, self.slots);
        let taken = running.iter().filter(|ticket| now < ticket.started + SLOW).count();
        if taken >= slots * 2 {
            return None;
        }
        let (ticket, item) = self.waiting.serve(Turns::is_empty, |namespace, lanes| {
            let own = || running.iter().filter(|ticket| ticket.namespace == *namespace);
            let busy = match own().count() {
                0 => 0,
                count => count.max(taken),
            };
            if busy >= slots + slots / 2 || !ready(namespace) {
                return None;
            }
            lanes.serve(VecDeque::is_empty, |lane, items| {
                if busy >= slots && own().any(|ticket| ticket.lane == *lane) {
                    return None;
                }
                Some((Ticket { namespace: namespace.clone(), lane: lane.clone(), started: now }, items.pop_front()?))
            })
        })?;
        self.running.push(ticket.clone());
        Some((ticket, item))
    }

    pub fn finish(&mut self, ticket: &Ticket<Lane>) {
        if let Some(position) = self.running.iter().position(|running| running == ticket) {
            self.running.swap_remove(position);
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.members.keys().map(|namespace| self.waiting_in(namespace)).sum()
    }

    pub fn waiting_in(&self, namespace: &str) -> usize {
        self.waiting.members.get(namespace).map_or(0, |lanes| lanes.members.values().map(VecDeque::len).sum())
    }

    /// Nothing waits and nothing runs.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }
}

/// Members that are served in a round.
struct Turns<K, V> {
    members: BTreeMap<K, V>,
    order: VecDeque<K>,
}

impl<K, V> Default for Turns<K, V> {
    fn default() -> Self {
        Self { members: BTreeMap::new(), order: VecDeque::new() }
    }
}

impl<K: Ord + Clone, V: Default> Turns<K, V> {
    fn join(&mut self, key: K) -> &mut V {
        self.members.entry(key).or_insert_with_key(|key| {
            self.order.push_back(key.clone());
            V::default()
        })
    }

    /// The first member that gives something goes to the back, or leaves if it is done.
    fn serve<R>(&mut self, is_done: fn(&V) -> bool, mut take: impl FnMut(&K, &mut V) -> Option<R>) -> Option<R> {
        let mut order = self.order.iter().enumerate();
        let (turn, taken) = order.find_map(|(turn, key)| Some((turn, take(key, self.members.get_mut(key)?)?)))?;
        let key = self.order.remove(turn)?;
        if self.members.get(&key).is_some_and(is_done) {
            self.members.remove(&key);
        } else {
            self.order.push_back(key);
        }
        Some(taken)
    }

    fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start_all<T, L: Ord + Clone>(queue: &mut FairQueue<T, L>, now: Instant) -> (Vec<Ticket<L>>, Vec<T>) {
        std::iter::from_fn(|| queue.start(now, |_| true)).unzip()
    }

    #[test]
    fn a_late_lane_overtakes_a_long_one() {
        let (mut queue, now) = (FairQueue::new(2), Instant::now());
        for item in 1..=4 {
            queue.push("a".into(), "many", item);
        }
        let (first, items) = start_all(&mut queue, now);
        assert_eq!(items, [1, 2]);
        for item in 8..=9 {
            queue.push("a".into(), "late", item);
        }
        let (second, items) = start_all(&mut queue, now);
        assert_eq!(items, [8]);
        for ticket in first.iter().chain(&second) {
            queue.finish(ticket);
        }
        assert_eq!(start_all(&mut queue, now).1, [3, 9]);
        assert_eq!((queue.waiting(), queue.waiting_in("a"), queue.waiting_in("b")), (1, 1, 0));
    }

    #[test]
    fn a_namespace_cannot_take_every_slot_with_many_lanes() {
        let (mut queue, now) = (FairQueue::new(4), Instant::now());
        for item in 0..100 {
            queue.push("noisy".into(), item, item);
        }
        assert_eq!(start_all(&mut queue, now).1.len(), 6);
        queue.push("calm".into(), 0, 1000);
        assert_eq!(start_all(&mut queue, now).1, [1000]);
    }

    #[test]
    fn slow_requests_hold_up_only_their_own_namespace() {
        let (mut queue, now) = (FairQueue::new(2), Instant::now());
        for namespace in ["a", "b", "c", "d"] {
            for _ in 0..3 {
                queue.push(namespace.into(), (), namespace);
            }
        }
        assert_eq!(start_all(&mut queue, now).1, ["a", "b", "c", "d"]);
        queue.push("calm".into(), (), "calm");
        assert!(start_all(&mut queue, now).1.is_empty());
        assert_eq!(start_all(&mut queue, now + SLOW).1, ["a", "b", "calm"]);
        assert_eq!(start_all(&mut queue, now + SLOW * 2).1, ["c", "d"]);
        assert!(start_all(&mut queue, now + SLOW * 3).1.is_empty(), "each has its two running");
    }

    #[test]
    fn a_namespace_that_is_not_ready_keeps_its_turn() {
        let (mut queue, now) = (FairQueue::new(4), Instant::now());
        for namespace in ["a", "b", "b"] {
            queue.push(namespace.into(), (), namespace);
        }
        assert_eq!(queue.start(now, |namespace| namespace != "a").map(|(_, item)| item), Some("b"));
        assert_eq!(start_all(&mut queue, now).1, ["a", "b"]);
    }
}
