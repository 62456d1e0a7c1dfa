//! The programs under measurement, each started the same way and held to the same test of readiness.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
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
pub const NO_DELAY: &str = "--delay=0s";
/// Linux counts processor time in these, whatever its timer.
const TICKS_A_SECOND: f64 = 100.0;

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
    _fixed_port: Option<MutexGuard<'static, ()>>,
}

impl Running {
    /// Stops ours as a kubelet would, and starts it again on its ledger.
    pub fn restart(mut self) -> Self {
        self.process.signal("TERM");
        self.process.exited();
        // The ledger remembers the probe's reloads, and the brake would hold the next.
        let server = self.home.cluster.url();
        Contender::Ours.run(self.home, self.identity, &server, &[NO_DELAY, "--brake-reloads=0"])
    }

    /// Its requests from now on.
    pub fn requests(&self) -> Tail {
        let mut log = self.home.cluster.audit(&self.identity.user);
        log.skip();
        log
    }

    pub fn processor_seconds(&self) -> f64 {
        self.process.processor_ticks() as f64 / TICKS_A_SECOND
    }

    pub fn reloads_done(&self) -> usize {
        self.metric("operator_reloader_reloads_total", r#"result="done""#)
    }

    pub fn stalled(&self) -> usize {
        self.metric("operator_reloader_targets", r#"state="Stalled""#)
    }

    /// The sum of the series of ours that have this label.
    fn metric(&self, name: &str, label: &str) -> usize {
        let (_, metrics) = http_get(self.port, "/metrics").expect("the metrics");
        let series = metrics.lines().filter(|line| line.starts_with(name) && line.contains(label));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as usize
    }
}

impl Contender {
    /// A first install with default flags, but for `--delay=0s` for ours.
    pub fn start(self, cluster: &Cluster) -> Running {
        self.start_with(cluster, &cluster.url(), &[NO_DELAY])
    }

    /// Only ours takes the flags. It is ready once it reloads a probe whose Secret changes ten times a second, and, if
    /// it has a `/readyz`, says so.
    pub fn start_with(self, cluster: &Cluster, server: &str, our_flags: &[&str]) -> Running {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        // The reports of an earlier run would be read as a rival's.
        let path = |report: &Value| {
            let [namespace, name] = ["namespace", "name"].map(|field| text(&report["metadata"][field]));
            (format!("/apis/operator-reloader.io/v1/namespaces/{namespace}/reloadreports/{name}"), Value::Null)
        };
        send_all(cluster.api(), Verb::Delete, reports(cluster).iter().map(path));
        let home = cluster.namespace_named(&format!("contender-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        home.apply(random_secret(PROBE, 16));
        home.apply(user_of(PROBE, PROBE).annotated(DELAY, "0s"));
        let identity = Identity::new(&home, "contender");
        identity.grant_everything();
        self.run(home, identity, server, our_flags)
    }

    fn run(self, home: Namespace, identity: Identity, server: &str, our_flags: &[&str]) -> Running {
        // Each peer listens on a port of its own choice, so only one copy can run at a time.
        static FIXED_PORTS: [Mutex<()>; PEERS.len()] = [const { Mutex::new(()) }; PEERS.len()];
        let peer = PEERS.iter().position(|(peer, _)| *peer == self);
        let fixed_port = peer.map(|peer| FIXED_PORTS[peer].lock().expect("no other row has failed"));
        let (cluster, folder, port) = (&home.cluster, scratch(), free_port());
        let kubeconfig = folder.path().join("kubeconfig");
        std::fs::write(&kubeconfig, identity.kubeconfig(server).to_string()).expect("write the kubeconfig");

        let (mut patches, started) = (Patches::by(cluster, &identity.user), Instant::now());
        let log = cluster.logs().join(format!("{}.log", home.name));
        let mut process = Process::spawn(self.command(port, our_flags).env("KUBECONFIG", kubeconfig), &log);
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
        Running { process, identity, home, seconds_to_ready, port, _folder: folder, _fixed_port: fixed_port }
    }

    fn command(self, port: u16, our_flags: &[&str]) -> Command {
        let Some((_, variable)) = PEERS.into_iter().find(|(peer, _)| *peer == self) else {
            let mut command = e2e::controller::command();
            command.args(our_flags).arg(format!("--metrics-addr=127.0.0.1:{port}"));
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
