//! One real node, inside the namespaces that `isolate.sh` makes: containerd, a kubelet, and what pods expect
//! of a cluster's network.

use std::fs;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use e2e::api::{Task, Verb, runtime};
use e2e::cluster::{Nodes, Options};
use e2e::isolation;
use e2e::kubelet::BUSYBOX;
use e2e::prelude::*;
use e2e::process::{Process, scratch};
use e2e::tools::{API_SERVER, Tool};
use e2e::tunnel::Tunnel;
use tokio::net::UdpSocket;

const POD_NETWORK: &str = "10.88.0.0/24";
pub const NODE_ADDRESS: &str = "10.88.0.1";
/// The first address of the harness's service range.
const SERVICE_ADDRESS: &str = "10.96.0.1";
const IMAGES: &str = "E2E_IMAGES";
const SOCKET: &str = "/run/containerd/containerd.sock";

struct Node {
    cluster: Cluster,
    _processes: [Process; 3],
    _network: (Tunnel, Task),
    _files: tempfile::TempDir,
}

/// Runs the calling test again inside `isolate.sh`, where `scenario` gets a node of its own.
pub fn run(scenario: impl FnOnce(&Cluster)) {
    // One node fills two cores.
    static TURN: Mutex<()> = Mutex::new(());
    if isolation::is_inside() {
        let node = Node::start();
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| scenario(&node.cluster)));
        node.drain();
        return outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure));
    }
    let _turn = TURN.lock();
    let mut isolate = script("isolate.sh");
    isolate.env("NODE_ADDRESS", NODE_ADDRESS).env("SERVICE_ADDRESS", SERVICE_ADDRESS).env(IMAGES, images());
    isolation::rerun(std::thread::current().name().expect("the test's name"), &mut isolate);
}

/// A namespace that admits pods.
pub fn namespace(cluster: &Cluster, name: &str) -> Namespace {
    let ns = cluster.namespace_named(name);
    ns.apply(object("v1", "ServiceAccount", "default"));
    ns
}

/// The folder of the archives that `images.sh` makes.
pub fn images() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        e2e::path_from_env(IMAGES).unwrap_or_else(|| {
            let folder = scratch().keep();
            script("images.sh").arg(&folder).run().ok();
            folder
        })
    });
    &FOLDER
}

/// The binary that a variable gives, such as `E2E_VM_CONFIG_RELOADER` for `vm-config-reloader`.
pub fn program(name: &str) -> PathBuf {
    let variable = format!("E2E_{}", name.to_uppercase().replace('-', "_"));
    e2e::path_from_env(&variable).unwrap_or_else(|| panic!("set {variable} to the path of {name}, or skip this test"))
}

/// Gives the node an image of that [`program`], and returns the image's name.
pub fn import(name: &str) -> String {
    let work = scratch();
    script("program-image.sh").arg(work.path()).arg(name).arg(program(name)).run().ok();
    format!("localhost/{name}:test")
}

fn script(name: &str) -> Command {
    let mut command = Command::new("bash");
    command.arg(e2e::repository().join("e2e/tests/node").join(name));
    command
}

impl Node {
    fn start() -> Self {
        let api_server_args = vec!["--kubelet-preferred-address-types=InternalIP".into()];
        let cluster = Cluster::start_with(&Options { nodes: Nodes::Real, api_server_args });
        let files = scratch();
        let spawn =
            |name: &str, command: &mut Command| Process::spawn(command, &cluster.logs().join(format!("{name}.log")));

        let mut containerd = spawn("containerd", &mut containerd(files.path()));
        until("containerd to listen", || {
            containerd.assert_running();
            Path::new(SOCKET).exists()
        });
        for archive in ["busybox.tar", "controller.tar"] {
            Command::new("ctr").args(["--namespace=k8s.io", "images", "import"]).arg(images().join(archive)).run().ok();
        }

        let mut kubelet = spawn("kubelet", kubelet(files.path()).arg("--kubeconfig").arg(cluster.kubeconfig()));
        let mut scheduler = Tool { program: "kube-scheduler", ..API_SERVER }.command();
        scheduler.args(["--secure-port=0", "--leader-elect=false", "--kubeconfig"]).arg(cluster.kubeconfig());
        let scheduler = spawn("kube-scheduler", &mut scheduler);
        until("the node to register", || {
            kubelet.assert_running();
            !cluster.namespace_named("default").list("Node").is_empty()
        });
        // The tunnel does kube-proxy's work for the `kubernetes` Service.
        let _network = (Tunnel::at(&format!("{SERVICE_ADDRESS}:443"), &cluster), name_server());
        Self { cluster, _processes: [scheduler, kubelet, containerd], _network, _files: files }
    }

    /// Only an orderly end removes the containers' cgroups.
    fn drain(&self) {
        let everywhere = Namespace { cluster: self.cluster.clone(), name: String::new() };
        for pod in everywhere.list("Pod") {
            let path = everywhere.path("Namespace", text(&pod["metadata"]["namespace"]));
            everywhere.api().attempt(Verb::Delete, &path, &Value::Null).ok();
        }
        until("the last pods to end", || everywhere.list("Pod").is_empty());
    }
}

fn containerd(folder: &Path) -> Command {
    let addresses = json!({"type": "host-local", "subnet": POD_NETWORK,
                           "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "1.0.0", "name": "pods",
                         "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": addresses}]});
    fs::write(folder.join("pods.conflist"), network.to_string()).expect("write the network");
    let settings = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = {folder:?} }}"#
    );
    fs::write(folder.join("containerd.toml"), settings).expect("write containerd's settings");
    let mut command = Command::new("containerd");
    command.arg("--config").arg(folder.join("containerd.toml"));
    command
}

fn kubelet(folder: &Path) -> Command {
    let settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "address": NODE_ADDRESS, "clusterDNS": [NODE_ADDRESS], "resolvConf": "",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // The machine is not the kubelet's to manage.
        "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false, "failCgroupV1": false,
        "makeIPTablesUtilChains": false, "oomScoreAdj": 0, "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"}, "localStorageCapacityIsolation": false,
    });
    fs::write(folder.join("kubelet.yaml"), settings.to_string()).expect("write the kubelet's settings");
    let mut command = Tool { program: "kubelet", ..API_SERVER }.command();
    command.args(["--node-ip", NODE_ADDRESS, "--config"]).arg(folder.join("kubelet.yaml"));
    command
}

/// Answers every query for an IPv4 address with the node's, and any other with nothing.
fn name_server() -> Task {
    const HEADER: usize = 12;
    let socket = runtime().block_on(UdpSocket::bind((NODE_ADDRESS, 53))).expect("bind the name server");
    let address = NODE_ADDRESS.parse::<std::net::Ipv4Addr>().expect("an address").octets();
    Task::spawn(async move {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query).await {
            let name_end = HEADER + query[HEADER..].iter().position(|byte| *byte == 0).expect("a name");
            let wants_address = query[name_end + 1..name_end + 3] == [0, 1];
            let mut answer = query[..name_end + 5].to_vec();
            // The flags of a good answer, and the counts of its four sections.
            answer[2..HEADER].copy_from_slice(&[0x81, 0x80, 0, 1, 0, wants_address.into(), 0, 0, 0, 0]);
            if wants_address {
                // The question's name, type A, class IN, no caching, four bytes.
                answer.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].into_iter().chain(address));
            }
            socket.send_to(&answer, client).await.expect("answer the query");
        }
    })
}
