//! A loopback proxy between a controller and the API server, which fails the requests that a scenario picks.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use jiff::fmt::rfc2822::DateTimePrinter;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::broadcast;

use crate::api::{Api, Task, runtime};
use crate::cluster::Cluster;
use crate::objects::Edit;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// 429, with this many seconds in `Retry-After`.
    Throttle(u32),
    /// 500.
    ServerError,
    /// The connection is closed before the server hears of the request.
    Reset,
    /// The server carries the request out, and the connection is closed in place of the answer.
    LostAnswer,
    /// No answer, ever.
    Hang,
    /// The server hears of the request this much later.
    Delay(Duration),
    /// For a watch: its resource version is too old, so the client must list again.
    Expired,
}

/// What a rule sees of a request.
pub struct Call<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub watch: bool,
    /// It asks for an answer without spec or data.
    pub metadata_only: bool,
}

impl Call<'_> {
    pub fn patches(&self, plural: &str) -> bool {
        self.method == "PATCH" && self.path.contains(&format!("/{plural}/"))
    }

    pub fn watches(&self, plural: &str) -> bool {
        self.watch && self.path.ends_with(plural)
    }
}

/// What befalls an open watch.
#[derive(Clone, Copy)]
pub enum Interruption {
    Reset,
    /// It stays open and never delivers anything again, as behind a load balancer that has forgotten it.
    Silence,
}

/// The bytes in the bodies of requests, and of their answers. A watch counts as its events arrive.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub sent: usize,
    pub received: usize,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

struct Relay {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    injected: Mutex<Vec<Fault>>,
    /// By path.
    traffic: Arc<Mutex<HashMap<String, Traffic>>>,
    clock_ahead: Mutex<SignedDuration>,
    interruptions: broadcast::Sender<(String, Interruption)>,
}

/// It has no credentials of its own: each request keeps its caller's.
pub struct Proxy {
    pub url: String,
    relay: Arc<Relay>,
    _listener: Task,
}

impl Proxy {
    pub fn start(cluster: &Cluster) -> Self {
        let anonymous =
            cluster.kubeconfig_for(&cluster.url(), "", "default").with(json!({"users": [{"name": "e2e", "user": {}}]}));
        let relay = Arc::new(Relay {
            upstream: Api::new(&anonymous, "operator-reloader").client(),
            rule: Mutex::new(Box::new(|_| None)),
            injected: Mutex::default(),
            traffic: Arc::default(),
            clock_ahead: Mutex::default(),
            interruptions: broadcast::channel(64).0,
        });
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("the proxy's address"));
        Self { url, relay: relay.clone(), _listener: Task::spawn(serve(listener, relay)) }
    }

    /// Replaces the rule, and forgets what the last one injected.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.relay.rule.lock().unwrap() = Box::new(rule);
        self.relay.injected.lock().unwrap().clear();
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    pub fn injected(&self) -> Vec<Fault> {
        self.relay.injected.lock().unwrap().clone()
    }

    /// The traffic of each path since the last call.
    pub fn take_traffic(&self) -> HashMap<String, Traffic> {
        std::mem::take(&mut self.relay.traffic.lock().unwrap())
    }

    /// Sets the clock behind its `Date` headers ahead, or back.
    pub fn skew_clock(&self, seconds: i64) {
        *self.relay.clock_ahead.lock().unwrap() = SignedDuration::from_secs(seconds);
    }

    /// Interrupts the open watches of `plural`, or all of them if it is empty.
    pub fn interrupt(&self, plural: &str, how: Interruption) {
        let _ = self.relay.interruptions.send((plural.into(), how));
    }
}

async fn serve(listener: TcpListener, relay: Arc<Relay>) {
    while let Ok((socket, _)) = listener.accept().await {
        let _ = socket.set_nodelay(true);
        let relay = relay.clone();
        let service = hyper::service::service_fn(move |request| relay.clone().answer(request));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

impl Relay {
    /// An error makes hyper close the connection.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let path = request.uri().path().to_owned();
        let watch =
            request.uri().query().is_some_and(|query| query.contains("watch=true") || query.contains("watch=1"));
        let interruptions = self.interruptions.subscribe();
        let accepted = request.headers().get("accept").and_then(|value| value.to_str().ok()).unwrap_or_default();
        let metadata_only = accepted.contains("as=PartialObjectMetadata");
        let fault =
            self.rule.lock().unwrap()(&Call { method: request.method().as_str(), path: &path, watch, metadata_only });
        self.injected.lock().unwrap().extend(fault);
        let status = |code: u16, reason: &str| json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected"});
        let response = Response::builder().header("content-type", "application/json");
        if let Some(Fault::Delay(delay)) = fault {
            tokio::time::sleep(delay).await;
        }
        let (response, body) = match fault {
            None | Some(Fault::Delay(_)) if watch => {
                return Ok(self.forward(request).await?.map(|body| interruptible(body, path, interruptions)));
            }
            None | Some(Fault::Delay(_)) => return self.forward(request).await,
            Some(Fault::Hang) => return std::future::pending().await,
            Some(Fault::Reset) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::LostAnswer) => {
                return self.forward(request).await.and(Err(io::ErrorKind::ConnectionReset.into()));
            }
            Some(Fault::Throttle(seconds)) => {
                (response.status(429).header("retry-after", seconds), status(429, "TooManyRequests"))
            }
            Some(Fault::ServerError) => (response.status(500), status(500, "InternalError")),
            Some(Fault::Expired) => (response, json!({"type": "ERROR", "object": status(410, "Expired")})),
        };
        response.body(format!("{body}\n").into()).map_err(io::Error::other)
    }

    async fn forward(&self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let (path, traffic) = (head.uri.path().to_owned(), self.traffic.clone());
        traffic.lock().unwrap().entry(path.clone()).or_default().sent += body.len();
        let mut response =
            self.upstream.send(Request::from_parts(head, body.into())).await.map_err(io::Error::other)?;
        let now = Timestamp::now() + *self.clock_ahead.lock().unwrap();
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now).map_err(io::Error::other)?;
        response.headers_mut().insert(http::header::DATE, date.parse().map_err(io::Error::other)?);
        let count = move |frame: Frame<Bytes>| {
            traffic.lock().unwrap().entry(path.clone()).or_default().received += frame.data_ref().map_or(0, Bytes::len);
            frame
        };
        Ok(response.map(|body| Body::new(body.map_frame(count))))
    }
}

fn interruptible(body: Body, path: String, interruptions: broadcast::Receiver<(String, Interruption)>) -> Body {
    let open = (body.into_data_stream(), path, interruptions);
    Body::from_stream(stream::unfold(open, async |(mut chunks, path, mut interruptions)| {
        let chunk = loop {
            tokio::select! {
                biased;
                Ok((plural, how)) = interruptions.recv() => match how {
                    _ if !path.ends_with(&plural) => {}
                    Interruption::Reset => break Err(axum::Error::new("injected reset")),
                    Interruption::Silence => std::future::pending().await,
                },
                chunk = chunks.next() => break chunk?,
            }
        };
        Some((chunk, (chunks, path, interruptions)))
    }))
}
