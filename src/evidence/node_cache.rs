//! A kubelet never reads an immutable source again while any pod on its node refers to it, even if the source is
//! deleted and created anew. So a new pod on such a node may have the old data, and replacing it would not help.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{
    index::{
        Pod,
        holders::{self, Holding, SoleHolder},
    },
    model::Digest,
};

/// Names data of which no digest was recorded.
const UNSEEN: &str = "unseen";

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCache {
    /// Names the data that the nodes hold; `None` where they differ in it.
    pub data: Option<Digest>,
    pub nodes: Nodes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Nodes {
    Unlisted,
    Listed(holders::HolderNodes),
}

impl NodeCache {
    /// What nodes may still serve of a deleted immutable source. `earlier` is what its predecessors left on them.
    pub fn of_deleted(data: Digest, earlier: Option<&Self>) -> Self {
        let is_alone = earlier.is_none_or(|earlier| earlier.data == Some(data) || *earlier == Self::of_unseen());
        Self { data: is_alone.then_some(data), nodes: Nodes::Unlisted }
    }

    /// What nodes may serve of a predecessor that no controller saw. The first list shows whether there was one.
    pub fn of_unseen() -> Self {
        Self { data: Some(Digest::of(UNSEEN)), nodes: Nodes::Unlisted }
    }

    /// Whether the nodes may just as well hold the present data.
    pub fn is_unseen(&self) -> bool {
        self.data == Some(Digest::of(UNSEEN))
    }

    /// Takes in a list of every pod that refers to the source, which was `created` then. `None` once no node is left.
    pub fn narrowed(self, holding: &Holding, created: Option<Timestamp>) -> Option<Self> {
        let (listed, is_unseen) = (&holding.nodes, self.is_unseen());
        let had_a_predecessor = |node: &Digest| holding.read_by.get(node).is_some_and(|read| Some(*read) < created);
        let is_still_held = |node: &Digest, now: &Option<SoleHolder>| {
            let Nodes::Listed(nodes) = &self.nodes else { return !is_unseen || had_a_predecessor(node) };
            let Some(before) = nodes.get(node) else { return false };
            !before.zip(*now).is_some_and(|(before, now)| before.seat == now.seat && before.occupant != now.occupant)
        };
        // While no node is cleared, every workload shares the list's own copy.
        let nodes = if listed.iter().all(|(node, now)| is_still_held(node, now)) {
            listed.clone()
        } else {
            let held = listed.iter().filter(|(node, now)| is_still_held(node, now));
            Arc::new(held.map(|(node, now)| (*node, *now)).collect::<BTreeMap<_, _>>())
        };
        (!nodes.is_empty()).then_some(Self { nodes: Nodes::Listed(nodes), ..self })
    }

    /// Whether the pod's node may have given it something other than this data.
    pub fn may_have_served(&self, pod: &Pod, data: Digest) -> bool {
        let is_held = |node: &str| match &self.nodes {
            Nodes::Unlisted => true,
            Nodes::Listed(nodes) => nodes.contains_key(&Digest::of(node)),
        };
        self.data != Some(data) && pod.node.as_deref().is_some_and(is_held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each list gives the pods on the node `a`. A trailing `+` is a successor of the same name.
    fn is_unproven(lists: &[&[&str]], data: &str) -> bool {
        let holder = |pod: &&str| {
            let place = SoleHolder { seat: Digest::of(pod.trim_end_matches('+')), occupant: Digest::of(pod) };
            holders::Holder { node: Digest::of("a"), place, read_by: None }
        };
        let cache = lists.iter().try_fold(NodeCache::of_deleted(Digest::of("old"), None), |cache, pods| {
            cache.narrowed(&pods.iter().map(holder).collect(), None)
        });
        let pod = Pod { node: Some("a".into()), ..Pod::default() };
        cache.is_some_and(|cache| cache.may_have_served(&pod, Digest::of(data)))
    }

    #[test]
    fn a_node_is_cleared_only_by_having_had_no_pod() {
        for (name, lists, data, expected) in [
            ("a surge overlaps the old pod", &[&["web-1"][..], &["web-2"]][..], "new", true),
            ("the node was seen empty", &[&["web-1"], &[], &["web-2"]], "new", false),
            ("the node never had the source", &[&[], &["web-2"]], "new", false),
            ("its only pod came back under its name", &[&["db-0"], &["db-0+"]], "new", false),
            ("two pods took turns", &[&["db-0", "db-1"], &["db-0+", "db-1+"]], "new", true),
            ("another workload's pod stays", &[&["db-0", "other"], &["db-0+", "other"]], "new", true),
            ("that pod left, and then ours came back", &[&["db-0", "other"], &["db-0"], &["db-0+"]], "new", false),
            ("the source came back with the same data", &[&["web-1"], &["web-2"]], "old", false),
        ] {
            assert_eq!(is_unproven(lists, data), expected, "{name}");
        }
    }
}
