//! A target's last reloads, which answer "why did my pods restart?" once the Events have expired.
//!
//! These types are stored in the ledger and shown as JSON, so a field may be added but never renamed.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    config::annotation::{KeySet, quoted},
    model::{SourceRef, listed},
};

pub const MOST_RELOADS: usize = 3;
const MOST_SOURCES: usize = 5;
const MOST_KEYS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PastReload {
    pub started: Timestamp,
    /// The first few that had changed. Every copy of the entry shares them.
    pub sources: Arc<[ChangedSource]>,
    /// How many stale pods it had to replace.
    pub pods: u32,
    pub result: ReloadResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangedSource {
    pub source: SourceRef,
    #[serde(default, skip_serializing_if = "KeyNames::is_empty")]
    pub keys: KeyNames,
    /// The field manager of the last write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReloadResult {
    #[default]
    UnderWay,
    Done,
    Stalled,
    Reverted,
    Failed,
    /// A later reload took over. Also for a result that only a later release knows.
    #[serde(other)]
    Superseded,
}

/// The first few of the keys that changed, then `…` if there are more. Every workload has some, so they are one text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<String>", from = "Vec<String>")]
pub struct KeyNames(Box<str>);

impl PastReload {
    pub fn new(started: Timestamp, sources: impl Iterator<Item = ChangedSource>) -> Self {
        Self { started, sources: sources.take(MOST_SOURCES).collect(), ..Self::default() }
    }

    /// The sources in words, each with all that is known of the write.
    pub fn causes(&self) -> String {
        let describe = |changed: &ChangedSource| {
            let version = changed.resource_version.map(|version| format!("version {version}"));
            let details: Vec<String> =
                [changed.details()].into_iter().filter(|it| !it.is_empty()).chain(version).collect();
            if details.is_empty() {
                changed.source.to_string()
            } else {
                format!("{} ({})", changed.source, details.join(", "))
            }
        };
        listed(self.sources.iter().map(describe))
    }
}

impl ChangedSource {
    /// With nothing but its name, which is all that may be told of a source in another namespace.
    pub fn named(source: &SourceRef) -> Self {
        Self { source: source.clone(), keys: KeyNames::default(), writer: None, resource_version: None }
    }

    /// The keys and the writer in words, such as `key password, written by "helm"`. Empty if neither is known.
    pub fn details(&self) -> String {
        let mut parts = Vec::new();
        if !self.keys.is_empty() {
            parts.push(self.keys.to_string());
        }
        if let Some(writer) = &self.writer {
            parts.push(format!("written by {}", quoted(writer)));
        }
        parts.join(", ")
    }
}

impl KeyNames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every key, where these are not all of them.
    pub fn as_key_set(&self) -> KeySet {
        if self.is_empty() || self.0.ends_with('…') { KeySet::all() } else { self.iter().collect() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(',')
    }
}

impl<'a> FromIterator<&'a str> for KeyNames {
    fn from_iter<I: IntoIterator<Item = &'a str>>(keys: I) -> Self {
        let mut keys: Vec<&str> = keys.into_iter().collect();
        keys.sort_unstable();
        keys.dedup();
        if keys.len() > MOST_KEYS {
            keys.truncate(MOST_KEYS);
            keys.push("…");
        }
        Self(keys.join(",").into())
    }
}

impl fmt::Display for KeyNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.0.contains(',') { "keys" } else { "key" };
        write!(f, "{noun} {}", self.0.replace(',', ", "))
    }
}

impl From<KeyNames> for Vec<String> {
    fn from(keys: KeyNames) -> Self {
        keys.iter().map(Into::into).collect()
    }
}

impl From<Vec<String>> for KeyNames {
    fn from(keys: Vec<String>) -> Self {
        keys.iter().map(String::as_str).collect()
    }
}
