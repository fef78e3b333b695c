//! `--listen`: metrics, health and readiness over HTTP.

use std::net::SocketAddr;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use handoff_journal::Connection;
use serde_json::{Value, json};

use crate::serve::Vitals;
use crate::{Exit, Result};

pub async fn listen(address: SocketAddr, vitals: Vec<Vitals>) -> Result<()> {
    let unusable = |error| Exit::Failed(format!("cannot listen on {address}: {error}"));
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .map_err(unusable)?;
    tracing::info!(
        "listening on http://{}",
        listener.local_addr().map_err(unusable)?
    );
    // A restart mends no outage elsewhere, so being able to answer is all that health means.
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready));
    let routes = routes.route("/metrics", get(metrics));
    tokio::spawn(axum::serve(listener, routes.with_state(vitals)).into_future());
    Ok(())
}

async fn metrics() -> impl IntoResponse {
    let text = crate::export::exposition()
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

/// Ready means connected to an open journal. An edge that stands by is ready too.
async fn ready(State(vitals): State<Vec<Vitals>>) -> (StatusCode, Json<Value>) {
    let ready = vitals.iter().all(|service| {
        service
            .connection
            .get()
            .is_some_and(Connection::is_connected)
    });
    let problems: Vec<_> = vitals
        .iter()
        .flat_map(|service| service.health.problems())
        .collect();
    let status = if ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, Json(json!({"ready": ready, "problems": problems})))
}
