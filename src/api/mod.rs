//! Everything that talks to the API server.
//!
//! kube connects, authenticates and builds the requests. Answers are read here, because kube logs a body that it
//! cannot decode, buffers whole lists, and retries without a deadline.

mod connection;
mod discovery;
mod error;
mod events;
mod list;
pub mod metrics;
mod own_objects;
mod reads;
mod watch;
mod writes;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use http::{Method, Request, Response, header};
use hyper::body::Bytes;
use kube::{
    api::{GetParams, PostParams},
    client::Body,
};
use serde::{Deserialize, de::DeserializeOwned};

pub use self::{
    connection::TlsFailure,
    discovery::ServedKind,
    error::{Error, retry_after},
    own_objects::{
        Election, Elector, Installation, Leader, Medium, OwnObjects, OwnObjectsError, PageId, PageSelector,
        PublishedSettings, StoredPage,
    },
    reads::Right,
    watch::{CrdChanges, Watch},
};
use self::{error::Tolerate, metrics::Metrics};
use crate::{
    index::{MANAGER, WatchRole},
    model::GroupKind,
};

/// Asks for an answer without spec or data.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;

pub struct Api {
    client: kube::Client,
    /// The user name that the client logs in under, if that is a ServiceAccount's.
    pub service_account: Option<String>,
    host: String,
    timeout: Duration,
    actor: Actor,
    pub metrics: Arc<Metrics>,
    resources: Mutex<HashMap<GroupKind, Arc<ServedKind>>>,
    job_lists: writes::JobLists,
    /// Until when the Lease is surely ours.
    leading_until: Mutex<Option<Instant>>,
    /// A message here makes every watch list again.
    rewinds: tokio::sync::watch::Sender<()>,
}

/// How much of each object a list or watch asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Metadata,
    Whole,
}

impl Detail {
    /// As much as the index needs of a kind in this role.
    pub fn needed_for(role: &WatchRole) -> Self {
        if role.is_metadata_only() { Self::Metadata } else { Self::Whole }
    }
}

/// On whose behalf requests are made.
#[derive(Clone, Copy, PartialEq)]
enum Actor {
    /// A replica writes only while it holds the Lease, which keeps the replicas apart.
    Controller,
    /// Someone at the command line.
    Person,
}

impl Actor {
    fn field_manager(self) -> &'static str {
        match self {
            Self::Controller => MANAGER,
            Self::Person => "operator-reloader-restart",
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|_| Error::Undecodable)
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("JSON values and Kubernetes types always serialize")
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

fn metadata_only(request: Built) -> Built {
    request.map(|mut request| {
        request.headers_mut().insert(header::ACCEPT, header::HeaderValue::from_static(METADATA_ONLY));
        request
    })
}

impl Api {
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The head of a successful answer. The caller sets the deadline for its body.
    async fn open(&self, verb: &'static str, request: Built, deadline: Duration) -> Result<Response<Body>, Error> {
        let request = request.map_err(|error| Error::Transport(error.to_string()))?;
        let (method, started) = (request.method().clone(), Instant::now());
        let exchange = async {
            let response = self.client.send(request.map(Body::from)).await.map_err(|error| Error::transport(&error))?;
            if response.status().is_success() {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            Err(Error::from_answer(&head, &body.collect_bytes().await.unwrap_or_default()))
        };
        let result = tokio::time::timeout(deadline, exchange).await.unwrap_or(Err(Error::Timeout(deadline)));
        let code = result.as_ref().map_or_else(Error::code, |response| Some(response.status().as_u16()));
        let code = code.map_or_else(|| "error".into(), |code| code.to_string());
        self.metrics.count_request(verb, method.as_str(), &self.host, &code, started.elapsed());
        result
    }

    /// A whole successful answer.
    async fn send_within(&self, request: Built, deadline: Duration) -> Result<Response<Bytes>, Error> {
        let verb = match request.as_ref().map(Request::method) {
            Ok(&Method::POST) => "create",
            Ok(&Method::PUT) => "update",
            Ok(&Method::PATCH) => "patch",
            Ok(&Method::DELETE) => "delete",
            _ => "get",
        };
        let ends = tokio::time::Instant::now() + deadline;
        let (head, body) = self.open(verb, request, deadline).await?.into_parts();
        let body = tokio::time::timeout_at(ends, body.collect_bytes()).await.map_err(|_| Error::Timeout(deadline))?;
        Ok(Response::from_parts(head, body.map_err(|error| Error::transport(&error))?))
    }

    async fn read(&self, request: Built) -> Result<Bytes, Error> {
        Ok(self.send_within(request, self.timeout).await?.into_body())
    }

    /// `None` for an object that does not exist.
    async fn get_json(&self, objects: &kube::core::Request, name: &str) -> Result<Option<Bytes>, Error> {
        self.read(objects.get(name, &GetParams::default())).await.unless(&[404])
    }

    async fn get<T: DeserializeOwned>(&self, objects: &kube::core::Request, name: &str) -> Result<Option<T>, Error> {
        self.get_json(objects, name).await?.map(|json| decode(&json)).transpose()
    }

    fn is_leading(&self) -> bool {
        lock(&self.leading_until).is_some_and(|until| until > Instant::now())
    }

    /// Every write but the Lease's own goes through here, so a controller starts none without the Lease.
    async fn write(&self, request: Built) -> Result<Bytes, Error> {
        if self.actor == Actor::Controller && !self.is_leading() {
            return Err(Error::NotLeading);
        }
        // An admission webhook may take 30 s to fail open, and the API server gives a write 34 s in all.
        Ok(self.send_within(request, self.timeout * 7 / 2).await?.into_body())
    }

    /// Takes two resource versions of one thing, in the order in which they were seen. Says whether they went
    /// backwards; the server would then accept a watch from where it has yet to get, and stay silent.
    fn notice_rewind(&self, earlier: &str, later: &str) -> bool {
        let went_back = matches!((earlier.parse::<u64>(), later.parse::<u64>()), (Ok(a), Ok(b)) if a > b);
        if went_back {
            tracing::warn!("resource versions went backwards, as after a restore of etcd; listing everything again");
            self.rewinds.send_replace(());
        }
        went_back
    }
}
