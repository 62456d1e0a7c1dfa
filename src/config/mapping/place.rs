//! Where a rule writes, before any object is looked at.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{path::Path, variables::MissingLabel};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ValueKind {
    /// Random text.
    #[default]
    Stamp,
    /// The next whole second, in RFC 3339 form.
    Timestamp,
    /// The number that is there, plus one.
    Counter,
    /// `"true"`, in a trigger that the operator removes once it has acted.
    Flag,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Seed {
    pub path: Path,
    pub value: Value,
}

impl Seed {
    pub fn validate(&self, beside: &Path) -> Result<(), String> {
        let (path, shared) = (&self.path, self.path.shared_steps(beside));
        if path.has_variable() || !path.pointer().is_some_and(|pointer| pointer.as_str().starts_with("/spec/")) {
            Err(format!("{path} cannot be seeded; use a path under spec that has only names"))
        } else if shared == path.steps().len() || shared == beside.steps().len() {
            Err(format!("{path} overlaps {beside}; seed a field beside it"))
        } else if self.value.is_null() {
            Err(format!("the seed of {path} has no value; give one, such as [] or {{}}"))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct StampPlace<'a> {
    pub path: &'a Path,
    pub leaf: Leaf<'a>,
    pub value: ValueKind,
    pub seed: Option<&'a Seed>,
    /// A field of the spec that gets the same value.
    pub also: Option<&'a Path>,
}

impl fmt::Display for StampPlace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.leaf {
            Leaf::Key(key) => write!(f, "{}['{key}']", self.path),
            Leaf::StampKey | Leaf::Scalar => self.path.fmt(f),
        }
    }
}

/// Where the value goes, once the path is walked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leaf<'a> {
    StampKey,
    Key(&'a str),
    Scalar,
}

/// Why a rule gave no action.
pub(crate) enum Mismatch {
    /// The rule is for other workloads.
    Unrelated,
    /// The rule is for this workload, but not as the object is now; a later rule may do.
    Unmet(String),
    /// The rule applies, and cannot be carried out.
    Broken(String),
}

impl From<MissingLabel> for Mismatch {
    fn from(label: MissingLabel) -> Self {
        Self::Unmet(label.to_string())
    }
}
