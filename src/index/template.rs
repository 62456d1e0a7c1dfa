//! What a pod spec takes from sources.

use serde_json::Value;

use super::pod_health::Probes;
use crate::{
    config::{
        annotation::{Annotations, KeySet},
        settings::AnnotationKeys,
    },
    model::{Digest, SourceKind, SourceRef},
};

/// Reloader's prefix for the variables that `--reload-strategy=env-vars` writes.
pub const VARIABLE_PREFIX: &str = "STAKATER_";
const CLUSTER_CERTIFICATES: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    /// Of the whole template, to notice a rollout that someone else started. The ledger stores it.
    pub hash: u64,
    pub annotations: Annotations,
    pub uses: Box<[Use]>,
    pub probes: Probes,
    /// The values of the variables with [`VARIABLE_PREFIX`].
    pub variables: Box<[Box<str>]>,
}

/// Every reference of one pod spec to one source, taken together.
#[derive(Clone, Debug, PartialEq)]
pub struct Use {
    pub source: SourceRef,
    pub keys: KeySet,
    /// A pod cannot start without the source, nor without `required_keys`.
    pub required: bool,
    pub required_keys: KeySet,
    /// Some of it is read through the environment or a `subPath`, which the kubelet never refreshes.
    pub is_read_once: bool,
}

/// One place in a pod spec that names a source.
pub struct SourceReference<'a> {
    pub kind: SourceKind,
    pub name: &'a str,
    /// The keys that it lists, each with its path in the volume. Empty for all of them.
    items: Vec<(&'a str, &'a str)>,
    optional: bool,
    visibility: Visibility<'a>,
}

/// How much of a reference the container sees.
#[derive(Clone, Copy, PartialEq)]
enum Visibility<'a> {
    Volume,
    /// One file or folder of the volume; empty where only the kubelet can tell which.
    SubPath(&'a str),
    Environment,
}

impl Use {
    /// Takes in another pod spec's use of the same source.
    pub fn add(&mut self, other: &Self) {
        let union = |a: &KeySet, b: &KeySet| if a == b { a.clone() } else { a.iter().chain(b.iter()).collect() };
        self.keys = union(&self.keys, &other.keys);
        self.required_keys = union(&self.required_keys, &other.required_keys);
        self.required |= other.required;
        self.is_read_once |= other.is_read_once;
    }
}

impl<'a> SourceReference<'a> {
    fn visible_keys(&self) -> Vec<&'a str> {
        // `..data` is the kubelet's own link to the files.
        let parts = |path: &'a str| path.split('/').filter(|part| !["", ".", "..data"].contains(part));
        let sub_path = match self.visibility {
            Visibility::SubPath(path) if self.kind.holds_data() => path,
            _ => "",
        };
        if self.items.is_empty() {
            return vec![parts(sub_path).next().unwrap_or("*")];
        }
        let is_visible = |path: &'a str| parts(sub_path).zip(parts(path)).all(|(wanted, part)| wanted == part);
        self.items.iter().filter(|(_, path)| is_visible(path)).map(|(key, _)| *key).collect()
    }
}

impl Template {
    /// From a pod template, a pod, or a list of pods whose sources are taken together.
    pub fn read(template: &Value, keys: &AnnotationKeys) -> Self {
        let pods = template.as_array().map_or(std::slice::from_ref(template), Vec::as_slice);
        let specs = || pods.iter().map(|pod| &pod["spec"]);
        let annotations = pods.first().and_then(|pod| pod["metadata"]["annotations"].as_object()).into_iter().flatten();
        let is_ours =
            |variable: &&Value| variable["name"].as_str().is_some_and(|name| name.starts_with(VARIABLE_PREFIX));
        let variables = specs().flat_map(containers).flat_map(|container| each(&container["env"])).filter(is_ours);
        Self {
            hash: Digest::of(&template.to_string()).bits(),
            annotations: Annotations::keep(
                annotations.filter_map(|(key, value)| Some((&**key, value.as_str()?))),
                keys,
            ),
            uses: merge(specs().flat_map(|spec| containers(spec).flat_map(move |container| read_by(spec, container)))),
            probes: pods.first().map(|pod| Probes::read(&pod["spec"])).unwrap_or_default(),
            variables: variables.filter_map(|variable| Some(variable["value"].as_str()?.into())).collect(),
        }
    }
}

pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Every container of a pod spec, init containers included.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    each(&spec["containers"]).chain(each(&spec["initContainers"]))
}

/// The status of each of a pod's [`containers`].
pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    each(&pod["status"]["containerStatuses"]).chain(each(&pod["status"]["initContainerStatuses"]))
}

/// What a container reads, as files or as variables.
pub fn read_by<'a>(spec: &'a Value, container: &'a Value) -> impl Iterator<Item = SourceReference<'a>> {
    mounted(spec, container).chain(in_environment(container))
}

/// The kubelet skips a volume that nothing mounts.
pub fn mounted<'a>(spec: &'a Value, container: &'a Value) -> impl Iterator<Item = SourceReference<'a>> {
    let mounts = each(&container["volumeMounts"])
        .filter_map(|mount| Some((mount, each(&spec["volumes"]).find(|volume| volume["name"] == mount["name"])?)));
    mounts.flat_map(|(mount, volume)| {
        let set = |field: &str| mount[field].as_str().filter(|path| !path.is_empty());
        let expression = set("subPathExpr").map(|path| if path.contains('$') { "" } else { path });
        let visibility = set("subPath").or(expression).map_or(Visibility::Volume, Visibility::SubPath);
        let direct = [
            reference(SourceKind::ConfigMap, &volume["configMap"], "name"),
            reference(SourceKind::Secret, &volume["secret"], "secretName"),
            reference(SourceKind::SecretProviderClass, &volume["csi"]["volumeAttributes"], "secretProviderClass"),
        ];
        direct
            .into_iter()
            .flatten()
            .chain(projected(volume))
            .map(move |reference| SourceReference { visibility, ..reference })
    })
}

/// Beside a token, the cluster's own certificates are the service account's volume, whatever it is named.
fn projected(volume: &Value) -> impl Iterator<Item = SourceReference<'_>> {
    let sources = || each(&volume["projected"]["sources"]);
    let has_token = sources().any(|source| source["serviceAccountToken"].is_object());
    let is_the_clusters = |source: &Value| CLUSTER_CERTIFICATES.iter().any(|name| source["configMap"]["name"] == *name);
    sources()
        .filter(move |source| !(has_token && is_the_clusters(source)))
        .flat_map(|source| either(source, "configMap", "secret"))
}

pub fn in_environment(container: &Value) -> impl Iterator<Item = SourceReference<'_>> {
    let single = each(&container["env"]).flat_map(|env| either(&env["valueFrom"], "configMapKeyRef", "secretKeyRef"));
    single.chain(each(&container["envFrom"]).flat_map(|from| either(from, "configMapRef", "secretRef")))
}

fn either<'a>(
    parent: &'a Value,
    config_map: &str,
    secret: &str,
) -> impl Iterator<Item = SourceReference<'a>> + use<'a> {
    let both = [
        reference(SourceKind::ConfigMap, &parent[config_map], "name"),
        reference(SourceKind::Secret, &parent[secret], "name"),
    ];
    both.into_iter().flatten()
}

fn reference<'a>(kind: SourceKind, node: &'a Value, name_field: &str) -> Option<SourceReference<'a>> {
    Some(SourceReference {
        kind,
        // The API server lets a volume give a name with a slash, though no object can have one.
        name: node[name_field].as_str().filter(|name| !name.is_empty() && !name.contains('/'))?,
        items: each(&node["items"])
            .chain([node])
            .filter_map(|item| Some((item["key"].as_str()?, item["path"].as_str().unwrap_or_default())))
            .collect(),
        optional: node["optional"] == true,
        visibility: Visibility::Environment,
    })
}

fn merge<'a>(references: impl Iterator<Item = SourceReference<'a>>) -> Box<[Use]> {
    let mut references: Vec<SourceReference<'a>> = references.collect();
    references.sort_by_key(|reference| (reference.kind, reference.name));
    let merged = references.chunk_by(|a, b| (a.kind, a.name) == (b.kind, b.name)).map(|same| {
        let required = || same.iter().filter(|reference| !reference.optional);
        Use {
            source: SourceRef::new(same[0].kind, same[0].name),
            keys: same.iter().flat_map(SourceReference::visible_keys).collect(),
            required: required().next().is_some(),
            required_keys: required().flat_map(|reference| &reference.items).map(|(key, _)| *key).collect(),
            is_read_once: same.iter().any(|reference| reference.visibility != Visibility::Volume),
        }
    });
    merged.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::settings::Settings;

    #[test]
    fn finds_what_containers_consume_and_nothing_else() {
        let template = json!({"spec": {
            "imagePullSecrets": [{"name": "pull"}],
            "volumes": [
                {"name": "unmounted", "secret": {"secretName": "tls"}},
                {"name": "a", "secret": {"secretName": "tls", "items": [{"key": "crt"}]}},
                {"name": "b", "projected": {"sources": [{"configMap": {"name": "extra", "optional": true}}]}},
                {"name": "c", "csi": {"volumeAttributes": {"secretProviderClass": "vault"}}},
            ],
            "containers": [{
                "volumeMounts": [{"name": "a"}, {"name": "c"}],
                "env": [{"name": "K", "valueFrom": {"secretKeyRef": {"name": "tls", "key": "ca", "optional": true}}}],
            }],
            "initContainers": [{"volumeMounts": [{"name": "b"}], "envFrom": [{"configMapRef": {"name": "env"}}]}],
        }});
        let uses = Template::read(&template, &Settings::from_flags([]).unwrap().keys).uses;
        let keys = |keys: &KeySet| keys.iter().collect::<Vec<_>>().join("+");
        let shown: Vec<_> = uses
            .iter()
            .map(|u| format!("{} {} {} {}", u.source, keys(&u.keys), u.required, keys(&u.required_keys)))
            .collect();
        assert_eq!(
            shown,
            [
                "ConfigMap/env * true ",
                "ConfigMap/extra * false ",
                "Secret/tls ca+crt true crt",
                "SecretProviderClass/vault * true "
            ]
        );
    }

    #[test]
    fn the_service_accounts_volume_is_known_by_what_it_holds() {
        let (token, map) =
            (json!({"serviceAccountToken": {"path": "token"}}), |name| json!({"configMap": {"name": name}}));
        for (name, sources, expected) in [
            ("kube-api-access-x7k2p", json!([token, map("kube-root-ca.crt"), map("openshift-service-ca.crt")]), ""),
            ("kube-api-access", json!([token, map("kube-root-ca.crt")]), ""),
            ("token", json!([token, map("kube-root-ca.crt"), map("mine")]), "mine"),
            ("kube-api-access-mine", json!([map("kube-root-ca.crt")]), "kube-root-ca.crt"),
        ] {
            let volume = json!({"name": name, "projected": {"sources": sources}});
            let (spec, container) = (json!({"volumes": [volume]}), json!({"volumeMounts": [{"name": name}]}));
            assert_eq!(mounted(&spec, &container).map(|found| found.name).collect::<String>(), expected, "{name}");
        }
    }

    #[test]
    fn a_sub_path_shows_only_its_own_keys() {
        let items = json!([{"key": "a", "path": "etc/a.conf"}, {"key": "b", "path": "b.conf"}]);
        for (name, mount, items, expected, is_read_once) in [
            ("the whole volume", json!({}), &Value::Null, "*", false),
            ("one key", json!({"subPath": "a"}), &Value::Null, "a", true),
            ("through the kubelet's link", json!({"subPath": "..data/a"}), &Value::Null, "a", true),
            ("a renamed key", json!({"subPath": "b.conf"}), &items, "b", true),
            ("a folder of items", json!({"subPath": "./etc/"}), &items, "a", true),
            ("another source's file", json!({"subPath": "other"}), &items, "", true),
            ("an expression", json!({"subPathExpr": "$(POD).conf"}), &items, "a+b", true),
            ("an expression without variables", json!({"subPathExpr": "a"}), &Value::Null, "a", true),
        ] {
            let mut mount = mount;
            mount["name"] = "v".into();
            let volume = json!({"name": "v", "projected": {"sources": [{"secret": {"name": "s", "items": items}}]}});
            let template = json!({"spec": {"volumes": [volume], "containers": [{"volumeMounts": [mount]}]}});
            let used = &Template::read(&template, &Settings::from_flags([]).unwrap().keys).uses[0];
            let keys = used.keys.iter().collect::<Vec<_>>().join("+");
            assert_eq!((&*keys, used.is_read_once), (expected, is_read_once), "{name}");
        }
    }
}
