//! `scan`: which pods hold old data now. It needs no controller and writes nothing. Only `search` reads a source's data.

mod copies;
mod gate;
mod gather;
mod idle;
mod inventory;
mod objections;
mod page;
mod rows;
mod search;
#[cfg(test)]
mod tests;

use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use jiff::SignedDuration;
use serde::Serialize;

pub use self::inventory::Focus;
use self::{
    copies::{SourceCopy, copies},
    gather::{ProgressLine, gather},
    inventory::{Inventory, RestartAdvice},
    objections::Verdict,
    page::ScanPage,
    rows::{ScanRow, rows},
    search::{SearchResult, ValueMatcher, old_value},
};
use super::{
    flags::{Output, Selection, WaitFlags, help},
    kube_context::KubeContext,
    output::Format,
    state::{ClusterState, POLL},
    subject,
    terminal::{self, printable},
};
use crate::{
    config::settings::Settings,
    model::{ObjectKey, listed, parse_duration, show_duration},
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader scan -A
  operator-reloader scan -n shop -o json --fail-on likely
  operator-reloader scan secret/db -A --wait   Has the rotation reached every pod?
  operator-reloader scan secret/db -A --wait --old-value-file old.txt   Is it safe to revoke?")]
#[command(mut_arg(
    "objects",
    help("Only these workloads, what these owners own, or every pod that holds these sources")
))]
#[command(mut_arg("output", help("wide adds the reasons, the dates, every pod's name and the fresh workloads")))]
#[command(mut_arg(
    "wait",
    help(
        "Return once nothing is stale, likely or unknown, or nothing is as bad as --fail-on; fail if the time runs out"
    )
))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    /// Exit with 1 on this verdict or a worse one; whatever may not be seen counts as unknown
    #[arg(long, value_enum, value_name = "VERDICT", ignore_case = true)]
    fail_on: Option<Verdict>,
    #[command(flatten)]
    waiting: WaitFlags,
    /// How long ago a named source may have been rotated
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = parse_duration)]
    since: Duration,
    /// Search Secrets, ConfigMaps and specs for the value in this file (- is standard input); fail while anything may hold it
    #[arg(long, value_name = "FILE")]
    old_value_file: Option<PathBuf>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let started = Instant::now();
    let (Selection { objects, selector }, waiting) = (&args.selection, args.waiting);
    let names = objects.names()?;
    let old_value = args.old_value_file.as_deref().map(old_value::read).transpose()?;
    let mut context = KubeContext::connect(&settings.common, &objects.within).await?;
    context.rechecks_secrets = old_value.is_some();
    let limit = args.fail_on.or((waiting.wait || old_value.is_some()).then_some(Verdict::Unknown));
    let (progress, mut last_said) = (ProgressLine, String::new());
    progress.show("Listing workloads, ConfigMaps and Secrets…");
    let search = async || match &old_value {
        Some(old_value) => search::in_sources(&context, &names, old_value).await.map(Some),
        None => Ok(None),
    };
    let (mut cluster_state, mut found) = tokio::try_join!(ClusterState::of_pods(&context, settings.clone()), search())?;
    let mut round = started;
    loop {
        let focus = Focus::of(&cluster_state, &names, selector.as_ref())?;
        cluster_state.catch_up(|target| target.workloads.iter().any(|workload| focus.may_include(workload))).await?;
        let mut inventory = take_inventory(&cluster_state, focus, found.zip(old_value.as_ref()), &progress).await?;
        inventory.since = SignedDuration::try_from(args.since).unwrap_or(SignedDuration::MAX);
        if limit.is_some() && inventory.workloads.is_empty() && inventory.unseen.is_empty() && old_value.is_none() {
            inventory.unseen.push(format!("there is no workload{}; check the namespace", context.suffix()));
        }
        progress.show("");
        let copies = copies(&inventory);
        let rows = rows(&inventory, &copies);
        let left = limit.map(|limit| as_bad_as(limit, &copies, &rows)).unwrap_or_default();
        // No wait brings a right that is missing.
        let is_blind = !inventory.unseen.is_empty() && limit == Some(Verdict::Unknown);
        let said = printable(&listed(&left));
        if !waiting.wait || left.is_empty() || is_blind || waiting.is_late(started) {
            let page = ScanPage::new(&inventory, &rows, &copies, &settings.common, args.output.format);
            print(&page, args.output.format, &cluster_state)?;
            if waiting.wait && is_blind {
                bail!("cannot tell whether every pod is fresh: {}", printable(&listed(&inventory.unseen)));
            } else if waiting.wait && !left.is_empty() {
                bail!("after {}, these may still hold old data: {said}", show_duration(waiting.timeout));
            }
            return Ok(if is_blind || !left.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
        if said != last_said {
            terminal::note(format!("Waiting for {said}"));
            last_said = said;
        }
        // A large cluster is left alone for as long as a round took.
        tokio::time::sleep(round.elapsed().max(POLL * 2).min(waiting.time_left(started))).await;
        round = Instant::now();
        found =
            despite_hiccups(waiting, started, async || tokio::try_join!(cluster_state.take_again(), search())).await?.1;
    }
}

/// A wait outlasts a hiccup of the API server.
async fn despite_hiccups<T>(
    waiting: WaitFlags,
    started: Instant,
    mut ask: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    loop {
        match ask().await {
            Err(_) if !waiting.is_late(started) => tokio::time::sleep(POLL * 2).await,
            result => return result,
        }
    }
}

async fn take_inventory<'a>(
    cluster_state: &'a ClusterState,
    mut focus: Focus,
    mut search: Option<(SearchResult, &ValueMatcher)>,
    progress: &ProgressLine,
) -> Result<Inventory<'a>> {
    if let Some((found, _)) = &search {
        focus.hits = found.old.keys().chain(&found.alike).cloned().collect();
    }
    let complete = async {
        match &mut search {
            Some((found, old_value)) => found.complete(cluster_state, old_value).await,
            None => Ok(()),
        }
    };
    let (mut inventory, ()) = tokio::try_join!(gather(cluster_state, &focus, progress), complete)?;
    gate::check_names(&inventory, cluster_state)?;
    inventory.search = search.map(|(found, _)| found);
    for note in gate::hidden_holders(&inventory, cluster_state).await? {
        if !inventory.unseen.contains(&note) {
            inventory.asides.retain(|aside| *aside != note);
            inventory.unseen.push(note);
        }
    }
    Ok(inventory)
}

/// The copies and rows that have this verdict or a worse one, each row with its pods.
fn as_bad_as(limit: Verdict, copies: &[SourceCopy], rows: &[ScanRow<'_>]) -> Vec<String> {
    let name = |copy: &SourceCopy| {
        if copy.is_put_back { format!("{} ({})", copy.object(), copy.why) } else { copy.object().to_string() }
    };
    let mut names: Vec<String> = copies.iter().filter(|copy| copy.verdict >= limit).map(name).collect();
    for row in rows.iter().filter(|row| row.verdict >= limit) {
        let pods = if row.pods.is_empty() { String::new() } else { format!(" ({})", listed(&row.pods)) };
        names.push(format!("{} {}/{}{pods}", row.kind.kind, row.namespace, row.name));
    }
    names
}

fn print(page: &ScanPage<'_>, format: Format, cluster_state: &ClusterState) -> Result<()> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Item<'a> {
        Copy(&'a SourceCopy),
        Row(&'a ScanRow<'a>),
    }
    let Inventory { search, idle, unseen, asides, .. } = page.inventory;
    // Only a search adds items that are no workloads.
    let (as_items, as_warnings) = if search.is_some() { (page.copies, &[][..]) } else { (&[][..], page.copies) };
    let items: Vec<Item<'_>> = as_items.iter().map(Item::Copy).chain(page.rows.iter().map(Item::Row)).collect();
    let mut warnings = cluster_state.installed.warnings();
    if format.is_document() {
        let unrotated = as_warnings.iter().filter(|copy| copy.verdict > Verdict::Fresh);
        warnings.extend(unrotated.map(|copy| format!("{}: {}", copy.object(), copy.why)));
        warnings.extend([idle, unseen, asides].into_iter().flatten().cloned());
    }
    for warning in warnings {
        terminal::warn(warning);
    }
    format.print(&items, || page.render())
}

/// The workloads in focus whose pods may hold old data, for `restart`. It warns of those that cannot be restarted.
pub async fn stale_holders(cluster_state: &ClusterState, focus: &Focus) -> Result<Vec<ObjectKey>> {
    let inventory = gather(cluster_state, focus, &ProgressLine).await?;
    gate::check_names(&inventory, cluster_state)?;
    if !inventory.unseen.is_empty() {
        bail!("cannot tell which pods are stale: {}; name the workloads instead", listed(&inventory.unseen));
    }
    let (cluster, rows, mut holders) = (cluster_state.cluster(), rows(&inventory, &[]), Vec::new());
    for member in rows.iter().flat_map(|row| &row.members).filter(|member| member.verdict > Verdict::Fresh) {
        let key = &member.workload.key;
        let keeps_pods = cluster.index.object(key).is_some_and(|it| !subject::runs_once(&cluster, it));
        match &member.workload.advice {
            RestartAdvice::Never(instead) if !keeps_pods => {
                terminal::warn(format!("{} may hold old data too: {instead}", key.short()))
            }
            _ if member.gains_by_restart => holders.push(key.clone()),
            _ => {
                terminal::warn(format!("a restart would not settle {}; `operator-reloader scan` says why", key.short()))
            }
        }
    }
    Ok(holders)
}
