//! Follows a path through a CRD's structural schema, as the API server's pruning does.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{path::PathStep, variables::has_variable};
use crate::config::file::closest;

/// What every object's metadata allows, whatever its CRD says.
static METADATA: LazyLock<Value> = LazyLock::new(|| {
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let free = json!({"type": "array", "items": {"x-kubernetes-preserve-unknown-fields": true}});
    let text = json!({"type": "string"});
    json!({"type": "object", "properties": {
        "annotations": map, "labels": map, "name": text, "namespace": text, "ownerReferences": free,
    }})
});

/// Why a path ends before its last step.
#[derive(Clone, Debug, PartialEq)]
pub enum DeadEnd {
    Schemaless,
    Pruned(String),
    WrongType(String),
}

pub fn is_schemaless(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true || schema.is_null()
}

/// The schemas of the root and of each step's node.
pub fn follow<'a>(root: &'a Value, steps: &[PathStep]) -> Result<Vec<&'a Value>, DeadEnd> {
    let mut trail = vec![root];
    for (depth, step) in steps.iter().enumerate() {
        let schema = trail[depth];
        let is_resource = depth == 0 || schema["x-kubernetes-embedded-resource"] == true;
        trail.push(match step {
            PathStep::Name(name) if is_resource && name == "metadata" => &METADATA,
            PathStep::Name(name) => member(schema, name)?,
            PathStep::Index(_) => entry(schema)?,
            PathStep::Filter(filter) => {
                let entry = entry(schema)?;
                for field in &filter.reads {
                    match field.iter().try_fold(entry, |schema, name| member(schema, name)) {
                        Ok(_) | Err(DeadEnd::Schemaless) => {}
                        Err(end) => return Err(end),
                    }
                }
                entry
            }
        });
    }
    Ok(trail)
}

pub fn member<'a>(schema: &'a Value, name: &str) -> Result<&'a Value, DeadEnd> {
    if let Some(kind) = schema["type"].as_str().filter(|kind| *kind != "object") {
        let remedy = if kind == "array" { "pick an entry first, as in [?@.name == 'a']" } else { "correct the path" };
        return Err(DeadEnd::WrongType(format!("what should hold `{name}` has type {kind}; {remedy}")));
    }
    let values = Some(&schema["additionalProperties"]).filter(|values| values.is_object());
    if let Some(found) = schema["properties"].get(name).or(values) {
        return Ok(found);
    }
    if is_schemaless(schema) || has_variable(name) {
        return Err(DeadEnd::Schemaless);
    }
    let known = schema["properties"].as_object().into_iter().flat_map(|known| known.keys().map(String::as_str));
    Err(DeadEnd::Pruned(match closest(name, known) {
        Some(meant) => format!("the schema has no `{name}`; did you mean `{meant}`?"),
        None => format!("the schema has no `{name}`; `mappings suggest` lists the paths that it has"),
    }))
}

/// The paths that the schema `stored` keeps and the schema `written` prunes.
pub fn pruned_fields(stored: &Value, written: &Value) -> Vec<String> {
    let mut pruned = Vec::new();
    compare(stored, written, "", &mut pruned);
    pruned
}

fn compare(stored: &Value, written: &Value, path: &str, pruned: &mut Vec<String>) {
    let join = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let is_resource = path.is_empty() || written["x-kubernetes-embedded-resource"] == true;
    let keeps_any_name = is_schemaless(written) || written["additionalProperties"].is_object();
    for (name, field) in stored["properties"].as_object().into_iter().flatten() {
        if is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) {
            continue;
        }
        match written["properties"].get(name) {
            Some(other) => compare(field, other, &join(name), pruned),
            None if keeps_any_name => compare_if_both(field, &written["additionalProperties"], &join(name), pruned),
            None => pruned.push(join(name)),
        }
    }
    let stores_any_name = is_schemaless(stored) || stored["additionalProperties"].is_object();
    if stores_any_name && !keeps_any_name && written["type"] == "object" {
        pruned.push(join("*"));
    }
    compare_if_both(&stored["additionalProperties"], &written["additionalProperties"], &join("*"), pruned);
    // A list that keeps unknown fields keeps those of its entries too.
    if !is_schemaless(written) {
        compare_if_both(&stored["items"], &written["items"], &format!("{path}[*]"), pruned);
    }
}

fn compare_if_both(stored: &Value, written: &Value, path: &str, pruned: &mut Vec<String>) {
    if stored.is_object() && written.is_object() {
        compare(stored, written, path, pruned);
    }
}

fn entry(schema: &Value) -> Result<&Value, DeadEnd> {
    match schema["type"].as_str() {
        Some("array") => Ok(&schema["items"]),
        None => Err(DeadEnd::Schemaless),
        Some(kind) => Err(DeadEnd::WrongType(format!("a filter or index needs a list, not type {kind}; remove it"))),
    }
}
