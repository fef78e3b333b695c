//! Avro's binary encoding, written out here so that it shares no mistake with Handoff's decoder.

use jiff::Timestamp;
use serde_json::Value;

use crate::org::{Field, Fields, Kind};

const NULL_BRANCH: i64 = 0;
const VALUE_BRANCH: i64 = 1;
/// Of a name that is either text or a person's parts.
const PARTS_BRANCH: i64 = 2;

/// Builds an Avro payload.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    /// Writes a `long`. Avro encodes ints, enum symbols, union branches and lengths the same way.
    pub fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
        while zigzag > 0x7f {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    pub fn string(&mut self, value: &str) {
        self.long(value.len() as i64);
        self.0.extend(value.as_bytes());
    }

    pub fn strings(&mut self, values: &[String]) {
        if !values.is_empty() {
            self.long(values.len() as i64);
            for value in values {
                self.string(value);
            }
        }
        self.long(0);
    }

    /// Writes every field as a union of null and its type.
    pub fn fields(&mut self, fields: &[Field], values: &Fields) {
        for field in fields {
            if field.has_part_in(values) {
                let is_switchable = field.kind == Kind::SwitchableName;
                self.long(if is_switchable {
                    PARTS_BRANCH
                } else {
                    VALUE_BRANCH
                });
                for part in &field.parts {
                    self.nullable(part.kind, values.get(&part.flat_name));
                }
            } else {
                self.nullable(field.kind, values.get(&field.name));
            }
        }
    }

    fn nullable(&mut self, kind: Kind, value: Option<&Value>) {
        let Some(value) = value.filter(|value| !value.is_null()) else {
            return self.long(NULL_BRANCH);
        };
        self.long(VALUE_BRANCH);
        let text = value.as_str().unwrap_or_default();
        match kind {
            Kind::Boolean => self.0.push(u8::from(value == true)),
            Kind::Integer => self.long(value.as_i64().unwrap_or_default()),
            Kind::Double | Kind::Currency | Kind::Percent => {
                self.0
                    .extend(value.as_f64().unwrap_or_default().to_le_bytes());
            }
            Kind::NameList => {
                let names = serde_json::from_value::<Vec<String>>(value.clone());
                self.strings(&names.unwrap_or_default());
            }
            Kind::DateTime => self.milliseconds(text),
            Kind::Date => self.milliseconds(&format!("{text}T00:00:00Z")),
            Kind::Time => self.milliseconds(&format!("1970-01-01T{text}")),
            _ => self.string(text),
        }
    }

    fn milliseconds(&mut self, datetime: &str) {
        let time: Timestamp = datetime.parse().unwrap_or_default();
        self.long(time.as_millisecond());
    }
}
