//! An object's fields, as the logged-in user sees them.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::learned::Learned;
use crate::names::{api_name, is_api_name};
use crate::{Error, ErrorKind, Org};

/// Standard fields that change by themselves, although describe does not call them calculated.
const DERIVED: [&str; 15] = [
    "AgeInDays",
    "HasOpenActivity",
    "HasOverdueTask",
    "Id",
    "IsDeleted",
    "IsEmailBounced",
    "IsPriorityRecord",
    "LastActivityDate",
    "LastActivityInDays",
    "LastReferencedDate",
    "LastStageChangeInDays",
    "LastViewedDate",
    "MasterRecordId",
    "PhotoUrl",
    "SystemModstamp",
];

/// A field's type, as far as it matters for reading and writing its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldType {
    #[serde(alias = "reference")]
    Id,
    Boolean,
    #[serde(alias = "long")]
    Int,
    #[serde(alias = "currency", alias = "percent")]
    Double,
    Date,
    DateTime,
    Time,
    /// An address or a location, whose parts are fields of their own.
    #[serde(rename = "address", alias = "location")]
    Compound,
    Base64,
    /// Text, picklists and the like.
    #[serde(other)]
    Other,
}

/// One field of a [`Describe`].
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub field_type: FieldType,
    #[serde(default)]
    pub calculated: bool,
    #[serde(default)]
    pub updateable: bool,
    /// A formula, or a value that Salesforce works out when it is read. Events carry none of these;
    /// for the other fields, ask [`Org::event_fields`].
    #[serde(skip)]
    pub is_derived: bool,
    #[serde(default = "yes")]
    pub(super) filterable: bool,
    #[serde(default = "yes")]
    sortable: bool,
    #[serde(default)]
    length: u32,
    #[serde(default)]
    pub(super) external_id: bool,
    #[serde(default)]
    pub(super) id_lookup: bool,
    #[serde(default)]
    pub(super) case_sensitive: bool,
    pub(super) relationship_name: Option<String>,
    extra_type_info: Option<String>,
    pub(super) compound_field_name: Option<String>,
    /// A roll-up summary is calculated, but its formula is null.
    #[serde(default, rename = "calculatedFormula", deserialize_with = "is_null")]
    null_formula: bool,
}

fn yes() -> bool {
    true
}

fn is_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.is_none())
}

/// An object's fields, from Salesforce's describe call.
#[derive(Debug)]
pub struct Describe {
    /// As Salesforce spells it.
    pub name: String,
    /// How the ids of its records begin.
    key_prefix: Option<String>,
    pub fields: Vec<Field>,
    /// Whether Salesforce logs its deletions.
    pub(super) replicateable: bool,
    pub access: Access,
    pub(super) learned: Learned,
}

/// What the user may do to an object's records, where Salesforce says.
#[derive(Debug)]
pub struct Access {
    pub createable: Option<bool>,
    pub updateable: Option<bool>,
    pub deletable: Option<bool>,
}

/// The describe call's reply, as it arrives.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DescribeReply {
    key_prefix: Option<String>,
    name: Option<String>,
    replicateable: Option<bool>,
    createable: Option<bool>,
    updateable: Option<bool>,
    deletable: Option<bool>,
    fields: Vec<Field>,
}

impl Describe {
    pub(super) fn new(object: &str, described: DescribeReply) -> Self {
        let mut fields = described.fields;
        fields.retain(|field| is_api_name(&field.name));
        let parent = |field: &Field| {
            field
                .compound_field_name
                .clone()
                .filter(|parent| *parent != field.name)
        };
        let parents: HashSet<String> = fields.iter().filter_map(parent).collect();
        for field in &mut fields {
            // A Contact's Name is put together from its parts. An Account's can be written.
            let assembled = parents.contains(&field.name) && !field.updateable;
            field.is_derived =
                assembled || field.is_formula() || DERIVED.contains(&field.name.as_str());
        }
        let name = described
            .name
            .filter(|name| name.eq_ignore_ascii_case(object))
            .unwrap_or_else(|| object.to_owned());
        Self {
            name,
            key_prefix: described.key_prefix,
            fields,
            replicateable: described.replicateable.unwrap_or(true),
            access: Access {
                createable: described.createable,
                updateable: described.updateable,
                deletable: described.deletable,
            },
            learned: Learned::default(),
        }
    }

    /// Whether an id could be that of one of its records.
    pub fn owns(&self, id: &str) -> bool {
        self.key_prefix
            .as_ref()
            .is_none_or(|prefix| id.starts_with(prefix))
    }

    /// Whether any text is an id that one of its records could have, in the form of 18 characters.
    pub fn could_have(&self, id: &str) -> bool {
        crate::ids::to_18(id).is_some_and(|long| long == id) && self.owns(id)
    }

    /// Whether the log of deletions mixes its records with others'. History objects share one log,
    /// and one prefix, so nothing tells whose a purged record was.
    pub fn shares_deletion_log(&self) -> bool {
        self.name.ends_with("History")
            && self
                .key_prefix
                .as_ref()
                .is_none_or(|prefix| prefix == "017")
    }

    /// The fields that a name or an address is put together from.
    pub fn parts_of<'a>(&'a self, whole: &'a Field) -> impl Iterator<Item = &'a Field> {
        let is_part = |field: &&Field| {
            field.name != whole.name && field.compound_field_name.as_ref() == Some(&whole.name)
        };
        self.fields.iter().filter(is_part)
    }

    pub(super) fn has_recycle_bin(&self) -> bool {
        self.field("IsDeleted").is_some()
    }

    /// The field that says when a record last changed, if there is one. `CreatedDate` says so only of
    /// an object that has neither of the others, whose records never change.
    pub fn stamp(&self) -> Option<&Field> {
        let stamps = ["SystemModstamp", "LastModifiedDate"].map(|name| self.field(name));
        let mut stamps = stamps.into_iter().flatten();
        let usable = stamps
            .clone()
            .find(|stamp| stamp.filterable && stamp.sortable);
        usable
            .or_else(|| stamps.next())
            .or_else(|| self.field("CreatedDate"))
    }

    /// The stamp's name, if pages can follow it.
    pub(super) fn ordered_stamp(&self) -> Option<&str> {
        let stamp = self
            .stamp()
            .filter(|stamp| stamp.filterable && stamp.sortable)?;
        Some(&stamp.name)
    }

    /// Whether a query can ask for only the records that have changed.
    pub fn can_filter_by_stamp(&self) -> bool {
        self.stamp().is_some_and(|stamp| stamp.filterable)
    }

    /// The field with this name, in any case.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields
            .iter()
            .find(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// Like [`Self::field`], but a missing field is the error that Salesforce would give.
    pub(super) fn required(&self, name: &str) -> Result<&Field, Error> {
        self.field(name).ok_or_else(|| {
            let message = format!(
                "{} has no field `{name:.80}`; check its API name and the user's access",
                self.name
            );
            Error::new(ErrorKind::Rejected, message).with_code("INVALID_FIELD")
        })
    }
}

impl Field {
    pub(super) fn is_formula(&self) -> bool {
        self.calculated && !self.null_formula
    }

    pub(super) fn is_custom_long_text(&self) -> bool {
        let is_text_area = self
            .extra_type_info
            .as_ref()
            .is_some_and(|it| it.ends_with("textarea"));
        is_text_area && self.length > 255 && self.name.contains("__")
    }

    /// Whether it appears in a [`Row`](super::Row)'s `fields`.
    pub fn in_records(&self) -> bool {
        !matches!(self.field_type, FieldType::Compound | FieldType::Base64)
            && self.name != "Id"
            && self.name != "IsDeleted"
    }
}

impl Org {
    /// The object's fields. The answer is cached for 15 minutes.
    pub async fn describe(&self, object: &str) -> Result<Arc<Describe>, Error> {
        let path = format!("sobjects/{}/describe", api_name(object)?);
        let org_id = self.session().await?.org_id.clone();
        let key = (org_id, object.to_ascii_lowercase());
        let fetch = Box::pin(async {
            let described = self.get(&format!("describe {object}"), &path).await?;
            Ok(Arc::new(Describe::new(object, described)))
        });
        self.rest()?
            .describes
            .try_get_with(key, fetch)
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    /// The object's fields as they are now.
    pub async fn describe_afresh(&self, object: &str) -> Result<Arc<Describe>, Error> {
        self.forget_describe(object).await;
        self.describe(object).await
    }

    /// Drops the cached description, so that the next call sees new fields.
    pub async fn forget_describe(&self, object: &str) {
        let Ok(describes) = self.rest().map(|rest| &rest.describes) else {
            return;
        };
        let stale: Vec<_> = describes
            .iter()
            .map(|(key, _)| key)
            .filter(|key| key.1.eq_ignore_ascii_case(object))
            .collect();
        for key in stale {
            describes.invalidate(&*key).await;
        }
    }

    /// Calls `read` with the object's description. If that fails on an unknown field, the cached
    /// description may be stale, so `read` is called once more with a fresh one.
    pub(super) async fn described<T, F>(
        &self,
        object: &str,
        read: impl Fn(Arc<Describe>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        match read(self.describe(object).await?).await {
            Err(error) if error.code() == "INVALID_FIELD" => {
                self.forget_describe(object).await;
                read(self.describe(object).await?).await
            }
            outcome => outcome,
        }
    }
}
