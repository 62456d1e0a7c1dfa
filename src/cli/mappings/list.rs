//! `mappings list`

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cli::{flags::Output, terminal},
    config::mapping::{Catalog, Mapping},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args, catalog: &Catalog) -> Result<()> {
    let mut mappings: Vec<&Mapping> = catalog.iter().map(|mapping| &**mapping).collect();
    mappings.sort_by_key(|mapping| mapping.operator());
    let entries: Vec<Value> = mappings.iter().copied().map(entry).collect();
    args.output.format.print(&entries, || table(&mappings))
}

fn table(mappings: &[&Mapping]) -> String {
    let mut rows = vec![["KIND", "GROUP", "FROM", "PATH"].map(str::to_owned).into()];
    for mapping in mappings {
        let (kind, from) = (mapping.kind(), mapping.operator().unwrap_or(mapping.origin()));
        let mut paths = mapping.paths();
        rows.push(vec![kind.kind.to_string(), kind.group.to_string(), from.into(), paths.next().unwrap_or("-".into())]);
        rows.extend(paths.map(|path| vec![String::new(), String::new(), String::new(), path]));
    }
    terminal::columns(&rows).concat()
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
