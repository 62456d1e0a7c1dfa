//! One revision of a Helm release, cut down to keyed hashes. The Secret that holds it is read, hashed and dropped.

use std::{
    collections::BTreeMap,
    io::{BufReader, Read},
};

use base64::prelude::*;
use flate2::read::GzDecoder;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

use super::{source::digest_of, wire::Metadata};
use crate::model::{Digest, Digests, GroupKind, Key, ObjectKey, SourceKind, SourceRef};

/// Of one revision, which also holds the chart.
const MOST_UNPACKED: u64 = 16 * 1024 * 1024;
/// Only a document that mentions one of these kinds is parsed.
const KINDS: [&str; 5] = ["ConfigMap", "Secret", "Deployment", "StatefulSet", "DaemonSet"];

#[derive(Clone, Debug, Default)]
pub struct HelmRevision {
    pub number: u64,
    pub status: HelmStatus,
    /// The API server's date of its record's creation, which comes before Helm applies anything.
    pub began: Timestamp,
    /// The API server's date of the last change of its status.
    pub updated: Timestamp,
    pub sources: BTreeMap<SourceRef, Digests>,
    /// A hash of each workload's pod template.
    pub templates: BTreeMap<ObjectKey, Digest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HelmStatus {
    Deployed,
    Superseded,
    /// The revision is pending or has failed, so any part of it may have been applied.
    #[default]
    Partial,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManifestObject {
    api_version: String,
    kind: String,
    metadata: Name,
    data: Option<BTreeMap<String, Option<String>>>,
    string_data: Option<BTreeMap<String, Option<String>>>,
    binary_data: Option<BTreeMap<String, Option<String>>>,
    spec: Option<Spec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Name {
    name: String,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Value,
}

impl HelmRevision {
    /// Reads Helm's Secret or ConfigMap, and keeps what its manifest puts into `namespace`. A failure says no more than
    /// that, since a parser's message can quote a Secret's value.
    pub fn read(json: &[u8], kind: SourceKind, namespace: &str, key: &Key) -> Option<Self> {
        #[derive(Deserialize)]
        struct Stored {
            metadata: Metadata,
            data: BTreeMap<String, String>,
        }
        #[derive(Deserialize)]
        struct Release {
            namespace: String,
            manifest: String,
        }
        let Stored { metadata, mut data } = serde_json::from_slice(json).ok()?;
        let mut packed = BASE64_STANDARD.decode(data.remove("release")?).ok()?;
        if kind == SourceKind::Secret {
            packed = BASE64_STANDARD.decode(packed).ok()?;
        }
        let unpacked = BufReader::new(GzDecoder::new(&packed[..]).take(MOST_UNPACKED));
        let release: Release = serde_json::from_reader(unpacked).ok()?;
        let labels = metadata.labels();
        let mut revision = Self {
            number: labels.get("version")?.parse().ok()?,
            status: match labels.get("status")? {
                "deployed" => HelmStatus::Deployed,
                "superseded" => HelmStatus::Superseded,
                _ => HelmStatus::Partial,
            },
            began: metadata.created(),
            updated: metadata.written()?.max(metadata.created()),
            ..Self::default()
        };
        // Helm joins the documents in this way. One that cannot be parsed costs no other.
        for text in release.manifest.split_inclusive("\n---\n").filter(|text| KINDS.iter().any(|it| text.contains(it)))
        {
            // Many charts repeat a label, and Helm takes the last.
            let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
            let text = text.strip_suffix("---\n").unwrap_or(text);
            if let Ok(document) = serde_saphyr::from_str_with_options::<ManifestObject>(text, options)
                && document.metadata.namespace.as_deref().unwrap_or(&release.namespace) == namespace
            {
                revision.add(document, namespace, key);
            }
        }
        Some(revision)
    }

    fn add(&mut self, document: ManifestObject, namespace: &str, key: &Key) {
        let ManifestObject { api_version, kind, metadata: Name { name, .. }, data, string_data, binary_data, spec } =
            document;
        let kind = GroupKind::of(&api_version, &kind);
        let Some(kind) = SourceKind::ALL.into_iter().find(|it| it.holds_data() && it.group_kind() == kind) else {
            if &*kind.group == "apps"
                && let Some(Spec { template }) = spec
            {
                let hash = key.digest(&[template.to_string().as_bytes()]);
                self.templates.insert(ObjectKey::new(&kind, namespace, &name), hash);
            }
            return;
        };
        // Each value is brought into the form in which the API server gives it back.
        let as_it_is: fn(String) -> String = |text| text;
        let unwrapped: fn(String) -> String = |base64| base64.replace(['\r', '\n'], "");
        let encoded: fn(String) -> String = |text| BASE64_STANDARD.encode(text);
        let fields = match kind {
            SourceKind::Secret => [("data", data, unwrapped), ("data", string_data, encoded)],
            _ => [("data", data, as_it_is), ("binaryData", binary_data, unwrapped)],
        };
        let mut digests = BTreeMap::new();
        for (field, values, as_served) in fields {
            for (name, value) in values.into_iter().flatten() {
                let digest = digest_of(key, field, &name, &as_served(value.unwrap_or_default()));
                digests.insert(name, digest);
            }
        }
        self.sources.insert(SourceRef::new(kind, &name), digests.into_iter().collect());
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, read::GzEncoder};
    use serde_json::json;

    use super::*;
    use crate::index::Content;

    const MANIFEST: &str = "---
# Source: app/templates/secret.yaml
apiVersion: v1
kind: Secret
metadata:
  name: db
  labels: {a: b, a: c}
data:
  user: |
    YX
    Bw
  password: b2xk
stringData:
  password: new
---
kind: ConfigMap
metadata: [
---
apiVersion: v1
kind: ConfigMap
metadata: {name: app, namespace: shop}
data:
  file: |
    ---
    port: 80
---
apiVersion: v1
kind: Secret
metadata: {name: private, namespace: other}
";

    fn read(manifest: &str) -> Option<HelmRevision> {
        let (release, mut packed) = (json!({"namespace": "shop", "manifest": manifest}).to_string(), Vec::new());
        GzEncoder::new(release.as_bytes(), Compression::fast()).read_to_end(&mut packed).unwrap();
        let stored = json!({
            "metadata": {"labels": {"version": "2", "status": "deployed"}, "managedFields": [{"time": Timestamp::UNIX_EPOCH}]},
            "data": {"release": BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed))},
        });
        HelmRevision::read(stored.to_string().as_bytes(), SourceKind::Secret, "shop", &Key::new(b"key"))
    }

    #[test]
    fn a_manifest_gives_the_digests_that_its_objects_have_in_the_cluster() {
        let served = |data: Value| {
            let json = json!({"metadata": {}, "data": data}).to_string();
            Content::read(json.as_bytes(), &Key::new(b"key")).unwrap().data_version.digests.clone()
        };
        let expected = [
            ("ConfigMap/app".parse().unwrap(), served(json!({"file": "---\nport: 80\n"}))),
            ("Secret/db".parse().unwrap(), served(json!({"user": "YXBw", "password": "bmV3"}))),
        ];
        assert_eq!(read(MANIFEST).unwrap().sources, expected.into());
    }

    #[test]
    fn a_release_past_the_limit_is_not_read() {
        assert!(read(&" ".repeat(MOST_UNPACKED as usize)).is_none());
    }
}
