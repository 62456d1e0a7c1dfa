//! One kind's list and watch, kept going through every failure.

mod crds;
mod pods;
mod stream;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::{api::ListParams, core::Request};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

pub use self::crds::CrdChanges;
use self::stream::{StreamEvent, WatchStream, is_cut_short};
use super::{
    Api, Detail, Error, decode,
    discovery::{collection, may_be_custom},
    error::Tolerate,
    list::Listing,
    metrics::{labels, watch_labels},
};
use crate::{
    index::{Headed, WatchEvent, WatchFailure, WatchId, namespace_kind},
    model::back_off,
};

const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// The longest wait before an optional watch is tried again, since its refusal may be intended.
const LONGEST_OPTIONAL_WAIT: Duration = Duration::from_secs(300);
/// How often a Namespace is read that may not be watched. It may carry a hold, which has to act before the delay ends.
const POLL_NAMESPACE: Duration = Duration::from_secs(1);

type Read<T> = Box<dyn Fn(&[u8], Timestamp) -> serde_json::Result<T> + Send + Sync>;

pub struct Watch<T> {
    pub id: WatchId,
    /// The API version that a mapping names.
    pub pinned_version: Option<String>,
    pub detail: Detail,
    /// A source's first list comes from the server's cache. That is far cheaper, and harmless where it lags, since
    /// data is read apart.
    pub is_source: bool,
    /// A refusal is expected in some installations.
    pub optional: bool,
    /// The kind is an owner or workload that a mapping knows, so even an expected refusal is worth a warning.
    pub is_mapped: bool,
    pub read: Read<T>,
    /// Sent with each event, to tell this watch from one that it replaced.
    pub serial: u64,
    pub events: mpsc::Sender<(u64, WatchEvent<T>)>,
}

#[derive(Default)]
struct WatchProgress {
    resume_from: Option<String>,
    has_listed: bool,
    /// The last watch ended before its time, as every watch does when the API server stops.
    was_cut_short: bool,
    /// No version has expired, and no CRD gone, since the last list.
    may_expire: bool,
    /// Resource versions have gone backwards since the last list.
    has_rewound: bool,
    failures: u32,
    /// The failure that was last logged, while it lasts.
    logged: Option<FailureKind>,
}

#[derive(Clone, Copy, PartialEq)]
enum FailureKind {
    Forbidden,
    Other,
}

impl<T: Send> Watch<T> {
    pub async fn run(self, api: Arc<Api>, mut crd_changes: CrdChanges) {
        let mut progress = WatchProgress::default();
        api.metrics.watch_restarts.get_or_create(&watch_labels(&self.id)).inc_by(0);
        let is_custom = may_be_custom(&self.id.kind);
        let mut resource = if is_custom { None } else { api.known(&self.id.kind) };
        // Discovery lags a CRD's arrival, so a kind is looked for a few times after each change.
        let mut looks_left = 0;
        let mut rewinds = api.rewinds.subscribe();
        loop {
            let seen = crd_changes.count(&self.id.kind);
            // The API server ends a kind's watches when its CRD changes, and the storage version may have too.
            if is_custom
                && progress.was_cut_short
                && let Some(watched) = &resource
                && let Ok(now) = api.rediscover(&self.id.kind).await
                && now.api_version != watched.api_version
            {
                resource = Some(now);
                progress.resume_from = None;
            }
            let result = match &resource {
                Some(resource) => {
                    let request = resource.within(self.id.namespace.as_deref().unwrap_or_default());
                    tokio::select! {
                        biased;
                        Ok(()) = rewinds.changed() => {
                            (progress.resume_from, progress.has_rewound) = (None, true);
                            Ok(())
                        }
                        result = self.follow(&api, request, &mut progress) => result,
                    }
                }
                None => api.discover(&self.id.kind, self.pinned_version.as_deref()).await.map(|found| resource = found),
            };
            match result {
                Ok(()) if resource.is_some() => {}
                Ok(()) => {
                    (progress.resume_from, progress.logged, progress.failures) = (None, None, 0);
                    self.send(WatchEvent::Absent).await;
                    if looks_left == 0 {
                        looks_left = if crd_changes.changed(&self.id.kind, seen).await { 4 } else { 1 };
                    }
                    tokio::time::sleep(back_off(5 - looks_left, LONGEST_WAIT)).await;
                    looks_left -= 1;
                }
                Err(error) => {
                    if error.code() == Some(404) {
                        resource = None;
                    }
                    self.fail(&api, &error, &mut progress).await;
                }
            }
        }
    }

    async fn send(&self, event: WatchEvent<T>) {
        // The receiver goes only when this task is about to be dropped too.
        let _ = self.events.send((self.serial, event)).await;
    }

    async fn fail(&self, api: &Api, error: &Error, progress: &mut WatchProgress) {
        let forbidden = error.code() == Some(403);
        api.metrics.watch_restarts.get_or_create(&watch_labels(&self.id)).inc();
        progress.failures += 1;
        // An expired version or a removed CRD is ordinary, the first time.
        if !(matches!(error.code(), Some(404 | 410)) && std::mem::take(&mut progress.may_expire)) {
            let kind = if forbidden { FailureKind::Forbidden } else { FailureKind::Other };
            match progress.logged.replace(kind) {
                Some(logged) if logged == kind => {}
                _ if forbidden && self.optional && self.is_mapped => {
                    tracing::warn!("going without {}, so its workloads are patched directly: {error}", self.id);
                }
                _ if forbidden && self.optional => tracing::info!("going without {}: {error}", self.id),
                _ => tracing::warn!("cannot watch {}, and will keep trying: {error}", self.id),
            }
            self.send(WatchEvent::Failed(WatchFailure { forbidden, message: error.to_string() })).await;
        }
        let wait = if forbidden && self.optional {
            back_off(progress.failures + 4, LONGEST_OPTIONAL_WAIT)
        } else {
            back_off(progress.failures, LONGEST_WAIT)
        };
        tokio::time::sleep(wait.mul_f64(0.5 + fastrand::f64() / 2.0).max(error.retry_after())).await;
    }

    /// Follows one Namespace. A Role covers it only where the path names it, so no list and no field selector will do.
    async fn follow_namespace(
        &self,
        api: &Api,
        all: &Request,
        name: &str,
        progress: &mut WatchProgress,
    ) -> Result<(), Error> {
        if progress.resume_from.is_none() {
            // The Namespace's own version may be too old to watch from, and with none an older etcd fails the watch.
            // Any list has a recent one.
            let any_list = collection("apps/v1", name, "replicasets");
            let version = current_version(api, &any_list).await.unwrap_or_default();
            let found = api.get_json(all, name).await?;
            self.send(WatchEvent::Listing).await;
            if let Some(item) = found.as_ref().and_then(|json| self.decode(json)) {
                self.send(WatchEvent::Applied(item)).await;
            }
            self.send(WatchEvent::Listed).await;
            (progress.resume_from, progress.logged, progress.failures) = (Some(version), None, 0);
        }
        let result = self.stream(api, &Request::new(format!("/api/v1/watch/namespaces/{name}")), progress).await;
        if result.is_err() {
            progress.resume_from = None;
        }
        tokio::time::sleep(POLL_NAMESPACE).await;
        result.unless(&[403, 404, 410]).map(drop)
    }

    /// Lists if it must, then watches until the server ends that.
    async fn follow(&self, api: &Api, request: Request, progress: &mut WatchProgress) -> Result<(), Error> {
        if let Some(name) = self.id.namespace.as_ref()
            && self.id.kind == namespace_kind()
        {
            return self.follow_namespace(api, &request, name, progress).await;
        }
        // A kind that is not built in may come from a server with versions of its own.
        if progress.was_cut_short
            && !may_be_custom(&self.id.kind)
            && let Some(version) = &progress.resume_from
            && api.notice_rewind(version, &current_version(api, &request).await?)
        {
            return Ok(());
        }
        if progress.resume_from.is_none() {
            let may_lag = self.is_source && !progress.has_listed;
            let params = if may_lag { ListParams::default().match_any() } else { ListParams::default() };
            progress.resume_from = Some(self.list(api, request.clone(), params).await?);
            (progress.has_listed, progress.may_expire) = (true, true);
            if std::mem::take(&mut progress.has_rewound) && self.is_source {
                self.send(WatchEvent::Rewound).await;
            }
        }
        let started = Instant::now();
        let result = self.stream(api, &request, progress).await;
        progress.was_cut_short = result.is_err() || is_cut_short(started);
        if result.as_ref().is_err_and(|error| matches!(error.code(), Some(404 | 410 | 504))) {
            progress.resume_from = None;
        }
        if started.elapsed() > Duration::from_secs(1) && !matches!(result, Err(Error::Timeout(_))) {
            progress.failures = 0;
        } else if result.is_ok() {
            // A server that is shutting down ends every watch at once.
            progress.failures += 1;
            tokio::time::sleep(back_off(progress.failures, LONGEST_WAIT)).await;
        }
        result
    }

    /// Gives the resource version to watch from.
    async fn list(&self, api: &Api, request: Request, params: ListParams) -> Result<String, Error> {
        self.send(WatchEvent::Listing).await;
        let mut listing = Listing::new(api, request, params, self.detail);
        while let Some(json) = listing.next().await? {
            if let Some(item) = self.decode(json) {
                self.send(WatchEvent::Applied(item)).await;
            }
        }
        self.send(WatchEvent::Listed).await;
        Ok(listing.resource_version.unwrap_or_default())
    }

    fn decode(&self, json: &[u8]) -> Option<T> {
        let item = (self.read)(json, Timestamp::now()).ok();
        if item.is_none() {
            let metadata = decode::<Headed>(json).unwrap_or_default().metadata;
            tracing::warn!(
                "skipping {} {:?} in {:?}, which cannot be decoded",
                self.id.kind,
                metadata.name,
                metadata.namespace
            );
        }
        item
    }

    async fn stream(&self, api: &Api, request: &Request, progress: &mut WatchProgress) -> Result<(), Error> {
        let from = progress.resume_from.as_deref().unwrap_or_default();
        let mut stream = WatchStream::open(api, request, from, self.detail).await?;
        if progress.logged.take().is_some() {
            tracing::info!("watching {} again", self.id);
            self.send(WatchEvent::Resumed).await;
        }
        while let Some(line) = stream.next().await? {
            self.event(api, &line, progress).await?;
        }
        Ok(())
    }

    async fn event(&self, api: &Api, line: &[u8], progress: &mut WatchProgress) -> Result<(), Error> {
        // Only a list can make up for an event that was not understood.
        let resume_from = progress.resume_from.take();
        let event = StreamEvent::<&RawValue>::parse(line)?;
        let json = event.object.get().as_bytes();
        progress.resume_from = resource_version(json).unwrap_or_default().or(resume_from);
        let (name, wrap): (&str, fn(T) -> WatchEvent<T>) = match event.r#type {
            "ADDED" => ("add", WatchEvent::Applied),
            "MODIFIED" => ("update", WatchEvent::Applied),
            "DELETED" => ("delete", WatchEvent::Deleted),
            _ => return Ok(()),
        };
        if self.is_source
            && let Some(resource) = api.known(&self.id.kind)
        {
            api.metrics
                .reloader
                .events
                .get_or_create(&labels([("event_type", name), ("resource_type", &resource.plural)]))
                .inc();
        }
        if let Some(item) = self.decode(json) {
            self.send(wrap(item)).await;
        }
        Ok(())
    }
}

async fn current_version(api: &Api, request: &Request) -> Result<String, Error> {
    let body = api.read(request.list_metadata(&ListParams::default().limit(1))).await?;
    Ok(resource_version(&body)?.unwrap_or_default())
}

/// That of a list or of an object.
fn resource_version(json: &[u8]) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        metadata: kube::core::ListMeta,
    }
    Ok(decode::<Versioned>(json)?.metadata.resource_version)
}
