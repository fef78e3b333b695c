//! What a repair may change, and how an operator's words become an edit.

use handoff_core::hospital::{Case, Edit};
use handoff_core::{Envelope, Fields};
use handoff_journal::Journal;
use serde_json::{Value, json};

use crate::{Error, Result};

const EDITABLE: [&str; 4] = ["entity", "recordId", "changeType", "fields"];

/// A case's event, as earlier repairs have left it.
pub struct Repair(Envelope);

impl Repair {
    pub async fn of(journal: &Journal, case: &Case) -> Result<Self> {
        let closed = || Error::Failed(format!("case {} is closed, and its event is gone", case.id));
        let mut event = journal
            .hospital()
            .parked(case.id)
            .await?
            .ok_or_else(closed)?
            .envelope;
        journal.events().restore_blob(&mut event).await?;
        if let Some(earlier) = case
            .replacement
            .as_ref()
            .and_then(|replacement| replacement.edit.as_ref())
        {
            earlier.apply(&mut event);
        }
        Ok(Self(event))
    }

    /// Each of `set` is `Field=text` or `Field:=JSON`.
    pub fn assigning(&self, set: &[String], unset: &[String]) -> Result<Edit> {
        let fields = &self.0.fields;
        let spelt = |name: &str| {
            fields
                .keys()
                .find(|known| known.eq_ignore_ascii_case(name))
                .cloned()
                .unwrap_or(name.to_owned())
        };
        let mut edit = Edit {
            unset: unset.iter().map(|name| spelt(name)).collect(),
            ..Edit::default()
        };
        for assignment in set {
            let malformed = || Error::Usage("write --set as Field=text or Field:=JSON".to_owned());
            let (name, text) = assignment
                .split_once('=')
                .filter(|(name, _)| !name.is_empty())
                .ok_or_else(malformed)?;
            let (is_json, name) = name
                .strip_suffix(':')
                .map_or((false, spelt(name)), |name| (true, spelt(name)));
            let value = match fields.get(&name) {
                Some(Value::Number(_)) if !is_json => {
                    text.parse().map(Value::Number).map_err(|_| "a number")
                }
                Some(Value::Bool(_)) if !is_json => {
                    text.parse().map(Value::Bool).map_err(|_| "true or false")
                }
                _ if is_json => text.parse().map_err(|_| "JSON after :="),
                _ => Ok(text.into()),
            };
            let value = value.map_err(|wanted| {
                Error::Usage(format!("{name} needs {wanted}; {name}:=null clears it"))
            })?;
            edit.set.insert(name, value);
        }
        Ok(edit)
    }

    /// The fields that an edit sets and the event lacks, as far as it holds its fields. One may be misspelt.
    pub fn added_by<'a>(&'a self, edit: &'a Edit) -> impl Iterator<Item = &'a String> {
        edit.set
            .keys()
            .filter(|name| self.0.incomplete.is_none() && !self.0.fields.contains_key(*name))
    }

    /// What an editor is shown.
    pub fn editable(&self) -> Value {
        let whole = json!(self.0);
        EDITABLE
            .into_iter()
            .map(|key| (key, whole[key].clone()))
            .collect()
    }

    /// `edited` is the envelope, or some of its keys.
    pub fn becoming(&self, edited: Fields) -> Result<Edit> {
        let mut whole = json!(self.0);
        for (key, value) in edited {
            if !EDITABLE.contains(&key.as_str()) && whole.get(&key) != Some(&value) {
                return Err(Error::Usage(format!(
                    "a repair cannot change {key:?}, only {}",
                    EDITABLE.join(", ")
                )));
            }
            whole[key] = value;
        }
        let invalid = |error| Error::Usage(format!("the edited event cannot be used: {error}"));
        let edit = Edit::between(&self.0, &serde_json::from_value(whole).map_err(invalid)?);
        if edit == Edit::default() {
            return Err(Error::Failed(
                "the event is unchanged; `handoff hospital retry` sends it as it is".to_owned(),
            ));
        }
        Ok(edit)
    }
}
