//! Names of objects and fields, and how compound fields flatten.

use std::collections::HashSet;

use handoff_core::config::Source;

use crate::{Error, ErrorKind};

const NAME_PARTS: [&str; 5] = [
    "Salutation",
    "FirstName",
    "MiddleName",
    "LastName",
    "Suffix",
];
const ADDRESS_PARTS: [&str; 10] = [
    "Street",
    "City",
    "State",
    "PostalCode",
    "Country",
    "StateCode",
    "CountryCode",
    "Latitude",
    "Longitude",
    "GeocodeAccuracy",
];
const PARTS_WITHOUT_A_COLUMN: [&str; 3] = ["Xyz", "XyzEncoded", "InformalName"];

pub(crate) fn is_api_name(name: &str) -> bool {
    name.len() <= 255
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Checks a name before it goes into a URL or a query. Every such name must pass through here.
pub(crate) fn api_name(name: &str) -> Result<&str, Error> {
    if is_api_name(name) {
        return Ok(name);
    }
    let message = format!("`{name:.80}` is not an API name; write it like Account or Region__c");
    Err(Error::new(ErrorKind::Rejected, message))
}

fn strip_suffix_ignoring_case<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(stem)
}

/// What REST calls one part of a compound field, if it has the part at all.
pub(crate) fn flat_name(compound: &str, part: &str) -> Option<String> {
    if PARTS_WITHOUT_A_COLUMN.contains(&part) {
        return None;
    }
    if let Some(stem) = strip_suffix_ignoring_case(compound, "__c") {
        return Some(format!("{stem}__{part}__s"));
    }
    let stem = ["Name", "Address", "Location"]
        .iter()
        .find_map(|suffix| strip_suffix_ignoring_case(compound, suffix));
    Some(format!("{}{part}", stem.unwrap_or(compound)))
}

/// Field names as a user lists them: case does not matter, and a compound such as `BillingAddress`
/// stands for its parts too.
#[derive(Clone, Debug, Default)]
pub struct FieldSet(HashSet<String>);

impl FieldSet {
    /// The source's `exclude` fields, which must never be stored, logged or delivered.
    pub fn excluded_by(source: &Source) -> Self {
        Self::new(source.exclude.iter().map(|name| &**name))
    }

    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut set = HashSet::new();
        for name in names {
            let name = name.as_ref().to_ascii_lowercase();
            let may_be_compound = ["address", "location", "__c"]
                .iter()
                .any(|suffix| name.ends_with(suffix));
            let parts: &[&str] = match name.as_str() {
                "name" => &NAME_PARTS,
                _ if may_be_compound => &ADDRESS_PARTS,
                _ => &[],
            };
            for flat in parts.iter().filter_map(|part| flat_name(&name, part)) {
                set.insert(flat.to_ascii_lowercase());
            }
            set.insert(name);
        }
        Self(set)
    }

    /// Whether a flat REST name is listed, or is a part of something listed.
    pub fn contains(&self, field: &str) -> bool {
        !self.0.is_empty() && self.0.contains(&field.to_ascii_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compounds_flatten_to_rest_names() {
        assert_eq!(flat_name("Name", "FirstName").unwrap(), "FirstName");
        assert_eq!(flat_name("Address", "Street").unwrap(), "Street");
        assert_eq!(
            flat_name("PersonOtherAddress", "City").unwrap(),
            "PersonOtherCity"
        );
        assert_eq!(
            flat_name("Site__c", "Latitude").unwrap(),
            "Site__Latitude__s"
        );
        assert_eq!(flat_name("BillingAddress", "Xyz"), None);
    }

    #[test]
    fn a_listed_compound_stands_for_its_parts() {
        let set = FieldSet::new(["billingaddress", "NAME", "Home__c"]);
        for listed in [
            "BillingStreet",
            "BillingAddress",
            "LastName",
            "Name",
            "home__C",
            "Home__City__s",
        ] {
            assert!(set.contains(listed), "{listed}");
        }
        for other in ["ShippingStreet", "Street", "BillingCycle__c", "Homes__c"] {
            assert!(!set.contains(other), "{other}");
        }
    }
}
