//! The stored form of the ledger.
//!
//! A shard holds the workloads whose hash starts with its prefix of bits. One that outgrows its size is replaced by
//! its two halves, so the prefixes always cover every hash once, and a gap among them is a missing shard.

use serde::{Deserialize, Serialize};
use sha1::{Digest as _, Sha1};

use super::{Digest, Entry, digest};
use crate::model::ObjectKey;

pub const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Prefix(String);

impl Prefix {
    /// From the end of a shard's name: nothing, or a hyphen and bits.
    pub fn from_suffix(suffix: &str) -> Option<Self> {
        let bits = if suffix.is_empty() { "" } else { suffix.strip_prefix('-').filter(|bits| !bits.is_empty())? };
        (bits.len() <= 64 && bits.bytes().all(|bit| b"01".contains(&bit))).then(|| Self(bits.into()))
    }

    pub fn suffix(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!("-{}", self.0) }
    }

    pub(super) fn covers(&self, hash: u64) -> bool {
        self.0.bytes().enumerate().all(|(place, bit)| (hash >> (63 - place) & 1) as u8 == bit - b'0')
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    pub(super) fn halves(&self) -> Option<[Self; 2]> {
        (self.0.len() < 64).then(|| ["0", "1"].map(|bit| Self(format!("{}{bit}", self.0))))
    }
}

pub(super) fn hash(key: &ObjectKey) -> u64 {
    digest::leading_bits(&Sha1::digest([&*key.namespace, &key.kind.group, &key.kind.kind, &key.name].join("/")))
}

#[derive(Serialize, Deserialize)]
struct Shard<W> {
    format: u64,
    key: Digest,
    digest: String,
    workloads: Vec<W>,
}

#[derive(Serialize, Deserialize)]
struct Workload<K, E> {
    #[serde(flatten)]
    key: K,
    #[serde(flatten)]
    entry: E,
}

pub(super) enum Unusable {
    Newer(u64),
    OtherKey,
    Corrupt,
}

pub(super) fn encode<'a>(key: Digest, entries: impl Iterator<Item = (&'a ObjectKey, &'a Entry)>) -> String {
    let workloads = entries.map(|(key, entry)| Workload { key, entry }).collect();
    let shard = Shard { format: FORMAT, key, digest: digest::SCHEME.into(), workloads };
    serde_json::to_string(&shard).expect("every map in a shard has text keys")
}

pub(super) fn decode(key: Digest, text: &str) -> Result<Vec<(ObjectKey, Entry)>, Unusable> {
    if let Some(format) = newer_format(text) {
        return Err(Unusable::Newer(format));
    }
    let shard: Shard<Workload<ObjectKey, Entry>> = serde_json::from_str(text).map_err(|_| Unusable::Corrupt)?;
    if shard.key != key || shard.digest != digest::SCHEME {
        return Err(Unusable::OtherKey);
    }
    Ok(shard.workloads.into_iter().map(|workload| (workload.key, workload.entry)).collect())
}

/// The format of a shard that a later version wrote.
pub fn newer_format(text: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    serde_json::from_str::<Header>(text).ok().map(|header| header.format).filter(|format| *format > FORMAT)
}
