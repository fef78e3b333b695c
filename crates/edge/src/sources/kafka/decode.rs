//! From a Kafka message to an event.

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::{self, ApiName};
use handoff_core::failure::{Class, Failure};
use handoff_core::position::Position;
use handoff_core::{ChangeType, Fields};
use handoff_journal::Outgoing;
use handoff_kafka::Message;
use jiff::Timestamp;
use serde_json::Value;

use super::registry::{Registry, SchemaId};
use crate::error::{SourceError, SourceErrorKind};
use crate::messages::{Fallbacks, Mapper, headers, json};

/// What jq has besides the message.
pub const VARIABLES: &[&str] = &["key", "headers", "partition", "offset"];

pub struct Decoder {
    source: String,
    topic: String,
    excluded: Vec<ApiName>,
    /// The source has no `key` setting, so the message's key, or else its partition, gives the order.
    has_default_order: bool,
    /// The source has a `record_id` setting.
    has_record_id: bool,
    /// The source has a `key` setting.
    has_own_key: bool,
    mapper: Mapper,
    registry: Option<Registry>,
}

/// The outer error is not the message's fault, so the message must be tried again.
type Decoded = Result<Result<Value, Failure>, SourceError>;

impl Decoder {
    pub fn new(
        source: &str,
        settings: &config::Source,
        topic: &str,
        mapper: Mapper,
        registry: Option<Registry>,
    ) -> Self {
        Self {
            source: source.to_owned(),
            topic: topic.to_owned(),
            excluded: settings.exclude.clone(),
            has_default_order: settings.key == settings.capabilities().default_key,
            has_record_id: settings.mapping.record_id.is_some(),
            has_own_key: settings.mapping.key.is_some(),
            mapper,
            registry,
        }
    }

    pub fn registry(&self) -> Option<&Registry> {
        self.registry.as_ref()
    }

    pub async fn check_exclusions(
        &self,
        messages: Vec<&Message>,
        position: &mut Position,
    ) -> Result<(), SourceError> {
        let mut bodies = Vec::new();
        for message in messages {
            let bytes = message.value.as_deref().unwrap_or_default();
            bodies.push(self.body(message, bytes).await?.unwrap_or_default());
        }
        let bodies = bodies.into_iter();
        self.mapper.check_exclusions(bodies, position).await
    }

    /// `event_key` is the message's own, for where the source has no `id`.
    pub async fn event(
        &self,
        message: &Message,
        event_key: String,
    ) -> Result<Outgoing, SourceError> {
        let (key, key_failure) = self.key(message).await?;
        let headers = text_headers(message);
        let variables = [
            &key,
            &headers,
            &message.partition.into(),
            &message.offset.into(),
        ];
        let mapped = match &message.value {
            Some(bytes) => {
                let body = self.body(message, bytes).await?;
                self.mapper.map(body, &variables).await?
            }
            None => {
                let fields = Fields::from_iter([("key".to_owned(), key.clone())]);
                let mapping = self.mapper.map_deletion(&self.topic, fields, &variables);
                let mapped = mapping.await?;
                // Without its record id or key, a target could not tell what the tombstone deletes.
                let is_nameless = self.has_record_id && mapped.record_id.is_none()
                    || self.has_own_key && mapped.sequence_key == self.source;
                key_failure.filter(|_| is_nameless).map_or(Ok(mapped), Err)
            }
        };
        let fallbacks = Fallbacks {
            correlation_id: headers::correlation_id(&headers),
            time: time_of(message),
        };
        let envelope = match mapped {
            Ok(mut mapped) => {
                if self.has_default_order && key.is_null() {
                    mapped.sequence_key = format!("{}:{}", self.source, message.partition);
                }
                let event_key = match &mapped.id {
                    Some(id) => handoff_core::keys::digest([self.source.as_str(), id]),
                    None => event_key,
                };
                let mut envelope = self.mapper.envelope(event_key, mapped, fallbacks);
                if message.value.is_none() {
                    envelope.change_type = ChangeType::Delete;
                }
                envelope
            }
            Err(problem) => {
                let bytes = message.value.as_deref().unwrap_or_default();
                self.mapper.unreadable(event_key, problem, bytes, fallbacks)
            }
        };
        Ok(Outgoing {
            envelope,
            dedupe: true,
            traceparent: headers::traceparent(&headers),
        })
    }

    async fn body(&self, message: &Message, bytes: &[u8]) -> Decoded {
        if let Err(too_large) = json::check_size(bytes.len()) {
            return Ok(Err(too_large));
        }
        match SchemaId::split(message.header("__value_schema_id"), bytes) {
            Some((id, rest)) => self.with_schema(id, rest).await,
            None => Ok(json::parse(bytes)),
        }
    }

    /// A key is whatever its schema makes of it, else a JSON object, else text, else base64. Also
    /// gives why it could not be read, if it seems to name a schema.
    async fn key(&self, message: &Message) -> Result<(Value, Option<Failure>), SourceError> {
        let Some(bytes) = message.key.as_deref().filter(|key| !key.is_empty()) else {
            return Ok((Value::Null, None));
        };
        let structured = match SchemaId::split(message.header("__key_schema_id"), bytes) {
            Some((id, rest)) => self.with_schema(id, rest).await?.map_err(Some),
            None if bytes.starts_with(b"{") => json::parse(bytes).map_err(|_| None),
            None => Err(None),
        };
        let cleaned = structured.and_then(|mut key| {
            json::clean(&mut key, &self.excluded)
                .map(|()| key)
                .map_err(Some)
        });
        let failure = match cleaned {
            Ok(key) => return Ok((key, None)),
            Err(failure) => failure,
        };
        let text = match str::from_utf8(bytes) {
            Ok(text) if !text.contains(char::is_control) => text.to_owned(),
            _ => BASE64_STANDARD.encode(bytes),
        };
        // Its bytes might hold an excluded value.
        let is_hidden = failure.is_some() && !self.excluded.is_empty();
        let text = if is_hidden {
            handoff_core::keys::digest([text.as_str()])
        } else {
            text
        };
        Ok((text.into(), failure))
    }

    async fn with_schema(&self, id: SchemaId, bytes: &[u8]) -> Decoded {
        let Some(registry) = &self.registry else {
            return Ok(Err(Failure::permanent(
                "the message names a schema, so the source needs a schema_registry",
            )));
        };
        match registry.read(id, bytes).await {
            Err(failure) if failure.class != Class::Permanent => {
                Err(SourceError::new(SourceErrorKind::Transient, failure.error))
            }
            read => Ok(read),
        }
    }
}

/// The headers as expressions get them in `$headers`. Of two with one name, the last counts.
fn text_headers(message: &Message) -> Value {
    let entry = |(name, value): &(String, Vec<u8>)| {
        let text = String::from_utf8_lossy(value);
        (name.to_ascii_lowercase(), Value::from(text))
    };
    Value::Object(message.headers.iter().map(entry).collect())
}

fn time_of(message: &Message) -> Timestamp {
    let millis = message.milliseconds.filter(|millis| *millis >= 0);
    let time = millis.and_then(|millis| Timestamp::from_millisecond(millis).ok());
    time.unwrap_or_else(Timestamp::now)
}
