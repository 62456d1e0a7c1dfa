//! What orders the targets among themselves. Trials are by change, slots by namespace and stages by source, and each
//! lasts for a different time, so they are kept apart.

mod copies;
pub mod failure_limit;
pub mod servers;
pub mod slots;
pub mod stages;
pub mod trials;
