//! Which of an object's annotations an operator copied down from its owner.

use serde_json::Value;

use super::template::each;
use crate::config::{annotation::Annotations, mapping::Mapping, settings::AnnotationKeys};

/// Keys that concern us. Nearly every object has none.
#[derive(Clone, Debug, Default)]
pub struct CopiedAnnotations {
    /// Those in its metadata that only its operator wrote.
    pub in_metadata: Annotations,
    /// Those in its pod template that only its operator wrote.
    pub in_template: Annotations,
    /// Those that its spec has anywhere, which its operator is to pass down.
    in_spec: Annotations,
}

impl CopiedAnnotations {
    pub fn read(object: &Value, mapping: Option<&Mapping>, keys: &AnnotationKeys) -> Option<Box<Self>> {
        let keep = |found: Vec<&str>| Annotations::keep(found.into_iter().map(|key| (key, "")), keys);
        let template = mapping.and_then(Mapping::workload).and_then(|shape| shape.template_pointer());
        let mut in_spec = Vec::new();
        if mapping.is_some_and(Mapping::leaves_copies) {
            text_keys(&object["spec"], &mut in_spec);
        }
        let copies = Self {
            in_metadata: keep(by_the_operator(object, "")),
            in_template: keep(template.map(|at| by_the_operator(object, &at)).unwrap_or_default()),
            in_spec: keep(in_spec),
        };
        let has_any =
            [&copies.in_metadata, &copies.in_template, &copies.in_spec].iter().any(|set| set.iter().next().is_some());
        has_any.then(|| copies.into())
    }

    pub fn passes_down(&self, key: &str) -> bool {
        self.in_spec.get(key).is_some()
    }
}

/// The keys of the annotations below this JSON Pointer that no one but the operator wrote. The operator is whoever
/// wrote the owner references: the names of field managers follow the names of binaries.
fn by_the_operator<'a>(object: &'a Value, at: &str) -> Vec<&'a str> {
    let entries = || each(&object["metadata"]["managedFields"]);
    let operators = entries().filter(|entry| entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].is_object());
    let operators: Vec<&Value> = operators.map(|entry| &entry["manager"]).collect();
    if operators.is_empty() {
        return Vec::new();
    }
    let pointer = format!("/fieldsV1{}/f:metadata/f:annotations", at.replace('/', "/f:"));
    let (own, others): (Vec<&Value>, Vec<&Value>) = entries().partition(|entry| operators.contains(&&entry["manager"]));
    let written = |entry: &'a Value| entry.pointer(&pointer).and_then(Value::as_object);
    let others: Vec<_> = others.into_iter().filter_map(written).collect();
    let fields = own.into_iter().filter_map(written).flat_map(|fields| fields.keys());
    fields
        .filter(|field| !others.iter().any(|other| other.contains_key(*field)))
        .filter_map(|field| field.strip_prefix("f:"))
        .collect()
}

fn text_keys<'a>(node: &'a Value, found: &mut Vec<&'a str>) {
    for (key, member) in node.as_object().into_iter().flatten() {
        if member.is_string() { found.push(key) } else { text_keys(member, found) }
    }
    for entry in each(node) {
        text_keys(entry, found);
    }
}
