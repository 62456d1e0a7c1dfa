//! From the stored objects, in any format, to entries.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    entry::{Data, Entry},
    format1,
    format2::{self, FORMAT, SCHEME},
    layout::Layout,
    part::{Part, Prefix},
};
use crate::model::{Digest, Digests, ObjectKey};

#[derive(Debug, thiserror::Error)]
#[error("is in ledger format {format}, and this version reads only up to {FORMAT}")]
pub struct NewerFormat {
    pub part: Part,
    pub format: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Missing,
    Corrupt,
    /// Some of its entries cannot be read, and the others can.
    Entries,
    /// The shard's digests cannot be compared. Its waiting changes and reloads go on.
    OtherKey,
}

#[derive(Default)]
pub(super) struct Opened {
    pub entries: Vec<(ObjectKey, Entry)>,
    pub layout: Layout,
    pub damage: Vec<(Part, Damage)>,
    apart: BTreeMap<Digest, Digests>,
    shared: format1::Shared,
}

#[derive(Deserialize)]
struct Header {
    format: u64,
    key: Option<Digest>,
    digest: Option<String>,
}

/// The format of an object that a later version wrote.
pub fn newer_format(text: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Format {
        format: u64,
    }
    serde_json::from_str::<Format>(text).ok().map(|header| header.format).filter(|format| *format > FORMAT)
}

pub(super) fn open(key: Digest, stored: &BTreeMap<Part, String>) -> Result<Opened, NewerFormat> {
    let mut opened = Opened::default();
    for (part, text) in stored {
        if let Some(format) = newer_format(text) {
            return Err(NewerFormat { part: *part, format });
        }
        match *part {
            Part::Shard(prefix) => opened.layout.found_object(prefix),
            Part::Digests(id) => {
                opened.layout.found_digests(id, text.len());
                match format2::decode_digests(text) {
                    Some(digests) if digests.id == id => _ = opened.apart.insert(id, digests),
                    // A damaged object is written again if it comes to be named, and deleted otherwise.
                    _ => opened.layout.mark_unstored(id),
                }
            }
        }
    }
    let mut pending = vec![Prefix::default()];
    while let Some(prefix) = pending.pop() {
        let is_below = |other: &Part| matches!(other, Part::Shard(other) if prefix.contains(*other));
        let result = match (stored.get(&Part::Shard(prefix)), prefix.halves()) {
            (Some(text), _) => opened.load(key, prefix, text),
            (None, Some(halves)) if stored.keys().any(is_below) => {
                pending.extend(halves);
                continue;
            }
            (None, _) => Err(Damage::Missing),
        };
        if let Err(damage) = result {
            opened.layout.found_shard(prefix, None);
            opened.damage.push((Part::Shard(prefix), damage));
        }
    }
    Ok(opened)
}

impl Opened {
    fn load(&mut self, key: Digest, prefix: Prefix, text: &str) -> Result<(), Damage> {
        let header: Header = serde_json::from_str(text).map_err(|_| Damage::Corrupt)?;
        let is_ours = header.key.ok_or(Damage::Corrupt)? == key && header.digest.as_deref() == Some(SCHEME);
        let apart = |id| {
            let damage = (Part::Digests(id), Damage::Missing);
            if is_ours && !self.apart.contains_key(&id) && !self.damage.contains(&damage) {
                self.damage.push(damage);
            }
            self.apart.get(&id).cloned()
        };
        let decoded = match header.format {
            FORMAT => format2::decode(text, apart),
            _ => format1::decode(text, &mut self.shared).map(|entries| (entries, 0)),
        };
        let (mut entries, unreadable) = decoded.map_err(|_| Damage::Corrupt)?;
        if unreadable > 0 {
            self.damage.push((Part::Shard(prefix), Damage::Entries));
        }
        if !is_ours {
            for record in entries.iter_mut().flat_map(|(_, entry)| &mut entry.records) {
                if record.data_version().is_some() {
                    record.data = Data::Unread;
                }
            }
            for (_, entry) in &mut entries {
                entry.forget_transitions();
            }
            self.entries.extend(entries);
            return Err(Damage::OtherKey);
        }
        self.entries.extend(entries);
        self.layout.found_shard(prefix, Some(text.len()));
        if header.format != FORMAT {
            // In place and whole, so each shard is in one format or the other whenever a crash comes.
            self.layout.rewrite(Part::Shard(prefix));
        }
        Ok(())
    }
}
