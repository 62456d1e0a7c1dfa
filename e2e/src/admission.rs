//! Admission policies: one that denies a controller's writes, and one that adds to pods as a webhook would.

use serde_json::{Value, json};

use crate::api::{Api, Verb};
use crate::cluster::{Cluster, Options};
use crate::controller::Controller;
use crate::namespace::{Namespace, Namespaces};
use crate::objects::{Edit, object};
use crate::wait::{eventually, until};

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

/// A namespace on a control plane of its own, whose admission adds each value at its JSON pointer in new pods. With
/// `asked_by`, only pods that have this annotation get them. The first pointer must name a field, not a list's end.
pub fn injecting(hint: &str, asked_by: Option<&str>, additions: &[(&str, Value)]) -> Namespace {
    const BETA: &str = "admissionregistration.k8s.io/v1beta1";
    let args = [format!("--runtime-config={BETA}=true"), "--feature-gates=MutatingAdmissionPolicy=true".into()];
    let ns = Cluster::start_with(&Options { api_server_args: args.into(), ..Options::default() }).namespace(hint);
    let add = |(path, value): &(&str, Value)| format!("JSONPatch{{op: 'add', path: {path:?}, value: {}}}", cel(value));
    let patch = format!("[{}]", additions.iter().map(add).collect::<Vec<_>>().join(", "));
    let condition = match asked_by {
        Some(key) => format!("has(object.metadata.annotations) && {key:?} in object.metadata.annotations"),
        None => "!object.metadata.labels['app'].startsWith('sentinel')".into(),
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    ns.apply(object(BETA, "MutatingAdmissionPolicy", "inject").with(json!({"spec": {
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "wanted", "expression": condition}],
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }})));
    ns.apply(object(BETA, "MutatingAdmissionPolicyBinding", "inject").with(json!({"spec": {"policyName": "inject"}})));

    let probe = object("v1", "Pod", "probe").labelled("app", "probe").annotated(asked_by.unwrap_or("probe"), "true");
    let probe = probe.with(json!({"spec": {"containers": [{"name": "app", "image": "app"}]}}));
    let path = format!("{}?dryRun=All", ns.api().resource("Pod").collection(&ns.name));
    eventually("the policy to be in force", || match ns.api().attempt(Verb::Create, &path, &probe) {
        Ok(pod) if pod.pointer(additions[0].0).is_some() => Ok(()),
        other => Err(format!("{:?}", other.err().map(|refusal| refusal.message))),
    });
    ns
}

/// The value as a CEL literal. The values of a map must have one type there, so each is made dynamic.
fn cel(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(cel).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key:?}: dyn({})", cel(value))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        scalar => scalar.to_string(),
    }
}
