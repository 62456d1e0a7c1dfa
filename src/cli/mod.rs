//! The command line. `run` starts the controller, and so do flags without a command, as with Reloader.

mod canaries;
mod catalog;
mod check;
mod completion;
mod dependents;
mod explain;
mod flags;
mod hazards;
mod help;
mod history;
mod kube_context;
mod logging;
pub mod mappings;
mod near_misses;
mod output;
mod overrides;
mod restart;
mod scan;
mod state;
mod status;
mod subject;
mod terminal;

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    config::settings::{self, Settings},
    controller,
};

const EXAMPLES: &str = "\
Examples:
  operator-reloader scan -A                   Find the pods that hold old data
  operator-reloader restart prometheus/main   Replace them, through the custom resource
  operator-reloader status -A --problems      Show what needs attention, and what to do
  operator-reloader explain prometheus/main   Say why it did, or did not, restart
  operator-reloader run --dry-run             Log what the controller would restart
  operator-reloader mappings suggest MyKind   Print a mapping for another operator
  operator-reloader completions bash          Print the completions for bash

`operator-reloader options` lists the shared flags, and `run --help` the controller's.";

const RUN_EXAMPLES: &str = "\
Examples:
  operator-reloader run --dry-run --auto-reload-all
  operator-reloader run --namespaces shop --state-namespace shop

Each flag is also a variable (--delay is OPERATOR_RELOADER_DELAY) and a key in the --config file.";

const COMPLETION_EXAMPLES: &str = "\
Example:
  source <(operator-reloader completions bash)

For the kubectl plugin, link this program into your PATH as kubectl_complete-reloader too.";

/// Restarts pods when a ConfigMap or Secret changes, through the custom resource that owns them.
#[derive(Parser)]
#[command(version, args_override_self = true, max_term_width = 120)]
#[command(after_help = EXAMPLES, help_template = "{about}\n\n{usage-heading} {usage}\n\nCommands:\n{subcommands}{after-help}")]
#[command(override_usage = "operator-reloader COMMAND [OPTIONS]")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Shows which pods hold old data now; needs no controller
    Scan(scan::Args),
    /// Replaces the pods of a workload or an owner, through the custom resource
    Restart(restart::Args),
    /// Shows each target's state
    Status(status::Args),
    /// Says why a workload, owner or source does or does not cause a restart
    Explain(explain::Args),
    /// Lists what restarted lately, and why
    History(history::Args),
    /// Keeps a target, or every target of a source or a namespace, from reloading
    Hold(overrides::hold::Args),
    /// Lifts a hold, ends a halt, or lets one target go ahead of its canary
    Resume(overrides::resume::Args),
    /// Vouches for the pods of Unverified targets, and restarts nothing
    Accept(overrides::accept::Args),
    /// Says whether the installation works, and how to mend it
    Check(check::Args),
    /// Runs the controller
    #[command(args_override_self = true, after_help = RUN_EXAMPLES)]
    Run(Box<Settings>),
    /// Lists, checks and suggests mappings
    #[command(subcommand)]
    Mappings(mappings::Command),
    /// Prints a shell's completion script
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
    /// Lists the flags that every command takes
    #[command(hide = true)]
    Options,
}

/// The definition of every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    // One thread does it all: the work is waiting for the API server, and more threads cost memory.
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let result = runtime.block_on(run());
            runtime.shutdown_background();
            result
        });
    result.unwrap_or_else(|error| {
        logging::fatal(&error);
        ExitCode::FAILURE
    })
}

async fn run() -> Result<ExitCode> {
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let completions = match &words[..] {
        [program, typed @ ..] if is_kubectl_completer(program) => Some(completion::for_kubectl(typed).await),
        [_, first, typed @ ..] if first == completion::ASK => Some(completion::for_shell(typed).await),
        _ => None,
    };
    if let Some(completions) = completions {
        return terminal::print(&completions).map(|()| ExitCode::SUCCESS);
    }
    let mut definition = help::for_people(command());
    // Someone who only wants to see what this is must not start a controller on their laptop.
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    if terminal::is_plugin() {
        definition = definition.subcommand_required(true).arg_required_else_help(true);
    } else if std::env::args_os().len() == 1 && !is_in_pod {
        return Ok(definition.print_help().map(|()| ExitCode::SUCCESS)?);
    }
    let matches = definition.get_matches_from(settings::joined(std::env::args_os()));
    let given = settings::gather([&matches].into_iter().chain(matches.subcommand_matches("run")))?;
    let settings = given.parse()?;
    catalog::check_operators(&settings.common)?;
    match Cli::from_arg_matches(&matches)?.command {
        None | Some(Command::Run(_)) => {
            logging::start(&settings.process);
            controller::run(settings, &given).await.map(|()| ExitCode::SUCCESS)
        }
        Some(Command::Scan(args)) => scan::run(args, settings).await,
        Some(Command::Restart(args)) => restart::run(args, settings).await,
        Some(Command::Status(args)) => status::run(args, settings).await,
        Some(Command::Explain(args)) => explain::run(args, settings).await,
        Some(Command::History(args)) => history::run(args, settings).await,
        Some(Command::Hold(args)) => overrides::hold::run(args, settings).await,
        Some(Command::Resume(args)) => overrides::resume::run(args, settings).await,
        Some(Command::Accept(args)) => overrides::accept::run(args, settings).await,
        Some(Command::Check(args)) => check::run(args, settings).await,
        Some(Command::Mappings(command)) => mappings::run(command, &settings).await,
        Some(Command::Options) => terminal::print(&help::shared_flags()).map(|()| ExitCode::SUCCESS),
        Some(Command::Completions { shell }) => terminal::print(&completion::script(shell)).map(|()| ExitCode::SUCCESS),
    }
}

/// kubectl asks `kubectl_complete-NAME` for the completions of the plugin `kubectl-NAME`.
fn is_kubectl_completer(program: &str) -> bool {
    Path::new(program).file_name().is_some_and(|name| name.to_string_lossy().starts_with("kubectl_complete-"))
}
