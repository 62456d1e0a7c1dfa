//! `status`: a table of targets, as the controller reports them.

mod choice;
mod table;
mod wait;

use std::{collections::BTreeSet, process::ExitCode, time::Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;

use self::{
    choice::{Choice, choose},
    wait::{Round, verdict},
};
use super::{
    flags::{Output, Selection, WaitFlags, help},
    hazards,
    kube_context::KubeContext,
    state::{ClusterState, POLL},
    subject::TypedName,
    terminal::{self, Palette},
};
use crate::{api::Leader, config::settings::Settings, model::Reason, report::TargetView};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader status -A --problems
  operator-reloader status -A secret/db   Every target of every copy
  kubectl apply -f secret.yaml && operator-reloader status deploy/web --wait")]
#[command(mut_arg("objects", help("Only these workloads, what these owners own, or what tracks these sources")))]
#[command(mut_arg("output", help("wide adds the path, the stale pods and the message")))]
#[command(mut_arg(
    "wait",
    help(
        "Show progress until every target is current; fail if one stalls, is halted or reverted, or the time runs out"
    )
))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    /// Only the targets that are not Current, each with what to do
    #[arg(long)]
    problems: bool,
    /// Keep running, and print each target that changes
    #[arg(short, long, conflicts_with = "wait")]
    watch: bool,
    #[command(flatten)]
    waiting: WaitFlags,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let started = Instant::now();
    let (Selection { objects, selector }, waiting) = (&args.selection, args.waiting);
    let names = objects.names()?;
    let context = KubeContext::connect(&settings.common, &objects.within).await?;
    let mut cluster_state = ClusterState::of_states(&context, settings, &names).await?;
    if let Some(obstacle) = &cluster_state.installed.obstacle {
        bail!("{obstacle}");
    }
    if !waiting.wait {
        let first = choose(&cluster_state, &names, selector.as_ref())?;
        let chosen: BTreeSet<_> = first.targets.iter().map(|target| target.view.object()).collect();
        cluster_state.catch_up(|target| chosen.contains(&target.view.object())).await?;
    }
    let deadline = if waiting.wait { started.checked_add(waiting.timeout) } else { None };
    let (mut shown, mut warned, mut round_began) = (None, Vec::new(), started);
    loop {
        let choice = choose(&cluster_state, &names, selector.as_ref())?;
        let is_blind = is_blind(&cluster_state, &choice, &names);
        let round = Round { targets: &choice.targets, is_blind, is_late: waiting.is_late(started) };
        let verdict = if waiting.wait { verdict(round, |object| context.name(object)) } else { None };
        // A source may have changed again since the survey that these states were checked against.
        if matches!(verdict, Some(Ok(()))) && !cluster_state.is_surveyed_since(round_began) {
            cluster_state.survey_again().await?;
            continue;
        }
        let mut warnings = warnings(&cluster_state, &choice);
        if verdict.is_some() {
            warnings.extend(closing_warnings(&cluster_state, &choice).await);
        }
        warnings.iter().filter(|warning| !warned.contains(*warning)).for_each(terminal::warn);
        let rows: Vec<TargetView> = choice.targets.iter().map(|target| target.view.clone()).collect();
        if rows.is_empty() && shown.is_none() && names.is_empty() && !args.output.format.is_document() {
            terminal::note(format!(
                "No targets{}. `operator-reloader explain KIND/NAME` says why a workload is not reloaded.",
                context.suffix()
            ));
        }
        if verdict.is_some() || !waiting.wait && !args.watch {
            print_last(&rows, shown.as_deref(), &args)?;
            return verdict.unwrap_or(Ok(())).map(|()| ExitCode::SUCCESS);
        }
        // A program that waits gets one document, the last.
        if args.watch || !args.output.format.is_document() {
            print(&rows, shown.as_deref(), &args)?;
        }
        if args.watch && terminal::is_closed() {
            return Ok(ExitCode::SUCCESS);
        }
        (shown, warned) = (Some(rows), warnings);
        round_began = next_round(&mut cluster_state, deadline).await?;
    }
}

/// Prints the rows that have changed since those that were `shown`.
fn print(rows: &[TargetView], shown: Option<&[TargetView]>, args: &Args) -> Result<()> {
    terminal::print(&table::render(rows, shown, args, Palette::for_stdout(), Timestamp::now())?)
}

fn print_last(rows: &[TargetView], shown: Option<&[TargetView]>, args: &Args) -> Result<()> {
    if args.output.format.is_document() {
        return print(rows, None, args);
    }
    print(rows, shown, args)?;
    if rows.is_empty() { Ok(()) } else { terminal::print(&table::counts(rows)) }
}

/// Refreshes the state, and gives when it began to. A failure ends it only after `deadline`, but is told at once.
async fn next_round(cluster_state: &mut ClusterState, deadline: Option<Instant>) -> Result<Instant> {
    let (last_seen, mut has_warned) = (Timestamp::now(), false);
    loop {
        tokio::time::sleep(POLL).await;
        let round = Instant::now();
        match cluster_state.refresh().await {
            Ok(()) => {
                if has_warned {
                    terminal::note("The API server answers again.");
                }
                return Ok(round);
            }
            Err(error) if deadline.is_some_and(|deadline| deadline <= Instant::now()) => return Err(error),
            Err(_) if has_warned => {}
            Err(error) => {
                has_warned = true;
                terminal::warn(format!("the states above are from {last_seen:.0}, and may be out of date: {error:#}"));
            }
        }
    }
}

fn is_blind(cluster_state: &ClusterState, choice: &Choice<'_>, names: &[TypedName]) -> bool {
    let may_miss_workloads = (names.is_empty() || !choice.sources.is_empty()) && !cluster_state.gaps().is_empty();
    may_miss_workloads
        || choice.names_hidden_source
        || !choice.pending.is_empty()
        || cluster_state.installed.leader() == Leader::Stopped
}

fn warnings(cluster_state: &ClusterState, choice: &Choice<'_>) -> Vec<String> {
    let cluster = cluster_state.cluster();
    let mut warnings = [cluster_state.warnings(choice.targets.iter().copied()), choice.pending.clone()].concat();
    // The message of such a target advises a restart, so people are told what that would lose.
    for target in choice.targets.iter().filter(|target| target.view.reason == Reason::Unverified) {
        let mut workloads = target.workloads.iter().filter_map(|key| cluster.index.object(key));
        if let Some(loss) = workloads.find_map(|workload| hazards::loss(&cluster, workload)) {
            warnings.push(format!("{}: {loss}", cluster_state.context().name(&target.view.object())));
        }
    }
    warnings
}

/// What the end of a wait does not show.
async fn closing_warnings(cluster_state: &ClusterState, choice: &Choice<'_>) -> Vec<String> {
    let mut warnings = choice::uncovered_holders(cluster_state, choice).await;
    if cluster_state.installed.leader() == Leader::Hidden {
        warnings.push("cannot tell whether a controller runs, as you may not read its Lease".into());
    }
    warnings
}
