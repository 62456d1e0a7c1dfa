//! The `mappings` subcommands.

pub mod authoring;
mod check;
mod cluster;
mod files;
mod list;
mod output;
mod rbac;
mod suggest;

use std::{process::ExitCode, sync::Arc};

use crate::{api::Api, cli::terminal, config::mapping::Catalog};

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Lists the mapped kinds, and the field that restarts each
    List(list::Args),
    /// Checks the paths of mappings against CRD schemas
    Check(check::Args),
    /// Finds where a kind takes pod annotations, and prints a mapping for it
    Suggest(suggest::Args),
    /// Prints the least rights that a set of mappings needs
    Rbac(rbac::Args),
    /// Prints the JSON Schema of a mapping or a policy, for editors
    Schema {
        /// The kind of document
        #[arg(default_value = "mapping", ignore_case = true)]
        kind: DocumentKind,
    },
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum DocumentKind {
    Mapping,
    Policy,
}

/// `connect` is called only if the command needs a cluster.
pub async fn run(
    command: Command,
    catalog: Catalog,
    connect: impl AsyncFnOnce() -> anyhow::Result<Arc<Api>>,
) -> anyhow::Result<ExitCode> {
    match command {
        Command::Check(args) => return check::run(args, catalog, connect).await,
        Command::List(args) => list::run(&args, &catalog)?,
        Command::Suggest(args) => suggest::run(args, connect).await?,
        Command::Rbac(args) => rbac::run(&args, catalog)?,
        Command::Schema { kind: DocumentKind::Mapping } => terminal::print_json(&authoring::json_schema())?,
        Command::Schema { kind: DocumentKind::Policy } => terminal::print_json(&authoring::policy_schema())?,
    }
    Ok(ExitCode::SUCCESS)
}
