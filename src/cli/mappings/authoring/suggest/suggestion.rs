//! The ranked places of one kind, as a mapping file with a comment on whatever is a guess.

use std::{cmp::Reverse, fmt};

use serde_json::Value;

use super::{
    candidate::{self, FieldStep, PathGuess},
    evidence::LiveExample,
};
use crate::config::mapping::crd::Crd;

const USUAL_LABEL: &str = "app.kubernetes.io/component";
const MAX_OTHERS: usize = 8;

pub struct Suggestion<'a> {
    crd: &'a Crd,
    schema: &'a Value,
    evidence: &'a [LiveExample],
    /// The best comes first, and there is at least one.
    candidates: Vec<PathGuess>,
}

impl<'a> Suggestion<'a> {
    /// `None` if neither the schema nor the evidence shows a place.
    pub fn new(crd: &'a Crd, evidence: &'a [LiveExample]) -> Option<Self> {
        let (_, schema) = crd.version(None)?;
        let mut candidates = candidate::in_schema(schema);
        for seen in evidence.iter().flat_map(LiveExample::copied_maps) {
            if let Some(candidate) = candidates.iter_mut().find(|candidate| candidate.covers(&seen)) {
                candidate.is_seen = true;
            } else if let Some(candidate) = PathGuess::seen(seen) {
                candidates.push(candidate);
            }
        }
        candidates.sort_by_cached_key(|candidate| {
            (Reverse((candidate.is_seen, candidate.score)), candidate.optional_template(schema).is_some())
        });
        if candidates.is_empty() {
            return None;
        }
        Some(Self { crd, schema, evidence, candidates })
    }
}

impl fmt::Display for Suggestion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (group, kind, plural) =
            (scalar(&self.crd.kind.group), scalar(&self.crd.kind.kind), scalar(self.crd.plural()));
        let scope = if self.crd.is_cluster_scoped() { ", scope: Cluster" } else { "" };
        writeln!(f, "apiVersion: operator-reloader.io/v1\nkind: Mapping")?;
        writeln!(f, "owner: {{group: {group}, kind: {kind}, plural: {plural}{scope}}}")?;
        if self.crd.is_cluster_scoped() {
            writeln!(
                f,
                "# Set this annotation on each object, or give the field that names its workloads' namespace."
            )?;
            writeln!(f, "namespace: $.metadata.annotations['operator-reloader.io/namespace']")?;
        }
        writeln!(f, "rules:")?;
        let chosen = self.chosen();
        for candidate in &chosen {
            self.write_rule(f, candidate)?;
        }
        let others = self.candidates.iter().filter(|other| chosen.iter().all(|used| used.parts != other.parts));
        for (position, other) in others.take(MAX_OTHERS).enumerate() {
            let heading = if position == 0 { "# Less likely, best first:\n" } else { "" };
            writeln!(f, "{heading}#   {other}")?;
        }
        Ok(())
    }
}

impl Suggestion<'_> {
    /// The best candidate, and the same place in the other components if it is in one.
    fn chosen(&self) -> Vec<&PathGuess> {
        let best = &self.candidates[0];
        let is_twin = |other: &&PathGuess| {
            best.parts.len() > 2 && other.score == best.score && other.parts.get(2..) == best.parts.get(2..)
        };
        let twins: Vec<_> = self.candidates.iter().filter(is_twin).collect();
        if twins.is_empty() { vec![best] } else { twins }
    }

    fn write_rule(&self, f: &mut fmt::Formatter<'_>, candidate: &PathGuess) -> fmt::Result {
        let (mut notes, mut lines) = (Vec::new(), Vec::new());
        if candidate.is_seen {
            notes.push("Annotations that an object has here were found on its pod template.");
        } else if candidate.is_doubtful() {
            notes
                .push("A weak guess: such a field may reach only other objects, or running pods, and restart nothing.");
        }
        let mut required = None;
        if self.chosen().len() > 1
            && let [_, FieldStep::Name(name), ..] = &candidate.parts[..]
        {
            let label = self.evidence.iter().find_map(|evidence| evidence.label_with(name));
            if label.is_none() {
                notes.push("The label is a guess: compare it with the workload's.");
            }
            lines.push(format!("workload: {{labels: {{{}: {}}}}}", scalar(label.unwrap_or(USUAL_LABEL)), scalar(name)));
            required = Some(2);
        }
        if let Some(depth) = candidate.optional_template(self.schema) {
            notes.push("If the operator takes a template with no containers, `seed` those instead of `requires`.");
            required = Some(depth);
        }
        let mut steps = Vec::new();
        for (depth, part) in candidate.parts.iter().enumerate() {
            let link = || self.evidence.iter().find_map(|evidence| evidence.list_link(&candidate.parts[..depth]));
            steps.push(match (part, link()) {
                (FieldStep::Name(_), _) => part.to_string(),
                (FieldStep::Entry, Some((field, label))) => format!("[?@.{field} == '${{label:{label}}}']"),
                (FieldStep::Entry, None) => {
                    notes.push("This is the first entry only. For each workload's own: [?@.name == '${label:KEY}'].");
                    "[0]".into()
                }
                (FieldStep::Key, _) => {
                    notes.push("The label is a guess: its value must be the key in this map.");
                    format!("['${{label:{USUAL_LABEL}}}']")
                }
            });
        }
        let path = |steps: &[String]| {
            let path = format!("${}", steps.concat());
            if path.contains(": ") || path.contains(" #") { Value::from(path).to_string() } else { path }
        };
        if let Some(depth) = required {
            lines.push(format!("requires: {}", path(&steps[..depth])));
        }
        lines.push(format!("path: {}", path(&steps)));
        for note in notes {
            writeln!(f, "  # {note}")?;
        }
        writeln!(f, "  - {}", lines.join("\n    "))
    }
}

/// Quotes the text, unless YAML would read it back unchanged.
fn scalar(text: &str) -> String {
    let is_plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./".contains(&b))
        && serde_saphyr::from_str::<Value>(text).is_ok_and(|read| read == text);
    if is_plain { text.to_owned() } else { Value::from(text).to_string() }
}
