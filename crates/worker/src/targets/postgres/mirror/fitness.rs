//! Finds what would make a table refuse every record, so that the route waits instead of opening a
//! case for each.

use handoff_core::config::Deletes;
use handoff_salesforce::{Field, Row};
use serde_json::Value;
use tokio_postgres::types::Type;

use super::super::database::{Database, Statement};
use super::super::refusal::Refusal;
use super::catalog::{Catalog, Existing, Relation};
use super::change::spelled_out;
use super::layout;
use super::table::{DELETED, Table};
use super::wanted::Wanted;

const ID_LENGTH: i32 = 18;
/// With fewer records, a value that does not fit says little about the column.
const FEWEST_SAMPLES: usize = 5;

/// Fails with the reason and the cure if the table exists and cannot serve.
pub(super) fn check_definition(catalog: &Catalog, wanted: &Wanted) -> Result<(), Refusal> {
    let Some(relation) = &catalog.relation else {
        return Ok(());
    };
    let obstacle = as_a_whole(catalog, relation, wanted.deletes).or_else(|| {
        let mut columns = catalog.columns.iter();
        columns.find_map(|(name, column)| in_column(name, column, relation, wanted))
    });
    match obstacle {
        Some(obstacle) => Err(Refusal::Unfit(format!("{} {obstacle}", catalog.name))),
        None => Ok(()),
    }
}

fn as_a_whole(catalog: &Catalog, relation: &Relation, deletes: Deletes) -> Option<String> {
    let elsewhere = "rename it, or give the mirror a `schema` of its own";
    if !relation.is_table {
        return Some(format!("exists, and is not a table; {elsewhere}"));
    }
    let is_text =
        |id: &&Existing| ["text", "character varying", "character"].contains(&&*id.column_type);
    let id = catalog.columns.get("id").filter(is_text);
    let Some(id) = id.filter(|id| id.is_key) else {
        return Some(format!(
            "exists, and has no unique text column id (a partial or deferrable index will not do); {elsewhere}"
        ));
    };
    if id.length.is_some_and(|length| length < ID_LENGTH) {
        return Some(format!(
            "has a column id of under {ID_LENGTH} characters; widen it"
        ));
    }
    let mut lacking = relation.lacking_privileges.clone();
    lacking.retain(|privilege| privilege != "DELETE" || deletes == Deletes::Hard);
    if !lacking.is_empty() {
        return Some(format!(
            "is closed to this user; grant {} on it",
            lacking.join(", ")
        ));
    }
    let needs_policy = "has row security, and no policy lets this user insert; add one";
    relation.forbids_inserts.then(|| needs_policy.to_owned())
}

fn in_column(
    name: &str,
    column: &Existing,
    relation: &Relation,
    wanted: &Wanted,
) -> Option<String> {
    let is_flag = name == DELETED && column.column_type == "boolean";
    if name == DELETED && !is_flag && wanted.deletes == Deletes::Soft {
        return Some(format!(
            "has a column {DELETED} that is not boolean, which soft deletes need"
        ));
    }
    if !column.is_generated && !column.needs_value {
        return None;
    }
    let is_field = |field: &Field| layout::name(&field.name) == name;
    let is_written = name == "id" || is_flag || wanted.fields.iter().any(is_field);
    if is_written && column.is_generated {
        return Some(format!(
            "generates its column {name}, which the mirror must write; rename it"
        ));
    }
    (column.needs_value && !is_written && !relation.has_before_insert_trigger).then(|| {
        format!("needs a value in column {name}, which no mirrored field fills; give it a default, or allow null")
    })
}

/// The fields whose columns have a type that the user chose, and that may not suit them.
pub(super) fn doubtful<'a>(table: &Table, wanted: &'a Wanted) -> Vec<&'a Field> {
    let is_doubtful = |field: &&Field| {
        let column = table.catalog.columns.get(&layout::name(&field.name));
        let safe = ["text", layout::column_type(field.field_type)];
        column.is_some_and(|it| !safe.contains(&&*it.column_type) && !it.has_our_type(&field.name))
    };
    wanted.fields.iter().filter(is_doubtful).collect()
}

/// Fails if most of the sampled records have a value in this field, and its column takes none of them.
pub(super) async fn check_type(
    database: &Database,
    table: &Table,
    field: &Field,
    sample: &[Row],
) -> Result<(), Refusal> {
    let values = sample.iter().filter_map(|row| row.fields.get(&field.name));
    let values: Vec<&Value> = values.filter(|value| !value.is_null()).collect();
    if values.len() < FEWEST_SAMPLES.max(sample.len() / 2) {
        return Ok(());
    }
    let name = &table.catalog.name;
    let cast = format!("SELECT FROM jsonb_populate_record(NULL::{name}, $1::jsonb)");
    for value in values {
        let fields = [(field.name.clone(), value.clone())].into_iter().collect();
        let row = spelled_out(table, "", &fields);
        match database
            .run(Statement::new(&cast).bind(row, Type::TEXT))
            .await
        {
            Err(refusal) if refusal.is_about_a_value() => {}
            outcome => return outcome.map(drop),
        }
    }
    Err(Refusal::Unfit(format!(
        "{name} has a column {} whose type takes none of the values of {}; change it to {}",
        layout::name(&field.name),
        field.name,
        layout::column_type(field.field_type)
    )))
}
