//! The controller under test, seen from outside: its process, its HTTP port, its subcommands and its requests.

mod launch;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

pub use launch::{Controlled, Launch, binary, command};
use serde_json::Value;

use crate::audit::Request;
use crate::identity::Identity;
use crate::objects::{DELAY, Edit, config_map, deployment, items, secret, text};
use crate::process::{Output, Process, Run};
use crate::wait::{eventually, until};

/// The Deployment, ConfigMap and Secret that [`Controller::settle`] uses.
const SENTINEL: &str = "sentinel";

/// A running controller, killed when dropped.
pub struct Controller {
    pub process: Process,
    pub port: u16,
    pub kubeconfig: PathBuf,
    pub identity: Identity,
    pub launch: Launch,
    log: PathBuf,
}

/// Turns a [`Launch`] into a [`Controller`].
pub trait Start: Sized {
    /// Starts it without waiting.
    fn spawn(self) -> Controller;

    /// Starts it and waits until it is ready.
    #[track_caller]
    fn start(self) -> Controller {
        let mut controller = self.spawn();
        controller.ready();
        controller
    }
}

impl Start for Launch {
    fn spawn(mut self) -> Controller {
        let launch::Started { process, port, log, kubeconfig, identity } = self.execute();
        Controller { process, port, log, kubeconfig, identity, launch: self }
    }
}

/// A GET on loopback: the status code and the body.
pub fn http_get(port: u16, path: &str) -> std::io::Result<(u16, String)> {
    http_get_with(port, path, "")
}

/// Each of the `headers` has its line end.
pub fn http_get_with(port: u16, path: &str, headers: &str) -> std::io::Result<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let code = answer.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or_default();
    Ok((code, answer.split_once("\r\n\r\n").unwrap_or_default().1.into()))
}

impl Controller {
    #[track_caller]
    pub fn ready(&mut self) {
        eventually("the controller to be ready", || {
            self.process.assert_running();
            match http_get(self.port, "/readyz") {
                Ok((200, _)) => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
    }

    /// `kill -9`. Start the result again to get the same container restarted.
    pub fn kill(mut self) -> Launch {
        self.process.kill();
        self.launch.clone()
    }

    /// SIGTERM, asserting a clean exit.
    #[track_caller]
    pub fn stop(mut self) -> Launch {
        let status = self.terminate();
        assert!(status.success(), "after SIGTERM the controller ended with {status}");
        self.launch.clone()
    }

    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process.signal("TERM");
        self.process.exited()
    }

    /// The launch of a second replica.
    pub fn replica(&self) -> Launch {
        self.launch.clone().env("POD_NAME", &format!("replica-{}", fastrand::u32(..)))
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Waits for a line of the log that holds all of `words`, and returns it.
    #[track_caller]
    pub fn logged(&self, words: &[&str]) -> String {
        eventually(&format!("a log line with {words:?}"), || {
            let line = self.log().lines().find(|line| words.iter().all(|word| line.contains(word))).map(String::from);
            line.ok_or_else(|| "there is none".into())
        })
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        eventually("/metrics", || http_get(self.port, "/metrics").map_err(|error| error.to_string())).1
    }

    /// The sum of the series of this full name that have all of `labels`, each written `key="value"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let metrics = self.metrics();
        let samples = metrics.lines().filter_map(|line| line.rsplit_once(' '));
        let wanted =
            |series: &str| series.split('{').next() == Some(name) && labels.iter().all(|label| series.contains(label));
        samples.filter(|(series, _)| wanted(series)).filter_map(|(_, value)| value.parse::<f64>().ok()).sum()
    }

    /// Runs a subcommand such as `status` or `explain` against this controller, as the administrator.
    pub fn cli(&self, args: &[&str]) -> Output {
        let Launch { namespace, state, instance, .. } = &self.launch;
        let mut command = command();
        command.args(args).arg("--kubeconfig").arg(namespace.cluster.kubeconfig());
        command.args(["-n", &namespace.name, "--state-namespace", &state.name, "--instance", instance]).run()
    }

    /// Waits until `status` shows the target of this name in a state, such as `Held` or `Held/Paused`.
    #[track_caller]
    pub fn state(&self, target: &str, wanted: &str) -> Value {
        eventually(&format!("{target} to be {wanted}"), || {
            let output = self.cli(&["status", "-o", "json"]);
            let rows: Value = serde_json::from_str(&output.stdout).map_err(|_| format!("{output:?}"))?;
            let shown = |row: &Value| format!("{}/{}", text(&row["state"]), text(&row["reason"]));
            let mut named = items(&rows).iter().filter(|row| row["name"] == target);
            named.find(|row| shown(row).starts_with(wanted)).cloned().ok_or_else(|| format!("status shows {rows}"))
        })
    }

    /// The ledger's ConfigMaps.
    pub fn ledger(&self) -> Vec<Value> {
        let prefix = format!("{}-ledger", self.launch.instance);
        self.launch
            .state
            .list("ConfigMap")
            .into_iter()
            .filter(|map| text(&map["metadata"]["name"]).starts_with(&prefix))
            .collect()
    }

    /// Waits until the ledger names a workload. One created after the start needs this before its sources change.
    #[track_caller]
    pub fn recorded(&self, workload: &str) {
        let names = ["\"", "/"].map(|before| format!("{before}{workload}\""));
        let named = |shard: &Value| names.iter().any(|name| text(&shard["data"]["ledger.json"]).contains(name));
        until(&format!("the ledger to record {workload}"), || self.ledger().iter().any(named));
    }

    /// Reloads a sentinel workload. Once that is through, whatever earlier changes were going to start has started.
    #[track_caller]
    pub fn settle(&self) {
        self.settle_with(|sentinel| sentinel);
    }

    /// As [`Self::settle`], for workloads with a delay of their own.
    #[track_caller]
    pub fn settle_after(&self, delay: &str) {
        self.settle_with(|sentinel| sentinel.annotated(DELAY, delay));
    }

    #[track_caller]
    fn settle_with(&self, edit: impl FnOnce(Value) -> Value) {
        let namespace = &self.launch.namespace;
        // Each kind has a watch of its own, so the sentinel passes through both.
        let change = || {
            let value = fastrand::u64(..).to_string();
            namespace.apply(secret(SENTINEL, &[("secret", &value)]));
            namespace.apply(config_map(SENTINEL, &[("config", &value)]));
        };
        if namespace.history(SENTINEL).is_empty() {
            change();
        }
        // The brake would hold a fourth reload in a row, so another workload takes over.
        let mut name = SENTINEL.to_owned();
        for number in 2.. {
            if namespace.history(&name).len() < 4 {
                break;
            }
            if namespace.find("Deployment", &name).is_some() {
                namespace.delete("Deployment", &name);
            }
            name = format!("{SENTINEL}-{number}");
        }
        namespace.apply(edit(deployment(&name, 1)).auto().uses_config_map(SENTINEL).uses_secret(SENTINEL));
        let old = namespace.await_ready(&name, 1, &[]);
        self.recorded(&name);
        change();
        namespace.await_ready(&name, 1, &old);
    }

    /// Every request of this controller and its replicas, from the audit log.
    pub fn requests(&self) -> Vec<Request> {
        self.launch.namespace.cluster.requests_by(&self.identity.user)
    }

    /// Its accepted writes to users' objects, each as `PLURAL/NAME`. Events, reports and the sentinel are left out.
    pub fn writes(&self) -> Vec<String> {
        let own = |request: &Request| {
            request.namespace == self.launch.state.name
                || ["events", "reloadreports"].contains(&request.resource.as_str())
                || request.name.starts_with(SENTINEL)
        };
        let writes =
            self.requests().into_iter().filter(|request| request.is_write() && request.succeeded() && !own(request));
        writes.map(|request| format!("{}/{}", request.resource, request.name)).collect()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the controller's log: {}", self.log.display());
        }
    }
}
