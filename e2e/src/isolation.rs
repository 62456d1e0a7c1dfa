//! Runs one test again in Linux namespaces of its own, for programs that cannot be kept on loopback.

use std::process::Command;

use crate::process::Run;
use crate::tools;

const MARKER: &str = "E2E_ISOLATED";

/// Whether this process is the second run.
pub fn is_inside() -> bool {
    std::env::var_os(MARKER).is_some()
}

/// Runs the test of this full name as the last arguments of `wrapper`, and asserts that it passed.
#[track_caller]
pub fn rerun(test: &str, wrapper: &mut Command) {
    // Nothing can be downloaded from inside.
    for tool in [tools::ETCD, tools::API_SERVER, tools::KUBECTL, tools::HELM] {
        tool.path();
    }
    wrapper.env(MARKER, "1").arg(std::env::current_exe().expect("this program's path"));
    let printed = wrapper.args([test, "--exact", "--include-ignored", "--nocapture"]).run().ok();
    assert!(printed.contains("ok. 1 passed"), "{test} did not run:\n{printed}");
    println!("{printed}");
}
