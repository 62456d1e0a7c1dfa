//! What was probably meant to opt something in, and does not.

use super::subject::own_template;
use crate::{
    config::annotation::{self, Annotations, Placement, Syntax, definition, definitions, quoted},
    index::Object,
    model::{ObjectKey, SourceKey, SourceKind, SourceRef},
    plan::{Cluster, Invalid, Outcome, Plan, Tracking, cache::Resolver, climb, resolve},
    report::CheckedTarget,
};

/// Keys that Reloader or we write, and those that only a mapping reads.
const NOT_MISSPELT: [&str; 6] =
    ["last-reloaded-from", "paused-at", "rollout-strategy", "/stamp", "/recreated", "/namespace"];

const ROLLOUT_STRATEGY: &str = "reloader.stakater.com/rollout-strategy";
/// A natural guess, which Reloader does not have either.
const UNTYPED_RELOAD: &str = "reloader.stakater.com/reload";

/// Whether the index would have this source if it existed.
pub fn is_listed(cluster: &Cluster<'_>, source: &SourceKey) -> bool {
    cluster.index.health(&source.source.kind.group_kind(), &source.namespace).is_some_and(|health| health.is_up())
}

/// Whether the source is seen not to exist.
pub fn is_absent(cluster: &Cluster<'_>, source: &SourceKey) -> bool {
    is_listed(cluster, source) && cluster.index.source(source).is_none()
}

fn nearest<'a>(text: &str, known: impl Iterator<Item = &'a str>, within: usize) -> Option<&'a str> {
    let distances = known.map(|known| (strsim::damerau_levenshtein(&text.to_lowercase(), known), known));
    distances.min().filter(|(distance, _)| *distance <= within).map(|(_, known)| known)
}

/// On the workload, its pod template and its owners. `target` is what the controller reports of it.
pub fn in_workload(resolver: &Resolver, workload: &Object, target: Option<&CheckedTarget>) -> Vec<String> {
    let cluster = &resolver.cluster();
    let chain = climb(cluster, workload);
    let resolution = resolve(cluster, workload, &Default::default());
    // A source in a namespace that was not listed looks unshared, unless the controller says that it is.
    let is_unjudged = |source: &SourceRef| {
        !is_listed(cluster, &source.within(&workload.key.namespace))
            && !target.is_some_and(|target| target.skips(source))
    };
    let invalid = resolution.invalid.iter().filter(|it| !it.foreign.as_ref().is_some_and(is_unjudged));
    let mut misses: Vec<String> = invalid.map(Invalid::describe).collect();
    // Such an operator copies its resource's annotations down, and leaves them there.
    let ignoring =
        chain.owners.iter().find(|(_, mapping)| mapping.is_some_and(|mapping| !mapping.workload_annotations_count()));
    for object in chain.owners.iter().map(|(owner, _)| *owner).chain(ignoring.is_none().then_some(workload)) {
        misses.extend(in_annotations(cluster, &object.key.short(), &object.annotations, Placement::Workload));
        misses.extend(in_labels(cluster, object));
        misses.extend(in_rollout_strategy(cluster, object));
    }
    if let Some((owner, _)) = ignoring {
        let own = workload.annotations.iter().filter(|(key, _)| owner.annotations.get(key).is_none());
        misses.extend(own.map(|(key, _)| {
            format!("{key} does not count on {}; put it on {}", workload.key.short(), owner.key.short())
        }));
    }
    if let Some(template) = own_template(workload) {
        misses.extend(in_annotations(cluster, "the pod template", &template.annotations, Placement::Workload));
    }
    if let Some(Outcome::Planned(plan)) = resolver.outcome(&workload.key) {
        misses.extend(in_names(cluster, &workload.key, plan));
    }
    misses
}

/// `holder` names the object that carries the annotations.
pub fn in_annotations(cluster: &Cluster<'_>, holder: &str, annotations: &Annotations, place: Placement) -> Vec<String> {
    let keys = &cluster.settings.keys;
    let miss = |(key, value): (&str, &str)| {
        let Some(definition) = definition(keys, key) else { return unknown_key(cluster, holder, key) };
        if let Some(remedy) = definition.misplacement(place, keys) {
            return Some(format!("{key} on {holder} has no effect; {remedy}"));
        }
        let is_unread = match definition.syntax {
            Syntax::GoSwitch => !annotation::is_true(value),
            Syntax::ExactSwitch => value != "true",
            _ => false,
        };
        let is_false = value.is_empty() || ["false", "f", "0"].contains(&value.to_lowercase().as_str());
        (is_unread && !is_false)
            .then(|| format!("{key} on {holder} is {}, which counts as false; write \"true\"", quoted(value)))
    };
    annotations.iter().filter_map(miss).collect()
}

fn unknown_key(cluster: &Cluster<'_>, holder: &str, key: &str) -> Option<String> {
    let keys = &cluster.settings.keys;
    if key == UNTYPED_RELOAD {
        return Some(format!(
            "{holder} carries {key}, and there is no such key. Name sources in {} or {}, or set {} to \"true\"",
            keys.secret_annotation, keys.configmap_annotation, keys.auto_annotation
        ));
    }
    if key == cluster.settings.reloads.stamp_key || NOT_MISSPELT.iter().any(|end| key.ends_with(end)) {
        return None;
    }
    let meant = nearest(key, definitions(keys).map(|definition| definition.key), 8)?;
    Some(format!("{holder} carries {}, which means nothing; did you mean {meant}?", quoted(key)))
}

fn in_labels(cluster: &Cluster<'_>, object: &Object) -> Vec<String> {
    let keys = object.labels.iter().map(|(key, _)| key).filter(|key| definition(&cluster.settings.keys, key).is_some());
    keys.map(|key| format!("{} has {key} as a label; make it an annotation", object.key.short())).collect()
}

fn in_rollout_strategy(cluster: &Cluster<'_>, object: &Object) -> Option<String> {
    object.annotations.get(ROLLOUT_STRATEGY)?;
    let mapping = cluster.catalog.get(&object.key.kind);
    mapping.is_none_or(|mapping| !mapping.to_value().to_string().contains(ROLLOUT_STRATEGY)).then(|| {
        format!(
            "{ROLLOUT_STRATEGY} has no effect on {}. It is for an Argo Rollout. To replace pods without a new template, set {}: evict",
            object.key.short(),
            annotation::STRATEGY
        )
    })
}

/// The names in `reload` annotations that match nothing, and resemble a source that the pods use and nothing tracks.
pub fn misspelt_names(cluster: &Cluster<'_>, workload: &ObjectKey, plan: &Plan) -> Vec<String> {
    let mut misses = Vec::new();
    for named in plan.candidates.iter().filter(|it| it.tracking == Tracking::Named && !it.consumed.is_current()) {
        let key = named.source.within(&workload.namespace);
        if !is_absent(cluster, &key) {
            continue;
        }
        let untracked = plan
            .candidates
            .iter()
            .filter(|it| it.tracking == Tracking::NotOptedIn && it.source.kind == key.source.kind);
        if let Some(meant) = nearest(&named.source.name, untracked.map(|it| &*it.source.name), 2) {
            misses
                .push(format!("{workload} reloads for {}, which does not exist; did you mean {meant}?", named.source));
        }
    }
    misses
}

fn in_names(cluster: &Cluster<'_>, workload: &ObjectKey, plan: &Plan) -> Vec<String> {
    let existing = |kind| cluster.index.source_names(&workload.namespace, kind);
    let mut misses = Vec::new();
    for opt_in in plan.opt_ins.iter().filter(|opt_in| {
        cluster.index.health(&opt_in.kind.group_kind(), &workload.namespace).is_some_and(|health| health.listed)
    }) {
        for pattern in opt_in.names.iter().filter(|pattern| !existing(opt_in.kind).any(|name| pattern.matches(name))) {
            let other_kind = SourceKind::ALL.into_iter().find(|kind| existing(*kind).any(|name| pattern.matches(name)));
            let hint = match (other_kind, nearest(pattern.text(), existing(opt_in.kind), 3)) {
                (Some(kind), _) => format!("a {kind} does, so use {}", cluster.settings.keys.typed(kind).reload),
                (None, Some(name)) => format!("did you mean {name}?"),
                (None, None) => "correct the name, or create it".into(),
            };
            misses.push(format!("no {} matches {}; {hint}", opt_in.kind, quoted(pattern.text())));
        }
    }
    let is_unused =
        |name: &&str| !name.contains('*') && !plan.candidates.iter().any(|candidate| *candidate.source.name == **name);
    let unused = plan.filter.sources().filter(is_unused);
    misses.extend(
        unused.map(|name| format!("{} names {}, which is not among its sources", annotation::KEYS, quoted(name))),
    );
    misses
}
