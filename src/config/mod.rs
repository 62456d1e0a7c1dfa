//! What people write: settings, annotations, mappings and policies. Each module imports only those before it in that
//! list, and `file`, which reads their files.

pub mod annotation;
pub mod file;
pub mod mapping;
pub mod policy;
pub mod settings;
