//! Gathers what other objects say of a workload's releases: its deploy, and those that it shares a template with.

use crate::{
    decide::Releases,
    index::{Index, Object, TemplateAt, Topic},
    ledger::Ledger,
    model::SourceRef,
    resolve::{Outcome, Plan},
    resolver::Workloads,
};

pub(super) fn releases<'a>(
    index: &'a Index,
    workloads: &'a Workloads,
    ledger: &'a Ledger,
    object: &'a Object,
    plan: &'a Plan,
) -> Releases<'a> {
    let deploying = plan.deploy(index, object).filter(|deploy| index.is_deploying(deploy)).map(|deploy| {
        let found = |source: &SourceRef| index.source(&source.within(&object.key.namespace));
        let is_owned = |source: &&SourceRef| found(source).and_then(|it| it.deploy.as_deref()) == Some(deploy);
        (deploy, tracked(plan).filter(is_owned).collect())
    });
    let mut releases = Releases { deploying, ..Releases::default() };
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
