//! The cluster tests, one module for each feature. They share a binary so that they can share a control plane.

mod harness;
