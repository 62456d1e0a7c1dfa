use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::{
    cli::subject::Spellings,
    config::mapping::Catalog,
    index::{WatchEvent, WatchFailure},
    model::{GroupKind, Status},
    plan::{
        Outcome,
        cache::{Resolver, WatchChange},
    },
    report::{CheckedTarget, Confirmation, TargetView},
};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

fn object(kind: &str, name: &str, annotations: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name, "namespace": "shop", "uid": name, "annotations": annotations}})
}

fn workload(kind: &str, name: &str, annotations: Value, owner: Option<(&str, &str, &str)>) -> Value {
    let mut workload = object(kind, name, annotations);
    let env = json!([{"valueFrom": {"secretKeyRef": {"name": "tls", "key": "crt"}}}]);
    let container = json!({"env": env, "envFrom": [{"configMapRef": {"name": "app"}}]});
    workload["spec"] = json!({"template": {"spec": {"containers": [container]}}});
    if let Some((version, kind, name)) = owner {
        let reference = json!({"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true});
        workload["metadata"]["ownerReferences"] = json!([reference]);
    }
    workload
}

fn objects() -> Vec<Value> {
    let (auto, monitoring) = (json!({"reloader.stakater.com/auto": "true"}), "monitoring.coreos.com/v1");
    let mut prometheus = object("Prometheus", "main", json!({"secret.reloader.stakater.com/reload": "tls,tsl,app"}));
    prometheus["spec"] = json!({
        "secrets": ["tls"],
        "imagePullSecrets": [{"name": "pull"}],
        "remoteWrite": [{"name": "pull", "basicAuth": {"password": {"name": "remote", "key": "pull"}}}],
    });
    let elsewhere = json!({"secret.reloader.stakater.com/reload": "vault/tls", "reloader.stakater.com/rollout-strategy": "restart"});
    vec![
        json!({"kind": "Namespace", "metadata": {"name": "shop"}}),
        object("Secret", "tls", json!({})),
        object(
            "ConfigMap",
            "app",
            json!({"reloader.stakater.com/ignore": "true", "reloader.stakater.com/auto": "true"}),
        ),
        object("Secret", "pull", json!({})),
        object("Secret", "remote", json!({})),
        prometheus,
        workload("Deployment", "guessed", json!({"reloader.stakater.com/reload": "tls"}), None),
        workload("Deployment", "elsewhere", elsewhere, None),
        workload("StatefulSet", "prometheus-main", json!({}), Some((monitoring, "Prometheus", "main"))),
        workload("StatefulSet", "alertmanager-main", json!({}), Some((monitoring, "Alertmanager", "main"))),
        workload("Deployment", "misspelt", json!({"reloader.stakater.io/auto": "true"}), None),
        workload("Deployment", "plain", json!({}), None),
        object("Widget", "blue", auto),
        workload("Deployment", "widget-blue", json!({}), Some(("example.com/v1", "Widget", "blue"))),
    ]
}

/// A resolver that has seen the objects, and may not list Alertmanagers.
fn resolver() -> Resolver {
    let settings = Arc::new(Settings::from_flags([]).unwrap());
    let mut resolver = Resolver::new(settings.clone(), Catalog::builtin(), NOW);
    loop {
        resolver.resolve_outdated(NOW);
        let changes = resolver.take_watch_changes();
        if changes.is_empty() {
            return resolver;
        }
        for change in changes {
            let WatchChange::Start(id, role) = change else { continue };
            if &*id.kind.kind == "Alertmanager" {
                let failure = WatchFailure { forbidden: true, message: "cannot list alertmanagers; grant that".into() };
                resolver.watched(&id, WatchEvent::Failed(failure), NOW);
                continue;
            }
            resolver.watched(&id, WatchEvent::Listing, NOW);
            // Other groups have workloads with the names of the built-in kinds.
            let is_namesake = role.is_workload() && &*id.kind.group != "apps";
            for object in objects().iter().filter(|object| object["kind"] == *id.kind.kind && !is_namesake) {
                let item = role.read(&id.kind, object.to_string().as_bytes(), &settings.keys, NOW).unwrap();
                resolver.watched(&id, WatchEvent::Applied(item), NOW);
            }
            resolver.watched(&id, WatchEvent::Listed, NOW);
        }
    }
}

/// The controller reports every planned workload as current.
fn targets(resolver: &Resolver) -> Vec<CheckedTarget> {
    let current = |(key, outcome): (&ObjectKey, &Outcome)| {
        let Outcome::Planned(plan) = outcome else { return None };
        Some(CheckedTarget::new(TargetView::new(&plan.target, &[key], Status::current()), Confirmation::Confirmed, key))
    };
    resolver.outcomes().filter_map(current).collect()
}

struct ShortNames;

impl Spellings for ShortNames {
    fn other_names(&self, kind: &GroupKind) -> Vec<String> {
        if &*kind.kind == "StatefulSet" { vec!["sts".into()] } else { Vec::new() }
    }
}

#[test]
fn explanations() {
    let resolver = resolver();
    let (targets, palette) = (targets(&resolver), Palette { colour: false, width: Some(80) });
    let page = |name: TypedName| {
        let page = Explainer {
            resolver: &resolver,
            namespace: "shop",
            targets: &targets,
            elsewhere: &[].into(),
            pods: None,
            dates: &[].into(),
            has_warnings: false,
            palette,
        };
        let mut sections = match name.source(&ShortNames) {
            Some(source) => vec![page.source(&source.within(&"shop".into()))],
            None => page.object(&name.find_object(&resolver.cluster(), "shop", &ShortNames)?),
        };
        let whole = |key: &ObjectKey| {
            objects().into_iter().find(|object| object["kind"] == *key.kind.kind).map(|object| (key.clone(), object))
        };
        let owners: Vec<_> = sections.iter().flat_map(|section| &section.owners).filter_map(whole).collect();
        sections.extend(page::notes(&resolver, &owners, Vec::new()));
        anyhow::Ok(sections.iter().map(|section| section.text(palette)).collect::<Vec<_>>().join("\n"))
    };
    let asked = [
        "prometheus/main",
        "sts/alertmanager-main",
        "Deployment/misspelt",
        "deployment.apps/plain",
        "deployment/guessed",
        "deployment/elsewhere",
        "widget/blue",
        "secret/tls",
        "configmap/app",
        "deployment/plane",
        "service/web",
        "alertmanager/main",
    ];
    let explained = asked.map(|text| match page(TypedName::parse(text).unwrap()) {
        Ok(page) => format!("$ explain {text}\n{page}"),
        Err(error) => format!("$ explain {text}\nerror: {error}\n"),
    });
    insta::assert_snapshot!(explained.join("\n"));
}
