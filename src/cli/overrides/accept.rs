//! `accept`: a person vouches for the pods that the controller could not verify.

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use anyhow::{Result, bail};

use super::{Named, cluster_state_of, edit, select_all};
use crate::{
    cli::{
        flags::{Objects, help},
        state::ClusterState,
        terminal,
    },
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
#[command(mut_arg(
    "objects",
    help("Workloads, owners or sources, named as for kubectl; without any, every Unverified target")
))]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
}

/// A source that a target is unverified for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Doubt {
    /// That of the target's workloads, since a cluster-scoped owner has none.
    namespace: Arc<str>,
    target: ObjectKey,
    source: SourceRef,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let names = args.objects.names()?;
    let mut cluster_state = cluster_state_of(&names, &names, &args.objects.within, settings).await?;
    cluster_state.catch_up(|_| true).await?;
    let (selected, mut doubts) = (select_all(&cluster_state, &names)?, BTreeSet::new());
    for Named { namespace, source, targets, .. } in &selected {
        let is_meant = |doubt: &Doubt| {
            source.as_ref().is_none_or(|source| source.within(namespace) == doubt.source.within(&doubt.namespace))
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
    for doubts in Vec::from_iter(doubts).chunk_by(|a, b| a.namespace == b.namespace) {
        accept(&cluster_state, doubts).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn doubts_of(target: &CheckedTarget) -> Vec<Doubt> {
    if target.view.reason != Reason::Unverified {
        return Vec::new();
    }
    let stale = target.view.stale_because.values();
    let sources = stale.filter(|staleness| staleness.unverified).flat_map(|staleness| &staleness.sources);
    sources
        .map(|source| Doubt {
            namespace: target.namespace.clone(),
            target: target.view.object(),
            source: source.clone(),
        })
        .collect()
}

/// Accepts doubts of one namespace.
async fn accept(cluster_state: &ClusterState, doubts: &[Doubt]) -> Result<()> {
    let namespace = &doubts[0].namespace;
    let (doubts, left) = doubts.split_at(doubts.len().min(MAX_NAMES));
    // The controller stores what it has taken in, so the oldest items can make room.
    let with_doubts = |before: &str, version| {
        let new = doubts
            .iter()
            .map(|Doubt { target, source, .. }| Acceptance { source: source.clone(), version }.item(target));
        let all: Vec<String> = new.chain(items(before).map(Into::into)).take(MAX_NAMES).collect();
        all.join(",")
    };
    edit(cluster_state, namespace, ACCEPTED, with_doubts).await?;

    for doubts in doubts.chunk_by(|a, b| a.target == b.target) {
        let sources = listed(doubts.iter().map(|doubt| &doubt.source));
        cluster_state.context().tell(
            namespace,
            &doubts[0].target,
            &format!("accepted as holding the present {sources}"),
        )?;
    }
    if !left.is_empty() {
        bail!("namespace {namespace} has {} more to accept; run this again", left.len());
    }
    Ok(())
}
