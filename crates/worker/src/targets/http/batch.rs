//! One request for many events.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError, Located, Piece};
use handoff_core::failure::Failure;
use handoff_core::{Envelope, keys};
use handoff_http::Method;
use handoff_jq::Program;
use serde_json::{Value, json};

use super::super::contract::{Pacing, Prepared, Reply, Target, Unfinished};
use super::super::delivery::Delivery;
use super::requests::method;
use super::server::{Call, Server};
use super::tasks::Tasks;
use crate::batch::BatchLimits;

const USUAL_SIZE: usize = 100;
const LINGER: Duration = Duration::from_millis(10);

pub(super) struct Batched {
    server: Server,
    size: usize,
    method: Method,
    /// Makes the request's body from the array of the events' bodies.
    body: Option<Program>,
    /// Makes an array with each event's result from the reply.
    results: Option<Program>,
    tasks: Tasks,
}

impl Batched {
    pub fn new(
        server: Server,
        http: &config::Http,
        batch: &Located<config::Batch>,
    ) -> Result<Self, ConfigError> {
        for setting in http.headers.values().chain([&http.url]) {
            if setting
                .pieces()?
                .iter()
                .any(|piece| matches!(piece, Piece::Jq(_)))
            {
                return Err(setting.error(
                    "a batch is one request for many events, so this cannot depend on the event",
                ));
            }
        }
        if !http.requests.is_empty() {
            return Err(batch
                .error("a batch is one request for many events, so it cannot go with requests"));
        }
        let compile = |expression| Program::compile(expression, &[]);
        Ok(Self {
            size: batch.size.map_or(USUAL_SIZE, |size| size.get().into()),
            method: method(http.method),
            body: batch.body.as_ref().map(compile).transpose()?,
            results: batch.results.as_ref().map(compile).transpose()?,
            tasks: Tasks::new(&server, http)?,
            server,
        })
    }

    async fn call(&self, deliveries: &[&Arc<Delivery>]) -> Result<Call, Failure> {
        let mut body = json!(deliveries);
        if let Some(wrap) = &self.body {
            body = wrap.run(&body, &[]).await?;
        }
        let client = &self.server.client;
        let event_keys = deliveries
            .iter()
            .map(|delivery| delivery.envelope.event_key.as_str());
        let idempotency_key = keys::digest(event_keys);
        Ok(Call {
            method: self.method.clone(),
            url: client.url(&(), &[]).await?,
            headers: client.headers(&(), &[]).await?,
            body: Some(body.to_string().into()),
            idempotency_key,
        })
    }

    /// Each event's answer or failure.
    async fn results(
        &self,
        reply: &handoff_http::Reply,
        count: usize,
    ) -> Result<Vec<Result<Value, Failure>>, Failure> {
        let Some(results) = &self.results else {
            return Ok(vec![Ok(Value::Null); count]);
        };
        match results.run(&reply.answer()?, &[]).await? {
            Value::Array(items) if items.len() == count => Ok(items
                .into_iter()
                .map(|item| self.judge(item, reply))
                .collect()),
            _ => {
                let place = results.place();
                Err(Failure::permanent(format!(
                    "results, at {place}, did not give one item for each event"
                )))
            }
        }
    }

    fn judge(&self, item: Value, reply: &handoff_http::Reply) -> Result<Value, Failure> {
        let status = item["status"]
            .as_u64()
            .and_then(|status| u16::try_from(status).ok());
        let failure = match status {
            Some(status) => match self.server.class_of(status) {
                None => return Ok(item),
                Some(class) => Failure::new(class, format!("status {status} in a batch")),
            },
            None => Failure::permanent("a result in a batch has no numeric status").for_review(),
        };
        Err(failure.quoting(&reply.redact(&item.to_string())))
    }
}

#[async_trait]
impl Target for Batched {
    type Item = Arc<Delivery>;

    fn pacing(&self) -> Pacing {
        let batch = Some(BatchLimits {
            size: self.size,
            linger: LINGER,
        });
        Pacing {
            batch,
            ..self.server.pacing
        }
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Prepared<Self::Item>, Failure> {
        delivery.check_body()?;
        Ok(Prepared::Ready(delivery.clone()))
    }

    async fn send(&self, deliveries: &[&Arc<Delivery>]) -> Result<Vec<Reply>, Failure> {
        let call = self.call(deliveries).await?;
        let reply = self.server.send(&call).await?;
        // If the results cannot be read, only a person can tell which of the events were applied.
        let results = self.results(&reply, deliveries.len()).await;
        let mut replies = Vec::new();
        for result in results.map_err(Failure::for_review)? {
            replies.push(match result {
                Ok(answer) => self.tasks.read(answer).await,
                Err(failure) => Err(failure.into()),
            });
        }
        Ok(replies)
    }

    async fn resume(&self, unfinished: Unfinished, envelope: &Envelope) -> Reply {
        self.tasks.resume(&self.server, unfinished, envelope).await
    }
}
