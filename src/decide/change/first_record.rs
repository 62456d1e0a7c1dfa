//! What it means when a tracked source has no digests in a workload's entry. This is the one place that asks whether
//! a source, or a whole workload, is new.

use crate::{
    config::annotation::SourcePattern,
    decide::facts::Member,
    evidence::{Before, LastWrite},
    index::Content,
    model::SourceRef,
    plan::{CandidateSource, Tracking},
};

/// | The entry | The source | Case |
/// |---|---|---|
/// | Tracks a pattern that matches it | Has no record | `Created` |
/// | Exists | Has no record, though the template refers to it | `NewReference` |
/// | Exists | Is known by name, or only an annotation or the pods name it | `Unseen` |
/// | Is missing: a first install, a new workload or opt-in, a lost ledger | Any | `Unseen` |
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstRecord {
    /// The pattern would have found it, had it existed. So it is new, and that is a change.
    Created,
    /// The template did not refer to it when the entry was stored. That is more than a date, so a write that pods of
    /// the new template may have missed reloads them.
    NewReference,
    /// Nothing is known of its past, so nothing restarts. Its dates may still raise a doubt.
    Unseen,
}

impl FirstRecord {
    pub fn of(member: &Member<'_>, candidate: &CandidateSource) -> Self {
        let source = &candidate.source;
        let Some(entry) = member.entry.filter(|entry| entry.record(source).is_none()) else { return Self::Unseen };
        let was_tracked = |pattern: &SourcePattern| {
            entry.patterns.iter().any(|id| id.kind == source.kind && *id.name == *pattern.text())
        };
        // Every source that a template refers to gets a record, if only by name.
        let is_in_template = member.template.iter().any(|used| used.source == *source);
        if patterns_of(member, source).any(was_tracked) {
            Self::Created
        } else if is_in_template && !entry.has_gaps && !member.workload.has_bare_pods() {
            Self::NewReference
        } else {
            Self::Unseen
        }
    }
}

/// The items of the `reload` annotations that match a source of the workload's own namespace.
fn patterns_of<'a>(member: &'a Member<'_>, source: &'a SourceRef) -> impl Iterator<Item = &'a SourcePattern> {
    let opt_ins = member.plan.opt_ins.iter().filter(|opt_in| opt_in.kind == source.kind && !source.is_foreign());
    opt_ins.flat_map(|opt_in| &opt_in.names).filter(|pattern| pattern.matches(&source.name))
}

/// The write to hold against the next list of pods, where no digest tells its effect. `keys` are those that count.
pub fn last_write(
    member: &Member<'_>,
    candidate: &CandidateSource,
    content: &Content,
    keys: &[&str],
) -> Option<LastWrite> {
    if keys.is_empty() || !member.workload.may_have_pods() {
        return None;
    }
    let date = content.date_of(keys).unwrap_or(content.data_version.created);
    Some(LastWrite {
        date,
        seen: Before::default(),
        version: if content.touched == Some(date) { content.changed } else { 0 },
        is_creation: candidate.required && date <= content.data_version.created,
        is_for_every_pod: candidate.tracking == Tracking::Named,
    })
}
