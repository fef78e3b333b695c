//! Names and JSON values as PostgreSQL takes them.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use serde_json::Value;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

/// PostgreSQL cuts a longer name short.
pub(super) const LONGEST_NAME: usize = 63;

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Neither `text` nor `jsonb` can hold a NUL.
pub(super) fn without_nul(value: &Value) -> Cow<'_, Value> {
    let clean = |value| without_nul(value).into_owned();
    Cow::Owned(match value {
        Value::String(text) if text.contains('\0') => text.replace('\0', "").into(),
        Value::Array(items) => items.iter().map(clean).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key.replace('\0', ""), clean(value)))
            .collect(),
        _ => return Cow::Borrowed(value),
    })
}

/// Salesforce writes a whole number as `5.0`, which an integer would refuse.
fn whole(value: &Value) -> Option<&str> {
    value.as_number()?.as_str().strip_suffix(".0")
}

/// A parameter that the server reads as it would a quoted literal, so it takes its type from the statement and a
/// decimal is never a float on the way.
#[derive(Debug)]
pub(super) struct Literal(Option<String>);

impl From<&Value> for Literal {
    fn from(value: &Value) -> Self {
        Self(match &*without_nul(value) {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(whole(other).map_or_else(|| other.to_string(), str::to_owned)),
        })
    }
}

impl ToSql for Literal {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        self.0.to_sql(&Type::TEXT, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
