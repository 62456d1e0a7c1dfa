//! `scan`: which pods hold old data now. It needs no controller, reads no source's data, and writes nothing.

mod gather;
mod grounds;
mod idle;
mod inventory;
mod page;
mod rows;
#[cfg(test)]
mod tests;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

pub use self::inventory::Focus;
use self::{
    gather::{Progress, gather},
    grounds::Verdict,
    inventory::{Inventory, Reported, Way},
    page::Page,
    rows::{Row, rows},
};
use super::{
    picture::{POLL, Picture},
    place::{Namespaces, Place},
    subject::{self, Name},
    terminal::{self, Format, Palette},
};
use crate::{
    model::{ObjectKey, listed, parse_duration, show_duration},
    settings::{Selector, Settings},
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader scan -A
  operator-reloader scan -n shop -o json --fail-on likely
  operator-reloader scan secret/db -A --wait   Is it safe to revoke the old password?")]
pub struct Args {
    /// Only these workloads, what these owners own, or every pod that holds these sources
    #[arg(value_name = "KIND/NAME", conflicts_with = "selector")]
    objects: Vec<String>,
    #[command(flatten)]
    within: Namespaces,
    /// Only the workloads that have these labels, or whose owner has
    #[arg(short = 'l', long, value_parser = subject::parse_selector)]
    selector: Option<Selector>,
    /// wide adds every pod's name, and the fresh workloads
    #[arg(short, long, value_enum)]
    output: Option<Format>,
    /// Exit with 1 on this verdict or a worse one; whatever may not be seen counts as unknown
    #[arg(long, value_enum, value_name = "VERDICT", ignore_case = true)]
    fail_on: Option<Verdict>,
    /// Return once no pod is stale, likely or unknown, or none is as bad as --fail-on; fail if the time runs out
    #[arg(long)]
    wait: bool,
    /// How long --wait may take
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
}

/// `program` is how the user called us, for the commands that are suggested.
pub async fn run(args: Args, settings: Settings, program: &str) -> Result<ExitCode> {
    let (started, names) = (Instant::now(), Name::parse_all(&args.objects)?);
    let place = Place::connect(&settings.common, args.within.namespace.as_deref(), args.within.all).await?;
    let cluster_flags = page::cluster_flags(&settings.common);
    let limit = args.fail_on.or(args.wait.then_some(Verdict::Unknown));
    let (progress, mut last_said) = (Progress, String::new());
    progress.show("Listing workloads, ConfigMaps and Secrets…");
    let mut picture = Picture::of_pods(&place, settings).await?;
    loop {
        let (round, focus) = (Instant::now(), Focus::of(&picture, &names, args.selector.as_ref())?);
        picture.catch_up(|target| target.workloads.iter().any(|workload| focus.may_include(workload))).await?;
        let inventory = gather(&picture, &focus, &progress).await?;
        progress.show("");
        check_sources(&inventory, &picture)?;
        let rows = rows(&inventory);
        let left: Vec<&Row<'_>> = rows.iter().filter(|row| limit.is_some_and(|limit| row.verdict >= limit)).collect();
        // No wait brings a right that is missing.
        let is_blind = !inventory.unseen.is_empty() && limit == Some(Verdict::Unknown);
        let said = listed(left.iter().map(|row| format!("{} {}/{}", row.kind.kind, row.namespace, row.name)));
        if !args.wait || left.is_empty() || is_blind || started.elapsed() >= args.timeout {
            let (palette, wide) = (Palette::for_stdout(), args.output.is_some());
            let page = Page {
                inventory: &inventory,
                rows: &rows,
                place: &place.suffix(),
                program,
                cluster_flags,
                wide,
                palette,
            };
            print(&page, args.output, &picture)?;
            if args.wait && is_blind {
                bail!("cannot tell whether every pod is fresh: {}", listed(&inventory.unseen));
            } else if args.wait && !left.is_empty() {
                bail!("after {}, pods may still hold old data: {said}", show_duration(args.timeout));
            }
            return Ok(if is_blind || !left.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
        if said != last_said {
            terminal::note(format!("Waiting for {said}"));
            last_said = said;
        }
        // A large cluster is left alone for as long as a round took.
        tokio::time::sleep(round.elapsed().max(POLL * 2).min(args.timeout.saturating_sub(started.elapsed()))).await;
        // A wait outlasts a hiccup of the API server.
        while let Err(error) = picture.take_again().await {
            if started.elapsed() >= args.timeout {
                return Err(error);
            }
            tokio::time::sleep(POLL * 2).await;
        }
    }
}

/// A misspelt source has no holder, and must not pass for one whose holders are all fresh.
fn check_sources(inventory: &Inventory<'_>, picture: &Picture) -> Result<()> {
    for source in inventory.focus.sources.iter().filter(|_| inventory.unseen.is_empty()) {
        let mut pods = inventory.workloads.iter().flat_map(|workload| workload.pods.iter().flatten());
        let mut tracked =
            inventory.workloads.iter().flat_map(|workload| &workload.reported).flat_map(Reported::sources);
        if !inventory.sources.keys().any(|key| key.source == *source)
            && !tracked.any(|its| its == source)
            && !pods.any(|pod| pod.use_of(source).is_some())
        {
            bail!("found no {source}{}, and no pod that holds one; check the name", picture.record.place.suffix());
        }
    }
    Ok(())
}

fn print(page: &Page<'_>, format: Option<Format>, picture: &Picture) -> Result<()> {
    let (document, mut warnings) = (terminal::document(format, page.rows)?, picture.record.warnings());
    if document.is_some() {
        warnings.extend(
            [&page.inventory.idle, &page.inventory.unseen, &page.inventory.asides].into_iter().flatten().cloned(),
        );
    }
    for warning in warnings {
        terminal::warn(warning);
    }
    terminal::print(&document.unwrap_or_else(|| page.render()))
}

/// The workloads in focus whose pods may hold old data, for `restart`. It warns of those that cannot be restarted.
pub async fn stale_holders(picture: &Picture, focus: &Focus) -> Result<Vec<ObjectKey>> {
    let inventory = gather(picture, focus, &Progress).await?;
    check_sources(&inventory, picture)?;
    if !inventory.unseen.is_empty() {
        bail!("cannot tell which pods are stale: {}; name the workloads instead", listed(&inventory.unseen));
    }
    let mut holders = Vec::new();
    for member in rows(&inventory).iter().flat_map(|row| &row.members).filter(|member| member.verdict > Verdict::Fresh)
    {
        let key = &member.workload.key;
        let keeps_pods =
            picture.cluster().index.object(key).is_some_and(|it| !subject::runs_once(&picture.cluster(), it));
        match &member.workload.way {
            Way::Never(instead) if !keeps_pods => {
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
