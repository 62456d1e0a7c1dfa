//! What one workload, and one namespace, may cost the controller that all share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{ObjectKey, Reason, Status};

const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// Bytes of memory for the items of `reload` and exclude annotations.
    Patterns,
    /// Steps of comparing patterns and `keys` items with the names of sources.
    Matching,
    /// Bytes of memory for a `keys` annotation, and for the keys that it gives each source.
    Keys,
    /// Stars in the keys that it gives one source.
    Stars,
    Sources,
}

impl Limit {
    const ALL: [Self; 5] = [Self::Patterns, Self::Matching, Self::Keys, Self::Stars, Self::Sources];

    fn for_a_workload(self) -> usize {
        match self {
            Self::Patterns => 4 * MIB,
            Self::Matching => 50_000_000,
            Self::Keys => MIB,
            Self::Stars => 200,
            Self::Sources => 5_000,
        }
    }

    fn for_a_namespace(self) -> usize {
        match self {
            Self::Patterns => 16 * MIB,
            Self::Matching => 1_000_000_000,
            Self::Keys => 8 * MIB,
            Self::Stars => usize::MAX,
            Self::Sources => 100_000,
        }
    }

    /// What was passed, and the remedy.
    fn explain(self, most: usize) -> (String, &'static str) {
        match self {
            Self::Patterns => (
                format!("{} MiB of compiled patterns", most / MIB),
                "use plain names, or fewer and simpler patterns in the reload and exclude annotations",
            ),
            Self::Matching => (
                format!("{} million steps to match patterns with source names", most / 1_000_000),
                "use fewer patterns, or start each with plain text",
            ),
            Self::Keys => (
                format!("{} MiB of key names", most / MIB),
                "shorten the keys annotation, or name one source in each of its items",
            ),
            Self::Stars => (format!("{most} stars in the keys of one source"), "shorten the keys annotation"),
            Self::Sources => (format!("{most} sources"), "narrow the patterns in the reload annotation"),
        }
    }

    fn refuse(self, workload: &ObjectKey) -> Status {
        let (limit, remedy) = self.explain(self.for_a_workload());
        let message = format!("{} needs more than {limit}, the limit for one workload; {remedy}", workload.short());
        Status::new(Reason::LimitExceeded, message)
    }

    fn refuse_namespace(self, workload: &ObjectKey) -> Status {
        let (limit, remedy) = self.explain(self.for_a_namespace());
        let message = format!(
            "the workloads of {} together need more than {limit}, the limit for one namespace. {} is among the \
             costliest, so {remedy}",
            workload.namespace,
            workload.short()
        );
        Status::new(Reason::LimitExceeded, message)
    }
}

/// How much of each limit one workload takes. It is counted before each piece of work, which stops at the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage([u32; Limit::ALL.len()]);

impl Usage {
    /// An error is remembered, for [`Self::check`].
    pub(super) fn add(&mut self, limit: Limit, amount: usize) -> Result<(), Limit> {
        self.reach(limit, self.of(limit).saturating_add(amount))
    }

    /// As [`Self::add`], for a limit on the largest amount.
    pub(super) fn reach(&mut self, limit: Limit, amount: usize) -> Result<(), Limit> {
        self.0[limit as usize] = self.of(limit).max(amount).try_into().unwrap_or(u32::MAX);
        self.within_limits()
    }

    /// The work of resolving it, counted in sources.
    pub fn work(&self) -> usize {
        self.of(Limit::Sources) + (self.of(Limit::Patterns) + self.of(Limit::Matching) + self.of(Limit::Keys)) / 256
    }

    fn of(&self, limit: Limit) -> usize {
        self.0[limit as usize] as usize
    }

    pub(super) fn within_limits(&self) -> Result<(), Limit> {
        Limit::ALL.into_iter().find(|limit| self.of(*limit) > limit.for_a_workload()).map_or(Ok(()), Err)
    }

    pub(super) fn check(&self, workload: &ObjectKey) -> Result<(), Status> {
        self.within_limits().map_err(|limit| limit.refuse(workload))
    }
}

/// The namespaces' budgets. The cheapest workloads come first, so the outcome does not depend on the order in which
/// they were seen, and an ordinary workload is not refused for a costly one beside it.
#[derive(Debug, Default)]
pub struct Budgets {
    usage: BTreeMap<ObjectKey, Usage>,
    shares: BTreeMap<(Arc<str>, Limit), Share>,
}

/// One namespace's workloads by their use of one limit. Each of `within` uses no more than any of `beyond`.
#[derive(Debug, Default)]
struct Share {
    within: BTreeSet<(usize, ObjectKey)>,
    beyond: BTreeSet<(usize, ObjectKey)>,
    /// The total of the workloads that are within the budget.
    total: usize,
}

impl Budgets {
    /// Sets a workload's usage, and gives the other workloads that this pushes out of the budget or lets in.
    pub fn set(&mut self, workload: &ObjectKey, usage: Usage) -> Vec<ObjectKey> {
        // A workload without lists in its annotations costs no more than its own spec.
        let counts = usage.of(Limit::Patterns) + usage.of(Limit::Keys) > 0 && usage.within_limits().is_ok();
        let old = if counts { self.usage.insert(workload.clone(), usage) } else { self.usage.remove(workload) };
        let (old, new) = (old.unwrap_or_default(), if counts { usage } else { Usage::default() });
        let mut moved = Vec::new();
        for limit in Limit::ALL.into_iter().filter(|limit| old.of(*limit) != new.of(*limit)) {
            let id = (workload.namespace.clone(), limit);
            let mut share = self.shares.remove(&id).unwrap_or_default();
            share.replace(workload, old.of(limit), new.of(limit));
            share.balance(limit.for_a_namespace(), &mut moved);
            if !share.within.is_empty() {
                self.shares.insert(id, share);
            }
        }
        moved.retain(|other| other != workload);
        moved
    }

    pub fn check(&self, workload: &ObjectKey) -> Result<(), Status> {
        let Some(usage) = self.usage.get(workload) else { return Ok(()) };
        let is_beyond = |limit: &Limit| {
            let share = self.shares.get(&(workload.namespace.clone(), *limit));
            share.is_some_and(|share| share.beyond.contains(&(usage.of(*limit), workload.clone())))
        };
        Limit::ALL.into_iter().find(is_beyond).map_or(Ok(()), |limit| Err(limit.refuse_namespace(workload)))
    }
}

impl Share {
    fn replace(&mut self, workload: &ObjectKey, old: usize, new: usize) {
        let (before, after) = ((old, workload.clone()), (new, workload.clone()));
        if self.within.remove(&before) {
            self.total -= old;
        }
        self.beyond.remove(&before);
        if self.beyond.first().is_some_and(|cheapest| *cheapest < after) {
            self.beyond.insert(after);
        } else if new > 0 {
            self.within.insert(after);
            self.total += new;
        }
    }

    fn balance(&mut self, most: usize, moved: &mut Vec<ObjectKey>) {
        while self.total > most
            && let Some((amount, workload)) = self.within.pop_last()
        {
            self.total -= amount;
            moved.push(workload.clone());
            self.beyond.insert((amount, workload));
        }
        while self.beyond.first().is_some_and(|(amount, _)| self.total + amount <= most)
            && let Some((amount, workload)) = self.beyond.pop_first()
        {
            self.total += amount;
            moved.push(workload.clone());
            self.within.insert((amount, workload));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GroupKind;

    fn key(namespace: &str, index: usize) -> ObjectKey {
        ObjectKey::new(&GroupKind::new("apps", "Deployment"), namespace, &format!("app-{index:02}"))
    }

    fn patterns(bytes: usize) -> Usage {
        Usage([bytes as u32, 0, 0, 0, 0])
    }

    #[test]
    fn the_costliest_are_refused_and_only_in_their_own_namespace() {
        let mut budgets = Budgets::default();
        for index in 0..4 {
            assert_eq!(budgets.set(&key("noisy", index), patterns(4 * MIB)), []);
        }
        assert_eq!(budgets.set(&key("calm", 0), patterns(4 * MIB)), []);
        assert_eq!(budgets.set(&key("noisy", 9), patterns(100)), [key("noisy", 3)]);
        assert!(budgets.check(&key("noisy", 9)).is_ok() && budgets.check(&key("calm", 0)).is_ok());
        assert!(budgets.check(&key("noisy", 3)).unwrap_err().message.contains("16 MiB of compiled patterns"));
        assert_eq!(budgets.set(&key("noisy", 0), Usage::default()), [key("noisy", 3)]);
        assert!(budgets.check(&key("noisy", 3)).is_ok());
    }

    #[test]
    fn the_outcome_does_not_depend_on_history_and_every_move_is_told() {
        let (mut random, mut budgets, mut now) = (fastrand::Rng::with_seed(1), Budgets::default(), BTreeMap::new());
        let refused = |budgets: &Budgets| -> BTreeSet<_> {
            (0..16).map(|index| key("a", index)).filter(|key| budgets.check(key).is_err()).collect()
        };
        for _ in 0..500 {
            let (workload, usage) = (key("a", random.usize(..16)), patterns(random.usize(..10) * MIB / 2));
            let before = refused(&budgets);
            let moved = budgets.set(&workload, usage);
            assert!((&before ^ &refused(&budgets)).iter().all(|key| *key == workload || moved.contains(key)));
            now.insert(workload, usage);
            let mut afresh = Budgets::default();
            for (workload, usage) in &now {
                afresh.set(workload, *usage);
            }
            assert_eq!(refused(&budgets), refused(&afresh));
        }
        assert!(!refused(&budgets).is_empty());
    }
}
