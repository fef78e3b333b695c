//! What each gRPC failure means.

use handoff_core::text::causes;
use tonic::{Code, Status};

use crate::{Error, ErrorKind};

const CODE_PREFIX: &str = "sfdc.platform.eventbus.grpc.";

/// The error for a failed call. Salesforce's `error-code` trailer is more exact than the gRPC
/// status, so it decides where there is one.
pub(super) fn error(what: &str, status: &Status) -> Error {
    let code = status
        .metadata()
        .get("error-code")
        .and_then(|code| code.to_str().ok())
        .unwrap_or_default();
    let code = code.trim_start_matches(CODE_PREFIX);
    if code.is_empty()
        && let Some(cause) = std::error::Error::source(status)
    {
        let message = format!(
            "{what}: no connection to the Pub/Sub API at pubsub_url: {}",
            causes(cause)
        );
        return Error::new(ErrorKind::Unavailable, message).with_source(status.clone());
    }
    let (kind, meaning) = meaning(status.code(), code);
    let name = if code.is_empty() {
        format!("{:?}", status.code())
    } else {
        code.to_owned()
    };
    Error::new(
        kind,
        format!("{what}: {meaning} ({name}: {})", status.message()),
    )
    .with_code(code)
}

fn meaning(status: Code, code: &str) -> (ErrorKind, &'static str) {
    use ErrorKind::*;
    match (status, code) {
        (_, "service.auth.headers.invalid") => (
            Login,
            "Salesforce did not get the session's headers; check pubsub_url and any proxy",
        ),
        (
            _,
            "subscription.fetch.replayid.corrupted"
            | "subscription.fetch.replayid.validation.failed",
        ) => (ReplayRefused, "the position has expired or is not valid"),
        (_, "topic.meta.permission") => (
            Denied,
            "no access to the topic; check its spelling and the user's permissions",
        ),
        (_, "service.tenant.license") => (
            Unavailable,
            "the org seems unlicensed; if this lasts, check its edition",
        ),
        (_, "schema.api.unavailable") => (Unavailable, "Salesforce cannot supply the schema now"),
        (_, "subscription.limit.exceeded") => (
            Limit,
            "the org's daily event deliveries are spent; wait, or raise the allocation",
        ),
        (_, "subscription.fetch.overflow") => (Throttled, "too many events were requested"),
        _ if code.ends_with("org.migrated") => (Migrated, "the org is moving to another instance"),
        (Code::Unauthenticated, _) => (SessionEnded, "Salesforce refused the session"),
        (Code::NotFound, _) => (
            NotFound,
            "not found; names are case-sensitive, like /data/AccountChangeEvent",
        ),
        (Code::PermissionDenied, _) => (
            Denied,
            "no access; select the object for Change Data Capture and give the user View All on it",
        ),
        (Code::ResourceExhausted, _) => (Throttled, "too many requests or subscribers at once"),
        (Code::InvalidArgument, _) => (Rejected, "Salesforce refused the request"),
        (Code::Unimplemented, _) => (Config, "this is not the Pub/Sub API; check pubsub_url"),
        _ => (Unavailable, "the Pub/Sub API is unavailable"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Recovery::{Operator, ReplayRefused, Resume, Wait};

    #[test]
    fn each_error_has_its_recovery() {
        let table = [
            (Code::Unauthenticated, "service.auth.error", Resume),
            (
                Code::Unauthenticated,
                "service.auth.headers.invalid",
                Operator,
            ),
            (
                Code::InvalidArgument,
                "subscription.fetch.replayid.corrupted",
                ReplayRefused,
            ),
            (
                Code::InvalidArgument,
                "subscription.fetch.replayid.validation.failed",
                ReplayRefused,
            ),
            (Code::NotFound, "topic.not.found", Operator),
            (Code::PermissionDenied, "topic.meta.permission", Operator),
            (
                Code::PermissionDenied,
                "subscription.topic.cannot.subscribe",
                Operator,
            ),
            (Code::PermissionDenied, "service.tenant.license", Resume),
            (Code::Unavailable, "schema.api.unavailable", Resume),
            (
                Code::ResourceExhausted,
                "subscription.limit.exceeded",
                Wait(Duration::from_mins(15)),
            ),
            (
                Code::ResourceExhausted,
                "service.protection.triggered",
                Wait(Duration::from_secs(10)),
            ),
            (Code::Internal, "subscription.fetch.replay.repeated", Resume),
            (
                Code::Unavailable,
                "service.org.migrated",
                Wait(Duration::from_mins(30)),
            ),
            (Code::Internal, "never.heard.of.it", Resume),
        ];
        for (status, code, recovery) in table {
            let mut status = Status::new(status, "two\nlines\x1b[2J");
            status.metadata_mut().insert(
                "error-code",
                format!("{CODE_PREFIX}{code}").parse().unwrap(),
            );
            let error = error("/data/AccountChangeEvent", &status);
            assert_eq!((error.code(), error.recovery()), (code, recovery));
            assert!(!error.to_string().contains(char::is_control));
        }
    }
}
