//! Writes, through Collections.

use handoff_core::Fields;
use handoff_core::failure::Class;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::refusal::{self, Refusal};
use super::{Call, unexpected};
use crate::names::api_name;
use crate::{Error, ErrorKind, Org, ids};

const MOST_RECORDS: usize = 200;
const MOST_OBJECTS: usize = 10;

/// Field values to write to one record.
#[derive(Clone, Debug)]
pub struct Update {
    pub object: String,
    pub id: String,
    /// Null clears a field.
    pub fields: Fields,
}

/// Which of the org's optional rules a write sets off. By default none: Salesforce would otherwise
/// run assignment rules on every update, and could take a record from its owner.
#[derive(Clone, Copy, Debug, Default)]
pub struct SaveRules {
    pub assignment_rules: bool,
    /// Whether a duplicate rule that only alerts refuses the write. One that blocks always does.
    pub duplicate_alerts: bool,
}

impl SaveRules {
    pub(super) fn headers(self) -> [(&'static str, &'static str); 2] {
        let assign = if self.assignment_rules {
            "TRUE"
        } else {
            "FALSE"
        };
        let duplicates = if self.duplicate_alerts {
            "allowSave=false"
        } else {
            "allowSave=true"
        };
        [
            ("Sforce-Auto-Assign", assign),
            ("Sforce-Duplicate-Rule-Header", duplicates),
        ]
    }
}

/// An update that has been checked, with its index in the caller's list.
pub(super) struct Write<'a> {
    pub index: usize,
    pub id: String,
    pub update: &'a Update,
}

#[derive(Deserialize)]
struct Saved {
    success: bool,
    errors: Option<Vec<Refusal>>,
}

impl Update {
    fn checked_id(&self) -> Result<String, Error> {
        let refuse = |problem: &str| {
            Error::new(
                ErrorKind::Rejected,
                format!("cannot update {}: {problem}", self.object),
            )
        };
        api_name(&self.object)?;
        for name in self.fields.keys() {
            if ["id", "attributes"]
                .iter()
                .any(|reserved| reserved.eq_ignore_ascii_case(name))
            {
                return Err(refuse(&format!("`{name}` cannot be written")));
            }
            api_name(name)?;
        }
        ids::to_18(&self.id).ok_or_else(|| refuse("the record's id is not a Salesforce id"))
    }
}

impl Write<'_> {
    fn record(&self) -> Value {
        let mut record = Fields::new();
        record.insert("attributes".into(), json!({"type": self.update.object}));
        record.insert("id".into(), self.id.as_str().into());
        record.extend(self.update.fields.clone());
        record.into()
    }
}

/// How many of the writes, sorted by object, fit the next call. A record's second write waits for
/// the call after.
pub(super) fn fitting(writes: &[Write]) -> usize {
    let mut objects = 0;
    for (index, write) in writes.iter().enumerate() {
        let earlier = &writes[..index];
        let previous_object = earlier.last().map(|last| &last.update.object);
        if previous_object != Some(&write.update.object) {
            objects += 1;
        }
        let repeats_a_record = earlier.iter().any(|other| other.id == write.id);
        if index == MOST_RECORDS || objects > MOST_OBJECTS || repeats_a_record {
            return index;
        }
    }
    writes.len()
}

impl Org {
    /// One result for each update, in order. No record fails for another's fault.
    pub async fn update(&self, updates: &[Update], rules: SaveRules) -> Vec<Result<(), Error>> {
        let mut results = vec![Ok(()); updates.len()];
        let mut writes = Vec::new();
        for (index, update) in updates.iter().enumerate() {
            match update.checked_id() {
                Ok(id) => writes.push(Write { index, id, update }),
                Err(error) => results[index] = Err(error),
            }
        }
        writes.sort_by_key(|write| &write.update.object);
        let mut rest = writes.as_slice();
        let mut most = MOST_RECORDS;
        while !rest.is_empty() {
            let mut count = fitting(rest).min(most);
            let saved = match self.save(&rest[..count], rules).await {
                Ok(saved) => saved,
                // One bad field or value fails the whole call, so halve the call to isolate it.
                Err(error) if error.kind() == ErrorKind::Rejected && count > 1 => {
                    most = count / 2;
                    continue;
                }
                Err(error) => {
                    // An error that may pass would hit the remaining calls too.
                    if error.class() != Class::Permanent {
                        count = rest.len();
                    }
                    vec![Err(error); count]
                }
            };
            for (write, result) in rest.iter().zip(saved) {
                results[write.index] = result;
            }
            rest = &rest[count..];
            most = (most * 2).min(MOST_RECORDS);
        }
        results
    }

    async fn save(
        &self,
        writes: &[Write<'_>],
        rules: SaveRules,
    ) -> Result<Vec<Result<(), Error>>, Error> {
        self.keep_reserve().await?;
        let what = "update records";
        let records: Vec<Value> = writes.iter().map(Write::record).collect();
        let body = json!({"allOrNone": false, "records": records});
        let call = Call {
            what,
            method: Method::PATCH,
            path: "composite/sobjects",
            headers: &rules.headers(),
            body: Some(&body),
        };
        let saved: Vec<Saved> = self.call(call).await?;
        if saved.len() != writes.len() {
            return Err(unexpected(what, "does not have one result for each"));
        }
        let result = |(saved, write): (Saved, &Write)| {
            let what = format!("update {} {}", write.update.object, write.id);
            if saved.success {
                Ok(())
            } else {
                Err(refusal::of_record(&what, saved.errors.unwrap_or_default()))
            }
        };
        Ok(saved.into_iter().zip(writes).map(result).collect())
    }
}
