//! A policy as it is written. The doc comments here become the descriptions in the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use crate::{
    config::{
        annotation::{Placement, Syntax, definition, definitions, quoted},
        file::{ApiVersion, closest},
        settings::AnnotationKeys,
    },
    model::{GroupKind, Labels, ObjectKey, glob_matches, is_annotation_key},
};

/// Gives annotations to owners and workloads that cannot be edited.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "operator-reloader Policy")]
pub(crate) struct PolicyDocument {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: DocumentKind,
    /// For each annotation, the first rule that matches and sets it wins. Holds and windows add up.
    #[schemars(with = "Vec<WrittenRule>")]
    pub(super) rules: Vec<Spanned<WrittenRule>>,
}

#[derive(Deserialize, JsonSchema)]
enum DocumentKind {
    Policy,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub(super) struct WrittenRule {
    /// Without it, the rule is for every workload but Jobs and CronJobs.
    #[serde(default, rename = "match")]
    pub test: Match,
    /// Any opt-in, exclude or steering annotation.
    pub annotations: BTreeMap<String, String>,
}

/// Matches when the workload, or one of its owners, passes every test given. `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Match {
    /// The workload's namespace.
    namespace: Glob,
    /// `Prometheus`, or with its group `Prometheus.monitoring.coreos.com`. Jobs and CronJobs must be named here.
    kind: Glob,
    name: Glob,
    labels: BTreeMap<String, String>,
}

/// A field that is left empty is an error, since matching everything would be a guess.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Glob(String);

impl Default for Glob {
    fn default() -> Self {
        Self("*".into())
    }
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Names are in lower case, and a kind's case means nothing.
        let glob = text.trim().to_lowercase();
        if glob.is_empty() || !is_plain(&glob) {
            return Err(format!(
                "{} is no name; write one name, with `*` for any text, like \"team-*\"",
                quoted(&text)
            ));
        }
        Ok(Self(glob))
    }
}

fn is_plain(glob: &str) -> bool {
    glob.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.*".contains(&byte))
}

impl Match {
    pub fn fits(&self, namespace: &str, object: &ObjectKey, labels: &Labels) -> bool {
        let is_kind = |kind: &str| glob_matches(&self.kind.0, &kind.to_lowercase());
        let has = |(key, glob): (&String, &String)| labels.get(key).is_some_and(|value| glob_matches(glob, value));
        glob_matches(&self.namespace.0, namespace)
            && glob_matches(&self.name.0, &object.name)
            && (is_kind(&object.kind.kind) || is_kind(&object.kind.to_string()))
            && self.labels.iter().all(has)
    }

    pub fn within(&self, namespace: &str) -> Option<Self> {
        glob_matches(&self.namespace.0, namespace).then(|| Self { namespace: Glob(namespace.into()), ..self.clone() })
    }

    /// Whether it spells this kind out.
    pub fn names(&self, kind: &GroupKind) -> bool {
        self.kind.0.eq_ignore_ascii_case(&kind.kind) || self.kind.0.eq_ignore_ascii_case(&kind.to_string())
    }
}

impl WrittenRule {
    /// Checks what the parser cannot, and gives true and false the spelling that every annotation takes.
    pub fn validate(&mut self, keys: &AnnotationKeys) -> Result<(), String> {
        if let Some((key, value)) =
            self.test.labels.iter().find(|(key, glob)| !is_annotation_key(key) || !is_plain(glob))
        {
            return Err(format!("{}: {} is no label; write one like `tier: prod`", quoted(key), quoted(value)));
        }
        if self.annotations.is_empty() {
            return Err(format!(
                "the rule gives nothing; add an annotation, such as `{}: \"true\"`",
                keys.auto_annotation
            ));
        }
        for (key, value) in &mut self.annotations {
            *value = syntax_of(key, keys)?
                .normalize(value)
                .map_err(|error| format!("{key} is {}: {error}", quoted(value)))?;
        }
        Ok(())
    }
}

/// Fails for a key that a rule cannot give.
fn syntax_of(key: &str, keys: &AnnotationKeys) -> Result<Syntax, String> {
    let Some(definition) = definition(keys, key) else {
        return Err(match closest(key, definitions(keys).map(|definition| definition.key)) {
            Some(meant) => format!("unknown annotation {}; did you mean `{meant}`?", quoted(key)),
            None => format!("unknown annotation {}; a rule gives only opt-in, exclude and steering ones", quoted(key)),
        });
    };
    match definition.places[0] {
        Placement::Workload => Ok(definition.syntax),
        Placement::Source => Err(format!("{key} is for a source, which no rule matches; remove it")),
        Placement::Namespace => Err(format!("{key} is for a Namespace; use {}", keys.auto_annotation)),
    }
}
