//! Mappings: where each kind of owner or workload takes the value that restarts its pods.
//!
//! Files are parsed into a [`Catalog`] of [`Mapping`]s. A mapping locates a [`StampSite`] in one object, and the site
//! builds the patch. Nothing here talks to a cluster.

mod catalog;
mod condition;
pub mod crd;
pub(crate) mod document;
mod excerpt;
mod file;
mod filter;
mod folders;
mod kind;
pub(crate) mod path;
mod pattern;
pub(crate) mod place;
mod restart_loss;
pub(crate) mod rule;
pub(crate) mod schema;
mod shape;
mod site;
mod source;
pub(crate) mod variables;

pub use catalog::Catalog;
pub use file::{parse, read};
pub use folders::{LoadedMappings, MappingFolders};
pub use kind::{LocateError, Mapping};
pub use rule::{Action, RuleAction};
pub use shape::WorkloadShape;
pub use site::{OwnedWorkload, StampPatch, StampSite};
pub use source::UsedSource;
