//! `accept`: a person vouches for the pods that the controller could not verify.

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use anyhow::{Result, bail};

use super::{Named, cluster_state_of, edit, select_all};
use crate::{
    cli::{kube_context::Namespaces, state::ClusterState, subject::TypedName, terminal},
    config::{
        annotation::{ACCEPTED, Acceptance, MAX_NAMES, items},
        settings::Settings,
    },
    model::{ObjectKey, Reason, SourceRef, listed},
    report::CheckedTarget,
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
A target is Unverified when a source was written after its pods started, while no controller was watching. Accept it if \
you know that the pods hold the present data. If you are not sure, restart it instead.

Examples:
  operator-reloader accept deploy/web
  operator-reloader accept secret/db   Only the doubts about this source
  operator-reloader accept -A          Every Unverified target, as after a first install")]
pub struct Args {
    /// Workloads, owners or sources, named as for kubectl; without any, every Unverified target
    #[arg(value_name = "KIND/NAME")]
    objects: Vec<String>,
    #[command(flatten)]
    within: Namespaces,
}

/// A namespace, a target with a workload there, and a source that it is unverified for.
type Doubt = (Arc<str>, ObjectKey, SourceRef);

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let names = TypedName::parse_all(&args.objects)?;
    let mut cluster_state = cluster_state_of(&names, &names, &args.within, settings).await?;
    cluster_state.catch_up(|_| true).await?;
    let (selected, mut doubts) = (select_all(&cluster_state, &names)?, BTreeSet::new());
    for Named { namespace, source, targets, .. } in &selected {
        let is_meant = |(its_namespace, _, its): &Doubt| {
            source.as_ref().is_none_or(|source| source.within(namespace) == its.within(its_namespace))
        };
        doubts.extend(targets.iter().copied().flat_map(doubts_of).filter(is_meant));
    }
    if names.is_empty() {
        doubts.extend(cluster_state.targets.iter().flat_map(doubts_of));
    }
    if doubts.is_empty() {
        let mut targets = selected.iter().flat_map(|named| &named.targets).map(|target| &target.view);
        if let Some(view) = targets.find(|view| view.reason != Reason::UpToDate && view.reason != Reason::Unverified) {
            bail!("{} is not Unverified, but {} ({}): {}", view.object(), view.state, view.reason, view.message);
        }
        terminal::note("Nothing to accept: no such target is Unverified.");
    }
    for doubts in Vec::from_iter(doubts).chunk_by(|a, b| a.0 == b.0) {
        accept(&cluster_state, doubts).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn doubts_of(target: &CheckedTarget) -> Vec<Doubt> {
    let stale = target.view.stale_because.values().filter(|_| target.view.reason == Reason::Unverified);
    let sources = stale.filter(|staleness| staleness.unverified).flat_map(|staleness| &staleness.sources);
    sources.map(|source| (target.namespace.clone(), target.view.object(), source.clone())).collect()
}

/// Accepts doubts of one namespace.
async fn accept(cluster_state: &ClusterState, doubts: &[Doubt]) -> Result<()> {
    let namespace = &doubts[0].0;
    let (doubts, left) = doubts.split_at(doubts.len().min(MAX_NAMES));
    // The controller stores what it has taken in, so the oldest items can make room.
    let with_doubts = |before: &str, version| {
        let new = doubts.iter().map(|(_, target, source)| Acceptance { source: source.clone(), version }.item(target));
        let all: Vec<String> = new.chain(items(before).map(Into::into)).take(MAX_NAMES).collect();
        all.join(",")
    };
    edit(cluster_state, namespace, ACCEPTED, with_doubts).await?;
    let prefix =
        if cluster_state.installed.context.namespace.is_none() { format!("{namespace} ") } else { String::new() };
    for doubts in doubts.chunk_by(|a, b| a.1 == b.1) {
        let sources = listed(doubts.iter().map(|(_, _, source)| source));
        terminal::print(&format!("{prefix}{}: accepted as holding the present {sources}\n", doubts[0].1.typed()))?;
    }
    if !left.is_empty() {
        bail!("namespace {namespace} has {} more to accept; run this again", left.len());
    }
    Ok(())
}
