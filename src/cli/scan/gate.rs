//! What keeps a question about a source from being answered at all: a wrong name, or holders that no pod spec shows.

use anyhow::{Result, bail};

use super::{
    inventory::{Inventory, ScannedWorkload},
    search::referring_owners,
};
use crate::{
    cli::{state::ClusterState, subject},
    config::annotation::SHARED_WITH,
    model::{SourceKey, SourceRef},
};

const REMEDY: &str = "Add --old-value-file to search for it";

/// A misspelt source has no holder, and must not pass for one whose holders are all fresh.
pub fn check_names(inventory: &Inventory<'_>, cluster_state: &ClusterState) -> Result<()> {
    if !inventory.unseen.is_empty() {
        return Ok(());
    }
    for name in &inventory.focus.sources {
        if !inventory.sources.keys().any(|key| denotes(name, key))
            && !inventory.workloads.iter().any(|workload| holds(workload, name))
        {
            bail!("found no {name}{}, and no pod that holds one; check the name", cluster_state.context().suffix());
        }
    }
    Ok(())
}

/// A note for each sign that a named source has holders beyond those in the inventory.
pub async fn hidden_holders(inventory: &Inventory<'_>, cluster_state: &ClusterState) -> Result<Vec<String>> {
    let (cluster, named, mut notes) = (cluster_state.cluster(), &inventory.focus.sources, Vec::new());
    if let Some(namespace) = &inventory.namespace {
        for key in named.iter().map(|name| name.within(namespace)).filter(|key| key.namespace == *namespace) {
            if cluster.index.source(&key).is_some_and(|source| source.annotations.get(SHARED_WITH).is_some()) {
                notes.push(format!("{key} is shared with other namespaces. Add -A to cover them"));
            }
        }
    }
    if let Some(found) = &inventory.search {
        notes.extend(found.unseen.iter().cloned());
        return Ok(notes);
    }
    if named.is_empty() || !inventory.unseen.is_empty() {
        return Ok(notes);
    }
    for (owner, name) in referring_owners(cluster_state, named).await? {
        let below = subject::workloads(&cluster, &owner);
        let mut own = inventory.workloads.iter().filter(|it| below.iter().any(|object| object.key == it.key));
        if !own.any(|workload| workload.template.contains(&name)) {
            notes.push(format!("{owner} names {name}, and its operator may keep a copy of the old value. {REMEDY}"));
        }
    }
    for name in named {
        let runs =
            |workload: &&ScannedWorkload<'_>| workload.wants_pods || workload.pods.iter().flatten().next().is_some();
        if !inventory.workloads.iter().filter(runs).any(|workload| holds(workload, name)) {
            notes.push(format!("no running pod uses {name}, so its old value may live somewhere else. {REMEDY}"));
        }
    }
    Ok(notes)
}

fn denotes(name: &SourceRef, key: &SourceKey) -> bool {
    name.within(&key.namespace) == *key
}

fn holds(workload: &ScannedWorkload<'_>, name: &SourceRef) -> bool {
    workload.sources().iter().any(|key| denotes(name, key))
}
