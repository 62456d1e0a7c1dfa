//! What `hold` and `accept` have said for one namespace.
//!
//! They write it on an object of ours. An operator may copy an annotation from its resource to the pods, a deploy may
//! replace a source with its annotations, and a tenant may not edit its Namespace.

use super::{Annotations, MAX_NAMES, items};
use crate::model::{ObjectKey, SourceRef};

/// The name of that object in each namespace.
pub const OVERRIDES: &str = "operator-reloader-overrides";
/// A list of `kind/name`: workloads, owners, sources, or the namespace itself.
pub const HELD: &str = "operator-reloader.io/held";
/// A list of [`Acceptance`]s.
pub const ACCEPTED: &str = "operator-reloader.io/accepted";

/// A person vouches that the target's pods hold what the source held at this resource version.
#[derive(Clone, Debug, PartialEq)]
pub struct Acceptance {
    pub source: SourceRef,
    pub version: u64,
}

/// The kind and the name of everything that is held.
pub fn held(overrides: &Annotations) -> impl Iterator<Item = (&str, &str)> {
    items(overrides.get(HELD).unwrap_or_default()).take(MAX_NAMES).filter_map(|item| item.split_once('/'))
}

impl Acceptance {
    /// The item that stands for this acceptance in [`ACCEPTED`].
    pub fn item(&self, target: &ObjectKey) -> String {
        format!("{} {} {}", target.typed(), self.source, self.version)
    }

    pub fn all(overrides: &Annotations, target: &ObjectKey) -> Vec<Self> {
        let prefix = format!("{} ", target.typed());
        let parse = |item: &str| {
            let (source, version) = item.strip_prefix(&prefix)?.split_once(' ')?;
            Some(Self { source: source.parse().ok()?, version: version.parse().ok()? })
        };
        items(overrides.get(ACCEPTED).unwrap_or_default()).take(MAX_NAMES).filter_map(parse).collect()
    }
}
