//! The text of a configuration, mapping or policy file.

use std::borrow::Cow;

#[derive(Debug, thiserror::Error)]
#[error("these bytes are not valid {encoding}; save the file as UTF-8")]
pub struct BadBytes {
    /// Line and column, from 1.
    pub position: (u64, u64),
    encoding: &'static str,
}

/// Reads UTF-8, or UTF-16 if a byte-order mark says so.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, BadBytes> {
    let (text, encoding, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    if !has_bad_bytes {
        return Ok(text);
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    let (line, column) = (before.matches('\n').count(), before.chars().rev().take_while(|it| *it != '\n').count());
    Err(BadBytes { position: (line as u64 + 1, column as u64 + 1), encoding: encoding.name() })
}
