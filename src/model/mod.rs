//! The nouns that every other module shares.

mod digest;
mod glob;
mod labels;
mod names;
mod status;
mod time;

pub use digest::{Digest, Digests, Key};
pub use glob::glob_matches;
pub use labels::Labels;
pub use names::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef, is_annotation_key, split_shared_name};
pub use status::{Reason, State, Status, listed};
pub use time::{Moment, back_off, later, parse_duration, show_duration};
