//! An event's values, which stay as text until something looks at them.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::Fields;

/// It is used like [`Fields`]. A route that only passes an event on, or hands it to jq, never pays
/// for parsing them and writing them again.
#[derive(Clone, Default)]
pub struct EventFields {
    /// Always [plain](is_plain), and dropped at the first change.
    text: Option<Box<RawValue>>,
    parsed: OnceLock<Fields>,
}

/// Whether well-formed JSON is an object on one line that is sure to parse. What can still fail is
/// something nested, and half of a surrogate pair.
fn is_plain(json: &str) -> bool {
    let is_special = |byte| matches!(byte, b'{' | b'[' | b'\n' | b'\r');
    json.strip_prefix('{').is_some_and(|members| {
        // Without an early exit, many bytes are looked at in one step.
        let has_special = members.bytes().fold(false, |has, it| has | is_special(it));
        !has_special && !members.contains("\\u")
    })
}

impl EventFields {
    pub fn json(&self) -> Cow<'_, str> {
        match &self.text {
            Some(text) => text.get().into(),
            None => serde_json::to_string(&**self).unwrap_or_default().into(),
        }
    }
}

impl Deref for EventFields {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        self.parsed.get_or_init(|| match &self.text {
            Some(text) => serde_json::from_str(text.get()).expect("plain text parses"),
            None => Fields::new(),
        })
    }
}

impl DerefMut for EventFields {
    fn deref_mut(&mut self) -> &mut Fields {
        let _ = Self::deref(self);
        self.text = None;
        self.parsed.get_mut().expect("it has just been parsed")
    }
}

impl From<Fields> for EventFields {
    fn from(fields: Fields) -> Self {
        Self {
            text: None,
            parsed: fields.into(),
        }
    }
}

impl From<EventFields> for Fields {
    fn from(mut fields: EventFields) -> Self {
        std::mem::take(&mut *fields)
    }
}

impl PartialEq for EventFields {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for EventFields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Fields::fmt(self, formatter)
    }
}

impl Serialize for EventFields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.text {
            Some(text) => text.serialize(serializer),
            None => Fields::serialize(self, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for EventFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        if is_plain(text.get()) {
            return Ok(Self {
                text: Some(text),
                parsed: OnceLock::new(),
            });
        }
        let fields = serde_json::from_str::<Fields>(text.get());
        fields.map(Self::from).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn they_read_as_fields_do_and_are_written_on_one_line() {
        let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        let texts = [
            r#"{"Name":"a \"b\"\n","N":1.10,"Huge":1e999,"None":null}"#,
            r#"{"a":1,"a":2}"#,
            r#"{"$serde_json::private::Number":"x"}"#,
            "{\n\"a\": 1\r}",
            r#"{"a":{"b":[1]}}"#,
            r#"{"a":"\ud800"}"#,
            r#"{"a":"\u00e9"}"#,
            r#"{"a":{"$serde_json::private::Number":"x"}}"#,
            "[]",
            "null",
            &deep,
        ];
        for text in texts {
            let lazy = serde_json::from_str::<EventFields>(text).ok();
            let eager = serde_json::from_str::<Fields>(text).ok();
            let written = lazy.iter().map(|it| serde_json::to_string(it).unwrap());
            assert!(
                !written.collect::<String>().contains(['\n', '\r']),
                "{text}"
            );
            assert_eq!(lazy.map(Fields::from), eager, "{text}");
        }
    }

    #[test]
    fn a_change_is_written() {
        let mut fields: EventFields = serde_json::from_str(r#"{"a":1,"b":2}"#).unwrap();
        assert!(fields.text.is_some());
        fields.remove("a");
        assert_eq!(json!(fields), json!({"b": 2}));
    }
}
