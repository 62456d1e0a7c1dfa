//! Whether a target's pods are evicted when its stamp does not stay.

use super::{
    annotations::OptIn,
    cluster::Cluster,
    outcome::RestartMethod,
    walk::{Chain, ChainEnd},
};
use crate::{
    config::{policy::PolicyRule, settings::OnRevert},
    index::{Object, namespace_kind},
    model::GroupKind,
};

/// The kinds of the workload and of its owners.
fn kinds<'a>(workload: &'a Object, chain: &'a Chain<'_>) -> Vec<&'a GroupKind> {
    let mut kinds: Vec<&GroupKind> = chain.owners.iter().map(|(owner, _)| &owner.key.kind).collect();
    kinds.push(&workload.key.kind);
    if let ChainEnd::Unseen(owner) = &chain.end {
        kinds.push(&owner.kind);
    }
    kinds
}

/// Why no pod is evicted unless its strategy says so.
pub(super) fn eviction_bar(cluster: &Cluster<'_>, workload: &Object, chain: &Chain<'_>) -> Option<&'static str> {
    if cluster.settings.reloads.on_revert == OnRevert::Report {
        Some("Under --on-revert=report no pod is evicted")
    } else if kinds(workload, chain).iter().any(|kind| cluster.catalog.eviction_harms(kind)) {
        Some("Its mapping says that an eviction can harm it")
    } else {
        None
    }
}

pub(super) fn evicts(
    cluster: &Cluster<'_>,
    workload: &Object,
    chain: &Chain<'_>,
    rules: &[&PolicyRule],
    opt_ins: &[OptIn],
    method: Option<&RestartMethod>,
) -> bool {
    match cluster.settings.reloads.on_revert {
        OnRevert::Report => return false,
        OnRevert::Evict => return true,
        OnRevert::Auto => {}
    }
    let kinds = kinds(workload, chain);
    // Under a blanket opt-in, nobody has thought about this workload.
    let is_deliberate = |opt_in: &OptIn| {
        let Some(origin) = &opt_in.object else { return false };
        match rules.iter().find(|rule| rule.key == *origin) {
            Some(rule) => kinds.iter().any(|kind| rule.names(kind)),
            None => origin.kind != namespace_kind(),
        }
    };
    // An operator that takes a request and replaces no pod has not reverted anything. It has declined, and may know why.
    let has_declined = matches!(method, Some(RestartMethod::Patch(site)) if site.is_flag());
    opt_ins.iter().any(is_deliberate) && !has_declined && eviction_bar(cluster, workload, chain).is_none()
}
