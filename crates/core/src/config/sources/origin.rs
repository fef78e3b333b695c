//! The kinds of source, and the table of what each can do.
//!
//! No match in this file has a wildcard, so a new kind does not compile until it has answered
//! every question. Other code asks [`Capabilities`], and does not tell kinds apart itself.

use std::fmt;

use super::anypoint_mq::AnypointMq;
use super::http_poll::HttpPoll;
use super::poll::Poll;
use super::queue::Queue;
use super::topic::Topic;
use super::values::{Key, Pick, Start};
use crate::config::{ApiName, KAFKA_ORIGIN, KafkaSource};

/// Where a source gets its events: its kind, with that kind's own settings.
#[derive(Clone, Debug)]
pub enum Origin {
    /// Salesforce change events.
    Changes(Topic),
    /// Salesforce platform events.
    PlatformEvents(Topic),
    /// A JetStream stream.
    Queue(Queue),
    /// A queue in Anypoint MQ.
    AnypointMq(Box<AnypointMq>),
    /// A Kafka topic.
    Kafka(Box<KafkaSource>),
    /// A Salesforce object that is polled.
    Object(Poll<ApiName>),
    /// A JSON API that is polled.
    Http(Box<Poll<HttpPoll>>),
}

/// What a kind of source can do, and so which settings mean something for it.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// The kind as error messages name it, such as "a queue".
    pub name: &'static str,
    pub content: Content,
    /// It logs in to the org, so the file must have a `salesforce` section.
    pub needs_salesforce: bool,
    /// It may carry several Salesforce objects, which `objects` lists.
    pub lists_objects: bool,
    /// Its events get a `recordId` even without a `record_id` setting.
    pub has_default_record_id: bool,
    /// The values that `start` may have.
    pub starts: &'static [Start],
    pub default_start: Start,
    pub default_key: Key,
}

/// What a source's events are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Changes to Salesforce records. A record can be read again, so the source can backfill,
    /// reconcile, feed a mirror, and store less than the full payload.
    Records,
    /// Messages whose entity, fields and id are given by a Salesforce schema.
    PlatformEvents,
    /// JSON of any shape. The settings `id`, `entity`, `fields`, `time` and `correlation_id` say
    /// where its parts are.
    Json,
}

impl Origin {
    pub fn capabilities(&self) -> Capabilities {
        use Start::{Backfill, Earliest, Latest};
        match self {
            Self::Changes(_) => Capabilities {
                name: "change events",
                content: Content::Records,
                needs_salesforce: true,
                lists_objects: true,
                has_default_record_id: true,
                starts: &[Latest, Earliest, Backfill],
                default_start: Latest,
                default_key: Key::Record,
            },
            Self::PlatformEvents(_) => Capabilities {
                name: "platform events",
                content: Content::PlatformEvents,
                needs_salesforce: true,
                lists_objects: false,
                has_default_record_id: false,
                starts: &[Latest, Earliest],
                default_start: Latest,
                default_key: Key::Global,
            },
            Self::Queue(_) => Capabilities {
                name: "a queue",
                content: Content::Json,
                needs_salesforce: false,
                lists_objects: false,
                has_default_record_id: false,
                starts: &[Earliest],
                default_start: Earliest,
                default_key: Key::Global,
            },
            Self::AnypointMq(_) => Capabilities {
                name: "an Anypoint MQ queue",
                content: Content::Json,
                needs_salesforce: false,
                lists_objects: false,
                has_default_record_id: false,
                starts: &[Earliest],
                default_start: Earliest,
                default_key: Key::Value(Pick("$headers.messageGroupId".to_owned())),
            },
            Self::Kafka(_) => Capabilities {
                name: "a Kafka topic",
                content: Content::Json,
                needs_salesforce: false,
                lists_objects: false,
                has_default_record_id: false,
                starts: &[Earliest, Latest],
                default_start: Earliest,
                default_key: Key::Value(Pick("$key".to_owned())),
            },
            Self::Object(_) => Capabilities {
                name: "a polled object",
                content: Content::Records,
                needs_salesforce: true,
                lists_objects: false,
                has_default_record_id: true,
                starts: &[Latest, Backfill],
                default_start: Latest,
                default_key: Key::Record,
            },
            Self::Http(_) => Capabilities {
                name: "a polled API",
                content: Content::Json,
                needs_salesforce: false,
                lists_objects: false,
                has_default_record_id: true,
                starts: &[Latest, Backfill],
                default_start: Latest,
                default_key: Key::Record,
            },
        }
    }

    /// The Salesforce Pub/Sub topic that it subscribes to.
    pub fn topic(&self) -> Option<&Topic> {
        match self {
            Self::Changes(topic) | Self::PlatformEvents(topic) => Some(topic),
            Self::Queue(_)
            | Self::AnypointMq(_)
            | Self::Kafka(_)
            | Self::Object(_)
            | Self::Http(_) => None,
        }
    }

    /// Whether it may still have what the source has read, should the journal lose that.
    pub fn keeps_what_is_read(&self) -> bool {
        !matches!(self, Self::AnypointMq(_))
    }

    /// The Salesforce object that it reads, if it reads exactly one.
    pub fn object(&self) -> Option<String> {
        match self {
            Self::Changes(topic) => topic.object(),
            Self::Object(poll) => Some(poll.of.to_string()),
            Self::PlatformEvents(_)
            | Self::Queue(_)
            | Self::AnypointMq(_)
            | Self::Kafka(_)
            | Self::Http(_) => None,
        }
    }
}

/// What envelopes and positions have as their `topic`. It holds no URL, which may be a secret.
/// When this text changes, the source gives up its cursor.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changes(topic) | Self::PlatformEvents(topic) => topic.fmt(f),
            Self::Queue(queue) => write!(f, "queue:{}", queue.stream.value),
            Self::AnypointMq(mq) => write!(f, "anypoint_mq:{}", mq.queue),
            Self::Kafka(kafka) => write!(f, "{KAFKA_ORIGIN}{}", kafka.topic),
            Self::Object(poll) => write!(f, "poll:{}", poll.of),
            Self::Http(_) => f.write_str("poll:http"),
        }
    }
}
