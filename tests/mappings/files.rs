//! Files as people save them, and folders that change.

use std::{fs, os::unix::fs::symlink, path::Path};

use operator_reloader::{
    config::mapping::{Catalog, LoadedMappings, MappingFolders, parse},
    model::GroupKind,
};

use crate::{HEAD, widget};

fn file(path: &str) -> String {
    format!("{HEAD}rules:\n  - path: {path}\n")
}

fn widget_path(loaded: &LoadedMappings) -> Option<String> {
    loaded.catalog.get(&GroupKind::new("example.com", "Widget"))?.paths().next()
}

fn folders(paths: &[&Path]) -> MappingFolders {
    MappingFolders::new(Catalog::default(), paths.iter().map(|path| path.to_path_buf()).collect())
}

#[test]
fn every_way_to_save_a_file_gives_the_same_mapping() {
    let (plain, expected) = (file("spec.a"), widget("rules: [{path: spec.a}]"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 8] = [
        format!("\u{feff}{plain}").into(),
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', " # note\n\n").into(),
        format!("---\n# nothing\n---\n{plain}---\n...\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        expected.to_value().to_string().into(),
        format!("{:#}", expected.to_value()).replace("  ", "\t").into(),
    ];
    for form in forms {
        assert_eq!(
            parse(&form, "f").as_deref(),
            Ok(std::slice::from_ref(&expected)),
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
}

#[test]
fn bad_bytes_are_an_error_that_gives_their_place() {
    let text =
        ["# café\n".as_bytes(), file("spec.a").as_bytes(), b"paused: [{path: spec.mode, equals: arr\xeat}]\n"].concat();
    let error = parse(&text, "f").unwrap_err().to_string();
    assert_eq!(error, "f:7:39: these bytes are not valid UTF-8; save the file as UTF-8");
}

#[test]
fn an_error_gives_the_line_the_cause_and_the_remedy() {
    let rule = |rule: &str| format!("{HEAD}rules:\n  - path: spec.a\n  - {rule}\n");
    let with = |line: &str| format!("{}{line}\n", file("spec.a"));
    let mut wrong = Vec::new();
    for (text, position, words) in [
        (rule("pth: spec.a"), "f:6:5:", "did you mean `path`?"),
        (with("Paused: []"), "f:6:1:", "did you mean `paused`?"),
        (with("colour: red"), "f:6:1:", "use one of: apiVersion, kind, owner"),
        (rule("{field: spec.a, value: timestmp}"), "f:6:", "did you mean `timestamp`?"),
        (rule("path: spec.my-pod"), "f:6:", "['a.b/c']"),
        (rule("path: spec.pools[*].a"), "f:6:", "several nodes"),
        (rule("path: $..annotations"), "f:6:", "several nodes"),
        (rule("path: spec.a[?@.b == '${lable:x}']"), "f:6:", "${label:KEY}"),
        (rule("path: spec.a[?match(@.b, '${label:x}')]"), "f:6:", "compare it with `==`"),
        (rule("path: spec.a[?@.b == $.spec.c]"), "f:6:", "start with `@`"),
        (rule("path: spec.a[?((((@.b))))]"), "f:6:", "limit of 4"),
        (rule("path: status.a"), "f:6:", "cannot be patched"),
        (rule("field: metadata.name"), "f:6:", "cannot be patched"),
        (rule("{path: spec.a, field: spec.b}"), "f:6:", "exactly one of"),
        (rule("requires: spec.a"), "f:6:", "exactly one of"),
        (rule("{field: spec.a, key: b}"), "f:6:", "use it with `path`"),
        (rule("{path: spec.a, key: a b}"), "f:6:", "no annotation key"),
        (rule("{path: spec.a, key: 'a/${name}'}"), "f:6:", "${workload}"),
        (rule("{path: spec.a, also: spec.b.c}"), "f:6:", "directly under spec"),
        (rule("{action: evict, also: spec.b}"), "f:6:", "part of a patch"),
        (with("paused: [{path: spec.v, atLeast: new}]"), "f:6:", "no version"),
        (with("paused: [{path: spec.v, equals: 1.10}]"), "f:6:", "put it in quotes"),
        (rule("action: runJob"), "f:1:1:", "only on CronJob.batch"),
        (with("ignore: [{kind: Secret}]"), "f:1:1:", "would match every source"),
        (with("workload: {replicas: spec.size}"), "f:1:1:", "`selector` or `podLabels`"),
        (with("rules: []"), "f:6:1:", "duplicate"),
        (with(&format!("---\n{}", file("spec.b"))), "f:7:1:", "mapped twice"),
        (file("spec.a").replace("example.com", "example.com/v1"), "f:1:1:", "without a version"),
        (file("spec.a").replace("io/v1", "io/v2"), "f:1:", "operator-reloader.io/v1"),
        (file("spec.a").replace(", kind: Widget", ""), "f:3:", "`kind` is missing"),
        (with("paused: {path: spec.a}"), "f:6:", "expected a list here"),
        (rule("spec.a"), "f:6:", "expected a map of fields"),
        (HEAD.into(), "f:1:1:", "no rules"),
        (rule("path: [spec"), "f:", "correct the YAML"),
        (with(&format!("paused: [{{path: a, equals: {}{}}}]", "[".repeat(40), "]".repeat(40))), "f:6:", "16 levels"),
        ("#".repeat((1 << 20) + 1), "f: ", "1 MiB"),
    ] {
        let error = parse(text.as_bytes(), "f").unwrap_err().to_string();
        if !error.starts_with(position) || !error.contains(words) {
            wrong.push(format!("expected {position} and {words:?} in: {error}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_broken_file_keeps_its_last_good_version_and_harms_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("a.YML", &file("spec.one"));
    write("notes.txt", "not a mapping");
    write(".a.yaml", "an editor's copy");
    let mut folders = folders(&[folder.path()]);
    let first = folders.reread().unwrap();
    assert_eq!((widget_path(&first).unwrap(), first.problems), ("spec.one".into(), Vec::new()));
    assert!(folders.reread().is_none());

    write("b.yaml", &file("spec.a").replace("Widget", "Gadget"));
    for broken in ["rules: [", ""] {
        write("a.YML", broken);
        let loaded = folders.reread().unwrap();
        assert_eq!((widget_path(&loaded).unwrap(), loaded.catalog.iter().count()), ("spec.one".into(), 2));
        assert!(matches!(&loaded.problems[..], [problem] if problem.file.ends_with("a.YML")), "{loaded:?}");
        assert!(folders.reread().is_none());
    }

    write("a.YML", &file("spec.two"));
    let mended = folders.reread().unwrap();
    assert_eq!((widget_path(&mended).unwrap(), mended.problems), ("spec.two".into(), Vec::new()));
    fs::remove_file(folder.path().join("a.YML")).unwrap();
    assert_eq!(widget_path(&folders.reread().unwrap()), None);
}

#[test]
fn a_mounted_config_map_is_followed_through_its_swap() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str, path: &str| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("widget.yaml"), file(path)).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..1", "spec.one");
    symlink("..data/widget.yaml", at("widget.yaml")).unwrap();
    let mut folders = folders(&[folder.path()]);
    assert_eq!(widget_path(&folders.reread().unwrap()).unwrap(), "spec.one");
    publish("..2", "spec.two");
    let loaded = folders.reread().unwrap();
    assert_eq!((widget_path(&loaded).unwrap(), loaded.problems), ("spec.two".into(), Vec::new()));
}

#[test]
fn a_later_folder_wins_and_a_missing_one_or_a_second_file_for_a_kind_is_reported() {
    let root = tempfile::tempdir().unwrap();
    let later = root.path().join("later");
    fs::write(root.path().join("a.yaml"), file("spec.a")).unwrap();
    fs::write(root.path().join("b.yaml"), file("spec.b")).unwrap();
    let mut folders = folders(&[root.path(), &later]);
    let loaded = folders.reread().unwrap();
    assert_eq!(widget_path(&loaded).unwrap(), "spec.a");
    assert!(loaded.problems[0].to_string().contains("b.yaml: Widget.example.com is already mapped in"));
    assert!(loaded.problems[1].to_string().contains("later: cannot read the mappings folder"));

    fs::create_dir(&later).unwrap();
    fs::write(later.join("c.json"), widget("rules: [{path: spec.c}]").to_value().to_string()).unwrap();
    let loaded = folders.reread().unwrap();
    assert_eq!((widget_path(&loaded).unwrap(), loaded.problems.len()), ("spec.c".into(), 1));
}
