//! The command line's help. The flags that every command takes are listed once, by `options`.

use clap::{Args, Command};

use super::terminal;
use crate::config::settings::Common;

/// The definition as people see it, under the name by which they called the program.
pub fn for_people(definition: Command) -> Command {
    let program = terminal::program();
    let definition = definition.bin_name(program).override_usage(format!("{program} COMMAND [OPTIONS]"));
    // `run` declares these flags again, and so still lists them.
    let definition = definition.mut_args(|arg| if arg.is_global_set() { arg.hide(true) } else { arg });
    with_examples(definition).mut_subcommands(with_footer)
}

fn with_examples(command: Command) -> Command {
    let Some(examples) = command.get_after_help().map(ToString::to_string) else { return command };
    command.after_help(examples.replace(concat!(env!("CARGO_PKG_NAME"), " "), &format!("{} ", terminal::program())))
}

fn with_footer(command: Command) -> Command {
    let command = with_examples(command).mut_subcommands(with_footer);
    if ["run", "completions", "options"].contains(&command.get_name()) {
        return command;
    }
    let examples = command.get_after_help().map(|examples| format!("{examples}\n\n")).unwrap_or_default();
    let program = terminal::program();
    command.after_help(format!("{examples}`{program} options` lists the flags of every command, such as --context."))
}

pub fn shared_flags() -> String {
    let flags = Common::augment_args(Command::new("options")).disable_help_flag(true).max_term_width(120);
    flags.help_template("Every command takes these flags:\n\n{options}").render_help().to_string()
}
