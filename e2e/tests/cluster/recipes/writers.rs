//! Stand-ins for cert-manager, external-secrets and Vault's injector, each of which makes the requests that the real
//! program makes.

use e2e::admission;
use e2e::api::Verb;
use e2e::operator::OwnerKind;
use e2e::prelude::*;
use sha2::{Digest, Sha256};

/// Installs a minimal CRD for the resource, and applies it.
fn install(ns: &Namespace, resource: Value) -> Value {
    let (group, _) = text(&resource["apiVersion"]).split_once('/').unwrap();
    ns.cluster.install_crd(&OwnerKind::new(group, text(&resource["kind"])).crd());
    ns.apply(resource)
}

fn create(ns: &Namespace, manager: &str, secret: &Value) -> Value {
    let secrets = ns.api().resource("Secret").collection(&ns.name);
    ns.api().request(Verb::Create, &format!("{secrets}?fieldManager={manager}"), secret)
}

fn hash(text: &str) -> String {
    Sha256::digest(text).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

/// The text of a file in the fixtures' certificates.
pub fn pem(name: &str) -> String {
    std::fs::read_to_string(e2e::repository().join("tests/fixtures/certificates").join(name)).unwrap()
}

/// cert-manager, for one Certificate. A `pair` names a certificate and its key among the fixtures.
pub struct CertManager {
    ns: Namespace,
    certificate: Value,
}

impl CertManager {
    const PART_OF: &str = "controller.cert-manager.io/fao";

    pub fn new(ns: &Namespace, certificate: Value) -> Self {
        Self { ns: ns.clone(), certificate: install(ns, certificate) }
    }

    /// The next private key waits in a Secret of its own until the certificate is signed.
    pub fn issue(&self, pair: &str) {
        let prefix = format!("{}-", text(&self.certificate["metadata"]["name"]));
        let next = secret("", &[("tls.key", &pem(&format!("{pair}.key")))])
            .with(json!({"metadata": {"name": null, "generateName": prefix}}))
            .labelled("cert-manager.io/next-private-key", "true")
            .labelled(Self::PART_OF, "true")
            .owned_by(&self.certificate);
        let next = create(&self.ns, "cert-manager-certificates-key-manager", &next);
        self.store(pair);
        self.ns.delete("Secret", text(&next["metadata"]["name"]));
    }

    /// A temporary certificate has the key of the real one that follows, and names no issuer.
    pub fn issue_temporary(&self, certificate: &str, pair: &str) {
        self.apply(self.secret(certificate, pair));
    }

    /// An edit of `secretTemplate` makes it write the Secret again, with the pair that it holds.
    pub fn label(&mut self, key: &str, value: &str, pair: &str) {
        let edit = json!({"spec": {"secretTemplate": {"labels": {key: value}}}});
        self.certificate = self.ns.patch("Certificate", text(&self.certificate["metadata"]["name"]), edit);
        self.store(pair);
    }

    fn store(&self, pair: &str) {
        let issuer = text(&self.certificate["spec"]["issuerRef"]["name"]);
        self.apply(self.secret(&format!("{pair}.crt"), pair).annotated("cert-manager.io/issuer-name", issuer));
    }

    fn secret(&self, certificate: &str, pair: &str) -> Value {
        let spec = &self.certificate["spec"];
        let (certificate, key) = (pem(certificate), pem(&format!("{pair}.key")));
        let mut data = vec![("tls.crt", certificate.as_str()), ("tls.key", key.as_str())];
        // A keystore is encrypted with a new salt each time.
        let keystore = fastrand::u64(..).to_string();
        if spec["keystores"]["pkcs12"]["create"] == true {
            data.push(("keystore.p12", &keystore));
        }
        secret(text(&spec["secretName"]), &data)
            .with(json!({"type": "kubernetes.io/tls", "metadata": {"labels": spec["secretTemplate"]["labels"]}}))
            .labelled(Self::PART_OF, "true")
            .annotated("cert-manager.io/certificate-name", text(&self.certificate["metadata"]["name"]))
            .annotated("cert-manager.io/alt-names", text(&spec["dnsNames"][0]))
    }

    /// It uses server-side apply, and by default sets no owner.
    fn apply(&self, secret: Value) {
        let path = self.ns.path("Secret", text(&secret["metadata"]["name"]));
        let path = format!("{path}?fieldManager=cert-manager-certificates-issuing&force=true");
        self.ns.api().request(Verb::Apply, &path, &secret);
    }
}

/// external-secrets, for one ExternalSecret with one key and the default `target`.
pub struct ExternalSecrets {
    ns: Namespace,
    name: String,
}

impl ExternalSecrets {
    pub fn new(ns: &Namespace, external_secret: Value) -> Self {
        Self { ns: ns.clone(), name: text(&install(ns, external_secret)["metadata"]["name"]).into() }
    }

    /// One refresh, at which the provider answers `value`. It creates the Secret, or updates the whole of it if
    /// anything differs. The ExternalSecret's own annotations are copied down.
    pub fn refresh(&self, value: &str) {
        let Self { ns, name } = self;
        let owner = ns.get("ExternalSecret", name);
        let wanted = secret(name, &[(text(&owner["spec"]["data"][0]["secretKey"]), value)])
            .with(json!({"metadata": {"annotations": owner["metadata"]["annotations"]}}))
            .annotated("reconcile.external-secrets.io/data-hash", &hash(value))
            .labelled("reconcile.external-secrets.io/managed", "true")
            .labelled("reconcile.external-secrets.io/created-by", &hash(&format!("{}/{name}", ns.name)))
            .owned_by(&owner);
        let manager = format!("externalsecrets.external-secrets.io/{name}");
        let Some(live) = ns.find("Secret", name) else {
            create(ns, &manager, &wanted);
            return;
        };
        let updated = live.clone().with(wanted);
        if updated != live {
            ns.api().request(Verb::Replace, &format!("{}?fieldManager={manager}", ns.path("Secret", name)), &updated);
        }
    }
}

/// A control plane on which a pod that asks for Vault's agent gets it, with the Secret `tls_secret` for its connection.
pub fn with_vault_injector(hint: &str, tls_secret: &str) -> Namespace {
    let in_memory = |name| json!({"name": name, "emptyDir": {"medium": "Memory"}});
    let tls = json!({"name": "vault-tls-secrets", "secret": {"secretName": tls_secret}});
    let rendered = json!({"name": "vault-secrets", "mountPath": "/vault/secrets"});
    let agent = |name, home| {
        let mounts = json!([{"name": home, "mountPath": "/home/vault"}, rendered,
                            {"name": "vault-tls-secrets", "mountPath": "/vault/tls", "readOnly": true}]);
        json!({"name": name, "image": "hashicorp/vault", "volumeMounts": mounts})
    };
    let additions = [
        ("/spec/volumes", json!([in_memory("home-init"), in_memory("home-sidecar"), in_memory("vault-secrets"), tls])),
        ("/spec/containers/0/volumeMounts", json!([rendered])),
        ("/spec/initContainers", json!([agent("vault-agent-init", "home-init")])),
        ("/spec/containers/-", agent("vault-agent", "home-sidecar")),
        ("/metadata/annotations/vault.hashicorp.com~1agent-inject-status", json!("injected")),
    ];
    admission::injecting(hint, Some("vault.hashicorp.com/agent-inject"), &additions)
}
