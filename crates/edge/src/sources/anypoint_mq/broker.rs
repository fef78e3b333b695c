//! The calls to Anypoint MQ's broker API. Each is billed, so each carries as much as it can.

use std::collections::BTreeMap;
use std::time::Duration;

use handoff_core::config::{AnypointMq, ConfigError};
use handoff_core::failure::Failure;
use handoff_http::{Client, HeaderMap, Method, Reply, Settings, StatusCode, Url};
use serde_json::{Value, json};

use super::elements::{Elements, Malformed};
use super::message::{Lock, Message};

/// The most messages that one call receives or acknowledges.
const BATCH: u32 = 10;
/// The longest poll that the service allows.
const POLL: Duration = Duration::from_secs(20);
const TIMEOUT: Duration = Duration::from_secs(60);
/// For every reply but one with messages.
const REPLY_LIMIT: usize = 1 << 20;

/// A client for one queue.
pub struct Broker {
    client: Client,
    queue: String,
    messages: Url,
    locks: Url,
    lock: Duration,
    is_connected_app: bool,
}

impl Broker {
    pub fn new(settings: &AnypointMq) -> Result<Self, ConfigError> {
        let client = Client::new(Settings {
            url: &settings.url,
            headers: &BTreeMap::new(),
            variables: &[],
            auth: Some(&settings.auth()?),
            ca_file: settings.ca_file.as_ref(),
            client_certificate: None,
            timeout: TIMEOUT,
            reply_limit: REPLY_LIMIT,
        })?;
        Ok(Self {
            client,
            queue: settings.queue.to_string(),
            messages: settings.messages_url(&[])?,
            locks: settings.messages_url(&["locks"])?,
            lock: settings.lock(),
            is_connected_app: settings.token_url.is_some(),
        })
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// Releases a lock that does not exist. That needs the same queue and scope as receiving, which
    /// would count as a delivery of some message.
    pub async fn check(&self) -> Result<String, Failure> {
        let none = [Lock {
            message_id: "handoff-check".to_owned(),
            lock_id: "none".to_owned(),
        }];
        let reply = self.delete(&self.locks, &none).await?;
        if !reply.status.is_success() && reply.status != StatusCode::BAD_REQUEST {
            return Err(self.refusal("reach", &reply));
        }
        let app = match self.is_connected_app {
            true => "connected",
            false => "client",
        };
        Ok(format!(
            "the {app} app can reach queue {}{}",
            self.queue,
            self.client.through()
        ))
    }

    /// Waits for messages, and locks them. Few or none does not mean that the queue is empty.
    pub async fn receive(&self, most: u32) -> Result<Vec<Message>, Failure> {
        self.log_in().await?;
        let mut url = self.messages.clone();
        url.query_pairs_mut()
            .append_pair("batchSize", &most.min(BATCH).to_string())
            .append_pair("pollingTime", &POLL.as_millis().to_string())
            .append_pair("lockTtl", &self.lock.as_millis().to_string());
        let opening = self.client.open(Method::GET, &url, HeaderMap::new(), None);
        let mut reply = opening.await?;
        match reply.status() {
            StatusCode::OK => {}
            StatusCode::NO_CONTENT => return Ok(Vec::new()),
            _ => return Err(self.refusal("receive from", &reply.read().await?)),
        }
        let malformed = |Malformed| {
            let host = self.client.host();
            Failure::outage(format!("{host} did not answer with messages; check url"))
        };
        let mut elements = Elements::default();
        let mut messages = Vec::new();
        while let Some(part) = reply.next_part().await? {
            for element in elements.feed(&part).map_err(malformed)? {
                let message = Message::read(&element).filter(|_| messages.len() < BATCH as usize);
                messages.push(message.ok_or(Malformed).map_err(malformed)?);
            }
        }
        elements.finish().map_err(malformed)?;
        Ok(messages)
    }

    /// Says of each message whether it has left the queue. One that has not will come again, as
    /// when its lock has run out. After an error, the same call is worth another try.
    pub async fn acknowledge(&self, locks: &[Lock]) -> Result<Vec<bool>, Failure> {
        let reply = self.delete(&self.messages, locks).await?;
        if [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND].contains(&reply.status) {
            return Ok(vec![false; locks.len()]);
        }
        if !reply.status.is_success() {
            return Err(self.refusal("acknowledge messages of", &reply));
        }
        // The specification shows a single result, where one for each message is to be expected.
        let results = match reply.json()? {
            Value::Array(results) => results,
            result => vec![result],
        };
        let has_left = |lock: &Lock| {
            !results.iter().any(|result| {
                let id = result["messageId"].as_str();
                result["status"] == "failure" && id.is_none_or(|id| id == lock.message_id)
            })
        };
        Ok(locks.iter().map(has_left).collect())
    }

    /// Locks go in the body, since their ids have characters that do not survive in a path.
    async fn delete(&self, url: &Url, locks: &[Lock]) -> Result<Reply, Failure> {
        self.log_in().await?;
        let body = Some(json!(locks).to_string().into());
        let sending = self
            .client
            .send(Method::DELETE, url, HeaderMap::new(), body);
        Ok(sending.await?)
    }

    /// Any call would log in by itself. This gives a refusal the advice that fits it.
    async fn log_in(&self) -> Result<(), Failure> {
        self.client.log_in().await.map_err(|mut failure| {
            failure.error += match self.is_connected_app {
                true => "; with token_url, client_id and client_secret must be a connected app's",
                false => "; without token_url, client_id and client_secret must be a client app's",
            };
            failure
        })
    }

    fn refusal(&self, action: &str, reply: &Reply) -> Failure {
        let advice = match reply.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "; check organization and environment, and that the app has the scope \
                 subscribe:destinations there"
            }
            StatusCode::NOT_FOUND => "; check the queue's name, and the region in url",
            StatusCode::TOO_MANY_REQUESTS => "; the organization is over a quota",
            _ => "",
        };
        let failure = reply.failure();
        Failure {
            error: format!(
                "cannot {action} queue {}: {}{advice}",
                self.queue, failure.error
            ),
            ..failure
        }
    }
}
