//! `explain`: why a workload, owner, pod or source does or does not cause a restart.

mod order;
mod page;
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

use self::page::Page;
use super::{
    picture::Picture,
    place::Place,
    subject::{self, Name, Subject},
    survey::NamespacePods,
    terminal::{self, Palette},
};
use crate::{
    model::{ObjectKey, listed},
    settings::{Selector, Settings, parse_name},
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader explain -n monitoring prometheus/main
  operator-reloader explain pod/web-7d4b9c-k2x8p   Why was it replaced, or is it stale?
  operator-reloader explain secret/tls             What would a change of it restart?")]
pub struct Args {
    /// Workloads, owners, pods or sources, named as for kubectl; a name alone is a pod's
    #[arg(value_name = "KIND/NAME", required_unless_present = "selector", conflicts_with = "selector")]
    objects: Vec<String>,
    /// Namespace; else the context's
    #[arg(short, long, value_parser = parse_name)]
    namespace: Option<String>,
    /// The workloads that have these labels, or whose owner has
    #[arg(short = 'l', long, value_parser = subject::parse_selector)]
    selector: Option<Selector>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let names = match &args.objects[..] {
        [pod] if !pod.contains('/') => vec![Name::parse(&format!("pod/{pod}"))?],
        objects => Name::parse_all(objects)?,
    };
    let place = Place::connect(&settings.common, args.namespace.as_deref(), false).await?;
    let mut picture = Picture::of_states(&place, settings, &[]).await?;
    picture.catch_up(|_| true).await?;
    let namespace: Arc<str> = place.namespace.as_deref().unwrap_or_default().into();
    // Without the right to the pods, only what a webhook injects is missing.
    let pods = picture.survey.all_pods(&namespace).await;
    if let Ok(pods) = &pods {
        picture.survey.learn_injected(pods);
    }
    let (mut subjects, mut owners, mut elsewhere) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    for name in &names {
        let (heading, subject) = if name.is_pod() {
            let pods =
                pods.as_ref().map_err(|error| anyhow!("cannot list the pods in namespace {namespace}: {error}"))?;
            let (heading, workload) = find_pod(&picture, pods, &namespace, &name.name)?;
            (heading, workload.map(Subject::Object))
        } else {
            (String::new(), Some(name.find(&picture.cluster(), &namespace, &place.api)?))
        };
        match &subject {
            Some(Subject::Object(key)) => owners.extend(unmounted::owners(&picture.cluster(), key)),
            Some(Subject::Source(key)) if key.namespace == namespace => {
                if let Some(users) = picture.record.users_elsewhere(key).await {
                    elsewhere.insert(key.clone(), users);
                }
            }
            _ => {}
        }
        subjects.push((heading, subject));
    }
    if let Some(selector) = &args.selector {
        let cluster = picture.cluster();
        for workload in subject::labelled(&cluster, selector, &place)? {
            owners.extend(unmounted::owners(&cluster, &workload.key));
            subjects.push((String::new(), Some(Subject::Object(workload.key.clone()))));
        }
    }
    let mut specs = Vec::new();
    for owner in owners {
        // The advice is an extra, so an owner that cannot be read is no error.
        let json = place.api.object(&owner).await.ok().flatten().unwrap_or_default();
        if let Ok(object) = serde_json::from_slice(&json) {
            specs.push((owner, object));
        }
    }
    let (targets, warnings) = match &picture.record.obstacle {
        Some(obstacle) => (&[][..], [vec![format!("{obstacle}; so no state is shown")], picture.gaps()].concat()),
        None => (&picture.targets[..], picture.warnings(&picture.targets)),
    };
    let palette = Palette::for_stdout();
    let page = Page {
        resolver: &picture.survey.resolver,
        namespace: &namespace,
        targets,
        elsewhere: &elsewhere,
        owners: &specs,
        warnings: &warnings,
        palette,
    };
    let mut sections = Vec::new();
    for (heading, subject) in &subjects {
        if !heading.is_empty() {
            sections.push(palette.paragraph("", heading));
        }
        if let Some(subject) = subject {
            sections.push(page.render(subject));
        }
    }
    sections.extend(page.notes());
    terminal::print(&sections.join("\n")).map(|()| ExitCode::SUCCESS)
}

/// A sentence about the pod, and the workload that runs it.
fn find_pod(
    picture: &Picture,
    pods: &NamespacePods,
    namespace: &str,
    name: &str,
) -> Result<(String, Option<ObjectKey>)> {
    for (workload, own) in &pods.of_workloads {
        let Some(pod) = own.iter().find(|pod| *pod.name == *name) else { continue };
        let staleness = picture.target_of(workload).and_then(|target| target.view.stale_because.get(name));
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
