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

use super::{
    object::Sighting,
    source::{Content, DataVersion},
    wire::Metadata,
};
use crate::model::{GroupKind, Key, SourceKey, SourceKind, SourceRef};

/// How many earlier versions a lagging pod may still report.
const REMEMBERED: usize = 16;

type Versions = Arc<BTreeMap<String, String>>;

pub fn mount_report_kind() -> GroupKind {
    GroupKind::new(&SourceKind::SecretProviderClass.group_kind().group, "SecretProviderClassPodStatus")
}

/// The Secrets that the driver creates when a pod mounts this class.
pub(super) fn synced_secrets(class: &[u8]) -> Box<[Box<str>]> {
    let class: serde_json::Value = serde_json::from_slice(class).unwrap_or_default();
    let secrets = class["spec"]["secretObjects"].as_array().into_iter().flatten();
    secrets.filter_map(|secret| Some(secret["secretName"].as_str()?.trim().into())).collect()
}

/// What one pod has mounted.
#[derive(Clone, Debug)]
pub struct MountReport {
    pub name: Box<str>,
    pub class: SourceKey,
    /// The UID of its pod. A StatefulSet's next pod takes over the report of the same name.
    pod: Box<str>,
    versions: Versions,
    updated: bool,
    pub(super) version: u64,
    written: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Rotations {
    pub(super) reports: HashMap<Box<str>, LastReport>,
    /// The report that showed the last rotation.
    current: Option<MountReport>,
    superseded: Vec<Versions>,
}

/// What is kept of each report, to compare the next one with.
#[derive(Debug)]
pub(super) struct LastReport {
    pub epoch: u32,
    pod: Box<str>,
    versions: Versions,
}

impl MountReport {
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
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
            pod: metadata.owners().first().map_or(&*metadata.uid, |pod| &pod.uid).into(),
            version: metadata.version(),
            written: metadata.written(),
        })
    }
}

impl Rotations {
    /// Says whether the class has a new version.
    pub(super) fn take(&mut self, report: MountReport, sighting: Sighting, epoch: u32) -> bool {
        let last = LastReport { epoch, pod: report.pod.clone(), versions: report.versions.clone() };
        let before = self.reports.insert(report.name.clone(), last);
        let before = before.map(|last| if last.pod == report.pod { last.versions } else { Versions::default() });
        let current = self.current.as_ref().map(|current| &current.versions);
        let rotated = match &before {
            Some(before) if !before.is_empty() && *before != report.versions => {
                current == Some(before) || !self.superseded.contains(&report.versions)
            }
            Some(_) => false,
            // A list shows no history: the report that was updated last stands.
            None => {
                sighting == Sighting::InList
                    && report.updated
                    && self.current.as_ref().is_none_or(|current| report.version > current.version)
            }
        };
        if !rotated || report.versions.is_empty() || current == Some(&report.versions) {
            return false;
        }
        self.superseded.extend(before.into_iter().chain(current.cloned()));
        self.superseded.drain(..self.superseded.len().saturating_sub(REMEMBERED));
        self.current = Some(report);
        true
    }

    /// Without digests until a rotation has been seen.
    pub fn content(rotations: Option<&Self>, key: &Key) -> Content {
        let current = rotations.and_then(|rotations| rotations.current.as_ref());
        let versions = current.into_iter().flat_map(|current| current.versions.iter());
        let digests = versions.map(|(id, version)| (id.as_str(), key.digest(&[id.as_bytes(), version.as_bytes()])));
        let version = DataVersion {
            resource_version: current.map_or(0, |current| current.version),
            written: current.and_then(|current| current.written),
            ..DataVersion::of(digests.collect())
        };
        Content::of(version.into(), None, key)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rotations(reports: &[(&str, &str)]) -> Vec<bool> {
        let mut rotations = Rotations::default();
        let mut take = |&(pod, version): &(&str, &str)| {
            let metadata = json!({"name": pod.trim_end_matches('+'), "ownerReferences": [{"uid": pod}]});
            let json = json!({"metadata": metadata, "status": {"objects": [{"id": "db", "version": version}]}});
            rotations.take(MountReport::read(json.to_string().as_bytes()).unwrap(), Sighting::Live, 0)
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

    #[test]
    fn a_successor_that_takes_over_the_report_is_no_rotation() {
        assert_eq!(rotations(&[("a", "1"), ("a+", "own"), ("a+", "2")]), [false, false, true]);
    }
}
