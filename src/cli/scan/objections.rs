//! Why a pod may hold old data: the controller's word where there is one, and the dates for the rest. Pure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde::Serialize;

use super::{
    copies::SourceCopy,
    inventory::{Inventory, Reported, ScannedWorkload},
};
use crate::{
    evidence::{Dates, Doubt},
    index::{Pod, Probes, Start, Use},
    model::{Reason, SourceKey, SourceRef, State},
    report::MAX_STALE_PODS,
};

/// A container that has no probe, or has restarted, is ready while it runs. It must last this long for that to count.
const STEADY_AFTER: SignedDuration = SignedDuration::from_secs(15);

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
pub enum Objection {
    Dates(Doubt),
    /// The controller has not said yet what a change means for this pod.
    Undecided,
    /// The controller has no record of what the pod started with, and its dates leave a doubt.
    Unverified,
    /// The source was written after the pod, and no date moved.
    UndatedWrite,
    NodeCache,
    /// Nothing shows that the pod's copy of a named source has lost the old value.
    NotRotated,
    /// The source holds an earlier value again, which a new pod would get too.
    PutBack,
    NotReady,
    /// The controller has not finished the reload that brought this pod.
    Unfinished,
    Reported,
    HoldsOldValue,
}

/// What the controller says of one source for all of a workload's pods, apart from the pods that it names.
#[derive(PartialEq)]
enum ControllerOpinion {
    Fresh,
    Undecided,
    /// The controller says nothing about it, so the dates decide.
    Silent,
}

impl Objection {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Reported | Self::HoldsOldValue => Verdict::Stale,
            Self::Dates(doubt) if doubt.is_likely() => Verdict::Likely,
            _ => Verdict::Unknown,
        }
    }

    /// Whether a new pod would be free of it.
    pub fn ends_with_the_pod(self) -> bool {
        match self {
            Self::Dates(doubt) => doubt.written().is_some() || doubt == Doubt::Deleted,
            Self::Reported | Self::Undecided | Self::Unverified | Self::UndatedWrite => true,
            Self::NodeCache
            | Self::NotRotated
            | Self::PutBack
            | Self::NotReady
            | Self::Unfinished
            | Self::HoldsOldValue => false,
        }
    }

    /// Whether this is the one to tell, of two about the same pod and source. A quick reload creates its pods in the
    /// second of the write. That doubt ends with the reload, so it must not hide a crash or call for another restart.
    fn outweighs(self, other: Self) -> bool {
        match self {
            Self::HoldsOldValue => true,
            Self::NotReady | Self::Unfinished => matches!(other, Self::Dates(Doubt::SameSecond(_))),
            _ => false,
        }
    }

    pub fn why(self) -> &'static str {
        match self {
            Self::HoldsOldValue => "holds the old value",
            Self::Reported => "the controller knows that it has changed",
            Self::Unfinished => "the controller's reload is not done",
            Self::NotReady => "the new pods are not ready, or have only just started",
            Self::PutBack => "it holds an earlier value again, which the pods need",
            Self::NotRotated => "not seen to be rotated",
            Self::Undecided => "it may have changed, and the controller has not judged the pods yet",
            Self::Unverified => "the controller first read it after the pods had started",
            Self::UndatedWrite => "edited after the pods started, perhaps to remove a key",
            Self::NodeCache => "recreated, and the node may still serve the immutable original",
            Self::Dates(Doubt::WrittenLater(_)) => "written after the pods were created",
            Self::Dates(Doubt::TouchedLater(_)) => "written later, but the date may stand for a label or an unused key",
            Self::Dates(Doubt::Redeployed(_)) => "deployed again, but the date may stand for a label alone",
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
    /// Each source whose old value may be about to be revoked.
    copies: BTreeMap<&'a SourceKey, &'a SourceCopy>,
    /// The nodes that may serve an immutable source's old data to every pod on them, old or new.
    caching: BTreeSet<(SourceKey, &'a str)>,
}

impl<'a> Judge<'a> {
    pub fn new(inventory: &'a Inventory<'a>, copies: &'a [SourceCopy]) -> Self {
        let copies = copies.iter().filter_map(|copy| Some((copy.source.as_ref()?, copy))).collect();
        let (mut judge, mut caching) = (Self { inventory, copies, caching: BTreeSet::new() }, BTreeSet::new());
        for workload in &inventory.workloads {
            for (pod, node) in workload.pods.iter().flatten().filter_map(|pod| Some((pod, pod.node.as_deref()?))) {
                for (source, objection) in judge.objections(workload, pod) {
                    let key = source.within(&workload.key.namespace);
                    let is_immutable = inventory
                        .sources
                        .get(&key)
                        .is_some_and(|dates| dates.is_immutable && pod.created < dates.created);
                    if objection == Objection::NodeCache || is_immutable && objection.verdict() >= Verdict::Likely {
                        caching.insert((key, node));
                    }
                }
            }
        }
        judge.caching = caching;
        judge
    }

    /// Why the pod may lack each source's present data. It is empty for a pod that is fresh.
    pub fn objections(&self, workload: &ScannedWorkload<'_>, pod: &Pod) -> BTreeMap<SourceRef, Objection> {
        let (mut objections, Inventory { focus, search, .. }) = (BTreeMap::new(), self.inventory);
        for used in workload.uses_by(pod) {
            if let Some(objection) = self.by_use(workload, pod, used) {
                objections.insert(used.source.clone(), objection);
            }
        }
        // An annotation can name a source that no pod spec does, such as one in another namespace.
        for source in workload.reported.iter().flat_map(Reported::sources) {
            if pod.use_of(source).is_none() && opinion(workload, source) == ControllerOpinion::Undecided {
                objections.insert(source.clone(), Objection::Undecided);
            }
        }
        // A report names only the first pods of a very large workload, and the dates speak for the rest.
        if let Some(Reported::Confirmed { view, .. }) = &workload.reported
            && let Some(staleness) = view.stale_because.get(&*pod.name)
        {
            for source in &staleness.sources {
                if staleness.unproven {
                    objections.insert(source.clone(), Objection::NodeCache);
                } else if staleness.unverified {
                    // The controller goes by the dates too, and here they are told in more detail.
                    objections.entry(source.clone()).or_insert(Objection::Unverified);
                } else {
                    objections.insert(source.clone(), Objection::Reported);
                }
            }
        }
        for used in workload.uses_by(pod) {
            let Some(objection) = self.against_revoking(workload, pod, used) else { continue };
            let known = objections.entry(used.source.clone()).or_insert(objection);
            if objection.outweighs(*known) {
                *known = objection;
            }
        }
        // A source that is gone cannot be searched, and may be the named one's predecessor.
        let is_unsearched = |objection: Objection| search.is_some() && objection == Objection::Dates(Doubt::Deleted);
        objections.retain(|source, objection| {
            focus.judges(&workload.key, &source.within(&workload.key.namespace)) || is_unsearched(*objection)
        });
        objections
    }

    /// Whether people have said that this doubt needs no restart. Whoever asks about the source is told all the same.
    pub fn is_excused(&self, workload: &ScannedWorkload<'_>, source: &SourceRef, objection: Objection) -> bool {
        workload.excused.contains(source)
            && matches!(objection, Objection::Dates(_) | Objection::Unverified)
            && opinion(workload, source) != ControllerOpinion::Undecided
            && !self.inventory.focus.asks_about(&source.within(&workload.key.namespace))
    }

    /// Whether the pod is only listed as a holder of this source, and not judged.
    fn is_exempt(&self, workload: &ScannedWorkload<'_>, source: &SourceRef, key: &SourceKey) -> bool {
        if self.inventory.focus.names_source(key) {
            false
        } else if self.inventory.focus.hits.contains(key) {
            workload.rereads.contains(source)
        } else {
            workload.generated.contains(source)
        }
    }

    fn by_use(&self, workload: &ScannedWorkload<'_>, pod: &Pod, used: &Use) -> Option<Objection> {
        let (source, key) = (&used.source, used.source.within(&workload.key.namespace));
        if self.is_exempt(workload, source, &key) {
            return None;
        }
        if self.inventory.search.as_ref().is_some_and(|found| found.rewritten.contains(&key)) {
            return Some(Objection::Undecided);
        }
        let dates = self.inventory.sources.get(&key);
        let doubt = match dates {
            Some(dates) => dates.doubt(pod, used, workload.deployed.get(source).map_or(&[], Vec::as_slice)),
            None if self.inventory.has_listed(&key) => Doubt::about(pod, used, Dates::Absent),
            None => Doubt::about(pod, used, Dates::Unlisted),
        };
        let (opinion, is_asked_about) = (opinion(workload, source), self.copies.contains_key(&key));
        // For a stale pod the controller names only the first sources, and none of its lesser doubts.
        let is_stale = matches!(&workload.reported, Some(Reported::Confirmed { view, .. })
            if view.stale_because.contains_key(&*pod.name));
        if opinion == ControllerOpinion::Fresh && !is_stale {
            // The write that passes for the rotation may be one that the controller never saw.
            let is_unaccounted =
                |written| is_asked_about && workload.rotations.get(&key).is_none_or(|seen| seen.at < written);
            return match doubt? {
                doubt @ Doubt::WrittenLater(written) if is_unaccounted(written) => Some(Objection::Dates(doubt)),
                _ => None,
            };
        }
        if let Some(doubt) = doubt {
            Some(Objection::Dates(doubt))
        } else if pod.node.as_deref().is_some_and(|node| self.caching.contains(&(key, node))) {
            Some(Objection::NodeCache)
        } else if is_asked_about && pod.start == Start::Running && dates.is_some_and(|it| it.has_undated_write(pod)) {
            Some(Objection::UndatedWrite)
        } else {
            (opinion == ControllerOpinion::Undecided).then_some(Objection::Undecided)
        }
    }

    /// What speaks against revoking the old value, even if the pod has the source's present data.
    fn against_revoking(&self, workload: &ScannedWorkload<'_>, pod: &Pod, used: &Use) -> Option<Objection> {
        let (source, key) = (&used.source, used.source.within(&workload.key.namespace));
        let copy = *self.copies.get(&key)?;
        let old_keys = self.inventory.search.as_ref().and_then(|found| found.old.get(&key));
        let is_unfinished = matches!(&workload.reported, Some(Reported::Confirmed { view, .. })
            if view.state != State::Current && view.cause.contains(&source.to_string()));
        if old_keys.is_some_and(|keys| keys.iter().any(|name| used.keys.covers(name))) {
            Some(Objection::HoldsOldValue)
        } else if self.is_exempt(workload, source, &key) {
            None
        } else if copy.is_put_back {
            Some(Objection::PutBack)
        } else if copy.verdict == Verdict::Unknown {
            Some(Objection::NotRotated)
        } else if pod.terminating {
            None
        } else if !self.is_steady(pod) {
            Some(Objection::NotReady)
        } else {
            is_unfinished.then_some(Objection::Unfinished)
        }
    }

    fn is_steady(&self, pod: &Pod) -> bool {
        let starts = pod.starts(None);
        let has_lasted =
            starts.latest.is_some_and(|started| self.inventory.now.duration_since(started) >= STEADY_AFTER);
        pod.ready && (has_lasted || pod.probes == Probes::OnEveryContainer && starts.restarts == 0)
    }
}

fn opinion(workload: &ScannedWorkload<'_>, source: &SourceRef) -> ControllerOpinion {
    let view = match &workload.reported {
        Some(Reported::Confirmed { view, answers_for }) if answers_for.contains(source) => view,
        Some(Reported::Lagging(tracked)) if tracked.contains(source) => return ControllerOpinion::Undecided,
        _ => return ControllerOpinion::Silent,
    };
    let is_changing = view.cause.contains(&source.to_string());
    // A report names only so many pods, and only the first few sources of each.
    let is_cut_short = view.stale_pods.len() >= MAX_STALE_PODS;
    let is_in_doubt = view.stale_because.values().any(|staleness| staleness.sources.contains(source));
    let is_past_the_pods = matches!(view.state, State::Rolling | State::Stalled) && view.reason != Reason::Stamping;
    if view.state == State::Failed || is_changing && !is_past_the_pods {
        if view.stale_pods.is_empty() { ControllerOpinion::Undecided } else { ControllerOpinion::Silent }
    } else if is_changing || is_in_doubt && is_cut_short || view.state == State::Unknown {
        ControllerOpinion::Silent
    } else {
        ControllerOpinion::Fresh
    }
}
