//! Requests to JetStream, and the kind of error that each refusal is.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::{
    Client, HeaderMap, Request, RequestError, RequestErrorKind, Subject, Subscriber, jetstream,
};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::write_failures::WriteFailures;
use crate::{Error, Full, Outage, Result};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

// JetStream's error codes.
const ACCOUNT_FULL: u64 = 10002;
const CLUSTER_UNAVAILABLE: u64 = 10008;
const NO_CONSUMER: u64 = 10014;
const SERVER_FULL: u64 = 10023;
const NO_STREAM: u64 = 10059;
const WRONG_LAST_SEQUENCE: u64 = 10071;
pub(super) const STORE_FAILED: u64 = 10077;
const DUPLICATE_IN_PROCESS: u64 = 10158;
const WRONG_LAST_SEQUENCE_IN_CLUSTER: u64 = 10164;
const TOO_MANY_REQUESTS: u64 = 10167;
const BATCH_INCOMPLETE: u64 = 10176;
const BATCH_HAS_DUPLICATE: u64 = 10201;
const TOO_MANY_BATCHES: u64 = 10210;

/// A connection to NATS that reconnects by itself. Clones share it.
#[derive(Clone)]
pub struct Connection {
    pub(crate) client: Client,
    /// Made once, since each context starts a task.
    pub(crate) jetstream: Arc<jetstream::Context>,
    pub(super) write_failures: WriteFailures,
    domain: Option<Arc<str>>,
}

#[derive(Deserialize)]
struct Reply {
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default, rename = "err_code")]
    code: u64,
    #[serde(default)]
    description: String,
}

impl Connection {
    pub(super) fn new(client: Client, domain: Option<String>) -> Self {
        let jetstream = match &domain {
            Some(domain) => jetstream::with_domain(client.clone(), domain),
            None => jetstream::new(client.clone()),
        };
        Self {
            jetstream: Arc::new(jetstream),
            domain: domain.map(Arc::from),
            write_failures: WriteFailures::default(),
            client,
        }
    }

    pub fn server_version(&self) -> String {
        self.client.server_info().version
    }

    /// The id of a lone server, which is new at each of its starts.
    pub(crate) fn lone_server_id(&self) -> Option<String> {
        self.is_to_lone_server()
            .then(|| self.client.server_info().server_id)
    }

    /// Whether the stores are on the very server that this is connected to, and on no other.
    pub(crate) fn is_to_lone_server(&self) -> bool {
        let server = self.client.server_info();
        server.cluster.is_none()
            && self
                .domain
                .as_deref()
                .is_none_or(|ours| server.domain.as_deref() == Some(ours))
    }

    /// The subject that takes a message to the configured domain. Those of JetStream's API and of
    /// buckets do not cross from one domain to another as they are.
    pub(super) fn in_domain(&self, subject: String) -> String {
        let Some(domain) = &self.domain else {
            return subject;
        };
        match subject.strip_prefix("$JS.API.") {
            Some(verb) => format!("$JS.{domain}.API.{verb}"),
            None if subject.starts_with("$KV.") => format!("$JS.{domain}.API.{subject}"),
            None => subject,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Call this before a write. While it is disconnected, the client would hold the write back and
    /// send it later, when nobody waits for the outcome.
    pub(crate) fn check_connected(&self) -> Result<()> {
        if self.is_connected() {
            Ok(())
        } else {
            Err(Outage::Disconnected.into())
        }
    }

    /// Rises at each reconnect. After one, messages may have been missed, and the server may have
    /// restarted.
    pub(crate) fn epoch(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    pub(crate) async fn subscribe(&self, subject: String) -> Result<Subscriber> {
        self.client.subscribe(subject).await.map_err(Error::client)
    }

    /// Acknowledges a consumer's message, and does not wait for the server to confirm it.
    pub(crate) async fn ack(&self, ack_subject: Subject) -> Result<()> {
        let sent = self.client.publish(ack_subject, Bytes::new()).await;
        sent.map_err(Error::client)
    }

    /// Calls `$JS.API.<verb>`. Errors name `store`.
    pub(crate) async fn api<T: DeserializeOwned>(
        &self,
        verb: &str,
        store: &str,
        body: Value,
    ) -> Result<T> {
        let subject = format!("$JS.API.{verb}");
        let payload = if body.is_null() {
            Bytes::new()
        } else {
            body.to_string().into()
        };
        self.request(subject, HeaderMap::new(), payload, store)
            .await
    }

    /// Sends a message that JetStream answers in JSON. Errors name `store`.
    pub(super) async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
        store: &str,
    ) -> Result<T> {
        self.check_connected()?;
        // The client's own timeout would not cover the wait for room in its send queue.
        let request = Request::new()
            .headers(headers)
            .payload(payload)
            .timeout(None);
        let exchange = self.client.send_request(self.in_domain(subject), request);
        let reply = tokio::time::timeout(REQUEST_TIMEOUT, exchange)
            .await
            .map_err(|_| no_reply(store))?
            .map_err(|error| request_failed(error, store))?;

        let unreadable = |error: serde_json::Error| {
            Error::unreadable(format!("the server's reply about {store}"), error)
        };
        let outcome: Reply = serde_json::from_slice(&reply.payload).map_err(unreadable)?;
        match outcome.error {
            Some(refusal) => Err(refusal.into_error(store)),
            None => serde_json::from_slice(&reply.payload).map_err(unreadable),
        }
    }
}

pub(super) fn no_reply(store: &str) -> Outage {
    Outage::NoReply {
        store: store.to_owned(),
        waited: REQUEST_TIMEOUT,
    }
}

fn request_failed(error: RequestError, store: &str) -> Error {
    let store = store.to_owned();
    match error.kind() {
        RequestErrorKind::NoResponders => Outage::NoResponders { store }.into(),
        RequestErrorKind::MaxPayloadExceeded => Error::Unsuitable(format!(
            "a message for {store} is larger than the server's max_payload"
        )),
        _ => Error::client(error),
    }
}

impl Refusal {
    fn into_error(self, store: &str) -> Error {
        let Self { code, description } = self;
        match code {
            WRONG_LAST_SEQUENCE | WRONG_LAST_SEQUENCE_IN_CLUSTER => Error::Conflict,
            BATCH_HAS_DUPLICATE => Error::Duplicate,
            NO_CONSUMER | NO_STREAM => Error::Missing(store.to_owned()),
            // The server has one code for a full stream and a failing disk. Only its text differs.
            STORE_FAILED if description.contains("maximum") => Full::Store(store.to_owned()).into(),
            ACCOUNT_FULL | SERVER_FULL => Full::Server.into(),
            CLUSTER_UNAVAILABLE | DUPLICATE_IN_PROCESS | TOO_MANY_REQUESTS | BATCH_INCOMPLETE
            | TOO_MANY_BATCHES => Outage::NotReady { code, description }.into(),
            _ => Error::Refused { code, description },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_that_pass_by_themselves_are_outages() {
        for code in [10008, 10158, 10167, 10210] {
            let refusal: Refusal = serde_json::from_value(
                serde_json::json!({"code": 429, "err_code": code, "description": "busy"}),
            )
            .unwrap();
            assert!(
                matches!(refusal.into_error("a stream"), Error::Unavailable(_)),
                "{code}"
            );
        }
    }
}
