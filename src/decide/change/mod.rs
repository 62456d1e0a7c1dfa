//! What differs between a workload's sources and its entry in the ledger, which pods lack it, and when that is due.

mod compare;
pub mod due;
mod first_record;
pub mod helm;
pub mod inspection;
pub mod observe;
pub mod old_certificates;
