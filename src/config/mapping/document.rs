//! A mapping as it is written. The doc comments here become the descriptions in the JSON Schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    condition::Condition,
    path::Path,
    restart_loss::RestartLoss,
    rule::{Rule, RuleAction, RuleEffect, deserialize_rules},
    shape::WorkloadShape,
    source::SourceTest,
};
use crate::{config::file::ApiVersion, model::GroupKind};

/// Says where one kind of object takes the value that restarts its pods.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "operator-reloader Mapping")]
pub(crate) struct MappingDocument {
    api_version: ApiVersion,
    kind: DocumentKind,
    /// The kind that this mapping is for.
    pub owner: ResourceKind,
    /// The first rule that applies to a workload is used.
    #[serde(deserialize_with = "deserialize_rules")]
    pub rules: Vec<Rule>,
    /// Reloads are held while any of these is true.
    pub paused: Vec<Condition>,
    /// Reloads are also held while this object is paused, by its own mapping.
    pub paused_with: Option<Related>,
    /// Sources that the operator generates or reloads itself, beyond those that the owner owns.
    pub ignore: Vec<SourceTest>,
    /// Sources that count although the owner owns them, because nothing rereads them.
    pub track: Vec<SourceTest>,
    /// Sources that the pods reload by themselves. They do not count under the hot-reload annotation.
    pub hot_reload: Vec<SourceTest>,
    /// Sources that the application reads only at its start, although they are files. It wins over `hotReload`.
    pub read_at_start: Vec<SourceTest>,
    /// What the pods lose when they restart. The commands say the first that applies, before they advise or do a restart.
    pub loses: Vec<RestartLoss>,
    /// For an owner that keeps old workloads: only the sources of the current one count.
    pub current: Option<Current>,
    /// Unmapped kinds that stand between this owner and its workloads, and must be readable.
    pub through: Vec<ResourceKind>,
    /// For workloads that a Pod owns: the label that gives the name of the owner above that Pod.
    pub through_pod: Option<String>,
    /// If true, and the controller may not read this kind, its workloads are stamped as if it had no mapping.
    pub optional: bool,
    /// If true, this kind is patched even below another mapped owner, because that owner leaves the stamp in place.
    pub keeps_stamp: bool,
    /// If true, an eviction can harm these pods, so a reverted stamp does not lead to one by default.
    pub eviction_harms: bool,
    /// Set to true if the operator copies the owner's annotations down and never removes the copies.
    pub leaves_copies: bool,
    /// If false, no annotation on a workload's own metadata counts, whoever wrote it.
    pub workload_annotations: Option<bool>,
    /// Where a cluster-scoped owner names the namespace, or list of namespaces, of its workloads.
    pub namespace: Option<Path>,
    /// Present if this kind runs pods itself.
    pub workload: Option<WorkloadShape>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum DocumentKind {
    Mapping,
}

/// A kind of object. What is left out comes from the API server's discovery.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Resource")]
pub(crate) struct ResourceKind {
    /// The API group, without a version.
    pub group: String,
    pub kind: String,
    /// The API version that the paths are for. Without it, the storage version is used.
    pub version: Option<String>,
    pub plural: Option<String>,
    pub scope: Option<ResourceScope>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Scope")]
pub(crate) enum ResourceScope {
    Namespaced,
    Cluster,
}

/// An object of a mapped kind in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Related {
    pub group: String,
    pub kind: String,
    /// Where the mapped object gives its name.
    pub named_at: Path,
}

/// Tells the newest of the workloads that an owner keeps from the retired ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Current {
    /// The label that names a workload's revision.
    pub label: String,
    /// Where the owner names the current revision.
    pub named_at: Path,
}

impl ResourceKind {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }

    /// These names end up in URLs and in RBAC rules, where `/` or `*` would mean something else.
    fn validate(&self) -> Result<(), String> {
        let is_lower = |text: &str| text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
        if !is_lower(&self.group) {
            return Err(format!("{:?} is no API group; write it in lower case, without a version", self.group));
        }
        if self.kind.is_empty() || !self.kind.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
            return Err(format!("{:?} is no kind; copy `spec.names.kind` from the CRD", self.kind));
        }
        let mut names = self.version.iter().chain(&self.plural);
        match names.find(|name| name.is_empty() || name.contains('.') || !is_lower(name)) {
            Some(name) => Err(format!("{name:?} is no version or plural; copy it from the CRD, or leave it out")),
            None => Ok(()),
        }
    }
}

impl MappingDocument {
    fn source_tests(&self) -> impl Iterator<Item = &SourceTest> {
        self.ignore.iter().chain(&self.track).chain(&self.hot_reload).chain(&self.read_at_start)
    }

    /// The conditions that are tested on an excerpt.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let of_rules = self.rules.iter().flat_map(|rule| rule.when.iter().chain(&rule.unless));
        let of_sources = self.source_tests().flat_map(SourceTest::conditions);
        of_rules.chain(of_sources).chain(self.loses.iter().flat_map(RestartLoss::conditions))
    }

    /// Where the object gives the names of other things.
    pub fn name_paths(&self) -> impl Iterator<Item = &Path> {
        let of_sources = self.source_tests().filter_map(|test| test.named_at.as_ref());
        let related = self.paused_with.iter().map(|related| &related.named_at);
        of_sources.chain(related).chain(self.current.iter().map(|current| &current.named_at)).chain(&self.namespace)
    }

    /// The paths that are read with no workload at hand.
    pub fn object_paths(&self) -> impl Iterator<Item = &Path> {
        let conditions = self.paused.iter().chain(self.conditions()).map(|condition| &condition.path);
        conditions.chain(self.name_paths()).chain(self.workload.iter().flat_map(WorkloadShape::paths))
    }

    /// Checks what no single field can check for itself.
    pub fn validate(&self) -> Result<(), String> {
        self.owner.validate()?;
        for middle in &self.through {
            middle.validate()?;
        }
        if let Some(shape) = &self.workload {
            shape.validate()?;
        }
        if self.rules.is_empty() && self.workload.is_none() {
            return Err("the mapping has no rules; add one, such as `rules: [{path: spec.podAnnotations}]`".into());
        }
        let lists = [
            ("ignore", &self.ignore),
            ("track", &self.track),
            ("hotReload", &self.hot_reload),
            ("readAtStart", &self.read_at_start),
        ];
        for (field, tests) in lists {
            if tests.iter().any(SourceTest::matches_any_source) {
                return Err(format!("an entry of `{field}` would match every source; give it a `name` or `labels`"));
            }
            if field != "track" && tests.iter().any(|test| test.existing_keys_only) {
                return Err(format!("`existingKeysOnly` does nothing under `{field}`; use it under `track`"));
            }
        }
        if let Some(path) = self.object_paths().find(|path| path.has_variable()) {
            return Err(format!("{path} has a variable; only a rule's `path`, `field` and `requires` can"));
        }
        for rule in &self.rules {
            if let RuleEffect::Action(action) = rule.effect() {
                self.validate_action(action)?;
            }
        }
        Ok(())
    }

    fn validate_action(&self, action: RuleAction) -> Result<(), String> {
        let owner = self.owner.group_kind();
        let only = match action {
            RuleAction::RunJob if owner != GroupKind::new("batch", "CronJob") => "CronJob.batch",
            RuleAction::RecreateJob if owner != GroupKind::new("batch", "Job") => "Job.batch",
            RuleAction::StampWorkload if self.workload.is_some() => "an owner of workloads",
            _ => return Ok(()),
        };
        Err(format!("this `action` works only on {only}; use `path` or `field`"))
    }
}
