//! `--old-value-file`: where a value still lives. This is the one place in which a command reads a Secret's data. Only
//! the names of objects and keys leave it.

pub mod old_value;
mod pattern;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, bail};

pub use self::pattern::Pattern;
use self::{
    old_value::SHORTEST,
    values::{Source, Specified, unpacked},
};
use crate::{
    annotation::quoted,
    cli::picture::Picture,
    index::{Role, WatchId},
    model::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef},
};

/// This much from the middle of a long present value stands for all of it.
const SAMPLE: usize = 64;

#[derive(Default)]
pub struct Found {
    /// The sources that hold the old value, each with those keys.
    pub old: BTreeMap<SourceKey, Vec<String>>,
    /// The pods, workloads and owners that hold it in their own spec.
    pub in_specs: Vec<ObjectKey>,
    /// The sources that hold a present value of a named one, and so may be copies that were rotated already.
    pub alike: BTreeSet<SourceKey>,
    /// The sources that were searched to the end.
    pub searched: BTreeSet<SourceKey>,
    /// The sources that were written after the survey, whose dates therefore say nothing of the data that was searched.
    pub rewritten: BTreeSet<SourceKey>,
    /// What could not be searched.
    pub unseen: Vec<String>,
}

pub async fn search(picture: &Picture, named: &BTreeSet<SourceRef>, old: &Pattern) -> Result<Found> {
    let mut found = Found::default();
    let present = Pattern::any_of(&present_values(picture, named).await?)?;
    for kind in SourceKind::ALL.into_iter().filter(|kind| kind.holds_data()) {
        let read = |json: &[u8]| {
            let source: Source<'_> = serde_json::from_slice(json)?;
            if !source.is_helm_release() {
                let key = source.key(kind);
                if picture.cluster().index.source(&key).map(|surveyed| surveyed.version) != source.version() {
                    found.rewritten.insert(key.clone());
                }
                found.add(key, &source, old, &present);
            }
            Ok(())
        };
        let refusal = list(picture, &kind.group_kind(), None, read).await?;
        found.unseen.extend(refusal);
    }
    for kind in specified_kinds(picture, |role| matches!(role, Role::Mapped(_) | Role::Unmapped))
        .into_iter()
        .chain([GroupKind::new("", "Pod")])
    {
        let read = |json: &[u8]| {
            let object: Specified<'_> = serde_json::from_slice(json)?;
            if !object.has_ended(&kind.kind) && object.holds(old) {
                found.in_specs.push(object.key(&kind));
            }
            Ok(())
        };
        let refusal = list(picture, &kind, None, read).await?;
        found.unseen.extend(refusal);
    }
    Ok(found)
}

impl Found {
    fn add(&mut self, key: SourceKey, source: &Source<'_>, old: &Pattern, present: &Pattern) {
        let mut is_whole = true;
        for (name, value) in source.values(key.source.kind) {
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
        if is_whole {
            self.searched.insert(key);
        }
    }
}

/// Short values, such as a port, are left out, unless a copy has no other.
async fn present_values(picture: &Picture, named: &BTreeSet<SourceRef>) -> Result<Vec<Vec<u8>>> {
    let mut all = BTreeSet::new();
    for name in named.iter().filter(|name| name.kind.holds_data()) {
        let read = |json: &[u8]| {
            let (source, mut samples): (Source<'_>, Vec<Vec<u8>>) = (serde_json::from_slice(json)?, Vec::new());
            for value in source.values(name.kind).filter_map(|(_, value)| unpacked(value).ok()) {
                samples.push(sample(value.trim_ascii()).into());
            }
            let shortest = if samples.iter().any(|sample| sample.len() >= SHORTEST) { SHORTEST } else { 1 };
            all.extend(samples.into_iter().filter(|sample| sample.len() >= shortest));
            Ok(())
        };
        // The list of the whole kind reports a refusal.
        list(picture, &name.kind.group_kind(), Some(&name.within(&Arc::default()).source.name), read).await?;
    }
    Ok(all.into_iter().collect())
}

fn sample(value: &[u8]) -> &[u8] {
    let margin = value.len().saturating_sub(SAMPLE) / 2;
    value[margin..value.len() - margin].trim_ascii()
}

/// The owners whose spec names one of these sources. Their operator may copy its values where no pod spec shows them.
pub async fn referring_owners(picture: &Picture, named: &BTreeSet<SourceRef>) -> Result<Vec<(ObjectKey, SourceRef)>> {
    let mut owners = Vec::new();
    let is_owner = |role: &Role| matches!(role, Role::Mapped(_) | Role::Unmapped) && !role.is_workload();
    for kind in specified_kinds(picture, is_owner) {
        let read = |json: &[u8]| {
            let owner: Specified<'_> = serde_json::from_slice(json)?;
            owners.extend(named.iter().filter(|it| owner.refers_to(it)).map(|it| (owner.key(&kind), it.clone())));
            Ok(())
        };
        // The survey has noted a refusal already.
        list(picture, &kind, None, read).await?;
    }
    Ok(owners)
}

fn specified_kinds(picture: &Picture, is_wanted: fn(&Role) -> bool) -> BTreeSet<GroupKind> {
    let watches = picture.cluster().index.watches();
    watches.filter(|(_, role, _)| is_wanted(role)).map(|(id, ..)| id.kind.clone()).collect()
}

/// Gives each whole object in the place to `read`. The result is a note if the kind cannot be listed.
async fn list(
    picture: &Picture,
    kind: &GroupKind,
    name: Option<&str>,
    read: impl FnMut(&[u8]) -> serde_json::Result<()>,
) -> Result<Option<String>> {
    let place = &picture.record.place;
    let id = WatchId { kind: kind.clone(), namespace: place.namespace.as_deref().map(Into::into) };
    let listed = async {
        place.api.serves(kind, None).await?;
        place.api.list_once(&id, name, false, read).await
    };
    match listed.await {
        Ok(()) => Ok(None),
        Err(error) if error.code() == Some(403) => Ok(Some(format!("you may not list {id}"))),
        // A conversion webhook that is down fails only its own kind.
        Err(error) if kind.group.contains('.') => Ok(Some(format!("cannot list {id}: {error}"))),
        Err(error) => bail!("cannot list {id}: {error}"),
    }
}
