//! Whether Flux is about to run Helm for a HelmRelease.

use serde::Deserialize;

use super::wire::Metadata;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct HelmRelease {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl HelmRelease {
    /// A new chart, or new values in another object, start an upgrade without a new generation. A release that keeps
    /// failing is `Reconciling` for good, so that counts only while it has not failed.
    pub fn is_due(&self) -> bool {
        let is = |name, status| self.status.conditions.iter().any(|it| it.r#type == name && it.status == status);
        let has_new_spec = self.status.observed_generation < self.metadata.generation;
        !self.spec.suspend && (has_new_spec || is("Reconciling", "True") && !is("Ready", "False"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_release_is_due_until_flux_has_reconciled_it() {
        for (name, suspend, observed, reconciling, ready, expected) in [
            ("reconciled", false, 2, "False", "True", false),
            ("a new spec", false, 1, "False", "True", true),
            ("a new spec that waits for its chart", false, 1, "True", "False", true),
            ("suspended", true, 1, "False", "True", false),
            ("a new chart", false, 2, "True", "Unknown", true),
            ("it keeps failing", false, 2, "True", "False", false),
        ] {
            let conditions =
                json!([{"type": "Reconciling", "status": reconciling}, {"type": "Ready", "status": ready}]);
            let status = json!({"observedGeneration": observed, "conditions": conditions});
            let release = json!({"metadata": {"generation": 2}, "spec": {"suspend": suspend}, "status": status});
            assert_eq!(HelmRelease::deserialize(release).unwrap().is_due(), expected, "{name}");
        }
    }
}
