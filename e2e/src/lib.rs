//! Runs operator-reloader, as a black box, against a real Kubernetes control plane on loopback.
//!
//! ```text
//! tools ──> Cluster (etcd, kube-apiserver, kube-controller-manager)
//!             ├── kubelet, operator: simulated
//!             └── Namespace ──> Controller (the real binary), Pods (the judge)
//! ```
//!
//! Every call blocks, and panics with the cause when it fails, so a scenario reads as a plain `#[test]`.

pub mod admission;
pub mod api;
pub mod audit;
pub mod batch;
pub mod chart;
pub mod cluster;
pub mod controller;
pub mod fleet;
pub mod identity;
pub mod isolation;
pub mod kubelet;
pub mod namespace;
pub mod objects;
pub mod operator;
pub mod owners;
pub mod pods;
pub mod process;
pub mod proxy;
pub mod real;
pub mod receiver;
pub mod rollouts;
pub mod tools;
pub mod tunnel;
pub mod wait;

/// What nearly every scenario needs.
pub mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::cluster::Cluster;
    pub use crate::controller::Controller;
    pub use crate::namespace::Namespace;
    pub use crate::objects::*;
    pub use crate::pods::Pods;
    pub use crate::process::{Output, Run};
    pub use crate::wait::{eventually, until};
}

/// The root of the repository.
pub fn repository() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("e2e lies inside the repository")
}

/// The path in an environment variable, unless it is unset or empty.
pub fn path_from_env(variable: &str) -> Option<std::path::PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(Into::into)
}
