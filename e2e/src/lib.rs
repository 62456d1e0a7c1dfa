//! Runs operator-reloader, as a black box, against a real Kubernetes control plane on loopback.
//!
//! ```text
//! tools ──> Cluster (etcd, kube-apiserver, kube-controller-manager)
//!             ├── kubelet, operator: simulated
//!             └── Namespace ──> Controller (the real binary) ──> Pods (the judge)
//! ```
//!
//! Imports follow the arrows backwards, so a step along one, such as `ns.controller()`, is a trait of the prelude.
//!
//! Every call blocks, and panics with the cause when it fails, so a scenario reads as a plain `#[test]`. Tests share
//! a control plane, and each has its own namespace and controller. Every process stops with the test, even after `kill -9`.
//!
//! On a crowded machine one request can take seconds, and the tests' `--delay` is half a second. Where two writes must
//! fall within one delay, annotate the workload with a long one. To keep the controller busy, hold its requests in a `Proxy`.
//!
//! | To | Use |
//! |---|---|
//! | Show that nothing restarts | `controller.settle()`, which reloads a sentinel workload, then `pods.assert_kept()` |
//! | Show that a target ends `Current` with these pods | `pods.stay_current(&controller)` |
//! | See what the controller wrote, by the audit log | `controller.writes()` |
//! | Let the API server's dates tell two steps apart | `let_dates_differ()` |
//! | Change a source of a workload created after the start | `controller.recorded(name)` first |
//! | Make pods slow, unready or crashing | The values in `kubelet/program.rs`, and the constants of [`kubelet`] |
//! | Take away a probe, or use a native sidecar | `kubelet::Shape` |
//! | Restart a pod's containers in place | `ns.restart_containers(pod)` |
//! | Send new pods to the other node | `cluster.kubelet().schedule_on(namespace, "node-1")` |
//! | Invent an operator | `OwnerKind::new` and `cluster.operate`, with an API group of the test's own |
//! | Fail or delay requests, silence a watch, or skew the `Date` header | `Proxy`, with `ns.controller().server(&proxy.url)` |
//! | Deny the controller's writes | `Denial` |
//! | Restart the API server, or break the whole cluster | `Cluster::start()`, a control plane of the test's own |

pub mod admission;
pub mod api;
pub mod audit;
pub mod batch;
pub mod bulk;
pub mod chart;
pub mod cluster;
pub mod controller;
pub mod fleet;
pub mod identity;
mod invented;
pub mod isolation;
pub mod kubelet;
pub mod namespace;
pub mod noisy;
pub mod objects;
pub mod operator;
pub mod owners;
mod paths;
pub mod pods;
pub mod process;
pub mod proxy;
pub mod real;
pub mod receiver;
pub mod rollouts;
pub mod tools;
pub mod tunnel;
pub mod user;
pub mod wait;
pub mod webhooks;

pub use paths::{path_from_env, repository};

/// What nearly every scenario needs.
pub mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::cluster::Cluster;
    pub use crate::controller::{Controlled, Controller, Start};
    pub use crate::namespace::{Namespace, Namespaces};
    pub use crate::objects::*;
    pub use crate::pods::{Pods, Workloads};
    pub use crate::process::{Output, Run};
    pub use crate::wait::{eventually, let_dates_differ, until};
}
