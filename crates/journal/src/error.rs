//! What can go wrong. Callers decide by an error's kind, never by its text.

use std::time::Duration;

use async_nats::{ConnectError, StatusCode};
use handoff_core::config::ConfigError;
use handoff_core::text::causes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to NATS failed. Its text is complete: it includes that of its causes.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The call had no answer, and may succeed later. A write may still have been stored.
    #[error("NATS: {0}")]
    Unavailable(#[from] Outage),
    /// A write was refused for lack of room.
    #[error(transparent)]
    Full(#[from] Full),
    /// These streams have held data, and the server no longer has them.
    #[error(
        "NATS no longer has {}, and Handoff waits for you. The server may have failed to open its \
         files: see its log, and restore them or mend its encryption key. To go on without what \
         is missing, run `handoff stores remake`",
        .0.join(", ")
    )]
    Gone(Vec<String>),
    /// The named stream, consumer or object is not there.
    #[error("{0} does not exist")]
    Missing(String),
    /// A conditional write was refused, because its subject has been written since it was read.
    #[error("another program wrote first")]
    Conflict,
    /// An atomic batch was refused, because the server knows one of its message ids.
    #[error("the batch holds an event that is already journaled")]
    Duplicate,
    /// This program may no longer write: its lease has run out, or a newer owner has written.
    #[error("another program has taken over")]
    Fenced,
    /// Any other refusal, with JetStream's error code.
    #[error("NATS refused: {description} (code {code})")]
    Refused { code: u64, description: String },
    /// A stored value or a reply does not have the expected form.
    #[error("cannot read {what}: {why}")]
    Unreadable {
        what: String,
        #[source]
        why: Cause,
    },
    /// The server or the stores cannot serve this configuration. The text says what to change.
    #[error("{0}")]
    Unsuitable(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
}

/// What has no room.
#[derive(Debug, thiserror::Error)]
pub enum Full {
    /// The named store is at its own limit.
    #[error("{0} is full")]
    Store(String),
    #[error(
        "the NATS server's store, or the account's share of it, is full; \
         `handoff status` names what fills it"
    )]
    Server,
}

/// The ways in which NATS can be [unavailable](Error::Unavailable).
#[derive(Debug, thiserror::Error)]
pub enum Outage {
    #[error("cannot connect to {servers}: {}; {advice}", causes(.source))]
    CannotConnect {
        servers: String,
        advice: &'static str,
        source: ConnectError,
    },
    #[error("the connection is down")]
    Disconnected,
    /// Nothing on the server subscribes to a request's subject.
    #[error("nothing serves {store}; is JetStream on, and has it a leader?")]
    NoResponders { store: String },
    /// The same, for a subject that a route publishes to.
    #[error("no stream takes the target's subject; make one that does")]
    NoStreamForSubject,
    #[error(
        "no reply from {store} in {waited:?}; the server is busy, or does not permit this user that"
    )]
    NoReply { store: String, waited: Duration },
    /// JetStream answered with an error that passes by itself, as during an election.
    #[error("{description}")]
    NotReady { code: u64, description: String },
    #[error("{0} is starting")]
    Starting(String),
    #[error("reading {store} gave {status}")]
    ReadFailed { store: String, status: StatusCode },
    #[error("{0} has lost its newest messages just now")]
    Shrunk(String),
    #[error("an earlier write is still being stored")]
    WriteInProgress,
    #[error("the connection was lost during a pull")]
    PullInterrupted,
    #[error("{consumer} did not answer a pull")]
    PullUnanswered { consumer: String },
    /// The server ended a pull early, as it does when the consumer is deleted.
    #[error("{consumer}: {status} {description}")]
    PullEnded {
        consumer: String,
        status: StatusCode,
        description: String,
    },
    /// A consumer delivered a message without the one before it.
    #[error("{consumer} passed over message {sequence}")]
    MessageSkipped { consumer: String, sequence: u64 },
    /// Any other failure of the NATS client.
    #[error("{}", causes(.0.as_ref()))]
    Client(#[source] Cause),
}

impl Error {
    /// Whether retrying is useless, because the configuration or the server must be changed.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Config(_) | Self::Unsuitable(_))
    }

    /// JetStream's error code, if this is a refusal that has no kind of its own.
    pub(crate) fn code(&self) -> Option<u64> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// A failure of the NATS client, or a wait for it that timed out.
    pub(crate) fn client(cause: impl Into<Cause>) -> Self {
        Outage::Client(cause.into()).into()
    }

    pub(crate) fn unreadable(what: impl Into<String>, why: impl Into<Cause>) -> Self {
        Self::Unreadable {
            what: what.into(),
            why: why.into(),
        }
    }

    /// This one drops its cause on purpose: serde's message may quote a field's value.
    pub(crate) fn bad_json(what: impl Into<String>, error: &serde_json::Error) -> Self {
        let column = error.column();
        let why = format!("it is not the JSON that Handoff writes (column {column})");
        Self::unreadable(what, why)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn a_client_error_keeps_its_cause_and_shows_it_once() {
        let error = Error::client(io::Error::new(io::ErrorKind::BrokenPipe, "pipe broke"));
        assert_eq!(causes(&error), "NATS: pipe broke");

        let cause = error.source().and_then(|outage| outage.source()).unwrap();
        let cause = cause.downcast_ref::<io::Error>().unwrap();
        assert_eq!(cause.kind(), io::ErrorKind::BrokenPipe);
    }

    #[test]
    fn bad_json_never_quotes_a_value() {
        let cause = serde_json::from_str::<u32>(r#""078-05-1120""#).unwrap_err();
        assert!(cause.to_string().contains("078-05-1120"));

        let error = Error::bad_json("an event", &cause);
        assert!(!format!("{} {error:?}", causes(&error)).contains("078-05-1120"));
    }
}
