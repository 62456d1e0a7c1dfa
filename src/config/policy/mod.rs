//! Policies: rules that give annotations to objects which cannot be edited. Nothing here talks to a cluster.

mod document;
mod folders;
mod rule;

pub(crate) use document::PolicyDocument;
pub use folders::{Policies, PolicyFolders, parse};
pub use rule::PolicyRule;
