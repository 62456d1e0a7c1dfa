//! What else `managedFields` tell `scan`: whether a source's date may stand for a label, and whether one deploy wrote
//! the source together with its workload.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::IgnoredAny};

use super::dates::{Dates, Doubt};
use crate::index::{Headed, ManagedEntry, ManagedFields, Pod, Use, Writers};

/// The field managers that apply ConfigMaps and Secrets before workloads. `kubectl apply` keeps the order of its files.
const ORDERED_DEPLOYERS: [&str; 2] = ["helm", "argocd"];
/// Writes this close to each other are taken for those of one deploy.
const ONE_DEPLOY: SignedDuration = SignedDuration::from_secs(60);
/// kubectl's own annotation, which changes only when something else does.
const LAST_APPLIED: &str = "f:kubectl.kubernetes.io/last-applied-configuration";

/// When each manager last wrote an object.
#[derive(Clone, Debug, Default)]
pub struct WriteDates(Vec<ManagerWrite>);

#[derive(Clone, Debug)]
struct ManagerWrite {
    manager: Box<str>,
    date: Option<Timestamp>,
    owns_data: bool,
    owns_labels: bool,
    /// Whether it owns anything besides keys and a type whose edit would move its date.
    owns_more: bool,
    /// The keys that it owns in `data` and `binaryData`, each with its prefix `f:`.
    keys: Vec<String>,
}

/// All that a source's metadata says of its data.
#[derive(Clone, Debug)]
pub struct SourceDates {
    pub created: Timestamp,
    pub is_immutable: bool,
    version: u64,
    writers: Writers,
    writes: WriteDates,
}

impl WriteDates {
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Owned {
            #[serde(rename = "f:labels")]
            labels: Option<IgnoredAny>,
            #[serde(rename = "f:annotations")]
            annotations: BTreeMap<String, IgnoredAny>,
            #[serde(flatten)]
            others: BTreeMap<String, IgnoredAny>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            #[serde(rename = "f:metadata")]
            metadata: Owned,
            #[serde(rename = "f:data")]
            data: Option<BTreeMap<String, IgnoredAny>>,
            #[serde(rename = "f:binaryData")]
            binary_data: Option<BTreeMap<String, IgnoredAny>>,
            #[serde(flatten)]
            others: BTreeMap<String, IgnoredAny>,
        }
        let write = |ManagedEntry { manager, time, fields_v1: Fields { metadata, data, binary_data, others } }| {
            let owns_labels =
                metadata.labels.is_some() || metadata.annotations.keys().any(|key| key != "." && key != LAST_APPLIED);
            ManagerWrite {
                manager,
                date: time,
                owns_data: data.is_some() || binary_data.is_some() || others.contains_key("f:stringData"),
                owns_labels,
                owns_more: owns_labels || !metadata.others.is_empty() || others.keys().any(|field| field != "f:type"),
                keys: data.into_iter().chain(binary_data).flat_map(BTreeMap::into_keys).collect(),
            }
        };
        let entries = ManagedFields::read(json)?.managed_fields;
        Ok(Self(entries.into_iter().flatten().map(write).collect()))
    }

    fn date_of(&self, manager: &str) -> Option<Timestamp> {
        self.0.iter().filter(|write| *write.manager == *manager).filter_map(|write| write.date).max()
    }
}

impl SourceDates {
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        let metadata = serde_json::from_slice::<Headed>(json)?.metadata;
        Ok(Self {
            created: metadata.created(),
            is_immutable: metadata.last_writer(&["f:immutable"]).is_some(),
            version: metadata.version(),
            writers: Writers::read(json)?,
            writes: WriteDates::read(json)?,
        })
    }

    /// Whether no manager owns this key, in a source whose writes are tracked.
    pub fn lacks_key(&self, key: &str) -> bool {
        !self.writes.0.is_empty() && self.writers.last_date(|its| its == key).is_none()
    }

    pub fn last_written(&self) -> Timestamp {
        self.writers.last_date(|_| true).unwrap_or(self.created)
    }

    /// The last write, after the creation, whose date can stand only for a change of a key that counts.
    pub fn last_write_of_data_alone(&self, counts: impl Fn(&str) -> bool) -> Option<Timestamp> {
        let mut last = None;
        for write in self.writes.0.iter().filter(|write| !write.owns_more && write.date > Some(self.created)) {
            // An earlier owner keeps a key only if the later one applied the same value.
            let is_new = |key: &String| !self.writes.0.iter().any(|it| it.date < write.date && it.keys.contains(key));
            if write.keys.iter().any(|key| key.strip_prefix("f:").is_some_and(&counts) && is_new(key)) {
                last = last.max(write.date);
            }
        }
        last
    }

    /// Whether it was written after the pod's last change, though every date is older than the pod. The removal of a
    /// key or a label leaves no date.
    pub fn has_undated_write(&self, pod: &Pod) -> bool {
        let last_date = self.writes.0.iter().filter_map(|write| write.date).max().unwrap_or(self.created);
        (1..self.version).contains(&pod.version) && last_date.max(self.created) < pod.created
    }

    /// `deployed` has the dates of the pod's workload and owners that belong to the same release as the source.
    /// `None` is a pod that is fresh.
    pub fn doubt(&self, pod: &Pod, used: &Use, deployed: &[&WriteDates]) -> Option<Doubt> {
        let doubt = Doubt::about(pod, used, Dates::Present { created: self.created, writers: &self.writers })?;
        let (Doubt::SameSecond(written) | Doubt::WrittenLater(written)) = doubt else { return Some(doubt) };
        let writes: Vec<&ManagerWrite> =
            self.writes.0.iter().filter(|it| it.owns_data && it.date == Some(written)).collect();
        let is_ordered =
            |write: &&&ManagerWrite| ORDERED_DEPLOYERS.iter().any(|name| write.manager.to_lowercase().contains(name));
        let has_deployed_workload = |write: &&ManagerWrite| {
            let mut dates = deployed.iter().filter_map(|dates| dates.date_of(&write.manager));
            dates.any(|date| date >= written && date.duration_since(written) <= ONE_DEPLOY)
        };
        let is_one_deploy = !writes.is_empty()
            && writes.iter().filter(is_ordered).filter(|it| has_deployed_workload(it)).count() == writes.len();
        let owns_labels = writes.iter().any(|write| write.owns_labels);
        let owns_unused_key = self.writers.last_date(|key| !used.keys.covers(key)) == Some(written);
        match doubt {
            // The deploy wrote the source first, and then the template that this pod was made from.
            Doubt::SameSecond(_) if is_one_deploy && !pod.terminating => None,
            Doubt::WrittenLater(_) if written == self.created => Some(doubt),
            // A chart's new version relabels the source and the workload alike. New values leave the workload alone.
            Doubt::WrittenLater(_) if is_one_deploy && owns_labels => Some(Doubt::Redeployed(written)),
            Doubt::WrittenLater(_) if owns_labels || owns_unused_key => Some(Doubt::TouchedLater(written)),
            _ => Some(doubt),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Doubt::*, *};
    use crate::{
        config::annotation::KeySet,
        model::{SourceKind, SourceRef},
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_deploy_and_a_label_change_what_a_date_says() {
        let (data, labels) = (json!({"f:key": {}}), json!({"f:labels": {"f:chart": {}}}));
        let applied = json!({"f:annotations": {".": {}, LAST_APPLIED: {}}});
        // The pod was created at 100.
        for (case, manager, metadata, source_written, workload_written, expected) in [
            ("Helm wrote the source, and then a new checksum", "helm", &labels, 100, Some(100), None),
            (
                "kubectl may have written the workload first",
                "kubectl",
                &labels,
                100,
                Some(100),
                Some(SameSecond(at(100))),
            ),
            ("Helm left the workload alone", "helm", &labels, 100, Some(20), Some(SameSecond(at(100)))),
            ("the workload is another release's", "helm", &labels, 100, None, Some(SameSecond(at(100)))),
            ("a new chart version", "helm", &labels, 200, Some(201), Some(Redeployed(at(200)))),
            ("new values", "helm", &labels, 200, Some(100), Some(TouchedLater(at(200)))),
            ("new values, and another deploy much later", "helm", &labels, 200, Some(900), Some(TouchedLater(at(200)))),
            ("a writer of nothing but data", "kubectl", &applied, 200, None, Some(WrittenLater(at(200)))),
        ] {
            let object = |second, fields| {
                let entry = json!({"manager": manager, "time": at(second), "fieldsV1": fields});
                json!({"metadata": {"creationTimestamp": at(10), "managedFields": [entry]}}).to_string()
            };
            let source = object(source_written, json!({"f:data": data, "f:metadata": metadata}));
            let workload =
                workload_written.map(|second| WriteDates::read(object(second, json!({})).as_bytes()).unwrap());
            let used = Use {
                source: SourceRef::new(SourceKind::Secret, "db"),
                keys: KeySet::all(),
                required: true,
                required_keys: KeySet::default(),
                is_read_once: true,
            };
            let (pod, source) =
                (Pod { created: at(100), ..Pod::default() }, SourceDates::read(source.as_bytes()).unwrap());
            assert_eq!(source.doubt(&pod, &used, &Vec::from_iter(&workload)), expected, "{case}");
            assert!(source.lacks_key("other") && !source.lacks_key("key"));
        }
    }
}
