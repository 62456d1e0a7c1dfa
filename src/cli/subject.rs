//! From `KIND/NAME` or a label selector, as kubectl spells them, to objects and the workloads below them.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::{kube_context::KubeContext, near_misses};
use crate::{
    api::Api,
    config::{annotation::quoted, settings::Selector},
    index::{Index, Object, Template, TemplateAt},
    model::{GroupKind, ObjectKey, SourceKey, SourceKind, SourceRef},
    plan::{Cluster, climb},
};

/// What a name on the command line stands for.
pub enum Referent<'a> {
    Sources(Namesakes),
    /// A workload or an owner, with the workloads at or below it.
    Object {
        key: ObjectKey,
        workloads: Vec<&'a Object>,
    },
}

/// What a source's name stands for: one source, or under `-A` those of that name in every namespace.
#[derive(Clone)]
pub struct Namesakes {
    pub source: SourceRef,
    pub namespace: Option<Arc<str>>,
}

impl Namesakes {
    pub fn contains(&self, key: &SourceKey) -> bool {
        key.source == self.source && self.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace)
    }

    /// One source is given whether or not it exists.
    pub fn keys(&self, index: &Index) -> Vec<SourceKey> {
        if let Some(namespace) = &self.namespace {
            return vec![self.source.within(namespace)];
        }
        let keys = index.source_namespaces(self.source.kind).map(|namespace| self.source.within(namespace));
        keys.filter(|key| index.source(key).is_some()).collect()
    }

    /// Whether it is seen that there is none.
    pub fn are_absent(&self, cluster: &Cluster<'_>) -> bool {
        self.keys(cluster.index).iter().all(|key| near_misses::is_absent(cluster, key))
    }

    pub fn absence(&self) -> anyhow::Error {
        match &self.namespace {
            Some(namespace) => anyhow!("namespace {namespace} has no {}; check the name", self.source),
            None => anyhow!("no namespace has a {}; check the name", self.source),
        }
    }
}

/// `KIND/NAME`, as it was typed. The name of a source in another namespace is `NAMESPACE/NAME`.
#[derive(Clone)]
pub struct TypedName {
    pub text: String,
    /// In lower case, with its group if one was given.
    kind: String,
    pub name: String,
}

/// Knows a kind's plural and short names.
pub trait Spellings {
    fn other_names(&self, kind: &GroupKind) -> Vec<String>;
}

impl Spellings for Arc<Api> {
    fn other_names(&self, kind: &GroupKind) -> Vec<String> {
        let known = self.known(kind);
        known.iter().flat_map(|resource| resource.short_names.iter().chain([&resource.plural])).cloned().collect()
    }
}

impl TypedName {
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once('/') {
            Some((kind, name))
                if !kind.is_empty() && name.split('/').count() <= 2 && name.split('/').all(|part| !part.is_empty()) =>
            {
                Ok(Self { text: text.into(), kind: kind.to_lowercase(), name: name.into() })
            }
            _ => bail!("{} is not KIND/NAME; write it like deploy/web", quoted(text)),
        }
    }

    pub fn denotes(&self, kind: &GroupKind, spellings: &impl Spellings) -> bool {
        let (word, group) = self.kind.split_once('.').map_or((&*self.kind, None), |(word, group)| (word, Some(group)));
        group.is_none_or(|group| *group == *kind.group)
            && (kind.kind.eq_ignore_ascii_case(word) || spellings.other_names(kind).iter().any(|other| other == word))
    }

    pub fn is_namespace(&self) -> bool {
        ["namespace", "namespaces", "ns"].contains(&self.kind.as_str())
    }

    pub fn is_pod(&self) -> bool {
        ["pod", "pods", "po"].contains(&self.kind.as_str())
    }

    /// The source need not exist, since something may be waiting for it.
    pub fn source(&self, spellings: &impl Spellings) -> Option<SourceRef> {
        let kind = SourceKind::ALL.into_iter().find(|kind| self.denotes(&kind.group_kind(), spellings))?;
        Some(SourceRef::spelt(kind, &self.name))
    }

    pub fn resolve<'a>(&self, cluster: &Cluster<'a>, context: &KubeContext) -> Result<Referent<'a>> {
        match (self.source(&context.api), context.namespace.as_deref()) {
            (Some(source), None) if !source.is_foreign() => {
                Ok(Referent::Sources(Namesakes { source, namespace: None }))
            }
            (Some(source), namespace) => {
                let SourceKey { namespace, source } = source.within(&namespace.unwrap_or_default().into());
                Ok(Referent::Sources(Namesakes { source, namespace: Some(namespace) }))
            }
            (None, Some(namespace)) => {
                let key = self.find_object(cluster, namespace, &context.api)?;
                Ok(Referent::Object { workloads: workloads(cluster, &key), key })
            }
            (None, None) => bail!("only a source can be named with -A; choose the namespace of {} with -n", self.text),
        }
    }

    pub fn find_object(&self, cluster: &Cluster<'_>, namespace: &str, spellings: &impl Spellings) -> Result<ObjectKey> {
        let name = &self.name;
        let objects = cluster.index.objects_in(namespace).chain(cluster.index.objects_in("")).map(|object| &object.key);
        let of_kind: Vec<&ObjectKey> = objects.filter(|key| self.denotes(&key.kind, spellings)).collect();
        // As for kubectl, a built-in kind wins over a custom one of the same name.
        if let Some(key) =
            of_kind.iter().filter(|key| *key.name == **name).min_by_key(|key| key.kind.group.contains('.'))
        {
            return Ok((*key).clone());
        }
        let mut watches = cluster.index.watches().filter(|(id, ..)| self.denotes(&id.kind, spellings));
        if let Some(failure) = watches.find_map(|(_, _, health)| health.failure.as_ref()) {
            bail!("cannot look for {}: {}", quoted(&self.text), failure.message);
        }
        if let Some(nearest) = of_kind.iter().min_by_key(|key| strsim::damerau_levenshtein(&key.name, name)) {
            bail!("namespace {namespace} has no {}/{name}; did you mean {}?", nearest.kind.kind, nearest.short());
        }
        let mut kinds: Vec<&str> = cluster.index.objects_in(namespace).map(|object| &*object.key.kind.kind).collect();
        kinds.dedup();
        kinds.extend(["ConfigMap", "Secret"]);
        bail!(
            "namespace {namespace} has nothing of the kind {} that reloads. Choose another namespace with -n, or one of these kinds: {}",
            quoted(&self.kind),
            kinds.join(", ")
        )
    }
}

/// The workloads that have these labels, or whose owner has. Finding none is an error, or a misspelt selector would
/// pass a wait.
pub fn labelled<'a>(cluster: &Cluster<'a>, selector: &Selector, context: &KubeContext) -> Result<Vec<&'a Object>> {
    let matches = |object: &Object| Selector::all_match(std::slice::from_ref(selector), &object.labels);
    let is_selected = |workload: &&Object| {
        matches(workload) || climb(cluster, workload).owners.iter().any(|(owner, _)| matches(owner))
    };
    let selected: Vec<&Object> =
        cluster.index.objects().filter(|object| object.workload.is_some()).filter(is_selected).collect();
    if selected.is_empty() {
        bail!("no workload{} has these labels, nor has an owner of one; check the selector", context.suffix());
    }
    Ok(selected)
}

/// The object itself if it is a workload, else the workloads that it owns at any depth.
pub fn workloads<'a>(cluster: &Cluster<'a>, key: &ObjectKey) -> Vec<&'a Object> {
    let is_below = |workload: &&Object| {
        workload.key == *key || climb(cluster, workload).owners.iter().any(|(owner, _)| owner.key == *key)
    };
    cluster.index.objects().filter(|object| object.workload.is_some()).filter(is_below).collect()
}

/// Whether it is a Job or a CronJob, which has no pods to keep running.
pub fn runs_once(cluster: &Cluster<'_>, workload: &Object) -> bool {
    cluster.catalog.get(&workload.key.kind).and_then(|own| own.workload()).is_some_and(|own| own.needs_own_opt_in())
}

/// The pod template that a workload has in its own spec.
pub fn own_template(object: &Object) -> Option<&Template> {
    match &object.workload.as_ref()?.template {
        TemplateAt::Own(template) => Some(template),
        TemplateAt::Other(_) | TemplateAt::Pods(_) => None,
    }
}
