//! Makes an object's table, or gives it what it lacks. Nothing is ever dropped.

use std::time::Duration;

use foldhash::HashMap;
use handoff_core::config::Deletes;
use handoff_salesforce::Field;
use tokio_postgres::types::Type;

use super::super::database::{Database, Statement, Transaction};
use super::super::own_tables::lock_table;
use super::super::refusal::Refusal;
use super::super::values::{Literal, quoted};
use super::catalog::{Catalog, Existing, mark};
use super::wanted::Wanted;
use super::{fitness, layout};

/// Changing a column's type rewrites the table.
const ALTER_TIMEOUT: Duration = Duration::from_mins(30);
pub(super) const DELETED: &str = "isdeleted";

/// An object's table, as it is in PostgreSQL.
pub(super) struct Table {
    pub catalog: Catalog,
    /// The object's API name.
    pub object: String,
    /// One for each mirrored field.
    pub columns: Vec<Column>,
    /// From a field's API name to its place in `columns`.
    pub places: HashMap<String, usize>,
    /// Columns that Handoff made for fields that are excluded now. They must be null.
    pub excluded: Vec<String>,
    pub deletes: Deletes,
    /// Whether it has the column [`DELETED`], as it may from a time when deletes were soft.
    pub has_flag: bool,
}

pub(super) struct Column {
    pub name: String,
    /// The name as a JSON string.
    pub json_name: String,
    pub is_integer: bool,
    /// If not, the edge reads its value after each change.
    pub in_events: bool,
}

impl Table {
    /// The table, made or altered to hold what is wanted.
    pub async fn provide(database: &Database, wanted: &Wanted) -> Result<Self, Refusal> {
        let object = &wanted.describe.name;
        let (mut transaction, schema) = lock_table(database, &layout::name(object)).await?;
        let mut table = Self::read(&transaction, &schema, wanted).await?;
        let plan = Plan::new(&table.catalog, wanted);
        let statements = plan.statements();
        if !statements.is_empty() {
            transaction.allow(ALTER_TIMEOUT).await?;
            for statement in &statements {
                transaction.query(&Statement::new(statement)).await?;
            }
            plan.announce(&database.identity.route);
            table = Self::read(&transaction, &schema, wanted).await?;
        }
        transaction.commit(&[]).await?;
        Ok(table)
    }

    /// The table as it is, which may lack columns or not exist. Fails if it could never serve.
    pub async fn read(
        transaction: &Transaction<'_>,
        schema: &str,
        wanted: &Wanted,
    ) -> Result<Self, Refusal> {
        let object = &wanted.describe.name;
        let catalog = Catalog::read(transaction, schema, object).await?;
        fitness::check_definition(&catalog, wanted)?;
        let has_type = |column: &str, types: &[&str]| {
            let existing = catalog.columns.get(column);
            existing.is_some_and(|existing| types.contains(&&*existing.column_type))
        };
        let column = |field: &Field| {
            let name = layout::name(&field.name);
            let is_integer = has_type(&name, &["smallint", "integer", "bigint"]);
            let in_events = !wanted.not_in_events.contains(&field.name);
            Column {
                json_name: serde_json::Value::from(&*name).to_string(),
                name,
                is_integer,
                in_events,
            }
        };
        let is_excluded = |(_, column): &(&String, &Existing)| {
            column
                .marked_field()
                .is_some_and(|field| wanted.excludes(field))
        };
        let excluded = catalog.columns.iter().filter(is_excluded);
        let names = wanted.fields.iter().map(|field| field.name.clone());
        Ok(Self {
            object: object.clone(),
            columns: wanted.fields.iter().map(column).collect(),
            places: names.zip(0..).collect(),
            excluded: excluded.map(|(name, _)| name.clone()).collect(),
            deletes: wanted.deletes,
            has_flag: has_type(DELETED, &["boolean"]),

            catalog,
        })
    }

    /// Fails if [`Self::provide`] would have to do something that this user may not.
    pub async fn check_privileges(
        &self,
        transaction: &Transaction<'_>,
        wanted: &Wanted,
    ) -> Result<(), Refusal> {
        let name = &self.catalog.name;
        let may_create =
            Statement::new("SELECT WHERE has_schema_privilege(current_schema(), 'CREATE')");
        let plan = Plan::new(&self.catalog, wanted);
        let obstacle = match (&self.catalog.relation, plan.changed_columns().next()) {
            (None, _) if transaction.query(&may_create).await?.is_empty() => {
                format!(
                    "{name} is missing, and this user may not create it; grant CREATE on the schema"
                )
            }
            (Some(relation), Some(column)) if !relation.is_ours_to_alter => {
                format!(
                    "{name} needs column {column} added or retyped, which only its owner may do"
                )
            }
            _ => return Ok(()),
        };
        Err(Refusal::Unfit(obstacle))
    }

    /// Up to `limit` ids that follow `after`, in the order of the table's index, of the rows for
    /// which the SQL `condition` holds.
    pub async fn ids(
        &self,
        database: &Database,
        condition: &str,
        after: Option<&String>,
        limit: usize,
    ) -> Result<Vec<String>, Refusal> {
        let from = if after.is_some() {
            "id > $1"
        } else {
            "id IS NOT NULL"
        };
        let name = &self.catalog.name;
        let text = format!(
            "SELECT id::text FROM {name} AS stored WHERE {from} AND ({condition}) ORDER BY stored.id LIMIT {limit}"
        );
        let mut statement = Statement::new(&text);
        if let Some(id) = after {
            statement = statement.bind(Literal::from(&id.as_str().into()), Type::UNKNOWN);
        }
        let rows = database.run(statement).await?;
        Ok(rows
            .iter()
            .map(|row| row.try_get(0))
            .collect::<Result<_, _>>()?)
    }
}

/// The changes that a table needs.
struct Plan<'a> {
    catalog: &'a Catalog,
    /// Each new column, with its type.
    added: Vec<(String, &'static str)>,
    /// Each column that becomes `text`, with its present type.
    widened: Vec<(String, String)>,
    comments: Vec<String>,
}

impl<'a> Plan<'a> {
    fn new(catalog: &'a Catalog, wanted: &Wanted) -> Self {
        let mut plan = Self {
            catalog,
            added: Vec::new(),
            widened: Vec::new(),
            comments: Vec::new(),
        };
        for field in &wanted.fields {
            plan.provide(field);
        }
        if wanted.deletes == Deletes::Soft && !catalog.columns.contains_key(DELETED) {
            plan.added
                .push((DELETED.to_owned(), "boolean NOT NULL DEFAULT false"));
        }
        plan
    }

    fn provide(&mut self, field: &Field) {
        let name = layout::name(&field.name);
        let wanted = layout::column_type(field.field_type);
        let comment = |column_type| {
            let (table, mark) = (&self.catalog.name, mark(&field.name, column_type));
            format!("COMMENT ON COLUMN {table}.{} IS '{mark}'", quoted(&name))
        };
        match self.catalog.columns.get(&name) {
            None => {
                self.comments.push(comment(wanted));
                self.added.push((name, wanted));
            }
            Some(found)
                if ![wanted, "text"].contains(&&*found.column_type)
                    && found.has_our_type(&field.name) =>
            {
                self.comments.push(comment("text"));
                self.widened.push((name, found.column_type.clone()));
            }
            Some(_) => {}
        }
    }

    fn changed_columns(&self) -> impl Iterator<Item = &String> {
        let added = self.added.iter().map(|(name, _)| name);
        added.chain(self.widened.iter().map(|(name, _)| name))
    }

    fn statements(&self) -> Vec<String> {
        let table = &self.catalog.name;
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
        let is_new = self.catalog.relation.is_none();
        let create = is_new.then(|| format!("CREATE TABLE {table} (id text PRIMARY KEY)"));
        let alter = (!alterations.is_empty()).then(|| format!("ALTER TABLE {table} {alterations}"));
        create
            .into_iter()
            .chain(alter)
            .chain(self.comments.iter().cloned())
            .collect()
    }

    fn announce(&self, route: &str) {
        let table = &self.catalog.name;
        if self.catalog.relation.is_none() {
            tracing::info!(route, "making table {table}");
        } else if !self.added.is_empty() {
            let names = Vec::from_iter(self.added.iter().map(|(name, _)| name.as_str()));
            tracing::info!(route, "adding {} to {table}", names.join(", "));
        }
        for (name, column_type) in &self.widened {
            tracing::warn!(
                route,
                "{name} has been retyped in Salesforce; changing it from {column_type} to text in {table}"
            );
        }
    }
}
