//! Tools for whoever writes a mapping.

pub mod check;
mod creation;
pub mod rbac;
pub mod suggest;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::config::{mapping::document::MappingDocument, policy};

/// The JSON Schema of a mapping, for editors.
pub fn json_schema() -> Value {
    schema_of::<MappingDocument>()
}

pub fn policy_schema() -> Value {
    schema_of::<policy::PolicyDocument>()
}

fn schema_of<T: schemars::JsonSchema>() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value()
}
