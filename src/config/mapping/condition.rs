//! A test on the mapped object.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

use super::path::Path;

/// A test on the mapped object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub path: Path,
    /// The value that the node must have. Without it, the node must exist.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "without_fraction")]
    pub equals: Option<Value>,
    /// The node must be a version, such as `1.22.0`, that is no lower than this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    at_least: Option<OperatorVersion>,
}

/// YAML reads `1.10` as 1.1, which would never equal the version that was meant.
fn without_fraction<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    match Option::<Value>::deserialize(deserializer)? {
        Some(value) if value.is_f64() => {
            Err(D::Error::custom(format!("YAML reads `equals` as {value}; put it in quotes")))
        }
        value => Ok(value),
    }
}

/// Numbers with dots between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct OperatorVersion(String);

impl TryFrom<String> for OperatorVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match version_numbers(&text) {
            Some(_) => Ok(Self(text)),
            None => Err(format!("{text:?} is no version; write one like \"1.22\"")),
        }
    }
}

impl Condition {
    pub fn holds(&self, object: &Value) -> bool {
        self.path.all(object).any(|node| self.accepts(node))
    }

    /// Whether it tests more than that the node exists.
    pub fn reads_value(&self) -> bool {
        self.equals.is_some() || self.at_least.is_some()
    }

    /// `true` and `"true"` are the same here: annotations hold only text, and people forget the quotes.
    fn accepts(&self, node: &Value) -> bool {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.equals.as_ref().is_none_or(|wanted| text(node) == text(wanted))
            && self.at_least.as_ref().is_none_or(|lowest| version_numbers(&text(node)) >= version_numbers(&lowest.0))
    }
}

/// `v1.22.0-rc1` gives 1 and 22. Zeros at the end are dropped, so that `1.22` and `1.22.0` compare as equal.
fn version_numbers(text: &str) -> Option<Vec<u64>> {
    let release = text.trim_start_matches('v').split(['-', '+']).next()?;
    let mut numbers = release.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
    while numbers.last() == Some(&0) {
        numbers.pop();
    }
    Some(numbers)
}
