//! The broker API's calls to receive, acknowledge and release messages.

use std::time::Duration;

use axum::extract::{self, Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::queue::{Lock, Queue};
use super::{ENVIRONMENT, Mq, ORGANIZATION, Refusal, State};

const BATCH: usize = 10;
/// How often a poll looks for locks that have run out.
const LOCK_CHECK: Duration = Duration::from_millis(100);
const UNAVAILABLE: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "Service Unavailable");
const NO_QUEUE: Refusal = (StatusCode::NOT_FOUND, "Destination not found");

#[derive(Deserialize)]
struct Destination {
    organization: String,
    environment: String,
    queue: String,
}

/// Times are in milliseconds.
#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Poll {
    batch_size: usize,
    polling_time: u64,
    lock_ttl: u64,
}

impl Default for Poll {
    fn default() -> Self {
        Self {
            batch_size: 1,
            polling_time: 10_000,
            lock_ttl: 120_000,
        }
    }
}

pub(super) fn routes() -> Router<Mq> {
    let queue =
        "/api/v1/organizations/{organization}/environments/{environment}/destinations/{queue}";
    Router::new()
        .route(&format!("{queue}/messages"), get(receive).delete(ack))
        .route(&format!("{queue}/messages/locks"), delete(nack))
}

async fn receive(
    extract::State(mq): extract::State<Mq>,
    Path(destination): Path<Destination>,
    Query(poll): Query<Poll>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    mq.lock().calls.receives += 1;
    mq.lock().admit(&destination, &headers)?;
    if !(1..=BATCH).contains(&poll.batch_size)
        || poll.polling_time > 20_000
        || poll.lock_ttl > 12 * 3_600_000
    {
        return Err((StatusCode::BAD_REQUEST, "A parameter is out of range"));
    }
    // A task of its own goes on when its client has died, and locks messages that nobody gets.
    let polling = tokio::spawn(wait_for_messages(mq, destination.queue, poll));
    let messages = polling.await.map_err(|_| UNAVAILABLE)??;
    Ok(match messages.is_empty() {
        true => StatusCode::NO_CONTENT.into_response(),
        false => Json(messages).into_response(),
    })
}

async fn wait_for_messages(mq: Mq, queue: String, poll: Poll) -> Result<Vec<Value>, Refusal> {
    let deadline = Instant::now() + Duration::from_millis(poll.polling_time);
    let mut writes = mq.written.subscribe();
    loop {
        {
            let mut state = mq.lock();
            if state.faults.outage {
                return Err(UNAVAILABLE);
            }
            let most = state.faults.messages_per_reply.unwrap_or(BATCH);
            let queue = state.queue(&queue).map_err(|_| NO_QUEUE)?;
            let lock = Duration::from_millis(poll.lock_ttl);
            let messages = queue.receive(most.min(poll.batch_size), lock);
            if !messages.is_empty() || most == 0 || Instant::now() >= deadline {
                return Ok(messages);
            }
        }
        let _ = timeout(LOCK_CHECK, writes.changed()).await;
    }
}

async fn ack(
    mq: extract::State<Mq>,
    destination: Path<Destination>,
    headers: HeaderMap,
    locks: Json<Vec<Lock>>,
) -> Result<Json<Value>, Refusal> {
    mq.write(|state| {
        state.calls.acks += 1;
        if state.faults.ack_outage {
            return Err(UNAVAILABLE);
        }
        state.settle(&destination, &headers, &locks, Queue::ack)
    })
}

async fn nack(
    mq: extract::State<Mq>,
    destination: Path<Destination>,
    headers: HeaderMap,
    locks: Json<Vec<Lock>>,
) -> Result<Json<Value>, Refusal> {
    mq.write(|state| {
        state.calls.nacks += 1;
        state.settle(&destination, &headers, &locks, Queue::nack)
    })
}

impl State {
    fn admit(&mut self, to: &Destination, headers: &HeaderMap) -> Result<&mut Queue, Refusal> {
        if self.faults.outage {
            return Err(UNAVAILABLE);
        }
        if !self.logins.admits(headers) {
            return Err((StatusCode::UNAUTHORIZED, "Unauthorized"));
        }
        if self.faults.no_scope || to.organization != ORGANIZATION || to.environment != ENVIRONMENT
        {
            return Err((StatusCode::FORBIDDEN, "Forbidden"));
        }
        let queue = self.queues.get_mut(&to.queue).ok_or(NO_QUEUE)?;
        if self.faults.over_quota || !queue.admits_call() {
            return Err((StatusCode::TOO_MANY_REQUESTS, "Too Many Requests"));
        }
        Ok(queue)
    }

    /// Acknowledges or releases a batch.
    fn settle(
        &mut self,
        destination: &Destination,
        headers: &HeaderMap,
        locks: &[Lock],
        action: fn(&mut Queue, &Lock) -> bool,
    ) -> Result<Json<Value>, Refusal> {
        let faults = self.faults.clone();
        let queue = self.admit(destination, headers)?;
        if locks.is_empty() || locks.len() > BATCH && !faults.long_batches {
            return Err((StatusCode::BAD_REQUEST, "A batch has 1 to 10 messages"));
        }
        if faults.expired_lock_fails_batch && !locks.iter().all(|lock| queue.knows(lock)) {
            return Err((StatusCode::BAD_REQUEST, "The lock has expired"));
        }
        let outcomes: Vec<bool> = locks.iter().map(|lock| action(queue, lock)).collect();
        let result = |has_worked| match has_worked {
            true => json!({"status": "successful", "statusMessage": "Operation successful"}),
            false => json!({"status": "failure", "statusMessage": "The lock has expired"}),
        };
        if faults.one_result_per_batch {
            return Ok(Json(result(!outcomes.contains(&false))));
        }
        let results = locks.iter().zip(outcomes).map(|(lock, has_worked)| {
            let mut result = result(has_worked);
            result["messageId"] = lock.message_id.as_str().into();
            result
        });
        Ok(Json(results.collect()))
    }
}
