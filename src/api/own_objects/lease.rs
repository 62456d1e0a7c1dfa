//! Leader election. Every update is conditional, and expiry is measured on the local monotonic clock alone.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::header;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{api::GetParams, core::Request};
use tokio::sync::{mpsc, oneshot};

use super::{Installation, OwnObjects};
use crate::{
    api::{Api, Error, decode, discovery::collection, encode, error::Tolerate, lock, post_params},
    model::later,
};

/// Whether some replica of an installation leads, as others see it. The later variants are the better news.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leader {
    Stopped,
    /// The Lease may not be read.
    Hidden,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Election {
    /// This replica leads. The date is the API server's, of when a leader last ran.
    Won(Option<Timestamp>),
    Standby,
}

impl Election {
    pub fn is_won(self) -> bool {
        self != Self::Standby
    }
}

pub struct Elector {
    own_objects: Arc<OwnObjects>,
    identity: String,
    duration: Duration,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Lease, Instant)>,
    announced: Option<Election>,
    has_warned: bool,
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

/// `renewTime` is on its holder's clock, which must not be compared with the dates of objects.
fn written(lease: &Lease) -> Option<Timestamp> {
    let dates = lease.metadata.managed_fields.iter().flatten().filter_map(|manager| Some(manager.time.as_ref()?.0));
    dates.max().or(lease.metadata.creation_timestamp.as_ref().map(|created| created.0))
}

fn stated_duration(lease: &Lease) -> Option<Duration> {
    Some(Duration::from_secs(lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok()?))
}

fn leases(namespace: &str) -> Request {
    collection("coordination.k8s.io/v1", namespace, "leases")
}

impl Api {
    /// The Lease's age is taken by the API server's dates, since the asker's clock may be anywhere.
    pub async fn leader(&self, of: &Installation) -> Result<Leader, Error> {
        let request = leases(&of.namespace).get(&of.instance, &GetParams::default());
        let answer = match self.send_within(request, self.timeout).await {
            Err(error) if error.code() == Some(403) => return Ok(Leader::Hidden),
            Err(error) if error.code() == Some(404) => return Ok(Leader::Stopped),
            answer => answer?,
        };
        let date = answer.headers().get(header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let lease: Lease = decode(answer.body())?;
        let Some((written, duration)) = written(&lease).zip(stated_duration(&lease)) else {
            return Ok(Leader::Stopped);
        };
        // A leader stops writing after two thirds of the duration. Both dates are cut to whole seconds.
        let lapses = later(written, duration * 2 / 3 + Duration::from_secs(1));
        let is_running = !holder(&lease).is_empty() && date.unwrap_or_else(Timestamp::now) <= lapses;
        Ok(if is_running { Leader::Running } else { Leader::Stopped })
    }
}

impl Elector {
    pub fn new(own_objects: Arc<OwnObjects>, identity: String, duration: Duration) -> Self {
        Self { own_objects, identity, duration, seen: None, announced: None, has_warned: false }
    }

    /// Sends each change of leadership, until told to stop; then releases the Lease.
    pub async fn run(mut self, changes: mpsc::UnboundedSender<Election>, mut stop: oneshot::Receiver<()>) {
        loop {
            let round = async {
                let started = Instant::now();
                if let Some(election) = self.round().await
                    && self.announced.is_none_or(|announced| announced.is_won() != election.is_won())
                {
                    self.announced = Some(election);
                    let _ = changes.send(election);
                }
                tokio::time::sleep((self.duration * 2 / 15).saturating_sub(started.elapsed())).await;
            };
            tokio::select! {
                () = round => {}
                _ = &mut stop => return self.release().await,
            }
        }
    }

    /// `None` when a failure leaves things as they were.
    async fn round(&mut self) -> Option<Election> {
        // A term that has lapsed ends, even if this round would win the Lease back.
        if !self.own_objects.api.is_leading() && lock(&self.own_objects.api.leading_until).take().is_some() {
            tracing::warn!("cannot renew the Lease in time; writing nothing until it is held again");
            return Some(Election::Standby);
        }
        let started = Instant::now();
        match self.try_to_hold().await {
            Ok(election) => {
                // The last third is the margin for clocks that run at different speeds, and for requests in flight.
                *lock(&self.own_objects.api.leading_until) = election.is_won().then(|| started + self.duration * 2 / 3);
                self.has_warned = false;
                Some(election)
            }
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let OwnObjects { namespace, instance, .. } = &*self.own_objects;
                    let remedy = if error.code() == Some(404) {
                        "; create that namespace, or set --state-namespace"
                    } else {
                        ""
                    };
                    tracing::warn!(
                        "cannot hold the Lease {namespace}/{instance}, and will keep trying: {error}{remedy}"
                    );
                }
                tokio::time::sleep(error.retry_after().min(self.duration / 5)).await;
                None
            }
        }
    }

    fn deadline(&self) -> Duration {
        self.own_objects.api.timeout.min(self.duration / 5).max(Duration::from_secs(1))
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        let OwnObjects { api, namespace, instance, .. } = &*self.own_objects;
        let request = leases(namespace).get(instance, &GetParams::default());
        let answer = api.send_within(request, self.deadline()).await.unless(&[404])?;
        answer.map(|answer| decode(answer.body())).transpose()
    }

    async fn try_to_hold(&mut self) -> Result<Election, Error> {
        if self.own_objects.api.is_leading() && self.update(&self.identity.clone()).await.unless(&[404, 409])?.is_some()
        {
            return Ok(Election::Won(None));
        }
        let found = self.read().await?;
        // The Lease is written all the time, so a restore shows in it even if the cluster has since caught up.
        let version = |lease: &Lease| lease.metadata.resource_version.clone().unwrap_or_default();
        if let Some(((seen, _), found)) = self.seen.as_ref().zip(found.as_ref()) {
            self.own_objects.api.notice_rewind(&version(seen), &version(found));
        }
        let last_led = found.as_ref().and_then(written);
        let since = match (&self.seen, &found) {
            (Some((seen, since)), Some(found)) if seen.spec == found.spec => *since,
            _ => Instant::now(),
        };
        self.seen = found.map(|lease| (lease, since));
        let is_taken = self.seen.as_ref().is_some_and(|(lease, since)| {
            !["", &self.identity].contains(&holder(lease))
                && since.elapsed() < stated_duration(lease).unwrap_or(self.duration)
        });
        if is_taken || self.update(&self.identity.clone()).await.unless(&[409])?.is_none() {
            return Ok(Election::Standby);
        }
        Ok(Election::Won(last_led))
    }

    /// Fails with 409 unless the Lease is as we last saw it.
    async fn update(&mut self, new_holder: &str) -> Result<(), Error> {
        let OwnObjects { api, namespace, instance, .. } = &*self.own_objects;
        let now = Some(MicroTime(Timestamp::now()));
        let old = self.seen.as_ref().map(|(lease, _)| lease);
        let is_same = old.is_some_and(|old| holder(old) == new_holder);
        let is_handover = !is_same && !new_holder.is_empty();
        let seconds = i32::try_from(self.duration.as_millis().div_ceil(1000)).unwrap_or(i32::MAX);
        let spec = old.and_then(|old| old.spec.clone()).unwrap_or_default();
        let lease = Lease {
            metadata: old.map_or_else(|| self.own_objects.metadata(instance, "lease"), |old| old.metadata.clone()),
            spec: Some(LeaseSpec {
                holder_identity: Some(new_holder.into()),
                lease_duration_seconds: Some(seconds),
                acquire_time: if is_same { spec.acquire_time.clone() } else { now.clone() },
                lease_transitions: Some(
                    spec.lease_transitions.map_or(0, |count| count.saturating_add(is_handover.into())),
                ),
                renew_time: now,
                ..spec
            }),
        };
        let request = match old {
            Some(_) => leases(namespace).replace(instance, &post_params(), encode(&lease)),
            None => leases(namespace).create(&post_params(), encode(&lease)),
        };
        self.seen = Some((decode(api.send_within(request, self.deadline()).await?.body())?, Instant::now()));
        Ok(())
    }

    /// Gives up the Lease. It is read once more first, since stopping may have cut a renewal short.
    async fn release(&mut self) {
        if lock(&self.own_objects.api.leading_until).take().is_none() {
            return;
        }
        let released = async {
            let Some(lease) = self.read().await?.filter(|lease| holder(lease) == self.identity) else {
                return Ok(());
            };
            self.seen = Some((lease, Instant::now()));
            self.update("").await
        };
        if let Err(error) = released.await {
            tracing::warn!("cannot release the Lease, so a standby waits for it to expire: {error}");
        }
    }
}
