//! The API server: it carries out the engine's requests, and holds each write against the promises.

use std::collections::BTreeMap;

use jiff::Timestamp;
use operator_reloader::{
    config::{mapping::StampPatch, settings::Settings},
    engine::{Answer, Effect, Operation, Refusal, WriteRequest},
    index::{Content, Metadata, PodList, PodQuery},
    ledger::{Part, Store},
    model::{Key, SourceKey},
};
use serde_json::Value;

use crate::{
    cluster::{Cluster, Event, NAMESPACE, STAMP},
    process::{Backend, Handling, Listed},
    promises::Promises,
    tenant::{Manner, NOISY, Tenant},
};

const CONFIG_MAP_BYTES: usize = 1 << 20;

pub type StoredLedger = BTreeMap<Part, String>;

#[derive(Default)]
pub struct Server {
    pub cluster: Cluster,
    pub promises: Promises,
    pub ledger: StoredLedger,
    pub tenant: Option<Tenant>,
    pub refuses_reads: bool,
    pub refuses_writes: bool,
    pub refuses_ledger: bool,
    pub lists_pods_slowly: bool,
    /// The kind that the controller may not read.
    pub forbidden: Option<&'static str>,
}

fn refusal<T>(message: &str) -> Result<T, Refusal> {
    Err(Refusal::new(message.into()))
}

impl Server {
    fn manner(&self, effect: &Effect) -> Manner {
        let namespace = match effect {
            Effect::Read(source, _) => &source.namespace,
            Effect::ListPods(query) => &query.namespace,
            Effect::Write(request) => &request.target.object.namespace,
            _ => NAMESPACE,
        };
        self.tenant.as_ref().filter(|_| namespace == NOISY).map_or(Manner::Served, |tenant| tenant.manner)
    }

    fn read(&self, source: &SourceKey, key: &Key) -> Result<Option<Content>, Refusal> {
        let is_it = |object: &&Value| {
            object["metadata"]["name"] == *source.source.name && object["metadata"]["namespace"] == *source.namespace
        };
        let kind = source.source.kind.group_kind().kind;
        let json = match &self.tenant {
            Some(tenant) if *source.namespace == *NOISY => tenant.list(&kind).find(is_it).map(Value::to_string),
            _ if self.refuses_reads => return refusal("the request timed out"),
            _ if self.forbidden == Some(&kind) => return refusal("it is forbidden"),
            _ => self.cluster.list(&kind).iter().find(is_it).map(Value::to_string),
        };
        Ok(json.map(|json| Content::read(json.as_bytes(), key).unwrap()))
    }

    fn pods(&self, query: &PodQuery, settings: &Settings) -> Result<PodList, Refusal> {
        let mut list = PodList::new(query);
        list.version = self.cluster.version();
        for pod in self.list("Pod")?.iter().filter(|_| *query.namespace == *NAMESPACE) {
            list.add_pod(pod, settings).unwrap();
        }
        for mut replica_set in self.list("ReplicaSet")? {
            list.add_replica_set(&serde_json::from_value::<Metadata>(replica_set["metadata"].take()).unwrap());
        }
        Ok(list)
    }

    fn store(&mut self, Store { part, text }: Store) -> Result<(), Refusal> {
        match text {
            _ if self.refuses_ledger => return refusal("a quota is exceeded"),
            Some(text) if text.len() > CONFIG_MAP_BYTES => return refusal("it is too large"),
            Some(text) => self.ledger.insert(part, text),
            None => self.ledger.remove(&part),
        };
        Ok(())
    }

    /// Returns the target's resource version.
    fn write(&mut self, request: &WriteRequest, listed: &Listed) -> Result<u64, Refusal> {
        let (cluster, object) = (&mut self.cluster, &request.target.object);
        match &request.operation {
            _ if self.refuses_writes => refusal("an admission policy denies it"),
            Operation::Patch { patch: StampPatch::Merge(patch), .. } => {
                let metadata = patch["spec"].get("podMetadata").unwrap_or(&patch["spec"]["template"]["metadata"]);
                if let Some(tenant) = self.tenant.as_mut().filter(|_| *object.namespace == *NOISY) {
                    return Ok(tenant.stamp(cluster, &object.name, metadata));
                }
                let index = cluster.objects.targets.iter().position(|target| *target.name == *object.name).unwrap();
                let Some(meta) = cluster.target_meta(index).filter(|meta| *meta.uid.to_string() == *request.uid) else {
                    return refusal("it was not found");
                };
                let stamp = metadata["annotations"][STAMP].as_str().map(String::from);
                if cluster.objects.targets[index].stamp == stamp {
                    return Ok(meta.version);
                }
                self.promises.stamp(cluster, index);
                Ok(cluster.edit_target(index, |target| target.stamp = stamp))
            }
            Operation::Evict { pod, .. } => {
                if let Some(pod) = cluster.pod(pod.uid.parse().unwrap()).filter(|pod| pod.deleted.is_none()) {
                    let siblings = cluster.workloads_of(cluster.objects.workloads[pod.workload.0].target);
                    let times = siblings.map(|index| listed.get(cluster.objects.workloads[index].name).copied());
                    self.promises.eviction(cluster, pod, times.min().flatten().unwrap_or_default());
                    cluster.evict(pod.meta.uid);
                }
                Ok(cluster.version())
            }
            other => panic!("no workload here is restarted by {other:?}"),
        }
    }
}

impl Backend for Server {
    fn now(&self) -> Timestamp {
        self.cluster.now
    }

    fn date(&self) -> Timestamp {
        self.cluster.date()
    }

    fn ledger(&self) -> &StoredLedger {
        &self.ledger
    }

    fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.cluster.events)
            .into_iter()
            .filter(|event| self.forbidden != Some(event.kind))
            .collect()
    }

    fn is_forbidden(&self, kind: &str) -> bool {
        self.forbidden == Some(kind)
    }

    fn hangs_on(&self, effect: &Effect) -> bool {
        self.manner(effect) == Manner::Hanging || self.lists_pods_slowly && matches!(effect, Effect::ListPods(_))
    }

    fn list(&self, kind: &str) -> Result<Vec<Value>, Refusal> {
        if self.forbidden == Some(kind) {
            return refusal("it is forbidden");
        }
        Ok(self
            .cluster
            .list(kind)
            .into_iter()
            .chain(self.tenant.iter().flat_map(|it| it.list(kind)).cloned())
            .collect())
    }

    fn serve(&mut self, effect: Effect, handling: Handling, listed: &Listed, settings: &Settings) -> Option<Answer> {
        let handling = if self.manner(&effect) == Manner::Served { handling } else { Handling::Refused };
        Some(match effect {
            Effect::Read(source, key) => Answer::Read(source.clone(), handling.of(|| self.read(&source, &key))),
            Effect::ListPods(query) => Answer::Pods(query.clone(), handling.of(|| self.pods(&query, settings))),
            Effect::FindServers(query) => Answer::Servers(query, handling.of(|| Ok(Vec::new()))),
            Effect::Store(store) => Answer::Stored(store.part, handling.of(|| self.store(store))),
            Effect::Write(request) => {
                Answer::Written(request.target.clone(), handling.of(|| self.write(&request, listed)))
            }
            _ => return None,
        })
    }
}
