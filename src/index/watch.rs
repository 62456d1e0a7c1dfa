//! What is watched, how its objects are read, and how well the watch is doing.

use std::{fmt, sync::Arc};

use jiff::Timestamp;

use super::{
    application::{Application, GitOps},
    object::Object,
    rotation::{MountReport, synced_secrets},
    sources::Source,
    wire::Headed,
};
use crate::{
    config::{annotation::Annotations, mapping::Mapping, settings::AnnotationKeys},
    model::{GroupKind, Labels, ObjectKey, SourceKey, SourceKind, SourceRef},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId {
    pub kind: GroupKind,
    /// `None` for the whole cluster.
    pub namespace: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WatchRole {
    Source(SourceKind),
    Mounts,
    Namespaces,
    /// Argo CD's Applications, or Flux's HelmReleases.
    Applications(GitOps),
    Mapped(Arc<Mapping>),
    /// An owner that may carry annotations, or lead to a mapped one.
    Unmapped,
}

#[derive(Debug)]
pub enum WatchItem {
    Source(SourceKey, Source),
    Object(Object),
    Mount(MountReport),
    Application(Application),
    Namespace(Arc<str>, Namespace),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    pub uid: Box<str>,
    pub labels: Labels,
    pub annotations: Annotations,
}

#[derive(Debug)]
pub enum WatchEvent<T = WatchItem> {
    /// What is not applied again before `Listed` has been deleted.
    Listing,
    Applied(T),
    Deleted(T),
    Listed,
    /// The cluster does not serve this kind.
    Absent,
    Failed(WatchFailure),
    /// The watch runs again after a failure, and has missed nothing.
    Resumed,
    /// The last list followed a restore of etcd, after which a resource version can come again with other data.
    Rewound,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchFailure {
    pub forbidden: bool,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct WatchHealth {
    /// A list has completed, so what is not in the index did not exist when the watch last worked.
    pub listed: bool,
    pub failure: Option<WatchFailure>,
    /// The epoch in which the list under way began.
    pub(super) listing: Option<u32>,
    /// The watch has shown every write up to this resource version.
    pub version: u64,
    /// The highest one in the list under way.
    listed_version: u64,
}

impl WatchItem {
    pub fn version(&self) -> u64 {
        match self {
            Self::Source(_, source) => source.version,
            Self::Object(object) => object.seen.version,
            Self::Mount(report) => report.version,
            Self::Application(application) => application.version,
            Self::Namespace(..) => 0,
        }
    }
}

impl WatchHealth {
    pub(super) fn follow(&mut self, event: &WatchEvent) {
        match event {
            WatchEvent::Listing => self.listed_version = 0,
            WatchEvent::Applied(item) if self.is_listing() => {
                self.listed_version = self.listed_version.max(item.version());
            }
            WatchEvent::Applied(item) | WatchEvent::Deleted(item) => self.version = item.version(),
            WatchEvent::Listed => self.version = self.listed_version,
            WatchEvent::Absent | WatchEvent::Failed(_) | WatchEvent::Resumed | WatchEvent::Rewound => {}
        }
    }

    pub fn is_listing(&self) -> bool {
        self.listing.is_some()
    }

    pub fn is_up(&self) -> bool {
        self.listed && self.failure.is_none()
    }

    pub fn is_forbidden(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.forbidden)
    }

    /// Whether the watch's first attempt has ended, one way or the other.
    pub fn is_settled(&self) -> bool {
        self.listed || self.failure.is_some()
    }
}

impl WatchId {
    /// An Application is rarely in the namespace that it deploys to.
    pub fn applications(tool: GitOps) -> Self {
        Self { kind: tool.kind(), namespace: None }
    }

    pub fn covers(&self, object: &ObjectKey) -> bool {
        self.kind == object.kind && self.namespace.as_ref().is_none_or(|namespace| *namespace == object.namespace)
    }
}

impl fmt::Display for WatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} in namespace {namespace}", self.kind),
            None => write!(f, "{}", self.kind),
        }
    }
}

impl WatchRole {
    pub fn is_metadata_only(&self) -> bool {
        match self {
            Self::Source(kind) => kind.holds_data(),
            other => matches!(other, Self::Namespaces | Self::Unmapped),
        }
    }

    pub fn is_workload(&self) -> bool {
        matches!(self, Self::Mapped(mapping) if mapping.workload().is_some())
    }

    pub fn read(
        &self,
        kind: &GroupKind,
        json: &[u8],
        keys: &AnnotationKeys,
        now: Timestamp,
    ) -> serde_json::Result<WatchItem> {
        let object =
            |mapping| Object::read(kind, mapping, &serde_json::from_slice(json)?, keys, now).map(WatchItem::Object);
        let metadata = || serde_json::from_slice::<Headed>(json).map(|headed| headed.metadata);
        match self {
            Self::Mapped(mapping) => object(Some(mapping)),
            Self::Unmapped => object(None),
            Self::Mounts => MountReport::read(json).map(WatchItem::Mount),
            Self::Applications(tool) => Application::read(*tool, json).map(WatchItem::Application),
            Self::Source(kind) => metadata().map(|metadata| {
                let key = SourceRef::new(*kind, &metadata.name).within(&metadata.namespace.as_str().into());
                let is_class = *kind == SourceKind::SecretProviderClass;
                let syncs = if is_class { synced_secrets(json) } else { [].into() };
                WatchItem::Source(key, Source::read(&metadata, keys, syncs))
            }),
            Self::Namespaces => metadata().map(|metadata| {
                let annotations = Annotations::keep(metadata.annotations(), keys);
                let namespace = Namespace { uid: metadata.uid.as_str().into(), labels: metadata.labels(), annotations };
                WatchItem::Namespace(metadata.name.into(), namespace)
            }),
        }
    }
}
