//! A target as people see it. The controller writes its views into reports, and the commands read the
//! reports and check them against the cluster. Pure.

mod basis;
mod check;
mod resource;
mod row;
mod target;
mod timeline;

pub use crate::ledger::Rotation;
pub use check::{Checked, Checker, Confirmation};
pub use resource::{MAX_STALE_PODS, Refused, ReloadReport, page_of, report_kind};
pub use row::{Row, sharing_namespaces};
pub use target::{Staleness, View};
pub use timeline::{PastRestart, StartEvent, timeline};
