//! The rules that the folders of `--policy-dir` hold.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use super::{
    document::{PolicyDocument, WrittenRule},
    rule::PolicyRule,
};
use crate::config::{
    file::{Folder, Problem, documents},
    settings::AnnotationKeys,
};

/// The rules in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policies {
    /// The rules, ordered by folder, then by file name, then as written.
    pub rules: Vec<PolicyRule>,
    /// Why some rules are not known. They may have held a window, so no reload may start.
    pub gap: Option<String>,
}

impl Policies {
    /// What one tenant may see of them.
    pub fn within(&self, namespace: &str) -> Self {
        Self { rules: self.rules.iter().filter_map(|rule| rule.within(namespace)).collect(), gap: self.gap.clone() }
    }

    pub fn join(self, other: Self) -> Self {
        Self { rules: [self.rules, other.rules].concat(), gap: self.gap.or(other.gap) }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.gap.is_none()
    }
}

pub struct PolicyFolders {
    folders: Vec<Folder<PolicyRule>>,
    keys: AnnotationKeys,
}

impl PolicyFolders {
    pub fn new(dirs: &[PathBuf], keys: &AnnotationKeys) -> Self {
        let folders = dirs.iter().map(|path| Folder::new(path.clone(), "policies", "--policy-dir")).collect();
        Self { folders, keys: keys.clone() }
    }

    /// Whether anything changed.
    pub fn reread(&mut self) -> bool {
        let mut changed = false;
        for folder in &mut self.folders {
            changed |= folder.reread(|bytes, path| parse(bytes, path, &self.keys));
        }
        changed
    }

    pub fn policies(&self) -> Policies {
        Policies {
            rules: self.folders.iter().flat_map(Folder::items).cloned().collect(),
            gap: self.folders.iter().find_map(Folder::gap).map(|problem| {
                format!("a policy cannot be read, so reloads are held until it is corrected: {problem}")
            }),
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.folders.iter().flat_map(Folder::problems)
    }
}

/// The rules in YAML or JSON text, all or none.
pub fn parse(bytes: &[u8], file: &Path, keys: &AnnotationKeys) -> Result<Vec<PolicyRule>, Problem> {
    let (origin, name) = (file.display().to_string(), file.file_name().unwrap_or_default().to_string_lossy());
    let written = documents::<PolicyDocument>(bytes, &origin)?.into_iter().flat_map(|document| document.rules);
    let rule = |(Spanned { mut value, referenced, .. }, number): (Spanned<WrittenRule>, usize)| {
        value.validate(keys).map_err(|message| Problem::new(&origin, message).at(referenced))?;
        Ok(PolicyRule::new(value, &name, number, keys))
    };
    written.zip(1..).map(rule).collect()
}
