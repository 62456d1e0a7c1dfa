//! Who a controller is, and what it may do. Every controller's rights are granted here.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::api::Verb;
use crate::chart;
use crate::invented::{INVENTED, RBAC};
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

    /// The account of a controller whose test brings none. It has the chart's roles, with every optional right,
    /// and may use the kinds that tests invent.
    pub fn for_controller(state: &Namespace, instance: &str) -> Self {
        static RELEASE: LazyLock<Vec<Value>> = LazyLock::new(|| {
            let values =
                json!({"fullnameOverride": "the-instance", "scope": {"csi": true}, "evictions": {"enabled": true}});
            chart::render("e2e", "state", &values)
        });
        let identity = Self::new(state, instance);
        let role = chart::only(&RELEASE, "Role")["rules"].to_string().replace("the-instance", instance);
        state.apply(object(RBAC, "Role", instance).with(json!({"rules": role.parse::<Value>().expect("rules")})));
        identity.bind("RoleBinding", instance, "Role", instance);
        for for_tenants in RELEASE.iter().filter(|object| object["metadata"]["name"] == "the-instance:view") {
            let object: Value = for_tenants.to_string().replace("the-instance", instance).parse().expect("an object");
            state.apply(object.with(json!({"metadata": {"namespace": state.name}})));
        }
        identity.bind("ClusterRoleBinding", &identity.invented_binding(), "ClusterRole", INVENTED);
        identity.set_cluster_rules(chart::only(&RELEASE, "ClusterRole")["rules"].clone());
        until("the rights to be in force", || identity.may("create", "", "configmaps", &state.name));
        identity
    }

    pub fn grant_everything(&self) {
        self.grant(json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    }

    /// Sets the account's cluster-wide rules, in place of every earlier right, and waits until the last one is in force.
    pub fn grant(&self, rules: Value) {
        self.set_cluster_rules(rules);
        for (kind, name) in [("RoleBinding", self.name.clone()), ("ClusterRoleBinding", self.invented_binding())] {
            if self.home.find(kind, &name).is_some() {
                self.home.delete(kind, &name);
            }
        }
    }

    fn invented_binding(&self) -> String {
        format!("{INVENTED}-{}-{}", self.home.name, self.name)
    }

    fn bind(&self, kind: &str, name: &str, role_kind: &str, role: &str) {
        self.home.apply(object(RBAC, kind, name).with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.home.name, "name": self.name}],
        })));
    }

    fn set_cluster_rules(&self, rules: Value) {
        let name = format!("{}-{}", self.home.name, self.name);
        self.home.apply(object(RBAC, "ClusterRole", &name).with(json!({"rules": rules})));
        self.bind("ClusterRoleBinding", &name, "ClusterRole", &name);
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
