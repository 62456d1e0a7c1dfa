//! Drives the real engine, decision and ledger against a simulated cluster on fake clocks.
//!
//! ```text
//! History ──> World ──> Process (the engine and its network) ──> Server ──> Cluster, Promises
//! ```
//!
//! A seed decides everything, so a failure repeats. `history::Action` lists what users do. Pods wait for a node or a
//! source, report their start late, die and restart in place. The network delays, reorders, refuses and loses. The
//! controller, the API server and each kubelet have clocks of their own, up to three minutes apart.
//!
//! The checks read only the model, never the ledger:
//!
//! - Whenever the controller has caught up, no `Current` target has a pod with old data.
//! - A change or a revert justifies each stamp and eviction, and nothing holds its target. No lower stage has a pod
//!   that the same change left stale, and no more reloads are rolling than the cap allows.
//! - An evicted pod did not replace one that was evicted for the same change. No other pod is out of service, unless
//!   that happened after the controller's last list.
//! - At the end, every target is `Current` with no stale pod, or names a cause that is still there.
//!
//! `isolation` makes the same checks beside a hostile tenant, without a right, and through a restore of etcd.
//! `canaries` checks that a halt holds beside stages, caps and evictions. `trials` drives the same process against a
//! second model, the `fleet`, whose containers take real time. It checks what a bad value costs, and that a good one arrives.

mod canaries;
mod cluster;
mod fleet;
mod histories;
mod history;
mod isolation;
mod known_faults;
mod pod_watches;
mod process;
mod promises;
mod server;
mod tenant;
mod timing;
mod trials;
mod world;
