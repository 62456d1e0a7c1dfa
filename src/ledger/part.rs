//! The objects that the ledger is stored in.
//!
//! A shard holds the workloads whose hash starts with its prefix of bits. One that outgrows its size is replaced by
//! its two halves, so the prefixes always cover every hash once, and a gap among them is a missing shard.

use crate::model::{Digest, ObjectKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Shard(Prefix),
    /// The digests of a source with many keys, which every shard that names them shares.
    Digests(Digest),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    /// The lowest hash that it covers.
    start: u64,
    bits: u32,
}

impl Part {
    /// From the end of an object's name.
    pub fn from_suffix(suffix: &str) -> Option<Self> {
        if let Some(digest) = suffix.strip_prefix("-d") {
            return digest.parse().ok().map(Self::Digests);
        }
        let bits = if suffix.is_empty() { "" } else { suffix.strip_prefix('-').filter(|bits| !bits.is_empty())? };
        let half = |prefix: Prefix, bit: char| Some(prefix.halves()?[bit.to_digit(2)? as usize]);
        bits.chars().try_fold(Prefix::default(), half).map(Self::Shard)
    }

    /// The parts that it can split into.
    pub fn halves(self) -> impl Iterator<Item = Self> {
        let halves = if let Self::Shard(prefix) = self { prefix.halves() } else { None };
        halves.into_iter().flatten().map(Self::Shard)
    }

    pub fn suffix(self) -> String {
        match self {
            Self::Digests(digest) => format!("-d{digest}"),
            Self::Shard(Prefix { bits: 0, .. }) => String::new(),
            Self::Shard(Prefix { start, bits }) => format!("-{:.*}", bits as usize, format!("{start:064b}")),
        }
    }
}

impl Prefix {
    /// The one that covers only this hash, and sorts after every other that covers it.
    pub(super) fn of(hash: u64) -> Self {
        Self { start: hash, bits: 64 }
    }

    pub(super) fn covers(self, hash: u64) -> bool {
        (hash ^ self.start).leading_zeros() >= self.bits
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self.bits <= other.bits && self.covers(other.start)
    }

    pub(super) fn halves(self) -> Option<[Self; 2]> {
        let place = 63_u32.checked_sub(self.bits)?;
        Some([0, 1].map(|bit| Self { start: self.start | bit << place, bits: self.bits + 1 }))
    }
}

pub(super) fn hash(key: &ObjectKey) -> u64 {
    Digest::of(&[&*key.namespace, &key.kind.group, &key.kind.kind, &key.name].join("/")).bits()
}
