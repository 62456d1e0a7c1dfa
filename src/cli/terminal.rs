//! Output for people: aligned columns, and on a terminal colour and wrapped lines.

use std::{
    fmt::Display,
    io::{ErrorKind, IsTerminal, Write, stderr, stdout},
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use textwrap::core::display_width;

use crate::model::State;

const OWN_NAME: &str = env!("CARGO_PKG_NAME");

/// What the user typed to call us, such as `kubectl reloader`.
pub fn program() -> &'static str {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        let path = std::env::args_os().next().unwrap_or_default();
        let plugin = Path::new(&path).file_stem().and_then(|name| name.to_str()?.strip_prefix("kubectl-"));
        plugin.map_or(OWN_NAME.into(), |plugin| format!("kubectl {}", plugin.replace('_', "-")))
    });
    &PROGRAM
}

pub fn is_plugin() -> bool {
    program() != OWN_NAME
}

/// Spells the commands in a message as the user would type them. The controller writes many of the messages.
fn with_program(message: &str) -> String {
    message.replace(concat!("`", env!("CARGO_PKG_NAME"), " "), &format!("`{} ", program()))
}

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Writes to standard output. A reader that has had enough, like `head`, changes neither what a command does nor its
/// exit code.
pub fn print(text: &str) -> Result<()> {
    match stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => IS_CLOSED.store(true, Ordering::Relaxed),
        result => result.context("cannot write to standard output")?,
    }
    Ok(())
}

/// Whether [`print`] has found that nobody reads any more.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// Writes a line to standard error. `eprintln!` would panic on a closed pipe, and so end a restart midway.
pub fn note(line: impl Display) {
    _ = writeln!(stderr(), "{}", with_program(&line.to_string()));
}

pub fn warn(warning: impl Display) {
    note(format_args!("warning: {}", printable(&warning.to_string())));
}

#[derive(Clone, Copy)]
pub struct Palette {
    pub colour: bool,
    /// `None` in a pipe, where a whole line is easier to search.
    pub width: Option<usize>,
}

impl Palette {
    pub fn for_stdout() -> Self {
        Self {
            colour: stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            width: terminal_size::terminal_size_of(stdout()).map(|(width, _)| width.0.into()),
        }
    }

    pub fn fits(self, line: &str) -> bool {
        self.width.is_none_or(|width| display_width(line) <= width)
    }

    /// `head` and then `text`, whose further lines hang below its first.
    pub fn paragraph(self, head: &str, text: &str) -> String {
        let indent = " ".repeat(display_width(head) + if head.is_empty() { 0 } else { 2 });
        let options = textwrap::Options::new(self.width.unwrap_or(usize::MAX))
            .initial_indent(head)
            .subsequent_indent(&indent)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false);
        textwrap::fill(&with_program(text.trim_end()), options) + "\n"
    }

    pub fn paint(self, style: Style, text: &str) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.into() }
    }

    pub fn bold(self, text: &str) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn state(self, state: State) -> String {
        let colour = match state {
            State::Current => AnsiColor::Green,
            State::Pending | State::Rolling => AnsiColor::Cyan,
            State::Held | State::Unknown => AnsiColor::Yellow,
            State::Stalled | State::Reverted | State::Failed => AnsiColor::Red,
        };
        self.paint(colour.on_default(), &state.to_string())
    }
}

/// Makes text safe for a terminal. Kubernetes does not validate all of it, such as the name in a reference.
pub fn printable(text: &str) -> String {
    with_program(text).replace(char::is_control, "?")
}

/// One line for each row.
pub fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let widest = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| display_width(cell)).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(widest).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, widest)| format!("{cell}{}", " ".repeat(widest - display_width(cell) + 3)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// A number and its noun, such as `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
