//! `handoff-sim receive`: an HTTP target that shows what it is sent, and counts it.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use handoff_sim::Tally;
use serde_json::Value;
use tokio::sync::Mutex;

const LARGEST_BODY: usize = 256 << 20;

/// The envelopes that were answered with 200, in order of arrival.
type Accepted = Arc<Mutex<Vec<Value>>>;

#[tokio::main(flavor = "current_thread")]
pub async fn serve(address: SocketAddr) -> Result<(), Box<dyn Error>> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .map_err(|error| format!("{address}: {error}"))?;
    println!("http://{}", listener.local_addr()?);
    let routes = Router::new()
        .route("/events", post(receive))
        .route("/tally", post(tally));
    let routes = routes
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(Accepted::default());
    Ok(axum::serve(listener, routes).await?)
}

/// Prints an envelope, and accepts it unless it has one of the faults that `refusal` knows.
async fn receive(
    accepted: State<Accepted>,
    Json(event): Json<Value>,
) -> (StatusCode, &'static str) {
    let text = |value: &Value| {
        value
            .as_str()
            .unwrap_or_default()
            .escape_debug()
            .to_string()
    };
    let mut fields = event["fields"].as_object().cloned().unwrap_or_default();
    // Every change has these, so they would hide what is particular to this one.
    fields.retain(|name, _| !name.starts_with("Created") && !name.starts_with("LastModified"));
    let line = format!(
        "{:6} {:18} {}",
        text(&event["changeType"]),
        text(&event["recordId"]),
        Value::from(fields)
    );
    if let Some((status, answer)) = refusal(&event["fields"]) {
        println!("{} {line}", status.as_u16());
        return (status, answer);
    }
    accepted.lock().await.push(event);
    println!("200 {line}");
    (StatusCode::OK, "")
}

/// What a real system might say to some mistakes.
fn refusal(fields: &Value) -> Option<(StatusCode, &'static str)> {
    let text = |name: &str| fields[name].as_str().unwrap_or_default();
    if fields["AnnualRevenue"]
        .as_f64()
        .is_some_and(|revenue| revenue < 0.0)
    {
        Some((
            StatusCode::UNPROCESSABLE_ENTITY,
            "AnnualRevenue cannot be negative",
        ))
    } else if text("Phone").contains(char::is_alphabetic) {
        Some((
            StatusCode::BAD_REQUEST,
            r#"{"field":"Phone","message":"must be a telephone number"}"#,
        ))
    } else if text("BillingCity") == "Atlantis" {
        Some((
            StatusCode::INTERNAL_SERVER_ERROR,
            "no tax region was found for this address",
        ))
    } else {
        None
    }
}

/// Compares the org's history with the envelopes that were accepted.
async fn tally(accepted: State<Accepted>, Json(history): Json<Vec<Value>>) -> String {
    let tally = Tally::new(&history, &accepted.lock().await);
    let counts = [
        ("sent", tally.sent),
        ("delivered", tally.delivered),
        ("lost", tally.lost()),
        ("repeated", tally.repeated.len()),
        ("out of order", tally.out_of_order),
        ("other events", tally.others),
    ];
    counts
        .map(|(name, count)| format!("{name:14}{count}\n"))
        .concat()
}
