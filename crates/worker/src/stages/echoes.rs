//! Keeps a change that a `salesforce` target made from going back and forth for ever.
//!
//! A trigger runs in the write's own transaction, so an event's origin does not tell whether it
//! holds news. These rules go by values, and where they cannot tell, the event is delivered:
//!
//! 1. With `echoes: drop`, an event that changes only what was written is dropped, unless
//!    the route has sent an older change since the write.
//! 2. Our own change is dropped if the route would only repeat its last request for the record.
//! 3. A record that still goes round and round becomes a case.
//!
//! The target does its part, and does not repeat a write that would change nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{self, Config};
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, field, keys};
use handoff_journal::{Journal, LastEcho, Memory, OwnWrites};
use handoff_salesforce::{FieldSet, Operation, Org, Write, comparable};
use jiff::{SignedDuration, Timestamp};
use moka::future::Cache;
use serde_json::Value;

use super::memory::RecordMemory;
use super::store_failure;
use super::writeback::{self, AUDIT_FIELDS};
use crate::attempt::Attempt;

/// An event can overtake the note of its write, which needs Salesforce's answer.
const NOTE_COMES_WITHIN: SignedDuration = SignedDuration::from_secs(10);
const LOOK_FOR_NOTE_EVERY: Duration = Duration::from_millis(50);
const CACHED_NOTES: u64 = 32;
const DIGEST_CHARS: usize = 12;
/// Stands in a note for a record's deletion.
const DELETED: &str = "deleted";
/// So many of our own changes in a row, each soon after the last was sent, look like a loop.
const MOST_EMPTY_ROUNDS: u32 = 50;
/// A loop can bring a new value each time, such as a version number. So can a busy record.
const MOST_ROUNDS: u32 = 500;
const ROUND_TAKES_AT_MOST: SignedDuration = SignedDuration::from_mins(15);

pub struct Echoes {
    config: Arc<Config>,
    route: config::Route,
    org: Org,
    /// The fields that the route's jq names, which may go into more than the body.
    named: BTreeSet<String>,
    /// The route must hear of any change to these, since they link the record.
    links: FieldSet,
    notes: Cache<String, Arc<OwnWrites>>,
}

/// Whether a request is to be made.
pub enum Admission {
    /// With what to remember once the target has it.
    Send(Option<LastEcho>),
    Drop,
}

/// What a note holds of one write.
pub fn digests(write: &Write) -> Vec<String> {
    if write.operation == Operation::Delete {
        return vec![DELETED.to_owned()];
    }
    let fields = write.fields.iter();
    fields.map(|(name, value)| digest(name, value)).collect()
}

/// Whether the route has sent the record since this event's write, and so undone it at the other end.
pub fn is_overwritten(event: &Envelope, memory: &Memory) -> bool {
    // Salesforce gives the time to the second.
    let committed_by = event
        .commit_timestamp
        .saturating_add(SignedDuration::from_secs(1));
    let written_by = event
        .received_at
        .min(committed_by.unwrap_or(event.received_at));
    memory.last_sent.is_some_and(|sent| sent > written_by)
}

fn digest(name: &str, value: &Value) -> String {
    let mut digest = keys::digest([name, &comparable(value)]);
    digest.truncate(DIGEST_CHARS);
    digest
}

impl Echoes {
    pub fn new(
        config: &Arc<Config>,
        route: &config::Route,
        org: &Org,
        named: &BTreeSet<String>,
    ) -> Self {
        let links = route.remember.iter().flat_map(|remember| {
            let parent = remember.parent.iter().map(|parent| &parent.field);
            remember.seed.values().chain(parent).map(|name| &**name)
        });
        Self {
            config: config.clone(),
            route: route.clone(),
            org: org.clone(),
            named: named.clone(),
            links: FieldSet::new(links),
            notes: Cache::new(CACHED_NOTES),
        }
    }

    /// Whether the rules apply to this event, and so need its record's memory.
    pub fn watches(&self, event: &Envelope) -> bool {
        self.config.can_bounce(&self.route, event)
    }

    /// The first rule. A `CREATE` never meets it, since it has the org's defaults too.
    pub async fn says_only_what_was_written(
        &self,
        journal: &Journal,
        attempt: &Attempt<'_>,
    ) -> Result<bool, Failure> {
        let event = &*attempt.envelope;
        let applies = self.route.echoes == Some(config::Echoes::Drop) && !attempt.is_wanted;
        if !applies || event.write_label().is_none() || !self.config.has_one_writer(&event.entity) {
            return Ok(false);
        }
        let changes = match event.change_type {
            ChangeType::Delete => Some(vec![DELETED.to_owned()]),
            ChangeType::Update if !event.changed.is_empty() => self.changes(event),
            _ => None,
        };
        let Some(changes) = changes else {
            return Ok(false);
        };
        let written = self.written(journal, event).await?;
        Ok(!written.is_empty() && changes.iter().all(|it| written.contains(it)))
    }

    /// The digests of what was written to the event's record. Empty if that is not known.
    async fn written(&self, journal: &Journal, event: &Envelope) -> Result<Vec<String>, Failure> {
        let (Some(label), Some(id)) = (event.write_label(), &event.record_id) else {
            return Ok(Vec::new());
        };
        let loading = Box::pin(note(journal, label, event.received_at));
        let note = self.notes.try_get_with_by_ref(label, loading).await;
        let note = note.map_err(Arc::unwrap_or_clone)?;
        Ok(note.records.get(id).cloned().unwrap_or_default())
    }

    /// The digests of an update's changes. `None` if one cannot be compared, or must be delivered.
    fn changes(&self, event: &Envelope) -> Option<Vec<String>> {
        let names = event.changed.iter();
        names
            .filter(|name| !AUDIT_FIELDS.contains(&name.as_str()))
            .map(|name| {
                let value = event
                    .fields
                    .get(name)
                    .filter(|_| !self.links.contains(name));
                Some(digest(name, value?))
            })
            .collect()
    }

    /// The second and third rules, for an event that the route [watches](Self::watches).
    pub async fn admit(
        &self,
        attempt: &Attempt<'_>,
        body: Option<&Value>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Admission, Failure> {
        let event = &*attempt.envelope;
        let last = memory.current.last_echo.clone();
        let mut next = None;
        if event.change_type != ChangeType::Delete && self.is_ours(event).await? {
            let request = body.map(|body| self.request_digest(event, body));
            if let Some(last) = &last
                && request.is_some()
                && last.request == request
                && last.sequence < attempt.sequence
                && !attempt.is_wanted
                && self.config.may_drop_as_echo(&self.route, event)
            {
                return Ok(Admission::Drop);
            }
            let (rounds, empty_rounds) = match &last {
                Some(last) => {
                    self.rounds_after(last, event, &memory.shard.journal)
                        .await?
                }
                None => (0, 0),
            };
            next = Some(LastEcho {
                request,
                sequence: attempt.sequence,
                sent: Timestamp::now(),
                rounds,
                empty_rounds,
            });
        }
        // Until the target has answered, it may hold either request.
        memory.current.last_echo = None;
        if self.route.echoes == Some(config::Echoes::Drop) {
            memory.current.last_sent = Some(Timestamp::now());
        }
        memory.save().await?;
        match next {
            Some(next) if next.empty_rounds >= MOST_EMPTY_ROUNDS => {
                Err(self.loop_failure(MOST_EMPTY_ROUNDS))
            }
            Some(next) if next.rounds >= MOST_ROUNDS => Err(self.loop_failure(MOST_ROUNDS)),
            next => Ok(Admission::Send(next)),
        }
    }

    /// How often the record has gone round, if this event is counted: in all, and without news.
    async fn rounds_after(
        &self,
        last: &LastEcho,
        event: &Envelope,
        journal: &Journal,
    ) -> Result<(u32, u32), Failure> {
        let gap = event.received_at.duration_since(last.sent);
        if gap > ROUND_TAKES_AT_MOST {
            return Ok((0, 0));
        }
        // An event that was journaled before the last one was sent cannot be the answer to that.
        let mut is_round = gap.is_positive();
        let rounds = last.rounds.saturating_add(is_round.into());
        if self.route.echoes == Some(config::Echoes::Drop) {
            // This route sends no written value back, so a new one is news, unless it is a stamp.
            let written = self.written(journal, event).await?;
            let is_time = |value: &Value| {
                value
                    .as_str()
                    .is_some_and(|it| it.parse::<Timestamp>().is_ok())
            };
            let is_news = |name: &String| {
                let value = event.fields.get(name).filter(|value| !is_time(value));
                value.is_some_and(|value| written.contains(&digest(name, value)))
            };
            if event.changed.iter().any(is_news) {
                return Ok((rounds, 0));
            }
            is_round &= !written.is_empty();
        }
        Ok((rounds, last.empty_rounds.saturating_add(is_round.into())))
    }

    fn loop_failure(&self, rounds: u32) -> Failure {
        let remedy = match self.route.echoes {
            Some(_) => {
                "unless the record is only busy, leave the fields that change at every save out of its transform"
            }
            None => {
                "set its echoes to drop if it leads back to where the changes come from, or else to deliver"
            }
        };
        Failure::permanent(format!(
            "Handoff has changed this record {rounds} times in a row, each soon after this route \
             had sent it, which looks like a loop; {remedy}, and retry"
        ))
    }

    async fn is_ours(&self, event: &Envelope) -> Result<bool, Failure> {
        if event.is_polled() {
            let user = event.fields.get("LastModifiedById").and_then(Value::as_str);
            return Ok(user == Some(&self.org.user_id().await?));
        }
        Ok(event.write_label().is_some() || writeback::is_ours(event))
    }

    fn request_digest(&self, event: &Envelope, body: &Value) -> String {
        let values = self.named.iter().map(|name| field(&event.fields, name));
        let values = Value::from_iter(values.map(|value| value.cloned().unwrap_or_default()));
        keys::digest([
            event.change_type.as_str(),
            &body.to_string(),
            &values.to_string(),
        ])
    }
}

/// An empty note if there is none, as when its worker died before Salesforce had answered.
async fn note(
    journal: &Journal,
    label: &str,
    event_received: Timestamp,
) -> Result<Arc<OwnWrites>, Failure> {
    let since = event_received.min(Timestamp::now());
    loop {
        let note = journal.own_writes().get(label).await;
        let note = note.map_err(store_failure)?;
        if note.is_some() || Timestamp::now().duration_since(since) > NOTE_COMES_WITHIN {
            return Ok(Arc::new(note.unwrap_or_default()));
        }
        tokio::time::sleep(LOOK_FOR_NOTE_EVERY).await;
    }
}
