//! From the members' changes to the target's one reload, and from that reload back into their entries.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use crate::{
    config::annotation::KeySet,
    decide::{
        decision::{Actions, Ending, MilestoneKind},
        facts::{Facts, SourceState},
        proof,
        wait::{brake, failure_limit},
        workload::{WorkloadState, stale_since},
    },
    evidence::{Baseline, Before, Listening, PendingJudgement, Suspects},
    index::Start,
    ledger::{
        Cause, Certainty, Change, ChangedSource, DeliveringRollout, Entry, MOST_RELOADS, PastReload, Phase,
        PriorHealth, Reload, ReloadResult,
    },
    model::{Digest, Reason, SourceRef, Status},
    plan::RestartMethod,
};

/// An operator's revert ends new pods at once. Under one, only a pod that was unready for this long speaks against a value.
const UNREADY_TRY: Duration = Duration::from_secs(30);

fn place(facts: &Facts<'_>) -> String {
    format!("{} {}", facts.key.object.short(), facts.key.path)
}

/// A stamp's place, together with the owner that reverts it. A new mapping changes either. `None` where no revert is
/// remembered: a deploy tool can be told to stop, and `strategy: stamp` asks for another try.
fn reverting_place(facts: &Facts<'_>) -> Option<Box<str>> {
    let owner = facts.members.iter().find_map(|member| member.plan.unmapped_owner.as_ref())?;
    let evicts =
        facts.members.iter().all(|member| member.plan.evicts_on_revert && !member.plan.steering.names_strategy);
    (evicts && facts.method.is_ok_and(RestartMethod::rolls_pods))
        .then(|| format!("{} {}", place(facts), owner.short()).into())
}

/// Whether an earlier reload has had to evict because its stamp was reverted, so that a stamp is not worth a try.
/// Evictions that rest on a revert which is now forgotten give way to a stamp.
pub fn is_known_to_revert(facts: &Facts<'_>, states: &mut [WorkloadState<'_>]) -> bool {
    for state in states.iter_mut().filter(|state| !state.member.plan.steering.is_provisional) {
        let is_forgotten =
            state.entry.reverted_at.take_if(|place| Some(&*place) != reverting_place(facts).as_ref()).is_some();
        if is_forgotten && let Some(reload) = state.entry.reload.take() {
            reopen(state, &reload);
        }
    }
    states.iter().any(|state| state.entry.reverted_at.is_some())
}

/// The reload under way. One that was bound for another place becomes a change again. The newest counts, as a crash
/// between two shards can leave the members with several.
pub fn shared_reload(facts: &Facts<'_>, states: &mut [WorkloadState<'_>]) -> Option<Reload> {
    let place = place(facts);
    for state in states.iter_mut() {
        if let Some(reload) = state.entry.reload.take_if(|reload| reload.place != place) {
            reopen(state, &reload);
        }
    }
    states.iter().filter_map(|state| state.entry.reload.as_deref()).max_by_key(|reload| reload.started).cloned()
}

/// Makes a reload of the members' changes. It takes over whatever an `earlier` one has left to do.
pub fn begin(
    facts: &Facts<'_>,
    states: &mut [WorkloadState<'_>],
    earlier: Option<Reload>,
    stamp: Value,
    health: PriorHealth,
) -> Reload {
    let changed = stale_since(states).unwrap_or(facts.now);
    let mut causes: BTreeMap<SourceRef, Option<Digest>> =
        earlier.as_ref().map(|it| it.causes.clone()).unwrap_or_default();
    let mut summaries: BTreeMap<SourceRef, ChangedSource> = BTreeMap::new();
    for state in states.iter_mut() {
        if facts.settings.brake_reloads > 0 {
            brake::count(&mut state.entry, state.member, facts.now);
        }
        if let Some(earlier) = &earlier {
            remember(&mut state.entry, earlier, unfinished_result(earlier));
        }
        for (source, cause) in state.entry.change.take().into_iter().flat_map(|change| change.causes) {
            causes.insert(source.clone(), Some(state.fingerprint(&source)));
            add(&mut state.entry.suspects, cause.suspects);
            if let Some(mut transition) = cause.transition {
                if let Some(earlier) = state.entry.reloading.get(&source) {
                    transition = transition.after(earlier);
                }
                state.entry.reloading.insert(source.clone(), transition);
            }
            summaries.insert(source, cause.summary);
        }
    }
    let mut failed_on = earlier.as_ref().map(|earlier| earlier.failed_on.clone()).unwrap_or_default();
    failed_on.retain(|change| causes.values().any(|current| *current == Some(*change)));
    Reload {
        stamp,
        place: place(facts),
        causes,
        failed_on,
        changed,
        started: facts.now,
        repeated: false,
        phase: Phase::Stamping { error: None },
        trouble: None,
        health,
        has_unready_try: false,
        summary: PastReload::new(facts.now, summaries.into_values()),
    }
}

/// Gives each member its copy of a reload that goes on.
pub fn keep(facts: &Facts<'_>, states: &mut [WorkloadState<'_>], mut reload: Reload) {
    reload.summary.pods = reload.summary.pods.max(suspects(states));
    let has_owner = facts.members.iter().any(|member| member.plan.unmapped_owner.is_some());
    let new_pods = || states.iter().flat_map(proof::new_pods).filter(|pod| pod.start == Start::Running);
    reload.has_unready_try |= new_pods().any(|pod| !has_owner || pod.lasted >= UNREADY_TRY);
    reload.has_unready_try &= !new_pods().any(|pod| pod.ready);
    let has_turned_to_evicting =
        matches!(reload.phase, Phase::Evicting { .. }) && reload.trouble == Some(Reason::StampRemoved);
    for state in states {
        state.entry.reload = Some(reload.clone().into());
        if has_turned_to_evicting {
            state.entry.reverted_at = reverting_place(facts);
        }
    }
}

/// Clears what a reload leaves behind. Gives its changes, if it has shown that they work.
pub fn end(
    facts: &Facts<'_>,
    method: &RestartMethod,
    states: &mut [WorkloadState<'_>],
    mut reload: Reload,
    ending: Ending,
    actions: &mut Actions,
) -> Vec<SourceState> {
    let has_new_pods = states.iter().any(|state| !state.listed_pods().is_empty());
    // A quick rollout may have replaced every suspect before the first list.
    if reload.summary.pods == 0 {
        reload.summary.pods = states.iter().map(|state| state.listed_pods().len() as u32).sum();
    }
    // A crashing container that restarts gets the corrected value, which says nothing for the one that it failed on.
    let is_corrected = !reload.failed_on.is_empty() && states.iter().any(|state| state.entry.has_superseded_key());
    let result = if is_corrected { ReloadResult::Stalled } else { ReloadResult::Done };
    for WorkloadState { member, entry, .. } in states {
        (entry.reload, entry.suspects, entry.reloading) = Default::default();
        let may_write_sources = member.workload.replicas != Some(0) && *method != RestartMethod::Webhook;
        entry.self_writes.retain(|_, series| may_write_sources || series.listening != Listening::DuringReload);
        for series in entry.self_writes.values_mut() {
            series.reload_ended(facts.now);
        }
        if !matches!(ending, Ending::Unneeded) {
            remember(entry, &reload, result);
        }
    }
    if let Ending::Done(message) = ending {
        let took = facts.now.duration_since(reload.changed).unsigned_abs();
        actions.report(MilestoneKind::Done(took), &reload, Status::new(Reason::UpToDate, message));
    }
    if has_new_pods { failure_limit::of_reload(&reload).collect() } else { Vec::new() }
}

fn suspects(states: &[WorkloadState<'_>]) -> u32 {
    let of =
        |state: &WorkloadState<'_>| state.listed_pods().iter().filter(|pod| state.is_suspect_of_reload(pod)).count();
    states.iter().map(of).sum::<usize>().try_into().unwrap_or(u32::MAX)
}

fn unfinished_result(reload: &Reload) -> ReloadResult {
    match reload.result() {
        ReloadResult::UnderWay => ReloadResult::Superseded,
        result => result,
    }
}

fn remember(entry: &mut Entry, reload: &Reload, result: ReloadResult) {
    let latest = PastReload { result, ..reload.summary.clone() };
    entry.history = [latest].into_iter().chain(std::mem::take(&mut entry.history)).take(MOST_RELOADS).collect();
}

/// A plain write touches every pod that an earlier one did, so the list stays short even if no pods can be listed.
fn add(all: &mut Vec<Suspects>, new: Suspects) {
    if let Suspects::Unlisted(judgement) = &new
        && judgement.is_plain()
    {
        let is_covered = |old: &PendingJudgement| {
            old.date.is_some() && old.date <= judgement.date && (old.date_clears || !judgement.date_clears)
        };
        all.retain(|old| !matches!(old, Suspects::Unlisted(old) if is_covered(old)));
    }
    all.push(new);
}

/// Makes a waiting change of what a reload has left to do.
fn reopen(state: &mut WorkloadState<'_>, reload: &Reload) {
    let (entry, is_aborted) = (&mut state.entry, state.member.workload.rollout.is_aborted);
    remember(entry, reload, unfinished_result(reload));
    let mut reloading = std::mem::take(&mut entry.reloading);
    let unknown = || Suspects::Unlisted(PendingJudgement::undated().into());
    let suspects = match &std::mem::take(&mut entry.suspects)[..] {
        [] => return,
        [only] => only.clone(),
        _ => unknown(),
    };
    let change =
        entry.change.get_or_insert_with(|| Change { last: reload.started, ..Change::new(reload.changed) }.into());
    // Our own stamp has changed the template, and is not to be waited for.
    (change.first, change.version) = (change.first.min(reload.changed), u64::MAX);
    // The reload does count as the release that had the change, if that was aborted and the sources are still the same.
    let was_released = is_aborted && change.causes.is_empty() && !matches!(reload.phase, Phase::Stamping { .. });
    change.delivery = was_released.then_some(DeliveringRollout { at: reload.started, new_template: None });
    for source in reload.causes.keys() {
        let summary = reload.summary.sources.iter().find(|summary| summary.source == *source);
        let transition =
            match (change.causes.get(source).and_then(|it| it.transition.clone()), reloading.remove(source)) {
                (Some(waiting), Some(earlier)) => Some(waiting.after(&earlier)),
                (waiting, earlier) => waiting.or(earlier),
            };
        let cause = Cause {
            transition,
            certainty: Certainty::Doubtful,
            keys: KeySet::all(),
            written: None,
            before: None,
            baseline: Baseline::Unlisted(Before::default()),
            suspects: if change.causes.contains_key(source) { unknown() } else { suspects.clone() },
            is_delivered: false,
            summary: summary.cloned().unwrap_or_else(|| ChangedSource::named(source)),
        };
        change.causes.insert(source.clone(), cause.into());
    }
}
