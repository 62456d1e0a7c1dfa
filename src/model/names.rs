//! How objects are named.

use std::{fmt, str::FromStr, sync::Arc};

use derive_more::{Deref, Display};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A kind with its API group: kind names alone collide (`Service`, `Cluster`).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKind {
    pub group: Arc<str>,
    pub kind: Arc<str>,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    /// From the `apiVersion` and `kind` of an object or a reference.
    pub fn of(api_version: &str, kind: &str) -> Self {
        Self::new(api_version.rsplit_once('/').map_or("", |(group, _)| group), kind)
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.group {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// A workload or an owner. Many indexes hold it, and all share one copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deref, Serialize, Deserialize)]
#[deref(forward)]
pub struct ObjectKey(Arc<ObjectName>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    #[serde(flatten)]
    pub kind: GroupKind,
    pub name: Arc<str>,
}

impl ObjectKey {
    pub fn new(kind: &GroupKind, namespace: &str, name: &str) -> Self {
        Self(Arc::new(ObjectName { namespace: namespace.into(), kind: kind.clone(), name: name.into() }))
    }

    /// `Kind/name`, for where the namespace is known.
    pub fn short(&self) -> String {
        format!("{}/{}", self.kind.kind, self.name)
    }

    /// `kind/name`, as one types it in a command.
    pub fn typed(&self) -> String {
        format!("{}/{}", self.kind.kind.to_lowercase(), self.name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.kind, self.name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    ConfigMap,
    Secret,
    SecretProviderClass,
}

impl SourceKind {
    pub const ALL: [Self; 3] = [Self::ConfigMap, Self::Secret, Self::SecretProviderClass];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
            Self::SecretProviderClass => "SecretProviderClass",
        }
    }

    pub fn group_kind(self) -> GroupKind {
        let group = match self {
            Self::ConfigMap | Self::Secret => "",
            Self::SecretProviderClass => "secrets-store.csi.x-k8s.io",
        };
        GroupKind::new(group, self.as_str())
    }

    /// The core API's resource that the data is read from. `None` for a kind that only says where data comes from.
    pub fn data_resource(self) -> Option<&'static str> {
        match self {
            Self::ConfigMap => Some("configmaps"),
            Self::Secret => Some("secrets"),
            Self::SecretProviderClass => None,
        }
    }

    /// Whether the object holds its data itself, in keys that have digests and dates.
    pub fn holds_data(self) -> bool {
        self.data_resource().is_some()
    }

    /// Whether its changes show only as rotations, in what the CSI driver reports of each pod's mount.
    pub fn is_rotated(self) -> bool {
        match self {
            Self::ConfigMap | Self::Secret => false,
            Self::SecretProviderClass => true,
        }
    }
}

/// A source as a workload names it. Stored as `Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, SerializeDisplay, DeserializeFromStr)]
#[display("{kind}/{name}")]
pub struct SourceRef {
    pub kind: SourceKind,
    /// `NAMESPACE/NAME` for a shared source.
    pub name: Arc<str>,
    home: Home,
}

/// Where a source lives. Whatever a pod spec names is `Local`, however it is spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Home {
    Local,
    Shared,
}

impl SourceRef {
    /// A source in the workload's own namespace.
    pub fn new(kind: SourceKind, name: &str) -> Self {
        Self { kind, name: name.into(), home: Home::Local }
    }

    /// From `NAME` or `NAMESPACE/NAME`, as a person types it or we have stored it.
    pub fn spelt(kind: SourceKind, name: &str) -> Self {
        let home = if split_shared_name(name).is_some() { Home::Shared } else { Home::Local };
        Self { kind, name: name.into(), home }
    }

    /// The source that a workload of this namespace means by it.
    pub fn within(&self, namespace: &Arc<str>) -> SourceKey {
        match (self.home, self.name.split_once('/')) {
            (Home::Shared, Some((other, name))) => {
                SourceKey { namespace: other.into(), source: Self::new(self.kind, name) }
            }
            _ => SourceKey { namespace: namespace.clone(), source: self.clone() },
        }
    }

    /// For where a source stands beside workloads and owners.
    pub fn as_object(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(&self.kind.group_kind(), namespace, &self.name)
    }

    /// Whether it is in another namespace. Such a source is only a trigger: nothing about its data may be shown.
    pub fn is_foreign(&self) -> bool {
        self.home == Home::Shared
    }
}

pub fn is_annotation_key(key: &str) -> bool {
    let is_part = |part: &str, limit: usize| {
        part.len() <= limit
            && part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.ends_with(|c: char| c.is_ascii_alphanumeric())
            && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    key.split_once('/').map_or_else(|| is_part(key, 63), |(prefix, name)| is_part(prefix, 253) && is_part(name, 63))
}

/// The two names in `NAMESPACE/NAME`. `None` for any other text, such as a pattern that happens to hold a slash.
pub fn split_shared_name(text: &str) -> Option<(&str, &str)> {
    let is_name = |text: &str| {
        (1..=253).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte))
    };
    text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name))
}

impl FromStr for SourceRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').unwrap_or_default();
        let kind = SourceKind::ALL.into_iter().find(|known| known.as_str() == kind);
        kind.map(|kind| Self::spelt(kind, name)).ok_or_else(|| format!("{text:?} names no source"))
    }
}

/// A source anywhere in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{} {namespace}/{}", source.kind, source.name)]
pub struct SourceKey {
    pub namespace: Arc<str>,
    pub source: SourceRef,
}

impl SourceKey {
    /// How a workload of this namespace names it.
    pub fn seen_from(&self, namespace: &str) -> SourceRef {
        if *self.namespace == *namespace {
            return self.source.clone();
        }
        let name = format!("{}/{}", self.namespace, self.source.name).into();
        SourceRef { kind: self.source.kind, name, home: Home::Shared }
    }
}
