//! A stand-in operator. It renders each owner into objects and, as real ones do, reverts anyone else's edit.

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Api, Refusal, Resource, Seen, Task, Verb};
use crate::objects::{Edit, items, object, text};

/// A kind of owner, with a CRD that accepts any fields.
#[derive(Clone)]
pub struct OwnerKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    /// The objects that a cluster-scoped owner renders must name their namespace.
    pub namespaced: bool,
    /// What should exist for one owner. An owner with `spec.paused` is left alone.
    pub render: fn(&Value) -> Vec<Value>,
    /// A pod annotation that it carries over from the live workload, as some operators do for Reloader's.
    pub kept_annotation: Option<&'static str>,
}

impl OwnerKind {
    /// A kind whose owners render `spec.workload`, with `spec.podAnnotations` on its pods.
    pub fn new(group: &str, kind: &str) -> Self {
        let plural = format!("{}s", kind.to_lowercase());
        Self {
            group: group.into(),
            version: "v1".into(),
            kind: kind.into(),
            plural,
            namespaced: true,
            render: render_embedded,
            kept_annotation: None,
        }
    }

    /// An owner of this kind, as yet without a spec.
    pub fn named(&self, name: &str) -> Value {
        object(&format!("{}/{}", self.group, self.version), &self.kind, name)
    }

    /// An owner of `workload`, for a kind made by [`Self::new`].
    pub fn owning(&self, name: &str, workload: Value) -> Value {
        self.named(name).with(json!({"spec": {"workload": workload}}))
    }

    /// The mapping for a kind made by [`Self::new`].
    pub fn mapping(&self) -> Value {
        json!({"apiVersion": "operator-reloader.io/v1", "kind": "Mapping", "owner": {"group": self.group, "kind": self.kind},
               "rules": [{"path": "$.spec.podAnnotations"}]})
    }

    pub fn crd(&self) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{}.{}", self.plural, self.group)).with(json!({"spec": {
            "group": self.group,
            "names": {"kind": self.kind, "plural": self.plural},
            "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
            "versions": [{"name": self.version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        }}))
    }
}

fn render_embedded(owner: &Value) -> Vec<Value> {
    let (workload, annotations) = (owner["spec"]["workload"].clone(), &owner["spec"]["podAnnotations"]);
    match (workload.is_object(), annotations.is_object()) {
        (false, _) => Vec::new(),
        (true, false) => vec![workload],
        (true, true) => vec![workload.with(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))],
    }
}

/// Stops when dropped.
pub(crate) struct Operator {
    _watches: Vec<Task>,
}

impl Operator {
    pub(crate) fn start(api: Api, kind: OwnerKind) -> Self {
        let owners = api.resource_of(&kind.named(""));
        let (queue, due) = mpsc::channel();
        let watched =
            [owners.clone(), api.resource("Deployment"), api.resource("StatefulSet"), api.resource("DaemonSet")];
        let watches = watched.iter().map(|resource| {
            let (queue, owners) = (queue.clone(), owners.clone());
            api.watch(resource, move |seen| {
                let (Seen::Applied(object) | Seen::Deleted(object)) = seen else { return };
                for path in owners_of(&owners, &object) {
                    let _ = queue.send(path);
                }
            })
        });
        let operator = Self { _watches: watches.collect() };
        std::thread::spawn(move || Reconciler { api, kind, written: HashMap::new() }.run(&due));
        operator
    }
}

/// The paths of the object itself, if it is an owner, and of its owners.
fn owners_of(owners: &Resource, object: &Value) -> Vec<String> {
    let metadata = &object["metadata"];
    let ours = |typed: &Value| typed["kind"] == owners.kind && typed["apiVersion"] == owners.api_version;
    let named =
        items(&metadata["ownerReferences"]).iter().filter(|owner| ours(owner)).chain(ours(object).then_some(metadata));
    named.map(|owner| owners.path(text(&metadata["namespace"]), text(&owner["name"]))).collect()
}

struct Reconciler {
    api: Api,
    kind: OwnerKind,
    /// By path: what was last sent, and the spec that the server made of it.
    written: HashMap<String, (Value, Value)>,
}

impl Reconciler {
    fn run(mut self, queue: &mpsc::Receiver<String>) {
        let mut due = BTreeSet::new();
        loop {
            match queue.recv_timeout(Duration::from_millis(200)) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => due.extend(first.into_iter().chain(queue.try_iter())),
            }
            due.retain(|owner| match self.reconcile(owner) {
                Err(refusal) if matches!(refusal.code, 400 | 422) => {
                    panic!("the stand-in operator rendered {owner} badly: {refusal}")
                }
                outcome => outcome.is_err_and(|refusal| refusal.code != 404),
            });
        }
    }

    fn reconcile(&mut self, path: &str) -> Result<(), Refusal> {
        let owner = self.api.attempt(Verb::Get, path, &Value::Null)?;
        if owner["spec"]["paused"] == true || !owner["metadata"]["deletionTimestamp"].is_null() {
            return Ok(());
        }
        for wanted in (self.kind.render)(&owner) {
            let namespace = text(
                if self.kind.namespaced { &owner } else { &wanted }
                    .pointer("/metadata/namespace")
                    .unwrap_or(&Value::Null),
            );
            self.enforce(namespace, wanted.clone().owned_by(&owner))?;
        }
        Ok(())
    }

    fn enforce(&mut self, namespace: &str, wanted: Value) -> Result<(), Refusal> {
        let resource = self.api.resource_of(&wanted);
        let path = resource.path(namespace, text(&wanted["metadata"]["name"]));
        let stored = match self.api.attempt(Verb::Get, &path, &Value::Null) {
            Ok(live)
                if self.written.get(&path).is_some_and(|(sent, spec)| *sent == wanted && *spec == live["spec"]) =>
            {
                return Ok(());
            }
            Ok(live) => {
                let mut update =
                    wanted.clone().with(json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}}));
                if let Some(key) = self.kind.kept_annotation
                    && let Some(value) = live["spec"]["template"]["metadata"]["annotations"][key].as_str()
                {
                    update = update.pod_annotated(key, value);
                }
                self.api.attempt(Verb::Replace, &path, &update)?
            }
            Err(refusal) if refusal.code == 404 => {
                self.api.attempt(Verb::Create, &resource.collection(namespace), &wanted)?
            }
            Err(refusal) => return Err(refusal),
        };
        self.written.insert(path, (wanted, stored["spec"].clone()));
        Ok(())
    }
}
