//! The reasons not to restart anything right now, as an ordered chain of checks.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Admission, Facts, Member, Reading};
use crate::{
    annotation::{self, quoted},
    ledger::Entry,
    model::{Reason, SourceRef, Status, later, listed, show_duration},
    resolve::Means,
};

pub struct Hold {
    pub status: Status,
    /// When it ends, if time alone ends it.
    pub until: Option<Timestamp>,
}

fn held(reason: Reason, message: String) -> Hold {
    Hold { status: Status::new(reason, message), until: None }
}

/// What stops even the next eviction of a reload under way.
pub fn on_any_write(facts: &Facts<'_>) -> Option<Hold> {
    let checks: [fn(&Member<'_>) -> Option<Hold>; 4] = [invalid_annotation, annotated, paused, missing_source];
    checks.into_iter().find_map(|check| facts.members.iter().find_map(check)).or_else(|| revisions_differ(facts))
}

pub fn on_starting(facts: &Facts<'_>) -> Option<Hold> {
    on_any_write(facts).or_else(|| outside_window(facts)).or_else(|| {
        let message = "the strategy is notify, so restart the stale pods yourself";
        (facts.means == Ok(&Means::Notify)).then(|| held(Reason::Notify, message.into()))
    })
}

fn invalid_annotation(member: &Member<'_>) -> Option<Hold> {
    member.plan.policy.unsafe_value.clone().map(|message| held(Reason::InvalidAnnotation, message))
}

fn annotated(member: &Member<'_>) -> Option<Hold> {
    let holder = member.plan.policy.hold.as_ref()?;
    Some(held(Reason::Hold, format!("{} carries {}; remove it to go ahead", holder.short(), annotation::HOLD)))
}

pub fn paused(member: &Member<'_>) -> Option<Hold> {
    let paused = member.plan.paused.as_ref()?;
    Some(held(Reason::Paused, format!("{} is paused; resume it to go ahead", paused.short())))
}

fn missing_source(member: &Member<'_>) -> Option<Hold> {
    let missing = member.sources.iter().find_map(|(candidate, reading)| match reading {
        Reading::Absent if candidate.required => Some(candidate.source.to_string()),
        Reading::Present(content) => {
            let key = candidate.required_keys.iter().find(|key| !content.digests.contains_key(*key))?;
            Some(format!("the key {} of {}", quoted(key), candidate.source))
        }
        _ => None,
    })?;
    Some(held(Reason::MissingSource, format!("new pods could not start without {missing}; create it to go ahead")))
}

fn revisions_differ(facts: &Facts<'_>) -> Option<Hold> {
    let sources = facts.members.iter().flat_map(|member| &member.sources);
    let revisions: BTreeMap<&str, &SourceRef> = sources
        .filter_map(|(candidate, reading)| match reading {
            Reading::Present(content) => Some((content.revision.as_deref()?, &candidate.source)),
            _ => None,
        })
        .collect();
    let each = revisions.iter().map(|(revision, source)| format!("{source} has {}", quoted(revision)));
    (revisions.len() > 1).then(|| {
        held(
            Reason::RevisionMismatch,
            format!("{}; give them the same {} to go ahead", listed(each), annotation::REVISION),
        )
    })
}

fn outside_window(facts: &Facts<'_>) -> Option<Hold> {
    let windows = facts.members.iter().flat_map(|member| &member.plan.policy.windows);
    let opens = windows.map(|window| window.opens(facts.now)).max().filter(|opens| *opens > facts.now)?;
    Some(Hold { until: Some(opens), ..held(Reason::Window, format!("its window is closed until {opens:.0}")) })
}

/// Each reload past the limit doubles the wait before the next, so the last value always lands.
pub fn flapping(facts: &Facts<'_>, entries: &[Entry]) -> Option<Hold> {
    let (limit, window) = (facts.settings.brake_reloads, facts.settings.brake_window);
    let history = entries.iter().map(|entry| &entry.history).max_by_key(|history| history.len())?;
    let excess = history.len().checked_sub(limit).filter(|_| limit > 0)?;
    let until = later(*history.last()?, (window / 20 * (1 << excess.min(5))).min(window));
    let sources = facts.members.iter().flat_map(|member| &member.sources);
    let changed = sources.filter_map(|(candidate, reading)| match reading {
        Reading::Present(content) => Some((&candidate.source, *content)),
        _ => None,
    });
    let culprit = changed.filter(|(source, _)| entries.iter().flat_map(Entry::causes).any(|cause| cause == *source));
    let culprit = culprit.max_by_key(|(_, content)| content.changed.at).map_or_else(
        || "a source keeps changing".into(),
        |(source, content)| {
            format!(
                "{source} keeps changing, last written by {}",
                quoted(content.writer.as_deref().unwrap_or("unknown"))
            )
        },
    );
    let message =
        format!("{} reloads within {}: {culprit}; the next starts at {until:.0}", history.len(), show_duration(window));
    (until > facts.now).then(|| Hold { until: Some(until), ..held(Reason::Flapping, message) })
}

pub fn not_admitted(facts: &Facts<'_>) -> Option<Hold> {
    Some(match &facts.admission {
        Admission::Granted => return None,
        Admission::Watching => held(Reason::Due, "the controller has not taken the next step yet".into()),
        Admission::Queued => {
            let most = facts.settings.max_concurrent_rollouts;
            held(Reason::Queued, format!("waiting for its turn, as at most {most} reloads run at once"))
        }
        Admission::Halted { source, failures } => held(
            Reason::Halted,
            format!(
                "{failures} of the reloads for this change of {source} stalled; correct the source, or annotate it with a new value of {} to go ahead",
                annotation::RELEASE
            ),
        ),
    })
}
