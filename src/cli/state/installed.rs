//! Chooses among the installed controllers, and reads what that one says: its settings and its reports.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow, bail};
use futures::future::try_join_all;

use super::controller::{InstalledController, USUAL_NAME, has_stopped, search};
use crate::{
    api::{Detail, Installation, Leader, Medium, PageId, PageSelector, PublishedSettings, StoredPage},
    cli::{catalog, kube_context::KubeContext, terminal},
    config::{
        mapping::Catalog,
        policy::Policies,
        settings::{Common, Settings},
    },
    model::{SourceKey, listed},
    report::{RefusedKind, ReloadReport, ReportRow, page_of},
};

/// Past this many changed pages, one list of them all is cheaper.
const PAGES_BY_NAME: usize = 8;

pub struct Installed {
    pub context: KubeContext,
    /// The controller's, where one was found; else the user's own.
    pub settings: Settings,
    pub catalog: Catalog,
    pub policies: Policies,
    pub controller: Option<InstalledController>,
    /// Why no state can be shown at all.
    pub obstacle: Option<String>,
    warnings: Vec<String>,
    /// The pages that have been read, with their resource versions.
    pages: BTreeMap<PageId, (u64, ReloadReport)>,
}

/// Which pages of the reports a command needs.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    All,
    /// Those with the targets of these names.
    Targets(&'a [String]),
}

impl Installed {
    pub fn local(context: KubeContext, settings: Settings) -> Self {
        let catalog = catalog::local(&settings.common).0;
        let (policies, warnings, pages) = Default::default();
        Self { context, settings, catalog, policies, controller: None, obstacle: None, warnings, pages }
    }

    /// Finds the controller's record, or falls back on the user's own settings where there is none.
    pub async fn find_or_local(context: KubeContext, local: Settings) -> Result<Self> {
        let mut installed = Self::find(context.clone(), local.clone(), Wanted::All).await.unwrap_or_else(|error| {
            terminal::warn(format!("going without the controller's settings: {error}"));
            Self::local(context, local.clone())
        });
        let own = catalog::local(&local.common).0;
        // Any tenant can plant what looks like a controller, and a mapping says where `restart` writes.
        if let Some(InstalledController { id, published: Some(published), .. }) = &installed.controller
            && !published.mappings.is_empty()
            && local.common.state_namespace.is_none()
            && ![Some(USUAL_NAME), installed.context.namespace.as_deref()].contains(&Some(&id.namespace))
        {
            let home = &id.namespace;
            terminal::warn(format!(
                "going without the controller's own mappings; if you trust it, add --state-namespace {home}"
            ));
            installed.catalog = own.clone();
        }
        // The user's own --mappings-dir comes on top.
        installed.catalog.extend(own.iter().filter(|mapping| mapping.operator().is_none()).cloned());
        // The user's own --policy-dir takes the place of the controller's, as a preview.
        if !local.common.policy_dir.is_empty() {
            installed.policies = catalog::local_policies(&local.common, &installed.settings.keys)?;
        }
        Ok(installed)
    }

    pub async fn find(context: KubeContext, local: Settings, wanted: Wanted<'_>) -> Result<Self> {
        let common = local.common.clone();
        let mut installed = Self::local(context, local);
        let candidates = installed.candidates(&common).await?;
        installed.controller = installed.choose(candidates)?;
        installed.read_pages(wanted).await?;
        let mut reports = installed.pages.values().map(|(_, report)| report);
        let published = installed.controller.as_ref().and_then(|controller| controller.published.as_ref());
        let (settings, mappings, policies) = match (published, reports.next()) {
            (Some(published), _) => (&published.settings, published.mappings.clone(), published.policies.clone()),
            (None, Some(first)) => {
                let (mut mappings, mut policies) = (first.mappings.clone(), first.policies.clone());
                for report in installed.pages.iter().filter(|(id, _)| id.number == 0).skip(1).map(|(_, (_, it))| it) {
                    mappings.extend(report.mappings.iter().cloned());
                    policies = policies.join(report.policies.clone());
                }
                (&first.settings, mappings, policies)
            }
            (None, None) => {
                installed.policies = catalog::local_policies(&common, &installed.settings.keys)?;
                return Ok(installed);
            }
        };
        installed.settings = settings.parse().map_err(|error| {
            anyhow!("cannot read the controller's settings ({error}); use the command of the controller's own version")
        })?;
        installed.catalog = catalog::builtin().with_documents(&mappings)?;
        installed.policies = policies;
        Ok(installed)
    }

    /// Every installation that has left its settings where the user may read them, or a report in the place.
    async fn candidates(&mut self, common: &Common) -> Result<Vec<InstalledController>> {
        let KubeContext { api, namespace, .. } = &self.context;
        let namespace = namespace.as_deref();
        let (search, resources) = tokio::join!(
            search(&self.context, common),
            api.report_pages(PageSelector::Resources(namespace), Detail::Metadata)
        );
        let (found, hidden) = search?;

        let mut candidates: BTreeMap<Installation, InstalledController> = BTreeMap::new();
        for (id, published) in found {
            candidates.insert(
                id.clone(),
                InstalledController { published: Some(published), ..InstalledController::new(&id) },
            );
        }
        let without_resources = match resources {
            Ok(Some(pages)) => {
                for page in pages {
                    candidates
                        .entry(page.id.writer.clone())
                        .or_insert_with_key(InstalledController::new)
                        .stored
                        .push(page);
                }
                None
            }
            Ok(None) => hidden.as_ref().map(|why| {
                format!("{why}; or have the ReloadReport CRD installed, which needs no right outside your namespace")
            }),
            Err(error) if error.code() == Some(403) => {
                Some(format!("cannot list ReloadReports{}: {error}", self.context.suffix()))
            }
            Err(error) => bail!("cannot list ReloadReports{}: {error}", self.context.suffix()),
        };
        let is_chosen = |chosen: &Option<String>, name: &str| chosen.as_deref().is_none_or(|chosen| chosen == name);
        candidates.retain(|id, _| {
            is_chosen(&common.instance, &id.instance) && is_chosen(&common.state_namespace, &id.namespace)
        });
        // Those that watch other namespaces matter only if none watches this one.
        if let Some(namespace) = namespace
            && candidates.values().any(|candidate| candidate.watches(namespace))
        {
            candidates.retain(|_, candidate| candidate.watches(namespace));
        }
        if candidates.is_empty() {
            let absent =
                "found no controller; install one, check its log, or name it with --state-namespace and --instance";
            self.obstacle = if hidden.is_some() { without_resources } else { Some(absent.into()) };
            return Ok(Vec::new());
        }
        let candidates =
            try_join_all(candidates.into_values().map(|candidate| candidate.complete(&self.context))).await?;
        if candidates.iter().all(|candidate| candidate.stored.is_empty()) {
            self.warnings.extend(without_resources);
        }
        Ok(candidates)
    }

    /// What a stopped controller has left behind never outranks one that runs.
    fn choose(&mut self, mut candidates: Vec<InstalledController>) -> Result<Option<InstalledController>> {
        let namespace = self.context.namespace.as_deref();
        let rank = |it: &InstalledController| {
            (namespace.is_none_or(|name| it.watches(name)), it.leader, !it.stored.is_empty())
        };
        candidates.sort_by_cached_key(|it| {
            let last_write = it.stored.iter().map(|page| page.metadata.version()).max();
            Reverse((rank(it), it.id.namespace == USUAL_NAME, last_write))
        });
        let Some(best) = candidates.first() else { return Ok(None) };
        let equals: Vec<&Installation> =
            candidates.iter().filter(|it| rank(it) == rank(best)).map(|it| &it.id).collect();
        if equals.len() > 1 && best.leader != Leader::Stopped && namespace.is_none_or(|name| best.watches(name)) {
            let (several, flags) =
                (format!("found several controllers ({})", listed(equals)), "--state-namespace and --instance");
            // Several controllers may share the namespaces out, and then none of them speaks for all.
            if namespace.is_none() {
                bail!("{several}; choose one with {flags}, and stop any that should not run");
            }
            self.warnings.push(format!("{several}, and this is what {} says; choose another with {flags}", best.id));
        }
        Ok(Some(candidates.swap_remove(0)))
    }

    /// Asks again whether the controller runs, and reads the pages that have changed. Says whether any has.
    pub async fn refresh(&mut self, wanted: Wanted<'_>) -> Result<bool> {
        let Some(controller) = &mut self.controller else { return Ok(false) };
        (controller.leader, controller.stored) = tokio::try_join!(
            controller.ask_leader(&self.context),
            controller.list_pages(&self.context, Detail::Metadata)
        )?;
        self.read_pages(wanted).await
    }

    /// Reads those of the wanted pages that have not been read as they are stored. Says whether anything changed.
    pub async fn read_pages(&mut self, wanted: Wanted<'_>) -> Result<bool> {
        let Some(controller) = &self.controller else { return Ok(false) };
        let (stored, known_before) = (&controller.stored, self.pages.len());
        let versions: BTreeMap<&PageId, u64> = stored.iter().map(|page| (&page.id, page.metadata.version())).collect();
        self.pages.retain(|id, (version, _)| versions.get(id).is_some_and(|stored| stored <= version));
        let is_wanted = |id: &PageId| match wanted {
            Wanted::All => true,
            Wanted::Targets(names) => names.iter().any(|name| page_of(name, stored.len()) == id.number),
        };
        let lacking: Vec<&PageId> =
            versions.into_keys().filter(|id| is_wanted(id) && !self.pages.contains_key(id)).collect();
        let has_changed = self.pages.len() < known_before || !lacking.is_empty();
        let read = if lacking.len() > PAGES_BY_NAME {
            controller.list_pages(&self.context, Detail::Whole).await?
        } else {
            let each = try_join_all(
                lacking.into_iter().map(|id| self.context.api.report_pages(PageSelector::One(id), Detail::Whole)),
            )
            .await;
            each.map_err(|error| controller.unreadable(&error))?.into_iter().flatten().flatten().collect()
        };
        for StoredPage { id, metadata, report } in read {
            let report = report.unwrap_or_else(|| {
                let name = format!("{}/{}", metadata.namespace, metadata.name);
                let mut blank = ReloadReport::default();
                blank
                    .warnings
                    .push(format!("cannot read the report {name}; use the command of the controller's own version"));
                blank
            });
            self.pages.insert(id, (metadata.version(), report));
        }
        Ok(has_changed)
    }

    /// Each namespace's pages, the newest first, since a row that changes pages is on both for a moment.
    pub fn reports(&self) -> BTreeMap<&Arc<str>, Vec<&ReloadReport>> {
        let mut pages: Vec<_> = self.pages.iter().collect();
        pages.sort_by_key(|(_, (version, _))| Reverse(*version));
        let mut reports: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (id, (_, report)) in pages {
            reports.entry(&id.namespace).or_default().push(report);
        }
        reports
    }

    pub fn pages(&self) -> impl Iterator<Item = &ReloadReport> {
        self.reports().into_values().flatten()
    }

    pub fn rows(&self) -> impl Iterator<Item = &ReportRow> {
        self.pages().flat_map(|page| &page.targets)
    }

    /// The rows of every namespace that reload for this source from outside its own, if the user may read them all.
    pub async fn users_elsewhere(&self, source: &SourceKey) -> Option<Vec<(Arc<str>, ReportRow)>> {
        let mut users = Vec::new();
        let mut add = |namespace: &Arc<str>, report: &ReloadReport| {
            let rows = report.targets.iter().filter(|row| row.shared_sources().any(|its| its == *source));
            users.extend(rows.map(|row| (namespace.clone(), row.clone())));
        };
        if self.context.namespace.is_none() {
            for (id, (_, report)) in &self.pages {
                add(&id.namespace, report);
            }
        } else {
            let mut everywhere = self.context.clone();
            everywhere.namespace = None;
            for page in self.controller.as_ref()?.list_pages(&everywhere, Detail::Whole).await.ok()? {
                add(&page.id.namespace, &page.report.unwrap_or_default());
            }
        }
        Some(users)
    }

    /// The kinds that the controller may not list in this namespace, as far as its settings say.
    pub fn refused_in(&self, namespace: &str) -> Vec<RefusedKind> {
        let published = self.controller.iter().flat_map(|controller| &controller.published);
        let refused = published.flat_map(|published| &published.refused);
        let here = refused.filter(|(_, its, _)| its.as_deref().is_none_or(|its| its == namespace));
        here.map(|(kind, _, message)| RefusedKind { kind: kind.clone(), message: message.clone() }).collect()
    }

    /// `None` for a user who may not read the controller's own ConfigMaps.
    pub fn published(&self) -> Option<&PublishedSettings> {
        self.controller.as_ref()?.published.as_ref()
    }

    pub fn controller_version(&self) -> Option<&str> {
        let reported = self.pages.values().find_map(|(_, report)| report.version.as_deref());
        self.published().map(|published| &*published.version).or(reported)
    }

    /// Whether the reports are from a release that did not yet give its version in them.
    pub fn is_of_older_controller(&self) -> bool {
        !self.pages.is_empty() && self.pages.values().all(|(_, report)| report.version.is_none())
    }

    pub fn keeps_reports_in_config_maps(&self) -> bool {
        self.pages.keys().any(|id| id.medium == Medium::ConfigMap)
    }

    pub fn leader(&self) -> Leader {
        self.controller.as_ref().map_or(Leader::Hidden, |controller| controller.leader)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if let Some(InstalledController { id, leader: Leader::Stopped, .. }) = &self.controller {
            warnings.push(has_stopped(id));
        }
        for warning in self.pages.values().flat_map(|(_, report)| &report.warnings) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        warnings
    }
}
