//! What a pod's containers get from ConfigMaps and Secrets, through their node's cache.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::api::{Api, Refusal, Verb};
use crate::objects::{items, text};

/// A source that a node found immutable. The node never reads it again while one of its pods refers to it.
type Cached = OnceLock<Value>;

/// By node and the source's path. Only pods keep an entry alive.
#[derive(Default)]
pub(super) struct Caches(HashMap<(String, String), Weak<Cached>>);

/// One pod's share of its node's cache, by the source's path.
#[derive(Clone)]
pub(super) struct Sources(HashMap<String, Arc<Cached>>);

/// Values by `SOURCE/KEY`.
pub(super) type Data = BTreeMap<String, String>;

/// Why a container cannot start.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// A volume lacks its source or key, or the server is away.
    Unmounted,
    MissingVariable,
    /// A variable's value is not text.
    NotUtf8,
}

/// One place in a pod spec that names a source.
struct Reference<'a> {
    plural: &'static str,
    fields: &'a Value,
    /// For a volume, the `subPath` of each mount of it, which is empty for the whole.
    mounts: Option<Vec<&'a str>>,
}

impl Caches {
    pub fn register(&mut self, node: &str, pod: &Value) -> Sources {
        self.0.retain(|_, cached| cached.strong_count() > 0);
        let share = |reference: Reference| {
            let entry = self.0.entry((node.into(), reference.path(pod))).or_default();
            let cached = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&cached);
            (reference.path(pod), cached)
        };
        Sources(references(&pod["spec"]).into_iter().map(share).collect())
    }
}

impl Sources {
    /// The data that one container of the pod can see.
    pub async fn read(&self, api: &Api, pod: &Value, container: &Value) -> Result<Data, Obstacle> {
        let mut data = Data::new();
        let spec = json!({"containers": [container], "volumes": pod["spec"]["volumes"]});
        for reference in references(&spec).iter().filter(|reference| reference.mounts != Some(Vec::new())) {
            let is_variable = reference.mounts.is_none();
            let missing = if is_variable { Obstacle::MissingVariable } else { Obstacle::Unmounted };
            let optional = reference.fields["optional"] == true;
            let source = match self.get(api, &reference.path(pod)).await {
                Ok(source) => source,
                Err(refusal) if refusal.code == 404 && optional => continue,
                Err(refusal) if refusal.code == 404 => return Err(missing),
                Err(_) => return Err(Obstacle::Unmounted),
            };
            let lacks = |key: &str| source["data"][key].is_null() && source["binaryData"][key].is_null();
            if !optional && reference.items().any(|item| lacks(text(&item["key"]))) {
                return Err(missing);
            }
            for (key, value) in source["data"].as_object().into_iter().flatten().filter(|(key, _)| reference.shows(key))
            {
                let bytes = match reference.plural {
                    "secrets" => BASE64_STANDARD.decode(text(value)).expect("base64"),
                    _ => text(value).into(),
                };
                if is_variable && str::from_utf8(&bytes).is_err() {
                    return Err(Obstacle::NotUtf8);
                }
                data.insert(format!("{}/{key}", reference.name()), String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Ok(data)
    }

    async fn get(&self, api: &Api, path: &str) -> Result<Value, Refusal> {
        let cached = &self.0[path];
        if let Some(source) = cached.get() {
            return Ok(source.clone());
        }
        let source = api.send(Verb::Get, path, &Value::Null).await?;
        Ok(if source["immutable"] == true { cached.get_or_init(|| source).clone() } else { source })
    }
}

impl Reference<'_> {
    fn name(&self) -> &str {
        self.fields["secretName"].as_str().unwrap_or(text(&self.fields["name"]))
    }

    fn path(&self, pod: &Value) -> String {
        format!("/api/v1/namespaces/{}/{}/{}", text(&pod["metadata"]["namespace"]), self.plural, self.name())
    }

    /// Each names one key. Without any, the reference takes them all.
    fn items(&self) -> impl Iterator<Item = &Value> {
        std::iter::once(self.fields).chain(items(&self.fields["items"])).filter(|item| item["key"].is_string())
    }

    fn shows(&self, key: &str) -> bool {
        let is_mounted = |file: &str| {
            let covers = |sub_path: &&str| std::path::Path::new(file).starts_with(sub_path);
            self.mounts.as_ref().is_none_or(|mounts| mounts.iter().any(covers))
        };
        match self.items().next() {
            None => is_mounted(key),
            Some(_) => self.items().any(|item| item["key"] == key && is_mounted(text(&item["path"]))),
        }
    }
}

fn references(spec: &Value) -> Vec<Reference<'_>> {
    let mut found = Vec::new();
    let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    for container in containers.clone() {
        let single = items(&container["env"]).iter().map(|variable| (&variable["valueFrom"], "KeyRef"));
        for (from, suffix) in single.chain(items(&container["envFrom"]).iter().map(|from| (from, "Ref"))) {
            found.extend(either(from, suffix, None));
        }
    }
    for volume in items(&spec["volumes"]) {
        let mounts = containers.clone().flat_map(|container| items(&container["volumeMounts"]));
        let sub_paths: Vec<_> =
            mounts.filter(|mount| mount["name"] == volume["name"]).map(|mount| text(&mount["subPath"])).collect();
        for from in std::iter::once(volume).chain(items(&volume["projected"]["sources"])) {
            found.extend(either(from, "", Some(sub_paths.clone())));
        }
    }
    found
}

fn either<'a>(from: &'a Value, suffix: &str, mounts: Option<Vec<&'a str>>) -> Option<Reference<'a>> {
    let named = |(plural, field)| Some((plural, from.get(format!("{field}{suffix}"))?));
    let (plural, fields) = [("configmaps", "configMap"), ("secrets", "secret")].into_iter().find_map(named)?;
    Some(Reference { plural, fields, mounts })
}
