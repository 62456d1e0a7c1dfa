//! From a workload to its plan: who is opted in, for which sources, and where the stamp goes. Pure.
//!
//! `planner` has the steps in order. `cache` keeps their results up to date.

mod annotations;
mod budget;
pub mod cache;
mod cluster;
#[cfg(test)]
mod fixture;
mod injected;
mod jobs;
mod levels;
mod operator;
mod outcome;
mod overrides;
mod past;
mod planner;
mod resolution;
mod reverts;
mod rules;
mod scope;
mod sharing;
mod source_use;
mod target;
mod track;
mod walk;

pub use annotations::{Invalid, OptIn, RuleSetting, Steering};
pub use budget::{Budgets, Usage};
pub use cluster::Cluster;
pub use injected::injected;
pub use outcome::{Outcome, Plan, RestartMethod, TargetKey, USE_EVICTIONS, map_or_evict};
pub use overrides::{accepted, describe_hold, overrides_key};
pub use past::Past;
pub use planner::{NOT_OPTED_IN, resolve, resolve_by_hand, template};
pub use resolution::{Resolution, StageSetting};
pub use scope::is_in_scope;
pub use source_use::{CandidateSource, Consumed, Tracking};
pub use walk::{Chain, ChainEnd, MAX_DEPTH, climb};
