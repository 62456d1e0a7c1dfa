//! `restart`: `kubectl rollout restart` that holds under an operator.

mod choice;
mod run;
mod target;

use std::{
    collections::BTreeMap,
    process::ExitCode,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use self::{run::Run, target::ManualRestart};
use super::{
    kube_context::{KubeContext, Namespaces},
    state::ClusterState,
    subject::{self, TypedName},
    terminal,
};
use crate::{
    config::{
        annotation::{Strategy, parse_strategy},
        settings::{Selector, Settings},
    },
    model::parse_duration,
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader restart -n monitoring prometheus/main --wait
  operator-reloader restart sts/db --strategy evict
  operator-reloader restart secret/db      Restart what holds its old data, one target first
  operator-reloader restart secret/db -A   The same for every copy, one namespace after another")]
pub struct Args {
    /// Workloads or owners, or sources for the workloads that hold their old data; named as for kubectl
    #[arg(value_name = "KIND/NAME", required_unless_present = "selector", conflicts_with = "selector")]
    objects: Vec<String>,
    #[command(flatten)]
    within: Namespaces,
    /// The workloads that hold old data and have these labels, or whose owner has
    #[arg(short = 'l', long, value_parser = subject::parse_selector)]
    selector: Option<Selector>,
    /// Return once the old pods are gone and the new ones ready; fail if those crash, or the restart is undone
    #[arg(long)]
    wait: bool,
    /// How long --wait and evictions may take, in each namespace
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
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
    let (started, dry_run) = (Instant::now(), args.dry_run || settings.reloads.dry_run);
    let names = TypedName::parse_all(&args.objects)?;
    let strategy: Option<Strategy> = args.strategy.as_deref().and_then(|text| parse_strategy(text).ok());
    let context = KubeContext::connect(&settings.common, args.within.namespace.as_deref(), args.within.all).await?;
    let mut cluster_state = ClusterState::of_pods(&context, settings).await?;
    cluster_state.catch_up(|_| !args.force).await?;
    // Everything is checked before anything is written.
    let workloads = choice::workloads(&cluster_state, &names, args.selector.as_ref()).await?;
    let sources: Vec<_> = names.iter().filter_map(|name| name.source(&context.api)).collect();
    let restarts = choice::restarts(&cluster_state, &workloads, &sources, strategy, args.force)?;
    if restarts.is_empty() {
        terminal::note("Nothing to restart: no pod of these workloads holds old data.");
    }
    for warning in restarts.iter().flat_map(|restart| &restart.warnings) {
        terminal::warn(warning);
    }
    if dry_run {
        let lines = restarts.iter().map(|restart| restart.line(&format!("would be {}", restart.deed())));
        return terminal::print(&lines.collect::<String>()).map(|()| ExitCode::SUCCESS);
    }
    choice::outlast_the_second_of_the_write(&cluster_state, &workloads).await;
    // Whoever names each target has chosen them. A source or a selector may stand for many.
    let is_paced = !args.force && (args.selector.is_some() || !sources.is_empty());
    if !is_paced {
        return Run::new(&mut cluster_state.live_objects, &args, started)
            .all_at_once(restarts)
            .await
            .map(|()| ExitCode::SUCCESS);
    }
    let mut namespaces: BTreeMap<Arc<str>, Vec<ManualRestart>> = BTreeMap::new();
    for restart in restarts {
        namespaces.entry(restart.namespace()).or_default().push(restart);
    }
    // Copies may differ, so each namespace has its own canary. But a bad value should not get past the first namespace.
    let mut is_trial = namespaces.len() > 1;
    for restarts in namespaces.into_values() {
        let args = Args { wait: args.wait || std::mem::take(&mut is_trial), ..args.clone() };
        Run::new(&mut cluster_state.live_objects, &args, Instant::now()).canary_first(restarts).await?;
    }
    Ok(ExitCode::SUCCESS)
}
