//! What every phase is given: the facts, and the members as the evidence has left them.

use jiff::Timestamp;
use serde_json::Value;

use super::{decision::Actions, facts::Facts, target_pods::TargetPods, workload::WorkloadState};
use crate::{
    index::TemplateAt,
    ledger::{ChangedSource, Reload},
    model::{Digest, SourceRef, later, listed},
    plan::RestartMethod,
};

#[derive(Clone, Copy)]
pub(super) struct TargetContext<'s, 'a> {
    pub facts: &'a Facts<'a>,
    pub method: &'a RestartMethod,
    pub states: &'s [WorkloadState<'a>],
}

/// How a person has let a change go, with the source's `release` annotation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resumption {
    ForAll,
    ByName,
}

impl<'s, 'a> TargetContext<'s, 'a> {
    /// The reload as the entries have it. While its phases run, that is as the last decision left it.
    pub fn reload(self) -> Option<&'s Reload> {
        self.states.iter().find_map(|state| state.entry.reload.as_deref())
    }

    /// The annotation counts if its text is newer than the source's change. `for=KIND/NAME,…` at its end narrows it.
    pub fn resumption(self, source: &SourceRef) -> Option<Resumption> {
        let text = self.states.iter().find_map(|state| {
            let text = state.member.content(source)?.release.as_deref().filter(|text| !text.is_empty())?;
            (state.latest_transition(source)?.release? != Digest::of(text)).then_some(text)
        })?;
        let Some((_, names)) = text.split_once("for=") else { return Some(Resumption::ForAll) };
        let own = self.facts.key.object.typed();
        names.split(',').any(|name| name.trim().eq_ignore_ascii_case(&own)).then_some(Resumption::ByName)
    }

    pub fn resume_target(self) -> String {
        command("resume", self.facts, &self.facts.key.object.short())
    }

    pub fn restart_command(self) -> String {
        command("restart", self.facts, &self.facts.key.object.short())
    }

    pub fn how_to_resume(self, source: &SourceRef) -> String {
        if source.is_foreign() {
            return "If the value is good, annotate this target with operator-reloader.io/canary: \"false\"".into();
        }
        let (all, one) = (command("resume", self.facts, &source.to_string()), self.resume_target());
        format!(
            "If the value is good, run {all}. To let only this target go, such as a server that needs it first, run {one}"
        )
    }

    /// The pods as they were last listed.
    pub fn listed(self) -> Option<TargetPods<'a>> {
        TargetPods::of(self.states, WorkloadState::is_suspect_of_reload)
    }

    /// The pods as they were last seen. It also has them watched.
    pub fn followed(self, actions: &mut Actions) -> Option<TargetPods<'a>> {
        for state in self.states {
            state.watch_pods(actions);
        }
        let pods = self.listed()?;
        pods.look_again(self.states, actions);
        Some(pods)
    }

    /// The pods, if their lists are good enough to act on. Asks for all that are not at once.
    pub fn current(self, since: Timestamp, actions: &mut Actions) -> Option<TargetPods<'a>> {
        let lacking =
            self.states.iter().filter(|state| state.current_pods(since, self.facts.now, actions).is_none()).count();
        if lacking == 0 { self.listed() } else { None }
    }

    /// Keeps the list of pods fresh through a long wait, since people will want to know which are still stale.
    pub fn follow_events(self, actions: &mut Actions) {
        for state in self.states {
            state.follow_events(actions);
        }
    }

    pub fn deadline(self, since: Timestamp) -> Timestamp {
        later(since, self.facts.settings.rollout_timeout)
    }

    pub fn holds_stamp(self, reload: &Reload) -> bool {
        match (self.method, self.facts.target.workload.as_ref().map(|workload| &workload.template)) {
            (RestartMethod::Patch(site), _) => site.current() == Some(&reload.stamp),
            (RestartMethod::Variable(_), Some(TemplateAt::Own(template))) => {
                template.variables.iter().any(|value| reload.stamp == **value)
            }
            _ => false,
        }
    }

    /// Whether the target has the reload's stamp, or one that a restart by hand has written over it.
    pub fn keeps_stamp(self, reload: &Reload) -> bool {
        self.holds_stamp(reload) || matches!(self.method, RestartMethod::Patch(site) if site.holds(&reload.stamp))
    }

    /// Whether the rollout of an earlier stamp may be under way.
    pub fn may_be_rolling(self) -> bool {
        let is_unstamped = matches!(self.method, RestartMethod::Patch(site) if site.current().is_none());
        !is_unstamped && self.facts.members.iter().any(|member| !member.workload.rollout.may_be_done())
    }

    pub fn new_stamp(self) -> Value {
        let random = format!("{:032x}", self.facts.random);
        match self.method {
            RestartMethod::Patch(site) => site.next_value(&random, self.facts.now),
            _ => random.into(),
        }
    }
}

/// One of our commands for one object of the target's namespace, in backticks.
pub(super) fn command(verb: &str, facts: &Facts<'_>, object: &str) -> String {
    format!("`operator-reloader {verb} -n {} {}`", facts.members[0].object.key.namespace, object.to_lowercase())
}

pub(super) fn changed(reload: &Reload) -> String {
    what_changed(reload.causes.keys(), reload.summary.sources.iter())
}

/// Such as `Secret/db changed (key password, written by "helm")`. The text never holds a value.
pub(super) fn what_changed<'a>(
    sources: impl ExactSizeIterator<Item = &'a SourceRef>,
    summaries: impl IntoIterator<Item = &'a ChangedSource>,
) -> String {
    let mut parts = Vec::new();
    for summary in summaries {
        match summary.details() {
            // An Event's note has room for the details of two sources.
            details if details.is_empty() || parts.len() == 2 => {}
            details if sources.len() > 1 => parts.push(format!("{}: {details}", summary.source)),
            details => parts.push(details),
        }
    }
    let names = listed(sources);
    if parts.is_empty() { format!("{names} changed") } else { format!("{names} changed ({})", parts.join("; ")) }
}
