//! One installation of the controller, and the requests that find it and its reports.

use anyhow::{Result, anyhow, bail};

use crate::{
    api::{Detail, Installation, Leader, PageSelector, PublishedSettings, StoredPage},
    cli::kube_context::KubeContext,
    config::settings::{Common, List, Settings},
};

/// The namespace and instance of a controller that was installed as the docs say.
pub const USUAL_NAME: &str = "operator-reloader";

pub struct InstalledController {
    pub id: Installation,
    pub leader: Leader,
    /// `None` for a user who may not read the controller's own ConfigMaps.
    pub(super) published: Option<PublishedSettings>,
    /// The metadata of its stored pages about the place.
    pub(super) stored: Vec<StoredPage>,
}

impl InstalledController {
    pub(super) fn new(id: &Installation) -> Self {
        Self { id: id.clone(), leader: Leader::Hidden, published: None, stored: Vec::new() }
    }

    /// Adds whether the controller runs, and the pages that it keeps in ConfigMaps.
    pub(super) async fn complete(mut self, context: &KubeContext) -> Result<Self> {
        let (leader, config_maps) =
            tokio::try_join!(self.ask_leader(context), self.config_maps(context, Detail::Metadata))?;
        self.leader = leader;
        // The controller deletes its ConfigMaps once it can use ReloadReports, but not the other way round.
        if !config_maps.is_empty() {
            self.stored = config_maps;
        }
        Ok(self)
    }

    pub(super) fn watches(&self, namespace: &str) -> bool {
        let settings = self.published.as_ref().and_then(|published| published.settings.parse().ok());
        settings.is_none_or(|settings| covers(&settings, namespace))
    }

    pub(super) fn unreadable(&self, error: &crate::api::Error) -> anyhow::Error {
        anyhow!("cannot read the reports of the controller {}: {error}", self.id)
    }

    pub(super) async fn ask_leader(&self, context: &KubeContext) -> Result<Leader> {
        context.api.leader(&self.id).await.map_err(|error| anyhow!("cannot read the Lease {}: {error}", self.id))
    }

    async fn config_maps(&self, context: &KubeContext, detail: Detail) -> Result<Vec<StoredPage>> {
        if self.published.is_none() {
            return Ok(Vec::new());
        }
        let pages =
            context.api.report_pages(PageSelector::ConfigMaps(&self.id, context.namespace.as_deref()), detail).await;
        Ok(pages.map_err(|error| self.unreadable(&error))?.unwrap_or_default())
    }

    pub(super) async fn list_pages(&self, context: &KubeContext, detail: Detail) -> Result<Vec<StoredPage>> {
        let config_maps = self.config_maps(context, detail).await?;
        if !config_maps.is_empty() {
            return Ok(config_maps);
        }
        match context.api.report_pages(PageSelector::Resources(context.namespace.as_deref()), detail).await {
            Ok(pages) => Ok(pages.into_iter().flatten().filter(|page| page.id.writer == self.id).collect()),
            Err(error) if error.code() == Some(403) && self.published.is_some() => Ok(Vec::new()),
            Err(error) => Err(self.unreadable(&error)),
        }
    }
}

pub fn has_stopped(id: &Installation) -> String {
    format!(
        "the controller {id} is down: no replica holds its Lease. Nothing reloads until it is back, and no change is lost. \
         Have its pods in namespace {} checked. `operator-reloader restart` works without it",
        id.namespace
    )
}

pub fn covers(settings: &Settings, namespace: &str) -> bool {
    settings.scope.is_cluster_wide() || List::has(&settings.scope.namespaces, namespace)
}

/// The controllers whose settings the user may read, and why there may be more.
pub(super) async fn search(
    KubeContext { api, namespace, .. }: &KubeContext,
    common: &Common,
) -> Result<(Vec<(Installation, PublishedSettings)>, Option<String>)> {
    let refusal = match api.installations(common.state_namespace.as_deref().unwrap_or_default()).await {
        Ok(found) => return Ok((found, None)),
        Err(error) if error.code() == Some(403) => format!("cannot look for the controller: {error}"),
        Err(error) => bail!("cannot look for the controller: {error}"),
    };
    let mut found = Vec::new();
    if common.state_namespace.is_none() {
        let mut near = vec![namespace.as_deref().unwrap_or(USUAL_NAME), api.default_namespace(), USUAL_NAME];
        near.sort_unstable();
        near.dedup();
        for namespace in near {
            found.extend(api.installations(namespace).await.unwrap_or_default());
        }
    }
    Ok((found, Some(refusal)))
}
