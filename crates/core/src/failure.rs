//! Why an attempt failed, and what that says about whose fault it was.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::printable;

const ERROR_CHARS: usize = 500;
const EXCERPT_CHARS: usize = 1000;

/// What a failure seems to be, before it is compared with how other events fare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Nothing would get through, whichever event it was.
    Outage,
    /// This event may get through later.
    Retryable,
    /// This event will not get through as it is.
    Permanent,
}

/// The step of a delivery at which it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Decode,
    Refetch,
    Filter,
    Parent,
    Lookup,
    Transform,
    Target,
    Task,
    Remember,
    Writeback,
}

impl Stage {
    /// Whether an event that got this far was wanted by the route's `when`.
    pub fn follows_filter(self) -> bool {
        !matches!(self, Self::Decode | Self::Refetch | Self::Filter)
    }
}

/// One failed attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub class: Class,
    /// The cause. It holds no field value or secret, because it is logged, and cases are grouped by it.
    pub error: String,
    /// What the other side said, which may quote field values. Only a case keeps it.
    pub excerpt: Option<String>,
    /// The target may have acted, and must not be asked again until someone has looked.
    pub needs_review: bool,
    /// The class may be wrong about whose fault it is. One bad event can cause a 503, and a broken
    /// target can answer every call with 404.
    #[serde(default)]
    pub is_ambiguous: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Duration>,
    /// Only a case stores it. Beside a parked event it could double that event's size.
    #[serde(skip)]
    pub request: Option<Box<FailedRequest>>,
    #[serde(skip)]
    pub call: Call,
    /// An object with more for a route's failure writeback, such as a task's last status.
    #[serde(skip)]
    pub detail: Option<Box<serde_json::Value>>,
}

/// The request that failed, as a case may show it: without secrets, and without field values where
/// the configuration keeps those out of cases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedRequest {
    pub method: String,
    pub url: String,
    pub body: Option<String>,
}

/// What is known of the call to the target that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Call {
    pub effect: Effect,
    pub began: Option<Timestamp>,
    /// It timed out or took long, so trying again at once would hold its shard up as long again.
    pub was_slow: bool,
    /// The HTTP status with which the target refused it.
    pub status: Option<u16>,
    /// The call worked, and its answer refused this event by itself. That is no sign of an outage.
    pub has_own_result: bool,
}

/// What a failed call did in the target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Effect {
    /// The target did not look at the event.
    #[default]
    None,
    /// The target said no. It may remember that answer under the call's idempotency key.
    Refused,
    /// The target may have carried the call out, or may be doing so still.
    Unknown,
    /// The call was to delete something, and the target says that it has no such thing.
    AlreadyGone,
    /// The target says that it has lost the record, which the route will create again if that holds.
    Lost,
}

/// Whose fault a failure is, going by the failure alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    Target,
    ProbablyTarget,
    Either,
    Event,
}

impl Failure {
    pub fn new(class: Class, error: impl AsRef<str>) -> Self {
        Self {
            class,
            error: printable(error.as_ref(), ERROR_CHARS),
            excerpt: None,
            needs_review: false,
            is_ambiguous: false,
            retry_after: None,
            request: None,
            call: Call::default(),
            detail: None,
        }
    }

    pub fn outage(error: impl AsRef<str>) -> Self {
        Self::new(Class::Outage, error)
    }

    pub fn retryable(error: impl AsRef<str>) -> Self {
        Self::new(Class::Retryable, error)
    }

    pub fn permanent(error: impl AsRef<str>) -> Self {
        Self::new(Class::Permanent, error)
    }

    /// The failure that an HTTP status stands for, if it is not a success.
    pub fn of_status(status: u16, error: impl AsRef<str>) -> Self {
        let (class, is_ambiguous) = match status {
            401 | 429 | 503 => (Class::Outage, true),
            408 | 500.. => (Class::Retryable, true),
            // These speak of the address or of the caller, which all events share.
            300..=399 | 403..=405 | 407 | 410 | 421 | 426 => (Class::Permanent, true),
            _ => (Class::Permanent, false),
        };
        Self {
            is_ambiguous,
            ..Self::new(class, error)
        }
    }

    pub fn quoting(self, said: &str) -> Self {
        let excerpt = printable(said, EXCERPT_CHARS);
        Self {
            excerpt: (!excerpt.is_empty()).then_some(excerpt),
            ..self
        }
    }

    /// Marks a failure after which the target may have acted, so that an operator must look.
    pub fn for_review(self) -> Self {
        Self {
            needs_review: true,
            ..self
        }
    }

    pub fn with_effect(mut self, effect: Effect) -> Self {
        self.call.effect = effect;
        self
    }

    pub fn blame(&self) -> Blame {
        match self.class {
            Class::Outage if self.is_ambiguous => Blame::ProbablyTarget,
            Class::Outage => Blame::Target,
            _ if self.call.has_own_result => Blame::Event,
            _ if self.retry_after.is_some() && !self.needs_review => Blame::ProbablyTarget,
            Class::Retryable => Blame::Either,
            Class::Permanent if self.is_ambiguous => Blame::Either,
            Class::Permanent => Blame::Event,
        }
    }
}
