//! What people write: flags, annotations, mappings and policies. Each module imports only those before it in that list.

pub mod annotation;
pub mod mapping;
pub mod policy;
pub mod settings;
