//! One workload with its entry and its pods: what the evidence says of them, and when to list them again.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    decision::{Actions, StalePod},
    facts::{Facts, Member, Snapshot},
    observe::observe,
};
use crate::{
    evidence::{PodSet, Suspects},
    index::{Pod, RolloutPhase},
    ledger::{Cause, Certainty, Data, Entry},
    model::{SourceRef, later},
    resolve::Means,
};

/// How old a list of pods may be when a write depends on it.
pub(super) const RECENT: Duration = Duration::from_secs(5);
/// A terminating pod leaves without any event of its workload, hence a poll.
const POLL: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// While a workload says that its rollout goes on, its pods can only show progress.
const SLOW_POLL: Duration = Duration::from_secs(15);
/// While nothing is under way, a large workload is listed less often.
const PAUSE_A_POD: Duration = Duration::from_millis(100);
const MOST_SOURCES: usize = 5;

pub(super) struct WorkloadState<'a> {
    pub position: usize,
    pub member: &'a Member<'a>,
    pub entry: Entry,
    pub pods: Option<&'a Snapshot>,
}

impl<'a> WorkloadState<'a> {
    pub fn open(facts: &'a Facts<'a>, position: usize, actions: &mut Actions) -> Self {
        let member = &facts.members[position];
        let (entry, needs_new_list) = observe(member, facts.settings, facts.now);
        actions.outdated.extend(needs_new_list.then_some(position));
        let mut state = Self { position, member, entry, pods: member.pods.filter(|_| !needs_new_list) };
        // A stamp for these would roll the borrower's pods a second time.
        state.entry.change.take_if(|change| {
            change.causes.retain(|source, _| !member.releases.lent.contains(source));
            change.causes.is_empty()
        });
        if let Some(snapshot) = state.pods {
            state.judge_records(snapshot);
            state.judge_change(snapshot, facts);
            state.judge_reload(snapshot);
        }
        let change = &state.entry.change;
        let has_change = |source: &SourceRef| change.as_ref().is_some_and(|change| change.causes.contains_key(source));
        state.entry.self_writes.retain(|source, self_write| !self_write.is_over(has_change(source), facts.now));
        state
    }

    fn judge_records(&mut self, snapshot: &Snapshot) {
        for record in &mut self.entry.records {
            if let Data::Deleted(deletion) = &mut record.data {
                deletion.baseline.fix(&snapshot.pods);
            }
            if let Some(holders) = snapshot.holders.get(&record.source) {
                record.cache = record.cache.take().and_then(|cache| cache.narrowed(holders)).map(Box::new);
            }
        }
    }

    /// Drops each cause that has no suspect left.
    fn judge_change(&mut self, snapshot: &Snapshot, facts: &Facts<'_>) {
        let Some(change) = &mut self.entry.change else { return };
        let (pods, rollout) = (&snapshot.pods, &self.member.workload.rollout);
        let is_after_status = snapshot.asked >= rollout.changed;
        let has_rolled = is_after_status
            && rollout.phase == RolloutPhase::Complete
            && change.delivery.is_some_and(|delivery| delivery.new_template == Some(rollout.template));
        let delivery = change.delivery;
        let outlasts_no_pods = |cause: &Cause| match delivery {
            // A workload that was recreated may be about to adopt its predecessor's pods.
            Some(_) => rollout.is_under_way() || !is_after_status,
            // One that is scaled to zero is stamped like any other.
            None => cause.certainty > Certainty::Doubtful && facts.means != Ok(&Means::Notify),
        };
        change.causes.retain(|_, cause| {
            cause.baseline.fix(pods);
            cause.suspects.fix(pods, None);
            if has_rolled {
                cause.suspects.clear_new_template(pods, cause.written);
            }
            if pods.is_empty() { outlasts_no_pods(cause) } else { pods.iter().any(|pod| cause.suspects.contains(pod)) }
        });
        let left = pods.iter().filter(|pod| change.causes.values().any(|cause| cause.suspects.contains(pod))).count();
        change.progress = change.progress.after(left, 0, snapshot.asked);
        self.entry.change.take_if(|change| change.causes.is_empty());
    }

    fn judge_reload(&mut self, snapshot: &Snapshot) {
        let stamp = self.entry.reload.as_ref().and_then(|reload| reload.stamp.as_str());
        self.entry.suspects.iter_mut().for_each(|suspects| suspects.fix(&snapshot.pods, stamp));
        if self.entry.suspects.len() > 1 {
            self.entry.suspects =
                vec![Suspects::Listed(PodSet::of(&snapshot.pods, |pod| self.is_suspect_of_reload(pod)))];
        }
    }

    pub fn causes(&self) -> impl Iterator<Item = (&SourceRef, &Cause)> {
        self.entry.change.iter().flat_map(|change| &change.causes)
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

    /// The sources that a node's cache may have given it old data of (E6).
    pub fn unproven_by(&self, pod: &Pod) -> impl Iterator<Item = &SourceRef> {
        let used = self.entry.cached().filter(|record| {
            matches!(record.data, Data::Present(_))
                && pod.use_of(&record.source).is_some()
                && self.is_tracked(&record.source)
        });
        let served = used.filter(|it| it.cache.as_ref().is_some_and(|cache| cache.may_have_served(pod, it.data_id())));
        served.map(|record| &record.source)
    }

    fn is_tracked(&self, source: &SourceRef) -> bool {
        self.member.source(source).is_some_and(|(candidate, _)| candidate.verdict.is_tracked())
    }

    pub fn stale_pods(&self) -> impl Iterator<Item = StalePod> {
        self.listed_pods().iter().filter_map(|pod| {
            let by_change = self.causes().filter(|(_, cause)| cause.suspects.contains(pod)).map(|(source, _)| source);
            let reload = self.entry.reload.as_ref().filter(|_| self.is_suspect_of_reload(pod));
            let by_reload = reload.into_iter().flat_map(|reload| reload.causes.keys());
            let mut sources: Vec<SourceRef> = by_change.chain(by_reload).take(MOST_SOURCES).cloned().collect();
            let is_unproven = sources.is_empty();
            sources.extend(self.unproven_by(pod).filter(|_| is_unproven).cloned());
            sources.sort();
            sources.dedup();
            (!sources.is_empty()).then(|| StalePod { name: pod.name.clone(), sources, is_unproven })
        })
    }

    /// Its pods as of `since` or later. Asks for them if they are not at hand.
    pub fn pods_since(&self, since: Timestamp, actions: &mut Actions) -> Option<&'a Snapshot> {
        let snapshot = self.pods.filter(|snapshot| snapshot.asked >= since);
        if snapshot.is_none() {
            actions.list_pods(self.position, since);
        }
        snapshot
    }

    /// The same, but good enough to act on: it is recent, and the workload has not changed since it came.
    pub fn current_pods(&self, since: Timestamp, now: Timestamp, actions: &mut Actions) -> Option<&'a Snapshot> {
        let changed = self.member.workload.rollout.changed;
        let is_current = self.pods.is_some_and(|it| it.answered >= changed && later(it.answered, RECENT) > now);
        self.pods_since(if is_current { since } else { since.max(now) }, actions)
    }

    /// While pods are expected to go: lists them once the workload says that it is done, and ever less often otherwise.
    pub fn follow_rollout(&self, started: Timestamp, timeout: Duration, actions: &mut Actions) {
        let Some(snapshot) = self.pods_since(Timestamp::MIN, actions) else { return };
        let rollout = &self.member.workload.rollout;
        let age = |since: Timestamp| Duration::try_from(snapshot.asked.duration_since(since)).unwrap_or_default();
        let due = match rollout.may_be_done() {
            true if rollout.changed > snapshot.asked => rollout.changed,
            true => later(snapshot.asked.max(started), (age(rollout.changed.max(started)) / 2).clamp(POLL[0], POLL[1])),
            false => later(snapshot.asked, (age(started) * 2).max(SLOW_POLL).min(timeout / 4)),
        };
        actions.list_pods(self.position, due);
    }

    /// While nothing is expected, someone else may still replace the pods.
    pub fn follow_events(&self, actions: &mut Actions) {
        let Some(snapshot) = self.pods_since(Timestamp::MIN, actions) else { return };
        let rollout = &self.member.workload.rollout;
        let has_new_template = self.member.template_change.is_some_and(|template| template.seen.at > snapshot.asked);
        let pause = match has_new_template && rollout.may_be_done() {
            true => Duration::ZERO,
            false => PAUSE_A_POD * u32::try_from(snapshot.pods.len()).unwrap_or(u32::MAX) + POLL[0],
        };
        if rollout.changed > snapshot.asked {
            actions.list_pods(self.position, later(snapshot.asked, pause).max(rollout.changed));
        }
    }
}
