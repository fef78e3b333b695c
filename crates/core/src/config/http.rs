//! The `http` target.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::positive;
use super::{Auth, Expression, Located, Period, Rate, Setting};

/// Sends each event to an HTTP API.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// Where to send events. Its path and query may hold `{{ jq }}`.
    pub url: Setting,
    #[serde(default)]
    #[schemars(with = "Option<Method>")]
    pub method: Method,
    /// Alternative requests to the same server. The first whose `when` is true is sent. If none is,
    /// `url` and `method` are used.
    #[serde(default)]
    pub requests: Vec<Request>,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub auth: Option<Auth>,
    /// Sign requests as Standard Webhooks, with this `whsec_` secret.
    pub signing_secret: Option<Setting>,
    /// How long one request may take. The default is 30s.
    #[serde(default = "timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
    /// A PEM file of certificate authorities to trust as well as the system's.
    pub ca_file: Option<Setting>,
    /// A client certificate in PEM, with `key_file`.
    pub cert_file: Option<Setting>,
    pub key_file: Option<Setting>,
    /// The most calls that one worker makes, such as `10/s`.
    pub rate: Option<Rate>,
    /// The most calls that one worker has in flight.
    pub concurrency: Option<NonZeroU16>,
    /// What to do after a call that may or may not have been carried out, such as one that timed
    /// out.
    #[serde(default)]
    #[schemars(with = "Option<OnUnknown>")]
    pub on_unknown: OnUnknown,
    /// How long after its start such a call can still take effect. The key's later events wait that
    /// long. The default is twice `timeout`; use `0s` if the target honours idempotency keys.
    pub settle: Option<Period>,
    /// jq over the answer, with `$status`: true if the target has refused the event although its
    /// status says success.
    pub failed_when: Option<Expression>,
    /// jq over the answer, with `$status`: true if the event has failed and is worth trying again.
    pub retry_when: Option<Expression>,
    pub batch: Option<Located<Batch>>,
    pub task: Option<Tasks>,
}

pub(super) fn timeout() -> Period {
    Period::seconds(30)
}

/// An HTTP method. `GET` and `DELETE` send no body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(extend("enum" = ["POST", "PUT", "PATCH", "DELETE", "GET", "post", "put", "patch", "delete", "get"]))]
pub enum Method {
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
    #[serde(alias = "get")]
    Get,
}

/// A method or URL to use for the events that match `when`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub when: Expression,
    pub method: Option<Method>,
    pub url: Option<Setting>,
}

/// What to do when it is not known whether the target carried out a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnUnknown {
    /// Send it again, under the same idempotency key.
    #[default]
    Retry,
    /// Open a case in MANUAL_REVIEW.
    Review,
}

/// Sends several events in one request: up to a window from each shard.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// The most events in one request.
    pub size: Option<NonZeroU16>,
    /// jq that makes the request's body from the array of the events' bodies.
    pub body: Option<Expression>,
    /// jq that turns the response into an array with an object for each event, whose `status` is an
    /// HTTP status.
    pub results: Option<Expression>,
}

/// For a target that answers with a task to poll.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tasks {
    /// The task's id in the response. Null means that the work is already done.
    pub id: Expression,
    /// The task's status URL, with `{{ .taskId }}`.
    pub url: Setting,
    /// jq over the status response: true once the task has succeeded.
    pub succeeded: Expression,
    /// jq over the status response: true once the task has failed.
    pub failed: Expression,
    /// How often to poll the task. The default is 5s.
    #[serde(default = "poll_every", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub every: Period,
    #[serde(default = "task_timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
}

fn poll_every() -> Period {
    Period::seconds(5)
}

fn task_timeout() -> Period {
    Period::seconds(3600)
}
