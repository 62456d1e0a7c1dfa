//! `history`: what restarted, when and why. It reads the reports and our Events, and lists no workload.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{
    flags::{Namespaces, Output},
    kube_context::KubeContext,
    state::installed::{Installed, Wanted},
    terminal::{self, printable},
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
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let context = KubeContext::connect(&settings.common, &args.within).await?;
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
    let mut restarts = timeline(installed.rows().map(|row| &row.view), events);
    if let Ok(since) = Timestamp::now().checked_sub(args.since) {
        restarts.retain(|restart| restart.started >= since);
    }
    for warning in warnings {
        terminal::warn(warning);
    }
    if restarts.is_empty() && !args.output.format.is_document() {
        terminal::note(format!("No reload or restart{} in the last {}.", context.suffix(), show_duration(args.since)));
    } else {
        args.output.format.print(&restarts, || table(&restarts, &args.within))?;
    }
    if args.since > EVENT_LIFETIME {
        terminal::note(
            "Events expire, usually after an hour. Before then, this shows only each target's last three reloads.",
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn table(restarts: &[PastRestart], within: &Namespaces) -> String {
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
    if !within.all {
        for row in &mut rows {
            row.remove(1);
        }
    }
    terminal::columns(&rows).concat()
}
