//! One event's change to one row, and the few statements that make a whole batch of them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::Deletes;
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope};
use serde::Serializer;
use serde_json::Value;
use tokio_postgres::types::Type;

use super::super::database::{Database, Statement, Transaction};
use super::super::refusal::Refusal;
use super::super::values::{whole, without_nul};
use super::super::writer::Write;
use super::layout::quoted;
use super::table::{DELETED, Table};

pub(super) struct Change {
    table: Arc<Table>,
    id: String,
    verb: Verb,
    /// The places of the columns that it sets, in order.
    columns: Vec<usize>,
    /// JSON, by column name. PostgreSQL reads each value as its column's type, whatever that is.
    row: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Upsert,
    Update,
    Delete,
}

#[derive(PartialEq)]
pub(super) enum Applied {
    Done,
    /// The event alone cannot make a whole row.
    NeedsRecord,
}

impl Change {
    pub fn new(table: &Arc<Table>, envelope: &Envelope) -> Result<Self, Failure> {
        let id = envelope
            .refetchable()
            .ok_or_else(|| Failure::permanent("the event names no record to mirror"))?;
        let verb = match envelope.change_type {
            ChangeType::Update => Verb::Update,
            ChangeType::Delete => Verb::Delete,
            _ => Verb::Upsert,
        };
        let fields = envelope.fields.iter().filter(|_| verb != Verb::Delete);
        let carried: BTreeMap<usize, &Value> = fields
            .filter_map(|(field, value)| Some((*table.places.get(field)?, value)))
            .collect();
        let values = carried
            .iter()
            .filter(|(_, value)| verb == Verb::Update || !value.is_null())
            .map(|(place, value)| {
                let column = &table.columns[*place];
                let integer = whole(value).filter(|_| column.is_integer);
                (
                    column.name.as_str(),
                    integer.map_or_else(|| without_nul(value), |digits| Cow::Owned(digits.into())),
                )
            });
        let mut row = Vec::new();
        let written = serde_json::Serializer::new(&mut row)
            .collect_map(values.chain([("id", Cow::Owned(id.into()))]));
        let row = written.ok().and_then(|()| String::from_utf8(row).ok());
        let row = row.ok_or_else(|| Failure::permanent("the event cannot be written as JSON"))?;
        let columns = match envelope.change_type {
            // These carry only what is populated, and may meet an older row.
            ChangeType::Create | ChangeType::Undelete => (0..table.columns.len()).collect(),
            _ => carried.into_keys().collect(),
        };
        Ok(Self {
            table: table.clone(),
            id: id.to_owned(),
            verb,
            columns,
            row,
        })
    }

    /// Updates share a statement whatever their columns. Upserts cannot, since a missing value there means null.
    fn shares_statement_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.table, &other.table)
            && self.verb == other.verb
            && (self.verb != Verb::Upsert || self.columns == other.columns)
    }
}

#[async_trait]
impl Write for Change {
    type Done = Applied;

    fn subject(&self) -> &str {
        &self.id
    }

    async fn commit(
        _: &Database,
        transaction: Transaction<'_>,
        changes: &[&Self],
    ) -> Result<Option<Vec<Applied>>, Refusal> {
        let mut groups: Vec<Vec<&Self>> = Vec::new();
        for change in changes {
            match groups
                .iter_mut()
                .find(|group| group[0].shares_statement_with(change))
            {
                Some(group) => group.push(change),
                None => groups.push(vec![change]),
            }
        }
        let texts: Vec<String> = groups.iter().map(|group| statement(group)).collect();
        let statements = groups.iter().zip(&texts).map(|(group, text)| {
            Statement::new(text).bind(
                group.iter().map(|change| &change.row).collect::<Vec<_>>(),
                Type::TEXT_ARRAY,
            )
        });
        let statements: Vec<_> = statements.collect();
        let updated = transaction.commit(&statements).await?;
        let updated: HashSet<&str> = updated
            .iter()
            .map(|row| row.try_get(0))
            .collect::<Result<_, _>>()?;
        let applied = |change: &&Self| match change.verb {
            Verb::Update if !updated.contains(change.id.as_str()) => Applied::NeedsRecord,
            _ => Applied::Done,
        };
        Ok(Some(changes.iter().map(applied).collect()))
    }
}

/// `$1` is the rows. An update gives the ids of those that it found.
fn statement(group: &[&Change]) -> String {
    let (table, verb) = (&group[0].table, group[0].verb);
    let name = &table.name;
    let places: BTreeSet<usize> = match verb {
        Verb::Update => group
            .iter()
            .flat_map(|change| &change.columns)
            .copied()
            .collect(),
        Verb::Upsert | Verb::Delete => group[0].columns.iter().copied().collect(),
    };
    let mut columns: Vec<&str> = places
        .into_iter()
        .map(|place| table.columns[place].name.as_str())
        .collect();
    if columns.is_empty() || verb == Verb::Upsert {
        columns.push("id");
    }
    let list = |each: &dyn Fn(&str, &str) -> String| {
        columns
            .iter()
            .map(|column| each(&quoted(column), column))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let rows = format!(
        "unnest($1::jsonb[]) AS sent(fields), jsonb_populate_record(NULL::{name}, sent.fields) AS typed"
    );
    let flagged = |text: String| if table.has_flag { text } else { String::new() };
    match (verb, table.deletes) {
        (Verb::Upsert, _) => format!(
            "INSERT INTO {name} ({}{}) SELECT {}{} FROM {rows} ON CONFLICT (id) DO UPDATE SET {}{}",
            list(&|column, _| column.to_owned()),
            flagged(format!(", {DELETED}")),
            list(&|column, _| format!("typed.{column}")),
            flagged(", false".to_owned()),
            list(&|column, _| format!("{column} = excluded.{column}")),
            flagged(format!(", {DELETED} = false")),
        ),
        (Verb::Update, _) => format!(
            "UPDATE {name} AS stored SET {} FROM {rows} WHERE stored.id = typed.id{} RETURNING stored.id::text",
            list(&|column, key| format!(
                "{column} = CASE WHEN sent.fields ? '{key}' THEN typed.{column} ELSE stored.{column} END"
            )),
            flagged(format!(" AND stored.{DELETED} IS NOT TRUE")),
        ),
        (Verb::Delete, Deletes::Hard) => {
            format!("DELETE FROM {name} AS stored USING {rows} WHERE stored.id = typed.id")
        }
        (Verb::Delete, Deletes::Soft) => {
            format!(
                "UPDATE {name} AS stored SET {DELETED} = true FROM {rows} WHERE stored.id = typed.id"
            )
        }
    }
}
