//! What was probably meant to opt something in, and does not.

use crate::{
    annotation::{self, Annotations, quoted},
    index::{Object, TemplateAt},
    model::{ObjectKey, SourceKey, SourceKind, SourceRef},
    resolve::{Chain, Cluster, Plan, Verdict, resolve},
    view::Checked,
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

fn nearest<'a>(text: &str, known: impl Iterator<Item = &'a str>, within: usize) -> Option<&'a str> {
    let distances = known.map(|known| (strsim::damerau_levenshtein(&text.to_lowercase(), known), known));
    distances.min().filter(|(distance, _)| *distance <= within).map(|(_, known)| known)
}

/// On the workload, its pod template and its owners. `target` is what the controller reports of it.
pub fn in_workload(
    cluster: &Cluster<'_>,
    workload: &Object,
    chain: &Chain<'_>,
    target: Option<&Checked>,
) -> Vec<String> {
    let resolution = resolve(cluster, workload, &Default::default());
    // A source in a namespace that was not listed looks unshared, unless the controller says that it is.
    let is_unjudged = |source: &SourceRef| {
        !is_listed(cluster, &source.within(&workload.key.namespace))
            && !target.is_some_and(|target| target.skips(source))
    };
    let invalid = resolution.invalid.iter().filter(|it| !it.foreign.as_ref().is_some_and(is_unjudged));
    let mut misses: Vec<String> = invalid.map(|it| format!("{}: {}", it.object.short(), it.message)).collect();
    // Such an operator copies its resource's annotations down, and leaves them there.
    let ignoring =
        chain.owners.iter().find(|(_, mapping)| mapping.is_some_and(|mapping| !mapping.workload_annotations_count()));
    for object in chain.owners.iter().map(|(owner, _)| *owner).chain(ignoring.is_none().then_some(workload)) {
        misses.extend(in_annotations(cluster, &object.key.short(), &object.annotations, false));
        misses.extend(in_labels(cluster, object));
        misses.extend(in_rollout_strategy(cluster, object));
    }
    if let Some((owner, _)) = ignoring {
        let own = workload.annotations.iter().filter(|(key, _)| owner.annotations.get(key).is_none());
        misses.extend(own.map(|(key, _)| {
            format!("{key} does not count on {}; put it on {}", workload.key.short(), owner.key.short())
        }));
    }
    if let Some(TemplateAt::Own(template)) = workload.workload.as_ref().map(|workload| &workload.template) {
        misses.extend(in_annotations(cluster, "the pod template", &template.annotations, false));
    }
    misses
}

/// `place` says where the annotations are.
pub fn in_annotations(cluster: &Cluster<'_>, place: &str, annotations: &Annotations, on_source: bool) -> Vec<String> {
    let keys = &cluster.settings.keys;
    let known = || keys.all().chain(annotation::OWN);
    let for_sources = [
        &*keys.search_match_annotation,
        &keys.ignore_annotation,
        annotation::REVISION,
        annotation::RELEASE,
        annotation::SHARED_WITH,
    ];
    let is_auto =
        |key: &str| key == keys.auto_annotation || SourceKind::ALL.into_iter().any(|kind| keys.typed(kind)[0] == key);
    let is_exact = |key: &str| {
        [&keys.auto_search_annotation, &keys.search_match_annotation, &keys.ignore_annotation]
            .iter()
            .any(|exact| *exact == key)
    };
    let miss = |(key, value): (&str, &str)| {
        if key == UNTYPED_RELOAD && !known().any(|known| known == key) {
            Some(format!(
                "{place} carries {key}, and there is no such key; name sources in {} or {}, or set {} to \"true\"",
                keys.secret_annotation, keys.configmap_annotation, keys.auto_annotation
            ))
        } else if !known().any(|known| known == key) {
            let is_written =
                key == cluster.settings.reloads.stamp_key || NOT_MISSPELT.iter().any(|end| key.ends_with(end));
            let meant = nearest(key, known(), 8).filter(|_| !is_written)?;
            Some(format!("{place} carries {}, which means nothing; did you mean {meant}?", quoted(key)))
        } else if key == annotation::AUTO {
            Some(format!("{key} on {place} has no effect; put it on the Namespace, or use {}", keys.auto_annotation))
        } else if for_sources.contains(&key) != on_source {
            Some(format!(
                "{key} on {place} has no effect; put it on {}",
                if on_source { "the workload or its owner" } else { "the source" }
            ))
        } else {
            let is_false = value.is_empty() || ["false", "f", "0"].contains(&value.to_lowercase().as_str());
            let is_unread = is_auto(key) && !annotation::is_true(value) || is_exact(key) && value != "true";
            (is_unread && !is_false)
                .then(|| format!("{key} on {place} is {}, which counts as false; write \"true\"", quoted(value)))
        }
    };
    annotations.iter().filter_map(miss).collect()
}

fn in_labels(cluster: &Cluster<'_>, object: &Object) -> Vec<String> {
    let is_ours = |key: &&str| cluster.settings.keys.all().chain(annotation::OWN).any(|known| known == *key);
    let keys = object.labels.iter().map(|(key, _)| key).filter(is_ours);
    keys.map(|key| format!("{} has {key} as a label; make it an annotation", object.key.short())).collect()
}

fn in_rollout_strategy(cluster: &Cluster<'_>, object: &Object) -> Option<String> {
    object.annotations.get(ROLLOUT_STRATEGY)?;
    let mapping = cluster.catalog.get(&object.key.kind);
    mapping.is_none_or(|mapping| !mapping.to_value().to_string().contains(ROLLOUT_STRATEGY)).then(|| {
        format!(
            "{ROLLOUT_STRATEGY} has no effect on {}, as it is for an Argo Rollout; to replace pods without a new template, set {}: evict",
            object.key.short(),
            annotation::STRATEGY
        )
    })
}

/// The names in `reload` annotations that match nothing, and resemble a source that the pods use and nothing tracks.
pub fn misspelt_names(cluster: &Cluster<'_>, workload: &ObjectKey, plan: &Plan) -> Vec<String> {
    let mut misses = Vec::new();
    for named in plan.candidates.iter().filter(|it| it.verdict == Verdict::Named && !it.consumed.is_current()) {
        let key = named.source.within(&workload.namespace);
        if !is_listed(cluster, &key) || cluster.index.source(&key).is_some() {
            continue;
        }
        let untracked =
            plan.candidates.iter().filter(|it| it.verdict == Verdict::NotOptedIn && it.source.kind == key.source.kind);
        if let Some(meant) = nearest(&named.source.name, untracked.map(|it| &*it.source.name), 2) {
            misses
                .push(format!("{workload} reloads for {}, which does not exist; did you mean {meant}?", named.source));
        }
    }
    misses
}

pub fn in_names(cluster: &Cluster<'_>, workload: &ObjectKey, plan: &Plan) -> Vec<String> {
    let existing = |kind| cluster.index.source_names(&workload.namespace, kind);
    let mut misses = Vec::new();
    for opt_in in plan.opt_ins.iter().filter(|opt_in| {
        cluster.index.health(&opt_in.kind.group_kind(), &workload.namespace).is_some_and(|health| health.listed)
    }) {
        for pattern in opt_in.names.iter().filter(|pattern| !existing(opt_in.kind).any(|name| pattern.matches(name))) {
            let other_kind = SourceKind::ALL.into_iter().find(|kind| existing(*kind).any(|name| pattern.matches(name)));
            let hint = match (other_kind, nearest(pattern.text(), existing(opt_in.kind), 3)) {
                (Some(kind), _) => format!("a {kind} does, so use {}", cluster.settings.keys.typed(kind)[1]),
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
