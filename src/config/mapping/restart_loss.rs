//! What a restart of an owner's pods loses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::condition::Condition;

/// Something that the pods lose when they restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Loss")]
pub(crate) struct RestartLoss {
    /// Completes the sentence "a restart loses …".
    pub what: String,
    /// The loss occurs only while this is true of the mapped object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    when: Option<Condition>,
    /// Nothing is lost while any of these is true of the mapped object.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unless_any: Vec<Condition>,
}

impl RestartLoss {
    pub fn applies(&self, excerpt: &Value) -> bool {
        self.when.as_ref().is_none_or(|condition| condition.holds(excerpt))
            && !self.unless_any.iter().any(|condition| condition.holds(excerpt))
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.when.iter().chain(&self.unless_any)
    }
}
