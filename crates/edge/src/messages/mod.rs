//! From a message that is not a record change, such as a platform event, a queue's message or a
//! polled row, to an `EVENT` envelope.

mod getter;
pub mod headers;
pub mod json;

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::{self, ConfigError, Key, Located, Pick};
use handoff_core::failure::{Class, Failure};
use handoff_core::position::Position;
use handoff_core::text::printable;
use handoff_core::{ChangeType, Envelope, Fields, Incomplete, keys};
use handoff_jq::Program;
use jiff::Timestamp;
use serde_json::Value;

pub use getter::Getter;

use crate::error::{SourceError, SourceErrorKind};
use crate::exclusions;
use getter::GetterInput;

/// Entities, record ids, keys and correlation ids go into headers, logs and cases.
const LONGEST_NAME: usize = 200;
/// How much of an unreadable message its envelope keeps.
pub const RAW_BYTES: usize = 64 << 10;

/// How many of these messages to map side by side, so that their jq runs share trips to a child
/// process. Parsed messages are large, so that is only one if they are.
pub fn side_by_side(sizes: impl IntoIterator<Item = usize>) -> usize {
    const MOST: usize = 64;
    const MOST_BYTES: usize = 256 << 10;
    let largest = sizes.into_iter().max().unwrap_or(0);
    (MOST_BYTES / largest.max(1)).clamp(1, MOST)
}

/// Where a kind of source has the parts of a message, unless the source's settings say otherwise.
pub struct Layout {
    /// The names of the jq variables whose values the kind passes to [`Mapper::map`].
    pub variables: &'static [&'static str],
    pub entity: Getter,
    pub fields: Getter,
    pub id: Getter,
    /// It gives the default of `key`, which `Capabilities::default_key` names.
    pub key: Getter,
    pub correlation_id: Getter,
}

/// Makes one source's envelopes, by its settings `entity`, `fields`, `key`, `exclude` and the like.
pub struct Mapper {
    name: String,
    settings: config::Source,
    entity: Getter,
    fields: Getter,
    id: Getter,
    key: Getter,
    record_id: Getter,
    time: Getter,
    correlation_id: Getter,
}

/// The parts that were found in a message.
pub struct Mapped {
    pub id: Option<String>,
    pub time: Option<Timestamp>,
    pub correlation_id: Option<String>,
    pub record_id: Option<String>,
    pub entity: String,
    pub fields: Fields,
    pub sequence_key: String,
}

/// What an envelope gets where its message gives nothing.
#[derive(Clone, Copy)]
pub struct Fallbacks<'a> {
    pub correlation_id: Option<&'a str>,
    pub time: Timestamp,
}

impl Layout {
    /// The whole message is the envelope's fields, and every message has this entity.
    pub fn whole_message(entity: &str) -> Self {
        Self {
            variables: &[],
            entity: Getter::Fixed(entity.into()),
            fields: Getter::Pointer(""),
            id: Getter::NOTHING,
            key: Getter::NOTHING,
            correlation_id: Getter::NOTHING,
        }
    }
}

impl Mapper {
    pub fn new(name: &str, settings: &config::Source, layout: Layout) -> Result<Self, ConfigError> {
        let mapping = &settings.mapping;
        let variables = layout.variables;
        let getter = |setting: &Option<Located<Pick>>, default: Getter| match setting {
            Some(pick) => compile_pick(pick, variables),
            None => Ok(default),
        };
        let id = getter(&mapping.id, layout.id)?;
        let fields = match &mapping.fields {
            Some(expression) => Getter::Jq(Program::compile(expression, variables)?),
            None => layout.fields,
        };
        let entity = match getter(&mapping.entity, layout.entity)? {
            // In `entity`, a bare word is the entity itself.
            Getter::Field(word) => Getter::Fixed(word.into()),
            getter => getter,
        };
        let default_record_id = if settings.capabilities().has_default_record_id {
            id.clone()
        } else {
            Getter::NOTHING
        };
        let default_key = match settings.key {
            Key::Global => Getter::NOTHING,
            _ => layout.key,
        };
        Ok(Self {
            name: name.to_owned(),
            settings: settings.clone(),
            entity,
            fields,
            id,
            key: getter(&mapping.key, default_key)?,
            record_id: getter(&mapping.record_id, default_record_id)?,
            time: getter(&mapping.time, Getter::NOTHING)?,
            correlation_id: getter(&mapping.correlation_id, layout.correlation_id)?,
        })
    }

    /// Fails unless there are no messages, or each name in `exclude` has been a key in one, now or
    /// earlier. A source of JSON calls it with what it has in hand, before it journals any of that.
    pub async fn check_exclusions(
        &self,
        messages: impl Iterator<Item = Value>,
        position: &mut Position,
    ) -> Result<(), SourceError> {
        let settings = &self.settings;
        if exclusions::unmatched(settings, position).is_none() {
            return Ok(());
        }
        let mut outcome = Ok(());
        for message in messages {
            let input = GetterInput {
                message: &message,
                fields: &Fields::new(),
                variables: &[],
            };
            // An expression can make keys that the message did not have.
            let fields = self.fields.value(&input).await.unwrap_or_default();
            exclusions::note_matches(settings, position, |name| {
                json::has_key(&message, name) || json::has_key(&fields, name)
            });
            let Some(name) = exclusions::unmatched(settings, position) else {
                return Ok(());
            };
            let finding = "no message has had as a key";
            outcome = Err(exclusions::refusal(name, finding, "correct it"));
        }
        outcome
    }

    /// Finds the parts of a message, which may already have failed to parse.
    ///
    /// The inner error is the message's own fault: pass it to [`Mapper::unreadable`]. The outer one
    /// is not, as when jq cannot be started, so the message must be tried again.
    pub async fn map(
        &self,
        message: Result<Value, Failure>,
        variables: &[&Value],
    ) -> Result<Result<Mapped, Failure>, SourceError> {
        let mapped = match message {
            Ok(message) => self.find_parts(message, variables).await,
            Err(failure) => Err(failure),
        };
        match mapped {
            Err(failure) if failure.class != Class::Permanent => {
                Err(SourceError::new(SourceErrorKind::Transient, failure.error))
            }
            mapped => Ok(mapped),
        }
    }

    async fn find_parts(
        &self,
        mut message: Value,
        variables: &[&Value],
    ) -> Result<Mapped, Failure> {
        json::clean(&mut message, &self.settings.exclude)?;
        let fields = self.find_fields(&message, variables).await?;
        let input = GetterInput {
            message: &message,
            fields: &fields,
            variables,
        };
        let Some(entity) = find_name(&self.entity, "entity", &input).await? else {
            let entity = self.entity.describe("entity");
            return Err(Failure::permanent(format!("{entity} is missing or empty")));
        };
        let record_id = find_name(&self.record_id, "record_id", &input).await?;
        let key = if self.settings.key == Key::Record {
            record_id.clone()
        } else {
            self.key.text(&input).await?
        };

        Ok(Mapped {
            time: self.find_time(&input).await?,
            id: self.id.text(&input).await?,
            correlation_id: self.correlation_id.text(&input).await?,
            sequence_key: self.sequence_key(key),
            record_id,
            entity,
            fields,
        })
    }

    /// The parts of a message that has no body, and says that something has been deleted. Settings
    /// are written for bodies, so one that fails or finds nothing gives way to its default.
    #[cfg(feature = "kafka")]
    pub async fn map_deletion(
        &self,
        default_entity: &str,
        fields: Fields,
        variables: &[&Value],
    ) -> Result<Mapped, SourceError> {
        let input = GetterInput {
            message: &Value::Null,
            fields: &Fields::new(),
            variables,
        };
        let if_any = |found: Result<Option<String>, Failure>| match found {
            Err(failure) if failure.class != Class::Permanent => {
                Err(SourceError::new(SourceErrorKind::Transient, failure.error))
            }
            found => Ok(found.unwrap_or_default()),
        };
        let entity = if_any(find_name(&self.entity, "entity", &input).await)?;
        let record_id = if_any(find_name(&self.record_id, "record_id", &input).await)?;
        let key = if self.settings.key == Key::Record {
            record_id.clone()
        } else {
            if_any(self.key.text(&input).await)?
        };
        Ok(Mapped {
            // An id that it shared with the message that it deletes would make it a repeat.
            id: None,
            time: None,
            correlation_id: None,
            sequence_key: self.sequence_key(key),
            entity: entity.unwrap_or_else(|| default_entity.to_owned()),
            record_id,
            fields,
        })
    }

    fn sequence_key(&self, key: Option<String>) -> String {
        match key {
            Some(key) if is_name(&key) => key,
            Some(key) => keys::digest([key.as_str()]),
            None => self.name.clone(),
        }
    }

    async fn find_fields(&self, message: &Value, variables: &[&Value]) -> Result<Fields, Failure> {
        let input = GetterInput {
            message,
            fields: &Fields::new(),
            variables,
        };
        let mut fields = self.fields.value(&input).await?;
        // An expression can make keys and nesting that the message did not have.
        json::clean(&mut fields, &self.settings.exclude)?;
        let Value::Object(fields) = fields else {
            let fields = self.fields.describe("fields");
            return Err(Failure::permanent(format!("{fields} is not a JSON object")));
        };
        Ok(fields)
    }

    async fn find_time(&self, input: &GetterInput<'_>) -> Result<Option<Timestamp>, Failure> {
        let Some(text) = self.time.text(input).await? else {
            return Ok(None);
        };
        // The parser's own error would quote the value.
        let Ok(time) = text.parse() else {
            return Err(Failure::permanent(
                "time is not an RFC 3339 time with an offset, such as 2026-03-01T09:30:00+01:00",
            ));
        };
        Ok(Some(time))
    }

    pub fn envelope(
        &self,
        event_key: String,
        mapped: Mapped,
        fallbacks: Fallbacks<'_>,
    ) -> Envelope {
        let correlation_id = mapped
            .correlation_id
            .as_deref()
            .or(fallbacks.correlation_id);
        let mut envelope = self.blank(event_key, &mapped.entity, correlation_id);
        envelope.commit_timestamp = mapped.time.unwrap_or(fallbacks.time);
        envelope.record_id = mapped.record_id;
        envelope.sequence_key = mapped.sequence_key;
        envelope.fields = mapped.fields.into();
        envelope
    }

    /// The envelope of a message that cannot be read. It becomes a case on every route, under a
    /// sequence key of its own, so it holds up no other message.
    pub fn unreadable(
        &self,
        event_key: String,
        problem: Failure,
        bytes: &[u8],
        fallbacks: Fallbacks<'_>,
    ) -> Envelope {
        let mut envelope = self.blank(event_key, "Unknown", fallbacks.correlation_id);
        tracing::warn!(
            correlationId = envelope.correlation_id,
            "source {}: unreadable message: {}",
            self.name,
            problem.error
        );
        envelope.commit_timestamp = fallbacks.time;
        envelope.incomplete = Some(Incomplete::Undecodable);
        envelope.problem = Some(problem.error);
        // The bytes might hold an excluded value.
        if self.settings.exclude.is_empty() {
            let kept = &bytes[..bytes.len().min(RAW_BYTES)];
            envelope.raw = Some(BASE64_STANDARD.encode(kept));
        }
        envelope
    }

    fn blank(&self, event_key: String, entity: &str, correlation_id: Option<&str>) -> Envelope {
        let topic = self.settings.origin.to_string();
        let mut envelope = Envelope::new(event_key, &self.name, &topic, entity, ChangeType::Event);
        let correlation_id = printable(correlation_id.unwrap_or_default(), LONGEST_NAME);
        if !correlation_id.is_empty() {
            envelope.correlation_id = correlation_id;
        }
        envelope
    }
}

fn compile_pick(pick: &Located<Pick>, variables: &[&str]) -> Result<Getter, ConfigError> {
    match pick.word() {
        Some(field) => Ok(Getter::Field(field.to_owned())),
        None => Program::compile_text(pick.as_str(), &pick.place, variables).map(Getter::Jq),
    }
}

/// Finds an entity or a record id. Routes act on these, so an unfit one is refused and not mended.
async fn find_name(
    getter: &Getter,
    setting: &str,
    input: &GetterInput<'_>,
) -> Result<Option<String>, Failure> {
    match getter.text(input).await? {
        Some(text) if !is_name(&text) => Err(Failure::permanent(format!(
            "{} is not one line of up to {LONGEST_NAME} characters",
            getter.describe(setting)
        ))),
        name => Ok(name),
    }
}

/// Whether the text is one short, printable line.
fn is_name(text: &str) -> bool {
    // The brackets keep spaces at either end from being trimmed.
    let bracketed = format!("[{text}]");
    printable(&bracketed, LONGEST_NAME + 2) == bracketed
}
