//! The `mappings` subcommands.

mod check;
mod cluster;
mod list;
mod output;
mod rbac;
mod suggest;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use crate::mapping::{self, Catalog, Folders, Loaded, Problem};

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Lists the mapped kinds, and where each takes the stamp
    List(list::Args),
    /// Checks the paths of mappings against CRD schemas
    Check(check::Args),
    /// Finds where a kind takes pod annotations, and prints a mapping for it
    Suggest(suggest::Args),
    /// Prints the least rights that a set of mappings needs
    Rbac(rbac::Args),
    /// Prints the JSON Schema of a mapping, for editors
    Schema,
}

/// `client` is called only if the command needs a cluster.
pub async fn run(
    command: Command,
    catalog: Catalog,
    client: impl AsyncFnOnce() -> anyhow::Result<kube::Client>,
) -> anyhow::Result<ExitCode> {
    match command {
        Command::Check(args) => return check::run(args, catalog, client).await,
        Command::List(args) => list::run(&args, &catalog)?,
        Command::Suggest(args) => suggest::run(args, client).await?,
        Command::Rbac(args) => rbac::run(&args, catalog)?,
        Command::Schema => output::json(&mapping::json_schema())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The mappings of each file or folder named, apart, so that two versions of one kind can both be checked.
fn load(paths: &[PathBuf]) -> impl Iterator<Item = Loaded> {
    paths.iter().map(|path| {
        let from_folder = path.is_dir().then(|| Folders::new(Catalog::default(), vec![path.clone()]).reread());
        let mut loaded = from_folder.flatten().unwrap_or_else(|| load_file(path));
        if loaded.problems.is_empty() && loaded.catalog.iter().next().is_none() {
            loaded.problems.push(Problem::new(path.display(), "holds no mapping; `mappings suggest` writes one"));
        }
        loaded
    })
}

fn load_file(path: &Path) -> Loaded {
    let mut loaded = Loaded { catalog: Catalog::default(), problems: Vec::new() };
    match mapping::read(path) {
        Ok(mappings) => loaded.catalog.extend(mappings),
        Err(problem) => loaded.problems.push(problem),
    }
    loaded
}
