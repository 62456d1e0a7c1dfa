//! What a resolution comes to.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    annotations::{OptIn, Steering},
    source_use::CandidateSource,
};
use crate::{
    config::{
        annotation::{Acceptance, Annotations, KeyFilter},
        mapping::StampSite,
    },
    index::{Deploy, Index, Object, UpdateStrategy},
    model::{ObjectKey, Status},
};

/// The lasting remedy wherever a stamp does not work.
pub const USE_EVICTIONS: &str = "annotate it with operator-reloader.io/strategy: evict";

#[derive(Debug)]
pub enum Outcome {
    /// The workload is left alone, for this reason.
    Ignored(&'static str),
    /// Something is not known yet. The workload's entry in the ledger stays as it is.
    Waiting(Option<Timestamp>),
    /// The workload runs bare pods, which must be listed to learn its sources.
    NeedsPods,
    /// An owner cannot be read, so neither can its annotations. `is_opted_in` says whether others opt it in.
    Blocked {
        target: TargetKey,
        status: Status,
        is_opted_in: bool,
    },
    Planned(Box<Plan>),
}

#[derive(Debug)]
pub struct Plan {
    pub target: TargetKey,
    pub method: Result<RestartMethod, Status>,
    pub opt_ins: Vec<OptIn>,
    pub steering: Steering,
    pub filter: KeyFilter,
    pub candidates: Vec<CandidateSource>,
    pub accepted: Box<[Acceptance]>,
    pub paused: Option<ObjectKey>,
    pub unmapped_owner: Option<ObjectKey>,
    /// Where its stamp is removed twice, its stale pods are evicted.
    pub evicts_on_revert: bool,
    /// Why a stale pod that blocks its StatefulSet may not be evicted, if it may not.
    pub eviction_bar: Option<&'static str>,
    /// The annotations to remember, which come back as [`super::Past::annotations`].
    pub remember: Vec<(ObjectKey, Annotations)>,
}

/// The remedy for an owner that has no mapping.
pub fn map_or_evict(owner: &ObjectKey) -> String {
    let kind = &owner.kind;
    format!(
        "{USE_EVICTIONS}. Or run `operator-reloader mappings suggest {kind}`, and add its output to the chart's mappings"
    )
}

impl Plan {
    /// Whether the stamp goes to an owner of this workload, whose operator has to pass it on.
    pub fn has_operator(&self, workload: &Object) -> bool {
        self.target.object != workload.key
    }

    /// The deploy that its workload belongs to. An operator may copy its owner's marks down, so the target's come first.
    pub fn deploy<'a>(&self, index: &'a Index, workload: &'a Object) -> Option<&'a Deploy> {
        index.object(&self.target.object).and_then(|target| target.deploy.as_deref()).or(workload.deploy.as_deref())
    }

    /// Why a stamp will replace none of its pods, where that is known beforehand. An owner may delete them itself.
    pub fn futility(&self, object: &Object) -> Option<String> {
        let is_on_delete = object.workload.as_ref()?.rollout.strategy == UpdateStrategy::OnDelete;
        (is_on_delete && object.owners.is_empty() && self.method.as_ref().is_ok_and(RestartMethod::rolls_pods))
            .then(|| format!("{} has the update strategy OnDelete, so nothing replaces its pods", object.key.short()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetKey {
    pub object: ObjectKey,
    /// The path, or what is done instead of a patch. Empty where that cannot be told.
    pub path: Arc<str>,
}

impl TargetKey {
    pub fn without_path(object: ObjectKey) -> Self {
        Self { object, path: "".into() }
    }
}

/// How a target's pods get replaced.
#[derive(Clone, Debug, PartialEq)]
pub enum RestartMethod {
    Patch(Box<StampSite>),
    /// A variable in the pod template at this JSON Pointer.
    Variable(String),
    Evict,
    Notify,
    RunJob,
    RecreateJob,
    Webhook,
}

impl RestartMethod {
    /// Whether it changes the pod template, so that the workload's controller replaces the pods.
    pub fn rolls_pods(&self) -> bool {
        matches!(self, Self::Patch(_) | Self::Variable(_))
    }

    pub fn replaces_pods(&self) -> bool {
        self.rolls_pods() || *self == Self::Evict
    }

    /// What tells two targets on one object apart, as [`TargetKey::path`].
    pub fn path(&self) -> Arc<str> {
        match self {
            Self::Patch(site) => site.shared_id(),
            Self::Variable(_) => "env".into(),
            Self::Evict => "eviction".into(),
            Self::Notify => "none".into(),
            Self::RunJob => "new Job".into(),
            Self::RecreateJob => "recreation".into(),
            Self::Webhook => "webhook".into(),
        }
    }
}
