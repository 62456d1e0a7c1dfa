//! The programs under measurement, each started the same way and held to the same test of readiness.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use e2e::api::Verb;
use e2e::audit::Tail;
use e2e::bulk::send_all;
use e2e::controller::http_get;
use e2e::identity::Identity;
use e2e::prelude::*;
use e2e::process::{Process, free_port, scratch};

use crate::load::{Patches, random_secret, reports, rest, rotate, user_of};
use crate::results::Column;

const PROBE: &str = "probe";

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Ours,
    Reloader,
    Wave,
}

/// Each peer, and the variable that names its binary.
pub const PEERS: [(Contender, &str); 2] = [(Contender::Reloader, "E2E_RELOADER"), (Contender::Wave, "E2E_WAVE")];

impl From<Contender> for Column {
    fn from(contender: Contender) -> Self {
        match contender {
            Contender::Ours => Self::Ours,
            Contender::Reloader => Self::Reloader,
            Contender::Wave => Self::Wave,
        }
    }
}

/// The turns of a row that no peer takes part in.
pub fn only_ours(turns: &[Contender]) -> impl Iterator<Item = Contender> {
    turns.iter().copied().filter(|contender| *contender == Contender::Ours)
}

pub struct Running {
    pub process: Process,
    pub identity: Identity,
    /// Holds its ledger, if it has one.
    pub home: Namespace,
    pub seconds_to_ready: f64,
    port: u16,
    _folder: tempfile::TempDir,
}

impl Running {
    /// Stops ours as a kubelet would, and starts it again on its ledger.
    pub fn restart(mut self) -> Self {
        self.process.signal("TERM");
        self.process.exited();
        // The ledger remembers the probe's reloads, and the brake would hold the next.
        Contender::Ours.run(self.home, self.identity, &["--brake-reloads=0"])
    }

    /// Its requests from now on.
    pub fn requests(&self) -> Tail {
        let mut log = self.home.cluster.audit(&self.identity.user);
        log.skip();
        log
    }

    /// Of ours.
    pub fn reloads_done(&self) -> usize {
        let (_, metrics) = http_get(self.port, "/metrics").expect("the metrics");
        let count = |line: &str| line.strip_prefix(r#"operator_reloader_reloads_total{result="done"} "#)?.parse().ok();
        metrics.lines().find_map(count).unwrap_or(0)
    }
}

impl Contender {
    /// A first install with default flags but for `--delay=0s`. It is ready once it reloads a probe whose Secret
    /// changes ten times a second, and, if it has a `/readyz`, says so.
    pub fn start(self, cluster: &Cluster) -> Running {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        // The reports of an earlier run would be read as a rival's.
        let path = |report: &Value| {
            let [namespace, name] = ["namespace", "name"].map(|field| text(&report["metadata"][field]));
            (format!("/apis/operator-reloader.io/v1/namespaces/{namespace}/reloadreports/{name}"), Value::Null)
        };
        send_all(cluster.api(), Verb::Delete, reports(cluster).iter().map(path));
        let home = cluster.namespace_named(&format!("contender-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        home.apply(random_secret(PROBE, 16));
        home.apply(user_of(PROBE, PROBE));
        let identity = Identity::new(&home, "contender");
        identity.grant_everything();
        self.run(home, identity, &[])
    }

    fn run(self, home: Namespace, identity: Identity, args: &[&str]) -> Running {
        let (cluster, folder, port) = (&home.cluster, scratch(), free_port());
        let kubeconfig = folder.path().join("kubeconfig");
        std::fs::write(&kubeconfig, identity.kubeconfig(&cluster.url()).to_string()).expect("write the kubeconfig");

        let (mut patches, started) = (Patches::by(cluster, &identity.user), Instant::now());
        let log = cluster.logs().join(format!("{}.log", home.name));
        let mut process = Process::spawn(self.command(port).args(args).env("KUBECONFIG", kubeconfig), &log);
        let says_ready = || self != Self::Ours || http_get(port, "/readyz").is_ok_and(|(code, _)| code == 200);
        while patches.times(PROBE).is_empty() || !says_ready() {
            process.assert_running();
            assert!(started.elapsed() < Duration::from_secs(300), "not ready: see {}", log.display());
            rotate(cluster, [(home.name.as_str(), PROBE)]);
            std::thread::sleep(Duration::from_millis(100));
        }
        let seconds_to_ready = started.elapsed().as_secs_f64();
        // Wave restarts every workload when it is installed, and that must not be timed.
        loop {
            let before = patches.times("").len();
            rest();
            if patches.times("").len() == before {
                break;
            }
        }
        Running { process, identity, home, seconds_to_ready, port, _folder: folder }
    }

    fn command(self, port: u16) -> Command {
        let Some((_, variable)) = PEERS.into_iter().find(|(peer, _)| *peer == self) else {
            let mut command = e2e::controller::command();
            command.args(["--delay=0s", &format!("--metrics-addr=127.0.0.1:{port}")]);
            return command;
        };
        let mut command = Command::new(e2e::path_from_env(variable).expect("the peer's binary"));
        command.env_clear();
        if self == Self::Wave {
            // By default it allows one update a second, after the first hundred.
            command.args(["--update-rate=10000", "--update-burst=10000"]);
        }
        command
    }
}
