//! Who a controller is, and what it may do. Every controller's rights are granted here.

use serde_json::{Value, json};

use crate::api::Verb;
use crate::namespace::Namespace;
use crate::objects::{Edit, items, object, text};
use crate::wait::until;

/// A service account with a token.
#[derive(Clone)]
pub struct Identity {
    home: Namespace,
    name: String,
    /// Its name in the audit log and in admission policies.
    pub user: String,
    pub token: String,
}

impl Identity {
    /// An account with no rights.
    pub fn new(home: &Namespace, name: &str) -> Self {
        home.apply(object("v1", "ServiceAccount", name));
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let answer = home.api().request(Verb::Create, &home.path("ServiceAccount", &format!("{name}/token")), &request);
        let user = format!("system:serviceaccount:{}:{name}", home.name);
        Self { home: home.clone(), name: name.into(), user, token: text(&answer["status"]["token"]).into() }
    }

    /// The account of a controller that will run with `_args`, unless its test brings another.
    pub fn for_controller(state: &Namespace, instance: &str, _args: &[String]) -> Self {
        let identity = Self::new(state, instance);
        identity.grant_everything();
        identity
    }

    pub fn grant_everything(&self) {
        self.grant(json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    }

    /// Sets the account's cluster-wide rules, in place of any earlier ones, and waits until the last one is in force.
    pub fn grant(&self, rules: Value) {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let name = format!("{}-{}", self.home.name, self.name);
        self.home.apply(object(RBAC, "ClusterRole", &name).with(json!({"rules": rules})));
        self.home.apply(object(RBAC, "ClusterRoleBinding", &name).with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.home.name, "name": self.name}],
        })));
        if let Some(rule) = items(&rules).last() {
            let [verb, group, resource] = ["verbs", "apiGroups", "resources"].map(|field| text(&rule[field][0]));
            until("the rights to be in force", || self.may(verb, group, resource, ""));
        }
    }

    pub fn may(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> bool {
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
        let review = json!({"spec": {"user": self.user, "resourceAttributes": attributes}});
        let answer =
            self.home.api().request(Verb::Create, "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
        answer["status"]["allowed"] == true
    }

    /// A kubeconfig for this account, with the API server or a proxy as `server`.
    pub fn kubeconfig(&self, server: &str) -> Value {
        self.home.cluster.kubeconfig_for(server, &self.token, &self.home.name)
    }
}
