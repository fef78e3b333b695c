//! Where a route's events go.

pub(crate) mod http;
pub(crate) mod nats;
mod postgres;
mod stdout;

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::Envelope;
use handoff_core::config::{self, Config, ConfigError, Located};
use handoff_core::failure::Failure;
use handoff_core::text::printable;
use handoff_journal::{Journal, Lease};
use handoff_salesforce::Org;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::stages::Scope;

/// The contract of every kind of target:
///
/// - `Ok` means that the target has the event for good. Handoff then forgets it.
/// - Calls for different keys overlap. Calls for one key do not, and come in order.
/// - An event may come again, under the same key, when an earlier outcome is unknown.
/// - Every call has a deadline. It may be dropped at any point, when the shard's lease is lost.
/// - A target that waits before it sends checks the lease after the wait.
/// - An error is classed by whose fault it is, and its `error` holds no field value and no secret.
#[async_trait]
pub(crate) trait Target: Send + Sync {
    /// Gives the target's answer, or null if it has none.
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Result<Value, Failure>;

    /// For a target whose answer may only name a task, which has the event for good once it succeeds.
    fn tasks(&self) -> Option<&http::Tasks> {
        None
    }

    /// For `handoff check`: what was found, if the target can be tried without changing anything.
    async fn check(&self) -> Option<Result<String, Failure>> {
        None
    }
}

pub(crate) struct Delivery {
    /// Always complete.
    pub envelope: Arc<Envelope>,
    /// What the route's transform made of it.
    pub body: Option<Value>,
    pub scope: Scope,
    /// Its sequence in the journal.
    pub sequence: u64,
    pub shard: u32,
    pub journal: Journal,
    pub lease: Lease,
    pub traceparent: Option<String>,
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
    /// The values of [`crate::stages::VARIABLES`].
    pub fn variables(&self) -> [&Value; 3] {
        self.scope.variables()
    }

    /// What every message to a target says of its event.
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = vec![
            ("Handoff-Sequence", self.sequence.to_string()),
            correlation_header(&self.envelope),
        ];
        headers.extend(
            self.traceparent
                .as_ref()
                .map(|parent| ("traceparent", printable(parent, 256))),
        );
        headers
    }

    /// A `select` in a transform would otherwise send the word null.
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
        serde_json::to_vec(self)
            .map_err(|_| Failure::permanent("the event cannot be written as JSON"))
    }
}

fn correlation_header(envelope: &Envelope) -> (&'static str, String) {
    (
        "Handoff-Correlation-Id",
        printable(&envelope.correlation_id, 256),
    )
}

/// What a target is built from.
pub(crate) struct Context<'a> {
    pub config: &'a Arc<Config>,
    pub name: &'a str,
    pub route: &'a Located<config::Route>,
    pub org: &'a Org,
}

/// Resolves and checks the target's settings. Connects to nothing.
pub(crate) fn build(context: &Context<'_>) -> Result<Box<dyn Target>, ConfigError> {
    Ok(match &context.route.to {
        config::Target::Http(settings) => Box::new(http::Http::new(settings, context)?),
        config::Target::Nats(settings) => Box::new(nats::Nats::new(settings, context)?),
        config::Target::Postgres(settings) => postgres::build(settings, context)?,
        config::Target::Stdout(_) => Box::new(stdout::Stdout::new()),
    })
}
