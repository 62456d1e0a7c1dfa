//! The controller's own objects: the key, the ledger's shards, and the settings that it publishes for the commands.
//! The Lease and the reports have a file each.

mod lease;
mod report_pages;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
    core::{ObjectMeta, Request},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    lease::{Election, Elector, Leader},
    report_pages::{Installation, Medium, PageId, PageSelector, StoredPage},
};
use super::{
    Api, Detail, Error, decode, discovery::collection, encode, error::Tolerate, list::Listing, lock, metadata_only,
    post_params,
};
use crate::{
    config::{
        policy::Policies,
        settings::{SettingsText, parse_name},
    },
    engine::Refusal,
    index::{Headed, MANAGER},
    ledger::{FORMAT, Ledger, Part, Prefix, Store, newer_format},
    model::{GroupKind, Key, Labels},
};

const NAME: &str = Labels::NAME;
const INSTANCE: &str = Labels::INSTANCE;
const COMPONENT: &str = Labels::COMPONENT;
const LEDGER_FILE: &str = "ledger.json";
const SETTINGS_FILE: &str = "settings.json";
const KEY_FILE: &str = "key";

pub struct OwnObjects {
    pub api: Arc<Api>,
    pub namespace: String,
    pub instance: String,
    /// The ConfigMaps' resource versions as we last saw them, so that a write cannot overwrite another's unnoticed.
    versions: Mutex<HashMap<String, String>>,
    /// The key's bytes, kept so that a deleted key can be written again.
    key: Mutex<Vec<u8>>,
}

/// What only the running controller knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PublishedSettings {
    pub version: String,
    pub settings: SettingsText,
    pub mappings: Vec<Value>,
    pub policies: Policies,
    /// The user name that it runs under, if that is a ServiceAccount's.
    pub service_account: Option<String>,
    /// What is wrong with its mapping and policy files.
    pub problems: Vec<String>,
    /// The watches that it is refused: kind, namespace and message.
    pub refused: Vec<(GroupKind, Option<Arc<str>>, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum OwnObjectsError {
    #[error(transparent)]
    Api(#[from] Error),
    #[error(
        "ConfigMap {0} was written by a newer release (format {1}, and this one reads {FORMAT}), and is left untouched. \
         Upgrade operator-reloader. Or delete the ConfigMaps labelled app.kubernetes.io/component=ledger, which restarts nothing"
    )]
    Newer(String, u64),
    #[error("Secret {0} holds no key; delete it to have a new one made, which restarts nothing")]
    NoKey(String),
}

impl From<OwnObjectsError> for Refusal {
    fn from(error: OwnObjectsError) -> Self {
        match error {
            OwnObjectsError::Api(error) => error.into(),
            other => Self::new(other.to_string()),
        }
    }
}

impl Api {
    /// The controllers that have published their settings in one namespace, or in all when it is empty.
    pub async fn installations(&self, namespace: &str) -> Result<Vec<(Installation, PublishedSettings)>, Error> {
        let found =
            config_maps(self, namespace, &format!("{NAME}={MANAGER},{COMPONENT}=settings"), Detail::Whole).await?;
        let installation = |found: ConfigMap| {
            // Anyone can write such a ConfigMap, and the name goes into paths and selectors.
            let id = Installation {
                namespace: found.namespace()?,
                instance: parse_name(found.labels().get(INSTANCE)?).ok()?,
            };
            Some((id, serde_json::from_str(found.data?.get(SETTINGS_FILE)?).ok()?))
        };
        Ok(found.into_iter().filter_map(installation).collect())
    }
}

impl OwnObjects {
    pub fn new(api: Arc<Api>, namespace: &str, instance: &str) -> Self {
        Self {
            api,
            namespace: namespace.into(),
            instance: instance.into(),
            versions: Mutex::default(),
            key: Mutex::default(),
        }
    }

    fn metadata(&self, name: &str, component: &str) -> ObjectMeta {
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

    pub fn name_of(&self, part: Part) -> String {
        format!("{}-ledger{}", self.instance, part.suffix())
    }

    pub fn part_named(&self, name: &str) -> Option<Part> {
        name.strip_prefix(&self.name_of(Part::Shard(Prefix::default()))).and_then(Part::from_suffix)
    }

    pub fn key_name(&self) -> String {
        format!("{}-key", self.instance)
    }

    fn own(&self, plural: &str) -> Request {
        collection("v1", &self.namespace, plural)
    }

    /// Reads the ledger, and creates its key if the cluster has none.
    pub async fn open(&self) -> Result<Ledger, OwnObjectsError> {
        let selector = format!("{NAME}={MANAGER},{INSTANCE}={},{COMPONENT}=ledger", self.instance);
        let (mut parts, mut versions) = (BTreeMap::new(), HashMap::new());
        for found in config_maps(&self.api, &self.namespace, &selector, Detail::Whole).await? {
            let name = found.name_any();
            let Some(part) = self.part_named(&name) else { continue };
            if let Some(version) = found.resource_version() {
                versions.insert(name, version);
            }
            parts.insert(part, found.data.and_then(|mut data| data.remove(LEDGER_FILE)).unwrap_or_default());
        }
        *lock(&self.versions) = versions;
        let bytes = match self.stored_key().await? {
            Some(stored) => stored,
            None => {
                let new = Key::random_bytes().to_vec();
                self.create_key(&new).await?;
                new
            }
        };
        let ledger = Ledger::open(Key::new(&bytes), &parts);
        *lock(&self.key) = bytes;
        ledger.map_err(|error| {
            OwnObjectsError::Newer(format!("{}/{}", self.namespace, self.name_of(error.part)), error.format)
        })
    }

    async fn stored_key(&self) -> Result<Option<Vec<u8>>, OwnObjectsError> {
        let name = self.key_name();
        let Some(secret) = self.api.get::<Secret>(&self.own("secrets"), &name).await? else { return Ok(None) };
        let bytes = secret.data.and_then(|mut data| data.remove(KEY_FILE)).filter(|bytes| !bytes.0.is_empty());
        bytes.map(|bytes| Some(bytes.0)).ok_or_else(|| OwnObjectsError::NoKey(format!("{}/{name}", self.namespace)))
    }

    async fn create_key(&self, bytes: &[u8]) -> Result<(), Error> {
        let data = Some(BTreeMap::from([(KEY_FILE.into(), ByteString(bytes.to_vec()))]));
        let secret = Secret { metadata: self.metadata(&self.key_name(), "key"), data, ..Secret::default() };
        self.api.write(metadata_only(self.own("secrets").create(&post_params(), encode(&secret)))).await.map(drop)
    }

    /// Writes the key again if it has been deleted, and says whether it had been.
    pub async fn restore_key(&self) -> Result<bool, OwnObjectsError> {
        if self.stored_key().await?.is_some() {
            return Ok(false);
        }
        let bytes = lock(&self.key).clone();
        Ok(self.create_key(&bytes).await.map(|()| true)?)
    }

    /// The ConfigMaps that should exist, with their resource versions.
    pub fn written(&self) -> HashMap<String, String> {
        lock(&self.versions).clone()
    }

    /// The names of the ledger's ConfigMaps that someone else has deleted or edited.
    pub async fn lost(&self) -> Result<Vec<String>, Error> {
        let selector = format!("{NAME}={MANAGER},{INSTANCE}={}", self.instance);
        let mut lost = self.written();
        for found in config_maps(&self.api, &self.namespace, &selector, Detail::Metadata).await? {
            if lost.get(&found.name_any()) == found.metadata.resource_version.as_ref() {
                lost.remove(&found.name_any());
            }
        }
        let mut versions = lock(&self.versions);
        // One that we have written meanwhile is as it should be.
        lost.retain(|name, version| versions.get(name) == Some(version));
        versions.retain(|name, _| !lost.contains_key(name));
        Ok(lost.into_keys().collect())
    }

    pub async fn store(&self, Store { part, text }: Store) -> Result<(), OwnObjectsError> {
        let name = self.name_of(part);
        if let Some(text) = text {
            return self.put(name, "ledger", LEDGER_FILE, text).await;
        }
        self.api.write(self.own("configmaps").delete(&name, &DeleteParams::default())).await.unless(&[404])?;
        lock(&self.versions).remove(&name);
        Ok(())
    }

    pub async fn publish(&self, published: &PublishedSettings) -> Result<(), OwnObjectsError> {
        let text = String::from_utf8_lossy(&encode(published)).into();
        self.put(format!("{}-settings", self.instance), "settings", SETTINGS_FILE, text).await
    }

    async fn put(&self, name: String, component: &str, file: &str, text: String) -> Result<(), OwnObjectsError> {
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
                let found: Option<ConfigMap> = self.api.get(&self.own("configmaps"), &name).await?;
                if let Some(format) =
                    found.as_ref().and_then(|found| newer_format(found.data.as_ref()?.get(LEDGER_FILE)?))
                {
                    return Err(OwnObjectsError::Newer(format!("{}/{name}", self.namespace), format));
                }
                wanted.metadata.resource_version = found.and_then(|found| found.resource_version());
                self.api.write(request(&wanted)).await?
            }
        };
        lock(&self.versions).insert(name, decode::<Headed>(&body)?.metadata.resource_version);
        Ok(())
    }
}

async fn config_maps(api: &Api, namespace: &str, selector: &str, detail: Detail) -> Result<Vec<ConfigMap>, Error> {
    let mut listing =
        Listing::new(api, collection("v1", namespace, "configmaps"), ListParams::default().labels(selector), detail);
    let mut found = Vec::new();
    while let Some(json) = listing.next().await? {
        // `ConfigMap` itself refuses an item that has only metadata, for its other `kind`.
        #[derive(Deserialize)]
        struct Partial {
            metadata: ObjectMeta,
            data: Option<BTreeMap<String, String>>,
        }
        let Partial { metadata, data } = decode(json)?;
        found.push(ConfigMap { metadata, data, ..ConfigMap::default() });
    }
    Ok(found)
}
