//! The metrics that describe the present, taken from the engine when they are scraped.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;

use crate::{
    api::metrics::{Metrics, labels, watch_labels},
    engine::Engine,
    model::{ObjectKey, Reason, State},
};

/// The most series of `operator_reloader_target_stale_seconds`.
const MOST_SERIES: usize = 1000;

/// A target that is not current.
struct Behind<'a> {
    /// That of its workloads, since a cluster-scoped owner has none.
    namespace: &'a str,
    object: &'a ObjectKey,
    reason: Reason,
    seconds: f64,
}

pub fn gauge(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

pub fn update(metrics: &Metrics, engine: &Engine, now: Timestamp) {
    let age = |since: Option<Timestamp>| since.map_or(0.0, |since| now.duration_since(since).as_secs_f64().max(0.0));
    let (mut reasons, mut behind, mut expiries) = (Vec::new(), Vec::new(), Vec::new());
    let mut oldest: f64 = 0.0;
    for summary in engine.summaries() {
        let (reason, seconds) = (summary.status.reason, age(summary.stale_since));
        reasons.push(reason);
        oldest = oldest.max(seconds);
        if let Some(certificate) = summary.certificate {
            expiries.push(certificate.expires);
        }
        if reason.state() != State::Current {
            let namespace = &summary.workloads[0].namespace;
            behind.push(Behind { namespace, object: &summary.target.object, reason, seconds });
        }
    }
    metrics.count_targets(reasons.into_iter());
    metrics.oldest_stale.set(oldest);
    metrics.target_stale.clear();
    for Behind { namespace, object, reason, seconds } in within_limit(behind, MOST_SERIES) {
        let series = metrics.target_stale.get_or_create(&labels([
            ("namespace", namespace),
            ("kind", &object.kind.kind),
            ("name", &object.name),
            ("state", &reason.state().to_string()),
            ("reason", &reason.to_string()),
        ]));
        // The components of one owner can share every label.
        series.set(series.get().max(seconds));
    }
    metrics.stale_certificate.clear();
    if let Some(expires) = expiries.into_iter().min() {
        metrics.stale_certificate.get_or_create(&Vec::new()).set(expires.as_second());
    }
    metrics.watch_up.clear();
    for (id, _, health) in engine.cluster().index.watches() {
        let is_expected =
            engine.resolver().is_optional(id) && health.failure.as_ref().is_some_and(|failure| failure.forbidden);
        if !is_expected {
            metrics.watch_up.get_or_create(&watch_labels(id)).set(health.is_up().into());
        }
    }
    let parts = || engine.ledger().into_iter().flat_map(|ledger| ledger.stored());
    metrics.ledger_shards.set(gauge(parts().count()));
    metrics.ledger_bytes.set(gauge(parts().map(|(_, bytes)| bytes).sum()));
}

/// Namespaces take turns, each with its worst target first, so that no tenant can crowd out another's alerts.
fn within_limit(mut targets: Vec<Behind<'_>>, limit: usize) -> impl Iterator<Item = Behind<'_>> {
    targets.sort_by_key(|target| {
        let needs_help = matches!(target.reason.state(), State::Stalled | State::Reverted | State::Failed);
        Reverse((needs_help, target.seconds as u64))
    });
    let (mut taken, mut turns) = (BTreeMap::new(), Vec::new());
    for target in targets {
        let turn: &mut usize = taken.entry(target.namespace).or_default();
        *turn += 1;
        turns.push((*turn, target));
    }
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().take(limit).map(|(_, target)| target)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GroupKind;

    #[test]
    fn past_the_limit_each_namespace_keeps_its_worst() {
        let object = &ObjectKey::new(&GroupKind::new("apps", "Deployment"), "", "web");
        let target = |namespace, reason, seconds| Behind { namespace, object, reason, seconds };
        let mut all: Vec<_> = (0..9).map(|_| target("noisy", Reason::Hold, 900.0)).collect();
        all.extend([target("noisy", Reason::StalePods, 5.0), target("calm", Reason::Window, 1.0)]);
        let kept: Vec<_> = within_limit(all, 2).map(|target| (target.namespace, target.reason)).collect();
        assert_eq!(kept, [("noisy", Reason::StalePods), ("calm", Reason::Window)]);
    }
}
