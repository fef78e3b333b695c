//! The event bus: topics, schemas, and one log of retained events from which every topic picks its
//! own.

mod avro;
mod change_event;
mod publish;
mod schema;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use prost::bytes::Bytes;
use ring::digest::{SHA256, digest};

pub(crate) use change_event::{ChangeEvent, Transaction, unified_diff};
pub use publish::Sample;

use crate::org::{Field, Kind, Object};
use crate::pubsub::wire::{ConsumerEvent, ProducerEvent};

const ALL_CHANGES: &str = "/data/ChangeEvents";

/// The fields of one version of a schema. An event keeps the layout that it was raised under.
pub(crate) struct Layout {
    pub schema_id: String,
    pub fields: Vec<Field>,
}

pub(crate) enum Topic {
    /// One object's changes, or one platform event.
    Single(Arc<Layout>),
    AllChanges,
    /// The enriched fields of each member, by the member's own topic.
    Channel(HashMap<String, Vec<String>>),
}

/// The org's topics, schemas and retained events.
pub(crate) struct Bus {
    pub topics: HashMap<String, Topic>,
    pub schemas: HashMap<String, String>,
    log: VecDeque<Stored>,
    /// The position before the oldest retained event.
    pub earliest: u64,
    pub latest: u64,
    /// The position of the last event to expire.
    pub expired: u64,
}

/// An event in the log.
pub(crate) struct Stored {
    pub position: u64,
    topic: String,
    event: ProducerEvent,
    /// Kept because enrichment and permissions apply at delivery.
    change: Option<ChangeEvent>,
}

impl Default for Bus {
    fn default() -> Self {
        let topics = HashMap::from([(ALL_CHANGES.into(), Topic::AllChanges)]);
        Self {
            topics,
            schemas: HashMap::new(),
            log: VecDeque::new(),
            earliest: 1000,
            latest: 1000,
            expired: 0,
        }
    }
}

impl Bus {
    pub fn define_object(&mut self, entity: &str, fields: &[Field]) -> Arc<Layout> {
        let fields = Vec::from_iter(fields.iter().filter(|field| field.in_schema).cloned());
        self.define(
            change_topic(entity),
            &schema::change_event(entity, &fields),
            fields,
        )
    }

    pub fn define_event(&mut self, name: &str, fields: &[(&str, Kind)]) {
        let fields = Field::list(fields);
        self.define(
            format!("/event/{name}"),
            &schema::platform_event(name, &fields),
            fields,
        );
    }

    fn define(&mut self, topic: String, schema: &str, fields: Vec<Field>) -> Arc<Layout> {
        let layout = Arc::new(Layout {
            schema_id: self.register(schema),
            fields,
        });
        self.topics.insert(topic, Topic::Single(layout.clone()));
        layout
    }

    fn register(&mut self, schema: &str) -> String {
        let id = BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, schema.as_bytes()).as_ref()[..16]);
        self.schemas
            .entry(id.clone())
            .or_insert_with(|| schema.into());
        id
    }

    /// Stores a change event, and returns its replay id in base64.
    pub fn raise(&mut self, change: ChangeEvent) -> String {
        let topic = change_topic(&change.entity);
        let schema_id = change.layout.schema_id.clone();
        let event = ProducerEvent {
            schema_id,
            payload: change.encode().into(),
            ..ProducerEvent::default()
        };
        BASE64_STANDARD.encode(self.append(topic, event, Some(change)))
    }

    pub fn append(
        &mut self,
        topic: String,
        mut event: ProducerEvent,
        change: Option<ChangeEvent>,
    ) -> Bytes {
        if event.id.is_empty() {
            event.id = uuid();
        }
        // The step is at least 2, which leaves room for `earliest` between any two events.
        self.latest += 2 + self.latest * 7 % 31;
        self.log.push_back(Stored {
            position: self.latest,
            topic,
            event,
            change,
        });
        replay_id(self.latest)
    }

    pub fn has(&self, event_id: &str) -> bool {
        self.log.iter().any(|stored| stored.event.id == event_id)
    }

    /// Forgets all events but the last `keep`.
    pub fn expire(&mut self, keep: usize) {
        let expiring = self.log.len().saturating_sub(keep);
        let last_expired = self.log.drain(..expiring).next_back();
        if let Some(last) = last_expired {
            self.expired = last.position;
            self.earliest = last.position + 1;
        } else if self.log.is_empty() {
            self.earliest += 1;
        }
        self.latest = self.latest.max(self.earliest);
    }

    /// Where a replay id points, if it was issued in exactly this form and has not expired.
    pub fn position_of(&self, id: &[u8]) -> Option<u64> {
        let position = u64::from_be_bytes(*id.first_chunk()?);
        let retained = position == self.earliest
            || self
                .log
                .binary_search_by_key(&position, |e| e.position)
                .is_ok();
        (retained && replay_id(position) == id).then_some(position)
    }

    pub fn after(&self, position: u64) -> impl Iterator<Item = &Stored> {
        let start = self
            .log
            .partition_point(|stored| stored.position <= position);
        self.log.range(start..)
    }

    /// What a subscriber to `topic` receives for a stored event: nothing, the event, or one event
    /// per record.
    pub fn deliveries(
        &self,
        topic: &str,
        stored: &Stored,
        objects: &[Object],
    ) -> Vec<ConsumerEvent> {
        let enriched: &[String] = match self.topics.get(topic) {
            _ if stored.topic == topic => &[],
            Some(Topic::AllChanges) if stored.topic.ends_with("ChangeEvent") => &[],
            Some(Topic::Channel(members)) if members.contains_key(&stored.topic) => {
                &members[&stored.topic]
            }
            _ => return Vec::new(),
        };
        let altered = stored.change.as_ref().and_then(|change| {
            let object = objects.iter().find(|object| object.name == change.entity)?;
            change.as_delivered(object, enriched)
        });
        let payloads = altered.unwrap_or_else(|| vec![stored.event.payload.clone()]);
        let delivery = |payload| ConsumerEvent {
            event: Some(ProducerEvent {
                payload,
                ..stored.event.clone()
            }),
            replay_id: replay_id(stored.position),
        };
        payloads.into_iter().map(delivery).collect()
    }
}

/// Some replay ids have ten bytes, to catch a client that keeps eight.
pub(crate) fn replay_id(position: u64) -> Bytes {
    let padding: &[u8] = if position.is_multiple_of(3) {
        &[0, 0]
    } else {
        &[]
    };
    [&position.to_be_bytes(), padding].concat().into()
}

pub(crate) fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}

fn change_topic(entity: &str) -> String {
    format!("/data/{}", change_event_name(entity))
}

pub(crate) fn change_event_name(entity: &str) -> String {
    match entity.strip_suffix("__c") {
        Some(stem) => format!("{stem}__ChangeEvent"),
        None => format!("{entity}ChangeEvent"),
    }
}
