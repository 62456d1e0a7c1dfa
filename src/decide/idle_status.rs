//! The status of a target that has no change and no reload. It is `Current` only if nothing raises a doubt.

use std::collections::BTreeSet;

use super::{
    context::command,
    decision::Actions,
    facts::{Facts, Member, PodInspection, Reading},
    workload::WorkloadState,
};
use crate::{
    evidence::Unverified,
    index::Pod,
    ledger::{Data, Record},
    model::{Reason, SourceRef, Status, listed},
    plan::Tracking,
};

const EMPTY_THE_NODES: &str =
    "give the source a new name. Or stop all such pods there at once: scale to zero, or drain the node";

pub(super) fn status(
    facts: &Facts<'_>,
    states: &[WorkloadState<'_>],
    inspection: Option<PodInspection>,
    actions: &Actions,
) -> Status {
    let awaits_pods = |state: &WorkloadState<'_>| {
        let is_in_doubt = !state.entry.unverified.is_empty() || state.entry.cached().any(Record::has_outdated_cache);
        is_in_doubt && state.pods.is_none()
    };
    if let Some(status) = facts.members.iter().find_map(|member| unreadable(member).or_else(|| undecidable(member))) {
        status
    } else if let Some(status) = lost(states).or_else(|| outdated_cache(states)) {
        status
    } else if inspection.is_none() || !actions.to_resolve.is_empty() || states.iter().any(awaits_pods) {
        pods_unreadable(facts, actions).unwrap_or_else(|| Status::new(Reason::Due, "asking the pods"))
    } else if states.iter().any(|state| state.helm.is_awaited) {
        Status::new(Reason::Due, "reading the Helm release's history")
    } else {
        let doubt = stale_by_helm(facts, states).or_else(|| unseen_cache(states)).or_else(|| unverified(facts, states));
        doubt.unwrap_or_else(Status::current)
    }
}

/// The write that withdrew a shared source may have changed it too. A deletion gets the same words, so that a tenant
/// cannot tell whether it still exists.
fn lost(states: &[WorkloadState<'_>]) -> Option<Status> {
    let sources: BTreeSet<&SourceRef> = states.iter().flat_map(|state| &state.entry.lost).collect();
    let message = format!(
        "{} is gone or no longer shared with this namespace, so the pods may hold its old data. Ask its owner to restore \
         operator-reloader.io/shared-with, or take it out of the reload annotation",
        listed(&sources)
    );
    (!sources.is_empty()).then(|| Status::new(Reason::SourceUnreadable, message))
}

/// An install restarts nothing, so pods that were stale before it are only reported.
fn stale_by_helm(facts: &Facts<'_>, states: &[WorkloadState<'_>]) -> Option<Status> {
    let sources: BTreeSet<_> = states.iter().flat_map(|state| &state.helm.stale).map(|(_, source)| source).collect();
    let message = format!(
        "Helm's history shows that pods started with an earlier {}. That was before the controller tracked it, so \
         nothing restarts them. Run `operator-reloader restart {} -n {}`",
        listed(&sources),
        facts.key.object.typed(),
        facts.members.first()?.object.key.namespace
    );
    (!sources.is_empty()).then(|| Status::new(Reason::Notify, message))
}

/// The status of a workload that has an unreadable source, which cannot be vouched for.
fn unreadable(member: &Member<'_>) -> Option<Status> {
    member.sources.iter().find_map(|(candidate, reading)| {
        let cause = match reading {
            _ if candidate.tracking == Tracking::OutOfScope => candidate.tracking.to_string(),
            Reading::Unreadable(error, _) if candidate.tracking.is_tracked() => (*error).to_owned(),
            _ => return None,
        };
        Some(Status::new(Reason::SourceUnreadable, format!("cannot read {}: {cause}", candidate.source)))
    })
}

/// While a policy cannot be read, the records stand still. One that is not seen to hold may hide a change, and so
/// may a source that gets none.
fn undecidable(member: &Member<'_>) -> Option<Status> {
    let steering = &member.plan.steering;
    let still_holds = |record: &Record| match (&record.data, member.source(&record.source)) {
        (Data::Unread, _) | (_, Some((_, Reading::Absent(_)))) => true,
        (_, Some((_, Reading::Present(content, _)))) => record.holds(&content.data_version),
        _ => false,
    };
    if !steering.is_provisional {
        return None;
    }
    let gap = steering.unsafe_value.as_ref()?;
    let entry = member.entry?;
    let mut present =
        member.sources.iter().filter(|(it, reading)| it.tracking.is_tracked() && reading.content().is_some());
    let is_decided = entry.records.iter().all(still_holds) && present.all(|(it, _)| entry.record(&it.source).is_some());
    (!is_decided).then(|| Status::new(Reason::InvalidAnnotation, gap))
}

/// New pods on a node with an old copy of a source are never replaced, since their successors would get it too.
pub(super) fn outdated_cache(states: &[WorkloadState<'_>]) -> Option<Status> {
    let (sources, nodes) = sources_and_nodes(states, |state, pod| state.outdated_by_cache(pod).collect())?;
    let message = format!(
        "{sources} was immutable and has been recreated. The kubelet on {nodes} serves the old data while any pod there \
         uses it. To end that, {EMPTY_THE_NODES}"
    );
    Some(Status::new(Reason::NodeCache, message))
}

/// A restart would not settle this doubt, so it is not advised.
fn unseen_cache(states: &[WorkloadState<'_>]) -> Option<Status> {
    let (sources, nodes) = sources_and_nodes(states, |state, pod| state.unverified_by_cache(pod).collect())?;
    let message = format!(
        "{sources} is immutable, and was recreated while no controller watched. The kubelet on {nodes} may serve \
         its earlier data. To be sure, {EMPTY_THE_NODES}"
    );
    Some(Status::new(Reason::Unverified, message))
}

/// Lists the sources that `of_pod` gives, and the nodes of those pods. `None` if it gives none.
fn sources_and_nodes<'s, 'a>(
    states: &'s [WorkloadState<'a>],
    of_pod: impl Fn(&'s WorkloadState<'a>, &'a Pod) -> Vec<&'s SourceRef>,
) -> Option<(String, String)> {
    let (mut sources, mut nodes): (BTreeSet<&SourceRef>, BTreeSet<&str>) = Default::default();
    for state in states {
        for pod in state.listed_pods() {
            for source in of_pod(state, pod) {
                sources.insert(source);
                nodes.extend(pod.node.as_deref());
            }
        }
    }
    (!nodes.is_empty()).then(|| (listed(sources), listed(nodes)))
}

fn unverified(facts: &Facts<'_>, states: &[WorkloadState<'_>]) -> Option<Status> {
    let doubts = states.iter().flat_map(|state| &state.entry.unverified);
    let sources: BTreeSet<&SourceRef> =
        doubts.filter(|(_, pods)| matches!(pods, Unverified::Listed(_))).map(|(source, _)| source).collect();
    let [restart, accept] = ["restart", "accept"].map(|verb| command(verb, facts, &facts.key.object.short()));
    let message = format!(
        "Its pods may hold old data. They started before the last write of {}, which no controller saw. \
         To be sure, run {restart}. If you know that the data did not change, run {accept}",
        listed(&sources)
    );
    (!sources.is_empty()).then(|| Status::new(Reason::Unverified, message))
}

/// Why the lists that this decision has asked for do not come.
pub fn pods_unreadable(facts: &Facts<'_>, actions: &Actions) -> Option<Status> {
    let error =
        actions.listings.keys().chain(&actions.followed).find_map(|position| facts.members[*position].pods_error)?;
    Some(Status::new(Reason::PodsUnreadable, format!("cannot list its pods: {error}")))
}

#[cfg(test)]
mod tests {
    use crate::decide::story::check;

    #[test]
    fn dates_alone_raise_a_doubt_and_restart_nothing() {
        #[rustfmt::skip]
        check(&[
            ("installed over stale pods", "is down; set db a=2; forget; not down", "Unverified: restart -n shop deployment/web"),
            ("they have been replaced", "is down; set db a=2; wait 1; roll; forget; not down", "UpToDate"),
            ("it ends when they go", "is down; set db a=2; forget; not down; roll; wait 2", "UpToDate"),
            ("not before", "is down; set db a=2; forget; not down; gone p1; start n1; wait 2; crash", "Unverified"),
            ("a real change still reloads", "is down; set db a=2; forget; not down; set db a=3; roll", "UpToDate stamp"),
            ("within the pods' second", "is down; roll; set db a=2; forget; not down", "Unverified"),
            ("the other way round", "is down; set db a=2; roll; forget; not down", "UpToDate"),
            ("an opt-in for a newer source", "set x a=1; annotate secret.reloader.stakater.com/reload=x", "Unverified"),
            ("the same by a pattern", "set x a=1; annotate secret.reloader.stakater.com/reload=x.*", "Unverified"),
            ("the pods use another match", "set db-2 a=1; annotate secret.reloader.stakater.com/reload=db.*", "UpToDate"),
            ("the pods cannot be asked", "is unlistable; forget", "PodsUnreadable"),
        ]);
    }

    #[test]
    fn a_broken_policy_decides_nothing() {
        let exclude = "annotate secrets.exclude.reloader.stakater.com/reload";
        #[rustfmt::skip]
        check(&[
            ("nothing has changed", "is gap", "UpToDate"),
            ("something has", "is gap; set db a=2", "InvalidAnnotation"),
            ("a new reference has", "set x a=1; is gap; template 2 db x; roll; set x a=2", "InvalidAnnotation"),
            ("it turns out to count", "is gap; set db a=2; not gap", "Stamped stamp"),
            ("it turns out to be excluded",
                &format!("{exclude}=db; is gap; {exclude}; set db a=2; {exclude}=db; not gap"), "UpToDate"),
            ("only the policy named it",
                "set x a=1; wait 1; roll; annotate secret.reloader.stakater.com/reload=x; is gap; \
                 annotate secret.reloader.stakater.com/reload; set x a=2; \
                 annotate secret.reloader.stakater.com/reload=x; not gap", "Stamped stamp"),
        ]);
    }
}
