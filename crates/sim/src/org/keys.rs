//! External ids, and the relationships that name parents by them.

use serde_json::Value;

use super::{Column, ColumnSource, Kind, Object};
use crate::{Error, Result};

impl Object {
    /// The column, if a write can name a record by it.
    pub fn external_id(&self, name: &str) -> Result<&Column> {
        let column = self.visible_column(name)?;
        let described = self.described.get(&column.name);
        let is_key = described.map_or(column.name == "ERP_Id__c", |it| {
            it["externalId"] == true || it["idLookup"] == true
        });
        if !is_key {
            let message =
                format!("Field name provided, {name} is not an External ID or indexed field");
            return Err(Error::new("INVALID_FIELD", message));
        }
        Ok(column)
    }

    /// The same text for all values that match as an external id. `None` for an empty one.
    pub fn match_key(&self, column: &Column, value: &Value) -> Option<String> {
        match column.kind.store(value)? {
            Value::Null => None,
            Value::String(text) if self.quirks.case_sensitive_keys => Some(text),
            Value::String(text) => Some(text.to_lowercase()),
            other => Some(other.to_string()),
        }
    }

    /// A lookup field's relationship, and the objects that it can lead to.
    pub fn relationship_of(&self, column: &Column) -> Option<(String, Vec<String>)> {
        if let Some(described) = self.described.get(&column.name) {
            let entities = serde_json::from_value(described["referenceTo"].clone()).ok()?;
            return Some((described["relationshipName"].as_str()?.into(), entities));
        }
        if column.kind != Kind::Reference || column.source != ColumnSource::Stored {
            return None;
        }
        if let Some(stem) = column.name.strip_suffix("__c") {
            return Some((format!("{stem}__r"), vec![stem.into()]));
        }
        let stem = column.name.strip_suffix("Id")?;
        let entity = match stem {
            "Parent" => &self.name,
            "Owner" => "User",
            _ => stem,
        };
        Some((stem.into(), vec![entity.into()]))
    }

    /// The lookup field of the relationship with this name, and the objects that it can lead to.
    pub fn relationship(&self, name: &str) -> Result<(&Column, Vec<String>)> {
        let mut visible = self.columns.iter().filter(|column| !self.hides(column));
        let found = visible.find_map(|column| {
            let (relationship, entities) = self.relationship_of(column)?;
            relationship
                .eq_ignore_ascii_case(name)
                .then_some((column, entities))
        });
        found.ok_or_else(|| {
            Error::new(
                "INVALID_FIELD",
                format!("Didn't understand relationship '{name}'"),
            )
        })
    }
}
