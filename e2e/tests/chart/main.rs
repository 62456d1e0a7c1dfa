//! The chart's tests that need no cluster.

mod alerts;
mod generated;
mod rendering;
mod values;
