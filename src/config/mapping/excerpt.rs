//! Copies out of an object the little that its mapping reads.

use serde_json::{Map, Value};

use super::{path::PathStep, variables::has_variable};

/// This annotation is never kept: it holds a copy of the whole object, which may have credentials in it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// How much of the node at the end of a path is read.
#[derive(Clone, Copy)]
pub(super) enum Keep<'a> {
    /// A scalar is kept with its value, and a map or a list is kept empty.
    Outline,
    Key(&'a str),
    Whole,
}

/// Adds to `into` what `steps` lead to in `from`, and each parent that exists on the way.
pub(super) fn copy(from: &Value, into: &mut Value, steps: &[PathStep], keep: Keep<'_>) {
    outline(from, into);
    match (steps.split_first(), keep) {
        (None, Keep::Outline) => {}
        (None, Keep::Key(key)) => copy_member(from, into, key, &[], Keep::Outline),
        (None | Some((PathStep::Name(_), _)), Keep::Whole) if from.is_array() => *into = from.clone(),
        (None, Keep::Whole) => copy_members(from, into, &[], keep),
        (Some((PathStep::Name(name), rest)), _) if has_variable(name) => copy_members(from, into, rest, keep),
        (Some((PathStep::Name(name), rest)), _) => copy_member(from, into, name, rest, keep),
        (Some((step, rest)), _) => {
            let (Some(entries), Some(copies)) = (from.as_array(), into.as_array_mut()) else { return };
            copies.resize(entries.len(), Value::Null);
            for (entry, kept) in entries.iter().zip(copies) {
                copy(entry, kept, rest, keep);
                let PathStep::Filter(filter) = step else { continue };
                for field in &filter.reads {
                    copy(entry, kept, &field.iter().cloned().map(PathStep::Name).collect::<Vec<_>>(), Keep::Whole);
                }
            }
        }
    }
}

fn outline(from: &Value, into: &mut Value) {
    if into.is_null() {
        *into = match from {
            Value::Object(_) => Value::Object(Map::new()),
            Value::Array(_) => Value::Array(Vec::new()),
            scalar => scalar.clone(),
        };
    }
}

fn copy_member(from: &Value, into: &mut Value, name: &str, rest: &[PathStep], keep: Keep<'_>) {
    if let Some(member) = from.get(name)
        && name != LAST_APPLIED
    {
        copy(member, &mut into[name], rest, keep);
    }
}

fn copy_members(from: &Value, into: &mut Value, rest: &[PathStep], keep: Keep<'_>) {
    let Some(members) = from.as_object() else { return };
    for name in members.keys() {
        copy_member(from, into, name, rest, keep);
    }
}
