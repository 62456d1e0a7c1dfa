//! Policy files: what they may say, and what happens when one breaks.

use std::{fs, path::Path};

use operator_reloader::{
    config::{
        policy::{self, PolicyFolders, PolicyRule},
        settings::Settings,
    },
    model::{GroupKind, Labels, ObjectKey},
};

const HEAD: &str = "apiVersion: operator-reloader.io/v1\nkind: Policy\nrules:\n";
const AUTO: &str = "annotations: {reloader.stakater.com/auto: 'true'}";

fn parse(text: &str) -> Result<Vec<PolicyRule>, String> {
    let keys = Settings::from_flags([]).unwrap().keys;
    policy::parse(text.as_bytes(), Path::new("dir/team.yaml"), &keys).map_err(|problem| problem.to_string())
}

#[test]
fn a_rule_matches_when_every_test_given_passes() {
    let object = ObjectKey::new(&GroupKind::new("monitoring.coreos.com", "Prometheus"), "team-a", "main");
    let labels = Labels::from_iter([("tier", "prod"), ("shard", "1")]);
    for (test, expected) in [
        ("{}", true),
        ("{namespace: team-*, kind: Prometheus, name: '*', labels: {tier: prod}}", true),
        ("{kind: prometheus.monitoring.coreos.com, labels: {tier: 'p*', shard: 1}}", true),
        ("{namespace: team}", false),
        ("{kind: Prometheus.example.com}", false),
        ("{name: m.in}", false),
        ("{labels: {tier: Prod}}", false),
        ("{labels: {absent: '*'}}", false),
    ] {
        let rules = parse(&format!("{HEAD}- {{match: {test}, {AUTO}}}")).unwrap();
        assert_eq!(rules[0].matches("team-a", &object, &labels), expected, "{test}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = parse(&format!("{HEAD}- match: {{kind: Job}}\n  {AUTO}\n")).unwrap();
    assert_eq!(clean[0].key.short(), "Policy/team.yaml#1");
    let typed = format!("{HEAD}- match: {{kind: ' JOB'}}\n  annotations: {{reloader.stakater.com/auto: True}}\n");
    for text in [format!("\u{feff}{}", typed.replace('\n', "\r\n")), format!("---\n# none\n---\n{typed}---\n")] {
        assert_eq!(parse(&text).unwrap(), clean, "{text}");
    }
}

#[test]
fn a_mistake_is_told_with_its_line_and_remedy() {
    for (rule, words) in [
        ("{match: {names: web}, AUTO}", "did you mean `name`?"),
        ("{match: {name: 'a,b'}, AUTO}", "write one name"),
        ("{match: {namespace: ''}, AUTO}", "write one name"),
        ("{match: {namespace: }, AUTO}", "null is not allowed"),
        ("{match: {name: * }, AUTO}", "in quotes"),
        ("{match: {name: *-db }, AUTO}", "in quotes"),
        ("{match: {labels: {'tier=prod': ''}}, AUTO}", "is no label"),
        ("{annotations: {}}", "gives nothing"),
        ("{annotations: {reloader.stakater.io/auto: 'true'}}", "did you mean `reloader.stakater.com/auto`?"),
        ("{annotations: {operator-reloader.io/auto: 'true'}}", "is for a Namespace"),
        ("{annotations: {reloader.stakater.com/ignore: 'true'}}", "is for a source"),
        ("{annotations: {reloader.stakater.com/auto: yes}}", r#"use "true" or "false""#),
        ("{annotations: {operator-reloader.io/canary: 'off'}}", r#"use "true" or "false""#),
        ("{annotations: {operator-reloader.io/rerun: 'yes'}}", r#"use "true" or "false""#),
        ("{annotations: {operator-reloader.io/shared-with: shop}}", "is for a source"),
        ("{annotations: {operator-reloader.io/window: nights}}", "like Mon-Fri 22:00-06:00"),
        ("{annotations: {secret.reloader.stakater.com/reload: 'a,('}}", "regular expression"),
    ] {
        let error = parse(&format!("{HEAD}- {{{AUTO}}}\n- {}", rule.replace("AUTO", AUTO))).unwrap_err();
        assert!(error.starts_with("dir/team.yaml:5:") && error.contains(words), "{rule}: {error}");
    }
}

#[test]
fn a_broken_file_keeps_its_last_good_version_and_is_a_gap_without_one() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("policies");
    let mut folders = PolicyFolders::new(std::slice::from_ref(&folder), &Settings::from_flags([]).unwrap().keys);
    let mut state = || {
        assert!(folders.reread() && !folders.reread());
        (folders.policies().rules.len(), folders.problems().count(), folders.policies().gap.is_some())
    };
    assert_eq!(state(), (0, 1, true), "a folder that was never there");
    fs::create_dir(&folder).unwrap();
    let good = format!("{HEAD}- {{{AUTO}}}");
    for (text, expected) in
        [("rules: [", (0, 1, true)), (&good, (1, 0, false)), ("rules: [", (1, 1, false)), ("", (1, 1, false))]
    {
        fs::write(folder.join("a.yaml"), text).unwrap();
        assert_eq!(state(), expected, "{text}");
    }
    fs::remove_file(folder.join("a.yaml")).unwrap();
    assert_eq!(state(), (0, 0, false));
}

#[test]
fn the_schema_in_the_docs_is_the_commands() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_operator-reloader"));
    let printed = command.env_clear().args(["mappings", "schema", "policy"]).output().unwrap().stdout;
    let published = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/policy.schema.json")).unwrap();
    assert!(printed == published, "run `operator-reloader mappings schema policy > docs/policy.schema.json`");
}
