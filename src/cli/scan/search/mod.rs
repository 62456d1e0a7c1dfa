//! `--old-value-file`: where a value still lives. This is the one place in which a command reads a Secret's data. Only
//! the names of objects and keys leave it.

mod matcher;
pub mod old_value;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};

pub use self::matcher::ValueMatcher;
use self::{
    old_value::SHORTEST,
    values::{WholeObject, WholeSource, unpacked},
};
use crate::{
    api::Detail,
    cli::{kube_context::KubeContext, state::ClusterState, subject::TypedName},
    config::annotation::quoted,
    index::WatchRole,
    model::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef},
};

/// This much from the middle of a long present value stands for all of it.
const SAMPLE: usize = 64;
const KINDS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct SearchResult {
    /// The sources that hold the old value, each with those keys.
    pub old: BTreeMap<SourceKey, Vec<String>>,
    /// The pods, workloads and owners that hold it in their own spec.
    pub in_specs: Vec<ObjectKey>,
    /// The sources that hold a present value of a named one, and so may be copies that were rotated already.
    pub alike: BTreeSet<SourceKey>,
    /// The sources that were searched to the end.
    pub searched: BTreeSet<SourceKey>,
    /// The sources that were written between the search and the survey, so that their dates say nothing of what it read.
    pub rewritten: BTreeSet<SourceKey>,
    /// What could not be searched.
    pub unseen: Vec<String>,
    versions: Vec<(SourceKey, Option<u64>)>,
}

/// The long part of the search. It needs no survey, so that both can run at once.
pub async fn in_sources(context: &KubeContext, names: &[TypedName], old: &ValueMatcher) -> Result<SearchResult> {
    let (mut found, mut present) = (SearchResult::default(), BTreeSet::new());
    let kinds = || SourceKind::ALL.into_iter().filter(|kind| kind.holds_data());
    for kind in kinds() {
        // A kind's short names are known only once it has been discovered.
        context.api.serves(&kind.group_kind(), None).await.map_err(|error| anyhow!("cannot list {kind}s: {error}"))?;
        for name in names.iter().filter_map(|name| name.source(&context.api)).filter(|name| name.kind == kind) {
            found.add_present_values(context, &name, &mut present).await?;
        }
    }
    let present = ValueMatcher::any_of(&Vec::from_iter(present))?;
    for kind in kinds() {
        let read = |json: &[u8]| serde_json::from_slice(json).map(|source| found.add(kind, &source, old, &present));
        let refusal = list(context, &kind.group_kind(), None, read).await?;
        found.unseen.extend(refusal);
    }
    Ok(found)
}

impl SearchResult {
    /// Searches the specs of the kinds that the survey has, and checks the sources against it.
    pub async fn complete(&mut self, cluster_state: &ClusterState, old: &ValueMatcher) -> Result<()> {
        for (key, version) in std::mem::take(&mut self.versions) {
            if cluster_state.cluster().index.source(&key).map(|surveyed| surveyed.version) != version {
                self.rewritten.insert(key);
            }
        }
        let search = async |kind: GroupKind| {
            let mut holders = Vec::new();
            let read = |json: &[u8]| {
                let object: WholeObject<'_> = serde_json::from_slice(json)?;
                if object.holds(old) && !object.has_ended(&kind.kind) {
                    holders.push(object.key(&kind));
                }
                Ok(())
            };
            let refusal = list(cluster_state.context(), &kind, None, read).await?;
            anyhow::Ok((holders, refusal))
        };
        let mut kinds =
            specified_kinds(cluster_state, |role| matches!(role, WatchRole::Mapped(_) | WatchRole::Unmapped));
        kinds.insert(GroupKind::new("", "Pod"));
        let mut searches = stream::iter(kinds).map(search).buffered(KINDS_AT_ONCE);
        while let Some((holders, refusal)) = searches.try_next().await? {
            self.in_specs.extend(holders);
            self.unseen.extend(refusal);
        }
        Ok(())
    }

    fn add(&mut self, kind: SourceKind, source: &WholeSource<'_>, old: &ValueMatcher, present: &ValueMatcher) {
        if source.is_helm_release() {
            return;
        }
        let (key, mut is_whole) = (source.key(kind), true);
        for (name, value) in source.values(kind) {
            match unpacked(value) {
                Ok(value) if old.is_in(&value) => self.old.entry(key.clone()).or_default().push(name.into()),
                Ok(value) if present.is_in(&value) => _ = self.alike.insert(key.clone()),
                Ok(_) => {}
                Err(why) => {
                    self.unseen.push(format!("the key {} of {key} was not searched, as {why}", quoted(name)));
                    is_whole = false;
                }
            }
        }
        self.versions.push((key.clone(), source.version()));
        if is_whole {
            self.searched.insert(key);
        }
    }

    /// Short values, such as a port, are left out, unless a copy has no other.
    async fn add_present_values(
        &mut self,
        context: &KubeContext,
        name: &SourceRef,
        all: &mut BTreeSet<Vec<u8>>,
    ) -> Result<()> {
        let read = |json: &[u8]| {
            let (source, mut samples): (WholeSource<'_>, Vec<Vec<u8>>) = (serde_json::from_slice(json)?, Vec::new());
            for value in source.values(name.kind).filter_map(|(_, value)| unpacked(value).ok()) {
                samples.push(sample(value.trim_ascii()).into());
            }
            let shortest = if samples.iter().any(|sample| sample.len() >= SHORTEST) { SHORTEST } else { 1 };
            all.extend(samples.into_iter().filter(|sample| sample.len() >= shortest));
            self.versions.push((source.key(name.kind), source.version()));
            Ok(())
        };
        // The list of the whole kind reports a refusal.
        list(context, &name.kind.group_kind(), Some(&name.within(&Arc::default()).source.name), read).await.map(drop)
    }
}

fn sample(value: &[u8]) -> &[u8] {
    let margin = value.len().saturating_sub(SAMPLE) / 2;
    value[margin..value.len() - margin].trim_ascii()
}

/// The owners whose spec names one of these sources. Their operator may copy its values where no pod spec shows them.
pub async fn referring_owners(
    cluster_state: &ClusterState,
    named: &BTreeSet<SourceRef>,
) -> Result<Vec<(ObjectKey, SourceRef)>> {
    let mut owners = Vec::new();
    let is_owner = |role: &WatchRole| matches!(role, WatchRole::Mapped(_) | WatchRole::Unmapped) && !role.is_workload();
    for kind in specified_kinds(cluster_state, is_owner) {
        let read = |json: &[u8]| {
            let owner: WholeObject<'_> = serde_json::from_slice(json)?;
            owners.extend(named.iter().filter(|it| owner.refers_to(it)).map(|it| (owner.key(&kind), it.clone())));
            Ok(())
        };
        // The survey has noted a refusal already.
        list(cluster_state.context(), &kind, None, read).await?;
    }
    Ok(owners)
}

fn specified_kinds(cluster_state: &ClusterState, is_wanted: fn(&WatchRole) -> bool) -> BTreeSet<GroupKind> {
    let watches = cluster_state.cluster().index.watches();
    watches.filter(|(_, role, _)| is_wanted(role)).map(|(id, ..)| id.kind.clone()).collect()
}

/// Gives each whole object in the place to `read`. The result is a note if the kind cannot be listed. What is asked
/// for by name comes from the server's cache, and [`SearchResult::complete`] checks its version.
async fn list(
    context: &KubeContext,
    kind: &GroupKind,
    name: Option<&str>,
    read: impl FnMut(&[u8]) -> serde_json::Result<()>,
) -> Result<Option<String>> {
    let id = context.list_id(kind);
    let listed = async {
        context.api.serves(kind, None).await?;
        match name {
            Some(_) => context.api.list_cached(&id, name, Detail::Whole, read).await,
            None => context.api.list_once(&id, None, Detail::Whole, read).await,
        }
    };
    match listed.await {
        Ok(()) => Ok(None),
        Err(error) if error.code() == Some(403) => Ok(Some(format!("you may not list {id}"))),
        // A conversion webhook that is down fails only its own kind.
        Err(error) if kind.group.contains('.') => Ok(Some(format!("cannot list {id}: {error}"))),
        Err(error) => bail!("cannot list {id}: {error}"),
    }
}
