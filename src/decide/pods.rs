//! Which pods are stale. Creation times have whole seconds, so a pod of the very second of a change is in doubt.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{Member, Snapshot};
use crate::{
    index::Pod,
    ledger::{Change, Reload, Span},
    model::later,
};

/// How far our estimate of the API server's clock may run ahead of it.
const CLOCK_ERROR: Duration = Duration::from_secs(2);

fn is_within(span: Span, pod: &Pod) -> bool {
    let created = pod.created.as_second();
    span.from.is_none_or(|from| created >= from.as_second()) && created <= span.until.as_second()
}

/// Terminating pods are left out, since no reload could hurry them. A pod in doubt is stale, unless it has outlived a
/// whole rollout of a template that did not exist before the change.
pub fn stale_by_change<'a>(change: &Change, member: &Member<'_>, snapshot: &'a Snapshot) -> Vec<&'a Pod> {
    let span = change.span();
    let is_new_template = member.revisions.changed.is_some() && !member.revisions.may_repeat;
    let has_rolled = change.carried.is_some()
        && is_new_template
        && !member.workload.rolling
        && snapshot.asked >= member.object.seen.at;
    let is_cleared = |pod: &Pod| has_rolled && pod.created.as_second() == span.until.as_second();
    snapshot.pods.iter().filter(|pod| !pod.terminating && is_within(span, pod) && !is_cleared(pod)).collect()
}

/// The stamp only settles the doubt: some operators copy annotations to running pods.
pub fn is_stale_by_reload(reload: &Reload, pod: &Pod) -> bool {
    let stamped = matches!((&reload.stamp, &pod.stamp), (Value::String(ours), Some(its)) if **ours == **its);
    reload.stale.is_some_and(|span| is_within(span, pod) && !(stamped && later(pod.created, CLOCK_ERROR) > span.until))
}

/// From when every new pod is clearly younger than the change.
pub fn out_of_doubt(until: Timestamp) -> Timestamp {
    later(Timestamp::from_second(until.as_second()).unwrap_or(until), Duration::from_millis(1100))
}
