//! The flags that several commands share. A command says what one means for it with [`help`].

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Arg;

use super::{output::Format, subject::TypedName};
use crate::{
    config::settings::{Selector, parse_name},
    model::parse_duration,
};

#[derive(Clone, Default, clap::Args)]
pub struct Namespaces {
    /// Namespace; else the context's
    #[arg(short, long, value_parser = parse_name)]
    pub namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long = "all-namespaces", conflicts_with = "namespace")]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct Objects {
    /// Workloads, owners, sources or a namespace, named as for kubectl
    #[arg(id = "objects", value_name = "KIND/NAME")]
    words: Vec<String>,
    #[command(flatten)]
    pub within: Namespaces,
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    pub objects: Objects,
    /// Only the workloads that have these labels, or whose owner has
    #[arg(short = 'l', long, value_parser = parse_selector, conflicts_with = "objects")]
    pub selector: Option<Selector>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct WaitFlags {
    #[arg(long)]
    pub wait: bool,
    /// How long --wait may take
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Duration,
}

#[derive(clap::Args)]
pub struct Output {
    /// The form of the output; wide is the same as text
    #[arg(id = "output", short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: Format,
}

impl Objects {
    /// As for kubectl, `KIND NAME…` is the same as `KIND/NAME…`.
    pub fn names(&self) -> Result<Vec<TypedName>> {
        match &self.words[..] {
            [kind, names @ ..] if !names.is_empty() && self.words.iter().all(|word| !word.contains('/')) => {
                names.iter().map(|name| TypedName::parse(&format!("{kind}/{name}"))).collect()
            }
            words => words.iter().map(|word| TypedName::parse(word)).collect(),
        }
    }

    /// The one word that was given, if it has no kind.
    pub fn bare_name(&self) -> Option<&str> {
        match &self.words[..] {
            [word] if !word.contains('/') => Some(word),
            _ => None,
        }
    }
}

impl WaitFlags {
    pub fn time_left(self, started: Instant) -> Duration {
        self.timeout.saturating_sub(started.elapsed())
    }

    pub fn is_late(self, started: Instant) -> bool {
        self.time_left(started).is_zero()
    }
}

/// For clap's `mut_arg`.
pub fn help(text: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |flag| flag.help(text)
}

/// For clap's `mut_arg` of `objects`, in a command that needs either names or a selector.
pub fn required_with_help(text: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |objects| objects.help(text).required_unless_present("selector")
}

/// An empty selector is refused, since an unset variable in a script would otherwise select everything.
fn parse_selector(text: &str) -> Result<Selector, String> {
    let selector: Selector = text.parse()?;
    if !Selector::any_filters(std::slice::from_ref(&selector)) {
        return Err("it is empty; write it like team=a".into());
    }
    Ok(selector)
}
