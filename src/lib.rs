//! Restarts pods when their ConfigMaps or Secrets change. Internal: this library promises nothing.
//!
//! Each module imports only those listed before it in `docs/architecture.md`.

// Only the modules that do I/O may read a clock, so that every decision can be replayed.
#![deny(clippy::disallowed_methods)]

#[allow(clippy::disallowed_methods)]
pub mod api;
#[allow(clippy::disallowed_methods)]
pub mod cli;
pub mod config;
#[allow(clippy::disallowed_methods)]
pub mod controller;
pub mod decide;
pub mod engine;
pub mod evidence;
pub mod index;
pub mod ledger;
pub mod model;
pub mod plan;
pub mod report;
