//! Patterns for names and label values.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::variables::fill_name;
use crate::model::{Labels, glob_matches};

/// Text in which `*` stands for any characters and `${name}` for the name of the mapped object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(rename = "Pattern")]
pub(crate) struct NameGlob(String);

impl TryFrom<String> for NameGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        fill_name(&text, "")?;
        Ok(Self(text))
    }
}

impl NameGlob {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, text: &str, object_name: &str) -> bool {
        fill_name(&self.0, object_name).is_ok_and(|glob| glob_matches(&glob, text))
    }
}

pub(super) fn labels_match(wanted: &BTreeMap<String, NameGlob>, labels: &Labels, object_name: &str) -> bool {
    wanted.iter().all(|(key, pattern)| labels.get(key).is_some_and(|value| pattern.matches(value, object_name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_and_the_name_match_as_text() {
        for (pattern, text, expected) in [
            ("${name}-config", "a.b-config", true),
            ("${name}-config", "axb-config", false),
            ("${name}-config", "a.b-config-2", false),
            ("*", "", true),
            ("tls-*-${name}", "tls-0-a.b", true),
            ("a*a", "a", false),
            ("*-x-*-y", "1-x-2-x-3-y", true),
            ("*-x-*-y", "1-y", false),
        ] {
            assert_eq!(NameGlob(pattern.into()).matches(text, "a.b"), expected, "{pattern} on {text}");
        }
    }
}
