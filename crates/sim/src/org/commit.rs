//! Applies changes to rows, raises their events and keeps their history.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Announcement, Change, ColumnSource, Fields, HistoryEntry, Kind, Object, Operation, Org, Row,
    State, USER_ID, computed, datetime_text, whole_seconds,
};
use crate::events::{ChangeEvent, Transaction, unified_diff};
use crate::{Error, Result};

impl Org {
    /// Returns the new record's id.
    pub fn create(&self, entity: &str, fields: Value) -> Result<String> {
        self.commit(Change::create(entity, fields))
    }

    pub fn update(&self, id: &str, fields: Value) -> Result<()> {
        self.commit(Change::update(id, fields)).map(drop)
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        self.commit(Change::delete(id)).map(drop)
    }

    pub fn undelete(&self, id: &str) -> Result<()> {
        self.commit(Change::undelete(id)).map(drop)
    }

    pub fn purge(&self, id: &str) -> Result<()> {
        self.commit(Change::purge(id)).map(drop)
    }

    /// Archives a Task or an Event, which raises a gap event.
    pub fn archive(&self, id: &str) -> Result<()> {
        let change = Change::update(id, serde_json::json!({"IsArchived": true}));
        self.commit(change.gap()).map(drop)
    }

    /// Changes values with no event and no new stamp, as happens to one that follows another
    /// record, such as a Case's `ContactEmail`.
    pub fn drift(&self, id: &str, fields: Value) -> Result<()> {
        let mut state = self.lock();
        let object = state.object_of(id)?;
        let fields = object.writable(&fields)?;
        let row = object.rows.get_mut(id);
        let values = Arc::make_mut(&mut row.ok_or_else(|| Error::not_found(id))?.fields);
        values.extend(fields);
        values.retain(|_, value| !value.is_null());
        Ok(())
    }

    /// Commits a change in a transaction of its own, and returns its first record's id.
    pub fn commit(&self, change: Change) -> Result<String> {
        self.transaction([change]).map(|ids| ids.concat())
    }

    /// Commits changes under one transaction key. There is no rollback: a refused change leaves
    /// those before it.
    pub fn transaction(&self, changes: impl IntoIterator<Item = Change>) -> Result<Vec<String>> {
        self.write(|state| {
            let mut transaction = state.begin();
            changes
                .into_iter()
                .map(|change| state.apply(change, &mut transaction))
                .collect()
        })
    }

    /// Adds rows with the same fields, without events or history, all stamped `at`. Returns their
    /// ids.
    pub fn seed(
        &self,
        entity: &str,
        count: usize,
        fields: Value,
        at: Timestamp,
    ) -> Result<Vec<String>> {
        let mut state = self.lock();
        let object = state.object(entity)?;
        let stamp = datetime_text(whole_seconds(at));
        let fields = Arc::new(new_record(object, object.writable(&fields)?, &stamp));
        let stamp: Arc<str> = stamp.into();
        let ids: Vec<String> = (0..count).map(|_| object.next_id()).collect();
        for id in &ids {
            object.put(Row {
                id: id.as_str().into(),
                stamp: stamp.clone(),
                deleted: false,
                fields: fields.clone(),
            });
        }
        Ok(ids)
    }
}

impl State {
    pub fn begin(&mut self) -> Transaction {
        self.commits += 1;
        Transaction::new(self.commits)
    }

    pub fn apply(&mut self, change: Change, transaction: &mut Transaction) -> Result<String> {
        let at = whole_seconds(change.at.unwrap_or_else(|| self.now()));
        let hides_persons = self.object("Contact").is_ok_and(|it| it.quirks.unselected);
        let stamp = change.stamp.map_or(at, whole_seconds);
        let object = match change.ids.first() {
            Some(id) => self.object_of(id)?,
            None => self.object(&change.entity)?,
        };
        let before = existing_rows(object, &change)?;
        let (ids, fields) = write_rows(object, &change, &before, stamp)?;
        let announcement = if change.operation == Operation::Purge || object.quirks.unselected {
            Announcement::Silent
        } else {
            change.event
        };

        if let Some(key) = &change.transaction_key {
            transaction.key.clone_from(key);
        }
        let mut event = ChangeEvent::new(object, ids.clone(), transaction.next(), at);
        event.operation = Some(change.operation);
        event.origin.clone_from(&change.origin);
        event.gap = announcement == Announcement::Gap;
        if !event.gap {
            fill_event(&mut event, object, &change, &before, &fields);
        }
        if hides_persons && object.name == "Account" && change.operation == Operation::Update {
            let is_kept = |name: &String| !name.starts_with("Person") && !name.ends_with("__pc");
            event.values.retain(|name, _| is_kept(name));
            event.changed.retain(is_kept);
        }
        let entity = object.name.clone();
        let replay_id = (announcement != Announcement::Silent).then(|| self.bus.raise(event));
        self.history.extend(ids.iter().map(|id| HistoryEntry {
            entity: entity.clone(),
            record_id: id.clone(),
            operation: change.operation,
            fields: fields.clone(),
            event: announcement,
            transaction_key: transaction.key.clone(),
            sequence_number: transaction.sequence,
            committed_at: at,
            origin: change.origin.clone(),
            replay_id: replay_id.clone(),
        }));
        Ok(ids.into_iter().next().unwrap_or_default())
    }
}

/// The rows that a change applies to, once each is known to be in the right state for it.
fn existing_rows(object: &Object, change: &Change) -> Result<Vec<Row>> {
    let ids_fit = match change.operation {
        Operation::Create => change.ids.is_empty(),
        Operation::Undelete => change.ids.len() == 1,
        _ => !change.ids.is_empty(),
    };
    if !ids_fit {
        return Err(Error::new(
            "INVALID_OPERATION",
            "a create takes no id, an undelete one, and others one or more",
        ));
    }
    let needs_deleted = matches!(change.operation, Operation::Undelete | Operation::Purge);
    let row = |id: &String| match object.rows.get(id.as_str()) {
        None => Err(Error::not_found(id)),
        Some(row) if row.deleted == needs_deleted => Ok(row.clone()),
        Some(_) if needs_deleted => Err(Error::new(
            "UNDELETE_FAILED",
            "Entity is not in the recycle bin",
        )),
        Some(_) => Err(Error::new("ENTITY_IS_DELETED", "entity is deleted")),
    };
    change.ids.iter().map(row).collect()
}

/// Returns the ids written, and the fields that the change is about.
fn write_rows(
    object: &mut Object,
    change: &Change,
    before: &[Row],
    time: Timestamp,
) -> Result<(Vec<String>, Fields)> {
    let stamp = datetime_text(time);
    let mut fields = object.writable(&change.fields)?;
    match change.operation {
        Operation::Create => {
            let id = object.next_id();
            let fields = new_record(object, fields, &stamp);
            object.put(Row {
                id: id.as_str().into(),
                stamp: stamp.into(),
                deleted: false,
                fields: fields.clone().into(),
            });
            return Ok((vec![id], fields));
        }
        Operation::Update => {
            if let [row] = before {
                computed::add_to(&mut fields, object, &row.fields);
            }
            fields.retain(|name, new| {
                before
                    .iter()
                    .any(|row| row.fields.get(name).unwrap_or(&Value::Null) != new)
            });
            fields.insert("LastModifiedDate".into(), stamp.as_str().into());
        }
        Operation::Undelete => {
            fields = before
                .iter()
                .flat_map(|row| Fields::clone(&row.fields))
                .collect()
        }
        Operation::Delete | Operation::Purge => fields.clear(),
    }
    for row in before {
        if change.operation == Operation::Purge {
            object.remove(&row.id);
            continue;
        }
        let deleted = change.operation == Operation::Delete;
        if deleted {
            object.deletions.insert(row.id.to_string(), time);
        } else {
            object.deletions.remove(&*row.id);
        }
        let mut values = Fields::clone(&row.fields);
        values.extend(fields.clone());
        values.retain(|_, value| !value.is_null());
        object.put(Row {
            id: row.id.clone(),
            stamp: stamp.as_str().into(),
            deleted,
            fields: values.into(),
        });
    }
    Ok((change.ids.clone(), fields))
}

fn new_record(object: &Object, mut fields: Fields, stamp: &str) -> Fields {
    computed::add_to(&mut fields, object, &Fields::new());
    fields.retain(|_, value| !value.is_null());
    for column in &object.columns {
        let default = match (column.source, column.kind) {
            (ColumnSource::Audit, Kind::DateTime) => stamp.into(),
            (ColumnSource::Audit, _) => USER_ID.into(),
            (ColumnSource::Stored, Kind::Boolean) => false.into(),
            _ => continue,
        };
        fields.entry(column.name.clone()).or_insert(default);
    }
    fields
}

/// The first record's fields after the change.
fn change_applied(before: &[Row], fields: &Fields) -> Fields {
    let old = before.first().map(|row| Fields::clone(&row.fields));
    old.into_iter().flatten().chain(fields.clone()).collect()
}

/// Fills in the event's values, and its lists of changed and diffed fields.
fn fill_event(
    event: &mut ChangeEvent,
    object: &Object,
    change: &Change,
    before: &[Row],
    fields: &Fields,
) {
    event.values = fields.clone();
    for field in &object.layout.fields {
        if field.kind == Kind::SwitchableName && field.has_part_in(fields) {
            event.values.remove(&field.name);
        }
        if field.kind == Kind::NameList && fields.keys().any(|it| it.starts_with(&field.name)) {
            let record = change_applied(before, fields);
            let checked = record.iter().filter(|(_, value)| **value == true);
            let names = checked.filter_map(|(name, _)| name.strip_prefix(&field.name));
            event.values.insert(field.name.clone(), names.collect());
        }
    }
    let (Operation::Update, [old, ..]) = (change.operation, before) else {
        return;
    };
    event.changed = event.values.keys().cloned().collect();
    for field in &object.layout.fields {
        // A geolocation travels whole, whichever half changed.
        if field.kind == Kind::Location && field.has_part_in(fields) {
            let known = field
                .parts
                .iter()
                .filter_map(|part| old.fields.get_key_value(&part.flat_name));
            for (name, value) in known {
                event
                    .values
                    .entry(name.clone())
                    .or_insert_with(|| value.clone());
            }
        }
        if field.kind == Kind::LongText
            && change.event == Announcement::Diff
            && let Some(Value::String(new)) = fields.get(&field.name)
        {
            let old = old
                .fields
                .get(&field.name)
                .and_then(Value::as_str)
                .unwrap_or_default();
            event
                .values
                .insert(field.name.clone(), unified_diff(old, new).into());
            event.diffed.push(field.name.clone());
        }
    }
}
