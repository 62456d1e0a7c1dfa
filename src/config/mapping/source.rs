//! How a mapping names sources.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    condition::Condition,
    path::Path,
    pattern::{NameGlob, labels_match},
};
use crate::model::{Labels, SourceKind};

/// A source that a mapping is asked about.
#[derive(Clone, Copy, Debug)]
pub struct UsedSource<'a> {
    pub kind: SourceKind,
    pub name: &'a str,
    pub labels: &'a Labels,
    /// The pods read it through the environment or a `subPath`.
    pub is_read_once: bool,
}

/// Matches a source that passes every test given.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SourceTest {
    kind: Option<SourceKind>,
    name: Option<NameGlob>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, NameGlob>,
    /// Where the mapped object gives the source's name, alone or in a list.
    pub named_at: Option<Path>,
    /// If true, the pods read the source through the environment or a `subPath`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    read_once: bool,
    /// Under `track`: only a new value of an existing key is a change, not a key that is added or removed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub existing_keys_only: bool,
    /// The entry counts only while this is true of the mapped object.
    when: Option<Condition>,
    /// The entry does not count while this is true of the mapped object.
    unless: Option<Condition>,
}

impl SourceTest {
    pub fn matches(&self, owner_name: &str, excerpt: &Value, source: &UsedSource<'_>) -> bool {
        self.kind.is_none_or(|kind| kind == source.kind)
            && (source.is_read_once || !self.read_once)
            && self.name.as_ref().is_none_or(|pattern| pattern.matches(source.name, owner_name))
            && labels_match(&self.labels, source.labels, owner_name)
            && self.named_at.as_ref().is_none_or(|path| path.lists(excerpt, source.name))
            && self.when.as_ref().is_none_or(|condition| condition.holds(excerpt))
            && !self.unless.as_ref().is_some_and(|condition| condition.holds(excerpt))
    }

    pub fn matches_any_source(&self) -> bool {
        self.name.is_none() && self.labels.is_empty() && self.named_at.is_none() && !self.read_once
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.when.iter().chain(&self.unless)
    }
}
