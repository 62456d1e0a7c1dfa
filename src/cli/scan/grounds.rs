//! Why a pod may hold old data: the controller's word where there is one, and the dates for the rest. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::inventory::{Inventory, Reported, Workload};
use crate::{
    evidence::{Dates, Doubt},
    index::{Pod, Use},
    model::{Reason, SourceKey, SourceRef, State},
    view::MAX_STALE_PODS,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[value(skip)]
    Fresh,
    Unknown,
    Likely,
    Stale,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ground {
    Dates(Doubt),
    /// The controller has not said yet what a change means for this pod.
    Undecided,
    /// The controller has no record of what the pod started with, and its dates leave a doubt.
    Unverified,
    NodeCache,
    Reported,
}

/// What the controller says of one source for all of a workload's pods, apart from the pods that it names.
#[derive(PartialEq)]
enum Word {
    Fresh,
    Undecided,
    /// The controller says nothing about it, so the dates decide.
    Silent,
}

impl Ground {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Reported => Verdict::Stale,
            Self::Dates(doubt) if doubt.is_likely() => Verdict::Likely,
            Self::Dates(_) | Self::Undecided | Self::Unverified | Self::NodeCache => Verdict::Unknown,
        }
    }

    /// Whether a new pod would be free of it.
    pub fn ends_with_the_pod(self) -> bool {
        match self {
            Self::Dates(doubt) => doubt.written().is_some() || doubt == Doubt::Deleted,
            Self::Reported | Self::Undecided | Self::Unverified => true,
            Self::NodeCache => false,
        }
    }

    pub fn why(self) -> &'static str {
        match self {
            Self::Reported => "the controller saw it change",
            Self::Undecided => "it may have changed, and the controller has not judged the pods yet",
            Self::Unverified => "the controller first read it after the pods had started, and cannot vouch for them",
            Self::NodeCache => "recreated, and the node may still serve the immutable original",
            Self::Dates(Doubt::WrittenLater(_)) => "written after the pods were created",
            Self::Dates(Doubt::TouchedLater(_)) => {
                "written after the pods were created, though its writer's one date may stand for a label or an unused key alone"
            }
            Self::Dates(Doubt::Redeployed(_)) => {
                "deployed again together with the workload, which kept its pods; the date may stand for a label alone"
            }
            Self::Dates(Doubt::Recreated(_)) => "recreated while the pods ran",
            Self::Dates(Doubt::SameSecond(_)) => "written in the second that the pods were created",
            Self::Dates(Doubt::Deleted) => "deleted while the pods ran",
            Self::Dates(Doubt::Undated) => "no managedFields entry dates its keys",
            Self::Dates(Doubt::Unlisted) => "its dates cannot be seen",
        }
    }
}

pub struct Judge<'a> {
    inventory: &'a Inventory<'a>,
    /// The nodes that may serve an immutable source's old data to every pod on them, old or new.
    caching: BTreeSet<(SourceKey, &'a str)>,
}

impl<'a> Judge<'a> {
    pub fn new(inventory: &'a Inventory<'a>) -> Self {
        let (mut judge, mut caching) = (Self { inventory, caching: BTreeSet::new() }, BTreeSet::new());
        for workload in &inventory.workloads {
            for (pod, node) in workload.pods.iter().flatten().filter_map(|pod| Some((pod, pod.node.as_deref()?))) {
                for (source, ground) in judge.grounds(workload, pod) {
                    let key = source.within(&workload.key.namespace);
                    let is_immutable = inventory
                        .sources
                        .get(&key)
                        .is_some_and(|dates| dates.is_immutable && pod.created < dates.created);
                    if ground == Ground::NodeCache || is_immutable && ground.verdict() >= Verdict::Likely {
                        caching.insert((key, node));
                    }
                }
            }
        }
        judge.caching = caching;
        judge
    }

    /// Why the pod may lack each source's present data. It is empty for a pod that is fresh.
    pub fn grounds(&self, workload: &Workload<'_>, pod: &Pod) -> BTreeMap<SourceRef, Ground> {
        let mut grounds = BTreeMap::new();
        for used in pod.uses.iter() {
            if let Some(ground) = self.by_use(workload, pod, used) {
                grounds.insert(used.source.clone(), ground);
            }
        }
        // An annotation can name a source that no pod spec does, such as one in another namespace.
        for source in workload.reported.iter().flat_map(Reported::sources) {
            if pod.use_of(source).is_none() && word(workload, source) == Word::Undecided {
                grounds.insert(source.clone(), Ground::Undecided);
            }
        }
        // A report names only the first pods of a very large workload, and the dates speak for the rest.
        if let Some(Reported::Confirmed { view, .. }) = &workload.reported
            && let Some(staleness) = view.stale_because.get(&*pod.name)
        {
            for source in &staleness.sources {
                if staleness.unproven {
                    grounds.insert(source.clone(), Ground::NodeCache);
                } else if staleness.unverified {
                    // The controller goes by the dates too, and here they are told in more detail.
                    grounds.entry(source.clone()).or_insert(Ground::Unverified);
                } else {
                    grounds.insert(source.clone(), Ground::Reported);
                }
            }
        }
        grounds.retain(|source, _| self.inventory.focus.judges(&workload.key, source));
        grounds
    }

    fn by_use(&self, workload: &Workload<'_>, pod: &Pod, used: &Use) -> Option<Ground> {
        let (source, key) = (&used.source, used.source.within(&workload.key.namespace));
        // Whoever asks about one source wants to know of every pod that cannot reread it.
        if workload.generated.contains(source) && !(used.is_read_once && self.inventory.focus.sources.contains(source))
        {
            return None;
        }
        let word = word(workload, source);
        if word == Word::Fresh {
            return None;
        }
        let doubt = match self.inventory.sources.get(&key) {
            Some(dates) => dates.doubt(pod, used, workload.deployed.get(source).map_or(&[], Vec::as_slice)),
            None if self.inventory.unlisted.contains(&source.kind) => Doubt::about(pod, used, Dates::Unlisted),
            None => Doubt::about(pod, used, Dates::Absent),
        };
        if let Some(doubt) = doubt {
            Some(Ground::Dates(doubt))
        } else if pod.node.as_deref().is_some_and(|node| self.caching.contains(&(key, node))) {
            Some(Ground::NodeCache)
        } else {
            (word == Word::Undecided).then_some(Ground::Undecided)
        }
    }
}

fn word(workload: &Workload<'_>, source: &SourceRef) -> Word {
    let view = match &workload.reported {
        Some(Reported::Confirmed { view, answers_for }) if answers_for.contains(source) => view,
        Some(Reported::Lagging(tracked)) if tracked.contains(source) => return Word::Undecided,
        _ => return Word::Silent,
    };
    let is_changing = view.cause.contains(&source.to_string());
    // A report names only so many pods, and only the first few sources of each.
    let is_cut_short = view.stale_pods.len() >= MAX_STALE_PODS;
    let is_in_doubt = view.stale_because.values().any(|staleness| staleness.sources.contains(source));
    let is_past_the_pods = matches!(view.state, State::Rolling | State::Stalled) && view.reason != Reason::Stamping;
    if view.state == State::Failed || is_changing && !is_past_the_pods {
        if view.stale_pods.is_empty() { Word::Undecided } else { Word::Silent }
    } else if is_changing || is_in_doubt && is_cut_short || view.state == State::Unknown {
        Word::Silent
    } else {
        Word::Fresh
    }
}
