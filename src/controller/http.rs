//! `/metrics`, `/live` and `/readyz`. Each asks the main loop, so an answer also proves that the loop runs.

use std::{net::Ipv4Addr, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use super::metrics_access::{has_token, without_names};
use crate::{api::metrics::Metrics, config::settings::Process};

pub struct Probe {
    pub kind: ProbeKind,
    pub is_ready: oneshot::Sender<bool>,
}

#[derive(PartialEq)]
pub enum ProbeKind {
    Health,
    /// The gauges are to be brought up to date first.
    Metrics,
}

#[derive(Clone)]
struct Server {
    probes: mpsc::Sender<Probe>,
    metrics: Arc<Metrics>,
    token_file: Option<Arc<Path>>,
}

pub async fn serve(process: &Process, metrics: Arc<Metrics>) -> Result<mpsc::Receiver<Probe>> {
    let (address, token_file) = (process.metrics_addr, process.metrics_token_file.as_deref().map(Into::into));
    let listener = match TcpListener::bind(address).await {
        // A node may have no IPv6.
        Err(_) if address.ip().is_unspecified() => TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await,
        other => other,
    };
    let listener =
        listener.map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another --metrics-addr"))?;
    tracing::info!("serving /metrics, /live and /readyz on {}", listener.local_addr()?);
    let (probes, inbox) = mpsc::channel(16);
    let routes = Router::new().route("/metrics", get(scrape)).route("/live", get(live)).route("/readyz", get(ready));
    tokio::spawn(axum::serve(listener, routes.with_state(Server { probes, metrics, token_file })).into_future());
    Ok(inbox)
}

impl Server {
    async fn ask(&self, kind: ProbeKind) -> Result<bool, StatusCode> {
        let (is_ready, answer) = oneshot::channel();
        self.probes.send(Probe { kind, is_ready }).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        answer.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    }
}

async fn scrape(State(server): State<Server>, headers: HeaderMap) -> Result<impl IntoResponse, StatusCode> {
    server.ask(ProbeKind::Metrics).await?;
    let may_learn_names = server.token_file.is_none_or(|file| has_token(&headers, &file));
    let metrics = server.metrics.encode();
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        if may_learn_names { metrics } else { without_names(&metrics) },
    ))
}

async fn live(State(server): State<Server>) -> Result<&'static str, StatusCode> {
    server.ask(ProbeKind::Health).await.map(|_| "alive")
}

async fn ready(State(server): State<Server>) -> Result<(StatusCode, &'static str), StatusCode> {
    if server.ask(ProbeKind::Health).await? {
        return Ok((StatusCode::OK, "ready"));
    }
    Ok((
        StatusCode::SERVICE_UNAVAILABLE,
        "not ready: a watch has not listed, or the controller's state is not stored; see the log",
    ))
}
