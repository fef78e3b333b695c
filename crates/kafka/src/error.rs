//! What went wrong, in the terms that decide what to do about it.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

/// Its message holds no password, and nothing from a message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[source]
    cause: Option<KafkaError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The cluster or a partition cannot be reached just now. A write may have been stored.
    Unavailable,
    /// The brokers refuse the login.
    Login,
    /// The user may not use this topic or group.
    Forbidden,
    NoSuchTopic,
    /// The brokers refuse this message, and would again.
    BadMessage,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cause: None,
        }
    }

    /// `failure` is the client's last word on its connections, which says more than a timeout does.
    pub(crate) fn about(subject: &str, cause: KafkaError, failure: Option<String>) -> Self {
        let code = cause.rdkafka_error_code();
        let kind = code.map_or(ErrorKind::Unavailable, kind_of);
        let said = code.map_or_else(|| cause.to_string(), |code| code.to_string());
        let message = match (kind, failure) {
            (ErrorKind::NoSuchTopic, _) => format!("{subject} does not exist"),
            (ErrorKind::Forbidden, _) => format!("Kafka's ACLs do not allow this use of {subject}"),
            (ErrorKind::BadMessage, _) => format!("{subject} refuses the message: {said}"),
            (ErrorKind::Login, failure) => {
                format!("Kafka refuses the login: {}", failure.unwrap_or(said))
            }
            (ErrorKind::Unavailable, Some(failure)) if code.is_some_and(is_about_connections) => {
                format!("cannot reach Kafka: {failure}")
            }
            (ErrorKind::Unavailable, _) => format!("{subject}: {said}"),
        };
        Self {
            kind,
            message,
            cause: Some(cause),
        }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

fn kind_of(code: Code) -> ErrorKind {
    match code {
        Code::Authentication | Code::SaslAuthenticationFailed => ErrorKind::Login,
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed => ErrorKind::Forbidden,
        Code::UnknownTopic | Code::UnknownTopicOrPartition => ErrorKind::NoSuchTopic,
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::InvalidTimestamp
        | Code::InvalidTopic => ErrorKind::BadMessage,
        _ => ErrorKind::Unavailable,
    }
}

pub(crate) fn is_about_connections(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::SSL
            | Code::OperationTimedOut
            | Code::MessageTimedOut
    )
}
