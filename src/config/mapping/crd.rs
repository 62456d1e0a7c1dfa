//! CustomResourceDefinitions, as far as checking and suggesting mappings needs them.

use std::{fmt, fs, path::Path};

use kube::core::Version;
use serde_json::Value;

use super::schema::pruned_fields;
use crate::{
    config::file::{Problem, decode, explain, has_known_extension},
    model::GroupKind,
};

#[derive(Clone, Debug)]
pub struct Crd {
    pub kind: GroupKind,
    spec: Value,
}

impl Crd {
    /// Gives `None` for an object that is no CRD. Entries of a list from the API server have no `kind` of their own.
    pub fn from_value(mut object: Value) -> Option<Self> {
        if object.get("kind").is_some_and(|kind| kind != "CustomResourceDefinition") {
            return None;
        }
        let spec = object.get_mut("spec")?.take();
        Some(Self { kind: GroupKind::new(spec["group"].as_str()?, spec["names"]["kind"].as_str()?), spec })
    }

    pub fn plural(&self) -> &str {
        self.spec["names"]["plural"].as_str().unwrap_or_default()
    }

    pub fn is_cluster_scoped(&self) -> bool {
        self.spec["scope"] == "Cluster"
    }

    /// Whether `name` is what kubectl would take for it: a kind, plural or short name, with or without the group.
    pub fn answers_to(&self, name: &str) -> bool {
        let (name, group) = name.split_once('.').unwrap_or((name, &self.kind.group));
        let names = &self.spec["names"];
        let short = names["shortNames"].as_array().into_iter().flatten();
        let mut known = [&names["kind"], &names["plural"], &names["singular"]].into_iter().chain(short);
        group.eq_ignore_ascii_case(&self.kind.group)
            && known.any(|known| known.as_str().is_some_and(|known| known.eq_ignore_ascii_case(name)))
    }

    /// The name and schema of a served version: the one wanted, else the stored one, else the one that discovery
    /// prefers. The controller chooses in the same order.
    pub fn version(&self, wanted: Option<&str>) -> Option<(&str, &Value)> {
        let served = self.versions().filter(|version| version["served"] != false);
        let candidates = served.filter(|version| wanted.is_none_or(|wanted| version["name"] == wanted));
        let best =
            candidates.max_by_key(|version| (version["storage"] == true, Version::parse(name(version)).priority()))?;
        Some((name(best), schema(best)))
    }

    /// What a write through this version would erase. A conversion webhook is trusted to keep everything.
    pub fn loss_through(&self, version: &str) -> Option<ErasedFields> {
        if self.spec["conversion"]["strategy"] == "Webhook" {
            return None;
        }
        let stored = self.versions().find(|version| version["storage"] == true)?;
        let written = self.versions().find(|other| name(other) == version)?;
        let fields = pruned_fields(schema(stored), schema(written));
        if fields.is_empty() {
            return None;
        }
        Some(ErasedFields { written: version.to_owned(), stored: name(stored).to_owned(), fields })
    }

    fn versions(&self) -> impl Iterator<Item = &Value> {
        self.spec["versions"].as_array().into_iter().flatten()
    }
}

fn name(version: &Value) -> &str {
    version["name"].as_str().unwrap_or_default()
}

fn schema(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

/// The fields of the storage version that another version lacks.
#[derive(Debug)]
pub struct ErasedFields {
    written: String,
    stored: String,
    fields: Vec<String>,
}

impl fmt::Display for ErasedFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (named, others) = self.fields.split_at(self.fields.len().min(3));
        write!(f, "a write through {} erases {}", self.written, named.join(", "))?;
        if !others.is_empty() {
            write!(f, " and {} more", others.len())?;
        }
        write!(f, ", which {} stores", self.stored)
    }
}

/// The CRDs in a file or a folder tree, and the files that could not be read.
#[derive(Debug, Default)]
pub struct CrdFiles {
    pub crds: Vec<Crd>,
    pub skipped: Vec<Problem>,
}

impl CrdFiles {
    /// Finding no CRD at all is an error: every check would pass.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let mut found = Self::default();
        found.add(path)?;
        if found.crds.is_empty() {
            let message = "holds no CustomResourceDefinition; save one with `kubectl get crd NAME -o yaml`";
            return Err(found.skipped.into_iter().next().unwrap_or_else(|| Problem::new(path.display(), message)));
        }
        Ok(found)
    }

    fn add(&mut self, path: &Path) -> Result<(), Problem> {
        let unreadable =
            |error| Problem::new(path.display(), format!("cannot read it: {error}; check its name and permissions"));
        if !path.is_dir() {
            let documents = documents(&fs::read(path).map_err(unreadable)?, &path.display().to_string())?;
            self.crds.extend(documents.into_iter().flat_map(list_items).filter_map(Crd::from_value));
            return Ok(());
        }
        let mut entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(unreadable)?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            // Links to folders are not followed: they can form a loop.
            let (child, is_folder) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
            if (is_folder || (child.is_file() && has_known_extension(&child)))
                && let Err(problem) = self.add(&child)
            {
                self.skipped.push(problem);
            }
        }
        Ok(())
    }
}

fn documents(bytes: &[u8], origin: &str) -> Result<Vec<Value>, Problem> {
    let text = decode(bytes, origin)?;
    if let Ok(document) = serde_json::from_str(&text) {
        return Ok(vec![document]);
    }
    // An operator's bundle has megabytes of deeply nested schemas.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: 100, max_nodes: 5_000_000, max_events: 20_000_000 },
        strict_booleans: true,
    };
    serde_saphyr::from_multiple_with_options(&text, options)
        .map_err(|error| explain(&error, origin, "100 levels or 5 million nodes"))
}

fn list_items(mut document: Value) -> Vec<Value> {
    match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    }
}
