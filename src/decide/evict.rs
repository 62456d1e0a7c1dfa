//! Replacing stale pods one at a time. Each step follows from the pods alone, so a new leader simply goes on.

use super::{Admission, Attempt, Draft, Write, send::write_failed, tally::Tally};
use crate::{
    ledger::Reload,
    model::{Reason, Status, listed},
};

impl Draft<'_> {
    pub(super) fn evict(&mut self, reload: &Reload, seen: &Tally<'_>) -> Status {
        let facts = self.facts;
        let evicting = |note: &str| Status::new(Reason::Evicting, format!("{note}; {}", seen.outstanding()));
        let mut status = evicting("evicting one pod at a time");
        let since = match facts.attempt {
            Attempt::Succeeded(_) if facts.settings.dry_run => return self.end(None).unwrap_or(status),
            Attempt::InFlight => return status,
            Attempt::Succeeded(evicted) => evicted.at,
            Attempt::Failed { at, retry, error } => {
                // A disruption budget that says "not now" is doing its job.
                status = if error.contains("disruption budget") { evicting(error) } else { write_failed(error) };
                if *retry > facts.now {
                    self.wake_at(*retry);
                    return status;
                }
                *at
            }
            Attempt::Unknown | Attempt::Untried => reload.started,
        };
        let current = |position: usize| since.max(facts.members[position].object.seen.at);
        let Some(tally) = self.tally(|draft, position| draft.recent_pods(position, current(position))) else {
            return status;
        };
        let pods = || tally.stale.iter().map(|(_, pod)| *pod).chain(tally.fresh.iter().copied());
        // Where a workload does not say how many pods it wants, the number at the start stands in.
        let at_start = reload.evicting.unwrap_or_else(|| pods().count());
        self.update_reload(|reload| reload.evicting = Some(at_start));
        let is_short =
            facts.members.iter().any(|member| member.workload.replicas.is_none()) && pods().count() < at_start;
        if is_short || !tally.is_ready() || pods().any(|pod| pod.terminating) || facts.admission == Admission::Watching
        {
            return status;
        }
        // An unready pod goes first, and no ready one while any is left: that costs no availability.
        let Some(&(position, pod)) =
            tally.stale.iter().min_by_key(|(_, pod)| (pod.ready, !pod.controlled, pod.created))
        else {
            return status;
        };
        if !pod.controlled {
            let orphans = listed(tally.stale.iter().filter(|(_, pod)| !pod.controlled).map(|(_, pod)| &pod.name));
            return evicting(&format!("nothing would recreate {orphans}, so replace them yourself"));
        }
        self.out.write = Some(Write::Evict { workload: facts.members[position].object.key.clone(), pod: pod.clone() });
        status
    }
}
