//! The plan for reading a payload: its Avro schema with names resolved, and with Salesforce's types
//! for the longs.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::schema::{RecordField, RecordSchema};

use super::{DecodeError, DecodeErrorKind};
use crate::FieldType;

const DEEPEST: usize = 32;

/// An Avro type, reduced to what reading a value needs.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    /// Without a type, it is read as a number.
    Long(Option<FieldType>),
    Float,
    Double,
    Text,
    Enum(Arc<[String]>),
    Array(Box<Shape>),
    Union(Vec<Shape>),
    Record(Arc<[Member]>),
    /// Salesforce uses no such type. Only an event that has a value for it fails.
    Unsupported,
}

/// A field of an Avro record.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub name: String,
    pub shape: Shape,
}

impl Shape {
    /// The types in a union, or else this type alone.
    pub fn branches(&self) -> &[Shape] {
        match self {
            Shape::Union(branches) => branches,
            single => std::slice::from_ref(single),
        }
    }

    pub fn members(&self) -> Option<&[Member]> {
        match self {
            Shape::Record(members) => Some(members),
            _ => None,
        }
    }

    /// The Salesforce type, if this holds one kind of single value, with or without null.
    pub fn field_type(&self) -> Option<FieldType> {
        match self.branches() {
            [value] | [Shape::Null, value] | [value, Shape::Null] => match value {
                Shape::Boolean => Some(FieldType::Boolean),
                Shape::Long(Some(
                    time @ (FieldType::Date | FieldType::DateTime | FieldType::Time),
                )) => Some(*time),
                Shape::Int | Shape::Long(_) => Some(FieldType::Int),
                Shape::Float | Shape::Double => Some(FieldType::Double),
                Shape::Text | Shape::Enum(_) => Some(FieldType::Other),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_untyped(&self) -> bool {
        self.branches()
            .iter()
            .any(|branch| matches!(branch, Shape::Long(None)))
    }

    /// Says what an untyped `long` holds. Other shapes stay as they are.
    pub fn give_type(&mut self, field_type: FieldType) {
        match self {
            Shape::Long(untyped @ None) => *untyped = Some(field_type),
            Shape::Union(branches) => {
                for branch in branches {
                    branch.give_type(field_type);
                }
            }
            _ => {}
        }
    }
}

/// The fields of a schema, in the order that a payload has them.
pub(super) fn plan(record: &RecordSchema) -> Result<Vec<Member>, DecodeError> {
    Planner::default().members(record, 0)
}

/// Resolves named types. A name is known only once its definition is complete, so a type that
/// contains itself becomes [`Shape::Unsupported`] instead of recursing for ever.
#[derive(Default)]
struct Planner(HashMap<String, Shape>);

impl Planner {
    fn members(&mut self, record: &RecordSchema, depth: usize) -> Result<Vec<Member>, DecodeError> {
        let member = |field: &RecordField| {
            let mut shape = self.shape(&field.schema, depth + 1)?;
            if let Some(field_type) = declared_type(field) {
                shape.give_type(field_type);
            }
            Ok(Member {
                name: field.name.clone(),
                shape,
            })
        };
        record.fields.iter().map(member).collect()
    }

    fn shape(&mut self, schema: &Schema, depth: usize) -> Result<Shape, DecodeError> {
        if depth > DEEPEST {
            return Err(DecodeErrorKind::SchemaTooDeep.into());
        }
        Ok(match schema {
            Schema::Null => Shape::Null,
            Schema::Boolean => Shape::Boolean,
            Schema::Int => Shape::Int,
            Schema::Long => Shape::Long(None),
            Schema::Float => Shape::Float,
            Schema::Double => Shape::Double,
            Schema::String => Shape::Text,
            Schema::Array(array) => Shape::Array(Box::new(self.shape(&array.items, depth + 1)?)),
            Schema::Union(union) => {
                let branches = union
                    .variants()
                    .iter()
                    .map(|branch| self.shape(branch, depth + 1));
                Shape::Union(branches.collect::<Result<_, _>>()?)
            }
            Schema::Enum(named) => {
                self.remember(named.name.name(), Shape::Enum(named.symbols.clone().into()))
            }
            Schema::Record(named) => {
                let members = self.members(named, depth)?;
                self.remember(named.name.name(), Shape::Record(members.into()))
            }
            Schema::Ref { name } => self
                .0
                .get(name.name())
                .cloned()
                .unwrap_or(Shape::Unsupported),
            _ => Shape::Unsupported,
        })
    }

    fn remember(&mut self, name: &str, shape: Shape) -> Shape {
        self.0.insert(name.to_owned(), shape.clone());
        shape
    }
}

/// A field's `doc` is `Kind:Type`, perhaps followed by an id.
fn declared_type(field: &RecordField) -> Option<FieldType> {
    let doc_type = field.doc.as_deref().and_then(|doc| doc.split(':').nth(1));
    match (doc_type, field.name.as_str()) {
        (Some("DateTime"), _) | (_, "CreatedDate" | "LastModifiedDate") => {
            Some(FieldType::DateTime)
        }
        (Some("DateOnly" | "Birthday"), _) => Some(FieldType::Date),
        (Some("TimeOnly"), _) => Some(FieldType::Time),
        _ => None,
    }
}
