//! The metadata of every source in the cluster. Most are used by nothing, so each takes as little as it can.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, LazyLock},
};

use super::{
    deploy::Deploy,
    wire::{Metadata, OwnerRef},
};
use crate::{
    annotation::Annotations,
    model::{Labels, SourceKey, SourceKind, SourceRef},
    settings::AnnotationKeys,
};

#[derive(Clone, Debug)]
pub struct Source {
    pub version: u64,
    /// The epoch in which it was last seen.
    epoch: u32,
    /// `None` where all of them are empty.
    details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    pub annotations: Annotations,
    pub labels: Labels,
    pub owners: Box<[OwnerRef]>,
    pub deploy: Option<Box<Deploy>>,
    /// Of a SecretProviderClass: the Secrets that mounting it creates.
    pub syncs: Box<[Box<str>]>,
}

static NO_DETAILS: LazyLock<Details> = LazyLock::new(Details::default);

impl Source {
    pub(super) fn read(metadata: &Metadata, keys: &AnnotationKeys, syncs: Box<[Box<str>]>) -> Self {
        let details = Details {
            annotations: Annotations::keep(metadata.annotations(), keys),
            labels: metadata.labels(),
            owners: metadata.owners(),
            deploy: Deploy::of(metadata),
            syncs,
        };
        Self { version: metadata.version(), epoch: 0, details: (details != *NO_DETAILS).then(|| details.into()) }
    }

    /// Reloader takes only the exact word for `match` and `ignore`.
    pub fn is_marked(&self, key: &str) -> bool {
        self.annotations.get(key) == Some("true")
    }
}

impl Deref for Source {
    type Target = Details;

    fn deref(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NO_DETAILS)
    }
}

/// By namespace.
#[derive(Debug, Default)]
pub(super) struct Sources(BTreeMap<Arc<str>, BTreeMap<SourceRef, Source>>);

impl Sources {
    pub fn get(&self, key: &SourceKey) -> Option<&Source> {
        self.0.get(&key.namespace)?.get(&key.source)
    }

    /// Those whose names start with `prefix`.
    pub fn starting<'a>(
        &'a self,
        namespace: &str,
        kind: SourceKind,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a SourceRef, &'a Source)> + use<'a> {
        let from_first =
            self.0.get(namespace).into_iter().flat_map(move |all| all.range(SourceRef::new(kind, prefix)..));
        from_first.take_while(move |(source, _)| source.kind == kind && source.name.starts_with(prefix))
    }

    /// Gives the resource version that it had.
    pub fn insert(&mut self, key: &SourceKey, source: Source, epoch: u32) -> Option<u64> {
        let all = self.0.entry(key.namespace.clone()).or_default();
        all.insert(key.source.clone(), Source { epoch, ..source }).map(|old| old.version)
    }

    pub fn remove(&mut self, key: &SourceKey) {
        if self.0.get_mut(&key.namespace).is_some_and(|all| all.remove(&key.source).is_some() && all.is_empty()) {
            self.0.remove(&key.namespace);
        }
    }

    /// Removes those of a kind for which `is_gone` holds, given their namespace and epoch.
    pub fn forget(&mut self, kind: SourceKind, is_gone: impl Fn(&str, u32) -> bool) -> Vec<SourceKey> {
        let mut gone = Vec::new();
        self.0.retain(|namespace, all| {
            let removed = all.extract_if(.., |name, source| name.kind == kind && is_gone(namespace, source.epoch));
            gone.extend(removed.map(|(name, _)| name.within(namespace)));
            // A list comes in order, which leaves each node of the tree half empty. Collecting fills them.
            *all = std::mem::take(all).into_iter().collect();
            !all.is_empty()
        });
        gone
    }
}
