//! Which fields to read from a record, and how REST's values are converted to the form that events
//! use.

use handoff_core::{Fields, time};
use jiff::Timestamp;
use serde_json::{Number, Value};

use super::{Describe, Field, FieldType, unexpected};
use crate::{Error, FieldSet, ids};

const MOST_ROWS: usize = 2000;
/// Keeps the memory of one page at some 20 MB, however wide the object.
const MOST_VALUES: usize = 100_000;

/// Which fields to read. The default is the whole record.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Never requested.
    pub exclude: FieldSet,
    /// If given, nothing else is requested. An empty set reads only ids and stamps.
    pub only: Option<FieldSet>,
}

/// A record as REST returned it.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: String,
    /// `SystemModstamp` or, on an object without one, the nearest thing to it.
    pub stamp: Timestamp,
    /// In the Recycle Bin. Such a row has no fields.
    pub deleted: bool,
    /// Empty fields are null.
    pub fields: Fields,
}

impl Describe {
    /// The fields of a current record.
    pub fn selected<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = &'a Field> {
        // A Name that is put together from its parts would give away an excluded one.
        let excluded_parts = self
            .fields
            .iter()
            .filter(|field| selection.exclude.contains(&field.name));
        let revealing: Vec<&String> = excluded_parts
            .filter_map(|part| part.compound_field_name.as_ref())
            .collect();
        self.fields.iter().filter(move |field| {
            field.in_records()
                && !selection.exclude.contains(&field.name)
                && (field.in_events || !revealing.contains(&&field.name))
                && selection
                    .only
                    .as_ref()
                    .is_none_or(|only| only.contains(&field.name))
        })
    }

    /// The most rows that one call reads.
    pub fn rows_per_call(&self, selection: &Selection) -> usize {
        (MOST_VALUES / self.selected(selection).count().max(1)).clamp(1, MOST_ROWS)
    }

    /// The field that says when a record last changed.
    pub(super) fn stamp_field(&self) -> Result<&str, Error> {
        let found = ["SystemModstamp", "LastModifiedDate", "CreatedDate"]
            .into_iter()
            .find_map(|name| self.field(name));
        let field = match found {
            Some(field) => field,
            None => self.required("SystemModstamp")?,
        };
        Ok(&field.name)
    }
}

/// What to ask of one object, and how to read the answer.
pub(super) struct Columns<'a> {
    pub object: &'a str,
    pub stamp: &'a str,
    has_recycle_bin: bool,
    fields: Vec<&'a Field>,
}

impl<'a> Columns<'a> {
    pub fn new(
        describe: &'a Describe,
        fields: impl IntoIterator<Item = &'a Field>,
    ) -> Result<Self, Error> {
        Ok(Self {
            object: &describe.name,
            stamp: describe.stamp_field()?,
            has_recycle_bin: describe.field("IsDeleted").is_some(),
            fields: fields.into_iter().collect(),
        })
    }

    /// The fields to request. Salesforce refuses a name that is listed twice.
    pub fn names(&self) -> Vec<&'a str> {
        let mut always = vec!["Id", self.stamp];
        if self.has_recycle_bin {
            always.push("IsDeleted");
        }
        let others = self
            .fields
            .iter()
            .map(|field| field.name.as_str())
            .filter(|name| !always.contains(name));
        always.iter().copied().chain(others).collect()
    }

    pub fn select(&self) -> String {
        format!("SELECT {} FROM {}", self.names().join(","), self.object)
    }

    pub fn row(&self, mut record: Fields) -> Result<Row, Error> {
        let unreadable = |name: &str| {
            unexpected(
                &format!("read {}", self.object),
                &format!("has no valid {name}"),
            )
        };
        let text = |name: &str| record.get(name).and_then(Value::as_str);
        let id = text("Id")
            .and_then(ids::to_18)
            .ok_or_else(|| unreadable("Id"))?;
        let stamp = text(self.stamp)
            .and_then(|stamp| stamp.parse().ok())
            .ok_or_else(|| unreadable(self.stamp))?;
        let deleted = record.get("IsDeleted") == Some(&Value::Bool(true));
        let mut fields = Fields::with_capacity(self.fields.len());
        for field in &self.fields {
            // A field that the reply leaves out is unknown, which is not the same as empty.
            if let Some((name, value)) = record.swap_remove_entry(&field.name) {
                let value = as_in_events(value, field.field_type);
                fields.insert(name, value.ok_or_else(|| unreadable(&field.name))?);
            }
        }
        Ok(Row {
            id,
            stamp,
            deleted,
            fields,
        })
    }
}

fn as_in_events(value: Value, field_type: FieldType) -> Option<Value> {
    Some(match (field_type, &value) {
        (FieldType::DateTime, Value::String(text)) => time::format(text.parse().ok()?).into(),
        (FieldType::Time, Value::String(text)) => {
            let clock: jiff::civil::Time = text
                .trim_end_matches('Z')
                .trim_end_matches("+0000")
                .parse()
                .ok()?;
            format!("{clock:.3}Z").into()
        }
        (FieldType::Double, Value::Number(number)) => Number::from_f64(number.as_f64()?)?.into(),
        (FieldType::Int, Value::Number(number)) if !number.is_i64() => match number.as_f64()? {
            whole if whole.fract() == 0.0 && whole.abs() < 1e15 => (whole as i64).into(),
            _ => value,
        },
        _ => value,
    })
}
