//! What the mappings above a workload know of its operator.

use serde_json::Value;

use super::walk::Chain;
use crate::{
    config::mapping::{Mapping, UsedSource},
    index::{Object, Source},
    model::ObjectKey,
};

/// The mapped objects that make up a workload, nearest first, each with its excerpt.
pub struct Operator<'a> {
    workload: &'a Object,
    mapped: Vec<(&'a Object, &'a Mapping, Value)>,
    /// The UIDs of the other custom resources above it, also of one that cannot be read.
    unmapped: Vec<&'a str>,
}

impl<'a> Operator<'a> {
    pub fn of(workload: &'a Object, own: &'a Mapping, chain: &Chain<'a>) -> Self {
        // An operator's own kind of workload generates sources too; a Deployment does not.
        let own = own.kind().group.contains('.').then_some((workload, own));
        let owners = chain.owners.iter().filter_map(|(owner, mapping)| Some((*owner, (*mapping)?)));
        let mapped = own.into_iter().chain(owners).map(|(object, mapping)| (object, mapping, object.excerpt()));
        let mapped: Vec<_> = mapped.collect();
        let references = chain.owners.iter().map(|(owner, _)| *owner).chain([workload]).flat_map(|it| &it.owners);
        let unmapped =
            references.filter(|it| it.kind.group.contains('.') && mapped.iter().all(|(known, ..)| known.uid != it.uid));
        Self { workload, unmapped: unmapped.map(|reference| &*reference.uid).collect(), mapped }
    }

    fn any_says(&self, says: fn(&Mapping, &str, &Value, &UsedSource<'_>) -> bool, used: &UsedSource<'_>) -> bool {
        self.mapped.iter().any(|(object, mapping, excerpt)| says(mapping, &object.key.name, excerpt, used))
    }

    /// Whether the operator sees to this source's changes.
    pub fn looks_after(&self, source: &Source, used: &UsedSource<'_>) -> bool {
        let is_owned = self.mapped.iter().any(|(object, ..)| source.owners.iter().any(|its| its.uid == object.uid));
        self.any_says(Mapping::ignores, used) || is_owned && !self.any_says(Mapping::tracks, used)
    }

    /// Whether it generates this source, with no mapping to say what becomes of its changes.
    pub fn owns_unmapped(&self, source: &Source) -> bool {
        source.owners.iter().any(|reference| self.unmapped.contains(&&*reference.uid))
    }

    pub fn tracks_existing_keys_only(&self, used: &UsedSource<'_>) -> bool {
        self.any_says(Mapping::tracks_existing_keys_only, used)
    }

    pub fn hot_reloads(&self, used: &UsedSource<'_>) -> bool {
        self.any_says(Mapping::hot_reloads, used)
    }

    /// The nearest owner that names a current revision is the first to know of a new one.
    pub fn has_retired_workload(&self) -> bool {
        let tracking =
            self.mapped.iter().find_map(|(_, mapping, excerpt)| mapping.has_retired(excerpt, &self.workload.labels));
        tracking.unwrap_or(false)
    }

    /// The objects beside the chain whose pause holds this workload too.
    pub fn related(&self) -> impl Iterator<Item = ObjectKey> {
        let named = self.mapped.iter().filter_map(|(_, mapping, excerpt)| mapping.paused_with(excerpt));
        named.map(|(kind, name)| ObjectKey::new(&kind, &self.workload.key.namespace, &name))
    }
}
