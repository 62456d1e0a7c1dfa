//! The waits that a target's own annotations and sources give.

use std::collections::BTreeMap;

use super::{Occasion, Wait};
use crate::{
    config::annotation::{self, KeySet, quoted},
    decide::{
        context::TargetContext,
        facts::{Admission, EarlierStage, Facts, Member, Reading},
        workload::WorkloadState,
    },
    model::{Reason, SourceKind, SourceRef, listed},
    plan::{RestartMethod, describe_hold},
};

pub fn notify(context: TargetContext<'_, '_>) -> Option<Wait> {
    if *context.method != RestartMethod::Notify {
        return None;
    }
    let command = context.restart_command();
    Some(Wait::new(
        Reason::Notify,
        format!("Its strategy is notify, so nothing restarts it. When it suits you, run {command}"),
    ))
}

/// A sync that goes wrong often leaves a Secret with its keys and no values.
pub fn emptied_secret(context: TargetContext<'_, '_>) -> Option<Wait> {
    let is_blank = |state: &WorkloadState<'_>, source: &SourceRef| {
        let is_own_secret = source.kind == SourceKind::Secret && !source.is_foreign();
        is_own_secret && state.member.content(source).is_some_and(|content| content.is_blank)
    };
    let had_values = |state: &WorkloadState<'_>, source: &SourceRef| {
        let mut keys = state.entry.waiting_keys().chain(state.entry.reloading_keys());
        keys.any(|key| key.source == source && key.old.is_some())
    };
    let source = context.states.iter().find_map(|state| {
        let mut blank = state.entry.causes().filter(|source| is_blank(state, source));
        blank.find(|source| had_values(state, source) && context.resumption(source).is_none())
    })?;
    let remedy = context.how_to_resume(source);
    Some(Wait::new(
        Reason::Halted,
        format!("Every value of {source} has become empty. Correct it, or put the old value back. {remedy}"),
    ))
}

pub fn invalid_annotation(member: &Member<'_>) -> Option<Wait> {
    member.plan.steering.unsafe_value.clone().map(|message| Wait::new(Reason::InvalidAnnotation, message))
}

pub fn on_hold(member: &Member<'_>) -> Option<Wait> {
    let steering = &member.plan.steering;
    if let Some(holder) = steering.holds.first() {
        return Some(Wait::new(Reason::Hold, describe_hold(holder, &member.object.key.namespace)));
    }
    let is_awaited = |source: &&SourceRef| member.content(source).is_some_and(|content| member.awaits(source, content));
    let source = steering.shared_holds.iter().find(is_awaited)?;
    Some(Wait::new(Reason::Hold, format!("{source} is on hold in its own namespace. Ask its owners to resume it")))
}

pub fn paused(member: &Member<'_>) -> Option<Wait> {
    let paused = member.plan.paused.as_ref()?;
    Some(Wait::new(Reason::Paused, format!("{} is paused. Unpause it to go ahead", paused.short())))
}

pub fn missing_source(member: &Member<'_>) -> Option<Wait> {
    let missing = member.sources.iter().find_map(|(candidate, reading)| match reading {
        Reading::Absent(_) if candidate.required && !member.synced.contains(&&candidate.source) => {
            Some(candidate.source.to_string())
        }
        Reading::Present(content, _) => {
            let key = candidate.required_keys.iter().find(|key| content.data_version.digests.get(key).is_none())?;
            Some(format!("the key {} of {}", quoted(key), candidate.source))
        }
        _ => None,
    })?;
    Some(Wait::new(Reason::MissingSource, format!("New pods could not start without {missing}. Create it to go ahead")))
}

pub fn revisions_differ(facts: &Facts<'_>) -> Option<Wait> {
    let sources = facts.members.iter().flat_map(|member| &member.sources);
    let revisions: BTreeMap<&str, &SourceRef> = sources
        .filter(|(candidate, _)| candidate.tracking.is_tracked() && !candidate.is_only_earlier(&KeySet::all()))
        .filter(|(candidate, _)| !candidate.source.is_foreign())
        .filter_map(|(candidate, reading)| Some((reading.content()?.revision.as_deref()?, &candidate.source)))
        .collect();
    let each = revisions.iter().map(|(revision, source)| format!("{source} has {}", quoted(revision)));
    (revisions.len() > 1).then(|| {
        Wait::new(
            Reason::RevisionMismatch,
            format!("{}. Give them the same {} to go ahead", listed(each), annotation::REVISION),
        )
    })
}

pub fn earlier_stage(facts: &Facts<'_>) -> Option<Wait> {
    let EarlierStage { stage, target, source, reason, .. } = facts.earlier_stage.as_ref()?;
    let trouble =
        reason.filter(|it| it.is_trouble()).map(|it| format!(", but is {} ({it})", it.state())).unwrap_or_default();
    let target = target.as_ref().map_or_else(|| "a target in another namespace".into(), |target| target.short());
    Some(Wait::new(Reason::Stage, format!("{target} of stage {stage} has to reload for {source} first{trouble}")))
}

pub fn outside_window(facts: &Facts<'_>) -> Option<Wait> {
    let windows = facts.members.iter().flat_map(|member| &member.plan.steering.windows);
    let opens = windows.map(|window| window.opens(facts.now)).max().filter(|opens| *opens > facts.now)?;
    Some(Wait::until(opens, Reason::Window, format!("its window is closed until {opens:.0}")))
}

pub fn queued(facts: &Facts<'_>) -> Wait {
    let most = facts.settings.max_concurrent_rollouts;
    Wait::new(Reason::Queued, format!("waiting for its turn, as at most {most} reloads run at once")).wanting_a_slot()
}

/// The cap of `--max-concurrent-rollouts`.
pub fn slot(facts: &Facts<'_>, occasion: Occasion<'_>) -> Option<Wait> {
    match (occasion, facts.admission) {
        (Occasion::Start, Admission::Undecided) => {
            Some(Wait::new(Reason::Due, "the controller has not taken the next step yet".into()))
        }
        (Occasion::Start, Admission::Granted) if facts.has_had_its_turn => Some(queued(facts)),
        (Occasion::Start | Occasion::Stamp(_), Admission::Queued) => Some(queued(facts)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn holds_keep_a_change_until_they_end() {
        #[rustfmt::skip]
        check(&[
            ("a hold", "annotate ~/hold=true; set db a=2; set db a=3", "Hold: Deployment/web"),
            ("lifted", "annotate ~/hold=true; set db a=2; set db a=3; annotate ~/hold=false", "Stamped stamp"),
            ("the pods are replaced behind it", "annotate ~/hold=true; set db a=2; roll; wait 2", "UpToDate"),
            ("a hold on the source", "mark db ~/hold=true; set db a=2", "Hold: resume -n shop secret/db"),
            ("it is lifted", "mark db ~/hold=true; set db a=2; mark db ~/hold", "Stamped stamp"),
            ("on another source", "set x a=1; template 1 db x; roll; mark x ~/hold=true; set db a=2", "Hold: Secret/x"),
            ("on one that is not tracked", "set x a=1; mark x ~/hold=true; set db a=2", "Stamped stamp"),
            ("a mistyped one", "mark db ~/hold=yes; set db a=2", "InvalidAnnotation: Secret/db"),
            ("an invalid stage", "annotate ~/stage=first; set db a=2", "InvalidAnnotation: whole number"),
            ("a window", "annotate ~/window=22:00-23:00; set db a=2", "Window: T22:00:00Z"),
            ("it opens", "annotate ~/window=22:00-23:00; set db a=2; wait 29600", "Stamped stamp"),
            ("a pause", r#"spec {"paused":true}; set db a=2"#, "Paused"),
            ("a missing source", "set x a=1; template 1 db x; roll; delete x; set db a=2", "MissingSource: Secret/x"),
            ("a missing key", "template 1 db/a; roll; set db a", "MissingSource: the key"),
            ("two revisions",
                "set x a=1; template 1 db x; roll; mark x ~/revision=1; mark db ~/revision=2; set db a=2",
                "RevisionMismatch"),
            ("an emptied Secret", "set db a=; set db b=", "Halted stamp: has become empty"),
            ("even for pods that are down", "--delay=1s; unready p1; unready p2; set db a=; set db b; wait 1", "Halted"),
            ("and resumed", "--delay=1s; set db a=; set db b=; wait 1; mark db ~/release=1", "Stamped stamp"),
            ("notify", "annotate ~/strategy=notify; set db a=2", "Notify"),
            ("the cap", "is queued; set db a=2", "Queued"),
            ("its turn is over", "set db a=2; is overstaying; set db a=3", "Queued stamp"),
        ]);
    }
}
