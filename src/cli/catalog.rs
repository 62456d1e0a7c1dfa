//! The mappings and policies that a command has without a controller.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};

use super::terminal;
use crate::config::{
    mapping::{Catalog, MappingFolders},
    policy::{self, Policies},
    settings::{AnnotationKeys, Common, List},
};

/// Parsing them is a good part of a command's time, so it is done once.
pub fn builtin() -> Catalog {
    static BUILT_IN: LazyLock<Catalog> = LazyLock::new(Catalog::builtin);
    BUILT_IN.clone()
}

pub fn check_operators(common: &Common) -> Result<()> {
    for name in List::items(&common.disabled_operators) {
        if !Catalog::builtin().iter().any(|mapping| mapping.operator() == Some(name)) {
            bail!(
                "--disabled-operators names {name:?}, which is no built-in operator; `operator-reloader mappings list` has them"
            );
        }
    }
    Ok(())
}

/// The built-in mappings and those of `--mappings-dir`, and whether every file could be read.
pub fn local(common: &Common) -> (Catalog, bool) {
    let loaded = MappingFolders::new(builtin(), common.mappings_dir.clone()).reread();
    let (mut catalog, problems) = loaded.map(|loaded| (loaded.catalog, loaded.problems)).unwrap_or_default();
    for problem in &problems {
        terminal::note(format!("error: {problem}"));
    }
    catalog
        .retain(|mapping| mapping.operator().is_none_or(|operator| !List::has(&common.disabled_operators, operator)));
    (catalog, problems.is_empty())
}

/// The rules of `--policy-dir`. A command has no last good version to fall back on, so any problem is an error.
pub fn local_policies(common: &Common, keys: &AnnotationKeys) -> Result<Policies> {
    let mut folders = policy::PolicyFolders::new(&common.policy_dir, keys);
    folders.reread();
    let problems: Vec<String> = folders.problems().map(ToString::to_string).collect();
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(folders.policies())
}
