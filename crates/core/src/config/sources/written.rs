//! A source as the file has it, and how that becomes a [`Source`].

use schemars::JsonSchema;
use serde::Deserialize;

use super::anypoint_mq::AnypointMq;
use super::origin::{Capabilities, Content, Origin};
use super::poll::{PollKind, WrittenPoll};
use super::queue::Queue;
use super::topic::Topic;
use super::values::{Key, Payload, Pick, Start};
use super::{Mapping, Source};
use crate::config::values::yes;
use crate::config::{
    ApiName, ConfigError, Expression, KafkaSource, Located, Period, Place, Setting,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Source")]
pub(in crate::config) struct WrittenSource {
    topic: Option<Topic>,
    queue: Option<Queue>,
    anypoint_mq: Option<Box<AnypointMq>>,
    kafka: Option<Box<KafkaSource>>,
    poll: Option<Located<WrittenPoll>>,
    /// The objects that a topic with several carries, for reconciles.
    objects: Option<Located<Vec<ApiName>>>,
    /// Where the source begins, the first time that it runs.
    start: Option<Located<Start>>,
    /// Which events are delivered in order.
    key: Option<Located<Key>>,
    /// Which field values are stored in NATS.
    payload: Option<Located<Payload>>,
    /// Fields that are never stored, logged or delivered. Nothing is captured until each name has
    /// matched a field.
    #[serde(default)]
    exclude: Vec<Setting>,
    /// Like `exclude`, for fields that may be absent. Their spelling is not checked.
    #[serde(default)]
    exclude_if_present: Vec<Setting>,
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

impl Located<WrittenSource> {
    pub(in crate::config) fn resolve(self) -> Result<Located<Source>, ConfigError> {
        let mut written = self.value;
        let origin = written.take_origin(&self.place)?;
        let kind = origin.capabilities();
        written.check_settings_apply(&kind)?;
        written.check_start(&kind)?;
        written.check_payload(&kind)?;
        written.check_key(&kind)?;
        let source = Located {
            value: written.into_source(origin)?,
            place: self.place,
        };
        source.check_objects()?;
        source.check_exclusions()?;
        Ok(source)
    }
}

impl WrittenSource {
    /// Finds the kind of source from the one key that names it.
    fn take_origin(&mut self, place: &Place) -> Result<Origin, ConfigError> {
        let given = [
            self.topic.take().map(topic_origin),
            self.queue.take().map(|queue| Ok(Origin::Queue(queue))),
            self.anypoint_mq.take().map(anypoint_mq_origin),
            self.kafka.take().map(|kafka| Ok(Origin::Kafka(kafka))),
            self.poll.take().map(poll_origin),
        ];
        let mut given = given.into_iter().flatten();
        match given.next() {
            Some(origin) if given.next().is_none() => origin,
            _ => Err(place
                .error("a source needs exactly one of topic, queue, anypoint_mq, kafka and poll")),
        }
    }

    fn into_source(self, origin: Origin) -> Result<Source, ConfigError> {
        let kind = origin.capabilities();
        let names = |list: &[Setting]| -> Result<Vec<_>, _> {
            let names = list.iter().map(|name| excluded_name(name, kind.content));
            names.collect()
        };
        let mut exclude = names(&self.exclude)?;
        let exclude_if_present = names(&self.exclude_if_present)?;
        exclude.extend_from_slice(&exclude_if_present);
        let mapping = Mapping {
            key: self.key.as_ref().and_then(picked_key),
            record_id: self.record_id,
            id: self.id,
            entity: self.entity,
            fields: self.fields,
            time: self.time,
            correlation_id: self.correlation_id,
        };
        Ok(Source {
            origin,
            objects: value(self.objects).unwrap_or_default(),
            start: value(self.start).unwrap_or(kind.default_start),
            key: value(self.key).unwrap_or(kind.default_key),
            payload: value(self.payload).unwrap_or_default(),
            exclude,
            exclude_if_present,
            reconcile: value(self.reconcile),
            mapping,
            enabled: self.enabled,
        })
    }

    /// Refuses whatever means nothing for this kind of source.
    fn check_settings_apply(&self, kind: &Capabilities) -> Result<(), ConfigError> {
        let has_records = kind.content == Content::Records;
        let is_json = kind.content == Content::Json;
        let fields = self.fields.as_ref().map(Expression::place);
        let settings = [
            ("objects", place(&self.objects), kind.lists_objects),
            ("reconcile", place(&self.reconcile), has_records),
            ("record_id", place(&self.record_id), !has_records),
            ("id", place(&self.id), is_json),
            ("entity", place(&self.entity), is_json),
            ("fields", fields, is_json),
            ("time", place(&self.time), is_json),
            ("correlation_id", place(&self.correlation_id), is_json),
        ];
        for (name, place, applies) in settings {
            if let Some(place) = place
                && !applies
            {
                let problem = format!("{name} means nothing for {}; remove it", kind.name);
                return Err(place.error(problem));
            }
        }
        Ok(())
    }

    fn check_start(&self, kind: &Capabilities) -> Result<(), ConfigError> {
        let Some(start) = &self.start else {
            return Ok(());
        };
        if kind.starts.contains(&start.value) {
            return Ok(());
        }
        let allowed: Vec<&str> = kind.starts.iter().map(|start| start.as_str()).collect();
        let allowed = allowed.join(" or ");
        Err(start.error(format!("for {}, start is {allowed}", kind.name)))
    }

    fn check_payload(&self, kind: &Capabilities) -> Result<(), ConfigError> {
        if let Some(payload) = &self.payload
            && payload.value != Payload::Full
            && kind.content != Content::Records
        {
            return Err(payload.error(format!(
                "for {}, payload must be full, since nothing can be read again; \
                 exclude drops fields",
                kind.name
            )));
        }
        Ok(())
    }

    fn check_key(&self, kind: &Capabilities) -> Result<(), ConfigError> {
        let Some(key) = &self.key else { return Ok(()) };
        let name = kind.name;
        let has_records = kind.content == Content::Records;
        let has_record_ids = kind.has_default_record_id || self.record_id.is_some();
        let problem = match &key.value {
            Key::Value(pick) if has_records => format!(
                "expected record, global, or a map such as \
                 {{OpportunityLineItem: OpportunityId}}, not {:?}",
                pick.as_str()
            ),
            Key::Parents(_) if !has_records => {
                format!("for {name}, key names one field, not a map")
            }
            Key::Record if !has_record_ids => {
                format!("for {name}, key: record needs record_id to say what the record is")
            }
            Key::Value(_) | Key::Parents(_) | Key::Record | Key::Global => return Ok(()),
        };
        Err(key.error(problem))
    }
}

fn topic_origin(topic: Topic) -> Result<Origin, ConfigError> {
    match topic.event() {
        Some(_) => Ok(Origin::PlatformEvents(topic)),
        None => Ok(Origin::Changes(topic)),
    }
}

fn anypoint_mq_origin(queue: Box<AnypointMq>) -> Result<Origin, ConfigError> {
    queue.check()?;
    Ok(Origin::AnypointMq(queue))
}

fn poll_origin(poll: Located<WrittenPoll>) -> Result<Origin, ConfigError> {
    match poll.resolve()? {
        PollKind::Object(poll) => Ok(Origin::Object(poll)),
        PollKind::Http(poll) => Ok(Origin::Http(poll)),
    }
}

/// A JSON key may be any text, whereas a Salesforce field must be a valid API name.
fn excluded_name(name: &Setting, content: Content) -> Result<ApiName, ConfigError> {
    let text = name.resolve()?;
    match content {
        Content::Json => Ok(ApiName::json_key(text)),
        Content::Records | Content::PlatformEvents => text
            .trim()
            .parse()
            .map_err(|problem: String| name.error(problem)),
    }
}

/// The field or expression in `key`, if that is what it holds.
fn picked_key(key: &Located<Key>) -> Option<Located<Pick>> {
    let Key::Value(pick) = &key.value else {
        return None;
    };
    Some(Located {
        value: pick.clone(),
        place: key.place.clone(),
    })
}

fn value<T>(setting: Option<Located<T>>) -> Option<T> {
    setting.map(|setting| setting.value)
}

fn place<T>(setting: &Option<Located<T>>) -> Option<&Place> {
    setting.as_ref().map(|setting| &setting.place)
}
