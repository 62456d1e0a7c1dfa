//! Folders of mapping files, polled for changes.
//!
//! Contents are compared rather than times, and links are followed on every read, so the kubelet's swap of `..data`
//! in a mounted ConfigMap needs no special case.

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    catalog::Catalog,
    file::{has_known_extension, parse, read_bytes},
    kind::Mapping,
    problem::Problem,
};

pub struct Folders {
    base: Catalog,
    folders: Vec<Folder>,
    is_first: bool,
}

#[derive(Debug)]
pub struct Loaded {
    pub catalog: Catalog,
    pub problems: Vec<Problem>,
}

struct Folder {
    path: PathBuf,
    files: BTreeMap<PathBuf, MappingFile>,
    problem: Option<Problem>,
}

#[derive(Default)]
struct MappingFile {
    hash: Option<u64>,
    last_good: Vec<Arc<Mapping>>,
    problem: Option<Problem>,
}

impl Folders {
    /// A later folder's mapping replaces an earlier one's, and either replaces one in `base`.
    pub fn new(base: Catalog, dirs: Vec<PathBuf>) -> Self {
        let folders = dirs.into_iter().map(|path| Folder { path, files: BTreeMap::new(), problem: None }).collect();
        Self { base, folders, is_first: true }
    }

    /// Gives a result on the first call, and whenever anything changed.
    pub fn reread(&mut self) -> Option<Loaded> {
        let mut changed = std::mem::take(&mut self.is_first);
        for folder in &mut self.folders {
            changed |= folder.reread();
        }
        changed.then(|| {
            let mut loaded = Loaded { catalog: self.base.clone(), problems: Vec::new() };
            self.folders.iter().for_each(|folder| folder.add_to(&mut loaded));
            loaded
        })
    }
}

impl Folder {
    /// Whether anything changed. A folder that cannot be listed keeps what it had.
    fn reread(&mut self) -> bool {
        let listed = files_in(&self.path);
        let problem = listed.as_ref().err().map(|error| {
            let message = format!("cannot read the mappings folder: {error}; create it, or correct --mappings-dir");
            Problem::new(self.path.display(), message)
        });
        let mut changed = problem != self.problem;
        self.problem = problem;
        let Ok(paths) = listed else { return changed };
        let before = self.files.len();
        self.files.retain(|path, _| paths.contains(path));
        changed |= self.files.len() != before;
        for path in paths {
            changed |= self.files.entry(path.clone()).or_default().reread(&path);
        }
        changed
    }

    fn add_to(&self, loaded: &mut Loaded) {
        loaded.problems.extend(self.problem.clone());
        let mut own = Catalog::default();
        for file in self.files.values() {
            loaded.problems.extend(file.problem.clone());
            for mapping in &file.last_good {
                match own.get(mapping.kind()) {
                    None => own.extend([mapping.clone()]),
                    Some(first) => loaded.problems.push(Problem::new(
                        mapping.origin(),
                        format!("{} is already mapped in {}, which is used; remove one", first.kind(), first.origin()),
                    )),
                }
            }
        }
        loaded.catalog.extend(own.iter().cloned());
    }
}

impl MappingFile {
    /// Whether it changed.
    fn reread(&mut self, path: &Path) -> bool {
        let contents = read_bytes(path);
        let mut hasher = DefaultHasher::new();
        contents.as_ref().map_err(|problem| &problem.message).hash(&mut hasher);
        if self.hash.replace(hasher.finish()) == Some(hasher.finish()) {
            return false;
        }
        let parsed = contents.and_then(|bytes| {
            // Saving a file truncates it first, and for that moment its workloads must not lose their owner's mapping.
            if bytes.is_empty() && !self.last_good.is_empty() {
                return Err(Problem::new(path.display(), "the file has become empty; delete it to drop its mappings"));
            }
            parse(&bytes, &path.display().to_string())
        });
        self.problem = parsed.as_ref().err().cloned();
        if let Ok(mappings) = parsed {
            self.last_good = mappings.into_iter().map(Arc::new).collect();
        }
        true
    }
}

/// The YAML and JSON files directly in a folder. Hidden names are editors' and the kubelet's own.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        // Opening a pipe would block for ever. A dangling link stays in, to be reported.
        let is_special = fs::metadata(&path).is_ok_and(|found| !found.is_file());
        if !is_hidden && !is_special && has_known_extension(&path) {
            files.push(path);
        }
    }
    Ok(files)
}
