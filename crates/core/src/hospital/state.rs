//! The states of a case, and the route's settings that decide between them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Retry;

/// Where a case stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    /// The event failed, and will be retried by itself.
    RetryableError,
    /// The event failed in a way that a retry will not mend.
    PermanentError,
    /// The retries are spent, or the target may have acted on the event already.
    ManualReview,
    /// The target is still working on a task for this event.
    Pending,
    /// The event is set aside, and later events of its key go on without it.
    Skipped,
    /// The event needs nothing more.
    Resolved,
    /// An operator has given the event up.
    Discarded,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::RetryableError,
        Self::PermanentError,
        Self::ManualReview,
        Self::Pending,
        Self::Skipped,
        Self::Resolved,
        Self::Discarded,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::RetryableError => "RETRYABLE_ERROR",
            Self::PermanentError => "PERMANENT_ERROR",
            Self::ManualReview => "MANUAL_REVIEW",
            Self::Pending => "PENDING",
            Self::Skipped => "SKIPPED",
            Self::Resolved => "RESOLVED",
            Self::Discarded => "DISCARDED",
        }
    }

    /// Whether the case is over for good. Its event is no longer kept.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Resolved | Self::Discarded)
    }

    /// Whether later events with the same sequence key must wait behind this case.
    pub fn holds_key(self) -> bool {
        !self.is_closed() && self != Self::Skipped
    }

    /// Nothing more happens unless somebody acts.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::PermanentError | Self::ManualReview)
    }
}

/// Reads a name in upper or lower case, with `-` or `_`.
impl std::str::FromStr for State {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.replace('-', "_").to_ascii_uppercase();
        let state = Self::ALL.into_iter().find(|state| state.as_str() == name);
        state.ok_or_else(|| format!("the states are {}", Self::ALL.map(Self::as_str).join(", ")))
    }
}

/// What happens to a key when an error is permanent or the retries are spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// The key stays held until an operator acts.
    Block,
    /// The event is set aside and the key goes on.
    Skip,
    /// All that waits is replaced by the record's current state.
    Collapse,
}

/// A route's settings for its failed events.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub policy: Policy,
    pub retry: Retry,
}
