//! The `mappings` subcommands of the real binary, with no cluster in reach.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::{
    HEAD,
    schemas::{definition, map, object},
};

/// Runs in a folder with a CRD and some mappings. Gives the success, standard output and standard error.
fn run(args: &str) -> (bool, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    ["crds/deep", "mine"].iter().for_each(|name| fs::create_dir_all(folder.path().join(name)).unwrap());
    let crd = definition(object(json!({"podAnnotations": map()})));
    write("crds/deep/bundle.YAML", format!("kind: Namespace\n---\nkind: List\nitems: [{crd}]\n"));
    write("crds/template.yaml", "{{- if .Values.crds }}\n  a: [".into());
    write("mine/good.yaml", format!("{HEAD}rules: [{{path: spec.podAnnotations}}]"));
    write("pruned.yaml", format!("{HEAD}rules: [{{path: spec.podAnotations}}]"));
    write("empty.yaml", String::new());
    write("broken.yaml", format!("{HEAD}rule: []"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_operator-reloader"));
    command.env_clear().env("HOME", folder.path()).current_dir(folder.path());
    let output = command.arg("mappings").args(args.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

fn json_of(args: &str) -> Value {
    let (_, output, errors) = run(args);
    serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}{errors}"))
}

#[test]
fn each_command_says_what_it_found_and_fails_only_on_an_error() {
    for (args, succeeds, words) in [
        ("list", true, "spec.vmselect.podMetadata.annotations"),
        ("check mine --crds crds", true, "1 kind checked, 1 valid"),
        ("check mine/good.yaml --crds crds", true, "warning: skipped crds/template.yaml:"),
        ("check --crds crds", true, "crd-absent  Prometheus.monitoring.coreos.com"),
        ("check pruned.yaml mine --crds crds", false, "pruned.yaml: Widget.example.com: spec.podAnotations:"),
        ("check broken.yaml", false, "broken.yaml:4:1: unknown field \"rule\"; did you mean `rules`?"),
        ("check empty.yaml", false, "empty.yaml: holds no mapping"),
        ("check absent.yaml", false, "absent.yaml: cannot read the file"),
        ("check mine --crds mine", false, "mine: holds no CustomResourceDefinition"),
        ("check mine", false, "give --crds DIR"),
        ("suggest --crd crds/deep/bundle.YAML", true, "  - path: $.spec.podAnnotations\n"),
        ("suggest widgets.example.com --crd crds", true, "kind: Widget, plural: widgets"),
        ("suggest Gadget --crd crds", false, "no CRD for \"Gadget\""),
        ("suggest Widget", false, "give --crd FILE"),
        ("rbac", true, "kind: ClusterRole"),
        ("rbac mine", true, "assuming that the plural of Widget.example.com is widgets"),
        ("rbac broken.yaml", false, "broken.yaml:4:1"),
    ] {
        let (succeeded, output, errors) = run(args);
        assert!(
            succeeded == succeeds && (output.contains(words) || errors.contains(words)),
            "{args}: {output}{errors}"
        );
    }
}

#[test]
fn list_has_one_entry_for_each_kind_in_force() {
    let count = |args| json_of(args).as_array().unwrap().len();
    let builtin = operator_reloader::config::mapping::Catalog::builtin().iter().count();
    assert_eq!(count("list -o json"), builtin);
    assert_eq!(count("list -o json --mappings-dir mine"), builtin + 1);
}

#[test]
fn rbac_grants_no_more_than_is_used() {
    let rule = |group, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let patch = ["get", "list", "watch", "patch"];
    assert_eq!(json_of("rbac mine -o json")["rules"], json!([rule("example.com", &["widgets"], &patch)]));
    let operators = json_of("rbac --by-operator -o json");
    let knative = "serving.knative.dev";
    let expected =
        [rule(knative, &["configurations", "services"], &patch), rule(knative, &["revisions"], &["list", "watch"])];
    assert_eq!(operators["knative"], json!(expected));
    assert_eq!(operators["kubernetes"][1], rule("batch", &["cronjobs"], &["get", "list", "watch"]));
    assert_eq!(
        operators["kubernetes"][2],
        rule("batch", &["jobs"], &["get", "list", "watch", "create", "patch", "delete"])
    );
    assert_eq!(operators["logging"][3], rule("logging.banzaicloud.io", &["fluentbitagents", "loggings"], &patch));
}
