//! The set of mappings in force.

use std::{collections::BTreeMap, sync::Arc};

use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::Value;

use super::{document::Document, file::parse, kind::Mapping, problem::Problem};
use crate::model::GroupKind;

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/mappings");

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

    /// In order of group, then kind.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Mapping>> {
        self.0.values()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Mapping) -> bool) {
        Arc::make_mut(&mut self.0).retain(|_, mapping| keep(mapping));
    }

    /// Whether some mapping names this kind as a middle owner, which the walk must be able to read.
    pub fn passes_through(&self, kind: &GroupKind) -> bool {
        let mut middles = self.iter().flat_map(|mapping| &mapping.document.through);
        middles.any(|middle| *middle.group == *kind.group && *middle.kind == *kind.kind)
    }

    /// The mappings that are not built in, in the form that [`Self::with_documents`] takes.
    pub fn custom_documents(&self) -> Vec<Value> {
        self.iter().filter(|mapping| mapping.operator().is_none()).map(|mapping| mapping.to_value()).collect()
    }

    pub fn with_documents(mut self, documents: &[Value]) -> Result<Self, Problem> {
        const ORIGIN: &str = "the controller's settings";
        for document in documents {
            let parsed = Document::deserialize(document).map_err(|error| error.to_string());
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
