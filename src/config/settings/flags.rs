//! Settings as flags. Whatever its origin, a setting is read as one, so it has one syntax and one default.

use std::{collections::BTreeMap, ffi::OsString};

use anyhow::{Result, anyhow};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};

use super::{Settings, SettingsText, values};

impl Settings {
    /// Reads settings from flags alone, without the environment or a file.
    pub fn from_flags<'a>(flags: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        Ok(Self::from_arg_matches(&command().try_get_matches_from(flags)?)?)
    }
}

/// The command line, with `--switch true` joined into `--switch=true`. clap can give a switch the next word only by
/// also giving it the command in `--dry-run status`.
pub fn joined(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let command = command();
    let switches = command.get_arguments().filter(|arg| arg.is_require_equals_set());
    let switches: Vec<OsString> = switches.filter_map(|arg| Some(format!("--{}", arg.get_long()?).into())).collect();
    let mut joined: Vec<OsString> = Vec::new();
    for argument in arguments {
        let is_boolean = argument.to_str().is_some_and(|word| values::boolean(word).is_ok());
        match joined.last_mut() {
            Some(last) if is_boolean && switches.contains(last) => last.extend([OsString::from("="), argument]),
            _ => joined.push(argument),
        }
    }
    joined
}

/// The flags that were typed on the command line.
pub(super) fn given(matches: &ArgMatches) -> SettingsText {
    let command = command();
    let is_typed = |arg: &&Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let given = command.get_arguments().filter(is_typed).filter_map(|arg| {
        let values = matches.get_raw(arg.get_id().as_str())?;
        Some((arg.get_long()?.to_lowercase(), values.map(|value| value.to_string_lossy().into()).collect()))
    });
    SettingsText(given.collect())
}

pub(super) fn command() -> Command {
    Settings::augment_args(Command::new("settings")).no_binary_name(true).args_override_self(true)
}

pub(super) fn names() -> Vec<String> {
    command().get_arguments().filter_map(|arg| arg.get_long()).map(str::to_lowercase).collect()
}

/// False for a boolean, and for a setting that is obsolete or unknown.
pub(super) fn takes_text(name: &str) -> bool {
    let command = command();
    let flag = command.get_arguments().find(|arg| arg.get_long().is_some_and(|long| long.eq_ignore_ascii_case(name)));
    flag.is_some_and(|flag| !flag.is_hide_set() && flag.get_value_names().is_some_and(|names| names[0] != "BOOL"))
}

pub(super) fn parse(settings: &BTreeMap<String, Vec<String>>) -> Result<Settings> {
    let each = settings.iter().flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")));
    let flags: Vec<String> = each.collect();
    Settings::from_flags(flags.iter().map(String::as_str)).map_err(|error| {
        let text = error.to_string();
        let lines: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
        anyhow!("{}", lines.join(" ").trim_start_matches("error: "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_takes_a_boolean_after_it_and_nothing_else() {
        for (given, expected) in [
            ("--auto-reload-all true --enable-ha False", "--auto-reload-all=true|--enable-ha=False"),
            ("--dry-run status", "--dry-run|status"),
            ("--dry-run=true true --delay 1", "--dry-run=true|true|--delay|1"),
        ] {
            assert_eq!(joined(given.split(' ').map(Into::into)), expected.split('|').collect::<Vec<_>>());
        }
    }
}
