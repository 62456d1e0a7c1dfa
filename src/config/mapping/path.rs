//! The JSONPath of a mapping, parsed once into steps.

use std::borrow::Cow;

use json_patch::jsonptr::PointerBuf;
use jsonpath_rust::parser::{
    model::{Segment, Selector},
    parse_json_path,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    filter::Filter,
    variables::{MissingLabel, fill, fill_labels, has_variable},
};
use crate::model::Labels;

const MAX_LENGTH: usize = 512;
/// The parser's time grows exponentially with the nesting of brackets.
const MAX_NESTING: usize = 4;

/// An RFC 9535 JSONPath of names, indexes and filters. The leading `$.` may be left out.
#[derive(Clone, Debug, derive_more::Display, Serialize, Deserialize, JsonSchema)]
#[display("{text}")]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Path {
    /// The path as it was written, without the leading `$.`.
    text: String,
    steps: Vec<PathStep>,
}

#[derive(Clone, Debug)]
pub(crate) enum PathStep {
    Name(String),
    Index(i64),
    Filter(Filter),
}

impl PathStep {
    /// The positions that this step picks in `list`.
    pub fn pick(&self, list: &Value, labels: &Labels) -> Result<Vec<usize>, MissingLabel> {
        let length = list.as_array().map_or(0, Vec::len);
        match self {
            Self::Name(_) => Ok(Vec::new()),
            Self::Filter(filter) => filter.pick(list, labels),
            Self::Index(index) => {
                let from_start = if *index < 0 { length as i64 + index } else { *index };
                match usize::try_from(from_start) {
                    Ok(position) if position < length => Ok(vec![position]),
                    _ => Ok(Vec::new()),
                }
            }
        }
    }
}

impl Path {
    pub fn steps(&self) -> &[PathStep] {
        &self.steps
    }

    pub fn has_variable(&self) -> bool {
        has_variable(&self.text)
    }

    /// The path for people to read, with its variables filled in.
    pub fn filled(&self, labels: &Labels) -> Result<Cow<'_, str>, MissingLabel> {
        fill_labels(&self.text, labels)
    }

    /// How many steps this path and `other` begin with alike.
    pub fn shared_steps(&self, other: &Self) -> usize {
        let is_alike = |pair: &(&PathStep, &PathStep)| match pair {
            (PathStep::Name(own), PathStep::Name(other)) => own == other,
            (PathStep::Name(_), _) | (_, PathStep::Name(_)) => false,
            _ => true,
        };
        self.steps.iter().zip(&other.steps).take_while(is_alike).count()
    }

    /// A JSON Pointer, if the path is only names.
    pub fn pointer(&self) -> Option<PointerBuf> {
        let names =
            self.steps.iter().map(|step| if let PathStep::Name(name) = step { Some(name.as_str()) } else { None });
        names.collect::<Option<Vec<_>>>().map(PointerBuf::from_tokens)
    }

    /// Every node at this path, with where it is. `null` counts as absent, as it does to the API server.
    pub fn find<'a>(&self, root: &'a Value, labels: &Labels) -> Result<Vec<(PointerBuf, &'a Value)>, MissingLabel> {
        let mut nodes = vec![(PointerBuf::new(), root)];
        for step in &self.steps {
            let mut next = Vec::new();
            for (at, node) in nodes {
                if let PathStep::Name(name) = step {
                    let name = fill_labels(name, labels)?;
                    if let Some(child) = node.get(&*name) {
                        next.push((at.with_trailing_token(&*name), child));
                    }
                } else {
                    next.extend(step.pick(node, labels)?.into_iter().map(|i| (at.with_trailing_token(i), &node[i])));
                }
            }
            next.retain(|(_, node)| !node.is_null());
            nodes = next;
        }
        Ok(nodes)
    }

    /// Every node at a path that has no variables.
    pub fn all<'a>(&self, root: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.find(root, &Labels::default()).unwrap_or_default().into_iter().map(|(_, node)| node)
    }

    /// Whether a node at this path is `text`, or a list that has it.
    pub fn lists(&self, root: &Value, text: &str) -> bool {
        self.all(root).any(|node| node == text || node.as_array().is_some_and(|all| all.iter().any(|n| n == text)))
    }

    pub fn first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.all(root).next()
    }
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        if written.len() > MAX_LENGTH {
            return Err(format!("the path is longer than the limit of {MAX_LENGTH} bytes; shorten it"));
        }
        let bare = written.trim();
        let bare = bare.strip_prefix('$').unwrap_or(bare);
        let text = bare.strip_prefix('.').unwrap_or(bare).to_owned();
        let steps = parse(&text).map_err(|cause| format!("invalid path {written:?}: {cause}"))?;
        Ok(Self { text, steps })
    }
}

fn parse(text: &str) -> Result<Vec<PathStep>, String> {
    if nesting(text) > MAX_NESTING {
        return Err(format!("brackets nest deeper than the limit of {MAX_NESTING}; simplify the filter"));
    }
    fill(text, |name| name.strip_prefix("label:").filter(|key| !key.is_empty()).map(|_| ""))
        .map_err(|name| format!("`${{{name}}}` is no variable here; write `${{label:KEY}}`"))?;
    let query = parse_json_path(&rooted(text)).map_err(|_| {
        "not JSONPath; write names as spec.podMetadata, a name with `-`, `.` or `/` as ['a.b/c'], and a list entry as \
         [?@.name == 'a'], with any variable inside the quotes"
    })?;
    let steps = query.segments.into_iter().map(|segment| match segment {
        Segment::Selector(Selector::Name(name)) => Ok(PathStep::Name(name)),
        Segment::Selector(Selector::Index(index)) => Ok(PathStep::Index(index)),
        Segment::Selector(Selector::Filter(filter)) => Filter::new(filter).map(PathStep::Filter),
        _ => Err("`*`, `..`, slices and unions select several nodes; pick one entry, as in [?@.name == 'a']"),
    });
    Ok(steps.collect::<Result<_, _>>()?)
}

fn rooted(text: &str) -> String {
    if text.starts_with('[') { format!("${text}") } else { format!("$.{text}") }
}

fn nesting(text: &str) -> usize {
    let (mut depth, mut deepest, mut quote) = (0usize, 0, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => drop(characters.next()),
            (Some(open), _) if open == character => quote = None,
            (None, '\'' | '"') => quote = Some(character),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

impl From<Path> for String {
    fn from(path: Path) -> Self {
        rooted(&path.text)
    }
}

impl PartialEq for Path {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
