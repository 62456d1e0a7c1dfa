//! Drives the real engine, decision and ledger against a simulated cluster on a fake clock.

mod cluster;
mod histories;
mod process;
mod timing;
mod world;
