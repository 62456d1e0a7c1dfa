//! `explain`: why a workload, owner, pod or source does or does not cause a restart.

mod ignored;
mod order;
mod page;
mod section;
mod source;
#[cfg(test)]
mod tests;
mod unmounted;

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use self::{page::Explainer, section::Section};
use super::{
    flags::{Output, Selection, required_with_help},
    kube_context::KubeContext,
    state::{ClusterState, live_objects::NamespacePods},
    subject::{self, Referent, TypedName},
    terminal::Palette,
};
use crate::{
    config::settings::{Selector, Settings},
    model::{GroupKind, ObjectKey, SourceKey, listed},
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader explain -n monitoring prometheus/main
  operator-reloader explain pod/web-7d4b9c-k2x8p   Why was it replaced, or is it stale?
  operator-reloader explain secret/tls             What would a change of it restart?
  operator-reloader explain secret/tls -A          The same for every copy")]
#[command(mut_arg(
    "objects",
    required_with_help("Workloads, owners, pods or sources, named as for kubectl; a name alone is a pod's")
))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

/// One thing to explain.
enum Question {
    Source(SourceKey),
    Object(ObjectKey),
    /// The name of a pod, which may have gone.
    Pod(String),
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let Selection { objects, selector } = &args.selection;
    let names = match objects.bare_name() {
        Some(pod) => vec![TypedName::parse(&format!("pod/{pod}"))?],
        None => objects.names()?,
    };
    let context = KubeContext::connect(&settings.common, &objects.within).await?;
    let mut cluster_state = ClusterState::for_explanations(&context, settings).await?;
    cluster_state.catch_up(|_| true).await?;
    let warnings = match &cluster_state.installed.obstacle {
        Some(obstacle) => [vec![format!("no state is shown: {obstacle}")], cluster_state.gaps()].concat(),
        None => cluster_state.warnings(&cluster_state.targets),
    };
    let palette =
        if args.output.format.is_document() { Palette { colour: false, width: None } } else { Palette::for_stdout() };
    let mut sections = Vec::new();
    for (namespace, questions) in questions(&cluster_state, &names, selector.as_ref())? {
        sections.extend(answer(&mut cluster_state, &namespace, questions, &warnings, palette).await?);
    }
    let owners = whole_owners(&context, &sections).await;
    sections.extend(page::notes(cluster_state.resolver(), &owners, warnings));
    let text = || sections.iter().map(|section| section.text(palette)).collect::<Vec<_>>().join("\n");
    args.output.format.print(&sections, text).map(|()| ExitCode::SUCCESS)
}

/// By namespace.
fn questions(
    cluster_state: &ClusterState,
    names: &[TypedName],
    selector: Option<&Selector>,
) -> Result<BTreeMap<Arc<str>, Vec<Question>>> {
    let (cluster, context) = (cluster_state.cluster(), cluster_state.context());
    let mut questions: BTreeMap<Arc<str>, Vec<Question>> = BTreeMap::new();
    let mut ask = |home: &Arc<str>, question| {
        // Under -n, a source of another namespace is explained as the chosen namespace sees it.
        let namespace = context.namespace.as_deref().map_or(home.clone(), Arc::from);
        questions.entry(namespace).or_default().push(question);
    };
    for name in names {
        if name.is_pod()
            && let Some(namespace) = context.namespace.as_deref()
        {
            ask(&namespace.into(), Question::Pod(name.name.clone()));
            continue;
        }
        match name.resolve(&cluster, context)? {
            Referent::Object { key, .. } => ask(&key.namespace, Question::Object(key.clone())),
            Referent::Sources(namesakes) => {
                let copies = namesakes.keys(cluster.index);
                if copies.is_empty() {
                    return Err(namesakes.absence());
                }
                copies.iter().for_each(|copy| ask(&copy.namespace, Question::Source(copy.clone())));
            }
        }
    }
    if let Some(selector) = selector {
        for workload in subject::labelled(&cluster, selector, context)? {
            ask(&workload.key.namespace, Question::Object(workload.key.clone()));
        }
    }
    Ok(questions)
}

async fn answer(
    cluster_state: &mut ClusterState,
    namespace: &Arc<str>,
    questions: Vec<Question>,
    warnings: &[String],
    palette: Palette,
) -> Result<Vec<Section>> {
    // Without the right to the pods, only what a webhook injects and what was ignored is missing.
    let pods = cluster_state.live_objects.all_pods(namespace).await;
    if let Ok(pods) = &pods {
        cluster_state.live_objects.learn_injected(pods);
    }
    let mut elsewhere = BTreeMap::new();
    for question in &questions {
        if let Question::Source(key) = question
            && key.namespace == *namespace
            && let Some(users) = cluster_state.installed.users_elsewhere(key).await
        {
            elsewhere.insert(key.clone(), users);
        }
    }
    let mut by_namespace = cluster_state.targets.chunk_by(|a, b| a.namespace == b.namespace);
    let targets =
        by_namespace.find(|targets| targets[0].namespace == *namespace && cluster_state.installed.obstacle.is_none());
    let page = Explainer {
        resolver: cluster_state.resolver(),
        namespace,
        targets: targets.unwrap_or_default(),
        elsewhere: &elsewhere,
        pods: pods.as_ref().ok(),
        dates: &cluster_state.live_objects.dates.sources,
        has_warnings: !warnings.is_empty(),
        palette,
    };
    let mut sections = Vec::new();
    for question in questions {
        match question {
            Question::Source(key) => sections.push(page.source(&key)),
            Question::Object(key) => sections.extend(page.object(&key)),
            Question::Pod(name) => {
                let pods =
                    pods.as_ref().map_err(|error| anyhow!("cannot list the pods in namespace {namespace}: {error}"))?;
                let (sentence, workload) = find_pod(cluster_state, pods, namespace, &name)?;
                sections.push(Section::remark(ObjectKey::new(&GroupKind::new("", "Pod"), namespace, &name), sentence));
                sections.extend(workload.into_iter().flat_map(|workload| page.object(&workload)));
            }
        }
    }
    Ok(sections)
}

/// The advice that they are read for is an extra, so an owner that cannot be read is no error.
async fn whole_owners(context: &KubeContext, sections: &[Section]) -> Vec<(ObjectKey, Value)> {
    let mut owners = Vec::new();
    for owner in sections.iter().flat_map(|section| &section.owners).collect::<BTreeSet<_>>() {
        let json = context.api.object(owner).await.ok().flatten().unwrap_or_default();
        if let Ok(object) = serde_json::from_slice(&json) {
            owners.push((owner.clone(), object));
        }
    }
    owners
}

/// A sentence about the pod, and the workload that runs it.
fn find_pod(
    cluster_state: &ClusterState,
    pods: &NamespacePods,
    namespace: &str,
    name: &str,
) -> Result<(String, Option<ObjectKey>)> {
    for (workload, own) in &pods.of_workloads {
        let Some(pod) = own.iter().find(|pod| *pod.name == *name) else { continue };
        let staleness = cluster_state.target_of(workload).and_then(|target| target.view.stale_because.get(name));
        let verdict = staleness.map(|why| format!(" It is stale: {why}.")).unwrap_or_default();
        let heading =
            format!("Pod {namespace}/{name} was created at {} by {}.{verdict}", pod.created, workload.short());
        return Ok((heading, Some(workload.clone())));
    }
    if let Some(pod) = pods.others.iter().find(|pod| *pod.name == *name) {
        let uses =
            if pod.uses.is_empty() { "no source".into() } else { listed(pod.uses.iter().map(|used| &used.source)) };
        let heading = format!(
            "Pod {namespace}/{name} belongs to no workload that the controller watches, so nothing reloads it. It uses {uses}."
        );
        return Ok((heading, None));
    }
    // People ask why a pod was replaced after it has gone. A workload's pods are named after it.
    let is_namesake = |workload: &&ObjectKey| {
        name.strip_prefix(&*workload.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    match pods.of_workloads.keys().filter(is_namesake).max_by_key(|workload| workload.name.len()) {
        Some(workload) => {
            let heading =
                format!("Namespace {namespace} has no running Pod/{name}. The name fits {}.", workload.short());
            Ok((heading, Some(workload.clone())))
        }
        None => bail!("namespace {namespace} has no running Pod/{name}; name a workload or a source like deploy/web"),
    }
}
