//! Which targets the names or the selector on the command line stand for.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, bail};

use crate::{
    cli::{
        dependents::depends_on,
        state::ClusterState,
        subject::{self, AnyKey, Namesakes, TypedName},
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
    let (cluster, context) = (cluster_state.cluster(), &cluster_state.installed.context);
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
            let text = format!("{}/{}{within}", first.kind.kind.to_lowercase(), first.name);
            choice.pending.push(without_target(cluster_state, &text, &workloads)?);
        }
        return Ok(choice);
    }
    if names.is_empty() {
        choice.targets = cluster_state.targets.iter().collect();
        return Ok(choice);
    }
    let namespace: Arc<str> = context.namespace.as_deref().unwrap_or_default().into();
    let mut is_chosen = vec![false; cluster_state.targets.len()];
    for name in names {
        let (mut concerns, mut workloads): (Vec<bool>, Vec<&Object>) = Default::default();
        if let Some(namesakes) = name.namesakes(context)? {
            concerns =
                cluster_state.targets.iter().map(|target| depends_on(cluster_state, target, &namesakes)).collect();
            let keys = namesakes.keys(cluster.index);
            if !concerns.contains(&true) && namesakes.are_absent(&cluster) {
                return Err(namesakes.absence());
            }
            let mut hidden = cluster_state.targets.iter().flat_map(|target| &target.out_of_sight);
            choice.names_hidden_source |= hidden.any(|key| namesakes.contains(key));
            // No pod can hold a source of another namespace.
            choice
                .sources
                .extend(keys.into_iter().filter(|key| context.namespace.is_none() || key.namespace == namespace));
        } else if let AnyKey::Object(key) = name.find(&cluster, &namespace, &context.api)? {
            workloads = subject::workloads(&cluster, &key);
            let covers = |target: &CheckedTarget| workloads.iter().any(|workload| target.covers(&workload.key));
            concerns = cluster_state.targets.iter().map(covers).collect();
        }
        if !concerns.contains(&true) {
            choice.pending.push(without_target(cluster_state, &name.text, &workloads)?);
        }
        for (is_chosen, concerns) in is_chosen.iter_mut().zip(concerns) {
            *is_chosen |= concerns;
        }
    }
    choice.targets =
        cluster_state.targets.iter().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen).map(|(it, _)| it).collect();
    Ok(choice)
}

/// Fails if these workloads will never have a target. Otherwise gives a warning.
fn without_target(cluster_state: &ClusterState, text: &str, workloads: &[&Object]) -> Result<String> {
    let mut why = "no target depends on it".to_owned();
    for workload in workloads {
        match cluster_state.live_objects.resolver.outcome(&workload.key) {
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
                    "{source} is also held by {}, which nothing reloads. To wait for every holder, run `operator-reloader scan -n {namespace} {}/{} --wait`",
                    listed(holders),
                    source.kind.as_str().to_lowercase(),
                    source.name
                ));
            }
        }
    }
    warnings
}
