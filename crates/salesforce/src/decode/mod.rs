//! From an event's Avro payload to flat fields. A schema is turned into a plan once; each payload follows it.

mod bitmap;
mod header;
mod shape;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeSet;

use apache_avro::Schema;
use handoff_core::Fields;
use jiff::Timestamp;
use serde_json::Value;

use crate::names::{flat_name, is_api_name};
use crate::{Describe, FieldType};
use bitmap::Bit;
use header::Bitmaps;
use shape::{Member, Shape};
use wire::Reader;

const HEADER: &str = "ChangeEventHeader";

/// Says where the payload went wrong, and never what it held.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl From<&str> for DecodeError {
    fn from(problem: &str) -> Self {
        Self(problem.to_owned())
    }
}

impl DecodeError {
    fn within(self, field: &str) -> Self {
        Self(format!("{field}: {self}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "nearly every value is the larger one"
)]
pub enum Decoded {
    Change(ChangeEvent),
    /// Fields that the publisher left empty are absent.
    Platform {
        entity: String,
        fields: Fields,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Create,
    Update,
    Delete,
    Undelete,
    GapCreate,
    GapUpdate,
    GapDelete,
    GapUndelete,
    GapOverflow,
    /// `SNAPSHOT`, or a type newer than Handoff.
    Unknown(String),
}

/// Why an event is about a whole object, and not about records that it can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resync {
    Overflow,
    Wildcard,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChangeEvent {
    pub entity: String,
    /// Real ids only, of 18 characters. Empty only when `resync` is set.
    pub record_ids: Vec<String>,
    pub resync: Option<Resync>,
    pub kind: ChangeKind,
    pub transaction_key: String,
    pub sequence: i32,
    pub commit_number: i64,
    pub user: String,
    pub origin: String,
    pub commit_time: Timestamp,
    /// Absent means unchanged, and null means cleared.
    pub fields: Fields,
    pub changed: Vec<String>,
    /// Fields that came as a diff. They are not in `fields`.
    pub diffed: Vec<String>,
}

/// A top-level field of the schema.
#[derive(Debug)]
struct Column {
    member: Member,
    /// For a compound, the flat name of each subfield that has one.
    parts: Vec<Option<String>>,
    /// Whether it can hold a value of its own. An Account's `Name` can, and has parts too.
    plain: bool,
}

#[derive(Debug)]
pub struct EventSchema {
    entity: String,
    has_header: bool,
    columns: Vec<Column>,
}

impl EventSchema {
    pub fn parse(json: &str) -> Result<Self, DecodeError> {
        let schema = Schema::parse_str(json)
            .map_err(|cause| DecodeError(format!("not an Avro schema: {cause}")))?;
        let Schema::Record(record) = &schema else {
            return Err("the schema is not that of a record".into());
        };
        let members = shape::plan(record)?;
        let has_header = members.first().is_some_and(|first| first.name == HEADER);
        let name = record.name.name();
        let entity = match name.strip_suffix("ChangeEvent").filter(|_| has_header) {
            Some(custom) if custom.ends_with("__") => format!("{custom}c"),
            standard => standard.unwrap_or(name).to_owned(),
        };
        if !is_api_name(&entity) {
            return Err("the schema's name is not that of an object or event".into());
        }
        Ok(Self {
            entity,
            has_header,
            columns: members.into_iter().map(Column::new).collect(),
        })
    }

    /// `Account`, `Invoice__c` or `Shipped__e`.
    pub fn entity(&self) -> &str {
        &self.entity
    }

    /// Whether it is for change events, as opposed to platform events.
    pub fn is_change(&self) -> bool {
        self.has_header
    }

    /// The fields that hold one value of one type, which for a platform event is all of them.
    pub fn plain_fields(&self) -> impl Iterator<Item = (&str, FieldType)> {
        self.columns.iter().filter_map(|Column { member, .. }| {
            Some((member.name.as_str(), member.shape.field_type()?))
        })
    }

    pub(crate) fn has_untyped_fields(&self) -> bool {
        self.columns
            .iter()
            .any(|column| column.member.shape.is_untyped())
    }

    pub(crate) fn take_types_from(&mut self, describe: &Describe) {
        for Column { member, .. } in &mut self.columns {
            member.shape.give_type(
                describe
                    .field(&member.name)
                    .map_or(FieldType::Other, |field| field.field_type),
            );
        }
    }

    pub fn decode(&self, payload: &[u8]) -> Result<Decoded, DecodeError> {
        let mut reader = Reader::new(payload);
        let mut columns = self.columns.iter();
        let header = if self.has_header {
            columns.next()
        } else {
            None
        };
        let header = header
            .map(|column| header::read(&mut reader, &column.member.shape))
            .transpose();
        let header = header.map_err(|error| error.within(HEADER))?;
        let mut fields = Fields::new();
        for column in columns {
            column
                .read(&mut reader, self.has_header, &mut fields)
                .map_err(|error| error.within(&column.member.name))?;
        }
        reader.finish()?;
        match header {
            Some((event, bitmaps)) => self
                .apply(&bitmaps, ChangeEvent { fields, ..event })
                .map(Decoded::Change),
            None => Ok(Decoded::Platform {
                entity: self.entity.clone(),
                fields,
            }),
        }
    }

    fn apply(&self, bitmaps: &Bitmaps, mut event: ChangeEvent) -> Result<ChangeEvent, DecodeError> {
        let bits = |entries, name| {
            bitmap::read(entries, &self.columns).map_err(|error| error.within(name))
        };
        for name in self.names(&bits(&bitmaps.nulled, "nulledFields")?, |_| true) {
            event.fields.insert(name, Value::Null);
        }
        let present = |name: &str| event.fields.contains_key(name);
        event.changed = self.names(&bits(&bitmaps.changed, "changedFields")?, present);
        event.diffed = self.names(&bits(&bitmaps.diffed, "diffFields")?, present);
        for name in &event.diffed {
            event.fields.shift_remove(name);
        }
        Ok(event)
    }

    /// A compound's own bit stands for those of its names that are `meant`, unless it has bits for its parts.
    fn names(&self, bits: &BTreeSet<Bit>, meant: impl Fn(&str) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        for bit in bits {
            let column = &self.columns[bit.column];
            match bit.part {
                Some(part) => names.extend(column.parts[part].clone()),
                None if column.parts.is_empty() => names.push(column.member.name.clone()),
                None if bits
                    .iter()
                    .any(|other| other.column == bit.column && other.part.is_some()) => {}
                None => {
                    let own = column.plain.then_some(&column.member.name);
                    let all = own.into_iter().chain(column.parts.iter().flatten());
                    names.extend(all.filter(|name| meant(name)).cloned());
                }
            }
        }
        names
    }
}

impl Column {
    fn new(member: Member) -> Self {
        let branches = member.shape.branches();
        let subfields = branches.iter().find_map(Shape::members).unwrap_or_default();
        let parts = subfields
            .iter()
            .map(|part| flat_name(&member.name, &part.name))
            .collect();
        let plain = branches
            .iter()
            .any(|branch| !matches!(branch, Shape::Null | Shape::Record(_)));
        Self {
            member,
            parts,
            plain,
        }
    }

    fn read(
        &self,
        reader: &mut Reader,
        flatten: bool,
        fields: &mut Fields,
    ) -> Result<(), DecodeError> {
        let mut keep = |name: Option<&String>, value: Value| {
            if let Some(name) = name.filter(|_| !value.is_null()) {
                fields.insert(name.clone(), value);
            }
        };
        match reader.branch(&self.member.shape)? {
            Shape::Record(subfields) if flatten => {
                for (subfield, name) in subfields.iter().zip(&self.parts) {
                    keep(name.as_ref(), reader.value(&subfield.shape)?);
                }
            }
            shape => keep(Some(&self.member.name), reader.value(shape)?),
        }
        Ok(())
    }
}
