//! Empties the columns of excluded fields.

use tokio_postgres::types::Type;

use super::super::super::database::{Database, Statement};
use super::super::super::refusal::Refusal;
use super::super::super::values::{Literal, quoted};
use super::super::kept_aside;
use super::super::table::Table;

/// Deliveries wait for these rows' locks, so each transaction is short.
const ROWS_AT_ONCE: usize = 1000;

pub(super) async fn clear(
    database: &Database,
    table: &Table,
    columns: &[String],
) -> Result<(), Refusal> {
    let list = |each: fn(String) -> String, between| {
        Vec::from_iter(columns.iter().map(|column| each(quoted(column)))).join(between)
    };
    let text = format!(
        "UPDATE {} SET {} WHERE id BETWEEN $1 AND $2 AND ({})",
        table.catalog.name,
        list(|column| format!("{column} = NULL"), ", "),
        list(|column| format!("{column} IS NOT NULL"), " OR "),
    );
    let mut ids = table.ids(database, "true", None, ROWS_AT_ONCE).await?;
    while let (Some(first), Some(last)) = (ids.first(), ids.last()) {
        let range = Statement::new(&text)
            .bind(Literal::from(&first.as_str().into()), Type::UNKNOWN)
            .bind(Literal::from(&last.as_str().into()), Type::UNKNOWN);
        database.run(range).await?;
        ids = table
            .ids(database, "true", Some(last), ROWS_AT_ONCE)
            .await?;
    }
    kept_aside::forget(database, &table.object, columns).await
}
