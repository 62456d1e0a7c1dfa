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
mod term;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use self::{
    driver::Driver,
    files::Files,
    http::{Probe, ProbeKind},
    requests::Requests,
    term::Term,
};
use crate::{
    api::{Api, Election, Elector, OwnObjects, OwnObjectsError, metrics::Metrics},
    config::settings::{Settings, SettingsText},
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
    given: SettingsText,
    /// `None` unless this replica leads, and has opened the ledger.
    term: Option<Term>,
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
    let namespace = settings.common.state_namespace.clone().or_else(|| variable("POD_NAMESPACE"));
    let namespace = namespace.unwrap_or_else(|| api.default_namespace().into());
    let own_objects = Arc::new(OwnObjects::new(api, &namespace, settings.common.instance()));
    let identity = identity();
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace,
        instance = own_objects.instance,
        identity,
        "starting"
    );
    for (flag, why) in settings.obsolete.given() {
        tracing::info!("{flag} is accepted and not needed: {why}");
    }
    let mut probes = http::serve(&settings.process, metrics).await?;
    let mut controller = Controller::new(own_objects.clone(), &settings, given, &identity);

    let (changes, elections) = mpsc::unbounded_channel();
    let (stop_electing, stopped) = oneshot::channel();
    let elector = if settings.reloads.dry_run {
        tracing::info!("dry run: nothing is written, and what has changed before now is taken as delivered");
        controller.driver.engine.lead(Ledger::empty(Key::new(&Key::random_bytes())), None, Timestamp::now());
        None
    } else {
        Some(tokio::spawn(Elector::new(own_objects, identity, settings.process.lease_duration).run(changes, stopped)))
    };
    let outcome = controller.work(elections, &mut probes, told_to_stop).await;
    controller.stop().await;
    drop(stop_electing);
    if let Some(elector) = elector {
        elector.await?;
    }
    outcome.inspect(|()| tracing::info!("stopped"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// This replica's name, in the Lease and in Events.
fn identity() -> String {
    let host = variable("HOSTNAME").unwrap_or("replica".into());
    variable("POD_NAME").unwrap_or_else(|| format!("{host}-{:08x}", fastrand::u32(..)))
}

impl Controller {
    fn new(own_objects: Arc<OwnObjects>, settings: &Arc<Settings>, given: &SettingsText, identity: &str) -> Self {
        let mut files = Files::new(settings);
        let (catalog, policies) = files.reread(&own_objects.api.metrics);
        let mut driver =
            Driver::new(own_objects.clone(), settings.clone(), catalog.unwrap_or_default(), identity.into());
        driver.engine.set_policies(policies.unwrap_or_default());
        Self { own_objects, driver, files, given: given.clone(), term: None, election: None, opening: JoinSet::new() }
    }

    /// The main loop. It ends when told to, or when the ledger proves to be a later version's.
    async fn work(
        &mut self,
        mut elections: mpsc::UnboundedReceiver<Election>,
        probes: &mut mpsc::Receiver<Probe>,
        mut told_to_stop: impl Future<Output = ()> + Unpin,
    ) -> Result<()> {
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.driver.step();
            if let Some(term) = &mut self.term
                && self.driver.requests.is_calm()
            {
                term.reports.write_backlog(&self.driver.engine);
            }
            tokio::select! {
                () = self.driver.wait() => {}
                Some(()) = OptionFuture::from(self.term.as_mut().map(|term| term.reports.wait())) => {}
                Some(election) = elections.recv() => self.elected(election),
                Some(opened) = self.opening.join_next() => match opened? {
                    Ok((ledger, last_led)) => self.lead(ledger, last_led),
                    Err(error) => break Err(error.into()),
                },
                Some(probe) = probes.recv() => self.answer(probe),
                _ = tick.tick() => self.tick(),
                () = &mut told_to_stop => break Ok(()),
            }
        }
    }

    fn elected(&mut self, election: Election) {
        self.election = Some(election);
        self.driver.engine.stand_by();
        self.driver.requests.cancel();
        self.term = None;
        self.opening = JoinSet::new();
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
        log_damage(&self.own_objects, &ledger, last_led);
        self.driver.engine.lead(ledger, last_led, Timestamp::now());
        self.term = Some(Term::start(self.own_objects.clone(), &self.driver, &self.given, self.files.problems()));
    }

    fn tick(&mut self) {
        let (catalog, policies) = self.files.reread(&self.own_objects.api.metrics);
        if let Some(policies) = policies {
            self.driver.engine.set_policies(policies);
        }
        if let Some(catalog) = catalog {
            self.driver.engine.set_catalog(catalog);
        }
        if let Some(term) = &mut self.term {
            term.tick(&mut self.driver.engine, self.files.problems());
        }
    }

    fn answer(&self, probe: Probe) {
        let (engine, metrics) = (&self.driver.engine, &self.own_objects.api.metrics);
        if probe.kind == ProbeKind::Metrics {
            gauges::update(metrics, engine, Timestamp::now());
            metrics.leader.set(self.election.is_some_and(Election::is_won).into());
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
            while let stores = driver.engine.last_stores(Timestamp::now())
                && !stores.is_empty()
            {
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

fn log_damage(own_objects: &OwnObjects, ledger: &Ledger, last_led: Option<Timestamp>) {
    let is_first_start = last_led.is_none() && ledger.stored().next().is_none();
    let afresh = "recording its workloads afresh, which restarts nothing";
    for (damage, what) in [
        (Damage::Missing, format!("is missing; {afresh}")),
        (Damage::Corrupt, format!("is corrupt; {afresh}")),
        (Damage::Entries, format!("has entries that cannot be read; {afresh}")),
        (Damage::OtherKey, format!("is made with another key; {afresh}, and going on with their waiting changes")),
    ] {
        let parts = ledger.damage().iter().filter(|(_, its)| *its == damage);
        let shards = listed(parts.map(|(part, _)| own_objects.name_of(*part)));
        if shards.is_empty() {
            continue;
        }
        if damage == Damage::Missing && is_first_start {
            tracing::info!("there is no stored state yet; recording the workloads, which restarts nothing");
        } else {
            tracing::warn!("our state in ConfigMap {shards} {what}");
        }
    }
}
