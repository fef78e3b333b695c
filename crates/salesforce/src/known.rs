//! The fields that a source's events can have, to hold the names in the file against.

use handoff_core::config::{Origin, Source};

use crate::{Error, FieldSet, Org};

pub struct KnownFields {
    /// Such as `Account or Contact`.
    pub owners: String,
    names: Vec<String>,
}

impl KnownFields {
    pub fn has(&self, name: &str) -> bool {
        let named = FieldSet::new([name]);
        self.names.iter().any(|field| named.contains(field))
    }

    /// The field that an unknown name is a slip of the hand away from.
    pub fn meant_by(&self, name: &str) -> Option<&str> {
        let written = name.to_ascii_lowercase();
        let is_close = |field: &&String| {
            let field = field.to_ascii_lowercase();
            strsim::damerau_levenshtein(&written, &field) == 1
                || field.strip_suffix("__c") == Some(&written)
        };
        self.names
            .iter()
            .find(is_close)
            .filter(|_| !self.has(name))
            .map(String::as_str)
    }
}

impl Org {
    /// Those that the user can read. `None` if the topic carries several kinds and the file does not say which.
    pub async fn known_fields(&self, source: &Source) -> Result<Option<KnownFields>, Error> {
        let (mut owners, mut names) = (source.objects(), Vec::new());
        for object in &owners {
            names.extend(
                self.describe(object)
                    .await?
                    .fields
                    .iter()
                    .map(|field| field.name.clone()),
            );
        }
        if let Origin::PlatformEvents(topic) = &source.origin
            && let Some(id) = self.topic(topic.as_str()).await?.schema_id
        {
            let schema = self.schema(&id).await?;
            owners.push(schema.entity().to_owned());
            names.extend(schema.plain_fields().map(|(name, _)| name.to_owned()));
        }
        Ok((!owners.is_empty()).then(|| KnownFields {
            owners: owners.join(" or "),
            names,
        }))
    }
}
