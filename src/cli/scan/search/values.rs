//! The values in a source or a spec, unpacked. Pure.

use std::{borrow::Cow, collections::BTreeMap, io::Read};

use base64::prelude::*;
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::matcher::ValueMatcher;
use crate::model::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef};

const MOST_UNPACKED: usize = 32 * 1024 * 1024;
const MOST_LAYERS: usize = 4;
const GZIP: &[u8] = b"\x1f\x8b\x08";
const GZIP_IN_BASE64: &[u8] = b"H4sI";
/// This annotation repeats an earlier spec, and no pod reads it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    name: String,
    #[serde(default)]
    namespace: String,
    resource_version: String,
    #[serde(default, borrow)]
    labels: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default, borrow)]
    annotations: BTreeMap<Text<'a>, &'a RawValue>,
}

/// A whole Secret or ConfigMap.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WholeSource<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(default, borrow)]
    data: BTreeMap<String, Option<Text<'a>>>,
    #[serde(default, borrow)]
    binary_data: BTreeMap<String, Option<Text<'a>>>,
}

/// A pod, a workload or an owner.
#[derive(Deserialize)]
pub struct WholeObject<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

impl WholeSource<'_> {
    pub fn key(&self, kind: SourceKind) -> SourceKey {
        SourceRef::new(kind, &self.metadata.name).within(&self.metadata.namespace.as_str().into())
    }

    pub fn version(&self) -> Option<u64> {
        self.metadata.resource_version.parse().ok()
    }

    /// Helm keeps every earlier value there, and no pod reads it.
    pub fn is_helm_release(&self) -> bool {
        let owner = self.metadata.labels.get(&Text("owner".into()));
        self.metadata.name.starts_with("sh.helm.release.v1.") && owner.is_some_and(|owner| owner.0 == "helm")
    }

    /// Each key with its value, as a pod gets it.
    pub fn values(&self, kind: SourceKind) -> impl Iterator<Item = (&str, Cow<'_, [u8]>)> {
        let fields = [(&self.data, kind == SourceKind::Secret), (&self.binary_data, true)];
        fields.into_iter().flat_map(|(values, is_base64)| {
            values.iter().map(move |(key, value)| {
                let text = value.as_ref().map_or("", |text| &text.0).as_bytes();
                let decoded = if is_base64 { engine().decode(text).ok() } else { None };
                (key.as_str(), decoded.map_or(Cow::Borrowed(text), Cow::Owned))
            })
        })
    }
}

impl WholeObject<'_> {
    pub fn key(&self, kind: &GroupKind) -> ObjectKey {
        ObjectKey::new(kind, &self.metadata.namespace, &self.metadata.name)
    }

    /// Whether it is a pod or a Job that will never run again.
    pub fn has_ended(&self, kind: &str) -> bool {
        let is_end = |condition: &Value| {
            matches!(condition["type"].as_str(), Some("Complete" | "Failed")) && condition["status"] == "True"
        };
        let status = parsed(self.status);
        match kind {
            "Pod" => matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")),
            "Job" => status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(is_end)),
            _ => false,
        }
    }

    /// Annotations count too, since a pod can mount its own.
    pub fn holds(&self, matcher: &ValueMatcher) -> bool {
        let annotations = self.metadata.annotations.iter().filter(|(key, _)| key.0 != LAST_APPLIED);
        annotations.map(|(_, value)| *value).chain(self.spec).any(|json| matcher.is_in(json.get().as_bytes()))
    }

    /// Whether its spec has what looks like a reference to this source.
    pub fn refers_to(&self, source: &SourceRef) -> bool {
        refers_to(&parsed(self.spec), "", source)
    }
}

fn parsed(json: Option<&RawValue>) -> Value {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

/// Every byte of every Secret is decoded, and vector instructions do that ten times faster.
fn engine() -> impl Engine {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    return base64::engine::Simd::standard(Default::default());
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    return BASE64_STANDARD;
}

/// A reference is the name in a field such as `secretName`, in `name` below such a field, or in `name` beside `key`.
fn refers_to(value: &Value, field: &str, source: &SourceRef) -> bool {
    let is_for_the_kind = || field.to_lowercase().contains(&source.kind.as_str().to_lowercase());
    match value {
        Value::String(text) => **text == *source.name && is_for_the_kind(),
        Value::Array(items) => items.iter().any(|item| refers_to(item, field, source)),
        Value::Object(fields) => {
            value["name"] == *source.name && (fields.contains_key("key") || is_for_the_kind())
                || fields.iter().any(|(field, value)| refers_to(value, field, source))
        }
        _ => false,
    }
}

/// Takes off the gzip, and the base64 around it, in which operators store large files. The error says why it cannot.
pub fn unpacked(mut value: Cow<'_, [u8]>) -> Result<Cow<'_, [u8]>, String> {
    for _ in 0..=MOST_LAYERS {
        if value.starts_with(GZIP) {
            let mut inner = Vec::new();
            let mut reader = MultiGzDecoder::new(&value[..]).take(MOST_UNPACKED as u64 + 1);
            reader.read_to_end(&mut inner).map_err(|_| "its gzip is damaged")?;
            if inner.len() > MOST_UNPACKED {
                return Err(format!("its gzip unpacks to more than {} MiB", MOST_UNPACKED >> 20));
            }
            value = inner.into();
        } else if value.starts_with(GZIP_IN_BASE64)
            && let Ok(inner) =
                BASE64_STANDARD.decode(Vec::from_iter(value.iter().copied().filter(|byte| !byte.is_ascii_whitespace())))
        {
            value = inner.into();
        } else {
            return Ok(value);
        }
    }
    Err(format!("it has more than {MOST_LAYERS} layers of gzip and base64"))
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, read::GzEncoder};
    use serde_json::json;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    #[test]
    fn gzip_is_unpacked_up_to_a_limit() {
        let packed = gzip(b"text");
        let in_base64 = format!("{}\n", BASE64_STANDARD.encode(&packed));
        for value in [&b"text"[..], &packed, in_base64.as_bytes(), &gzip(&packed), &[gzip(b"te"), gzip(b"xt")].concat()]
        {
            assert_eq!(unpacked(value.into()).as_deref(), Ok(&b"text"[..]));
        }
        let (large, deep) = (gzip(&vec![0; 1 << 20]).repeat(33), (0..MOST_LAYERS).fold(gzip(b""), |it, _| gzip(&it)));
        for (value, words) in [(&packed[..15], "damaged"), (&large, "32 MiB"), (&deep, "layers")] {
            assert!(unpacked(value.into()).unwrap_err().contains(words), "{words}");
        }
    }

    #[test]
    fn a_reference_is_told_from_another_use_of_the_name() {
        for (spec, expected) in [
            (json!({"remoteWrite": [{"basicAuth": {"password": {"name": "db", "key": "password"}}}]}), true),
            (json!({"superuserSecret": {"name": "db"}}), true),
            (json!({"secrets": ["db"]}), true),
            (json!({"database": "db", "containers": [{"name": "db"}], "configMaps": ["db"]}), false),
        ] {
            assert_eq!(refers_to(&spec, "", &SourceRef::new(SourceKind::Secret, "db")), expected, "{spec}");
        }
    }
}
