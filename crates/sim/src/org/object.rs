//! One object: its fields, its columns as REST sees them, and its rows.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{Field, Fields, Kind, Quirks, id};
use crate::events::{Bus, Layout};
use crate::{Call, Error, Result};

const AUDIT: [(&str, Kind); 4] = [
    ("CreatedDate", Kind::DateTime),
    ("CreatedById", Kind::Reference),
    ("LastModifiedDate", Kind::DateTime),
    ("LastModifiedById", Kind::Reference),
];

/// Whether every object has the field.
pub fn is_built_in(name: &str) -> bool {
    ["Id", "IsDeleted", "SystemModstamp"].contains(&name) || is_audit(name)
}

fn is_audit(name: &str) -> bool {
    AUDIT.iter().any(|(audit, _)| *audit == name)
}

/// A Salesforce object and its records.
pub struct Object {
    pub name: String,
    pub prefix: String,
    pub fields: Vec<Field>,
    /// Those of the fields that the event schema has.
    pub layout: Arc<Layout>,
    /// What a real org's describe says of each column, if the object was made from one.
    pub described: HashMap<String, Value>,
    pub quirks: Quirks,
    pub columns: Vec<Column>,
    pub rows: BTreeMap<Arc<str>, Row>,
    /// (SystemModstamp, Id) of every row.
    pub by_stamp: BTreeSet<(Arc<str>, Arc<str>)>,
    /// When each deleted record was deleted. It outlives the Recycle Bin.
    pub deletions: BTreeMap<String, Timestamp>,
    pub hidden_fields: HashSet<String>,
    pub hidden_records: HashSet<String>,
    issued_ids: u64,
}

/// A record. It is cheap to clone, so that a query can keep what it read and seeded rows can share
/// their fields.
#[derive(Clone)]
pub struct Row {
    pub id: Arc<str>,
    pub stamp: Arc<str>,
    pub deleted: bool,
    pub fields: Arc<Fields>,
}

/// A field as REST knows it: each part of a compound is a column too.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub source: ColumnSource,
    /// The compound field that this is a part of.
    pub parent: Option<String>,
}

/// Where a column's value comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum ColumnSource {
    Id,
    IsDeleted,
    Stamp,
    Audit,
    Stored,
    Derived,
}

impl Object {
    pub fn new(name: &str, prefix: &str, mut fields: Vec<Field>, bus: &mut Bus) -> Self {
        fields.extend(Field::list(&AUDIT));
        Self {
            name: name.into(),
            prefix: prefix.into(),
            columns: columns(&fields),
            layout: bus.define_object(name, &fields),
            fields,
            described: HashMap::new(),
            quirks: Quirks::default(),
            rows: BTreeMap::new(),
            by_stamp: BTreeSet::new(),
            deletions: BTreeMap::new(),
            hidden_fields: HashSet::new(),
            hidden_records: HashSet::new(),
            issued_ids: 0,
        }
    }

    pub fn set_fields(&mut self, fields: Vec<Field>, layout: Arc<Layout>) {
        self.columns = columns(&fields);
        self.fields = fields;
        self.layout = layout;
    }

    /// History objects have no key prefix of their own, and share one log of deletions.
    pub fn is_history(&self) -> bool {
        self.name.ends_with("History")
    }

    pub fn supports(&self, call: Call) -> Result<()> {
        if self.quirks.unsupported.contains(&call) {
            let message = format!("entity type {} does not support {call:?}", self.name);
            return Err(Error::new("INVALID_TYPE_FOR_OPERATION", message));
        }
        Ok(())
    }

    /// Formulas expand in a query, which can only be so long.
    pub fn can_select<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Result<()> {
        let formulas = columns.into_iter().filter(|it| it.kind == Kind::Formula);
        if formulas.count() > self.quirks.most_formulas.unwrap_or(usize::MAX) {
            let message = "Query is either selecting too many fields or the filter conditions \
                           are too complicated.";
            return Err(Error::new("QUERY_TOO_COMPLICATED", message));
        }
        Ok(())
    }

    pub fn next_id(&mut self) -> String {
        self.issued_ids += 1;
        id::numbered(&self.prefix, self.issued_ids)
    }

    pub fn put(&mut self, row: Row) {
        let key = (row.stamp.clone(), row.id.clone());
        if let Some(old) = self.rows.insert(row.id.clone(), row) {
            self.by_stamp.remove(&(old.stamp, old.id));
        }
        self.by_stamp.insert(key);
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(old) = self.rows.remove(id) {
            self.by_stamp.remove(&(old.stamp, old.id));
        }
    }

    pub fn column(&self, name: &str) -> Result<&Column> {
        self.columns
            .iter()
            .find(|column| column.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| self.no_column(name))
    }

    /// To the user, a hidden field does not exist.
    pub fn visible_column(&self, name: &str) -> Result<&Column> {
        let column = self.column(name)?;
        if self.hides(column) {
            Err(self.no_column(name))
        } else {
            Ok(column)
        }
    }

    pub fn hides(&self, column: &Column) -> bool {
        self.hidden_fields
            .contains(column.parent.as_ref().unwrap_or(&column.name))
            || self.quirks.lacks.contains(&column.name)
    }

    /// Checks a JSON object of values to write, and gives them their proper names and stored forms.
    pub fn writable(&self, values: &Value) -> Result<Fields> {
        let mut fields = Fields::new();
        for (name, value) in values.as_object().into_iter().flatten() {
            let column = self.column(name)?;
            if column.source != ColumnSource::Stored {
                let message = format!("Unable to create/update fields: {}.", column.name);
                return Err(Error::new("INVALID_FIELD_FOR_INSERT_UPDATE", message));
            }
            let stored = column.kind.store(value).ok_or_else(|| {
                Error::new(
                    "INVALID_TYPE_ON_FIELD_IN_RECORD",
                    format!("{name}: value not of required type"),
                )
            })?;
            fields.insert(column.name.clone(), stored);
        }
        Ok(fields)
    }

    fn no_column(&self, name: &str) -> Error {
        Error::new(
            "INVALID_FIELD",
            format!("No such column '{name}' on entity '{}'.", self.name),
        )
    }
}

impl Row {
    /// Only `queryAll` finds an archived activity.
    pub fn is_archived(&self) -> bool {
        self.fields.get("IsArchived") == Some(&Value::Bool(true))
    }

    /// A column's value in its stored form.
    pub fn get(&self, column: &Column) -> Value {
        let text = |name: &str| self.fields.get(name).and_then(Value::as_str);
        match (column.source, column.kind) {
            (ColumnSource::Id, _) => Value::from(&*self.id),
            (ColumnSource::IsDeleted, _) => self.deleted.into(),
            (ColumnSource::Stamp, _) => Value::from(&*self.stamp),
            (ColumnSource::Audit | ColumnSource::Stored, _) => {
                self.fields.get(&column.name).cloned().unwrap_or_default()
            }
            (ColumnSource::Derived, Kind::Formula) => text("Name").map(str::to_uppercase).into(),
            (ColumnSource::Derived, Kind::PersonName) => ["FirstName", "LastName"]
                .into_iter()
                .filter_map(text)
                .collect::<Vec<_>>()
                .join(" ")
                .into(),
            (ColumnSource::Derived, kind) => self.compound(&Field::new(&column.name, kind)),
        }
    }

    fn compound(&self, field: &Field) -> Value {
        if !field.has_part_in(&self.fields) {
            return Value::Null;
        }
        let parts = field.parts.iter().map(|part| {
            let (initial, rest) = part.name.split_at(1);
            let value = self.fields.get(&part.flat_name).cloned();
            (initial.to_lowercase() + rest, value.unwrap_or_default())
        });
        Value::Object(parts.collect())
    }
}

fn columns(fields: &[Field]) -> Vec<Column> {
    let column = |name: &str, kind, source| Column {
        name: name.into(),
        kind,
        source,
        parent: None,
    };
    let mut columns = vec![
        column("Id", Kind::Reference, ColumnSource::Id),
        column("IsDeleted", Kind::Boolean, ColumnSource::IsDeleted),
    ];
    for field in fields.iter().filter(|field| field.kind != Kind::NameList) {
        columns.extend(field.parts.iter().map(|part| Column {
            parent: Some(field.name.clone()),
            ..column(&part.flat_name, part.kind, ColumnSource::Stored)
        }));
        let source = if is_audit(&field.name) {
            ColumnSource::Audit
        } else if field.kind == Kind::SwitchableName {
            ColumnSource::Stored
        } else if field.kind == Kind::Formula || !field.parts.is_empty() {
            ColumnSource::Derived
        } else {
            ColumnSource::Stored
        };
        columns.push(column(&field.name, field.kind, source));
    }
    columns.push(column(
        "SystemModstamp",
        Kind::DateTime,
        ColumnSource::Stamp,
    ));
    columns
}
