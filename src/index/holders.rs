//! Which pods keep a source in each node's cache.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    pod::{Pod, Start},
    template,
};
use crate::model::{Digest, SourceKind, SourceRef};

/// By the digest of a node's name.
pub type HolderNodes = Arc<BTreeMap<Digest, Option<SoleHolder>>>;
/// Every workload of a list shares one copy, however many they are.
pub type Holders = Arc<BTreeMap<SourceRef, Holding>>;

/// The nodes that hold one source.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    pub nodes: HolderNodes,
    /// For each node, the earliest time by which a pod there had started on the source.
    pub read_by: BTreeMap<Digest, Timestamp>,
}

/// A pod that keeps a source in its kubelet's cache.
#[derive(Clone, Copy, Debug)]
pub struct Holder {
    pub node: Digest,
    pub place: SoleHolder,
    pub read_by: Option<Timestamp>,
}

/// The only pod on its node that refers to a source. No two occupants of a seat ever run at the same time, so a seat
/// with a new occupant shows that the node had none for a moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SoleHolder {
    pub seat: Digest,
    pub occupant: Digest,
}

/// The pods that hold one source, each after its node.
#[derive(Debug)]
pub struct Occupancy(BTreeSet<(Digest, Digest)>);

impl Occupancy {
    /// Notes that a pod on this node holds the source.
    pub fn hold(&mut self, node: Digest, pod: Digest) {
        self.0.insert((node, pod));
    }

    /// Notes that a pod does not hold the source. Says whether it was the last on its node that did.
    pub fn release(&mut self, node: Digest, pod: Digest) -> bool {
        let neighbours = |all: &BTreeSet<(Digest, Digest)>| {
            [all.range(..(node, pod)).next_back(), all.range((node, pod)..).next()].map(|it| it.map(|(its, _)| *its))
        };
        self.0.remove(&(node, pod)) && !neighbours(&self.0).contains(&Some(node))
    }
}

impl<'a> FromIterator<&'a Holder> for Occupancy {
    fn from_iter<I: IntoIterator<Item = &'a Holder>>(holders: I) -> Self {
        Self(holders.into_iter().map(|holder| (holder.node, holder.place.occupant)).collect())
    }
}

impl Holding {
    /// The node has been without a pod that holds the source.
    pub fn clear(&mut self, node: Digest) {
        Arc::make_mut(&mut self.nodes).remove(&node);
    }
}

impl Holder {
    /// `None` for a pod that has no node yet. Its name is its seat.
    pub fn of(pod: &Pod, source: &SourceRef) -> Option<Self> {
        // A pod may have started without a source that it does not require.
        let has_read = pod.start == Start::Running && pod.use_of(source).is_some_and(|used| used.required);
        let started = if has_read { pod.starts(Some(source)).earliest } else { None };
        Some(Self {
            node: Digest::of(pod.node.as_deref()?),
            place: SoleHolder { seat: Digest::of(&pod.name), occupant: pod.id() },
            read_by: started.map(|started| started.max(pod.created)),
        })
    }
}

impl FromIterator<Holder> for Holding {
    fn from_iter<I: IntoIterator<Item = Holder>>(holders: I) -> Self {
        let (mut nodes, mut earliest) = (BTreeMap::new(), BTreeMap::new());
        for Holder { node, place, read_by } in holders {
            nodes.entry(node).or_insert(Some(place)).take_if(|sole| *sole != place);
            if let Some(date) = read_by {
                earliest.entry(node).and_modify(|known: &mut Timestamp| *known = date.min(*known)).or_insert(date);
            }
        }
        Self { nodes: nodes.into(), read_by: earliest }
    }
}

/// The kubelet also caches what no container consumes: unmounted volumes, and pull Secrets.
pub(super) fn held_by(pod: &Pod, spec: &Value) -> BTreeSet<SourceRef> {
    let mounts_all = json!({"volumeMounts": spec["volumes"]});
    let in_volumes = template::mounted(spec, &mounts_all).map(|its| SourceRef::new(its.kind, its.name));
    let pulled = template::each(&spec["imagePullSecrets"]).filter_map(|secret| secret["name"].as_str());
    let pulled = pulled.map(|name| SourceRef::new(SourceKind::Secret, name));
    pod.uses.iter().map(|used| used.source.clone()).chain(in_volumes).chain(pulled).collect()
}
