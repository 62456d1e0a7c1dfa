//! What users write on their objects, and how each value is read.

mod keys;
mod overrides;
mod pattern;
mod table;
mod window;

pub use keys::{KeyFilter, KeySet};
pub use overrides::{ACCEPTED, Acceptance, HELD, OVERRIDES, held};
pub use pattern::SourcePattern;
pub use table::{Definition, Placement, Syntax, definition, definitions};
pub use window::Window;

use crate::config::settings::AnnotationKeys;

pub const DELAY: &str = "operator-reloader.io/delay";
pub const RELOADER_DELAY: &str = "reloader.stakater.com/delay";
pub const STRATEGY: &str = "operator-reloader.io/strategy";
pub const HOLD: &str = "operator-reloader.io/hold";
pub const WINDOW: &str = "operator-reloader.io/window";
pub const KEYS: &str = "operator-reloader.io/keys";
pub const HOT_RELOAD: &str = "operator-reloader.io/hot-reload";
pub const STAGE: &str = "operator-reloader.io/stage";
pub const CANARY: &str = "operator-reloader.io/canary";
pub const RERUN: &str = "operator-reloader.io/rerun";
pub const SHARED_WITH: &str = "operator-reloader.io/shared-with";
pub const REVISION: &str = "operator-reloader.io/revision";
pub const RELEASE: &str = "operator-reloader.io/release";
/// On a Namespace. Reloader's `auto` is found there by accident, so it does not count.
pub const AUTO: &str = "operator-reloader.io/auto";
/// Ours, on the suspended copy that keeps a Job safe while it is recreated.
pub const REPLACES: &str = "operator-reloader.io/replaces";

/// The most items in a `reload` or `keys` annotation.
pub const MAX_NAMES: usize = 1000;

/// The annotations that concern us. The rest are never kept: some of them hold Secret values.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Annotations(Box<[(Box<str>, Box<str>)]>);

impl Annotations {
    /// Keeps likely misspellings too, for `explain` to point out.
    pub fn keep<'a>(all: impl Iterator<Item = (&'a str, &'a str)>, keys: &AnnotationKeys) -> Self {
        let concerns_us = |key: &str| {
            let lower = key.to_lowercase();
            ["reload", "stakater", "operator-r"].iter().any(|part| lower.contains(part))
                || keys.all().any(|ours| ours == key)
        };
        Self(all.filter(|(key, _)| concerns_us(key)).map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn of(pairs: impl IntoIterator<Item = (Box<str>, Box<str>)>) -> Self {
        Self(pairs.into_iter().collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Stamp,
    Evict,
    Notify,
}

pub fn parse_strategy(text: &str) -> Result<Strategy, String> {
    match text.trim().to_lowercase().as_str() {
        "stamp" => Ok(Strategy::Stamp),
        "evict" => Ok(Strategy::Evict),
        "notify" => Ok(Strategy::Notify),
        _ => Err("use stamp, evict or notify".into()),
    }
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    text.trim().to_lowercase().parse().map_err(|_| "use \"true\" or \"false\"".into())
}

pub fn parse_stage(text: &str) -> Result<i32, String> {
    text.trim().parse().map_err(|_| "use a whole number, like 1".into())
}

/// Go's spellings of true, as Reloader reads `auto`.
pub fn is_true(text: &str) -> bool {
    matches!(text, "1" | "t" | "T" | "true" | "TRUE" | "True")
}

/// The items of a comma-separated value.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A user's text, quoted, escaped and cut short for a message.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(80).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}
