//! Places in a schema that look like pod annotations, and how much.

use std::fmt;

use serde_json::Value;

use crate::{
    cli::mappings::authoring::creation::Creation,
    config::mapping::{
        path::PathStep,
        schema::{follow, is_schemaless},
    },
};

/// Words of field names under which annotations go to something other than the running pods.
const ELSEWHERE: [&str; 27] = [
    "service",
    "services",
    "svc",
    "ingress",
    "route",
    "expose",
    "listeners",
    "volume",
    "volumes",
    "pvc",
    "claim",
    "persistence",
    "secret",
    "map",
    "account",
    "role",
    "budget",
    "certificate",
    "cert",
    "job",
    "build",
    "check",
    "snapshot",
    "rules",
    "analysis",
    "experiment",
    "routing",
];
/// Words of fields that are copied to everything, or to the workload's own metadata.
const NOT_ONLY_PODS: [&str; 11] = [
    "managed",
    "inherit",
    "inherited",
    "common",
    "additional",
    "owned",
    "extra",
    "deployment",
    "set",
    "statefulset",
    "daemonset",
];
const SHARED_PENALTY: i32 = 40;
/// Fields that only a description of pods has.
const POD_FIELDS: [&str; 5] = ["tolerations", "nodeSelector", "affinity", "containers", "priorityClassName"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum FieldStep {
    Name(String),
    /// Any entry of a list.
    Entry,
    /// Any key of a map.
    Key,
}

#[derive(Clone, Debug)]
pub(super) struct PathGuess {
    pub(super) parts: Vec<FieldStep>,
    pub(super) score: i32,
    /// A live object has annotations here that its pods have too.
    pub(super) is_seen: bool,
}

/// Whether the map above a node, or above its `metadata`, describes pods.
#[derive(Clone, Copy, PartialEq)]
enum Parent {
    DescribesPods,
    Other,
}

impl PathGuess {
    pub(super) fn seen(parts: Vec<FieldStep>) -> Option<Self> {
        score(&parts, Parent::Other).map(|score| Self { parts, score, is_seen: true })
    }

    /// How many of its parts lead to a pod template that an object may lack, and that is invalid without containers.
    pub(super) fn optional_template(&self, root: &Value) -> Option<usize> {
        let step = |part: &FieldStep| match part {
            FieldStep::Name(name) => PathStep::Name(name.clone()),
            FieldStep::Key => PathStep::Name(String::new()),
            FieldStep::Entry => PathStep::Index(0),
        };
        let steps: Vec<PathStep> = self.parts.iter().map(step).collect();
        Creation::new(&steps, &follow(root, &steps).ok()?, 0).pod_template()
    }

    /// Whether its name says that it is for more than the pods.
    pub(super) fn is_doubtful(&self) -> bool {
        self.score < -SHARED_PENALTY / 2
    }

    /// Whether a path in an object is an instance of this one.
    pub(super) fn covers(&self, parts: &[FieldStep]) -> bool {
        let fits = |(own, other): (&FieldStep, &FieldStep)| {
            own == other || matches!((own, other), (FieldStep::Key, FieldStep::Name(_)))
        };
        self.parts.len() == parts.len() && self.parts.iter().zip(parts).all(fits)
    }
}

/// Shows the path, with `[*]` for any entry or key.
impl fmt::Display for PathGuess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("$")?;
        for part in &self.parts {
            part.fmt(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for FieldStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) if is_identifier(name) => write!(f, ".{name}"),
            Self::Name(name) => write!(f, "[{}]", Value::from(name.as_str())),
            Self::Entry | Self::Key => f.write_str("[*]"),
        }
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

pub(super) fn in_schema(root: &Value) -> Vec<PathGuess> {
    let mut found = Vec::new();
    walk(&root["properties"]["spec"], &mut vec![FieldStep::Name("spec".into())], Parent::Other, &mut found);
    found
}

fn walk(schema: &Value, parts: &mut Vec<FieldStep>, parent: Parent, found: &mut Vec<PathGuess>) {
    let name = if let Some(FieldStep::Name(name)) = parts.last() { name.to_lowercase() } else { String::new() };
    let is_open = is_schemaless(schema) && !schema["properties"].is_object();
    let is_map = is_open || schema["additionalProperties"]["type"] == "string";
    let tail: Option<&[&str]> = match &name {
        name if is_map && name.ends_with("annotations") => Some(&[]),
        name if is_open && name.ends_with("metadata") => Some(&["annotations"]),
        name if is_open && (name.ends_with("template") || name.ends_with("templatespec")) => {
            Some(&["metadata", "annotations"])
        }
        _ => None,
    };
    if let Some(tail) = tail {
        let parts: Vec<FieldStep> =
            parts.iter().cloned().chain(tail.iter().map(|name| FieldStep::Name((*name).into()))).collect();
        if let Some(score) = score(&parts, parent) {
            found.push(PathGuess { parts, score, is_seen: false });
        }
        return;
    }
    let has_pod_fields = |schema: &Value| POD_FIELDS.iter().any(|field| schema["properties"][field].is_object());
    let is_inherited = parent == Parent::DescribesPods && name == "metadata";
    let describes_pods = is_inherited || has_pod_fields(schema) || has_pod_fields(&schema["properties"]["spec"]);
    let parent = if describes_pods { Parent::DescribesPods } else { Parent::Other };
    let members = schema["properties"].as_object().into_iter().flatten();
    let children = members
        .map(|(name, child)| (FieldStep::Name(name.clone()), child))
        .chain([(FieldStep::Entry, &schema["items"]), (FieldStep::Key, &schema["additionalProperties"])]);
    for (part, child) in children.filter(|(_, child)| child.is_object()) {
        parts.push(part);
        walk(child, parts, parent, found);
        parts.pop();
    }
}

/// How likely the annotations at this path are to reach pods. Gives `None` if they are for another kind of object.
fn score(parts: &[FieldStep], parent: Parent) -> Option<i32> {
    let names = parts.iter().filter_map(|part| if let FieldStep::Name(name) = part { Some(words(name)) } else { None });
    let names: Vec<Vec<String>> = names.collect();
    let has_any = |words: &[String], among: &[&str]| words.iter().any(|word| among.contains(&word.as_str()));
    if names.iter().any(|words| has_any(words, &ELSEWHERE)) {
        return None;
    }
    // What the annotations are of: `podAnnotations`, `podMetadata.annotations` and `pod.metadata.annotations` all say pod.
    let subject =
        names.iter().rev().find(|words| !matches!(&words[..], [word] if word == "annotations" || word == "metadata"));
    let subject = subject.map_or(&[][..], Vec::as_slice);
    let meaning = if has_any(subject, &NOT_ONLY_PODS) {
        -SHARED_PENALTY
    } else if has_any(subject, &["pod", "pods"]) {
        60
    } else if has_any(subject, &["template"]) {
        40
    } else {
        0
    };
    // A list of pod descriptions is the operator's main business, and single ones beside it are helpers.
    let company = if parent == Parent::DescribesPods { 20 + i32::from(parts.contains(&FieldStep::Entry)) } else { 0 };
    Some(meaning + company - 3 * names.len() as i32)
}

/// `podTemplateSpec` gives pod, template, spec.
fn words(name: &str) -> Vec<String> {
    let (mut words, mut word, mut previous) = (Vec::new(), String::new(), 'A');
    for character in name.chars() {
        if !character.is_alphanumeric() || (character.is_uppercase() && previous.is_lowercase()) {
            words.push(std::mem::take(&mut word));
        }
        if character.is_alphanumeric() {
            word.extend(character.to_lowercase());
        }
        previous = character;
    }
    words.push(word);
    words
}
