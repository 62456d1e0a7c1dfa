//! Settles a doubt that only dates raise, by what Helm deployed when each pod started. It restarts nothing.

use std::collections::BTreeSet;

use crate::{
    decide::{
        decision::Actions,
        facts::{Facts, HelmAnswer, Member},
    },
    evidence::{HelmQuestion, PodSet, StartedWith, Unverified},
    index::{Pod, RolloutPhase},
    ledger::Entry,
    model::{Digest, SourceRef},
};

/// What Helm says of one workload's pods. Only that a pod is fresh is stored, by ending the doubt about it.
#[derive(Default)]
pub struct HelmFindings {
    /// Each pod that started with old data, with that source.
    pub stale: BTreeSet<(Digest, SourceRef)>,
    pub is_awaited: bool,
}

/// `pods` is `None` while they are being listed.
pub fn ask(
    facts: &Facts<'_>,
    member: &Member<'_>,
    pods: Option<&[Pod]>,
    entry: &mut Entry,
    actions: &mut Actions,
) -> HelmFindings {
    let (mut findings, mut doubts) = (HelmFindings::default(), Vec::new());
    let rolled_out = (member.workload.rollout.phase == RolloutPhase::Complete).then_some(&member.object.key);
    for (source, mut doubt) in std::mem::take(&mut entry.unverified) {
        // Until the first list, it may be that no pod is in doubt. A shared source's past is no tenant's business.
        let is_open = matches!(doubt, Unverified::Listed(_)) && !source.is_foreign();
        let key = source.within(&member.object.key.namespace);
        let answer = if is_open { (facts.helm)(&key) } else { HelmAnswer::NoRelease };
        if let (HelmAnswer::Read(history), Some(pods), Some(content), Some((candidate, _))) =
            (&answer, pods, member.content(&source), member.source(&source))
        {
            let question = HelmQuestion { source: &source, content, keys: &candidate.keys, rolled_out };
            let mut left = BTreeSet::new();
            for pod in pods.iter().filter(|pod| doubt.contains(pod)) {
                let started_with = history.judge(&question, pod);
                if started_with == StartedWith::OldData {
                    findings.stale.insert((pod.id(), source.clone()));
                }
                if started_with != StartedWith::PresentData {
                    left.insert(pod.id());
                }
            }
            if left.is_empty() {
                continue;
            }
            doubt = Unverified::Listed(PodSet::of(pods, |pod| left.contains(&pod.id())));
        }
        findings.is_awaited |= matches!(answer, HelmAnswer::Awaited);
        if !matches!(answer, HelmAnswer::NoRelease) {
            actions.helm.insert(key);
        }
        doubts.push((source, doubt));
    }
    entry.unverified = doubts.into();
    findings
}
