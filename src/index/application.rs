//! An Argo CD Application or a Flux HelmRelease, cut down to how far its sync has got.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{helm_release::HelmRelease, wire::Metadata};
use crate::model::{Digest, GroupKind, ObjectKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GitOps {
    ArgoCd,
    Flux,
}

#[derive(Debug)]
pub struct Application {
    pub key: ApplicationKey,
    pub version: u64,
    /// `None` while no sync is under way or due.
    pub sync: Option<SyncProgress>,
}

/// The name sorts before the namespace, which Argo CD's marks may leave out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApplicationKey {
    pub tool: GitOps,
    pub name: Box<str>,
    pub namespace: Box<str>,
}

#[derive(Debug)]
pub struct SyncProgress {
    unwritten: Unwritten,
    /// The sync waits for a hook or a Job, such as a migration.
    pub is_hook_running: bool,
}

/// Which objects a sync may still write.
#[derive(Debug)]
enum Unwritten {
    /// Any but these, which it has applied or which are as Git wants them.
    AllBut(BTreeSet<Digest>),
    /// A selective sync, or one that has come to its last hooks.
    Only(BTreeSet<Digest>),
}

impl GitOps {
    pub fn kind(self) -> GroupKind {
        match self {
            Self::ArgoCd => GroupKind::new("argoproj.io", "Application"),
            Self::Flux => GroupKind::new("helm.toolkit.fluxcd.io", "HelmRelease"),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Whole {
    metadata: Metadata,
    /// A sync that was asked for, until it ends.
    operation: Option<Operation>,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    sync: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    operation_state: OperationState,
    /// With `resources`, the last comparison of the cluster with Git.
    sync: Resources,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OperationState {
    phase: String,
    sync_result: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    resources: Vec<Resource>,
    revision: String,
    /// For an Application with several sources.
    revisions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    group: String,
    kind: String,
    name: String,
    status: String,
    sync_phase: String,
    hook_type: String,
    hook_phase: String,
    namespace: String,
}

impl Application {
    pub(super) fn read(tool: GitOps, json: &[u8]) -> serde_json::Result<Self> {
        let (metadata, sync) = match tool {
            GitOps::ArgoCd => {
                let Whole { metadata, operation, status } = serde_json::from_slice(json)?;
                (metadata, argo_cd_sync(&status, operation))
            }
            GitOps::Flux => {
                let release: HelmRelease = serde_json::from_slice(json)?;
                let sync = release.is_due().then(SyncProgress::not_begun);
                (release.metadata, sync)
            }
        };
        let version = metadata.version();
        let key = ApplicationKey { tool, name: metadata.name.into(), namespace: metadata.namespace.into() };
        Ok(Self { key, version, sync })
    }
}

fn argo_cd_sync(status: &Status, operation: Option<Operation>) -> Option<SyncProgress> {
    // The phase stays `Running` between a failure and its retry.
    match (status.operation_state.phase.as_str(), operation) {
        ("Running" | "Terminating", operation) => Some(SyncProgress {
            unwritten: unwritten(status, &operation.unwrap_or_default()),
            is_hook_running: status.operation_state.sync_result.resources.iter().any(Resource::is_running_hook),
        }),
        // The state is still that of the sync before.
        (_, Some(_)) => Some(SyncProgress::not_begun()),
        (_, None) => None,
    }
}

fn unwritten(status: &Status, operation: &Operation) -> Unwritten {
    let result = &status.operation_state.sync_result;
    // A failed dry run lists resources of any phase, before anything is applied.
    let applied = || result.resources.iter().filter(|resource| resource.status != "SyncFailed");
    if applied().any(|resource| resource.sync_phase == "PostSync") {
        return Unwritten::Only(BTreeSet::new());
    }
    let mut done: BTreeSet<Digest> = applied().map(Resource::id).collect();
    // A comparison with another revision says nothing of what this sync will write.
    let has_revision = !result.revision.is_empty() || !result.revisions.is_empty();
    if has_revision && (&result.revision, &result.revisions) == (&status.sync.revision, &status.sync.revisions) {
        done.extend(status.resources.iter().filter(|resource| resource.status == "Synced").map(Resource::id));
    }
    let selected = &operation.sync.resources;
    // A selection without a namespace means that name in any.
    if selected.is_empty() || selected.iter().any(|resource| resource.namespace.is_empty()) {
        return Unwritten::AllBut(done);
    }
    Unwritten::Only(selected.iter().map(Resource::id).filter(|id| !done.contains(id)).collect())
}

impl Resource {
    fn is_running_hook(&self) -> bool {
        self.hook_phase == "Running" && (!self.hook_type.is_empty() || self.kind == "Job")
    }

    fn id(&self) -> Digest {
        id(&self.group, &self.kind, &self.namespace, &self.name)
    }
}

fn id(group: &str, kind: &str, namespace: &str, name: &str) -> Digest {
    Digest::of(&[group, kind, namespace, name].join("/"))
}

impl SyncProgress {
    fn not_begun() -> Self {
        Self { unwritten: Unwritten::AllBut(BTreeSet::new()), is_hook_running: false }
    }

    pub fn may_write(&self, object: &ObjectKey) -> bool {
        let id = id(&object.kind.group, &object.kind.kind, &object.namespace, &object.name);
        match &self.unwritten {
            Unwritten::AllBut(done) => !done.contains(&id),
            Unwritten::Only(left) => left.contains(&id),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_sync_is_waited_for_until_it_is_past_the_target() {
        let deployment = |name: &str| json!({"group": "apps", "kind": "Deployment", "namespace": "shop", "name": name, "status": "Synced"});
        let (web, other) = (deployment("web"), deployment("other"));
        let hook = |phase: &str| json!({"group": "batch", "kind": "Job", "name": "hook", "syncPhase": phase});
        let failed = |resource: &Value| {
            let mut resource = resource.clone();
            resource["status"] = "SyncFailed".into();
            resource
        };
        let state = |phase: &str, applied: &[&Value]| json!({"operationState": {"phase": phase, "syncResult": {"revision": "b", "resources": applied}}});
        let compared = |revision: &str| {
            let mut status = state("Running", &[]);
            (status["sync"], status["resources"]) = (json!({"revision": revision}), json!([web]));
            status
        };
        let (all, selecting) = (json!({"sync": {}}), |resource: &Value| json!({"sync": {"resources": [resource]}}));
        for (name, operation, status, expected) in [
            ("no sync", Value::Null, state("Succeeded", &[&web]), false),
            ("asked for, with the last one's list", all.clone(), state("Succeeded", &[&web]), true),
            ("an earlier wave", all.clone(), state("Running", &[&hook("PreSync"), &other]), true),
            ("applied", all.clone(), state("Running", &[&web]), false),
            ("refused, and to be retried", all.clone(), state("Running", &[&failed(&web)]), true),
            ("the hooks of a failure", all.clone(), state("Running", &[&failed(&other), &hook("SyncFail")]), true),
            ("a last hook fails its dry run", all.clone(), state("Running", &[&failed(&hook("PostSync"))]), true),
            ("the last hooks", all.clone(), state("Running", &[&hook("PostSync")]), false),
            ("as Git wants it", all.clone(), compared("b"), false),
            ("as an earlier revision wanted it", all, compared("a"), true),
            ("selected", selecting(&web), state("Running", &[]), true),
            ("another is selected", selecting(&other), state("Running", &[]), false),
        ] {
            let json = json!({"metadata": {}, "operation": operation, "status": status}).to_string();
            let sync = Application::read(GitOps::ArgoCd, json.as_bytes()).unwrap().sync;
            let web = ObjectKey::new(&GroupKind::new("apps", "Deployment"), "shop", "web");
            assert_eq!(sync.is_some_and(|sync| sync.may_write(&web)), expected, "{name}");
        }
    }
}
