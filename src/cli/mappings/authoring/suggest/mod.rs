//! Finds where a kind is likely to take pod annotations, and writes a mapping for it. The catalog is not consulted.

mod candidate;
mod evidence;
mod suggestion;

pub use evidence::LiveExample;
pub use suggestion::Suggestion;
