//! One event's change to one row, and the few statements that make a whole batch of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use handoff_core::config::Deletes;
use handoff_core::failure::Failure;
use handoff_core::position::Reason;
use handoff_core::{ChangeType, Envelope, Fields};
use serde_json::Value;
use tokio_postgres::types::Type;

use super::super::database::{Statement, Transaction};
use super::super::refusal::Refusal;
use super::super::values::{quoted, without_nul};
use super::field_texts::FieldTexts;
use super::kept_aside;
use super::table::{DELETED, Table};

const USUAL_ROW_BYTES: usize = 640;

pub(super) struct Change {
    pub table: Arc<Table>,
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
    /// A delete that Salesforce has not confirmed.
    SetAside,
}

/// What came of a change.
pub(super) enum Applied {
    Done,
    /// The event alone cannot make a whole row.
    NeedsRecord,
}

impl Change {
    pub fn new(
        table: &Arc<Table>,
        envelope: &Envelope,
        fields: &FieldTexts<'_>,
    ) -> Result<Self, Failure> {
        let id = envelope
            .refetchable()
            .ok_or_else(|| Failure::permanent("the event names no record to mirror"))?;
        let verb = match envelope.change_type {
            ChangeType::Update => Verb::Update,
            ChangeType::Delete if envelope.reason == Some(Reason::Unconfirmed.name()) => {
                Verb::SetAside
            }
            ChangeType::Delete => Verb::Delete,
            _ => Verb::Upsert,
        };
        let carried = match verb {
            Verb::Upsert | Verb::Update => carried(table, fields),
            Verb::Delete | Verb::SetAside => vec![None; table.columns.len()],
        };
        let row = row_json(table, id, verb == Verb::Update, &carried);
        // These carry only the fields that are filled, and may meet an older row.
        let is_whole = matches!(
            envelope.change_type,
            ChangeType::Create | ChangeType::Undelete
        );
        let is_set = |place: &usize| {
            carried[*place].is_some() || is_whole && table.columns[*place].in_events
        };
        let mut columns = Vec::from_iter(0..carried.len());
        columns.retain(is_set);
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

/// For each of the table's columns, its field's value if the event has one.
fn carried<'a>(table: &Table, fields: &FieldTexts<'a>) -> Vec<Option<&'a str>> {
    let mut values = vec![None; table.columns.len()];
    for (field, value) in fields.iter() {
        if let Some(place) = table.places.get(field) {
            values[*place] = Some(value);
        }
    }
    values
}

/// A record as `jsonb_populate_record` reads it, with its nulls.
pub(super) fn spelled_out(table: &Table, id: &str, fields: &Fields) -> String {
    let json = serde_json::to_string(fields).unwrap_or_default();
    let fields = FieldTexts::of(&json).unwrap_or_default();
    row_json(table, id, true, &carried(table, &fields))
}

fn row_json(table: &Table, id: &str, with_nulls: bool, carried: &[Option<&str>]) -> String {
    let mut json = String::with_capacity(USUAL_ROW_BYTES);
    json.extend([r#"{"id":"#, &Value::from(id).to_string()]);
    for (column, value) in table.columns.iter().zip(carried) {
        let Some(value) = value.filter(|value| with_nulls || *value != "null") else {
            continue;
        };
        json.extend([",", &column.json_name, ":"]);
        match value.strip_suffix(".0") {
            // Salesforce writes a whole number as `5.0`, which an integer would refuse.
            Some(digits) if column.is_integer => json += digits,
            _ if value.contains(r"\u0000") => {
                json += &without_nul(&value.parse().unwrap_or_default()).to_string();
            }
            _ => json += value,
        }
    }
    json + "}"
}

/// Makes the changes and commits.
pub(super) async fn commit(
    transaction: Transaction<'_>,
    changes: &[&Change],
) -> Result<Vec<Applied>, Refusal> {
    let groups = group(changes);
    let texts: Vec<String> = groups.iter().map(|group| statement(group)).collect();
    let mut statements = Vec::new();
    for (group, text) in groups.iter().zip(&texts) {
        let rows: Vec<&String> = group.iter().map(|change| &change.row).collect();
        statements.push(Statement::new(text).bind(rows, Type::TEXT_ARRAY));
    }
    let updated = transaction.commit(&statements).await?;
    let updated = updated.iter().map(|row| row.try_get(0));
    let updated: HashSet<&str> = updated.collect::<Result<_, _>>()?;
    let applied = |change: &&Change| match change.verb {
        Verb::Update if !updated.contains(change.id.as_str()) => Applied::NeedsRecord,
        _ => Applied::Done,
    };
    Ok(changes.iter().map(applied).collect())
}

/// Sorts the changes into groups that each make one statement. A record's second change in a batch,
/// which a changed sequence key can cause, goes in a later statement than its first.
fn group<'a>(changes: &[&'a Change]) -> Vec<Vec<&'a Change>> {
    let mut groups: Vec<Vec<&Change>> = Vec::new();
    let mut last_group: HashMap<&str, usize> = HashMap::default();
    for &change in changes {
        let earliest = last_group
            .get(change.id.as_str())
            .map_or(0, |last| last + 1);
        let shared =
            (earliest..groups.len()).find(|&at| groups[at][0].shares_statement_with(change));
        let at = shared.unwrap_or(groups.len());
        match groups.get_mut(at) {
            Some(group) => group.push(change),
            None => groups.push(vec![change]),
        }
        last_group.insert(&change.id, at);
    }
    groups
}

/// `$1` is the rows. An update gives the ids of those that it found.
fn statement(group: &[&Change]) -> String {
    let Change { table, verb, .. } = group[0];
    let verb = *verb;
    let name = &table.catalog.name;
    let places: BTreeSet<usize> = match verb {
        Verb::Update => group
            .iter()
            .flat_map(|change| &change.columns)
            .copied()
            .collect(),
        _ => group[0].columns.iter().copied().collect(),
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
    let delete = || format!("DELETE FROM {name} AS stored USING {rows} WHERE stored.id = typed.id");
    match (verb, table.deletes) {
        (Verb::Upsert, _) => format!(
            "INSERT INTO {name} ({}{}) SELECT {}{} FROM {rows} ON CONFLICT (id) DO UPDATE SET {}{}{}",
            list(&|column, _| column.to_owned()),
            flagged(format!(", {DELETED}")),
            list(&|column, _| format!("typed.{column}")),
            flagged(", false".to_owned()),
            list(&|column, _| format!("{column} = excluded.{column}")),
            flagged(format!(", {DELETED} = false")),
            String::from_iter(
                table
                    .excluded
                    .iter()
                    .map(|column| format!(", {} = NULL", quoted(column)))
            ),
        ),
        (Verb::Update, _) => format!(
            "UPDATE {name} AS stored SET {} FROM {rows} WHERE stored.id = typed.id{} RETURNING stored.id::text",
            list(&|column, key| format!(
                "{column} = CASE WHEN sent.fields ? '{key}' THEN typed.{column} ELSE stored.{column} END"
            )),
            flagged(format!(" AND stored.{DELETED} IS NOT TRUE")),
        ),
        (Verb::Delete, Deletes::Hard) => delete(),
        (Verb::SetAside, Deletes::Hard) => kept_aside::keeping(&delete(), &table.object),
        (Verb::Delete | Verb::SetAside, Deletes::Soft) => {
            format!(
                "UPDATE {name} AS stored SET {DELETED} = true FROM {rows} WHERE stored.id = typed.id"
            )
        }
    }
}
