//! jq in the file: whole expressions, and `{{ placeholders }}` in text.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use schemars::JsonSchema;
use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};

use super::values::whole_map;
use super::{ConfigError, Located, Place, Setting};

/// A jq expression, inline or as `{file: path}`. `${...}` means nothing in jq.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Expression(Located<Written>);

#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, rename = "Jq")]
enum Written {
    Inline(#[schemars(extend("type" = ["string", "boolean", "null"]))] String),
    File(JqFile),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct JqFile {
    /// Relative to the YAML file.
    file: Setting,
    /// It is read once, so that an edit takes effect only with the rest of the configuration.
    #[serde(skip)]
    text: Arc<OnceLock<String>>,
}

impl Expression {
    pub fn place(&self) -> &Place {
        &self.0.place
    }

    /// The jq text, and the place that errors in it should name. `read` reads a file.
    pub fn text(
        &self,
        read: fn(PathBuf) -> io::Result<String>,
    ) -> Result<Located<String>, ConfigError> {
        Ok(match &self.0.value {
            Written::Inline(text) => Located {
                value: text.clone(),
                place: self.0.place.clone(),
            },
            Written::File(JqFile { file, text }) => {
                let text = match text.get() {
                    Some(text) => text,
                    None => {
                        let found = file.unwatched_file(read)?;
                        text.get_or_init(|| found)
                    }
                };
                Located {
                    value: text
                        .trim_start_matches('\u{feff}')
                        .replace("\r\n", "\n")
                        .replace('\r', "\n"),
                    place: Place::file(&file.path()?),
                }
            }
        })
    }
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(InlineOrFile)
    }
}

struct InlineOrFile;

impl<'de> de::Visitor<'de> for InlineOrFile {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a jq expression in quotes, or {file: path}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Written, E> {
        Ok(Written::Inline(text.to_owned()))
    }

    fn visit_bool<E: de::Error>(self, constant: bool) -> Result<Written, E> {
        Ok(Written::Inline(constant.to_string()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Written, E> {
        Ok(Written::Inline("null".to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Written, A::Error> {
        let advice =
            "expected {file: path}; a jq expression that begins with { needs quotes around it";
        whole_map(map)
            .map(Written::File)
            .map_err(|_| de::Error::custom(advice))
    }
}

/// A part of a setting that is used as a template.
pub enum Piece {
    /// With its variables resolved, so it may hold a secret.
    Text(String),
    Jq(String),
}

impl Setting {
    /// Splits the setting into text and `{{ jq }}`. That is done before variables are resolved, so
    /// a variable's value is never run as jq.
    pub fn pieces(&self) -> Result<Vec<Piece>, ConfigError> {
        let text = |text| self.resolve_part(text).map(Piece::Text);
        let mut pieces = Vec::new();
        let mut rest = self.0.as_str();
        while let Some((before, after)) = rest.split_once("{{") {
            let end =
                placeholder_end(after).ok_or_else(|| self.error("a {{ has no }} to close it"))?;
            pieces.push(text(before)?);
            pieces.push(Piece::Jq(after[..end].trim().to_owned()));
            rest = &after[end + 2..];
        }
        pieces.push(text(rest)?);
        Ok(pieces)
    }

    /// The jq of each placeholder. No variable is resolved.
    pub fn placeholders(&self) -> Result<Vec<String>, ConfigError> {
        let pieces = self.as_written().pieces()?.into_iter();
        let jq = pieces.filter_map(|piece| match piece {
            Piece::Jq(jq) => Some(jq),
            Piece::Text(_) => None,
        });
        Ok(jq.collect())
    }
}

/// The first `}}` that belongs to none of the expression's own objects or strings.
fn placeholder_end(jq: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = jq.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => {
                // Skip the escaped character, which may be a quote.
                bytes.next();
            }
            (b'{', false) => depth += 1,
            (b'}', false) if depth == 0 && jq[at..].starts_with("}}") => return Some(at),
            (b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
