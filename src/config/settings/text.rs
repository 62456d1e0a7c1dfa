//! The settings as text, which is how the controller publishes them.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Settings, Url, flags};
use crate::model::SourceKind;

/// Settings that mean something only to their own process.
const LOCAL: [&str; 9] = [
    "config",
    "kubeconfig",
    "context",
    "as",
    "as-group",
    "mappings-dir",
    "policy-dir",
    "metrics-token-file",
    "dry-run",
];
/// Settings that may hold a token. Others learn only that they are set.
const URLS: [&str; 3] = ["webhook-url", "alert-webhook-url", "alert-proxy"];

/// The text of each setting that was given, by its flag in lower case.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SettingsText(pub(super) BTreeMap<String, Vec<String>>);

impl SettingsText {
    pub fn parse(&self) -> Result<Settings> {
        let settings = flags::parse(&self.0)?;
        if !settings.scope.watches(SourceKind::ConfigMap) && !settings.scope.watches(SourceKind::Secret) {
            bail!("--resources-to-ignore names both configmaps and secrets, which leaves nothing to watch; drop one");
        }
        if settings.alerts.alert_on_reload && Url::reveal(&settings.alerts.alert_webhook_url).is_none() {
            bail!("alerts are switched on but have nowhere to go; set ALERT_WEBHOOK_URL or --alert-webhook-url");
        }
        Ok(settings)
    }

    /// What `status` and `explain` may learn of this controller.
    pub fn public(&self) -> Self {
        let mut public = self.clone();
        public.0.retain(|name, _| !LOCAL.contains(&name.as_str()));
        let urls = public.0.iter_mut().filter(|(name, _)| URLS.contains(&name.as_str())).flat_map(|(_, urls)| urls);
        for url in urls.filter(|url| !url.trim().is_empty()) {
            *url = "http://hidden".into();
        }
        public
    }

    /// What a tenant may learn: how a workload is resolved, and nothing of other namespaces or of the process.
    pub fn for_tenants(&self) -> Self {
        let (mut kept, command) = (self.public(), flags::command());
        let headings = ["Reloads", "Scope", "Annotation keys"].map(Some);
        let planning = command.get_arguments().filter(|arg| headings.contains(&arg.get_help_heading()));
        let planning: Vec<String> = planning.filter_map(|arg| Some(arg.get_long()?.to_lowercase())).collect();
        kept.0.retain(|name, _| {
            planning.contains(name) && !name.starts_with("namespace") && !name.ends_with("-dir")
                || ["disabled-operators", "webhook-url"].contains(&name.as_str())
        });
        kept
    }
}
