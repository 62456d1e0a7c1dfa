//! The set of mappings in force.

use std::{collections::BTreeMap, sync::Arc};

use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::Value;

use super::{
    document::{MappingDocument, ResourceKind},
    file::parse,
    kind::Mapping,
};
use crate::{
    config::file::Problem,
    model::{GroupKind, Labels},
};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/mappings");

/// The group and name of each kind that has no mapping, and whose pods an eviction can harm. A Flink job that is
/// restarted without a savepoint loses its state.
const HARMED_BY_EVICTION: [(&str, &str); 1] = [("flink.apache.org", "FlinkDeployment")];

/// One mapping for each kind. Cloning is cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog(Arc<BTreeMap<GroupKind, Arc<Mapping>>>);

impl Catalog {
    pub fn builtin() -> Self {
        let mut catalog = Self::default();
        for file in BUILT_IN.files() {
            let operator = file.path().file_stem().unwrap_or_default().to_string_lossy();
            let mappings = parse(file.contents(), &operator).expect("a test parses every built-in mapping");
            catalog.extend(mappings.into_iter().map(|mapping| mapping.built_in(&operator)));
        }
        catalog
    }

    pub fn get(&self, kind: &GroupKind) -> Option<&Arc<Mapping>> {
        self.0.get(kind)
    }

    /// The mappings, ordered by group and then by kind.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Mapping>> {
        self.0.values()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Mapping) -> bool) {
        Arc::make_mut(&mut self.0).retain(|_, mapping| keep(mapping));
    }

    /// The mappings that name this kind as a middle owner.
    fn passing_through<'a>(&'a self, kind: &'a GroupKind) -> impl Iterator<Item = &'a Arc<Mapping>> {
        let is_middle = |middle: &ResourceKind| *middle.group == *kind.group && *middle.kind == *kind.kind;
        self.iter().filter(move |mapping| mapping.document.through.iter().any(is_middle))
    }

    /// Whether this kind is mapped, or leads to one that is.
    pub fn knows(&self, kind: &GroupKind) -> bool {
        self.get(kind).is_some() || self.passing_through(kind).next().is_some()
    }

    /// Whether the workloads under this kind are left alone while it may not be read.
    pub fn requires(&self, kind: &GroupKind) -> bool {
        let is_required = |mapping: &Arc<Mapping>| !mapping.document.optional;
        match self.get(kind) {
            Some(mapping) => is_required(mapping),
            None => self.passing_through(kind).any(is_required),
        }
    }

    /// Whether an eviction can harm the pods below this kind, so that it must be asked for and is never a default.
    pub fn eviction_harms(&self, kind: &GroupKind) -> bool {
        let is_listed = HARMED_BY_EVICTION.contains(&(&*kind.group, &*kind.kind));
        is_listed || self.get(kind).is_some_and(|mapping| mapping.document.eviction_harms)
    }

    /// The kind and name of the owner above the Pod that owns a workload with these labels.
    pub fn above_pod<'a>(&'a self, labels: &'a Labels) -> Option<(&'a GroupKind, &'a str)> {
        self.iter().find_map(|mapping| Some((mapping.kind(), labels.get(mapping.document.through_pod.as_ref()?)?)))
    }

    /// The mappings that are not built in, in the form that [`Self::with_documents`] takes.
    pub fn custom_documents(&self) -> Vec<Value> {
        self.iter().filter(|mapping| mapping.operator().is_none()).map(|mapping| mapping.to_value()).collect()
    }

    pub fn with_documents(mut self, documents: &[Value]) -> Result<Self, Problem> {
        const ORIGIN: &str = "the controller's settings";
        for document in documents {
            let parsed = MappingDocument::deserialize(document).map_err(|error| error.to_string());
            let mapping = parsed.and_then(|document| Mapping::new(document, ORIGIN)).map_err(|cause| {
                Problem::new(ORIGIN, format!("cannot read a mapping ({cause}); use the controller's own version"))
            })?;
            self.extend([mapping]);
        }
        Ok(self)
    }
}

/// A mapping replaces the one for the same kind.
impl<M: Into<Arc<Mapping>>> Extend<M> for Catalog {
    fn extend<I: IntoIterator<Item = M>>(&mut self, mappings: I) {
        let entries = mappings.into_iter().map(M::into).map(|mapping| (mapping.kind().clone(), mapping));
        Arc::make_mut(&mut self.0).extend(entries);
    }
}
