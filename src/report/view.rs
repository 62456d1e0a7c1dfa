//! One target's state, causes and stale pods.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    decide::{self, StalePod},
    engine::Summary,
    ledger::PastReload,
    model::{GroupKind, ObjectKey, Reason, SourceRef, State, Status, listed, show_duration},
    plan::TargetKey,
};

/// A target as people see it. The fields are the JSON of `status`, and of a row of a ReloadReport.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetView {
    /// Empty for a cluster-scoped owner.
    pub namespace: String,
    #[serde(flatten)]
    pub kind: GroupKind,
    pub name: String,
    pub path: String,
    /// Each as `Kind/name`.
    pub workloads: Vec<String>,
    pub state: State,
    pub reason: Reason,
    pub message: String,
    pub cause: Vec<String>,
    pub stale_pods: Vec<String>,
    /// Why each of the stale pods counts as stale.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stale_because: BTreeMap<String, StaleBecause>,
    /// Since when its pods may be stale.
    pub since: Option<Timestamp>,
    /// The first to expire of the certificates that the stale pods still hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<StaleCertificate>,
    /// The target's last reloads, the newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastReload>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StaleCertificate {
    pub source: String,
    pub expires: Timestamp,
}

impl StaleCertificate {
    pub fn describe(&self, now: Timestamp) -> String {
        let left = show_duration(self.expires.duration_since(now).unsigned_abs());
        let when = if self.expires > now {
            format!("expires {}, in {left}", self.expires)
        } else {
            format!("expired {}, {left} ago", self.expires)
        };
        format!("stale pods hold a certificate from {} that {when}", self.source)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StaleBecause {
    /// The first few whose present data the pod may lack.
    pub sources: Vec<SourceRef>,
    /// The pod is new, but its node may have served it an immutable source's old data.
    pub unproven: bool,
    /// Only the dates say that the source was written after the pod started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unverified: bool,
}

impl fmt::Display for StaleBecause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.unproven {
            write!(f, "its node may still serve the old {}", listed(&self.sources))
        } else if self.unverified {
            write!(f, "it started before {} was last written", listed(&self.sources))
        } else {
            write!(f, "it was there before {} changed", listed(&self.sources))
        }
    }
}

impl TargetView {
    pub fn new(target: &TargetKey, workloads: &[&ObjectKey], status: Status) -> Self {
        Self {
            namespace: target.object.namespace.to_string(),
            kind: target.object.kind.clone(),
            name: target.object.name.to_string(),
            path: target.path.to_string(),
            workloads: workloads.iter().map(|workload| workload.short()).collect(),
            state: status.reason.state(),
            reason: status.reason,
            message: status.message,
            cause: Vec::new(),
            stale_pods: Vec::new(),
            stale_because: BTreeMap::new(),
            since: None,
            certificate: None,
            history: Vec::new(),
        }
    }

    pub(super) fn of(summary: &Summary<'_>) -> Self {
        let staleness = |pod: &StalePod| {
            let unproven = pod.doubt == decide::Staleness::NodeCache;
            let unverified = pod.doubt == decide::Staleness::Unverified;
            (pod.name.to_string(), StaleBecause { sources: pod.sources.clone(), unproven, unverified })
        };
        Self {
            cause: summary.causes.iter().map(ToString::to_string).collect(),
            stale_pods: summary.stale_pods.iter().map(|pod| pod.name.to_string()).collect(),
            stale_because: summary.stale_pods.iter().map(staleness).collect(),
            since: summary.stale_since,
            history: summary.history.clone(),
            certificate: summary
                .certificate
                .map(|it| StaleCertificate { source: it.source.to_string(), expires: it.expires }),
            ..Self::new(summary.target, &summary.workloads, summary.status.clone())
        }
    }

    pub fn set_status(&mut self, status: Status) {
        (self.state, self.reason, self.message) = (status.reason.state(), status.reason, status.message);
    }

    /// A sentence for each of its last reloads.
    pub fn describe_history(&self) -> Vec<String> {
        let reload = |past: &PastReload| {
            let (started, sources) = (past.started.strftime("%Y-%m-%d %H:%M:%S UTC"), past.causes());
            let pods = if past.pods == 1 { "pod" } else { "pods" };
            format!("{started}: {:?}, {} {pods}, for {sources}", past.result, past.pods)
        };
        self.history.iter().map(reload).collect()
    }

    pub fn object(&self) -> ObjectKey {
        ObjectKey::new(&self.kind, &self.namespace, &self.name)
    }
}
