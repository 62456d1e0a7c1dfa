//! `mappings rbac`

use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::core::ObjectMeta;

use super::files::load;
use crate::{
    cli::{
        flags::{Output, help},
        mappings::authoring::rbac,
        terminal,
    },
    config::mapping::Catalog,
};

#[derive(clap::Args)]
#[command(mut_arg("output", help("The form of the output; text and wide are the same as yaml")))]
pub struct Args {
    /// Mapping files or folders; without any, all mappings in force
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The name of the ClusterRole
    #[arg(long, default_value = "operator-reloader-mappings")]
    name: String,
    /// Print each operator's rules under its name, instead of a ClusterRole
    #[arg(long, conflicts_with = "name")]
    by_operator: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args, in_force: Catalog) -> Result<()> {
    let mut catalog = if args.files.is_empty() { in_force } else { Catalog::default() };
    for loaded in load(&args.files) {
        if let Some(problem) = loaded.problems.into_iter().next() {
            return Err(problem.into());
        }
        catalog.extend(loaded.catalog.iter().cloned());
    }
    for (kind, plural) in rbac::assumed_plurals(&catalog) {
        terminal::warn(format!(
            "assuming that the plural of {kind} is {plural}; to be sure, give `plural` in its mapping"
        ));
    }
    if args.by_operator {
        return terminal::print(&args.output.format.document(&rbac::by_operator(&catalog))?);
    }
    let role = ClusterRole {
        metadata: ObjectMeta { name: Some(args.name.clone()), ..ObjectMeta::default() },
        rules: Some(rbac::rules(catalog.iter().map(|mapping| &**mapping))),
        aggregation_rule: None,
    };
    terminal::print(&args.output.format.document(&role)?)
}
