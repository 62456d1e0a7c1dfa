//! The climb from a workload through its owner references.

use std::time::Duration;

use jiff::Timestamp;

use super::cluster::Cluster;
use crate::{
    config::mapping::Mapping,
    index::{Object, OwnerRef, Topic},
    model::{GroupKind, ObjectKey, Reason, Status, later},
};

pub const MAX_DEPTH: usize = 16;
/// How long a workload's event may run ahead of its owner's.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Chain<'a> {
    /// The owners, from the workload's own upwards.
    pub owners: Vec<(&'a Object, Option<&'a Mapping>)>,
    pub end: ChainEnd,
    /// The owner kinds that were met, which must be watched.
    pub kinds: Vec<GroupKind>,
    pub topics: Vec<Topic>,
}

#[derive(Debug, Default)]
pub enum ChainEnd {
    #[default]
    Top,
    /// The climb ended at an owner that cannot be read, and whose mapping is optional or absent.
    Unseen(ObjectKey),
    /// An owner is not known yet; ask again at this time at the latest.
    Waiting(Option<Timestamp>),
    /// The climb failed at an owner that may be the target. The workload never stands in for that.
    Failed(ObjectKey, Status),
}

impl<'a> Chain<'a> {
    /// Owners rewrite what they own, so only the topmost mapped one keeps a stamp, unless a mapping says otherwise.
    pub fn target(&self) -> Option<(&'a Object, &'a Mapping)> {
        let mapped = || self.owners.iter().filter_map(|(owner, mapping)| Some((*owner, (*mapping)?)));
        mapped().find(|(_, mapping)| mapping.keeps_stamp()).or_else(|| mapped().next_back())
    }

    /// The topmost owner, where it has no mapping or may not be read: the likely culprit of a revert.
    pub fn unmapped(&self) -> Option<ObjectKey> {
        match (&self.end, self.owners.last()) {
            (ChainEnd::Unseen(owner), _) => Some(owner.clone()),
            (_, Some((owner, None))) => Some(owner.key.clone()),
            _ => None,
        }
    }
}

pub fn climb<'a>(cluster: &Cluster<'a>, workload: &'a Object) -> Chain<'a> {
    let mut chain = Chain::default();
    let mut below = workload;
    while let Some((key, uid)) = followed(cluster, below) {
        let is_meant = |owner: &Object| uid.map_or(owner.key == key, |uid| *owner.uid == *uid);
        if chain.owners.iter().any(|(owner, _)| is_meant(owner)) {
            break;
        }
        if chain.owners.len() == MAX_DEPTH {
            let message =
                format!("its owners are nested more than {MAX_DEPTH} deep; shorten the chain of ownerReferences");
            chain.end = ChainEnd::Failed(workload.key.clone(), Status::new(Reason::LimitExceeded, message));
            break;
        }
        // A reference does not say whether the owner is cluster-scoped.
        let candidates = [key.clone(), ObjectKey::new(&key.kind, "", &key.name)];
        let owner = candidates.iter().filter_map(|key| cluster.index.object(key)).find(|owner| is_meant(owner));
        chain.kinds.push(key.kind.clone());
        chain.topics.extend(candidates.map(Topic::Object));
        let is_listed = cluster.index.health(&key.kind, &workload.key.namespace).is_some_and(|health| health.listed);
        let (true, Some(owner)) = (is_listed, owner) else {
            chain.end = without(cluster, workload, below, key);
            break;
        };
        chain.owners.push((owner, cluster.catalog.get(&key.kind).map(|mapping| &**mapping)));
        below = owner;
    }
    chain
}

/// The controller reference, else one to a kind that a mapping knows. Only a custom resource is an owner: a
/// workload or a ConfigMap in that place merely ties lifetimes together.
///
/// Gives the owner's UID too, except above a Pod. Pods are not watched, so a label has to name that owner.
fn followed<'a>(cluster: &Cluster<'_>, below: &'a Object) -> Option<(ObjectKey, Option<&'a str>)> {
    let is_owner = |reference: &&OwnerRef| match cluster.catalog.get(&reference.kind) {
        Some(mapping) => mapping.workload().is_none(),
        None => reference.kind.group.contains('.'),
    };
    let reference = match below.owners.iter().find(|reference| reference.controller) {
        Some(controller) if controller.kind == GroupKind::new("", "Pod") => {
            let (kind, name) = cluster.catalog.above_pod(&below.labels)?;
            return Some((ObjectKey::new(kind, &below.key.namespace, name), None));
        }
        Some(controller) => Some(controller).filter(is_owner),
        None => below.owners.iter().filter(is_owner).find(|reference| cluster.catalog.knows(&reference.kind)),
    }?;
    let key = ObjectKey::new(&reference.kind, &below.key.namespace, &reference.name);
    Some((key, Some(&reference.uid)))
}

/// How the climb ends at an owner that the index does not have.
fn without(cluster: &Cluster<'_>, workload: &Object, below: &Object, owner: ObjectKey) -> ChainEnd {
    let Some(health) = cluster.index.health(&owner.kind, &workload.key.namespace).filter(|health| health.is_settled())
    else {
        return ChainEnd::Waiting(None);
    };
    let is_required = cluster.catalog.requires(&owner.kind);
    let cause = match &health.failure {
        Some(failure) if failure.forbidden && !is_required => return ChainEnd::Unseen(owner),
        Some(failure) => format!("cannot be read: {}", failure.message),
        None if cluster.now < later(below.created, GRACE) => {
            return ChainEnd::Waiting(Some(later(below.created, GRACE)));
        }
        None if !is_required => return ChainEnd::Unseen(owner),
        None => "does not exist with the UID in the ownerReference; correct or remove that reference".into(),
    };
    let message = format!("{}, the owner of {}, {cause}", owner.short(), below.key.short());
    ChainEnd::Failed(owner, Status::new(Reason::OwnerUnreadable, message))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::MAX_DEPTH;
    use crate::plan::fixture::{Fixture, auto, owner, reference, web};

    fn below(references: Value) -> Value {
        auto(web(json!({"ownerReferences": references})))
    }

    fn owned(kind: &str, by: Value) -> Value {
        let mut object = owner(kind, json!({"template": {}}));
        object["metadata"]["ownerReferences"] = json!([by]);
        object
    }

    fn changed(kind: &str, field: &str, value: impl Into<Value>) -> Value {
        let mut reference = reference(kind);
        reference[field] = value.into();
        reference
    }

    #[test]
    fn the_climb_ends_at_the_topmost_mapped_owner() {
        let under = |kind, reference| Fixture::of([owner(kind, json!({})), below(json!([reference]))]);
        let plainly = |kind| under(kind, reference(kind));
        let loosely = |kind| under(kind, changed(kind, "controller", false));
        let chain = |top, middle| {
            Fixture::of([owner(top, json!({})), owned(middle, reference(top)), below(json!([reference(middle)]))])
        };
        let circle = [
            owned("VMAgent", reference("Widget")),
            owned("Widget", reference("VMAgent")),
            below(json!([reference("Widget")])),
        ];
        let under_pod = |labels: Value| {
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": "main-0", "uid": "pod", "controller": true});
            Fixture::of([
                owner("LeaderWorkerSet", json!({})),
                auto(web(json!({"labels": labels, "ownerReferences": [pod]}))),
            ])
        };
        let worker = || under_pod(json!({"leaderworkerset.sigs.k8s.io/name": "main"}));
        for (name, fixture, expected) in [
            ("a controller", plainly("VMAgent"), "VMAgent/main"),
            ("no controller flag", loosely("VMAgent"), "VMAgent/main"),
            ("no controller flag and no mapping", loosely("Widget"), "Deployment/web"),
            ("through an unmapped owner", chain("VMAgent", "Widget"), "VMAgent/main"),
            ("under an unmapped owner", chain("Widget", "VMAgent"), "VMAgent/main"),
            ("two mapped owners", chain("Gateway", "DataPlane"), "Gateway/main"),
            ("a circle", Fixture::of(circle), "VMAgent/main"),
            ("through a Pod", worker(), "LeaderWorkerSet/main"),
            ("a Pod that leads nowhere", under_pod(json!({})), "Deployment/web"),
            ("a kind that is not listed yet", plainly("VMAgent").unlisted("VMAgent"), "waiting"),
            ("another UID", under("VMAgent", changed("VMAgent", "uid", "old")), "blocked: OwnerUnreadable"),
            ("a forbidden mapped kind", plainly("VMAgent").forbidden("VMAgent"), "blocked: OwnerUnreadable"),
            (
                "a forbidden middle kind",
                chain("Configuration", "Revision").forbidden("Revision"),
                "blocked: OwnerUnreadable",
            ),
            ("a forbidden unmapped kind", plainly("Widget").forbidden("Widget"), "Deployment/web"),
            ("a forbidden optional kind", loosely("Extra").forbidden("Extra"), "Deployment/web"),
            ("a forbidden kind above a Pod", worker().forbidden("LeaderWorkerSet"), "blocked: OwnerUnreadable"),
        ] {
            assert!(fixture.target().starts_with(expected), "{name}: {}", fixture.target());
        }
    }

    #[test]
    fn a_chain_may_be_only_so_deep() {
        for (depth, expected) in [(MAX_DEPTH, "planned"), (MAX_DEPTH + 1, "blocked: LimitExceeded")] {
            let link = |level: usize| {
                let mut reference = changed("Widget", "name", level.to_string());
                reference["uid"] = level.to_string().into();
                reference
            };
            let widgets = (0..depth).map(|level| {
                let above = Vec::from_iter((level + 1 < depth).then(|| link(level + 1)));
                let name = level.to_string();
                json!({"kind": "Widget", "metadata": {"name": name, "uid": name, "namespace": "shop", "ownerReferences": above}})
            });
            assert_eq!(Fixture::of(widgets.chain([below(json!([link(0)]))])).outcome(), expected);
        }
    }
}
