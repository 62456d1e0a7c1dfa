//! A workload's sources are those of its pods as well as its template, so the pods are compared with it.

use std::time::Duration;

use crate::{
    config::annotation::KeySet,
    decide::{
        decision::Actions,
        facts::{Facts, PodInspection, Snapshot},
        polling::ANY_TIME,
        workload::WorkloadState,
    },
    index::{RolloutPhase, Use},
    ledger::{Data, Record},
    model::later,
    plan::injected,
};

/// A webhook can begin to inject a source at any time, which shows when some pod is replaced. Pods come and go all
/// the time, so they are listed for that no more often than this.
const AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Takes in the lists that are at hand, and asks for new ones when they are due. Gives the latest inspection.
pub fn inspect(facts: &Facts<'_>, states: &mut [WorkloadState<'_>], actions: &mut Actions) -> Option<PodInspection> {
    let mut with_pods: Vec<_> = states.iter_mut().filter(|state| state.member.workload.may_have_pods()).collect();
    let rollouts = || facts.members.iter().map(|member| &member.workload.rollout);
    let templates = rollouts().fold(0, |all: u64, rollout| all.wrapping_add(rollout.template));
    let mut last = facts.inspection;
    if with_pods.iter().all(|state| state.pods.is_some()) {
        let mut new = PodInspection { at: facts.now, templates: (!with_pods.is_empty()).then_some(templates) };
        for state in &mut with_pods {
            let Some(snapshot) = state.pods else { continue };
            new.at = new.at.min(snapshot.asked);
            if !compare(state, snapshot, actions) {
                // What an earlier list showed of these same templates still holds.
                new.templates = last.and_then(|last| last.templates).filter(|inspected| *inspected == templates);
            }
        }
        last = Some(new);
    }
    let changed = rollouts().map(|rollout| rollout.changed).max().unwrap_or_default();
    let is_settled = rollouts().all(|rollout| !rollout.is_under_way());
    let due = match last {
        None => ANY_TIME,
        Some(inspection) if inspection.at >= changed => return last,
        // The pods of a reload are watched, and are compared once it is over.
        Some(_) if with_pods.iter().all(|state| state.entry.reload.is_some() && state.pods.is_some()) => return last,
        Some(inspection) if inspection.templates != Some(templates) && is_settled => changed,
        Some(inspection) => changed.max(later(inspection.at, AGAIN_AFTER)),
    };
    for state in with_pods {
        actions.list_pods(state.position, due);
    }
    last
}

/// Notes what the pods use beyond the template. Says whether the list showed pods of this template, and of no other.
fn compare(state: &mut WorkloadState<'_>, snapshot: &Snapshot, actions: &mut Actions) -> bool {
    let (member, entry) = (state.member, &mut state.entry);
    let rollout = &member.workload.rollout;
    if rollout.phase == RolloutPhase::UnderWay {
        // Nothing tells what a webhook adds from what an earlier template named, until the rollout is over.
        for used in injected(member.template, &snapshot.pods) {
            if entry.injected.iter().all(|known| known.source != used.source) && note_earlier(&mut entry.records, &used)
            {
                actions.to_resolve.insert(state.position);
            }
        }
        return false;
    }
    // The workload's status leaves out the pods that terminate, which may be of an earlier template.
    let pods = || snapshot.pods.iter().filter(|pod| !pod.terminating);
    if snapshot.asked < rollout.changed || pods().next().is_none() {
        return false;
    }
    let found = injected(member.template, pods());
    if *entry.injected != *found {
        entry.injected = found.into();
        actions.to_resolve.insert(state.position);
    }
    true
}

/// A record's `consumed` keeps a source tracked while the rollout is under way. Says whether that is news.
fn note_earlier(records: &mut Vec<Record>, used: &Use) -> bool {
    let at = records.binary_search_by(|record| record.source.cmp(&used.source)).unwrap_or_else(|at| {
        let (source, keys) = (used.source.clone(), KeySet::default());
        records
            .insert(at, Record { source, consumed: None, keys, is_unmatched: false, data: Data::Unread, cache: None });
        at
    });
    let before = records[at].consumed.take();
    let consumed: KeySet = before.iter().flat_map(KeySet::iter).chain(used.keys.iter()).collect();
    let is_news = before.as_ref() != Some(&consumed);
    records[at].consumed = Some(consumed);
    is_news
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn a_workloads_sources_are_those_of_its_pods_too() {
        let injected = |steps: &str| format!("set env a=1; set file a=1; wait 5; is injecting; roll; wait 60; {steps}");
        #[rustfmt::skip]
        check(&[
            ("finding them restarts nothing", &injected("wait 1"), "UpToDate"),
            ("the environment", &injected("set env a=2"), "Stamped stamp"),
            ("a file", &injected("set file a=2"), "UpToDate"),
            ("a file that is named",
                &injected("annotate secret.reloader.stakater.com/reload=file; set file a=2"), "Stamped stamp"),
            ("while no controller runs", &injected("is down; crash; set env a=2; not down"), "Stamped stamp"),
            ("before it was found", "set env a=1; wait 60; is injecting; is down; roll; wait 5; set env a=2; not down", "Unverified"),
            ("the webhook has gone", &injected("not injecting; roll; wait 60; set env a=2"), "UpToDate"),
            ("an earlier template, at the first record", "set x a=1; template 2 x; forget; set db a=2", "TemplateChanged"),
            ("and that deploy is undone",
                "set x a=1; template 2 x; forget; set db a=2; template 1 db; complete", "Stamped stamp"),
        ]);
    }
}
