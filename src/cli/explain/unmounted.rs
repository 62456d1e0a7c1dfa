//! Secrets that a custom resource names and no pod uses. `auto` cannot see them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    cli::subject,
    index::TemplateAt,
    model::{ObjectKey, SourceKind, SourceRef},
    plan::{Outcome, cache::Resolver},
};

/// One sentence for each such Secret of the whole `object`.
pub fn notes(resolver: &Resolver, owner: &ObjectKey, object: &Value) -> Vec<String> {
    let (cluster, mut named) = (resolver.cluster(), BTreeMap::new());
    collect(&object["spec"], "spec".into(), &mut named);
    let workloads = subject::workloads(&cluster, owner);
    let is_covered = |secret: &SourceRef| {
        workloads.iter().any(|object| {
            let is_used = match object.workload.as_ref().map(|workload| &workload.template) {
                Some(TemplateAt::Own(template) | TemplateAt::Pods(Some(template))) => {
                    template.uses.iter().any(|used| used.source == *secret)
                }
                _ => true,
            };
            is_used
                || matches!(resolver.outcome(&object.key), Some(Outcome::Planned(plan))
                    if plan.candidates.iter().any(|candidate| candidate.source == *secret))
        })
    };
    let exists = |secret: &SourceRef| {
        workloads.iter().any(|workload| cluster.index.source(&secret.within(&workload.key.namespace)).is_some())
    };
    let note = |(secret, path): (SourceRef, String)| {
        format!(
            "{} names {secret} at {path}, but no pod mounts it. So a change of it restarts nothing. Unless the operator \
             delivers it, add {} to {}",
            owner.short(),
            secret.name,
            cluster.settings.keys.secret_annotation
        )
    };
    named.into_iter().filter(|(secret, _)| exists(secret) && !is_covered(secret)).map(note).collect()
}

/// A text names a Secret if its path says so, or if it is the `name` beside a `key`.
fn collect(node: &Value, path: String, named: &mut BTreeMap<SourceRef, String>) {
    match node {
        Value::Object(fields) => {
            for (field, value) in fields.iter().filter(|(field, _)| !["key", "namespace"].contains(&field.as_str())) {
                let path = format!("{path}.{field}");
                match value {
                    Value::String(name) if field == "name" && fields.contains_key("key") => add(name, path, named),
                    _ => collect(value, path, named),
                }
            }
        }
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                collect(item, format!("{path}[{at}]"), named);
            }
        }
        Value::String(name) if path.to_lowercase().contains("secret") => add(name, path, named),
        _ => {}
    }
}

fn add(name: &str, path: String, named: &mut BTreeMap<SourceRef, String>) {
    if !["configmap", "pullsecret"].iter().any(|word| path.to_lowercase().contains(word)) {
        named.entry(SourceRef::new(SourceKind::Secret, name)).or_insert(path);
    }
}
