//! Checks a record against its object's description. One unknown name would fail a whole call.

use handoff_core::Fields;
use serde_json::Value;

use super::{Describe, Field};
use crate::names::api_name;
use crate::{Error, ErrorKind, KnownFields};

impl Describe {
    /// The record with its names spelt as Salesforce spells them. A parent that is named by a null
    /// key becomes a cleared lookup field.
    pub fn writable(&self, record: &Fields) -> Result<Fields, Error> {
        let mut fields = Fields::with_capacity(record.len());
        for (name, value) in record {
            let (name, value) = match self.field(api_name(name)?) {
                Some(field) if value.is_object() || value.is_array() => {
                    return Err(refusal(format!(
                        "{} takes a single value, not a list or an object",
                        field.name
                    )));
                }
                Some(field) => (field.name.clone(), value.clone()),
                None => self.parent(name, value)?,
            };
            fields.insert(name, value);
        }
        Ok(fields)
    }

    /// The field, if a write can name a record by it.
    pub fn key_field(&self, name: &str) -> Result<&Field, Error> {
        let field = self.field(name).ok_or_else(|| self.unknown(name))?;
        if !field.external_id && !field.id_lookup && field.name != "Id" {
            return Err(refusal(format!(
                "{}.{} is not marked as an External ID in Salesforce",
                self.name, field.name
            )));
        }
        Ok(field)
    }

    fn parent(&self, name: &str, value: &Value) -> Result<(String, Value), Error> {
        let lookups = self.fields.iter();
        let mut lookups = lookups.filter_map(|it| Some((it, it.relationship_name.as_ref()?)));
        let Some((lookup, relationship)) = lookups.find(|(_, it)| it.eq_ignore_ascii_case(name))
        else {
            return Err(self.unknown(name));
        };
        let Some((key_name, key)) = parent_key(value) else {
            if value.is_null() {
                return Ok((lookup.name.clone(), Value::Null));
            }
            return Err(refusal(format!(
                "{relationship} names a parent by one external id, as in {{ERP_Id__c: \"C-42\"}}"
            )));
        };
        api_name(key_name)?;
        if key.is_null() || key == "" {
            return Ok((lookup.name.clone(), Value::Null));
        }
        Ok((relationship.clone(), value.clone()))
    }

    fn unknown(&self, name: &str) -> Error {
        let mut known = KnownFields::default();
        known.add_describe(self);
        let advice = match known.meant_by(name) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "check its API name and the user's access".to_owned(),
        };
        refusal(format!("{} has no field {name}; {advice}", self.name)).with_code("INVALID_FIELD")
    }
}

/// The field and the value by which a relationship names a parent.
pub(super) fn parent_key(relationship: &Value) -> Option<(&String, &Value)> {
    let entries = relationship.as_object()?.iter();
    let mut keys = entries.filter(|(name, _)| *name != "attributes");
    keys.next().filter(|_| keys.next().is_none())
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Rejected, message)
}
