//! The REST API, and what all its calls share: authentication, limits and the form of a record.

mod collections;
mod deleted;
mod describe;
mod query;
mod save;
mod select;
mod setup;
mod soql;
mod writes;

use std::collections::VecDeque;

use axum::extract::{self, Request};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, delete, get, patch, post};
use axum::{Json, Router};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::org::{Column, Kind, Row, State};
use crate::{Call, Error, Org, Result};

const MAX_HEAD_BYTES: usize = 16_384;

pub(crate) struct Api {
    used: u64,
    allowed: u64,
    /// What to add to the events that were sent, to get the day's deliveries.
    other_deliveries: i64,
    deliveries_allowed: u64,
    cursors: VecDeque<query::Cursor>,
    queries: Vec<String>,
    held: usize,
    /// How often the held writes have been let go.
    writes_answered: u64,
    deletions_purged_at: Option<Timestamp>,
}

impl Default for Api {
    fn default() -> Self {
        Self {
            used: 0,
            allowed: 5_000_000,
            other_deliveries: 0,
            deliveries_allowed: 5_000_000,
            cursors: VecDeque::new(),
            queries: Vec::new(),
            held: 0,
            writes_answered: 0,
            deletions_purged_at: None,
        }
    }
}

impl Org {
    /// Sets the day's API calls. Each call adds one, and once they are spent every call is refused.
    pub fn set_api_usage(&self, used: u64, allowed: u64) {
        let api = &mut self.lock().api;
        api.used = used;
        api.allowed = allowed;
    }

    /// How many of the day's API calls are used.
    pub fn api_calls(&self) -> u64 {
        self.lock().api.used
    }

    /// Sets the day's event deliveries, as `limits` reports them. Each event that is sent adds one.
    pub fn set_deliveries(&self, used: u64, allowed: u64) {
        let sent = self.events_sent();
        let api = &mut self.lock().api;
        api.other_deliveries = used.wrapping_sub(sent).cast_signed();
        api.deliveries_allowed = allowed;
    }

    /// The SOQL of every query so far.
    pub fn queries(&self) -> Vec<String> {
        self.lock().api.queries.clone()
    }

    /// How many responses have read their rows and are being held, by one of the `hold_` faults.
    pub fn held_responses(&self) -> usize {
        self.lock().api.held
    }

    /// Lets the writes that `hold_writes` is holding answer. Later ones are held in turn.
    pub fn answer_held_writes(&self) {
        self.write(|state| state.api.writes_answered += 1);
    }

    /// Delays a response for as long as `fault` is switched on.
    async fn hold_while(&self, fault: impl Fn(&State) -> bool) {
        struct Held<'a>(&'a Org);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.lock().api.held -= 1;
            }
        }
        if fault(&self.lock()) {
            self.lock().api.held += 1;
            // A guard, since a client that goes away cancels this future.
            let _held = Held(self);
            self.until(|state| !fault(state)).await;
        }
    }
}

/// The parameters in a call's path.
#[derive(Deserialize)]
struct PathParameters {
    version: String,
    #[serde(default)]
    entity: String,
    #[serde(default)]
    locator: String,
    #[serde(default)]
    field: String,
}

pub(crate) fn routes(org: &Org) -> Router<Org> {
    let calls: [(&str, Call, MethodRouter<Org>); 14] = [
        (
            "",
            Call::Resources,
            get(async || Json(json!({"limits": "limits"}))),
        ),
        (
            "sobjects/{entity}/eventSchema",
            Call::EventSchema,
            get(describe::event_schema),
        ),
        (
            "sobjects/{entity}/describe",
            Call::Describe,
            get(describe::describe),
        ),
        (
            "sobjects/{entity}/deleted",
            Call::Deleted,
            get(deleted::deleted),
        ),
        (
            "composite/sobjects/{entity}",
            Call::Retrieve,
            post(collections::retrieve),
        ),
        ("composite/sobjects", Call::Update, patch(writes::update)),
        ("composite/sobjects", Call::Delete, delete(writes::delete)),
        (
            "composite/sobjects/{entity}/{field}",
            Call::Upsert,
            patch(writes::upsert),
        ),
        ("query", Call::Query, get(query::query)),
        ("queryAll", Call::QueryAll, get(query::query_all)),
        ("query/{locator}", Call::QueryMore, get(query::more)),
        ("queryAll/{locator}", Call::QueryMore, get(query::more)),
        ("limits", Call::Limits, get(setup::limits)),
        ("tooling/query", Call::Tooling, get(setup::tooling_query)),
    ];
    let mut router = Router::new();
    for (path, call, handler) in calls {
        let handler =
            handler.route_layer(middleware::from_fn_with_state((org.clone(), call), admit));
        let path = format!("/services/data/{{version}}/{path}");
        router = router.route(&format!("{path}/"), handler.clone());
        router = router.route(&path, handler);
    }
    router.fallback(async |request: Request| Error::not_found(request.uri().path()))
}

/// Salesforce's edge network, which every call passes. It dates replies by the org's clock.
pub(crate) async fn front_door(
    extract::State(org): extract::State<Org>,
    request: Request,
    next: Next,
) -> Response {
    let has_no_route = org.lock().faults.no_route;
    let mut response = match StatusCode::from_u16(420) {
        Ok(status) if has_no_route => (status, "<html>Unknown host</html>").into_response(),
        _ => next.run(request).await,
    };
    let date = org.lock().now().strftime("%a, %d %b %Y %T GMT").to_string();
    if let Ok(date) = date.parse() {
        response.headers_mut().insert(header::DATE, date);
    }
    response
}

async fn admit(
    extract::State((org, call)): extract::State<(Org, Call)>,
    extract::Path(path): extract::Path<PathParameters>,
    request: Request,
    next: Next,
) -> Response {
    org.lock().count(call);
    let uri_bytes = request.uri().to_string().len();
    let header_bytes: usize = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum();
    if uri_bytes > MAX_HEAD_BYTES {
        return StatusCode::URI_TOO_LONG.into_response();
    }
    if uri_bytes + header_bytes > MAX_HEAD_BYTES {
        return StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE.into_response();
    }
    let admitted = org.lock().admit(&path.version, &request);
    let limit_info = match admitted {
        Ok(limit_info) => limit_info.map(|info| [("sforce-limit-info", info)]),
        Err(refusal) => return refusal.into_response(),
    };
    (limit_info, next.run(request).await).into_response()
}

impl State {
    /// Spends an API call, and returns the `Sforce-Limit-Info` to answer with.
    fn admit(&mut self, version: &str, request: &Request) -> Result<Option<String>> {
        let numbers = version
            .strip_prefix('v')
            .and_then(|version| version.split_once('.'));
        let is_version = numbers.is_some_and(|(major, minor)| {
            major.parse::<u8>().is_ok() && minor.parse::<u8>().is_ok()
        });
        if !is_version {
            return Err(Error::not_found(version));
        }
        if self.faults.rest_outage {
            return Err(Error::new(
                "SERVER_UNAVAILABLE",
                "The server is temporarily unavailable.",
            ));
        }
        if !self.sessions.admits(request.headers()) {
            return Err(Error::new(
                "INVALID_SESSION_ID",
                "Session expired or invalid",
            ));
        }
        if self.faults.api_limit || self.api.used >= self.api.allowed {
            return Err(Error::new(
                "REQUEST_LIMIT_EXCEEDED",
                "TotalRequests Limit exceeded.",
            ));
        }
        if self.faults.concurrency_limit {
            let message = "ConcurrentRequests (Concurrent API Requests) Limit exceeded.";
            return Err(Error::new("REQUEST_LIMIT_EXCEEDED", message));
        }
        self.api.used += 1;
        Ok((!self.faults.omit_limit_info)
            .then(|| format!("api-usage={}/{}", self.api.used, self.api.allowed)))
    }
}

fn record_json(version: &str, entity: &str, columns: &[Column], row: &Row) -> Value {
    let url = format!("/services/data/{version}/sobjects/{entity}/{}", row.id);
    let mut record = json!({"attributes": {"type": entity, "url": url}});
    for column in columns {
        record[&column.name] = match row.get(column) {
            Value::String(stored) if column.kind == Kind::DateTime => rest_datetime(&stored).into(),
            value => value,
        };
    }
    record
}

/// REST's offset has no colon, so it is not RFC 3339.
fn rest_datetime(stored: &str) -> String {
    stored.replace('Z', "+0000")
}
