//! What an administrator does: changes to fields, to permissions and to the org itself.

use std::sync::Arc;

use serde_json::Value;

use super::{Field, Fields, Kind, Object, Operation, Org, State, id, whole_seconds};
use crate::events::ChangeEvent;
use crate::{Error, Result, StreamError};

impl Org {
    /// Adds an object, with its change event topic. It gets the audit fields by itself. A name that
    /// ends in `History` makes a history object.
    pub fn define_object(&self, name: &str, fields: &[(&str, Kind)]) {
        self.write(|state| {
            let family = if name.ends_with("History") {
                "017"
            } else {
                "a"
            };
            let prefix = format!("{family}{:02}", state.objects.len());
            let fields = Field::list(fields);
            state
                .objects
                .push(Object::new(name, &prefix, fields, &mut state.bus));
        });
    }

    /// Inserts a field near the front, so the schema id changes and later fields' bits move.
    pub fn add_field(&self, entity: &str, name: &str, kind: Kind) -> Result<()> {
        self.write(|state| {
            if state.object(entity)?.column(name).is_ok() {
                return Err(Error::new(
                    "DUPLICATE_DEVELOPER_NAME",
                    format!("{entity} already has a field {name}"),
                ));
            }
            state.edit_fields(entity, |fields| fields.insert(1, Field::new(name, kind)))?;
            state.convert_values(entity, name, |_| kind.store(&Value::Null))?;
            Ok(())
        })
    }

    /// Converts the stored values silently. If any has to be cleared, a wildcard event follows.
    pub fn retype_field(&self, entity: &str, name: &str, kind: Kind) -> Result<()> {
        self.write(|state| {
            let position = state.field_position(entity, name)?;
            state.edit_fields(entity, |fields| fields[position] = Field::new(name, kind))?;
            state.object(entity)?.described.remove(name);
            let from_text = |value: &Value| kind.store(&value.as_str()?.parse().ok()?);
            let convert = |value: &Value| kind.store(value).or_else(|| from_text(value));
            let lost_values = state.convert_values(entity, name, convert)?;
            if lost_values {
                state.raise_wildcard(entity)?;
            }
            Ok(())
        })
    }

    pub fn remove_field(&self, entity: &str, name: &str) -> Result<()> {
        self.write(|state| {
            let position = state.field_position(entity, name)?;
            state.edit_fields(entity, |fields| {
                fields.remove(position);
            })?;
            state.convert_values(entity, name, |_| None)?;
            Ok(())
        })
    }

    /// Takes a field out of the event schema. REST still has it.
    pub fn omit_from_events(&self, entity: &str, name: &str) -> Result<()> {
        self.write(|state| {
            let position = state.field_position(entity, name)?;
            state.edit_fields(entity, |fields| fields[position].in_schema = false)
        })
    }

    /// A hidden field stays in the event schema, but is neither delivered nor known to REST.
    pub fn hide_field(&self, entity: &str, name: &str, hidden: bool) -> Result<()> {
        self.write(|state| {
            state.field_position(entity, name)?;
            set_member(&mut state.object(entity)?.hidden_fields, name, hidden);
            Ok(())
        })
    }

    /// REST does not see a hidden record. Its events still arrive, since they ignore sharing.
    pub fn hide_record(&self, id: &str, hidden: bool) -> Result<()> {
        set_member(&mut self.lock().object_of(id)?.hidden_records, id, hidden);
        Ok(())
    }

    /// Raises `GAP_OVERFLOW`. Commit the changes that it stands for as silent ones.
    pub fn overflow(&self, entity: &str) -> Result<()> {
        self.write(|state| state.raise_without_values(entity, "000000000000000AAA".into(), None))
    }

    /// Raises an update of `001*`, or the like.
    pub fn wildcard(&self, entity: &str) -> Result<()> {
        self.write(|state| state.raise_wildcard(entity))
    }

    /// Becomes another org, as a refreshed sandbox does: tokens, streams and events are gone, and
    /// records stay.
    pub fn set_org_id(&self, org_id: &str) -> Result<()> {
        self.lock().org_id = id::normalize(org_id).ok_or_else(|| id::malformed(org_id))?;
        self.revoke_tokens();
        self.end_streams(StreamError::Auth);
        self.expire_events(0);
        Ok(())
    }
}

impl State {
    fn field_position(&mut self, entity: &str, name: &str) -> Result<usize> {
        let position = self
            .object(entity)?
            .fields
            .iter()
            .position(|field| field.name == name);
        position.ok_or_else(|| Error::not_found(&format!("{entity}.{name}")))
    }

    fn edit_fields(&mut self, entity: &str, edit: impl FnOnce(&mut Vec<Field>)) -> Result<()> {
        let object = self.object(entity)?;
        let name = object.name.clone();
        let mut fields = object.fields.clone();
        edit(&mut fields);
        let layout = self.bus.define_object(&name, &fields);
        self.object(entity)?.set_fields(fields, layout);
        Ok(())
    }

    /// Returns whether a value was lost.
    fn convert_values(
        &mut self,
        entity: &str,
        name: &str,
        convert: impl Fn(&Value) -> Option<Value>,
    ) -> Result<bool> {
        let mut lost = false;
        for row in self.object(entity)?.rows.values_mut() {
            let old = row.fields.get(name).unwrap_or(&Value::Null);
            let new = convert(old).unwrap_or_default();
            if new == *old {
                continue;
            }
            lost |= new.is_null();
            let fields: &mut Fields = Arc::make_mut(&mut row.fields);
            if new.is_null() {
                fields.remove(name);
            } else {
                fields.insert(name.into(), new);
            }
        }
        Ok(lost)
    }

    fn raise_wildcard(&mut self, entity: &str) -> Result<()> {
        let id = format!("{}*", self.object(entity)?.prefix);
        self.raise_without_values(entity, id, Some(Operation::Update))
    }

    fn raise_without_values(
        &mut self,
        entity: &str,
        id: String,
        operation: Option<Operation>,
    ) -> Result<()> {
        let transaction = self.begin().next();
        let at = whole_seconds(self.now());
        let mut event = ChangeEvent::new(self.object(entity)?, vec![id], transaction, at);
        event.operation = operation;
        self.bus.raise(event);
        Ok(())
    }
}

fn set_member(set: &mut std::collections::HashSet<String>, name: &str, member: bool) {
    if member {
        set.insert(name.into());
    } else {
        set.remove(name);
    }
}
