//! The `mappings` subcommands.

pub mod authoring;
mod check;
mod cluster;
mod files;
mod list;

mod rbac;
mod suggest;

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    cli::{catalog, output::Format, terminal},
    config::settings::Settings,
};

#[derive(clap::Subcommand)]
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
        kind: SchemaKind,
    },
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum SchemaKind {
    Mapping,
    Policy,
}

pub async fn run(command: Command, settings: &Settings) -> Result<ExitCode> {
    catalog::local_policies(&settings.common, &settings.keys)?;
    let (in_force, is_sound) = catalog::local(&settings.common);
    match command {
        Command::Check(args) => {
            let code = check::run(args, in_force, &settings.common).await?;
            return Ok(if is_sound { code } else { ExitCode::FAILURE });
        }
        Command::List(args) => list::run(&args, &in_force)?,
        Command::Suggest(args) => suggest::run(args, &settings.common).await?,
        Command::Rbac(args) => rbac::run(&args, in_force)?,
        Command::Schema { kind } => {
            let schema = match kind {
                SchemaKind::Mapping => authoring::json_schema(),
                SchemaKind::Policy => authoring::policy_schema(),
            };
            terminal::print(&Format::Json.document(&schema)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
