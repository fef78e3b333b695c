//! Compares records with their rows. PostgreSQL does it, after reading each value as its column's
//! type, so a value is equal exactly if writing it again would change nothing.

use handoff_core::config::Deletes;
use handoff_core::mirror::{Difference, DifferenceKind};
use handoff_salesforce::Row;
use tokio_postgres::types::Type;

use super::super::super::database::{Database, Statement};
use super::super::super::refusal::Refusal;
use super::super::super::values::quoted;
use super::super::change::spelled_out;
use super::super::table::{DELETED, Table};

/// The records whose rows are missing or different.
pub(super) async fn records(
    database: &Database,
    table: &Table,
    rows: &[&Row],
) -> Result<Vec<Difference>, Refusal> {
    if table.catalog.relation.is_none() {
        return Ok(rows
            .iter()
            .map(|row| plain(&row.id, DifferenceKind::Missing))
            .collect());
    }
    let text = statement(table);
    let mut differences = Vec::new();
    let mut parts = vec![rows];
    while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
        let sent = part
            .iter()
            .map(|row| spelled_out(table, &row.id, &row.fields));
        let compare = Statement::new(&text).bind(Vec::from_iter(sent), Type::TEXT_ARRAY);
        match (database.run(compare).await, part) {
            (Ok(found), _) => {
                for row in found {
                    differences.push(difference(&row)?);
                }
            }
            (Err(refusal), _) if !refusal.is_about_a_value() => return Err(refusal),
            // The table cannot hold this record, so it does not.
            (Err(_), [row]) => {
                let kind = match present(database, table, &[&row.id]).await?.is_empty() {
                    true => DifferenceKind::Missing,
                    false => DifferenceKind::Different,
                };
                differences.push(plain(&row.id, kind));
            }
            (Err(_), _) => parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2))),
        }
    }
    Ok(differences)
}

/// Those of the ids whose rows the table presents as existing, as extra rows.
pub(super) async fn present(
    database: &Database,
    table: &Table,
    ids: &[&String],
) -> Result<Vec<Difference>, Refusal> {
    let Some(key) = table.catalog.columns.get("id").filter(|_| !ids.is_empty()) else {
        return Ok(Vec::new());
    };
    // Plain `character` would mean one character.
    let key_type = if key.column_type == "character" {
        "bpchar"
    } else {
        "text"
    };
    let text = format!(
        "SELECT id::text FROM {} AS stored WHERE id = ANY($1::{key_type}[]) AND {}",
        table.catalog.name,
        is_present(table)
    );
    let rows = database
        .run(Statement::new(&text).bind(ids, Type::TEXT_ARRAY))
        .await?;
    let extra = |row: &tokio_postgres::Row| Ok(plain(row.try_get(0)?, DifferenceKind::Extra));
    rows.iter().map(extra).collect()
}

/// SQL for whether the row `stored` should be gone if its record is.
pub(super) fn is_present(table: &Table) -> String {
    if table.has_flag && table.deletes == Deletes::Soft {
        format!("stored.{DELETED} IS NOT TRUE")
    } else {
        "true".to_owned()
    }
}

/// `$1` is the records. It gives the id of each that differs, whether it is missing, and its columns.
fn statement(table: &Table) -> String {
    let mut tests = Vec::new();
    for column in &table.columns {
        let (key, name) = (&column.name, quoted(&column.name));
        let differs = match table.catalog.columns.get(key).map(|it| &*it.column_type) {
            None => format!("sent.fields ->> '{key}' IS NOT NULL"),
            // 5 equals 5.0. Other types are compared as text, since not all of them have `=`.
            Some("numeric") => format!("stored.{name} IS DISTINCT FROM typed.{name}"),
            Some(_) => {
                format!(r#"stored.{name}::text IS DISTINCT FROM typed.{name}::text COLLATE "C""#)
            }
        };
        tests.push(format!(
            "CASE WHEN {differs} AND sent.fields ? '{key}' THEN '{key}' END"
        ));
    }
    for column in &table.excluded {
        let key = column.replace('\'', "''");
        tests.push(format!(
            "CASE WHEN stored.{} IS NOT NULL THEN '{key}' END",
            quoted(column)
        ));
    }
    let name = &table.catalog.name;
    let or_flagged = if table.has_flag {
        format!(" OR stored.{DELETED} IS TRUE")
    } else {
        String::new()
    };
    format!(
        "SELECT * FROM (
            SELECT typed.id::text, stored.id IS NULL{or_flagged} AS is_missing,
                array_remove(ARRAY[{}]::text[], NULL) AS columns
            FROM unnest($1::jsonb[]) AS sent(fields)
                CROSS JOIN jsonb_populate_record(NULL::{name}, sent.fields) AS typed
                LEFT JOIN {name} AS stored ON stored.id = typed.id
            OFFSET 0
        ) compared WHERE is_missing OR columns <> '{{}}'",
        tests.join(", ")
    )
}

fn difference(row: &tokio_postgres::Row) -> Result<Difference, Refusal> {
    let id = row.try_get(0)?;
    if row.try_get(1)? {
        return Ok(plain(id, DifferenceKind::Missing));
    }
    let mut columns: Vec<String> = row.try_get(2)?;
    columns.sort_unstable();
    Ok(Difference {
        columns,
        ..plain(id, DifferenceKind::Different)
    })
}

fn plain(id: &str, kind: DifferenceKind) -> Difference {
    Difference {
        id: id.to_owned(),
        kind,
        columns: Vec::new(),
    }
}
