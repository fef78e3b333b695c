//! From an event's Avro payload to flat fields. A schema is turned into a plan once; each payload
//! follows it.

mod bitmap;
mod encode;
mod error;
mod header;
mod shape;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;

use apache_avro::Schema;
use handoff_core::Fields;
use jiff::Timestamp;
use serde_json::Value;

use crate::names::{flat_name, is_api_name};
use crate::{Describe, FieldType};
use bitmap::Bit;
pub use error::{DecodeError, DecodeErrorKind};
use header::Bitmaps;
use shape::{Member, Shape};
use wire::Reader;

const HEADER: &str = "ChangeEventHeader";

/// A decoded payload.
#[derive(Clone, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "nearly every value is the larger one"
)]
pub enum Decoded {
    Change(ChangeEvent),
    /// A platform event. Fields that the publisher left empty are absent.
    Platform {
        entity: String,
        fields: Fields,
    },
}

/// A change event's `changeType`. A gap event names its records but carries no values.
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

/// Why an event calls for a whole object to be read again, instead of naming its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resync {
    /// A transaction changed more records than Salesforce raises events for.
    Overflow,
    /// The event names every record, as `001*`. Changing a field's type does that.
    Wildcard,
}

/// One Change Data Capture event, which may be about several records.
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
    /// The names of the fields that an update changed.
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

/// An event's Avro schema, prepared for decoding payloads.
#[derive(Debug)]
pub struct EventSchema {
    entity: String,
    has_header: bool,
    columns: Vec<Column>,
}

impl EventSchema {
    pub fn parse(json: &str) -> Result<Self, DecodeError> {
        let schema =
            Schema::parse_str(json).map_err(|cause| DecodeErrorKind::NotAvro(Arc::new(cause)))?;
        let Schema::Record(record) = &schema else {
            return Err(DecodeErrorKind::NotARecord.into());
        };
        let members = shape::plan(record)?;
        let has_header = members.first().is_some_and(|first| first.name == HEADER);
        let name = record.name.name();
        let entity = match name.strip_suffix("ChangeEvent").filter(|_| has_header) {
            Some(custom) if custom.ends_with("__") => format!("{custom}c"),
            standard => standard.unwrap_or(name).to_owned(),
        };
        if !is_api_name(&entity) {
            return Err(DecodeErrorKind::InvalidSchemaName.into());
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

    /// The flat names of the fields that events carry. A compound whose parts `exist` comes as
    /// those, like a person account's `Name`, so its own name is left out.
    pub(crate) fn flat_names(&self, exists: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
        self.columns.iter().flat_map(move |column| {
            let parts = column.parts.iter().flatten();
            let is_whole = column.plain && !parts.clone().any(|part| exists(part));
            parts
                .chain(is_whole.then_some(&column.member.name))
                .map(String::as_str)
        })
    }

    /// Whether the schema has a `long` that could be a number, a date or a time.
    pub(crate) fn has_untyped_fields(&self) -> bool {
        self.columns
            .iter()
            .any(|column| column.member.shape.is_untyped())
    }

    /// Takes the types of the untyped fields from the object's description.
    pub(crate) fn take_types_from(&mut self, describe: &Describe) {
        for Column { member, .. } in &mut self.columns {
            let field = describe.field(&member.name);
            let field_type = field.map_or(FieldType::Other, |field| field.field_type);
            member.shape.give_type(field_type);
        }
    }

    pub fn decode(&self, payload: &[u8]) -> Result<Decoded, DecodeError> {
        let mut reader = Reader::new(payload);
        let mut columns = self.columns.iter();
        let mut header = None;
        if self.has_header
            && let Some(column) = columns.next()
        {
            let read = header::read(&mut reader, &column.member.shape);
            header = Some(read.map_err(|error| error.within(HEADER))?);
        }
        let mut fields = Fields::new();
        for column in columns {
            column
                .read(&mut reader, self.has_header, &mut fields)
                .map_err(|error| error.within(&column.member.name))?;
        }
        reader.finish()?;
        match header {
            Some((event, bitmaps)) => self
                .apply_bitmaps(&bitmaps, ChangeEvent { fields, ..event })
                .map(Decoded::Change),
            None => Ok(Decoded::Platform {
                entity: self.entity.clone(),
                fields,
            }),
        }
    }

    /// Uses the header's bitmaps to set cleared fields to null, list the changed fields, and remove
    /// those that came as diffs.
    fn apply_bitmaps(
        &self,
        bitmaps: &Bitmaps,
        mut event: ChangeEvent,
    ) -> Result<ChangeEvent, DecodeError> {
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

    /// The flat names of the fields that `bits` mark. If a compound is marked but none of its parts
    /// is, it stands for all its parts that pass `include`.
    fn names(&self, bits: &BTreeSet<Bit>, include: impl Fn(&str) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        for bit in bits {
            let column = &self.columns[bit.column];
            let marks_a_part = |other: &Bit| other.column == bit.column && other.part.is_some();
            match bit.part {
                Some(part) => names.extend(column.parts[part].clone()),
                None if column.parts.is_empty() => names.push(column.member.name.clone()),
                None if bits.iter().any(marks_a_part) => {}
                None => {
                    let own = column.plain.then_some(&column.member.name);
                    let all = own.into_iter().chain(column.parts.iter().flatten());
                    names.extend(all.filter(|name| include(name)).cloned());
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

    /// Reads this field's value into `fields`, unless it is null. With `flatten`, each part of a
    /// compound becomes a field of its own.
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
