//! What `status` and `explain` share: find the controller, then run its engine on its ledger, acting on nothing.
//!
//! They do not ask the controller for its opinion. It may not have seen the latest change yet, or not be running.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::local_catalog;
use crate::{
    api::{Api, Published, State},
    controller::{Driver, Part},
    engine::{Engine, Summary},
    ledger::{Key, Ledger},
    mapping::Catalog,
    metrics::Metrics,
    model::{Status, listed},
    settings::{Common, List, Settings},
};

/// Searched by those who may not search every namespace.
const USUAL_NAMESPACE: &str = "operator-reloader";

pub struct Onlooker {
    pub state: Arc<State>,
    driver: Driver,
    /// `None` when no controller was found, and the local settings stand in.
    pub published: Option<Published>,
    is_running: bool,
    has_ledger: bool,
}

pub async fn connect(common: &Common) -> Result<Arc<Api>> {
    Api::connect(common, Arc::new(Metrics::new(false))).await
}

impl Onlooker {
    /// `namespace` is `None` for all.
    pub async fn start(api: Arc<Api>, local: Settings, namespace: Option<&str>) -> Result<Self> {
        let (state, published) = find(&api, &local.common, namespace).await?.unzip();
        let (mut settings, catalog) = match &published {
            Some(published) => {
                (published.settings.clone().known().parse()?, Catalog::builtin().with_documents(&published.mappings)?)
            }
            None => (local.clone(), local_catalog(&local.common).0),
        };
        let state = Arc::new(state.unwrap_or_else(|| State::new(api, "", local.common.instance())));
        if let Some(namespace) = namespace.filter(|namespace| !covers(&settings, namespace)) {
            bail!(
                "the controller {}/{} does not watch namespace {namespace}; add it to its --namespaces, which are {}",
                state.namespace,
                state.instance,
                listed(List::items(&settings.scope.namespaces))
            );
        }
        settings.scope.focus = namespace.map(Into::into);
        let part = Part::Onlooker(published.clone().unwrap_or_default().into());
        Ok(Self {
            driver: Driver::new(state.clone(), Arc::new(settings), catalog, part),
            state,
            published,
            is_running: false,
            has_ledger: false,
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.driver.engine
    }

    /// Reads the ledger anew, and looks at the cluster until nothing is left to fetch.
    pub async fn refresh(&mut self) -> Result<()> {
        let state = &self.state;
        if self.published.is_none() {
            bail!("found no controller; install one, check its log, or name it with --state-namespace and --instance");
        }
        let unreadable = |error: &dyn std::error::Error| {
            anyhow!("cannot read the controller's state in {}: {error}", state.namespace)
        };
        let (last_led, is_running) = state.last_led().await.map_err(|error| unreadable(&error))?;
        let ledger = state.open(false).await.map_err(|error| unreadable(&error))?;
        self.published = state.published().await.map_err(|error| unreadable(&error))?.or(self.published.take());
        (self.is_running, self.has_ledger) = (is_running, true);
        self.settle(ledger, last_led).await;
        Ok(())
    }

    /// Who is opted in, and for what, can be told without the ledger.
    pub async fn refresh_without_ledger(&mut self) {
        self.settle(Ledger::empty(Key::new(&Key::random_bytes())), None).await;
    }

    async fn settle(&mut self, ledger: Ledger, last_led: Option<jiff::Timestamp>) {
        let driver = &mut self.driver;
        driver.engine.look_on(ledger, last_led, self.state.api.now());
        driver.step();
        while !driver.engine.is_up_to_date() || driver.requests.is_reading() {
            driver.wait().await;
            driver.step();
        }
    }

    /// Keeps the watches flowing.
    pub async fn idle(&mut self, duration: std::time::Duration) {
        let follow = async {
            loop {
                self.driver.wait().await;
            }
        };
        let _: Result<(), _> = tokio::time::timeout(duration, follow).await;
    }

    /// A failure that only the controller can see outranks what we work out.
    pub fn status_of(&self, summary: &Summary<'_>) -> Status {
        let mut failures = self.published.iter().filter(|_| self.is_running).flat_map(|published| &published.failures);
        match failures.find(|(object, ..)| *object == summary.target.object) {
            Some((_, reason, message)) => Status::new(*reason, message),
            None => summary.status.clone(),
        }
    }

    /// Whether a target may be missing from the picture, or a change.
    pub fn is_blind(&self) -> bool {
        self.failed_watches().next().is_some() || self.lacks_ledger()
    }

    fn lacks_ledger(&self) -> bool {
        self.has_ledger && self.engine().ledger().is_some_and(|ledger| !ledger.losses().is_empty())
    }

    fn failed_watches(&self) -> impl Iterator<Item = String> {
        let engine = self.engine();
        engine.cluster().index.watches().filter_map(|(id, _, health)| {
            let failure = health.failure.as_ref().filter(|failure| !(failure.forbidden && engine.is_optional(id)))?;
            Some(format!("cannot watch {id}: {}", failure.message))
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        let state = &self.state;
        let stopped = (self.has_ledger && !self.is_running).then(|| {
            format!(
                "no replica of the controller {}/{} holds its Lease; check its pods and log",
                state.namespace, state.instance
            )
        });
        let lost = self.lacks_ledger().then(|| {
            "the ledger or its key is missing or damaged, so stale pods may not show; unless it is only starting, restart the controller".into()
        });
        stopped.into_iter().chain(lost).chain(self.failed_watches()).collect()
    }
}

fn covers(settings: &Settings, namespace: &str) -> bool {
    settings.scope.is_cluster_wide() || List::has(&settings.scope.namespaces, namespace)
}

async fn find(api: &Arc<Api>, common: &Common, namespace: Option<&str>) -> Result<Option<(State, Published)>> {
    let mut found = match (
        State::find(api, common.state_namespace.as_deref().unwrap_or_default()).await,
        &common.state_namespace,
    ) {
        (Err(error), None) if error.code() == Some(403) => {
            let mut found = Vec::new();
            let mut near = vec![namespace.unwrap_or(USUAL_NAMESPACE), api.default_namespace(), USUAL_NAMESPACE];
            near.sort_unstable();
            near.dedup();
            for namespace in near {
                found.extend(State::find(api, namespace).await.unwrap_or_default());
            }
            found
        }
        (result, _) => result.map_err(|error| anyhow!("cannot look for the controller: {error}"))?,
    };
    found.retain(|(state, _)| common.instance.as_ref().is_none_or(|instance| *instance == state.instance));
    if let Some(namespace) = namespace.filter(|_| found.len() > 1) {
        found.retain(|(_, published)| {
            published.settings.clone().known().parse().is_ok_and(|settings| covers(&settings, namespace))
        });
    }
    if found.len() > 1 {
        let names = listed(found.iter().map(|(state, _)| format!("{}/{}", state.namespace, state.instance)));
        bail!("found several controllers ({names}); choose one with --state-namespace and --instance");
    }
    Ok(found.pop())
}
