//! A small cluster for the tables of cases beside each rule. Its one workload is the Deployment `shop/web`.

use std::sync::LazyLock;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{CandidateSource, Cluster, Outcome, Past, Plan, resolve};
use crate::{
    config::{
        mapping::Catalog,
        policy::{self, Policies},
        settings::Settings,
    },
    index::{Index, WatchEvent, WatchFailure, WatchId, WatchRole, namespace_kind},
    model::{GroupKind, ObjectKey, SourceKind},
};

pub const AUTO: &str = "reloader.stakater.com/auto";
const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
/// No built-in mapping is optional, so the kind `Extra` is added.
static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let extra = json!({"apiVersion": "operator-reloader.io/v1", "kind": "Mapping", "optional": true,
                       "owner": {"group": "example.com", "kind": "Extra"}, "rules": [{"path": "spec.annotations"}]});
    Catalog::builtin().with_documents(&[extra]).unwrap()
});

/// A built-in kind by its name. A Revision is Knative's, and anything else is unmapped.
fn group_kind(kind: &str) -> GroupKind {
    let mapped = CATALOG.iter().map(|mapping| mapping.kind()).find(|mapped| *mapped.kind == *kind).cloned();
    mapped
        .unwrap_or_else(|| GroupKind::new(if kind == "Revision" { "serving.knative.dev" } else { "example.com" }, kind))
}

fn object(kind: &str, name: &str, mut metadata: Value) -> Value {
    json_patch::merge(&mut metadata, &json!({"name": name, "namespace": "shop", "uid": kind}));
    json!({"kind": kind, "metadata": metadata})
}

/// Its pods read the Secret `db` through the environment.
pub fn web(metadata: Value) -> Value {
    using(object("Deployment", "web", metadata), "db", json!({"envFrom": [{"secretRef": {"name": "db"}}]}))
}

/// Gives a workload one container, and a volume `v` of this Secret.
pub fn using(mut workload: Value, secret: &str, container: Value) -> Value {
    let volumes = json!([{"name": "v", "secret": {"secretName": secret}}]);
    workload["spec"] = json!({"template": {"spec": {"containers": [container], "volumes": volumes}}});
    workload
}

pub fn secret(name: &str, metadata: Value) -> Value {
    object("Secret", name, metadata)
}

/// It is named `main`.
pub fn owner(kind: &str, spec: Value) -> Value {
    let mut owner = object(kind, "main", json!({}));
    owner["spec"] = spec;
    owner
}

pub fn reference(kind: &str) -> Value {
    let version = format!("{}/v1", group_kind(kind).group);
    json!({"apiVersion": version, "kind": kind, "name": "main", "uid": kind, "controller": true})
}

pub fn auto(mut object: Value) -> Value {
    object["metadata"]["annotations"][AUTO] = "true".into();
    object
}

#[derive(Default)]
pub struct Fixture {
    objects: Vec<Value>,
    flags: Vec<&'static str>,
    forbidden: &'static str,
    unlisted: &'static str,
    rules: Option<Value>,
}

impl Fixture {
    pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let namespace = json!({"kind": "Namespace", "metadata": {"name": "shop"}});
        Self { objects: [namespace].into_iter().chain(objects).collect(), ..Self::default() }
    }

    pub fn and(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    pub fn flag(mut self, flag: &'static str) -> Self {
        self.flags.push(flag);
        self
    }

    /// Those of one policy.
    pub fn rules(self, rules: Value) -> Self {
        Self { rules: Some(rules), ..self }
    }

    fn policies(&self, settings: &Settings) -> Policies {
        let document = |rules| json!({"apiVersion": "operator-reloader.io/v1", "kind": "Policy", "rules": rules});
        let parse = |rules| policy::parse(document(rules).to_string().as_bytes(), "team".as_ref(), &settings.keys);
        Policies { rules: self.rules.iter().flat_map(|rules| parse(rules).unwrap()).collect(), gap: None }
    }

    pub fn forbidden(self, kind: &'static str) -> Self {
        Self { forbidden: kind, ..self }
    }

    pub fn unlisted(self, kind: &'static str) -> Self {
        Self { unlisted: kind, ..self }
    }

    fn index(&self, settings: &Settings) -> Index {
        let mut index = Index::default();
        for name in self.objects.iter().filter_map(|object| object["kind"].as_str()) {
            let (kind, role) = match (name, CATALOG.get(&group_kind(name))) {
                ("Namespace", _) => (namespace_kind(), WatchRole::Namespaces),
                ("Secret", _) => (SourceKind::Secret.group_kind(), WatchRole::Source(SourceKind::Secret)),
                (_, mapping) => (group_kind(name), mapping.cloned().map_or(WatchRole::Unmapped, WatchRole::Mapped)),
            };
            let read = |object: &Value| role.read(&kind, object.to_string().as_bytes(), &settings.keys, NOW).unwrap();
            let items = self.objects.iter().filter(|object| object["kind"] == name).map(read).map(WatchEvent::Applied);
            let events: Vec<WatchEvent> = match name {
                _ if name == self.unlisted => Vec::new(),
                _ if name == self.forbidden => {
                    vec![WatchEvent::Failed(WatchFailure { forbidden: true, message: "no".into() })]
                }
                _ => [WatchEvent::Listing].into_iter().chain(items).chain([WatchEvent::Listed]).collect(),
            };
            let id = WatchId { kind, namespace: None };
            index.add_watch(id.clone(), role);
            for event in events {
                index.apply(&id, event);
            }
        }
        index
    }

    fn resolve(&self) -> Outcome {
        let settings = Settings::from_flags(self.flags.iter().copied()).unwrap();
        let index = self.index(&settings);
        let workload = index.object(&ObjectKey::new(&group_kind("Deployment"), "shop", "web")).unwrap();
        resolve(
            &Cluster {
                index: &index,
                catalog: &CATALOG,
                policies: &self.policies(&settings),
                settings: &settings,
                now: NOW,
            },
            workload,
            &Past::default(),
        )
        .outcome
    }

    pub fn outcome(&self) -> String {
        match self.resolve() {
            Outcome::Planned(_) => "planned".into(),
            Outcome::Ignored(why) => format!("ignored: {why}"),
            Outcome::Blocked { status, .. } => format!("blocked: {}", status.reason),
            Outcome::Waiting(_) | Outcome::NeedsPods => "waiting".into(),
        }
    }

    /// The object and its path or the reason why it has none; without a plan, the outcome.
    pub fn target(&self) -> String {
        let Outcome::Planned(plan) = self.resolve() else { return self.outcome() };
        let method = plan.method.map_or_else(|status| status.reason.to_string(), |method| method.path().to_string());
        format!("{} {method}", plan.target.object.short())
    }

    #[track_caller]
    pub fn plan(&self) -> Plan {
        let Outcome::Planned(plan) = self.resolve() else { panic!("no plan: {}", self.outcome()) };
        *plan
    }

    #[track_caller]
    pub fn candidate(&self, name: &str) -> CandidateSource {
        self.plan().candidates.into_iter().find(|candidate| *candidate.source.name == *name).unwrap()
    }
}
