//! Tells the log, the chat and the record in Salesforce what has become of a case.

use std::time::Duration;

use handoff_core::Envelope;
use handoff_core::backoff::Backoff;
use handoff_core::failure::{Class, Failure, Stage};
use handoff_core::hospital::{Case, State};
use handoff_core::notification::{Kind, Notification};
use serde_json::{Value, json};

use super::Lane;

const WRITEBACK_TRIES: usize = 3;
/// The shard's other cases wait meanwhile.
const WRITEBACK_PATIENCE: Duration = Duration::from_secs(10);

impl Lane {
    pub(super) fn announce(&self, before: &Case, case: &Case) {
        let is_routine = case.state == State::Pending
            || (case.stage, case.state) == (Stage::Parent, State::RetryableError);
        if case.state == before.state || is_routine {
            return;
        }
        let (route, record, correlation_id) = (&case.route, &case.record_id, &case.correlation_id);
        tracing::warn!(
            route,
            record,
            correlationId = correlation_id,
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
        let news = Notification::new(kind, route, &case.error);
        self.health.notify(Notification {
            correlation_id: Some(correlation_id.clone()),
            case: Some(case.id),
            ..news
        });
    }

    /// The case is the record of the failure, so one that cannot be written back is only logged.
    pub(super) async fn write_back(&self, case: &Case, envelope: &Envelope, failure: &Failure) {
        if !self
            .route
            .writeback
            .as_ref()
            .is_some_and(|writeback| writeback.reports_failures())
        {
            return;
        }
        let mut input = failure
            .detail
            .as_deref()
            .cloned()
            .unwrap_or_else(|| json!({}));
        let facts = [
            ("error", json!(failure.error)),
            ("response", json!(failure.excerpt)),
            ("case", json!(case.id)),
        ];
        facts
            .into_iter()
            .for_each(|(name, fact)| input[name] = fact);
        let written =
            tokio::time::timeout(WRITEBACK_PATIENCE, self.keep_writing(envelope, &input)).await;
        if let Err(failure) =
            written.unwrap_or_else(|_| Err(Failure::outage("Salesforce did not answer in time")))
        {
            let (route, correlation_id) = (&case.route, &case.correlation_id);
            tracing::warn!(
                route,
                correlationId = correlation_id,
                "case {}: its error is not written back: {}",
                case.id,
                failure.error
            );
        }
    }

    async fn keep_writing(&self, envelope: &Envelope, input: &Value) -> Result<(), Failure> {
        let mut pace = Backoff::default();
        for _ in 1..WRITEBACK_TRIES {
            match self.write_back_failure(envelope, input).await {
                Err(failure) if failure.class != Class::Permanent => {
                    tokio::time::sleep(pace.step()).await
                }
                done => return done,
            }
        }
        self.write_back_failure(envelope, input).await
    }
}
