//! A workload's pods, which are listed on demand and never watched.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Metadata, OwnerRef, Template, template::each};
use crate::{model::ObjectKey, settings::AnnotationKeys};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: Box<str>,
    pub uid: Box<str>,
    pub created: Timestamp,
    pub terminating: bool,
    pub ready: bool,
    /// Something would recreate it.
    pub controlled: bool,
    pub stamp: Option<Box<str>>,
}

/// What to list, and how to tell the workload's pods from others with the same labels.
#[derive(Clone, Debug)]
pub struct PodQuery {
    pub workload: ObjectKey,
    pub uid: Box<str>,
    pub selector: Box<str>,
    /// The workload has no template, so one is read from its newest pod.
    pub bare: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PodList {
    pub pods: Vec<Pod>,
    pub template: Option<Template>,
}

impl PodList {
    /// Adds a listed pod, if it is the workload's and has not ended.
    pub fn add(
        &mut self,
        pod: &Value,
        query: &PodQuery,
        stamp_key: &str,
        keys: &AnnotationKeys,
    ) -> serde_json::Result<()> {
        let metadata = Metadata::deserialize(&pod["metadata"])?;
        let owners = metadata.owners();
        let controller = owners.iter().find(|owner| owner.controller);
        let ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        if ended || !controller.map_or(query.bare, |controller| query.is_run_by(controller)) {
            return Ok(());
        }
        if query.bare && self.pods.iter().all(|other| other.created < metadata.created()) {
            self.template = Some(Template::read(pod, keys));
        }
        self.pods.push(Pod {
            name: metadata.name.as_str().into(),
            uid: metadata.uid.as_str().into(),
            created: metadata.created(),
            terminating: metadata.deletion_timestamp.is_some(),
            ready: each(&pod["status"]["conditions"]).any(|is| is["type"] == "Ready" && is["status"] == "True"),
            controlled: controller.is_some(),
            stamp: metadata.annotation(stamp_key).map(Into::into),
        });
        Ok(())
    }
}

impl PodQuery {
    /// ReplicaSets are not watched, but each is named after its workload, cut short where that is very long.
    fn is_run_by(&self, controller: &OwnerRef) -> bool {
        let name = &*self.workload.name;
        let named_after = |(stem, _): (&str, &str)| stem == name || (stem.len() > 200 && name.starts_with(stem));
        controller.uid == self.uid
            || matches!(&*controller.kind.kind, "ReplicaSet" | "ReplicationController")
                && controller.name.rsplit_once('-').is_some_and(named_after)
    }
}
