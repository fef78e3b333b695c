//! The entities and fields that a source's events can have, as the org describes them.

use std::collections::BTreeSet;

use handoff_core::config::{Origin, Source};

use crate::{Describe, Error, EventSchema, FieldSet, FieldType, Org, Selection};

/// An object or a platform event that a source carries.
pub struct Entity {
    pub name: String,
    /// The fields that Handoff captures, which leaves out the excluded ones.
    pub captured: Vec<(String, FieldType)>,
    /// Every field that the user can read.
    readable: Vec<String>,
}

/// The fields of all of a source's entities, for finding misspelt names in the file.
#[derive(Default)]
pub struct KnownFields {
    owners: BTreeSet<String>,
    names: Vec<String>,
}

impl KnownFields {
    pub fn add_schema(&mut self, schema: &EventSchema) {
        self.owners.insert(schema.entity().to_owned());
        self.names
            .extend(schema.flat_names(|_| false).map(String::from));
    }

    pub fn add_describe(&mut self, describe: &Describe) {
        self.owners.insert(describe.name.clone());
        let names = describe.fields.iter().map(|field| field.name.clone());
        self.names.extend(names);
    }

    /// The entities' names, such as `Account or Contact`.
    pub fn owners(&self) -> String {
        Vec::from_iter(self.owners.iter().map(String::as_str)).join(" or ")
    }
    /// Whether the name is that of a field or of a compound field, in upper or lower case.
    pub fn has(&self, name: &str) -> bool {
        let named = FieldSet::new([name]);
        self.names.iter().any(|field| named.contains(field))
    }

    /// The field that an unknown name probably means: one typing mistake away, or lacking `__c`.
    pub fn meant_by(&self, name: &str) -> Option<&str> {
        if self.has(name) {
            return None;
        }
        let written = name.to_ascii_lowercase();
        let is_close = |field: &&String| {
            let field = field.to_ascii_lowercase();
            strsim::damerau_levenshtein(&written, &field) == 1
                || field.strip_suffix("__c") == Some(&written)
        };
        self.names.iter().find(is_close).map(String::as_str)
    }
}

impl Org {
    /// What a source carries. Empty if its topic has several entities and the file lists none.
    pub async fn entities(&self, source: &Source) -> Result<Vec<Entity>, Error> {
        let mut entities = Vec::new();
        if let Origin::PlatformEvents(topic) = &source.origin
            && let Some(id) = self.topic(topic.as_str()).await?.schema_id
        {
            let schema = self.schema(&id).await?;
            let captured = schema
                .plain_fields()
                .filter(|(name, _)| !source.excludes(name));
            entities.push(Entity {
                name: schema.entity().to_owned(),
                captured: captured
                    .map(|(name, kind)| (name.to_owned(), kind))
                    .collect(),
                readable: schema
                    .plain_fields()
                    .map(|(name, _)| name.to_owned())
                    .collect(),
            });
        }
        let selection = Selection::of(source);
        for object in source.objects() {
            let describe = self.describe(&object).await?;
            let captured = describe.selected(&selection);
            entities.push(Entity {
                name: describe.name.clone(),
                captured: captured
                    .map(|field| (field.name.clone(), field.field_type))
                    .collect(),
                readable: describe
                    .fields
                    .iter()
                    .map(|field| field.name.clone())
                    .collect(),
            });
        }
        Ok(entities)
    }

    /// The fields that the user can read. `None` if the source's entities are not known.
    pub async fn known_fields(&self, source: &Source) -> Result<Option<KnownFields>, Error> {
        let entities = self.entities(source).await?;
        if entities.is_empty() {
            return Ok(None);
        }

        Ok(Some(KnownFields {
            owners: entities.iter().map(|entity| entity.name.clone()).collect(),
            names: entities
                .into_iter()
                .flat_map(|entity| entity.readable)
                .collect(),
        }))
    }
}
