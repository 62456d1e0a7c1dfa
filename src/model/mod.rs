//! The nouns that every other module shares.

mod labels;
mod names;

pub use labels::Labels;
pub use names::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef};
