//! `history`: what restarted, when and why. It reads the reports and our Events, and lists no workload.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{
    kube_context::{KubeContext, Namespaces},
    state::installed::{Installed, Wanted},
    terminal::{self, Format, printable},
};
use crate::{
    config::settings::Settings,
    model::{parse_duration, show_duration},
    report::{PastRestart, timeline},
};

/// How long an API server keeps Events, unless it is told otherwise.
const EVENT_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader history -n shop
  operator-reloader history -A --since 24h -o json")]
pub struct Args {
    #[command(flatten)]
    within: Namespaces,
    /// How far to look back
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = parse_duration)]
    since: Duration,
    /// The form of the output; wide is the same as the default
    #[arg(short, long, value_enum)]
    output: Option<Format>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let context = KubeContext::connect(&settings.common, args.within.namespace.as_deref(), args.within.all).await?;
    let namespace = context.namespace.as_deref().unwrap_or_default();
    let (installed, events) =
        tokio::join!(Installed::find(context.clone(), settings, Wanted::All), context.api.start_events(namespace));
    let installed = installed?;
    let mut warnings = installed.warnings();
    let events = match (events, &installed.obstacle) {
        (Ok(events), obstacle) => {
            warnings.extend(obstacle.iter().map(|obstacle| format!("this is only what Events tell: {obstacle}")));
            events
        }
        (Err(_), Some(obstacle)) => bail!("{obstacle}"),
        (Err(error), None) if error.code() == Some(403) && installed.controller.is_some() => {
            warnings.push("you may not list Events, so restarts by hand are missing".into());
            Vec::new()
        }
        (Err(error), None) => bail!("cannot list the Events{}: {error}", context.suffix()),
    };
    let reports = installed.reports();
    let views = reports.values().flatten().flat_map(|page| &page.targets).map(|row| &row.view);
    let mut restarts = timeline(views, events);
    let since = Timestamp::now().checked_sub(args.since).unwrap_or(Timestamp::MIN);
    restarts.retain(|restart| restart.started >= since);
    for warning in warnings {
        terminal::warn(warning);
    }
    match terminal::document(args.output, &restarts)? {
        Some(document) => terminal::print(&document)?,
        None if restarts.is_empty() => {
            terminal::note(format!(
                "No reload or restart{} in the last {}.",
                context.suffix(),
                show_duration(args.since)
            ));
        }
        None => terminal::print(&table(&restarts, args.within.all))?,
    }
    if args.since > EVENT_LIFETIME {
        terminal::note(
            "Events expire, usually after an hour. Before then, this shows only each target's last three reloads.",
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn table(restarts: &[PastRestart], has_namespaces: bool) -> String {
    let mut rows = vec![["STARTED (UTC)", "NAMESPACE", "TARGET", "RESULT", "PODS", "CAUSE"].map(String::from).to_vec()];
    for restart in restarts {
        let cells = [
            restart.started.strftime("%Y-%m-%d %H:%M:%S").to_string(),
            restart.namespace.clone(),
            restart.object().typed(),
            restart.result.clone(),
            restart.pods.map_or("-".into(), |pods| pods.to_string()),
            restart.cause.clone(),
        ];
        rows.push(cells.iter().map(|cell| printable(cell)).collect());
    }
    if !has_namespaces {
        for row in &mut rows {
            row.remove(1);
        }
    }
    terminal::columns(&rows).concat()
}
