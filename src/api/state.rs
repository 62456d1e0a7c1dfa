//! The controller's own objects: the key, the ledger's shards, and what it publishes for `status` and `explain`.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, GetParams, ListParams},
    core::{ObjectMeta, Request},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Api, Error, decode, discovery::collection, encode, error::Tolerate, list::Listing, lock, metadata_only,
    writes::post_params,
};
use crate::{
    index::{Headed, MANAGER},
    ledger::{FORMAT, Flush, Key, Ledger, Prefix, newer_format},
    model::{GroupKind, Labels, ObjectKey, Reason},
    settings::layers::Given,
};

const NAME: &str = Labels::NAME;
const INSTANCE: &str = Labels::INSTANCE;
const COMPONENT: &str = Labels::COMPONENT;
const LEDGER_FILE: &str = "ledger.json";
const SETTINGS_FILE: &str = "settings.json";
const KEY_FILE: &str = "key";
const SHARDS_AT_ONCE: usize = 8;

pub struct State {
    pub api: Arc<Api>,
    pub namespace: String,
    pub instance: String,
    /// Of the ConfigMaps, as we last saw them. A write that brings another finds out what it would overwrite.
    versions: Mutex<HashMap<String, String>>,
}

/// What only the running controller knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Published {
    pub version: String,
    pub settings: Given,
    pub mappings: Vec<Value>,
    /// The watches that it is refused: kind, namespace and message.
    pub refused: Vec<(GroupKind, Option<Arc<str>>, String)>,
    /// The targets that fail for want of another permission.
    pub failures: Vec<(ObjectKey, Reason, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Api(#[from] Error),
    #[error(
        "ConfigMap {0} is in ledger format {1}, newer than this version's {FORMAT}, and is left untouched; upgrade \
         operator-reloader, or delete the ledger's ConfigMaps to record afresh, which restarts nothing"
    )]
    Newer(String, u64),
    #[error("Secret {0} holds no key; delete it to have a new one made, which restarts nothing")]
    NoKey(String),
}

impl State {
    pub fn new(api: Arc<Api>, namespace: &str, instance: &str) -> Self {
        Self { api, namespace: namespace.into(), instance: instance.into(), versions: Mutex::default() }
    }

    /// The controllers in one namespace, or in all when it is empty.
    pub async fn find(api: &Arc<Api>, namespace: &str) -> Result<Vec<(Self, Published)>, Error> {
        let found = config_maps(api, namespace, &format!("{NAME}={MANAGER},{COMPONENT}=settings")).await?;
        let controller = |found: ConfigMap| {
            let state = Self::new(api.clone(), &found.namespace()?, found.labels().get(INSTANCE)?);
            Some((state, serde_json::from_str(found.data?.get(SETTINGS_FILE)?).ok()?))
        };
        Ok(found.into_iter().filter_map(controller).collect())
    }

    pub async fn published(&self) -> Result<Option<Published>, Error> {
        let found = self.config_map(&format!("{}-settings", self.instance)).await?;
        Ok(found.and_then(|found| serde_json::from_str(found.data?.get(SETTINGS_FILE)?).ok()))
    }

    pub(super) fn metadata(&self, name: &str, component: &str) -> ObjectMeta {
        let map =
            |pairs: &[(&str, &str)]| Some(pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect());
        ObjectMeta {
            name: Some(name.into()),
            namespace: Some(self.namespace.clone()),
            labels: map(&[(NAME, MANAGER), (INSTANCE, &self.instance), (COMPONENT, component)]),
            // Argo CD takes whatever has its application's instance label for its own, and would prune it.
            annotations: map(&[
                ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
                ("argocd.argoproj.io/sync-options", "Prune=false"),
            ]),
            ..ObjectMeta::default()
        }
    }

    pub fn shard_name(&self, prefix: &Prefix) -> String {
        format!("{}-ledger{}", self.instance, prefix.suffix())
    }

    fn own(&self, plural: &str) -> Request {
        collection("v1", &self.namespace, plural)
    }

    async fn config_map(&self, name: &str) -> Result<Option<ConfigMap>, Error> {
        self.api
            .read(self.own("configmaps").get(name, &GetParams::default()))
            .await
            .unless(&[404])?
            .map(|body| decode(&body))
            .transpose()
    }

    /// Without a key in the cluster, `create` says whether the new one is stored.
    pub async fn open(&self, create: bool) -> Result<Ledger, OpenError> {
        let selector = format!("{NAME}={MANAGER},{INSTANCE}={},{COMPONENT}=ledger", self.instance);
        let (mut shards, mut versions) = (BTreeMap::new(), HashMap::new());
        for found in config_maps(&self.api, &self.namespace, &selector).await? {
            let name = found.name_any();
            let prefix = name.strip_prefix(&self.shard_name(&Prefix::default())).and_then(Prefix::from_suffix);
            versions.extend(found.resource_version().map(|version| (name, version)));
            shards.extend(
                prefix.map(|prefix| {
                    (prefix, found.data.and_then(|mut data| data.remove(LEDGER_FILE)).unwrap_or_default())
                }),
            );
        }
        *lock(&self.versions) = versions;
        let newer = |prefix: &Prefix, format| {
            OpenError::Newer(format!("{}/{}", self.namespace, self.shard_name(prefix)), format)
        };
        Ledger::open(self.key(create).await?, &shards).map_err(|error| newer(&error.prefix, error.format))
    }

    async fn key(&self, create: bool) -> Result<Key, OpenError> {
        let name = format!("{}-key", self.instance);
        if let Some(body) = self.api.read(self.own("secrets").get(&name, &GetParams::default())).await.unless(&[404])? {
            let bytes = decode::<Secret>(&body)?
                .data
                .and_then(|mut data| data.remove(KEY_FILE))
                .filter(|bytes| !bytes.0.is_empty());
            return bytes
                .map(|bytes| Key::new(&bytes.0))
                .ok_or_else(|| OpenError::NoKey(format!("{}/{name}", self.namespace)));
        }
        let bytes = Key::random_bytes();
        if create {
            let data = Some(BTreeMap::from([(KEY_FILE.into(), ByteString(bytes.to_vec()))]));
            let secret = Secret { metadata: self.metadata(&name, "key"), data, ..Secret::default() };
            self.api.write(metadata_only(self.own("secrets").create(&post_params(), encode(&secret)))).await?;
        }
        Ok(Key::new(&bytes))
    }

    pub async fn store(&self, flush: Flush) -> Result<(), OpenError> {
        let writes = flush
            .writes
            .into_iter()
            .map(|(prefix, text)| self.put(self.shard_name(&prefix), "ledger", LEDGER_FILE, text));
        // Every write is awaited, so that none can land after a later flush's.
        let results: Vec<Result<(), OpenError>> = stream::iter(writes).buffer_unordered(SHARDS_AT_ONCE).collect().await;
        stream::iter(results).try_collect::<()>().await?;
        for name in flush.deletes.iter().map(|prefix| self.shard_name(prefix)) {
            self.api.write(self.own("configmaps").delete(&name, &DeleteParams::default())).await.unless(&[404])?;
            lock(&self.versions).remove(&name);
        }
        Ok(())
    }

    pub async fn publish(&self, published: &Published) -> Result<(), OpenError> {
        let text = String::from_utf8_lossy(&encode(published)).into();
        self.put(format!("{}-settings", self.instance), "settings", SETTINGS_FILE, text).await
    }

    async fn put(&self, name: String, component: &str, file: &str, text: String) -> Result<(), OpenError> {
        let data = Some(BTreeMap::from([(file.into(), text)]));
        let mut wanted = ConfigMap { metadata: self.metadata(&name, component), data, ..ConfigMap::default() };
        wanted.metadata.resource_version = lock(&self.versions).get(&name).cloned();
        let request = |wanted: &ConfigMap| match wanted.metadata.resource_version {
            Some(_) => metadata_only(self.own("configmaps").replace(&name, &post_params(), encode(wanted))),
            None => metadata_only(self.own("configmaps").create(&post_params(), encode(wanted))),
        };
        let body = match self.api.write(request(&wanted)).await.unless(&[404, 409])? {
            Some(body) => body,
            None => {
                let found = self.config_map(&name).await?;
                if let Some(format) =
                    found.as_ref().and_then(|found| newer_format(found.data.as_ref()?.get(LEDGER_FILE)?))
                {
                    return Err(OpenError::Newer(format!("{}/{name}", self.namespace), format));
                }
                wanted.metadata.resource_version = found.and_then(|found| found.resource_version());
                self.api.write(request(&wanted)).await?
            }
        };
        lock(&self.versions).insert(name, decode::<Headed>(&body)?.metadata.resource_version);
        Ok(())
    }
}

async fn config_maps(api: &Api, namespace: &str, selector: &str) -> Result<Vec<ConfigMap>, Error> {
    let mut listing =
        Listing::new(api, collection("v1", namespace, "configmaps"), ListParams::default().labels(selector), false);
    let mut found = Vec::new();
    while let Some(json) = listing.next().await? {
        found.push(decode(json)?);
    }
    Ok(found)
}
