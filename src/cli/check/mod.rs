//! `check`: whether the installation works. It writes nothing.

mod installation;
mod rights;
mod workloads;

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::styling::AnsiColor;
use serde::Serialize;

use super::{
    flags::{Namespaces, Output, help},
    kube_context::KubeContext,
    output::Format,
    state::ClusterState,
    terminal::{Palette, printable},
};
use crate::{api::Right, config::settings::Settings};

/// The most findings of one check that the table shows.
const MOST_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
It exits with 1 if a check fails. Without -n it covers every namespace, if you may list them all.

Examples:
  operator-reloader check
  operator-reloader check -n shop")]
#[command(mut_arg("output", help("wide shows every finding, however many there are")))]
pub struct Args {
    #[command(flatten)]
    within: Namespaces,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    /// The user may not see what it takes.
    Skipped,
    Warning,
    Failed,
}

type Findings = Vec<(Grade, String)>;

#[derive(Serialize)]
struct Line {
    check: &'static str,
    result: Grade,
    message: String,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let mut context = KubeContext::connect(&settings.common, &args.within).await?;
    let everything =
        Right { namespace: String::new(), group: "apps".into(), resource: "deployments".into(), verb: "list".into() };
    if args.within.namespace.is_none() && context.api.may(&everything).await? {
        context.namespace = None;
    }
    let checks = match ClusterState::of_states(&context, settings.clone(), &[]).await {
        Ok(mut cluster_state) => {
            cluster_state.catch_up(|_| true).await?;
            all_checks(&cluster_state, &settings).await?
        }
        Err(error) => vec![("Controller", vec![(Grade::Failed, format!("{error:#}"))])],
    };
    let mut lines = Vec::new();
    for (check, mut findings) in checks {
        if args.output.format == Format::Text && findings.len() > MOST_SHOWN {
            let rest = findings.split_off(MOST_SHOWN);
            findings.push((rest[0].0, format!("and {} more; -o wide shows them", rest.len())));
        }
        lines.extend(findings.into_iter().map(|(result, message)| Line { check, result, message }));
    }
    let has_failed = lines.iter().any(|line| line.result == Grade::Failed);
    args.output.format.print(&lines, || table(&lines, Palette::for_stdout()))?;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Within each check, the failures come first.
async fn all_checks(cluster_state: &ClusterState, local: &Settings) -> Result<Vec<(&'static str, Findings)>> {
    let (leader, reports, rights, rivals) = tokio::try_join!(
        installation::leader(cluster_state, &local.common),
        installation::reports(cluster_state),
        rights::check(cluster_state),
        workloads::rivals(cluster_state)
    )?;
    Ok(vec![
        ("Controller", leader),
        ("Version", installation::version(cluster_state)),
        ("Reports", reports),
        ("Rights", rights),
        ("Files", installation::files(cluster_state, local)),
        ("Rivals", rivals),
        ("Opt-ins", workloads::opt_ins(cluster_state)),
        ("Targets", workloads::targets(cluster_state)),
    ])
}

fn failures_or(failures: impl IntoIterator<Item = String>, otherwise: (Grade, String)) -> Findings {
    let findings: Findings = failures.into_iter().map(|message| (Grade::Failed, message)).collect();
    if findings.is_empty() { vec![otherwise] } else { findings }
}

fn table(lines: &[Line], palette: Palette) -> String {
    let line = |Line { check, result, message }: &Line| {
        let (word, colour) = match result {
            Grade::Ok => ("ok", AnsiColor::Green),
            Grade::Skipped => ("skipped", AnsiColor::Cyan),
            Grade::Warning => ("warning", AnsiColor::Yellow),
            Grade::Failed => ("FAILED", AnsiColor::Red),
        };
        let word = palette.paint(colour.on_default(), &format!("{word:<9}"));
        palette.paragraph(&format!("{word}{check:<12}"), &printable(message))
    };
    lines.iter().map(line).collect()
}
