//! The catalog that the folders of `--mappings-dir` make.

use std::{path::PathBuf, sync::Arc};

use super::{catalog::Catalog, file::parse, kind::Mapping};
use crate::config::file::{Folder, Problem};

pub struct MappingFolders {
    base: Catalog,
    folders: Vec<Folder<Arc<Mapping>>>,
    is_first: bool,
}

#[derive(Debug)]
pub struct LoadedMappings {
    pub catalog: Catalog,
    pub problems: Vec<Problem>,
}

impl MappingFolders {
    /// A later folder's mapping replaces an earlier one's, and either replaces one in `base`.
    pub fn new(base: Catalog, dirs: Vec<PathBuf>) -> Self {
        let folders = dirs.into_iter().map(|path| Folder::new(path, "mappings", "--mappings-dir")).collect();
        Self { base, folders, is_first: true }
    }

    /// Reads the folders again. It gives a result on the first call, and whenever anything changed.
    pub fn reread(&mut self) -> Option<LoadedMappings> {
        let mut changed = std::mem::take(&mut self.is_first);
        for folder in &mut self.folders {
            changed |= folder.reread(|bytes, path| {
                Ok(parse(bytes, &path.display().to_string())?.into_iter().map(Arc::new).collect())
            });
        }
        if !changed {
            return None;
        }
        let mut loaded = LoadedMappings { catalog: self.base.clone(), problems: Vec::new() };
        for folder in &self.folders {
            loaded.add(folder);
        }
        Some(loaded)
    }
}

impl LoadedMappings {
    fn add(&mut self, folder: &Folder<Arc<Mapping>>) {
        self.problems.extend(folder.problems().cloned());
        let mut own = Catalog::default();
        for mapping in folder.items() {
            match own.get(mapping.kind()) {
                None => own.extend([mapping.clone()]),
                Some(first) => self.problems.push(Problem::new(
                    mapping.origin(),
                    format!("{} is already mapped in {}, which is used; remove one", first.kind(), first.origin()),
                )),
            }
        }
        self.catalog.extend(own.iter().cloned());
    }
}
