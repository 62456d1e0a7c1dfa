//! A workload or an owner, cut down to what decisions need.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    copies::CopiedAnnotations,
    deploy::Deploy,
    rollout::Rollout,
    template::{Template, each},
    wire::{Metadata, OwnerRef},
};
use crate::{
    config::{
        annotation::Annotations,
        mapping::{Mapping, WorkloadShape},
        settings::AnnotationKeys,
    },
    model::{GroupKind, Labels, Moment, ObjectKey},
};

#[derive(Clone, Debug)]
pub struct Object {
    pub key: ObjectKey,
    pub uid: Box<str>,
    /// When the latest write was seen.
    pub seen: Moment,
    pub created: Timestamp,
    /// See [`Metadata::edited`]. It is kept only for an object that a deploy owns.
    pub edited: Option<Timestamp>,
    pub deleting: bool,
    /// Deleting the object leaves its pods running, for a successor to adopt.
    pub orphans: bool,
    pub labels: Labels,
    pub annotations: Annotations,
    pub copies: Option<Box<CopiedAnnotations>>,
    pub owners: Box<[OwnerRef]>,
    pub deploy: Option<Box<Deploy>>,
    pub paused: bool,
    /// Who else last wrote its spec.
    pub writer: Option<Box<str>>,
    /// What its mapping reads, as text: a tenth of the memory of a tree.
    excerpt: Box<str>,
    pub workload: Option<Box<Workload>>,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub template: TemplateAt,
    pub selector: Option<Box<str>>,
    pub replicas: Option<u32>,
    pub rollout: Rollout,
    /// Why a `skip` condition of its mapping holds, if one does.
    pub skipped: Option<Skip>,
    /// The workload is a CronJob that is suspended or a Job that has finished, which a reload could run again.
    pub is_dormant: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    MadeByCronJob,
    Suspended,
    /// A Job has finished, or a condition in someone's own mapping holds.
    Other,
}

#[derive(Clone, Debug)]
pub enum TemplateAt {
    Own(Template),
    /// An Argo Rollout's `workloadRef`.
    Other(ObjectKey),
    /// The operator runs bare pods; this is read from the newest, once they have been listed.
    Pods(Option<Template>),
}

/// How the watch came upon a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sighting {
    InList,
    Live,
}

impl Object {
    /// Without a mapping only the metadata is read.
    pub fn read(
        kind: &GroupKind,
        mapping: Option<&Mapping>,
        object: &Value,
        keys: &AnnotationKeys,
        now: Timestamp,
    ) -> serde_json::Result<Self> {
        let metadata = Metadata::deserialize(&object["metadata"])?;
        let key = ObjectKey::new(kind, &metadata.namespace, &metadata.name);
        let deploy = Deploy::of(&metadata);
        Ok(Self {
            workload: mapping
                .and_then(Mapping::workload)
                .map(|shape| Workload::read(&key, shape, object, keys, now).into()),
            key,
            uid: metadata.uid.as_str().into(),
            seen: Moment { at: now, version: metadata.version() },
            created: metadata.created(),
            edited: deploy.as_ref().and_then(|_| metadata.edited()),
            deleting: metadata.deletion_timestamp.is_some(),
            orphans: metadata.finalizers.iter().flatten().any(|finalizer| finalizer == "orphan"),
            labels: metadata.labels(),
            annotations: Annotations::keep(metadata.annotations(), keys),
            copies: CopiedAnnotations::read(object, mapping, keys),
            owners: metadata.owners(),
            deploy,
            paused: mapping.is_some_and(|mapping| mapping.is_paused(object)),
            writer: metadata.last_writer(&["f:spec"]).map(|writer| writer.manager.as_str().into()),
            excerpt: mapping.map(|mapping| mapping.excerpt(object).to_string().as_str().into()).unwrap_or_default(),
        })
    }

    pub fn excerpt(&self) -> Value {
        serde_json::from_str(&self.excerpt).unwrap_or_default()
    }

    /// Takes over what only the earlier versions could tell.
    pub(super) fn succeed(&mut self, earlier: Option<Self>, sighting: Sighting) {
        let earlier = earlier.filter(|earlier| earlier.uid == self.uid);
        self.orphans |= earlier.as_ref().is_some_and(|earlier| earlier.orphans);
        let Some(workload) = &mut self.workload else { return };
        let earlier = earlier.and_then(|earlier| earlier.workload);
        let live = (sighting == Sighting::Live).then_some(self.seen);
        workload.rollout.succeed(earlier.as_ref().map(|earlier| &earlier.rollout), live);
        if let (TemplateAt::Pods(new), Some(TemplateAt::Pods(old))) =
            (&mut workload.template, earlier.map(|earlier| earlier.template))
        {
            *new = old;
        }
    }
}

impl Workload {
    pub fn has_bare_pods(&self) -> bool {
        matches!(self.template, TemplateAt::Pods(_))
    }

    /// Whether its status leaves room for any pod.
    pub fn may_have_pods(&self) -> bool {
        self.selector.is_some() && self.skipped.is_none() && (self.rollout.pods > 0 || self.replicas.is_none())
    }

    fn read(key: &ObjectKey, shape: &WorkloadShape, object: &Value, keys: &AnnotationKeys, now: Timestamp) -> Self {
        let template = match (shape.template_ref(object), shape.template(object)) {
            (Some((kind, name)), _) => TemplateAt::Other(ObjectKey::new(&kind, &key.namespace, &name)),
            (None, Some(template)) => TemplateAt::Own(Template::read(template, keys)),
            (None, None) => TemplateAt::Pods(None),
        };
        let replicas = shape.replicas(object);
        let hash = match &template {
            TemplateAt::Own(template) => Some(template.hash),
            TemplateAt::Other(_) => Some(0),
            TemplateAt::Pods(_) => None,
        };
        let is_by_cron_job = each(&object["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "CronJob");
        let skipped = shape.is_skipped(object).then(|| match &object["spec"]["suspend"] {
            _ if is_by_cron_job => Skip::MadeByCronJob,
            Value::Bool(true) => Skip::Suspended,
            _ => Skip::Other,
        });
        let is_dormant = match (&*key.kind.group, &*key.kind.kind) {
            ("batch", "CronJob") => skipped.is_some(),
            ("batch", "Job") => skipped == Some(Skip::Other),
            _ => false,
        };
        Self {
            rollout: Rollout::read(object, replicas, hash, now),
            template,
            selector: shape.selector(object).map(Into::into),
            replicas,
            skipped,
            is_dormant,
        }
    }
}
