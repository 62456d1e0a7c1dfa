//! Why a pod counts as stale: a write touched it, and no proof clears it.
//!
//! The first list of pods after the write fixes the suspects. From then on the set only shrinks, as pods go or
//! turn out to be made from a newer template, so no pod is replaced twice for one change.

use std::time::Duration;

use jiff::Timestamp;

use super::{baseline::Baseline, pod_set::PodSet};
use crate::{
    config::annotation::KeySet,
    index::{Pod, Start},
    model::{SourceRef, later},
};

/// Dates have whole seconds, and several API servers may disagree a little.
const MARGIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Suspects {
    /// No list has followed the write yet.
    Unlisted(Box<PendingJudgement>),
    Listed(PodSet),
}

/// What is known of a write, for judging the first list after it.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingJudgement {
    /// `None` in what an earlier release stored.
    pub source: Option<SourceRef>,
    /// The API server's date. A removed key has none.
    pub date: Option<Timestamp>,
    /// The date is taken before admission, and may not have moved at all, so often it clears no pod.
    pub date_clears: bool,
    /// The source and keys that were written, where the pods differ in what they use.
    pub only_users_of: Option<(SourceRef, KeySet)>,
    /// The pods that can have read the earlier data at all.
    pub among: PodSet,
    /// The write created a required source, so only a pod that ran before that can have read a predecessor.
    pub is_creation: bool,
    /// Present if the write brought back what the source held at this baseline.
    pub undoes: Option<Baseline>,
}

/// What clears a pod, other than its being gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    /// The pod's own spec does not refer to what was written.
    DoesNotUseIt,
    HadNoNode,
    /// The pod requires the source, and was created while that was absent.
    WaitedForIt,
    /// The pod was made from a stamp that did not exist at the write.
    CarriesStamp,
    CreatedLater,
    /// The source again holds what the pod started with.
    Undone,
}

impl PendingJudgement {
    /// Stands for a write of which nothing is known, so that every pod with a node is a suspect.
    pub fn undated() -> Self {
        let among = PodSet::all();
        Self {
            source: None,
            date: None,
            date_clears: true,
            only_users_of: None,
            among,
            is_creation: false,
            undoes: None,
        }
    }

    /// `stamp` is one that was first sent after the write.
    pub fn proof(&self, pod: &Pod, stamp: Option<&str>) -> Option<Proof> {
        let is_unused = |(source, written): &(SourceRef, KeySet)| {
            pod.use_of(source).is_none_or(|used| !written.is_all() && !written.iter().any(|key| used.keys.covers(key)))
        };
        let is_stamped = stamp.is_some_and(|stamp| pod.stamps.iter().any(|its| **its == *stamp));
        // A node's clock can only raise this doubt about pods that would otherwise count as having waited.
        let ran_before = self.date.is_some_and(|date| pod.ran_before(self.source.as_ref(), date));
        let is_later = self.date_clears && self.date.is_some_and(|date| pod.created >= later(date, MARGIN));
        let is_undone = self.undoes.as_ref().is_some_and(|baseline| baseline.vouches_for(pod, self.source.as_ref()));
        let proofs = [
            (self.only_users_of.as_ref().is_some_and(is_unused), Proof::DoesNotUseIt),
            (pod.start == Start::Unscheduled, Proof::HadNoNode),
            (!self.among.contains(pod) || self.is_creation && !ran_before, Proof::WaitedForIt),
            // Some operators copy annotations to running pods.
            (is_stamped && !is_older(pod, self.date), Proof::CarriesStamp),
            (is_later, Proof::CreatedLater),
            (is_undone, Proof::Undone),
        ];
        proofs.into_iter().find_map(|(holds, proof)| holds.then_some(proof))
    }

    /// Whether only a pod that is younger than the write gets cleared.
    pub fn is_plain(&self) -> bool {
        self.only_users_of.is_none() && self.undoes.is_none() && !self.is_creation && self.among == PodSet::all()
    }
}

impl Suspects {
    /// `pods` must have been asked for after the write was read.
    pub fn fix(&mut self, pods: &[Pod], stamp: Option<&str>) {
        if let Self::Unlisted(judgement) = self {
            *self = Self::Listed(PodSet::of(pods, |pod| judgement.proof(pod, stamp).is_none()));
        }
    }

    /// For a list in which, by the workload's status, every pod has a template that none had at the write. That status
    /// leaves out terminating pods, and never outweighs the API server's dates.
    pub fn clear_new_template(&mut self, pods: &[Pod], written: Option<Timestamp>) {
        let is_cleared = |pod: &Pod| !pod.terminating && !is_older(pod, written);
        if pods.iter().any(|pod| self.contains(pod) && is_cleared(pod)) {
            *self = Self::Listed(PodSet::of(pods, |pod| self.contains(pod) && !is_cleared(pod)));
        }
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        match self {
            Self::Unlisted(judgement) => judgement.proof(pod, None).is_none(),
            Self::Listed(set) => set.contains(pod),
        }
    }

    /// Whether a list has named any suspect, who may have gone since.
    pub fn has_named_any(&self) -> bool {
        matches!(self, Self::Listed(set) if !set.is_empty())
    }

    pub fn is_listed(&self) -> bool {
        matches!(self, Self::Listed(_))
    }
}

fn is_older(pod: &Pod, written: Option<Timestamp>) -> bool {
    written.is_some_and(|written| pod.created < written)
}

#[cfg(test)]
mod tests {
    use super::{super::Before, *};
    use crate::index::Use;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pod(created: i64) -> Pod {
        Pod { uid: created.to_string().into(), created: at(created), start: Start::Running, ..Pod::default() }
    }

    fn write() -> PendingJudgement {
        PendingJudgement { date: Some(at(100)), ..PendingJudgement::undated() }
    }

    #[test]
    fn only_a_proof_clears_a_pod() {
        use Proof::*;
        let source: SourceRef = "Secret/db".parse().unwrap();
        let stamped = |created, stamp: &str| Pod { stamps: [stamp.into()].into(), ..pod(created) };
        let using = |key| {
            let (source, keys) = (source.clone(), KeySet::from_iter([key]));
            let used = Use { source, keys, required: true, required_keys: KeySet::default(), is_read_once: true };
            Pod { uses: [used].into(), ..pod(10) }
        };
        let undated = PendingJudgement { date: None, ..write() };
        let of_a = PendingJudgement { only_users_of: Some((source.clone(), KeySet::from_iter(["a"]))), ..write() };
        let returned = PendingJudgement { among: PodSet::of(&[pod(10)], |_| true), ..write() };
        let undo =
            PendingJudgement { undoes: Some(Baseline::Unlisted(Before { version: 0, date: Some(at(90)) })), ..write() };
        for (name, judgement, pod, expected) in [
            ("older than the write", &write(), pod(10), None),
            ("one second later is too close", &write(), pod(101), None),
            ("two seconds later", &write(), pod(102), Some(CreatedLater)),
            ("the date may be too early", &PendingJudgement { date_clears: false, ..write() }, pod(110), None),
            ("a removed key has no date", &undated, pod(900), None),
            ("pending on a node", &write(), Pod { start: Start::Pending, ..pod(99) }, None),
            ("without a node", &write(), Pod { start: Start::Unscheduled, ..pod(10) }, Some(HadNoNode)),
            ("made from the stamp", &write(), stamped(100, "ours"), Some(CarriesStamp)),
            ("made from an earlier stamp", &write(), stamped(100, "earlier"), None),
            ("the stamp was copied to it", &write(), stamped(99, "ours"), None),
            ("its template names the key", &of_a, using("a"), None),
            ("its template takes every key", &of_a, using("*"), None),
            ("its template names another key", &of_a, using("b"), Some(DoesNotUseIt)),
            ("its template lacks the source", &of_a, pod(10), Some(DoesNotUseIt)),
            ("it outlived the source's deletion", &returned, pod(10), None),
            ("created while the source was absent", &returned, pod(50), Some(WaitedForIt)),
            ("older than what was undone", &undo, pod(10), Some(Undone)),
            ("created before the undoing", &undo, pod(95), None),
        ] {
            assert_eq!(judgement.proof(&pod, Some("ours")), expected, "{name}");
        }
    }

    #[test]
    fn a_pod_that_the_first_list_lacks_is_never_a_suspect() {
        let mut suspects = Suspects::Unlisted(PendingJudgement { date: None, ..write() }.into());
        suspects.fix(&[pod(10)], None);
        let successor = Pod { uid: "successor".into(), ..pod(10) };
        suspects.fix(&[pod(10), successor.clone()], None);
        assert!(suspects.contains(&pod(10)) && !suspects.contains(&successor));
    }

    #[test]
    fn a_finished_rollout_clears_neither_an_older_pod_nor_a_terminating_one() {
        let pods = [pod(99), pod(100), Pod { terminating: true, ..pod(101) }];
        let mut suspects = Suspects::Listed(PodSet::of(&pods, |_| true));
        suspects.clear_new_template(&pods, Some(at(100)));
        assert_eq!(pods.map(|pod| suspects.contains(&pod)), [true, false, true]);
    }
}
