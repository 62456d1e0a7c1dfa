//! Which pods keep a source in each node's cache.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::template;
use crate::model::{Digest, SourceKind, SourceRef};

/// By the digest of a node's name. Every workload of a list shares one copy, however many they are.
pub type Nodes = Arc<BTreeMap<Digest, Option<SoleHolder>>>;
pub type Holders = BTreeMap<SourceRef, Nodes>;

/// The only one on its node that refers to a source. No two occupants of a seat ever run at the same time, so a seat
/// with a new occupant shows that the node had none for a moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SoleHolder {
    pub seat: Digest,
    pub occupant: Digest,
}

/// Takes each pod's node and seat.
pub fn nodes<'a>(holders: impl IntoIterator<Item = (&'a str, SoleHolder)>) -> Nodes {
    let mut nodes: BTreeMap<Digest, Option<SoleHolder>> = BTreeMap::new();
    for (node, holder) in holders {
        nodes.entry(Digest::of(node)).or_insert(Some(holder)).take_if(|sole| *sole != holder);
    }
    nodes.into()
}

/// The kubelet also caches what no container consumes: unmounted volumes, and pull Secrets.
pub(super) fn is_in_a_volume_or_pulled(spec: &Value, source: &SourceRef) -> bool {
    let mounts_all = json!({"volumeMounts": spec["volumes"]});
    let is_pulled = template::each(&spec["imagePullSecrets"]).any(|secret| secret["name"] == *source.name);
    source.kind == SourceKind::Secret && is_pulled
        || template::mounted(spec, &mounts_all).any(|its| its.kind == source.kind && *its.name == *source.name)
}
