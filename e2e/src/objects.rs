//! Small builders. An object is plain JSON, and [`Edit`] adds to it.

use base64::prelude::*;
use serde_json::{Map, Value, json};

pub const AUTO: &str = "reloader.stakater.com/auto";
pub const RELOAD_SECRET: &str = "secret.reloader.stakater.com/reload";
pub const RELOAD_CONFIG_MAP: &str = "configmap.reloader.stakater.com/reload";
pub const DELAY: &str = "operator-reloader.io/delay";
pub const STAMP: &str = "operator-reloader.io/stamp";

/// The string, or an empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The list, or an empty one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn config_map(name: &str, data: &[(&str, &str)]) -> Value {
    let data: Map<_, _> = data.iter().map(|(key, value)| (key.to_string(), json!(value))).collect();
    object("v1", "ConfigMap", name).with(json!({"data": data}))
}

pub fn secret(name: &str, data: &[(&str, &str)]) -> Value {
    let data: Map<_, _> =
        data.iter().map(|(key, value)| (key.to_string(), json!(BASE64_STANDARD.encode(value)))).collect();
    object("v1", "Secret", name).with(json!({"data": data}))
}

/// A workload of any kind that has a selector and a pod template, with one container that has a readiness probe.
pub fn workload(api_version: &str, kind: &str, name: &str) -> Value {
    let container = json!({"name": "app", "image": "app:1", "readinessProbe": {"tcpSocket": {"port": 80}}});
    object(api_version, kind, name).with(json!({"spec": {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
    }}))
}

pub fn deployment(name: &str, replicas: usize) -> Value {
    workload("apps/v1", "Deployment", name).with(json!({"spec": {"replicas": replicas}}))
}

pub fn stateful_set(name: &str, replicas: usize) -> Value {
    workload("apps/v1", "StatefulSet", name).with(json!({"spec": {"replicas": replicas, "serviceName": name}}))
}

/// It gets [`crate::kubelet::NODES`] pods.
pub fn daemon_set(name: &str) -> Value {
    workload("apps/v1", "DaemonSet", name)
}

/// A controller reference to an object as the server returned it.
pub fn owner_reference(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true})
}

/// Chained edits. Those about pods change the first container of `spec.template`.
pub trait Edit: Sized {
    /// Merges `patch` in, as a JSON merge patch does.
    fn with(self, patch: Value) -> Value;

    /// Appends to the list `field` of the map at `pointer`.
    fn push(self, pointer: &str, field: &str, item: Value) -> Value;

    fn annotated(self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn labelled(self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    fn pod_annotated(self, key: &str, value: &str) -> Value {
        self.with(json!({"spec": {"template": {"metadata": {"annotations": {key: value}}}}}))
    }

    /// Opts in with Reloader's `auto`.
    fn auto(self) -> Value {
        self.annotated(AUTO, "true")
    }

    fn owned_by(self, owner: &Value) -> Value {
        self.push("/metadata", "ownerReferences", owner_reference(owner))
    }

    fn env_from(self, from: Value) -> Value {
        self.push("/spec/template/spec/containers/0", "envFrom", from)
    }

    fn env(self, name: &str, value_from: Value) -> Value {
        self.push("/spec/template/spec/containers/0", "env", json!({"name": name, "valueFrom": value_from}))
    }

    /// Adds a volume, such as `{"secret": {"secretName": "tls"}}`, and mounts it.
    fn mounts(self, name: &str, volume: Value) -> Value {
        let mount = json!({"name": name, "mountPath": format!("/mnt/{name}")});
        let mounted = self.push("/spec/template/spec/containers/0", "volumeMounts", mount);
        mounted.push("/spec/template/spec", "volumes", volume.with(json!({"name": name})))
    }

    /// Uses every key of a ConfigMap.
    fn uses_config_map(self, name: &str) -> Value {
        self.env_from(json!({"configMapRef": {"name": name}}))
    }

    /// Uses every key of a Secret.
    fn uses_secret(self, name: &str) -> Value {
        self.env_from(json!({"secretRef": {"name": name}}))
    }

    fn uses_secret_key(self, name: &str, key: &str) -> Value {
        self.env(key, json!({"secretKeyRef": {"name": name, "key": key}}))
    }
}

impl Edit for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(patch) = patch else { return patch };
        let mut map = if let Value::Object(map) = self { map } else { Map::new() };
        for (key, value) in patch {
            let old = map.remove(&key).unwrap_or_default();
            if !value.is_null() {
                map.insert(key, old.with(value));
            }
        }
        map.into()
    }

    fn push(mut self, pointer: &str, field: &str, item: Value) -> Value {
        let parent = self.pointer_mut(pointer).unwrap_or_else(|| panic!("the object has no {pointer}"));
        parent[field] = items(&parent[field]).iter().cloned().chain([item]).collect();
        self
    }
}
