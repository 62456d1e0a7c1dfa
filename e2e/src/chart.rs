//! Renders the Helm chart.

use std::path::PathBuf;

use serde_json::Value;

use crate::objects::{items, text};
use crate::process::{Output, Run, scratch};
use crate::tools::{HELM, Tool};

pub fn folder() -> PathBuf {
    crate::paths::repository().join("charts/operator-reloader")
}

/// One of the chart's own files.
pub fn file(name: &str) -> String {
    std::fs::read_to_string(folder().join(name)).unwrap_or_else(|error| panic!("the chart's {name}: {error}"))
}

/// Runs `helm template`.
pub fn template(helm: Tool, release: &str, namespace: &str, values: &Value) -> Output {
    let work = scratch();
    let file = work.path().join("values.json");
    std::fs::write(&file, values.to_string()).expect("write the values");
    let mut command = helm.command();
    command.env("KUBECONFIG", work.path().join("none")).args(["template", release]).arg(folder());
    command.args(["--namespace", namespace, "--kube-version=1.34.0", "--values"]).arg(file).run()
}

/// The objects of a release.
#[track_caller]
pub fn render(release: &str, namespace: &str, values: &Value) -> Vec<Value> {
    documents(&template(HELM, release, namespace, values).ok())
}

pub fn documents(yaml: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).expect("valid YAML");
    documents.into_iter().filter(Value::is_object).collect()
}

/// The only object of this kind, apart from the roles that are for users and that others aggregate into.
#[track_caller]
pub fn only<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let is_extra =
        |object: &Value| [":view", ":operators"].iter().any(|end| text(&object["metadata"]["name"]).ends_with(end));
    match objects.iter().filter(|object| object["kind"] == kind && !is_extra(object)).collect::<Vec<_>>()[..] {
        [object] => object,
        ref found => panic!("the chart rendered {} of kind {kind}", found.len()),
    }
}

/// Values that switch on every optional part.
pub fn everything() -> Value {
    documents(&file("ci/everything-values.yaml")).remove(0)
}

/// Every PromQL query of the dashboard.
pub fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&file("files/dashboard.json")).expect("a dashboard in JSON");
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    targets.map(|target| text(&target["expr"]).replace("$__rate_interval", "5m")).collect()
}
