//! Reports a case to the log, to the notification channel and to its record in Salesforce.

use std::time::Duration;

use handoff_core::Envelope;
use handoff_core::backoff::Backoff;
use handoff_core::failure::{Class, Failure, Stage};
use handoff_core::hospital::{Case, State};
use handoff_core::notification::{Kind, Notification};
use handoff_journal::Health;
use serde_json::{Value, json};

use super::Lane;

const WRITEBACK_TRIES: usize = 3;
/// The shard's other cases wait meanwhile.
const WRITEBACK_TIMEOUT: Duration = Duration::from_secs(10);

/// Logs a failed case's change of state, and notifies if it has just opened or stopped retrying.
pub(super) fn announce(health: &Health, before: &Case, case: &Case) {
    let waits_for_parent = case.stage == Stage::Parent && case.state == State::RetryableError;
    if case.state == before.state || case.state == State::Pending || waits_for_parent {
        return;
    }
    tracing::warn!(
        route = case.route,
        record = case.record_id,
        correlationId = case.correlation_id,
        "case {} is {}: {}",
        case.id,
        case.state.as_str(),
        case.error
    );
    let kind = match before.state {
        State::Pending => Kind::CasesOpened,
        State::RetryableError => Kind::CasesStuck,
        _ => return,
    };
    health.notify(Notification {
        correlation_id: Some(case.correlation_id.clone()),
        case: Some(case.id),
        ..Notification::new(kind, &case.route, &case.error)
    });
}

/// Runs the route's `writeback.on_failure`. The case already records the failure, so a write that
/// does not work is only logged.
pub(super) async fn write_back(lane: &Lane, case: &Case, envelope: &Envelope, failure: &Failure) {
    if !lane.route.pipeline.writes_back_failures() {
        return;
    }
    let mut input = failure
        .detail
        .as_deref()
        .cloned()
        .unwrap_or_else(|| json!({}));
    input["error"] = json!(failure.error);
    input["response"] = json!(failure.excerpt);
    input["case"] = json!(case.id);
    let written = tokio::time::timeout(
        WRITEBACK_TIMEOUT,
        write_with_retries(lane, envelope, &input),
    )
    .await;
    let written =
        written.unwrap_or_else(|_| Err(Failure::outage("Salesforce did not answer in time")));
    if let Err(failure) = written {
        tracing::warn!(
            route = case.route,
            correlationId = case.correlation_id,
            "case {}: its error is not written back: {}",
            case.id,
            failure.error
        );
    }
}

async fn write_with_retries(
    lane: &Lane,
    envelope: &Envelope,
    input: &Value,
) -> Result<(), Failure> {
    let write = || {
        lane.route
            .pipeline
            .write_back_failure(&lane.shard, envelope, input)
    };
    let mut backoff = Backoff::default();
    for _ in 1..WRITEBACK_TRIES {
        match write().await {
            Err(failure) if failure.class != Class::Permanent => {
                tokio::time::sleep(backoff.step()).await
            }
            done => return done,
        }
    }
    write().await
}
