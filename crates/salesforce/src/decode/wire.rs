//! Avro's binary encoding, read straight into JSON values. No length or count in a payload is
//! trusted beyond the bytes that are there.

use handoff_core::time;
use jiff::Timestamp;
use serde_json::{Number, Value};

use super::shape::Shape;
use super::{DecodeError, DecodeErrorKind};
use crate::FieldType;

/// Twice the most records that one event can name.
const MOST_ITEMS: usize = 200_000;
const DAY_MILLISECONDS: i64 = 86_400_000;

/// Reads values from the front of a payload.
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// How many more list items the payload may claim. An item can take no bytes, so the payload's
    /// length alone would not bound memory.
    items_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(payload: &'a [u8]) -> Self {
        Self {
            rest: payload,
            items_left: payload.len().min(MOST_ITEMS),
        }
    }

    /// Checks that the whole payload has been read.
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.rest.is_empty() {
            Ok(())
        } else {
            Err(DecodeErrorKind::TrailingBytes.into())
        }
    }

    /// For a union, reads which of its types the next value has. Any other shape is returned as it
    /// is.
    pub fn branch<'s>(&mut self, shape: &'s Shape) -> Result<&'s Shape, DecodeError> {
        match shape {
            Shape::Union(branches) => self.choice(branches),
            single => Ok(single),
        }
    }

    pub fn value(&mut self, shape: &Shape) -> Result<Value, DecodeError> {
        Ok(match self.branch(shape)? {
            Shape::Null => Value::Null,
            Shape::Boolean => match self.bytes()? {
                [byte @ (0 | 1)] => (byte == 1).into(),
                _ => return Err(DecodeErrorKind::InvalidBoolean.into()),
            },
            Shape::Int | Shape::Long(None) => self.long()?.into(),
            Shape::Long(Some(field_type)) => typed_long(self.long()?, *field_type)?,
            Shape::Float => finite(f32::from_le_bytes(self.bytes()?).into())?,
            Shape::Double => finite(f64::from_le_bytes(self.bytes()?))?,
            Shape::Text => self.text()?.into(),
            Shape::Enum(symbols) => self.choice(symbols)?.as_str().into(),
            Shape::Array(item) => self.array(item)?.into(),
            Shape::Record(members) => {
                let entries = members
                    .iter()
                    .map(|member| Ok((member.name.clone(), self.value(&member.shape)?)));
                Value::Object(entries.collect::<Result<_, DecodeError>>()?)
            }
            Shape::Union(_) | Shape::Unsupported => {
                return Err(DecodeErrorKind::UnsupportedType.into());
            }
        })
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self
            .rest
            .split_first_chunk()
            .ok_or(DecodeErrorKind::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn long(&mut self) -> Result<i64, DecodeError> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.bytes()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(DecodeErrorKind::NumberTooLong.into())
    }

    fn choice<'s, T>(&mut self, options: &'s [T]) -> Result<&'s T, DecodeError> {
        let chosen = usize::try_from(self.long()?)
            .ok()
            .and_then(|index| options.get(index));
        Ok(chosen.ok_or(DecodeErrorKind::InvalidChoice)?)
    }

    fn text(&mut self) -> Result<&'a str, DecodeError> {
        let length = usize::try_from(self.long()?).map_err(|_| DecodeErrorKind::NegativeLength)?;
        let bytes = self
            .rest
            .split_off(..length)
            .ok_or(DecodeErrorKind::Truncated)?;
        Ok(str::from_utf8(bytes).map_err(|_| DecodeErrorKind::InvalidUtf8)?)
    }

    fn array(&mut self, item: &Shape) -> Result<Vec<Value>, DecodeError> {
        let mut items = Vec::new();
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(items);
            }
            if count < 0 {
                // A negative count is followed by the block's size in bytes.
                self.long()?;
            }
            let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
            self.items_left = self
                .items_left
                .checked_sub(count)
                .ok_or(DecodeErrorKind::TooManyItems)?;
            for _ in 0..count {
                items.push(self.value(item)?);
            }
        }
    }
}

fn finite(double: f64) -> Result<Value, DecodeError> {
    Ok(Number::from_f64(double)
        .ok_or(DecodeErrorKind::NumberNotFinite)?
        .into())
}

pub(super) fn instant(milliseconds: i64) -> Result<Timestamp, DecodeError> {
    Ok(Timestamp::from_millisecond(milliseconds).map_err(|_| DecodeErrorKind::TimeOutOfRange)?)
}

/// Dates and times arrive as milliseconds, and become text.
fn typed_long(long: i64, field_type: FieldType) -> Result<Value, DecodeError> {
    let date_and_clock = || {
        let mut date = time::format(instant(long)?);
        let clock = date.split_off(date.len() - "00:00:00.000Z".len());
        date.pop();
        Ok::<_, DecodeError>((date, clock))
    };
    Ok(match field_type {
        FieldType::DateTime => time::format(instant(long)?).into(),
        FieldType::Date => date_and_clock()?.0.into(),
        FieldType::Time if (0..DAY_MILLISECONDS).contains(&long) => date_and_clock()?.1.into(),
        FieldType::Time => return Err(DecodeErrorKind::TimeOfDayOutOfRange.into()),
        _ => long.into(),
    })
}
