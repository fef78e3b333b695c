//! What a kind of target must do, and what it can rely on.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::Envelope;
use handoff_core::config::{self, Config, Located, Rate};
use handoff_core::failure::{FailedRequest, Failure};
use handoff_core::hospital::Task;
use handoff_salesforce::Org;
use serde_json::{Value, json};

use super::delivery::Delivery;
use crate::batch::BatchLimits;
use crate::scope::Scope;

/// A system that events are delivered to.
///
/// A target can rely on this:
///
/// - One key's events come in order, and never together in one call or in overlapping calls.
/// - It is called only while the worker holds the events' shards. When a lease runs out, the call
///   is dropped wherever it is.
/// - An event comes again, under the same event key, if an earlier outcome is unknown.
///
/// And it must keep to this:
///
/// - [`Answer::Accepted`] means that it has the event for good. Handoff then forgets the event.
/// - Every call has a deadline.
/// - A failure is classed by whose fault it is, and its `error` holds no field value or secret.
#[async_trait]
pub(crate) trait Target: Send + Sync + 'static {
    /// One event in the form in which it is sent.
    type Item: Send + Sync + 'static;

    fn pacing(&self) -> Pacing {
        Pacing::default()
    }

    /// Does the work that concerns one event alone, so that a bad event never reaches a batch.
    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Self::Item, Failure>;

    /// Makes one call, and gives a reply for each item, in order. An error is the whole call's.
    /// Without [`Pacing::batch`] there is exactly one item.
    async fn send(&self, items: &[&Self::Item]) -> Result<Vec<Reply>, Failure>;

    /// Goes on with an event for which it answered [`Answer::Pending`] or [`Rejection::Task`].
    async fn resume(&self, unfinished: Unfinished, _envelope: &Envelope) -> Reply {
        unfinished.without_tasks()
    }

    /// For a case: the request that was made for this event.
    async fn show_request(&self, _delivery: &Delivery) -> Option<FailedRequest> {
        None
    }

    /// For `handoff check`: what it finds when it tries itself without changing anything. `None` if
    /// it cannot be tried that way.
    async fn check(&self) -> Option<Result<String, Failure>> {
        None
    }
}

/// How one worker may call a target.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pacing {
    /// Set if one call can carry many events.
    pub batch: Option<BatchLimits>,
    pub rate: Option<Rate>,
    /// The most calls in flight.
    pub concurrency: Option<NonZeroU16>,
    /// For a target that cannot fence a late call out: how long after its start a call with an
    /// [unknown effect](handoff_core::failure::Effect::Unknown) can still land. The key's later
    /// events wait that long. Setting it also makes [`Delivery::calls`] count.
    pub settle: Option<Duration>,
}

/// What a target says of one event.
pub(crate) type Reply = Result<Answer, Rejection>;

pub(crate) enum Answer {
    /// The target has the event for good. The value is for `remember` and writeback, and may be null.
    Accepted(Value),
    /// The target has begun work that it will finish later. The event's key waits until then.
    Pending(Task),
    /// Nothing was done: the target needs the record's whole current state instead.
    NeedsRecord,
}

pub(crate) enum Rejection {
    Failed(Failure),
    /// The breaker opened while the call waited. Only the driver says this.
    NotSent,
    /// The target took the event, but its task failed or could not be followed.
    Task {
        failure: Failure,
        /// Where a retry goes on from. Without it, a retry sends the event again.
        unfinished: Option<Unfinished>,
    },
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// An event that the target has been sent, and that is not yet known to be done.
pub(crate) enum Unfinished {
    Task(Task),
    /// The target's answer, which may name a task.
    Unread(Value),
}

impl Unfinished {
    /// The reply of a target that follows no tasks, though an earlier configuration did.
    pub fn without_tasks(self) -> Reply {
        match self {
            Self::Unread(answer) => Ok(Answer::Accepted(answer)),
            Self::Task(_) => Err(Rejection::Task {
                failure: Failure::permanent(
                    "the target has a task for this event, but the route no longer has task settings",
                ),
                unfinished: Some(self),
            }),
        }
    }
}

/// What a target is built from.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub config: &'a Arc<Config>,
    /// The route's name.
    pub name: &'a str,
    pub route: &'a Located<config::Route>,
    pub org: &'a Org,
}

/// Shows what a target would be sent, without sending it.
#[async_trait]
pub(crate) trait RequestPreview: Send + Sync {
    async fn show(&self, envelope: &Envelope, scope: &Scope, body: Value)
    -> Result<Value, Failure>;

    /// Where the event would go, without secrets and, unless `has_values`, without its values.
    async fn shown_url(&self, _: &Envelope, _: &Scope, _has_values: bool) -> Option<String> {
        None
    }
}

/// The preview of a target that is sent nothing but the body.
pub(super) struct BodyPreview;

#[async_trait]
impl RequestPreview for BodyPreview {
    async fn show(&self, _: &Envelope, _: &Scope, body: Value) -> Result<Value, Failure> {
        Ok(json!({"body": body}))
    }
}

/// The jq in a target's settings that reads the event. Updates are completed with the fields that it names.
#[derive(Default)]
pub(crate) struct Jq {
    pub over_envelope: Vec<String>,
    /// Its input is the transform's result or, without a transform, the envelope.
    pub over_body: Vec<String>,
    /// It is over the envelope too, and chooses between requests such as a create and an update.
    pub choosing_request: Vec<String>,
}

/// The form of a target's messages, for `handoff asyncapi`.
#[derive(Default)]
pub struct Description {
    /// The name and the meaning of each header that Handoff sets.
    pub headers: Vec<(&'static str, &'static str)>,
    pub payload: Payload,
    pub writes_to_stdout: bool,
}

/// What one message to a target holds.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Payload {
    /// One event's body.
    #[default]
    One,
    /// What the transform gives or, without one, the event's fields.
    Fields,
    /// An array of events' bodies.
    Array,
    /// Whatever the named setting makes of them.
    ShapedBy(&'static str),
}
