//! Where a value is in the configuration files, so that errors can point at it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Location, RenderOptions, SnippetMode, Spanned, UserMessageFormatter};

use crate::text::printable;

/// A mistake in the configuration, and where it is. It never quotes the file, since the line or its
/// neighbours may hold a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct ConfigError {
    place: Place,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl ConfigError {
    /// Keeps `cause` for [`std::error::Error::source`]. It must not hold a secret.
    pub fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self {
            source: Some(Arc::new(cause)),
            ..self
        }
    }
}

/// A line and column in a file. Line 0 means the file as a whole.
#[derive(Clone, Debug)]
pub struct Place {
    file: Arc<Path>,
    line: u64,
    column: u64,
}

impl Place {
    pub fn file(file: &Path) -> Self {
        Self {
            file: file.into(),
            line: 0,
            column: 0,
        }
    }

    fn at(&self, location: Location) -> Self {
        Self {
            file: self.file.clone(),
            line: location.line(),
            column: location.column(),
        }
    }

    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError {
            place: self.clone(),
            message: printable(&message.to_string(), 2000),
            source: None,
        }
    }

    /// The directory that paths in this file are relative to.
    pub fn directory(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file.display()),
            line => write!(f, "{}:{line}:{}", self.file.display(), self.column),
        }
    }
}

thread_local! {
    // serde gives a value no way to ask which file it is being read from.
    static READING: RefCell<Place> = RefCell::new(Place::file(Path::new("")));
}

/// Reads YAML. The parser's error can quote the file, so only its short message is kept.
pub(super) fn parse<T: DeserializeOwned>(file: &Path, yaml: &[u8]) -> Result<T, ConfigError> {
    let file = Place::file(file);
    READING.set(file.clone());
    serde_saphyr::from_reader(yaml).map_err(|error| {
        let mut options = RenderOptions::new(&UserMessageFormatter);
        options.snippets = SnippetMode::Off;
        let place = error.location().map_or(file.clone(), |at| file.at(at));
        let cause = error.render_with_options(options);
        let cause =
            cause.trim_end_matches(&format!(" at line {}, column {}", place.line, place.column));
        match ADVICE.iter().find(|(phrase, _)| cause.contains(phrase)) {
            Some((_, advice)) => place.error(format!("{cause}; {advice}")),
            None => place.error(cause),
        }
    })
}

/// Phrases in the YAML parser's messages, and the advice to add to each.
const ADVICE: [(&str, &str); 4] = [
    (
        "expected sequence start",
        "write a list, such as [one, two]",
    ),
    (
        "expected mapping start",
        "write keys here, each followed by a colon and a plain space",
    ),
    (
        "expected newtype variant",
        "write it with its settings, such as {stdout: {}}",
    ),
    (
        "did not find expected ','",
        "inside {} or [], put quotes around a ${VARIABLE} or a jq expression",
    ),
];

/// A value, and where it is in the file.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub place: Place,
}

impl<T> Located<T> {
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        self.place.error(message)
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self {
            value: spanned.value,
            place: READING.with_borrow(|file| file.at(spanned.referenced)),
        })
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}
