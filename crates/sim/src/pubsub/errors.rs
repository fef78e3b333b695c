//! The Pub/Sub API's errors, with their statuses and trailers.

use serde::{Deserialize, Serialize};
use tonic::{Code, Status};

/// An error that the Pub/Sub API can end a call with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamError {
    Auth,
    AuthHeaders,
    ReplayIdCorrupted,
    ReplayIdMissing,
    InvalidCredit,
    TopicMismatch,
    BlankSchemaId,
    TopicNotFound,
    TopicPermission,
    CannotSubscribe,
    License,
    SchemaUnavailable,
    DeliveryLimit,
    ServiceProtection,
    StreamLimit,
    ClientLimit,
    ServiceUnavailable,
    Internal,
    ReplayRepeated,
    OrgMigrated,
    FetchOverflow,
    /// Has no `error-code`, like a stream that HTTP/2 has reset.
    Reset,
}

impl StreamError {
    /// The gRPC status, with Salesforce's trailers, for the call named `rpc`.
    pub(crate) fn status(self, rpc: &str, rpc_id: &str) -> Status {
        let (status, code, message) = self.row();
        if self == Self::Reset {
            return Status::new(status, message);
        }
        let mut status = Status::new(status, format!("{message} rpcId: {rpc_id}"));
        let rpc = if self == Self::AuthHeaders {
            "Base"
        } else {
            rpc
        };
        let code = format!("sfdc.platform.eventbus.grpc.{code}");
        for (key, value) in [
            ("error-code", code.as_str()),
            ("rpc-id", rpc_id),
            ("type", rpc),
        ] {
            if let Ok(value) = value.parse() {
                status.metadata_mut().insert(key, value);
            }
        }
        status
    }

    #[rustfmt::skip]
    fn row(self) -> (Code, &'static str, &'static str) {
        use Code::*;
        match self {
            Self::Auth => (Unauthenticated, "service.auth.error", "An authentication exception occurred."),
            Self::AuthHeaders => (Unauthenticated, "service.auth.headers.invalid", "The auth headers can't be blank."),
            Self::ReplayIdCorrupted =>
                (InvalidArgument, "subscription.fetch.replayid.corrupted", "The Replay ID validation failed."),
            Self::ReplayIdMissing =>
                (InvalidArgument, "subscription.fetch.replayid.validation.failed", "CUSTOM needs a Replay ID."),
            Self::InvalidCredit =>
                (InvalidArgument, "subscription.fetch.requested.events.invalid", "Request at least one event."),
            Self::TopicMismatch => (InvalidArgument, "subscription.fetch.topic.mismatch", "The topic has changed."),
            Self::BlankSchemaId => (InvalidArgument, "schema.validation.failed", "The schema ID can't be blank."),
            Self::TopicNotFound => (NotFound, "topic.not.found", "The topic information was not found."),
            Self::TopicPermission =>
                (PermissionDenied, "topic.meta.permission", "The credentials or the topic name are not correct."),
            Self::CannotSubscribe =>
                (PermissionDenied, "subscription.topic.cannot.subscribe", "The user can't subscribe to the topic."),
            Self::License => (PermissionDenied, "service.tenant.license", "The org is not licensed."),
            Self::SchemaUnavailable => (Unavailable, "schema.api.unavailable", "The schema is unavailable."),
            Self::DeliveryLimit => (ResourceExhausted, "subscription.limit.exceeded", "The delivery limit is spent."),
            Self::ServiceProtection => (ResourceExhausted, "service.protection.triggered", "Too many requests."),
            Self::StreamLimit => (ResourceExhausted, "service.protection.stream.limit.triggered", "Too many streams."),
            Self::ClientLimit => (ResourceExhausted, "concurrent.client.limit.exceeded", "Too many clients."),
            Self::ServiceUnavailable => (Internal, "service.unavailable", "The service is unavailable."),
            Self::Internal => (Internal, "subscription.internal.error", "An internal error occurred."),
            Self::ReplayRepeated => (Internal, "subscription.fetch.replay.repeated", "A Replay ID was repeated."),
            Self::OrgMigrated => (Unavailable, "service.org.migrated", "The org has moved."),
            Self::FetchOverflow => (InvalidArgument, "subscription.fetch.overflow", "Too many events are requested."),
            Self::Reset => (Internal, "", "The stream was reset."),
        }
    }
}
