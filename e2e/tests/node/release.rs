//! The chart, installed on the node.

use std::process::Command;

use e2e::prelude::*;
use e2e::wait::within;
use e2e::{chart, tools};

use crate::SLOW;

pub const NAME: &str = "operator-reloader";

pub struct Release {
    pub home: Namespace,
}

impl Release {
    /// Under the `restricted` Pod Security Standard, with the chart's defaults but for the image and `values`.
    pub fn install(cluster: &Cluster, values: Value) -> Self {
        let home = cluster.namespace_named(NAME);
        home.patch("Namespace", NAME, json!({}).labelled("pod-security.kubernetes.io/enforce", "restricted"));
        let release = Self { home };
        release.helm("install", values);
        release
    }

    pub fn helm(&self, verb: &str, values: Value) {
        let image = json!({"repository": "localhost/controller", "tag": "test", "pullPolicy": "Never"});
        let file = self.home.cluster.logs().join("values.json");
        std::fs::write(&file, values.with(json!({"image": image})).to_string()).unwrap();
        let mut command = self.home.cluster.command(tools::HELM);
        command.args([verb, NAME]).arg(chart::folder()).args(["--namespace", NAME, "--wait", "--timeout=3m"]);
        let output = command.arg("--values").arg(file).run();
        if !output.status.success() {
            println!("{}", self.home.kubectl(&["describe", "pods"]).stdout);
        }
        output.ok();
    }

    /// What `status` says of a namespace, with no hint of where the controller is. The binary is the one in the image.
    pub fn targets(&self, ns: &Namespace) -> Vec<Value> {
        let built = format!("target/static/{}-unknown-linux-gnu/release/{NAME}", std::env::consts::ARCH);
        let mut command = Command::new(e2e::path_from_env("E2E_BINARY").unwrap_or(e2e::repository().join(built)));
        command.args(["status", "-n", &ns.name, "-o", "json", "--kubeconfig"]).arg(ns.cluster.kubeconfig());
        serde_json::from_str(&command.run().ok()).expect("a list of targets")
    }

    /// Waits until the namespace has so many targets, all `Current`.
    #[track_caller]
    pub fn await_current(&self, ns: &Namespace, count: usize) {
        within(SLOW, &format!("{count} current targets in {}", ns.name), || {
            let rows = self.targets(ns);
            let is_done = rows.len() == count && rows.iter().all(|row| row["reason"] == "UpToDate");
            if is_done { Ok(()) } else { Err(json!(rows)) }
        });
    }

    pub fn ledger(&self) -> String {
        self.home.get("ConfigMap", &format!("{NAME}-ledger"))["data"].to_string()
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let log = self.home.kubectl(&["logs", &format!("deployment/{NAME}")]).stdout;
        std::fs::write(self.home.cluster.logs().join("controller.log"), log).ok();
    }
}
