//! Files under `charts/` that are derived from others, and the version wherever it stands. `UPDATE_CHART=1` rewrites them.

use e2e::prelude::*;
use e2e::{chart, controller, tools};

use crate::values;

const NAME: &str = "operator-reloader";

#[track_caller]
fn check(file: &str, wanted: &str) {
    let path = e2e::repository().join("charts").join(file);
    if std::env::var_os("UPDATE_CHART").is_some() {
        std::fs::write(&path, wanted).expect("rewrite the file");
    }
    let current = std::fs::read_to_string(&path).is_ok_and(|found| found == wanted);
    assert!(
        current,
        "charts/{file} is out of date: run `UPDATE_CHART=1 cargo test --workspace --test chart generated`"
    );
}

/// One test, because each file is an input of the next.
#[test]
fn generated_files_are_up_to_date() {
    for (file, markers) in [
        ("operator-reloader/Chart.yaml", &["\nversion: ", "\nappVersion: "][..]),
        ("../README.md", &["$IMAGE:"]),
        ("../docs/tutorial.md", &["$IMAGE:"]),
        ("../docs/install.md", &["/operator-reloader:"]),
    ] {
        let text = std::fs::read_to_string(e2e::repository().join("charts").join(file)).expect("the file");
        check(file, &markers.iter().fold(text, |text, marker| with_our_version(&text, marker)));
    }

    let rules = controller::command().args(["mappings", "rbac", "-o", "json", "--by-operator"]).run().ok();
    check("operator-reloader/files/rules.json", &one_rule_a_line(&serde_json::from_str(&rules).expect("JSON")));

    let values = values::read();
    check("operator-reloader/values.schema.json", &format!("{:#}\n", values::schema(&values)));
    let readme = chart::file("README.md");
    let (introduction, _) = readme.split_once("## Values\n").expect("a Values heading");
    check("operator-reloader/README.md", &format!("{introduction}## Values\n\n{}", values::reference(&values)));

    check("manifests/operator-reloader.yaml", &manifest());
}

/// Puts the version from `Cargo.toml` in place of the one that follows each `marker`.
fn with_our_version(text: &str, marker: &str) -> String {
    let (start, rest) = text.split_once(marker).unwrap_or_else(|| panic!("no version follows {marker:?}"));
    let parts =
        rest.split(marker).map(|part| part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || ".-".contains(c)));
    parts.fold(start.to_owned(), |done, part| done + marker + env!("CARGO_PKG_VERSION") + part)
}

fn one_rule_a_line(by_operator: &Value) -> String {
    let entry = |(operator, rules): (&String, &Value)| {
        let lines: Vec<_> = items(rules).iter().map(|rule| format!("    {rule}")).collect();
        format!("  {operator:?}: [\n{}\n  ]", lines.join(",\n"))
    };
    let entries: Vec<_> = by_operator.as_object().expect("rules by operator").iter().map(entry).collect();
    format!("{{\n{}\n}}\n", entries.join(",\n"))
}

fn manifest() -> String {
    let rendered = chart::template(tools::HELM, NAME, NAME, &json!({})).ok();
    let helms_own = ["# Source:", "helm.sh/chart:", "app.kubernetes.io/managed-by:"];
    let kept = |line: &&str| !line.is_empty() && !helms_own.iter().any(|start| line.trim_start().starts_with(start));
    format!(
        "# Generated from the chart's defaults. Set the image before you apply it.\n\
         apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {NAME}\n  labels:\n    \
         pod-security.kubernetes.io/enforce: restricted\n{}\n",
        rendered.lines().filter(kept).collect::<Vec<_>>().join("\n")
    )
}

#[test]
fn the_changelog_begins_with_the_version_of_the_crate() {
    let changelog = std::fs::read_to_string(e2e::repository().join("docs/changelog.md")).unwrap();
    assert_eq!(changelog.lines().find_map(|line| line.strip_prefix("## ")), Some(env!("CARGO_PKG_VERSION")));
}

#[test]
fn kustomize_sets_the_image_of_the_manifest() {
    let overlay = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::os::unix::fs::symlink(e2e::repository().join("charts/manifests"), overlay.path().join("base")).unwrap();
    let kustomization = json!({"resources": ["base"], "images": [{"name": NAME, "newName": "example.com/mine"}]});
    std::fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let objects = chart::documents(&tools::KUBECTL.command().arg("kustomize").arg(overlay.path()).run().ok());
    let image = &chart::only(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("example.com/mine:", env!("CARGO_PKG_VERSION")));
}
