//! Makes an object's table, or gives it what it lacks. Nothing is ever dropped.

use std::collections::HashMap;
use std::time::Duration;

use handoff_core::config::Deletes;
use handoff_salesforce::{EventFields, Field};
use tokio_postgres::types::Type;

use super::super::database::{Database, Statement, Transaction};
use super::super::own_tables::lock_table;
use super::super::refusal::Refusal;
use super::super::values::quoted;
use super::layout;

/// Changing a column's type rewrites the table.
const ALTER_TIMEOUT: Duration = Duration::from_mins(30);
pub(super) const DELETED: &str = "isdeleted";

const COLUMNS: &str = "SELECT attname::text, format_type(atttypid, NULL), col_description(attrelid, attnum),
        EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND indnkeyatts = 1 AND indkey[0] = attnum)
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

/// An object's table, as it is in PostgreSQL.
pub(super) struct Table {
    /// Quoted, and with its schema, so that a built-in type of the same name cannot hide its row type.
    pub name: String,
    pub columns: Vec<Column>,
    /// From a field's API name to its place in `columns`.
    pub places: HashMap<String, usize>,
    pub deletes: Deletes,
    /// Whether it has the column [`DELETED`], as it may from a time when deletes were soft.
    pub has_flag: bool,
}

pub(super) struct Column {
    pub name: String,
    pub is_integer: bool,
    /// If not, the edge reads its value after each change.
    pub in_events: bool,
}

/// A column that the table has already.
struct Existing {
    column_type: String,
    comment: Option<String>,
    is_unique: bool,
}

impl Table {
    pub async fn provide(
        database: &Database,
        object: &str,
        fields: &[&Field],
        in_events: &EventFields,
        deletes: Deletes,
    ) -> Result<Self, Refusal> {
        let bare_name = layout::name(object);
        let (mut transaction, schema) = lock_table(database, &bare_name).await?;
        let name = format!("{}.{}", quoted(&schema), quoted(&bare_name));
        let existing = existing_columns(&transaction, &name).await?;
        let is_key = |id: &Existing| {
            id.is_unique && ["text", "character varying", "character"].contains(&&*id.column_type)
        };
        if !existing.is_empty() && !existing.get("id").is_some_and(is_key) {
            return Err(Refusal::Outage(format!(
                "{name} exists, and has no unique text column id; rename it, or give the mirror a schema of its own"
            )));
        }

        let mut plan = Plan::default();
        let columns = fields
            .iter()
            .map(|field| plan.provide(&name, field, in_events.carries(field), &existing))
            .collect();
        if deletes == Deletes::Soft && !existing.contains_key(DELETED) {
            plan.added
                .push((DELETED.to_owned(), "boolean NOT NULL DEFAULT false"));
        }
        let statements = plan.statements(&name, existing.is_empty());
        if !statements.is_empty() {
            transaction.allow(ALTER_TIMEOUT).await?;
            plan.announce(&database.identity.route, &name, existing.is_empty());
        }
        let statements: Vec<_> = statements.iter().map(|text| Statement::new(text)).collect();
        transaction.commit(&statements).await?;
        Ok(Self {
            name,
            columns,
            places: fields
                .iter()
                .enumerate()
                .map(|(place, field)| (field.name.clone(), place))
                .collect(),
            deletes,
            has_flag: deletes == Deletes::Soft
                || existing
                    .get(DELETED)
                    .is_some_and(|flag| flag.column_type == "boolean"),
        })
    }
}

async fn existing_columns(
    transaction: &Transaction<'_>,
    table: &str,
) -> Result<HashMap<String, Existing>, Refusal> {
    let mut columns = HashMap::new();
    for row in transaction
        .query(&Statement::new(COLUMNS).bind(table, Type::TEXT))
        .await?
    {
        let column = Existing {
            column_type: row.try_get(1)?,
            comment: row.try_get(2)?,
            is_unique: row.try_get(3)?,
        };
        columns.insert(row.try_get(0)?, column);
    }
    Ok(columns)
}

/// The changes that a table needs.
#[derive(Default)]
struct Plan {
    /// Each new column, with its type.
    added: Vec<(String, &'static str)>,
    /// Each column that becomes `text`, with its present type.
    widened: Vec<(String, String)>,
    comments: Vec<String>,
}

impl Plan {
    fn provide(
        &mut self,
        table: &str,
        field: &Field,
        in_events: bool,
        existing: &HashMap<String, Existing>,
    ) -> Column {
        let name = layout::name(&field.name);
        let wanted = layout::column_type(field.field_type);
        // This marks a column whose type Handoff chose. Any other is the user's, and stays as it is.
        let mark =
            |column_type: &str| format!("{}, mirrored by Handoff as {column_type}", field.name);
        let comment = |column_type| {
            format!(
                "COMMENT ON COLUMN {table}.{} IS '{}'",
                quoted(&name),
                mark(column_type)
            )
        };
        let found = existing.get(&name);
        match found {
            None => {
                self.added.push((name.clone(), wanted));
                self.comments.push(comment(wanted));
            }
            Some(Existing {
                column_type,
                comment: Some(marked),
                ..
            }) if column_type != wanted
                && column_type != "text"
                && *marked == mark(column_type) =>
            {
                self.widened.push((name.clone(), column_type.clone()));
                self.comments.push(comment("text"));
            }
            Some(_) => {}
        }
        let is_integer = found
            .is_some_and(|found| ["smallint", "integer", "bigint"].contains(&&*found.column_type));
        Column {
            name,
            is_integer,
            in_events,
        }
    }

    fn statements(&self, table: &str, is_new: bool) -> Vec<String> {
        let added = self
            .added
            .iter()
            .map(|(name, column_type)| format!("ADD {} {column_type}", quoted(name)));
        let widened = self.widened.iter().map(|(name, column_type)| {
            format!(
                "ALTER {} TYPE text USING {}",
                quoted(name),
                layout::as_text(&quoted(name), column_type)
            )
        });
        let alterations = added.chain(widened).collect::<Vec<_>>().join(", ");
        let create = is_new.then(|| format!("CREATE TABLE {table} (id text PRIMARY KEY)"));
        let alter = (!alterations.is_empty()).then(|| format!("ALTER TABLE {table} {alterations}"));
        create
            .into_iter()
            .chain(alter)
            .chain(self.comments.iter().cloned())
            .collect()
    }

    fn announce(&self, route: &str, table: &str, is_new: bool) {
        if is_new {
            tracing::info!(route, "making table {table}");
        } else if !self.added.is_empty() {
            let names = self
                .added
                .iter()
                .map(|(name, _)| name.as_str())
                .collect::<Vec<_>>()
                .join(", ");
            tracing::info!(
                route,
                "adding {names} to {table}; `handoff reconcile` fills in the rows that exist"
            );
        }
        for (name, column_type) in &self.widened {
            tracing::warn!(
                route,
                "{name} has been retyped in Salesforce; changing it from {column_type} to text in {table}"
            );
        }
    }
}
