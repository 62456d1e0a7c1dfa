//! One workload with its entry and its pods, and what the evidence says of them.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    change::{
        helm::{self, HelmFindings},
        observe::observe,
    },
    decision::{Actions, StalePod, Staleness},
    facts::{Facts, Member, Snapshot},
    trial::KeyChange,
};
use crate::{
    evidence::{NodeCache, PodCounts, PodSet, Suspects, canary},
    index::{Pod, RolloutPhase},
    ledger::{Cause, Certainty, Data, Entry, Record, Transition},
    model::{Digest, SourceRef},
    plan::RestartMethod,
};

/// The most sources that are named for one stale pod.
const MOST_SOURCES: usize = 5;

pub(super) struct WorkloadState<'a> {
    /// The workload's position among the target's members.
    pub position: usize,
    pub member: &'a Member<'a>,
    /// As it will be stored after this decision.
    pub entry: Entry,
    /// `None` where no list has followed the last write that the entry knows of.
    pub pods: Option<&'a Snapshot>,
    /// How long one of its pods must stay ready to prove a value.
    pub soak: Duration,
    /// The waiting changes that someone else's rollout has brought to a pod, and that this pod has proven.
    pub proven: Vec<KeyChange>,
    pub helm: HelmFindings,
}

impl<'a> WorkloadState<'a> {
    /// Brings the member's entry up to date with its sources and its pods.
    pub fn observe(facts: &'a Facts<'a>, position: usize, actions: &mut Actions) -> Self {
        let member = &facts.members[position];
        let (entry, needs_new_list) = observe(member, facts.settings, facts.now);
        let soak = canary::soak(facts.settings, member.workload);
        let mut state = Self {
            position,
            member,
            entry,
            pods: member.pods,
            soak,
            proven: Vec::new(),
            helm: HelmFindings::default(),
        };
        if needs_new_list {
            actions.outdated.insert(position);
            state.pods = None;
        }
        if let Some(snapshot) = state.pods {
            state.judge_records(snapshot);
            state.fix_suspects(snapshot);
            state.judge_change(snapshot, facts);
            state.judge_reload(snapshot);
        }
        state.helm = helm::ask(facts, member, state.pods.map(|it| &it.pods[..]), &mut state.entry, actions);
        let change = &state.entry.change;
        let has_change = |source: &SourceRef| change.as_ref().is_some_and(|change| change.causes.contains_key(source));
        state.entry.self_writes.retain(|source, series| !series.is_over(has_change(source), facts.now));
        state
    }

    /// Completes the entry once the target's change and reload are decided.
    pub fn finish(&mut self, facts: &Facts<'_>, actions: &mut Actions) {
        let is_idle = facts.method.is_err() || self.entry.change.is_none() && self.entry.reload.is_none();
        // No phase asks for the pods then, though a deleted source, a node's cache or a doubt may still need them.
        if is_idle && self.entry.needs_pods() {
            let is_in_doubt = |pod: &Pod| self.entry.unverified.iter().any(|(_, pods)| pods.contains(pod));
            // A pod that terminates leaves without any event of its workload, and so does another workload's.
            if self.entry.cached().any(Record::has_outdated_cache)
                || self.listed_pods().iter().any(|pod| pod.terminating && is_in_doubt(pod))
            {
                self.watch_pods(actions);
            } else {
                self.follow_events(actions);
            }
        }
        if !self.member.plan.steering.is_provisional {
            let steerings = facts.members.iter().map(|member| &member.plan.steering);
            let latest = steerings.map(|steering| (steering.stage, steering.is_stage_by_policy)).max();
            (self.entry.stage, self.entry.is_stage_by_policy) = latest.unwrap_or_default();
        }
    }

    fn judge_records(&mut self, snapshot: &Snapshot) {
        for record in &mut self.entry.records {
            if let Data::Deleted(deletion) = &mut record.data {
                deletion.baseline.fix(&snapshot.pods, &record.source);
            }
            if let Some(holding) = snapshot.holders.get(&record.source) {
                let created = record.data_version().map(|version| version.created);
                record.cache = record.cache.take().and_then(|cache| cache.narrowed(holding, created)).map(Box::new);
            }
        }
        let mut unverified = std::mem::take(&mut self.entry.unverified).into_vec();
        unverified.retain_mut(|(source, pods)| pods.narrow(&snapshot.pods, source));
        self.entry.unverified = unverified.into();
    }

    fn fix_suspects(&mut self, snapshot: &Snapshot) {
        let Some(change) = &mut self.entry.change else { return };
        for (source, cause) in &mut change.causes {
            cause.baseline.fix(&snapshot.pods, source);
            cause.suspects.fix(&snapshot.pods, None);
        }
    }

    /// The pods that have the waiting change, though no reload of ours gave it to them.
    pub fn delivered_pods(&self) -> Vec<&'a Pod> {
        self.listed_pods().iter().filter(|pod| !pod.terminating && !self.is_suspect_of_change(pod)).collect()
    }

    /// Whether no pod that has the waiting change has stayed ready, here or in another target.
    pub fn awaits_proof(&self, facts: &Facts<'_>) -> bool {
        let pods = self.delivered_pods();
        !pods.is_empty()
            && !pods.iter().any(|pod| canary::has_soaked(pod, self.soak))
            && !self.waiting_changes().all(|change| facts.trial.is_proven(&change))
    }

    /// Drops each cause that has no suspect left, once the pods that took their place have proven it.
    fn judge_change(&mut self, snapshot: &Snapshot, facts: &Facts<'_>) {
        let (pods, rollout) = (&snapshot.pods, &self.member.workload.rollout);
        let Some(change) = &mut self.entry.change else { return };
        let is_after_status = snapshot.asked >= rollout.changed;
        let has_rolled = is_after_status
            && rollout.phase == RolloutPhase::Complete
            && change.delivery.is_some_and(|delivery| delivery.new_template == Some(rollout.template));
        let has_delivery = change.delivery.is_some();
        let mut had_suspects = Vec::new();
        for cause in change.causes.values_mut() {
            had_suspects.push(cause.suspects.has_named_any());
            if has_rolled {
                cause.suspects.clear_new_template(pods, cause.written);
            }
        }
        let mut counts = PodCounts::default();
        counts.add(&self.member.object.key, self.member.workload, pods, self.soak, |_| false);
        if counts.failure().is_none() {
            self.proven = self.proven_by(&self.delivered_pods(), self.entry.waiting_keys());
        }
        // A Job's pods end by themselves, and what a webhook does is not ours to follow.
        let awaits_readiness = (!counts.is_settled() || self.awaits_proof(facts))
            && !matches!(facts.method, Ok(RestartMethod::RunJob | RestartMethod::RecreateJob | RestartMethod::Webhook));

        let Some(change) = &mut self.entry.change else { return };
        let mut had_suspects = had_suspects.into_iter();
        change.causes.retain(|_, cause| {
            let had_suspects = had_suspects.next() == Some(true);
            if pods.iter().any(|pod| cause.suspects.contains(pod)) {
                return true;
            }
            let is_certain = cause.certainty > Certainty::Doubtful;
            // However a change reaches the pods, it is done only when they are ready.
            cause.is_delivered |=
                awaits_readiness && (had_suspects || is_certain && (has_delivery || !pods.is_empty()));
            if cause.is_delivered {
                awaits_readiness
            } else if !pods.is_empty() {
                false
            } else if has_delivery {
                // A workload that was recreated may be about to adopt its predecessor's pods.
                rollout.is_under_way() || !is_after_status
            } else {
                // A workload that is scaled to zero is stamped like any other.
                is_certain && facts.method != Ok(&RestartMethod::Notify)
            }
        });
        let left = pods.iter().filter(|pod| change.causes.values().any(|cause| cause.suspects.contains(pod))).count();
        change.progress = change.progress.after(left, if left == 0 { counts.ready } else { 0 }, snapshot.updated);
        self.entry.change.take_if(|change| change.causes.is_empty());
    }

    fn judge_reload(&mut self, snapshot: &Snapshot) {
        let stamp = self.entry.reload.as_ref().and_then(|reload| reload.stamp.as_str());
        for suspects in &mut self.entry.suspects {
            suspects.fix(&snapshot.pods, stamp);
        }
        if self.entry.suspects.len() > 1 {
            self.entry.suspects =
                vec![Suspects::Listed(PodSet::of(&snapshot.pods, |pod| self.is_suspect_of_reload(pod)))];
        }
    }

    pub fn causes(&self) -> impl Iterator<Item = (&SourceRef, &Cause)> {
        self.entry.change.iter().flat_map(|change| &change.causes).map(|(source, cause)| (source, &**cause))
    }

    pub fn is_delivered(&self, source: &SourceRef) -> bool {
        self.entry.change.as_ref().and_then(|change| change.causes.get(source)).is_some_and(|cause| cause.is_delivered)
    }

    /// The source's waiting change, or else the one that the reload brings.
    pub fn latest_transition(&self, source: &SourceRef) -> Option<&Transition> {
        let waiting = self.entry.change.as_ref().and_then(|change| change.causes.get(source)?.transition.as_ref());
        waiting.or(self.entry.reloading.get(source))
    }

    /// Names the source's present state, for counting the reloads that fail on it. Absence is a state too.
    pub fn fingerprint(&self, source: &SourceRef) -> Digest {
        self.member.content(source).map_or_else(|| Digest::of("absent"), |content| content.fingerprint)
    }

    pub fn listed_pods(&self) -> &'a [Pod] {
        self.pods.map_or(&[], |snapshot| &snapshot.pods)
    }

    pub fn is_suspect_of_change(&self, pod: &Pod) -> bool {
        self.causes().any(|(_, cause)| cause.suspects.contains(pod))
    }

    pub fn is_suspect_of_reload(&self, pod: &Pod) -> bool {
        self.entry.suspects.iter().any(|suspects| suspects.contains(pod))
    }

    /// The sources that a node's cache may have given the pod old data of.
    pub fn outdated_by_cache(&self, pod: &Pod) -> impl Iterator<Item = &SourceRef> {
        self.served_from_cache(pod).filter(|(_, cache)| !cache.is_unseen()).map(|(source, _)| source)
    }

    /// The same where no controller saw what the node has cached, so that nothing is known to be wrong.
    pub fn unverified_by_cache(&self, pod: &Pod) -> impl Iterator<Item = &SourceRef> {
        self.served_from_cache(pod).filter(|(_, cache)| cache.is_unseen()).map(|(source, _)| source)
    }

    fn served_from_cache(&self, pod: &Pod) -> impl Iterator<Item = (&SourceRef, &NodeCache)> {
        let used = self.entry.cached().filter(|record| {
            matches!(record.data, Data::Present(_))
                && pod.use_of(&record.source).is_some()
                && self.member.source(&record.source).is_some_and(|(candidate, _)| candidate.tracking.is_tracked())
        });
        used.filter_map(|record| {
            let cache = record.cache.as_deref().filter(|cache| cache.may_have_served(pod, record.data_id()))?;
            Some((&record.source, cache))
        })
    }

    pub fn stale_pods(&self) -> impl Iterator<Item = StalePod> {
        self.listed_pods().iter().filter_map(|pod| {
            let by_change = self.causes().filter(|(_, cause)| cause.suspects.contains(pod)).map(|(source, _)| source);
            let reload = if self.is_suspect_of_reload(pod) { self.entry.reload.as_ref() } else { None };
            let by_reload = reload.into_iter().flat_map(|reload| reload.causes.keys());
            let by_dates =
                self.entry.unverified.iter().filter(|(_, pods)| pods.contains(pod)).map(|(source, _)| source);
            let by_helm = by_dates.clone().filter(|source| self.helm.stale.contains(&(pod.id(), (*source).clone())));
            stale_pod(pod, Staleness::Changed, by_change.chain(by_reload).chain(by_helm))
                .or_else(|| stale_pod(pod, Staleness::NodeCache, self.outdated_by_cache(pod)))
                .or_else(|| stale_pod(pod, Staleness::Unverified, by_dates.chain(self.unverified_by_cache(pod))))
        })
    }
}

/// Since when any of a target's workloads may have had stale pods.
pub fn stale_since(states: &[WorkloadState<'_>]) -> Option<Timestamp> {
    states.iter().filter_map(|state| state.entry.stale_since()).min()
}

fn stale_pod<'a>(pod: &Pod, doubt: Staleness, sources: impl Iterator<Item = &'a SourceRef>) -> Option<StalePod> {
    let mut sources: Vec<SourceRef> = sources.take(MOST_SOURCES).cloned().collect();
    sources.sort();
    sources.dedup();
    (!sources.is_empty()).then(|| StalePod { name: pod.name.clone(), sources, doubt })
}
