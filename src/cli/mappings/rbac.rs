//! `mappings rbac`

use std::path::PathBuf;

use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::core::ObjectMeta;
use serde::Serialize;

use super::files::load;
use crate::{
    cli::{mappings::authoring::rbac, terminal},
    config::mapping::Catalog,
};

#[derive(Clone, Debug, clap::Args)]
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
    /// The form of the output
    #[arg(short, long, default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn run(args: &Args, in_force: Catalog) -> anyhow::Result<()> {
    let mut catalog = if args.files.is_empty() { in_force } else { Catalog::default() };
    for loaded in load(&args.files) {
        if let Some(problem) = loaded.problems.into_iter().next() {
            return Err(problem.into());
        }
        catalog.extend(loaded.catalog.iter().cloned());
    }
    for (kind, plural) in rbac::assumed_plurals(&catalog) {
        eprintln!("warning: assuming that the plural of {kind} is {plural}; to be sure, give `plural` in its mapping");
    }
    if args.by_operator {
        return args.output.print(&rbac::by_operator(&catalog));
    }
    args.output.print(&ClusterRole {
        metadata: ObjectMeta { name: Some(args.name.clone()), ..ObjectMeta::default() },
        rules: Some(rbac::rules(catalog.iter().map(|mapping| &**mapping))),
        aggregation_rule: None,
    })
}

impl Format {
    fn print(self, value: &impl Serialize) -> anyhow::Result<()> {
        match self {
            Self::Yaml => terminal::print(&serde_saphyr::to_string(value)?),
            Self::Json => terminal::print_json(value),
        }
    }
}
