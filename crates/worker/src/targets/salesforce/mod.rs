//! Writes records to the org, or publishes platform events in it.

mod events;
mod records;
mod requests;
mod two_way;

use std::time::Duration;

use handoff_core::config::{self, ConfigError, Located, SalesforceAction, SalesforceTarget};
use handoff_core::failure::{Class, Effect, Failure};
use handoff_salesforce::{Error, ErrorKind, MOST_RECORDS, Outcome};
use serde_json::Value;

use super::Kind;
use super::contract::{Answer, Context, Description, Jq, Pacing, Payload, Reply, RequestPreview};
use super::driver::{Driver, drive};
use crate::batch::BatchLimits;
use events::Events;
use records::Records;
use requests::Requests;

impl Kind for Located<SalesforceTarget> {
    fn build(&self, context: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
        let requests = Requests::compile(self)?;
        let pacing = pacing(self, context.route);
        Ok(match requests.action {
            SalesforceAction::Publish => drive(Events::new(requests, pacing, context)),
            _ => drive(Records::new(self, requests, pacing, context)),
        })
    }

    fn preview(&self) -> Result<Box<dyn RequestPreview>, ConfigError> {
        Ok(Box::new(Requests::compile(self)?))
    }

    fn jq(&self) -> Result<Jq, ConfigError> {
        let mut jq = Jq::default();
        if let Some(delete_when) = &self.delete_when {
            let text = delete_when.text(std::fs::read_to_string)?;
            jq.over_envelope.push(text.value);
        }
        Ok(jq)
    }

    fn describe(&self) -> Description {
        Description {
            payload: Payload::Fields,
            ..Description::default()
        }
    }
}

fn pacing(settings: &SalesforceTarget, route: &config::Route) -> Pacing {
    // API calls are rationed, so a call waits for as long as events keep coming. With one event of
    // each shard in flight, few can come.
    let linger = Duration::from_millis(if route.window() > 1 { 100 } else { 20 });
    Pacing {
        // Calls that ran side by side would fight for the locks on their records' parents.
        batch: Some(BatchLimits {
            size: MOST_RECORDS,
            linger,
            more_lingers: 20,
            calls: 1,
        }),
        settle: Some(settings.settle.0),
        ..Pacing::default()
    }
}

/// A reply for each result. If the outcome of all is unknown, that is the whole call's failure.
fn replies(results: Vec<Result<Value, Failure>>) -> Result<Vec<Reply>, Failure> {
    let is_unknown = |result: &Result<Value, Failure>| matches!(result, Err(failure) if failure.call.effect == Effect::Unknown);
    if let Some(Err(failure)) = results.first().filter(|_| results.iter().all(is_unknown)) {
        return Err(failure.clone());
    }
    let reply = |result: Result<Value, Failure>| Ok(Answer::Accepted(result?));
    Ok(results.into_iter().map(reply).collect())
}

/// What an error from a write means for its event.
fn write_failure(error: Error) -> Failure {
    let outcome = error.outcome();
    let was_slow = error.is_timeout();
    let mut failure = match error.kind() {
        ErrorKind::Denied | ErrorKind::NotFound => route_failure(error),
        _ => Failure::from(error),
    };
    failure.call.was_slow = was_slow;
    failure.call.has_own_result = outcome == Outcome::RecordRefused;
    if outcome == Outcome::Unknown {
        failure.call.effect = Effect::Unknown;
        // A batch can take many calls, and the one in doubt may have been the last.
        failure.call.began = Some(jiff::Timestamp::now());
    }
    failure
}

/// An error that concerns the route's settings or the user's access, and so every event alike.
fn route_failure(error: Error) -> Failure {
    let mut failure = Failure::from(error);
    if failure.class == Class::Permanent {
        failure.class = Class::Outage;
    }
    failure
}
