//! What a repair may change, and how an operator's input becomes an edit.

use handoff_core::hospital::{Case, Edit};
use handoff_core::{Envelope, Fields};
use handoff_journal::Journal;
use serde::Serialize;
use serde_json::{Value, json};

use super::detail::event_of;
use crate::{Error, ErrorKind, Result};

/// The keys of an envelope that a repair may change.
const EDITABLE: [&str; 4] = ["entity", "recordId", "changeType", "fields"];

/// A case's event, as earlier repairs have left it, from which the next edit is worked out.
pub struct Repair {
    event: Envelope,
}

/// A field, or a key of the envelope, that a repair changes. `None` means that it is absent.
#[derive(Debug, Serialize)]
pub struct Change {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

pub(super) fn changes(event: &Envelope, edit: &Edit) -> Vec<Change> {
    let mut edited = event.clone();
    edit.apply(&mut edited);
    let change = |name: String| {
        let is_field = edit.set.contains_key(&name) || edit.unset.contains(&name);
        let value_in = |event: &Envelope| {
            if is_field {
                event.fields.get(&name).cloned()
            } else {
                json!(event).get(&name).cloned()
            }
        };
        Change {
            before: value_in(event),
            after: value_in(&edited),
            name,
        }
    };
    edit.names().into_iter().map(change).collect()
}

impl Repair {
    pub async fn of(journal: &Journal, case: &Case) -> Result<Self> {
        let Some(mut event) = event_of(journal, case).await? else {
            return Err(Error::conflict(format!(
                "case {} is closed, and its event is gone",
                case.id
            )));
        };
        if let Some(replacement) = &case.replacement
            && let Some(earlier) = &replacement.edit
        {
            earlier.apply(&mut event);
        }
        Ok(Self { event })
    }

    /// The edit that sets and removes some fields. Each of `set` is `Field=text` or `Field:=JSON`.
    pub fn edit_fields(&self, set: &[String], unset: &[String]) -> Result<Edit> {
        let mut edit = Edit::default();
        for assignment in set {
            let (name, value) = self.parse_assignment(assignment)?;
            edit.set.insert(name, value);
        }
        edit.unset
            .extend(unset.iter().map(|name| self.field_name(name)));
        Ok(edit)
    }

    /// The edit, with its fields named as the event spells them.
    pub fn respell(&self, edit: Edit) -> Edit {
        let set = edit
            .set
            .into_iter()
            .map(|(name, value)| (self.field_name(&name), value));
        Edit {
            set: set.collect(),
            unset: edit
                .unset
                .iter()
                .map(|name| self.field_name(name))
                .collect(),
            ..edit
        }
    }

    /// With a plain `=`, a field that holds a number or a boolean keeps its type.
    fn parse_assignment(&self, assignment: &str) -> Result<(String, Value)> {
        let (name, text) = match assignment.split_once('=') {
            Some((name, text)) if !name.is_empty() => (name, text),
            _ => {
                return Err(Error::bad_request(
                    "write --set as Field=text or Field:=JSON",
                ));
            }
        };
        let is_json = name.ends_with(':');
        let name = self.field_name(name.strip_suffix(':').unwrap_or(name));
        let value = match self.event.fields.get(&name) {
            _ if is_json => text.parse().map_err(|_| "JSON after :="),
            Some(Value::Number(_)) => text.parse().map(Value::Number).map_err(|_| "a number"),
            Some(Value::Bool(_)) => text.parse().map(Value::Bool).map_err(|_| "true or false"),
            _ => Ok(text.into()),
        };
        match value {
            Ok(value) => Ok((name, value)),
            Err(wanted) => Err(Error::bad_request(format!(
                "{name} needs {wanted}; {name}:=null clears it"
            ))),
        }
    }

    /// The event's own spelling of a name, since Salesforce's names ignore case.
    fn field_name(&self, written: &str) -> String {
        let mut names = self.event.fields.keys();
        let known = names
            .find(|name| name.eq_ignore_ascii_case(written))
            .filter(|_| !self.event.fields.contains_key(written));
        known.map_or(written, String::as_str).to_owned()
    }

    /// The fields that an edit sets and the event lacks, which may be misspelt. Nothing can be said
    /// of an event that is stored without all its fields.
    pub fn added_by<'a>(&'a self, edit: &'a Edit) -> impl Iterator<Item = &'a String> {
        let is_complete = self.event.incomplete.is_none();
        edit.set
            .keys()
            .filter(move |name| is_complete && !self.event.fields.contains_key(*name))
    }

    pub fn changes(&self, edit: &Edit) -> Vec<Change> {
        changes(&self.event, edit)
    }

    /// The part of the event that may be changed, to show in an editor.
    pub fn editable(&self) -> Value {
        let whole = json!(self.event);
        Value::from_iter(EDITABLE.map(|key| (key, whole[key].clone())))
    }

    /// The edit that turns the event into `edited`, which is an envelope or some of its keys.
    pub fn edit_into(&self, edited: Fields) -> Result<Edit> {
        let mut whole = json!(self.event);
        for (key, value) in edited {
            if !EDITABLE.contains(&key.as_str()) && whole.get(&key) != Some(&value) {
                let editable = EDITABLE.join(", ");
                return Err(Error::bad_request(format!(
                    "a repair cannot change {key:?}, only {editable}"
                )));
            }
            whole[key] = value;
        }
        let edited = serde_json::from_value(whole).map_err(|error| {
            Error::wrap(ErrorKind::BadRequest, error)
                .explain(|cause| format!("the edited event cannot be used: {cause}"))
        })?;
        let edit = Edit::between(&self.event, &edited);
        if edit == Edit::default() {
            return Err(Error::conflict(
                "the event is unchanged; `handoff hospital retry` sends it as it is",
            ));
        }
        Ok(edit)
    }
}
