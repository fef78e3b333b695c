//! An entry of the `sources` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::origin::WrittenPoll;
use super::values::yes;
use super::{ApiName, ConfigError, Expression, Key, Located, Origin, Payload, Period, Pick, Place};
use super::{Queue, Setting, Start, Topic};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Source")]
pub(super) struct WrittenSource {
    topic: Option<Topic>,
    queue: Option<Queue>,
    poll: Option<Located<WrittenPoll>>,
    /// The objects that a topic with several carries, for reconciles.
    objects: Option<Located<Vec<ApiName>>>,
    /// Where the source begins, the first time that it runs.
    start: Option<Located<Start>>,
    /// Which events are delivered in order.
    key: Option<Located<Key>>,
    /// Which field values are stored in NATS.
    payload: Option<Located<Payload>>,
    /// Fields that are never stored, logged or delivered.
    #[serde(default)]
    exclude: Vec<Setting>,
    /// How often to read what has changed, in case an event was lost. 0 is never.
    reconcile: Option<Located<Period>>,
    /// What becomes `recordId`, where events are not record changes.
    record_id: Option<Located<Pick>>,
    /// What identifies a queue's message or a polled row.
    id: Option<Located<Pick>>,
    /// What becomes `entity`. A bare word is the entity itself.
    entity: Option<Located<Pick>>,
    /// What becomes `fields`.
    fields: Option<Expression>,
    /// What becomes `commitTimestamp`.
    time: Option<Located<Pick>>,
    /// What becomes `correlationId`.
    correlation_id: Option<Located<Pick>>,
    #[serde(default = "yes")]
    enabled: bool,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub origin: Origin,
    pub objects: Vec<ApiName>,
    pub start: Start,
    pub key: Key,
    pub payload: Payload,
    pub exclude: Vec<ApiName>,
    pub reconcile: Option<Period>,
    pub mapping: Mapping,
    pub enabled: bool,
}

/// How a message that is not a record change becomes an envelope.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub key: Option<Located<Pick>>,
    pub record_id: Option<Located<Pick>>,
    pub id: Option<Located<Pick>>,
    pub entity: Option<Located<Pick>>,
    pub fields: Option<Expression>,
    pub time: Option<Located<Pick>>,
    pub correlation_id: Option<Located<Pick>>,
}

impl Source {
    /// The objects that a reconcile reads. Empty if the topic has several and the file does not list them.
    pub fn objects(&self) -> Vec<String> {
        let own = match &self.origin {
            Origin::Object(poll) => Some(poll.of.to_string()),
            _ => self.topic().and_then(Topic::object),
        };
        own.into_iter()
            .chain(self.objects.iter().map(ApiName::to_string))
            .collect()
    }

    /// Whether its events are changes to Salesforce records.
    pub fn has_records(&self) -> bool {
        matches!(self.origin, Origin::Changes(_) | Origin::Object(_))
    }

    pub fn reads_salesforce(&self) -> bool {
        !matches!(self.origin, Origin::Queue(_) | Origin::Http(_))
    }

    pub fn topic(&self) -> Option<&Topic> {
        match &self.origin {
            Origin::Changes(topic) | Origin::PlatformEvents(topic) => Some(topic),
            _ => None,
        }
    }

    pub fn excludes(&self, field: &str) -> bool {
        self.exclude
            .iter()
            .any(|name| name.eq_ignore_ascii_case(field))
    }
}

impl Located<WrittenSource> {
    pub(super) fn resolve(self) -> Result<Located<Source>, ConfigError> {
        let Self {
            value: mut written,
            place,
        } = self;
        let origin = match (
            written.topic.take(),
            written.queue.take(),
            written.poll.take(),
        ) {
            (Some(topic), None, None) if topic.event().is_some() => Origin::PlatformEvents(topic),
            (Some(topic), None, None) => Origin::Changes(topic),
            (None, Some(queue), None) => Origin::Queue(queue),
            (None, None, Some(poll)) => poll.resolve()?,
            _ => return Err(place.error("a source needs exactly one of topic, queue and poll")),
        };
        written.check_fits(&origin)?;
        let (start, key) = match origin {
            Origin::Queue(_) => (Start::Earliest, Key::Global),
            Origin::PlatformEvents(_) => (Start::Latest, Key::Global),
            _ => (Start::Latest, Key::Record),
        };
        let is_json = matches!(origin, Origin::Queue(_) | Origin::Http(_));
        let field = |name: &Setting| match name.resolve()? {
            key if is_json => Ok(ApiName::json_key(key)),
            text => text
                .trim()
                .parse()
                .map_err(|problem: String| name.error(problem)),
        };
        let picked_key = written.key.as_ref().and_then(|key| match &key.value {
            Key::Value(pick) => Some(Located {
                value: pick.clone(),
                place: key.place.clone(),
            }),
            _ => None,
        });
        let WrittenSource {
            record_id,
            id,
            entity,
            fields,
            time,
            correlation_id,
            ..
        } = written;
        let source = Source {
            origin,
            objects: written
                .objects
                .map(|objects| objects.value)
                .unwrap_or_default(),
            start: written.start.map_or(start, |start| start.value),
            key: written.key.map_or(key, |key| key.value),
            payload: written
                .payload
                .map(|payload| payload.value)
                .unwrap_or_default(),
            exclude: written
                .exclude
                .iter()
                .map(field)
                .collect::<Result<_, _>>()?,
            reconcile: written.reconcile.map(|every| every.value),
            mapping: Mapping {
                key: picked_key,
                record_id,
                id,
                entity,
                fields,
                time,
                correlation_id,
            },
            enabled: written.enabled,
        };
        let source = Located {
            value: source,
            place,
        };
        source.check().map(|()| source)
    }
}

impl WrittenSource {
    /// Refuses whatever means nothing for this kind of source.
    fn check_fits(&self, origin: &Origin) -> Result<(), ConfigError> {
        use Start::{Backfill, Earliest, Latest};
        let (kind, starts): (_, &[Start]) = match origin {
            Origin::Changes(_) => ("change events", &[Latest, Earliest, Backfill]),
            Origin::PlatformEvents(_) => ("platform events", &[Latest, Earliest]),
            Origin::Queue(_) => ("a queue", &[Earliest]),
            Origin::Object(_) => ("a polled object", &[Latest, Backfill]),
            Origin::Http(_) => ("a polled API", &[Latest, Backfill]),
        };
        let is_changes = matches!(origin, Origin::Changes(_));
        let has_records = is_changes || matches!(origin, Origin::Object(_));
        let is_json = matches!(origin, Origin::Queue(_) | Origin::Http(_));
        let settings = [
            ("objects", place(&self.objects), is_changes),
            ("reconcile", place(&self.reconcile), has_records),
            ("record_id", place(&self.record_id), !has_records),
            ("id", place(&self.id), is_json),
            ("entity", place(&self.entity), is_json),
            (
                "fields",
                self.fields.as_ref().map(Expression::place),
                is_json,
            ),
            ("time", place(&self.time), is_json),
            ("correlation_id", place(&self.correlation_id), is_json),
        ];
        for (name, place, fits) in settings {
            if let Some(place) = place.filter(|_| !fits) {
                return Err(place.error(format!("{name} means nothing for {kind}; remove it")));
            }
        }
        if let Some(start) = self
            .start
            .as_ref()
            .filter(|start| !starts.contains(&start.value))
        {
            let starts: Vec<String> = starts
                .iter()
                .map(|start| format!("{start:?}").to_lowercase())
                .collect();
            return Err(start.error(format!("for {kind}, start is {}", starts.join(" or "))));
        }
        if let Some(payload) = self
            .payload
            .as_ref()
            .filter(|payload| !has_records && payload.value != Payload::Full)
        {
            let why = format!(
                "for {kind}, payload must be full, since nothing can be read again; exclude drops fields"
            );
            return Err(payload.error(why));
        }
        let Some(key) = &self.key else { return Ok(()) };
        match &key.value {
            Key::Value(pick) if has_records => Err(key.error(format!(
                "expected record, global, or a map such as {{OpportunityLineItem: OpportunityId}}, not {:?}",
                pick.as_str()
            ))),
            Key::Parents(_) if !has_records => Err(key.error(format!("for {kind}, key names one field, not a map"))),
            Key::Record if !has_records && self.record_id.is_none() && !matches!(origin, Origin::Http(_)) => {
                Err(key.error(format!("for {kind}, key: record needs record_id to say what the record is")))
            }
            _ => Ok(()),
        }
    }
}

fn place<T>(setting: &Option<Located<T>>) -> Option<&Place> {
    setting.as_ref().map(|setting| &setting.place)
}

impl Located<Source> {
    fn check(&self) -> Result<(), ConfigError> {
        if self.topic().and_then(Topic::object).is_some() && !self.objects.is_empty() {
            return Err(
                self.error("objects is only for a topic with several, and this one names its own")
            );
        }
        let reads_all =
            self.start == Start::Backfill || self.reconcile.is_some_and(|every| !every.0.is_zero());
        if reads_all && self.has_records() && self.objects().is_empty() {
            return Err(
                self.error("to backfill or reconcile this topic, list what it carries: objects: [Account, Contact]")
            );
        }
        if let Key::Parents(parents) = &self.key
            && let Some(field) = parents.values().find(|field| self.excludes(field))
        {
            return Err(self.error(format!(
                "{field} is a key, which is stored, so it cannot be excluded"
            )));
        }
        let Mapping {
            key,
            record_id,
            id,
            time,
            correlation_id,
            ..
        } = &self.mapping;
        let mut picks = [key, record_id, id, time, correlation_id]
            .into_iter()
            .flatten();
        match picks.find(|pick| self.excludes(pick.as_str().trim_start_matches('.'))) {
            Some(pick) => Err(pick.error(format!(
                "{} is excluded, so it cannot be used here",
                pick.as_str()
            ))),
            None => Ok(()),
        }
    }
}
