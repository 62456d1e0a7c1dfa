//! The cluster tests, one module for each feature. They share a binary so that they can share a control plane.

mod alerts;
mod catalog;
mod compat;
mod csi;
mod delays;
mod deploy_tools;
mod evict;
mod faults;
mod filters;
mod harness;
mod install;
mod jobs;
mod ledger;
mod mappings;
mod operators;
mod owner_walk;
mod references;
mod restarts;
mod rollouts;
mod secrecy;
mod sources;
mod startup;
mod takeover;
mod tracking;
mod verification;
