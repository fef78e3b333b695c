//! What librdkafka says on the side, in its errors and its log.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use handoff_core::lock;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::Error;
use crate::error::is_about_connections;

/// librdkafka repeats a lasting failure every 30 seconds, so an older one is over.
const FAILURE_HOLDS_FOR: Duration = Duration::from_secs(60);
/// The id of a topic before it is known, and on brokers older than 2.8.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// Listens to one client, while that is polled. Clones share what they have heard.
#[derive(Clone, Default)]
pub struct Listener(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    lines: u64,
    topic_id: Option<String>,
    is_group_forbidden: bool,
    failure: Option<(Instant, String)>,
}

impl Listener {
    pub fn lines_logged(&self) -> u64 {
        lock(&self.0).lines
    }

    pub fn topic_id(&self) -> Option<String> {
        lock(&self.0).topic_id.clone()
    }

    /// Whether the brokers have refused to name the group's coordinator. Commits then only time out.
    pub fn is_group_forbidden(&self) -> bool {
        lock(&self.0).is_group_forbidden
    }

    /// An error about `subject`, such as `topic orders`, with the likely reason for a timeout.
    pub fn explain(&self, subject: &str, error: KafkaError) -> Error {
        let failure = lock(&self.0).failure.clone();
        let recent = failure.filter(|(at, _)| at.elapsed() < FAILURE_HOLDS_FOR);
        Error::about(subject, error, recent.map(|(_, failure)| failure))
    }

    pub fn explain_topic(&self, topic: &str, error: KafkaError) -> Error {
        self.explain(&format!("topic {topic}"), error)
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        tracing::trace!("librdkafka: {facility} {line}");
        let mut heard = lock(&self.0);
        heard.lines += 1;
        if let Some(id) = new_topic_id(line) {
            heard.topic_id = Some(id.to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
        if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) {
            lock(&self.0).is_group_forbidden = true;
        }
        let names_a_cause = |code| match code {
            Code::AllBrokersDown => false,
            Code::Authentication => true,
            code => is_about_connections(code),
        };
        if error.rdkafka_error_code().is_some_and(names_a_cause) {
            // The rest is a time and a count, which would make each repeat look like a new problem.
            let (cause, _) = reason.split_once(" (after ").unwrap_or((reason, ""));
            lock(&self.0).failure = Some((Instant::now(), cause.to_owned()));
        }
    }
}

impl ConsumerContext for Listener {}

/// When a topic is made again, librdkafka reads on from the old topic's offsets with no error. This
/// log line, which comes before any of the new topic's messages, is the only sign of it that safe
/// code can get. The tests of a recreated topic fail if its wording changes.
fn new_topic_id(line: &str) -> Option<&str> {
    let (_, ids) = line.split_once(" changed id from ")?;
    let (_, id) = ids.split_once(" to ")?;
    (id != NO_ID).then_some(id)
}
