//! `--listen`: metrics, health and readiness over HTTP.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use handoff_core::lock;
use handoff_journal::{Connection, Health};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{Exit, Result, export, storage_watch};

/// What `/readyz` can see of an edge or a worker.
#[derive(Clone, Default)]
pub struct Probe {
    pub health: Health,
    connection: Arc<Mutex<Option<Connection>>>,
    is_journal_open: Arc<AtomicBool>,
    has_opened_journal: Arc<AtomicBool>,
}

impl Probe {
    /// The service's latest connection.
    pub fn connection(&self) -> Option<Connection> {
        lock(&self.connection).clone()
    }

    pub fn set_connection(&self, connection: &Connection) {
        *lock(&self.connection) = Some(connection.clone());
    }

    pub fn is_journal_open(&self) -> bool {
        self.is_journal_open.load(Ordering::Relaxed)
    }

    pub fn set_journal_open(&self, is_open: bool) {
        self.is_journal_open.store(is_open, Ordering::Relaxed);
        self.has_opened_journal.fetch_or(is_open, Ordering::Relaxed);
    }

    pub fn has_opened_journal(&self) -> bool {
        self.has_opened_journal.load(Ordering::Relaxed)
    }

    /// Ready means connected to an open journal that takes writes. An edge that stands by is ready
    /// too.
    fn is_ready(&self) -> bool {
        let storage = storage_watch::component();
        self.is_journal_open()
            && self.connection().is_some_and(|it| it.is_connected())
            && self
                .health
                .problems()
                .iter()
                .all(|it| it.component != storage)
    }
}

/// Binds the address, and serves in the background.
pub async fn listen(address: SocketAddr, probes: Vec<Probe>) -> Result<()> {
    let unusable = |error| Exit::Failed(format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(unusable)?;
    let bound = listener.local_addr().map_err(unusable)?;
    tracing::info!("listening on http://{bound}");
    let routes = Router::new()
        // A restart mends no outage elsewhere, so being able to answer is all that health means.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(probes);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn metrics() -> impl IntoResponse {
    let text = export::exposition()
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

async fn ready(State(probes): State<Vec<Probe>>) -> (StatusCode, Json<Value>) {
    let ready = probes.iter().all(Probe::is_ready);
    let problems = Vec::from_iter(probes.iter().flat_map(|probe| probe.health.problems()));
    let status = if ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, Json(json!({"ready": ready, "problems": problems})))
}
