//! One event on its way to a target.

use std::sync::{Arc, OnceLock};

use handoff_core::failure::Failure;
use handoff_core::hospital::CallHistory;
use handoff_core::text::printable;
use handoff_core::{Envelope, keys};
use serde::{Serialize, Serializer};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::holds::Holder;
use crate::scope::Scope;
use crate::shard::OwnedShard;

const LONGEST_HEADER: usize = 256;
const USUAL_JSON_BYTES: usize = 1536;
const KEY_SUFFIX_CHARS: usize = 12;
pub(super) const IDEMPOTENCY_KEY: &str = "Idempotency-Key";

/// The meaning of each header that [`Delivery::headers`] always gives.
pub(super) const HEADERS: [(&str, &str); 4] = [
    (
        IDEMPOTENCY_KEY,
        "Begins with the eventKey. It is the same on a repeat, and changes once the target has refused the event.",
    ),
    ("Handoff-Event-Key", "The eventKey."),
    ("Handoff-Sequence", "The event's sequence in the journal."),
    ("Handoff-Correlation-Id", "The correlationId."),
];

/// An event that has been through the route's stages.
#[derive(Clone)]
pub(crate) struct Delivery {
    /// Always complete.
    pub envelope: Arc<Envelope>,
    /// What the route's transform made of the envelope.
    pub body: Option<Value>,
    pub scope: Scope,
    /// The event's sequence in the journal.
    pub sequence: u64,
    pub shard: OwnedShard,
    pub traceparent: Option<String>,
    pub calls: CallHistory,
    pub holder: Arc<Holder>,
    pub is_retry: bool,
    /// See [`Memory::link`](handoff_journal::Memory::link).
    pub link: u32,
    /// Set by a target that can tell whether its request changes a record which exists already.
    pub is_update: OnceLock<bool>,
    /// It has gone on failing while other calls succeeded.
    pub is_singled_out: bool,
    /// Cancelled if the breaker opens. The call is then not made.
    pub withdrawn: Option<CancellationToken>,
}

/// A delivery is written as what the target is to receive.
impl Serialize for Delivery {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.body {
            Some(body) => body.serialize(serializer),
            None => self.envelope.serialize(serializer),
        }
    }
}

impl Delivery {
    /// The key by which a target can tell a repeat from a new try. Two routes may share a target,
    /// which must not take the second's call for a repeat of the first's.
    pub fn idempotency_key(&self) -> String {
        let refusals = self.calls.refusals;
        let tries = match self.link {
            0 => refusals.to_string(),
            link => format!("{refusals}.{link}"),
        };
        let suffix = keys::digest([&*self.shard.first_name, &tries]);
        format!("{}-{suffix:.KEY_SUFFIX_CHARS$}", self.envelope.event_key)
    }

    /// The same for every call with this event. Two routes may send it to one place, which must keep both.
    pub fn message_id(&self) -> String {
        keys::digest([&*self.shard.first_name, &self.envelope.event_key])
    }

    /// What a message that carries one event says of it.
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = vec![
            (IDEMPOTENCY_KEY, self.idempotency_key()),
            ("Handoff-Event-Key", self.envelope.event_key.clone()),
            ("Handoff-Sequence", self.sequence.to_string()),
            correlation_header(&self.envelope),
        ];
        if let Some(parent) = &self.traceparent {
            headers.push(("traceparent", printable(parent, LONGEST_HEADER)));
        }
        headers
    }

    /// Refuses a transform that gave nothing, as a `select` can. The target would get the word null.
    pub fn check_body(&self) -> Result<(), Failure> {
        match self.body {
            Some(Value::Null) => Err(Failure::permanent(
                "the transform gave nothing to send; to drop events, use when",
            )),
            _ => Ok(()),
        }
    }

    pub fn json(&self) -> Result<Vec<u8>, Failure> {
        self.check_body()?;
        let mut json = Vec::with_capacity(USUAL_JSON_BYTES);
        serde_json::to_writer(&mut json, self)
            .map_err(|_| Failure::permanent("the event cannot be written as JSON"))?;
        Ok(json)
    }
}

pub(super) fn correlation_header(envelope: &Envelope) -> (&'static str, String) {
    (
        "Handoff-Correlation-Id",
        printable(&envelope.correlation_id, LONGEST_HEADER),
    )
}
