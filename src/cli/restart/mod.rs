//! `restart`: `kubectl rollout restart` that holds under an operator.

mod choice;
mod run;
mod target;

use std::{collections::BTreeMap, process::ExitCode, sync::Arc, time::Instant};

use anyhow::Result;

use self::{run::Run, target::ManualRestart};
use super::{
    flags::{Selection, WaitFlags, help, required_with_help},
    kube_context::KubeContext,
    state::ClusterState,
    terminal,
};
use crate::config::settings::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader restart -n monitoring prometheus/main --wait
  operator-reloader restart sts/db --strategy evict
  operator-reloader restart secret/db      Restart what holds its old data, one target first
  operator-reloader restart secret/db -A   The same for every copy, one namespace after another")]
#[command(mut_arg(
    "objects",
    required_with_help(
        "Workloads or owners, or sources for the workloads that hold their old data; named as for kubectl"
    )
))]
#[command(mut_arg("selector", help("The workloads that hold old data and have these labels, or whose owner has")))]
#[command(mut_arg(
    "wait",
    help("Return once the old pods are gone and the new ones ready; fail if those crash, or the restart is undone")
))]
#[command(mut_arg("timeout", help("How long --wait and evictions may take, in each namespace")))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    waiting: WaitFlags,
    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Restart although new pods could not start, or the change is halted or fails the certificate guard
    #[arg(long)]
    force: bool,
    /// stamp changes a pod annotation; evict replaces one pod at a time, and waits. The default is the strategy annotation, else stamp
    #[arg(long, value_parser = ["stamp", "evict"])]
    strategy: Option<String>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let started = Instant::now();
    let dry_run = args.dry_run || settings.reloads.dry_run;
    let Selection { objects, selector } = &args.selection;
    let names = objects.names()?;

    let context = KubeContext::connect(&settings.common, &objects.within).await?;
    let mut cluster_state = ClusterState::of_pods(&context, settings).await?;
    cluster_state.catch_up(|_| !args.force).await?;
    // Everything is checked before anything is written.
    let workloads = choice::workloads(&cluster_state, &names, selector.as_ref()).await?;
    let sources: Vec<_> = names.iter().filter_map(|name| name.source(&context.api)).collect();
    let restarts = choice::restarts(&cluster_state, &workloads, &sources, &args)?;
    if restarts.is_empty() {
        terminal::note("Nothing to restart: no pod of these workloads holds old data.");
    }
    for warning in restarts.iter().flat_map(|restart| &restart.warnings) {
        terminal::warn(warning);
    }
    if dry_run {
        for restart in &restarts {
            restart.tell(&format!("would be {}", restart.deed()))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    choice::outlast_the_second_of_the_write(&cluster_state, &workloads).await;
    // Whoever names each target has chosen them. A source or a selector may stand for many.
    let is_paced = !args.force && (selector.is_some() || !sources.is_empty());
    if !is_paced {
        Run::new(&mut cluster_state.live_objects, args.waiting, started).all_at_once(restarts).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut namespaces: BTreeMap<Arc<str>, Vec<ManualRestart>> = BTreeMap::new();
    for restart in restarts {
        namespaces.entry(restart.namespace()).or_default().push(restart);
    }
    // Copies may differ, so each namespace has its own canary. But a bad value should not get past the first namespace.
    let mut is_trial = namespaces.len() > 1;
    for restarts in namespaces.into_values() {
        let waiting = WaitFlags { wait: args.waiting.wait || std::mem::take(&mut is_trial), ..args.waiting };
        Run::new(&mut cluster_state.live_objects, waiting, Instant::now()).canary_first(restarts).await?;
    }
    Ok(ExitCode::SUCCESS)
}
