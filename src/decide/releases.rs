//! Holds that keep a reload out of the way of someone else's release: a deploy by Helm or Argo CD, or an Argo Rollout.

use std::time::Duration;

use super::{context::TargetContext, hold::Hold, workload::WorkloadState};
use crate::{
    ledger::Change,
    model::{Reason, later},
    resolve::Means,
};

/// These holds end with an event of another object, so they are looked at again this often. That costs no request.
const POLL: Duration = Duration::from_secs(1);

type Check = fn(TargetContext<'_, '_>, &WorkloadState<'_>, &Change) -> Option<(Reason, String)>;

pub(super) fn hold(context: TargetContext<'_, '_>) -> Option<Hold> {
    let checks: [Check; 4] = [deploying, aborted_with_it, would_retry_a_borrower, lender_reloads];
    let changed = || context.states.iter().filter_map(|state| Some((state, state.entry.change.as_deref()?)));
    let (reason, message) =
        checks.into_iter().find_map(|check| changed().find_map(|(state, change)| check(context, state, change)))?;
    Some(Hold::until(later(context.facts.now, POLL), reason, message))
}

/// The image that understands the new data may be the deploy's next write.
fn deploying(context: TargetContext<'_, '_>, state: &WorkloadState<'_>, change: &Change) -> Option<(Reason, String)> {
    let (deploy, owned) = state.member.releases.deploying.as_ref()?;
    let source = owned.iter().find(|source| change.causes.contains_key(source))?;
    let end = later(change.first, context.facts.settings.deploy_wait);
    let message = format!("{deploy} is being deployed and owns {source}; waiting for it until {end:.0} at the latest");
    (end > context.facts.now).then_some((Reason::Deploying, message))
}

/// The change may be why the release was aborted, and a restart would bring it to the stable pods.
fn aborted_with_it(_: TargetContext<'_, '_>, state: &WorkloadState<'_>, change: &Change) -> Option<(Reason, String)> {
    (state.member.workload.rollout.is_aborted && change.delivery.is_some()).then(|| {
        let rollout = state.member.object.key.short();
        let message =
            format!("the release of {rollout} that had this change was aborted; correct the source, or retry it");
        (Reason::Aborted, message)
    })
}

fn would_retry_a_borrower(
    context: TargetContext<'_, '_>,
    state: &WorkloadState<'_>,
    _: &Change,
) -> Option<(Reason, String)> {
    let is_stamped = matches!(context.means, Means::Patch(_) | Means::Variable(_));
    let rollout = state.member.releases.aborted_borrower.filter(|_| is_stamped)?.short();
    let message = format!(
        "{rollout} has this template and is aborted, so a stamp would release it again; retry or undo that release"
    );
    Some((Reason::Aborted, message))
}

/// The lender's stamp changes this workload's template too, and rule 8 then applies.
fn lender_reloads(_: TargetContext<'_, '_>, state: &WorkloadState<'_>, change: &Change) -> Option<(Reason, String)> {
    let (lender, entry) = state.member.releases.lender?;
    let is_shared = entry.causes().any(|source| change.causes.contains_key(source));
    let is_troubled = entry.reload.as_ref().is_some_and(|reload| reload.trouble.is_some());
    // The lender then waits for this workload.
    let is_later = state.member.plan.policy.stage.is_some_and(|stage| entry.stage > Some(stage));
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
            ("a deploy", "is deploying; set db a=2; wait 119", "Deploying: owns Secret/db"),
            ("it rolls the pods", "is deploying; set db a=2; wait 6; template 2 db; roll; not deploying", "UpToDate"),
            ("it ends without", "is deploying; set db a=2; wait 6; not deploying", "Stamped stamp"),
            ("it hangs", "is deploying; set db a=2; wait 100; set db a=3; wait 20", "Stamped stamp"),
            ("no wait", "--deploy-wait=0s; is deploying; set db a=2", "Stamped stamp"),
            ("another's source", "set x a=1; template 1 db x; roll; is deploying; set x a=2", "Stamped stamp"),
            ("its release is aborted", "is deploying; set db a=2; template 2 db; abort; not deploying", "Aborted"),
            ("a change after the abort", "template 2 db; abort; set db a=2", "Stamped stamp"),
            ("a borrower is aborted", "is borrowed; set db a=2", "Aborted: would release it again"),
        ]);
    }
}
