//! The Secrets Store CSI driver's reports, folded into one version of each SecretProviderClass.
//!
//! Only a rotation in a running pod counts. A new pod's first report never does: some providers give each pod its own
//! version, and a reload would then set off the next.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Deserialize;

use super::{Content, Metadata};
use crate::{
    ledger::Key,
    model::{GroupKind, Moment, SourceKey, SourceKind, SourceRef},
};

/// How many earlier versions a lagging pod may still report.
const REMEMBERED: usize = 16;

type Versions = Arc<BTreeMap<String, String>>;

pub fn report_kind() -> GroupKind {
    GroupKind::new(&SourceKind::SecretProviderClass.group_kind().group, "SecretProviderClassPodStatus")
}

/// What one pod has mounted.
#[derive(Clone, Debug)]
pub struct Report {
    pub name: Box<str>,
    pub class: SourceKey,
    versions: Versions,
    updated: bool,
    seen: Moment,
}

#[derive(Debug, Default)]
pub struct Rotations {
    pub(super) reports: HashMap<Box<str>, (u32, Versions)>,
    current: Option<(Versions, Moment)>,
    superseded: Vec<Versions>,
}

impl Report {
    pub fn read(json: &[u8], now: Timestamp) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Mounted {
            id: String,
            version: String,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            secret_provider_class_name: String,
            objects: Option<Vec<Mounted>>,
        }
        #[derive(Deserialize)]
        struct Whole {
            metadata: Metadata,
            #[serde(default)]
            status: Status,
        }
        let Whole { metadata, status } = serde_json::from_slice(json)?;
        let class = SourceRef::new(SourceKind::SecretProviderClass, &status.secret_provider_class_name);
        Ok(Self {
            name: metadata.name.as_str().into(),
            class: class.within(&metadata.namespace.as_str().into()),
            versions: Arc::new(
                status.objects.into_iter().flatten().map(|object| (object.id, object.version)).collect(),
            ),
            updated: metadata.generation > 1,
            seen: Moment { at: now, version: metadata.version() },
        })
    }
}

impl Rotations {
    /// Says whether the class has a new version.
    pub(super) fn take(&mut self, report: Report, live: bool, epoch: u32) -> bool {
        let before = self.reports.insert(report.name, (epoch, report.versions.clone())).map(|(_, versions)| versions);
        let current = self.current.as_ref().map(|(versions, _)| versions);
        let rotated = match &before {
            Some(before) if !before.is_empty() && *before != report.versions => {
                current == Some(before) || !self.superseded.contains(&report.versions)
            }
            Some(_) => false,
            // A list shows no history: the report that was updated last stands.
            None => {
                !live && report.updated && self.current.as_ref().is_none_or(|(_, at)| report.seen.version > at.version)
            }
        };
        if !rotated || report.versions.is_empty() || current == Some(&report.versions) {
            return false;
        }
        self.superseded.extend(before.into_iter().chain(current.cloned()));
        self.superseded.drain(..self.superseded.len().saturating_sub(REMEMBERED));
        self.current = Some((report.versions, report.seen));
        true
    }

    /// Without digests until a rotation has been seen.
    pub fn content(rotations: Option<&Self>, key: &Key) -> Content {
        let never = (Versions::default(), Moment { at: Timestamp::UNIX_EPOCH, version: 0 });
        let (versions, changed) = rotations.and_then(|rotations| rotations.current.as_ref()).unwrap_or(&never);
        let digest =
            |(id, version): (&String, &String)| (id.as_str().into(), key.digest(&[id.as_bytes(), version.as_bytes()]));
        Content::of(versions.iter().map(digest).collect(), "", key, *changed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rotations(reports: &[(&str, &str)]) -> Vec<bool> {
        let mut rotations = Rotations::default();
        let mut take = |&(pod, version): &(&str, &str)| {
            let json = json!({"metadata": {"name": pod}, "status": {"objects": [{"id": "db", "version": version}]}});
            rotations.take(Report::read(json.to_string().as_bytes(), Timestamp::UNIX_EPOCH).unwrap(), true, 0)
        };
        reports.iter().map(&mut take).collect()
    }

    #[test]
    fn many_pods_and_their_replacements_give_one_rotation() {
        let seen = rotations(&[("a", "1"), ("b", "1"), ("a", "2"), ("b", "1"), ("b", "2"), ("new", "own")]);
        assert_eq!(seen, [false, false, true, false, false, false]);
    }

    #[test]
    fn a_lagging_pod_is_no_rollback_but_a_rollback_is_a_rotation() {
        let seen = rotations(&[("a", "1"), ("b", "1"), ("a", "2"), ("a", "3"), ("b", "2"), ("a", "2")]);
        assert_eq!(seen, [false, false, true, true, false, true]);
    }
}
