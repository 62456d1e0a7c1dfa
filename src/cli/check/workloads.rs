//! The checks of what runs beside the controller, and of what asks for it.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::{Findings, Grade, failures_or};
use crate::{
    cli::{near_misses, state::ClusterState},
    config::annotation::Placement,
    index::Object,
    model::{Reason, SourceKind, SourceRef, State},
    plan::Outcome,
    report::CheckedTarget,
};

/// The controller notices a rival at its first write. Reloader's Deployment shows one before that.
pub async fn rivals(cluster_state: &ClusterState) -> Result<Findings> {
    let (installed, index) = (&cluster_state.installed, cluster_state.cluster().index);
    let mut failures: BTreeSet<String> = installed.pages().flat_map(|page| page.warnings.clone()).collect();
    let may_be_reloader = |object: &&Object| {
        let is_named_so =
            object.key.name.contains("reloader") || object.labels.iter().any(|(_, value)| value.contains("reloader"));
        is_named_so && object.workload.as_ref().is_some_and(|workload| workload.replicas != Some(0))
    };
    for object in index.objects().filter(may_be_reloader) {
        let json = installed.context.api.object(&object.key).await.ok().flatten().unwrap_or_default();
        if runs_reloader(&serde_json::from_slice(&json).unwrap_or_default()) {
            failures.insert(format!(
                "{} runs stakater/Reloader. While both run, pods can restart twice, so uninstall it",
                object.key
            ));
        }
    }
    Ok(failures_or(failures, (Grade::Ok, format!("no other reloader was seen{}", installed.context.suffix()))))
}

fn runs_reloader(workload: &Value) -> bool {
    let mut containers = workload["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
    containers.any(|container| container["image"].as_str().is_some_and(|image| image.contains("stakater/reloader")))
}

pub fn opt_ins(cluster_state: &ClusterState) -> Findings {
    let cluster = cluster_state.cluster();
    let (mut misses, mut idle) = (BTreeSet::new(), Vec::new());
    for (key, outcome) in cluster_state.resolver().outcomes() {
        let Some(workload) = cluster.index.object(key) else { continue };
        let own = near_misses::in_workload(cluster_state.resolver(), workload, cluster_state.target_of(key));
        if let Outcome::Planned(plan) = outcome {
            // Under a blanket opt-in, a workload without sources is no mistake.
            let is_asked_for =
                plan.opt_ins.iter().filter_map(|opt_in| opt_in.object.as_ref()).any(|it| !it.namespace.is_empty());
            if own.is_empty()
                && is_asked_for
                && !plan.candidates.iter().any(|it| it.tracking.is_tracked() || it.source.is_foreign())
            {
                let explain = format!("operator-reloader explain -n {} {}", key.namespace, key.typed());
                idle.push((Grade::Warning, format!("{key} is opted in, but tracks no source. `{explain}` says why")));
            }
        }
        let itself = format!("{}: ", key.short());
        misses.extend(own.iter().map(|miss| format!("{key}: {}", miss.trim_start_matches(&itself))));
    }
    for kind in SourceKind::ALL {
        for namespace in cluster.index.source_namespaces(kind) {
            for name in cluster.index.source_names(namespace, kind) {
                let key = SourceRef::new(kind, name).within(namespace);
                let Some(source) = cluster.index.source(&key).filter(|source| !source.labels.mark_our_state()) else {
                    continue;
                };
                // Charts and operators put a workload's annotations on its sources too, which does no harm.
                let own =
                    near_misses::in_annotations(&cluster, &key.to_string(), &source.annotations, Placement::Source);
                idle.extend(own.into_iter().map(|miss| (Grade::Warning, miss)));
            }
        }
    }
    let findings: Findings = misses.into_iter().map(|miss| (Grade::Failed, miss)).chain(idle).collect();
    if findings.is_empty() {
        vec![(Grade::Ok, format!("every opt-in{} has an effect", cluster_state.context().suffix()))]
    } else {
        findings
    }
}

/// A target fails where the controller cannot do its part. Other trouble is the target's own, and shows in `status`.
pub fn targets(cluster_state: &ClusterState) -> Findings {
    let has_failed =
        |target: &&CheckedTarget| target.view.state == State::Failed || target.view.reason == Reason::Unconfirmed;
    let describe = |CheckedTarget { view, .. }: &CheckedTarget| {
        format!("{} is {} ({}): {}", view.object(), view.state, view.reason, view.message)
    };
    let failures = cluster_state.targets.iter().filter(has_failed).map(describe);
    let (all, context) = (cluster_state.targets.len(), cluster_state.context());
    let otherwise = match cluster_state.targets.iter().filter(|target| target.view.reason.needs_a_look()).count() {
        0 => (Grade::Ok, format!("{all}{}, and none needs attention", context.suffix())),
        troubled => {
            let within = context.flag();
            (
                Grade::Warning,
                format!("{troubled} of {all} may need attention. Run `operator-reloader status {within} --problems`"),
            )
        }
    };
    let mut findings = failures_or(failures, otherwise);
    findings.extend(cluster_state.gaps().into_iter().map(|gap| (Grade::Skipped, gap)));
    findings
}
