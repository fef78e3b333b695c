//! Writes, through Collections.

use std::collections::HashSet;

use handoff_core::Fields;
use handoff_core::failure::Class;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::refusal::{self, Refusal};
use super::{CALL_OPTIONS, Call, unexpected};
use crate::names::api_name;
use crate::{Error, ErrorKind, Org, Outcome, ids};

/// The most records in one call.
pub const MOST_RECORDS: usize = 200;
const MOST_OBJECTS: usize = 10;
/// A trigger or a flow that fails for one record may fail all the others of its call.
const SHARED_FAILURES: [&str; 2] = [
    "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY",
    "CANNOT_EXECUTE_FLOW_TRIGGER",
];

/// One change to one record.
#[derive(Clone, Debug)]
pub struct Write {
    pub object: String,
    pub operation: Operation,
    /// The record's id or, for an upsert, its external id.
    pub key: String,
    /// Null clears a field. An upsert's external id is among them.
    pub fields: Fields,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    /// By this external id field.
    Upsert(String),
    Update,
    Delete,
}

/// A write that worked.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    pub id: Option<String>,
    pub created: bool,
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
    fn headers(self) -> [(&'static str, &'static str); 2] {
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

/// A write that has been checked, with its index in the caller's list.
#[derive(Clone)]
pub(super) struct Checked<'a> {
    pub index: usize,
    /// The same for two writes that Salesforce would take for writes to one record.
    pub key: String,
    pub write: &'a Write,
}

#[derive(Deserialize)]
struct SaveResult {
    success: bool,
    id: Option<String>,
    created: Option<bool>,
    errors: Option<Vec<Refusal>>,
}

impl Write {
    fn what(&self) -> String {
        let verb = match self.operation {
            Operation::Upsert(_) => "upsert",
            Operation::Update => "update",
            Operation::Delete => "delete",
        };
        format!("{verb} {}", self.object)
    }

    fn checked_key(&self) -> Result<String, Error> {
        let refuse = |problem: &str| {
            let message = format!("cannot {}: {problem}", self.what());
            Error::new(ErrorKind::Rejected, message)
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
        match &self.operation {
            Operation::Upsert(field) => api_name(field).map(|_| self.key.trim().to_lowercase()),
            Operation::Update | Operation::Delete => ids::to_18(&self.key)
                .ok_or_else(|| refuse("the record's id is not a Salesforce id")),
        }
    }
}

impl Checked<'_> {
    fn record(&self) -> Value {
        let mut record = Fields::new();
        record.insert("attributes".into(), json!({"type": self.write.object}));
        if self.write.operation == Operation::Update {
            record.insert("id".into(), self.key.as_str().into());
        }
        record.extend(self.write.fields.clone());
        record.into()
    }

    fn outcome(&self, result: SaveResult) -> Result<Saved, Error> {
        if result.success {
            return Ok(Saved {
                id: result.id,
                created: result.created.unwrap_or_default(),
            });
        }
        let error = refusal::of_record(&self.write.what(), result.errors.unwrap_or_default());
        if self.write.operation == Operation::Delete && error.code() == "ENTITY_IS_DELETED" {
            return Ok(Saved {
                id: Some(self.key.clone()),
                created: false,
            });
        }
        Err(error)
    }
}

/// Takes the next call's writes from those that wait, which are sorted by operation and object. A
/// record's second write waits for a later call.
pub(super) fn next_call<'a>(waiting: &mut Vec<Checked<'a>>) -> Vec<Checked<'a>> {
    let Some(first) = waiting.first().map(|first| first.write) else {
        return Vec::new();
    };
    let most_objects = match first.operation {
        Operation::Upsert(_) => 1,
        Operation::Update | Operation::Delete => MOST_OBJECTS,
    };
    let mut keys = HashSet::new();
    let mut objects = HashSet::new();
    let fits = |Checked { key, write, .. }: &mut Checked<'a>| {
        objects.insert(write.object.as_str());
        write.operation == first.operation
            && objects.len() <= most_objects
            && keys.insert(key.clone())
    };
    waiting.extract_if(.., fits).take(MOST_RECORDS).collect()
}

impl Org {
    /// One result for each write, in order. No record fails for another's fault. A `label` ends
    /// the `changeOrigin` of the events that the writes raise.
    pub async fn write(
        &self,
        writes: &[Write],
        rules: SaveRules,
        label: Option<&str>,
    ) -> Vec<Result<Saved, Error>> {
        let mut results = vec![Ok(Saved::default()); writes.len()];
        let mut waiting = Vec::new();
        for (index, write) in writes.iter().enumerate() {
            match write.checked_key() {
                Ok(key) => waiting.push(Checked { index, key, write }),
                Err(error) => results[index] = Err(error),
            }
        }
        waiting.sort_by_key(|it| (&it.write.operation, &it.write.object));
        let options = label.map(|label| format!("client=handoff/{label}"));
        let mut headers = Vec::from(rules.headers());
        headers.extend(options.as_deref().map(|options| (CALL_OPTIONS, options)));

        // Parts of a call in which one record may have failed others. The last goes next.
        let mut halves: Vec<Vec<Checked>> = Vec::new();
        while !waiting.is_empty() || !halves.is_empty() {
            let call = halves.pop().unwrap_or_else(|| next_call(&mut waiting));
            let saved = self.save(&call, &headers).await;
            // An error that is not the records' own would hit the remaining calls too.
            if let Err(error) = &saved
                && (error.class() != Class::Permanent || error.kind() == ErrorKind::Denied)
            {
                for unsent in halves.drain(..).flatten().chain(waiting.drain(..)) {
                    results[unsent.index] = Err(error.clone().with_outcome(Outcome::CallFailed));
                }
            }
            let saved = saved.unwrap_or_else(|error| vec![Err(error); call.len()]);
            let mut suspects = Vec::new();
            for (write, result) in call.into_iter().zip(saved) {
                let index = write.index;
                suspects.extend(result.as_ref().is_err_and(may_be_anothers).then_some(write));
                results[index] = result;
            }
            if suspects.len() > 1 {
                halves.push(suspects.split_off(suspects.len() / 2));
                halves.push(suspects);
            }
        }
        results
    }

    async fn save(
        &self,
        writes: &[Checked<'_>],
        headers: &[(&'static str, &str)],
    ) -> Result<Vec<Result<Saved, Error>>, Error> {
        let Some(Checked { write: first, .. }) = writes.first() else {
            return Ok(Vec::new());
        };
        self.keep_reserve().await?;
        let records = || {
            let records = Vec::from_iter(writes.iter().map(Checked::record));
            Some(json!({"allOrNone": false, "records": records}))
        };
        let (method, path, body) = match &first.operation {
            Operation::Update => (Method::PATCH, String::new(), records()),
            Operation::Upsert(field) => (
                Method::PATCH,
                format!("/{}/{field}", first.object),
                records(),
            ),
            Operation::Delete => {
                let ids = Vec::from_iter(writes.iter().map(|it| it.key.as_str())).join(",");
                (Method::DELETE, format!("?ids={ids}&allOrNone=false"), None)
            }
        };
        let what = "write records";
        let call = Call {
            what,
            method,
            path: &format!("composite/sobjects{path}"),
            headers,
            body: body.as_ref(),
        };
        let results: Vec<SaveResult> = self.call(call).await?;
        if results.len() != writes.len() {
            return Err(unexpected(what, "does not have one result for each"));
        }
        let results = writes.iter().zip(results);
        Ok(results.map(|(write, it)| write.outcome(it)).collect())
    }
}

/// Whether another record of the same call may have caused the error, as one bad value does.
fn may_be_anothers(error: &Error) -> bool {
    error.kind() == ErrorKind::Rejected
        && (error.outcome() == Outcome::CallFailed || SHARED_FAILURES.contains(&error.code()))
}
