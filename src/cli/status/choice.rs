//! Which targets the names or the selector on the command line stand for.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, bail};

use crate::{
    cli::{
        dependents::{depends_on, is_meant, targets_of},
        state::ClusterState,
        subject::{self, Namesakes, Referent, TypedName},
    },
    config::settings::Selector,
    index::Object,
    model::{ObjectKey, SourceKey, listed},
    plan::Outcome,
    report::CheckedTarget,
};

#[derive(Default)]
pub struct Choice<'a> {
    pub targets: Vec<&'a CheckedTarget>,
    /// The sources that were named.
    pub sources: Vec<SourceKey>,
    /// One of them is in another namespace, where the user cannot see whether it has changed.
    pub names_hidden_source: bool,
    /// A warning for each name that has no target yet, but may get one.
    pub pending: Vec<String>,
}

pub fn choose<'a>(
    cluster_state: &'a ClusterState,
    names: &[TypedName],
    selector: Option<&Selector>,
) -> Result<Choice<'a>> {
    let (cluster, context) = (cluster_state.cluster(), cluster_state.context());
    let mut choice = Choice::default();
    if let Some(selector) = selector {
        let workloads = subject::labelled(&cluster, selector, context)?;
        choice.targets = cluster_state
            .targets
            .iter()
            .filter(|it| workloads.iter().any(|workload| it.covers(&workload.key)))
            .collect();
        if choice.targets.is_empty() {
            let first = &workloads[0].key;
            let within = if context.namespace.is_none() { format!(" -n {}", first.namespace) } else { String::new() };
            let text = first.typed() + &within;
            choice.pending.push(without_target(cluster_state, &text, &workloads)?);
        }
        return Ok(choice);
    }
    if names.is_empty() {
        choice.targets = cluster_state.targets.iter().collect();
        return Ok(choice);
    }
    let mut referents = Vec::new();
    for name in names {
        let referent = name.resolve(&cluster, context)?;
        let workloads = match &referent {
            Referent::Object { workloads, .. } => &workloads[..],
            Referent::Sources(namesakes) => {
                let mut hidden = cluster_state.targets.iter().flat_map(|target| &target.out_of_sight);
                choice.names_hidden_source |= hidden.any(|key| namesakes.contains(key));
                // No pod can hold a source of another namespace.
                let is_here = |key: &SourceKey| context.namespace.as_deref().is_none_or(|here| *key.namespace == *here);
                choice.sources.extend(namesakes.keys(cluster.index).into_iter().filter(is_here));
                &[]
            }
        };
        if targets_of(cluster_state, &referent)?.is_empty() {
            choice.pending.push(without_target(cluster_state, &name.text, workloads)?);
        }
        referents.push(referent);
    }
    let is_chosen =
        |target: &&CheckedTarget| referents.iter().any(|referent| is_meant(cluster_state, target, referent));
    choice.targets = cluster_state.targets.iter().filter(is_chosen).collect();
    Ok(choice)
}

/// Fails if these workloads will never have a target. Otherwise gives a warning.
fn without_target(cluster_state: &ClusterState, text: &str, workloads: &[&Object]) -> Result<String> {
    let mut why = "no target depends on it".to_owned();
    for workload in workloads {
        match cluster_state.resolver().outcome(&workload.key) {
            Some(Outcome::Ignored(reason)) => why = reason.to_string(),
            _ => return Ok(format!("{text} has no state yet")),
        }
    }
    bail!("{text} has no state: {why}. `operator-reloader explain {text}` gives the next step")
}

/// A warning for each named source that is held by pods which none of the chosen targets would replace for it.
pub async fn uncovered_holders(cluster_state: &ClusterState, choice: &Choice<'_>) -> Vec<String> {
    let namespaces: BTreeSet<&Arc<str>> = choice.sources.iter().map(|source| &source.namespace).collect();
    let mut warnings = Vec::new();
    for namespace in namespaces {
        let pods = match cluster_state.live_objects.all_pods(namespace).await {
            Ok(pods) => pods,
            Err(error) => {
                warnings.push(format!("cannot tell whether other pods in {namespace} hold the source too: {error}"));
                continue;
            }
        };
        for SourceKey { source, .. } in choice.sources.iter().filter(|key| key.namespace == *namespace) {
            let this = Namesakes { source: source.clone(), namespace: Some(namespace.clone()) };
            let is_covered = |workload: &ObjectKey| {
                cluster_state.target_of(workload).is_some_and(|target| depends_on(cluster_state, target, &this))
            };
            let holding =
                pods.of_workloads.iter().filter(|(_, pods)| pods.iter().any(|pod| pod.use_of(source).is_some()));
            let mut holders: Vec<String> =
                holding.filter(|(it, _)| !is_covered(it)).map(|(it, _)| it.short()).collect();
            holders.extend(
                pods.others.iter().filter(|pod| pod.use_of(source).is_some()).map(|pod| format!("Pod/{}", pod.name)),
            );
            if !holders.is_empty() {
                warnings.push(format!(
                    "{source} is also held by {}, which nothing reloads and this wait does not cover. \
                     To learn whether the old value is safe to revoke, run `operator-reloader scan {} {} --wait`",
                    listed(holders),
                    cluster_state.context().flag(),
                    source.as_object(namespace).typed()
                ));
            }
        }
    }
    warnings
}
