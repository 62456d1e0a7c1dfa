//! Where a kind that runs pods itself keeps its template, selector and size.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{condition::Condition, path::Path, variables::fill_name};
use crate::model::GroupKind;

/// Where a workload describes its pods.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Shape")]
pub struct WorkloadShape {
    /// The pod template, or a list with one for each pod. Without one, the spec is read from the newest pod.
    pub(crate) template: Option<Path>,
    /// An `apiVersion`, `kind` and `name` of another workload, whose template is used instead.
    template_ref: Option<Path>,
    /// Places of the pods' selector, of which the first that is set counts: a label selector, a map or text.
    selector: Vec<Path>,
    /// The pods' labels, for a kind with no selector. `${name}` is the object's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pod_labels: BTreeMap<String, String>,
    /// The number of pods wanted, or a list with an entry for each.
    replicas: Option<Path>,
    /// No pod is wanted while any of these is true, whatever `replicas` holds.
    stopped: Vec<Condition>,
    /// If true, only the object's own annotations opt it in, and `--auto-reload-all` does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    own_opt_in: bool,
    /// The object is left alone while any of these is true.
    skip: Vec<Condition>,
}

impl WorkloadShape {
    /// The pod template, or a list of them. If this and [`Self::template_ref`] are both `None`, the pods are bare.
    pub fn template<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        if self.template_ref(object).is_some() {
            return None;
        }
        self.template.as_ref()?.first(object)
    }

    /// The template's JSON Pointer, if its path is only names.
    pub fn template_pointer(&self) -> Option<String> {
        self.template.as_ref()?.pointer().map(|pointer| pointer.to_string())
    }

    pub fn template_ref(&self, object: &Value) -> Option<(GroupKind, String)> {
        let reference = self.template_ref.as_ref()?.first(object)?;
        let text = |field: &str| reference[field].as_str().filter(|text| !text.is_empty());
        Some((GroupKind::of(text("apiVersion")?, text("kind")?), text("name")?.to_owned()))
    }

    /// The label selector of its pods. It is never empty, since that would select every pod.
    pub fn selector(&self, object: &Value) -> Option<String> {
        let mut selectors = self.selector.iter().filter_map(|path| selector_text(path.first(object)?));
        let selector = selectors.find(|text| !text.is_empty()).or_else(|| self.pod_labels_text(object));
        selector.filter(|text| !text.is_empty())
    }

    fn pod_labels_text(&self, object: &Value) -> Option<String> {
        let name = object["metadata"]["name"].as_str()?;
        let filled = self.pod_labels.iter().map(|(key, value)| Some((key.as_str(), fill_name(value, name).ok()?)));
        equalities(filled.collect::<Option<Vec<_>>>()?)
    }

    pub fn replicas(&self, object: &Value) -> Option<u32> {
        if self.stopped.iter().any(|condition| condition.holds(object)) {
            return Some(0);
        }
        match self.replicas.as_ref()?.first(object)? {
            Value::Array(pods) => pods.len().try_into().ok(),
            number => number.as_u64()?.try_into().ok(),
        }
    }

    pub fn needs_own_opt_in(&self) -> bool {
        self.own_opt_in
    }

    pub fn is_skipped(&self, object: &Value) -> bool {
        self.skip.iter().any(|condition| condition.holds(object))
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        let conditions = self.skip.iter().chain(&self.stopped).map(|condition| &condition.path);
        self.template.iter().chain(&self.template_ref).chain(&self.selector).chain(&self.replicas).chain(conditions)
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        if self.template.is_none() && self.selector.is_empty() && self.pod_labels.is_empty() {
            return Err("`workload` does not say how to find the pods; give it `selector` or `podLabels`".into());
        }
        for (key, value) in &self.pod_labels {
            if equalities([(key.as_str(), fill_name(value, "name")?)]).is_none() {
                return Err(format!("{key:?}: {value:?} is no label; use letters, digits, `-`, `_`, `.` and `/`"));
            }
        }
        Ok(())
    }
}

fn selector_text(node: &Value) -> Option<String> {
    match node {
        Value::String(text) => Some(text.clone()),
        Value::Object(map) if map.values().all(Value::is_string) => {
            equalities(map.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))))
        }
        _ => Some(Selector::try_from(LabelSelector::deserialize(node).ok()?).ok()?.to_string()),
    }
}

/// `a=b,c=d`, unless some text is no label and could be read as a selector's syntax.
fn equalities<'a>(pairs: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> Option<String> {
    let is_plain = |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./".contains(&b));
    let mut terms = Vec::new();
    for (key, value) in pairs {
        let value = value.as_ref();
        if !is_plain(key) || !is_plain(value) {
            return None;
        }
        terms.push(format!("{key}={value}"));
    }
    Some(terms.join(","))
}
