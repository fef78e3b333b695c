//! From one Avro datum to JSON.

use std::collections::HashMap;
use std::fmt::Display;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::types::Value as Avro;
use apache_avro::{BigDecimal, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::failure::Failure;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use num_bigint::BigInt;
use serde_json::{Number, Value, json};

/// For all that one datum decodes to. A few bytes can claim any number of items.
const MOST_DECODED_BYTES: usize = 16 << 20;
/// Writing a decimal out takes time that grows with the square of its length.
const MOST_DIGITS: u64 = 2000;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// A writer's schema, with the schemas that it refers to.
pub struct AvroSchema {
    /// Each comes after those that it needs, so the writer's own is last.
    schemas: Vec<Schema>,
}

/// The named types, by their full names.
struct Names<'a>(&'a HashMap<Name, &'a Schema>);

impl AvroSchema {
    pub fn parse(text: &str, referenced: &[String]) -> Result<Self, apache_avro::Error> {
        apache_avro::util::max_allocation_bytes(MOST_DECODED_BYTES);
        let (own, mut schemas) = Schema::parse_str_with_list(text, referenced)?;
        schemas.push(own);
        ResolvedSchema::new_with_schemata(schemas.iter().collect())?;
        Ok(Self { schemas })
    }

    /// The error never quotes the message, as the library's would.
    pub fn read(&self, bytes: &[u8]) -> Result<Value, Failure> {
        let misfit = || {
            Failure::permanent("the message does not fit its Avro schema, or is too large or deep")
        };
        let own = self.schemas.last().ok_or_else(misfit)?;
        // Confluent's serializers write this one schema without a length.
        if matches!(own, Schema::Bytes) {
            return Ok(BASE64_STANDARD.encode(bytes).into());
        }
        let resolved = ResolvedSchema::new_with_schemata(self.schemas.iter().collect());
        let resolved = resolved.map_err(|_| misfit())?;
        let names = resolved.get_names().clone();
        let reader = GenericDatumReader::builder(own).resolved_writer_schemata(resolved);
        let mut rest = bytes;
        let datum = reader.build().and_then(|it| it.read_value(&mut rest));
        let datum = datum.ok().filter(|_| rest.is_empty()).ok_or_else(misfit)?;
        Names(&names).to_json(datum, own).ok_or_else(|| {
            Failure::permanent(
                "the message has a value that JSON cannot hold, such as NaN or a time out of range",
            )
        })
    }
}

impl Names<'_> {
    /// The schema is needed because a decimal's value does not carry its scale.
    fn to_json(&self, value: Avro, schema: &Schema) -> Option<Value> {
        match (value, schema) {
            (value, Schema::Ref { name }) => self.to_json(value, self.0.get(name)?),
            (Avro::Union(index, value), Schema::Union(union)) => {
                self.to_json(*value, union.variants().get(index as usize)?)
            }
            (Avro::Record(values), Schema::Record(record)) => {
                let fields = values.into_iter().zip(&record.fields);
                let entries = fields.map(|((name, value), field)| {
                    Some((name, self.to_json(value, &field.schema)?))
                });
                entries.collect::<Option<_>>().map(Value::Object)
            }
            (Avro::Array(items), Schema::Array(array)) => {
                let items = items.into_iter();
                items.map(|item| self.to_json(item, &array.items)).collect()
            }
            (Avro::Map(entries), Schema::Map(map)) => {
                let mut entries: Vec<_> = entries.into_iter().collect();
                entries.sort_by(|one, other| one.0.cmp(&other.0));
                let entries = entries
                    .into_iter()
                    .map(|(key, value)| Some((key, self.to_json(value, &map.types)?)));
                entries.collect::<Option<_>>().map(Value::Object)
            }
            (Avro::Decimal(unscaled), Schema::Decimal(decimal_type)) => {
                decimal(&unscaled.into(), decimal_type.scale.try_into().ok()?)
            }
            (value, _) => scalar(value),
        }
    }
}

fn scalar(value: Avro) -> Option<Value> {
    const MILLI: i128 = 1_000_000;
    const MICRO: i128 = 1000;
    let clock = |count: i64, unit: i128| {
        let nanos = (i128::from(count) * unit).try_into().ok()?;
        Time::midnight()
            .checked_add(SignedDuration::from_nanos(nanos))
            .ok()
    };
    Some(match value {
        Avro::Null => Value::Null,
        Avro::Boolean(boolean) => boolean.into(),
        Avro::Int(number) => number.into(),
        Avro::Long(number) => number.into(),
        // By way of its text, since 0.1 as a float is 0.10000000149 as a double.
        Avro::Float(number) => Number::from_f64(number.to_string().parse().ok()?)?.into(),
        Avro::Double(number) => Number::from_f64(number)?.into(),
        Avro::String(text) | Avro::Enum(_, text) => text.into(),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => BASE64_STANDARD.encode(bytes).into(),
        Avro::Uuid(uuid) => text(uuid),
        Avro::BigDecimal(number) => {
            let (unscaled, scale) = number.into_bigint_and_exponent();
            decimal(&unscaled, scale)?
        }
        Avro::Date(days) => text(since_1970(i128::from(days) * NANOS_PER_DAY)?.date()),
        Avro::TimeMillis(count) => text(clock(count.into(), MILLI)?),
        Avro::TimeMicros(count) => text(clock(count, MICRO)?),
        Avro::TimestampMillis(count) => timestamp(i128::from(count) * MILLI, "Z")?,
        Avro::TimestampMicros(count) => timestamp(i128::from(count) * MICRO, "Z")?,
        Avro::TimestampNanos(count) => timestamp(count.into(), "Z")?,
        Avro::LocalTimestampMillis(count) => timestamp(i128::from(count) * MILLI, "")?,
        Avro::LocalTimestampMicros(count) => timestamp(i128::from(count) * MICRO, "")?,
        Avro::LocalTimestampNanos(count) => timestamp(count.into(), "")?,
        Avro::Duration(duration) => json!({
            "months": u32::from(duration.months()),
            "days": u32::from(duration.days()),
            "milliseconds": u32::from(duration.millis()),
        }),
        Avro::Union(..) | Avro::Record(_) | Avro::Array(_) | Avro::Map(_) | Avro::Decimal(_) => {
            return None;
        }
    })
}

/// A civil time, since a `Timestamp` stops short of 9999-12-31, which databases use for "never".
fn since_1970(nanos: i128) -> Option<DateTime> {
    let passed = SignedDuration::try_from_nanos_i128(nanos)?;
    DateTime::constant(1970, 1, 1, 0, 0, 0, 0)
        .checked_add(passed)
        .ok()
}

fn timestamp(nanos: i128, zone: &str) -> Option<Value> {
    Some(format!("{}{zone}", since_1970(nanos)?).into())
}

fn text(value: impl Display) -> Value {
    value.to_string().into()
}

/// A JSON number with every digit, and as many after the point as the scale says.
fn decimal(unscaled: &BigInt, scale: i64) -> Option<Value> {
    if unscaled.bits() / 3 > MOST_DIGITS || scale.unsigned_abs() > MOST_DIGITS {
        return None;
    }
    let number = BigDecimal::new(unscaled.clone(), scale).to_plain_string();
    number.parse().ok().map(Value::Number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(schema: &str, bytes: &[u8]) -> Result<String, String> {
        let read = AvroSchema::parse(schema, &[]).unwrap().read(bytes);
        read.map(|it| it.to_string()).map_err(|it| it.error)
    }

    #[test]
    fn a_decimal_keeps_its_sign_and_its_scale() {
        let schema = r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}"#;
        let texts = [[2, 0xfb], [2, 0], [2, 100]].map(|bytes| read(schema, &bytes).unwrap());
        assert_eq!(texts, ["-0.005", "0.000", "0.100"]);
    }

    #[test]
    fn damaged_and_greedy_data_is_refused() {
        let nulls = r#"{"type": "array", "items": "null"}"#;
        let list =
            r#"{"type": "record", "name": "L", "fields": [{"name": "n", "type": ["null", "L"]}]}"#;
        let optional = r#"["null", "string"]"#;
        let many = [0xfe, 0xff, 0xff, 0xff, 0x0f, 0];
        for (schema, bytes) in [
            (nulls, &many[..]),
            (r#""string""#, &many),
            (r#""string""#, &[8, b'a']),
            (r#""int""#, &[2, 2]),
            (r#""boolean""#, &[]),
            (optional, &[]),
            (list, &[2; 100_000]),
        ] {
            let error = read(schema, bytes).unwrap_err();
            assert!(error.contains("does not fit"), "{schema}: {error}");
        }
        let error = read(r#""double""#, &f64::NAN.to_le_bytes()).unwrap_err();
        assert!(error.contains("NaN"), "{error}");
    }
}
