//! From `KIND/NAME`, as kubectl spells it, to an object.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::{
    annotation::quoted,
    model::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef},
    resolve::Cluster,
};

pub enum Subject {
    Object(ObjectKey),
    Source(SourceKey),
}

/// `other_names` gives a kind's plural and short names.
pub fn find(
    cluster: &Cluster<'_>,
    namespace: &Arc<str>,
    text: &str,
    other_names: impl Fn(&GroupKind) -> Vec<String>,
) -> Result<Subject> {
    let Some((typed, name)) = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty()) else {
        bail!("{} is not KIND/NAME; write it like deploy/web or secret/tls", quoted(text));
    };
    let typed = typed.to_lowercase();
    let (word, group) = typed.split_once('.').map_or((&*typed, None), |(word, group)| (word, Some(group)));
    let is_meant = |kind: &GroupKind| {
        group.is_none_or(|group| *group == *kind.group)
            && (kind.kind.eq_ignore_ascii_case(word) || other_names(kind).iter().any(|other| other == word))
    };
    // A source that does not exist can still be explained: something may be waiting for it.
    if let Some(kind) = SourceKind::ALL.into_iter().find(|kind| is_meant(&kind.group_kind())) {
        return Ok(Subject::Source(SourceRef::new(kind, name).within(namespace)));
    }
    let objects = cluster.index.objects_in(namespace).chain(cluster.index.objects_in("")).map(|object| &object.key);
    let of_kind: Vec<&ObjectKey> = objects.filter(|key| is_meant(&key.kind)).collect();
    let mut named: Vec<&ObjectKey> = of_kind.iter().copied().filter(|key| *key.name == *name).collect();
    // As for kubectl, a built-in kind wins over a custom one of the same name.
    named.sort_by_key(|key| key.kind.group.contains('.'));
    match (named.first(), of_kind.iter().min_by_key(|key| strsim::damerau_levenshtein(&key.name, name))) {
        (Some(key), _) => Ok(Subject::Object((*key).clone())),
        (None, Some(nearest)) => {
            bail!("namespace {namespace} has no {}/{name}; did you mean {}?", nearest.kind.kind, nearest.short())
        }
        (None, None) => {
            let mut kinds: Vec<&str> =
                cluster.index.objects_in(namespace).map(|object| &*object.key.kind.kind).collect();
            kinds.dedup();
            kinds.extend(["ConfigMap", "Secret"]);
            bail!(
                "namespace {namespace} has no workload, owner of one, or source of the kind {}; choose another with -n, or one of {}",
                quoted(&typed),
                kinds.join(", ")
            )
        }
    }
}
