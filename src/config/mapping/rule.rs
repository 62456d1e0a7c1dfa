//! One rule of a mapping: which workloads it is for, and what it writes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::Value;

use super::{
    condition::Condition,
    path::{Path, PathStep},
    pattern::{NameGlob, labels_match},
    place::{Leaf, Mismatch, Seed, StampPlace, ValueKind},
    site::{OwnedWorkload, StampSite},
    variables::fill_workload,
};
use crate::model::is_annotation_key;

/// How a target's pods get replaced.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Patch(Box<StampSite>),
    /// What is done instead of a patch.
    Instead(RuleAction),
}

/// Give exactly one of `path`, `field` and `action`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    /// The workloads that the rule is for; without it, all of them.
    pub workload: Option<WorkloadTest>,
    /// The rule applies only while this is true of the mapped object.
    pub when: Option<Condition>,
    /// The rule does not apply while this is true of the mapped object.
    pub unless: Option<Condition>,
    /// The rule applies only if this exists, and the patch never creates it.
    pub requires: Option<Path>,
    /// A map of annotations that the operator copies to its pods.
    path: Option<Path>,
    /// The key to write in `path`, instead of the stamp's usual one. `${workload}` is the workload's name.
    key: Option<String>,
    /// A scalar that restarts the pods when it changes.
    field: Option<Path>,
    /// What is written; `stamp` unless given.
    value: Option<ValueKind>,
    /// A field that the same patch sets if it is absent, because the schema or the operator requires it.
    seed: Option<Seed>,
    /// A field directly under `spec` that gets the value too, for an operator that acts only when the spec changes.
    also: Option<Path>,
    /// What is done instead of a patch of the mapped object.
    action: Option<RuleAction>,
}

/// Matches a workload that passes every test given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkloadTest {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Labels of the workload's own metadata.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, NameGlob>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RuleAction {
    /// Starts a Job from the CronJob.
    RunJob,
    /// Deletes the Job and creates it again.
    RecreateJob,
    /// Stamps the workload itself, where the owner has no place for a stamp and the operator keeps one.
    StampWorkload,
    /// Does nothing, because the operator restarts the workload by itself.
    Leave,
    /// Evicts the pods, because a stamp would not replace them, or would harm them.
    Evict,
}

/// What a rule does.
#[derive(Clone, Copy)]
pub(crate) enum RuleEffect<'a> {
    Patch(StampPlace<'a>),
    Action(RuleAction),
}

impl Rule {
    pub fn effect(&self) -> RuleEffect<'_> {
        let place = |path, leaf| StampPlace {
            path,
            leaf,
            value: self.value.unwrap_or_default(),
            seed: self.seed.as_ref(),
            also: self.also.as_ref(),
        };
        match (&self.path, &self.field, self.action) {
            (Some(path), ..) => RuleEffect::Patch(place(path, self.key.as_deref().map_or(Leaf::StampKey, Leaf::Key))),
            (_, Some(path), _) => RuleEffect::Patch(place(path, Leaf::Scalar)),
            (.., Some(action)) => RuleEffect::Action(action),
            (None, None, None) => unreachable!("rules are validated as they are read"),
        }
    }

    pub fn place(&self) -> Option<StampPlace<'_>> {
        if let RuleEffect::Patch(place) = self.effect() { Some(place) } else { None }
    }

    pub fn locate(&self, excerpt: &Value, workload: &OwnedWorkload<'_>, stamp_key: &str) -> Result<Action, Mismatch> {
        let owner_name = excerpt["metadata"]["name"].as_str().unwrap_or_default();
        let is_for_workload = self.workload.as_ref().is_none_or(|test| {
            test.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(workload.kind))
                && labels_match(&test.labels, workload.labels, owner_name)
        });
        let is_for_object = self.when.as_ref().is_none_or(|condition| condition.holds(excerpt))
            && !self.unless.as_ref().is_some_and(|condition| condition.holds(excerpt));
        if !is_for_workload || !is_for_object {
            return Err(Mismatch::Unrelated);
        }
        let mut required = None;
        if let Some(path) = &self.requires {
            let Some((at, _)) = path.find(excerpt, workload.labels)?.into_iter().next() else {
                return Err(Mismatch::Unmet(format!("{} is required and absent", path.filled(workload.labels)?)));
            };
            required = Some(at);
        }
        Ok(match self.effect() {
            RuleEffect::Patch(place) => {
                Action::Patch(StampSite::resolve(place, required, excerpt, workload, stamp_key)?.into())
            }
            RuleEffect::Action(action) => Action::Instead(action),
        })
    }

    fn validate(&self) -> Result<(), String> {
        if [self.path.is_some(), self.field.is_some(), self.action.is_some()].iter().filter(|set| **set).count() != 1 {
            return Err("a rule needs exactly one of `path` (a map of annotations) and `field` (a scalar)".into());
        }
        match &self.key {
            Some(_) if self.path.is_none() => return Err("`key` names an entry of a map; use it with `path`".into()),
            Some(key) if !is_annotation_key(&fill_workload(key, "name")?) => {
                return Err(format!("{key:?} is no annotation key; write one like example.com/restart"));
            }
            _ => {}
        }
        let Some(StampPlace { path, leaf, value, seed, also }) = self.place() else {
            if self.seed.is_some() || self.also.is_some() {
                return Err("`seed` and `also` are part of a patch; use them with `path` or `field`".into());
            }
            return Ok(());
        };
        if let Some(seed) = seed {
            seed.validate(path)?;
        }
        if let Some(also) = also {
            let is_in_spec = matches!(also.steps(), [PathStep::Name(spec), PathStep::Name(_)] if spec == "spec");
            if !is_in_spec || also.has_variable() || also.shared_steps(path) == 2 {
                return Err(format!("{also} cannot take the value too; name another field directly under spec"));
            }
        }
        if value == ValueKind::Flag && leaf == Leaf::StampKey {
            return Err("`value: flag` sets the operator's own trigger; name that with `key` or `field`".into());
        }
        let name = |position: usize| match path.steps().get(position) {
            Some(PathStep::Name(name)) => name.as_str(),
            _ => "",
        };
        match (name(0), name(1)) {
            _ if leaf == Leaf::Scalar && !matches!(path.steps().last(), Some(PathStep::Name(_))) => {
                Err(format!("{path} ends in a list entry; end a `field` with the name of a scalar"))
            }
            ("metadata", "annotations" | "labels") => Ok(()),
            ("" | "apiVersion" | "kind" | "metadata" | "status", _) => {
                Err(format!("{path} cannot be patched; use a path under spec, or metadata.annotations"))
            }
            _ => Ok(()),
        }
    }
}

/// Validates each rule while the parser is still at it, so that the error has its line.
pub(super) fn deserialize_rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Rule>, D::Error> {
    struct Valid(Rule);
    impl<'de> Deserialize<'de> for Valid {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let rule = Rule::deserialize(deserializer)?;
            rule.validate().map_err(D::Error::custom)?;
            Ok(Self(rule))
        }
    }
    Ok(Vec::<Valid>::deserialize(deserializer)?.into_iter().map(|valid| valid.0).collect())
}
