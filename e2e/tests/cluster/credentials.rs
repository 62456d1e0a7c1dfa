//! Each way to log in that a kubeconfig offers works as for `kubectl`, or gives its cause and a remedy.

use std::fs;

use base64::prelude::*;
use e2e::controller::command;
use e2e::identity::Identity;
use e2e::prelude::*;
use e2e::process::{Process, scratch};

/// A user with every right, whose kubeconfig the test edits.
struct Visitor {
    ns: Namespace,
    identity: Identity,
    folder: tempfile::TempDir,
}

impl Visitor {
    fn new() -> Self {
        let ns = Namespace::new("credentials");
        let identity = Identity::new(&ns, "visitor");
        identity.grant_everything();
        Self { ns, identity, folder: scratch() }
    }

    fn kubeconfig(&self, cluster: Value, user: Value) -> String {
        let mut kubeconfig = self.identity.kubeconfig(&self.ns.cluster.url());
        kubeconfig["clusters"][0]["cluster"] = kubeconfig["clusters"][0]["cluster"].take().with(cluster);
        kubeconfig["users"][0]["user"] = user;
        self.file("config", &kubeconfig.to_string())
    }

    fn file(&self, name: &str, content: &str) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().into()
    }

    /// Asserts that both kinds of command fail with these words, and quote no credential.
    #[track_caller]
    fn is_told(&self, cluster: Value, user: Value, words: &[&str]) {
        let kubeconfig = self.kubeconfig(cluster, user);
        for args in [&["status"][..], &["mappings", "suggest", "Prometheus"]] {
            let printed = command().args(args).args(["--kubeconfig", &kubeconfig]).run().failed();
            assert!(words.iter().all(|word| printed.contains(word)), "expected {words:?} in: {printed}");
            assert!(printed.lines().count() == 1 && !printed.contains("hunter2"), "{printed}");
        }
    }
}

fn oidc(config: Value) -> Value {
    json!({"auth-provider": {"name": "oidc", "config": config}})
}

#[test]
fn tokens_work_as_people_save_them() {
    let visitor = Visitor::new();
    let token = &visitor.identity.token;
    visitor.file("relative", &format!("{token}\r\n"));
    for user in [
        json!({"tokenFile": visitor.file("token", &format!("{token}\n"))}),
        json!({"tokenFile": "relative", "token": "the-file-wins"}),
        json!({"token": format!("{token}\n")}),
        oidc(json!({"id-token": token})),
    ] {
        let kubeconfig = visitor.kubeconfig(json!({}), user);
        visitor.ns.controller().arg(format!("--kubeconfig={kubeconfig}")).start().stop();
    }
}

#[test]
fn a_token_file_is_read_again_when_it_changes() {
    let (visitor, successor) = (Visitor::new(), Visitor::new());
    let user = json!({"tokenFile": visitor.file("token", &format!("{}\n", visitor.identity.token))});
    let kubeconfig = visitor.kubeconfig(json!({}), user);
    let _controller = visitor.ns.controller().arg(format!("--kubeconfig={kubeconfig}")).start();
    visitor.file("token", &format!("{}\n", successor.identity.token));
    until("a request with the new token", || !visitor.ns.cluster.requests_by(&successor.identity.user).is_empty());
}

/// A plugin that adds a line to the file `runs`, and prints the file `credential`.
fn counting_plugin(visitor: &Visitor, status: Value) -> (Value, impl Fn() -> usize + use<>) {
    let credential = visitor.file("credential", &json!({"kind": "ExecCredential", "status": status}).to_string());
    let runs = visitor.file("runs", "");
    let script = format!("echo >> {runs}; /bin/cat {credential}");
    let version = "client.authentication.k8s.io/v1";
    let user = json!({"exec": {"apiVersion": version, "command": "/bin/sh", "args": ["-c", script]}});
    (user, move || fs::read_to_string(&runs).unwrap().len())
}

#[test]
fn an_exec_plugin_runs_once_for_a_command() {
    let visitor = Visitor::new();
    let [certificate, key] = ["apiserver.crt", "apiserver.key"]
        .map(|name| fs::read_to_string(visitor.ns.cluster.kubeconfig().with_file_name(name)).unwrap());
    let token = &visitor.identity.token;
    for status in [
        json!({"token": token}),
        json!({"token": token, "expirationTimestamp": "2100-01-01T00:00:00Z"}),
        json!({"token": token, "clientCertificateData": certificate, "clientKeyData": key}),
    ] {
        let (user, runs) = counting_plugin(&visitor, status);
        command().args(["scan", "--kubeconfig", &visitor.kubeconfig(json!({}), user)]).run().ok();
        assert_eq!(runs(), 1);
    }
}

#[test]
fn an_exec_plugin_runs_again_when_its_token_expires() {
    let (visitor, successor) = (Visitor::new(), Visitor::new());
    let ending = json!({"token": visitor.identity.token, "expirationTimestamp": jiff::Timestamp::now()});
    let kubeconfig = visitor.kubeconfig(json!({}), counting_plugin(&visitor, ending).0);
    let _controller = visitor.ns.controller().arg(format!("--kubeconfig={kubeconfig}")).start();
    counting_plugin(&visitor, json!({"token": successor.identity.token})).1();
    until("a request with the new token", || !visitor.ns.cluster.requests_by(&successor.identity.user).is_empty());
}

#[test]
fn a_watch_says_when_its_credentials_have_expired() {
    let visitor = Visitor::new();
    visitor.ns.run(deployment("web", 1).auto());
    let controller = visitor.ns.controller().start();
    let kubeconfig =
        visitor.kubeconfig(json!({}), json!({"tokenFile": visitor.file("token", &visitor.identity.token)}));
    let mut watch = command();
    watch.args(["status", "--watch", "--kubeconfig", &kubeconfig, "--state-namespace", &controller.launch.state.name]);
    let watch = Process::spawn(&mut watch, &visitor.folder.path().join("watch.log"));
    until("the first state", || watch.log().contains("Current"));
    visitor.file("token", "expired");
    until("a warning", || watch.log().contains("may be out of date") && watch.log().contains("credentials"));
    visitor.file("token", &visitor.identity.token);
    until("its end", || watch.log().contains("answers again"));
}

#[test]
fn a_login_that_cannot_work_is_explained() {
    let visitor = Visitor::new();
    let plugin = |command: &str, script: &str| {
        let version = "client.authentication.k8s.io/v1";
        json!({"exec": {"apiVersion": version, "command": command, "args": ["-c", script], "interactiveMode": "Never"}})
    };
    for (user, words) in [
        (oidc(json!({"id-token": "expired-hunter2", "refresh-token": "hunter2"})), ["id-token", "run `kubectl"]),
        (oidc(json!({"refresh-token": "hunter2"})), ["id-token", "run `kubectl"]),
        (json!({"tokenFile": "/nonexistent/token"}), ["/nonexistent/token", "No such file"]),
        (json!({"tokenFile": visitor.file("two", "hunter2\nhunter2\n")}), ["/two", "one line"]),
        (json!({"token": "hunter2\nhunter2"}), ["token", "one line"]),
        (plugin("absent-plugin", ""), ["absent-plugin", "install"]),
        (plugin("/bin/sh", "echo hunter2; echo log in first >&2; exit 3"), ["/bin/sh", "log in first"]),
        (plugin("/bin/sh", "echo 'status: [hunter2'"), ["/bin/sh", "ExecCredential"]),
    ] {
        visitor.is_told(json!({}), user, &words);
    }
}

#[test]
fn a_certificate_that_cannot_work_is_explained() {
    let visitor = Visitor::new();
    let [chain, key] =
        ["apiserver.crt", "apiserver.key"].map(|name| visitor.ns.cluster.kubeconfig().with_file_name(name));
    let chain = fs::read_to_string(chain).unwrap();
    let [leaf, authority] = [2, 6].map(|part| chain.split("-----").nth(part).unwrap().replace('\n', ""));
    let pem = |name: &str, base64: &str| {
        visitor.file(name, &format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n"))
    };
    // The version is the first field of what is signed, and counts from zero.
    let mut first_version = BASE64_STANDARD.decode(leaf).unwrap();
    assert_eq!(first_version[8..13], [0xa0, 3, 2, 1, 2]);
    first_version[12] = 0;

    for (certificate, words) in [
        (pem("old", &BASE64_STANDARD.encode(first_version)), ["X.509 version 1", "extension"]),
        (pem("other", &authority), ["does not belong to", "client-key"]),
    ] {
        visitor.is_told(json!({}), json!({"client-certificate": certificate, "client-key": key}), &words);
    }
    for (cluster, words) in [
        (json!({"certificate-authority": null}), ["no trusted authority", "certificate-authority"]),
        (json!({"tls-server-name": "elsewhere.invalid"}), ["another name", "tls-server-name"]),
    ] {
        visitor.is_told(cluster, json!({"token": "hunter2"}), &words);
    }
}
