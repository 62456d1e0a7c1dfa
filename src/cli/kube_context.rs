//! The cluster and the namespace that a command is about.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::{flags::Namespaces, terminal};
use crate::{
    api::Api,
    config::settings::Common,
    index::{Index, WatchId},
    model::{GroupKind, ObjectKey, SourceKind},
};

#[derive(Clone)]
pub struct KubeContext {
    pub api: Arc<Api>,
    /// `None` for all.
    pub namespace: Option<String>,
    /// The namespace is known to exist. Not everyone may ask.
    is_known: bool,
    /// Secrets may be surveyed from the server's cache, since each is then checked against a consistent list.
    pub rechecks_secrets: bool,
}

impl KubeContext {
    pub async fn connect(common: &Common, within: &Namespaces) -> Result<Self> {
        let api = Api::for_command(common).await?;
        if within.all {
            return Ok(Self { api, namespace: None, is_known: true, rechecks_secrets: false });
        }
        let name = within.namespace.as_deref().unwrap_or(api.default_namespace()).to_owned();
        let is_known = match api.namespace(&name).await {
            Ok(None) => bail!("there is no namespace {name}; choose one with -n"),
            Ok(Some(_)) => true,
            Err(error) if error.code() == Some(403) => false,
            Err(error) => bail!("cannot look for namespace {name}: {error}"),
        };
        Ok(Self { api, namespace: Some(name), is_known, rechecks_secrets: false })
    }

    /// Fails where the index shows nothing for want of a right, or because the namespace may be misspelt.
    pub fn check(&self, index: &Index) -> Result<()> {
        if index.objects().next().is_some() {
            return Ok(());
        }
        let mut workloads =
            index.watches().filter(|(id, role, _)| role.is_workload() && &*id.kind.kind == "Deployment");
        if let Some(failure) = workloads.find_map(|(_, _, health)| health.failure.as_ref()) {
            let remedy = if self.namespace.is_some() { "check the name" } else { "choose a namespace with -n" };
            bail!("cannot see the workloads{}; {remedy}. The API server said: {}", self.suffix(), failure.message);
        }
        let has_sources =
            |name: &str| SourceKind::ALL.into_iter().any(|kind| index.source_names(name, kind).next().is_some());
        match &self.namespace {
            Some(name) if !self.is_known && !has_sources(name) => {
                bail!("namespace {name} has no workloads, and may not exist; choose one with -n")
            }
            _ => Ok(()),
        }
    }

    /// An object's name in a message. Under `-A` it has the namespace.
    pub fn name(&self, object: &ObjectKey) -> String {
        if self.namespace.is_some() { object.short() } else { object.to_string() }
    }

    /// Prints what has become of an object. Under `-A` the line starts with the namespace.
    pub fn tell(&self, namespace: &str, object: &ObjectKey, news: &str) -> Result<()> {
        let prefix = if self.namespace.is_some() { String::new() } else { format!("{namespace} ") };
        terminal::print(&format!("{prefix}{}: {}\n", object.typed(), terminal::printable(news)))
    }

    /// The flag that chooses the same namespaces in another command.
    pub fn flag(&self) -> String {
        self.namespace.as_ref().map_or("-A".into(), |namespace| format!("-n {namespace}"))
    }

    /// The list of a kind in these namespaces.
    pub fn list_id(&self, kind: &GroupKind) -> WatchId {
        WatchId { kind: kind.clone(), namespace: self.namespace.as_deref().map(Into::into) }
    }

    /// The namespace, in words that can end a sentence.
    pub fn suffix(&self) -> String {
        self.namespace.as_ref().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default()
    }
}
