//! Holds that keep a reload out of the way of someone else's release: a deploy by Helm or Argo CD, or an Argo Rollout.

use std::time::Duration;

use jiff::Timestamp;

use super::Wait;
use crate::{
    decide::{context::TargetContext, facts::Deploying, workload::WorkloadState},
    index::Deploy,
    ledger::Change,
    model::{Moment, Reason, later},
    plan::RestartMethod,
};

/// These holds end with an event of another object, so they are looked at again this often. That costs no request.
const POLL: Duration = Duration::from_secs(1);

/// Helm applies a release in one pass, so a spell without a write shows that the pass is over. This is longer than an
/// admission webhook's default timeout.
const QUIET: Duration = Duration::from_secs(12);
/// How long an operator is given to turn its resource's new spec into a new pod template.
const RENDERING: Duration = Duration::from_secs(5);
/// How much a hook can add to the wait. A hook that hangs, or an Application that lies, must not keep pods stale.
const LONGEST_HOOK: Duration = Duration::from_secs(3600);

type Check = fn(TargetContext<'_, '_>, &WorkloadState<'_>, &Change) -> Option<(Reason, String)>;

pub fn wait(context: TargetContext<'_, '_>) -> Option<Wait> {
    let checks: [Check; 4] = [deploying, aborted_with_it, would_retry_a_borrower, lender_reloads];
    let changed = || context.states.iter().filter_map(|state| Some((state, state.entry.change.as_deref()?)));
    let (reason, message) =
        checks.into_iter().find_map(|check| changed().find_map(|(state, change)| check(context, state, change)))?;
    Some(Wait::until(later(context.facts.now, POLL), reason, message))
}

/// The image that understands the new data may be the deploy's next write. But a deploy may also wait for the pods to
/// have that data, so the wait ends as soon as the deploy is past the target.
fn deploying(context: TargetContext<'_, '_>, state: &WorkloadState<'_>, change: &Change) -> Option<(Reason, String)> {
    let deploying = state.member.other_rollouts.deploying.as_ref()?;
    let source = deploying.sources.iter().chain(&deploying.hooks).find(|source| change.causes.contains_key(source))?;
    let (deploy, deploy_wait) = (deploying.deploy, context.facts.settings.deploy_wait);
    if deploy_wait.is_zero() {
        return None;
    }
    let limit = later(waiting_from(deploying, change), deploy_wait);
    let doing = if deploying.is_hook_running { "runs a hook" } else { "is being deployed" };
    let message = format!(
        "{deploy} {doing}, and may bring the template that goes with {source}. The reload waits until {limit:.0} at the latest"
    );
    let end = past_the_target(deploying, state, change).map_or(limit, |past| past.min(limit));
    (end > context.facts.now).then_some((Reason::Deploying, message))
}

/// `--deploy-wait` limits how long a deploy may show nothing, so it counts from the end of a hook that is seen to run.
fn waiting_from(deploying: &Deploying<'_>, change: &Change) -> Timestamp {
    let latest = later(change.first, LONGEST_HOOK);
    if deploying.is_hook_running {
        return latest;
    }
    deploying.writes.hook_before.map_or(change.first, |hook| hook.at.clamp(change.first, latest))
}

/// From when on the deploy has applied the target, or plainly will not touch it. `None` while nothing shows that.
fn past_the_target(deploying: &Deploying<'_>, state: &WorkloadState<'_>, change: &Change) -> Option<Timestamp> {
    let since_the_change = |write: Option<Moment>| write.filter(|write| write.version > change.version);
    let writes = deploying.writes;
    if let Some(write) = since_the_change(writes.target) {
        let has_operator = state.member.plan.has_operator(state.member.object);
        return Some(if has_operator { later(write.at, RENDERING) } else { write.at });
    }
    // Argo CD may wait between its waves for any length of time, and says itself what it has applied.
    if matches!(deploying.deploy, Deploy::ArgoCd(_)) {
        return None;
    }
    if let Some(hook) = since_the_change(writes.hook_after) {
        return Some(hook.at);
    }
    let quiet_after = |write: Option<Moment>| later(write.map_or(change.last, |it| it.at.max(change.last)), QUIET);
    let is_applying =
        since_the_change(writes.any).is_some() || deploying.sources.iter().any(|it| change.causes.contains_key(it));
    if is_applying {
        return Some(quiet_after(writes.any));
    }
    // Only a hook has been written. The next hook may be a Pod, which is not watched, so silence alone shows nothing.
    // Silence has to do after a Job's end, and for pods that are down anyway, which `helm --wait` may be waiting for.
    let has_run_a_hook = since_the_change(writes.hook_before).is_some();
    if !deploying.is_hook_running && (has_run_a_hook || state.member.workload.rollout.has_unavailable_pod) {
        return Some(quiet_after(writes.hook_before));
    }
    None
}

/// The change may be why the release was aborted, and a restart would bring it to the stable pods.
fn aborted_with_it(_: TargetContext<'_, '_>, state: &WorkloadState<'_>, change: &Change) -> Option<(Reason, String)> {
    (state.member.workload.rollout.is_aborted && change.delivery.is_some()).then(|| {
        let rollout = state.member.object.key.short();
        let message = format!(
            "The release of {rollout} that had this change was aborted. Correct the source, or retry the release"
        );
        (Reason::Aborted, message)
    })
}

fn would_retry_a_borrower(
    context: TargetContext<'_, '_>,
    state: &WorkloadState<'_>,
    _: &Change,
) -> Option<(Reason, String)> {
    if !matches!(context.method, RestartMethod::Patch(_) | RestartMethod::Variable(_)) {
        return None;
    }
    let rollout = state.member.other_rollouts.aborted_borrower?.short();
    let message = format!(
        "{rollout} has this template and is aborted. A restart would release it again. Retry or undo that release"
    );
    Some((Reason::Aborted, message))
}

/// The lender's stamp changes this workload's template too, and that rollout then delivers the change.
fn lender_reloads(_: TargetContext<'_, '_>, state: &WorkloadState<'_>, change: &Change) -> Option<(Reason, String)> {
    let (lender, entry) = state.member.other_rollouts.lender?;
    let is_shared = entry.causes().any(|source| change.causes.contains_key(source));
    let is_troubled = entry.reload.as_ref().is_some_and(|reload| reload.trouble.is_some());
    // The lender then waits for this workload.
    let is_later = state.member.plan.steering.stage.is_some_and(|stage| entry.stage > Some(stage));
    (is_shared && !is_troubled && !is_later && !state.member.workload.rollout.is_aborted)
        .then(|| (Reason::Deploying, format!("it has the template of {}, which reloads first", lender.short())))
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn a_reload_keeps_out_of_the_way_of_a_release() {
        #[rustfmt::skip]
        check(&[
            ("a deploy", "is deploying; set db a=2; wait 119", "Deploying: goes with Secret/db"),
            ("it rolls the pods", "is deploying; set db a=2; wait 6; template 2 db; roll; not deploying", "UpToDate"),
            ("it ends without", "is deploying; set db a=2; wait 6; not deploying", "Stamped stamp"),
            ("it hangs", "is deploying; set db a=2; wait 100; set db a=3; wait 20", "Stamped stamp"),
            ("Helm's pass goes on", "is helm; set db a=2; wait 11", "Deploying"),
            ("it has gone quiet", "is helm; set db a=2; wait 12", "Stamped stamp"),
            ("it writes something else", "is helm; set db a=2; wait 11; deploy other; wait 11", "Deploying"),
            ("it has applied the target", "is helm; set db a=2; deploy target", "Stamped stamp"),
            ("that was the upgrade before", "is helm; deploy target; set db a=2", "Deploying"),
            ("its last hooks run", "is helm; set db a=2; deploy after", "Stamped stamp"),
            ("the source is a hook", "is helm; is hook; set db a=2; wait 119", "Deploying"),
            ("and then the pass", "is helm; is hook; set db a=2; wait 50; deploy other; wait 12", "Stamped stamp"),
            ("a migration runs", "is helm; is hook; unready p1; set db a=2; is migrating; wait 119", "Deploying"),
            ("a long migration", "is helm; is hook; set db a=2; is migrating; wait 3000", "Deploying: runs a hook"),
            ("it ends, and the pass is still to come",
                "is helm; is hook; set db a=2; is migrating; wait 3000; deploy before; not migrating; wait 11", "Deploying"),
            ("it never ends", "is helm; is hook; set db a=2; is migrating; wait 3720", "Stamped stamp"),
            ("no wait for it", "--deploy-wait=0s; is helm; is hook; is migrating; set db a=2", "Stamped stamp"),
            ("it has ended", "is helm; is hook; set db a=2; wait 50; deploy before; wait 12", "Stamped stamp"),
            ("the pods are down", "is helm; is hook; unready p1; set db a=2; wait 12", "Stamped stamp"),
            ("no wait", "--deploy-wait=0s; is deploying; set db a=2", "Stamped stamp"),
            ("another's source", "set x a=1; template 1 db x; roll; is deploying; set x a=2", "Stamped stamp"),
            ("its release is aborted", "is deploying; set db a=2; template 2 db; abort; not deploying", "Aborted"),
            ("a change after the abort", "template 2 db; abort; set db a=2", "Stamped stamp"),
            ("a borrower is aborted", "is borrowed; set db a=2", "Aborted: would release it again"),
        ]);
    }
}
