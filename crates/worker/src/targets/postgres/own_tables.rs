//! The tables that Handoff keeps beside the user's, and the lock under which any table is made or changed.

use super::database::{Database, Statement, Transaction};
use super::refusal::Refusal;

const FORMAT: i32 = 1;

const TABLES: [(&str, &[&str]); 3] = [
    (
        "handoff_format",
        &["CREATE TABLE handoff_format (version integer PRIMARY KEY)"],
    ),
    (
        "handoff_shards",
        &["CREATE TABLE handoff_shards (
            installation text, route text, shard integer, tenure text NOT NULL,
            PRIMARY KEY (installation, route, shard))"],
    ),
    (
        "handoff_events",
        &[
            "CREATE TABLE handoff_events (
                installation text, route text, event_key text,
                journal text NOT NULL, sequence bigint NOT NULL,
                seen_at timestamptz NOT NULL DEFAULT now(), repeats integer NOT NULL DEFAULT 0,
                PRIMARY KEY (installation, route, event_key))",
            "CREATE INDEX ON handoff_events (installation, route, seen_at)",
        ],
    ),
];

/// Only a mirror needs these.
const MIRROR_TABLES: [(&str, &[&str]); 2] = [
    (
        "handoff_org",
        &["CREATE TABLE handoff_org (org text PRIMARY KEY, journals text[] NOT NULL)"],
    ),
    (
        "handoff_removed",
        &[
            r#"CREATE TABLE handoff_removed (
                id text, object text, removed_at timestamptz DEFAULT clock_timestamp(), "row" jsonb NOT NULL,
                PRIMARY KEY (id, object, removed_at))"#,
            "CREATE INDEX ON handoff_removed (removed_at)",
        ],
    ),
];

/// Begins a transaction in which no other worker makes or changes this table, and gives the default schema.
pub(super) async fn lock_table<'a>(
    database: &'a Database,
    table: &str,
) -> Result<(Transaction<'a>, String), Refusal> {
    let lock =
        "SELECT current_schema()::text, pg_advisory_xact_lock(hashtext('handoff'), hashtext($1))";
    let (transaction, rows) = database
        .begin(&Statement::new(lock).bind(table, tokio_postgres::types::Type::TEXT))
        .await?;
    if let Some(schema) = rows.first().and_then(|row| row.try_get(0).ok()) {
        return Ok((transaction, schema));
    }
    if let Some(schema) = &database.schema {
        let create = format!("CREATE SCHEMA IF NOT EXISTS {schema}");
        let created = transaction.query(&Statement::new(&create)).await;
        let what = format!("use or create schema {schema}");
        created.map_err(|refusal| refusal.while_doing(&what))?;
    }
    let rows = transaction
        .query(&Statement::new("SELECT current_schema()::text"))
        .await?;
    let schema = rows.first().and_then(|row| row.try_get(0).ok());
    let unusable =
        "the search_path has no schema that this user may use; create one, or grant USAGE";
    let schema = schema.ok_or_else(|| Refusal::Outage(unusable.to_owned()))?;
    Ok((transaction, schema))
}

/// Begins a transaction in which the tables exist. A user who finds them made needs no right to create any.
pub(super) async fn provide(database: &Database) -> Result<(Transaction<'_>, String), Refusal> {
    let (transaction, schema) = lock_table(database, "handoff_format").await?;
    let existing = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename ^@ 'handoff_'";
    let existing = transaction.query(&Statement::new(existing)).await?;
    let for_mirror = MIRROR_TABLES.into_iter().filter(|_| database.is_mirror);
    for (name, definition) in TABLES.into_iter().chain(for_mirror) {
        let is_named =
            |row: &tokio_postgres::Row| row.try_get(0).is_ok_and(|table: &str| table == name);
        if !existing.iter().any(is_named) {
            for statement in definition {
                transaction.query(&Statement::new(statement)).await?;
            }
        }
    }
    check_format(&transaction).await?;
    Ok((transaction, schema))
}

/// Records the tables' format if none is recorded, and refuses one that this program does not know.
async fn check_format(transaction: &Transaction<'_>) -> Result<(), Refusal> {
    let versions = Statement::new("SELECT version FROM handoff_format ORDER BY 1 DESC");
    let Some(newest) = transaction.query(&versions).await?.into_iter().next() else {
        let insert = format!("INSERT INTO handoff_format VALUES ({FORMAT})");
        transaction.query(&Statement::new(&insert)).await?;
        return Ok(());
    };
    if newest.try_get::<_, i32>(0)? != FORMAT {
        return Err(Refusal::Outage(format!(
            "handoff_format is not version {FORMAT}; upgrade this Handoff"
        )));
    }
    Ok(())
}

/// Makes again any of the tables that has been dropped.
pub(super) async fn restore(database: &Database) -> Result<(), Refusal> {
    let restore = async {
        let (transaction, _) = provide(database).await?;
        transaction.commit(&[]).await?;
        Ok(())
    };
    restore
        .await
        .map_err(|refusal: Refusal| refusal.while_doing("make Handoff's own tables"))
}

/// What `handoff check` says after a rehearsal.
pub(super) fn may_write(schema: &str) -> String {
    format!("may write to schema {schema} in PostgreSQL")
}

/// Does what a worker first does, and gives the schema. Dropping the transaction undoes it all.
pub(super) async fn rehearse(database: &Database) -> Result<(Transaction<'_>, String), Refusal> {
    let rehearsal = async {
        let (transaction, schema) = provide(database).await?;
        transaction
            .query(&Statement::new(
                "UPDATE handoff_shards SET tenure = tenure WHERE false",
            ))
            .await?;
        Ok((transaction, schema))
    };
    rehearsal
        .await
        .map_err(|refusal: Refusal| refusal.while_doing("write Handoff's own tables"))
}
