//! Slows the reloads of a source that keeps changing. Each wait ends, so its last value lands, unless the
//! operator is seen to write it in answer to each rollout.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Wait;
use crate::{
    config::annotation::quoted,
    decide::{context::TargetContext, facts::Member, workload::WorkloadState},
    evidence::{HeldUntil, SelfWriteLoop},
    ledger::Entry,
    model::{Reason, SourceRef, later, show_duration},
    plan::Tracking,
};

/// The most sources that are remembered of one reload. More would not tell which of them keeps changing.
const MOST_SOURCES: usize = 8;

pub fn wait(context: TargetContext<'_, '_>) -> Option<Wait> {
    if context.facts.settings.brake_reloads == 0 {
        return None;
    }
    let (until, why) = [self_made(context), too_frequent(context)].into_iter().flatten().max()?;
    match until {
        HeldUntil::Time(end) if end <= context.facts.now => None,
        HeldUntil::Time(end) => {
            let message = format!("{why}. Stop that writer, or exclude the source. The next reload starts at {end:.0}");
            Some(Wait::until(end, Reason::Flapping, message))
        }
        HeldUntil::FurtherNotice => {
            let message = format!("{why}. Its operator does that, so exclude the source, or map the owner");
            Some(Wait::new(Reason::Flapping, message))
        }
    }
}

/// Counts a reload towards the brake. Call it before the entry's change becomes the reload.
pub fn count(entry: &mut Entry, member: &Member<'_>, now: Timestamp) {
    let causes = entry.change.iter().flat_map(|change| change.causes.keys());
    let sources: Vec<SourceRef> = causes.take(MOST_SOURCES).cloned().collect();
    let owned = member.sources.iter().filter(|(candidate, _)| candidate.tracking == Tracking::Owned);
    for source in sources.iter().chain(owned.map(|(candidate, _)| &candidate.source).take(MOST_SOURCES)) {
        entry.self_writes.insert(source.clone(), SelfWriteLoop::of_reload(entry.self_writes.get(source).copied()));
    }
    entry.recent_starts.push((now, sources));
}

/// Holds a source that the pods seem to write themselves. A change of any other source goes ahead, and takes these along.
fn self_made(context: TargetContext<'_, '_>) -> Option<(HeldUntil, String)> {
    let waits = context.states.iter().flat_map(|state| {
        state.causes().map(move |(source, _)| {
            let (self_write, change) = (state.entry.self_writes.get(source)?, state.entry.change.as_ref()?);
            let first_wait = context.facts.settings.brake_window / 20;
            let until = match state.member.source(source)?.0.tracking {
                Tracking::Owned if self_write.lag.is_none() => {
                    self_write.operators_until(change.first, change.last, &state.member.workload.rollout, first_wait)?
                }
                _ => HeldUntil::Time(later(change.first, self_write.wait(first_wait)?)),
            };
            Some((until, self_write.count, source))
        })
    });
    let (until, count, source) = waits.min()??;
    let culprit = culprit(context.states, source);
    let reloads = if count == 1 { "a reload was".into() } else { format!("{count} reloads in a row were") };
    Some((until, format!("{reloads} followed by a change as the new pods started: {culprit}")))
}

/// Each reload past the limit doubles the wait before the next.
fn too_frequent(context: TargetContext<'_, '_>) -> Option<(HeldUntil, String)> {
    let (limit, window) = (context.facts.settings.brake_reloads, context.facts.settings.brake_window);
    let history = context.states.iter().map(|state| &state.entry.recent_starts).max_by_key(|history| history.len())?;
    let excess = history.len().checked_sub(limit)?;
    let until = later(history.last()?.0, (window / 20 * (1 << excess.min(5))).min(window));
    let past = context.states.iter().flat_map(|state| &state.entry.recent_starts).flat_map(|(_, sources)| sources);
    let mut counts: BTreeMap<&SourceRef, usize> = BTreeMap::new();
    for source in past.chain(context.states.iter().flat_map(WorkloadState::causes).map(|(source, _)| source)) {
        *counts.entry(source).or_default() += 1;
    }
    let culprit = culprit(context.states, counts.into_iter().max_by_key(|(_, count)| *count)?.0);
    Some((HeldUntil::Time(until), format!("{} reloads within {}: {culprit}", history.len(), show_duration(window))))
}

fn culprit(states: &[WorkloadState<'_>], source: &SourceRef) -> String {
    let writer = states.iter().find_map(|state| state.member.content(source)?.last_writer());
    // Who writes a shared source is not a tenant's to know.
    let writer = if source.is_foreign() { None } else { writer };
    format!("{source} keeps changing, last written by {}", quoted(writer.unwrap_or("unknown")))
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    /// So many reloads for `db`, each this many seconds before the next step.
    fn after(reloads: usize, seconds: u32, steps: &str) -> String {
        let reloads: String = (0..reloads).map(|value| format!("set db a=v{value}; roll; wait {seconds}; ")).collect();
        format!("set x a=1; template 1 db x; roll; {reloads}{steps}")
    }

    #[test]
    fn pods_that_write_their_own_source_are_held_for_longer_each_time() {
        let held = |stamps: usize, text: &str| format!("Flapping{}: {text}", " stamp".repeat(stamps));
        let rolling = |stamps: usize| format!("Stamped{}", " stamp".repeat(stamps));
        #[rustfmt::skip]
        check(&[
            ("three are let through", &after(2, 1, "set db a=2"), &rolling(3)),
            ("the fourth is held", &after(3, 1, "set db a=2; wait 29"), &held(3, "Secret/db keeps changing")),
            ("but lands", &after(3, 1, "set db a=2; wait 30"), &rolling(4)),
            ("the fifth waits twice as long", &after(3, 1, "set db a=2; wait 30; roll; set db a=3; wait 59"), &held(4, "4 ")),
            ("so are later ones that keep step", &after(3, 35, "set db a=2"), &held(3, "3 reloads in a row")),
            ("for ever longer", &after(3, 35, "set db a=2; wait 30; roll; wait 35; set db a=3; wait 59"), &held(4, "4 ")),
            ("but not those that do not", &after(3, 35, "wait 60; set db a=2"), &rolling(4)),
            ("nor a writer with a rhythm of its own",
                &after(3, 100, "set db a=2; wait 30; roll; wait 70; set db a=3"), &rolling(5)),
            ("nor are they while a pod stays unready",
                "unready p1; set db a=2; wait 3600; set db a=3; wait 3600; set db a=4; wait 3600; set db a=5",
                &rolling(4)),
            ("another source goes ahead", &after(3, 1, "set db a=2; set x a=2"), &rolling(4)),
            ("the brake is off", &after(3, 1, "--brake-reloads=0; set db a=2"), &rolling(4)),
            ("too many in the window", &after(5, 610, "--brake-window=4h; set x a=2"), &held(5, "Secret/db keeps changing")),
        ]);
    }
}
