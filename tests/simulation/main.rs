//! Drives the real engine, decision and ledger against a simulated cluster on fake clocks.
//!
//! ```text
//! History ──> World ──> Process (the engine and its network) ──> Server ──> Cluster, Promises
//! ```

mod canaries;
mod cluster;
mod histories;
mod history;
mod isolation;
mod process;
mod promises;
mod server;
mod tenant;
mod timing;
mod world;
