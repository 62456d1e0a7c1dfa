//! `explain`: why one workload, owner or source does or does not cause a restart.

mod near_misses;
mod page;
mod subject;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use anyhow::Result;

use self::page::Page;
use super::{
    onlooker::{self, Onlooker},
    terminal::{self, Palette},
};
use crate::{
    engine::Summary,
    settings::{Settings, parse_name},
};

#[derive(clap::Args)]
#[command(next_help_heading = None, after_help = "\
Examples:
  operator-reloader explain -n monitoring prometheus/main
  operator-reloader explain deploy/web
  operator-reloader explain secret/tls        What would a change of it restart?")]
pub struct Args {
    /// A workload, an owner or a source, named as for kubectl
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required = true)]
    object: Vec<String>,
    /// Else the context's
    #[arg(short, long, value_parser = parse_name)]
    namespace: Option<String>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let api = onlooker::connect(&settings.common).await?;
    let namespace = args.namespace.unwrap_or_else(|| api.default_namespace().into());
    let mut onlooker = Onlooker::start(api.clone(), settings, Some(&namespace)).await?;
    let (has_states, mut warnings) = match onlooker.refresh().await {
        Ok(()) => (true, Vec::new()),
        Err(error) => {
            onlooker.refresh_without_ledger().await;
            (false, vec![format!("{error}; so no state is shown")])
        }
    };
    warnings.extend(onlooker.warnings());
    let engine = onlooker.engine();
    let names = |kind: &_| {
        api.known(kind).map(|resource| [&resource.short_names[..], std::slice::from_ref(&resource.plural)].concat())
    };
    let subject = subject::find(&engine.cluster(), &namespace.into(), &args.object.join("/"), |kind| {
        names(kind).unwrap_or_default()
    });
    let subject = subject.inspect_err(|_| warnings.iter().for_each(|warning| eprintln!("warning: {warning}")))?;
    let status = |summary: &Summary<'_>| has_states.then(|| onlooker.status_of(summary));
    let page = Page { engine, status: &status, warnings: &warnings, palette: Palette::for_stdout() };
    terminal::print(&page.render(&subject)).map(|()| ExitCode::SUCCESS)
}
