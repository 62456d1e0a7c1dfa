//! The control plane: real etcd, kube-apiserver and kube-controller-manager on loopback.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::api::{Api, Verb};
use crate::kubelet::Kubelet;
use crate::objects::{items, text};
use crate::operator::{Operator, OwnerKind};
use crate::process::{Process, Run, free_port, log_folder, scratch};
use crate::wait::{until, within};
use crate::{audit, chart, invented, owners, tools};

const CONTROLLERS: &str = "deployment,replicaset,replicationcontroller,statefulset,daemonset,job,cronjob,\
                           disruption,garbagecollector,namespace,clusterrole-aggregation";

/// What runs the pods.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Nodes {
    /// Two nodes of the simulated kubelet.
    #[default]
    Simulated,
    /// The caller brings a kubelet, so every default controller and admission plugin is on.
    Real,
    /// No kubelet and no controller manager: workloads make no pods.
    Absent,
}

#[derive(Clone, Default)]
pub struct Options {
    pub nodes: Nodes,
    /// Added after the defaults, which they override.
    pub api_server_args: Vec<String>,
}

/// A running control plane. It stops when the last clone is dropped, or when this process ends in any way.
#[derive(Clone)]
pub struct Cluster(Arc<Parts>);

struct Parts {
    operators: Mutex<HashMap<String, Operator>>,
    kubelet: Option<Kubelet>,
    api: Api,
    requests: Mutex<audit::History>,
    _controller_manager: Option<Process>,
    api_server: Mutex<(Command, Process)>,
    etcd: Mutex<(Command, Process)>,
    files: Files,
}

/// The address, credentials and folders of one control plane.
struct Files {
    folder: tempfile::TempDir,
    logs: PathBuf,
    port: u16,
    token: String,
}

impl Cluster {
    /// The control plane that most tests share, with the stand-in Prometheus, Alertmanager and VMAgent operators.
    pub fn shared() -> Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| {
            let cluster = Cluster::start();
            for kind in [owners::prometheus_kind(), owners::alertmanager_kind(), owners::vmagent_kind()] {
                cluster.operate(kind);
            }
            cluster.with_reports()
        });
        SHARED.clone()
    }

    /// Installs the ReloadReport CRD, as the chart does.
    pub fn with_reports(self) -> Self {
        self.install_crd(&chart::documents(&chart::file("files/reloadreports.yaml"))[0]);
        self
    }

    /// A control plane of the caller's own, with no CRDs. It costs about ten seconds of CPU.
    pub fn start() -> Self {
        Self::start_with(&Options::default())
    }

    pub fn start_with(options: &Options) -> Self {
        let files = Files::new();
        let (etcd, etcd_url) = start_etcd(&files);
        let mut command = api_server_command(&files, &etcd_url, options);
        let mut api_server = Process::spawn(&mut command, &files.logs.join("kube-apiserver.log"));
        let api = files.await_api_server(&mut api_server);
        fs::write(files.path("kubeconfig"), files.admin().to_string()).expect("write the kubeconfig");
        let controller_manager =
            (options.nodes != Nodes::Absent).then(|| start_controller_manager(&files, options.nodes));
        let kubelet = (options.nodes == Nodes::Simulated).then(|| Kubelet::start(Api::new(&files.admin(), "kubelet")));
        Self(Arc::new(Parts {
            operators: Mutex::default(),
            kubelet,
            api,
            requests: Mutex::new(audit::History::open(&files.audit_log())),
            _controller_manager: controller_manager,
            api_server: Mutex::new((command, api_server)),
            etcd: Mutex::new(etcd),
            files,
        }))
    }

    /// The administrator's client.
    pub fn api(&self) -> &Api {
        &self.0.api
    }

    pub fn kubelet(&self) -> &Kubelet {
        self.0.kubelet.as_ref().expect("this cluster has no simulated kubelet")
    }

    /// Applies a CRD and waits until it is served.
    pub fn install_crd(&self, crd: &Value) {
        invented::admit(self.api(), crd);
        self.api().apply("", crd);
        let version =
            items(&crd["spec"]["versions"]).iter().find(|version| version["served"] == true).expect("a served version");
        let api_version = format!("{}/{}", text(&crd["spec"]["group"]), text(&version["name"]));
        let resource =
            self.api().resource_of(&json!({"apiVersion": api_version, "kind": crd["spec"]["names"]["kind"]}));
        until("the CRD to be served", || self.api().attempt(Verb::Get, &resource.collection(""), &Value::Null).is_ok());
    }

    /// Installs the kind's CRD and starts a stand-in operator for it, unless one runs already.
    pub fn operate(&self, kind: OwnerKind) {
        let key = format!("{}.{}", kind.kind, kind.group);
        if !self.0.operators.lock().unwrap().contains_key(&key) {
            self.install_crd(&kind.crd());
            let operator = Operator::start(Api::new(&self.0.files.admin(), "stand-in-operator"), kind);
            self.0.operators.lock().unwrap().entry(key).or_insert(operator);
        }
    }

    pub fn url(&self) -> String {
        self.0.files.url()
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.files.path("kubeconfig")
    }

    /// A kubeconfig for another user, or for the way through a proxy.
    pub fn kubeconfig_for(&self, server: &str, token: &str, namespace: &str) -> Value {
        self.0.files.kubeconfig(server, token, namespace)
    }

    /// The folder of this control plane's logs, which outlives it.
    pub fn logs(&self) -> &Path {
        &self.0.files.logs
    }

    /// A tool such as `kubectl` or `helm`, as the administrator, with its caches kept out of the home folder.
    pub fn command(&self, tool: tools::Tool) -> Command {
        let mut command = tool.command();
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.0.files.path("kube-cache"));
        for variable in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            command.env(variable, self.0.files.path("helm"));
        }
        command
    }

    /// Every request so far by a user other than the administrator.
    pub fn requests_by(&self, user: &str) -> Vec<audit::Request> {
        self.0.requests.lock().unwrap().of(user)
    }

    pub fn audit(&self, user: &str) -> audit::Tail {
        audit::Tail::open(&self.0.files.audit_log(), user)
    }

    /// `kill -9`s the API server, runs `meanwhile`, and starts it again on the same port.
    pub fn restart_api_server(&self, meanwhile: impl FnOnce()) {
        let (command, process) = &mut *self.0.api_server.lock().unwrap();
        process.kill();
        meanwhile();
        *process = Process::spawn(command, &self.logs().join("kube-apiserver.log"));
        self.0.files.await_api_server(process);
    }

    /// A copy of etcd's data as it is now.
    pub fn back_up(&self) -> tempfile::TempDir {
        let (backup, (_, etcd)) = (scratch(), &mut *self.0.etcd.lock().unwrap());
        etcd.signal("STOP");
        Command::new("cp").arg("-R").args([&self.0.files.path("etcd"), backup.path()]).run().ok();
        etcd.signal("CONT");
        backup
    }

    /// Starts etcd and the API server again on a backup, so that resource versions go backwards.
    pub fn restore(&self, backup: &tempfile::TempDir) {
        self.restart_api_server(|| {
            let ((command, etcd), data) = (&mut *self.0.etcd.lock().unwrap(), self.0.files.path("etcd"));
            etcd.kill();
            fs::remove_dir_all(&data).and_then(|()| fs::rename(backup.path().join("etcd"), &data)).expect("restore");
            *etcd = Process::spawn(command, &self.logs().join("etcd.log"));
        });
    }
}

impl Files {
    fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let logs = log_folder().join(format!("cluster-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir_all(&logs).expect("create the log folder");
        let mut random = [0; 24];
        fs::File::open("/dev/urandom").and_then(|mut file| file.read_exact(&mut random)).expect("random bytes");
        let files = Self { folder: scratch(), logs, port: free_port(), token: BASE64_URL_SAFE.encode(random) };
        fs::write(files.path("tokens.csv"), format!("{},admin,admin,system:masters\n", files.token))
            .expect("write the token");
        fs::write(files.path("audit.json"), audit::policy().to_string()).expect("write the audit policy");
        files
    }

    fn audit_log(&self) -> PathBuf {
        self.logs.join("audit.log")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    fn admin(&self) -> Value {
        self.kubeconfig(&self.url(), &self.token, "default")
    }

    fn kubeconfig(&self, server: &str, token: &str, namespace: &str) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "e2e",
            "clusters": [{"name": "e2e", "cluster": {"server": server, "certificate-authority": self.path("apiserver.crt")}}],
            "users": [{"name": "e2e", "user": {"token": token}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e", "namespace": namespace}}],
        })
    }

    fn await_api_server(&self, process: &mut Process) -> Api {
        let limit = Duration::from_secs(180);
        // It writes its certificate before it listens, and the key after the certificate.
        within(limit, "the API server to listen", || {
            process.assert_running();
            TcpStream::connect(("127.0.0.1", self.port))
        });
        until("the API server's certificate", || self.path("apiserver.key").exists());
        let api = Api::new(&self.admin(), "e2e");
        within(limit, "the API server to be ready", || {
            process.assert_running();
            api.attempt(Verb::Get, "/readyz", &Value::Null)
        });
        api
    }
}

fn start_etcd(files: &Files) -> ((Command, Process), String) {
    let [clients, peers] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = tools::ETCD.command();
    command.current_dir(files.folder.path()).env("ETCD_UNSUPPORTED_ARCH", "arm64").args([
        "--data-dir=etcd",
        "--quota-backend-bytes=4294967296",
        &format!("--listen-client-urls={clients}"),
        &format!("--advertise-client-urls={clients}"),
        &format!("--listen-peer-urls={peers}"),
        &format!("--initial-advertise-peer-urls={peers}"),
        &format!("--initial-cluster=default={peers}"),
    ]);
    let process = Process::spawn(&mut command, &files.logs.join("etcd.log"));
    ((command, process), clients)
}

fn api_server_command(files: &Files, etcd: &str, options: &Options) -> Command {
    let mut command = tools::API_SERVER.command();
    command.current_dir(files.folder.path()).args([
        &format!("--etcd-servers={etcd}"),
        &format!("--secure-port={}", files.port),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=RBAC",
        "--token-auth-file=tokens.csv",
        // The server makes its own certificate first, and that key can sign tokens too.
        "--cert-dir=.",
        "--service-account-key-file=apiserver.key",
        "--service-account-signing-key-file=apiserver.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--audit-policy-file=audit.json",
        "--audit-log-maxsize=4096",
        &format!("--audit-log-path={}", files.audit_log().display()),
    ]);
    if options.nodes != Nodes::Real {
        command.arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition");
    }
    // Trades memory for a good part of the server's CPU time.
    command.env("GOGC", "300").args(&options.api_server_args);
    command
}

fn start_controller_manager(files: &Files, nodes: Nodes) -> Process {
    let mut command = tools::CONTROLLER_MANAGER.command();
    command.current_dir(files.folder.path()).env("GOGC", "300").args([
        "--kubeconfig=kubeconfig",
        "--secure-port=0",
        "--leader-elect=false",
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
        "--root-ca-file=apiserver.crt",
        "--service-account-private-key-file=apiserver.key",
        &format!("--controllers={}", if nodes == Nodes::Real { "*" } else { CONTROLLERS }),
    ]);
    Process::spawn(&mut command, &files.logs.join("kube-controller-manager.log"))
}
