//! Keyed hashes of source data. Without the key, a digest allows no guessing of a Secret's value.

use std::{str::FromStr, sync::Arc};

use derive_more::Display;
use hmac::{Hmac, KeyInit, Mac};
use itertools::{EitherOrBoth, Itertools};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha1::{Digest as _, Sha1};

/// The first 64 bits of an HMAC: digests are only ever compared with their own predecessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, SerializeDisplay, DeserializeFromStr)]
#[display("{_0:016x}")]
pub struct Digest(u64);

/// A digest for each key of a source, in the order of the keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Digests {
    /// The digest of all the keys together.
    pub id: Digest,
    by_key: Arc<[(Box<str>, Digest)]>,
}

impl Digest {
    /// A short name for text that is no secret, such as a UID.
    pub fn of(text: &str) -> Self {
        Self::leading(&Sha1::digest(text))
    }

    fn leading(hash: &[u8]) -> Self {
        Self(hash.iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
    }

    /// Names the pair of two digests.
    pub fn mixed(self, other: Self) -> Self {
        Self(self.0.rotate_left(17) ^ other.0)
    }

    pub fn bits(self) -> u64 {
        self.0
    }
}

impl Digests {
    pub fn get(&self, key: &str) -> Option<Digest> {
        self.by_key.binary_search_by(|(name, _)| (**name).cmp(key)).ok().map(|at| self.by_key[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Digest)> {
        self.by_key.iter().map(|(key, digest)| (&**key, *digest))
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// The keys that were changed, added or removed.
    pub fn differing<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let pairs = (self.id != other.id).then(|| self.iter().merge_join_by(other.iter(), |a, b| a.0.cmp(b.0)));
        pairs.into_iter().flatten().filter_map(|pair| match pair {
            EitherOrBoth::Both(own, others) if own.1 == others.1 => None,
            pair => Some(pair.into_left().0),
        })
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.iter().filter(|(key, _)| keep(key)).collect()
    }
}

impl Default for Digests {
    fn default() -> Self {
        std::iter::empty::<(&str, Digest)>().collect()
    }
}

impl<K: Into<Box<str>>> FromIterator<(K, Digest)> for Digests {
    fn from_iter<I: IntoIterator<Item = (K, Digest)>>(pairs: I) -> Self {
        let mut by_key: Vec<(Box<str>, Digest)> = pairs.into_iter().map(|(key, digest)| (key.into(), digest)).collect();
        by_key.sort();
        let all = by_key.iter().fold(Sha1::new(), |all, (_, digest)| all.chain_update(digest.0.to_be_bytes()));
        Self { id: Digest::leading(&all.finalize()), by_key: by_key.into() }
    }
}

#[derive(Clone, derive_more::Debug)]
#[debug("<key>")]
pub struct Key(Arc<Hmac<Sha1>>);

impl Key {
    pub fn random_bytes() -> [u8; 32] {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).expect("the operating system gives random numbers");
        bytes
    }

    pub fn new(bytes: &[u8]) -> Self {
        Self(Hmac::new_from_slice(bytes).expect("HMAC takes a key of any length").into())
    }

    pub fn digest(&self, parts: &[&[u8]]) -> Digest {
        let mut mac = Hmac::clone(&self.0);
        for part in parts {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part);
        }
        Digest::leading(&mac.finalize().into_bytes())
    }

    /// Tells keys apart without revealing them.
    pub fn id(&self) -> Digest {
        self.digest(&[b"key"])
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match u64::from_str_radix(text, 16) {
            Ok(bits) if text.len() == 16 => Ok(Self(bits)),
            _ => Err("not a digest"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depends_on_the_key_and_on_where_the_parts_divide() {
        let key = Key::new(b"one");
        assert_ne!(key.digest(&[b"ab", b"c"]), key.digest(&[b"a", b"bc"]));
        assert_ne!(key.digest(&[b"a"]), Key::new(b"two").digest(&[b"a"]));
    }
}
