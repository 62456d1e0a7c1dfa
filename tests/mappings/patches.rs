//! Which rule applies, and what its patch does.

use json_patch::PatchOperation;
use operator_reloader::config::mapping::{Action, RuleAction, StampPatch, StampSite};
use serde_json::{Value, json};

use crate::{STAMP, locate, site, widget};

const POOLS: &str = "rules:\n  - path: $.spec.pools[?@.name == '${label:a.io/pool}'].meta.annotations";

fn object(spec: Value) -> Value {
    json!({"metadata": {"name": "w", "uid": "u", "resourceVersion": "7"}, "spec": spec})
}

/// Patches as the API server does, to which an absent member passes a test for null. `None` is a refusal.
fn apply(site: &StampSite, object: &Value) -> Option<Value> {
    let mut patched = object.clone();
    match site.patch("u", "7", &json!("new")) {
        StampPatch::Merge(patch) => json_patch::merge(&mut patched, &patch),
        StampPatch::Json(patch) => {
            for operation in patch.0 {
                let is_absent = matches!(&operation, PatchOperation::Test(test)
                    if test.value.is_null() && patched.pointer(test.path.as_str()).is_none());
                if !is_absent {
                    json_patch::patch(&mut patched, &[operation]).ok()?;
                }
            }
        }
    }
    (patched["metadata"]["uid"] == object["metadata"]["uid"]).then_some(patched)
}

#[test]
fn a_plain_path_is_one_merge_patch_with_the_uid() {
    for path in ["$.spec.pod.annotations", "spec.pod.annotations", ".spec.pod.annotations"] {
        let site = site(&widget(&format!("rules: [{{path: {path}}}]")), &object(json!({})), &[]);
        let expected = json!({"metadata": {"uid": "u"}, "spec": {"pod": {"annotations": {STAMP: "new"}}}});
        assert_eq!(site.patch("u", "7", &json!("new")), StampPatch::Merge(expected));
        assert_eq!((site.id(), site.current()), ("spec.pod.annotations", None));
        assert!(site.is_stamp_annotation() && !site.must_disown());
    }
}

#[test]
fn a_fixed_key_goes_beside_the_uid_in_the_owners_metadata() {
    let mapping = widget("rules: [{path: metadata.annotations, key: a.io/restart}]");
    let site = site(&mapping, &json!({"metadata": {"annotations": {"a.io/restart": "old"}}}), &[]);
    let expected = json!({"metadata": {"uid": "u", "annotations": {"a.io/restart": "new"}}});
    assert_eq!(site.patch("u", "7", &json!("new")), StampPatch::Merge(expected));
    assert_eq!((site.id(), site.current()), ("metadata.annotations['a.io/restart']", Some(&json!("old"))));
    assert!(!site.is_stamp_annotation());
}

#[test]
fn a_list_patch_is_refused_if_anything_it_relies_on_changed() {
    let before = object(json!({"pools": [{"name": "a"}, {"name": "b", "size": 1}]}));
    let found = site(&widget(POOLS), &before, &[("a.io/pool", "b")]);
    let stamped = json!({"name": "b", "size": 1, "meta": {"annotations": {STAMP: "new"}}});
    assert_eq!(apply(&found, &before), Some(object(json!({"pools": [{"name": "a"}, stamped]}))));
    assert!(found.must_disown());

    let reordered = object(json!({"pools": [{"name": "b"}, {"name": "a"}]}));
    assert_eq!(apply(&found, &reordered), None);
    assert_eq!(site(&widget(POOLS), &reordered, &[("a.io/pool", "b")]).id(), found.id());
    let labelled = object(json!({"pools": [{"name": "a"}, {"name": "b", "meta": {"labels": {"x": "y"}}}]}));
    assert_eq!(apply(&found, &labelled), None);
    let mut recreated = before.clone();
    recreated["metadata"]["uid"] = json!("other");
    assert_eq!(apply(&found, &recreated), None);
    let mut busy = before;
    busy["metadata"]["resourceVersion"] = json!("8");
    assert!(apply(&found, &busy).is_some(), "a status update must not get in the way");
}

#[test]
fn a_required_component_is_never_created() {
    let mapping = widget("rules: [{requires: spec.proxy, path: spec.proxy.pod.annotations}]");
    let error = locate(&mapping, &object(json!({"proxy": null})), &[]).unwrap_err().to_string();
    assert!(error.contains("StatefulSet/web (rule 1: spec.proxy is required and absent)"), "{error}");
    let found = site(&mapping, &object(json!({"proxy": {}})), &[]);
    assert!(found.must_disown() && apply(&found, &object(json!({"proxy": {}}))).is_some());
    assert_eq!(apply(&found, &object(json!({}))), None);

    let aside = widget("rules: [{requires: spec.proxy, path: spec.proxyAnnotations}]");
    let mut removed = object(json!({}));
    removed["metadata"]["resourceVersion"] = json!("8");
    assert_eq!(apply(&site(&aside, &object(json!({"proxy": {}})), &[]), &removed), None);
}

#[test]
fn a_workloads_kind_may_be_in_any_case() {
    let mapping = widget("rules: [{workload: {kind: statefulset}, path: spec.sets}, {action: leave}]");
    assert_ne!(locate(&mapping, &object(json!({})), &[]), Ok(Action::Instead(RuleAction::Leave)));
}

#[test]
fn the_first_rule_that_applies_is_used() {
    let mapping = widget(
        "rules:
  - {workload: {kind: Deployment}, path: spec.never}
  - {workload: {labels: {role: 'db-*', of: '${name}'}}, path: spec.db}
  - {when: {path: spec.mode, equals: fast}, path: spec.fast}
  - {requires: spec.extra, path: spec.extra.annotations}
  - path: spec.parts['${label:part}'].annotations
  - path: spec.rest",
    );
    for (spec, labels, expected) in [
        (json!({}), &[("role", "db-1"), ("of", "w")][..], "spec.db"),
        (json!({"mode": "fast"}), &[("role", "db-1"), ("of", "x")], "spec.fast"),
        (json!({"mode": "slow", "extra": {"size": 1}}), &[], "spec.extra.annotations"),
        (json!({"parts": {"a.b": {"annotations": {STAMP: "1"}}}}), &[("part", "a.b")], "spec.parts['a.b'].annotations"),
        (json!({}), &[], "spec.rest"),
    ] {
        assert_eq!(site(&mapping, &object(spec), labels).id(), expected);
    }
}

#[test]
fn a_label_is_only_ever_text() {
    for name in ["x' || @.name != 'x", "\\", "${label:a.io/pool}", "a\"]"] {
        let pools = object(json!({"pools": [{"name": "other"}, {"name": name.replace('=', "")}]}));
        let patched = apply(&site(&widget(POOLS), &pools, &[("a.io/pool", &name.replace('=', ""))]), &pools).unwrap();
        assert_eq!(patched["spec"]["pools"][0], json!({"name": "other"}));
        assert_eq!(patched["spec"]["pools"][1]["meta"]["annotations"][STAMP], "new");
    }
}

#[test]
fn a_rule_that_does_not_fit_is_an_error_and_no_later_rule_is_tried() {
    for (rule, spec, expected) in [
        ("path: \"spec.pools[?@.name == 'a']\"", json!({}), "selects 0 list entries"),
        ("path: \"spec.pools[?@.name == 'a']\"", json!({"pools": [{"name": "a"}, {"name": "a"}]}), "selects 2"),
        ("path: 'spec.pools[2].annotations'", json!({"pools": [{}, {}]}), "selects 0"),
        ("path: spec.pod.annotations", json!({"pod": ["x"]}), "is not a map"),
        ("field: spec.pod", json!({"pod": {"size": 1}}), "would overwrite"),
        ("field: spec.nonce, value: counter", json!({"nonce": "x"}), "no whole number"),
    ] {
        let mapping = widget(&format!("rules: [{{{rule}}}, {{path: spec.rest}}]"));
        let error = locate(&mapping, &object(spec), &[]).unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains("rule 1 of the mapping for Widget.example.com"), "{error}");
    }
}

#[test]
fn values_have_the_type_of_their_place() {
    let now = "2030-01-02T03:04:05.678Z".parse().unwrap();
    for (rule, spec, expected) in [
        ("field: spec.x", json!({"x": "old"}), json!("random")),
        ("field: spec.x, value: timestamp", json!({}), json!("2030-01-02T03:04:06Z")),
        ("field: spec.x, value: counter", json!({}), json!(1)),
        ("field: spec.x, value: counter", json!({"x": 41}), json!(42)),
        ("field: spec.x, value: counter", json!({"x": "41"}), json!("42")),
        ("field: spec.x, value: counter", json!({"x": i64::MAX}), json!(1)),
        ("path: spec.x, value: counter", json!({}), json!("1")),
    ] {
        let site = site(&widget(&format!("rules: [{{{rule}}}]")), &object(spec), &[]);
        assert_eq!(site.next_value("random", now), expected, "{rule}");
    }
}

#[test]
fn an_excerpt_holds_only_what_is_read() {
    let mapping = widget(&format!("{POOLS}\n  - path: metadata.annotations"));
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "password", "a": "b"});
    let object = json!({"metadata": {"name": "w", "annotations": annotations}, "status": {"ready": 1},
                        "spec": {"password": "x", "pools": [{"name": "a", "size": 1, "meta": {"labels": {"x": "y"}}}]}});
    let expected = json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"pools": [{"name": "a", "meta": {}}]}});
    assert_eq!(mapping.excerpt(&object), expected);
}

#[test]
fn a_cluster_scoped_owner_confirms_only_the_namespaces_that_it_names() {
    let mapping = widget("namespace: spec.in\nrules: [{path: spec.a}]");
    let confirms = |named: Value| mapping.confirms_namespace(&mapping.excerpt(&object(json!({"in": named}))), "ops");
    assert!(confirms(json!("ops")) && confirms(json!(["dev", "ops"])));
    assert!(!confirms(json!("dev")) && !confirms(json!("*")) && !confirms(json!([])) && !confirms(Value::Null));
    assert!(!widget("rules: [{path: spec.a}]").confirms_namespace(&object(json!({"in": "ops"})), "ops"));
}

fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    match random.u8(if depth == 0 { 0..3 } else { 0..12 }) {
        0 => Value::Null,
        1 => json!("x"),
        2 => json!(1),
        3..7 => (0..random.u8(0..3)).map(|_| random_value(random, depth - 1)).collect(),
        _ => {
            let keys = ["a", "b", STAMP].into_iter().filter(|_| random.u8(0..3) > 0).collect::<Vec<_>>();
            keys.into_iter().map(|key| (key, random_value(random, depth - 1))).collect()
        }
    }
}

/// Every value that is not a map or a list, by where it is.
fn leaves(value: &Value, at: String) -> Vec<(String, Value)> {
    match value {
        Value::Object(map) => map.iter().flat_map(|(key, child)| leaves(child, format!("{at}/{key}"))).collect(),
        Value::Array(list) => list.iter().zip(0..).flat_map(|(child, i)| leaves(child, format!("{at}/{i}"))).collect(),
        Value::Null => Vec::new(),
        leaf => vec![(at, leaf.clone())],
    }
}

#[test]
fn on_any_object_a_patch_writes_one_value_and_harms_no_other() {
    let rules = [
        "path: spec.a.b",
        "field: spec.a.b",
        "path: 'spec.a[-1].b'",
        "path: \"spec.a[?@.a == 'x'].b\"",
        "path: 'spec.a[?!@.a.a].b'",
        "path: 'spec.a[?length(@.a) > 0].b'",
        "requires: spec.b, path: spec.b.a",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for rule in rules {
        let (mapping, mut patched) = (widget(&format!("rules: [{{{rule}}}]")), 0);
        for before in (0..600).map(|_| object(random_value(&mut random, 4))) {
            if locate(&mapping, &before, &[]).is_err() {
                continue;
            }
            let after = apply(&site(&mapping, &before, &[]), &before).unwrap_or_else(|| panic!("{rule}: {before}"));
            let (written, kept): (Vec<_>, Vec<_>) =
                leaves(&after, String::new()).into_iter().partition(|l| l.1 == "new");
            let mut expected = leaves(&before, String::new());
            expected.retain(|(at, _)| *at != written[0].0);
            assert_eq!((written.len(), kept), (1, expected), "{rule}: {before}");
            assert_eq!(site(&mapping, &after, &[]).current(), Some(&json!("new")), "{rule}: {before}");
            patched += 1;
        }
        assert!(patched > 0, "{rule} never applied");
    }
}

#[test]
fn a_seed_is_written_with_the_stamp_and_overwrites_nothing() {
    let mapping =
        widget("rules: [{path: spec.pod.metadata.annotations, seed: {path: spec.pod.spec.containers, value: []}}]");
    let (own, stamp) = (json!([{"name": "mine"}]), json!({"annotations": {STAMP: "new"}}));
    for (before, pod_spec) in [
        (json!({}), json!({"containers": []})),
        (json!({"pod": {"metadata": {"annotations": {STAMP: "old"}}}}), json!({"containers": []})),
        (json!({"pod": {"spec": {"hostNetwork": true}}}), json!({"hostNetwork": true, "containers": []})),
        (json!({"pod": {"spec": {"containers": own}}}), json!({"containers": own})),
    ] {
        let (before, after) = (object(before), object(json!({"pod": {"metadata": stamp, "spec": pod_spec}})));
        let found = site(&mapping, &before, &[]);
        assert_eq!(apply(&found, &before), Some(after));
        assert!(found.must_disown(), "owning the containers would make the user's apply conflict");
    }
    let meanwhile = object(json!({"pod": {"spec": {"containers": own}}}));
    assert_eq!(apply(&site(&mapping, &object(json!({"pod": {}})), &[]), &meanwhile), None);
    assert!(locate(&mapping, &object(json!({"pod": {"spec": "text"}})), &[]).is_err());
}

#[test]
fn new_fields_that_cannot_work_are_refused() {
    for (body, words) in [
        ("rules: [{path: spec.a, seed: {path: spec.a.b, value: 1}}]", "overlaps"),
        ("rules: [{path: spec.a, seed: {path: status.b, value: 1}}]", "under spec"),
        ("rules: [{path: spec.a, seed: {path: 'spec.b[0].c', value: 1}}]", "only names"),
        ("rules: [{path: spec.a, seed: {path: spec.b, value: null}}]", "no value"),
        ("rules: [{action: leave, seed: {path: spec.b, value: 1}}]", "part of a patch"),
        ("rules: [{path: spec.a, value: flag}]", "`key` or `field`"),
        ("workload: {template: spec.a}\nrules: [{action: stampWorkload}]", "an owner of workloads"),
        ("hotReload: [{kind: Secret}]\nrules: [{path: spec.a}]", "every source"),
    ] {
        let refusal =
            operator_reloader::config::mapping::parse(format!("{}{body}", crate::HEAD).as_bytes(), "f").unwrap_err();
        assert!(refusal.message.contains(words), "{body}: {refusal}");
    }
}
