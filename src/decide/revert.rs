//! A stamp that was removed while stale pods were left (rule 13).

use jiff::Timestamp;

use super::{Admission, Draft, Step, send::stamping, tally::Tally};
use crate::{
    annotation::{self, quoted},
    ledger::Reload,
    model::{Moment, Reason, Status},
    resolve::Means,
    settings::OnRevert,
};

impl Draft<'_> {
    /// Whoever removed the stamp also changed the template, so that rollout gets its chance first.
    pub(super) fn reverted(
        &mut self,
        means: &Means,
        reload: &Reload,
        tally: &Tally<'_>,
        deadline: Timestamp,
    ) -> Status {
        let facts = self.facts;
        let is_rolling = facts.members.iter().any(|member| member.workload.rolling) && facts.now < deadline;
        let since = |position: usize| facts.members[position].object.seen.at.max(facts.target.seen.at);
        let is_current = self.tally(|draft, position| draft.pods_since(position, since(position))).is_some();
        let was_reported = reload.trouble == Some(Reason::StampRemoved);
        if !was_reported && (is_rolling || !is_current || facts.admission == Admission::Watching) {
            if facts.now < deadline {
                self.wake_at(deadline);
            }
            return Status::new(
                reload.trouble.unwrap_or(Reason::Stamped),
                format!("the stamp was removed; {}", tally.outstanding()),
            );
        }
        if !reload.repeated {
            let stamp = self.new_stamp(means);
            self.update_reload(|reload| {
                (reload.stamp, reload.started, reload.repeated) = (stamp.clone(), facts.now, true);
                (reload.written, reload.trouble) = (None, None);
            });
            return stamping(reload);
        }
        let evicts = facts.settings.on_revert == OnRevert::Evict;
        let status =
            Status::new(Reason::StampRemoved, format!("{}; stale pods: {}", self.blame(evicts), tally.stale_names()));
        self.trouble(Step::Reverted, &status);
        if evicts {
            let (count, now) = (tally.stale.len() + tally.fresh.len(), Moment { at: facts.now, version: 0 });
            self.update_reload(|reload| {
                (reload.evicting, reload.written, reload.trouble) = (Some(count), Some(now), None)
            });
            self.wake_at(facts.now);
        }
        status
    }

    fn blame(&self, evicts: bool) -> String {
        let by = self
            .facts
            .target
            .writer
            .as_deref()
            .map(|writer| format!(", last by {}", quoted(writer)))
            .unwrap_or_default();
        let evict = format!("set {}: evict", annotation::STRATEGY);
        let remedy = match self.facts.members.iter().find_map(|member| member.plan.unmapped_owner.as_ref()) {
            _ if evicts => "evicting instead".into(),
            Some(owner) => format!(
                "its owner {} has no mapping: add the one from `operator-reloader mappings suggest {}` to --mappings-dir, or {evict}",
                owner.short(),
                owner.kind
            ),
            None => format!("have that tool ignore {}, or {evict}", self.facts.settings.stamp_key),
        };
        format!("the stamp was removed twice{by}; {remedy}")
    }
}
