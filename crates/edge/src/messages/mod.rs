//! From a platform event, a queue's message or a polled row to an `EVENT` envelope.

pub mod json;

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::{self, ConfigError, Key, Located, Origin, Pick};
use handoff_core::failure::{Class, Failure};
use handoff_core::text::printable;
use handoff_core::{ChangeType, Envelope, Fields, Incomplete, keys};
use handoff_jq::Program;
use jiff::Timestamp;
use serde_json::Value;

use crate::source::{Retry, Setback};

/// Entities, record ids, keys and correlation ids go into headers, logs and cases.
const LONGEST_NAME: usize = 200;
const RAW_BYTES: usize = 64 << 10;

pub struct Mapper {
    name: String,
    source: config::Source,
    entity: Getter,
    fields: Getter,
    id: Getter,
    key: Getter,
    record_id: Getter,
    time: Getter,
    correlation_id: Getter,
}

#[derive(Clone)]
enum Getter {
    Fixed(Value),
    /// A JSON pointer into the message.
    Part(&'static str),
    /// One of the envelope's fields, or else a key of the message, whatever its case.
    Field(String),
    Jq(Program),
}

/// What a message says of itself.
pub struct Mapped {
    pub id: Option<String>,
    pub time: Option<Timestamp>,
    pub correlation_id: Option<String>,
    pub record_id: Option<String>,
    pub entity: String,
    pub fields: Fields,
    pub lane: String,
}

impl Mapper {
    pub fn new(name: &str, source: &config::Source) -> Result<Self, ConfigError> {
        let variables: &[&str] = if let Origin::Queue(_) = source.origin {
            &["subject", "headers"]
        } else {
            &[]
        };
        let pick = |pick: &Option<Located<Pick>>, default: Getter| match pick {
            None => Ok(default),
            Some(pick) => match pick.word() {
                Some(field) => Ok(Getter::Field(field.to_owned())),
                None => {
                    Program::compile_text(pick.as_str(), &pick.place, variables).map(Getter::Jq)
                }
            },
        };
        let (mapping, none) = (&source.mapping, || Getter::Fixed(Value::Null));
        let (entity, fields, id, correlation_id) = match &source.origin {
            Origin::Queue(_) => (
                Getter::Part("/recordType"),
                "/message",
                none(),
                Getter::Part("/correlationId"),
            ),
            Origin::Http(_) => (
                Getter::Fixed(name.into()),
                "",
                Getter::Field("id".to_owned()),
                none(),
            ),
            _ => (Getter::Fixed(name.into()), "", none(), none()),
        };
        let id = pick(&mapping.id, id)?;
        let compiled = mapping
            .fields
            .as_ref()
            .map(|fields| Program::compile(fields, variables))
            .transpose()?;
        Ok(Self {
            name: name.to_owned(),
            source: source.clone(),
            entity: match pick(&mapping.entity, entity)? {
                Getter::Field(word) => Getter::Fixed(word.into()),
                getter => getter,
            },
            fields: compiled.map_or(Getter::Part(fields), Getter::Jq),
            key: pick(&mapping.key, none())?,
            record_id: pick(
                &mapping.record_id,
                if let Origin::Http(_) = source.origin {
                    id.clone()
                } else {
                    none()
                },
            )?,
            time: pick(&mapping.time, none())?,
            correlation_id: pick(&mapping.correlation_id, correlation_id)?,
            id,
        })
    }

    /// The inner error is the message's own fault, and holds none of its values.
    pub async fn map(
        &self,
        message: Result<Value, Failure>,
        variables: &[&Value],
    ) -> Result<Result<Mapped, String>, Setback> {
        match async { self.read(message?, variables).await }.await {
            Ok(mapped) => Ok(Ok(mapped)),
            Err(failure) if failure.class == Class::Permanent => Ok(Err(failure.error)),
            Err(failure) => Err(Setback::new(Retry::Soon, failure.error)),
        }
    }

    async fn read(&self, mut message: Value, variables: &[&Value]) -> Result<Mapped, Failure> {
        json::clean(&mut message, &self.source.exclude)?;
        let mut fields = self.fields.get(&message, &Fields::new(), variables).await?;
        json::clean(&mut fields, &self.source.exclude)?;
        let Value::Object(fields) = fields else {
            return Err(Failure::permanent(format!(
                "{} is not a JSON object",
                self.fields.called("fields")
            )));
        };
        let reading = Reading {
            message: &message,
            fields: &fields,
            variables,
        };
        let nameless = || {
            Failure::permanent(format!(
                "{} is missing or empty",
                self.entity.called("entity")
            ))
        };
        let entity = reading
            .name(&self.entity, "entity")
            .await?
            .ok_or_else(nameless)?;
        let record_id = reading.name(&self.record_id, "record_id").await?;
        let key = if self.source.key == Key::Record {
            record_id.clone()
        } else {
            reading.text(&self.key).await?
        };
        let time = reading.text(&self.time).await?.map(|time| time.parse()).transpose().map_err(|_| {
            Failure::permanent("time is not an RFC 3339 time with an offset, such as 2026-03-01T09:30:00+01:00")
        })?;
        Ok(Mapped {
            id: reading.text(&self.id).await?,
            correlation_id: reading.text(&self.correlation_id).await?,
            lane: key.map_or_else(
                || self.name.clone(),
                |key| {
                    if is_name(&key) {
                        key
                    } else {
                        keys::digest([&*key])
                    }
                },
            ),
            time,
            record_id,
            entity,
            fields,
        })
    }

    /// `correlation_id` and `time` are for a message that gives none.
    pub fn envelope(
        &self,
        key: String,
        mapped: Mapped,
        correlation_id: Option<&str>,
        time: Timestamp,
    ) -> Envelope {
        let correlation_id = mapped.correlation_id.as_deref().or(correlation_id);
        Envelope {
            record_id: mapped.record_id,
            sequence_key: mapped.lane,
            fields: mapped.fields,
            ..self.blank(
                key,
                &mapped.entity,
                correlation_id,
                mapped.time.unwrap_or(time),
            )
        }
    }

    /// An envelope in a lane of its own, which becomes a case on every route.
    pub fn unreadable(
        &self,
        key: String,
        problem: String,
        bytes: &[u8],
        correlation_id: Option<&str>,
        time: Timestamp,
    ) -> Envelope {
        let blank = self.blank(key, "Unknown", correlation_id, time);
        tracing::warn!(
            correlationId = blank.correlation_id,
            "source {}: unreadable message: {problem}",
            self.name
        );
        Envelope {
            incomplete: Some(Incomplete::Undecodable),
            problem: Some(problem),
            raw: self
                .source
                .exclude
                .is_empty()
                .then(|| BASE64_STANDARD.encode(&bytes[..bytes.len().min(RAW_BYTES)])),
            ..blank
        }
    }

    fn blank(
        &self,
        key: String,
        entity: &str,
        correlation_id: Option<&str>,
        time: Timestamp,
    ) -> Envelope {
        let mut envelope = Envelope::new(
            key,
            &self.name,
            &self.source.origin.to_string(),
            entity,
            ChangeType::Event,
        );
        if let Some(id) = correlation_id
            .map(|id| printable(id, LONGEST_NAME))
            .filter(|id| !id.is_empty())
        {
            envelope.correlation_id = id;
        }
        Envelope {
            commit_timestamp: time,
            ..envelope
        }
    }
}

struct Reading<'a> {
    message: &'a Value,
    fields: &'a Fields,
    variables: &'a [&'a Value],
}

impl Reading<'_> {
    /// Anything but a string is taken as its JSON, so a list can be a key of several parts.
    async fn text(&self, getter: &Getter) -> Result<Option<String>, Failure> {
        Ok(
            match getter
                .get(self.message, self.fields, self.variables)
                .await?
            {
                Value::Null => None,
                Value::String(text) => Some(text).filter(|text| !text.is_empty()),
                other => Some(other.to_string()),
            },
        )
    }

    /// Routes act on these, so one that is unfit is refused and not mended.
    async fn name(&self, getter: &Getter, setting: &str) -> Result<Option<String>, Failure> {
        match self.text(getter).await? {
            Some(text) if !is_name(&text) => Err(Failure::permanent(format!(
                "{} is not one line of up to {LONGEST_NAME} characters",
                getter.called(setting)
            ))),
            name => Ok(name),
        }
    }
}

/// The brackets keep spaces at either end from being trimmed.
fn is_name(text: &str) -> bool {
    let bracketed = format!("[{text}]");
    printable(&bracketed, LONGEST_NAME + 2) == bracketed
}

impl Getter {
    async fn get(
        &self,
        message: &Value,
        fields: &Fields,
        variables: &[&Value],
    ) -> Result<Value, Failure> {
        let found = match self {
            Self::Jq(program) => return program.run(message, variables).await,
            Self::Fixed(value) => Some(value),
            Self::Part(pointer) => message.pointer(pointer),
            Self::Field(name) => {
                std::iter::once(fields)
                    .chain(message.as_object())
                    .find_map(|object| {
                        object
                            .get(name)
                            .or_else(|| handoff_core::field(object, name))
                    })
            }
        };
        Ok(found.cloned().unwrap_or_default())
    }

    fn called(&self, setting: &str) -> String {
        match self {
            Self::Part("") => "the row".to_owned(),
            Self::Part(pointer) => format!("the key {:?}", pointer.trim_start_matches('/')),
            _ => format!("what {setting} gives"),
        }
    }
}
