//! The holds that stand outside a workload's own levels, and what a person has accepted for it.

use std::sync::Arc;

use super::{
    annotations::{Invalid, Level, Reader, Steering},
    cluster::Cluster,
    source_use::CandidateSource,
    walk::Chain,
};
use crate::{
    config::{
        annotation::{self, Acceptance, Annotations, HOLD, OVERRIDES},
        settings::WatchScope,
    },
    index::{Object, namespace_kind},
    model::{ObjectKey, SourceKey, SourceKind, SourceRef},
};

/// Where `hold` and `accept` write for a namespace: a ConfigMap, or a Secret if the controller reads no ConfigMaps.
pub fn overrides_key(scope: &WatchScope, namespace: &Arc<str>) -> SourceKey {
    let kind = if scope.watches(SourceKind::ConfigMap) { SourceKind::ConfigMap } else { SourceKind::Secret };
    SourceRef::new(kind, OVERRIDES).within(namespace)
}

fn overrides<'a>(cluster: &Cluster<'a>, namespace: &Arc<str>) -> Option<&'a Annotations> {
    Some(&cluster.index.source(&overrides_key(&cluster.settings.scope, namespace))?.annotations)
}

/// Adds the holds of the overrides, and those of the tracked sources.
pub(super) fn add_holds(
    cluster: &Cluster<'_>,
    workload: &Object,
    chain: &Chain<'_>,
    candidates: &[CandidateSource],
    reader: &mut Reader<'_>,
    steering: &mut Steering,
) {
    let (namespace, mut shared) = (&workload.key.namespace, Vec::new());
    for CandidateSource { source, .. } in candidates.iter().filter(|candidate| candidate.tracking.is_tracked()) {
        let key = source.within(namespace);
        let annotations = cluster.index.source(&key).map(|found| &found.annotations);
        if source.is_foreign() {
            if is_held_at_home(cluster, &key, annotations) {
                shared.push(source.clone());
            }
        } else if let Some(annotations) = annotations.filter(|all| all.get(HOLD).is_some()) {
            let object = source.as_object(namespace);
            if reader.is_held(Level::on(&object, annotations)) {
                steering.holds.push(object);
            }
        }
    }
    steering.holds.extend(held_by_command(cluster, workload, chain, candidates));
    steering.holds.sort();
    steering.holds.dedup();
    steering.shared_holds = shared.into();
    if steering.unsafe_value.is_none() {
        steering.unsafe_value = reader.invalid.first().map(Invalid::describe);
    }
}

/// What is on hold, and how to lift that. `namespace` is the held workload's.
pub fn describe_hold(holder: &ObjectKey, namespace: &str) -> String {
    if &*holder.kind.group == "operator-reloader.io" {
        return format!("the rule {} puts it on hold. Whoever runs the controller can remove that", holder.short());
    }
    format!(
        "{} is on hold. To lift that, run `operator-reloader resume -n {namespace} {}`",
        holder.short(),
        holder.typed()
    )
}

/// Those of the workload, its owners, its tracked sources and its namespace that `hold` has named.
fn held_by_command(
    cluster: &Cluster<'_>,
    workload: &Object,
    chain: &Chain<'_>,
    candidates: &[CandidateSource],
) -> Vec<ObjectKey> {
    let (namespace, mut holders) = (&workload.key.namespace, Vec::new());
    let Some(overrides) = overrides(cluster, namespace) else { return holders };
    let itself = ObjectKey::new(&namespace_kind(), "", namespace);
    let objects = chain.owners.iter().map(|(owner, _)| &owner.key).chain([&workload.key, &itself]);
    for (kind, name) in annotation::held(overrides) {
        if let Some(kind) = SourceKind::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(kind)) {
            let source = SourceRef::spelt(kind, name);
            let found = candidates.binary_search_by(|candidate| candidate.source.cmp(&source));
            if found.is_ok_and(|at| candidates[at].tracking.is_tracked()) {
                holders.push(source.as_object(namespace));
            }
        } else {
            holders.extend(
                objects.clone().filter(|key| *key.name == *name && key.kind.kind.eq_ignore_ascii_case(kind)).cloned(),
            );
        }
    }
    holders
}

/// No annotation of a shared source may be quoted to its users, so a mistyped value simply holds.
fn is_held_at_home(cluster: &Cluster<'_>, key: &SourceKey, annotations: Option<&Annotations>) -> bool {
    let is_named =
        |(kind, name): (&str, &str)| *key.source.name == *name && key.source.kind.as_str().eq_ignore_ascii_case(kind);
    annotations.and_then(|all| all.get(HOLD)).is_some_and(|value| annotation::parse_switch(value) != Ok(false))
        || overrides(cluster, &key.namespace).is_some_and(|its| annotation::held(its).any(is_named))
}

/// What has been accepted for this target, of sources that have not been written since.
pub fn accepted(cluster: &Cluster<'_>, namespace: &Arc<str>, target: &ObjectKey) -> Vec<Acceptance> {
    let Some(overrides) = cluster.index.source(&overrides_key(&cluster.settings.scope, namespace)) else {
        return Vec::new();
    };
    let mut accepted = Acceptance::all(&overrides.annotations, target);
    // A version from the future belongs to another cluster, from whose backup the overrides came.
    accepted.retain(|acceptance| {
        let source = cluster.index.source(&acceptance.source.within(namespace));
        acceptance.version < overrides.version && source.is_none_or(|source| source.version <= acceptance.version)
    });
    accepted
}
