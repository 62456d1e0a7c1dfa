//! A target as people see it. The controller writes its views into reports, and the commands read the
//! reports and check them against the cluster. Pure.

mod basis;
mod check;
mod page;
mod row;
mod timeline;
mod view;

pub use crate::ledger::Rotation;
pub use check::{CheckedTarget, Confirmation, ReportChecker};
pub use page::{MAX_STALE_PODS, RefusedKind, ReloadReport, page_of, report_kind};
pub use row::{ReportRow, sharing_namespaces};
pub use timeline::{PastRestart, StartEvent, timeline};
pub use view::{StaleBecause, TargetView};
