//! The small kinds of value that the file uses.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};

use super::setting::expand;

const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);

/// Reads a scalar as text, with its variables resolved at once.
pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    from: D,
) -> Result<T, D::Error> {
    struct Text<T>(std::marker::PhantomData<T>);

    impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a single value")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            let expanded = expand(text, None).map_err(E::custom)?;
            expanded.trim().parse().map_err(E::custom)
        }
    }

    from.deserialize_string(Text(std::marker::PhantomData))
}

macro_rules! deserialize_from_str {
    ($($kind:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $kind {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::config::values::parsed(deserializer)
            }
        }
    )*};
}
pub(super) use deserialize_from_str;

deserialize_from_str!(Name, ApiName, Period, Size);

/// A name of up to 64 letters, digits, `_` and `-`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
pub struct Name(pub(super) String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_safe = text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        if !is_safe || !(1..=64).contains(&text.len()) {
            return Err(format!(
                "{text:?} cannot be a name: use up to 64 letters, digits, _ and -"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

/// The API name of a Salesforce object or field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
pub struct ApiName(String);

impl ApiName {
    /// Wraps any text, unchecked, for `exclude` on a queue or a polled API, whose JSON keys need
    /// not be API names. It must never be sent to Salesforce.
    pub(super) fn json_key(key: String) -> Self {
        Self(key)
    }

    /// Whether a JSON key is this name, in upper or lower case.
    pub fn is_same_key(&self, key: &str) -> bool {
        let lower = |text| str::chars(text).flat_map(char::to_lowercase);
        lower(&self.0).eq(lower(key))
    }
}

impl FromStr for ApiName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_safe = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_safe || !text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Err(format!(
                "{text:?} is not a Salesforce API name, such as Account or Region__c"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

macro_rules! reads_as_str {
    ($($kind:ty),*) => {$(
        impl Deref for $kind {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $kind {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

reads_as_str!(Name, ApiName);

/// A length of time, such as `500ms`, `15m` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, JsonSchema)]
pub struct Period(#[schemars(with = "TextOrNumber")] pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(period) if period <= TEN_YEARS => Ok(Self(period)),
            _ => Err(format!(
                "{text:?} is not a length of time of up to ten years, such as 500ms, 30s, 15m, 24h or 7d"
            )),
        }
    }
}

/// Reads a [`Period`] that may not be zero, since that would mean a busy loop or a call that cannot
/// succeed. For `deserialize_with`.
pub(super) fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Period, D::Error> {
    struct Positive(Period);

    impl FromStr for Positive {
        type Err = String;

        fn from_str(text: &str) -> Result<Self, String> {
            let period: Period = text.parse()?;
            if period.0 < Duration::from_millis(1) {
                return Err("this must be 1ms or more".to_owned());
            }
            Ok(Self(period))
        }
    }

    parsed(deserializer).map(|Positive(period)| period)
}

/// A number of bytes, such as `512MiB` or `10GB`.
#[derive(Clone, Copy, Debug, PartialEq, JsonSchema)]
pub struct Size(#[schemars(with = "TextOrNumber")] pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if (1..1 << 60).contains(&size.0) => Ok(Self(size.0)),
            _ => Err(format!("{text:?} is not a size, such as 512MiB or 10GiB")),
        }
    }
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes a value to editors")]
pub(super) enum TextOrNumber {
    Text(String),
    Number(u64),
}

/// A value that may be a word, a list or a map. serde's untagged enums would lose the place and the
/// cause of errors.
pub(super) trait Shapes: Sized {
    const EXPECTED: &'static str;

    fn word(word: &str) -> Option<Self>;

    fn list<'de, A: SeqAccess<'de>>(_list: A) -> Result<Self, A::Error> {
        Err(de::Error::custom(format!(
            "expected {}, not a list",
            Self::EXPECTED
        )))
    }

    fn map<'de, A: MapAccess<'de>>(_map: A) -> Result<Self, A::Error> {
        Err(de::Error::custom(format!(
            "expected {}, not a map",
            Self::EXPECTED
        )))
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyShape(std::marker::PhantomData))
    }
}

struct AnyShape<T>(std::marker::PhantomData<T>);

impl<'de, T: Shapes> de::Visitor<'de> for AnyShape<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<T, E> {
        T::word(word).ok_or_else(|| E::custom(format!("expected {}, not {word:?}", T::EXPECTED)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::list(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::map(map)
    }
}

pub(super) fn whole_list<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(
    list: A,
) -> Result<T, A::Error> {
    T::deserialize(de::value::SeqAccessDeserializer::new(list))
}

pub(super) fn whole_map<'de, T: Deserialize<'de>, A: MapAccess<'de>>(
    map: A,
) -> Result<T, A::Error> {
    T::deserialize(de::value::MapAccessDeserializer::new(map))
}

pub(super) fn yes() -> bool {
    true
}
