//! The REST API. This file sends requests; its submodules build them and read the replies.

mod deleted;
mod describe;
mod page;
mod query;
mod refusal;
mod retrieve;
mod row;
mod soql;
#[cfg(test)]
pub(crate) mod tests;
mod update;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use moka::future::Cache;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Method};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use deleted::{Deletion, Deletions};
pub use describe::{Describe, Field, FieldType};
pub use page::{Cursor, Page, PageQuery};
pub use retrieve::Current;
pub use row::{Row, Selection};
pub use update::Update;

use crate::auth::Session;
use crate::{Error, ErrorKind, Org, http};
use handoff_core::lock;

const CACHED_DESCRIBES: u64 = 256;
const DESCRIBE_LIFETIME: Duration = Duration::from_mins(15);

pub(crate) struct Rest {
    client: Client,
    root: String,
    /// By org id and lower-cased object name.
    describes: Cache<(String, String), Arc<Describe>>,
    observed: Mutex<Observed>,
}

/// What the headers of the latest replies said.
#[derive(Default)]
struct Observed {
    api_usage: Option<(u64, u64)>,
    server_time: Option<Timestamp>,
}

struct Call<'a> {
    /// For error messages: "query Account".
    what: &'a str,
    method: Method,
    /// Below the API's root, unless it is a link from Salesforce.
    path: &'a str,
    body: Option<&'a Value>,
}

impl Rest {
    pub fn new(client: Client, api_version: &str) -> Self {
        let describes = Cache::builder()
            .max_capacity(CACHED_DESCRIBES)
            .time_to_live(DESCRIBE_LIFETIME)
            .build();
        Self {
            client,
            root: format!("/services/data/v{api_version}/"),
            describes,
            observed: Mutex::default(),
        }
    }

    async fn send(&self, session: Arc<Session>, call: &Call<'_>) -> Result<Vec<u8>, Error> {
        let root = session.instance_url.join(&self.root);
        let url = match root.and_then(|root| root.join(call.path)) {
            Ok(url) if url.origin() == session.instance_url.origin() => url,
            _ => return Err(unexpected(call.what, "links to another host")),
        };
        let mut request = self
            .client
            .request(call.method.clone(), url)
            .bearer_auth(session.token.expose())
            .header("Sforce-Call-Options", "client=handoff");
        if let Some(body) = call.body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(http::no_answer)?;
        self.observe(response.headers());
        let status = response.status();
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let body = http::body(response).await?;
        if status.is_success() {
            return Ok(body);
        }
        let retry_after = retry_after.map(|seconds: u64| Duration::from_secs(seconds.min(3600)));
        Err(refusal::of_call(call.what, status, &body).with_retry_after(retry_after))
    }

    fn observe(&self, headers: &HeaderMap) {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let date = |date| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(date)
                .ok()
        };
        let mut observed = lock(&self.observed);
        observed.api_usage = text("Sforce-Limit-Info")
            .and_then(api_usage)
            .or(observed.api_usage);
        observed.server_time = text(DATE.as_str()).and_then(date);
    }
}

fn api_usage(limit_info: &str) -> Option<(u64, u64)> {
    let usage = limit_info
        .split([',', ';'])
        .find_map(|entry| entry.trim().strip_prefix("api-usage="))?;
    let (used, allowed) = usage.split_once('/')?;
    Some((used.parse().ok()?, allowed.parse().ok()?))
}

/// The error for a reply that does not have the documented form.
fn unexpected(what: &str, problem: &str) -> Error {
    Error::new(
        ErrorKind::Transient,
        format!("cannot {what}: Salesforce's reply {problem}"),
    )
}

impl Org {
    /// API calls used and allowed in 24 hours, as of the latest reply that said.
    pub fn api_usage(&self) -> Option<(u64, u64)> {
        lock(&self.rest().ok()?.observed).api_usage
    }

    /// Salesforce's clock, to the second, when it sent its latest REST reply.
    pub fn server_time(&self) -> Option<Timestamp> {
        lock(&self.rest().ok()?.observed).server_time
    }

    async fn call<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, Error> {
        let rest = self.rest()?;
        let body = self.authorised(|session| rest.send(session, &call)).await?;
        // The parser's error may quote a field value, so it is neither shown nor kept as a cause.
        serde_json::from_slice(&body).map_err(|cause| {
            if cause.is_data() {
                return unexpected(
                    call.what,
                    &format!("has an unexpected form near byte {}", cause.column()),
                );
            }
            Error::new(
                ErrorKind::Unavailable,
                format!("cannot {}: the reply is not JSON", call.what),
            )
        })
    }

    async fn get<T: DeserializeOwned>(&self, what: &str, path: &str) -> Result<T, Error> {
        self.call(Call {
            what,
            method: Method::GET,
            path,
            body: None,
        })
        .await
    }
}
