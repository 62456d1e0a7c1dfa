//! A source's metadata, which is watched, and its data, which is read on demand, hashed and dropped.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;

use super::{Metadata, OwnerRef};
use crate::{
    annotation::{Annotations, RELEASE, REVISION},
    ledger::{Digest, Digests, Key},
    model::{Labels, Moment},
    settings::AnnotationKeys,
};

/// Kept for every source in the cluster, so it is small.
#[derive(Clone, Debug)]
pub struct Source {
    pub seen: Moment,
    /// Its latest write was found by a list, so `seen` does not date it.
    pub missed: bool,
    /// `None` for the many that have none of ours.
    pub annotations: Option<Box<Annotations>>,
    pub labels: Labels,
    pub owners: Box<[OwnerRef]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub digests: Arc<Digests>,
    /// Names this state of the source, release annotation included, for counting the reloads that failed on it.
    pub fingerprint: Digest,
    /// No earlier than the last change of its data.
    pub changed: Moment,
    pub missed: bool,
    pub created: Timestamp,
    /// The API server's date of the last write of data, in whole seconds. Removing a key does not advance it.
    pub written: Option<Timestamp>,
    pub writer: Option<Box<str>>,
    pub revision: Option<Box<str>>,
}

impl Source {
    /// Reloader takes only the exact word for `match` and `ignore`.
    pub fn is_marked(&self, key: &str) -> bool {
        self.annotations.as_ref().is_some_and(|annotations| annotations.get(key) == Some("true"))
    }

    pub fn read(metadata: &Metadata, keys: &AnnotationKeys, now: Timestamp) -> Self {
        Self {
            seen: Moment { at: now, version: metadata.version() },
            missed: false,
            annotations: Some(Annotations::keep(metadata.annotations(), keys))
                .filter(|kept| kept.iter().next().is_some())
                .map(Box::new),
            labels: metadata.labels(),
            owners: metadata.owners(),
        }
    }
}

impl Content {
    /// A failure says no more than that, since a parser's message can quote a Secret's value.
    pub fn read(json: &[u8], key: &Key, now: Timestamp) -> Option<Self> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Whole<'a> {
            metadata: Metadata,
            #[serde(borrow)]
            data: Option<BTreeMap<Box<str>, Option<Text<'a>>>>,
            #[serde(borrow)]
            binary_data: Option<BTreeMap<Box<str>, Option<Text<'a>>>>,
        }
        let Whole { metadata, data, binary_data } = serde_json::from_slice(json).ok()?;
        let fields = [("data", data), ("binaryData", binary_data)].into_iter();
        let digests = fields.flat_map(|(field, values)| {
            values.into_iter().flatten().map(move |(name, value)| {
                let value = value.as_ref().map_or("", |text| &text.0);
                let digest = key.digest(&[field.as_bytes(), name.as_bytes(), value.as_bytes()]);
                (name, digest)
            })
        });
        let writer = metadata.last_writer(&["f:data", "f:binaryData", "f:stringData"]);
        let changed = Moment { at: now, version: metadata.version() };
        Some(Self {
            created: metadata.created(),
            // A restore from backup brings old dates to a new object.
            written: writer.and_then(|writer| writer.time).map(|time| time.max(metadata.created())),
            writer: writer.map(|writer| writer.manager.as_str().into()),
            revision: metadata.annotation(REVISION).map(Into::into),
            ..Self::of(digests.collect(), metadata.annotation(RELEASE).unwrap_or_default(), key, changed)
        })
    }

    pub fn of(digests: Digests, release: &str, key: &Key, changed: Moment) -> Self {
        let all: String = digests.values().map(|digest| String::from(*digest)).collect();
        Self {
            fingerprint: key.digest(&[all.as_bytes(), release.as_bytes()]),
            digests: Arc::new(digests),
            changed,
            missed: false,
            created: Timestamp::UNIX_EPOCH,
            written: None,
            writer: None,
            revision: None,
        }
    }
}
