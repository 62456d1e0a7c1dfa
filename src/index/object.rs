//! A workload or an owner, cut down to what decisions need.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Metadata, OwnerRef, Template};
use crate::{
    annotation::Annotations,
    mapping::{Mapping, Shape},
    model::{GroupKind, Labels, Moment, ObjectKey},
    settings::AnnotationKeys,
};

#[derive(Clone, Debug)]
pub struct Object {
    pub key: ObjectKey,
    pub uid: Box<str>,
    /// Its latest write.
    pub seen: Moment,
    pub created: Timestamp,
    pub deleting: bool,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owners: Box<[OwnerRef]>,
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
    pub revisions: Revisions,
    pub selector: Option<Box<str>>,
    pub replicas: Option<u32>,
    /// Its own controller reports a rollout under way.
    pub rolling: bool,
    pub skipped: bool,
}

/// What the watch has shown of a pod template's past.
#[derive(Clone, Copy, Debug, Default)]
pub struct Revisions {
    /// The latest change that was seen live.
    pub changed: Option<Moment>,
    /// The template may be one that it had before, so pods that have it need not be younger than that change.
    pub may_repeat: bool,
    earlier: [u64; 4],
}

impl Revisions {
    fn advance(&mut self, old: u64, new: u64, seen: Option<Moment>) {
        self.may_repeat = seen.is_none() || self.earlier.contains(&new);
        self.changed = seen.or(self.changed);
        self.earlier.rotate_right(1);
        self.earlier[0] = old;
    }
}

#[derive(Clone, Debug)]
pub enum TemplateAt {
    Own(Template),
    /// An Argo Rollout's `workloadRef`.
    Other(ObjectKey),
    /// The operator runs bare pods; this is read from the newest, once they have been listed.
    Pods(Option<Template>),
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
        Ok(Self {
            workload: mapping.and_then(Mapping::workload).map(|shape| Workload::read(&key, shape, object, keys).into()),
            key,
            uid: metadata.uid.as_str().into(),
            seen: Moment { at: now, version: metadata.version() },
            created: metadata.created(),
            deleting: metadata.deletion_timestamp.is_some(),
            labels: metadata.labels(),
            annotations: Annotations::keep(metadata.annotations(), keys),
            owners: metadata.owners(),
            paused: mapping.is_some_and(|mapping| mapping.is_paused(object)),
            writer: metadata.last_writer(&["f:spec"]).map(|writer| writer.manager.as_str().into()),
            excerpt: mapping.map(|mapping| mapping.excerpt(object).to_string().as_str().into()).unwrap_or_default(),
        })
    }

    pub fn excerpt(&self) -> Value {
        serde_json::from_str(&self.excerpt).unwrap_or_default()
    }

    /// Takes over what only the earlier versions could tell.
    pub(super) fn succeed(&mut self, earlier: Option<Self>, live: bool) {
        let earlier = earlier.filter(|earlier| earlier.uid == self.uid).and_then(|earlier| earlier.workload);
        let Some(workload) = &mut self.workload else { return };
        let Some(earlier) = earlier else {
            workload.revisions.changed = live.then_some(self.seen);
            return;
        };
        workload.revisions = earlier.revisions;
        match (&mut workload.template, earlier.template) {
            (TemplateAt::Own(new), TemplateAt::Own(old)) if old.hash != new.hash => {
                workload.revisions.advance(old.hash, new.hash, live.then_some(self.seen));
            }
            (TemplateAt::Pods(new), TemplateAt::Pods(old)) => *new = old,
            _ => {}
        }
    }
}

impl Workload {
    pub fn has_bare_pods(&self) -> bool {
        matches!(self.template, TemplateAt::Pods(_))
    }

    fn read(key: &ObjectKey, shape: &Shape, object: &Value, keys: &AnnotationKeys) -> Self {
        let template = match (shape.template_ref(object), shape.template(object)) {
            (Some((kind, name)), _) => TemplateAt::Other(ObjectKey::new(&kind, &key.namespace, &name)),
            (None, Some(template)) => TemplateAt::Own(Template::read(template, keys)),
            (None, None) => TemplateAt::Pods(None),
        };
        let replicas = shape.replicas(object);
        Self {
            template,
            revisions: Revisions::default(),
            selector: shape.selector(object).map(Into::into),
            replicas,
            rolling: is_rolling(object, replicas),
            skipped: shape.is_skipped(object),
        }
    }
}

/// By the status fields that the built-in kinds, and most that imitate them, share. It only ever delays a stamp.
fn is_rolling(object: &Value, replicas: Option<u32>) -> bool {
    let status = &object["status"];
    // Argo Rollouts give this as text.
    let observed = &status["observedGeneration"];
    let observed = observed.as_u64().or_else(|| observed.as_str()?.parse().ok());
    let generation = object["metadata"]["generation"].as_u64();
    // Its controller has not looked at it yet, or never says so.
    let Some(observed) = observed else { return generation == Some(1) && replicas > Some(0) };
    let updated = status["updatedReplicas"].as_u64().or(status["updatedNumberScheduled"].as_u64()).unwrap_or(0);
    Some(observed) < generation
        || updated < u64::from(replicas.unwrap_or(0)).max(status["replicas"].as_u64().unwrap_or(0))
}
