//! `${…}` inside a mapping's text.

use std::borrow::Cow;

use crate::model::Labels;

/// Replaces each `${name}` with what `lookup` gives, in one pass, so a value is never read as a variable.
/// The error is the name that has no value.
pub(super) fn fill<'t, 'v>(text: &'t str, lookup: impl Fn(&str) -> Option<&'v str>) -> Result<Cow<'t, str>, String> {
    if !has_variable(text) {
        return Ok(text.into());
    }
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, opened)) = rest.split_once("${") {
        let (name, after) = opened.split_once('}').ok_or_else(|| opened.to_owned())?;
        filled.push_str(before);
        filled.push_str(lookup(name).ok_or_else(|| name.to_owned())?);
        rest = after;
    }
    Ok((filled + rest).into())
}

pub(crate) fn has_variable(text: &str) -> bool {
    text.contains("${")
}

/// The variables of a path: `${label:KEY}` is that label of the workload.
pub(super) fn fill_labels<'t>(text: &'t str, labels: &Labels) -> Result<Cow<'t, str>, MissingLabel> {
    fill(text, |name| labels.get(name.strip_prefix("label:")?))
        .map_err(|name| MissingLabel(name.trim_start_matches("label:").to_owned()))
}

/// The variable of a pattern or a pod label: `${name}` is the name of the mapped object.
pub(super) fn fill_name<'t>(text: &'t str, object_name: &str) -> Result<Cow<'t, str>, String> {
    fill(text, |name| (name == "name").then_some(object_name))
        .map_err(|name| format!("`${{{name}}}` is no variable here; the only one is `${{name}}`"))
}

/// The variable of a rule's `key`: `${workload}` is the name of the workload.
pub(super) fn fill_workload<'t>(text: &'t str, workload_name: &str) -> Result<Cow<'t, str>, String> {
    fill(text, |name| (name == "workload").then_some(workload_name))
        .map_err(|name| format!("`${{{name}}}` is no variable here; the only one is `${{workload}}`"))
}

#[derive(Debug, thiserror::Error)]
#[error("the workload has no label {0}")]
pub(crate) struct MissingLabel(String);
