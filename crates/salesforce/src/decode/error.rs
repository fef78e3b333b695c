//! Why a schema or a payload cannot be decoded.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Says what is wrong and in which field, but never what the payload held.
#[derive(Clone, Debug)]
pub struct DecodeError {
    kind: DecodeErrorKind,
    field: Option<String>,
}

/// What is wrong with a schema or a payload.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DecodeErrorKind {
    #[error("not an Avro schema: {0}")]
    NotAvro(#[source] Arc<apache_avro::Error>),
    #[error("the schema is not that of a record")]
    NotARecord,
    #[error("the schema's name is not that of an object or event")]
    InvalidSchemaName,
    #[error("the schema is nested too deeply")]
    SchemaTooDeep,
    #[error("Handoff does not read this Avro type")]
    UnsupportedType,
    #[error("the payload ends too early")]
    Truncated,
    #[error("the payload is longer than its schema allows")]
    TrailingBytes,
    #[error("a boolean is neither true nor false")]
    InvalidBoolean,
    #[error("a number is longer than 64 bits")]
    NumberTooLong,
    #[error("a number is not finite")]
    NumberNotFinite,
    #[error("the payload takes a choice that the schema does not offer")]
    InvalidChoice,
    #[error("a length is negative")]
    NegativeLength,
    #[error("a text is not UTF-8")]
    InvalidUtf8,
    #[error("a list claims too many items")]
    TooManyItems,
    #[error("a time is out of range")]
    TimeOutOfRange,
    #[error("a time of day is out of range")]
    TimeOfDayOutOfRange,
    #[error("not a change event's header")]
    InvalidHeader,
    #[error("entityName is not the name of an object")]
    InvalidEntityName,
    #[error("recordIds holds something that is no id")]
    InvalidRecordId,
    #[error("recordIds is empty")]
    NoRecordIds,
    #[error("a bitmap is malformed")]
    MalformedBitmap,
    #[error("a bitmap names a field that the schema lacks")]
    BitOutOfRange,
}

impl DecodeError {
    pub fn kind(&self) -> &DecodeErrorKind {
        &self.kind
    }

    /// Names the top-level field that was being read.
    pub(super) fn within(self, field: &str) -> Self {
        Self {
            field: Some(field.to_owned()),
            ..self
        }
    }
}

impl From<DecodeErrorKind> for DecodeError {
    fn from(kind: DecodeErrorKind) -> Self {
        Self { kind, field: None }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.field {
            Some(field) => write!(f, "{field}: {}", self.kind),
            None => self.kind.fmt(f),
        }
    }
}

impl Error for DecodeError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.kind.source()
    }
}
