//! The mapping of one kind, and the questions that the controller asks of it.

use serde_json::{Value, json};

use super::{
    document::MappingDocument,
    excerpt::{Keep, copy},
    place::{Leaf, Mismatch},
    rule::Action,
    shape::WorkloadShape,
    site::OwnedWorkload,
    source::{SourceTest, UsedSource},
    variables::has_variable,
};
use crate::model::{GroupKind, Labels};

const BUILT_IN: &str = "built-in";

#[derive(Clone, Debug)]
pub struct Mapping {
    pub(crate) document: MappingDocument,
    pub(super) operator: Option<String>,
    kind: GroupKind,
    origin: String,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LocateError {
    #[error(
        "no rule of the mapping for {kind} applies to {workload}{}. Add a rule for it in a mappings folder, or set \
         the annotation operator-reloader.io/strategy: evict",
        .unmet.iter().map(|cause| format!(" ({cause})")).collect::<String>()
    )]
    NoRule { kind: GroupKind, workload: String, unmet: Vec<String> },
    #[error("rule {rule} of the mapping for {kind} does not fit the object: {cause}; correct the rule or the object")]
    Unfit { kind: GroupKind, rule: usize, cause: String },
}

impl PartialEq for Mapping {
    fn eq(&self, other: &Self) -> bool {
        self.document == other.document
    }
}

impl Mapping {
    pub(super) fn new(document: MappingDocument, origin: &str) -> Result<Self, String> {
        document.validate()?;
        Ok(Self { kind: document.owner.group_kind(), document, origin: origin.to_owned(), operator: None })
    }

    pub(super) fn built_in(self, operator: &str) -> Self {
        Self { operator: Some(operator.to_owned()), origin: BUILT_IN.to_owned(), ..self }
    }

    pub fn kind(&self) -> &GroupKind {
        &self.kind
    }

    pub fn pinned_version(&self) -> Option<&str> {
        self.document.owner.version.as_deref()
    }

    pub fn plural(&self) -> Option<&str> {
        self.document.owner.plural.as_deref()
    }

    /// The stem of a built-in mapping's file.
    pub fn operator(&self) -> Option<&str> {
        self.operator.as_deref()
    }

    /// `built-in`, or the file's path.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Where its rules write, in order, with variables as they are written.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.document.rules.iter().filter_map(|rule| rule.place()).map(|place| place.to_string())
    }

    /// The mapping as it could be written in a file.
    pub fn to_value(&self) -> Value {
        json!(self.document)
    }

    pub fn workload_annotations_count(&self) -> bool {
        self.document.workload_annotations.unwrap_or(true)
    }

    pub fn leaves_copies(&self) -> bool {
        self.document.leaves_copies
    }

    /// Whether a stamp on this kind survives although a mapped owner is above it.
    pub fn keeps_stamp(&self) -> bool {
        self.document.keeps_stamp
    }

    /// Present if this kind is a workload itself. Its rules then apply to it, and never to objects below it.
    pub fn workload(&self) -> Option<&WorkloadShape> {
        self.document.workload.as_ref()
    }

    /// This reads the whole object, since an excerpt leaves out what `paused` tests.
    pub fn is_paused(&self, object: &Value) -> bool {
        self.document.paused.iter().any(|condition| condition.holds(object))
    }

    /// The part of an object that the methods with an `excerpt` read.
    pub fn excerpt(&self, object: &Value) -> Value {
        let mut excerpt = json!({});
        let mut keep = |steps, keep| copy(object, &mut excerpt, steps, keep);
        for path in self.document.name_paths() {
            keep(path.steps(), Keep::Whole);
        }
        for condition in self.document.conditions() {
            keep(condition.path.steps(), if condition.reads_value() { Keep::Whole } else { Keep::Outline });
        }
        for rule in &self.document.rules {
            if let Some(path) = &rule.requires {
                keep(path.steps(), Keep::Outline);
            }
            if let Some(place) = rule.place() {
                let leaf = match place.leaf {
                    Leaf::StampKey => Keep::Whole,
                    Leaf::Key(key) if has_variable(key) => Keep::Whole,
                    Leaf::Key(key) => Keep::Key(key),
                    Leaf::Scalar => Keep::Outline,
                };
                keep(place.path.steps(), leaf);
                if let Some(seed) = place.seed {
                    keep(seed.path.steps(), Keep::Outline);
                }
            }
        }
        let tests = self.document.rules.iter().filter_map(|rule| rule.workload.as_ref());
        if tests.flat_map(|test| test.labels.values()).any(|pattern| has_variable(pattern.as_str())) {
            excerpt["metadata"]["name"] = object["metadata"]["name"].clone();
        }
        excerpt
    }

    /// What the first rule that applies to `workload` says to do.
    pub fn locate(
        &self,
        excerpt: &Value,
        workload: &OwnedWorkload<'_>,
        stamp_key: &str,
    ) -> Result<Action, LocateError> {
        let mut unmet = Vec::new();
        for (position, rule) in self.document.rules.iter().enumerate() {
            match rule.locate(excerpt, workload, stamp_key) {
                Ok(action) => return Ok(action),
                Err(Mismatch::Unrelated) => {}
                Err(Mismatch::Unmet(cause)) => unmet.push(format!("rule {}: {cause}", position + 1)),
                Err(Mismatch::Broken(cause)) => {
                    return Err(LocateError::Unfit { kind: self.kind.clone(), rule: position + 1, cause });
                }
            }
        }
        let workload = format!("{}/{}", workload.kind, workload.name);
        Err(LocateError::NoRule { kind: self.kind.clone(), workload, unmet })
    }

    /// Whether the mapping's `ignore` names this source.
    pub fn ignores(&self, owner_name: &str, excerpt: &Value, source: &UsedSource<'_>) -> bool {
        self.document.ignore.iter().any(|test| test.matches(owner_name, excerpt, source))
    }

    /// Whether this source counts even if the owner owns it.
    pub fn tracks(&self, owner_name: &str, excerpt: &Value, source: &UsedSource<'_>) -> bool {
        self.document.track.iter().any(|test| test.matches(owner_name, excerpt, source))
    }

    /// Whether the keys that this source gains or loses leave the pods as good as they were.
    pub fn tracks_existing_keys_only(&self, owner_name: &str, excerpt: &Value, source: &UsedSource<'_>) -> bool {
        self.document.track.iter().any(|test| test.existing_keys_only && test.matches(owner_name, excerpt, source))
    }

    /// What a restart of this object's pods loses, as the end of the sentence "a restart loses …".
    pub fn loss(&self, excerpt: &Value) -> Option<&str> {
        self.document.loses.iter().find(|loss| loss.applies(excerpt)).map(|loss| &*loss.what)
    }

    /// Whether the pods take up this source's changes by themselves. One use that reads it only once rules that out.
    pub fn hot_reloads(&self, owner_name: &str, excerpt: &Value, source: &UsedSource<'_>) -> bool {
        let is_in = |tests: &[SourceTest]| tests.iter().any(|test| test.matches(owner_name, excerpt, source));
        !source.is_read_once && is_in(&self.document.hot_reload) && !is_in(&self.document.read_at_start)
    }

    /// Whether the owner has moved on from the workload with these labels. `None` if it does not say.
    pub fn has_retired(&self, excerpt: &Value, labels: &Labels) -> Option<bool> {
        let current = self.document.current.as_ref()?;
        let revision = current.named_at.first(excerpt)?.as_str().filter(|revision| !revision.is_empty())?;
        Some(labels.get(&current.label)? != revision)
    }

    /// The kind and name of the object whose pause holds this one too.
    pub fn paused_with(&self, excerpt: &Value) -> Option<(GroupKind, String)> {
        let related = self.document.paused_with.as_ref()?;
        Some((GroupKind::new(&related.group, &related.kind), related.named_at.first(excerpt)?.as_str()?.into()))
    }

    /// Whether a cluster-scoped owner itself says that it runs workloads in `namespace`.
    pub fn confirms_namespace(&self, excerpt: &Value, namespace: &str) -> bool {
        self.document.namespace.as_ref().is_some_and(|path| path.lists(excerpt, namespace))
    }
}
