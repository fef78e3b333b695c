//! Decoding an event with its schema.

use handoff_core::config::Topic;
use handoff_salesforce::{DecodeError, Decoded, Error, ErrorKind, RawEvent};
use jiff::Timestamp;

use crate::error::SourceError;
use crate::sources::salesforce::context::OrgContext;
use crate::sources::salesforce::platform;

/// An event, as far as it could be decoded.
pub struct DecodedEvent {
    /// The object or platform event that it is about, if the topic or the schema says.
    pub entity: Option<String>,
    pub content: Result<Decoded, Undecodable>,
}

/// Why an event will never be decoded, however often that is tried.
#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    #[error(transparent)]
    Schema(Error),
    #[error(transparent)]
    Payload(DecodeError),
    #[error("it is not the kind of event that its topic carries")]
    WrongKind,
}

/// Fails only if the event's schema cannot be fetched now, and may be later.
pub async fn decode(context: &OrgContext, raw: &RawEvent) -> Result<DecodedEvent, SourceError> {
    let mut entity = context.settings.topic().and_then(Topic::object);
    let schema = match context.org.schema(&raw.schema_id).await {
        Err(error) if error.kind() == ErrorKind::Rejected => {
            let content = Err(Undecodable::Schema(error));
            return Ok(DecodedEvent { entity, content });
        }
        schema => schema?,
    };
    let is_expected_kind = schema.is_change() == context.settings.has_records();
    if entity.is_none() && is_expected_kind {
        entity = Some(schema.entity().to_owned());
    }
    let content = match schema.decode(&raw.payload) {
        Ok(decoded) if is_expected_kind => Ok(decoded),
        Ok(_) => Err(Undecodable::WrongKind),
        Err(error) => Err(Undecodable::Payload(error)),
    };
    Ok(DecodedEvent { entity, content })
}

impl DecodedEvent {
    /// When the change was committed, or the platform event published.
    pub fn commit_time(&self) -> Option<Timestamp> {
        match self.content.as_ref().ok()? {
            Decoded::Change(event) => Some(event.commit_time),
            Decoded::Platform { fields, .. } => platform::created(fields),
        }
    }
}
