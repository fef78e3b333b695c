//! Finding one value in a message.

use handoff_core::Fields;
use handoff_core::failure::Failure;
use handoff_jq::Program;
use serde_json::Value;

/// Where in a message one part of its envelope is.
#[derive(Clone)]
pub enum Getter {
    /// The same for every message.
    Fixed(Value),
    /// A JSON pointer into the message. The empty one is the whole message.
    Pointer(&'static str),
    /// A JSON pointer into the jq variable with this index.
    Variable(usize, &'static str),
    /// One of the envelope's fields, or else a key of the message, whatever its case.
    Field(String),
    Jq(Program),
}

/// What getters look in.
pub struct GetterInput<'a> {
    pub message: &'a Value,
    /// The envelope's fields, once they are known.
    pub fields: &'a Fields,
    pub variables: &'a [&'a Value],
}

impl Getter {
    /// Finds nothing in any message.
    pub const NOTHING: Self = Self::Fixed(Value::Null);

    /// Null if the message lacks the value.
    pub async fn value(&self, input: &GetterInput<'_>) -> Result<Value, Failure> {
        let found = match self {
            Self::Jq(program) => return program.run(input.message, input.variables).await,
            Self::Fixed(value) => Some(value),
            Self::Pointer(pointer) => input.message.pointer(pointer),
            Self::Variable(index, pointer) => {
                let variable = input.variables.get(*index);
                variable.and_then(|variable| variable.pointer(pointer))
            }
            Self::Field(name) => {
                let in_message = || find_key(input.message.as_object()?, name);
                find_key(input.fields, name).or_else(in_message)
            }
        };
        Ok(found.cloned().unwrap_or_default())
    }

    /// Anything but a string is taken as its JSON, so a list can be a key of several parts.
    pub async fn text(&self, input: &GetterInput<'_>) -> Result<Option<String>, Failure> {
        match self.value(input).await? {
            Value::Null => Ok(None),
            Value::String(text) if text.is_empty() => Ok(None),
            Value::String(text) => Ok(Some(text)),
            other => Ok(Some(other.to_string())),
        }
    }

    /// How an error message refers to the value, where `setting` is the one that chooses it.
    pub fn describe(&self, setting: &str) -> String {
        match self {
            Self::Pointer("") => "the row or message".to_owned(),
            Self::Pointer(pointer) => format!("the key {:?}", pointer.trim_start_matches('/')),
            Self::Fixed(_) | Self::Variable(..) | Self::Field(_) | Self::Jq(_) => {
                format!("what {setting} gives")
            }
        }
    }
}

/// Prefers the key that is spelt exactly so.
fn find_key<'a>(object: &'a Fields, name: &str) -> Option<&'a Value> {
    object
        .get(name)
        .or_else(|| handoff_core::field(object, name))
}
