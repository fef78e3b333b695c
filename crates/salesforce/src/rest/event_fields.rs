//! Which of an object's fields its change events carry. Describe does not say, and many ordinary
//! fields are missing, so the answer comes from the org's own event schema.

use std::collections::HashSet;

use handoff_core::failure::Class;
use serde_json::Value;

use super::{Describe, Field};
use crate::{Error, EventSchema, Org};

/// The fields whose every change is in an object's change events.
#[derive(Debug, Default)]
pub struct EventFields(HashSet<String>);

impl EventFields {
    pub(super) fn new(describe: &Describe, schema: &EventSchema) -> Self {
        let in_schema = schema.flat_names(|part| describe.field(part).is_some());
        Self(in_schema.map(str::to_ascii_lowercase).collect())
    }

    /// False if Salesforce gave no schema.
    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    /// A formula may be in the schema, but does not raise an event when its value changes.
    pub fn carries(&self, field: &Field) -> bool {
        !field.is_derived && self.0.contains(&field.name.to_ascii_lowercase())
    }
}

impl Org {
    /// What the object's events carry. It is asked once for each description. If Salesforce has no
    /// schema to give, no field is taken to be carried.
    pub async fn event_fields<'a>(&self, describe: &'a Describe) -> Result<&'a EventFields, Error> {
        let object = &describe.name;
        let fetch = || async {
            let event = change_event_name(object);
            let path = format!("sobjects/{event}/eventSchema?payloadFormat=COMPACT");
            let what = format!("read the schema of {event}");
            let schema = match self.get::<Value>(&what, &path).await {
                Ok(json) => EventSchema::parse(&json.to_string()).map_err(|it| it.to_string()),
                Err(error) if error.class() == Class::Permanent => Err(error.to_string()),
                Err(error) => return Err(error),
            };
            Ok(match schema {
                Ok(schema) => EventFields::new(describe, &schema),
                Err(cause) => {
                    tracing::debug!("{object} has no known event schema: {cause}");
                    EventFields::default()
                }
            })
        };
        describe.learned.event_fields.get_or_try_init(fetch).await
    }
}

pub(super) fn change_event_name(object: &str) -> String {
    match object.strip_suffix("__c") {
        Some(stem) => format!("{stem}__ChangeEvent"),
        None => format!("{object}ChangeEvent"),
    }
}
