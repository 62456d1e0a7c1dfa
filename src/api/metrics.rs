//! Every metric. No label takes a value that users' objects choose freely, except in a capped number of series
//! for the targets that are not current, and the namespace where asked for.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::{
    index::WatchId,
    model::{ObjectKey, Reason},
};

type LabelSet = Vec<(&'static str, String)>;
type Histograms = Family<LabelSet, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    by_namespace: bool,
    targets: Family<LabelSet, Gauge>,
    pub target_stale: Family<LabelSet, Gauge<f64, AtomicU64>>,
    pub oldest_stale: Gauge<f64, AtomicU64>,
    /// Without labels, but absent while no stale pod holds a certificate.
    pub stale_certificate: Family<LabelSet, Gauge>,
    reloads: Family<LabelSet, Counter>,
    pub stamps: Counter,
    reload_duration: Histogram,
    pub watch_up: Family<LabelSet, Gauge>,
    pub watch_restarts: Family<LabelSet, Counter>,
    requests: Family<LabelSet, Counter>,
    request_duration: Histograms,
    pub leader: Gauge,
    pub ledger_writable: Gauge,
    pub ledger_bytes: Gauge,
    pub ledger_shards: Gauge,
    pub mapping_errors: Gauge,
    pub alerts: Family<LabelSet, Counter>,
    pub reloader: ReloaderMetrics,
}

/// Reloader's names, for the dashboards that use them.
pub struct ReloaderMetrics {
    executed: Family<LabelSet, Counter>,
    /// A gauge only because OpenMetrics makes a counter's name end in `_total`.
    executed_by_namespace: Family<LabelSet, Gauge>,
    actions: Family<LabelSet, Counter>,
    action_latency: Histograms,
    pub errors: Family<LabelSet, Counter>,
    pub events: Family<LabelSet, Counter>,
    pub retries: Counter,
    pub queue_depth: Gauge,
    pub queue_adds: Counter,
    requests: Family<LabelSet, Counter>,
    request_duration: Histograms,
}

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> LabelSet {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

pub fn watch_labels(id: &WatchId) -> LabelSet {
    labels([("kind", &id.kind.to_string()), ("namespace", id.namespace.as_deref().unwrap_or_default())])
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    keep(registry, name, help, M::default())
}

fn keep<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn request_buckets() -> Histogram {
    Histogram::new(exponential_buckets(0.005, 2.0, 12))
}

fn reload_buckets() -> Histogram {
    Histogram::new(exponential_buckets(0.5, 2.0, 14))
}

impl Metrics {
    pub fn new(by_namespace: bool) -> Self {
        let mut registry = Registry::default();
        let reloader = ReloaderMetrics::new(&mut registry);
        let ours = registry.sub_registry_with_prefix("operator_reloader");
        let build: Family<LabelSet, Gauge> = add(ours, "build_info", "Always 1, labelled with the version");
        build.get_or_create(&labels([("version", env!("CARGO_PKG_VERSION"))])).set(1);
        let metrics = Self {
            by_namespace,
            targets: add(ours, "targets", "Targets by state and reason"),
            target_stale: add(
                ours,
                "target_stale_seconds",
                "Age of the change that a target which is not current waits for",
            ),
            oldest_stale: add(ours, "oldest_stale_seconds", "Age of the oldest change that has not reached its pods"),
            stale_certificate: add(
                ours,
                "stale_certificate_expiry_timestamp_seconds",
                "When the first certificate that stale pods hold expires",
            ),
            reloads: add(ours, "reloads", "Reloads that were done, stalled or reverted, or that failed"),
            stamps: add(ours, "stamps", "Stamps written, and series of evictions begun"),
            reload_duration: keep(ours, "reload_duration_seconds", "Time from a change to done", reload_buckets()),
            watch_up: add(ours, "watch_up", "Whether a watch has listed and is running"),
            watch_restarts: add(ours, "watch_restarts", "Failures and relists of a watch"),
            requests: add(ours, "api_requests", "Requests to the API server"),
            request_duration: keep(
                ours,
                "api_request_duration_seconds",
                "Time to an answer",
                Family::new_with_constructor(request_buckets as fn() -> _),
            ),
            leader: add(ours, "leader", "Whether this replica holds the Lease"),
            ledger_writable: add(ours, "ledger_writable", "0 while the ledger cannot be opened or stored"),
            ledger_bytes: add(ours, "ledger_bytes", "Stored size of the ledger"),
            ledger_shards: add(ours, "ledger_shards", "ConfigMaps that hold the ledger"),
            mapping_errors: add(ours, "mapping_errors", "Problems in the mapping and policy folders"),
            alerts: add(ours, "alerts", "Alerts that were sent or given up"),
            reloader,
            registry,
        };
        // A rate needs a series to exist before its first event.
        for result in ["done", "stalled", "reverted", "failed"] {
            metrics.reloads.get_or_create(&labels([("result", result)])).inc_by(0);
        }
        for result in ["sent", "failed"] {
            metrics.alerts.get_or_create(&labels([("result", result)])).inc_by(0);
        }
        metrics
    }

    pub fn count_targets(&self, reasons: impl Iterator<Item = Reason>) {
        let mut counts: BTreeMap<Reason, i64> = Reason::ALL.iter().map(|reason| (*reason, 0)).collect();
        for reason in reasons {
            *counts.entry(reason).or_default() += 1;
        }
        for (reason, count) in counts {
            self.targets
                .get_or_create(&labels([("state", &reason.state().to_string()), ("reason", &reason.to_string())]))
                .set(count);
        }
    }

    /// `took` is given for a reload that is done.
    pub fn count_reload(&self, target: &ObjectKey, result: &str, took: Option<Duration>) {
        self.reloads.get_or_create(&labels([("result", result)])).inc();
        let (reloader, kind, success) =
            (&self.reloader, &*target.kind.kind, if took.is_some() { "true" } else { "false" });
        reloader.executed.get_or_create(&labels([("success", success)])).inc();
        let outcome = if took.is_some() { "success" } else { "error" };
        reloader.actions.get_or_create(&labels([("workload_kind", kind), ("result", outcome)])).inc();
        if self.by_namespace {
            reloader
                .executed_by_namespace
                .get_or_create(&labels([("success", success), ("namespace", &target.namespace)]))
                .inc();
        }
        if let Some(seconds) = took.map(|took| took.as_secs_f64()) {
            self.reload_duration.observe(seconds);
            reloader.action_latency.get_or_create(&labels([("workload_kind", kind)])).observe(seconds);
        }
    }

    pub fn count_request(&self, verb: &str, method: &str, host: &str, code: &str, took: Duration) {
        self.requests.get_or_create(&labels([("verb", verb), ("code", code)])).inc();
        self.request_duration.get_or_create(&labels([("verb", verb)])).observe(took.as_secs_f64());
        self.reloader.requests.get_or_create(&labels([("code", code), ("method", method), ("host", host)])).inc();
        self.reloader
            .request_duration
            .get_or_create(&labels([("verb", method), ("host", host)]))
            .observe(took.as_secs_f64());
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        text::encode(&mut text, &self.registry).expect("writing to a String cannot fail");
        text
    }
}

impl ReloaderMetrics {
    fn new(registry: &mut Registry) -> Self {
        let histograms = |buckets: fn() -> Histogram| Family::new_with_constructor(buckets);
        let reloader = Self {
            executed: add(registry, "reloader_reload_executed", "Reloads that were done, or were not"),
            executed_by_namespace: add(
                registry,
                "reloader_reload_executed_total_by_namespace",
                "The same by namespace",
            ),
            actions: add(registry, "reloader_action", "The same by the target's kind"),
            action_latency: keep(
                registry,
                "reloader_action_latency_seconds",
                "Time from a change to done",
                histograms(reload_buckets),
            ),
            errors: add(registry, "reloader_errors", "Failed targets by reason"),
            events: add(registry, "reloader_events_received", "Watch events of sources"),
            retries: add(registry, "reloader_retries", "Writes that failed and are retried"),
            queue_depth: add(registry, "reloader_workqueue_depth", "Writes waiting to be sent"),
            queue_adds: add(registry, "reloader_workqueue_adds", "Writes queued"),
            requests: add(registry, "rest_client_requests", "Requests to the API server"),
            request_duration: keep(
                registry,
                "rest_client_request_duration_seconds",
                "Time to an answer",
                histograms(request_buckets),
            ),
        };
        for success in ["true", "false"] {
            reloader.executed.get_or_create(&labels([("success", success)])).inc_by(0);
        }
        reloader
    }
}
