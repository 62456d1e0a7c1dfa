//! All that resolving one workload finds out.

use std::collections::BTreeSet;

use super::{
    annotations::{Invalid, RuleSetting, Steering},
    budget::Usage,
    outcome::{Outcome, TargetKey},
};
use crate::{
    index::Topic,
    model::{GroupKind, Status},
};

pub struct Resolution {
    pub outcome: Outcome,
    /// When one of these changes, resolve again.
    pub topics: Vec<Topic>,
    pub owner_kinds: Vec<GroupKind>,
    pub invalid: Vec<Invalid>,
    pub rule_settings: BTreeSet<RuleSetting>,
    pub usage: Usage,
    /// Known also for some workloads that have no plan, since later stages may be waiting for those.
    pub stage: Option<StageSetting>,
}

#[derive(Clone, Copy, Debug)]
pub struct StageSetting {
    pub number: Option<i32>,
    pub is_by_policy: bool,
}

impl StageSetting {
    pub(super) fn of(steering: &Steering) -> Self {
        Self { number: steering.stage, is_by_policy: steering.is_stage_by_policy }
    }
}

impl Resolution {
    /// The resolution of a workload of which nothing is known yet.
    pub(super) fn waiting() -> Self {
        Self {
            outcome: Outcome::Waiting(None),
            topics: Vec::new(),
            owner_kinds: Vec::new(),
            invalid: Vec::new(),
            rule_settings: BTreeSet::new(),
            usage: Usage::default(),
            stage: None,
        }
    }

    /// Drops the plan of a workload that is past a limit. Its entry in the ledger stays as it is.
    pub fn refuse(&mut self, status: Status) {
        if let Outcome::Planned(plan) = &self.outcome {
            let target = TargetKey::without_path(plan.target.object.clone());
            self.outcome = Outcome::Blocked { target, status, is_opted_in: true };
            self.topics.retain(|topic| !matches!(topic, Topic::Source(_)));
            self.topics.shrink_to_fit();
        }
    }
}
