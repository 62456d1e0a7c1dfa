//! Restarts pods when their ConfigMaps or Secrets change. Internal: this library promises nothing.

pub mod cli;
pub mod mapping;
pub mod model;
