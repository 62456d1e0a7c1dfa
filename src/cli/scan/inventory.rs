//! Everything that a scan has learnt, before it is judged.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::search::SearchResult;
use crate::{
    cli::{
        state::ClusterState,
        subject::{self, Referent, TypedName},
    },
    config::settings::Selector,
    evidence::{SourceDates, WriteDates},
    index::{Pod, Use},
    model::{ObjectKey, SourceKey, SourceKind, SourceRef},
    report::{Rotation, TargetView},
};

pub struct Inventory<'a> {
    pub focus: Focus,
    pub workloads: Vec<ScannedWorkload<'a>>,
    pub sources: &'a BTreeMap<SourceKey, SourceDates>,
    /// The kinds of source that are missing from `sources`.
    pub unlisted: BTreeSet<SourceKind>,
    /// The one namespace that was listed, if not all were.
    pub namespace: Option<Arc<str>>,
    /// What the search for the old value found, if one was given.
    pub search: Option<SearchResult>,
    pub now: Timestamp,
    /// How long ago a rotation may have been.
    pub since: SignedDuration,
    pub has_controller: bool,
    pub auto_annotation: String,
    /// Opt-ins that do nothing.
    pub idle: Vec<String>,
    /// What could not be seen, and may change a verdict.
    pub unseen: Vec<String>,
    /// What could not be seen, and changes no verdict.
    pub asides: Vec<String>,
}

/// What was asked about. With neither workloads nor sources, that is everything.
#[derive(Clone, Default)]
pub struct Focus {
    pub workloads: Option<BTreeSet<ObjectKey>>,
    /// Sources of these names, in any namespace that is scanned.
    pub sources: BTreeSet<SourceRef>,
    /// The sources in which a search found the old value or a present one.
    pub hits: BTreeSet<SourceKey>,
}

/// A workload, or a pod that has none.
pub struct ScannedWorkload<'a> {
    pub key: ObjectKey,
    /// The topmost owner, else the workload itself.
    pub top: ObjectKey,
    /// Where an opt-in belongs.
    pub annotated: ObjectKey,
    pub opt_in: OptInState,
    pub advice: RestartAdvice,
    /// What a restart would lose, where a mapping knows.
    pub loss: Option<String>,
    /// Sources that its operator keeps current.
    pub generated: Vec<SourceRef>,
    /// Sources that its pods mount as files, and are known to reread.
    pub rereads: BTreeSet<SourceRef>,
    /// Sources that its pods mount as files, and that an annotation says need no restart.
    pub excused: BTreeSet<SourceRef>,
    /// What a new pod would use.
    pub template: Vec<SourceRef>,
    /// The sources in focus that only a `reload` annotation names. Every pod counts as having read them at its start.
    pub named: Vec<Use>,
    /// When the controller last saw the data of each source change.
    pub rotations: BTreeMap<SourceKey, Rotation>,
    /// The workload keeps pods running, and is not scaled to zero.
    pub wants_pods: bool,
    /// For each source, the dates of this workload and its owners where they belong to the source's release.
    pub deployed: BTreeMap<SourceRef, Vec<&'a WriteDates>>,
    pub reported: Option<Reported<'a>>,
    /// `None` where they may not be listed.
    pub pods: Option<Vec<Pod>>,
}

#[derive(PartialEq)]
pub enum OptInState {
    No,
    Yes,
    /// There is an opt-in, but the controller does not act on it, for this reason.
    Ineffective(String),
}

/// How `restart` would replace its pods.
#[derive(PartialEq)]
pub enum RestartAdvice {
    Stamp,
    Evict,
    /// A restart cannot or should not replace them. This says what to do instead.
    Never(String),
}

/// What the controller says of a workload.
pub enum Reported<'a> {
    /// The controller's word holds for the cluster as it is now, and for every key of these sources.
    Confirmed { view: &'a TargetView, answers_for: BTreeSet<SourceRef> },
    /// The controller runs and tracks these sources, but what it last said may be out of date.
    Lagging(BTreeSet<SourceRef>),
}

impl Reported<'_> {
    pub fn sources(&self) -> &BTreeSet<SourceRef> {
        let (Self::Confirmed { answers_for: sources, .. } | Self::Lagging(sources)) = self;
        sources
    }
}

impl<'a> Inventory<'a> {
    pub fn new(sources: &'a BTreeMap<SourceKey, SourceDates>, focus: Focus) -> Self {
        Self {
            focus,
            workloads: Vec::new(),
            sources,
            unlisted: BTreeSet::new(),
            namespace: None,
            search: None,
            now: Timestamp::now(),
            since: SignedDuration::ZERO,
            has_controller: false,
            auto_annotation: String::new(),
            idle: Vec::new(),
            unseen: Vec::new(),
            asides: Vec::new(),
        }
    }

    pub fn is_recent(&self, date: Timestamp) -> bool {
        self.now.duration_since(date) <= self.since
    }

    /// Whether the source would be in `sources` if it existed.
    pub fn has_listed(&self, key: &SourceKey) -> bool {
        !self.unlisted.contains(&key.source.kind) && self.namespace.as_ref().is_none_or(|its| *its == key.namespace)
    }
}

impl ScannedWorkload<'_> {
    pub fn new(key: ObjectKey) -> Self {
        Self {
            top: key.clone(),
            annotated: key.clone(),
            key,
            opt_in: OptInState::No,
            advice: RestartAdvice::Stamp,
            loss: None,
            generated: Vec::new(),
            rereads: BTreeSet::new(),
            excused: BTreeSet::new(),
            template: Vec::new(),
            named: Vec::new(),
            rotations: BTreeMap::new(),
            wants_pods: false,
            deployed: BTreeMap::new(),
            reported: None,
            pods: None,
        }
    }

    /// What one of its pods has read.
    pub fn uses_by<'p>(&'p self, pod: &'p Pod) -> impl Iterator<Item = &'p Use> {
        pod.uses.iter().chain(self.named.iter().filter(|named| pod.use_of(&named.source).is_none()))
    }

    pub fn use_by<'p>(&'p self, pod: &'p Pod, source: &SourceRef) -> Option<&'p Use> {
        self.uses_by(pod).find(|used| used.source == *source)
    }

    /// Every source that its pods hold, or that its next pod would.
    pub fn sources(&self) -> BTreeSet<SourceKey> {
        let used = self.pods.iter().flatten().flat_map(|pod| pod.uses.iter()).chain(&self.named);
        let reported = self.reported.iter().flat_map(Reported::sources);
        let all = used.map(|used| &used.source).chain(&self.template).chain(reported);
        all.map(|source| source.within(&self.key.namespace)).collect()
    }

    /// Whether its pods are still to come, as between the two halves of a `Recreate`.
    pub fn lacks_pods(&self) -> bool {
        self.wants_pods && self.pods.as_ref().is_some_and(|pods| pods.iter().all(|pod| pod.terminating))
    }
}

impl Focus {
    pub fn of(cluster_state: &ClusterState, names: &[TypedName], selector: Option<&Selector>) -> Result<Self> {
        let (cluster, context, mut focus) = (cluster_state.cluster(), cluster_state.context(), Self::default());
        if let Some(selector) = selector {
            focus.workloads =
                Some(subject::labelled(&cluster, selector, context)?.iter().map(|it| it.key.clone()).collect());
        }
        for name in names {
            match name.resolve(&cluster, context)? {
                Referent::Sources(_) => focus.sources.extend(name.source(&context.api)),
                Referent::Object { workloads, .. } => {
                    focus
                        .workloads
                        .get_or_insert_default()
                        .extend(workloads.iter().map(|workload| workload.key.clone()));
                }
            }
        }
        Ok(focus)
    }

    pub fn is_everything(&self) -> bool {
        self.workloads.is_none() && self.sources.is_empty()
    }

    /// Whether pods that no workload runs are judged too.
    pub fn wants_strays(&self) -> bool {
        self.workloads.is_none() || !self.sources.is_empty() || !self.hits.is_empty()
    }

    /// Whether the workload may be in focus, as far as can be told before its pods are known.
    pub fn may_include(&self, workload: &ObjectKey) -> bool {
        self.wants_strays() || self.names(workload)
    }

    pub fn includes(&self, workload: &ScannedWorkload<'_>) -> bool {
        self.is_everything() || self.names(&workload.key) || workload.sources().iter().any(|key| self.asks_about(key))
    }

    /// Whether this source counts for this workload.
    pub fn judges(&self, workload: &ObjectKey, source: &SourceKey) -> bool {
        self.is_everything() || self.names(workload) || self.asks_about(source)
    }

    pub fn asks_about(&self, source: &SourceKey) -> bool {
        self.names_source(source) || self.hits.contains(source)
    }

    pub fn names_source(&self, source: &SourceKey) -> bool {
        self.sources.iter().any(|name| name.within(&source.namespace) == *source)
    }

    fn names(&self, workload: &ObjectKey) -> bool {
        self.workloads.as_ref().is_some_and(|workloads| workloads.contains(workload))
    }
}
