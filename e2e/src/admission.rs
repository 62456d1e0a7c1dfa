//! An admission policy that denies one controller's writes.

use serde_json::json;

use crate::api::{Api, Verb};
use crate::controller::Controller;
use crate::namespace::Namespace;
use crate::objects::{Edit, object};
use crate::wait::until;

/// What the API server says in its refusals.
pub const MESSAGE: &str = "frozen by policy";
const GROUP: &str = "admissionregistration.k8s.io/v1";

/// In force until [`Denial::lift`].
pub struct Denial {
    namespace: Namespace,
    name: String,
}

impl Denial {
    /// Denies the controller's updates to each object of `kind` whose name starts with `prefix`.
    /// Returns once the server refuses a dry run on one of them.
    pub fn new(controller: &Controller, namespace: &Namespace, kind: &str, prefix: &str) -> Self {
        let name = format!("{}-{}", namespace.name, fastrand::u32(..));
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [namespace.api().resource(kind).plural]});
        let allowed = format!(
            "request.userInfo.username != {:?} || !request.name.startsWith({prefix:?})",
            controller.identity.user
        );
        namespace.apply(object(GROUP, "ValidatingAdmissionPolicy", &name).with(json!({"spec": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}},
            "validations": [{"expression": allowed, "message": MESSAGE, "reason": "Forbidden"}],
        }})));
        let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
        namespace.apply(object(GROUP, "ValidatingAdmissionPolicyBinding", &name).with(binding));

        let objects = namespace.list(kind);
        let mut names = objects.iter().filter_map(|object| object["metadata"]["name"].as_str());
        let denied = names.find(|name| name.starts_with(prefix)).expect("an object to deny");
        let (path, unchanged) =
            (format!("{}?dryRun=All", namespace.path(kind, denied)), || namespace.get(kind, denied));
        let api = Api::new(&controller.identity.kubeconfig(&namespace.cluster.url()), "probe");
        // The controller may hold only one of the two rights.
        until("the policy to be in force", || {
            let refused =
                |verb| api.attempt(verb, &path, &unchanged()).is_err_and(|refusal| refusal.message.contains(MESSAGE));
            refused(Verb::MergePatch) || refused(Verb::Replace)
        });
        Self { namespace: namespace.clone(), name }
    }

    pub fn lift(self) {
        self.namespace.delete("ValidatingAdmissionPolicyBinding", &self.name);
        self.namespace.delete("ValidatingAdmissionPolicy", &self.name);
    }
}
