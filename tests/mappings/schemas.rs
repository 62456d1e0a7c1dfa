//! Checking and suggesting against a CRD.

use operator_reloader::{
    cli::mappings::authoring::{
        check::{Conformance, check},
        suggest::{LiveExample, Suggestion},
    },
    config::mapping::{self, crd::Crd},
};
use serde_json::{Value, json};

use crate::{site, widget};

pub fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

pub fn map() -> Value {
    json!({"type": "object", "additionalProperties": {"type": "string"}})
}

pub fn definition(spec: Value) -> Value {
    let schema = json!({"openAPIV3Schema": object(json!({"spec": spec}))});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1alpha1", "served": true, "schema": {"openAPIV3Schema": object(json!({}))}},
                     {"name": "v1", "served": true, "schema": schema}],
    }})
}

fn pod_template() -> Value {
    let mut spec = object(json!({"containers": {"type": "array"}}));
    spec["required"] = json!(["containers"]);
    object(json!({"metadata": object(json!({"annotations": map()})), "spec": spec}))
}

fn crd(properties: Value) -> Crd {
    Crd::from_value(definition(object(properties))).unwrap()
}

#[test]
fn check_tells_the_verdicts_apart() {
    use Conformance::{CrdAbsent, Invalid, Pruned, Unknown, Valid, Warning};
    let entry = object(json!({"name": {"type": "string"}, "annotations": map()}));
    let crd = crd(json!({
        "podAnnotations": map(),
        "template": object(json!({"metadata": {"type": "object"}})),
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "pools": {"type": "array", "items": entry},
        "sets": {"type": "array", "items": entry, "x-kubernetes-list-type": "map"},
        "proxy": {"type": "object", "required": ["name"], "properties": entry["properties"]},
        "restartAt": {"type": "string", "format": "date-time"},
        "pod": pod_template(),
        "nonce": {"type": "integer"},
    }));
    for (rule, verdicts, words) in [
        ("path: spec.podAnnotations", &[Valid][..], ""),
        ("path: metadata.annotations, key: a/b", &[Valid], ""),
        ("path: spec.podAnotations", &[Pruned], "did you mean `podAnnotations`?"),
        ("path: spec.template.metadata.annotations", &[Pruned], "no `annotations`"),
        ("path: spec.template", &[Pruned], "is no map"),
        ("path: spec.free.a.b", &[Unknown], "any field"),
        ("path: spec.pools.annotations", &[Invalid], "pick an entry"),
        ("path: \"spec.pools[?@.name == 'a'].annotations\"", &[Valid, Warning], "atomic list"),
        ("path: \"spec.sets[?@.name == 'a'].annotations\"", &[Valid], ""),
        ("path: \"spec.sets[?@.nmae == 'a'].annotations\"", &[Pruned], "did you mean `name`?"),
        ("path: spec.proxy.annotations", &[Valid, Warning], "add `requires`"),
        ("requires: spec.proxy, path: spec.proxy.annotations", &[Valid], ""),
        ("requires: spec.free.a, path: spec.proxy.annotations", &[Valid, Warning], "add `requires`"),
        ("path: spec.proxy.annotations, seed: {path: spec.proxy.name, value: a}", &[Valid], ""),
        ("path: spec.pod.metadata.annotations", &[Valid, Warning], "without `spec.containers`"),
        ("requires: spec.pod, path: spec.pod.metadata.annotations", &[Valid], ""),
        ("path: spec.pod.metadata.annotations, seed: {path: spec.pod.spec.containers, value: []}", &[Valid], ""),
        ("path: spec.podAnnotations, seed: {path: spec.nonse, value: 1}", &[Valid, Pruned], "`nonce`"),
        ("when: {path: spec.mode}, path: spec.podAnnotations", &[Valid, Warning], "never set"),
        ("path: metadata.annotations, also: spec.nonce", &[Valid, Invalid], "type integer"),
        ("path: metadata.annotations, also: spec.task", &[Valid, Pruned], "no `task`"),
        ("field: spec.restartAt", &[Invalid], "value: timestamp"),
        ("field: spec.restartAt, value: timestamp", &[Valid], ""),
        ("field: spec.nonce", &[Invalid], "value: counter"),
        ("field: spec.nonce, value: counter", &[Valid], ""),
        ("field: spec.podAnnotations", &[Invalid], "use `path`"),
    ] {
        let findings = check(&widget(&format!("rules: [{{{rule}}}]")), Some(&crd));
        assert_eq!(findings.iter().map(|finding| finding.verdict).collect::<Vec<_>>(), verdicts, "{rule}");
        assert!(findings.last().unwrap().message.contains(words), "{findings:?}");
    }
    assert_eq!(check(&widget("rules: [{path: spec.a}]"), None)[0].verdict, CrdAbsent);
}

#[test]
fn check_compares_the_owner_with_the_crd() {
    for (wrong, words) in
        [("version: v2", "owner.version"), ("plural: widgetz", "is widgets"), ("scope: Cluster", "scope")]
    {
        let text = crate::HEAD.replace('}', &format!(", {wrong}}}\nrules: [{{path: spec.a}}]"));
        let findings = check(&mapping::parse(text.as_bytes(), "f").unwrap()[0], Some(&crd(json!({"a": map()}))));
        assert!(findings[0].verdict.is_error() && findings[0].message.contains(words), "{findings:?}");
    }
}

#[test]
fn check_reports_a_version_that_would_erase_stored_fields() {
    let list = |entry| json!({"type": "array", "items": entry});
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let (text, port) = (json!({"type": "string"}), object(json!({"port": {"type": "integer"}})));
    let pinned = crate::HEAD.replace('}', ", version: v1}\nrules: [{path: metadata.annotations}]");
    let pinned = mapping::parse(pinned.as_bytes(), "f").unwrap().remove(0);
    for (stored, written, lost) in [
        (object(json!({"oauth": text})), object(json!({})), Some("spec.oauth,")),
        (list(port.clone()), list(object(json!({}))), Some("spec[*].port,")),
        (open.clone(), port.clone(), Some("spec.*,")),
        (map(), port.clone(), Some("spec.*,")),
        (port.clone(), open, None),
        (object(json!({})), port, None),
    ] {
        let mut definition = definition(written);
        definition["spec"]["versions"][0]["storage"] = true.into();
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = object(json!({"spec": stored}));
        let first = |mapping, crd: &Value| check(mapping, Crd::from_value(crd.clone()).as_ref()).remove(0);
        let finding = first(&pinned, &definition);
        assert_eq!(finding.verdict.is_error(), lost.is_some(), "{finding:?}");
        assert!(finding.message.contains(lost.unwrap_or_default()), "{finding:?}");

        let unpinned = widget("rules: [{path: metadata.annotations}]");
        assert_eq!(first(&unpinned, &definition).verdict, Conformance::Valid);
        definition["spec"]["conversion"] = json!({"strategy": "Webhook"});
        assert_eq!(first(&pinned, &definition).verdict, Conformance::Valid);
    }
}

fn suggested(crd: &Crd, evidence: &[LiveExample]) -> (mapping::Mapping, String) {
    let text = Suggestion::new(crd, evidence).unwrap().to_string();
    (mapping::parse(text.as_bytes(), "suggested").unwrap().remove(0), text)
}

#[test]
fn suggest_prefers_pods_and_leaves_out_other_objects() {
    let annotated = object(json!({"annotations": map()}));
    let others = json!({"service": annotated, "ingressAnnotations": map(), "volumeClaimTemplate": annotated});
    assert!(Suggestion::new(&crd(others.clone()), &[]).is_none());
    let mut all = others;
    json_patch::merge(&mut all, &json!({"annotations": map(), "commonMetadata": annotated, "podMetadata": annotated}));
    let (mapping, text) = suggested(&crd(all), &[]);
    assert_eq!(mapping.paths().collect::<Vec<_>>(), ["spec.podMetadata.annotations"]);
    assert!(text.ends_with("first:\n#   $.spec.annotations\n#   $.spec.commonMetadata.annotations\n"), "{text}");
}

#[test]
fn suggest_never_creates_a_pod_template() {
    let mut group = object(json!({"leaderTemplate": pod_template(), "workerTemplate": pod_template()}));
    group["required"] = json!(["workerTemplate"]);
    let mut spec = object(json!({"leaderWorkerTemplate": group}));
    spec["required"] = json!(["leaderWorkerTemplate"]);
    let (_, text) = suggested(&Crd::from_value(definition(spec)).unwrap(), &[]);
    assert!(text.contains("  - path: $.spec.leaderWorkerTemplate.workerTemplate.metadata.annotations\n"), "{text}");

    let optional = crd(json!({"podTemplate": pod_template()}));
    let (mapping, text) = suggested(&optional, &[]);
    assert!(text.contains("requires: $.spec.podTemplate\n") && text.contains("`seed`"), "{text}");
    assert!(check(&mapping, Some(&optional)).iter().all(|finding| finding.verdict == Conformance::Valid));
}

fn workload(labels: Value, annotations: Value) -> Value {
    json!({"metadata": {"labels": labels}, "spec": {"template": {"metadata": {"annotations": annotations}}}})
}

#[test]
fn suggest_learns_the_path_and_the_labels_from_live_objects() {
    let owner = json!({"spec": {"groups": [{"id": "hot", "extras": {"a": "1"}}, {"id": "cold"}], "tags": {"b": "2"}}});
    let workloads = vec![workload(json!({"x.io/group": "hot"}), json!({"a": "1", "hash": "0"}))];
    let (mapping, _) =
        suggested(&crd(json!({"podAnnotations": map()})), &[LiveExample { owner: owner.clone(), workloads }]);
    assert_eq!(site(&mapping, &owner, &[("x.io/group", "cold")]).id(), "spec.groups[?@.id == 'cold'].extras");

    let component = object(json!({"podAnnotations": map()}));
    let owner = json!({"spec": {"reader": {}, "writer": {}}});
    let workloads = ["reader", "writer"].map(|name| workload(json!({"x.io/part": name}), json!({}))).into();
    let crd = crd(json!({"reader": component, "writer": component}));
    let (mapping, text) = suggested(&crd, &[LiveExample { owner: owner.clone(), workloads }]);
    assert_eq!(site(&mapping, &owner, &[("x.io/part", "writer")]).id(), "spec.writer.podAnnotations");
    assert!(!text.contains("guess") && suggested(&crd, &[]).1.contains("guess"), "{text}");
}
