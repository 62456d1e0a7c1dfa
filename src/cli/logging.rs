//! The controller's log.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt};

use super::terminal;
use crate::config::settings::{LogFormat, Process};

pub fn start(process: &Process) {
    let layer = fmt::layer().with_writer(stderr).with_target(false);
    let layer = match process.log_format {
        LogFormat::Text => layer.with_ansi(stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Only our own events are logged, at any level, because libraries log bodies and URLs.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), process.log_level);
    let subscriber = tracing_subscriber::registry().with(layer.with_filter(ours));
    tracing::subscriber::set_global_default(subscriber).expect("the log is started once");
}

/// Prints the error that ends the program, in the log's format if the log has been started.
pub fn fatal(error: &anyhow::Error) {
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        terminal::note(format!("error: {error:#}"));
    }
}
