//! Keyed hashes of source data. Without the key, a digest allows no guessing of a Secret's value.

use std::{collections::BTreeMap, fmt};

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha1::Sha1;

/// Named in the ledger, so that another scheme is never compared with this one.
pub const SCHEME: &str = "hmac-sha1-64";

/// The first 64 bits of an HMAC: digests are only ever compared with their own predecessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u64);

/// By key of the source.
pub type Digests = BTreeMap<Box<str>, Digest>;

#[derive(Clone)]
pub struct Key(Hmac<Sha1>);

impl Key {
    pub fn random_bytes() -> [u8; 32] {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).expect("the operating system gives random numbers");
        bytes
    }

    pub fn new(bytes: &[u8]) -> Self {
        Self(Hmac::new_from_slice(bytes).expect("HMAC takes a key of any length"))
    }

    pub fn digest(&self, parts: &[&[u8]]) -> Digest {
        let mut mac = self.0.clone();
        for part in parts {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part);
        }
        Digest(leading_bits(&mac.finalize().into_bytes()))
    }

    /// Tells keys apart without revealing them.
    pub fn id(&self) -> Digest {
        self.digest(&[b"key"])
    }
}

pub(super) fn leading_bits(hash: &[u8]) -> u64 {
    hash.iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<key>")
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{:016x}", digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).ok().filter(|_| text.len() == 16).map(Self).ok_or("not a digest")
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
