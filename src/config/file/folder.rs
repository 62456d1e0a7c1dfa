//! A folder of mapping or policy files, polled for changes.
//!
//! Contents are compared rather than times, and links are followed on every read, so the kubelet's swap of `..data`
//! in a mounted ConfigMap needs no special case.

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
};

use super::{Problem, has_known_extension, read_bytes};

pub struct Folder<T> {
    path: PathBuf,
    /// What messages call the contents of its files, such as "mappings".
    contents: &'static str,
    /// The flag that names the folder.
    flag: &'static str,
    /// `None` until the folder has been listed.
    files: Option<BTreeMap<PathBuf, File<T>>>,
    problem: Option<Problem>,
}

struct File<T> {
    hash: Option<u64>,
    last_good: Option<Vec<T>>,
    problem: Option<Problem>,
}

impl<T> Folder<T> {
    pub fn new(path: PathBuf, contents: &'static str, flag: &'static str) -> Self {
        Self { path, contents, flag, files: None, problem: None }
    }

    /// Reads every file again, and says whether anything changed. A folder that cannot be listed keeps what it had.
    pub fn reread(&mut self, parse: impl Fn(&[u8], &Path) -> Result<Vec<T>, Problem>) -> bool {
        let (contents, flag) = (self.contents, self.flag);
        let listed = files_in(&self.path);
        let problem = listed.as_ref().err().map(|error| {
            let message = format!("cannot read the {contents} folder: {error}; create it, or correct {flag}");
            Problem::new(self.path.display(), message)
        });
        let mut changed = problem != self.problem;
        self.problem = problem;
        let Ok(paths) = listed else { return changed };
        let files = self.files.get_or_insert_default();
        changed |= files.extract_if(.., |path, _| !paths.contains(path)).count() > 0;
        for path in paths {
            let file = files.entry(path.clone()).or_insert(File { hash: None, last_good: None, problem: None });
            changed |= file.reread(&path, contents, &parse);
        }
        changed
    }

    /// The last good version of each file, in the order of their names.
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.files().flat_map(|file| file.last_good.iter().flatten())
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.problem.iter().chain(self.files().flat_map(|file| &file.problem))
    }

    /// The first problem that leaves contents unknown, because there is no last good version to use instead.
    pub fn gap(&self) -> Option<&Problem> {
        if self.files.is_none() {
            return self.problem.as_ref();
        }
        self.files().filter(|file| file.last_good.is_none()).find_map(|file| file.problem.as_ref())
    }

    fn files(&self) -> impl Iterator<Item = &File<T>> {
        self.files.iter().flat_map(BTreeMap::values)
    }
}

impl<T> File<T> {
    /// Parses the file if its bytes have changed, and says whether they have.
    fn reread(&mut self, path: &Path, what: &str, parse: impl Fn(&[u8], &Path) -> Result<Vec<T>, Problem>) -> bool {
        let contents = read_bytes(path);
        let mut hasher = DefaultHasher::new();
        contents.as_ref().map_err(|problem| &problem.message).hash(&mut hasher);
        let hash = Some(hasher.finish());
        if self.hash == hash {
            return false;
        }
        self.hash = hash;
        let parsed = contents.and_then(|bytes| {
            // Saving a file truncates it first, and for that moment nothing that it held may be lost.
            if bytes.is_empty() && self.last_good.as_ref().is_some_and(|items| !items.is_empty()) {
                let message = format!("the file has become empty; delete it to drop its {what}");
                return Err(Problem::new(path.display(), message));
            }
            parse(&bytes, path)
        });
        self.problem = parsed.as_ref().err().cloned();
        self.last_good = parsed.ok().or(self.last_good.take());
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
