//! The one place that calls a pod fresh. Pure.
//!
//! A pod is fresh when there is proof that it started with the data that its sources hold now. Our own clock is never
//! such proof, and neither is a kubelet's. `docs/architecture.md` explains the rules.
//!
//! | File | Question |
//! |---|---|
//! | `suspects` | Why does a pod count as stale, and what clears it? |
//! | `baseline` | Which pods hold the data that a source has returned to? |
//! | `node_cache` | Which nodes still serve an immutable source's old data? |
//! | `pod_counts` | What has a reload left to do, and which pod is evicted next? |
//! | `unverified` | Which pods may have been stale before the first record? |
//! | `helm_history` | What had Helm deployed when such a pod started? |
//! | `canary` | Has a new pod proven its value, or failed on it? |
//! | `trial_record` | Which changes have failed, and what follows from that? |
//! | `progress` | Is a reload getting anywhere? |
//! | `self_writes` | Do the pods change their own source? |
//! | `dates`, `write_dates` | Without a record, what do the dates suggest? |

mod baseline;
pub mod canary;
mod dates;
mod helm_history;
mod node_cache;
mod pod_counts;
mod pod_set;
mod progress;
mod self_writes;
mod suspects;
mod trial_record;
mod unverified;
mod write_dates;

pub use baseline::{Baseline, Before};
pub use dates::{Dates, Doubt};
pub use helm_history::{HelmHistory, HelmQuestion, StartedWith};
pub use node_cache::{NodeCache, Nodes};
pub use pod_counts::{Eviction, PodCounts, is_available, obstacle_of};
pub use pod_set::PodSet;
pub use progress::Progress;
pub use self_writes::{HeldUntil, Listening, SelfWriteLoop};
pub use suspects::{PendingJudgement, Proof, Suspects};
pub use trial_record::{ChangeId, Consequence, FailedTry, KeptTurn, TrialRecord, Try};
pub use unverified::{LastWrite, Unverified};
pub use write_dates::{SourceDates, WriteDates};
