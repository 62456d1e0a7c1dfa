//! The patch of `--reload-strategy=env-vars`, with Reloader's choice of name and container.

use serde_json::{Value, json};

use crate::{
    index::template::{self, SourceReference, VARIABLE_PREFIX, each},
    model::SourceRef,
};

/// `None` for a template without containers.
pub(super) fn patch(
    object: &Value,
    uid: &str,
    pointer: &str,
    cause: Option<&SourceRef>,
    stamp: &Value,
) -> Option<json_patch::Patch> {
    let spec = &object.pointer(pointer)?["spec"];
    let is_cause = |reference: SourceReference<'_>| {
        cause.is_some_and(|cause| cause.kind == reference.kind && *cause.name == *reference.name)
    };
    let containers = || each(&spec["containers"]);
    let mounting = containers().position(|container| template::mounted(spec, container).any(is_cause));
    let at = mounting
        .or_else(|| containers().position(|container| template::in_environment(container).any(is_cause)))
        .unwrap_or(0);
    let (container, path) = (containers().nth(at)?, format!("{pointer}/spec/containers/{at}"));
    let variable = json!({"name": name(cause), "value": stamp});
    let test = |path: String, value: &Value| json!({"op": "test", "path": path, "value": value});
    let mut operations =
        vec![test("/metadata/uid".into(), &uid.into()), test(format!("{path}/name"), &container["name"])];
    operations.extend(match each(&container["env"]).position(|existing| existing["name"] == variable["name"]) {
        Some(at) => vec![
            test(format!("{path}/env/{at}/name"), &variable["name"]),
            json!({"op": "replace", "path": format!("{path}/env/{at}"), "value": variable}),
        ],
        // The whole list is tested, so that a repeat cannot add the variable twice.
        None => {
            let longer: Vec<&Value> = each(&container["env"]).chain([&variable]).collect();
            vec![
                test(format!("{path}/env"), &container["env"]),
                json!({"op": "add", "path": format!("{path}/env"), "value": longer}),
            ]
        }
    });
    serde_json::from_value(operations.into()).ok()
}

fn name(cause: Option<&SourceRef>) -> String {
    let (name, kind) = cause.map_or(("", ""), |cause| (&cause.name, cause.kind.as_str()));
    let words: Vec<&str> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).chain([kind]).filter(|word| !word.is_empty()).collect();
    format!("{VARIABLE_PREFIX}{}", words.join("_").to_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_one_variable_in_the_container_that_uses_the_source() {
        let user = json!({"name": "b", "env": [{"name": "K", "valueFrom": {"secretKeyRef": {"name": "db.main--1", "key": "k"}}}]});
        let mut object = json!({"metadata": {"uid": "u"}, "t": {"spec": {"containers": [{"name": "a"}, user]}}});
        for stamp in ["one", "two"] {
            let patch = patch(&object, "u", "/t", Some(&"Secret/db.main--1".parse().unwrap()), &stamp.into()).unwrap();
            json_patch::patch(&mut object, &patch).unwrap();
        }
        let containers = &object["t"]["spec"]["containers"];
        assert_eq!(containers[0], json!({"name": "a"}));
        assert_eq!(
            containers[1]["env"],
            json!([user["env"][0], {"name": "STAKATER_DB_MAIN_1_SECRET", "value": "two"}])
        );
    }
}
