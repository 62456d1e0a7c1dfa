//! Whether each copy of a named source was rotated, and where else its old value lives. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    inventory::{Inventory, Reported, ScannedWorkload},
    objections::Verdict,
};
use crate::{
    model::{GroupKind, ObjectKey, SourceKey, listed, show_duration},
    report::Rotation,
};

const PUT_BACK: &str = "an earlier value was put back, so there is nothing to revoke";

/// A source that is in focus, or a spec that holds the old value.
#[derive(Serialize)]
pub struct SourceCopy {
    pub namespace: String,
    #[serde(flatten)]
    pub kind: GroupKind,
    pub name: String,
    pub verdict: Verdict,
    pub why: String,
    /// The last write of its data, or of a label by the same writer.
    pub written: Option<Timestamp>,
    /// The holders, each as `Kind/name`.
    pub workloads: Vec<String>,
    #[serde(skip)]
    pub source: Option<SourceKey>,
    /// The source is known to hold an earlier value again, so that no rotation is left to prove.
    #[serde(skip)]
    pub is_put_back: bool,
}

impl SourceCopy {
    fn new(object: &ObjectKey, verdict: Verdict, why: String) -> Self {
        let (namespace, kind, name) = (object.namespace.to_string(), object.kind.clone(), object.name.to_string());
        Self {
            namespace,
            kind,
            name,
            verdict,
            why,
            written: None,
            workloads: Vec::new(),
            source: None,
            is_put_back: false,
        }
    }

    pub fn object(&self) -> ObjectKey {
        ObjectKey::new(&self.kind, &self.namespace, &self.name)
    }
}

/// The worst first.
pub fn copies(inventory: &Inventory<'_>) -> Vec<SourceCopy> {
    let existing = inventory.sources.keys().chain(&inventory.focus.hits).filter(|key| inventory.focus.asks_about(key));
    let mut holders: BTreeMap<SourceKey, Vec<&ScannedWorkload<'_>>> =
        existing.map(|key| (key.clone(), Vec::new())).collect();
    for workload in &inventory.workloads {
        for key in workload.sources().into_iter().filter(|key| inventory.focus.asks_about(key)) {
            holders.entry(key).or_default().push(workload);
        }
    }
    let mut copies = Vec::new();
    for (key, holders) in holders {
        let is_put_back = inventory.search.is_none() && is_put_back(inventory, &key, &holders);
        let (verdict, why) =
            if is_put_back { (Verdict::Unknown, PUT_BACK.into()) } else { judge(inventory, &key, &holders) };
        let holder = |workload: &&ScannedWorkload<'_>| {
            let mut name = workload.key.short();
            if workload.key.namespace != key.namespace {
                name = workload.key.to_string();
            }
            if !inventory.focus.names_source(&key) && workload.rereads.contains(&key.source) {
                name += " (rereads it)";
            }
            name
        };
        copies.push(SourceCopy {
            written: inventory.sources.get(&key).map(|dates| dates.last_written()),
            workloads: holders.iter().map(holder).collect(),
            source: Some(key.clone()),
            is_put_back,
            ..SourceCopy::new(
                &ObjectKey::new(&key.source.kind.group_kind(), &key.namespace, &key.source.name),
                verdict,
                why,
            )
        });
    }
    for object in inventory.search.iter().flat_map(|found| &found.in_specs) {
        copies.push(SourceCopy::new(object, Verdict::Stale, "its spec holds the old value".into()));
    }
    copies.sort_by_key(|copy| std::cmp::Reverse(copy.verdict));
    copies
}

/// The last change of the source's data that the controller saw, if that was within `--since`.
fn last_rotation<'a>(
    inventory: &Inventory<'_>,
    key: &SourceKey,
    holders: &[&'a ScannedWorkload<'_>],
) -> Option<&'a Rotation> {
    holders.iter().filter_map(|holder| holder.rotations.get(key)).max().filter(|seen| inventory.is_recent(seen.at))
}

/// A report that lags may have missed a new value, so it must not say that there is nothing to revoke.
fn is_put_back(inventory: &Inventory<'_>, key: &SourceKey, holders: &[&ScannedWorkload<'_>]) -> bool {
    let Some(last) = last_rotation(inventory, key, holders) else { return false };
    let confirms = |holder: &&ScannedWorkload<'_>| {
        matches!(holder.reported, Some(Reported::Confirmed { .. })) && holder.rotations.get(key) == Some(last)
    };
    last.put_back && holders.iter().any(confirms)
}

fn judge(inventory: &Inventory<'_>, key: &SourceKey, holders: &[&ScannedWorkload<'_>]) -> (Verdict, String) {
    if let Some(found) = &inventory.search {
        if let Some(keys) = found.old.get(key) {
            return (Verdict::Stale, format!("holds the old value in {}", listed(keys)));
        } else if found.rewritten.contains(key) {
            return (Verdict::Unknown, "was written during the search".into());
        } else if !inventory.focus.names_source(key) {
            return (Verdict::Fresh, "contains a current value of the Secret that you named, and may be a copy".into());
        } else if found.searched.contains(key) {
            return (Verdict::Fresh, "does not hold the old value".into());
        } else if inventory.sources.contains_key(key) {
            return (Verdict::Unknown, "could not be searched".into());
        }
    }
    match last_rotation(inventory, key, holders) {
        Some(seen) if seen.put_back => {
            return (Verdict::Unknown, "an earlier value was put back, and no rotation was seen since".into());
        }
        Some(_) => return (Verdict::Fresh, "was rotated (the controller saw its data change)".into()),
        None => {}
    }
    let Some(dates) = inventory.sources.get(key) else {
        let why = if inventory.has_listed(key) { "does not exist" } else { "its dates cannot be seen" };
        return (Verdict::Unknown, why.into());
    };
    let mut uses = Vec::new();
    for holder in holders {
        let source = key.seen_from(&holder.key.namespace);
        uses.extend(holder.pods.iter().flatten().filter_map(|pod| holder.use_by(pod, &source)));
    }
    let is_used = |name: &str| uses.is_empty() || uses.iter().any(|used| used.keys.covers(name));
    let written = dates.last_written();
    let since = show_duration(inventory.since.unsigned_abs());
    if dates.last_write_of_data_alone(is_used).is_some_and(|date| inventory.is_recent(date)) {
        (Verdict::Fresh, format!("was rotated (its data was written in the last {since})"))
    } else if written <= dates.created {
        (Verdict::Unknown, "not written since it was created".into())
    } else if !inventory.is_recent(written) {
        (Verdict::Unknown, format!("not written in the last {since}"))
    } else {
        (Verdict::Unknown, "its last write may have changed only a label, or a key that no pod reads".into())
    }
}
