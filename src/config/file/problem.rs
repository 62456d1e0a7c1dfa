//! What is wrong with a file, where, and what to do about it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problem {
    pub file: String,
    /// Line and column, from 1.
    pub position: Option<(u64, u64)>,
    /// The cause, then the remedy.
    pub message: String,
}

impl Problem {
    pub fn new(file: impl fmt::Display, message: impl Into<String>) -> Self {
        Self { file: file.to_string(), position: None, message: message.into() }
    }

    pub(crate) fn at(self, location: serde_saphyr::Location) -> Self {
        // The parser gives line 0 where it knows no position.
        let position = if location.line() > 0 { Some((location.line(), location.column())) } else { None };
        Self { position, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some((line, column)) => write!(f, "{}:{line}:{column}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// The candidate that `typed` is most likely a slip for.
pub(crate) fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |candidate: &str| strsim::normalized_damerau_levenshtein(&typed, &candidate.to_lowercase());
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}
