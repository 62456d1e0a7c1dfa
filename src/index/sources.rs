//! The metadata of every source in the cluster. Most are used by nothing, so each takes as little as it can.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Deref,
    sync::{Arc, LazyLock},
};

use super::{
    deploy::Deploy,
    wire::{Metadata, OwnerRef},
};
use crate::{
    config::{annotation::Annotations, settings::AnnotationKeys},
    model::{Labels, SourceKey, SourceKind, SourceRef},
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

/// By kind and namespace.
#[derive(Debug, Default)]
pub(super) struct Sources(BTreeMap<SourceKind, BTreeMap<Arc<str>, ByName>>);

/// Sorted. A list comes in this order, which would leave each node of a tree half empty.
type ByName = VecDeque<(Box<str>, Source)>;

fn position(sources: &ByName, name: &str) -> Result<usize, usize> {
    sources.binary_search_by(|(its, _)| (**its).cmp(name))
}

impl Sources {
    pub fn get(&self, key: &SourceKey) -> Option<&Source> {
        let sources = self.0.get(&key.source.kind)?.get(&key.namespace)?;
        position(sources, &key.source.name).ok().map(|at| &sources[at].1)
    }

    pub fn namespaces(&self, kind: SourceKind) -> impl Iterator<Item = &Arc<str>> {
        self.0.get(&kind).into_iter().flat_map(BTreeMap::keys)
    }

    /// Those whose names start with `prefix`.
    pub fn starting<'a>(
        &'a self,
        namespace: &str,
        kind: SourceKind,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a Source)> + use<'a> {
        let sources = self.0.get(&kind).and_then(|namespaces| namespaces.get(namespace));
        let from_first =
            sources.into_iter().flat_map(move |all| all.range(position(all, prefix).unwrap_or_else(|at| at)..));
        from_first.map(|(name, source)| (&**name, source)).take_while(move |(name, _)| name.starts_with(prefix))
    }

    /// Gives the resource version that it had.
    pub fn insert(&mut self, key: &SourceKey, source: Source, epoch: u32) -> Option<u64> {
        let sources = self.0.entry(key.source.kind).or_default().entry(key.namespace.clone()).or_default();
        let source = Source { epoch, ..source };
        match position(sources, &key.source.name) {
            Ok(at) => Some(std::mem::replace(&mut sources[at].1, source).version),
            Err(at) => {
                // Doubling would waste as much as a tree.
                if sources.len() == sources.capacity() {
                    sources.reserve_exact(sources.len() / 8 + 4);
                }
                sources.insert(at, ((*key.source.name).into(), source));
                None
            }
        }
    }

    pub fn remove(&mut self, key: &SourceKey) {
        let Some(namespaces) = self.0.get_mut(&key.source.kind) else { return };
        let Some(sources) = namespaces.get_mut(&key.namespace) else { return };
        if let Ok(at) = position(sources, &key.source.name) {
            sources.remove(at);
        }
        if sources.is_empty() {
            namespaces.remove(&key.namespace);
        }
    }

    /// Removes those of a kind for which `is_gone` holds, given their namespace and epoch.
    pub fn forget(&mut self, kind: SourceKind, is_gone: impl Fn(&str, u32) -> bool) -> Vec<SourceKey> {
        let mut gone = Vec::new();
        self.0.entry(kind).or_default().retain(|namespace, sources| {
            for (name, _) in sources.iter().filter(|(_, source)| is_gone(namespace, source.epoch)) {
                gone.push(SourceRef::new(kind, name).within(namespace));
            }
            sources.retain(|(_, source)| !is_gone(namespace, source.epoch));
            sources.shrink_to_fit();
            !sources.is_empty()
        });
        gone
    }
}
