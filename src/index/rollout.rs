//! What a workload's own controller says of its pods, by the status fields that the built-in kinds share with most
//! that imitate them, and what the watch has shown of its pod template's past.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    template::each,
    update_strategy::{PodManagement, UpdateStrategy},
};
use crate::model::Moment;

/// Past this many in one rollout, any template may have pods.
const MOST_TEMPLATES: usize = 8;

#[derive(Clone, Debug)]
pub struct Rollout {
    pub phase: RolloutPhase,
    /// An Argo Rollout has gone back to its stable pods. Any change of its template would start the release again.
    pub is_aborted: bool,
    pub strategy: UpdateStrategy,
    pub pod_management: Option<PodManagement>,
    /// How many pods it wants or has, whichever is more.
    pub pods: u32,
    /// `None` where it does not say.
    pub available: Option<u32>,
    pub has_unavailable_pod: bool,
    pub has_ready_pod: bool,
    /// How long a pod must be ready to be available.
    pub min_ready: Duration,
    /// Admission, a quota or the like refuses its new pods.
    pub is_refused: bool,
    /// When its spec or status was last seen to change, as it does when a pod comes, goes or gets ready.
    pub changed: Timestamp,
    /// The latest that was seen live.
    pub template_change: Option<TemplateChange>,
    /// The hash of the pod template.
    pub template: u64,
    /// The templates that its pods may have been made from; `None` where they are not known.
    in_use: Option<Vec<u64>>,
    status: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutPhase {
    /// The workload's kind does not tell.
    Unreported,
    /// The workload is new, and its controller has not looked at it yet.
    Starting,
    UnderWay,
    /// Every pod that is not terminating was made from the current template.
    Complete,
}

#[derive(Clone, Copy, Debug)]
pub struct TemplateChange {
    pub seen: Moment,
    pub novelty: Novelty,
}

/// Whether a pod may already have had the template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Novelty {
    NoPodHadIt,
    SomePodMayHaveIt,
    /// The workload is new. Only a pod that it adopts can be older.
    Created,
}

impl Rollout {
    /// `template` is the hash of the pod template, or `None` for a workload that runs bare pods.
    pub(super) fn read(object: &Value, replicas: Option<u32>, template: Option<u64>, now: Timestamp) -> Self {
        let (status, generation) = (&object["status"], object["metadata"]["generation"].as_u64());
        let count = |names: &[&str]| names.iter().find_map(|name| u32::try_from(status[name].as_u64()?).ok());
        // Argo Rollouts give this as text.
        let observed = &status["observedGeneration"];
        let observed = observed.as_u64().or_else(|| observed.as_str()?.parse().ok());
        let pods = replicas.max(count(&["replicas"])).unwrap_or(0);
        let updated = count(&["updatedReplicas", "updatedNumberScheduled", "currentPods"]).unwrap_or(0);
        let phase = match observed {
            _ if template.is_none() => RolloutPhase::Unreported,
            None if generation == Some(1) && replicas > Some(0) => RolloutPhase::Starting,
            None => RolloutPhase::Unreported,
            Some(_) if observed < generation || updated < pods => RolloutPhase::UnderWay,
            Some(_) => RolloutPhase::Complete,
        };
        let template = template.unwrap_or(0);
        let min_ready = Duration::from_secs(object["spec"]["minReadySeconds"].as_u64().unwrap_or(0));
        // The built-in kinds leave a count out while it is zero.
        let is_built_in = object["spec"]["revisionHistoryLimit"].is_number() && observed.is_some();
        let available =
            count(&["availableReplicas", "numberAvailable"]).or((!min_ready.is_zero() || is_built_in).then_some(0));
        Self {
            phase,
            is_aborted: status["abort"] == true,
            strategy: UpdateStrategy::read(&object["spec"], replicas.unwrap_or(pods)),
            pods,
            available,
            has_unavailable_pod: available.is_some_and(|available| available < pods),
            has_ready_pod: count(&["readyReplicas", "numberReady"])
                .max(available)
                .map_or(replicas != Some(0), |ready| ready > 0),
            min_ready,
            is_refused: each(&status["conditions"]).any(|it| it["type"] == "ReplicaFailure" && it["status"] == "True"),
            pod_management: PodManagement::read(&object["spec"]),
            changed: now,
            template_change: None,
            template,
            in_use: matches!(phase, RolloutPhase::Complete | RolloutPhase::Starting).then(|| vec![template]),
            status: BuildHasherDefault::<DefaultHasher>::new().hash_one((generation, status)),
        }
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, RolloutPhase::Starting | RolloutPhase::UnderWay)
    }

    /// Whether its status shows no pod that is still to come.
    pub fn may_be_done(&self) -> bool {
        self.phase != RolloutPhase::UnderWay && !self.has_unavailable_pod
    }

    /// `live` is `None` for what a list found, which hides the writes in between.
    pub(super) fn succeed(&mut self, earlier: Option<&Self>, live: Option<Moment>) {
        let Some(seen) = live else { return };
        let Some(earlier) = earlier else {
            self.template_change = Some(TemplateChange { seen, novelty: Novelty::Created });
            return;
        };
        if earlier.status == self.status {
            self.changed = earlier.changed;
        }
        let is_unused = earlier.in_use.as_ref().is_some_and(|in_use| !in_use.contains(&self.template));
        let novelty = if is_unused { Novelty::NoPodHadIt } else { Novelty::SomePodMayHaveIt };
        self.template_change =
            (earlier.template != self.template).then_some(TemplateChange { seen, novelty }).or(earlier.template_change);
        if self.phase != RolloutPhase::Complete {
            self.in_use = earlier.in_use.clone().filter(|in_use| in_use.len() < MOST_TEMPLATES);
            if is_unused && let Some(in_use) = &mut self.in_use {
                in_use.push(self.template);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each step is a template, and whether every pod has it. The first comes from a list.
    fn novelty(steps: &[(u64, bool)]) -> Novelty {
        let last = steps.iter().fold(None, |earlier: Option<Rollout>, (template, is_complete)| {
            let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": u8::from(*is_complete)});
            let mut rollout = Rollout::read(&json!({"status": status}), Some(1), Some(*template), Timestamp::MIN);
            rollout.succeed(earlier.as_ref(), earlier.as_ref().and(Some(Moment { at: Timestamp::MIN, version: 1 })));
            Some(rollout)
        });
        last.unwrap().template_change.unwrap().novelty
    }

    #[test]
    fn a_template_is_new_while_no_pod_can_have_it() {
        use Novelty::*;
        for (name, steps, expected) in [
            ("an upgrade", &[(1, true), (2, false)][..], NoPodHadIt),
            ("a rollback after the upgrade ended", &[(1, true), (2, false), (2, true), (1, false)], NoPodHadIt),
            ("an undo of a stuck upgrade", &[(1, true), (2, false), (1, false)], SomePodMayHaveIt),
            ("a fix of a stuck upgrade", &[(1, true), (2, false), (3, false)], NoPodHadIt),
            ("first seen during a rollout", &[(2, false), (1, false)], SomePodMayHaveIt),
        ] {
            assert_eq!(novelty(steps), expected, "{name}");
        }
    }
}
