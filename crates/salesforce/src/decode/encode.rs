//! The other direction: from fields to the payload of a platform event.

use handoff_core::{Fields, field};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use serde_json::Value;

use super::EventSchema;
use super::shape::Shape;
use crate::FieldType;
use crate::names::api_name;
use crate::{Error, ErrorKind};

impl EventSchema {
    /// Salesforce does not check a payload, so whatever does not fit the schema is refused here.
    pub(crate) fn encode(&self, fields: &Fields) -> Result<Vec<u8>, Error> {
        let refuse = |problem: String| {
            let message = format!("cannot publish {}: {problem}", self.entity);
            Error::new(ErrorKind::Rejected, message)
        };
        let members = self.columns.iter().map(|column| &column.member);
        for name in fields.keys() {
            let name = api_name(name)?;
            if !members.clone().any(|it| it.name.eq_ignore_ascii_case(name)) {
                return Err(refuse(format!("it has no field {name}")));
            }
        }
        let mut payload = Vec::new();
        for member in members {
            let value = field(fields, &member.name).unwrap_or(&Value::Null);
            if write(&mut payload, &member.shape, value).is_none() {
                let expected = expected(member.shape.field_type());
                return Err(refuse(format!("{} must be {expected}", member.name)));
            }
        }
        Ok(payload)
    }
}

/// `None` if the value is not of this shape.
fn write(payload: &mut Vec<u8>, shape: &Shape, value: &Value) -> Option<()> {
    match shape {
        Shape::Union(branches) => {
            let suits = |branch: &Shape| matches!(branch, Shape::Null) == value.is_null();
            let index = branches.iter().position(suits)?;
            write_long(payload, index.try_into().ok()?);
            write(payload, &branches[index], value)?;
        }
        Shape::Null => value.as_null()?,
        Shape::Boolean => payload.push(value.as_bool()?.into()),
        Shape::Int => write_long(payload, i32::try_from(value.as_i64()?).ok()?.into()),
        Shape::Long(field_type) => write_long(payload, as_long(value, *field_type)?),
        Shape::Double => payload.extend(value.as_f64()?.to_le_bytes()),
        Shape::Text => {
            let text = match value {
                Value::Number(number) => &number.to_string(),
                other => other.as_str()?,
            };
            write_long(payload, text.len().try_into().ok()?);
            payload.extend(text.as_bytes());
        }
        // No field of a platform event has such a type.
        Shape::Float | Shape::Enum(_) | Shape::Array(_) | Shape::Record(_) | Shape::Unsupported => {
            return None;
        }
    }
    Some(())
}

/// Dates and times travel as milliseconds.
fn as_long(value: &Value, field_type: Option<FieldType>) -> Option<i64> {
    let time: Timestamp = match field_type {
        Some(FieldType::DateTime) => value.as_str()?.parse().ok()?,
        Some(FieldType::Date) => {
            let date: Date = value.as_str()?.parse().ok()?;
            Offset::UTC.to_timestamp(date.into()).ok()?
        }
        Some(FieldType::Time) => {
            let clock: Time = value.as_str()?.trim_end_matches('Z').parse().ok()?;
            Timestamp::from_duration(clock.duration_since(Time::midnight())).ok()?
        }
        _ => return value.as_i64(),
    };
    Some(time.as_millisecond())
}

fn write_long(payload: &mut Vec<u8>, value: i64) {
    let zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    prost::encoding::encode_varint(zigzag, payload);
}

fn expected(field_type: Option<FieldType>) -> &'static str {
    match field_type {
        Some(FieldType::Boolean) => "true or false",
        Some(FieldType::Int) => "a whole number",
        Some(FieldType::Double) => "a number",
        Some(FieldType::Date) => "a date, such as 2026-03-01",
        Some(FieldType::DateTime) => "a time with an offset, such as 2026-03-01T09:30:00Z",
        Some(FieldType::Time) => "a time of day, such as 09:30:00",
        Some(_) => "text",
        None => "left out",
    }
}
