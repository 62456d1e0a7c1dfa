//! The built-in mappings against stand-ins, the operators' real CRDs, and real operators.

mod operators;
mod sample;
mod sources;
mod stamps;
mod stand_in;
mod traps;
mod trial;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use e2e::controller::command;
use e2e::prelude::*;
use sample::{Fields, Sample};

fn mappings(args: &[&str]) -> Output {
    command().arg("mappings").args(args).run()
}

fn json_of(args: &[&str]) -> Vec<Value> {
    serde_json::from_str(&mappings(&[args, &["-o", "json"]].concat()).ok()).unwrap()
}

fn folder(variable: &str) -> String {
    std::path::absolute(e2e::path_from_env(variable).unwrap()).unwrap().display().to_string()
}

/// The entries of `mappings list` whose CRD is in the folder, each with that CRD.
fn with_crds_in(folder: &str) -> Vec<(Value, Value)> {
    let findings = json_of(&["check", "--crds", folder]);
    let has_crd = |entry: &Value| {
        let kind = format!("{}.{}", text(&entry["kind"]), text(&entry["group"]));
        findings.iter().any(|finding| finding["kind"] == kind && finding["path"] != "")
    };
    let mut groups = BTreeMap::new();
    let pair = |entry: Value| {
        let group = text(&entry["group"]);
        let crds: &Vec<Value> =
            groups.entry(group.to_owned()).or_insert_with(|| e2e::real::crds_in(Path::new(folder), group));
        let crd = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == entry["kind"]).unwrap().clone();
        (entry, crd)
    };
    json_of(&["list"]).into_iter().filter(has_crd).map(pair).collect()
}

fn with_crds() -> Vec<(Value, Value)> {
    let pairs = with_crds_in(&folder("E2E_CRDS"));
    assert!(pairs.len() >= 50, "E2E_CRDS has the CRDs of only {} kinds", pairs.len());
    pairs
}

#[test]
#[cfg_attr(not(e2e_crds), ignore = "needs E2E_CRDS")]
fn the_catalog_passes_check_with_no_warning_but_for_atomic_lists() {
    let findings = json_of(&["check", "--crds", &folder("E2E_CRDS")]);
    let is_unexpected = |finding: &&Value| {
        // Older CloneSets have the first, and newer Keycloaks the second.
        let is_for_another_release =
            ["spec.updateStrategy.paused", "spec.update.strategy"].contains(&text(&finding["path"]));
        finding["verdict"] == "warning" && !text(&finding["message"]).contains("atomic") && !is_for_another_release
    };
    assert_eq!(findings.iter().find(is_unexpected), None);
    assert!(findings.iter().filter(|finding| finding["verdict"] == "valid").count() >= 50);
}

/// A path without its brackets, so that any entry of a list is the same place.
fn place(path: &str) -> String {
    path.trim_start_matches("$.").split(['[', ']']).step_by(2).collect()
}

#[test]
#[cfg_attr(not(e2e_crds), ignore = "needs E2E_CRDS")]
fn suggest_ranks_the_catalogs_path_first_for_four_kinds_in_five() {
    let (scratch, mut kinds, mut missed) = (e2e::process::scratch(), 0, Vec::new());
    let file = scratch.path().join("crd.json");
    for (entry, crd) in with_crds() {
        // A restart trigger in the owner's own metadata is no pod annotation.
        let known: BTreeSet<_> =
            items(&entry["paths"]).iter().map(text).filter(|p| p.starts_with("spec")).map(place).collect();
        if known.is_empty() {
            continue;
        }
        kinds += 1;
        std::fs::write(&file, crd.to_string()).unwrap();
        let suggested = mappings(&["suggest", "--crd", file.to_str().unwrap()]).stdout;
        let first = suggested.lines().find_map(|line| line.split_once("path: ")).map(|(_, path)| place(path));
        if first.is_none_or(|first| !known.contains(&first)) {
            missed.push(text(&entry["kind"]).to_owned());
        }
    }
    eprintln!("right for {} of {kinds} kinds; missed {missed:?}", kinds - missed.len());
    assert!(missed.len() * 5 <= kinds);
}

fn patching_rules(entry: &Value) -> impl Iterator<Item = &Value> {
    items(&entry["mapping"]["rules"]).iter().filter(|rule| rule["action"].is_null())
}

/// No operator runs here. Each rule gets an owner and an empty workload of its own, and all use one Secret.
/// Gives the number of rules that were tried.
fn assert_only_stamps_are_written(kinds: &[(Value, Value)], rules_of_each: usize, fields: Fields) -> usize {
    let ns = Cluster::start().namespace("catalog");
    ns.apply(secret("db", &[("password", "1")]));
    // A pod template that has every field requires these.
    ns.apply(secret("other", &[("other", "1")]));
    ns.apply(config_map("other", &[("other", "1")]));
    // The CRDs go in together, because the API server delays each creation for a CRD that is only seconds old.
    for (_, crd) in kinds {
        ns.apply(crd.clone());
    }
    let (mut samples, mut refused) = (Vec::new(), Vec::new());
    for (entry, crd) in kinds {
        for (position, rule) in patching_rules(entry).take(rules_of_each).enumerate() {
            let name = format!("{}-{position}-{}", text(&entry["kind"]).to_lowercase(), samples.len());
            match Sample::create(&ns, &name, &entry["mapping"], rule, crd, fields) {
                Ok(sample) => samples.push(sample),
                Err(refusal) => refused.push(format!("{name}: {refusal}")),
            }
        }
    }
    assert!(refused.is_empty(), "the API server refused samples: {refused:#?}");
    let controller = ns.controller().cluster_wide().start();
    for sample in &samples {
        controller.recorded(&sample.name);
    }
    ns.apply(secret("db", &[("password", "2")]));
    let tried = samples.len();
    eprintln!("{tried} rules of {} kinds", kinds.len());
    eventually("a value at the path of every rule", || {
        samples.retain(|sample| !sample.assert_patched_if_changed(&ns));
        let names: Vec<_> = samples.iter().map(|sample| &sample.name).collect();
        if names.is_empty() { Ok(()) } else { Err(format!("none in {names:?}")) }
    });
    tried
}

#[test]
#[cfg_attr(not(e2e_crds), ignore = "needs E2E_CRDS")]
fn each_rule_writes_its_value_under_the_real_crd_and_nothing_else() {
    assert_only_stamps_are_written(&with_crds(), usize::MAX, Fields::Required);
}

/// No object can have every field and pass every check, so the CRDs keep only what decides pruning and defaults.
fn each_kind_gains_only_its_stamp(folder: &str) -> usize {
    let mut kinds = with_crds_in(folder);
    for (_, crd) in &mut kinds {
        for version in crd["spec"]["versions"].as_array_mut().unwrap() {
            sample::remove_checks(&mut version["schema"]["openAPIV3Schema"]);
        }
    }
    assert_only_stamps_are_written(&kinds, 1, Fields::All)
}

#[test]
#[cfg_attr(not(e2e_crds), ignore = "needs E2E_CRDS")]
fn a_resource_with_every_field_of_its_schema_gains_only_the_stamp() {
    assert!(each_kind_gains_only_its_stamp(&folder("E2E_CRDS")) >= 50);
}
