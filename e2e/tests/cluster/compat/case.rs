//! Turns a row of `cases.yaml` into objects and a change.

use std::collections::BTreeMap;

use e2e::batch::{cron_job, job};
use e2e::prelude::*;
use e2e::rollouts::{deployment_config, rollout};
use serde::Deserialize;

type Strings = BTreeMap<String, String>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    /// The workload's name.
    #[serde(skip)]
    pub id: String,
    pub kind: Kind,
    pub source: Source,
    reference: Reference,
    change: Change,
    on: Strings,
    on_template: Strings,
    on_source: Strings,
    labels: Strings,
    pub reloads: bool,
    pub differs: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
pub enum Kind {
    #[default]
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    FinishedJob,
    CronJob,
    SuspendedCronJob,
    Rollout,
    DeploymentConfig,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
pub enum Source {
    #[default]
    ConfigMap,
    Secret,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Reference {
    #[default]
    EnvFrom,
    Optional,
    Key,
    Volume,
    Projected,
    Items,
    SubPath,
    SecondVolume,
    Unmounted,
    InitEnv,
    InitVolume,
    ImagePull,
    None,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
enum Change {
    #[default]
    UsedKey,
    OtherKey,
    AddKey,
    RemoveKey,
    Binary,
    Metadata,
    Delete,
    Create,
}

const FIRST: [(&str, &str); 2] = [("used", "1"), ("other", "1")];
const POD: &str = "/spec/template/spec";

impl Case {
    /// How many pods the workload has before the change.
    pub fn pods(&self) -> usize {
        match self.kind {
            Kind::CronJob | Kind::SuspendedCronJob => 0,
            Kind::DaemonSet => e2e::kubelet::NODES,
            _ => 1,
        }
    }

    pub fn create(&self, namespace: &Namespace) {
        if self.change != Change::Create {
            self.write(namespace, &FIRST);
        }
        namespace.apply(self.workload());
    }

    pub fn change(&self, namespace: &Namespace) {
        let [used, other] = FIRST;
        match self.change {
            Change::UsedKey => self.write(namespace, &[("used", "2"), other]),
            Change::OtherKey => self.write(namespace, &[used, ("other", "2")]),
            Change::AddKey => self.write(namespace, &[used, other, ("third", "1")]),
            Change::RemoveKey => self.write(namespace, &[used]),
            Change::Create => self.write(namespace, &FIRST),
            Change::Binary => _ = namespace.apply(self.holding(&FIRST).with(json!({"binaryData": {"blob": "AP8="}}))),
            Change::Metadata => _ = namespace.apply(self.holding(&FIRST).labelled("a", "b").annotated("a", "b")),
            Change::Delete => namespace.delete(text(&self.holding(&[])["kind"]), &self.source_name()),
        }
    }

    pub fn write(&self, namespace: &Namespace, data: &[(&str, &str)]) {
        namespace.apply(self.holding(data));
    }

    fn source_name(&self) -> String {
        format!("{}-conf", self.id)
    }

    fn holding(&self, data: &[(&str, &str)]) -> Value {
        let build = if self.source == Source::Secret { secret } else { config_map };
        let metadata = json!({"annotations": self.expand(&self.on_source), "labels": self.labels});
        build(&self.source_name(), data).with(json!({"metadata": metadata}))
    }

    fn expand(&self, annotations: &Strings) -> Strings {
        let expand = |(key, value): (&String, &String)| {
            (key.replace("R/", "reloader.stakater.com/"), value.replace('@', &self.id))
        };
        annotations.iter().map(expand).collect()
    }

    fn workload(&self) -> Value {
        let bare = match self.kind {
            Kind::Deployment => deployment(&self.id, 1),
            Kind::StatefulSet => stateful_set(&self.id, 1),
            Kind::DaemonSet => daemon_set(&self.id),
            Kind::Job | Kind::FinishedJob | Kind::CronJob | Kind::SuspendedCronJob => job(&self.id),
            Kind::Rollout => rollout(&self.id, 1),
            Kind::DeploymentConfig => deployment_config(&self.id, 1),
        };
        let workload = self.refer(bare).with(json!({
            "metadata": {"annotations": self.expand(&self.on)},
            "spec": {"template": {"metadata": {"annotations": self.expand(&self.on_template)}}},
        }));
        match self.kind {
            Kind::CronJob => cron_job(workload),
            Kind::SuspendedCronJob => cron_job(workload).with(json!({"spec": {"suspend": true}})),
            _ => workload,
        }
    }

    fn refer(&self, workload: Value) -> Value {
        let name = self.source_name();
        let (field, name_field) =
            if self.source == Source::Secret { ("secret", "secretName") } else { ("configMap", "name") };
        let from = |optional: bool| json!({format!("{field}Ref"): {"name": name, "optional": optional}});
        let volume = json!({"name": "conf", field: {name_field: name}});
        let mount = json!({"name": "conf", "mountPath": "/conf"});
        let init = |uses: Value| json!({"name": "init", "image": "app:1"}).with(uses);
        match self.reference {
            Reference::EnvFrom => workload.env_from(from(false)),
            Reference::Optional => workload.env_from(from(true)),
            Reference::Key => workload.env("USED", json!({format!("{field}KeyRef"): {"name": name, "key": "used"}})),
            Reference::Volume => workload.mounts("conf", volume),
            Reference::Projected => {
                workload.mounts("conf", json!({"projected": {"sources": [{field: {"name": name}}]}}))
            }
            Reference::Items => {
                workload.mounts("conf", volume.with(json!({field: {"items": [{"key": "used", "path": "used"}]}})))
            }
            Reference::SubPath => {
                let mount = mount.with(json!({"subPath": "used"}));
                workload.push(POD, "volumes", volume).push(&format!("{POD}/containers/0"), "volumeMounts", mount)
            }
            Reference::SecondVolume => workload.push(POD, "volumes", volume.clone()).mounts("second", volume),
            Reference::Unmounted => workload.push(POD, "volumes", volume),
            Reference::InitEnv => workload.push(POD, "initContainers", init(json!({"envFrom": [from(false)]}))),
            Reference::InitVolume => workload.push(POD, "volumes", volume).push(
                POD,
                "initContainers",
                init(json!({"volumeMounts": [mount]})),
            ),
            Reference::ImagePull => workload.push(POD, "imagePullSecrets", json!({"name": name})),
            Reference::None => workload,
        }
    }
}
