//! The mapping files named on the command line.

use std::path::{Path, PathBuf};

use crate::config::{
    file::Problem,
    mapping::{self, Catalog, LoadedMappings, MappingFolders},
};

/// The mappings of each file or folder named, apart, so that two versions of one kind can both be checked.
pub fn load(paths: &[PathBuf]) -> impl Iterator<Item = LoadedMappings> {
    paths.iter().map(|path| {
        let mut loaded = if path.is_dir() { load_folder(path) } else { load_file(path) };
        if loaded.problems.is_empty() && loaded.catalog.iter().next().is_none() {
            loaded.problems.push(Problem::new(path.display(), "holds no mapping; `mappings suggest` writes one"));
        }
        loaded
    })
}

fn load_folder(path: &Path) -> LoadedMappings {
    MappingFolders::new(Catalog::default(), vec![path.to_owned()])
        .reread()
        .expect("the first reading always gives a result")
}

fn load_file(path: &Path) -> LoadedMappings {
    let mut loaded = LoadedMappings { catalog: Catalog::default(), problems: Vec::new() };
    match mapping::read(path) {
        Ok(mappings) => loaded.catalog.extend(mappings),
        Err(problem) => loaded.problems.push(problem),
    }
    loaded
}
