//! From the members' changes to the target's one reload, and back where that was bound for another place.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::{brake, facts::Facts, workload::WorkloadState};
use crate::{
    annotation::KeySet,
    evidence::{Baseline, Before, PendingJudgement, PodSet, Suspects},
    ledger::{Cause, Certainty, Change, DeliveringRollout, Entry, Phase, Reload},
    model::{Digest, SourceRef},
};

fn place(facts: &Facts<'_>) -> String {
    format!("{} {}", facts.key.object.short(), facts.key.path)
}

/// The newest, as a crash between two shards can leave the members with several.
pub(super) fn shared_reload(facts: &Facts<'_>, states: &mut [WorkloadState<'_>]) -> Option<Reload> {
    let place = place(facts);
    for state in states.iter_mut() {
        if let Some(reload) = state.entry.reload.take_if(|reload| reload.place != place) {
            reopen(&mut state.entry, &reload, state.member.workload.rollout.is_aborted);
        }
    }
    states.iter().filter_map(|state| state.entry.reload.as_deref()).max_by_key(|reload| reload.started).cloned()
}

/// It takes over whatever an `earlier` one has left to do.
pub(super) fn begin(
    facts: &Facts<'_>,
    states: &mut [WorkloadState<'_>],
    earlier: Option<Reload>,
    stamp: Value,
) -> Reload {
    let (mut causes, mut failed_on): (BTreeMap<SourceRef, Option<Digest>>, Vec<Digest>) =
        earlier.map(|earlier| (earlier.causes, earlier.failed_on)).unwrap_or_default();
    let changed = states.iter().filter_map(|state| state.entry.stale_since()).min().unwrap_or(facts.now);
    for WorkloadState { member, entry, .. } in states {
        if facts.settings.brake_reloads > 0 {
            brake::count(entry, member, facts.now);
        }
        for (source, cause) in entry.change.take().into_iter().flat_map(|change| change.causes) {
            causes.insert(source.clone(), member.content(&source).map(|content| content.fingerprint));
            add(&mut entry.suspects, cause.suspects);
        }
    }
    failed_on.retain(|change| causes.values().any(|current| *current == Some(*change)));
    let (started, phase) = (facts.now, Phase::Stamping { error: None });
    Reload { stamp, place: place(facts), causes, failed_on, changed, started, repeated: false, phase, trouble: None }
}

/// A plain write touches every pod that an earlier one did, so the list stays short even if no pods can be listed.
fn add(all: &mut Vec<Suspects>, new: Suspects) {
    if let Suspects::Unlisted(judgement) = &new
        && judgement.is_plain()
    {
        all.retain(|old| !matches!(old, Suspects::Unlisted(old) if old.date.is_some() && old.date <= judgement.date));
    }
    all.push(new);
}

fn reopen(entry: &mut Entry, reload: &Reload, is_aborted: bool) {
    let unknown = || {
        Suspects::Unlisted(
            PendingJudgement {
                date: None,
                only_users_of: None,
                among: PodSet::all(),
                is_creation: false,
                undoes: None,
            }
            .into(),
        )
    };
    let suspects = match &std::mem::take(&mut entry.suspects)[..] {
        [] => return,
        [only] => only.clone(),
        _ => unknown(),
    };
    let change =
        entry.change.get_or_insert_with(|| Change { last: reload.started, ..Change::new(Timestamp::MAX) }.into());
    // Our own stamp has changed the template, and is not to be waited for.
    (change.first, change.version) = (change.first.min(reload.changed), u64::MAX);
    // It does count as the release that had the change, if that was aborted and the sources are still the same.
    let was_released = is_aborted && change.causes.is_empty() && !matches!(reload.phase, Phase::Stamping { .. });
    change.delivery = was_released.then_some(DeliveringRollout { at: reload.started, new_template: None });
    for source in reload.causes.keys() {
        let cause = Cause {
            certainty: Certainty::Doubtful,
            keys: KeySet::all(),
            written: None,
            before: None,
            baseline: Baseline::Unlisted(Before::default()),
            suspects: if change.causes.contains_key(source) { unknown() } else { suspects.clone() },
        };
        change.causes.insert(source.clone(), cause);
    }
}
