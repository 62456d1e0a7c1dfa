//! `restart`: `kubectl rollout restart` that holds under an operator.

mod choice;
mod target;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use self::target::{Restart, Step};
use super::{
    picture::Picture,
    place::Place,
    subject::{self, Name},
    survey::Survey,
    terminal::{self, printable},
};
use crate::{
    annotation::{Strategy, parse_strategy},
    model::{listed, parse_duration, show_duration},
    settings::{Selector, Settings, parse_name},
};

const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader restart -n monitoring prometheus/main --wait
  operator-reloader restart sts/db --strategy evict
  operator-reloader restart secret/db   Restart what holds its old data, one target first")]
pub struct Args {
    /// Workloads or owners, or sources for the workloads that hold their old data; named as for kubectl
    #[arg(value_name = "KIND/NAME", required_unless_present = "selector", conflicts_with = "selector")]
    objects: Vec<String>,
    /// Else the context's
    #[arg(short, long, value_parser = parse_name)]
    namespace: Option<String>,
    /// The workloads that hold old data and have these labels, or whose owner has
    #[arg(short = 'l', long, value_parser = subject::parse_selector)]
    selector: Option<Selector>,
    /// Return once the old pods are gone and the new ones ready; fail if those crash or the stamp is reverted
    #[arg(long)]
    wait: bool,
    /// For --wait, and for evictions
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Restart although new pods could not start, or the change is halted or fails the certificate guard
    #[arg(long)]
    force: bool,
    /// evict replaces one pod at a time, and so always waits; else the strategy annotation, else stamp
    #[arg(long, value_parser = ["stamp", "evict"])]
    strategy: Option<String>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let (started, dry_run) = (Instant::now(), args.dry_run || settings.reloads.dry_run);
    let names = Name::parse_all(&args.objects)?;
    let strategy: Option<Strategy> = args.strategy.as_deref().and_then(|text| parse_strategy(text).ok());
    let place = Place::connect(&settings.common, args.namespace.as_deref(), false).await?;
    let mut picture = Picture::of_pods(&place, settings).await?;
    picture.catch_up(|_| !args.force).await?;
    // Everything is checked before anything is written.
    let workloads = choice::workloads(&picture, &names, args.selector.as_ref()).await?;
    let mut restarts = choice::restarts(&picture, &workloads, strategy, args.force)?;
    if restarts.is_empty() {
        eprintln!("Nothing to restart: no pod of these workloads holds old data.");
    }
    for warning in restarts.iter().flat_map(|restart| &restart.warnings) {
        eprintln!("warning: {}", printable(warning));
    }
    if dry_run {
        let lines = restarts.iter().map(|restart| restart.line(&format!("would be {}", restart.deed())));
        return terminal::print(&lines.collect::<String>()).map(|()| ExitCode::SUCCESS);
    }
    choice::outlast_the_second_of_the_write(&picture, &workloads).await;
    let mut run = Run { survey: &mut picture.survey, args: &args, started };
    for restart in &mut restarts {
        run.begin(restart, args.wait).await?;
    }
    restarts.retain(|restart| args.wait || restart.evicts());
    run.follow_to_the_end(restarts).await.map(|()| ExitCode::SUCCESS)
}

/// The writing part of the command.
struct Run<'a> {
    survey: &'a mut Survey,
    args: &'a Args,
    started: Instant,
}

impl Run<'_> {
    /// Pods are listed only for a restart that will be followed, so that a stamp needs no right to them.
    async fn begin(&mut self, restart: &mut Restart, is_followed: bool) -> Result<()> {
        if is_followed || restart.evicts() {
            restart.note_pods(self.survey).await?;
        }
        if !restart.evicts() {
            restart.stamp(self.survey).await?;
            terminal::print(&restart.line(&restart.deed()))?;
        }
        Ok(())
    }

    /// Takes one restart's next step, and prints its progress if that is new.
    async fn follow(&mut self, restart: &mut Restart) -> Result<Step> {
        let step = restart.follow(self.survey).await?;
        if let Some(news) = restart.take_news() {
            terminal::print(&restart.line(&news))?;
        }
        Ok(step)
    }

    async fn follow_to_the_end(&mut self, mut restarts: Vec<Restart>) -> Result<()> {
        while !restarts.is_empty() {
            tokio::time::sleep(POLL).await;
            let mut unfinished = Vec::new();
            for mut restart in restarts {
                match self.follow(&mut restart).await? {
                    Step::Done => {}
                    Step::Waiting => unfinished.push(restart),
                }
            }
            restarts = unfinished;
            if !restarts.is_empty() && self.started.elapsed() >= self.args.timeout {
                let timeout = show_duration(self.args.timeout);
                bail!("not done after {timeout}: {}", listed(restarts.iter().map(Restart::unfinished)));
            }
        }
        Ok(())
    }
}
