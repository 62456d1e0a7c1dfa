//! `mappings list`

use serde_json::{Value, json};

use super::output::Format;
use crate::{
    cli::terminal,
    config::mapping::{Catalog, Mapping},
};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The form of the output
    #[arg(short, long, default_value = "text")]
    output: Format,
}

pub fn run(args: &Args, catalog: &Catalog) -> anyhow::Result<()> {
    let mut mappings: Vec<&Mapping> = catalog.iter().map(|mapping| &**mapping).collect();
    mappings.sort_by_key(|mapping| mapping.operator());
    if args.output == Format::Json {
        return terminal::print_json(&mappings.into_iter().map(entry).collect::<Vec<_>>());
    }
    let mut rows = vec![["KIND", "GROUP", "FROM", "PATH"].map(str::to_owned).into()];
    for mapping in mappings {
        let (kind, from) = (mapping.kind(), mapping.operator().unwrap_or(mapping.origin()));
        let mut paths = mapping.paths();
        rows.push(vec![kind.kind.to_string(), kind.group.to_string(), from.into(), paths.next().unwrap_or("-".into())]);
        rows.extend(paths.map(|path| vec![String::new(), String::new(), String::new(), path]));
    }
    terminal::print(&terminal::columns(&rows).concat())
}

fn entry(mapping: &Mapping) -> Value {
    json!({
        "group": mapping.kind().group,
        "kind": mapping.kind().kind,
        "operator": mapping.operator(),
        "origin": mapping.origin(),
        "paths": mapping.paths().collect::<Vec<_>>(),
        "mapping": mapping.to_value(),
    })
}
