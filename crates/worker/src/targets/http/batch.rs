//! One request for many events.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use handoff_core::config::{self, ConfigError, Located, Piece};
use handoff_core::failure::{Effect, FailedRequest, Failure};
use handoff_core::hospital::CallHistory;
use handoff_core::{Envelope, keys, lock};
use handoff_http::{Method, encode_body};
use handoff_jq::Program;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::contract::{Pacing, Reply, Target, Unfinished};
use super::super::delivery::Delivery;
use super::requests::method;
use super::server::{Call, Server};
use super::tasks::Tasks;
use crate::batch::BatchLimits;

const USUAL_SIZE: usize = 100;
const OVERLAPPING_BATCHES: usize = 16;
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

/// One event of a batch.
pub(super) struct Member {
    delivery: Arc<Delivery>,
    /// As the delivery's, with the calls that this batch has made since.
    calls: Mutex<CallHistory>,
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

    async fn call(&self, members: &[&Member]) -> Result<Call, Failure> {
        let deliveries: Vec<&Delivery> = members.iter().map(|member| &*member.delivery).collect();
        let is_repeat = members
            .iter()
            .all(|member| lock(&member.calls).may_be_running(Timestamp::now()));
        let mut body = json!(deliveries);
        if let Some(wrap) = &self.body {
            body = wrap.run(&body, &[]).await?;
        }
        let client = &self.server.client;
        let own_keys: Vec<String> = deliveries
            .iter()
            .map(|delivery| delivery.idempotency_key())
            .collect();
        let idempotency_key = keys::digest(own_keys.iter().map(String::as_str));
        let mut headers = client.headers(&(), &[]).await?;
        Ok(Call {
            method: self.method.clone(),
            url: client.url(&(), &[]).await?,
            body: Some(encode_body(&body, &mut headers)?),
            headers,
            idempotency_key,
            may_be_running: is_repeat,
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
            Value::Array(items) if items.len() == count => {
                Ok(join_all(items.into_iter().map(|item| self.judge(item, reply))).await)
            }
            _ => {
                let place = results.place();
                Err(Failure::permanent(format!(
                    "results, at {place}, did not give one item for each event"
                )))
            }
        }
    }

    async fn judge(&self, item: Value, reply: &handoff_http::Reply) -> Result<Value, Failure> {
        let status = item["status"]
            .as_u64()
            .and_then(|status| u16::try_from(status).ok());
        let failure = match status {
            Some(status) => {
                let usual = || Failure::of_status(status, format!("status {status} in a batch"));
                let by_status = self.server.failure_of(status, usual);
                let Some(failure) = self.server.conditions.judge(status, &item, by_status).await
                else {
                    return Ok(item);
                };
                // The batch has been answered, so its key is spent whatever this event's status.
                failure.with_effect(Effect::Refused)
            }
            None => Failure::permanent("a result in a batch has no numeric status").for_review(),
        };
        Err(failure.quoting(&reply.redact(&item.to_string())))
    }
}

#[async_trait]
impl Target for Batched {
    type Item = Member;

    async fn check(&self) -> Option<Result<String, Failure>> {
        Some(self.server.client.check().await)
    }

    fn pacing(&self) -> Pacing {
        let batch = Some(BatchLimits {
            size: self.size,
            linger: LINGER,
            more_lingers: 0,
            calls: OVERLAPPING_BATCHES,
        });
        Pacing {
            batch,
            ..self.server.pacing
        }
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Self::Item, Failure> {
        delivery.check_body()?;
        Ok(Member {
            delivery: delivery.clone(),
            calls: delivery.calls.into(),
        })
    }

    async fn send(&self, members: &[&Member]) -> Result<Vec<Reply>, Failure> {
        let call = self.call(members).await?;
        let began = Timestamp::now();
        let sent = self.server.send(&call).await;
        if sent
            .as_ref()
            .is_err_and(|failure| failure.call.effect == Effect::Unknown)
        {
            for member in members {
                lock(&member.calls).record_unknown(began, member.delivery.holder.settle);
            }
        }
        let reply = sent?;
        // If the results cannot be read, only a person can tell which of the events were applied.
        let results = self.results(&reply, members.len()).await;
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

    async fn show_request(&self, delivery: &Delivery) -> Option<FailedRequest> {
        self.server.shown.show(&self.server.client, delivery).await
    }
}
