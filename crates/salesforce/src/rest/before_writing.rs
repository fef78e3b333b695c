//! The reads that some writes need first: whose id an external id is, and what a record holds.

use std::collections::{BTreeSet, HashMap};

use handoff_core::{Fields, field};
use jiff::Timestamp;
use serde_json::Value;

use super::query::LONGEST_PATH;
use super::retrieve::id_of;
use super::writable::parent_key;
use super::{Write, soql};
use crate::{Error, Org};

/// The rest of a query's path is for its other clauses.
const KEY_BYTES: usize = LONGEST_PATH - 2000;

/// A value as text that is the same before a write and after it. Salesforce stores 7 as 7.0, an
/// empty text as null, and a time in UTC and to the second.
pub fn comparable(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => match text.parse::<Timestamp>() {
            Ok(time) => format!("{time:.0}"),
            Err(_) => text.clone(),
        },
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

impl Org {
    /// For each external id, the ids of the live records that have it.
    pub async fn ids_holding(
        &self,
        object: &str,
        field: &str,
        keys: &[&str],
    ) -> Result<Vec<Vec<String>>, Error> {
        let describe = self.describe(object).await?;
        let field = describe.key_field(field)?;
        let matched_as = |key: &str| {
            let literal = soql::literal(key, field.field_type)?;
            Some(match field.case_sensitive {
                true => literal,
                false => literal.to_lowercase(),
            })
        };
        let encoded_bytes = |key: &&str| soql::path("", &soql::text(key)).len();
        let longest = keys.iter().map(encoded_bytes).max().unwrap_or(1);
        let mut holders: HashMap<String, Vec<String>> = HashMap::new();
        let distinct = Vec::from_iter(BTreeSet::from_iter(keys.iter().map(ToString::to_string)));
        for keys in distinct.chunks((KEY_BYTES / longest).max(1)) {
            let wanted = [(field.name.clone(), keys.to_vec())];
            for row in self.rows_holding(object, &wanted).await? {
                let held = row.fields.get(&field.name).filter(|_| !row.deleted);
                let held = held.map(|it| it.as_str().map_or(it.to_string(), String::from));
                if let Some(key) = held.as_deref().and_then(matched_as) {
                    let ids = holders.entry(key).or_default();
                    ids.extend(Some(row.id).filter(|id| !ids.contains(id)));
                }
            }
        }
        let ids_of = |key: &&str| holders.get(&matched_as(key)?).cloned();
        Ok(keys
            .iter()
            .map(|key| ids_of(key).unwrap_or_default())
            .collect())
    }

    /// For each write to a record of one object, given with that record's id, whether it would
    /// change nothing.
    pub async fn already_hold(&self, writes: &[(&Write, String)]) -> Result<Vec<bool>, Error> {
        let Some((first, _)) = writes.first() else {
            return Ok(Vec::new());
        };
        let describe = self.describe(&first.object).await?;
        let mut columns = BTreeSet::from(["Id".to_owned()]);
        columns.extend(describe.has_recycle_bin().then(|| "IsDeleted".to_owned()));
        for (name, value) in writes.iter().flat_map(|(write, _)| &write.fields) {
            columns.insert(match parent_key(value) {
                Some((key, _)) => format!("{name}.{key}"),
                None => name.clone(),
            });
        }
        let ids = Vec::from_iter(writes.iter().map(|(_, id)| id.clone()));
        let columns = Vec::from_iter(columns).join(",");
        let query = format!(
            "SELECT {columns} FROM {} WHERE {}",
            describe.name,
            soql::id_in(&ids)
        );
        let records = self.query_whole(&describe, &query, ids.len()).await?;
        let is_live = |record: &&Fields| record.get("IsDeleted") != Some(&Value::Bool(true));
        let live = records.iter().filter(is_live);
        let by_id: HashMap<_, _> = live.filter_map(|it| Some((id_of(it)?, it))).collect();
        let is_held = |(write, id): &(&Write, String)| {
            by_id
                .get(id)
                .is_some_and(|record| holds(record, &write.fields))
        };
        Ok(writes.iter().map(is_held).collect())
    }
}

fn holds(record: &Fields, written: &Fields) -> bool {
    written.iter().all(|(name, value)| {
        let held = record.get(name);
        let (held, value) = match parent_key(value) {
            Some((key, value)) => (held.and_then(|it| field(it.as_object()?, key)), value),
            None => (held, value),
        };
        held.is_some_and(|held| comparable(held) == comparable(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_compares_equal_to_what_salesforce_makes_of_it() {
        let text = |json: &str| comparable(&serde_json::from_str(json).unwrap());
        for (written, stored) in [
            ("7", "7.0"),
            ("19.90", "19.9"),
            ("7", r#""7""#),
            (r#""""#, "null"),
            (
                r#""2026-03-01T09:30:00.5+01:00""#,
                r#""2026-03-01T08:30:00.000+0000""#,
            ),
        ] {
            assert_eq!(text(written), text(stored));
        }
        assert_ne!(text("9007199254740993"), text("9007199254740992"));
        assert_ne!(text(r#""acme""#), text(r#""ACME""#));
    }
}
