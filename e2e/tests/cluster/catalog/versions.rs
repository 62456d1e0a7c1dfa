//! A stamp goes through an API version that keeps every stored field.

use e2e::api::Verb;
use e2e::operator::OwnerKind;
use e2e::prelude::*;

use super::stand_in::{Running, operate, pod_annotations, scene, set};
use super::{each_kind_gains_only_its_stamp, mappings};

const GROUP: &str = "versions.e2e.test";

/// A version whose spec has `podAnnotations` and these fields.
fn version(name: &str, fields: &[&str]) -> Value {
    let mut properties = json!({"podAnnotations": {"type": "object", "additionalProperties": {"type": "string"}}});
    for field in fields {
        properties[field] = json!({"type": "string"});
    }
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
    json!({"name": name, "served": true, "storage": false, "schema": {"openAPIV3Schema": schema}})
}

fn stored(version: Value) -> Value {
    version.with(json!({"storage": true}))
}

/// One resource of a kind of its own, with a Deployment below it.
struct Owner {
    ns: Namespace,
    kind: OwnerKind,
    pods: Pods,
    _operator: Running,
}

impl Owner {
    /// The resource has `spec.oauth`, which only `v1beta1` knows. The API server prefers `v1`.
    fn new(kind: &str) -> Self {
        let ns = scene("versions", &["db"]);
        let kind = OwnerKind { version: "v1beta1".into(), ..OwnerKind::new(GROUP, kind) };
        let versions = [version("v1", &[]), stored(version("v1beta1", &["oauth"]))];
        ns.cluster.install_crd(&kind.crd().with(json!({"spec": {"versions": versions}})));
        let resource = kind.named("main").auto().with(json!({"spec": {"oauth": "on"}}));
        let operator = operate(&ns, resource, |operator, owner| {
            let workload = deployment("web", 1).uses_secret("db");
            operator.apply(workload.with(pod_annotations(&owner["spec"]["podAnnotations"])).owned_by(owner));
        });
        Self { pods: ns.running("web", 1), ns, kind, _operator: operator }
    }

    fn path(&self, version: &str) -> String {
        format!("/apis/{GROUP}/{version}/namespaces/{}/{}/main", self.ns.name, self.kind.plural)
    }

    fn spec(&self, version: &str) -> Value {
        let read = || self.ns.api().attempt(Verb::Get, &self.path(version), &Value::Null);
        eventually("the version to be served", || read().map_err(|refusal| refusal.to_string()))["spec"].clone()
    }

    fn serve(&self, versions: &[Value]) {
        self.ns.apply(self.kind.crd().with(json!({"spec": {"versions": versions}})));
    }

    fn controller(&self, pinned: Option<&str>) -> Controller {
        let owner = json!({"group": GROUP, "kind": self.kind.kind, "version": pinned});
        let mapping = json!({"apiVersion": "operator-reloader.io/v1", "kind": "Mapping", "owner": owner,
                             "rules": [{"path": "spec.podAnnotations"}]});
        let controller = self.ns.controller().mapping("owner.json", mapping).start();
        controller.recorded("web");
        controller
    }
}

#[test]
fn a_reload_and_a_restart_keep_a_field_that_the_preferred_version_lacks() {
    for (kind, pinned) in [("Unpinned", None), ("Pinned", Some("v1"))] {
        let owner = Owner::new(kind);
        let controller = owner.controller(pinned);

        set(&owner.ns, "db", "2");
        let pods = owner.pods.replaced_once(&controller);
        assert_eq!(owner.spec("v1beta1")["oauth"], "on", "{kind}");

        controller.cli(&["restart", &format!("{kind}/main")]).ok();
        pods.replaced();
        assert_eq!(owner.spec("v1beta1")["oauth"], "on", "{kind}");
    }
}

#[test]
fn a_storage_version_that_changes_under_a_running_controller_is_followed() {
    let owner = Owner::new("Upgraded");
    let controller = owner.controller(None);
    owner.serve(&[stored(version("v1", &["oauth", "quota"])), version("v1beta1", &["oauth"])]);
    until("the new field to be stored", || {
        // Until the server has the new schema, this very patch erases the other field.
        let both = json!({"spec": {"quota": "9", "oauth": "on"}});
        let patched = owner.ns.api().attempt(Verb::MergePatch, &owner.path("v1"), &both);
        patched.is_ok() && owner.spec("v1")["quota"] == "9"
    });

    set(&owner.ns, "db", "2");

    owner.pods.replaced_once(&controller).assert_data("db/key", "2");
    let spec = owner.spec("v1");
    assert_eq!([&spec["oauth"], &spec["quota"]], ["on", "9"]);
}

#[test]
fn nothing_is_written_while_no_safe_version_is_served() {
    let owner = Owner::new("Retired");
    let controller = owner.controller(None);
    let complete = stored(version("v1beta1", &["oauth"]));
    owner.serve(&[version("v1", &[]), complete.clone().with(json!({"served": false}))]);
    until("the storage version to go", || {
        owner
            .ns
            .api()
            .attempt(Verb::Get, &format!("/apis/{GROUP}/v1beta1"), &Value::Null)
            .map_or(true, |list| items(&list["resources"]).iter().all(|resource| resource["kind"] != "Retired"))
    });

    set(&owner.ns, "db", "2");

    let message = controller.state("main", "Failed")["message"].to_string();
    assert!(message.contains("not served") && message.contains("erases spec.oauth"), "{message}");
    let restart = controller.cli(&["restart", "retired/main"]);
    assert!(restart.stderr.contains("erases spec.oauth"), "{}", restart.stderr);
    assert_eq!(controller.writes(), [""; 0]);

    owner.serve(&[version("v1", &[]), complete]);
    owner.pods.replaced().assert_data("db/key", "2");
    assert_eq!(owner.spec("v1beta1")["oauth"], "on");
}

fn older_crds() -> String {
    super::folder("E2E_OLDER_CRDS")
}

#[test]
#[cfg_attr(not(e2e_older_crds), ignore = "needs E2E_OLDER_CRDS")]
fn a_stamp_keeps_every_field_under_crds_that_serve_two_versions() {
    assert!(each_kind_gains_only_its_stamp(&older_crds()) >= 3);
}

#[test]
#[cfg_attr(not(e2e_older_crds), ignore = "needs E2E_OLDER_CRDS")]
fn check_refuses_a_kafka_mapping_that_is_pinned_to_the_smaller_version() {
    let scratch = e2e::process::scratch();
    let file = scratch.path().join("kafka.json");
    for (pinned, verdict) in [("v1", "invalid"), ("v1beta2", "valid")] {
        let owner = json!({"group": "kafka.strimzi.io", "kind": "Kafka", "version": pinned});
        let mapping = json!({"apiVersion": "operator-reloader.io/v1", "kind": "Mapping", "owner": owner,
                             "rules": [{"path": "metadata.annotations"}]});
        std::fs::write(&file, mapping.to_string()).unwrap();
        let printed = mappings(&["check", file.to_str().unwrap(), "--crds", &older_crds()]).stdout;
        assert!(printed.starts_with(verdict), "{printed}");
        assert_eq!(printed.contains("which v1beta2 stores"), pinned == "v1", "{printed}");
    }
}
