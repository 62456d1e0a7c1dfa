//! A command's answer, as text for people or as a document for programs.

use anyhow::Result;
use serde::Serialize;

use super::terminal;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Wide,
    Json,
    Yaml,
}

impl Format {
    pub fn is_document(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    /// YAML also stands in for the text of an answer that has none.
    pub fn document(self, answer: &impl Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(answer)? + "\n",
            Self::Text | Self::Wide | Self::Yaml => serde_saphyr::to_string(answer)?,
        })
    }

    pub fn print(self, answer: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        terminal::print(&if self.is_document() { self.document(answer)? } else { text() })
    }
}
