//! The smallest or the fullest resource that a real CRD accepts and a given rule applies to.

use e2e::api::{Refusal, Verb};
use e2e::prelude::*;

/// What every label in a path's variable or a pattern is given.
const WORD: &str = "sample";

/// Which of its schema's fields a sample has.
#[derive(Clone, Copy, PartialEq)]
pub enum Fields {
    Required,
    All,
}

pub struct Sample {
    pub name: String,
    url: String,
    before: Value,
    /// The keys from the root to where the rule must write; `0` enters a list.
    expected: Vec<String>,
    rule: Value,
}

impl Sample {
    pub fn create(
        ns: &Namespace,
        name: &str,
        mapping: &Value,
        rule: &Value,
        crd: &Value,
        fields: Fields,
    ) -> Result<Self, Refusal> {
        let (version, schema) = version(mapping, crd);
        let (owner, path) = (&mapping["owner"], rule["path"].as_str().unwrap_or(text(&rule["field"])));
        let mut sample = object(&format!("{}/{version}", text(&owner["group"])), text(&owner["kind"]), name).auto();
        sample = sample.with(json!({"spec": {}})).with(needed_by(text(&owner["kind"]), name));
        let mut labels = rule["workload"]["labels"].as_object().cloned().unwrap_or_default();
        labels.values_mut().for_each(|value| *value = text(value).replace('*', WORD).into());

        let mut expected = keys(path);
        if let Some((field, label)) = filter(path) {
            let entry = &expected[..=expected.iter().position(|key| key == "0").unwrap()];
            *reach(&mut sample, entry) = json!({field: WORD});
            labels.insert(label.into(), WORD.into());
        }
        let is = |value: &Value| if value.is_null() { json!({}) } else { value.clone() };
        let namespace = json!(ns.name);
        let when = &rule["when"];
        let tested = if when["atLeast"].is_string() { &when["atLeast"] } else { &when["equals"] };
        // The only `unless` of the catalog is for a required map that is empty.
        let required = if rule["unless"].is_null() { Value::Null } else { json!({WORD: WORD}) };
        for (path, value) in
            [(&rule["requires"], &required), (&when["path"], tested), (&mapping["namespace"], &namespace)]
        {
            if let Some(node) = path.as_str().map(|path| reach(&mut sample, &keys(path))).filter(|node| node.is_null())
            {
                *node = is(value);
            }
        }
        let borrows_template = sample["spec"]["workloadRef"].is_object();
        if borrows_template {
            ns.apply(deployment("template", 0).uses_secret("db"));
            let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "template"});
            sample = sample.with(json!({"spec": {"workloadRef": reference, "template": null}}));
        }
        complete(&mut sample, schema);
        if fields == Fields::All {
            let smallest = sample["spec"].clone();
            fill(&mut sample["spec"], &schema["properties"]["spec"]);
            // A schema can require fields that it does not describe.
            complete(&mut sample, schema);
            // The controller has to understand these two, so they cannot hold just any value.
            if mapping["workload"]["selector"].is_array() {
                let kept = json!({"selector": smallest["selector"], "workloadRef": smallest["workloadRef"]});
                sample = sample.with(json!({"spec": {"selector": null}})).with(json!({"spec": kept}));
            }
        }

        let resource = ns.api().resource_of(&sample);
        let mut before = ns.api().attempt(Verb::Create, &resource.collection(&ns.name), &sample)?;
        if sample["status"].is_object() {
            let status = format!("{}/status", resource.path(&ns.name, name));
            before = ns.api().attempt(Verb::MergePatch, &status, &json!({"status": sample["status"]}))?;
        }
        if mapping["workload"].is_null() {
            let kind = rule["workload"]["kind"].as_str().unwrap_or("Deployment");
            ns.apply(idle(kind, name).owned_by(&before).with(json!({"metadata": {"labels": labels}})));
        } else if let Some(labels) = mapping["workload"].get("podLabels") {
            let labels: Value = labels.to_string().replace("${name}", name).parse().unwrap();
            let spec = &idle("Deployment", name)["spec"]["template"]["spec"];
            ns.apply(
                object("v1", "Pod", name).owned_by(&before).with(json!({"metadata": {"labels": labels}, "spec": spec})),
            );
        }
        if rule["path"].is_string() {
            expected.push(rule["key"].as_str().unwrap_or(STAMP).replace("${workload}", name));
        }
        Ok(Self { name: name.into(), url: resource.path(&ns.name, name), before, expected, rule: rule.clone() })
    }

    /// Whether the resource has changed. If so, asserts that it gained the rule's value and no other.
    pub fn assert_patched_if_changed(&self, ns: &Namespace) -> bool {
        let content = |object: &Value| {
            let bookkeeping = json!({"resourceVersion": null, "generation": null, "managedFields": null});
            object.clone().with(json!({"metadata": bookkeeping}))
        };
        let (mut wanted, mut now) =
            (content(&self.before), content(&ns.api().request(Verb::Get, &self.url, &Value::Null)));
        if now == wanted {
            return false;
        }
        let value = reach(&mut now, &self.expected).clone();
        assert!(value.is_string(), "{} has nothing at {:?}: {now}", self.name, self.expected);
        if let Some(also) = self.rule["also"].as_str() {
            *reach(&mut wanted, &keys(also)) = value.clone();
        }
        *reach(&mut wanted, &self.expected) = value;
        if let Some(node) =
            self.rule["seed"]["path"].as_str().map(|path| reach(&mut wanted, &keys(path))).filter(|node| node.is_null())
        {
            *node = self.rule["seed"]["value"].clone();
        }
        assert_eq!(now, wanted, "{}", self.name);
        true
    }
}

/// The version that the mapping names, else the stored one.
fn version<'a>(mapping: &Value, crd: &'a Value) -> (&'a str, &'a Value) {
    let wanted = &mapping["owner"]["version"];
    let is_used =
        |version: &&Value| if wanted.is_null() { version["storage"] == true } else { version["name"] == *wanted };
    let version = items(&crd["spec"]["versions"]).iter().find(is_used).unwrap();
    (text(&version["name"]), &version["schema"]["openAPIV3Schema"])
}

/// A workload with no pods that uses the Secret.
fn idle(kind: &str, name: &str) -> Value {
    let nowhere = json!({"spec": {"template": {"spec": {"nodeSelector": {"e2e.test/node": "none"}}}}});
    let workload = match kind {
        "DaemonSet" => daemon_set(name).with(nowhere),
        "StatefulSet" => stateful_set(name, 0),
        _ => deployment(name, 0),
    };
    workload.uses_secret("db")
}

/// What a schema's `required` does not tell.
fn needed_by(kind: &str, name: &str) -> Value {
    let spec = match kind {
        "Rollout" | "CloneSet" | "StatefulSet" => idle("Deployment", name)["spec"].clone(),
        "CassandraDatacenter" => json!({"serverVersion": "4.1.0"}),
        "DataPlane" => {
            json!({"deployment": {"podTemplateSpec": {"spec": {"containers": [{"name": "proxy", "image": "kong:3"}]}}}})
        }
        "StrimziPodSet" => {
            let spec = &idle("Deployment", name)["spec"];
            json!({"selector": spec["selector"], "pods": [spec["template"]]})
        }
        "PerconaPGCluster" => json!({"postgresVersion": 17, "backups": {"pgbackrest": {"repos": [{"name": "repo1"}]}}}),
        _ => json!({}),
    };
    json!({"spec": spec})
}

/// `$.a[?…].b['c.d']` gives a, 0, b, c.d.
fn keys(path: &str) -> Vec<String> {
    let pieces = path.trim_start_matches('$').split(['[', ']']).enumerate();
    let keys = pieces.flat_map(|(position, piece)| match piece {
        _ if position % 2 == 0 => piece.split('.').filter(|key| !key.is_empty()).collect(),
        _ if piece.starts_with('?') => vec!["0"],
        _ => vec![piece.trim_matches('\'')],
    });
    keys.map(String::from).collect()
}

/// The field and the label of `[?@.FIELD == '${label:LABEL}']`.
fn filter(path: &str) -> Option<(&str, &str)> {
    let (field, rest) = path.split_once("[?@.")?.1.split_once(" == '${label:")?;
    Some((field, rest.split_once('}')?.0))
}

/// The node at these keys, with its parents created.
fn reach<'a>(root: &'a mut Value, keys: &[String]) -> &'a mut Value {
    keys.iter().fold(root, |node, key| match key.as_str() {
        "0" if node.is_null() => {
            *node = json!([null]);
            &mut node[0]
        }
        "0" => &mut node[0],
        name => &mut node[name],
    })
}

/// Adds the fields that the schema requires, at every depth.
fn complete(value: &mut Value, schema: &Value) {
    if value.is_null() {
        *value = match (text(&schema["type"]), schema["enum"].get(0)) {
            (_, Some(first)) => first.clone(),
            ("object", _) if schema["properties"]["accessModes"].is_object() => {
                json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
            }
            ("object", _) => json!({}),
            ("array", _) => vec![Value::Null; schema["minItems"].as_u64().unwrap_or(0) as usize].into(),
            ("string", _) if text(&schema["pattern"]).starts_with("^repo") => "repo1".into(),
            ("string", _) => "other".into(),
            ("boolean", _) => true.into(),
            _ => schema["minimum"].as_i64().unwrap_or(1).max(1).into(),
        };
    }
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(|entry| complete(entry, &schema["items"])),
        Value::Object(members) => {
            for name in items(&schema["required"]).iter().map(text) {
                if schema["properties"][name]["default"].is_null() {
                    members.entry(name).or_insert(Value::Null);
                }
            }
            members.iter_mut().for_each(|(name, member)| complete(member, &schema["properties"][name]));
        }
        _ => {}
    }
}

/// Adds every field that the schema allows, at every depth, with one entry in each list and map.
fn fill(value: &mut Value, schema: &Value) {
    if value.is_null() {
        *value = match text(&schema["type"]) {
            "string" => "other".into(),
            // `true` would pause some kinds.
            "boolean" => false.into(),
            "integer" | "number" => 1.into(),
            "array" => json!([]),
            _ if schema["x-kubernetes-int-or-string"] == true => 1.into(),
            _ => json!({}),
        };
    }
    match value {
        Value::Array(entries) => {
            if entries.is_empty() {
                entries.push(Value::Null);
            }
            for entry in entries {
                fill(entry, &schema["items"]);
            }
        }
        Value::Object(members) => {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                fill(members.entry(name).or_insert(Value::Null), field);
            }
            if schema["additionalProperties"].is_object() {
                fill(members.entry("other").or_insert(Value::Null), &schema["additionalProperties"]);
            } else if schema["x-kubernetes-preserve-unknown-fields"] == true {
                members.insert("undeclared".into(), "other".into());
            }
        }
        _ => {}
    }
}

/// Removes a schema's checks of values, and keeps its structure.
pub fn remove_checks(schema: &mut Value) {
    const CHECKS: &str = "allOf anyOf oneOf not enum format pattern minimum maximum exclusiveMinimum exclusiveMaximum \
                          multipleOf minLength maxLength minItems maxItems minProperties maxProperties \
                          x-kubernetes-validations";
    let Some(keywords) = schema.as_object_mut() else { return };
    for check in CHECKS.split_whitespace() {
        keywords.remove(check);
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => {
                for field in fields.values_mut() {
                    remove_checks(field);
                }
            }
            ("items" | "additionalProperties", inner) => remove_checks(inner),
            _ => {}
        }
    }
}
