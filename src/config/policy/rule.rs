//! One rule of a policy, ready for use.

use serde::{Deserialize, Serialize};

use super::document::{Match, WrittenRule};
use crate::{
    config::{annotation::Annotations, settings::AnnotationKeys},
    model::{GroupKind, Labels, ObjectKey},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRule {
    /// How messages name it: `Policy/FILE#NUMBER`.
    pub key: ObjectKey,
    #[serde(rename = "match")]
    test: Match,
    pub annotations: Annotations,
}

impl PolicyRule {
    pub(super) fn new(written: WrittenRule, file: &str, number: usize, keys: &AnnotationKeys) -> Self {
        Self {
            key: ObjectKey::new(&GroupKind::new("operator-reloader.io", "Policy"), "", &format!("{file}#{number}")),
            test: written.test,
            annotations: Annotations::keep(written.annotations.iter().map(|(key, value)| (&**key, &**value)), keys),
        }
    }

    /// `object` is a workload in `namespace`, or one of its owners.
    pub fn matches(&self, namespace: &str, object: &ObjectKey, labels: &Labels) -> bool {
        self.test.fits(namespace, object, labels)
    }

    /// The same rule for this namespace alone, if it is for it at all.
    pub(super) fn within(&self, namespace: &str) -> Option<Self> {
        Some(Self { test: self.test.within(namespace)?, key: self.key.clone(), annotations: self.annotations.clone() })
    }

    pub fn names(&self, kind: &GroupKind) -> bool {
        self.test.names(kind)
    }
}
