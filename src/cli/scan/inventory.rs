//! Everything that a scan has learnt, before it is judged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::{
    cli::{
        picture::Picture,
        subject::{self, Name, Subject},
    },
    evidence::{SourceDates, WriteDates},
    index::Pod,
    model::{ObjectKey, SourceKey, SourceKind, SourceRef},
    settings::Selector,
    view::View,
};

pub struct Inventory<'a> {
    pub focus: Focus,
    pub workloads: Vec<Workload<'a>>,
    pub sources: &'a BTreeMap<SourceKey, SourceDates>,
    /// The kinds of source that are missing from `sources`.
    pub unlisted: BTreeSet<SourceKind>,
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
}

/// A workload, or a pod that has none.
pub struct Workload<'a> {
    pub key: ObjectKey,
    /// Its topmost owner, else itself.
    pub top: ObjectKey,
    /// Where an opt-in belongs.
    pub annotated: ObjectKey,
    pub opt_in: OptIn,
    pub way: Way,
    /// Sources that its operator keeps current, or that it is known to reread.
    pub generated: Vec<SourceRef>,
    /// For each source, the dates of this workload and its owners where they belong to the source's release.
    pub deployed: BTreeMap<SourceRef, Vec<&'a WriteDates>>,
    pub reported: Option<Reported<'a>>,
    /// `None` where they may not be listed.
    pub pods: Option<Vec<Pod>>,
}

#[derive(PartialEq)]
pub enum OptIn {
    No,
    Yes,
    /// It has one, but the controller does not act on it, for this reason.
    Ineffective(String),
}

/// How `restart` would replace its pods.
#[derive(PartialEq)]
pub enum Way {
    Stamp,
    Evict,
    /// It cannot, or should not. This says what to do instead.
    Never(String),
}

/// What the controller says of a workload.
pub enum Reported<'a> {
    /// Its word holds for the cluster as it is now, and for every key of these sources.
    Confirmed { view: &'a View, answers_for: BTreeSet<SourceRef> },
    /// It runs and tracks these sources, but what it last said may be out of date.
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
        let (workloads, unlisted, auto_annotation, idle, unseen, asides) = Default::default();
        Self { focus, workloads, sources, unlisted, has_controller: false, auto_annotation, idle, unseen, asides }
    }
}

impl Workload<'_> {
    pub fn new(key: ObjectKey) -> Self {
        let (top, annotated, (generated, deployed)) = (key.clone(), key.clone(), Default::default());
        Self {
            key,
            top,
            annotated,
            opt_in: OptIn::No,
            way: Way::Stamp,
            generated,
            deployed,
            reported: None,
            pods: None,
        }
    }
}

impl Focus {
    pub fn of(picture: &Picture, names: &[Name], selector: Option<&Selector>) -> Result<Self> {
        let (cluster, place, mut focus) = (picture.cluster(), &picture.record.place, Self::default());
        if let Some(selector) = selector {
            focus.workloads =
                Some(subject::labelled(&cluster, selector, place)?.iter().map(|it| it.key.clone()).collect());
        }
        for name in names {
            match (name.source(&place.api), &place.namespace) {
                (Some(source), _) => _ = focus.sources.insert(source),
                (None, None) => bail!(
                    "{} is no source, and only a source can be named with -A; choose its namespace with -n",
                    name.text
                ),
                (None, Some(namespace)) => {
                    if let Subject::Object(key) = name.find(&cluster, &namespace.as_str().into(), &place.api)? {
                        let below = subject::workloads(&cluster, &key).into_iter().map(|workload| workload.key.clone());
                        focus.workloads.get_or_insert_default().extend(below);
                    }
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
        self.workloads.is_none() || !self.sources.is_empty()
    }

    /// Whether the workload may be in focus, as far as can be told before its pods are known.
    pub fn may_include(&self, workload: &ObjectKey) -> bool {
        self.wants_strays() || self.names(workload)
    }

    pub fn includes(&self, workload: &Workload<'_>) -> bool {
        let holds = |pod: &Pod| pod.uses.iter().any(|used| self.sources.contains(&used.source));
        let mut tracked = workload.reported.iter().flat_map(Reported::sources);
        self.is_everything()
            || self.names(&workload.key)
            || workload.pods.iter().flatten().any(holds)
            || tracked.any(|source| self.judges(&workload.key, source))
    }

    /// Whether this source counts for this workload.
    pub fn judges(&self, workload: &ObjectKey, source: &SourceRef) -> bool {
        self.is_everything()
            || self.names(workload)
            || self.sources.contains(source)
            || self.sources.contains(&source.within(&workload.namespace).source)
    }

    fn names(&self, workload: &ObjectKey) -> bool {
        self.workloads.as_ref().is_some_and(|workloads| workloads.contains(workload))
    }
}
