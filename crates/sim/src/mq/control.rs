//! The control API under `/sim/mq/`.

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::{delete, get};
use axum::{Json, Router};

use super::{Message, Mq};
use crate::Result;
use crate::error::parse_body;

pub(super) fn routes() -> Router<Mq> {
    let counts = async |mq: State<Mq>, queue: Path<String>| mq.counts(&queue).map(Json);
    let calls = async |mq: State<Mq>| Json(mq.calls());
    let faults = async |mq: State<Mq>| Json(mq.lock().faults.clone());
    let revoke = async |mq: State<Mq>| mq.revoke_tokens();
    Router::new()
        .route(
            "/sim/mq/queues/{queue}",
            get(counts).put(create).post(publish),
        )
        .route("/sim/mq/calls", get(calls))
        .route("/sim/mq/faults", get(faults).put(set_faults))
        .route("/sim/mq/tokens", delete(revoke))
        .layer(DefaultBodyLimit::max(64 << 20))
}

async fn create(mq: State<Mq>, queue: Path<String>, body: Bytes) -> Result<()> {
    mq.create_queue(&queue, parse_body(&body)?);
    Ok(())
}

async fn publish(mq: State<Mq>, queue: Path<String>, body: Bytes) -> Result<()> {
    let mut messages = parse_body::<Vec<Message>>(&body)?.into_iter();
    messages.try_for_each(|message| mq.publish(&queue, message))
}

async fn set_faults(mq: State<Mq>, body: Bytes) -> Result<()> {
    let new = parse_body(&body)?;
    mq.faults(|faults| *faults = new);
    Ok(())
}
