//! From a file to its mappings.

use std::path::Path;

use serde_saphyr::Spanned;

use super::{document::MappingDocument, kind::Mapping};
use crate::config::file::{Problem, documents, read_bytes};

/// The mappings in one file.
pub fn read(file: &Path) -> Result<Vec<Mapping>, Problem> {
    parse(&read_bytes(file)?, &file.display().to_string())
}

/// The mappings in YAML or JSON text. One bad mapping fails the whole text.
pub fn parse(bytes: &[u8], origin: &str) -> Result<Vec<Mapping>, Problem> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for Spanned { value, referenced, .. } in documents::<Spanned<MappingDocument>>(bytes, origin)? {
        let problem = |message| Problem::new(origin, message).at(referenced);
        let mapping = Mapping::new(value, origin).map_err(problem)?;
        if mappings.iter().any(|earlier| earlier.kind() == mapping.kind()) {
            return Err(problem(format!("{} is mapped twice; put its rules in one mapping", mapping.kind())));
        }
        mappings.push(mapping);
    }
    Ok(mappings)
}
