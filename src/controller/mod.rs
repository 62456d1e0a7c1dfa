//! The running process: the engine, its I/O, leadership, mapping folders and a clean stop.

mod alerts;
mod driver;
mod files;
mod gauges;
mod http;
mod metrics_access;
mod notices;
mod pod_watches;
mod publisher;
mod queue;
mod reload_reports;
mod requests;
mod restorer;
mod rivals;
mod signals;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use self::{
    driver::Driver, files::Files, http::Probe, publisher::Publisher, reload_reports::ReportKeeper, requests::Requests,
    restorer::Restorer, rivals::Rivals,
};
use crate::{
    api::{Api, Election, Elector, OwnObjects, OwnObjectsError, metrics::Metrics},
    config::settings::{Settings, SettingsText},
    engine::Mode,
    ledger::{Damage, Ledger},
    model::{Key, back_off, listed},
};

/// How often the mapping and policy folders are read, and the reports and published settings brought up to date.
const TICK: Duration = Duration::from_secs(1);
/// How long a stop waits for the writes under way, and then for the ledger.
const STOP_WITHIN: Duration = Duration::from_secs(5);

struct Controller {
    own_objects: Arc<OwnObjects>,
    driver: Driver,
    files: Files,
    publisher: Publisher,
    restorer: Restorer,
    /// `None` unless this replica leads.
    reports: Option<ReportKeeper>,
    tenants_settings: SettingsText,
    /// `None` until the first round of the election has ended.
    election: Option<Election>,
    opening: JoinSet<Result<(Ledger, Option<Timestamp>), OwnObjectsError>>,
}

pub async fn run(settings: Settings, given: &SettingsText) -> Result<()> {
    let settings = Arc::new(settings);
    let mut told_to_stop = pin!(signals::told_to_stop()?);
    let metrics = Arc::new(Metrics::new(settings.process.metrics_count_by_namespace));
    let api = tokio::select! {
        api = Api::for_controller(&settings.common, metrics.clone()) => api?,
        () = &mut told_to_stop => return Ok(()),
    };
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let namespace = settings.common.state_namespace.clone().or_else(|| variable("POD_NAMESPACE"));
    let own_objects = Arc::new(OwnObjects::new(
        api.clone(),
        namespace.as_deref().unwrap_or(api.default_namespace()),
        settings.common.instance(),
    ));
    let identity = variable("POD_NAME")
        .unwrap_or_else(|| format!("{}-{:08x}", variable("HOSTNAME").unwrap_or("replica".into()), fastrand::u32(..)));
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace = own_objects.namespace,
        instance = own_objects.instance,
        identity,
        "starting"
    );
    for (flag, why) in settings.obsolete.given() {
        tracing::info!("{flag} is accepted and not needed: {why}");
    }
    let mut probes = http::serve(&settings.process, metrics).await?;
    let mut controller = Controller::new(own_objects.clone(), &settings, given, &identity);

    let ((changes, mut elections), (stop_electing, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
    let elector = if settings.reloads.dry_run {
        tracing::info!("dry run: nothing is written, and what has changed before now is taken as delivered");
        controller.driver.engine.lead(Ledger::empty(Key::new(&Key::random_bytes())), None, Timestamp::now());
        None
    } else {
        Some(tokio::spawn(Elector::new(own_objects, identity, settings.process.lease_duration).run(changes, stopped)))
    };
    let mut tick = tokio::time::interval(TICK);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let outcome = loop {
        controller.driver.step();
        if let Some(reports) = controller.reports.as_mut()
            && controller.driver.requests.is_calm()
        {
            reports.write_backlog(&controller.driver.engine);
        }
        tokio::select! {
            () = controller.driver.wait() => {}
            Some(()) = OptionFuture::from(controller.reports.as_mut().map(ReportKeeper::wait)) => {}
            Some(election) = elections.recv() => controller.elected(election),
            Some(opened) = controller.opening.join_next() => match opened? {
                Ok((ledger, last_led)) => controller.lead(ledger, last_led),
                Err(error) => break Err(error.into()),
            },
            Some(probe) = probes.recv() => controller.answer(probe),
            _ = tick.tick() => controller.tick(),
            () = &mut told_to_stop => break Ok(()),
        }
    };
    controller.stop().await;
    drop(stop_electing);
    if let Some(elector) = elector {
        elector.await?;
    }
    outcome.inspect(|()| tracing::info!("stopped"))
}

impl Controller {
    fn new(own_objects: Arc<OwnObjects>, settings: &Arc<Settings>, given: &SettingsText, identity: &str) -> Self {
        let mut files = Files::new(settings);
        let (catalog, policies) = files.reread(&own_objects.api.metrics);
        let mut driver =
            Driver::new(own_objects.clone(), settings.clone(), catalog.unwrap_or_default(), identity.into());
        driver.engine.set_policies(policies.unwrap_or_default());
        Self {
            driver,
            publisher: Publisher::new(own_objects.clone(), given),
            election: None,
            opening: JoinSet::new(),
            restorer: Restorer::new(own_objects.clone()),
            files,
            reports: None,
            tenants_settings: given.for_tenants(),
            own_objects,
        }
    }

    fn elected(&mut self, election: Election) {
        self.election = Some(election);
        self.driver.engine.stand_by();
        self.driver.requests.cancel();
        self.publisher.stop();
        self.restorer = Restorer::new(self.own_objects.clone());
        (self.reports, self.opening) = (None, JoinSet::new());
        self.own_objects.api.metrics.ledger_writable.set(1);
        match election {
            Election::Won(last_led) => {
                tracing::info!("leading");
                let own_objects = self.own_objects.clone();
                self.opening.spawn(async move { Ok((open(&own_objects).await?, last_led)) });
            }
            Election::Standby => tracing::info!("standing by"),
        }
    }

    fn lead(&mut self, ledger: Ledger, last_led: Option<Timestamp>) {
        let lost = |loss| {
            listed(
                ledger.losses().iter().filter(|(_, its)| *its == loss).map(|(part, _)| self.own_objects.name_of(*part)),
            )
        };
        let afresh = "recording its workloads afresh, which restarts nothing";
        for (loss, what) in [
            (Damage::Missing, format!("is missing; {afresh}")),
            (Damage::Corrupt, format!("is corrupt; {afresh}")),
            (Damage::Entries, format!("has entries that cannot be read; {afresh}")),
            (Damage::OtherKey, format!("is made with another key; {afresh}, and going on with their waiting changes")),
        ] {
            match lost(loss) {
                shards if shards.is_empty() => {}
                _ if loss == Damage::Missing && last_led.is_none() && ledger.stored().next().is_none() => {
                    tracing::info!("there is no stored state yet; recording the workloads, which restarts nothing");
                }
                shards => tracing::warn!("our state in ConfigMap {shards} {what}"),
            }
        }
        self.driver.engine.lead(ledger, last_led, Timestamp::now());
        self.publisher.update(&self.driver.engine, self.files.problems());
        let Driver { engine, crd_changes, reloader_patches, .. } = &self.driver;
        let (settings, namespaces) = (self.tenants_settings.clone(), engine.cluster().settings.scope.watched());
        let rivals = Rivals::new(self.own_objects.api.clone(), reloader_patches.clone());
        self.reports = Some(ReportKeeper::start(self.own_objects.clone(), settings, &namespaces, crd_changes, rivals));
    }

    fn tick(&mut self) {
        let (catalog, policies) = self.files.reread(&self.own_objects.api.metrics);
        if let Some(policies) = policies {
            self.driver.engine.set_policies(policies);
        }
        if let Some(catalog) = catalog {
            self.driver.engine.set_catalog(catalog);
        }
        if self.driver.engine.mode() == Some(Mode::Lead) {
            for name in self.restorer.tick(self.driver.engine.cluster().index) {
                match self.own_objects.part_named(&name) {
                    Some(part) => self.driver.engine.rewrite(part),
                    None => self.publisher.stop(),
                }
            }
            self.publisher.update(&self.driver.engine, self.files.problems());
        }
        if let Some(reports) = &mut self.reports {
            reports.update(&mut self.driver.engine);
        }
    }

    fn answer(&self, probe: Probe) {
        let (engine, metrics) = (&self.driver.engine, &self.own_objects.api.metrics);
        if probe.for_metrics {
            gauges::update(metrics, engine, Timestamp::now());
            metrics.leader.set(matches!(self.election, Some(Election::Won(_))).into());
            metrics.reloader.queue_depth.set(gauges::gauge(self.driver.requests.waiting_writes()));
            if self.opening.is_empty() {
                metrics.ledger_writable.set(engine.is_ledger_writable().into());
            }
        }
        let knows_its_part = engine.mode().is_some() || self.election.is_some() && self.opening.is_empty();
        // The prober may have given up.
        let _ = probe.is_ready.send(knows_its_part && engine.is_ready());
    }

    /// Nothing here is needed for safety. It spares the next leader repeated work and reports.
    async fn stop(&mut self) {
        let driver = &mut self.driver;
        let _ = tokio::time::timeout(STOP_WITHIN, driver.drain(Requests::has_written_all)).await;
        let store = async {
            while let Some(stores) = Some(driver.engine.last_stores(Timestamp::now())).filter(|it| !it.is_empty()) {
                driver.start(stores);
                driver.drain(Requests::has_stored_all).await;
            }
        };
        if tokio::time::timeout(STOP_WITHIN, store).await.is_err() || !driver.engine.is_ledger_writable() {
            tracing::warn!("cannot store the last changes of our state; the next leader works them out again");
        }
    }
}

/// Tries until it works, or until the ledger proves to be a later version's.
async fn open(own_objects: &OwnObjects) -> Result<Ledger, OwnObjectsError> {
    let mut failures = 0;
    loop {
        match own_objects.open().await {
            result @ (Ok(_) | Err(OwnObjectsError::Newer(..))) => return result,
            Err(error) => {
                failures += 1;
                if failures == 1 {
                    own_objects.api.metrics.ledger_writable.set(0);
                    tracing::error!(
                        "cannot read our state in namespace {}, and will keep trying: {error}",
                        own_objects.namespace
                    );
                }
                let asked = if let OwnObjectsError::Api(error) = &error { error.retry_after() } else { Duration::ZERO };
                tokio::time::sleep(back_off(failures, Duration::from_secs(10)).max(asked)).await;
            }
        }
    }
}
