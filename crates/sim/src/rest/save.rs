//! What happens to one record of a write: its parents are found, and the org's rules are run.

use std::collections::HashMap;

use axum::http::HeaderMap;
use serde_json::{Map, Value};

use crate::org::{Column, Fields, Object, Row, State};
use crate::{Change, Error, Result};

pub(super) const TRIGGER_FAILED: &str = "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY";

/// A record as a call gives it.
pub(super) struct Record {
    pub entity: String,
    /// Empty if it has none.
    pub id: String,
    fields: Map<String, Value>,
    parents: Vec<Parent>,
}

/// A parent that is named by an external id.
struct Parent {
    lookup: String,
    entity: String,
    key_column: Column,
    key: Value,
}

/// By object and field, the live records that have each external id. It lasts for one call.
#[derive(Default)]
pub(super) struct Holders(HashMap<(String, String), HashMap<String, Vec<String>>>);

impl Holders {
    pub fn find(&mut self, object: &Object, column: &Column, key: &str) -> Result<Option<String>> {
        let index = self.0.entry((object.name.clone(), column.name.clone()));
        let index = index.or_insert_with(|| {
            let mut index: HashMap<String, Vec<String>> = HashMap::new();
            for row in object.rows.values().filter(|row| !row.deleted) {
                let held = row.fields.get(&column.name);
                if let Some(key) = held.and_then(|held| object.match_key(column, held)) {
                    index.entry(key).or_default().push(row.id.to_string());
                }
            }
            index
        });
        match index.get(key).map_or(&[][..], Vec::as_slice) {
            [] => Ok(None),
            [id] => Ok(Some(id.clone())),
            _ => Err(Error::new(
                "DUPLICATE_EXTERNAL_ID",
                "more than one record found for external id field",
            )),
        }
    }
}

impl Record {
    pub fn parse(state: &mut State, mut given: Map<String, Value>) -> Result<Self> {
        let attributes = given.remove("attributes").unwrap_or_default();
        let entity = attributes["type"].as_str();
        let entity = entity
            .ok_or_else(|| Error::new("INVALID_TYPE", "every record needs attributes.type"))?;
        let id = given
            .remove("id")
            .or_else(|| given.remove("Id"))
            .unwrap_or_default();
        let mut record = Self {
            entity: state.object(entity)?.name.clone(),
            id: id.as_str().unwrap_or_default().into(),
            fields: Map::new(),
            parents: Vec::new(),
        };
        for (name, value) in given {
            match value {
                Value::Object(named) => record
                    .parents
                    .push(Parent::parse(state, entity, &name, named)?),
                value => {
                    state.object(entity)?.visible_column(&name)?;
                    record.fields.insert(name, value);
                }
            }
        }
        Ok(record)
    }

    pub fn get(&self, field: &str) -> Option<&Value> {
        let mut fields = self.fields.iter();
        Some(fields.find(|(name, _)| name.eq_ignore_ascii_case(field))?.1)
    }

    /// An update of the record with this id or, without one, a create.
    pub fn change(
        &self,
        state: &mut State,
        id: Option<String>,
        headers: &HeaderMap,
        holders: &mut Holders,
    ) -> Result<Change> {
        id.iter().try_for_each(|id| injected_error(state, id))?;
        let mut given = self.fields.clone();
        for parent in &self.parents {
            given.insert(parent.lookup.clone(), parent.id(state, holders)?.into());
        }
        let object = &*state.object(&self.entity)?;
        let before = id.as_ref().map(|id| live_row(object, id)).transpose()?;
        if object.quirks.duplicate_alert
            && !header(headers, "sforce-duplicate-rule-header").contains("allowSave=true")
        {
            return Err(Error::new(
                "DUPLICATES_DETECTED",
                "Use one of these records?",
            ));
        }
        let mut fields = object.writable(&given.into())?;
        validate(object, &fields, before)?;
        if let Some(owner) = &object.quirks.assigns_to
            && !header(headers, "sforce-auto-assign").eq_ignore_ascii_case("false")
        {
            fields.insert("OwnerId".into(), owner.as_str().into());
        }
        run_trigger(object, &mut fields, before)?;
        let fields = Value::from_iter(fields);
        Ok(match id {
            Some(id) => Change::update(&id, fields),
            None => Change::create(&self.entity, fields),
        })
    }
}

impl Parent {
    fn parse(
        state: &mut State,
        child: &str,
        name: &str,
        mut named: Map<String, Value>,
    ) -> Result<Self> {
        let (lookup, mut entities) = state.object(child)?.relationship(name)?;
        let lookup = lookup.name.clone();
        if let Some(attributes) = named.remove("attributes") {
            entities.retain(|entity| attributes["type"] == **entity);
        }
        let ([entity], 1, Some((field, key))) =
            (&entities[..], named.len(), named.into_iter().next())
        else {
            let message =
                format!("{name} needs one external id field, and a type if it is polymorphic");
            return Err(Error::new("INVALID_FIELD", message));
        };
        Ok(Self {
            lookup,
            entity: entity.clone(),
            key_column: state.object(entity)?.external_id(&field)?.clone(),
            key,
        })
    }

    fn id(&self, state: &mut State, holders: &mut Holders) -> Result<String> {
        let object = state.object(&self.entity)?;
        let key = object
            .match_key(&self.key_column, &self.key)
            .unwrap_or_default();
        holders
            .find(object, &self.key_column, &key)?
            .ok_or_else(|| {
                let message = format!(
                    "Foreign key external ID: {key} not found for field {} in entity {}",
                    self.key_column.name, self.entity
                );
                Error::new("INVALID_FIELD", message)
            })
    }
}

fn validate(object: &Object, fields: &Fields, before: Option<&Row>) -> Result<()> {
    let permission = if before.is_some() {
        "updateable"
    } else {
        "createable"
    };
    for (name, value) in fields {
        if object
            .described
            .get(name)
            .is_some_and(|it| it[permission] == false)
        {
            let message = format!("Unable to create/update fields: {name}.");
            return Err(Error::new("INVALID_FIELD_FOR_INSERT_UPDATE", message));
        }
        let length = object.column(name)?.kind.length();
        if length > 0
            && value
                .as_str()
                .is_some_and(|text| text.chars().count() > length)
        {
            let message = format!("{name}: data value too large (max length={length})");
            return Err(Error::new("STRING_TOO_LONG", message));
        }
    }
    for name in &object.quirks.required {
        if fields.get(name).map_or(before.is_none(), Value::is_null) {
            let message = format!("Required fields are missing: [{name}]");
            return Err(Error::new("REQUIRED_FIELD_MISSING", message));
        }
    }
    Ok(())
}

fn run_trigger(object: &Object, fields: &mut Fields, before: Option<&Row>) -> Result<()> {
    let trigger = &object.quirks.trigger;
    if fields
        .values()
        .any(|value| Some(value) == trigger.fails_on.as_ref())
    {
        let message = format!(
            "{}Trigger: execution of BeforeUpdate caused an exception",
            object.name
        );
        return Err(Error::new(TRIGGER_FAILED, message));
    }
    fields.extend(trigger.sets.clone());
    if let Some(name) = &trigger.counts_in {
        let count = before.and_then(|row| row.fields.get(name)?.as_f64());
        fields.insert(name.clone(), (count.unwrap_or_default() as i64 + 1).into());
    }
    Ok(())
}

pub(super) fn live_row<'a>(object: &'a Object, id: &str) -> Result<&'a Row> {
    match object
        .rows
        .get(id)
        .filter(|_| !object.hidden_records.contains(id))
    {
        None => Err(Error::new(
            "INVALID_CROSS_REFERENCE_KEY",
            "invalid cross reference id",
        )),
        Some(row) if row.deleted => Err(Error::new("ENTITY_IS_DELETED", "entity is deleted")),
        Some(row) => Ok(row),
    }
}

/// Fails as the fault `write_errors` says for this id or external id.
pub(super) fn injected_error(state: &State, key: &str) -> Result<()> {
    let Some(error) = state.faults.write_errors.get(key) else {
        return Ok(());
    };
    let (code, message) = error
        .split_once(": ")
        .unwrap_or((error, "The record was refused."));
    Err(Error::new(code, message))
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}
