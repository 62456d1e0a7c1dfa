//! Someone at the command line, with a kubeconfig and a Role in one namespace.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::audit::Request;
use crate::identity::Identity;
use crate::namespace::Namespace;
use crate::objects::{Edit, items, object, text};
use crate::process::{Output, Run, scratch};
use crate::wait::until;
use crate::{controller, tools};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub struct User {
    home: Namespace,
    identity: Identity,
    folder: tempfile::TempDir,
}

impl User {
    /// With every right in the namespace, and none elsewhere.
    pub fn tenant(home: &Namespace) -> Self {
        Self::with_role(home, "tenant", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))
    }

    /// With Kubernetes' `edit` role in the namespace, and the right to the reports that the chart adds to that role.
    pub fn editor(home: &Namespace) -> Self {
        let reports = json!([{"apiGroups": ["operator-reloader.io"], "resources": ["reloadreports"], "verbs": ["get", "list", "watch"]}]);
        let user = Self::with_role(home, "visitor", reports);
        home.kubectl(&["create", "rolebinding", "visitor-edit", "--clusterrole=edit", "--user", user.username()]).ok();
        until("the rights to be in force", || user.identity.may("create", "", "configmaps", &home.name));
        user
    }

    pub fn with_role(home: &Namespace, name: &str, rules: Value) -> Self {
        let identity = Identity::new(home, name);
        home.apply(object(RBAC, "Role", name).with(json!({"rules": rules})));
        home.apply(object(RBAC, "RoleBinding", name).with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": home.name, "name": name}],
        })));
        let [verb, group, resource] =
            ["verbs", "apiGroups", "resources"].map(|field| text(&items(&rules)[0][field][0]));
        until("the rights to be in force", || identity.may(verb, group, resource, &home.name));
        let user = Self { home: home.clone(), identity, folder: scratch() };
        let kubeconfig = user.identity.kubeconfig(&home.cluster.url());
        std::fs::write(user.kubeconfig(), kubeconfig.to_string()).expect("write the kubeconfig");
        user
    }

    /// Its name, for `--as`.
    pub fn username(&self) -> &str {
        &self.identity.user
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// Runs operator-reloader with no flag but these.
    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).run()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = controller::command();
        command.env("KUBECONFIG", self.kubeconfig()).args(args);
        command
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.home.cluster.command(tools::KUBECTL).env("KUBECONFIG", self.kubeconfig()).args(args).run()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.home.cluster.requests_by(&self.identity.user)
    }

    /// Each write that was tried, as `PLURAL/NAME`. Events are left out.
    pub fn writes(&self) -> Vec<String> {
        let writes = self.requests().into_iter().filter(|request| request.is_write() && request.resource != "events");
        writes.map(|request| format!("{}/{}", request.resource, request.name)).collect()
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}
