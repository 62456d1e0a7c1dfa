//! How a workload's controller replaces its pods, by the fields that the built-in kinds share with their imitators.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpdateStrategy {
    /// New pods start beside the old ones, and none goes before its successor is available.
    Surge,
    /// This many pods may be down at a time.
    Rolling { unavailable: u32 },
    /// Every pod has gone before the first new one is created.
    Recreate,
    /// Some pods keep the old template.
    Partitioned,
    /// A pod is replaced only when someone deletes it.
    OnDelete,
}

/// A StatefulSet's `podManagementPolicy`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodManagement {
    OrderedReady,
    Parallel,
}

impl PodManagement {
    pub(super) fn read(spec: &Value) -> Option<Self> {
        Some(if spec["podManagementPolicy"].as_str()? == "Parallel" { Self::Parallel } else { Self::OrderedReady })
    }
}

impl UpdateStrategy {
    pub(super) fn read(spec: &Value, pods: u32) -> Self {
        let strategy = spec.get("updateStrategy").unwrap_or(&spec["strategy"]);
        let rolling = &strategy["rollingUpdate"];
        match strategy["type"].as_str() {
            Some("OnDelete") => Self::OnDelete,
            Some("Recreate") => Self::Recreate,
            _ if rolling["partition"].as_u64() > Some(0) => Self::Partitioned,
            _ => match count(&rolling["maxUnavailable"], pods) {
                Some(0) if count(&rolling["maxSurge"], 100) > Some(0) => Self::Surge,
                unavailable => Self::Rolling { unavailable: unavailable.unwrap_or(1).max(1) },
            },
        }
    }

    /// Whether a new template reaches every pod with nobody's help.
    pub fn replaces_every_pod(self) -> bool {
        !matches!(self, Self::Partitioned | Self::OnDelete)
    }
}

/// A number, or a percentage that is rounded down.
fn count(value: &Value, total: u32) -> Option<u32> {
    let percentage = || value.as_str()?.strip_suffix('%')?.parse::<u64>().ok()?.checked_mul(total.into());
    value.as_u64().or_else(|| Some(percentage()? / 100))?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{UpdateStrategy::*, *};

    #[test]
    fn reads_what_the_api_server_fills_in() {
        let deployment = json!({"strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}});
        let rolling = |fields: Value| json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": fields}});
        for (name, spec, pods, expected) in [
            ("a small Deployment", deployment.clone(), 3, Surge),
            ("a large one", deployment, 8, Rolling { unavailable: 2 }),
            ("one that recreates", json!({"strategy": {"type": "Recreate"}}), 2, Recreate),
            ("a StatefulSet", rolling(json!({"partition": 0})), 3, Rolling { unavailable: 1 }),
            ("with a partition", rolling(json!({"partition": 1})), 3, Partitioned),
            ("a DaemonSet", rolling(json!({"maxSurge": 0, "maxUnavailable": "10%"})), 3, Rolling { unavailable: 1 }),
            ("one that surges", rolling(json!({"maxSurge": 1, "maxUnavailable": 0})), 3, Surge),
            ("a kind that does not say", json!({}), 3, Rolling { unavailable: 1 }),
        ] {
            assert_eq!(UpdateStrategy::read(&spec, pods), expected, "{name}");
        }
    }
}
