//! Finds the controller's binary and starts it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::identity::Identity;
use crate::namespace::{Namespace, Namespaces};
use crate::process::{Process, Run, free_port, scratch};

/// `E2E_BINARY`, else a fresh build in the profile that this program was built in.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| crate::paths::path_from_env("E2E_BINARY").unwrap_or_else(build));
    &BINARY
}

fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(crate::paths::repository()).stderr(Stdio::inherit());
    cargo.args(["build", "--bin=operator-reloader", "--message-format=json-render-diagnostics"]);
    if cfg!(debug_assertions) {
        cargo.arg("--workspace");
    } else {
        // As the Dockerfile builds it, since shared libraries would add to its resident memory.
        cargo.args(["--release", "--package=operator-reloader", "--target=host-tuple", "--target-dir=target/static"]);
        cargo.env("RUSTFLAGS", "-C target-feature=+crt-static");
    }
    // Build scripts watch what the outer cargo set for us, and would rebuild their crates.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    let messages = cargo.run().ok();
    let executable = |line| serde_json::from_str::<Value>(line).ok()?["executable"].as_str().map(PathBuf::from);
    messages.lines().rev().find_map(executable).expect("cargo names the binary that it built")
}

/// The binary with an empty environment, so that it can never find the developer's own cluster.
pub fn command() -> Command {
    command_of(binary())
}

fn command_of(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    command.env_clear().env("HOME", "/nonexistent").current_dir("/");
    command
}

/// How to start a controller. The defaults isolate it: `--namespaces` is the scenario's, `--instance` has that
/// name too, and its state lives in `NAMESPACE-state`. `--delay` and `--canary-soak` are 500ms.
#[derive(Clone)]
pub struct Launch {
    pub namespace: Namespace,
    pub state: Namespace,
    pub instance: String,
    binary: PathBuf,
    args: Vec<String>,
    omitted: Vec<String>,
    env: Vec<(String, String)>,
    server: String,
    identity: Option<Identity>,
    folder: Arc<tempfile::TempDir>,
}

/// What one start of a [`Launch`] made.
pub(super) struct Started {
    pub process: Process,
    pub port: u16,
    pub log: PathBuf,
    pub kubeconfig: PathBuf,
    pub identity: Identity,
}

/// Gives a namespace a controller.
pub trait Controlled {
    /// Prepares a controller that watches only this namespace.
    fn controller(&self) -> Launch;
}

impl Controlled for Namespace {
    fn controller(&self) -> Launch {
        Launch::new(self)
    }
}

impl Launch {
    fn new(namespace: &Namespace) -> Self {
        Self {
            namespace: namespace.clone(),
            state: namespace.cluster.namespace_named(&format!("{}-state", namespace.name)),
            instance: namespace.name.clone(),
            binary: binary().into(),
            args: Vec::new(),
            omitted: Vec::new(),
            env: Vec::new(),
            server: namespace.cluster.url(),
            identity: None,
            folder: Arc::new(scratch()),
        }
    }

    /// Adds `--flag` or `--flag=value`, in place of any default for that flag.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Leaves out a default or an earlier argument, such as `--delay`.
    pub fn without(mut self, flag: &str) -> Self {
        self.args.retain(|arg| flag_of(arg) != flag);
        self.omitted.push(flag.into());
        self
    }

    /// Watches every namespace. On the shared control plane, add a `--namespace-selector`.
    pub fn cluster_wide(self) -> Self {
        self.without("--namespaces")
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn instance(self, instance: &str) -> Self {
        Self { instance: instance.into(), ..self }
    }

    /// Runs another version of the controller.
    pub fn binary(self, binary: &Path) -> Self {
        Self { binary: binary.into(), ..self }
    }

    /// Reaches the API server through a proxy.
    pub fn server(self, url: &str) -> Self {
        Self { server: url.into(), ..self }
    }

    pub fn identity(self, identity: &Identity) -> Self {
        Self { identity: Some(identity.clone()), ..self }
    }

    /// Writes a file, which may be JSON, into [`Self::mappings_dir`], and passes that folder.
    pub fn mapping(self, file: &str, content: impl ToString) -> Self {
        let folder = self.mappings_dir();
        std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(folder.join(file), content.to_string()))
            .expect("write the mapping");
        let arg = format!("--mappings-dir={}", folder.display());
        if self.args.contains(&arg) { self } else { self.arg(arg) }
    }

    pub fn mappings_dir(&self) -> PathBuf {
        self.folder.path().join("mappings")
    }

    /// Its `POD_NAME` is new, unless this launch came from a controller.
    pub(super) fn execute(&mut self) -> Started {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let name = format!("{}-{}", self.instance, COUNT.fetch_add(1, Ordering::Relaxed));
        if !self.env.iter().any(|(variable, _)| variable == "POD_NAME") {
            self.env.push(("POD_NAME".into(), name.clone()));
        }
        let (port, kubeconfig) = (free_port(), self.folder.path().join(format!("{name}.kubeconfig")));
        let args = self.args(port, &kubeconfig);
        let identity =
            self.identity.get_or_insert_with(|| Identity::for_controller(&self.state, &self.instance)).clone();
        std::fs::write(&kubeconfig, identity.kubeconfig(&self.server).to_string()).expect("write the kubeconfig");
        let log = self.namespace.cluster.logs().join(format!("controller-{name}.log"));
        let process = Process::spawn(command_of(&self.binary).args(args).envs(self.env.iter().cloned()), &log);
        Started { process, port, log, kubeconfig, identity }
    }

    fn args(&self, port: u16, kubeconfig: &Path) -> Vec<String> {
        let defaults = [
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--metrics-addr=127.0.0.1:{port}"),
            format!("--state-namespace={}", self.state.name),
            format!("--instance={}", self.instance),
            format!("--namespaces={}", self.namespace.name),
            "--delay=500ms".into(),
        ];
        // An earlier release would not know this flag.
        let soak = (self.binary == binary()).then(|| "--canary-soak=500ms".to_owned());
        let replaced =
            |default: &String| self.args.iter().chain(&self.omitted).any(|arg| flag_of(arg) == flag_of(default));
        defaults.into_iter().chain(soak).filter(|default| !replaced(default)).chain(self.args.iter().cloned()).collect()
    }
}

fn flag_of(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(flag, _)| flag)
}
