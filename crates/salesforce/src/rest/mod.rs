//! The REST API. This file sends requests; its submodules build them and read the replies.

mod before_writing;
mod deleted;
mod describe;
mod event_fields;
mod learned;
mod page;
mod query;
mod refusal;
mod retrieve;
mod row;
mod soql;
#[cfg(test)]
pub(crate) mod tests;
mod usage;
mod writable;
mod write;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use moka::future::Cache;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, Method};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use before_writing::comparable;
pub use deleted::{Deletion, Deletions};
pub use describe::{Describe, Field, FieldType};
pub use event_fields::EventFields;
pub use page::{Cursor, Page, PageQuery};
pub use retrieve::Current;
pub use row::{Row, Selection};
pub use write::{MOST_RECORDS, Operation, SaveRules, Saved, Write};

use crate::auth::Session;
use crate::clock::Clock;
use crate::{Error, ErrorKind, Org, Outcome, http};
use handoff_core::lock;
use usage::{Usage, api_usage};

/// Its `client` ends the `changeOrigin` of the events that a call raises.
const CALL_OPTIONS: &str = "Sforce-Call-Options";
const CACHED_DESCRIBES: u64 = 256;
const DESCRIBE_LIFETIME: Duration = Duration::from_mins(15);

pub(crate) struct Rest {
    client: Client,
    root: String,
    /// By org id and lower-cased object name.
    describes: Cache<(String, String), Arc<Describe>>,
    usage: Mutex<Usage>,
    clock: Arc<Clock>,
}

struct Call<'a> {
    /// For error messages: "query Account".
    what: &'a str,
    method: Method,
    /// Below the API's root, unless it is a link from Salesforce.
    path: &'a str,
    headers: &'a [(&'static str, &'a str)],
    body: Option<&'a Value>,
}

impl Rest {
    pub fn new(client: Client, api_version: &str, clock: Arc<Clock>) -> Self {
        let describes = Cache::builder()
            .max_capacity(CACHED_DESCRIBES)
            .time_to_live(DESCRIBE_LIFETIME)
            .build();
        Self {
            client,
            root: format!("/services/data/v{api_version}/"),
            describes,
            usage: Mutex::default(),
            clock,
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
            .bearer_auth(session.token.expose());
        if !call.headers.iter().any(|(name, _)| *name == CALL_OPTIONS) {
            request = request.header(CALL_OPTIONS, "client=handoff");
        }
        for (name, value) in call.headers {
            request = request.header(*name, *value);
        }
        if let Some(body) = call.body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(|cause| {
            let was_sent = !cause.is_connect() && !cause.is_builder();
            let error = http::no_answer(cause);
            if was_sent { in_doubt(error) } else { error }
        })?;
        self.observe(response.headers());
        let status = response.status();
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let body = http::body(response).await.map_err(in_doubt)?;
        if status.is_success() {
            return Ok(body);
        }
        if status == http::NO_ROUTE {
            // A new login tells where the org is now.
            session.end();
        }
        let retry_after = retry_after.map(|seconds: u64| Duration::from_secs(seconds.min(3600)));
        let error = refusal::of_call(call.what, status, &body).with_retry_after(retry_after);
        // These can come from in front of the org, while the call goes on.
        let may_go_on = matches!(status.as_u16(), 500 | 502 | 504);
        Err(if may_go_on { in_doubt(error) } else { error })
    }

    fn observe(&self, headers: &HeaderMap) {
        self.clock.observe(headers);
        let limit_info = headers
            .get("Sforce-Limit-Info")
            .and_then(|value| value.to_str().ok());
        if let Some(calls) = limit_info.and_then(api_usage) {
            lock(&self.usage).api_calls = Some((calls, self.clock.now()));
        }
    }
}

/// The error for a reply that does not have the documented form.
fn unexpected(what: &str, problem: &str) -> Error {
    let message = format!("cannot {what}: Salesforce's reply {problem}");
    in_doubt(Error::new(ErrorKind::Transient, message))
}

fn in_doubt(error: Error) -> Error {
    error.with_outcome(Outcome::Unknown)
}

impl Org {
    async fn call<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, Error> {
        let rest = self.rest()?;
        let body = self.authorised(|session| rest.send(session, &call)).await?;
        // The parser's error may quote a field value, so it is neither shown nor kept as a cause.
        serde_json::from_slice(&handoff_core::json::without_half_characters(&body)).map_err(
            |cause| {
                if cause.is_data() {
                    return unexpected(
                        call.what,
                        &format!("has an unexpected form near byte {}", cause.column()),
                    );
                }
                let message = format!("cannot {}: the reply is not JSON", call.what);
                in_doubt(Error::new(ErrorKind::Unavailable, message))
            },
        )
    }

    async fn get<T: DeserializeOwned>(&self, what: &str, path: &str) -> Result<T, Error> {
        self.call(Call {
            what,
            method: Method::GET,
            path,
            headers: &[],
            body: None,
        })
        .await
    }
}
