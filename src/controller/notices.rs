//! A notice's way into the log, the metrics and the alerts.

use std::sync::Arc;

use super::alerts::Alerter;
use crate::{
    api::metrics::{Metrics, labels},
    config::settings::Settings,
    decide::MilestoneKind,
    engine::{EventKind, Notice},
};

pub struct Notifier {
    metrics: Arc<Metrics>,
    alerter: Option<Alerter>,
}

impl Notifier {
    pub fn new(settings: &Settings, metrics: Arc<Metrics>) -> Self {
        Self { alerter: Alerter::new(settings, metrics.clone()), metrics }
    }

    pub fn tell(&self, notice: &Notice) {
        let Notice { object, status, .. } = notice;
        let (event, reason, kind, namespace, name) =
            (notice.kind.name(), status.reason, &*object.kind.kind, &*object.namespace, &*object.name);
        if notice.is_warning() {
            tracing::warn!(event, %reason, kind, namespace, name, "{}", status.message);
        } else {
            tracing::info!(event, %reason, kind, namespace, name, "{}", status.message);
        }
        match notice.kind {
            EventKind::Milestone(MilestoneKind::Started) => _ = self.metrics.stamps.inc(),
            EventKind::Milestone(MilestoneKind::Done(took)) => self.metrics.count_reload(object, "done", Some(took)),
            EventKind::Milestone(MilestoneKind::Stalled) => self.metrics.count_reload(object, "stalled", None),
            EventKind::Milestone(MilestoneKind::Reverted) => self.metrics.count_reload(object, "reverted", None),
            EventKind::Failed => {
                self.metrics.count_reload(object, "failed", None);
                self.metrics.reloader.errors.get_or_create(&labels([("type", &reason.to_string())])).inc();
            }
            EventKind::Held | EventKind::Invalid => {}
        }
        if let Some(alerter) = &self.alerter {
            alerter.alert(notice);
        }
    }
}
