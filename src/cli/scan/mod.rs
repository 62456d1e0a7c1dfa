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
    kube_context::{KubeContext, Namespaces},
    state::{ClusterState, POLL},
    subject::{self, TypedName},
    terminal::{self, Format, Palette, printable},
};
use crate::{
    config::settings::{Selector, Settings},
    model::{ObjectKey, listed, parse_duration, show_duration},
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader scan -A
  operator-reloader scan -n shop -o json --fail-on likely
  operator-reloader scan secret/db -A --wait   Is it safe to revoke the old password?
  operator-reloader scan secret/db -A --old-value-file old.txt   Where does it still live?")]
pub struct Args {
    /// Only these workloads, what these owners own, or every pod that holds these sources
    #[arg(value_name = "KIND/NAME", conflicts_with = "selector")]
    objects: Vec<String>,
    #[command(flatten)]
    within: Namespaces,
    /// Only the workloads that have these labels, or whose owner has
    #[arg(short = 'l', long, value_parser = subject::parse_selector)]
    selector: Option<Selector>,
    /// wide adds the reasons, the dates, every pod's name and the fresh workloads
    #[arg(short, long, value_enum)]
    output: Option<Format>,
    /// Exit with 1 on this verdict or a worse one; whatever may not be seen counts as unknown
    #[arg(long, value_enum, value_name = "VERDICT", ignore_case = true)]
    fail_on: Option<Verdict>,
    /// Return once nothing is stale, likely or unknown, or nothing is as bad as --fail-on; fail if the time runs out
    #[arg(long)]
    wait: bool,
    /// How long --wait may take
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
    /// How long ago a named source may have been rotated
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = parse_duration)]
    since: Duration,
    /// Search Secrets, ConfigMaps and specs for the value in this file (- is standard input); fail if it is found
    #[arg(long, value_name = "FILE")]
    old_value_file: Option<PathBuf>,
}

/// `program` is how the user called us, for the commands that are suggested.
pub async fn run(args: Args, settings: Settings, program: &str) -> Result<ExitCode> {
    let (started, names) = (Instant::now(), TypedName::parse_all(&args.objects)?);
    let old_value = args.old_value_file.as_deref().map(old_value::read).transpose()?;
    let mut context = KubeContext::connect(&settings.common, args.within.namespace.as_deref(), args.within.all).await?;
    context.rechecks_secrets = old_value.is_some();
    let cluster_flags = page::cluster_flags(&settings.common);
    let limit = args.fail_on.or((args.wait || old_value.is_some()).then_some(Verdict::Unknown));
    let (progress, mut last_said) = (ProgressLine, String::new());
    progress.show("Listing workloads, ConfigMaps and Secrets…");
    let search = async || match &old_value {
        Some(old_value) => search::in_sources(&context, &names, old_value).await.map(Some),
        None => Ok(None),
    };
    let (mut cluster_state, mut found) = tokio::try_join!(ClusterState::of_pods(&context, settings), search())?;
    let mut round = started;
    loop {
        let focus = Focus::of(&cluster_state, &names, args.selector.as_ref())?;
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
        if !args.wait || left.is_empty() || is_blind || started.elapsed() >= args.timeout {
            let page = ScanPage {
                inventory: &inventory,
                rows: &rows,
                copies: &copies,
                where_scanned: &context.suffix(),
                program,
                cluster_flags,
                wide: args.output.is_some(),
                palette: Palette::for_stdout(),
            };
            print(&page, args.output, &cluster_state)?;
            if args.wait && is_blind {
                bail!("cannot tell whether every pod is fresh: {}", printable(&listed(&inventory.unseen)));
            } else if args.wait && !left.is_empty() {
                bail!("after {}, these may still hold old data: {said}", show_duration(args.timeout));
            }
            return Ok(if is_blind || !left.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
        if said != last_said {
            terminal::note(format!("Waiting for {said}"));
            last_said = said;
        }
        // A large cluster is left alone for as long as a round took.
        tokio::time::sleep(round.elapsed().max(POLL * 2).min(args.timeout.saturating_sub(started.elapsed()))).await;
        round = Instant::now();
        // A wait outlasts a hiccup of the API server.
        found = loop {
            match tokio::try_join!(cluster_state.take_again(), search()) {
                Ok(((), found)) => break found,
                Err(error) if started.elapsed() >= args.timeout => return Err(error),
                Err(_) => tokio::time::sleep(POLL * 2).await,
            }
        };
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
    let mut names: Vec<String> =
        copies.iter().filter(|it| it.verdict >= limit).map(|it| it.object().to_string()).collect();
    for row in rows.iter().filter(|row| row.verdict >= limit) {
        let pods = if row.pods.is_empty() { String::new() } else { format!(" ({})", listed(&row.pods)) };
        names.push(format!("{} {}/{}{pods}", row.kind.kind, row.namespace, row.name));
    }
    names
}

fn print(page: &ScanPage<'_>, format: Option<Format>, cluster_state: &ClusterState) -> Result<()> {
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
    let (document, mut warnings) = (terminal::document(format, &items)?, cluster_state.installed.warnings());
    if document.is_some() {
        let unrotated = as_warnings.iter().filter(|copy| copy.verdict > Verdict::Fresh);
        warnings.extend(unrotated.map(|copy| format!("{}: {}", copy.object(), copy.why)));
        warnings.extend([idle, unseen, asides].into_iter().flatten().cloned());
    }
    for warning in warnings {
        terminal::warn(warning);
    }
    terminal::print(&document.unwrap_or_else(|| page.render()))
}

/// The workloads in focus whose pods may hold old data, for `restart`. It warns of those that cannot be restarted.
pub async fn stale_holders(cluster_state: &ClusterState, focus: &Focus) -> Result<Vec<ObjectKey>> {
    let inventory = gather(cluster_state, focus, &ProgressLine).await?;
    gate::check_names(&inventory, cluster_state)?;
    if !inventory.unseen.is_empty() {
        bail!("cannot tell which pods are stale: {}; name the workloads instead", listed(&inventory.unseen));
    }
    let mut holders = Vec::new();
    for member in
        rows(&inventory, &[]).iter().flat_map(|row| &row.members).filter(|member| member.verdict > Verdict::Fresh)
    {
        let key = &member.workload.key;
        let keeps_pods = cluster_state
            .cluster()
            .index
            .object(key)
            .is_some_and(|it| !subject::runs_once(&cluster_state.cluster(), it));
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
