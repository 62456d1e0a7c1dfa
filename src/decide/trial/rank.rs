//! Which target tries a change first. The controller, `restart` and `explain` all go by this.

use crate::{
    index::{Object, Probes, UpdateStrategy},
    model::SourceRef,
    plan::{Plan, RestartMethod},
};

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub cost: Cost,
    pub fitness: Fitness,
    /// An operator takes its time to pass a stamp on.
    has_operator: bool,
}

/// What a target loses if its new pods fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    /// The old pods stay until a probe passes.
    Nothing,
    SomePods,
    /// Without a probe each crashing pod passes for ready, unless it fails before it runs.
    EveryPodInTurn,
    /// The last pod stops before a new one starts.
    EveryPod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    /// The target has tried an earlier value, and whatever that cost is spent.
    Trying,
    Whole,
    /// A pod is unavailable, so a failure would be harder to read.
    Degraded,
}

/// One workload of a target.
pub struct Entrant<'a> {
    pub object: &'a Object,
    pub plan: &'a Plan,
    pub probes: &'a Probes,
}

impl Rank {
    /// `None` for a target whose restart starts no pod that stays. A stamp restarts every workload of its target.
    pub fn of<'a>(
        entrants: impl Iterator<Item = Entrant<'a>>,
        method: &RestartMethod,
        sources: &[&SourceRef],
    ) -> Option<Self> {
        entrants.filter_map(|entrant| entrant.rank(method, sources)).max()
    }

    /// For a target that has tried an earlier value.
    pub fn of_trier(self, cost: Cost) -> Self {
        Self { cost, fitness: Fitness::Trying, ..self }
    }

    pub fn is_free(self) -> bool {
        self.cost == Cost::Nothing
    }
}

impl Entrant<'_> {
    fn rank(&self, method: &RestartMethod, sources: &[&SourceRef]) -> Option<Rank> {
        let workload = self.object.workload.as_ref()?;
        let (rollout, has_operator) = (&workload.rollout, self.plan.has_operator(self.object));
        let lost_to_stamp = match rollout.strategy {
            UpdateStrategy::Surge => 0,
            UpdateStrategy::Rolling { unavailable } => unavailable,
            UpdateStrategy::Partitioned | UpdateStrategy::OnDelete => 1,
            UpdateStrategy::Recreate => u32::MAX,
        };
        let lost = match method {
            _ if workload.replicas == Some(0) || !method.replaces_pods() => return None,
            RestartMethod::Evict => 1,
            _ if !has_operator && !rollout.strategy.replaces_every_pod() => return None,
            // An owner without a mapping may revert the stamp, and the pods are then evicted.
            _ if self.plan.unmapped_owner.is_some() => lost_to_stamp.max(1),
            _ => lost_to_stamp,
        };
        let cost = if lost > 0 && lost >= workload.replicas.unwrap_or(rollout.pods) {
            Cost::EveryPod
        } else if !sources.iter().all(|source| self.probes.cover(source)) {
            Cost::EveryPodInTurn
        } else if lost > 0 {
            Cost::SomePods
        } else {
            Cost::Nothing
        };
        let fitness = if rollout.has_unavailable_pod { Fitness::Degraded } else { Fitness::Whole };
        Some(Rank { cost, fitness, has_operator })
    }
}
