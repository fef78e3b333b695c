//! A row must fit in one of PostgreSQL's pages. Long values are stored elsewhere, but short ones
//! cannot be, so a record with several hundred filled fields may not fit.

use handoff_core::failure::Failure;
use handoff_salesforce::{Field, FieldType, Row};
use serde_json::Value;

use super::super::refusal::Refusal;
use super::wanted::Wanted;

/// A page's room for one row, less the row's header and its id.
const ROOM: usize = 8160 - 24 - 19;
/// A value of more bytes than this is moved out of the row if need be, and leaves a pointer.
const LARGEST_INLINE: usize = 24;
const POINTER: usize = 18;
const CURE: &str = "add fields that you do not need to the source's `exclude`";

/// As [`Failure::from`], but it names the cure for a row that is too big.
pub(super) fn explain(refusal: Refusal) -> Failure {
    match &refusal {
        Refusal::Server(error) if error.routine() == Some("RelationGetBufferForTuple") => {
            Failure::permanent(format!(
                "PostgreSQL: row is too big (54000): the record has more filled fields than fit in 8 kB; {CURE}, \
                 and retry the case"
            ))
        }
        _ => refusal.into(),
    }
}

/// What to tell the user if the object has so many fields that a record could be too big.
pub(super) fn warning(wanted: &Wanted) -> Option<String> {
    let largest: usize = wanted.fields.iter().map(largest_size).sum();
    let (object, fields) = (&wanted.describe.name, wanted.fields.len());
    (largest + fields / 8 > ROOM).then(|| {
        format!(
            "{object} has {fields} mirrored fields, and a record that fills most of them is too big for \
             a row of 8 kB: {CURE}"
        )
    })
}

/// Whether the record is sure not to fit.
pub(super) fn is_too_big(wanted: &Wanted, row: &Row) -> bool {
    let size = |field: &Field| match (row.fields.get(&field.name), field.field_type) {
        (None | Some(Value::Null), _) => 0,
        (Some(Value::Number(_)), _) => 3,
        (_, FieldType::Boolean | FieldType::Date | FieldType::DateTime) => largest_size(field),
        (Some(value), _) => match value.as_str().map_or(0, str::len) + 1 {
            inline @ ..=LARGEST_INLINE => inline,
            _ => POINTER,
        },
    };
    wanted.fields.iter().map(size).sum::<usize>() > ROOM
}

fn largest_size(field: &Field) -> usize {
    match field.field_type {
        FieldType::Boolean => 1,
        FieldType::Date => 4,
        FieldType::DateTime => 8,
        FieldType::Int | FieldType::Double => 13,
        FieldType::Id => 19,
        _ => LARGEST_INLINE,
    }
}
