//! Gathers what other objects say of a workload's releases: its deploy, and those that it shares a template with.

use super::deploy_writes::RecentDeploys;
use crate::{
    decide::{Deploying, Releases},
    index::{Deploy, Hook, Index, Object, TemplateAt, Topic},
    ledger::Ledger,
    model::SourceRef,
    resolve::{Outcome, Plan},
    resolver::Workloads,
};

pub(super) fn releases<'a>(
    index: &'a Index,
    deploys: &RecentDeploys,
    workloads: &'a Workloads,
    ledger: &'a Ledger,
    object: &'a Object,
    plan: &'a Plan,
) -> Releases<'a> {
    let mut releases = Releases { deploying: deploying(index, deploys, object, plan), ..Releases::default() };
    if let Some(lender) = lender(index, object).filter(|lender| runs_pods(lender)) {
        releases.lender = ledger.get(&lender.key).map(|entry| (&lender.key, entry));
    }
    let topic = Topic::Object(object.key.clone());
    let users = workloads.users(&topic).filter_map(|user| index.object(user));
    for borrower in users.filter(|user| lender(index, user).is_some_and(|lender| lender.key == object.key)) {
        if borrower.workload.as_ref().is_some_and(|workload| workload.rollout.is_aborted) {
            releases.aborted_borrower = Some(&borrower.key);
        }
        if let Some(Outcome::Planned(plan)) = workloads.get(&borrower.key).map(|resolved| &resolved.outcome)
            && !runs_pods(object)
        {
            releases.lent.extend(tracked(plan));
        }
    }
    releases
}

fn deploying<'a>(
    index: &'a Index,
    deploys: &RecentDeploys,
    object: &'a Object,
    plan: &'a Plan,
) -> Option<Deploying<'a>> {
    let (target, namespace) = (&plan.target.object, &object.key.namespace);
    let deploy = plan.deploy(index, object).filter(|deploy| index.is_deploying(deploy, target))?;
    let marked = |mark: &Deploy| -> Vec<&SourceRef> {
        let mark_of = |source: &SourceRef| index.source(&source.within(namespace))?.deploy.as_deref();
        tracked(plan).filter(|source| mark_of(source) == Some(mark)).collect()
    };
    let hooks = marked(&Deploy::HelmHook(Hook::Before));
    Some(Deploying {
        deploy,
        sources: marked(deploy),
        is_hook_running: !hooks.is_empty() && index.runs_a_hook(namespace),
        hooks,
        writes: deploys.writes(deploy, target, namespace),
    })
}

fn runs_pods(object: &Object) -> bool {
    object.workload.as_ref().is_some_and(|workload| workload.replicas != Some(0))
}

fn tracked(plan: &Plan) -> impl Iterator<Item = &SourceRef> {
    plan.candidates.iter().filter(|candidate| candidate.verdict.is_tracked()).map(|candidate| &candidate.source)
}

fn lender<'a>(index: &'a Index, object: &Object) -> Option<&'a Object> {
    let TemplateAt::Other(key) = &object.workload.as_ref()?.template else { return None };
    index.object(key)
}
