//! The phases of a reload, from its start to the check of its new pods.

pub mod evicting;
pub mod rolling;
pub mod stamping;
pub mod start;
pub mod verify;
