//! Gathers what other objects say of a workload's releases: its deploy, and those that it shares a template with.

use super::deploy_writes::RecentDeploys;
use crate::{
    decide::{Deploying, OtherRollouts},
    index::{Deploy, GitOps, Hook, Index, Object, TemplateAt, Topic},
    ledger::Ledger,
    model::SourceRef,
    plan::{Outcome, Plan, cache::Workloads},
};

pub(super) fn other_rollouts<'a>(
    index: &'a Index,
    deploys: &RecentDeploys,
    workloads: &'a Workloads,
    ledger: &'a Ledger,
    object: &'a Object,
    plan: &'a Plan,
) -> OtherRollouts<'a> {
    let mut others = OtherRollouts { deploying: deploying(index, deploys, object, plan), ..OtherRollouts::default() };
    if let Some(lender) = lender(index, object).filter(|lender| runs_pods(lender)) {
        others.lender = ledger.get(&lender.key).map(|entry| (&lender.key, entry));
    }
    let topic = Topic::Object(object.key.clone());
    let users = workloads.users(&topic).filter_map(|user| index.object(user));
    for borrower in users.filter(|user| lender(index, user).is_some_and(|lender| lender.key == object.key)) {
        if borrower.workload.as_ref().is_some_and(|workload| workload.rollout.is_aborted) {
            others.aborted_borrower = Some(&borrower.key);
        }
        if let Some(Outcome::Planned(plan)) = workloads.get(&borrower.key).map(|resolved| &resolved.outcome)
            && !runs_pods(object)
        {
            others.lent.extend(tracked(plan));
        }
    }
    others
}

fn deploying<'a>(
    index: &'a Index,
    deploys: &RecentDeploys,
    object: &'a Object,
    plan: &'a Plan,
) -> Option<Deploying<'a>> {
    let (target, namespace) = (&plan.target.object, &object.key.namespace);
    let deploy = plan.deploy(index, object)?;
    let syncing = deploy.application().filter(|application| index.may_sync(application, target));
    if syncing.is_none() && !index.is_helm_running(deploy) {
        return None;
    }
    let marked = |mark: &Deploy| -> Vec<&SourceRef> {
        let mark_of = |source: &SourceRef| index.source(&source.within(namespace))?.deploy.as_deref();
        tracked(plan).filter(|source| mark_of(source) == Some(mark)).collect()
    };
    let hooks = match syncing {
        // The commit that changed the HelmRelease may have changed any source, also by way of a SealedSecret or the
        // like. Such a source is written before Helm's pass, just as a hook is.
        Some(application) if application.tool == GitOps::Flux => tracked(plan).collect(),
        _ => marked(&Deploy::HelmHook(Hook::Before)),
    };
    let is_hook_running = match deploy {
        Deploy::ArgoCd(application) => index.syncs(application).any(|sync| sync.is_hook_running),
        Deploy::Helm { .. } | Deploy::HelmHook(_) => !hooks.is_empty() && index.runs_a_hook(namespace),
    };
    let writes = deploys.writes(deploy, target, namespace);
    Some(Deploying { deploy, sources: marked(deploy), hooks, is_hook_running, writes })
}

fn runs_pods(object: &Object) -> bool {
    object.workload.as_ref().is_some_and(|workload| workload.replicas != Some(0))
}

fn tracked(plan: &Plan) -> impl Iterator<Item = &SourceRef> {
    plan.candidates.iter().filter(|candidate| candidate.tracking.is_tracked()).map(|candidate| &candidate.source)
}

fn lender<'a>(index: &'a Index, object: &Object) -> Option<&'a Object> {
    let TemplateAt::Other(key) = &object.workload.as_ref()?.template else { return None };
    index.object(key)
}
