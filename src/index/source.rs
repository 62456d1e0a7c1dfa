//! A source's data, which is read on demand, hashed and dropped.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    certificate::{CERTIFICATE_KEY, Certificate},
    sources::Source,
    wire::Metadata,
    writers::Writers,
};
use crate::{
    config::{
        annotation::{RELEASE, REVISION},
        settings::Certificates,
    },
    model::{Digest, Digests, Key},
};

const CSI_MANAGED: &str = "secrets-store.csi.k8s.io/managed";

/// One state of a source's data. An edit of its metadata leaves it equal.
#[derive(Clone, Debug, Default)]
pub struct DataVersion {
    /// `None` where it is not known.
    pub uid: Option<Digest>,
    pub immutable: bool,
    /// The Secrets Store CSI driver made it.
    pub synced: bool,
    pub digests: Digests,
    /// The resource version at which the source was last seen to hold exactly this data; else zero.
    pub resource_version: u64,
    pub created: Timestamp,
    /// The API server's date of the last write of any key.
    pub written: Option<Timestamp>,
    /// When its certificate expires, if it is a TLS Secret.
    pub expires: Option<Timestamp>,
}

/// What a read of a source gives.
#[derive(Clone, Debug)]
pub struct Content {
    pub data_version: Arc<DataVersion>,
    /// Names this state of the source, release annotation included, for counting the reloads that failed on it.
    pub fingerprint: Digest,
    pub revision: Option<Box<str>>,
    /// The annotation with which a person lets a change go.
    pub release: Option<Box<str>>,
    /// Every value is empty.
    pub is_blank: bool,
    /// The resource version at which this data was first read.
    pub changed: u64,
    /// The API server's date of the last write of anything, its metadata included.
    pub touched: Option<Timestamp>,
    pub certificate: Option<Certificate>,
    /// This read may have skipped writes after this resource version, or this date of the API server.
    pub skipped_since: Option<(u64, Option<Timestamp>)>,
    /// `None` where the ledger stands in for a read.
    writers: Option<Writers>,
}

impl DataVersion {
    pub fn of(digests: Digests) -> Self {
        Self { digests, ..Self::default() }
    }

    pub fn id(&self) -> (Digest, Option<Digest>, bool) {
        (self.digests.id, self.uid, self.immutable)
    }

    /// Whether it says all that a read would.
    pub fn suffices(&self, mode: Certificates) -> bool {
        let is_known = match mode {
            Certificates::Off => self.expires.is_none(),
            Certificates::Report => self.expires.is_some(),
            Certificates::Guard => false,
        };
        is_known || self.digests.get(CERTIFICATE_KEY).is_none()
    }

    /// Whether the source was deleted and created again in between.
    pub fn replaces(&self, earlier: &Self) -> bool {
        earlier.uid.is_some() && self.uid != earlier.uid
    }
}

impl PartialEq for DataVersion {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

/// Of one key, whose value is as the API server gives it in `field`.
pub(super) fn digest_of(key: &Key, field: &str, name: &str, value: &str) -> Digest {
    key.digest(&[field.as_bytes(), name.as_bytes(), value.as_bytes()])
}

impl Content {
    /// A failure says no more than that, since a parser's message can quote a Secret's value.
    pub fn read(json: &[u8], key: &Key) -> Option<Self> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Whole<'a> {
            metadata: Metadata,
            immutable: Option<bool>,
            #[serde(borrow)]
            data: Option<BTreeMap<Box<str>, Option<Text<'a>>>>,
            #[serde(borrow)]
            binary_data: Option<BTreeMap<Box<str>, Option<Text<'a>>>>,
        }
        let Whole { metadata, immutable, data, binary_data } = serde_json::from_slice(json).ok()?;
        let fields = [("data", data), ("binaryData", binary_data)].into_iter();
        let digests = fields.flat_map(|(field, values)| {
            values.into_iter().flatten().map(move |(name, value)| {
                let value = value.as_ref().map_or("", |text| &text.0);
                let digest = digest_of(key, field, &name, value);
                (name, digest)
            })
        });
        let writers = Writers::read(json).ok()?;
        let version = DataVersion {
            uid: Some(Digest::of(&metadata.uid)),
            immutable: immutable == Some(true),
            synced: metadata.labels().get(CSI_MANAGED) == Some("true"),
            digests: digests.collect(),
            resource_version: metadata.version(),
            created: metadata.created(),
            written: writers.last_date(|_| true),
            expires: None,
        };
        Some(Self {
            writers: Some(writers),
            touched: metadata.written(),
            ..Self::annotated(version.into(), |name| metadata.annotation(name), key)
        })
    }

    /// Adds the certificate, from the same answer that [`Self::read`] was given.
    pub fn with_certificate(mut self, json: &[u8], mode: Certificates) -> Self {
        if mode != Certificates::Off && self.data_version.digests.get(CERTIFICATE_KEY).is_some() {
            self.certificate = Certificate::read(json, mode);
            Arc::make_mut(&mut self.data_version).expires = self.certificate.and_then(Certificate::expires);
        }
        self
    }

    /// Without a read: from a version that the source is known to hold, and its metadata.
    pub fn of(version: Arc<DataVersion>, source: Option<&Source>, key: &Key) -> Self {
        Self::annotated(version, |name| source?.annotations.get(name), key)
    }

    fn annotated<'a>(version: Arc<DataVersion>, annotation: impl Fn(&str) -> Option<&'a str>, key: &Key) -> Self {
        let all: String = version.digests.iter().map(|(_, digest)| digest.to_string()).collect();
        let is_blank = version.digests.iter().all(|(name, its)| its == key.digest(&[b"data", name.as_bytes(), b""]));
        Self {
            fingerprint: key.digest(&[all.as_bytes(), annotation(RELEASE).unwrap_or_default().as_bytes()]),
            revision: annotation(REVISION).map(Into::into),
            release: annotation(RELEASE).map(Into::into),
            is_blank,
            changed: version.resource_version,
            touched: None,
            certificate: None,
            skipped_since: None,
            writers: None,
            data_version: version,
        }
    }

    /// The API server's date of the last write of these keys. A removed key leaves none.
    pub fn date_of(&self, keys: &[&str]) -> Option<Timestamp> {
        let date = |key: &&str| {
            self.data_version.digests.get(key)?;
            self.writers.as_ref().map_or(self.data_version.written, |writers| writers.date_of(key))
        };
        keys.iter().map(date).collect::<Option<Vec<Timestamp>>>()?.into_iter().max()
    }

    /// `keys` must be sorted.
    pub fn writer_of(&self, keys: &[&str]) -> Option<&str> {
        self.writers.as_ref()?.last_of(keys)
    }

    pub fn last_writer(&self) -> Option<&str> {
        self.writers.as_ref()?.last()
    }
}
