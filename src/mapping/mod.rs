//! Mappings: where each kind of owner or workload takes the value that restarts its pods.
//!
//! Files are parsed into a [`Catalog`] of [`Mapping`]s. A mapping locates a [`Slot`] in one object, and the slot
//! builds the patch. Nothing here talks to a cluster.

mod catalog;
pub mod check;
pub mod crd;
mod document;
mod excerpt;
mod file;
mod filter;
mod folders;
mod kind;
mod path;
mod pattern;
mod problem;
pub mod rbac;
mod rule;
mod schema;
mod shape;
mod slot;
pub mod suggest;
mod variables;

pub use catalog::Catalog;
pub use document::json_schema;
pub use file::{parse, read};
pub use folders::{Folders, Loaded};
pub use kind::{LocateError, Mapping};
pub use problem::Problem;
pub use rule::{Action, Below};
pub use shape::Shape;
pub use slot::{Slot, SlotPatch};
