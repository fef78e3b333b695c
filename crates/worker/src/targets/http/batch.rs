//! The heads of several shards in one request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use handoff_core::config::{self, ConfigError, Located, Piece};
use handoff_core::failure::{Class, Failure};
use handoff_core::keys;
use handoff_http::{Method, Reply};
use handoff_jq::Program;
use serde_json::{Value, json};

use super::requests::method;
use super::{Call, Server};
use crate::batch::Batcher;
use crate::targets::Delivery;

const USUAL_SIZE: usize = 100;
const LINGER: Duration = Duration::from_millis(10);

struct Batches {
    server: Arc<Server>,
    method: Method,
    body: Option<Program>,
    results: Option<Program>,
}

pub(super) fn spawn(
    server: &Arc<Server>,
    http: &config::Http,
    batch: &Located<config::Batch>,
) -> Result<Batcher<Arc<Delivery>, Value>, ConfigError> {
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
        return Err(
            batch.error("a batch is one request for many events, so it cannot go with requests")
        );
    }
    let compile = |expression: &Option<_>| {
        expression
            .as_ref()
            .map(|expression| Program::compile(expression, &[]))
            .transpose()
    };
    let batches = Batches {
        server: server.clone(),
        method: method(http.method),
        body: compile(&batch.body)?,
        results: compile(&batch.results)?,
    };
    let batches = Arc::new(batches);
    Ok(Batcher::spawn(
        batch.size.map_or(USUAL_SIZE, |size| size.get().into()),
        LINGER,
        move |deliveries: Vec<_>| {
            let batches = batches.clone();
            async move { batches.deliver(&deliveries).await }
        },
    ))
}

impl Batches {
    async fn deliver(&self, deliveries: &[Arc<Delivery>]) -> Vec<Result<Value, Failure>> {
        match self.send(deliveries).await {
            Ok(results) => results,
            // The target has refused the whole, so none is applied, and alone each shows whether it is the culprit.
            Err(failure)
                if failure.class != Class::Outage
                    && !failure.needs_review
                    && deliveries.len() > 1 =>
            {
                join_all(
                    deliveries
                        .chunks(1)
                        .map(|alone| Box::pin(self.deliver(alone))),
                )
                .await
                .concat()
            }
            Err(failure) => vec![Err(failure); deliveries.len()],
        }
    }

    async fn send(
        &self,
        deliveries: &[Arc<Delivery>],
    ) -> Result<Vec<Result<Value, Failure>>, Failure> {
        let mut body = json!(deliveries);
        if let Some(wrap) = &self.body {
            body = wrap.run(&body, &[]).await?;
        }
        let client = &self.server.client;
        let call = Call {
            method: self.method.clone(),
            url: client.url(&(), &[]).await?,
            headers: client.headers(&(), &[]).await?,
            body: Some(body.to_string().into_bytes()),
            idempotency_key: keys::digest(
                deliveries
                    .iter()
                    .map(|delivery| delivery.envelope.event_key.as_str()),
            ),
        };
        let turn = self.server.limits.turn().await;
        if !deliveries.iter().all(|delivery| delivery.lease.is_held()) {
            return Err(Failure::outage(
                "a shard changed owner while its batch waited",
            ));
        }
        let reply = self.server.send(call).await?;
        drop(turn);
        let Some(results) = &self.results else {
            return Ok(vec![Ok(Value::Null); deliveries.len()]);
        };
        // Some of the batch may have been applied, and only a person can now tell which.
        let items = self
            .items(results, &reply, deliveries.len())
            .await
            .map_err(|failure| Failure {
                needs_review: true,
                ..failure
            })?;
        Ok(items
            .into_iter()
            .map(|item| self.result(item, &reply))
            .collect())
    }

    async fn items(
        &self,
        results: &Program,
        reply: &Reply,
        expected: usize,
    ) -> Result<Vec<Value>, Failure> {
        match results.run(&reply.answer()?, &[]).await? {
            Value::Array(items) if items.len() == expected => Ok(items),
            _ => Err(Failure::permanent(format!(
                "results, at {}, did not give one item for each event",
                results.place()
            ))),
        }
    }

    fn result(&self, item: Value, reply: &Reply) -> Result<Value, Failure> {
        let failure = match item["status"]
            .as_u64()
            .and_then(|status| u16::try_from(status).ok())
        {
            Some(status) => match self.server.class_of(status) {
                None => return Ok(item),
                Some(class) => Failure::new(class, format!("status {status} in a batch")),
            },
            None => Failure {
                needs_review: true,
                ..Failure::permanent("a result in a batch has no numeric status")
            },
        };
        Err(failure.quoting(&reply.redact(&item.to_string())))
    }
}
