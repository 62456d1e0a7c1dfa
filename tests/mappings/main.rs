//! Mappings, from the file to the patch, with no cluster.

mod catalog;
mod commands;
mod files;
mod patches;
mod schemas;

use operator_reloader::config::mapping::{self, Action, LocateError, Mapping, OwnedWorkload, StampSite};
use serde_json::Value;

const STAMP: &str = "operator-reloader.io/stamp";
const HEAD: &str = "apiVersion: operator-reloader.io/v1\nkind: Mapping\nowner: {group: example.com, kind: Widget}\n";

/// A mapping for Widgets, from what follows its `owner`.
fn widget(body: &str) -> Mapping {
    mapping::parse(format!("{HEAD}{body}").as_bytes(), "widget.yaml").unwrap().remove(0)
}

/// Locates for a StatefulSet, and asserts that the excerpt gives what the whole object would.
fn locate(mapping: &Mapping, object: &Value, labels: &[(&str, &str)]) -> Result<Action, LocateError> {
    let workload = OwnedWorkload { kind: "StatefulSet", name: "web", labels: &labels.iter().copied().collect() };
    let action = mapping.locate(&mapping.excerpt(object), &workload, STAMP);
    assert_eq!(action, mapping.locate(object, &workload, STAMP), "the excerpt lost something of {object}");
    action
}

fn site(mapping: &Mapping, object: &Value, labels: &[(&str, &str)]) -> StampSite {
    match locate(mapping, object, labels) {
        Ok(Action::Patch(site)) => *site,
        other => panic!("no site: {other:?}"),
    }
}
