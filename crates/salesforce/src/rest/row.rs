//! Which fields to read from a record, and how REST's values are converted to the form that events
//! use.

use handoff_core::config::{Config, Source};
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
    /// If given, other formulas are left out where they make a query too complicated.
    pub used_formulas: Option<FieldSet>,
}

impl Selection {
    /// Every field that the source does not exclude.
    pub fn of(source: &Source) -> Self {
        Self {
            exclude: FieldSet::excluded_by(source),
            ..Self::default()
        }
    }

    /// The same, for a read on behalf of the source's routes.
    pub fn for_routes(config: &Config, source: &str, object: &str) -> Self {
        let all = config.sources.get(source).map(|source| Self::of(source));
        Self {
            used_formulas: config.formulas_used(source, object).map(FieldSet::new),
            ..all.unwrap_or_default()
        }
    }
}

/// A record as REST returned it.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: String,
    /// `SystemModstamp` or, on an object without one, the nearest thing to it. On an object
    /// without any such field, when the row was read.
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
                && (!field.is_derived || !revealing.contains(&&field.name))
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

    /// What to ask for.
    pub(super) fn columns<'a>(&'a self, selection: &'a Selection) -> Columns<'a> {
        let drops_unused = self.learned.simplification().drops_unused_formulas();
        let used = selection.used_formulas.as_ref().filter(|_| drops_unused);
        let is_wanted = |field: &&Field| {
            !field.is_formula() || used.is_none_or(|used| used.contains(&field.name))
        };
        Columns::new(self, self.selected(selection).filter(is_wanted))
    }
}

/// What to ask of one object, and how to read the answer.
pub(super) struct Columns<'a> {
    object: &'a str,
    stamp: Option<&'a str>,
    has_recycle_bin: bool,
    fields: Vec<&'a Field>,
}

impl<'a> Columns<'a> {
    pub fn new(describe: &'a Describe, fields: impl IntoIterator<Item = &'a Field>) -> Self {
        Self {
            object: &describe.name,
            stamp: describe.stamp().map(|stamp| stamp.name.as_str()),
            has_recycle_bin: describe.has_recycle_bin(),
            fields: fields.into_iter().collect(),
        }
    }

    /// Deals the fields out to at most this many calls, with the formulas spread evenly.
    pub fn split(&self, parts: usize) -> Vec<Self> {
        let mut fields = self.fields.clone();
        fields.sort_by_key(|field| field.is_formula());
        let parts = parts.min(fields.len()).max(1);
        let part = |first| Self {
            fields: fields.iter().copied().skip(first).step_by(parts).collect(),
            ..*self
        };
        (0..parts).map(part).collect()
    }

    pub fn formulas(&self) -> impl Iterator<Item = &str> {
        let formulas = self.fields.iter().filter(|field| field.is_formula());
        formulas.map(|field| field.name.as_str())
    }

    /// Beyond this, no part has more than one formula, or many other fields.
    pub fn most_parts(&self) -> usize {
        self.formulas().count().max(8)
    }

    /// The fields to request. Salesforce refuses a name that is listed twice.
    pub fn names(&self) -> Vec<&'a str> {
        let mut always = vec!["Id"];
        always.extend(self.stamp);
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
        let stamp = match self.stamp {
            Some(name) => text(name)
                .and_then(|stamp| stamp.parse().ok())
                .ok_or_else(|| unreadable(name))?,
            None => Timestamp::now(),
        };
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
