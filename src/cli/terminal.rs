//! Output for people: aligned columns, and colour only on a terminal.

use std::io::{ErrorKind, IsTerminal, Write, stdout};

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};

use crate::model::State;

/// A reader that has had enough, like `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        result => Ok(result?),
    }
}

#[derive(Clone, Copy)]
pub struct Palette {
    pub colour: bool,
}

impl Palette {
    pub fn for_stdout() -> Self {
        Self { colour: stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    fn paint(self, style: Style, text: &str) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.into() }
    }

    pub fn bold(self, text: &str) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn state(self, state: State) -> String {
        let colour = match state {
            State::Current => AnsiColor::Green,
            State::Pending | State::Rolling => AnsiColor::Cyan,
            State::Held => AnsiColor::Yellow,
            State::Stalled | State::Reverted | State::Failed => AnsiColor::Red,
        };
        self.paint(colour.on_default(), &state.to_string())
    }
}

/// What a cell takes on the screen, without its colour codes.
fn width(cell: &str) -> usize {
    let mut parts = cell.split('\u{1b}');
    let first = parts.next().unwrap_or_default();
    parts.map(|part| part.split_once('m').unwrap_or_default().1).chain([first]).map(|text| text.chars().count()).sum()
}

/// One line for each row.
pub fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let widest =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| width(cell)).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(widest).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, widest)| format!("{cell}{}", " ".repeat(widest - width(cell) + 3)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
