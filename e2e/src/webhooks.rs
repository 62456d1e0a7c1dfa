//! Puts a real operator's admission webhooks in the way of every write to its resources.

use std::path::Path;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::api::Verb;
use crate::namespace::Namespace;
use crate::objects::{Edit, object, text};
use crate::wait::eventually;

/// Where controller-runtime looks for its certificate, below `TMPDIR`.
const CERTIFICATES: &str = "k8s-webhook-server/serving-certs";

/// An operator has one of each that it lists, for each kind, at the port and path that Kubebuilder gives it.
#[derive(Clone, Copy, Debug)]
pub enum Webhook {
    Mutating,
    Validating,
}

/// Lends the operator the certificate of the API server, which is in `folder`.
pub fn lend_certificate(folder: &Path) {
    std::fs::create_dir_all(folder.join(CERTIFICATES)).unwrap();
    for ending in ["crt", "key"] {
        let (from, to) = (format!("apiserver.{ending}"), format!("{CERTIFICATES}/tls.{ending}"));
        std::fs::copy(folder.join(from), folder.join(to)).unwrap();
    }
}

impl Webhook {
    /// Returns once the operator has admitted a dry run of `resource`. A write that it does not answer is refused.
    pub fn register(self, ns: &Namespace, resource: &Value) {
        let (group, version) = text(&resource["apiVersion"]).split_once('/').unwrap();
        let (kind, served) = (text(&resource["kind"]).to_lowercase(), ns.api().resource_of(resource));
        let verb = match self {
            Self::Mutating => "mutate",
            Self::Validating => "validate",
        };
        let url = format!("https://127.0.0.1:9443/{verb}-{}-{version}-{kind}", group.replace('.', "-"));
        let authority = std::fs::read(ns.cluster.kubeconfig().with_file_name("apiserver.crt")).unwrap();
        let rule = json!({"apiGroups": [group], "apiVersions": [version], "resources": [served.plural],
                          "operations": ["CREATE", "UPDATE"]});
        let name = self.name(resource);
        let webhook = json!({
            "name": name, "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority)}, "rules": [rule],
            "failurePolicy": "Fail", "timeoutSeconds": 30, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        });
        let configuration = object("admissionregistration.k8s.io/v1", &format!("{self:?}WebhookConfiguration"), &name);
        ns.apply(configuration.with(json!({"webhooks": [webhook]})));

        let path = format!("{}?dryRun=All", served.collection(&ns.name));
        eventually(&format!("{name} to admit a dry run"), || {
            ns.api().attempt(Verb::Create, &path, resource).map_err(|refusal| refusal.to_string())?;
            if self.has_admitted(ns, resource, "CREATE") { Ok(()) } else { Err("it was not asked".into()) }
        });
    }

    /// By the API server's own count.
    pub fn has_admitted(self, ns: &Namespace, resource: &Value, operation: &str) -> bool {
        let series = format!(
            r#"apiserver_admission_webhook_request_total{{code="200",name="{}",operation="{operation}",rejected="false""#,
            self.name(resource)
        );
        text(&ns.api().request(Verb::Get, "/metrics", &Value::Null)).contains(&series)
    }

    fn name(self, resource: &Value) -> String {
        format!("{self:?}.{}.e2e.test", text(&resource["kind"])).to_lowercase()
    }
}
