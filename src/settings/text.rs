//! The text of a configuration, mapping or policy file.

use std::borrow::Cow;

use serde_json::Value;

#[derive(Debug, thiserror::Error)]
#[error("these bytes are not valid {encoding}; save the file as UTF-8")]
pub struct BadBytes {
    /// Line and column, from 1.
    pub position: (u64, u64),
    encoding: &'static str,
}

/// Reads UTF-8, or UTF-16 if a byte-order mark says so. Bad bytes are an error anywhere but in a comment.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, BadBytes> {
    let (text, encoding, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    if !has_bad_bytes || data_is_intact(&text) {
        return Ok(text);
    }
    let mut position = (1, 1);
    for (index, line) in text.lines().enumerate() {
        let Some((before, _)) = line.split_once(char::REPLACEMENT_CHARACTER) else { continue };
        position = (index as u64 + 1, before.chars().count() as u64 + 1);
        // A line that may be a comment is named only if there is no other.
        if !before.contains('#') {
            break;
        }
    }
    Err(BadBytes { position, encoding: encoding.name() })
}

fn data_is_intact(text: &str) -> bool {
    let documents = serde_saphyr::from_multiple::<Value>(text);
    documents.is_ok_and(|documents| !Value::from(documents).to_string().contains(char::REPLACEMENT_CHARACTER))
}
