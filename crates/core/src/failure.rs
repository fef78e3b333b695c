//! The three classes of error, and what follows from each.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backoff::Backoff;
use crate::text::printable;
use crate::timing::scaled;

const QUICK_RETRIES: u32 = 3;
const ERROR_CHARS: usize = 500;
const EXCERPT_CHARS: usize = 1000;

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
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    /// An object with more for a route's failure writeback, such as a task's last status.
    #[serde(skip)]
    pub detail: Option<Box<serde_json::Value>>,
}

impl Failure {
    pub fn new(class: Class, error: impl AsRef<str>) -> Self {
        let error = printable(error.as_ref(), ERROR_CHARS);
        Self {
            class,
            error,
            excerpt: None,
            needs_review: false,
            retry_after: None,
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

    pub fn quoting(self, said: &str) -> Self {
        Self {
            excerpt: Some(printable(said, EXCERPT_CHARS)).filter(|excerpt| !excerpt.is_empty()),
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

    /// What a shard does with an event that has failed `earlier` times before in this visit.
    pub fn consequence(&self, earlier: u32, was_probe: bool) -> Consequence {
        match self.class {
            Class::Outage => Consequence::WaitInPlace,
            Class::Retryable if earlier < QUICK_RETRIES && !was_probe && !self.needs_review => {
                let wait =
                    Backoff::nth(Duration::from_millis(100), Duration::from_secs(1), earlier);
                Consequence::QuickRetry(scaled(wait))
            }
            Class::Retryable | Class::Permanent => Consequence::Case,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Consequence {
    WaitInPlace,
    QuickRetry(Duration),
    Case,
}

/// The class of an HTTP status that is not a success.
pub fn class_of_status(status: u16) -> Class {
    match status {
        401 | 429 | 502 | 503 => Class::Outage,
        408 | 500.. => Class::Retryable,
        _ => Class::Permanent,
    }
}
