//! One request for each event.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError};
use handoff_core::failure::Failure;
use handoff_http::header::CONTENT_TYPE;
use handoff_http::{HeaderMap, HeaderValue, UrlTemplate};
use jiff::Timestamp;
use serde_json::Value;

use super::super::contract::{Pacing, Prepared, Reply, Target, Unfinished};
use super::super::delivery::{Delivery, IDEMPOTENCY_KEY};
use super::requests::{Requests, has_body};
use super::server::{Call, Server};
use super::tasks::Tasks;
use crate::scope::VARIABLES;

pub(super) struct Single {
    server: Server,
    requests: Requests<UrlTemplate>,
    tasks: Tasks,
}

impl Single {
    pub fn new(server: Server, settings: &config::Http) -> Result<Self, ConfigError> {
        Ok(Self {
            requests: Requests::compile(settings, |url| server.url(url, &VARIABLES))?,
            tasks: Tasks::new(&server, settings)?,
            server,
        })
    }
}

#[async_trait]
impl Target for Single {
    type Item = Call;

    fn pacing(&self) -> Pacing {
        self.server.pacing
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Prepared<Call>, Failure> {
        let envelope = &delivery.envelope;
        let variables = delivery.scope.variables();
        let (method, url) = self.requests.choose(envelope, &variables).await?;
        let mut headers = self.server.client.headers(envelope, &variables).await?;
        for (name, value) in delivery.headers(&self.server.route) {
            // The route's own `headers` may set this one. The server adds it if they do not.
            if name != IDEMPOTENCY_KEY
                && let Ok(value) = HeaderValue::try_from(value)
            {
                headers.insert(name, value);
            }
        }
        let body = has_body(method).then(|| encode(delivery, &headers));
        Ok(Prepared::Ready(Call {
            method: method.clone(),
            body: body.transpose()?,
            url: url.render(envelope, &variables).await?,
            headers,
            idempotency_key: delivery.idempotency_key(&self.server.route),
            may_be_running: delivery.calls.may_be_running(Timestamp::now()),
        }))
    }

    async fn send(&self, calls: &[&Call]) -> Result<Vec<Reply>, Failure> {
        let mut replies = Vec::new();
        for call in calls {
            let reply = self.server.send(call).await?;
            // The event is accepted whatever the body is. A route that needs more from it says so later.
            let answer = reply.answer().unwrap_or_default();
            replies.push(self.tasks.read(answer).await);
        }
        Ok(replies)
    }

    async fn resume(&self, unfinished: Unfinished, envelope: &Envelope) -> Reply {
        self.tasks.resume(&self.server, unfinished, envelope).await
    }
}

/// The body is JSON, unless the transform gives text under another content type.
fn encode(delivery: &Delivery, headers: &HeaderMap) -> Result<Bytes, Failure> {
    let names_json = |kind: &HeaderValue| kind.to_str().is_ok_and(|kind| kind.contains("json"));
    let is_json = headers.get(CONTENT_TYPE).is_none_or(names_json);
    match &delivery.body {
        Some(Value::String(text)) if !is_json => Ok(text.clone().into()),
        _ => Ok(delivery.json()?.into()),
    }
}
