//! Which keys of a source count.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{MAX_NAMES, items, pattern::STEPS_A_COMPARISON, quoted};
use crate::model::glob_matches;

/// What keeping one key's name takes, besides its text.
const BYTES_A_KEY: usize = 32;

/// Key names, in which `*` stands for any text. No real key contains one. A copy costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeySet(Keys);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Keys {
    #[default]
    None,
    All,
    Some(Arc<Listed>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Listed {
    sorted: Box<[Box<str>]>,
    /// The positions of those with a `*`.
    globs: Box<[usize]>,
}

impl KeySet {
    pub fn all() -> Self {
        Self(Keys::All)
    }

    pub fn is_all(&self) -> bool {
        matches!(self.0, Keys::All)
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.0, Keys::None)
    }

    pub fn covers(&self, key: &str) -> bool {
        let Keys::Some(listed) = &self.0 else { return self.is_all() };
        listed.sorted.binary_search_by(|name| (**name).cmp(key)).is_ok()
            || listed.globs.iter().any(|at| glob_matches(&listed.sorted[*at], key))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let listed = if let Keys::Some(listed) = &self.0 { &listed.sorted[..] } else { &[] };
        listed.iter().map(|name| &**name).chain(self.is_all().then_some("*"))
    }

    /// About the bytes that it takes in memory.
    pub fn size(&self) -> usize {
        self.iter().map(|name| name.len() + BYTES_A_KEY).sum()
    }

    /// How many items have a `*`. Each of them is tried on every key of the source.
    pub fn stars(&self) -> usize {
        self.iter().map(stars).sum()
    }
}

impl<'a> FromIterator<&'a str> for KeySet {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let names: BTreeSet<&str> = names.into_iter().collect();
        Self(if names.contains("*") {
            Keys::All
        } else if names.is_empty() {
            Keys::None
        } else {
            let globs = names.iter().enumerate().filter(|(_, name)| name.contains('*')).map(|(at, _)| at).collect();
            Keys::Some(Arc::new(Listed { sorted: names.into_iter().map(Into::into).collect(), globs }))
        })
    }
}

impl Serialize for KeySet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for KeySet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<String>::deserialize(deserializer)?.iter().map(String::as_str).collect())
    }
}

/// The `keys` annotation: `source/key` items.
#[derive(Clone, Debug, Default)]
pub struct KeyFilter(Vec<(String, String)>);

impl KeyFilter {
    pub fn parse(text: &str) -> Result<Self, String> {
        if items(text).count() > MAX_NAMES {
            return Err(format!("it has more than {MAX_NAMES} items; use * to cover several keys"));
        }
        let plain =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*".contains(c));
        let item = |item: &str| match item.split_once('/') {
            Some((source, key)) if plain(source) && plain(key) => Ok((source.into(), key.into())),
            _ => Err(format!("write {} as source/key, like tls/*.crt", quoted(item))),
        };
        items(text).map(item).collect::<Result<_, _>>().map(Self)
    }

    /// `None` for a source that it does not name.
    pub fn of(&self, source: &str) -> Option<KeySet> {
        let named = self.0.iter().filter(|(name, _)| glob_matches(name, source));
        Some(named.map(|(_, key)| key.as_str()).collect()).filter(|keys: &KeySet| !keys.is_empty())
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(source, _)| source.as_str())
    }

    /// About the bytes that it takes in memory.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(source, key)| source.len() + key.len() + 2 * BYTES_A_KEY).sum()
    }

    /// The work of [`Self::of`] for one source.
    pub fn steps(&self) -> usize {
        self.sources().map(|source| (1 + stars(source)) * STEPS_A_COMPARISON).sum()
    }
}

fn stars(glob: &str) -> usize {
    glob.matches('*').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_applies_to_the_sources_that_it_names() {
        let filter = KeyFilter::parse("tls/*.crt, app/settings.yaml, app/a*b*a").unwrap();
        let (tls, app) = (filter.of("tls").unwrap(), filter.of("app").unwrap());
        assert!(tls.covers("ca.crt") && !tls.covers("tls.key"));
        assert!(app.covers("settings.yaml") && app.covers("a-b-a") && !app.covers("a") && !app.covers("aa"));
        assert_eq!(filter.of("other"), None);
        assert!(KeyFilter::parse("tls.crt").is_err());
    }
}
